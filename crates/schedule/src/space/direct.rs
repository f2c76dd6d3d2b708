//! The knobs of a stage that is computed as it is written.

use tunesmith_ir::outline::Loop;
use tunesmith_ir::{Expr, Index, Isa, TensorId};

use super::copies;
use super::knobs::{Knob, Knobs};
use super::sketch::Sketch;
use super::tiling::{Tiling, WindowPlace};
use crate::Primitive;
use crate::program::Program;

/// Orders are searched among this many of the last dimensions.
const PERMUTED: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Packing {
    None,
    /// Each block copies its own part, into scratch memory.
    ByBlock,
    Whole,
}

pub struct Direct {
    /// The stage's loops that make up each dimension, by position.
    dims: Vec<Vec<usize>>,
    outputs: Vec<usize>,
    /// The dimensions of the register tile: the one in the lanes, and the one in the rows.
    sides: Knob<(Option<usize>, Option<usize>)>,
    /// Its vectors and its rows.
    shape: Knob<(i64, i64)>,
    /// Its copies along a third dimension.
    layers: Knob<i64>,
    blocks: Vec<Knob<i64>>,
    block_order: Knob<Vec<usize>>,
    tile_order: Knob<Vec<usize>>,
    main_reduction: Option<usize>,
    unrolled_terms: Knob<i64>,
    window: Knob<WindowPlace>,
    weights: Vec<TensorId>,
    prefetch: Knob<bool>,
    operands: Vec<(TensorId, Knob<Packing>)>,
}

/// The shapes of register tile that fit, as vectors by rows. The initial one is the squarest that
/// leaves a register for each operand.
pub fn add_shapes(knobs: &mut Knobs, isa: Isa) -> Knob<(i64, i64)> {
    let most = isa.accumulators() as i64;
    let shapes =
        [1, 2, 3, 4, 6, 8].into_iter().flat_map(|v| (1..=most / v).map(move |rows| (v, rows)));
    let vectors = (most + 2) / 8;
    knobs.add_starting_at(shapes, |&shape| shape == (vectors, (most + 1 - vectors) / vectors))
}

impl Direct {
    pub fn new(program: &Program, stage: TensorId, isa: Isa, knobs: &mut Knobs) -> Self {
        let (loops, dims) = (&program.nests[stage.0].loops, dimensions(program, stage));
        let extent = |dim: usize| dims[dim].iter().map(|&at| loops[at].extent).product::<i64>();
        let (reductions, outputs): (Vec<_>, Vec<_>) =
            (0..dims.len()).partition(|&dim| loops[dims[dim][0]].reduces);
        let term = program.stage(stage).body.reduction().map(|(.., term)| term);
        let reads = term.map_or(Vec::new(), Expr::reads);

        // A sliding window is short, so a reduction that is none is the better one to cut.
        let slides = |dim: &usize| {
            let mut subscripts = reads.iter().flat_map(|read| &read.subscripts);
            subscripts.any(|at| {
                at.terms().len() > 1 && program.in_loops(stage, at).uses(loops[dims[*dim][0]].var)
            })
        };
        let main_reduction =
            reductions.iter().copied().max_by_key(|dim| (!slides(dim), extent(*dim)));
        let in_lanes = outputs.iter().copied().rev().chain(main_reduction).map(Some).chain([None]);
        let sides = in_lanes.flat_map(|vector| {
            let rows: Vec<_> =
                outputs.iter().rev().map(|&dim| Some(dim)).filter(|&row| row != vector).collect();
            let rows = if rows.is_empty() { vec![None] } else { rows };
            rows.into_iter().map(move |row| (vector, row))
        });

        let (constants, mut tensors) = (program.constants(), Vec::new());
        reads.iter().for_each(|read| {
            tensors.extend((!tensors.contains(&read.tensor)).then_some(read.tensor))
        });
        let (weights, operands): (Vec<_>, Vec<_>) =
            tensors.into_iter().partition(|tensor| constants[tensor.0]);
        let if_any = |any: bool| if any { usize::MAX } else { 1 };
        let packings = [Packing::None, Packing::ByBlock, Packing::Whole];
        let light_shapes =
            [1, 2, 4].into_iter().flat_map(|vectors| [1, 2, 4, 8].map(|rows| (vectors, rows)));
        Self {
            sides: knobs.add(sides),
            shape: if term.is_some() { add_shapes(knobs, isa) } else { knobs.add(light_shapes) },
            layers: knobs.add((1..=4).take(if_any(outputs.len() > 2))),
            blocks: (0..dims.len())
                .map(|dim| {
                    let is_cut = outputs.contains(&dim) || main_reduction == Some(dim);
                    knobs.add_blocks(if is_cut { extent(dim) } else { 1 })
                })
                .collect(),
            block_order: knobs.add(orders(&outputs)),
            tile_order: knobs.add(orders(&outputs)),
            unrolled_terms: knobs
                .add_starting_at([1, 2, 4, 8].into_iter().take(if_any(term.is_some())), |&n| {
                    n == 4
                }),
            window: knobs.add(WindowPlace::ALL.into_iter().take(if_any(reductions.len() > 1))),
            prefetch: knobs.add([false, true].into_iter().take(if_any(!weights.is_empty()))),
            operands: operands.into_iter().map(|tensor| (tensor, knobs.add(packings))).collect(),
            dims,
            outputs,
            main_reduction,
            weights,
        }
    }

    pub fn apply(&self, sketch: &mut Sketch, stage: TensorId, config: &[u16]) -> Option<()> {
        let loops = sketch.loops(stage).to_vec();
        for dim in &self.dims {
            sketch.fuse(stage, &dim.iter().map(|&at| loops[at]).collect::<Vec<_>>())?;
        }
        let tiled = self.tiling(config).apply(sketch, stage)?;

        let pack = |sketch: &mut Sketch, tensor| {
            sketch.apply(stage, Primitive::Pack(sketch.program.name(tensor).into()))?;
            Some(TensorId(sketch.program.func.tensors.len() - 1))
        };
        for &weights in &self.weights {
            let copy = pack(sketch, weights)?;
            tiled.stream(sketch, copy, stage, self.prefetch.get(config))?;
        }
        for (tensor, packing) in &self.operands {
            if packing.get(config) != Packing::None {
                let copy = pack(sketch, *tensor)?;
                if packing.get(config) == Packing::ByBlock {
                    sketch.compute_at(copy, stage, &tiled.blocks)?;
                }
                copies::follow_reader(sketch, copy, stage)?;
                copies::write_in_order(sketch, copy)?;
            }
        }
        Some(())
    }

    fn tiling(&self, config: &[u16]) -> Tiling {
        let ((vector, row), (vectors, rows)) = (self.sides.get(config), self.shape.get(config));
        let layer = self.outputs.iter().copied().rfind(|&dim| ![vector, row].contains(&Some(dim)));
        let mut copies = vec![1; self.dims.len()];
        for (dim, count) in [(vector, vectors), (row, rows), (layer, self.layers.get(config))] {
            dim.into_iter().for_each(|dim| copies[dim] = count);
        }
        Tiling {
            vector,
            copies,
            blocks: self.blocks.iter().map(|blocks| blocks.get(config)).collect(),
            block_order: self.block_order.get(config),
            tile_order: self.tile_order.get(config),
            main_reduction: self.main_reduction,
            unrolled_terms: self.unrolled_terms.get(config),
            window: self.window.get(config),
        }
    }
}

/// Groups a stage's running loops: neighbours go together if memory cannot tell them from one loop.
fn dimensions(program: &Program, stage: TensorId) -> Vec<Vec<usize>> {
    let (nest, rank) = (&program.nests[stage.0], program.func.tensor(stage).shape.len());
    let mut indices = vec![program.offset(stage, &nest.axes[..rank])];
    program.stage(stage).body.visit(&mut |node| {
        let own: Vec<Index> = node.indices().iter().map(|at| program.in_loops(stage, at)).collect();
        match node {
            Expr::Read(read) if read.fill.is_none() => {
                indices.push(program.offset(read.tensor, &own))
            }
            _ => indices.extend(own),
        }
    });
    let continues = |outer: Loop, inner: Loop| {
        let strides = |index: &Index| index.stride(outer.var).zip(index.stride(inner.var));
        outer.reduces == inner.reduces
            && indices
                .iter()
                .all(|index| strides(index).is_some_and(|(a, b)| a == b * inner.extent))
    };
    let positions: Vec<_> = (0..nest.loops.len()).filter(|&at| nest.loops[at].extent > 1).collect();
    positions
        .chunk_by(|&a, &b| continues(nest.loops[a], nest.loops[b]))
        .map(<[_]>::to_vec)
        .collect()
}

/// Every order of the last few dimensions, starting with their own.
fn orders(dims: &[usize]) -> Vec<Vec<usize>> {
    if dims.len() <= 1 {
        return vec![dims.to_vec()];
    }
    let firsts = if dims.len() > PERMUTED { 1 } else { dims.len() };
    let starting_with = |at: usize| {
        let rest = orders(&[&dims[..at], &dims[at + 1..]].concat());
        rest.into_iter().map(move |rest| [&[dims[at]], &rest[..]].concat())
    };
    (0..firsts).flat_map(starting_with).collect()
}
