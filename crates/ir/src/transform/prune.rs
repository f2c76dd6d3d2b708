//! Removes the stages that no output needs.

use crate::{Func, Role, TensorId};

impl Func {
    /// Drops the stages that no output needs, with their tensors. Arguments stay.
    pub fn prune(&mut self) {
        let mut needed: Vec<bool> = self.tensors.iter().map(|t| t.role != Role::Computed).collect();
        self.outputs.iter().for_each(|id| needed[id.0] = true);
        for stage in self.stages.iter().rev() {
            if needed[stage.output.0] {
                stage.body.reads().iter().for_each(|read| needed[read.tensor.0] = true);
            }
        }
        self.retain_tensors(|id| needed[id.0]);
    }

    /// Removes the tensors that fail `keep`, with their stages, and renumbers the rest. No
    /// remaining stage may read a removed tensor.
    pub fn retain_tensors(&mut self, keep: impl Fn(TensorId) -> bool) {
        let mut renumbered = Vec::new();
        for (position, tensor) in std::mem::take(&mut self.tensors).into_iter().enumerate() {
            renumbered.push(TensorId(self.tensors.len()));
            self.tensors.extend(keep(TensorId(position)).then_some(tensor));
        }
        self.stages.retain(|stage| keep(stage.output));
        self.outputs.iter_mut().for_each(|id| *id = renumbered[id.0]);
        self.stages.iter_mut().for_each(|stage| stage.renumber(|id| renumbered[id.0]));
    }
}
