//! Makes random inputs for a session, and runs on them with a limit on loops.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use tunesmith_compile::{Error, Options, Result, Tensor, Tensors, member_name, random};
use tunesmith_onnx::{self as onnx, Imported};
use tunesmith_runtime::step::Step;

use super::{Dispatch, Session};
use crate::arguments::{Arguments, named};
use crate::loop_limit::LoopLimit;
use crate::plans::ModelCall;

impl Session {
    /// Makes random inputs from a seed: floats between -1 and 1, and integers that are in range if
    /// they are used as indices. A list gets one member.
    ///
    /// Fails if the shape of an input is left open.
    pub fn random_inputs(&self, seed: u64) -> Result<Tensors> {
        self.random_inputs_at(&BTreeMap::new(), seed)
    }

    /// Like [`random_inputs`](Self::random_inputs), with sizes for the dimensions that are open.
    #[doc(hidden)]
    pub fn random_inputs_at(&self, dims: &BTreeMap<String, i64>, seed: u64) -> Result<Tensors> {
        let (shapes, limits) = match &self.dispatch {
            Dispatch::Fixed(executable) => (
                executable.inputs.iter().map(|spec| spec.shape.clone()).collect(),
                executable.index_limits.clone(),
            ),
            Dispatch::Open(model, signatures) => {
                let sizes = onnx::Shapes { dims: dims.clone(), inputs: BTreeMap::new() };
                let shapes = sizes.bind(signatures).map_err(|e| self.here(e.into()))?;
                let mut limits = vec![None; shapes.len()];
                if let Some(Ok(Imported { graph, segment, .. })) =
                    model.as_onnx().map(|onnx| onnx.import_first(&shapes))
                {
                    for (&input, limit) in segment.feeds.iter().zip(random::input_limits(&graph)) {
                        limits[input] = limit;
                    }
                } else if model.as_onnx().is_none() {
                    let mut options = self.plans.options.clone();
                    options.dims.extend(dims.clone());
                    limits = random::input_limits(&model.formula_graph(&options)?);
                }
                (shapes, limits)
            }
        };
        let mut rng = fastrand::Rng::with_seed(seed);
        let inputs = self.inputs.iter().zip(shapes).zip(limits).map(|((input, shape), limit)| {
            let tensor =
                random::tensor(input.dtype.ir(), &shape, limit, random::unit_float, &mut rng)?;
            let name = if input.is_list { member_name(&input.name, 0) } else { input.name.clone() };
            Ok((name, Tensor(Arc::new(tensor))))
        });
        inputs.collect()
    }
}

#[doc(hidden)]
impl Session {
    /// The arrays in `options.inputs` without a formula's constants, or random inputs if there are
    /// none.
    pub fn inputs_of(&self, options: &Options) -> Result<Tensors> {
        if options.inputs.is_empty() {
            return self.random_inputs(options.seed);
        }
        let mut inputs = options.inputs.clone();
        let given = self.inputs.iter().flat_map(|input| input.entries_in(&options.inputs));
        let declared = self.inputs.iter().map(|input| &input.name);
        let names: HashSet<_> = given.map(|(name, _)| name).chain(declared).collect();
        inputs.retain(|name, _| names.contains(name));
        Ok(inputs)
    }

    /// Runs once on what [`Self::inputs_of`] gave. A loop may never end on random inputs, so such a
    /// run is given up after a while.
    pub fn run_to_end(&self, inputs: &Tensors, options: &Options) -> Result<Tensors> {
        if !options.inputs.is_empty() {
            return self.run(inputs);
        }
        let mut limit = LoopLimit::for_finishing();
        let mut never = || false;
        let caller =
            ModelCall { limit: Some(&mut limit), ..ModelCall::new(&self.plans, &mut never) };
        let Arguments { inputs, overrides } = self.in_order(inputs)?;
        match self.call_as(caller, &inputs, &overrides) {
            Err(error) if limit.is_reached() => Err(Error::refused(format!(
                "{error} on random inputs; with `--inputs` there is no limit"
            ))),
            outputs => Ok(named(&self.outputs, outputs?)),
        }
    }

    /// Refuses random inputs on which a call does not end. Use it before timing calls.
    pub fn require_end(&self, inputs: &Tensors, options: &Options) -> Result<()> {
        let may_loop = match &self.dispatch {
            Dispatch::Fixed(executable) => !Step::loops(executable.plan.steps()).is_empty(),
            Dispatch::Open(..) => true,
        };
        if may_loop && options.inputs.is_empty() {
            self.run_to_end(inputs, options)?;
        }
        Ok(())
    }
}
