//! Tunesmith as a plug-in execution provider for ONNX Runtime 1.23 or later.
//!
//! ONNX Runtime shows the provider a graph. `claim` picks the nodes that Tunesmith imports, and
//! `grouping` joins them into parts. Each part is written as a model of its own by `translate`, and
//! runs as a `partition`. `plugin` has the callbacks, and `ort` wraps the rest of the C API.

mod claim;
mod grouping;
#[allow(unsafe_code, reason = "it wraps a C API")]
mod ort;
mod partition;
#[allow(unsafe_code, reason = "it implements a C API")]
mod plugin;
mod settings;
mod translate;

/// The provider's name among ONNX Runtime's.
const NAME: &std::ffi::CStr = c"TunesmithExecutionProvider";
