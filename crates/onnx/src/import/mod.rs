//! Turns nodes into index expressions, one after another, for as long as their shapes are known.

mod control;
mod lists;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use tunesmith_ir::{DType, Data, Func, Shape, Size, Tensor, TensorDecl, TensorId, ValueId};

use crate::bodies::{Bodies, BodyNode, Symbol, SymbolOrigin};
use crate::control::is_control;
use crate::draft::{Draft, MAX_EVALUATED_WORK};
use crate::element::Element;
use crate::error::{Error, Result, refuse};
use crate::lists::ListOperator;
use crate::op_call::{BuiltFunc, ElementSource, HostRoutine, InputInfo, OpCall, OpOutput};
use crate::segment::{Obstacle, RoutineCall, SymbolValue};
use crate::values::Array;
use crate::{ops, tensors};

/// The most operations in one node that the interpreter runs for a constant. This happens before
/// any check of memory, so a small file must not be able to demand much.
const MAX_CONSTANT_WORK: f64 = (1 << 24) as f64;
/// How much that limit rises for each byte of the model's weights.
const WORK_PER_WEIGHT_BYTE: f64 = 16.0;

/// What a symbol that is a tensor is bound to within the segment.
#[derive(Clone)]
pub struct Binding {
    pub element: Element,
    pub contents: Contents,
}

#[derive(Clone)]
pub enum Contents {
    /// Elements that are known on import. They join the graph as a weight only if a node reads
    /// them. Every empty tensor of a fixed shape is known. Those of a weight may be narrow.
    Known(Arc<Tensor>),
    /// An empty tensor of an open shape.
    Empty(DType, Vec<Size>),
    /// A value of the graph.
    Value(ValueId),
}

impl Binding {
    fn widened(self) -> Self {
        match self.contents {
            Contents::Known(tensor) => Self { contents: Contents::Known(tensor.widened()), ..self },
            _ => self,
        }
    }
}

impl Contents {
    /// A tensor of a shape that has no elements.
    pub fn empty(dtype: DType, shape: Vec<Size>) -> Self {
        match shape.fixed() {
            Some(shape) => Self::Known(tensors::empty(dtype, &shape).into()),
            None => Self::Empty(dtype, shape),
        }
    }
}

/// Builds one segment's graph.
pub struct Importer<'a> {
    pub bodies: &'a Bodies,
    pub draft: Draft<'a>,
    scope: HashMap<Symbol, SymbolValue<Binding>>,
    pub notices: BTreeSet<String>,
    /// The graph's weight for each known symbol that a node has read.
    weights: HashMap<(Symbol, DType), ValueId>,
    /// The first body of each node that has failed to become a region, so that none is tried twice.
    unsuitable: HashSet<usize>,
}

impl<'a> Importer<'a> {
    pub fn new(bodies: &'a Bodies, draft: Draft<'a>) -> Self {
        let (scope, notices, weights, unsuitable) = Default::default();
        Self { bodies, draft, scope, notices, weights, unsuitable }
    }

    pub fn define(&mut self, symbol: Symbol, value: SymbolValue<Binding>) {
        if let SymbolValue::Tensor(binding) = &value {
            self.notices.extend(binding.element.notice());
        }
        self.scope.insert(symbol, value);
    }

    /// A symbol's tensor, or a refusal if it is a list or an empty optional.
    pub fn binding(&mut self, symbol: Symbol) -> Result<Binding> {
        self.stored_binding(symbol).map(Binding::widened)
    }

    /// Like [`Self::binding`], but leaves a narrow weight narrow.
    fn stored_binding(&mut self, symbol: Symbol) -> Result<Binding> {
        let (value, name) = (self.stored_value_of(symbol)?, &self.bodies[symbol].name);
        match value {
            SymbolValue::Tensor(binding) => Ok(binding),
            SymbolValue::Absent => refuse!("`{name}` is an empty optional, not a tensor"),
            _ => refuse!("`{name}` is a sequence, not a tensor"),
        }
    }

    /// What a symbol stands for, with any known elements in their carrier type.
    pub fn value_of(&mut self, symbol: Symbol) -> Result<SymbolValue<Binding>> {
        Ok(match self.stored_value_of(symbol)? {
            SymbolValue::Tensor(binding) => SymbolValue::Tensor(binding.widened()),
            other => other,
        })
    }

    /// A constant is imported when it is first asked for, after the constants that it reads.
    fn stored_value_of(&mut self, symbol: Symbol) -> Result<SymbolValue<Binding>> {
        let (bodies, mut pending, mut needed) = (self.bodies, vec![symbol], BTreeSet::new());
        while let Some(next) = pending.pop() {
            match bodies[next].origin {
                _ if self.scope.contains_key(&next) => {}
                SymbolOrigin::Weight(ref weight, element) => {
                    let contents = Contents::Known(weight.get()?);
                    self.define(next, SymbolValue::Tensor(Binding { element, contents }));
                }
                SymbolOrigin::Constant(node) if needed.insert(node) => {
                    pending.extend(bodies.constants[node].inputs.iter().flatten());
                }
                _ => {}
            }
        }
        for node in needed.into_iter().map(|at| &bodies.constants[at]) {
            if self.add_node(node)?.is_some() {
                return Err(node.locate(self.too_much_work("an input")));
            }
        }
        match self.scope.get(&symbol) {
            Some(value) => Ok(value.clone()),
            None => refuse!("nothing gives `{}` a value", bodies[symbol].name),
        }
    }

    pub fn describe(&mut self, symbol: Symbol) -> Result<InputInfo> {
        let Binding { element, contents } = self.stored_binding(symbol)?;
        let (shape, is_weight) =
            (self.shape_of(&contents), !matches!(contents, Contents::Value(_)));
        let name = self.bodies[symbol].name.clone();
        Ok(InputInfo { symbol, name, dtype: element.carrier(), element, shape, is_weight })
    }

    pub fn shape_of(&self, contents: &Contents) -> Vec<Size> {
        let witness = self.draft.witness;
        match contents {
            Contents::Known(tensor) => tunesmith_ir::sizes(tensor.shape()),
            Contents::Empty(_, shape) => witness.simplest_shape(shape),
            Contents::Value(id) => witness.simplest_shape(&self.draft.graph.value(*id).shape),
        }
    }

    /// A symbol's value in the graph. A known tensor is added as a weight on first use.
    pub fn graph_value(&mut self, symbol: Symbol) -> Result<ValueId> {
        if let Contents::Value(id) = self.stored_binding(symbol)?.contents {
            return Ok(id);
        }
        let tensor = self.known(symbol)?;
        Ok(self.weight(symbol, tensor))
    }

    fn weight(&mut self, symbol: Symbol, tensor: Arc<Tensor>) -> ValueId {
        let name = &self.bodies[symbol].name;
        let entry = self.weights.entry((symbol, tensor.dtype()));
        *entry.or_insert_with(|| self.draft.add_weight(name, tensor))
    }

    /// The value that a function's argument stands for. If it is a narrow weight, the argument takes
    /// its type, or else sees its bytes as the narrow type that the argument has.
    fn argument_value(&mut self, symbol: Symbol, argument: &mut TensorDecl) -> Result<ValueId> {
        let Contents::Known(tensor) = self.stored_binding(symbol)?.contents else {
            return self.graph_value(symbol);
        };
        let Data::Narrow(data) = tensor.data() else { return self.graph_value(symbol) };
        if !argument.dtype.is_narrow() {
            argument.dtype = data.dtype();
            return Ok(self.weight(symbol, tensor));
        }
        let (name, shape) = (&self.bodies[symbol].name, argument.shape.typical());
        match Tensor::new(shape.clone(), Data::Narrow(data.viewed_as(argument.dtype))) {
            Some(view) => Ok(self.draft.add_weight(name, view.into())),
            None => refuse!("`{name}` does not have the bytes of {}{shape:?}", argument.dtype),
        }
    }

    /// Whether a symbol's elements or its emptiness involve an open size, which
    /// [`Self::decided`] would pin.
    fn is_sized(&mut self, symbol: Symbol) -> Result<bool> {
        Ok(match self.stored_binding(symbol)?.contents {
            Contents::Known(_) => false,
            Contents::Empty(..) => true,
            Contents::Value(id) => self.draft.is_sized(id),
        })
    }

    /// Whether a symbol is *decided*: its elements follow from constants and shapes with little
    /// work.
    fn is_decided(&mut self, symbol: Symbol) -> Result<bool> {
        let Contents::Value(id) = self.stored_binding(symbol)?.contents else { return Ok(true) };
        Ok(self.draft.is_decided(id, MAX_EVALUATED_WORK)
            || self.bodies.is_constant(symbol) && self.draft.is_decided(id, self.constant_limit()))
    }

    /// The elements of a symbol, if it is decided. This pins the open sizes that they follow from.
    pub fn decided(&mut self, symbol: Symbol) -> Result<Option<Arc<Tensor>>> {
        match self.binding(symbol)?.contents {
            Contents::Known(tensor) => Ok(Some(tensor)),
            Contents::Empty(dtype, shape) => {
                Ok(Some(tensors::empty(dtype, &self.draft.witness.fixed_shape(&shape)).into()))
            }
            Contents::Value(id) => {
                self.is_decided(symbol)?.then(|| self.draft.evaluate(id)).transpose()
            }
        }
    }

    fn constant_limit(&self) -> f64 {
        MAX_CONSTANT_WORK + WORK_PER_WEIGHT_BYTE * self.bodies.weight_bytes() as f64
    }

    fn too_much_work(&self, what: &str) -> Error {
        let limit = self.constant_limit();
        Error::Refused(format!(
            "{what} must be worked out on import, where the limit is {limit} operations in a node"
        ))
    }

    /// Imports a node, or returns what keeps it out of the segment.
    pub fn add_node(&mut self, node: &'a BodyNode) -> Result<Option<Obstacle>> {
        let added = match ListOperator::of(&node.proto) {
            Some(operator) => self.add_list_operator(node, operator),
            None if is_control(&node.proto) => self.add_control(node),
            None => self.add_operator(node),
        };
        match added {
            Err(Error::Undecided) => Ok(Some(Obstacle::Undecided)),
            added => added.map_err(|error| node.locate(error)),
        }
    }

    fn add_operator(&mut self, node: &'a BodyNode) -> Result<Option<Obstacle>> {
        let inputs =
            node.inputs.iter().map(|input| input.map(|symbol| self.describe(symbol)).transpose());
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let is_read =
            |output: &Option<Symbol>| output.is_some_and(|symbol| self.bodies[symbol].is_read);
        let wanted = node.outputs.iter().map(is_read).collect();
        let witness = self.draft.witness;
        let mut call = OpCall::new(&node.proto, node.opset, &inputs, wanted, witness, self);
        let outcome = ops::apply(&mut call)?;
        let BuiltFunc { func, arguments, declared, mut shapes } = call.finish()?;

        let symbol_at = |position: usize| node.inputs[position].expect("the input was asked for");
        let arguments = Vec::from_iter(arguments.into_iter().map(symbol_at));
        let all_contents = match outcome {
            OpOutput::Known(tensor) => vec![Contents::Known(tensor.into())],
            OpOutput::Input(position) => vec![self.stored_binding(symbol_at(position))?.contents],
            OpOutput::Computed(output) => {
                self.add_func(node, func, &arguments, vec![output], false)?
            }
            OpOutput::Stages(outputs) => self.add_func(node, func, &arguments, outputs, true)?,
            OpOutput::HostRoutine(routine) => match self.run_on_import(node, &routine)? {
                Some(results) => results.into_iter().map(Contents::Known).collect(),
                None => {
                    if let (true, Some(Some(first))) = (shapes.is_empty(), inputs.first()) {
                        shapes.push(first.shape.iter().copied().map(Some).collect());
                    }
                    let gives_list = ops::gives_list(&node.proto);
                    let call =
                        RoutineCall { routine, gives_list, declared, shapes, openness: Vec::new() };
                    return Ok(Some(Obstacle::HostRoutine(call)));
                }
            },
        };
        let bindings = all_contents.into_iter().enumerate().map(|(number, contents)| {
            let dtype = match &contents {
                Contents::Known(tensor) => tensor.dtype().wide(),
                Contents::Empty(dtype, _) => *dtype,
                Contents::Value(id) => self.draft.graph.value(*id).dtype,
            };
            let operands = inputs.iter().flatten().map(|input| input.element);
            Binding { element: Element::of_result(dtype, declared.get(number), operands), contents }
        });
        let results = match inputs.iter().flatten().next().filter(|_| ops::gives_list(&node.proto))
        {
            Some(whole) => {
                vec![SymbolValue::List(whole.element, bindings.map(Binding::widened).collect())]
            }
            None => bindings.map(SymbolValue::Tensor).collect(),
        };
        self.define_outputs(node, results)
    }

    pub fn define_outputs(
        &mut self,
        node: &BodyNode,
        results: Vec<SymbolValue<Binding>>,
    ) -> Result<Option<Obstacle>> {
        self.bodies.check_outputs(node, results.len())?;
        for (output, value) in node.outputs.iter().zip(results) {
            output.inspect(|&symbol| self.define(symbol, value));
        }
        Ok(None)
    }

    /// Runs a host routine now, if it is not random and all its inputs are decided and fixed.
    fn run_on_import(
        &mut self,
        node: &BodyNode,
        routine: &HostRoutine,
    ) -> Result<Option<Vec<Arc<Tensor>>>> {
        if ops::is_random(&node.proto) {
            return Ok(None);
        }
        for &input in node.inputs.iter().flatten() {
            if !self.is_decided(input)? || self.is_sized(input)? {
                return Ok(None);
            }
        }
        let given =
            node.inputs.iter().map(|input| input.map_or(Ok(None), |symbol| self.decided(symbol)));
        let given = given.collect::<Result<Vec<_>>>()?;
        let results = routine(&given.iter().map(Option::as_deref).collect::<Vec<_>>())?;
        Ok(Some(results.into_iter().map(Arc::new).collect()))
    }

    /// Adds the function to the graph, as one node or as a node for each stage. Returns its outputs.
    fn add_func(
        &mut self,
        node: &BodyNode,
        mut func: Func,
        arguments: &[Symbol],
        outputs: Vec<TensorId>,
        is_by_stage: bool,
    ) -> Result<Vec<Contents>> {
        let invalid = |cause: tunesmith_ir::VerifyError| Error::Refused(cause.to_string());
        let (declared, given) = (func.tensors.clone(), Vec::from_iter(func.arguments()));
        func.outputs = BTreeSet::from_iter(outputs.iter().copied()).into_iter().collect();
        let kept = func.remove_empty_tensors().map_err(invalid)?;

        let mut values = HashMap::new();
        if !func.outputs.is_empty() {
            self.draft.witness.verify(&func).map_err(invalid)?;
            for (argument, &symbol) in given.into_iter().zip(arguments) {
                if let Some(argument) = kept[argument.0] {
                    let tensor = &mut func.tensors[argument.0];
                    values.insert(argument, self.argument_value(symbol, tensor)?);
                }
            }
            let (label, names) = (node.proto.label(), &node.proto.output);
            let numbers = outputs.iter().enumerate().rev();
            let numbers: HashMap<_, _> = numbers.map(|(at, output)| (kept[output.0], at)).collect();
            let mut add = |name: &str, func: Func, arguments: &[TensorId], result: TensorId| {
                let number = numbers.get(&Some(result)).copied();
                let output_name =
                    number.and_then(|at| names.get(at)).filter(|name| !name.is_empty());
                let inputs = arguments.iter().map(|argument| values[argument]).collect();
                let value = self.draft.add_node(
                    name,
                    func,
                    inputs,
                    output_name.map_or(name, String::as_str),
                );
                values.insert(result, value);
            };
            if is_by_stage {
                for stage in &func.stages {
                    let (stage_func, arguments) = func.stages_alone(std::slice::from_ref(stage));
                    let name = format!("{label}.{}", func.tensor(stage.output).name);
                    add(&name, stage_func, &arguments, stage.output);
                }
            } else {
                let (arguments, result) = (Vec::from_iter(func.arguments()), func.outputs[0]);
                add(label, func, &arguments, result);
            }
        }
        let contents = |output: &TensorId| match (kept[output.0], &declared[output.0]) {
            (Some(output), _) => {
                let id = values[&output];
                self.draft.folded(id).map_or(Contents::Value(id), Contents::Known)
            }
            (None, tensor) => Contents::empty(tensor.dtype, tensor.shape.clone()),
        };
        Ok(outputs.iter().map(contents).collect())
    }
}

impl ElementSource for Importer<'_> {
    fn constant(&mut self, symbol: Symbol) -> Option<Arc<Tensor>> {
        match self.binding(symbol).ok()?.contents {
            Contents::Known(tensor) => Some(tensor),
            Contents::Empty(..) => None,
            Contents::Value(id) if self.draft.is_sized(id) => None,
            Contents::Value(id) => {
                let is_number = self.draft.graph.value(id).shape.iter().all(|&size| size == 1);
                let is_wanted = is_number || self.bodies.is_constant(symbol);
                (is_wanted && self.draft.is_decided(id, MAX_EVALUATED_WORK))
                    .then(|| self.draft.evaluate(id))?
                    .ok()
            }
        }
    }

    fn narrow_weight(&mut self, symbol: Symbol) -> Option<Arc<Tensor>> {
        let Contents::Known(tensor) = self.stored_binding(symbol).ok()?.contents else {
            return None;
        };
        tensor.dtype().is_narrow().then_some(tensor)
    }

    fn presumes_all(&mut self, symbol: Symbol, value: Size) -> bool {
        let witness = self.draft.witness;
        match (self.is_decided(symbol), self.stored_binding(symbol).map(|it| it.contents)) {
            (Ok(false), Ok(Contents::Value(id))) => self.draft.presumes_all(id, value),
            _ => match self.open_sizes(symbol) {
                Some(sizes) => sizes.into_iter().all(|size| witness.equal(size, value)),
                None => self
                    .decided(symbol)
                    .ok()
                    .flatten()
                    .is_some_and(|tensor| Array::Shared(tensor).is_all(witness.fixed(value))),
            },
        }
    }

    fn open_sizes(&mut self, symbol: Symbol) -> Option<Vec<Size>> {
        let Contents::Value(id) = self.stored_binding(symbol).ok()?.contents else { return None };
        self.draft.open_sizes(id)
    }

    fn known(&mut self, symbol: Symbol) -> Result<Arc<Tensor>> {
        match (self.decided(symbol)?, self.binding(symbol)?.contents) {
            (Some(tensor), _) => Ok(tensor),
            (_, Contents::Value(id)) if self.draft.request_index_of(id).is_some() => {
                self.draft.evaluate(id)
            }
            _ if self.bodies.is_constant(symbol) => {
                Err(self.too_much_work(&format!("`{}`", self.bodies[symbol].name)))
            }
            _ => Err(Error::Undecided),
        }
    }
}
