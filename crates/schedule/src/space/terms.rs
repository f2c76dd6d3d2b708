//! Splits a reduction so that its narrow operands come in whole words: for a dot-product
//! instruction, for the nibbles of a word, and for the terms that share a scale.
//!
//! ```text
//! sum[k](f32(A[k] * nibble(W[k / 8], k % 8)) * S[k / 32])
//!
//! k.0    blocks with one scale      tiled like any other loop
//! k.1    4 words                    unrolled
//! k.2    2 nibbles of a word        dot
//! k.3    4 nibbles apart            unrolled
//! ```

use tunesmith_ir::loops::MATRIX_SIDE;
use tunesmith_ir::outline::LoopKind;
use tunesmith_ir::{Atom, BinaryOp, Expr, Index, Product, Read, TensorId, Var};

use super::sketch::{Sketch, ceil_div};
use crate::cpu_stage::matrix::element_type;
use crate::dot;

/// The nibbles in a word.
const NIBBLES: i64 = 8;
/// The most terms that are unrolled because they share a scale, with and without a dot product.
const MAX_SCALED_TERMS: i64 = 64;
const MAX_TERMS: i64 = 16;
/// With fewer words in a row, matrix registers are no faster than vectors.
const MIN_WORDS: i64 = 4;

#[derive(Clone)]
pub struct TermSplit {
    /// The stage's axis that is split.
    axis: Var,
    /// The extent and the kind of each of its parts but the first.
    parts: Vec<(i64, LoopKind)>,
    /// Whether the sum is kept twice: as an integer, and scaled.
    pub is_scaled: bool,
}

impl TermSplit {
    pub fn of(sketch: &Sketch, tensor: TensorId) -> Option<Self> {
        let (scheduled, stage) = (&sketch.scheduled, sketch.scheduled.stage(tensor));
        let (_, vars, term) = stage.body.reduction()?;
        let terms =
            dot::instructions(scheduled, tensor, &sketch.target).first().map(|it| it.kind.terms());
        let mut of_nibbles = None;
        term.visit(&mut |node| {
            if let Expr::Binary(BinaryOp::Nibble, _, position) = node {
                let mut all = vars.iter().copied();
                of_nibbles =
                    of_nibbles.or(all.find(|&var| divisors(position, var).contains(&NIBBLES)));
            }
        });
        let is_divided = |var: &Var| !divisors(term, *var).is_empty();
        let has_narrow =
            term.reads().iter().any(|read| scheduled.func.tensor(read.tensor).dtype.is_narrow());
        let blocked = vars.iter().copied().find(is_divided).filter(|_| has_narrow);
        let axis = of_nibbles.or(blocked).or_else(|| dot_axis(sketch, tensor, terms?))?;

        let word = if of_nibbles.is_some() { NIBBLES } else { terms.unwrap_or(1) };
        let blocks = divisors(term, axis);
        let block = blocks.iter().copied().max().unwrap_or(word);
        let is_even = block % word == 0
            && blocks.iter().all(|divisor| block % divisor == 0 && divisor % word == 0);
        is_even.then_some(())?;
        let product = terms.and_then(|_| Product::of(term, &scheduled.func.tensors));
        let is_scaled = product.is_some_and(|product| product.scales.is_some());

        // Enough words are unrolled to repay loading a scale, or applying one.
        let most = if is_scaled { MAX_SCALED_TERMS } else { MAX_TERMS } / word;
        let unrolled = (1..=most).rfind(|words| (block / word) % words == 0)?;
        let parts = [
            (block / word / unrolled, LoopKind::Serial),
            (unrolled, LoopKind::Unrolled),
            (terms.unwrap_or(1), LoopKind::Dot),
            (word / terms.unwrap_or(1), LoopKind::Unrolled),
        ];
        let parts = Vec::from_iter(parts.into_iter().filter(|&(extent, _)| extent > 1));
        (!parts.is_empty()).then_some(Self { axis, parts, is_scaled })
    }

    /// The split for matrix registers, if they can take the stage's factors.
    pub fn for_matrices(sketch: &Sketch, tensor: TensorId) -> Option<Self> {
        let (scheduled, stage) = (&sketch.scheduled, sketch.scheduled.stage(tensor));
        let (.., term @ Expr::Binary(BinaryOp::Mul, a, b)) = stage.body.reduction()? else { None? };
        let bytes = element_type(scheduled, b).and(element_type(scheduled, a))?.bytes() as i64;
        let terms = dot::instructions(scheduled, tensor, &sketch.target).first()?.kind.terms();
        let axis = dot_axis(sketch, tensor, terms).filter(|_| terms * bytes == 4)?;
        let extent = stage.axes[axis.0].extent.typical();
        let words = (MIN_WORDS..=MATRIX_SIDE).rfind(|words| extent % (words * terms) == 0)?;
        let parts = vec![(words, LoopKind::Matrix), (terms, LoopKind::Dot)];
        divisors(term, axis).is_empty().then_some(Self { axis, parts, is_scaled: false })
    }

    pub fn has_matrices(&self) -> bool {
        self.parts.iter().any(|(_, kind)| *kind == LoopKind::Matrix)
    }

    /// The terms of one dot product, or 1 if there is none.
    pub fn dot_terms(&self) -> i64 {
        self.parts.iter().find(|(_, kind)| *kind == LoopKind::Dot).map_or(1, |&(terms, _)| terms)
    }

    pub fn has_unrolled(&self) -> bool {
        self.parts.iter().any(|(_, kind)| *kind == LoopKind::Unrolled)
    }

    /// Splits the loop, and marks its parts. A tiling then only puts the marked ones in their place.
    pub fn apply(&self, sketch: &mut Sketch, stage: TensorId) -> Option<()> {
        let var = sketch.scheduled.nests[stage.0].axes[self.axis.0].as_var();
        let whole = *sketch.loops(stage).iter().find(|each| Some(each.var) == var)?;
        let extents = Vec::from_iter(self.parts.iter().map(|&(extent, _)| extent));
        let made = sketch.split_exactly(stage, whole, &extents)?.to_vec();
        let marked =
            made[1..].iter().zip(&self.parts).filter(|(_, (_, kind))| *kind != LoopKind::Serial);
        marked.into_iter().try_for_each(|(&each, &(_, kind))| sketch.mark(stage, kind, &[each]))
    }
}

/// The divisors of the atoms `var / d` and `var % d` in an expression.
fn divisors(expr: &Expr, var: Var) -> Vec<i64> {
    let mut found = Vec::new();
    expr.visit(&mut |node| {
        for (atom, _) in node.indices().iter().flat_map(Index::terms) {
            if let Atom::Div(inner, divisor) | Atom::Mod(inner, divisor) = atom
                && inner.coefficient(var) == 1
            {
                found.push(*divisor);
            }
        }
    });
    found
}

/// The reduction axis that fills a dot product's words best, if the stage gains from one.
fn dot_axis(sketch: &Sketch, tensor: TensorId, terms: i64) -> Option<Var> {
    let (scheduled, constants) = (&sketch.scheduled, sketch.scheduled.constants());
    let stage = scheduled.stage(tensor);
    let (_, vars, term) = stage.body.reduction()?;
    let reads = term.reads();
    let is_contiguous = |read: &&Read, var: Var| {
        let innermost = scheduled.layouts[read.tensor.0].0.last();
        innermost.is_some_and(|piece| read.subscripts[piece.axis].coefficient(var) == 1)
    };
    // An operand is worth packing if it is constant, or if several outputs use each element.
    let may_pack = |read: &&Read| {
        let shape = &scheduled.func.tensor(tensor).shape;
        let shares = |axis: usize| {
            shape[axis].typical() > 1
                && read.subscripts.iter().all(|at| at.coefficient(Var(axis)) == 0)
        };
        constants[read.tensor.0] || (0..shape.len()).any(shares)
    };
    let extent = |var: Var| stage.axes[var.0].extent.typical();
    let fill = |var: Var| 16 * extent(var) / (ceil_div(extent(var), terms) * terms);
    let in_place = |var: Var| {
        reads.iter().filter(|read| !constants[read.tensor.0]).all(|read| is_contiguous(read, var))
    };
    let suits = |&var: &Var| {
        fill(var) > 8 && reads.iter().all(|read| is_contiguous(read, var) || may_pack(read))
    };
    vars.iter().copied().filter(suits).max_by_key(|&var| (fill(var), in_place(var), extent(var)))
}
