//! The knobs of a stage in a GPU's fused kernel, such as a softmax's or attention's.
//!
//! A block takes a few *rows*: positions along the axes on which the kernel's stages do not share
//! work. It computes those rows of each stage in turn, with all its threads.

use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Gpu, Shape, TensorId};

use super::dimensions::is_heavy;
use super::gpu::{COLUMNS, DEPTH, ROWS, groups};
use super::knobs::{Knob, Knobs};
use super::recipes::Recipe;
use super::sketch::{Sketch, ceil_div, non_unit};
use crate::gpu_stage::room_to_grow;
use crate::scheduled_func::ScheduledFunc;

/// An axis is one of rows if blocks along it repeat no more than this share of the producers' work.
const MAX_REPEATED: f64 = 0.25;
/// The outputs of a thread's tile, as rows by columns.
const TILES: [[i64; 2]; 6] = [[1, 1], [1, 4], [2, 2], [4, 1], [2, 4], [4, 4]];
/// The same for a CPU that is used as a device. Its compiler takes many seconds over long bodies, so
/// only a product gets several rows. Open sizes add masks, and so get only the first four.
const TILES_ON_A_CPU: [[i64; 2]; 7] = [[1, 1], [1, 8], [1, 16], [2, 16], [1, 32], [4, 16], [8, 32]];

pub struct FusionKnobs {
    place: Place,
    /// The most bytes that the kernel's producers may keep.
    most_kept: i64,
    threads: Knob<i64>,
    tile: Knob<[i64; 2]>,
    unrolled_terms: Knob<i64>,
}

enum Place {
    /// In the blocks of this stage.
    Inside(TensorId),
    /// In a kernel of its own. It has the positions of the loops over rows, and how many a block takes
    /// along the last of those.
    Root(Vec<usize>, Knob<i64>),
}

/// For each of a recipe's stages, the one whose kernel computes it. A stage joins its readers if they
/// are all in one kernel, unless it is an output or gathers the parts of an online reduction.
pub fn kernels(recipe: &Recipe) -> Vec<(TensorId, TensorId)> {
    let (scheduled, mut kernels) = (&recipe.sketch.scheduled, Vec::<(TensorId, TensorId)>::new());
    for stage in recipe.stages().into_iter().rev() {
        let kernel_of = |reader| kernels.iter().find(|(own, _)| *own == reader).map(|it| it.1);
        let mut around = scheduled.readers(stage).map(kernel_of);
        let is_kept = scheduled.func.outputs.contains(&stage)
            || recipe.online.is_some_and(|online| online.carrier == stage);
        let host = around.next().flatten().filter(|&it| !is_kept && around.all(|o| o == Some(it)));
        drop(around);
        kernels.push((stage, host.unwrap_or(stage)));
    }
    kernels
}

/// Whether a block for each position of one of the root's loops leaves the producers' work as it is.
fn is_along_rows(sketch: &Sketch, root: TensorId, producers: &[TensorId], each: Loop) -> bool {
    let work = |scheduled: &ScheduledFunc| {
        let of = |&stage: &TensorId| {
            let terms = scheduled.nests[stage.0].loops.iter().filter(|each| each.reduces);
            scheduled.stored_shape(stage).elements().typical() as f64
                * terms.map(|each| each.extent as f64).product::<f64>()
        };
        producers.iter().map(of).sum::<f64>()
    };
    let mut others = non_unit(sketch.loops(root));
    others.retain(|&other| other != each);
    let mut cut = sketch.clone();
    cut.arrange(root, &[(LoopKind::Block, &[each]), (LoopKind::Serial, &others)]).is_some()
        && producers.iter().all(|&producer| cut.compute_at(producer, root, &[each]).is_some())
        && work(&cut.scheduled) * each.extent as f64
            <= work(&sketch.scheduled) * (1.0 + MAX_REPEATED)
}

impl FusionKnobs {
    /// Returns `None` for a stage that has a kernel to itself.
    pub fn new(recipe: &Recipe, stage: TensorId, gpu: Gpu, knobs: &mut Knobs) -> Option<Self> {
        let (sketch, kernels) = (&recipe.sketch, kernels(recipe));
        let &(_, root) = kernels.iter().find(|&&(own, _)| own == stage)?;
        let producers = kernels.iter().filter(|&&(own, kernel)| kernel == root && own != root);
        let producers = Vec::from_iter(producers.map(|&(own, _)| own));
        producers.first()?;
        let place = if stage == root {
            let loops = sketch.loops(root);
            let mut rows = Vec::from_iter((0..loops.len()).filter(|&at| {
                let each = loops[at];
                each.extent > 1 && !each.reduces && is_along_rows(sketch, root, &producers, each)
            }));
            rows.sort_by_key(|&at| loops[at].extent);
            let longest = rows.last().map_or(1, |&at| loops[at].extent);
            let counts = [1, 2, 4, 8, 16, 32, 64].into_iter().filter(|&count| count <= longest);
            // A CPU's lanes take the rows of a reduction, so it needs more of them.
            let usual = if gpu.warp == 1 { 32 } else { 4 };
            Place::Root(rows, knobs.add_starting_at(counts, |&count| count == usual))
        } else {
            Place::Inside(root)
        };
        let (threads, tiles, terms): (&[i64], &[_], &[i64]) = match gpu.warp {
            1 if recipe.is_open => (&[1], &TILES_ON_A_CPU[..4], &[1]),
            1 => (&[1], &TILES_ON_A_CPU, &[1]),
            _ => (&[32, 64, 128, 256], &TILES, &[1, 4, 8]),
        };
        let may_have_rows = gpu.warp > 1 || is_heavy(&sketch.scheduled, stage);
        let tiles = tiles.iter().copied().filter(|&[rows, _]| rows == 1 || may_have_rows);
        // An online reduction keeps parts of a fixed length.
        let may_grow = recipe.is_open && recipe.online.is_none();
        let threads = threads.iter().map(|&count| count.min(gpu.threads.into()));
        Some(Self {
            place,
            most_kept: if may_grow { room_to_grow(gpu) } else { i64::MAX },
            threads: knobs.add_starting_at(threads, |&count| count == 128),
            tile: knobs.add_starting_at(tiles, |&[_, columns]| columns == 16),
            unrolled_terms: knobs.add_starting_at(terms.iter().copied(), |&terms| terms == 4),
        })
    }

    pub fn apply(&self, sketch: &mut Sketch, stage: TensorId, config: &[u16]) -> Option<()> {
        let mut blocks = Vec::new();
        match &self.place {
            &Place::Inside(root) => {
                let is_block = |each: &&Loop| each.kind == LoopKind::Block;
                let around = Vec::from_iter(sketch.loops(root).iter().filter(is_block).copied());
                sketch.compute_at(stage, root, &around)?;
                let bytes = sketch.scheduled.attached_to(root).map(|(producer, at)| {
                    let dtype = sketch.scheduled.func.tensor(producer).dtype;
                    dtype.bytes_for(at.shape.elements()).typical()
                });
                (bytes.sum::<i64>() <= self.most_kept).then_some(())?;
            }
            Place::Root(rows, count) => {
                blocks.extend(rows.iter().map(|&at| sketch.loops(stage)[at]));
                if let Some(last) = blocks.last_mut() {
                    *last = sketch.split_keeping_first(stage, *last, &[count.get(config)])?[0];
                }
            }
        }
        let mut groups = groups(&sketch.scheduled, stage);
        groups.iter_mut().for_each(|group| group.retain(|each| !blocks.contains(each)));

        // Only the innermost loop may overhang. Producers would have to compute any further rows.
        let (mut unrolled, mut outputs) = (Vec::new(), Vec::new());
        let [rows, columns] = self.tile.get(config);
        for (side, group) in groups[..DEPTH].iter().enumerate() {
            for &each in group {
                let wanted = match side {
                    _ if group.last() != Some(&each) => 1,
                    ROWS => largest_divisor(each.extent, rows),
                    COLUMNS => columns.min(each.extent),
                    _ => 1,
                };
                outputs.push((each, wanted));
            }
        }
        let tiles = |&(each, copies): &(Loop, i64)| ceil_div(each.extent, copies);
        let all_tiles = outputs.iter().map(tiles).fold(1, i64::saturating_mul);
        let (mut spare, mut depth) = (self.threads.get(config), groups[DEPTH].clone());
        let (mut serial, mut threads) = (Vec::new(), Vec::new());
        // Threads that would have no output share the terms.
        if let Some(last) = depth.pop() {
            let copies = self.unrolled_terms.get(config).min(last.extent);
            let reducers = 1 << (spare / all_tiles).min(last.extent / copies).max(1).ilog2();
            let parts = sketch.split(stage, last, &[reducers, copies])?;
            spare /= reducers;
            depth.push(parts[0]);
            threads.push(parts[1]);
            unrolled.push(parts[2]);
        }
        for (nth, output @ &(each, copies)) in outputs.iter().rev().enumerate() {
            let count = match nth {
                0 => tiles(output).min(spare),
                _ => largest_divisor(tiles(output), spare),
            };
            let parts = sketch.split(stage, each, &[count, copies])?;
            spare /= count;
            serial.insert(0, parts[0]);
            threads.insert(0, parts[1]);
            unrolled.insert(0, parts[2]);
        }
        let groups = [
            (LoopKind::Block, &blocks[..]),
            (LoopKind::Thread, &threads),
            (LoopKind::Serial, &[serial, depth].concat()),
            (LoopKind::Unrolled, &unrolled),
        ];
        sketch.arrange(stage, &groups)
    }
}

fn largest_divisor(number: i64, most: i64) -> i64 {
    (1..=most.min(number)).rfind(|divisor| number % divisor == 0).unwrap_or(1)
}
