//! One order for what may stand in any: the operands of commutative operators, and a reduction's
//! variables. It goes by structure, and not by names or sizes.
//!
//! ```text
//! before   Y[k, i] = max(0, B[k] + sum[s, c](W[k, c, s] * X[c, i + s]))      W and B are constant
//! after    Y[k, i] = max(sum[c, s](X[c, i + s] * W[k, c, s]) + B[k], 0)
//! ```
//!
//! Databases keep keys of the result, so this order is part of their format.

use std::cmp::Reverse;

use crate::{Expr, Index, Role, Stage, TensorDecl, Var};

/// The first of these that an expression contains decides its place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Content {
    Reduction,
    Input,
    Weight,
    Literal,
}

impl Stage {
    /// Nothing is regrouped, so that only the order of a reduction's terms affects rounding.
    pub fn order(&mut self, tensors: &[TensorDecl]) {
        let rank = tensors[self.output.0].shape.len();
        order(&mut self.body, tensors, rank);
        self.compact(rank);
    }
}

/// Returns the expression's content and its number of nodes.
fn order(expr: &mut Expr, tensors: &[TensorDecl], rank: usize) -> (Content, usize) {
    let parts: Vec<_> = expr.children_mut().map(|child| order(child, tensors, rank)).collect();
    let mut own = Content::Literal;
    match expr {
        Expr::Binary(op, left, right) if op.is_commutative() => {
            let [first, second] = [parts[0], parts[1]].map(|own| (own.0, Reverse(own.1)));
            let by_spelling = || spelling(left, rank).cmp(&spelling(right, rank));
            if first.cmp(&second).then_with(by_spelling).is_gt() {
                std::mem::swap(left, right);
            }
        }
        Expr::Reduce(_, vars, term) => {
            own = Content::Reduction;
            let used = as_first_used(term);
            vars.sort_by_key(|var| used.iter().position(|own| own == var).unwrap_or(used.len()));
        }
        Expr::Read(read) if tensors[read.tensor.0].role == Role::Constant => own = Content::Weight,
        Expr::Read(_) | Expr::Bound(_) => own = Content::Input,
        _ => {}
    }
    parts.iter().fold((own, 1), |whole, part| (whole.0.min(part.0), whole.1 + part.1))
}

/// For each node: the output's axes that it uses, where it uses them, and its operator or value.
fn spelling(expr: &Expr, rank: usize) -> Vec<impl Ord + use<>> {
    let outer_axes = |index: &Index| {
        let mut axes = Vec::new();
        index.for_each_var(|var| axes.extend((var.0 < rank).then_some(var)));
        axes
    };
    let mut nodes = Vec::new();
    expr.visit(&mut |node| {
        let places = Vec::from_iter(node.indices().iter().map(outer_axes));
        let offsets = Vec::from_iter(node.indices().iter().map(Index::constant));
        let mut axes = places.concat();
        axes.sort_unstable();
        let word = match node {
            Expr::Const(value) => value.to_string(),
            Expr::Unary(op, _) => op.symbol().into(),
            Expr::Binary(op, ..) => op.symbol().into(),
            _ => String::new(),
        };
        nodes.push((axes, places, offsets, word));
    });
    nodes
}

/// The variables from left to right, and within one index from the longest step to the shortest.
fn as_first_used(term: &Expr) -> Vec<Var> {
    let mut vars = Vec::new();
    term.visit(&mut |node| {
        for index in node.indices() {
            let first = vars.len();
            index.for_each_var(|var| vars.push(var));
            vars[first..].sort_by_key(|&var| Reverse(index.coefficient(var).unsigned_abs()));
        }
    });
    vars
}
