//! Times, profiles and traces a session's calls.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tunesmith_compile::{Result, Tensor, TensorView, Tensors, Value};
use tunesmith_ir::Graph;

use super::{Dispatch, Session};
use crate::arguments::Arguments;
use crate::executable::{Executable, NodeProfile};
use crate::loop_limit::LoopLimit;
use crate::plans::{ModelCall, PlanObserver};
use crate::timing::{CallTimer, Timeline, repeat};

/// Tracing reports at most this many distinct plans of a call, which is enough to tune or profile.
const MAX_TRACED: usize = 64;

impl Session {
    /// Warms up, and then returns the latency of each of `runs` whole calls. With `None`, it makes
    /// as many calls as fit in about a second.
    pub fn bench(&self, inputs: &Tensors, runs: Option<usize>) -> Result<Vec<Duration>> {
        let given = self.in_order(inputs)?;
        if let (Dispatch::Fixed(executable), []) = (&self.dispatch, &given.overrides[..]) {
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

    /// Like [`bench`](Self::bench), but times each kernel, and returns the medians node by node. A
    /// node's time covers all trips of the loops in its plan. A plan that runs several times is
    /// reported once.
    pub fn profile(&self, inputs: &Tensors, runs: Option<usize>) -> Result<Vec<NodeProfile>> {
        let mut nodes = Vec::new();
        self.trace(inputs, None, &mut |executable, inputs, _| {
            nodes.extend(executable.profile(&self.plans.runner, inputs, runs)?);
            Ok(())
        })?;
        Ok(nodes)
    }

    /// Like [`call_values`](Self::call_values), and notes when each node ran.
    #[doc(hidden)]
    pub fn call_timed(
        &self,
        inputs: &[Value<TensorView>],
        overrides: &[(&str, TensorView)],
        interrupted: &mut dyn FnMut() -> bool,
        timeline: Option<&mut Timeline>,
    ) -> Result<Vec<Value<Tensor>>> {
        let caller = ModelCall { timeline, ..ModelCall::new(&self.plans, interrupted) };
        self.call_as(caller, inputs, overrides)
    }

    /// On a GPU, the time of a call's kernels alone, by the device's clock.
    #[doc(hidden)]
    pub fn device_time(&self, inputs: &Tensors, runs: Option<usize>) -> Result<Option<Duration>> {
        let (Dispatch::Fixed(executable), Some(_)) =
            (&self.dispatch, self.plans.context.target.isa.gpu())
        else {
            return Ok(None);
        };
        executable.device_time(&self.in_order(inputs)?.bytes(), runs).map(Some)
    }

    /// Runs once, and joins the graphs of the plans that ran into one. If the run reaches `limit`,
    /// the result has the plans up to then.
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

    /// Runs once, and shows `observer` each distinct plan.
    fn trace(
        &self,
        inputs: &Tensors,
        limit: Option<&mut LoopLimit>,
        observer: &mut PlanObserver,
    ) -> Result<()> {
        let mut seen: Vec<Arc<Executable>> = Vec::new();
        let observer: &mut PlanObserver = &mut |executable, inputs, request| {
            let is_new =
                seen.len() < MAX_TRACED && !seen.iter().any(|other| Arc::ptr_eq(other, executable));
            seen.extend(is_new.then(|| Arc::clone(executable)));
            if is_new { observer(executable, inputs, request) } else { Ok(()) }
        };
        let mut never = || false;
        let caller = ModelCall {
            observer: Some(observer),
            limit,
            ..ModelCall::new(&self.plans, &mut never)
        };
        let Arguments { inputs, overrides } = self.in_order(inputs)?;
        self.call_as(caller, &inputs, &overrides).map(drop)
    }
}
