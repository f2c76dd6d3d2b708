//! The target and the facts about a model that all of its plans are compiled with.

use tunesmith_ir as ir;
use tunesmith_runtime::Host;
use tunesmith_store::Key;

use crate::records::Records;
use crate::records::device_similarity::ELSEWHERE;
use crate::targets::{self, Purpose, target_on};
use crate::{Model, Options, Result};

/// What all of a model's plans have in common.
#[derive(Clone)]
pub struct CompileContext {
    /// The model's name in messages.
    pub name: String,
    pub target: ir::Target,
    /// The name that this processor's records are filed under.
    pub device: String,
    pub(crate) is_formula: bool,
    /// Whether an input's shape is left open, so that plans for several shapes may share weights.
    pub is_open: bool,
    /// Whether the model's tensors will lie in this machine's main memory, and so must fit in it.
    pub(crate) runs_here: bool,
}

impl CompileContext {
    pub fn new(model: &Model, options: &Options, host: &Host, purpose: Purpose) -> Result<Self> {
        let name = model.name().to_owned();
        let (is_formula, is_open) = (model.as_onnx().is_none(), model.is_open());
        let mut target = target_on(host, options, purpose)?;
        target.cold =
            !target.caches.keep_weights(model.as_onnx().map_or(0, |onnx| onnx.weight_bytes()));
        if options.exact && options.precision != crate::Precision::F32 {
            return Err(crate::Error::refused("`exact` rules out a precision other than f32"));
        }
        // A named database that cannot be read is refused before any work is done.
        Records::open(options)?;
        let device = if targets::can_run(host, target.isa, target.extensions) {
            host.device_id()
        } else {
            ELSEWHERE.into()
        };
        let runs_here = purpose == Purpose::Run && target.isa.gpu().is_none();
        Ok(Self { name, target, device, is_formula, is_open, runs_here })
    }

    /// The key under which the database files the task or graph with this hash.
    pub(crate) fn key(&self, hash: String) -> Key {
        // With a GPU, the CPU's threads only compile, so their number is no part of the key.
        let threads = if self.target.isa.gpu().is_some() { 1 } else { self.target.threads };
        let isa = self.target.isa.to_string();
        Key { task: hash, device: self.device.clone(), isa, threads }
    }
}
