//! ONNX Runtime's own sessions, and their options.

use std::ffi::CString;
use std::ptr;

use ort_sys::{OrtEnv, OrtLoggingLevel, OrtSession, OrtSessionOptions};
use tunesmith_compile::Result;

use super::values::{OwnedValue, Value};
use super::{api, c_text, text};

/// The keys and values of a session's configuration, which include its providers' options.
pub fn config_entries(options: &OrtSessionOptions) -> Result<Vec<(String, String)>> {
    let (mut keys, mut values, mut count) = (ptr::null(), ptr::null(), 0);
    // SAFETY: both lists have `count` strings, which are copied before their owner is freed.
    unsafe {
        let pairs = get!(GetSessionOptionsConfigEntries(options))?;
        (api().GetKeyValuePairs)(pairs, &raw mut keys, &raw mut values, &raw mut count);
        let entries = (0..count).map(|at| (text(*keys.add(at)), text(*values.add(at)))).collect();
        (api().ReleaseKeyValuePairs)(pairs);
        Ok(entries)
    }
}

/// A session on ONNX Runtime's CPU provider. Several threads may run it at once.
pub struct Session {
    /// A counted reference to the process's one environment.
    environment: *mut OrtEnv,
    session: *mut OrtSession,
}

impl Session {
    pub fn new(model: &[u8], threads: usize) -> Result<Self> {
        let (level, name) = (OrtLoggingLevel::ORT_LOGGING_LEVEL_WARNING, crate::NAME.as_ptr());
        // SAFETY: the session copies the model and the options, which are freed after that.
        unsafe {
            let environment = get!(CreateEnv(level, name))?;
            let mut made = Self { environment, session: ptr::null_mut() };
            let (options, start) = (get!(CreateSessionOptions())?, model.as_ptr().cast());
            let session = call!(SetIntraOpNumThreads(options, threads as i32)).and_then(|()| {
                get!(CreateSessionFromArray(environment, start, model.len(), options))
            });
            (api().ReleaseSessionOptions)(options);
            made.session = session?;
            Ok(made)
        }
    }

    pub fn run(&self, inputs: &[(&str, Value)], outputs: &[&str]) -> Result<Vec<OwnedValue>> {
        let names = inputs.iter().map(|(name, _)| *name).chain(outputs.iter().copied());
        let names: Vec<CString> = names.map(c_text).collect();
        let names = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
        let (fed, fetched) = names.split_at(inputs.len());
        let values = Vec::from_iter(inputs.iter().map(|(_, value)| ptr::from_ref(value.0)));
        let mut results = vec![ptr::null_mut(); fetched.len()];
        // SAFETY: each list has the length that is given, and the caller of `Run` owns its results.
        unsafe {
            call!(Run(
                self.session,
                ptr::null(),
                fed.as_ptr(),
                values.as_ptr(),
                fed.len(),
                fetched.as_ptr(),
                fetched.len(),
                results.as_mut_ptr()
            ))?;
            Ok(results.into_iter().map(|value| OwnedValue::new(value)).collect())
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: this is their only owner, and releasing null does nothing.
        unsafe {
            (api().ReleaseSession)(self.session);
            (api().ReleaseEnv)(self.environment);
        }
    }
}
