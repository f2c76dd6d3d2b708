//! `tunesmith._native`, which only the Python code in `python/tunesmith` calls. Its types are
//! stated in `_native.pyi` there.

mod arrays;
mod errors;
mod model;
mod search;
mod session;
mod state;
mod tune;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        arrays::{fingerprint, rows_by_key},
        model::Model,
        search::Space,
        session::Session,
        state::State,
        tune::tune,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the command line, and gives its exit status. `command` starts it again, as a worker.
    #[pyfunction]
    fn main(py: Python, arguments: Vec<OsString>, command: Vec<OsString>) -> u8 {
        py.detach(|| tunesmith_cli::main(arguments, command))
    }
}
