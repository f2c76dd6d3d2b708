//! Puts the operands of commutative operators, and the variables of reductions, in a canonical
//! order. The order depends on structure, not on names or sizes.
//!
//! ```text
//! before   Y[k, i] = max(0, B[k] + sum[s, c](W[k, c, s] * X[c, i + s]))      W and B are constant
//! after    Y[k, i] = max(sum[c, s](X[c, i + s] * W[k, c, s]) + B[k], 0)
//! ```
//!
//! Task keys are hashes of the result, so this order is part of the database's format.

use std::cmp::Reverse;

use crate::{Expr, Index, Role, Size, Stage, TensorDecl, Var};

/// The class of an expression is the first of these that it contains. Operands are sorted by class,
/// then with the larger first, and then by [`structure_key`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum OperandClass {
    Reduction,
    Input,
    Weight,
    Literal,
}

impl Stage {
    /// Puts the stage in canonical order. Nothing is reassociated, so rounding changes only through
    /// the order of a reduction's terms.
    pub fn order(&mut self, tensors: &[TensorDecl]) {
        let rank = tensors[self.output.0].shape.len();
        order(&mut self.body, tensors, rank);
        self.drop_unused_axes(rank);
    }
}

/// Reorders the expression, and returns its class and its number of nodes.
fn order(expr: &mut Expr, tensors: &[TensorDecl], rank: usize) -> (OperandClass, usize) {
    let children: Vec<_> = expr.children_mut().map(|child| order(child, tensors, rank)).collect();
    let mut class = OperandClass::Literal;
    match expr {
        Expr::Binary(op, left, right) if op.is_commutative() => {
            let [first, second] =
                [children[0], children[1]].map(|(class, nodes)| (class, Reverse(nodes)));
            let by_structure = || structure_key(left, rank).cmp(&structure_key(right, rank));
            if first.cmp(&second).then_with(by_structure).is_gt() {
                std::mem::swap(left, right);
            }
        }
        Expr::Reduce(_, vars, term) => {
            class = OperandClass::Reduction;
            let used = vars_by_first_use(term);
            vars.sort_by_key(|var| {
                used.iter().position(|other| other == var).unwrap_or(used.len())
            });
        }
        Expr::Read(read) if tensors[read.tensor.0].role == Role::Constant => {
            class = OperandClass::Weight
        }
        Expr::Read(_) | Expr::Bound(_) => class = OperandClass::Input,
        // This is one literal once the size is fixed.
        Expr::Cast(_, size) if size.as_size().is_some_and(Size::is_open) => return (class, 1),
        _ => {}
    }
    children.iter().fold((class, 1), |(class, nodes), &(child_class, child_nodes)| {
        (class.min(child_class), nodes + child_nodes)
    })
}

/// A sort key that breaks ties between operands. For each node it has the output axes used, the
/// subscripts that use them, the constant offsets, and the operator or literal.
fn structure_key(expr: &Expr, rank: usize) -> Vec<impl Ord + use<>> {
    let outer_axes = |index: &Index| {
        let mut axes = Vec::new();
        index.for_each_var(|var| axes.extend((var.0 < rank).then_some(var)));
        axes
    };
    let mut nodes = Vec::new();
    expr.visit(&mut |node| {
        let places = Vec::from_iter(node.indices().iter().map(outer_axes));
        let offsets = Vec::from_iter(node.indices().iter().map(typical_constant));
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

fn typical_constant(index: &Index) -> i64 {
    if index.is_open() { index.grouped().1.typical() } else { index.constant() }
}

fn typical_coefficient(index: &Index, var: Var) -> i64 {
    let open = index.is_open().then(|| index.open_stride(var)).flatten();
    open.map_or_else(|| index.coefficient(var), Size::typical)
}

/// Lists the term's variables from left to right, and within one index by decreasing coefficient.
fn vars_by_first_use(term: &Expr) -> Vec<Var> {
    let mut vars = Vec::new();
    term.visit(&mut |node| {
        for index in node.indices() {
            let first = vars.len();
            index.for_each_var(|var| vars.push(var));
            vars[first..]
                .sort_by_key(|&var| Reverse(typical_coefficient(index, var).unsigned_abs()));
        }
    });
    vars
}
