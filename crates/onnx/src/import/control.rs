//! Imports If, Loop and Scan nodes as regions of the graph.
//!
//! A region's shapes are the same on every trip and in both arms, and nothing in it ends a segment.
//! Only importing a body can tell whether that holds, so a failed attempt is rolled back. The node
//! is then an obstacle, which the engine runs between plans.

use tunesmith_ir::region::{Arm, Branch, Carried, Loop, Region, RegionKind, Slices, Trips};
use tunesmith_ir::{DType, Data, Func, Number, Role, Size, Tensor, ValueId, Var};

use super::{Binding, Contents, Importer};
use crate::axes::{Axes, axis_position, read};
use crate::bodies::{BodyNode, Symbol};
use crate::control::{self, Control, Scan, ScanAxis};
use crate::element::Element;
use crate::error::{Error, Result};
use crate::op_call::ElementSource;
use crate::segment::{Obstacle, SymbolValue};

/// A tensor with elements, as a value of the graph.
#[derive(Clone, Copy)]
struct Operand {
    id: ValueId,
    element: Element,
}

/// Why a node did not become a region.
#[derive(PartialEq)]
enum Failure {
    /// It cannot be one. If the model is at fault, the engine finds that when it runs the node.
    Unsuitable,
    /// It is a loop that makes no trip in this request, or that refuses its shapes. The guards stay,
    /// so that other requests still get a region.
    NotInThisRequest,
    /// It needs a number of trips that only the next segment can know.
    Undecided,
}

impl From<Error> for Failure {
    fn from(_: Error) -> Self {
        Self::Unsuitable
    }
}

type Attempt<T> = std::result::Result<T, Failure>;

fn require(holds: bool) -> Attempt<()> {
    holds.then_some(()).ok_or(Failure::Unsuitable)
}

impl<'a> Importer<'a> {
    /// Imports a control-flow node as a region if it can be one. An If whose condition is known is
    /// inlined instead, so that the branch fuses with its neighbours.
    pub(super) fn add_control(&mut self, node: &'a BodyNode) -> Result<Option<Obstacle>> {
        let control = Control::of(node, self.bodies)?;
        let is_decided = match control {
            Control::If { condition, .. } => self.is_decided(condition)?,
            _ => false,
        };
        if !is_decided && let Some(results) = self.try_region(node, &control)? {
            let tensor = |(at, result): (usize, Operand)| {
                let name = node.proto.output.get(at).filter(|name| !name.is_empty());
                name.inspect(|name| self.draft.graph.values[result.id.0].name.clone_from(name));
                result.into()
            };
            let results = results.into_iter().enumerate().map(tensor).collect();
            return self.define_outputs(node, results);
        }
        let Control::If { condition, branches } = control else {
            return Ok(Some(Obstacle::Control(control)));
        };
        let holds = control::condition_value(&*self.known(condition)?)?;
        let branch = &self.bodies.list[branches[usize::from(holds)]];
        for inner in &branch.nodes {
            if self.add_node(inner)?.is_some() {
                return Ok(Some(Obstacle::Control(control)));
            }
        }
        let results = branch.outputs.iter().map(|&(symbol, _)| self.value_of(symbol));
        let results = results.collect::<Result<_>>()?;
        self.define_outputs(node, results)
    }

    /// Returns the node's results if it has become a region, and otherwise changes nothing.
    fn try_region(&mut self, node: &BodyNode, control: &Control) -> Result<Option<Vec<Operand>>> {
        let key = node.subgraphs[0].1;
        if self.unsuitable.contains(&key) {
            return Ok(None);
        }
        let (draft, guards) = (self.draft.checkpoint(), self.draft.witness.clone());
        let symbols = (self.scope.clone(), self.weights.clone(), self.notices.clone());
        let name = node.proto.label();
        let attempt = match control {
            Control::If { condition, branches } => {
                self.add_branch(name, *condition, *branches).or(Err(Failure::Unsuitable))
            }
            Control::Loop(this) => self.add_loop(name, this),
            Control::Scan(scan) if !scan.is_batched => self.add_scan(name, scan),
            Control::Scan(_) | Control::SequenceMap { .. } => Err(Failure::Unsuitable),
        };
        let failure = match attempt {
            Ok(results) => return Ok(Some(results)),
            Err(failure) => failure,
        };
        self.draft.roll_back(draft);
        (self.scope, self.weights, self.notices) = symbols;
        if failure != Failure::NotInThisRequest {
            self.draft.witness.roll_back(guards);
        }
        if failure == Failure::Undecided {
            return Err(Error::Undecided);
        }
        self.unsuitable.insert(key);
        Ok(None)
    }

    fn add_branch(
        &mut self,
        name: &str,
        condition: Symbol,
        [otherwise, then]: [usize; 2],
    ) -> Attempt<Vec<Operand>> {
        let (condition, first) = (self.single(condition, DType::Bool)?, self.node_count());
        let (no, yes) = (self.add_body(otherwise)?, self.add_body(then)?);
        let (if_no, if_yes) = (self.results_of(otherwise, 0)?, self.results_of(then, 0)?);
        require(if_no.len() == if_yes.len())?;
        require(if_no.iter().zip(&if_yes).all(|(&a, &b)| self.are_alike(a, b)))?;
        let results = Vec::from_iter(if_yes.iter().map(|&like| self.add_like(like, name)));
        let ids = |operands: &[Operand]| operands.iter().map(|operand| operand.id).collect();
        let arms = [(no, if_no), (yes, if_yes)]
            .map(|(regions, results)| Arm { regions, results: ids(&results) });
        let kind = RegionKind::Branch(Branch { condition, arms, results: ids(&results) });
        self.draft.add_region(name, kind, first..self.node_count());
        Ok(results)
    }

    fn add_loop(&mut self, name: &str, this: &control::Loop) -> Attempt<Vec<Operand>> {
        let body = &self.bodies.list[this.body];
        let count = this.max_trips.map(|count| self.single(count, DType::I64)).transpose()?;
        let holds = Tensor::new(Vec::new(), Data::Bool(vec![true])).expect("it has one element");
        let holds = Contents::Known(holds.into());
        self.define(body.inputs[1], Binding { element: Element::Bool, contents: holds }.into());
        let starts = self.single(this.condition.unwrap_or(body.inputs[1]), DType::Bool)?;
        let counter_name = &self.bodies[body.inputs[0]].name;
        let counter = self.draft.graph.add_value(counter_name, DType::I64, &[] as &[Size]);
        self.define(body.inputs[0], Operand { id: counter, element: Element::Int64 }.into());
        let entering = self.enter(&this.carried, &body.inputs[2..])?;

        let (first, regions) = (self.node_count(), self.add_body(this.body)?);
        let (goes_on, mut nexts) = (body.outputs[0].0, self.results_of(this.body, 1)?);
        let slices = nexts.split_off(entering.len());
        let (carried, mut results) = self.carry(name, entering, nexts)?;
        // A loop with only a trip count ignores the condition that its body gives.
        let is_counted = count.is_some()
            && this.condition.is_none_or(|first| self.is_true(first) && self.is_true(goes_on));
        let condition =
            if is_counted { None } else { Some([starts, self.single(goes_on, DType::Bool)?]) };

        let (mut trips, mut stacked) = (count.map_or(Trips::Unlimited, Trips::Value), Vec::new());
        if !slices.is_empty() {
            let count = this.max_trips.filter(|_| is_counted).ok_or(Failure::Unsuitable)?;
            let count = self.trip_count(count)?;
            trips = Trips::Size(count);
            for slice in slices {
                results.push(self.stack(name, slice, count, false, &mut stacked)?);
            }
        }
        let (counter, scanned) = (Some(counter), Vec::new());
        let this = Loop { trips, condition, counter, carried, scanned, stacked, regions };
        self.draft.add_region(name, RegionKind::Loop(this), first..self.node_count());
        Ok(results)
    }

    fn add_scan(&mut self, name: &str, scan: &Scan) -> Attempt<Vec<Operand>> {
        let (inputs, witness) = (&self.bodies.list[scan.body].inputs, self.draft.witness);
        let (initial, sequences) = scan.inputs.split_at(inputs.len() - scan.scanned.len());
        let (mut count, mut scanned) = (None, Vec::new());
        for (at, &ScanAxis { axis, backwards }) in scan.scanned.iter().enumerate() {
            let (whole, input) = (self.operand(sequences[at])?, inputs[initial.len() + at]);
            let axis = axis_position(axis, self.shape(whole).len())?;
            let whole = self.move_axis(whole, axis, 0);
            let shape = self.shape(whole);
            if !witness.equal(shape[0], *count.get_or_insert(shape[0])) {
                return Err(Failure::NotInThisRequest);
            }
            let slice = self.add_value(&self.bodies[input].name, whole.element, &shape[1..]);
            self.define(input, slice.into());
            scanned.push(Slices { whole: whole.id, slice: slice.id, backwards });
        }
        let (count, entering) = (count.expect("a Scan scans"), self.enter(initial, inputs)?);

        let (first, regions) = (self.node_count(), self.add_body(scan.body)?);
        let (mut nexts, mut stacked) = (self.results_of(scan.body, 0)?, Vec::new());
        let slices = nexts.split_off(entering.len());
        let (carried, mut results) = self.carry(name, entering, nexts)?;
        for (slice, axis) in slices.into_iter().zip(&scan.stacked) {
            results.push(self.stack(name, slice, count, axis.backwards, &mut stacked)?);
        }
        let (trips, condition, counter) = (Trips::Size(count), None, None);
        let this = Loop { trips, condition, counter, carried, scanned, stacked, regions };
        self.draft.add_region(name, RegionKind::Loop(this), first..self.node_count());
        for (whole, ScanAxis { axis, .. }) in results[initial.len()..].iter_mut().zip(&scan.stacked)
        {
            *whole = self.move_axis(*whole, 0, axis_position(*axis, self.shape(*whole).len())?);
        }
        Ok(results)
    }

    /// Imports a body's nodes, and returns the regions among them.
    fn add_body(&mut self, body: usize) -> Attempt<Vec<Region>> {
        let (bodies, earlier) = (self.bodies, self.draft.graph.regions.len());
        for node in &bodies.list[body].nodes {
            require(self.add_node(node).or(Err(Failure::NotInThisRequest))?.is_none())?;
        }
        Ok(self.draft.graph.regions.split_off(earlier))
    }

    /// A body's outputs, from the one at position `first` on.
    fn results_of(&mut self, body: usize, first: usize) -> Attempt<Vec<Operand>> {
        let outputs = &self.bodies.list[body].outputs[first..];
        outputs.iter().map(|&(symbol, _)| self.operand(symbol)).collect()
    }

    /// Binds a body's carried inputs. Returns the initial and the current value of each.
    fn enter(&mut self, initial: &[Symbol], inputs: &[Symbol]) -> Attempt<Vec<[Operand; 2]>> {
        let enter = |(&initial, &input): (&Symbol, &Symbol)| {
            let initial = self.operand(initial)?;
            let current = self.add_like(initial, &self.bodies[input].name);
            self.define(input, current.into());
            Ok([initial, current])
        };
        initial.iter().zip(inputs).map(enter).collect()
    }

    /// Completes the carried variables, and also returns their values after the loop.
    fn carry(
        &mut self,
        name: &str,
        entering: Vec<[Operand; 2]>,
        nexts: Vec<Operand>,
    ) -> Attempt<(Vec<Carried>, Vec<Operand>)> {
        let carry = |([initial, current], next): ([Operand; 2], Operand)| {
            require(self.are_alike(current, next))?;
            let last = self.add_like(current, name);
            Ok((
                Carried { initial: initial.id, current: current.id, next: next.id, last: last.id },
                last,
            ))
        };
        entering.into_iter().zip(nexts).map(carry).collect()
    }

    /// Adds a tensor to those that a loop stacks, and returns it.
    fn stack(
        &mut self,
        name: &str,
        slice: Operand,
        count: Size,
        backwards: bool,
        stacked: &mut Vec<Slices>,
    ) -> Attempt<Operand> {
        let shape = [vec![count], self.shape(slice)].concat();
        self.draft.witness.count(&shape)?;
        let whole = self.add_value(name, slice.element, &shape);
        stacked.push(Slices { whole: whole.id, slice: slice.id, backwards });
        Ok(whole)
    }

    /// A Loop's number of trips as a size.
    fn trip_count(&mut self, symbol: Symbol) -> Attempt<Size> {
        let count = match self.open_sizes(symbol) {
            Some(sizes) => sizes[0],
            None => match self.known(symbol) {
                Err(Error::Undecided) => return Err(Failure::Undecided),
                known => Number::from(known?.get(0)).as_i64().into(),
            },
        };
        if self.draft.witness.at_most(1, count) {
            Ok(count)
        } else {
            Err(Failure::NotInThisRequest)
        }
    }

    /// Whether a bool is known to be true in every call.
    fn is_true(&mut self, symbol: Symbol) -> bool {
        self.constant(symbol).is_some_and(|it| matches!(control::condition_value(&it), Ok(true)))
    }

    fn operand(&mut self, symbol: Symbol) -> Attempt<Operand> {
        let Binding { element, contents } = self.binding(symbol)?;
        require(!self.shape_of(&contents).contains(&0.into()))?;
        Ok(Operand { id: self.graph_value(symbol)?, element })
    }

    /// The value of a symbol that must be one element of a type.
    fn single(&mut self, symbol: Symbol, dtype: DType) -> Attempt<ValueId> {
        let operand = self.operand(symbol)?;
        let is_single = self.shape(operand).iter().all(|&size| size == 1);
        require(is_single && operand.element.carrier() == dtype).map(|()| operand.id)
    }

    fn shape(&self, operand: Operand) -> Vec<Size> {
        self.shape_of(&Contents::Value(operand.id))
    }

    /// Whether two tensors have the same type and shape in every call. It takes no guard, since
    /// shapes that are equal by chance would get a plan of their own.
    fn are_alike(&self, a: Operand, b: Operand) -> bool {
        a.element == b.element && self.shape(a) == self.shape(b)
    }

    fn add_value(&mut self, name: &str, element: Element, shape: &[Size]) -> Operand {
        Operand { id: self.draft.graph.add_value(name, element.carrier(), shape), element }
    }

    fn add_like(&mut self, like: Operand, name: &str) -> Operand {
        self.add_value(name, like.element, &self.shape(like))
    }

    fn node_count(&self) -> usize {
        self.draft.graph.nodes.len()
    }

    /// Transposes a tensor so that one axis gets another position.
    fn move_axis(&mut self, operand: Operand, from: usize, to: usize) -> Operand {
        if from == to {
            return operand;
        }
        let (value, mut shape) = (self.draft.graph.value(operand.id), self.shape(operand));
        let mut func = Func { name: "Transpose".into(), ..Func::default() };
        let role = if value.data.is_some() { Role::Constant } else { Role::Input };
        let source = func.declare("X", value.dtype, &shape, role);
        let mut subscripts = Vec::from_iter((0..shape.len()).map(Var));
        let (extent, subscript) = (shape.remove(from), subscripts.remove(to));
        shape.insert(to, extent);
        subscripts.insert(from, subscript);
        let body = read(source, subscripts);
        func.outputs = vec![func.define("Y", shape.len(), Axes::new(&shape).all, body)];
        let name = format!("{}.transposed", value.name);
        Operand { id: self.draft.add_node(&name, func, vec![operand.id], &name), ..operand }
    }
}

impl From<Binding> for SymbolValue<Binding> {
    fn from(binding: Binding) -> Self {
        Self::Tensor(binding)
    }
}

impl From<Operand> for SymbolValue<Binding> {
    fn from(Operand { id, element }: Operand) -> Self {
        Binding { element, contents: Contents::Value(id) }.into()
    }
}
