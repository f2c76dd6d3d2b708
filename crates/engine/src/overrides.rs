//! ONNX inputs that have an initializer. They count as weights, except in calls that feed them.

use std::sync::{Arc, Mutex};

use hashlink::LruCache;
use tunesmith_compile::{Error, Model, Result, TensorInfo, TensorView, lock};
use tunesmith_onnx as onnx;

/// Each set of fed inputs needs its own variant of the model. Beyond this many, the least recently
/// used is evicted.
const MAX_VARIANTS: usize = 16;

pub struct Overrides {
    pub inputs: Vec<TensorInfo>,
    /// The model, kept only if it has such inputs, so that its weights can otherwise be freed.
    model: Option<Model>,
    /// The variants so far, keyed by the positions in `inputs` of those that are fed.
    variants: Mutex<LruCache<Vec<usize>, Arc<onnx::Model>>>,
}

impl Overrides {
    pub fn new(model: &Model) -> Self {
        let declared = model.as_onnx().map_or(&[][..], onnx::Model::overridable);
        let inputs: Vec<_> = declared.iter().map(TensorInfo::declared).collect();
        Self {
            model: (!inputs.is_empty()).then(|| model.clone()),
            inputs,
            variants: LruCache::new(MAX_VARIANTS).into(),
        }
    }

    /// Returns the variant of the model that takes the `fed` arrays after its other inputs, and the
    /// arrays in the order that it takes them. Returns `None` if nothing is fed.
    pub fn variant<'a>(
        &self,
        fed: &[(&str, TensorView<'a>)],
    ) -> Result<Option<(Arc<onnx::Model>, Vec<TensorView<'a>>)>> {
        let mut placed = Vec::new();
        for &(name, view) in fed {
            let Some(at) = self.inputs.iter().position(|input| input.name == name) else {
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
        if let Some(known) = variants.get(&positions) {
            return Ok(Some((Arc::clone(known), views)));
        }
        let variant = Arc::new(model.feeding(|name| fed.iter().any(|&(given, _)| given == name)));
        if variant.inputs().len() != model.inputs().len() + fed.len() {
            return Err(Error::refused("an input is given twice"));
        }
        variants.insert(positions, Arc::clone(&variant));
        Ok(Some((variant, views)))
    }
}
