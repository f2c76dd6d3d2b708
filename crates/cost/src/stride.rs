//! The stride of an index that may contain the divisions of a blocked layout.

use tunesmith_ir::{Atom, Index, OpenSize, Size, Var};

/// How far an index moves per step of `var`, ignoring the jumps from one block to the next. Open
/// sizes count as their typical values.
pub fn usual_stride(index: &Index, var: Var) -> f64 {
    let typical = |size: OpenSize| Size::from(size).typical().max(1) as f64;
    let of_atom = |atom: &Atom| match atom {
        Atom::Var(other) => f64::from(*other == var),
        Atom::Div(inner, divisor) => (usual_stride(inner, var) / *divisor as f64).floor(),
        Atom::Mod(inner, divisor) => usual_stride(inner, var) % *divisor as f64,
        Atom::Min(a, b) | Atom::Max(a, b) => usual_stride(a, var).max(usual_stride(b, var)),
        Atom::OpenDiv(inner, divisor) => (usual_stride(inner, var) / typical(*divisor)).floor(),
        Atom::OpenMod(inner, divisor) => usual_stride(inner, var) % typical(*divisor),
        Atom::Times(atom, size) => usual_stride(&Atom::clone(atom).into(), var) * typical(*size),
        Atom::Size(_) => 0.0,
    };
    index.terms().iter().map(|(atom, factor)| of_atom(atom) * (*factor as f64).abs()).sum()
}
