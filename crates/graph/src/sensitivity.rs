//! Finds the stages whose rounding the model can tell, so that no inexact rewrite is used on them.
//!
//! A step or a pole turns an error in the last bit into a large one. From each, the search goes back
//! through elementwise stages to the sums of products that feed them:
//!
//! ```text
//! E[i] = sum[r](S[i + r] * W[r])      exact: noise around a zero would have no root
//! Y[i] = sqrt(E[i] + B[i])
//!
//! E[i] = sum[r](S[i + r] * W[r])      free: the root is of something well above zero
//! Y[i] = sqrt(abs(E[i]) + 0.001)
//! ```

use tunesmith_ir::{BinaryOp, DType, Expr, Numerics, Read, ReduceOp, Stage, UnaryOp, Var};

use crate::program::{Program, variables};
use crate::weights::Weights;

/// An operand that is known to be at least this is too far from zero for noise to matter. The usual
/// epsilons of normalizations, 1e-5 and 1e-6, lie above it.
const CLEAR_OF_ZERO: f64 = 9e-7;

/// Where an error in a value would be magnified.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Hazard {
    None,
    /// Where it is zero together with all the other terms of a sum, like a norm that divides.
    AllZero,
    AtZero,
    Anywhere,
}

/// For each tensor, what the stage that computes it may do.
pub fn numerics(program: &Program) -> Vec<Numerics> {
    let stages: Vec<&Stage> = program.groups.iter().flat_map(|group| &group.stages).collect();
    let (count, weights) = (program.tensors.len(), Weights::new(program, &stages));
    let mut signs =
        Signs { program, least: vec![f64::NEG_INFINITY; count], shifted: vec![false; count] };
    for Stage { output, body, .. } in &stages {
        signs.least[output.0] = signs.least(body, f64::NEG_INFINITY);
        signs.shifted[output.0] = signs.is_shifted_exp(body);
    }
    let (mut hazards, mut levels) = (vec![Hazard::None; count], vec![program.numerics; count]);
    program.handed_on.iter().for_each(|output| hazards[output.0] = Hazard::Anywhere);
    for stage in stages.into_iter().rev() {
        let hazard = hazards[stage.output.0];
        let mut walk = Walk {
            signs: &signs,
            hazards: &mut hazards,
            level: program.numerics.min(weights.numerics(stage)),
            bound: Vec::new(),
        };
        walk.visit(&stage.body, hazard);
        // Like nodes share their code and their tuning only if their levels are equal.
        levels[stage.output.0] = match walk.level {
            Numerics::Direct if !has_fast_algorithm(stage) => Numerics::Guarded,
            level => level,
        };
    }
    levels
}

/// Whether its sum may be a dense window with channels, or a product of three or more factors.
fn has_fast_algorithm(stage: &Stage) -> bool {
    let Some((ReduceOp::Sum, vars, term)) = stage.body.reduction() else { return false };
    match term.factors()[..] {
        [a, b] => {
            let (of_a, of_b) = (variables(a), variables(b));
            let is_group = |var: &Var| {
                !vars.contains(var) && of_b.contains(var) && stage.axes[var.0].extent > 1
            };
            vars.len() > 2 && !of_a.iter().any(is_group)
        }
        [_] => vars.len() > 2,
        _ => true,
    }
}

/// Lower bounds on values, where they follow from the definitions and are not negative.
struct Signs<'a> {
    program: &'a Program,
    least: Vec<f64>,
    /// Whether each tensor is the exponential of a difference, as a softmax's weights are.
    shifted: Vec<bool>,
}

impl Signs<'_> {
    fn is_shifted_exp(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Unary(UnaryOp::Exp, power) => matches!(**power, Expr::Binary(BinaryOp::Sub, ..)),
            Expr::Read(read) => self.shifted[read.tensor.0],
            _ => false,
        }
    }

    /// `bound` is that of the nearest `Let`'s value.
    fn least(&self, expr: &Expr, bound: f64) -> f64 {
        const UNKNOWN: f64 = f64::NEG_INFINITY;
        let least = |inner: &Expr| self.least(inner, bound);
        if let Some(number) = self.program.number(expr) {
            return if number >= 0.0 { number } else { UNKNOWN };
        }
        let is_even = |power: &Expr| self.program.number(power).is_some_and(|own| own % 2.0 == 0.0);
        let found = match expr {
            Expr::Read(Read { tensor, fill, .. }) => {
                let fill = fill.and_then(|fill| fill.as_float()).unwrap_or(f64::INFINITY);
                self.least[tensor.0].min(fill)
            }
            Expr::Bound(_) => bound,
            Expr::Let(value, body) => self.least(body, least(value)),
            Expr::Unary(UnaryOp::Sqrt, a) => least(a).max(0.0).sqrt(),
            Expr::Unary(UnaryOp::Abs | UnaryOp::Exp | UnaryOp::Sigmoid, _) => 0.0,
            Expr::Binary(BinaryOp::Mul, a, b) if a == b => 0.0,
            Expr::Binary(BinaryOp::Pow, _, power) if is_even(power) => 0.0,
            Expr::Binary(BinaryOp::Max, a, b) => least(a).max(least(b)),
            Expr::Binary(BinaryOp::Add, a, b) => least(a) + least(b),
            Expr::Binary(BinaryOp::Min, a, b) | Expr::Select(_, a, b) => least(a).min(least(b)),
            Expr::Binary(op @ (BinaryOp::Mul | BinaryOp::Div), a, b) => {
                match (least(a), least(b)) {
                    (a @ 0.0.., b @ 0.0..) if *op == BinaryOp::Mul => a * b,
                    (0.0.., 0.0..) => 0.0,
                    _ => UNKNOWN,
                }
            }
            // The largest of a softmax's weights is 1.
            Expr::Reduce(ReduceOp::Sum, _, term) if self.is_shifted_exp(term) => 1.0,
            Expr::Reduce(ReduceOp::Sum | ReduceOp::Max | ReduceOp::Min, _, a)
            | Expr::Cast(DType::F32 | DType::F64, a)
            | Expr::Lookup(_, _, a) => least(a),
            _ => UNKNOWN,
        };
        if found >= 0.0 { found } else { UNKNOWN }
    }
}

/// Goes down one stage's expression, from its result to its reads.
struct Walk<'a> {
    signs: &'a Signs<'a>,
    hazards: &'a mut [Hazard],
    level: Numerics,
    /// For each `Let` around the current expression: its value's lower bound, and its hazard so far.
    bound: Vec<(f64, Hazard)>,
}

impl Walk<'_> {
    fn visit(&mut self, expr: &Expr, hazard: Hazard) {
        use {BinaryOp::*, UnaryOp::*};
        let program = self.signs.program;
        if hazard >= Hazard::AtZero && expr.children().next().is_some() {
            self.level = Numerics::Exact;
        }
        match expr {
            Expr::Read(Read { tensor, .. }) if program.tensor(*tensor).dtype.is_float() => {
                self.hazards[tensor.0] = self.hazards[tensor.0].max(hazard);
            }
            Expr::Let(value, body) => {
                self.bound.push((self.least(value), Hazard::None));
                self.visit(body, hazard);
                let (_, hazard) = self.bound.pop().expect("it was just pushed");
                self.visit(value, hazard);
            }
            Expr::Bound(_) => {
                self.bound.last_mut().into_iter().for_each(|own| own.1 = own.1.max(hazard));
            }
            Expr::Reduce(ReduceOp::Sum, vars, term) => {
                if hazard > Hazard::None {
                    self.level = self.level.min(Numerics::Direct);
                }
                // A sum across channels is zero wherever a mask has cleared them all.
                let is_norm =
                    vars.len() == 1 && !matches!(&**term, Expr::Binary(Mul, a, b) if a != b);
                self.visit(term, if is_norm { hazard.min(Hazard::AllZero) } else { Hazard::None });
            }
            Expr::Unary(Exp | Sigmoid, a) if hazard < Hazard::Anywhere => {
                self.visit(a, Hazard::None)
            }
            Expr::Unary(Log | Sqrt, a) => self.pole(a, hazard),
            Expr::Binary(Div, a, b) => {
                self.visit(a, hazard);
                self.pole(b, hazard);
            }
            Expr::Binary(Pow, a, b) => {
                let is_natural =
                    program.number(b).is_some_and(|own| own >= 0.0 && own % 1.0 == 0.0);
                if is_natural {
                    self.visit(a, hazard)
                } else {
                    self.pole(a, hazard)
                }
                self.visit(b, hazard);
            }
            Expr::Unary(Floor | Round, a)
            | Expr::Cast(DType::I32 | DType::I64 | DType::Bool, a) => {
                self.step(a);
            }
            Expr::Select(test, yes, no) => {
                match is_continuous(program, test, [yes, no]) {
                    true => test.children().for_each(|side| self.visit(side, hazard)),
                    false => self.visit(test, Hazard::None),
                }
                [yes, no].into_iter().for_each(|branch| self.visit(branch, hazard));
            }
            Expr::Binary(op, a, b) if op.is_comparison() => {
                let is_infinite = |side| program.number(side).is_some_and(f64::is_infinite);
                // Rounding changes nothing in a test for NaN or infinity.
                match a == b || is_infinite(a) || is_infinite(b) {
                    true => [a, b].into_iter().for_each(|side| self.visit(side, Hazard::None)),
                    false => [a, b].into_iter().for_each(|side| self.step(side)),
                }
            }
            _ => expr.children().for_each(|child| self.visit(child, hazard)),
        }
    }

    fn least(&self, expr: &Expr) -> f64 {
        self.signs.least(expr, self.bound.last().map_or(f64::NEG_INFINITY, |own| own.0))
    }

    /// The operand of a function that is singular at zero.
    fn pole(&mut self, operand: &Expr, hazard: Hazard) {
        let program = self.signs.program;
        let is_clear = match program.number(operand) {
            Some(number) => number.abs() >= f32::MIN_POSITIVE.into(),
            None => is_constant(program, operand) || self.least(operand) >= CLEAR_OF_ZERO,
        };
        match is_clear {
            true if hazard < Hazard::Anywhere => self.visit(operand, Hazard::None),
            _ => self.singular(operand, hazard.max(Hazard::AtZero)),
        }
    }

    /// The operand of a function that jumps.
    fn step(&mut self, operand: &Expr) {
        match operand.dtype(&self.signs.program.tensors).is_float() {
            true => self.singular(operand, Hazard::Anywhere),
            false => self.visit(operand, Hazard::None),
        }
    }

    /// The stage must keep subnormals, even if the operand is only a read.
    fn singular(&mut self, operand: &Expr, hazard: Hazard) {
        self.level = Numerics::Exact;
        self.visit(operand, hazard);
    }
}

fn is_constant(program: &Program, expr: &Expr) -> bool {
    program.reads_only_constants(expr) && !expr.any(&|node| matches!(node, Expr::Bound(_)))
}

/// Whether a choice joins two pieces of one function, like a leaky ReLU's. At zero both pieces must
/// vanish, since that is the one place where a sum of trained weights often lands.
fn is_continuous(program: &Program, test: &Expr, pieces: [&Expr; 2]) -> bool {
    let Expr::Binary(BinaryOp::Lt | BinaryOp::Le, a, b) = test else { return false };
    let (x, joint) = match (program.number(a), program.number(b)) {
        (None, Some(joint)) => (&**a, joint),
        (Some(joint), None) => (&**b, joint),
        _ => return false,
    };
    let x = if let Expr::Unary(UnaryOp::Abs, inner) = x { inner } else { x };
    pieces.into_iter().all(|piece| match joint == 0.0 {
        true => vanishes_with(program, x, piece),
        false => piece.any(&|node| node == x),
    })
}

/// Whether `expr` is surely zero where `x` is.
fn vanishes_with(program: &Program, x: &Expr, expr: &Expr) -> bool {
    use {BinaryOp::*, UnaryOp::*};
    let vanishes = |inner: &Expr| vanishes_with(program, x, inner);
    match expr {
        _ if expr == x || program.number(expr) == Some(0.0) => true,
        Expr::Binary(Sub, a, b) if program.number(b) == Some(1.0) => {
            matches!(&**a, Expr::Unary(Exp, power) if vanishes(power))
        }
        Expr::Unary(Neg | Abs | Tanh | Erf | Sin, a) | Expr::Binary(Div, a, _) => vanishes(a),
        Expr::Binary(Mul, a, b) => vanishes(a) || vanishes(b),
        Expr::Binary(Add | Sub | Max | Min, a, b) | Expr::Select(_, a, b) => {
            vanishes(a) && vanishes(b)
        }
        _ => false,
    }
}
