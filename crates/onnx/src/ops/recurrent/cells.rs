//! The recurrence of each kind of layer. Its tensor is `[steps, batch, slots, hidden]`, with a slot
//! for each gate and each state. A step fills the slots in order, and the hidden state comes last.

use tunesmith_ir::{Expr, Index, Read, Scalar, TensorId, Var};

use super::RecurrentLayer;
use crate::axes::{TensorRef, read};
use crate::ops::terms::*;

const TIME: Var = Var(0);
const BATCH: Var = Var(1);
const SLOT: Var = Var(2);
const UNIT: Var = Var(3);
/// The variables that the step's products sum over.
const TERMS: [Var; 2] = [Var(4), Var(5)];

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

impl RecurrentLayer<'_> {
    /// The number of slots, and of the products in a step.
    pub(super) fn slots_and_products(&self) -> (i64, usize) {
        match self.cell {
            Cell::Rnn => (1, 1),
            Cell::Gru if self.variant => (4, 1),
            Cell::Gru => (5, 2),
            Cell::Lstm => (6, 1),
        }
    }

    /// The slot of the hidden state for 0, and that of an LSTM's cell state for 1.
    pub(super) fn slot_of_state(&self, state: usize) -> i64 {
        self.slots_and_products().0 - 1 - state as i64
    }
}

/// The recurrence of one direction of a layer.
pub(super) struct Direction<'a> {
    pub layer: &'a RecurrentLayer<'a>,
    pub number: i64,
    pub is_backwards: bool,
    /// The recurrence's own tensor.
    pub slots: TensorId,
    /// The initial value of each state, unless `projected` already holds its contribution.
    pub initial: &'a [Option<TensorRef<'a>>],
    /// The inputs' contribution to the gates, for all steps.
    pub projected: TensorId,
    /// If the sequences have lengths, a tensor that is nonzero at the steps within each.
    pub live: Option<TensorId>,
}

impl Direction<'_> {
    /// An element of the recurrence. Every slot's formula is evaluated for all slots, so reads that
    /// follow the slot need a fill.
    pub fn element(&self) -> Expr {
        let mut formulas = match self.layer.cell {
            Cell::Rnn => self.rnn(),
            Cell::Gru => self.gru(),
            Cell::Lstm => self.lstm(),
        };
        let mut body = formulas.pop().expect("there is a hidden state");
        let (mut end, _) = self.layer.slots_and_products();
        // Only the first formula may have several slots.
        while let Some(formula) = formulas.pop() {
            end -= 1;
            body = select(lt(index(SLOT), index(end)), formula, body);
        }
        body
    }

    fn rnn(&self) -> Vec<Expr> {
        let total = self.product(SLOT, TERMS[0], self.previous(0, TERMS[0])) + self.input(SLOT);
        // An activation may use its operand several times, and the sum must be there only once.
        let activated = self.activate(0, Expr::Bound(self.layer.x.dtype));
        vec![self.held(0, Expr::Let(total.into(), activated.into()))]
    }

    /// A GRU's gates are, in order: update, reset and candidate. If it resets before the candidate's
    /// product, the reset state and that product take the slots after the first two gates.
    fn gru(&self) -> Vec<Expr> {
        let (resets_last, hidden) = (self.layer.variant, self.layer.slot_of_state(0));
        let mut formulas = vec![self.product(SLOT, TERMS[0], self.previous(0, TERMS[0]))];
        let gate = |from, gate| self.activate(0, self.input(gate) + self.slot(from, gate, UNIT));
        let remembered = if resets_last {
            gate(hidden, 1) * self.slot(hidden, 2, UNIT)
        } else {
            formulas.push(gate(2, 1) * self.previous(0, UNIT));
            formulas.push(self.product(2, TERMS[1], self.slot(3, 2, TERMS[1])));
            self.slot(hidden, 3, UNIT)
        };
        let (update, candidate) = (gate(hidden, 0), self.activate(1, self.input(2) + remembered));
        let new = (float(1.0) - update.clone()) * candidate + update * self.previous(0, UNIT);
        formulas.push(self.held(0, new));
        formulas
    }

    /// An LSTM's gates are, in order: input, output, forget and candidate.
    fn lstm(&self) -> Vec<Expr> {
        let [hidden, cell] = [0, 1].map(|state| self.layer.slot_of_state(state));
        let (old, new) = (self.previous(1, UNIT), self.slot(hidden, cell, UNIT));
        let gate = |from, gate, seen: Option<&Expr>| {
            let mut value = self.slot(from, gate, UNIT);
            if let Some((peepholes, seen)) = self.layer.peepholes.zip(seen) {
                value =
                    value + peepholes.at([self.number.into(), self.column(gate)]) * seen.clone();
            }
            self.activate(usize::from(gate == 3), value)
        };
        let entering = gate(cell, 0, Some(&old));
        let retained = match self.layer.variant {
            true => float(1.0) - entering.clone(),
            false => gate(cell, 2, Some(&old)),
        };
        vec![
            self.product(SLOT, TERMS[0], self.previous(0, TERMS[0])) + self.input(SLOT),
            self.held(1, retained * old + entering * gate(cell, 3, None)),
            self.held(0, gate(hidden, 1, Some(&new)) * self.apply(2, new)),
        ]
    }

    fn read_or_zero(&self, tensor: TensorId, subscripts: Vec<Index>) -> Expr {
        Expr::Read(Read { tensor, subscripts, fill: Some(Scalar::from_int(self.layer.x.dtype, 0)) })
    }

    /// The place of the current unit of a gate, in a row that has all gates side by side.
    fn column(&self, gate: impl Into<Index>) -> Index {
        gate.into() * self.layer.hidden + UNIT
    }

    /// The inputs' contribution to a gate.
    fn input(&self, gate: impl Into<Index>) -> Expr {
        self.read_or_zero(self.projected, vec![TIME.into(), BATCH.into(), self.column(gate)])
    }

    /// How the formula of the slot `from` reads an earlier slot of the same step.
    fn slot(&self, from: i64, slot: i64, unit: Var) -> Expr {
        let slot = Index::from(SLOT) + (slot - from);
        self.read_or_zero(self.slots, vec![TIME.into(), BATCH.into(), slot, unit.into()])
    }

    /// A state as the step before left it.
    fn previous(&self, state: usize, unit: Var) -> Expr {
        let before = if self.is_backwards { 1 } else { -1 };
        let slot = self.layer.slot_of_state(state).into();
        let subscripts = vec![Index::from(TIME) + before, BATCH.into(), slot, unit.into()];
        let earlier = self.read_or_zero(self.slots, subscripts);
        let Some(initial) = self.initial[state] else { return earlier };
        let [outer, inner] = self.layer.leading(self.number, BATCH);
        select(
            self.layer.is_first(TIME, self.is_backwards),
            initial.at([outer, inner, unit.into()]),
            earlier,
        )
    }

    /// A new state, or the old one where a sequence has ended.
    fn held(&self, state: usize, new: Expr) -> Expr {
        let Some(live) = self.live else { return new };
        select(lt(float(0.0), read(live, [TIME, BATCH])), new, self.previous(state, UNIT))
    }

    /// The recurrent weights of a gate times a state, whose units `k` runs over.
    fn product(&self, gate: impl Into<Index>, k: Var, state: Expr) -> Expr {
        let RecurrentLayer { r, bias, cell, hidden, .. } = *self.layer;
        let row = self.column(gate);
        let weight = self.read_or_zero(r.id, vec![self.number.into(), row.clone(), k.into()]);
        let total = sum([k], state * weight);
        match bias.filter(|_| cell == Cell::Gru) {
            Some(bias) => {
                total + self.read_or_zero(bias.id, vec![self.number.into(), row + 3 * hidden])
            }
            None => total,
        }
    }

    /// Applies this direction's activation with the given number.
    fn apply(&self, number: usize, x: Expr) -> Expr {
        let first = self.number as usize * self.layer.cell.activations().len();
        let (formula, parameters) = &self.layer.activations[first + number];
        formula(x, self.layer.x.dtype, parameters)
    }

    /// Like [`Self::apply`], but first clips `x` if the layer says so.
    fn activate(&self, number: usize, x: Expr) -> Expr {
        let clipped = self.layer.clip.into_iter().fold(x, |x, by| clamp(x, float(-by), float(by)));
        self.apply(number, clipped)
    }
}
