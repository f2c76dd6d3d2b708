//! Inputs that have an initializer. They are weights, but for the calls that feed them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tunesmith_onnx as onnx;

use crate::recall::push_within;
use crate::runner::lock;
use crate::{Error, Model, Result, TensorInfo, TensorView};

/// Each set of fed inputs has a model of its own, and the oldest makes room for a new one.
const MOST_VARIANTS: usize = 16;

pub(crate) struct Overrides {
    pub inputs: Vec<TensorInfo>,
    /// Only a model that has such inputs is kept.
    model: Option<Model>,
    /// Each with the positions of the inputs that it takes.
    variants: Mutex<VecDeque<(Vec<usize>, Arc<onnx::Model>)>>,
}

impl Overrides {
    pub fn new(model: &Model) -> Self {
        let declared = model.as_onnx().map_or(&[][..], onnx::Model::overridable);
        let inputs: Vec<_> = declared.iter().map(TensorInfo::declared).collect();
        Self {
            model: (!inputs.is_empty()).then(|| model.clone()),
            inputs,
            variants: Mutex::default(),
        }
    }

    /// The model that takes these arrays after its other inputs, and the arrays in that order.
    pub fn variant<'a>(
        &self,
        fed: &[(&str, TensorView<'a>)],
    ) -> Result<Option<(Arc<onnx::Model>, Vec<TensorView<'a>>)>> {
        let mut placed = Vec::new();
        for &(name, view) in fed {
            let Some(at) = self.inputs.iter().position(|own| own.name == name) else {
                return Err(Error::refused(format!(
                    "the model has no input `{name}` with an initializer"
                )));
            };
            self.inputs[at].check(&view)?;
            placed.push((at, view));
        }
        let Some(model) = self.model.as_ref().and_then(Model::as_onnx).filter(|_| !fed.is_empty())
        else {
            return Ok(None);
        };
        placed.sort_by_key(|&(at, _)| at);
        let (positions, views): (Vec<_>, Vec<_>) = placed.into_iter().unzip();
        let mut variants = lock(&self.variants);
        if let Some((_, known)) = variants.iter().find(|(own, _)| *own == positions) {
            return Ok(Some((Arc::clone(known), views)));
        }
        let variant = Arc::new(model.feeding(|name| fed.iter().any(|&(own, _)| own == name)));
        if variant.inputs().len() != model.inputs().len() + fed.len() {
            return Err(Error::refused("an input is given twice"));
        }
        push_within(&mut variants, (positions, Arc::clone(&variant)), MOST_VARIANTS);
        Ok(Some((variant, views)))
    }
}
