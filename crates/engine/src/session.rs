//! A model that is ready to run.

mod measure;
mod sample_inputs;
mod whole_plan;

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Once};

use tunesmith_compile::{
    CompileContext, Decoder, Error, Model, Options, Purpose, Result, Tensor, TensorInfo,
    TensorView, Tensors, Value, lock, stack, targets,
};
use tunesmith_onnx::{self as onnx, LiveTensor, Openness, Signature};

use crate::arguments::{Arguments, named};
use crate::control;
use crate::executable::Executable;
use crate::overrides::Overrides;
use crate::plans::{ModelCall, Plans};

/// A model with its weights packed and its threads started.
///
/// Shapes that the model and the [`Options`] leave open may differ from call to call. The first call
/// compiles a plan whose kernels read their sizes at run time, and it serves the later calls too.
///
/// Several threads may run one session at once. Sessions that each use more than half of the cores
/// share their threads, and their runs take turns.
pub struct Session {
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
    overrides: Overrides,
    strings: onnx::Strings,
    /// Which dimensions of each input are open.
    openness: Vec<Openness>,
    plans: Plans,
    dispatch: Dispatch,
}

/// How a session finds the plan for a call.
enum Dispatch {
    /// One plan serves every call, so the model has been dropped.
    Fixed(Arc<Executable>),
    /// Plans are compiled from the model as calls arrive. The signatures are those of its inputs,
    /// with the sizes that the options give.
    Open(Model, Vec<Signature>),
}

impl Session {
    /// Compiles a model, using whatever the database has for it.
    pub fn new(model: Model, options: &Options) -> Result<Self> {
        stack::deep(|| Self::compile(model.with_fed_initializers(options), options))
    }

    fn compile(model: Model, options: &Options) -> Result<Self> {
        let host = targets::host(options, Purpose::Run)?;
        let context = CompileContext::new(&model, options, &host, Purpose::Run)?;
        targets::require_compiler(context.target.isa)?;
        let (name, signatures) = (model.name().to_owned(), model.inputs(options)?);
        let inputs = signatures.iter().map(TensorInfo::declared).collect();
        let mut plans = Plans::new(context, options.clone())?;
        let mut outputs: Vec<_> =
            model.outputs(options)?.iter().map(TensorInfo::declared).collect();
        let (overrides, strings) = (Overrides::new(&model), model.strings());
        plans.owns_weights = !model.is_shared();
        let openness = Openness::of_inputs(&signatures);
        let dispatch =
            Dispatch::new(model, signatures, &plans).map_err(|error| error.within(name))?;
        if let Dispatch::Fixed(executable) = &dispatch {
            outputs
                .iter_mut()
                .zip(&executable.outputs)
                .for_each(|(output, spec)| output.settle(spec));
        }
        let mut session = Self { inputs, outputs, overrides, strings, openness, plans, dispatch };
        session.prepare_generation();
        Ok(session)
    }

    /// Compiles both plans of a language model, the prompt's and the steps', so that its weights can
    /// leave memory before any logits enter it. If that fails, the call that needs them says why.
    fn prepare_generation(&mut self) {
        let Dispatch::Open(model, _) = &self.dispatch else { return };
        let Some(decoder) = Decoder::of(model, &self.plans.options) else { return };
        // What is tuned depends on the sizes, so it is for the first real call to say.
        self.plans.announced.call_once(|| ());
        let runs = |past| decoder.inputs(2, past, None).and_then(|it| self.run(&it)).is_ok();
        if let Some(file) = model.as_onnx()
            && [0, 3].into_iter().all(runs)
            && self.plans.owns_weights
        {
            file.release_weights();
        }
        self.plans.announced = Once::new();
    }

    /// What a run takes, in the model's order. A formula's `const` arguments are not among them.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.inputs
    }

    /// The inputs that have an initializer, and are not among [`inputs`](Self::inputs). They are
    /// weights, but a call may feed them, and then gets plans of its own. Those that have an array
    /// in [`Options::inputs`] are ordinary inputs instead.
    pub fn overridable_inputs(&self) -> &[TensorInfo] {
        &self.overrides.inputs
    }

    /// What a run gives, in the model's order. Unless every call has the same shapes, these are as
    /// the file declares them.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.outputs
    }

    /// Like [`outputs`](Self::outputs), with what the file leaves out of their shapes inferred.
    #[doc(hidden)]
    pub fn inferred_outputs(&self) -> Vec<TensorInfo> {
        if let Dispatch::Open(model, inputs) = &self.dispatch
            && let Some(file) = model.as_onnx()
        {
            let outputs = stack::deep(|| file.inferred_outputs(inputs));
            return outputs.iter().map(TensorInfo::declared).collect();
        }
        self.outputs.clone()
    }

    /// The strings that the model mentions. An array of strings is passed as `i32`, with each string's
    /// position in this list. Give any other string a number past the end, the same for equal ones.
    pub fn strings(&self) -> &[String] {
        self.strings.list()
    }

    /// The threads that work on a run, the caller's included.
    pub fn threads(&self) -> usize {
        self.plans.context.target.threads
    }

    /// Notices for the user: what runs in another type than the model's, what is untuned, and which
    /// records were skipped. A call that compiles may add some.
    pub fn notices(&self) -> Vec<String> {
        lock(&self.plans.notices).clone()
    }

    /// Whether one plan, which is compiled already, serves every call.
    #[doc(hidden)]
    pub fn is_one_plan(&self) -> bool {
        matches!(self.dispatch, Dispatch::Fixed(_))
    }

    /// How many plans the session has compiled so far.
    pub fn plans_compiled(&self) -> usize {
        self.plans.compiled.load(Ordering::Relaxed)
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

    /// Runs once, on borrowed arrays in the order of [`inputs`](Self::inputs), and returns arrays
    /// in the order of [`outputs`](Self::outputs). It calls `interrupted` between kernels, and
    /// fails if that returns true.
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
        self.call_as(ModelCall::new(&self.plans, interrupted), inputs, overrides)
    }

    /// Runs once, on row-major buffers in the order of [`inputs`](Self::inputs) and
    /// [`outputs`](Self::outputs), each aligned for its elements. The model must be one plan: with
    /// fixed shapes, and no node that runs between plans.
    ///
    /// It allocates nothing, unless more calls are under way at once than ever before.
    pub fn run_into(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let Dispatch::Fixed(executable) = &self.dispatch else {
            return Err(
                self.here(Error::refused("it is not one plan with fixed shapes, so use `call`"))
            );
        };
        executable.run(&self.plans.runner, inputs, outputs, &mut |_| true).map_err(|e| self.here(e))
    }

    /// Checks the inputs, and runs the model through `caller`.
    fn call_as<'a>(
        &self,
        mut caller: ModelCall,
        inputs: &[Value<TensorView<'a>>],
        overrides: &[(&str, TensorView<'a>)],
    ) -> Result<Vec<Value<Tensor>>> {
        let call = || {
            self.check_inputs(inputs)?;
            if let Some((variant, fed)) = self.overrides.variant(overrides)? {
                let all = inputs.iter().cloned().chain(fed.into_iter().map(Value::Tensor));
                return self.run_model(&variant, &Vec::from_iter(all), caller);
            }
            let views = || inputs.iter().flat_map(Value::tensors);
            let executable = match &self.dispatch {
                Dispatch::Fixed(executable) => Arc::clone(executable),
                Dispatch::Open(model, _) => match model.as_onnx() {
                    Some(model) => return self.run_model(model, inputs, caller),
                    None => {
                        let live = |view: &TensorView<'a>| {
                            LiveTensor::new(view.array(), onnx::Element::of(view.dtype().ir()))
                        };
                        let names = self.inputs.iter().map(|input| &input.name);
                        caller.formula_plan(model, names, &Vec::from_iter(views().map(live)))?
                    }
                },
            };
            let bytes: Vec<_> = views().map(|view| view.bytes()).collect();
            let outputs = caller.run_plan(&executable, &bytes, &[], None)?;
            Ok(outputs.into_iter().map(|output| Value::Tensor(Tensor(output.into()))).collect())
        };
        call().map_err(|error| self.here(error))
    }

    fn check_inputs(&self, inputs: &[Value<TensorView>]) -> Result<()> {
        let (wanted, given) = (self.inputs.len(), inputs.len());
        if wanted != given {
            return Err(Error::refused(format!(
                "it takes {wanted} inputs, but {given} were given"
            )));
        }
        self.inputs.iter().zip(inputs).try_for_each(|(input, value)| input.check_value(value))
    }

    fn run_model(
        &self,
        model: &onnx::Model,
        inputs: &[Value<TensorView>],
        mut caller: ModelCall,
    ) -> Result<Vec<Value<Tensor>>> {
        // The arrays for overridable inputs come last, and count as fixed.
        let openness = self.openness.iter().cloned().chain(std::iter::repeat(Openness::default()));
        let arrays = inputs.iter().cloned().map(|value| value.map(TensorView::array)).zip(openness);
        let outputs = control::run(model, arrays, &mut caller)?;
        Ok(outputs.into_iter().map(|value| value.map(|array| Tensor(array.to_shared()))).collect())
    }

    fn in_order<'a>(&self, tensors: &'a Tensors) -> Result<Arguments<'a>> {
        Arguments::by_name(tensors, &self.inputs, &self.overrides.inputs)
            .map_err(|error| self.here(error))
    }

    /// Puts the model's name in front of an error.
    fn here(&self, error: Error) -> Error {
        error.within(&self.plans.context.name)
    }
}

impl Dispatch {
    /// Compiles what the options' shapes allow, so that a model that cannot run is refused early.
    fn new(model: Model, inputs: Vec<Signature>, plans: &Plans) -> Result<Self> {
        match (model.as_onnx(), onnx::Shapes::default().bind(&inputs)) {
            (_, Err(_)) => {}
            (None, Ok(_)) => {
                return plans.add_only(model.formula_graph(&plans.options)?).map(Self::Fixed);
            }
            (Some(onnx_model), Ok(shapes)) => match onnx_model.import_first(&shapes) {
                Err(onnx::Error::Undecided) => {}
                Ok(imported) if imported.segment.is_whole => {
                    // Dropping the model first lets each weight be freed once it has been packed.
                    drop(model);
                    plans.add_notices(&imported.segment.notices);
                    return plans.add_only(imported.graph).map(Self::Fixed);
                }
                imported => plans.add_segment(imported?)?,
            },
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
