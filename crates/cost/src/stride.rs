//! The stride of an index that may contain the divisions of a blocked layout.

use tunesmith_ir::{Atom, Index, Var};

/// How far an index moves per step of `var`, ignoring the jumps from one block to the next.
pub fn usual_stride(index: &Index, var: Var) -> f64 {
    let of_atom = |atom: &Atom| match atom {
        Atom::Var(other) => f64::from(*other == var),
        Atom::Div(inner, divisor) => (usual_stride(inner, var) / *divisor as f64).floor(),
        Atom::Mod(inner, divisor) => usual_stride(inner, var) % *divisor as f64,
        Atom::Min(a, b) | Atom::Max(a, b) => usual_stride(a, var).max(usual_stride(b, var)),
        _ => unreachable!("the cost model sees only fixed sizes"),
    };
    index.terms().iter().map(|(atom, factor)| of_atom(atom) * (*factor as f64).abs()).sum()
}
