//! Recurrent layers, written out step by step. Steps are alike, so they share code and weights.

use tunesmith_ir::DType::F32;
use tunesmith_ir::{BinaryOp, Expr, Index, ReduceOp, TensorId, UnaryOp, Var};

use super::slicing::joined;
use crate::axes::{Axes, Operand, read};
use crate::call::{Call, Outcome};
use crate::error::{Result, refuse, require};

/// Each step becomes a few nodes of the graph.
const MOST_STEPS: i64 = 4096;

/// The order of the gates in the weights, and of the first three in the peepholes.
const INPUT: i64 = 0;
const OUTPUT: i64 = 1;
const FORGET: i64 = 2;
const CELL: i64 = 3;

struct Lstm<'a> {
    x: Operand<'a>,
    w: Operand<'a>,
    r: Operand<'a>,
    bias: Option<Operand<'a>>,
    /// The hidden state and the cell.
    initial: [Option<Operand<'a>>; 2],
    peepholes: Option<Operand<'a>>,
    clip: Option<f32>,
    /// Whether the batch is the first axis, and not the second.
    batch_first: bool,
    steps: i64,
    batch: i64,
    hidden: i64,
}

/// The hidden state and the cell, each `[1, 1, batch, hidden]`; `None` stands for zeros.
type State = [Option<TensorId>; 2];

pub fn lstm(call: &mut Call) -> Result<Outcome> {
    let backwards: &[bool] = match call.text("direction")?.as_deref() {
        None | Some("forward") => &[false],
        Some("reverse") => &[true],
        Some("bidirectional") => &[false, true],
        Some(other) => refuse!("attribute `direction` is `{other}`, which is no direction"),
    };
    let layer = Lstm::new(call, backwards.len() as i64)?;
    let mut results = [(); 3].map(|()| Vec::new());
    for (direction, &backwards) in (0..).zip(backwards) {
        let own = layer.run(call, direction, backwards)?;
        results.iter_mut().zip(own).for_each(|(all, own)| all.push(own));
    }
    let mut outputs = Vec::new();
    for (name, parts) in ["Y", "Y_h", "Y_c"].into_iter().zip(results) {
        outputs.push(layer.output(call, name, &parts)?);
    }
    Ok(Outcome::Steps(outputs))
}

impl<'a> Lstm<'a> {
    fn new(call: &mut Call<'a>, directions: i64) -> Result<Self> {
        require!(!call.has_input(4), "its input sequence_lens is not supported");
        require!(!call.flag("input_forget", false)?, "attribute `input_forget` must be 0");
        let usual = ["Sigmoid", "Tanh", "Tanh"].repeat(directions as usize);
        let activations = call.texts("activations")?;
        require!(activations.is_none_or(|own| own == usual), "its activations must be {usual:?}");
        let batch_first = call.opset >= 14 && call.flag("layout", false)?;

        let (x, r) = (call.typed(0, "X", F32)?, call.typed(2, "R", F32)?);
        let (&[first, second, inputs], &[.., hidden]) = (x.shape, r.shape) else {
            refuse!("X and R have shapes {:?} and {:?}, but need three axes", x.shape, r.shape)
        };
        let (steps, batch) = if batch_first { (second, first) } else { (first, second) };
        require!(steps <= MOST_STEPS, "it has {steps} steps; the limit is {MOST_STEPS}");
        let stated = call.int("hidden_size")?.unwrap_or(hidden);
        require!(
            stated == hidden,
            "attribute `hidden_size` is {stated}, but R has {hidden} columns"
        );

        let clip = call.float("clip")?;
        let mut required = |position, name, shape: &[i64]| {
            let operand = call.typed(position, name, F32)?;
            require!(operand.shape == shape, "{name} has shape {:?}, not {shape:?}", operand.shape);
            Ok(operand)
        };
        let w = required(1, "W", &[directions, 4 * hidden, inputs])?;
        required(2, "R", &[directions, 4 * hidden, hidden])?;
        let mut optional = |position, name, shape: &[i64]| {
            let Some(operand) =
                call.has_input(position).then(|| call.typed(position, name, F32)).transpose()?
            else {
                return Ok(None);
            };
            require!(operand.shape == shape, "{name} has shape {:?}, not {shape:?}", operand.shape);
            Ok(Some(operand))
        };
        let state =
            if batch_first { [batch, directions, hidden] } else { [directions, batch, hidden] };
        let bias = optional(3, "B", &[directions, 8 * hidden])?;
        let initial = [optional(5, "initial_h", &state)?, optional(6, "initial_c", &state)?];
        let peepholes = optional(7, "P", &[directions, 3 * hidden])?;
        Ok(Self { x, w, r, bias, initial, peepholes, clip, batch_first, steps, batch, hidden })
    }

    /// Subscripts for the first two axes of X or of a state.
    fn leading(&self, other: impl Into<Index>, batch: Var) -> [Index; 2] {
        if self.batch_first { [batch.into(), other.into()] } else { [other.into(), batch.into()] }
    }

    /// One direction's hidden states as `[steps, 1, batch, hidden]`, and its last state.
    fn run(&self, call: &mut Call, direction: i64, backwards: bool) -> Result<[TensorId; 3]> {
        let projected = self.project_inputs(call, direction)?;
        let mut state = [None; 2];
        for (part, initial) in state.iter_mut().zip(self.initial) {
            if let Some(initial) = initial {
                let [first, second] = self.leading(direction, Var(2));
                let body = initial.at([first, second, Var(3).into()]);
                *part = Some(call.stage("Initial", self.state_axes(), body)?);
            }
        }
        let (mut all, mut last) = (Vec::new(), [projected; 2]);
        for number in 0..self.steps {
            let time = if backwards { self.steps - 1 - number } else { number };
            last = self.step(call, direction, projected, time, state)?;
            state = last.map(Some);
            all.push(last[0]);
        }
        if backwards {
            all.reverse();
        }
        Ok([joined(call, "Sequence", &all, 0)?, last[0], last[1]])
    }

    /// What the inputs add to the gates does not depend on the state, so all steps' is one product.
    fn project_inputs(&self, call: &mut Call, direction: i64) -> Result<TensorId> {
        let mut axes = Axes::new(&[self.steps, self.batch, 4 * self.hidden]);
        let (gate, k) = (Index::from(Var(2)), axes.bind(self.x.shape[2]));
        let [first, second] = self.leading(Var(0), Var(1));
        let term = self.x.at([first, second, k.into()])
            * self.w.at([direction.into(), gate.clone(), k.into()]);
        let mut body = Expr::Reduce(ReduceOp::Sum, vec![k], term.into());
        if let Some(bias) = self.bias {
            let half = |start: i64| bias.at([direction.into(), gate.clone() + start]);
            body = body + (half(0) + half(4 * self.hidden));
        }
        call.stage("Projected", axes, body)
    }

    fn state_axes(&self) -> Axes {
        Axes::new(&[1, 1, self.batch, self.hidden])
    }

    fn step(
        &self,
        call: &mut Call,
        direction: i64,
        projected: TensorId,
        time: i64,
        [hidden, cell]: State,
    ) -> Result<[TensorId; 2]> {
        let (axes, name) =
            (Axes::new(&[self.batch, 4 * self.hidden]), |part| format!("{part}{direction}_{time}"));
        let (row, column) = (Index::from(Var(0)), Index::from(Var(1)));
        let own = read(projected, [time.into(), row.clone(), column.clone()]);
        let mut gates = call.stage(&name("Own"), axes.clone(), own)?;
        if let Some(hidden) = hidden {
            let mut summed = axes.clone();
            let k = summed.bind(self.hidden);
            let term = read(hidden, [0.into(), 0.into(), row, k.into()])
                * self.r.at([direction.into(), column, k.into()]);
            let sum = call.stage(
                &name("Recurrent"),
                summed,
                Expr::Reduce(ReduceOp::Sum, vec![k], term.into()),
            )?;
            let body = read(sum, axes.point()) + read(gates, axes.point());
            gates = call.stage(&name("Gates"), axes, body)?;
        }

        let axes = self.state_axes();
        let here = |tensor| read(tensor, axes.point());
        let gate = |which: i64, seen: Option<TensorId>| {
            let column = Index::from(Var(3)) + which * self.hidden;
            let mut value = read(gates, [Var(2).into(), column.clone()]);
            if let Some((peepholes, cell)) = self.peepholes.zip(seen) {
                value = value + peepholes.at([direction.into(), column]) * here(cell);
            }
            if let Some(clip) = self.clip {
                value = Expr::binary(BinaryOp::Max, value, Expr::float(-clip));
                value = Expr::binary(BinaryOp::Min, value, Expr::float(clip));
            }
            Expr::unary(if which == CELL { UnaryOp::Tanh } else { UnaryOp::Sigmoid }, value)
        };
        let added = gate(INPUT, cell) * gate(CELL, None);
        let body = cell.map_or(added.clone(), |kept| gate(FORGET, cell) * here(kept) + added);
        let cell = call.stage(&name("Cell"), axes.clone(), body)?;
        let body = gate(OUTPUT, Some(cell)) * Expr::unary(UnaryOp::Tanh, here(cell));
        Ok([call.stage(&name("Hidden"), axes.clone(), body)?, cell])
    }

    /// Joins the directions, and puts the axes in the operator's order.
    fn output(&self, call: &mut Call, name: &str, parts: &[TensorId]) -> Result<TensorId> {
        let all = joined(call, "Directions", parts, 1)?;
        let order: &[usize] = match (name, self.batch_first) {
            ("Y", false) => &[0, 1, 2, 3],
            ("Y", true) => &[2, 0, 1, 3],
            (_, false) => &[1, 2, 3],
            (_, true) => &[2, 1, 3],
        };
        let shape: Vec<_> = order.iter().map(|&axis| call.shape_of(all)[axis]).collect();
        let place = |axis| {
            order.iter().position(|&own| own == axis).map_or(Index::from(0), |at| Var(at).into())
        };
        call.stage(name, Axes::new(&shape), read(all, (0..4).map(place)))
    }
}
