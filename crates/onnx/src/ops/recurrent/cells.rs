//! One step of each kind of gated layer.

use std::ops::Range;

use tunesmith_ir::{Expr, Index, TensorId, Var};

use super::RecurrentLayer;
use crate::axes::{Axes, read};
use crate::error::Result;
use crate::op_call::OpCall;
use crate::ops::terms::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Rnn,
    Gru,
    Lstm,
}

impl Cell {
    pub(super) fn gates(self) -> i64 {
        match self {
            Self::Rnn => 1,
            Self::Gru => 3,
            Self::Lstm => 4,
        }
    }

    /// The default activations of one direction.
    pub(super) fn activations(self) -> &'static [&'static str] {
        match self {
            Self::Rnn => &["Tanh"],
            Self::Gru => &["Sigmoid", "Tanh"],
            Self::Lstm => &["Sigmoid", "Tanh", "Tanh"],
        }
    }
}

/// The hidden state and, for an LSTM, the cell state. `None` stands for zeros.
type StateParts<'a> = &'a [Option<TensorId>];

/// Builds the stages of one time step in one direction.
#[derive(Clone, Copy)]
pub(super) struct TimeStep<'a> {
    pub layer: &'a RecurrentLayer<'a>,
    pub direction: i64,
    pub time: i64,
    /// The inputs' contribution to the gates, for all steps.
    pub projected: TensorId,
    /// If the sequences have lengths, a tensor that is nonzero at the steps within each.
    pub live: Option<TensorId>,
}

/// An element of a part of the state.
fn here(part: TensorId) -> Expr {
    read(part, (0..4).map(Var))
}

impl TimeStep<'_> {
    fn stage(&self, call: &mut OpCall, name: &str, axes: Axes, body: Expr) -> Result<TensorId> {
        call.stage(&format!("{name}{}_{}", self.direction, self.time), axes, body)
    }

    fn state(&self, call: &mut OpCall, name: &str, body: Expr) -> Result<TensorId> {
        self.stage(call, name, self.layer.state_axes(), body)
    }

    /// The column that holds `gate`'s value for the current element of the state. All gates lie
    /// side by side in one row.
    fn column(&self, gate: i64) -> Index {
        Index::from(Var(3)) + gate * self.layer.hidden
    }

    fn gate(&self, gates: TensorId, gate: i64) -> Expr {
        read(gates, [Var(2).into(), self.column(gate)])
    }

    /// Applies this direction's activation with the given number.
    fn apply(&self, number: usize, x: Expr) -> Expr {
        let first = self.direction as usize * self.layer.cell.activations().len();
        let (formula, parameters) = &self.layer.activations[first + number];
        formula(x, self.layer.x.dtype, parameters)
    }

    /// Like [`Self::apply`], but first clips `x` if the layer says so.
    pub fn activate(&self, number: usize, x: Expr) -> Expr {
        let clipped = self.layer.clip.into_iter().fold(x, |x, by| clamp(x, float(-by), float(by)));
        self.apply(number, clipped)
    }

    /// Adds a stage for the hidden state's contribution to a range of the gates.
    pub fn recurrent(
        &self,
        call: &mut OpCall,
        hidden: TensorId,
        gates: Range<i64>,
    ) -> Result<TensorId> {
        let RecurrentLayer { r, bias, cell, batch, hidden: width, .. } = *self.layer;
        let mut axes = Axes::new(&[batch, ((gates.end - gates.start) * width).into()]);
        let (row, k) = (Index::from(Var(1)) + gates.start * width, axes.bind(width));
        let term = read(hidden, [0.into(), 0.into(), Var(0).into(), Index::from(k)])
            * r.at([self.direction.into(), row.clone(), k.into()]);
        let mut body = sum([k], term);
        if let Some(bias) = bias.filter(|_| cell == Cell::Gru) {
            body = body + bias.at([self.direction.into(), row + 3 * width]);
        }
        self.stage(call, &format!("Recurrent{}_", gates.start), axes, body)
    }

    /// Returns a gated layer's output for the step, and its next state.
    pub fn take(&self, call: &mut OpCall, state: StateParts) -> Result<(TensorId, Vec<TensorId>)> {
        let mut next = self.advance(call, state)?;
        let output = match self.live {
            Some(live) => self.mask_finished(call, live, state, &mut next)?,
            None => next[0],
        };
        Ok((output, next))
    }

    /// Computes the next state, as if no sequence had ended.
    fn advance(&self, call: &mut OpCall, state: StateParts) -> Result<Vec<TensorId>> {
        let (cell, count) = (self.layer.cell, self.layer.cell.gates());
        let axes = Axes::new(&[self.layer.batch, (count * self.layer.hidden).into()]);
        let from_input =
            read(self.projected, [Index::from(self.time), Var(0).into(), Var(1).into()]);
        let mut gates = self.stage(call, "Own", axes.clone(), from_input)?;
        if cell == Cell::Gru {
            return Ok(vec![self.gru(call, gates, state[0])?]);
        }
        if let Some(hidden) = state[0] {
            let added = self.recurrent(call, hidden, 0..count)?;
            let body = read(added, axes.point()) + read(gates, axes.point());
            gates = self.stage(call, "Gates", axes, body)?;
        }
        self.lstm(call, gates, state[1])
    }

    /// A GRU's step. Its gates are, in order: update, reset and candidate.
    fn gru(
        &self,
        call: &mut OpCall,
        from_input: TensorId,
        old: Option<TensorId>,
    ) -> Result<TensorId> {
        let old =
            old.map_or_else(|| self.state(call, "Zeros", literal(self.layer.x.dtype, 0)), Ok)?;
        let resets_last = self.layer.variant;
        let added = self.recurrent(call, old, 0..if resets_last { 3 } else { 2 })?;
        let [update, reset] =
            [0, 1].map(|at| self.activate(0, self.gate(from_input, at) + self.gate(added, at)));
        let remembered = if resets_last {
            reset * self.gate(added, 2)
        } else {
            let kept = self.state(call, "Reset", reset * here(old))?;
            self.gate(self.recurrent(call, kept, 2..3)?, 0)
        };
        let candidate = self.activate(1, self.gate(from_input, 2) + remembered);
        self.state(call, "Hidden", (float(1.0) - update.clone()) * candidate + update * here(old))
    }

    /// An LSTM's step. Its gates are, in order: input, output, forget and candidate.
    fn lstm(
        &self,
        call: &mut OpCall,
        gates: TensorId,
        old: Option<TensorId>,
    ) -> Result<Vec<TensorId>> {
        let gate = |which: i64, seen: Option<TensorId>| {
            let mut value = self.gate(gates, which);
            if let Some((peepholes, cell)) = self.layer.peepholes.zip(seen) {
                value =
                    value + peepholes.at([self.direction.into(), self.column(which)]) * here(cell);
            }
            self.activate(usize::from(which == 3), value)
        };
        let added = gate(0, old) * gate(3, None);
        let retained = if self.layer.variant { float(1.0) - gate(0, old) } else { gate(2, old) };
        let cell = self.state(
            call,
            "Cell",
            old.map_or(added.clone(), |old| retained * here(old) + added),
        )?;
        Ok(vec![self.state(call, "Hidden", gate(1, Some(cell)) * self.apply(2, here(cell)))?, cell])
    }

    /// Restores the old state of the sequences that have ended, and returns the step's output,
    /// which is zero for them.
    fn mask_finished(
        &self,
        call: &mut OpCall,
        live: TensorId,
        old: StateParts,
        new: &mut [TensorId],
    ) -> Result<TensorId> {
        let live_now = read(live, [Index::from(self.time), Var(0).into()]);
        let live_now = self.stage(call, "Live", Axes::new(&[self.layer.batch]), live_now)?;
        let mut choose = |name: &str, new, old: Option<TensorId>| {
            let is_live = lt(float(0.0), read(live_now, [Var(2)]));
            self.state(call, name, select(is_live, here(new), old.map_or(float(0.0), here)))
        };
        let output = choose("Output", new[0], None)?;
        for (part, (new, &old)) in new.iter_mut().zip(old).enumerate() {
            *new = choose(&format!("Held{part}_"), *new, old)?;
        }
        Ok(output)
    }
}
