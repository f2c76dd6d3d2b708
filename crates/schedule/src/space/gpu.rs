//! The knobs of a stage on a GPU.
//!
//! The stage's loops are fused into four: *columns*, along which the output is contiguous; *rows*,
//! which share the columns' operand; a *batch* of the other outputs; and the *depth* of the
//! reduction. Each is split into a part for the grid (for the depth, a serial part), a virtual
//! part, a part for threads, and a part that a thread reads as a vector. A convolution thus becomes
//! a matrix product whose operand is unfolded as it is fetched. For tensor cores, the parts count
//! instructions and warps, and the innermost are those that an instruction has.

use std::cmp::Reverse;

use tunesmith_cost::usual_stride;
use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Gpu, Index, Layout, Piece, Read, Role, Shape, TensorId, WarpDot};

use super::dimensions::split_divided;
use super::knobs::{Knob, Knobs};
use super::sketch::{Sketch, ceil_div, non_unit};
use super::tables::Roles;
use crate::Primitive;
use crate::gpu_stage::dot_terms;
use crate::order;
use crate::scheduled_func::{ScheduledFunc, iterations};

const BATCH: usize = 0;
pub const ROWS: usize = 1;
pub const COLUMNS: usize = 2;
pub const DEPTH: usize = 3;

/// The choices for the order of the thread loops, outermost first. The batch precedes them all.
const ORDERS: [[usize; 3]; 3] =
    [[DEPTH, ROWS, COLUMNS], [DEPTH, COLUMNS, ROWS], [ROWS, COLUMNS, DEPTH]];

/// The block size for a stage that no step has touched.
const DEFAULT_THREADS: i64 = 128;

pub struct GpuKnobs {
    /// For each of the four loops: its virtual, thread and vector extents.
    cuts: [[Knob<i64>; 3]; 4],
    order: Knob<[usize; 3]>,
    /// The terms in a dot product, if the stage uses tensor cores.
    dot_terms: Option<i64>,
    /// The operands that go through shared memory, and the buffers for them.
    shared: Knob<Vec<TensorId>>,
    buffers: Knob<i64>,
    weight_layout: Knob<WeightLayout>,
}

/// How weights are laid out.
#[derive(Clone, Copy, PartialEq, Hash)]
enum WeightLayout {
    AlongOutputs,
    AlongDepth,
    /// The columns that one block reads lie together. On a CPU device, that pays for inputs too.
    InPanels,
}

fn term_reads(scheduled: &ScheduledFunc, stage: TensorId) -> Vec<&Read> {
    let body = &scheduled.stage(stage).body;
    body.reduction().map_or(body, |(.., term)| term).reads()
}

/// Groups a stage's loops into batch, rows, columns and depth, each with its smallest stride last.
pub fn groups(scheduled: &ScheduledFunc, stage: TensorId) -> [Vec<Loop>; 4] {
    let (constants, reads) = (scheduled.constants(), term_reads(scheduled, stage));
    let in_order = |terms: bool, offset: &Index| {
        let mut loops = non_unit(&scheduled.nests[stage.0].loops);
        loops.retain(|each| each.reduces == terms);
        let step = |each: &Loop| {
            if offset.uses(each.var) { usual_stride(offset, each.var) as i64 } else { i64::MAX }
        };
        loops.sort_by_key(|each| Reverse(step(each)));
        loops
    };
    // Weights can be laid out to suit, so the largest of the other operands sets the terms' order.
    let size = |read: &&&Read| {
        (!constants[read.tensor.0], scheduled.func.tensor(read.tensor).elements().typical())
    };
    let main =
        reads.iter().max_by_key(size).map_or(0.into(), |read| scheduled.read_offset(stage, read));
    let (mut outputs, depth) =
        (in_order(false, &scheduled.write_offset(stage)), in_order(true, &main));

    let subscripts =
        |read: &&Read| read.subscripts.iter().map(|at| scheduled.in_loops(stage, at)).collect();
    let subscripts: Vec<Vec<Index>> =
        reads.iter().filter(|_| !depth.is_empty()).map(subscripts).collect();
    let users = |each: &Loop| {
        Vec::from_iter(subscripts.iter().map(|of_read| of_read.iter().any(|at| at.uses(each.var))))
    };
    let mut classes: Vec<Vec<Loop>> = Vec::new();
    for &each in &outputs {
        match classes.iter_mut().find(|class| users(&class[0]) == users(&each)) {
            Some(class) => class.push(each),
            None => classes.push(vec![each]),
        }
    }
    // A transposition is tiled along both the loop that it reads and the loop that it writes.
    if let ([_], Some(&last), Some(&read_along)) =
        (&classes[..], outputs.last(), in_order(false, &main).last())
        && last != read_along
        && usual_stride(&main, read_along.var) == 1.0
    {
        classes = vec![vec![read_along], vec![last]];
    }
    let is_shared_by_all =
        |class: &Vec<Loop>| !depth.is_empty() && users(&class[0]).iter().all(|&uses| uses);
    // A loop that all operands use, like a phase, gives no reuse. It goes in the batch even if it
    // is innermost in memory.
    let has_two_sides = classes.iter().filter(|class| !is_shared_by_all(class)).count() > 1;
    classes.retain(|class| !(has_two_sides && is_shared_by_all(class)));
    classes.sort_by_key(|class| outputs.iter().rposition(|each| class.contains(each)));
    let columns = classes.pop().unwrap_or_default();
    let rows = classes.into_iter().max_by_key(|class| iterations(class)).unwrap_or_default();
    outputs.retain(|each| !columns.contains(each) && !rows.contains(each));
    [outputs, rows, columns, depth]
}

/// The tile sizes up to `most`: powers of two up to the first that covers the extent, and the
/// extent's divisors up to 64.
fn sizes(extent: i64, most: i64) -> impl Iterator<Item = i64> {
    let fits = move |&size: &i64| {
        let is_round = (size as u64).is_power_of_two();
        (is_round && size < 2 * extent) || (size <= 64 && extent % size == 0)
    };
    (1..=most).filter(fits)
}

/// The terms of a dot product on tensor cores, if the stage is a product that is large enough for one.
pub fn terms_for_tensor_cores(sketch: &Sketch, stage: TensorId, gpu: Gpu) -> Option<i64> {
    let terms = dot_terms(&sketch.scheduled.func, &sketch.scheduled.stage(stage).body, gpu)?;
    let mut sketch = sketch.clone();
    split_divided(&mut sketch, stage);
    let extents = groups(&sketch.scheduled, stage).each_ref().map(iterations);
    let is_large =
        extents[ROWS].min(extents[COLUMNS]) > WarpDot::GROUPS && 2 * extents[DEPTH] > terms;
    is_large.then_some(terms)
}

impl GpuKnobs {
    /// `dot_terms` is present if the stage is to use tensor cores.
    pub fn new(
        sketch: &Sketch,
        stage: TensorId,
        gpu: Gpu,
        dot_terms: Option<i64>,
        is_open: bool,
        knobs: &mut Knobs,
    ) -> Self {
        let mut sketch = sketch.clone();
        split_divided(&mut sketch, stage);
        let (scheduled, groups) = (&sketch.scheduled, groups(&sketch.scheduled, stage));
        let extents = groups.each_ref().map(iterations);
        let is_cpu = gpu.warp == 1;

        let mut operands: Vec<TensorId> = Vec::new();
        for read in term_reads(scheduled, stage).into_iter().filter(|_| extents[DEPTH] > 1) {
            let offset = scheduled.read_offset(stage, read);
            let skips = |side: &usize| {
                extents[*side] > 1 && !groups[*side].iter().any(|l| offset.uses(l.var))
            };
            if [ROWS, COLUMNS].iter().any(skips) && !operands.contains(&read.tensor) {
                operands.push(read.tensor);
            }
        }
        let is_product = operands.len() > 1;
        let shared = knobs.add_starting_at(
            [Vec::new()].into_iter().chain((!operands.is_empty() && !is_cpu).then_some(operands)),
            |tensors| tensors.len() > 1,
        );
        let most_buffers = if gpu.has_async_copy() { 4 } else { 2 };
        let buffers =
            knobs.add_starting_at(1..=most_buffers, |&buffers| buffers == most_buffers.min(3));

        let cuts = std::array::from_fn(|side| {
            let (extent, threads) = (extents[side], i64::from(gpu.threads).min(512));
            if let Some(terms) = dot_terms {
                let (count, most) = (ceil_div(extent, [1, 16, 8, terms][side]), [1, 4, 8, 4][side]);
                let (own, warps) = (2.min(count), if side == DEPTH { 1 } else { most.min(4) });
                return [(most, own), (warps, 2.min(count / own)), (1, 1)].map(|(most, start)| {
                    knobs.add_starting_at(sizes(count, most), |&size| size == start)
                });
            }
            let (most, wanted) = match (side, is_cpu, is_product) {
                (BATCH, ..) => ([1, threads.min(32), 1], [1, 1, 1]),
                // Open sizes mask every access, and a CPU's compiler takes minutes over many masks.
                (ROWS, true, _) if is_open => ([1, threads, 2], [1, 1, 2]),
                (COLUMNS, true, _) if is_open => ([1, threads, 16], [1, 1, 16]),
                (ROWS, true, _) => ([1, threads, 14], [1, 1, 4]),
                (COLUMNS, true, _) => ([1, threads, 64], [1, 1, 32]),
                (_, true, _) => ([1, 1, 16], [1, 1, 1]),
                (ROWS, _, true) => ([8, threads, 4], [1, 8, 4]),
                (COLUMNS, _, true) => ([4, threads, 4], [1, 8, 4]),
                (_, _, true) => ([16, threads, 4], [4, 1, 4]),
                (ROWS, ..) => ([8, threads, 4], [1, 4, 1]),
                (COLUMNS, ..) => ([4, threads, 4], [1, 32, 1]),
                _ => ([49, threads, 4], [4, 1, 1]),
            };
            std::array::from_fn(|part| {
                let is_any = side == ROWS && most[part] > 4 && part != 1;
                let choices: Vec<_> = match is_any {
                    true => (1..=most[part].min(extent)).collect(),
                    false => sizes(extent, most[part]).collect(),
                };
                let start = choices.iter().copied().rfind(|&size| size <= wanted[part]);
                knobs.add_starting_at(choices, |&size| Some(size) == start)
            })
        });
        let has_weights =
            !packable_reads(scheduled, stage, is_cpu).is_empty() && extents[DEPTH] > 1;
        let weight_layouts =
            [WeightLayout::AlongOutputs, WeightLayout::InPanels, WeightLayout::AlongDepth];
        let weight_layout =
            knobs.add(weight_layouts.into_iter().take(if has_weights { 3 } else { 1 }));
        let order = knobs.add(ORDERS.into_iter().take(if dot_terms.is_some() { 1 } else { 3 }));
        Self { cuts, order, dot_terms, shared, buffers, weight_layout }
    }

    /// The extents of all the parts of one of the four loops, but the first.
    fn cut(&self, side: usize, config: &[u16]) -> Vec<i64> {
        let [copies, threads, vector] = self.cuts[side].each_ref().map(|knob| knob.get(config));
        match (self.dot_terms, side) {
            (Some(_), ROWS) => vec![copies, threads, 2, WarpDot::GROUPS],
            (Some(_), COLUMNS) => vec![copies, threads, WarpDot::MEMBERS, 2],
            (Some(terms), DEPTH) => vec![copies, threads, terms],
            _ => vec![copies, threads, vector],
        }
    }

    pub fn apply(&self, sketch: &mut Sketch, stage: TensorId, config: &[u16]) -> Option<()> {
        split_divided(sketch, stage)?;
        let (groups, mut shared) = (groups(&sketch.scheduled, stage), self.shared.get(config));
        let outputs = groups[..DEPTH].concat();
        let (weight_layout, gpu) = (self.weight_layout.get(config), sketch.target.isa.gpu()?);
        let order = match weight_layout {
            WeightLayout::AlongDepth => [outputs, groups[DEPTH].clone()].concat(),
            _ => [groups[DEPTH].clone(), outputs].concat(),
        };
        let width: i64 = self.cut(COLUMNS, config).iter().product();
        for read in packable_reads(&sketch.scheduled, stage, gpu.warp == 1) {
            let (scheduled, is_input) =
                (&sketch.scheduled, sketch.scheduled.func.tensor(read.tensor).role == Role::Input);
            let moves = |side: usize| {
                groups[side].iter().any(|each| scheduled.read_offset(stage, &read).uses(each.var))
            };
            let is_panel = weight_layout == WeightLayout::InPanels
                && groups[COLUMNS].len() == 1
                && moves(COLUMNS)
                && !moves(ROWS);
            if is_input && !is_panel {
                continue;
            }
            let copy = lay_out(sketch, stage, &read, &order, is_panel.then_some(width))?;
            if is_input && copy != read.tensor {
                thread_per_output(sketch, copy, gpu)?;
            }
            shared
                .iter_mut()
                .filter(|tensor| **tensor == read.tensor)
                .for_each(|tensor| *tensor = copy);
        }

        let mut parts: [Vec<Loop>; 4] = Default::default();
        for (side, group) in groups.iter().enumerate() {
            let Some(whole) = sketch.fuse(stage, group) else { continue };
            let cut = self.cut(side, config);
            // A tile of twice the extent or more does the same work as a smaller one.
            (cut.iter().product::<i64>() < 2 * whole.extent).then_some(())?;
            parts[side] = match side == DEPTH && !shared.is_empty() {
                true => sketch.split_keeping_first(stage, whole, &cut)?,
                false => sketch.split(stage, whole, &cut)?,
            };
        }
        let pick = |sides: &[usize], part: usize| {
            Vec::from_iter(sides.iter().filter_map(|&side| parts[side].get(part).copied()))
        };
        let threads = pick(&[&[BATCH][..], &self.order.get(config)].concat(), 2);
        let (threads, unrolled, dot) = match self.dot_terms {
            None => {
                (threads, [pick(&[DEPTH], 1), pick(&[DEPTH, ROWS, COLUMNS], 3)].concat(), vec![])
            }
            Some(_) => (
                [threads, pick(&[ROWS], 4), pick(&[COLUMNS], 3)].concat(),
                [pick(&[DEPTH], 1), pick(&[ROWS], 3), pick(&[COLUMNS], 4)].concat(),
                pick(&[DEPTH], 3),
            ),
        };
        sketch.arrange(
            stage,
            &[
                (LoopKind::Block, &pick(&[BATCH, ROWS, COLUMNS], 0)),
                (LoopKind::Virtual, &pick(&[ROWS, COLUMNS], 1)),
                (LoopKind::Thread, &threads),
                (LoopKind::Serial, &pick(&[DEPTH], 0)),
                (LoopKind::Unrolled, &unrolled),
                (LoopKind::Dot, &dot),
            ],
        )?;
        let Some(&step) = parts[DEPTH].first().filter(|_| !shared.is_empty()) else {
            return Some(());
        };
        let names: Vec<_> =
            shared.iter().map(|&tensor| sketch.scheduled.name(tensor).to_owned()).collect();
        sketch.share(stage, step, &names)?;
        match self.buffers.get(config).min(step.extent) {
            1 => Some(()),
            buffers => sketch.apply(stage, Primitive::Pipeline(buffers)),
        }
    }
}

/// The term's reads whose tensors may get a new layout: constant arguments, and inputs if
/// `with_inputs`, that nothing else reads.
fn packable_reads(scheduled: &ScheduledFunc, stage: TensorId, with_inputs: bool) -> Vec<Read> {
    let all = scheduled.func.stages.iter().flat_map(|stage| stage.body.reads());
    let is_exclusive = |read: &&Read| {
        let declared = scheduled.func.tensor(read.tensor);
        (declared.role == Role::Constant || (with_inputs && declared.role == Role::Input))
            && declared.shape.typical().iter().filter(|&&extent| extent > 1).count() > 1
            && all.clone().filter(|other| other.tensor == read.tensor).count() == 1
    };
    let is_summed =
        scheduled.stage(stage).body.reduction().is_some() && !scheduled.stage(stage).has_lookup();
    term_reads(scheduled, stage)
        .into_iter()
        .filter(|_| is_summed)
        .filter(is_exclusive)
        .cloned()
        .collect()
}

/// Lays out a weight with its axes in the order of the loops that use them, either in rows of whole
/// vectors or in panels of width `panel`. Returns the tensor that the stage then reads.
fn lay_out(
    sketch: &mut Sketch,
    stage: TensorId,
    read: &Read,
    order: &[Loop],
    panel: Option<i64>,
) -> Option<TensorId> {
    let (scheduled, copy) = (&sketch.scheduled, TensorId(sketch.scheduled.func.tensors.len()));
    let shape = scheduled.func.tensor(read.tensor).shape.typical();
    let mut axes: Vec<usize> = (0..shape.len()).collect();
    axes.sort_by_key(|&axis| {
        let subscript = scheduled.in_loops(stage, &read.subscripts[axis]);
        let moves = |terms| {
            order.iter().rposition(|each| each.reduces == terms && subscript.uses(each.var))
        };
        moves(true).or(moves(false))
    });
    let (mut layout, last) =
        (Layout(axes.iter().map(|&axis| Piece { axis, step: 1 }).collect()), *axes.last()?);
    let is_ragged = shape[last] % Gpu::WIDEST != 0 && shape[last] > 2 * Gpu::WIDEST;
    if let Some(step) = panel.filter(|&width| 1 < width && width < shape[last]) {
        // Axes that the terms do not move along stay outside the panels.
        let is_summed = |axis: &usize| {
            order.iter().any(|l| {
                l.reduces && scheduled.in_loops(stage, &read.subscripts[*axis]).uses(l.var)
            })
        };
        let (summed, others): (Vec<_>, Vec<_>) =
            axes[..axes.len() - 1].iter().copied().partition(is_summed);
        let whole = |axis| Piece { axis, step: 1 };
        layout.0 = others
            .into_iter()
            .map(whole)
            .chain([Piece { axis: last, step }])
            .chain(summed.into_iter().chain([last]).map(whole))
            .collect();
    } else if is_ragged {
        layout.0.insert(axes.len() - 1, Piece { axis: last, step: Gpu::WIDEST });
    }
    let long = |layout: &Layout| {
        Vec::from_iter(layout.0.iter().copied().filter(|piece| shape[piece.axis] > 1))
    };
    if long(&layout) == long(&scheduled.layouts[read.tensor.0]) {
        return Some(read.tensor);
    }
    sketch.apply(read.tensor, Primitive::Layout(layout)).map(|()| copy)
}

/// Gives a stage a thread for each output, in the order of its memory.
pub fn thread_per_output(sketch: &mut Sketch, stage: TensorId, gpu: Gpu) -> Option<()> {
    let (offset, mut loops) = (sketch.scheduled.write_offset(stage), non_unit(sketch.loops(stage)));
    loops.retain(|&each| !each.reduces && order::is_free(&sketch.scheduled, stage, each));
    loops.sort_by_key(|each| Reverse(usual_stride(&offset, each.var) as i64));
    thread_per_iteration(sketch, stage, &loops, gpu)
}

/// Gives a stage of a fast algorithm a thread for each channel of each item. The loops over its table
/// are unrolled, so that the table folds into additions.
pub fn thread_per_item(sketch: &mut Sketch, stage: TensorId, gpu: Gpu) -> Option<()> {
    let is_last = sketch.scheduled.fallbacks.iter().any(|sum| sum.output == stage);
    let Roles { items, channels, others, in_table } = Roles::of(sketch, stage, is_last)?;
    thread_per_iteration(sketch, stage, &[&[items][..], &others, &[channels]].concat(), gpu)?;
    match &non_unit(&in_table)[..] {
        [] => Some(()),
        loops => sketch.mark(stage, LoopKind::Unrolled, loops),
    }
}

fn thread_per_iteration(
    sketch: &mut Sketch,
    stage: TensorId,
    loops: &[Loop],
    gpu: Gpu,
) -> Option<()> {
    let whole = sketch.fuse(stage, loops)?;
    let threads = whole.extent.min(DEFAULT_THREADS).min(gpu.threads.into());
    let parts = sketch.split(stage, whole, &[threads])?;
    sketch.arrange(stage, &[(LoopKind::Block, &parts[..1]), (LoopKind::Thread, &parts[1..])])
}
