//! The knobs for a tiled stage's operands: packing and prefetching.

use tunesmith_ir::{DType, Expr, Product, Read, Role, TensorId};

use super::copies::{self, CopyOrder, Streams};
use super::dimensions;
use super::knobs::{Knob, Knobs};
use super::recipes::Recipe;
use super::sketch::{Sketch, non_unit};
use super::terms::TermSplit;
use super::tiling::Tiled;
use crate::Primitive;

/// How much of an operand is copied into a packed layout at a time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum PackLevel {
    None,
    /// Each row or column of tiles copies its own part, into scratch memory.
    ByPanel,
    ByBlock,
    Whole,
}

/// The knobs for one tensor that the stage's reduction reads, or its body if it has no reduction.
pub struct OperandKnobs {
    tensor: TensorId,
    /// Whether a rewrite made the tensor for this stage, so that it needs no further copy.
    is_copy: bool,
    /// Whether the tensor has bytes that a dot product takes as 16-bit halves.
    is_widened: Knob<bool>,
    streams: Knob<Streams>,
    pack_level: Knob<PackLevel>,
    order: Knob<CopyOrder>,
    prefetch: Knob<usize>,
}

impl OperandKnobs {
    /// Adds knobs for each operand. Only a heavy stage can afford to pack one on every call.
    pub fn all(
        recipe: &Recipe,
        stage: TensorId,
        is_heavy: bool,
        term_split: Option<&TermSplit>,
        knobs: &mut Knobs,
    ) -> Vec<Self> {
        let (scheduled, mut operands) = (&recipe.sketch.scheduled, Vec::<Self>::new());
        let (body, constants) = (&scheduled.stage(stage).body, scheduled.constants());
        let term = body.reduction().map(|(.., term)| term);
        let dot_terms = term_split.map_or(1, TermSplit::dot_terms);
        let is_unrolled = term_split.is_some_and(TermSplit::has_unrolled);
        let has_matrices = term_split.is_some_and(TermSplit::has_matrices);
        for tensor in term.unwrap_or(body).reads().into_iter().map(|read| read.tensor) {
            if operands.iter().any(|operand| operand.tensor == tensor) {
                continue;
            }
            let (is_copy, is_constant) = (recipe.operands.contains(&tensor), constants[tensor.0]);
            let may_be_producer = recipe.is_producer(tensor);
            let has_table = is_copy
                && scheduled.stage(tensor).body.any(&|node| matches!(node, Expr::Table(..)));
            let dtype = scheduled.func.tensor(tensor).dtype;
            // Arithmetic on a widened value, or another reader, would no longer know its range.
            let is_factor = |factor: &&Expr| {
                matches!(factor, Expr::Read(_))
                    || factor.reads().iter().all(|read| read.tensor != tensor)
            };
            let product = term.and_then(|term| Product::of(term, &scheduled.func.tensors));
            let may_widen = (dot_terms, dtype.bytes()) == (2, 1)
                && product
                    .is_some_and(|it| it.scales.is_none() && it.factors.iter().all(is_factor))
                && (!may_be_producer || scheduled.readers(tensor).count() == 1)
                && !scheduled.func.outputs.contains(&tensor)
                && is_heavy;
            let is_widened = may_widen && !is_constant;
            let pack_levels: &[_] = match () {
                () if term.is_none() || tensor == stage => &[PackLevel::None],
                // The graph has packed it already.
                () if is_constant && !is_copy && !scheduled.layouts[tensor.0].is_row_major() => {
                    &[PackLevel::None]
                }
                // A table folds away only where all of its rows are written out together.
                () if is_constant || has_table => &[PackLevel::Whole],
                () if is_copy => &[PackLevel::Whole, PackLevel::ByBlock, PackLevel::ByPanel],
                // The terms of a dot product lie apart in the source, as the nibbles of a word do.
                () if is_unrolled && dot_terms > 1 && dtype.is_narrow() && !may_be_producer => {
                    &[PackLevel::Whole, PackLevel::ByBlock]
                }
                () if may_be_producer || !is_heavy => &[PackLevel::None],
                // A tile of many rows would otherwise read them at strides that share cache sets.
                () if is_unrolled && dot_terms == 1 => &[PackLevel::Whole, PackLevel::ByBlock],
                () => &[PackLevel::None, PackLevel::ByBlock, PackLevel::ByPanel, PackLevel::Whole],
            };
            // A light stage's tiles are too short to hide a fetch, so it may prefetch further out.
            let farthest = if may_be_producer || has_matrices || tensor == stage {
                0
            } else if is_heavy || is_constant {
                1
            } else {
                3
            };
            // Large weights come from memory, since a model has more of them than any cache holds.
            let bytes =
                scheduled.func.tensor(tensor).elements().typical() * dtype.bytes().min(4) as i64;
            let is_streamed = is_constant && is_heavy && bytes > recipe.sketch.target.caches.l1;
            // A second pass over a row hits the cache, so it has time to prefetch the next row.
            let is_passed_again = scheduled.readers(tensor).next() != Some(stage)
                && bytes > recipe.sketch.target.caches.l3 / 4
                && recipe.is_row_wise();
            let first_reach = if is_passed_again { 2 } else { usize::from(is_streamed) };
            // If the output's rows run across the operand's, start with the operand packed. A tile
            // along those rows pays only with packing, and descent changes one knob at a time.
            let last = dimensions::first_in_lanes(scheduled, stage);
            let runs_across = |read: &&Read| {
                read.tensor == tensor
                    && read.subscripts.split_last().is_some_and(|(inner, outer)| {
                        !inner.uses(last) && outer.iter().any(|at| at.uses(last))
                    })
            };
            let is_across = has_matrices || !is_copy && body.reads().iter().any(runs_across);
            let is_copied_often = !is_constant && pack_levels != [PackLevel::None];
            let streams: &[_] = match (is_constant, is_heavy) {
                _ if has_matrices => &[Streams::One],
                (false, _) => &[Streams::OfSource],
                (true, false)
                    if pack_levels != [PackLevel::None]
                        && bytes > recipe.sketch.target.caches.l2 =>
                {
                    &[Streams::OfTile, Streams::One]
                }
                (true, _) => &[Streams::One],
            };
            let orders = [CopyOrder::Writes, CopyOrder::Reads].into_iter();
            operands.push(Self {
                tensor,
                is_copy,
                // Widened weights take twice the memory, so only small ones may be.
                is_widened: knobs.add(match (may_widen, is_constant) {
                    (false, _) => vec![false],
                    (true, false) => vec![true],
                    (true, true) if bytes <= recipe.sketch.target.caches.l2 / 4 => {
                        vec![true, false]
                    }
                    (true, true) => vec![false],
                }),
                streams: knobs.add(streams.iter().copied()),
                pack_level: knobs.add_starting_at(pack_levels.iter().copied(), |&level| {
                    !(is_across || is_widened) || level == PackLevel::ByBlock
                }),
                order: knobs.add(orders.take(if is_copied_often { 2 } else { 1 })),
                prefetch: knobs.add_starting_at(0..=farthest, |&reach| reach == first_reach),
            });
        }
        operands
    }

    pub fn apply(
        &self,
        sketch: &mut Sketch,
        stage: TensorId,
        tiled: &Tiled,
        config: &[u16],
    ) -> Option<()> {
        let (pack_level, mut tensor) = (self.pack_level.get(config), self.tensor);
        if pack_level != PackLevel::None {
            if !self.is_copy {
                sketch.apply(stage, Primitive::Pack(sketch.scheduled.name(tensor).into()))?;
                tensor = TensorId(sketch.scheduled.func.tensors.len() - 1);
            }
            let mut around = tiled.around_tiles();
            if pack_level == PackLevel::ByPanel {
                around.push(*non_unit(&tiled.tiles).first()?);
            }
            if pack_level != PackLevel::Whole {
                sketch.compute_at(tensor, stage, &around)?;
            }
        }
        if self.is_widened.get(config)
            && sketch.scheduled.func.tensor(tensor).role == Role::Computed
        {
            sketch.apply(tensor, Primitive::Storage(DType::I16))?;
        }
        if pack_level != PackLevel::None {
            copies::follow_reader(sketch, tensor, stage, self.streams.get(config))?;
            copies::arrange(sketch, tensor, self.order.get(config))?;
        }
        tiled.prefetch(sketch, tensor, stage, self.prefetch.get(config))
    }
}
