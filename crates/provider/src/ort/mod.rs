//! Safe handles to ONNX Runtime's objects.
//!
//! A borrowed handle is made only in a callback, from a pointer that ONNX Runtime keeps valid until
//! the callback returns. Its lifetime keeps it from being stored.

/// Calls a function of the C API that returns a status.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        $crate::ort::check(($crate::ort::api().$function)($($argument),*))
    };
}

/// Calls a function whose last argument receives its result.
macro_rules! get {
    ($function:ident($($argument:expr),*)) => {{
        let mut result = std::mem::MaybeUninit::zeroed();
        call!($function($($argument,)* result.as_mut_ptr())).map(|()| result.assume_init())
    }};
}

/// Calls a pair of functions, of which one counts an object's items and the other lists them.
macro_rules! list {
    ($count:ident, $fill:ident, $object:expr) => {
        get!($count($object)).and_then(|count| {
            let mut items = vec![std::mem::zeroed(); count];
            if count > 0 {
                call!($fill($object, items.as_mut_ptr(), count))?;
            }
            Ok(items)
        })
    };
}

pub mod abi;
mod graph;
mod session;
mod values;

use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::OnceLock;

use ort_sys::{OrtApi, OrtApiBase, OrtErrorCode, OrtLogger, OrtLoggingLevel, OrtStatusPtr};
use tunesmith_compile::{Error, Result};

pub use self::graph::{Graph, Node, ValueInfo};
pub use self::session::{Session, config_entries};
pub use self::values::KernelContext;

/// The version of the C API that is used, which is that of ONNX Runtime 1.23.
pub const API_VERSION: u32 = 23;

static API: OnceLock<&'static OrtApi> = OnceLock::new();

/// Finds the table of functions.
///
/// # Safety
/// `base` must be ONNX Runtime's, which must stay loaded for as long as this library is used.
pub unsafe fn connect(base: &OrtApiBase) -> OrtStatusPtr {
    // SAFETY: the tables are static. Version 1 is in every release, and has `CreateStatus`.
    unsafe {
        let Some(table) = (base.GetApi)(API_VERSION).as_ref() else {
            let message = c"Tunesmith needs ONNX Runtime 1.23 or later".as_ptr();
            return ((*(base.GetApi)(1)).CreateStatus)(OrtErrorCode::ORT_FAIL, message);
        };
        API.get_or_init(|| table);
    }
    status(Ok(()))
}

pub fn api() -> &'static OrtApi {
    API.get().expect("ONNX Runtime calls `CreateEpFactories` first")
}

/// # Safety
/// `status` must have come from ONNX Runtime, and is freed.
pub unsafe fn check(OrtStatusPtr(status): OrtStatusPtr) -> Result<()> {
    if status.is_null() {
        return Ok(());
    }
    // SAFETY: the message is copied before its status is freed.
    unsafe {
        let message = text((api().GetErrorMessage)(status));
        (api().ReleaseStatus)(status);
        Err(Error::failed(message))
    }
}

/// A result as a status for ONNX Runtime to own.
pub fn status(result: Result<()>) -> OrtStatusPtr {
    let Err(error) = result else { return OrtStatusPtr(ptr::null_mut()) };
    let code = match error.is_refusal() {
        true => OrtErrorCode::ORT_INVALID_ARGUMENT,
        false => OrtErrorCode::ORT_FAIL,
    };
    // SAFETY: the call copies the message.
    unsafe { (api().CreateStatus)(code, c_text(&error.to_string()).as_ptr()) }
}

/// # Safety
/// `start` must be null, or a string that ends in NUL.
unsafe fn text(start: *const c_char) -> String {
    if start.is_null() {
        return String::new();
    }
    // SAFETY: the caller has vouched for it.
    unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned()
}

fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).expect("it has no NUL")
}

/// A session's logger, which outlives that session's providers.
#[derive(Clone, Copy)]
pub struct Logger(&'static OrtLogger);

impl Logger {
    /// # Safety
    /// The logger must outlive every copy of the result.
    pub unsafe fn new(logger: *const OrtLogger) -> Self {
        // SAFETY: the caller has vouched for it.
        Self(unsafe { &*logger })
    }

    pub fn info(self, message: &str) {
        self.log(OrtLoggingLevel::ORT_LOGGING_LEVEL_INFO, message);
    }

    pub fn warn(self, message: &str) {
        self.log(OrtLoggingLevel::ORT_LOGGING_LEVEL_WARNING, message);
    }

    fn log(self, level: OrtLoggingLevel, message: &str) {
        let (message, file, function) = (c_text(message), [0], c"Tunesmith".as_ptr());
        // SAFETY: all three strings end in NUL.
        let _ = unsafe {
            call!(Logger_LogMessage(self.0, level, message.as_ptr(), file.as_ptr(), 0, function))
        };
    }
}
