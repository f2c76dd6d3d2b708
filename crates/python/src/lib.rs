//! `tunesmith._native`, which only the Python code in `python/tunesmith` calls. Its types are
//! stated in `_native.pyi` there.

mod arrays;
mod descriptions;
mod device;
mod dlpack;
mod errors;
mod model;
mod search;
mod session;
mod state;
mod stop;
mod tune;

use pyo3::prelude::*;
// This library exports the provider's entry points too, so that the wheel has one copy of the code.
use tunesmith_provider as _;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        arrays::{fingerprint, rows_by_key},
        device::{CudaDevice, DeviceMemory, DevicePlan},
        dlpack::{export_capsule, read_capsule},
        model::Model,
        search::Space,
        session::Session,
        state::State,
        stop::Stop,
        tune::tune,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the command line, and gives its exit status. `command` starts it again, as a worker.
    /// `startup` is the folder that `exec` puts on a program's path.
    #[pyfunction]
    fn main(py: Python, arguments: Vec<OsString>, command: Vec<OsString>, startup: PathBuf) -> u8 {
        py.detach(|| tunesmith_cli::main(arguments, command, Some(startup)))
    }
}
