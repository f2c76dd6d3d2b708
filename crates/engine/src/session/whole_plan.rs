//! Finds the one plan that makes a whole call, so that it can run on arrays that stay on a GPU.

use std::sync::Arc;

use tunesmith_compile::{Result, TensorView, Value};
use tunesmith_ir::Gpu;

use super::{Dispatch, Session};
use crate::control;
use crate::executable::Executable;
use crate::plans::FirstPlan;

impl Session {
    /// The GPU that the session runs on, if any.
    #[doc(hidden)]
    pub fn gpu(&self) -> Option<Gpu> {
        self.plans.context.target.isa.gpu()
    }

    /// The plan whose inputs and outputs are the model's, for a call with these arrays. The floats
    /// among the `stand_ins` have only the right shapes. Returns `None` if there is no such plan, or
    /// if the choice of it depends on their elements.
    #[doc(hidden)]
    pub fn whole_plan(
        &self,
        inputs: &[TensorView],
        stand_ins: &[usize],
    ) -> Result<Option<Arc<Executable>>> {
        let values = Vec::from_iter(inputs.iter().copied().map(Value::Tensor));
        self.check_inputs(&values).map_err(|error| self.here(error))?;
        let model = match &self.dispatch {
            Dispatch::Fixed(executable) => return Ok(Some(Arc::clone(executable))),
            Dispatch::Open(model, _) => model.as_onnx(),
        };
        let Some(model) = model else { return Ok(None) };
        let arrays = values.into_iter().map(|value| value.map(TensorView::array));
        let mut first = FirstPlan { plans: &self.plans, found: None };
        // If no plan is found, the ordinary call that follows says why.
        let _ = control::run(model, arrays.zip(self.openness.iter().cloned()), &mut first);
        Ok(first.found.and_then(|(executable, segment)| {
            let mut known = segment.domain.constants.iter().map(|(tensor, _)| tensor);
            let takes_all = segment.feeds.iter().copied().eq(0..inputs.len());
            executable.filter(|_| {
                segment.is_whole && takes_all && !known.any(|it| stand_ins.contains(it))
            })
        }))
    }
}
