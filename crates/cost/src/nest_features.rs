//! The features of one loop nest, from which trees correct the rule of thumb's time for that nest.
//!
//! Nearly all are ratios: to the nest's operations, to its time, or to a cache's size. So what is
//! learned from one nest holds for larger ones, and for nests of other operators.

use tunesmith_ir::outline::{Loop, LoopKind, Nest, Outline};
use tunesmith_ir::{Atom, Target};

use crate::analysis::{NestAnalysis, analyse, operands};
use crate::footprint::iterations;
use crate::stride::usual_stride;
use crate::summary::{LaneAccess, crosses_cache_lines};

/// The footprints of this many loops around the register tile are features.
const LOOPS_AROUND_THE_TILE: usize = 4;
const PER_OPERAND: usize = 20;

#[derive(Clone, Debug)]
pub struct NestFeatures {
    pub values: Vec<f32>,
    /// The nest's run time by the rule of thumb.
    pub cycles: f64,
}

impl NestFeatures {
    /// Without the cost of building the features of the whole.
    pub(crate) fn of(outline: &Outline, target: &Target) -> Vec<Self> {
        Self::of_all(&Vec::from_iter(analyse(outline, target)), outline, target)
    }

    pub(crate) fn of_all(nests: &[NestAnalysis], outline: &Outline, target: &Target) -> Vec<Self> {
        let total: f64 = nests.iter().map(|analysis| analysis.summary.cycles).sum();
        let describe =
            |analysis: &NestAnalysis| {
                let mut this =
                    Self { values: Vec::with_capacity(128), cycles: analysis.summary.cycles };
                this.push([this.cycles, this.cycles / total, nests.len() as f64]);
                this.push_inner_loop(analysis, target);
                this.push_traffic(analysis, outline, target);
                this.push_threads(analysis, target);
                for operand in operands(analysis.nest) {
                    this.push(operand.map_or([-1.0; PER_OPERAND], |at| {
                        of_operand(at, analysis, outline, target)
                    }));
                }
                this
            };
        nests.iter().map(describe).collect()
    }

    fn push<const N: usize>(&mut self, values: [f64; N]) {
        self.values.extend(values.map(|value| value as f32));
    }

    /// The register tile's loads, arithmetic, shuffles and spills, and its epilogue.
    fn push_inner_loop(&mut self, analysis: &NestAnalysis, target: &Target) {
        let NestAnalysis { nest, summary, footprints } = analysis;
        let (tile, details) = (&nest.loops[nest.tile_start..], nest.details);
        let unrolled = || tile.iter().filter(|each| each.kind == LoopKind::Unrolled);
        let copies = |at: usize| {
            iterations(unrolled().filter(|l| !l.reduces && nest.accesses[at].offset.uses(l.var)))
        };
        let held = (1..nest.accesses.len()).map(copies).reduce(f64::min).unwrap_or(0.0);
        let spills = summary.accumulators + held + 1.0 - target.isa.vector_registers() as f64;
        let is_rolled = |each: &&Loop| matches!(each.kind, LoopKind::Serial | LoopKind::Parallel);
        let mut rolled = footprints.loops.iter().filter(is_rolled);
        let second_trips = rolled.nth(1).map_or(1.0, |each| each.extent as f64);
        let terms = summary.tile_reduction * summary.stores_per_output;
        self.push([
            nest.arithmetic,
            summary.lanes / target.isa.lanes() as f64,
            summary.accumulators,
            spills,
            held,
            summary.loads_per_operation,
            summary.body,
            summary.body * nest.arithmetic,
            iterations(unrolled().filter(|each| each.reduces)),
            summary.inner_trips,
            summary.inner_trips * summary.body,
            second_trips,
            tile.iter().filter(is_rolled).count() as f64,
            summary.tile_reduction,
            summary.tile_reduction * summary.accumulators,
            summary.stores_per_output,
            f64::from(tile.iter().any(|each| each.kind == LoopKind::Vector && each.reduces)),
            summary.parts.shuffles,
            summary.parts.stores,
            summary.waste,
            nest.skipped,
            summary.waste * (1.0 - nest.skipped),
            details.epilogue,
            details.epilogue / terms,
            details.epilogue_reads as f64 / terms,
            details.guards as f64,
            details.padded_reads as f64,
            details.dot_terms as f64,
            f64::from(details.is_in_scratch),
            f64::from(details.is_streamed),
            nest.accesses.len() as f64,
        ]);
    }

    /// What moves into each cache, and how full the loops around the tile leave the nearest two.
    fn push_traffic(&mut self, analysis: &NestAnalysis, outline: &Outline, target: &Target) {
        let (NestAnalysis { nest, summary, footprints }, caches) = (analysis, target.caches);
        let (parts, depths) = (summary.parts, footprints.loops.len());
        let bytes = |depth: usize| footprints.at(depth).iter().map(|it| it.bytes).sum::<f64>();
        let busy = target.threads as f64 * summary.balance;
        self.push([
            f64::from(target.cold),
            summary.cycles * busy / summary.operations / nest.arithmetic,
            parts.compute / summary.cycles,
            parts.memory / summary.cycles,
            parts.starts / summary.cycles,
            parts.cold / summary.cycles,
            summary.l1_bytes / summary.operations,
            summary.l2_bytes / summary.operations,
            footprints.reloads(caches.l2 * 4) / summary.operations,
            footprints.reloads(caches.l3) / summary.operations,
            bytes(depths) / caches.l2 as f64,
            bytes(depths - shared_loops(nest, outline)) / caches.l2 as f64,
            (depths - footprints.tile_depth) as f64,
        ]);
        self.push::<LOOPS_AROUND_THE_TILE>(std::array::from_fn(|around| {
            bytes(depths.min(footprints.tile_depth + around)) / caches.l1 as f64
        }));
    }

    /// How the work is divided, and how much data more than one core touches.
    fn push_threads(&mut self, analysis: &NestAnalysis, target: &Target) {
        let (NestAnalysis { summary, footprints, .. }, threads) = (analysis, target.threads as f64);
        let all: f64 = footprints.at(footprints.loops.len()).iter().map(|it| it.bytes).sum();
        let own = Vec::from_iter(footprints.per_thread(target.threads));
        let fetched = own.iter().map(|it| it.bytes).sum::<f64>() * threads.min(summary.work_items);
        self.push([
            threads,
            summary.work_items / threads,
            summary.balance,
            summary.cycles / summary.work_items,
            (fetched - all).max(0.0) / summary.operations,
            // Short runs of the output put lines of different cores side by side.
            own.first().map_or(0.0, |output| output.bytes / output.runs),
        ]);
    }
}

/// The most outer loops that the nest has in common with another, counting those that repeat.
fn shared_loops(nest: &Nest, outline: &Outline) -> usize {
    let others = outline.nests.iter().filter(|other| !std::ptr::eq(*other, nest));
    let with = |other: &Nest| {
        let same = nest.loops.iter().zip(&other.loops).take_while(|(a, b)| a == b);
        same.filter(|(each, _)| each.extent > 1).count()
    };
    others.map(with).max().unwrap_or(0)
}

fn of_operand(
    at: usize,
    NestAnalysis { nest, summary, footprints }: &NestAnalysis,
    outline: &Outline,
    target: &Target,
) -> [f64; PER_OPERAND] {
    let (access, loops, caches) = (&nest.accesses[at], &footprints.loops, target.caches);
    let is_rolled = |each: &Loop| matches!(each.kind, LoopKind::Serial | LoopKind::Parallel);
    let unrolled_depth = loops.iter().take_while(|each| !is_rolled(each)).count();
    let [step, tile, all] =
        [unrolled_depth, footprints.tile_depth, loops.len()].map(|depth| footprints.at(depth)[at]);
    let stride = |each: &Loop| usual_stride(&access.offset, each.var) * access.bytes as f64;
    let first_stride = |from: usize| loops[from..].iter().map(stride).find(|&it| it > 0.0);
    let is_in_scratch = outline
        .nests
        .iter()
        .any(|writer| writer.details.is_in_scratch && writer.accesses[0].tensor == access.tensor);
    let reusing =
        (footprints.tile_depth..loops.len()).find(|&it| !access.offset.uses(loops[it].var));
    let between_uses = |depth| footprints.at(depth).iter().map(|it| it.bytes).sum::<f64>();
    let prefetching = loops.iter().position(|each| Some(each.var) == access.prefetch);
    let loaded = |cache| footprints.traffic(cache).nth(at).unwrap_or(0.0);
    let divisions = access.offset.terms().iter().filter(|(atom, _)| !matches!(atom, Atom::Var(_)));
    let outermost = nest.loops.first().filter(|each| each.kind == LoopKind::Parallel);
    [
        f64::from(LaneAccess::of(access, nest) as u8),
        f64::from(crosses_cache_lines(access, nest)),
        f64::from(access.constant) + 2.0 * f64::from(is_in_scratch),
        access.bytes as f64,
        divisions.count() as f64,
        step.runs,
        first_stride(unrolled_depth).unwrap_or(0.0),
        first_stride(footprints.tile_depth).unwrap_or(0.0),
        tile.bytes / caches.l1 as f64,
        tile.bytes / tile.runs,
        tile.elements * access.bytes as f64 / tile.bytes,
        tile.occupied / caches.l1 as f64,
        all.bytes / caches.l2 as f64,
        all.bytes / summary.cycles,
        loaded(caches.l1) / summary.operations,
        loaded(caches.l2) / all.bytes,
        footprints.streams(caches.l2).nth(at).unwrap_or(0.0) / summary.operations,
        reusing.map_or(0.0, |depth| between_uses(depth) / caches.l1 as f64),
        prefetching.map_or(0.0, |depth| footprints.at(depth)[at].bytes),
        outermost.map_or(-1.0, |each| f64::from(access.offset.uses(each.var))),
    ]
}
