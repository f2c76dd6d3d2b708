//! Loads compiled kernels so that they can be called.

use std::io::{self, Write};

use libloading::Library;
use memmap2::{Mmap, MmapMut};
use tunesmith_ir::loops::Launch;

use crate::device::Module;

/// Loaded kernels: machine code, a shared library, or a module on a GPU.
///
/// A kernel is named by its *entry*, which is its byte offset in machine code, and its number in a
/// library or a module.
#[derive(Debug)]
pub struct Code(CodeKind);

#[derive(Debug)]
enum CodeKind {
    /// The mapping starts on a page boundary, and is never writable and executable at once.
    Machine(Mmap),
    Library {
        _loaded: Library,
        addresses: Vec<usize>,
    },
    Device(Module),
}

impl Code {
    /// Copies position-independent machine code into executable memory.
    pub fn load(bytes: &[u8]) -> io::Result<Self> {
        let load = || {
            let mut map = MmapMut::map_anon(bytes.len())?;
            map.copy_from_slice(bytes);
            map.make_exec().inspect(|map| crate::os::flush_instructions(map))
        };
        load().map(|map| Self(CodeKind::Machine(map))).map_err(|error| {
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
            Ok(Self(CodeKind::Library {
                addresses: addresses.map_err(io::Error::other)?,
                _loaded: library,
            }))
        }
    }

    pub(crate) fn has(&self, entry: usize) -> bool {
        self.address(entry).is_some()
            || self.module().is_some_and(|module| entry < module.kernel_count())
    }

    /// The address of a CPU kernel. It is `None` for GPU code, and for an entry out of range.
    pub(crate) fn address(&self, entry: usize) -> Option<*const u8> {
        match &self.0 {
            CodeKind::Machine(map) => (entry < map.len()).then(|| map[entry..].as_ptr()),
            CodeKind::Library { addresses, .. } => addresses.get(entry).map(|&at| at as *const u8),
            CodeKind::Device(_) => None,
        }
    }

    pub(crate) fn module(&self) -> Option<&Module> {
        if let CodeKind::Device(module) = &self.0 { Some(module) } else { None }
    }
}

impl From<Module> for Code {
    fn from(module: Module) -> Self {
        Self(CodeKind::Device(module))
    }
}
