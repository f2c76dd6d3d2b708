//! Kernels that are ready to run.

use std::io::{self, Write};

use libloading::Library;
use memmap2::{Mmap, MmapMut};
use tunesmith_ir::loops::Launch;

use crate::device::Module;

/// A kernel's *entry* is its offset in machine code, and otherwise its number.
#[derive(Debug)]
pub struct Code(Form);

#[derive(Debug)]
enum Form {
    /// Starts on a page boundary, and is never writable and executable at once.
    Machine(Mmap),
    Library {
        _loaded: Library,
        addresses: Vec<usize>,
    },
    Device(Module),
}

impl Code {
    pub fn load(bytes: &[u8]) -> io::Result<Self> {
        let load = || {
            let mut map = MmapMut::map_anon(bytes.len())?;
            map.copy_from_slice(bytes);
            map.make_exec().inspect(|map| crate::os::flush_instructions(map))
        };
        load().map(|map| Self(Form::Machine(map))).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot get executable memory: {error}"))
        })
    }

    /// # Safety
    /// The bytes must be a shared library that is sound to load.
    pub unsafe fn library(bytes: &[u8], kernels: &[Launch]) -> io::Result<Self> {
        let mut file = tempfile::Builder::new().prefix("tunesmith").suffix(".so").tempfile()?;
        file.write_all(bytes)?;
        // SAFETY: the caller has vouched for it, and only the kernels' addresses are taken.
        unsafe {
            let library = Library::new(file.path()).map_err(io::Error::other)?;
            let find =
                |kernel: &Launch| library.get::<*const u8>(&*kernel.name).map(|at| *at as usize);
            let addresses = kernels.iter().map(find).collect::<Result<_, _>>();
            Ok(Self(Form::Library {
                addresses: addresses.map_err(io::Error::other)?,
                _loaded: library,
            }))
        }
    }

    pub(crate) fn has(&self, entry: usize) -> bool {
        self.address(entry).is_some()
            || self.module().is_some_and(|module| entry < module.kernel_count())
    }

    /// That of a kernel for the CPU.
    pub(crate) fn address(&self, entry: usize) -> Option<*const u8> {
        match &self.0 {
            Form::Machine(map) => (entry < map.len()).then(|| map[entry..].as_ptr()),
            Form::Library { addresses, .. } => addresses.get(entry).map(|&at| at as *const u8),
            Form::Device(_) => None,
        }
    }

    pub(crate) fn module(&self) -> Option<&Module> {
        if let Form::Device(module) = &self.0 { Some(module) } else { None }
    }
}

impl From<Module> for Code {
    fn from(module: Module) -> Self {
        Self(Form::Device(module))
    }
}
