//! Recurrent layers. Each direction of one is a recurrence, as in a formula.

mod cells;
mod linear_attention;

use tunesmith_ir::DType::{F32, I32};
use tunesmith_ir::{Expr, Index, Size, TensorId, Var, sizes};

pub use self::cells::Cell;
use self::cells::Direction;
pub use self::linear_attention::linear_attention;
use super::activation::{ActivationFormula, BY_NAME};
use super::slicing::joined;
use super::terms::*;
use crate::axes::{Axes, TensorRef, read};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

/// An activation function with its parameters.
type BoundActivation = (ActivationFormula, Vec<f64>);

struct RecurrentLayer<'a> {
    cell: Cell,
    x: TensorRef<'a>,
    w: TensorRef<'a>,
    r: TensorRef<'a>,
    bias: Option<TensorRef<'a>>,
    lengths: Option<TensorRef<'a>>,
    /// The initial value of each part of the state, if the node gives one.
    initial: Vec<Option<TensorRef<'a>>>,
    peepholes: Option<TensorRef<'a>>,
    /// The activations of the first direction, and then those of the second.
    activations: Vec<BoundActivation>,
    clip: Option<f32>,
    /// An LSTM's `input_forget`, or a GRU's `linear_before_reset`.
    variant: bool,
    /// Whether the batch is the first axis, and not the second.
    batch_first: bool,
    steps: Size,
    batch: Size,
    hidden: i64,
}

pub fn layer(call: &mut OpCall, cell: Cell) -> Result<OpOutput> {
    let directions: [(_, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let backwards = call.choice("direction", &directions)?;
    let layer = RecurrentLayer::new(call, cell, backwards.len() as i64)?;
    let is_idle = [layer.steps, layer.batch, layer.hidden.into()].contains(&0.into());
    let mut results = vec![Vec::new(); 1 + layer.initial.len()];
    for (direction, &backwards) in (0..).zip(backwards) {
        let outputs =
            if is_idle { layer.zeros(call)? } else { layer.run(call, direction, backwards)? };
        results.iter_mut().zip(outputs).for_each(|(all, part)| all.push(part));
    }
    let named = ["Y", "Y_h", "Y_c"].into_iter().zip(results);
    named
        .map(|(name, parts)| layer.output(call, name, &parts))
        .collect::<Result<_>>()
        .map(OpOutput::Stages)
}

/// Reads the activations. Each one that has an alpha or a beta consumes the next value of the
/// node's `activation_alpha` or `activation_beta`.
fn activations(call: &mut OpCall, cell: Cell, directions: usize) -> Result<Vec<BoundActivation>> {
    let usual = cell.activations().repeat(directions);
    let mut names = call.texts("activations")?.unwrap_or(usual.iter().map(|&n| n.into()).collect());
    if cell == Cell::Rnn && names.len() == 2 {
        // The specification's own default has two, whatever the direction.
        names.truncate(directions);
    }
    require!(names.len() == usual.len(), "it needs {} activations, not {names:?}", usual.len());
    let given = [call.floats("activation_alpha")?, call.floats("activation_beta")?];
    let mut given = given.map(|values| values.unwrap_or_default().iter().copied());
    let function = |name: &String| {
        let Some((_, known)) = BY_NAME.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))
        else {
            refuse!("the activation `{name}` is not supported")
        };
        let values = known.parameters.iter().zip(&mut given);
        Ok((
            known.formula,
            values.map(|(&(_, default), given)| given.next().unwrap_or(default).into()).collect(),
        ))
    };
    names.iter().map(function).collect()
}

impl<'a> RecurrentLayer<'a> {
    fn new(call: &mut OpCall<'a>, cell: Cell, directions: i64) -> Result<Self> {
        let batch_first = call.opset >= 14 && call.flag("layout", false)?;
        let (x, r) = (call.float_operand(0, "X")?, call.float_operand(2, "R")?);
        let (&[first, second, inputs], &[.., hidden]) = (x.shape, r.shape) else {
            refuse!("X and R have shapes {:?} and {:?}, but need three axes", x.shape, r.shape)
        };
        let (steps, batch) = if batch_first { (second, first) } else { (first, second) };
        let (witness, hidden) = (call.witness, call.witness.fixed(hidden));
        let stated = call.int("hidden_size")?.unwrap_or(hidden);
        require!(
            stated == hidden,
            "attribute `hidden_size` is {stated}, but R has {hidden} columns"
        );
        let rows = cell.gates() * hidden;
        let w = call.shaped_operand(1, "W", &[directions.into(), rows.into(), inputs])?;
        call.shaped_operand(2, "R", &sizes(&[directions, rows, hidden]))?;
        let lengths = call.optional(4, |call, at| call.typed(at, "Lengths", I32))?;
        let fits = lengths.is_none_or(|lengths| witness.same_shape(lengths.shape, &[batch]));
        require!(fits, "its sequence_lens must have shape [{batch}]");

        let mut optional = |position, name, shape: &[Size]| {
            call.optional(position, |call, at| call.shaped_operand(at, name, shape))
        };
        let mut state = [directions.into(), batch, hidden.into()];
        state.swap(0, usize::from(batch_first));
        let bias = optional(3, "B", &sizes(&[directions, 2 * rows]))?;
        let (mut initial, mut peepholes) = (vec![optional(5, "initial_h", &state)?], None);
        if cell == Cell::Lstm {
            initial.push(optional(6, "initial_c", &state)?);
            peepholes = optional(7, "P", &sizes(&[directions, 3 * hidden]))?;
        }
        let variant = match cell {
            Cell::Rnn => false,
            Cell::Gru => call.flag("linear_before_reset", false)?,
            Cell::Lstm => call.flag("input_forget", false)?,
        };
        let activations = activations(call, cell, directions as usize)?;
        // Exporters write 0 for a layer that does not clip.
        let clip = call.float("clip")?.filter(|&limit| limit > 0.0);
        Ok(Self {
            cell,
            x,
            w,
            r,
            bias,
            lengths,
            initial,
            peepholes,
            activations,
            clip,
            variant,
            batch_first,
            steps,
            batch,
            hidden,
        })
    }

    /// Subscripts for the first two axes of X or of a state.
    fn leading(&self, other: impl Into<Index>, batch: Var) -> [Index; 2] {
        if self.batch_first { [batch.into(), other.into()] } else { [other.into(), batch.into()] }
    }

    /// The axes of each part of the state.
    fn state_axes(&self) -> Axes {
        Axes::new(&[1.into(), 1.into(), self.batch, self.hidden.into()])
    }

    /// What [`Self::run`] would return for a layer that has nothing to do.
    fn zeros(&self, call: &mut OpCall) -> Result<Vec<TensorId>> {
        let zeros = |part: usize| {
            let mut axes = self.state_axes();
            axes.all[0].extent = if part > 0 { 1.into() } else { self.steps };
            call.stage("Zeros", axes, literal(self.x.dtype, 0))
        };
        (0..=self.initial.len()).map(zeros).collect()
    }

    /// Runs one direction. Returns its hidden states as `[steps, 1, batch, hidden]`, and then
    /// each part of its final state. An empty sequence's final state is zero, as in ONNX Runtime.
    fn run(&self, call: &mut OpCall, number: i64, is_backwards: bool) -> Result<Vec<TensorId>> {
        let (mut projected, mut initial) = (self.project_inputs(call, number)?, &self.initial[..]);
        // A plain RNN's steps may be one loop nest, and a choice in each term would slow it.
        if let (Cell::Rnn, None, Some(start)) = (self.cell, self.lengths, initial[0]) {
            projected = self.add_start(call, projected, start, number, is_backwards)?;
            initial = &[None];
        }
        let is_live = |lengths: TensorRef| {
            let live = cast(F32, lt(cast(I32, index(Var(0))), lengths.at([Var(1)])));
            call.stage("Live", Axes::new(&[self.steps, self.batch]), live)
        };
        let live = self.lengths.map(is_live).transpose()?;
        let (slots, products) = self.slots_and_products();
        let mut axes = Axes::new(&[self.steps, self.batch, slots.into(), self.hidden.into()]);
        (0..products).for_each(|_| _ = axes.bind(self.hidden));
        let slots = call.recurrence("Slots", axes, self.x.dtype, |slots| {
            Direction { layer: self, number, is_backwards, slots, initial, projected, live }
                .element()
        })?;

        let [t, _, b, j] = [0, 1, 2, 3].map(Var);
        let state_at = |state, time: Index| {
            read(slots, [time, b.into(), self.slot_of_state(state).into(), j.into()])
        };
        // Each result is first a plain copy, which shows the compiler what it need not keep.
        let mut result = |name, axes: Axes, body, is_live: Option<Expr>| {
            let copy = call.stage(name, axes.clone(), body)?;
            let Some(is_live) = is_live else { return Ok(copy) };
            call.stage(
                "Masked",
                axes.clone(),
                select(is_live, read(copy, axes.point()), float(0.0)),
            )
        };
        let axes = Axes::new(&[self.steps, 1.into(), self.batch, self.hidden.into()]);
        let is_live = live.map(|live| lt(float(0.0), read(live, [t, b])));
        let mut results = vec![result("Sequence", axes, state_at(0, t.into()), is_live)?];
        let last = if is_backwards { 0.into() } else { self.steps - 1 };
        for state in 0..self.initial.len() {
            let has_steps = self.lengths.map(|lengths| lt(literal(I32, 0), lengths.at([b])));
            results.push(result(
                "Last",
                self.state_axes(),
                state_at(state, last.into()),
                has_steps,
            )?);
        }
        Ok(results)
    }

    fn is_first(&self, time: Var, is_backwards: bool) -> Expr {
        eq(index(time), index(if is_backwards { self.steps - 1 } else { 0.into() }))
    }

    /// Adds the initial state's contribution to the first step of `projected`.
    fn add_start(
        &self,
        call: &mut OpCall,
        projected: TensorId,
        start: TensorRef,
        direction: i64,
        is_backwards: bool,
    ) -> Result<TensorId> {
        let added = call.stage_over("Start", &[self.batch, self.hidden.into()], |axes| {
            let (k, [outer, inner]) = (axes.bind(self.hidden), self.leading(direction, Var(0)));
            let weight = self.r.at([Index::from(direction), Var(1).into(), k.into()]);
            sum([k], start.at([outer, inner, k.into()]) * weight)
        })?;
        let axes = Axes::new(call.shape_of(projected));
        let added =
            select(self.is_first(Var(0), is_backwards), read(added, [Var(1), Var(2)]), float(0.0));
        call.stage("Started", axes.clone(), read(projected, axes.point()) + added)
    }

    /// The inputs' contribution to the gates. It does not depend on the state, so one product
    /// covers all steps.
    fn project_inputs(&self, call: &mut OpCall, direction: i64) -> Result<TensorId> {
        let rows = self.cell.gates() * self.hidden;
        let mut axes = Axes::new(&[self.steps, self.batch, rows.into()]);
        let (gate, k) = (Index::from(Var(2)), axes.bind(self.x.shape[2]));
        let [first, second] = self.leading(Var(0), Var(1));
        let term = self.x.at([first, second, k.into()])
            * self.w.at([direction.into(), gate.clone(), k.into()]);
        let mut body = sum([k], term);
        if let Some(bias) = self.bias {
            let half = |start: i64| bias.at([direction.into(), gate.clone() + start]);
            // A GRU adds the second half of the bias later, since its reset gate may scale it.
            body = body + if self.cell == Cell::Gru { half(0) } else { half(0) + half(rows) };
        }
        call.stage("Projected", axes, body)
    }

    /// Joins the directions, and puts the axes in the operator's order.
    fn output(&self, call: &mut OpCall, name: &str, parts: &[TensorId]) -> Result<TensorId> {
        let all = joined(call, "Directions", parts, 1)?;
        let order: &[usize] = match (name, self.batch_first) {
            ("Y", false) => &[0, 1, 2, 3],
            ("Y", true) => &[2, 0, 1, 3],
            (_, false) => &[1, 2, 3],
            (_, true) => &[2, 1, 3],
        };
        let shape: Vec<_> = order.iter().map(|&axis| call.shape_of(all)[axis]).collect();
        let place = |axis| {
            order
                .iter()
                .position(|&other| other == axis)
                .map_or(Index::from(0), |at| Var(at).into())
        };
        call.stage(name, Axes::new(&shape), read(all, (0..4).map(place)))
    }
}
