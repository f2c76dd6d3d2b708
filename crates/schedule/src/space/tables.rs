//! The rule for a sum that has a literal table as a factor, as a fast algorithm's transforms do.
//!
//! A table folds into additions only if the loops that index it are unrolled. So such a stage goes
//! through its items one at a time, with lanes along the axis that the table does not touch. If it
//! reads another such stage, that one is computed for each item just before.
//!
//! ```text
//! blocks of items and of channels (parallel)      other producers may be computed here
//!   a few vectors of channels, and each item      a producer with a table is computed here
//!     the other axes                              unrolled too, if the knob says so
//!       the table's rows and columns              unrolled
//!         lanes
//! ```
//!
//! The tensors between these stages have their items on the first axis, and channels on the last.

use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{BinaryOp, Expr, Index, Layout, Piece, Read, Shape, Target, TensorId, Var};

use super::knobs::{Knob, Knobs, block_counts};
use super::sketch::{Sketch, ceil_div};
use super::tiling::Tiled;
use crate::Primitive;
use crate::scheduled_func::ScheduledFunc;

/// Rows of channels are padded to an odd multiple of this, to spread them over the cache's sets.
const LINE_BYTES: i64 = 64;
/// A block of items has about this many outputs in each channel, or more.
const OUTPUTS_IN_A_BLOCK: i64 = 16;

/// With fewer such blocks for each thread, each would read all the weights for little work.
const ITEMS_PER_THREAD: i64 = 2;

/// The parts of `sum[..](table[index] * read)`.
pub struct TableSum<'a> {
    entries: usize,
    index: &'a Index,
    read: &'a Read,
}

impl<'a> TableSum<'a> {
    pub fn of(scheduled: &'a ScheduledFunc, stage: TensorId) -> Option<Self> {
        let (.., Expr::Binary(BinaryOp::Mul, a, b)) = scheduled.stage(stage).body.reduction()?
        else {
            return None;
        };
        let (Expr::Table(table, index), Expr::Read(read)) = (&**a, &**b) else { return None };
        Some(Self { entries: table.len(), index, read })
    }
}

/// The outputs of the last stage of a chain, which the threads divide among them.
pub struct Grid {
    channels: i64,
    outputs_per_channel: i64,
}

impl Grid {
    pub fn of(scheduled: &ScheduledFunc, stage: TensorId) -> Option<Self> {
        let operand = scheduled.func.tensor(TableSum::of(scheduled, stage)?.read.tensor);
        let channels = operand.shape.last()?.typical();
        let outputs = scheduled.func.tensor(stage).elements().typical();
        Some(Self { channels, outputs_per_channel: outputs / channels })
    }

    /// The most blocks of items.
    fn items(&self) -> i64 {
        ceil_div(self.outputs_per_channel, OUTPUTS_IN_A_BLOCK)
    }

    /// Whether the search should start with a share of the channels for each thread, and one
    /// transform of the input for all. No single step leads there. Threads that share out the
    /// items instead must each read all the weights, which is a loss if those are the larger part.
    pub fn shares_out_channels(&self, target: &Target) -> bool {
        let threads = target.threads as i64;
        let is_mostly_weights = self.outputs_per_channel < self.channels;
        threads > 1 && (is_mostly_weights || self.items() < ITEMS_PER_THREAD * threads)
    }
}

pub struct TableKnobs {
    /// Only the last stage of a chain is cut into blocks.
    blocks: Option<BlockKnobs>,
    /// The most vectors of channels that are done for one item before the next.
    vectors: Knob<i64>,
    is_unrolled: Knob<bool>,
}

struct BlockKnobs {
    items: Knob<i64>,
    channels: Knob<i64>,
    has_channels_outside: Knob<bool>,
}

/// A stage's loops, by what they are to its table.
pub struct Roles {
    pub items: Loop,
    pub channels: Loop,
    pub others: Vec<Loop>,
    pub in_table: Vec<Loop>,
}

impl TableKnobs {
    pub fn new(sketch: &Sketch, stage: TensorId, is_last: bool, knobs: &mut Knobs) -> Self {
        let scheduled = &sketch.scheduled;
        let blocks = Grid::of(scheduled, stage).filter(|_| is_last).map(|grid| {
            let target = &sketch.target;
            let counts = Vec::from_iter(block_counts(ceil_div(grid.channels, target.isa.lanes())));
            let threads = if grid.shares_out_channels(target) { target.threads as i64 } else { 1 };
            let (first, items) = (counts.iter().copied().rfind(|&n| n <= threads), grid.items());
            BlockKnobs {
                items: knobs.add(block_counts(items)),
                channels: knobs.add_starting_at(counts, |&count| Some(count) == first),
                has_channels_outside: knobs.add([false, true]),
            }
        });
        let vectors = knobs.add_starting_at([1, 2, 4, 8, 64], |&vectors| vectors == 4);
        Self { blocks, vectors, is_unrolled: knobs.add([false, true]) }
    }

    /// Whether the knob's choices are growing numbers of blocks.
    pub fn is_scale(&self, knob: usize) -> bool {
        self.blocks.iter().any(|it| [it.items.position, it.channels.position].contains(&knob))
    }

    pub fn apply(&self, sketch: &mut Sketch, stage: TensorId, config: &[u16]) -> Option<Tiled> {
        let (isa, is_unrolled) = (sketch.target.isa, self.is_unrolled.get(config));
        let (mut roles, mut blocks) = (Roles::of(sketch, stage, self.blocks.is_some())?, vec![]);
        if let Some(knobs) = &self.blocks {
            let length = ceil_div(roles.items.extent, knobs.items.get(config));
            let items = sketch.split_exactly(stage, roles.items, &[length])?.to_vec();
            let panel = isa.tile_vectors() * isa.lanes();
            let panels = ceil_div(roles.channels.extent, panel * knobs.channels.get(config));
            let channels = sketch.split(stage, roles.channels, &[panels * panel])?;
            (roles.items, roles.channels, blocks) =
                (items[1], channels[1], vec![items[0], channels[0]]);
            blocks.rotate_left(knobs.has_channels_outside.get(config).into());
        }
        // An overhang would make the stages before this one compute more than is needed.
        let lanes = isa.lanes().min(roles.channels.extent);
        let divides = |vectors: &i64| ceil_div(roles.channels.extent, lanes) % vectors == 0;
        let vectors = (1..=self.vectors.get(config)).rfind(divides)?;
        let parts = sketch.split(stage, roles.channels, &[vectors, lanes])?;

        let mut around = [&blocks[..], &[parts[0], roles.items]].concat();
        let shared = if blocks.is_empty() { around.len() } else { blocks.len() };
        let (inner, unrolled) = match is_unrolled {
            true => (vec![], [roles.others, roles.in_table].concat()),
            false => ([roles.others, vec![parts[1]]].concat(), roles.in_table),
        };
        around.extend(is_unrolled.then_some(parts[1]));
        sketch.arrange(
            stage,
            &[
                (sketch.outermost_kind(stage), &around[..shared]),
                (LoopKind::Serial, &[&around[shared..], &inner].concat()),
                (LoopKind::Unrolled, &unrolled),
                (LoopKind::Vector, &parts[2..]),
            ],
        )?;
        let operand = TableSum::of(&sketch.scheduled, stage)?.read.tensor;
        if sketch.scheduled.func.stage_of(operand).is_some()
            && TableSum::of(&sketch.scheduled, operand).is_some()
        {
            sketch.compute_at(operand, stage, &around)?;
            arrange_one_item(sketch, operand, is_unrolled)?;
        }
        Some(Tiled::of_blocks(blocks))
    }
}

impl Roles {
    /// The last stage of a chain has the task's own axes. They are split where an item ends, and
    /// their outer parts are fused.
    pub fn of(sketch: &mut Sketch, stage: TensorId, is_last: bool) -> Option<Self> {
        let TableSum { entries, index, read } = TableSum::of(&sketch.scheduled, stage)?;
        let (terms, outputs): (Vec<Loop>, Vec<Loop>) =
            sketch.loops(stage).iter().partition(|each| each.reduces);
        if !is_last {
            let middle = 1..outputs.len() - 1;
            let with = |is_in_table: bool| {
                let axes = middle.clone().filter(|&axis| index.uses(Var(axis)) == is_in_table);
                Vec::from_iter(axes.map(|axis| outputs[axis]))
            };
            let (others, in_table) = (with(false), [with(true), terms].concat());
            return Some(Self {
                items: outputs[0],
                channels: outputs[middle.end],
                others,
                in_table,
            });
        }
        let channel = read.subscripts.last()?.as_var()?;
        let shape = sketch.scheduled.func.tensor(read.tensor).shape.typical();
        // Each axis with the length of an item along it, and whether the table runs along it.
        let length = |axis: usize| match index.uses(Var(axis)) {
            true => Some((true, entries as i64 / terms[0].extent)),
            false => (1..shape.len())
                .find(|&at| read.subscripts[at].uses(Var(axis)))
                .map(|at| (false, shape[at])),
        };
        let axes = (0..outputs.len()).filter(|&axis| axis != channel.0);
        let mut axes = Vec::from_iter(axes.map(|axis| (length(axis), outputs[axis])));
        axes.sort_by_key(|(length, _)| length.map(|(is_in_table, _)| is_in_table));
        let (mut digits, mut others, mut in_table) = (Vec::new(), Vec::new(), Vec::new());
        for (length, whole) in axes {
            let Some((is_in_table, length)) = length else {
                digits.push(whole);
                continue;
            };
            let parts = sketch.split_exactly(stage, whole, &[length])?;
            digits.push(parts[0]);
            if is_in_table { &mut in_table } else { &mut others }.push(parts[1]);
        }
        let (items, in_table) = (sketch.fuse(stage, &digits)?, [in_table, terms].concat());
        Some(Self { items, channels: outputs[channel.0], others, in_table })
    }
}

/// Arranges a stage that is computed for one item at a time.
fn arrange_one_item(sketch: &mut Sketch, stage: TensorId, is_unrolled: bool) -> Option<()> {
    let Roles { items, channels, others, in_table } = Roles::of(sketch, stage, false)?;
    let parts = sketch.split(stage, channels, &[sketch.target.isa.lanes().min(channels.extent)])?;
    let (rolled, unrolled) = match is_unrolled {
        true => (vec![items, parts[0]], [others, in_table].concat()),
        false => ([vec![items], others, vec![parts[0]]].concat(), in_table),
    };
    let groups = [
        (LoopKind::Serial, &rolled[..]),
        (LoopKind::Unrolled, &unrolled),
        (LoopKind::Vector, &parts[1..]),
    ];
    sketch.arrange(stage, &groups)
}

/// Lays a tensor out with padded rows of channels. Its items go first, or just outside the rows.
pub fn pad_rows(sketch: &mut Sketch, tensor: TensorId, has_items_first: bool) -> Option<()> {
    let shape = sketch.scheduled.stored_shape(tensor).typical();
    let line = LINE_BYTES / sketch.scheduled.func.tensor(tensor).dtype.bytes() as i64;
    let last = shape.len() - 1;
    let row = Piece { axis: last, step: (ceil_div(shape[last], line) | 1) * line };
    let mut order = Vec::from_iter(0..=last);
    order[..last].rotate_left(usize::from(!has_items_first));
    let pieces = [row].into_iter().chain(order.into_iter().map(|axis| Piece { axis, step: 1 }));
    sketch.apply(tensor, Primitive::Layout(Layout(pieces.collect())))
}
