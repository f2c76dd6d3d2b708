//! Finds the stages whose rounding errors the model would magnify, so that no inexact rewrite is
//! used on them.
//!
//! A step (such as `floor`) or a pole (such as `1 / x`) turns an error in the last bit into a large
//! one. From each of them, the analysis walks back through elementwise stages to the sums of
//! products that feed it:
//!
//! ```text
//! E[i] = sum[r](S[i + r] * W[r])      exact: noise around a zero would have no root
//! Y[i] = sqrt(E[i] + B[i])
//!
//! E[i] = sum[r](S[i + r] * W[r])      free: the root is of something well above zero
//! Y[i] = sqrt(abs(E[i]) + 0.001)
//! ```

use tunesmith_ir::{BinaryOp, DType, Expr, Numerics, Read, ReduceOp, Stage, UnaryOp, Var};

use crate::expr::variables;
use crate::stage_graph::StageGraph;
use crate::weights::Weights;

/// An operand that is known to be at least this is too far from zero for noise to matter. The usual
/// epsilons of normalizations, 1e-5 and 1e-6, lie above it.
const CLEAR_OF_ZERO: f64 = 9e-7;

/// The values of a tensor at which an error in it would be magnified, from fewest to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Hazard {
    None,
    /// Only where all the terms of a sum are zero together, as in a norm that is used as a divisor.
    AllZero,
    /// Near zero, as before a pole.
    AtZero,
    /// At any value, as before a step.
    Anywhere,
}

/// For each tensor, the loosest numerics that the stage which computes it may have.
pub fn numerics(graph: &StageGraph) -> Vec<Numerics> {
    let stages: Vec<&Stage> = graph.groups.iter().flat_map(|group| &group.stages).collect();
    let independent = graph.input_independent();
    let (count, weights) = (graph.tensors.len(), Weights::new(graph, &stages, &independent));
    let mut lower_bounds =
        LowerBounds { graph, least: vec![f64::NEG_INFINITY; count], shifted: vec![false; count] };
    for Stage { output, body, .. } in &stages {
        lower_bounds.least[output.0] = lower_bounds.least(body, f64::NEG_INFINITY);
        lower_bounds.shifted[output.0] = lower_bounds.is_shifted_exp(body);
    }
    let (mut hazards, mut levels) = (vec![Hazard::None; count], vec![graph.numerics; count]);
    graph.segment_outputs.iter().for_each(|output| hazards[output.0] = Hazard::Anywhere);
    for stage in stages.into_iter().rev() {
        let hazard = hazards[stage.output.0];
        let mut walk = HazardWalk {
            lower_bounds: &lower_bounds,
            independent: &independent,
            hazards: &mut hazards,
            level: graph.numerics.min(weights.numerics(stage)),
            bound: Vec::new(),
        };
        walk.visit(&stage.body, hazard);
        // Equal nodes share code and tuning only if their levels are equal, so use `Direct` only
        // where it rules out an algorithm that could apply.
        levels[stage.output.0] = match walk.level {
            Numerics::Direct if !has_fast_algorithm(stage) => Numerics::Guarded,
            level => level,
        };
    }
    levels
}

/// Whether a fast algorithm might apply to the stage's sum: it is a dense (not grouped) window over
/// channels, or a product of three or more factors.
fn has_fast_algorithm(stage: &Stage) -> bool {
    let Some((ReduceOp::Sum, vars, term)) = stage.body.reduction() else { return false };
    match term.factors()[..] {
        [a, b] => {
            let (of_a, of_b) = (variables(a), variables(b));
            let is_group = |var: &Var| {
                !vars.contains(var) && of_b.contains(var) && stage.axes[var.0].extent.typical() > 1
            };
            vars.len() > 2 && !of_a.iter().any(is_group)
        }
        [_] => vars.len() > 2,
        _ => true,
    }
}

/// Lower bounds on tensors, derived from their definitions. A bound that is negative or unknown is
/// kept as minus infinity.
struct LowerBounds<'a> {
    graph: &'a StageGraph,
    least: Vec<f64>,
    /// Whether each tensor is the exponential of a difference, as a softmax's weights are.
    shifted: Vec<bool>,
}

impl LowerBounds<'_> {
    fn is_shifted_exp(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Unary(UnaryOp::Exp, power) => matches!(**power, Expr::Binary(BinaryOp::Sub, ..)),
            Expr::Read(read) => self.shifted[read.tensor.0],
            _ => false,
        }
    }

    /// A lower bound on `expr`. `bound` is the lower bound on the value of the innermost `Let`.
    fn least(&self, expr: &Expr, bound: f64) -> f64 {
        const UNKNOWN: f64 = f64::NEG_INFINITY;
        let least = |inner: &Expr| self.least(inner, bound);
        if let Some(number) = self.graph.number(expr) {
            return if number >= 0.0 { number } else { UNKNOWN };
        }
        let is_even =
            |power: &Expr| self.graph.number(power).is_some_and(|number| number % 2.0 == 0.0);
        let found = match expr {
            Expr::Read(Read { tensor, fill, .. }) => {
                let fill = fill.and_then(|fill| fill.as_float()).unwrap_or(f64::INFINITY);
                self.least[tensor.0].min(fill)
            }
            Expr::Bound(_) => bound,
            Expr::Index(index) if index.is_open() => {
                index.as_size().map_or(UNKNOWN, |size| size.least() as f64)
            }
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

/// Propagates hazards down one stage's expression, from its result to its reads, and tightens the
/// stage's level on the way.
struct HazardWalk<'a> {
    lower_bounds: &'a LowerBounds<'a>,
    /// Whether each tensor is [independent of the inputs](StageGraph::input_independent).
    independent: &'a [bool],
    hazards: &'a mut [Hazard],
    level: Numerics,
    /// For each enclosing `Let`, its value's lower bound and its hazard so far.
    bound: Vec<(f64, Hazard)>,
}

impl HazardWalk<'_> {
    fn visit(&mut self, expr: &Expr, hazard: Hazard) {
        use {BinaryOp::*, UnaryOp::*};
        let graph = self.lower_bounds.graph;
        if hazard >= Hazard::AtZero && expr.children().next().is_some() {
            self.level = Numerics::Exact;
        }
        match expr {
            Expr::Read(Read { tensor, .. }) if graph.tensor(*tensor).dtype.is_float() => {
                self.hazards[tensor.0] = self.hazards[tensor.0].max(hazard);
            }
            Expr::Let(value, body) => {
                self.bound.push((self.least(value), Hazard::None));
                self.visit(body, hazard);
                let (_, hazard) = self.bound.pop().expect("it was just pushed");
                self.visit(value, hazard);
            }
            Expr::Bound(_) => {
                if let Some((_, so_far)) = self.bound.last_mut() {
                    *so_far = hazard.max(*so_far);
                }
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
            Expr::Unary(Log | Sqrt, a) => self.visit_pole(a, hazard),
            Expr::Binary(Div, a, b) => {
                self.visit(a, hazard);
                self.visit_pole(b, hazard);
            }
            Expr::Binary(Pow, a, b) => {
                let is_natural =
                    graph.number(b).is_some_and(|power| power >= 0.0 && power % 1.0 == 0.0);
                if is_natural {
                    self.visit(a, hazard)
                } else {
                    self.visit_pole(a, hazard)
                }
                self.visit(b, hazard);
            }
            Expr::Unary(Floor | Round, a) => self.visit_step(a),
            Expr::Cast(dtype, a) if !dtype.is_float() => self.visit_step(a),
            Expr::Select(test, yes, no) => {
                match is_continuous(graph, test, [yes, no]) {
                    true => test.children().for_each(|side| self.visit(side, hazard)),
                    false => self.visit(test, Hazard::None),
                }
                [yes, no].into_iter().for_each(|branch| self.visit(branch, hazard));
            }
            Expr::Binary(op, a, b) if op.is_comparison() => {
                let is_infinite = |side| graph.number(side).is_some_and(f64::is_infinite);
                // Rounding changes nothing in a test for NaN or infinity.
                match a == b || is_infinite(a) || is_infinite(b) {
                    true => [a, b].into_iter().for_each(|side| self.visit(side, Hazard::None)),
                    false => [a, b].into_iter().for_each(|side| self.visit_step(side)),
                }
            }
            _ => expr.children().for_each(|child| self.visit(child, hazard)),
        }
    }

    fn least(&self, expr: &Expr) -> f64 {
        self.lower_bounds
            .least(expr, self.bound.last().map_or(f64::NEG_INFINITY, |&(least, _)| least))
    }

    /// Whether no input affects the expression, so that it has no noise to magnify.
    fn is_independent(&self, expr: &Expr) -> bool {
        !expr.any(&|node| match node {
            Expr::Read(read) => !self.independent[read.tensor.0],
            _ => matches!(node, Expr::Bound(_)),
        })
    }

    /// Visits the operand of a function that is singular at zero.
    fn visit_pole(&mut self, operand: &Expr, hazard: Hazard) {
        let graph = self.lower_bounds.graph;
        let is_clear = match graph.number(operand) {
            Some(number) => number.abs() >= f32::MIN_POSITIVE.into(),
            None => self.is_independent(operand) || self.least(operand) >= CLEAR_OF_ZERO,
        };
        match is_clear {
            true if hazard < Hazard::Anywhere => self.visit(operand, Hazard::None),
            _ => self.visit_singular(operand, hazard.max(Hazard::AtZero)),
        }
    }

    /// Visits the operand of a discontinuous function.
    fn visit_step(&mut self, operand: &Expr) {
        match operand.dtype(&self.lower_bounds.graph.tensors).is_float() {
            true => self.visit_singular(operand, Hazard::Anywhere),
            false => self.visit(operand, Hazard::None),
        }
    }

    /// Visits an operand that may hit a singularity. The stage becomes exact even if the operand is
    /// only a read, since it must keep subnormals.
    fn visit_singular(&mut self, operand: &Expr, hazard: Hazard) {
        self.level = Numerics::Exact;
        self.visit(operand, hazard);
    }
}

/// Whether a select joins two pieces of one continuous function, as in a leaky ReLU. If they meet
/// at zero both must vanish there, since zero is the one value that a sum over trained weights
/// often hits exactly.
fn is_continuous(graph: &StageGraph, test: &Expr, pieces: [&Expr; 2]) -> bool {
    let Expr::Binary(BinaryOp::Lt | BinaryOp::Le, a, b) = test else { return false };
    let (x, breakpoint) = match (graph.number(a), graph.number(b)) {
        (None, Some(breakpoint)) => (&**a, breakpoint),
        (Some(breakpoint), None) => (&**b, breakpoint),
        _ => return false,
    };
    let x = if let Expr::Unary(UnaryOp::Abs, inner) = x { inner } else { x };
    pieces.into_iter().all(|piece| match breakpoint == 0.0 {
        true => vanishes_with(graph, x, piece),
        false => piece.any(&|node| node == x),
    })
}

/// Whether `expr` is surely zero where `x` is.
fn vanishes_with(graph: &StageGraph, x: &Expr, expr: &Expr) -> bool {
    use {BinaryOp::*, UnaryOp::*};
    let vanishes = |inner: &Expr| vanishes_with(graph, x, inner);
    match expr {
        _ if expr == x || graph.number(expr) == Some(0.0) => true,
        Expr::Binary(Sub, a, b) if graph.number(b) == Some(1.0) => {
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
