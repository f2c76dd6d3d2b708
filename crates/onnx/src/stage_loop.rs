//! A loop over some of an operator's stages, such as those of one step of linear attention.

use std::ops::Range;

use tunesmith_ir::region::{Carried, Loop, Slices, Trips};
use tunesmith_ir::{Size, TensorId, ValueId};

/// It is a [`Loop`] over a function's tensors. Those that the loop defines are
/// [placeholders](crate::op_call::OpCall::placeholder). None of its tensors may be empty.
pub struct StageLoop {
    pub trips: Size,
    /// The positions of the stages of its body.
    pub stages: Range<usize>,
    /// For each carried variable, its initial, current, next and last tensors.
    pub carried: Vec<[TensorId; 4]>,
    /// Each tensor that it scans, with its slice.
    pub scanned: Vec<[TensorId; 2]>,
    /// Each tensor that it stacks, with its slice.
    pub stacked: Vec<[TensorId; 2]>,
}

impl StageLoop {
    /// A loop whose body starts with the stage at this position.
    pub fn new(trips: Size, first_stage: usize) -> Self {
        let (carried, scanned, stacked) = Default::default();
        Self { trips, stages: first_stage..first_stage, carried, scanned, stacked }
    }

    /// The loop over the graph's values for the tensors.
    pub fn over(&self, value: impl Fn(TensorId) -> ValueId) -> Loop {
        let carried = self.carried.iter().map(|tensors| {
            let [initial, current, next, last] = tensors.map(&value);
            Carried { initial, current, next, last }
        });
        let [scanned, stacked] = [&self.scanned, &self.stacked].map(|pairs| {
            let pairs = pairs.iter().map(|pair| pair.map(&value));
            pairs.map(|[whole, slice]| Slices { whole, slice, backwards: false }).collect()
        });
        let (trips, carried) = (Trips::Size(self.trips), carried.collect());
        Loop { trips, condition: None, counter: None, carried, scanned, stacked, regions: vec![] }
    }
}
