//! Carries an adjoint from the root of an expression to each of its reads.

use std::collections::BTreeSet;
use std::f64::consts::FRAC_2_SQRT_PI;

use crate::{BinaryOp, Expr, TensorDecl, TensorId, UnaryOp, Var};

/// The adjoint of one node of an expression.
#[derive(Clone)]
pub struct Flow {
    pub value: Expr,
    /// The adjoint is zero unless all of these hold. They stay apart from the value, so that an
    /// infinity in a branch that was not taken never meets that zero.
    pub conditions: Vec<Expr>,
    /// The lookups around the node, outermost first, each with its position.
    pub lookups: Vec<(Var, Expr)>,
}

impl Flow {
    pub fn new(value: Expr) -> Self {
        Self { value, conditions: Vec::new(), lookups: Vec::new() }
    }

    pub fn only_if(mut self, condition: Expr) -> Self {
        self.conditions.push(condition);
        self
    }

    fn map(&self, change: impl FnOnce(Expr) -> Expr) -> Self {
        Self { value: change(self.value.clone()), ..self.clone() }
    }
}

/// The reads of active tensors in an expression without reductions, each with its adjoint. Where
/// both operands of a node are active and `is_shared` holds, the node stands in for its reads.
pub fn flows<'a>(
    expr: &'a Expr,
    flow: Flow,
    active: &BTreeSet<TensorId>,
    tensors: &[TensorDecl],
    is_shared: &dyn Fn(&Expr, &Flow) -> bool,
) -> Vec<(&'a Expr, Flow)> {
    let dtype = expr.dtype(tensors);
    let is_active = |expr: &Expr| expr.reads().iter().any(|read| active.contains(&read.tensor));
    if !dtype.is_float() || !is_active(expr) {
        return Vec::new();
    }
    let number = |value: f64| Expr::number(dtype, value);
    let compare = |op, a: &Expr, b: &Expr| Expr::binary(op, a.clone(), b.clone());
    let choose = |test: Expr, a: Expr, b: Expr| Expr::Select(test.into(), a.into(), b.into());
    let negated = |value: Expr| Expr::unary(UnaryOp::Neg, value);
    let result = || expr.clone();
    let children: Vec<(&Expr, Flow)> = match expr {
        Expr::Read(_) => return vec![(expr, flow)],
        Expr::Binary(_, a, b) if is_active(a) && is_active(b) && is_shared(expr, &flow) => {
            return vec![(expr, flow)];
        }
        Expr::Unary(op, x) => {
            let (operand, of) = (|| Expr::clone(x), Expr::unary);
            let flow = match op {
                UnaryOp::Floor | UnaryOp::Round | UnaryOp::Not => return Vec::new(),
                UnaryOp::RoundTo(_) => flow,
                UnaryOp::Neg => flow.map(negated),
                UnaryOp::Abs => {
                    let sign =
                        choose(compare(BinaryOp::Lt, x, &number(0.0)), number(-1.0), number(1.0));
                    flow.map(|it| it * sign).only_if(compare(BinaryOp::Ne, x, &number(0.0)))
                }
                UnaryOp::Sqrt => flow.map(|it| it / (number(2.0) * result())),
                UnaryOp::Exp => flow.map(|it| it * result()),
                UnaryOp::Log => flow.map(|it| it / operand()),
                UnaryOp::Tanh => flow.map(|it| it * (number(1.0) - result() * result())),
                UnaryOp::Sigmoid => flow.map(|it| it * result() * (number(1.0) - result())),
                UnaryOp::Erf => flow.map(|it| {
                    it * number(FRAC_2_SQRT_PI) * of(UnaryOp::Exp, negated(operand() * operand()))
                }),
                UnaryOp::Asin | UnaryOp::Acos => flow.map(|it| {
                    let square = (number(1.0) - operand()) * (number(1.0) + operand());
                    let it = if *op == UnaryOp::Asin { it } else { negated(it) };
                    it / of(UnaryOp::Sqrt, square)
                }),
                UnaryOp::Log1p => flow.map(|it| it / (number(1.0) + operand())),
                UnaryOp::Expm1 => flow.map(|it| it * of(UnaryOp::Exp, operand())),
                UnaryOp::Sin => flow.map(|it| it * of(UnaryOp::Cos, operand())),
                UnaryOp::Cos => flow.map(|it| negated(it) * of(UnaryOp::Sin, operand())),
            };
            vec![(x, flow)]
        }
        Expr::Binary(op, a, b) => {
            let (left, right) = (|| Expr::clone(a), || Expr::clone(b));
            let to_both = match op {
                BinaryOp::Add => [flow.clone(), flow],
                BinaryOp::Sub => [flow.clone(), flow.map(negated)],
                BinaryOp::Mul => [flow.map(|it| it * right()), flow.map(|it| it * left())],
                BinaryOp::Div => {
                    [flow.map(|it| it / right()), flow.map(|it| negated(it) * result() / right())]
                }
                BinaryOp::Atan2 => {
                    let square = || left() * left() + right() * right();
                    [
                        flow.map(|it| it * right() / square()),
                        flow.map(|it| negated(it) * left() / square()),
                    ]
                }
                BinaryOp::Pow => {
                    let lowered = Expr::binary(BinaryOp::Pow, left(), right() - number(1.0));
                    let is_not_zero = |value| compare(BinaryOp::Ne, value, &number(0.0));
                    let logarithm = Expr::unary(UnaryOp::Log, left());
                    [
                        flow.map(|it| it * right() * lowered).only_if(is_not_zero(b)),
                        flow.map(|it| it * result() * logarithm).only_if(is_not_zero(a)),
                    ]
                }
                // Equal operands share the adjoint. A literal takes all of it, so that a ReLU passes
                // nothing back at zero.
                _ => [(a, b), (b, a)].map(|(own, other)| {
                    let [less, more] =
                        if *op == BinaryOp::Max { [other, own] } else { [own, other] };
                    if let Expr::Const(_) = **other {
                        return flow.clone().only_if(compare(BinaryOp::Lt, less, more));
                    }
                    let share = choose(compare(BinaryOp::Eq, a, b), number(0.5), number(1.0));
                    flow.map(|it| it * share).only_if(compare(BinaryOp::Le, less, more))
                }),
            };
            [&**a, b].into_iter().zip(to_both).collect()
        }
        Expr::Select(test, a, b) => {
            let otherwise = Expr::unary(UnaryOp::Not, Expr::clone(test));
            vec![(a, flow.clone().only_if(Expr::clone(test))), (b, flow.only_if(otherwise))]
        }
        Expr::Cast(_, x) => match x.dtype(tensors) {
            from if from == dtype => vec![(x, flow)],
            from => vec![(x, flow.map(|it| Expr::Cast(from, it.into())))],
        },
        Expr::Lookup(var, position, body) => {
            let mut flow = flow;
            flow.lookups.push((*var, Expr::clone(position)));
            vec![(body, flow)]
        }
        _ => {
            unreachable!("a formula has no tables or bound values, and its reductions are hoisted")
        }
    };
    let children = children.into_iter();
    children.flat_map(|(child, flow)| flows(child, flow, active, tensors, is_shared)).collect()
}
