//! A model that is ready to run.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tunesmith_ir::Graph;
use tunesmith_onnx::{self as onnx, Array, Imported, Signature};

use crate::arguments::{Arguments, member_name, named};
use crate::executable::{Executable, NodeProfile, Stopwatch, repeat};
use crate::loop_limit::{Limited, LoopLimit};
use crate::overrides::Overrides;
use crate::pipeline::{Purpose, Setting};
use crate::plans::{Caller, Plans, Witness};
use crate::rehearse::rehearse;
use crate::runner::lock;
use crate::{
    Error, Model, Options, Result, Tensor, TensorInfo, TensorView, Tensors, Value, random, stack,
    targets,
};

/// A call that has run this many distinct plans has shown what there is to tune or to profile.
const MOST_TRACED: usize = 64;

/// A model with its weights packed and its threads started.
///
/// Shapes that the model and the [`Options`] leave open may differ from call to call. The session
/// compiles a plan when a shape first arrives, and keeps the latest 256; they share their weights.
///
/// Several threads may run one session at once. Sessions that each use more than half of the cores
/// share their threads, and their runs take turns.
pub struct Session {
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
    overrides: Overrides,
    plans: Plans,
    body: Body,
}

enum Body {
    /// One plan serves every call, so the model has been let go.
    Fixed(Arc<Executable>),
    /// With the inputs as the options have narrowed them.
    Open(Model, Vec<Signature>),
}

impl Session {
    /// Compiles a model, using whatever the database has for it.
    pub fn new(model: Model, options: &Options) -> Result<Self> {
        stack::deep(|| Self::compile(model.fed(options), options))
    }

    fn compile(model: Model, options: &Options) -> Result<Self> {
        let host = targets::host(options, Purpose::Run)?;
        let setting = Setting::new(&model, options, &host, Purpose::Run)?;
        targets::require_compiler(setting.target.isa)?;
        let (name, signatures) = (model.name().to_owned(), model.inputs(options)?);
        let inputs = signatures.iter().map(TensorInfo::declared).collect();
        let plans = Plans::new(setting, options.clone())?;
        let mut outputs: Vec<_> =
            model.outputs(options)?.iter().map(TensorInfo::declared).collect();
        let overrides = Overrides::new(&model);
        let body = Body::new(model, signatures, &plans).map_err(|error| error.within(name))?;
        if let Body::Fixed(executable) = &body {
            plans.announce(executable);
            outputs.iter_mut().zip(&executable.outputs).for_each(|(own, slot)| own.settle(slot));
        }
        Ok(Self { inputs, outputs, overrides, plans, body })
    }

    /// What a run takes, in the model's order. A formula's `const` arguments are not among them.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.inputs
    }

    /// The inputs that have an initializer, and are not among [`inputs`](Self::inputs). They are
    /// weights, but a call may feed them, and then gets plans of its own. Those that have an array in
    /// [`Options::inputs`] are ordinary inputs instead.
    pub fn overridable_inputs(&self) -> &[TensorInfo] {
        &self.overrides.inputs
    }

    /// What a run gives, in the model's order. Unless every call has the same shapes, these are as
    /// the file declares them.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.outputs
    }

    /// The threads that work on a run, the caller's included.
    pub fn threads(&self) -> usize {
        self.plans.setting.target.threads
    }

    /// Sentences for the user: what runs in another type than the model's, what is untuned, and
    /// which records were skipped. A call that compiles may add some.
    pub fn notices(&self) -> Vec<String> {
        lock(&self.plans.notices).clone()
    }

    /// Seeded inputs: floats between -1 and 1, and integers that are in range as indices. Open
    /// shapes are refused. A list gets one member.
    pub fn random_inputs(&self, seed: u64) -> Result<Tensors> {
        let (shapes, limits) = match &self.body {
            Body::Fixed(own) => (
                own.inputs.iter().map(|slot| slot.shape.clone()).collect(),
                own.index_limits.clone(),
            ),
            Body::Open(model, signatures) => {
                let shapes =
                    onnx::Shapes::default().bind(signatures).map_err(|e| self.here(e.into()))?;
                let mut limits = vec![None; shapes.len()];
                if let Some(Ok(Imported { graph, segment, .. })) =
                    model.as_onnx().map(|own| own.import_first(&shapes))
                {
                    segment
                        .feeds
                        .iter()
                        .zip(random::input_limits(&graph))
                        .for_each(|(&at, own)| limits[at] = own);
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

    /// The options' arrays, less a formula's constants, or else random ones.
    pub(crate) fn inputs_of(&self, options: &Options) -> Result<Tensors> {
        if options.inputs.is_empty() {
            return self.random_inputs(options.seed);
        }
        let mut inputs = options.inputs.clone();
        let given = self.inputs.iter().flat_map(|input| input.among(&options.inputs));
        let declared = self.inputs.iter().map(|input| &input.name);
        let names: HashSet<_> = given.map(|(name, _)| name).chain(declared).collect();
        inputs.retain(|name, _| names.contains(name));
        Ok(inputs)
    }

    /// Runs once, on an array for each of [`inputs`](Self::inputs), and for any of
    /// [`overridable_inputs`](Self::overridable_inputs).
    ///
    /// In and out, the members of a list `xs` are `xs.0`, `xs.1` and so on, and an optional that is
    /// empty has no array.
    pub fn run(&self, inputs: &Tensors) -> Result<Tensors> {
        let Arguments { inputs, overrides } = self.in_order(inputs)?;
        Ok(named(&self.outputs, self.call_values(&inputs, &overrides, &mut || false)?))
    }

    /// Runs once, on borrowed arrays in the order of [`inputs`](Self::inputs), and gives the outputs
    /// in theirs. It asks `interrupted` between kernels, and fails if that says so.
    pub fn call(
        &self,
        inputs: &[TensorView],
        interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Vec<Tensor>> {
        let inputs: Vec<_> = inputs.iter().copied().map(Value::Tensor).collect();
        let outputs = self.call_values(&inputs, &[], interrupted)?.into_iter().zip(&self.outputs);
        let tensor = |(value, TensorInfo { name, .. }): (_, &TensorInfo)| match value {
            Value::Tensor(tensor) => Ok(tensor),
            _ => Err(self.here(Error::refused(format!(
                "output `{name}` is no tensor, so use `call_values`"
            )))),
        };
        outputs.map(tensor).collect()
    }

    /// Like [`call`](Self::call), with lists and optionals, and with arrays for some of the
    /// [`overridable_inputs`](Self::overridable_inputs).
    pub fn call_values(
        &self,
        inputs: &[Value<TensorView>],
        overrides: &[(&str, TensorView)],
        interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Vec<Value<Tensor>>> {
        let caller = Caller { plans: &self.plans, interrupted, witness: None };
        self.call_as(caller, inputs, overrides, None)
    }

    /// Like [`run`](Self::run), but it gives up if the model's loops pass a limit.
    pub(crate) fn run_within(&self, inputs: &Tensors, limit: &mut LoopLimit) -> Result<Tensors> {
        let caller = Caller { plans: &self.plans, interrupted: &mut || false, witness: None };
        let Arguments { inputs, overrides } = self.in_order(inputs)?;
        Ok(named(&self.outputs, self.call_as(caller, &inputs, &overrides, Some(limit))?))
    }

    /// Whether one plan serves every call, so that none has a loop.
    pub(crate) fn is_one_plan(&self) -> bool {
        matches!(self.body, Body::Fixed(_))
    }

    /// Runs once, on row-major buffers in the order of [`inputs`](Self::inputs) and
    /// [`outputs`](Self::outputs), each aligned for its elements. The model must be one plan: with
    /// fixed shapes, and no shape that depends on data, loop or plain routine.
    ///
    /// It allocates nothing, unless more calls are under way at once than ever before.
    pub fn run_into(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let Body::Fixed(executable) = &self.body else {
            return Err(
                self.here(Error::refused("it is not one plan with fixed shapes, so use `call`"))
            );
        };
        executable.run(&self.plans.runner, inputs, outputs, &mut |_| true).map_err(|e| self.here(e))
    }

    /// The latency of each of `runs` whole calls after a warm-up; by default, of a second's worth.
    pub fn bench(&self, inputs: &Tensors, runs: Option<usize>) -> Result<Vec<Duration>> {
        let given = self.in_order(inputs)?;
        if let (Body::Fixed(executable), []) = (&self.body, &given.overrides[..]) {
            let bytes = given.bytes();
            let mut stopwatch = Stopwatch::new(executable, &self.plans.runner, &bytes)?;
            return repeat(runs, || stopwatch.time(&mut [])).map_err(|error| self.here(error));
        }
        repeat(runs, || {
            let start = Instant::now();
            self.call_values(&given.inputs, &given.overrides, &mut || false)
                .map(|_| start.elapsed())
        })
    }

    /// On a GPU, the time of a call's kernels alone, by the device's clock.
    pub(crate) fn device_time(
        &self,
        inputs: &Tensors,
        runs: Option<usize>,
    ) -> Result<Option<Duration>> {
        let (Body::Fixed(executable), Some(_)) = (&self.body, self.plans.setting.target.isa.gpu())
        else {
            return Ok(None);
        };
        executable.device_time(&self.in_order(inputs)?.bytes(), runs).map(Some)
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

    fn call_as(
        &self,
        mut caller: Caller,
        inputs: &[Value<TensorView>],
        overrides: &[(&str, TensorView)],
        limit: Option<&mut LoopLimit>,
    ) -> Result<Vec<Value<Tensor>>> {
        let call = || {
            let (wanted, given) = (self.inputs.len(), inputs.len());
            if wanted != given {
                return Err(Error::refused(format!(
                    "it takes {wanted} inputs, but {given} were given"
                )));
            }
            self.inputs
                .iter()
                .zip(inputs)
                .try_for_each(|(input, value)| input.check_value(value))?;
            if let Some((variant, fed)) = self.overrides.variant(overrides)? {
                let all = inputs.iter().cloned().chain(fed.into_iter().map(Value::Tensor));
                return run_model(&variant, &Vec::from_iter(all), caller, limit);
            }
            let views = || inputs.iter().flat_map(Value::tensors);
            let executable = match &self.body {
                Body::Fixed(executable) => Arc::clone(executable),
                Body::Open(model, _) => match model.as_onnx() {
                    Some(model) => return run_model(model, inputs, caller, limit),
                    None => self.formula_plan(model, &Vec::from_iter(views().copied()))?,
                },
            };
            let bytes: Vec<_> = views().map(|view| view.bytes).collect();
            let outputs = caller.run_exact(&executable, &bytes, None)?;
            Ok(outputs.into_iter().map(|own| Value::Tensor(Tensor(own.into()))).collect())
        };
        call().map_err(|error| self.here(error))
    }

    fn formula_plan(&self, model: &Model, inputs: &[TensorView]) -> Result<Arc<Executable>> {
        let shapes = || inputs.iter().map(|view| view.shape.to_vec());
        self.plans.for_shapes(shapes().collect(), || {
            let mut options = self.plans.options.clone();
            options.shapes.extend(self.inputs.iter().map(|input| input.name.clone()).zip(shapes()));
            model.formula_graph(&options)
        })
    }

    fn in_order<'a>(&self, tensors: &'a Tensors) -> Result<Arguments<'a>> {
        Arguments::by_name(tensors, &self.inputs, &self.overrides.inputs)
            .map_err(|error| self.here(error))
    }

    fn here(&self, error: Error) -> Error {
        error.within(&self.plans.setting.name)
    }
}

fn run_model(
    model: &onnx::Model,
    inputs: &[Value<TensorView>],
    mut caller: Caller,
    limit: Option<&mut LoopLimit>,
) -> Result<Vec<Value<Tensor>>> {
    let arrays = inputs
        .iter()
        .cloned()
        .map(|value| value.map(|own| Array::Borrowed(own.dtype.ir(), own.shape, own.bytes)));
    let outputs = match limit {
        Some(limit) => model.run(arrays, &mut Limited(caller, limit))?,
        None => model.run(arrays, &mut caller)?,
    };
    Ok(outputs.into_iter().map(|value| value.map(|array| Tensor(array.to_shared()))).collect())
}

impl Body {
    fn new(model: Model, inputs: Vec<Signature>, plans: &Plans) -> Result<Self> {
        match (model.as_onnx(), onnx::Shapes::default().bind(&inputs)) {
            (None, Ok(shapes)) => {
                return plans
                    .for_shapes(shapes, || model.formula_graph(&plans.options))
                    .map(Self::Fixed);
            }
            (None, Err(_)) => {}
            (Some(own), Ok(shapes)) => match own.import_first(&shapes) {
                Err(onnx::Error::Undecided) => {}
                imported => {
                    let Imported { graph, segment, .. } = imported?;
                    // Without the model, each weight goes as soon as it has been packed.
                    let model = (!segment.is_whole).then_some(model);
                    let entry = plans.add_segment(plans.source(graph)?, segment, shapes, None)?;
                    return Ok(match model {
                        Some(model) => Self::Open(model, inputs),
                        None => Self::Fixed(entry.executable.clone().expect("a model has outputs")),
                    });
                }
            },
            (Some(own), Err(_)) => _ = rehearse(own, &inputs, plans),
        }
        Ok(Self::Open(model, inputs))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("Session");
        fields.field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}
