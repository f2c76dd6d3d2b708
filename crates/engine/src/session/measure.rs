//! Times, profiles and traces a session's calls.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tunesmith_compile::{Result, Tensors};
use tunesmith_ir::Graph;

use super::{Body, Session};
use crate::arguments::Arguments;
use crate::executable::{Executable, NodeProfile};
use crate::loop_limit::LoopLimit;
use crate::plans::{Caller, Witness};
use crate::timing::{CallTimer, repeat};

/// A call that has run this many distinct plans has shown what there is to tune or to profile.
const MOST_TRACED: usize = 64;

impl Session {
    /// The latency of each of `runs` whole calls after a warm-up; by default, of a second's worth.
    pub fn bench(&self, inputs: &Tensors, runs: Option<usize>) -> Result<Vec<Duration>> {
        let given = self.in_order(inputs)?;
        if let (Body::Fixed(executable), []) = (&self.body, &given.overrides[..]) {
            let bytes = given.bytes();
            let mut stopwatch = CallTimer::new(executable, &self.plans.runner, &bytes)?;
            return repeat(runs, || stopwatch.time(&mut [])).map_err(|error| self.here(error));
        }
        repeat(runs, || {
            let start = Instant::now();
            self.call_values(&given.inputs, &given.overrides, &mut || false)
                .map(|_| start.elapsed())
        })
    }

    /// Like [`bench`](Self::bench), but times each kernel. A plan in a loop counts once.
    pub fn profile(&self, inputs: &Tensors, runs: Option<usize>) -> Result<Vec<NodeProfile>> {
        let mut nodes = Vec::new();
        self.trace(inputs, None, &mut |executable, inputs, _| {
            nodes.extend(executable.profile(&self.plans.runner, inputs, runs)?);
            Ok(())
        })?;
        Ok(nodes)
    }

    /// On a GPU, the time of a call's kernels alone, by the device's clock.
    #[doc(hidden)]
    pub fn device_time(&self, inputs: &Tensors, runs: Option<usize>) -> Result<Option<Duration>> {
        let (Body::Fixed(executable), Some(_)) = (&self.body, self.plans.context.target.isa.gpu())
        else {
            return Ok(None);
        };
        executable.device_time(&self.in_order(inputs)?.bytes(), runs).map(Some)
    }

    /// The graphs of the plans that a call runs, side by side in one. At the limit, those so far.
    pub(crate) fn graph(&self, inputs: &Tensors, limit: &mut LoopLimit) -> Result<Graph> {
        let mut graph = Graph::default();
        let traced = self.trace(inputs, Some(limit), &mut |_, _, request| {
            if let Some(request) = request {
                graph.append(request.import(&request.shapes())?.graph);
            }
            Ok(())
        });
        if limit.is_reached() { Ok(graph) } else { traced.map(|()| graph) }
    }

    /// Runs once, and shows `witness` each distinct plan.
    fn trace(
        &self,
        inputs: &Tensors,
        limit: Option<&mut LoopLimit>,
        witness: &mut Witness,
    ) -> Result<()> {
        let mut seen: Vec<Arc<Executable>> = Vec::new();
        let witness: &mut Witness = &mut |executable, inputs, request| {
            let is_new =
                seen.len() < MOST_TRACED && !seen.iter().any(|own| Arc::ptr_eq(own, executable));
            seen.extend(is_new.then(|| Arc::clone(executable)));
            if is_new { witness(executable, inputs, request) } else { Ok(()) }
        };
        let caller =
            Caller { plans: &self.plans, interrupted: &mut || false, witness: Some(witness) };
        let Arguments { inputs, overrides } = self.in_order(inputs)?;
        self.call_as(caller, &inputs, &overrides, limit).map(drop)
    }
}
