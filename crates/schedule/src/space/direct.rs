//! The knobs of a CPU stage that is cut into blocks and register tiles.

use tunesmith_ir::loops::MATRIX_SIDE;
use tunesmith_ir::outline::LoopKind;
use tunesmith_ir::{Expr, Isa, Read, TensorId};

use super::dimensions;
use super::knobs::{Knob, Knobs, block_counts, with_choice};
use super::online::MAX_BLOCK_ROWS;
use super::operands::OperandKnobs;
use super::recipes::Recipe;
use super::shortlist::Shortlist;
use super::sketch::{Sketch, ceil_div};
use super::terms::TermSplit;
use super::tiling::{Dims, Tiled, Tiling, WindowPosition, layout_block};
use crate::scheduled_func::Stagger;
use crate::{Primitive, order};

/// Only this many of the last dimensions are permuted in the search for a loop order.
const PERMUTED_DIMS: usize = 3;
/// An output of this many bytes may be stored past the caches, however large they are. Other cores
/// share the last one.
const STREAMED_BYTES: i64 = 8 << 20;
const LINE_WORDS: i64 = 16;

/// A stage's role in the fusion of its task's stages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FusionRole {
    Alone,
    /// Producers may be computed inside the stage, so its axes must not be merged.
    Consumer,
    /// The stage may be computed inside a consumer, one region at a time.
    Producer,
}

pub struct DirectKnobs {
    term_split: Option<TermSplit>,
    /// The stage's loops that make up each dimension, by position.
    dims: Vec<Vec<usize>>,
    /// Each dimension's extent, when the whole stage is computed at once.
    extents: Vec<i64>,
    /// Each dimension's block in the layouts that the operands arrive in, or else 1.
    layout_blocks: Vec<i64>,
    is_heavy: bool,
    /// The dimensions over outputs that may be in the register tile, and those that stay outside
    /// all tiles, since each of their positions has weights of its own.
    outputs: Vec<usize>,
    phases: Vec<usize>,
    /// The dimensions that must run in order, as a recurrence's steps do.
    serial: Vec<usize>,
    /// Whether axes that subscripts divide are split first.
    splits_divided: bool,
    /// The dimensions of the register tile: the one in the lanes, and the one in the rows.
    sides: Knob<(Option<usize>, Option<usize>)>,
    /// The register tile's numbers of vectors and of rows.
    shape: Knob<(i64, i64)>,
    /// With matrix registers: whether they get fewer rows if that divides the dimension evenly.
    has_even_rows: Option<Knob<bool>>,
    /// The register tile's copies along a third dimension.
    layers: Knob<i64>,
    blocks: Vec<Knob<i64>>,
    block_order: Knob<Vec<usize>>,
    tile_order: Knob<Vec<usize>>,
    main_reduction: Option<usize>,
    unrolled_terms: Knob<i64>,
    is_staggered: Knob<bool>,
    window: Knob<WindowPosition>,
    operands: Vec<OperandKnobs>,
    output_prefetch: Knob<usize>,
    /// If the output is stored past the caches, the number of vectors in a cache line.
    streamed: Knob<Option<i64>>,
}

/// Adds a knob for the shapes of register tile that fit, as vectors by rows. The initial shape is
/// the squarest that leaves a register for each operand. `registers` is the size of one vector.
fn add_shapes(knobs: &mut Knobs, isa: Isa, registers: i64) -> Knob<(i64, i64)> {
    let most = isa.accumulators() as i64 / registers;
    let shapes =
        [1, 2, 3, 4, 6, 8].into_iter().flat_map(|v| (1..=most / v).map(move |rows| (v, rows)));
    let vectors = isa.tile_vectors() / registers;
    let rows = (isa.vector_registers() as i64 - 1) / (vectors * registers) - 1;
    knobs.add_starting_at(shapes, |&shape| shape == (vectors, rows))
}

/// Adds the shape knob of a light stage, which needs only enough copies to hide latency or to fill
/// a square for transposing. It may be wider with weights, since memory serves many panels faster,
/// and with lookups, which its vectors share.
fn add_light_shapes(
    knobs: &mut Knobs,
    isa: Isa,
    accumulators: Option<usize>,
    is_wide: bool,
) -> Knob<(i64, i64)> {
    let most = accumulators.map_or(2 * isa.lanes(), |count| count as i64);
    let widths = [1, 2, 4, 8, 12, 24].into_iter().filter(|&v| v <= 8 || is_wide);
    let shapes = widths.flat_map(|v| [1, 2, 4, 7, 8, 16].map(|rows| (v, rows)));
    knobs.add_starting_at(shapes.filter(|(v, rows)| v * rows <= most), |&shape| shape == (4, 1))
}

impl DirectKnobs {
    pub fn new(recipe: &Recipe, stage: TensorId, role: FusionRole, knobs: &mut Knobs) -> Self {
        let (mut sketch, isa) = (recipe.sketch.clone(), recipe.sketch.target.isa);
        let sliding = recipe.sliding.filter(|sliding| sliding.reader == stage);
        let is_ordered = order::is_ordered(&sketch.scheduled, stage) || sliding.is_some();
        let splits_divided = role != FusionRole::Producer && !is_ordered;
        let phases = splits_divided.then(|| dimensions::split_divided(&mut sketch, stage));
        let for_matrices = recipe.matrices.iter().find(|(id, _)| *id == stage);
        let term_split = for_matrices.map(|(_, split)| split.clone());
        let term_split = (term_split.or_else(|| TermSplit::of(&sketch, stage)))
            .filter(|split| !is_ordered && split.apply(&mut sketch, stage).is_some());
        let has_matrices = term_split.as_ref().is_some_and(TermSplit::has_matrices);
        let (scheduled, loops) = (&sketch.scheduled, sketch.loops(stage));
        let dims = match role {
            FusionRole::Alone if !is_ordered => dimensions::merged(scheduled, stage),
            _ => dimensions::separate(scheduled, stage),
        };
        let first = |dim: usize| loops[dims[dim][0]];
        let extent = |dim: usize| dims[dim].iter().map(|&at| loops[at].extent).product::<i64>();
        let (reductions, outputs): (Vec<_>, Vec<_>) =
            (0..dims.len()).partition(|&dim| first(dim).reduces);
        let serial = sliding
            .map_or_else(|| order::ordered_loops(scheduled, stage), |it| vec![loops[it.axis]]);
        let serial =
            serial.into_iter().filter_map(|each| (0..dims.len()).find(|&dim| first(dim) == each));
        let serial = Vec::from_iter(serial);
        let outputs = Vec::from_iter(outputs.into_iter().filter(|dim| !serial.contains(dim)));
        let term = scheduled.stage(stage).body.reduction().map(|(.., term)| term);
        let (reads, is_heavy) =
            (term.map_or(Vec::new(), Expr::reads), dimensions::is_heavy(scheduled, stage));
        // Nothing is reused along a dimension that all operands have.
        let is_batch = |dim: usize| {
            reads.iter().all(|read| scheduled.read_offset(stage, read).uses(first(dim).var))
        };
        // The stage that a rewrite's products serve has cut them into blocks already.
        let is_inner = recipe.inner.contains(&stage);
        let is_phase = |&dim: &usize| {
            phases.iter().flatten().flatten().any(|&p| p == first(dim)) || is_inner && is_batch(dim)
        };
        let (phases, outputs): (Vec<_>, Vec<_>) = outputs.into_iter().partition(is_phase);

        let slides = |dim: usize| {
            let subscripts = reads.iter().flat_map(|read| &read.subscripts);
            let mut sums = subscripts.filter(|at| at.terms().len() > 1);
            sums.any(|at| scheduled.in_loops(stage, at).uses(first(dim).var))
        };
        // The main reduction gets blocked, and a short sliding window is better left whole.
        let is_short = |dim: usize| extent(dim) < 2 * isa.lanes();
        let main_reduction = reductions
            .iter()
            .copied()
            .max_by_key(|&dim| (!(slides(dim) && is_short(dim)), extent(dim)));
        // Lanes along a reduction would lie a whole block of unrolled terms apart.
        let is_unrolled = term_split.as_ref().is_some_and(TermSplit::has_unrolled);
        let has_lanes = is_unrolled && outputs.iter().any(|&dim| extent(dim) >= isa.lanes());
        let in_terms = main_reduction.filter(|_| !has_lanes);
        let in_lanes = outputs.iter().copied().rev().chain(in_terms).map(Some).chain([None]);
        let sides = in_lanes.flat_map(|vector| {
            let rows: Vec<_> =
                outputs.iter().rev().map(|&dim| Some(dim)).filter(|&row| row != vector).collect();
            let rows = if rows.is_empty() { vec![None] } else { rows };
            rows.into_iter().map(move |row| (vector, row))
        });

        let constants = scheduled.constants();
        let mut sides = Vec::from_iter(sides);
        let first_in_lanes = dimensions::first_in_lanes(scheduled, stage);
        if first_in_lanes.0 + 1 < scheduled.func.tensor(stage).shape.len() {
            let axes = &scheduled.nests[stage.0].axes[..=first_in_lanes.0];
            let is_window = |dim: usize| axes.iter().all(|axis| !axis.uses(first(dim).var));
            sides.sort_by_key(|(vector, row)| vector.iter().chain(row).any(|&dim| is_window(dim)));
        }
        if has_matrices {
            // Each factor spans one side. Weights go along the lanes, which takes the harder packing.
            let users = |dim: Option<usize>| {
                let uses = |read: &&&Read| {
                    dim.is_some_and(|dim| scheduled.read_offset(stage, read).uses(first(dim).var))
                };
                Vec::from_iter(reads.iter().filter(uses).map(|read| read.tensor))
            };
            sides.sort_by_key(|&(vector, row)| match (&users(vector)[..], &users(row)[..]) {
                ([right], [left]) if right != left => usize::from(constants[left.0]),
                _ => 2,
            });
        }
        let registers = term.map_or(1, |term| term.dtype(&scheduled.func.tensors).registers());
        let is_scaled = term_split.as_ref().is_some_and(|split| split.is_scaled);
        let registers = if is_scaled { 2 } else { registers };

        let has_weights = reads.iter().any(|read| constants[read.tensor.0]);
        let mut by_reuse = outputs.clone();
        by_reuse.sort_by_key(|&dim| !is_batch(dim));
        let if_any = |any: bool| if any { usize::MAX } else { 1 };
        // An online reduction takes one part at a time, of a few rows.
        let longest = outputs.iter().copied().max_by_key(|&dim| extent(dim));
        // So does a scatter: no cost model sees how much of the cache each part's updates need.
        let nest = &scheduled.nests[stage.0];
        let has_parts = nest.scatter_start.is_some()
            && scheduled.func.tensor(stage).shape.len() > 1
            && !dims.is_empty()
            && nest.axes[0].uses(first(0).var);
        let fewest_blocks = |dim: usize| match recipe.online {
            _ if has_parts && dim == 0 => extent(dim),
            Some(online) if online.carrier == stage && dim == 0 => extent(dim),
            Some(online)
                if online.is_heavy && role == FusionRole::Consumer && longest == Some(dim) =>
            {
                ceil_div(extent(dim), MAX_BLOCK_ROWS)
            }
            _ => 1,
        };
        let has_blocks = (is_heavy || role != FusionRole::Producer) && !is_inner;
        let (name, output) = (scheduled.name(stage), scheduled.func.tensor(stage));
        let may_stream = !is_heavy
            && !is_ordered
            && role != FusionRole::Producer
            && matches!(isa, Isa::Avx2 | Isa::Avx512)
            && output.dtype.bytes() == 4
            && 4 * output.elements().typical() >= STREAMED_BYTES.min(sketch.target.caches.l3 / 2);
        // Start fused row-wise stages at one row a block. Coordinate descent would not get there
        // from one large block, since it unfuses the producers first.
        let is_row_wise = role == FusionRole::Consumer && recipe.is_row_wise() && !is_ordered;
        Self {
            sides: knobs.add(sides),
            shape: match is_heavy {
                true if has_matrices => knobs.add([(2, 2), (2, 1), (1, 2), (1, 3), (1, 1)]),
                // Unpacking a word takes registers, and is repaid by the rows that share it.
                true if is_unrolled && !is_scaled => {
                    let most = isa.accumulators() as i64 * 2 / 3;
                    let shapes = [1, 2, 3, 4]
                        .into_iter()
                        .flat_map(|v| (1..=most / v).map(move |rows| (v, rows)));
                    knobs.add_starting_at(shapes, |&shape| shape == (1, 8))
                }
                true => add_shapes(knobs, isa, registers as i64),
                false => {
                    let accumulators = term
                        .map(|_| isa.accumulators() / if is_unrolled { 1 + registers } else { 1 });
                    let is_wide = has_weights || scheduled.stage(stage).has_lookup();
                    add_light_shapes(knobs, isa, accumulators, is_wide)
                }
            },
            has_even_rows: has_matrices.then(|| knobs.add([true, false])),
            layers: knobs.add((1..=4).take(if_any(outputs.len() > 2))),
            blocks: (0..dims.len())
                .map(|dim| {
                    let fewest = fewest_blocks(dim);
                    let is_main = main_reduction == Some(dim);
                    let is_free =
                        outputs.contains(&dim) && order::is_free(scheduled, stage, first(dim));
                    let is_cut = has_blocks && is_free || is_main && (has_blocks || is_heavy);
                    let extent = if is_cut { extent(dim) } else { 1 };
                    let is_across_rows =
                        is_row_wise && outputs.contains(&dim) && outputs.last() != Some(&dim);
                    let more = block_counts(extent).filter(|&n| n > fewest);
                    knobs.about((name, &scheduled.names[first(dim).var.0]));
                    knobs.add_starting_at([fewest].into_iter().chain(more), |&n| {
                        !is_across_rows || n == extent
                    })
                })
                .collect(),
            block_order: knobs
                .about(name)
                .add_starting_at(orders(&outputs).into_iter().take(if_any(has_blocks)), |order| {
                    *order == by_reuse
                }),
            // A rewrite's weights are large, so each panel of them serves all the rows in turn.
            tile_order: knobs.add_starting_at(orders(&outputs), |order| {
                !is_inner || order.first() == outputs.last()
            }),
            unrolled_terms: knobs.add_starting_at(
                [1, 2, 4, 8].into_iter().take(if_any(term.is_some() && !is_unrolled)),
                |&n| n == if has_matrices { 1 } else { 4 },
            ),
            is_staggered: knobs.add(
                [false, true]
                    .into_iter()
                    .take(if_any(main_reduction.is_some_and(|dim| slides(dim) && !is_short(dim)))),
            ),
            window: knobs.add(WindowPosition::ALL.into_iter().take(if_any(reductions.len() > 1))),
            operands: OperandKnobs::all(recipe, stage, is_heavy, term_split.as_ref(), knobs),
            output_prefetch: knobs.add((0..=2).take(if_any(has_blocks))),
            streamed: knobs
                .add([None, Some(LINE_WORDS / isa.lanes())].into_iter().take(if_any(may_stream))),
            extents: (0..dims.len()).map(extent).collect(),
            layout_blocks: (0..dims.len())
                .map(|dim| layout_block(&sketch, stage, first(dim)))
                .collect(),
            is_heavy,
            term_split,
            dims,
            outputs,
            phases,
            serial,
            splits_divided,
            main_reduction,
        }
    }

    pub fn apply(&self, sketch: &mut Sketch, stage: TensorId, config: &[u16]) -> Option<Tiled> {
        if self.splits_divided {
            dimensions::split_divided(sketch, stage)?;
        }
        self.term_split.iter().try_for_each(|split| split.apply(sketch, stage))?;
        let dims = dimensions::fuse(sketch, stage, &self.dims)?;
        let tiled = self.tiling(config).apply(sketch, stage, &dims)?;
        if let Some(Stagger { band, .. }) = sketch.scheduled.nests[stage.0].stagger {
            let band = *sketch.loops(stage).iter().find(|each| each.var == band)?;
            sketch.mark(stage, LoopKind::Parallel, &[band])?;
        }
        for operand in &self.operands {
            operand.apply(sketch, stage, &tiled, config)?;
        }
        match self.streamed.get(config).is_some() {
            true => sketch.apply(stage, Primitive::Stream)?,
            false => tiled.prefetch(sketch, stage, stage, self.output_prefetch.get(config))?,
        }
        Some(tiled)
    }

    /// Narrows down the choices of one of these knobs. `sketch` is that of `config`.
    pub fn narrow(
        &self,
        mut list: Shortlist,
        knob: usize,
        config: &[u16],
        (sketch, stage): (&Sketch, TensorId),
    ) -> Shortlist {
        if !(self.shape.position..=self.unrolled_terms.position).contains(&knob) {
            return list;
        }
        let mut dims = Dims { extents: self.extents.clone(), isa: sketch.target.isa };
        if let Some(attachment) = &sketch.scheduled.nests[stage.0].attachment {
            // A producer's dimensions are its axes, of which it computes only a region.
            for (extent, axes) in dims.extents.iter_mut().zip(&self.dims) {
                *extent = attachment.shape.get(axes[0]).map_or(*extent, |size| size.typical());
            }
        }
        let tiling = |choice| self.tiling(&with_choice(config, knob, choice));
        list.is_scale = self.blocks.iter().any(|blocks| blocks.position == knob);
        list = list.distinct(config[knob], tiling, &dims);
        if !(self.is_heavy && knob == self.shape.position && self.has_even_rows.is_none()) {
            return list;
        }
        // A tile that straddles an operand's panels is slower than either cost model expects.
        let panel = self.sides.get(config).0.map_or(1, |dim| self.layout_blocks[dim]);
        list.choices.retain(|&choice| {
            let width = self.shape.get(&with_choice(config, knob, choice)).0 * dims.isa.lanes();
            width % panel == 0 || panel % width == 0
        });
        list.fastest_tiles(tiling, &dims)
    }

    fn tiling(&self, config: &[u16]) -> Tiling {
        let ((vector, row), (vectors, rows)) = (self.sides.get(config), self.shape.get(config));
        // A store of half a line past the caches is many times slower than a plain one.
        let vectors =
            self.streamed.get(config).map_or(vectors, |line| ceil_div(vectors, line) * line);
        let layer = self.outputs.iter().copied().rfind(|&dim| ![vector, row].contains(&Some(dim)));
        let mut copies = vec![1; self.dims.len()];
        for (dim, count) in [(vector, vectors), (row, rows), (layer, self.layers.get(config))] {
            dim.into_iter().for_each(|dim| copies[dim] = count);
        }
        let matrix_rows = row.zip(self.has_even_rows.as_ref()).map(|(dim, is_even)| {
            let even = (MATRIX_SIDE / 2..=MATRIX_SIDE).rfind(|rows| self.extents[dim] % rows == 0);
            (dim, even.filter(|_| is_even.get(config)).unwrap_or(MATRIX_SIDE))
        });
        Tiling {
            vector,
            matrix_rows,
            copies,
            blocks: self.blocks.iter().map(|blocks| blocks.get(config)).collect(),
            block_order: self.block_order.get(config),
            tile_order: [self.phases.clone(), self.tile_order.get(config)].concat(),
            serial: self.serial.clone(),
            main_reduction: self.main_reduction,
            unrolled_terms: self.unrolled_terms.get(config),
            is_staggered: self.is_staggered.get(config),
            window: self.window.get(config),
        }
    }
}

/// Every order of the last few dimensions, starting with the given order.
fn orders(dims: &[usize]) -> Vec<Vec<usize>> {
    if dims.len() <= 1 {
        return vec![dims.to_vec()];
    }
    let firsts = if dims.len() > PERMUTED_DIMS { 1 } else { dims.len() };
    let starting_with = |at: usize| {
        let rest = orders(&[&dims[..at], &dims[at + 1..]].concat());
        rest.into_iter().map(move |rest| [&[dims[at]], &rest[..]].concat())
    };
    (0..firsts).flat_map(starting_with).collect()
}
