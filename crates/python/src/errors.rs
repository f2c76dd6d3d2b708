//! The library's errors as Python's exceptions.

use std::panic::{self, AssertUnwindSafe};

use pyo3::{PyErr, import_exception};

import_exception!(tunesmith._errors, Error);
import_exception!(tunesmith._errors, RefusedError);

pub fn exception(error: tunesmith::Error) -> PyErr {
    let message = error.to_string().trim_end().to_owned();
    if error.is_refusal() { RefusedError::new_err(message) } else { Error::new_err(message) }
}

/// Makes a panic an ordinary error, since PyO3's `PanicException` gets past `except Exception`.
pub fn guarded<T>(work: impl FnOnce() -> tunesmith::Result<T>) -> Result<T, PyErr> {
    let result = panic::catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Error::new_err(format!("a fault in Tunesmith itself: {text}"))
    });
    result?.map_err(exception)
}
