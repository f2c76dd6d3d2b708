//! Loads compiled kernels so that they can be called.

use std::env::consts::DLL_SUFFIX;
use std::fmt;
use std::io::{self, Write};

use libloading::Library;
use tempfile::TempPath;
use tunesmith_ir::loops::Launch;

use crate::device::Module;
use crate::os::{self, ExecutableMemory};

/// Loaded kernels: machine code, a shared library, or a module on a GPU.
///
/// A kernel is named by its *entry*, which is its byte offset in machine code, and its number in a
/// library or a module.
pub struct Code(CodeKind);

enum CodeKind {
    /// It is never writable and executable at once.
    Machine(ExecutableMemory),
    Library {
        _loaded: Library,
        /// Windows deletes a library's file only once it is unloaded, so this comes second.
        _file: Option<TempPath>,
        addresses: Vec<usize>,
    },
    Device(Module),
}

impl Code {
    /// Copies position-independent machine code into executable memory.
    pub fn load(bytes: &[u8]) -> io::Result<Self> {
        os::executable_copy(bytes).map(|map| Self(CodeKind::Machine(map))).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot get executable memory: {error}"))
        })
    }

    /// # Safety
    /// The bytes must be a shared library that is sound to load.
    pub unsafe fn library(bytes: &[u8], kernels: &[Launch]) -> io::Result<Self> {
        let mut file =
            tempfile::Builder::new().prefix("tunesmith").suffix(DLL_SUFFIX).tempfile()?;
        file.write_all(bytes)?;
        let path = file.into_temp_path();
        // SAFETY: the caller has vouched for it, and only the kernels' addresses are taken.
        unsafe {
            let library = Library::new(&*path).map_err(io::Error::other)?;
            let find =
                |kernel: &Launch| library.get::<*const u8>(&*kernel.name).map(|at| *at as usize);
            let addresses = kernels.iter().map(find).collect::<Result<_, _>>();
            Ok(Self(CodeKind::Library {
                addresses: addresses.map_err(io::Error::other)?,
                _loaded: library,
                _file: cfg!(windows).then_some(path),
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
            CodeKind::Machine(map) => {
                Some((**map).as_ref().get(entry..).filter(|rest| !rest.is_empty())?.as_ptr())
            }
            CodeKind::Library { addresses, .. } => addresses.get(entry).map(|&at| at as *const u8),
            CodeKind::Device(_) => None,
        }
    }

    pub(crate) fn module(&self) -> Option<&Module> {
        if let CodeKind::Device(module) = &self.0 { Some(module) } else { None }
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Code").finish_non_exhaustive()
    }
}

impl From<Module> for Code {
    fn from(module: Module) -> Self {
        Self(CodeKind::Device(module))
    }
}
