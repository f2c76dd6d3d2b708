//! Turns an outline into the fixed-length feature vector that learned cost models read.
//!
//! The vector has, in order: totals over all nests and facts about the machine; the summary of the
//! heaviest nest; that nest's operands; its loops from the innermost outwards (AutoTVM's flattened
//! representation); and their context relations. GPUs have their own features, in `gpu.rs`.
//!
//! Trees only compare a feature with thresholds, so magnitudes need no logarithm and categories
//! need only distinct numbers. Sizes that matter relative to a cache are given as fractions of that
//! cache, so that what is learned on one machine carries over to another.
//!
//! To add a feature, push it in one of the `push_` methods, and raise its section's count below.
//! Shipped trees that read these features must then be refitted with `bench/learn`.

use std::ops::Range;

use tunesmith_ir::outline::{LoopKind, Nest, Outline};
use tunesmith_ir::{Caches, Target};

use crate::analysis::{NestAnalysis, OPERANDS, analyse, operands};
use crate::footprint::{Footprints, iterations};
use crate::nest_features::NestFeatures;
use crate::relation::{self, LoopContext, relations};
use crate::stride::usual_stride;
use crate::summary::{LaneAccess, Summary};
use crate::{gpu, handover, reuse};

/// The number of innermost loops that get their own features. Outer loops affect only aggregate
/// features, such as cache traffic.
const LOOPS: usize = 8;
/// The number of nests, besides the heaviest, that get their own features.
const LIGHT_NESTS: usize = 2;

const LIGHT_NEST_FEATURES: usize = 8;
const TOTAL_FEATURES: usize = 7 + 11 + LIGHT_NESTS * LIGHT_NEST_FEATURES;
const SUMMARY_FEATURES: usize = 15 + 12 + 4 + 6 + 7 * OPERANDS;
const OPERAND_FEATURES: usize = 5;
const LOOP_FEATURES: usize = 4 + 3 * OPERANDS;

const LOOPS_START: usize = TOTAL_FEATURES + SUMMARY_FEATURES + OPERANDS * OPERAND_FEATURES;
const RELATIONS_START: usize = LOOPS_START + LOOPS * LOOP_FEATURES;

/// The subset of the features and knobs that a learner gets as input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Representation {
    /// Only the features of each loop, as in AutoTVM.
    Flattened,
    /// Only AutoTVM's context relation features.
    Relation,
    /// Only the quantities from our own analysis, such as cache traffic and working sets.
    Derived,
    /// The derived quantities, the features of each loop, and the knobs.
    Local,
    /// Everything but the knobs, whose meaning differs from task to task.
    Global,
}

impl Representation {
    pub fn describe(self, features: &Features, config: &[u16]) -> Box<[f32]> {
        let knobs = if self == Self::Local { config } else { &[] };
        let values = features.values[self.range()].iter().copied();
        values.chain(knobs.iter().map(|&knob| f32::from(knob))).collect()
    }

    fn range(self) -> Range<usize> {
        match self {
            Self::Flattened => LOOPS_START..RELATIONS_START,
            Self::Relation => RELATIONS_START..Features::COUNT,
            Self::Derived => 0..LOOPS_START,
            Self::Local => 0..RELATIONS_START,
            Self::Global => 0..Features::COUNT,
        }
    }
}

/// What a cost model knows about a scheduled operator.
#[derive(Clone, Debug)]
pub struct Features {
    /// The feature vector, whose length is always [`Features::COUNT`].
    pub values: Vec<f32>,
    /// The nests' run time by the rule of thumb, an analytical model. It is always positive.
    pub cycles: f64,
    /// Each nest's own features. There are none on a GPU.
    pub nests: Vec<NestFeatures>,
    pub(crate) demand: Demand,
}

/// What a schedule asks of its busiest core, over all nests.
#[derive(Clone, Debug, Default)]
pub(crate) struct Demand {
    /// The cycles that it would take with all data in L1.
    pub compute: f64,
    /// The cycles that it loses between kernels, which no nest accounts for.
    pub handover: f64,
    /// The bytes that come into L1, L2 and L3.
    pub bytes: [f64; 3],
    /// The runs of memory that come into L1 and L2.
    pub streams: [f64; 2],
}

impl Demand {
    fn of(nests: &[NestAnalysis], outline: &Outline, target: &Target) -> Self {
        let (mut this, Caches { l1, l2, l3 }) = (Self::default(), target.caches);
        for NestAnalysis { summary, footprints, .. } in nests {
            let busy = target.threads as f64 * summary.balance;
            let bytes = [summary.l1_bytes, summary.l2_bytes, footprints.reloads(l3)];
            let streams = [l1, l2].map(|cache| footprints.streams(cache).sum::<f64>());
            let totals = this.bytes.iter_mut().chain(&mut this.streams);
            totals.zip(bytes.into_iter().chain(streams)).for_each(|(all, own)| *all += own / busy);
            this.compute += summary.parts.compute;
        }
        Self { handover: handover::cycles(outline, target), ..this }
    }
}

/// The run time by the rule of thumb, without the cost of building the feature vector.
pub fn cycles(outline: &Outline, target: &Target) -> f64 {
    match target.isa.gpu() {
        Some(limits) => {
            let (cycles, _) = gpu::features(outline, limits, target);
            cycles
        }
        None => {
            let nests = analyse(outline, target).map(|analysis| analysis.summary.cycles);
            nests.sum::<f64>().max(1.0) + handover::cycles(outline, target)
        }
    }
}

impl Features {
    pub const COUNT: usize = RELATIONS_START + OPERANDS * relation::PER_OPERAND;

    pub fn new(outline: &Outline, target: &Target) -> Self {
        if let Some(limits) = target.isa.gpu() {
            let (cycles, values) = gpu::features(outline, limits, target);
            let padded = values.into_iter().map(|value| value as f32).chain(std::iter::repeat(0.0));
            let (values, (nests, demand)) =
                (padded.take(Self::COUNT).collect(), Default::default());
            return Self { values, cycles, nests, demand };
        }
        let mut nests: Vec<_> = analyse(outline, target).collect();
        let cycles = nests.iter().map(|analysis| analysis.summary.cycles).sum::<f64>().max(1.0);
        let of_nests = NestFeatures::of_all(&nests, outline, target);
        nests.sort_by(|a, b| b.nest.useful_iterations.total_cmp(&a.nest.useful_iterations));
        let (values, demand) =
            (Vec::with_capacity(Self::COUNT), Demand::of(&nests, outline, target));
        let mut features = Self { values, cycles, nests: of_nests, demand };
        features.push_totals(&mut nests, target);
        if let Some(heaviest @ NestAnalysis { nest, summary, footprints }) = nests.first() {
            let operands = operands(nest);
            features.push_summary(summary);
            features.push_shares(heaviest, target);
            features.push_shape(nest, operands);
            features.push_working_sets(heaviest, &target.caches);
            features.push_fetches(heaviest, operands, target);
            features.push_operands(nest, operands, footprints, target);
            features.push_loops(nest, operands, footprints);
            features.push_relations(operands, footprints);
        }
        features.values.resize(Self::COUNT, 0.0);
        features
    }

    /// Pushes totals over all nests, facts about the machine, and features of the lighter nests.
    /// The heaviest nest must come first in `nests`.
    fn push_totals(&mut self, nests: &mut [NestAnalysis], target: &Target) {
        let sum_from = |first: usize, part: fn(&Summary) -> f64| -> f64 {
            nests.iter().skip(first).map(|analysis| part(&analysis.summary)).sum()
        };
        let (cycles, Caches { l1, l2, l3 }) = (self.cycles, target.caches);
        let light_cycles = sum_from(1, |nest| nest.cycles);
        self.push([
            cycles,
            nests.len() as f64,
            sum_from(0, |nest| nest.l1_bytes),
            sum_from(0, |nest| nest.l2_bytes),
            sum_from(1, |nest| nest.iterations),
            sum_from(1, |nest| nest.operations),
            light_cycles,
        ]);
        // Find the outer loops that all nests share, and the data that one iteration of them
        // touches.
        let shared = nests.iter().map(|analysis| shared_loops(analysis.nest, nests[0].nest)).min();
        let block = nests.iter().flat_map(|NestAnalysis { footprints, .. }| {
            footprints.at(footprints.loops.len().saturating_sub(shared.unwrap_or(0)))
        });
        self.push([
            target.isa.lanes() as f64,
            target.threads as f64,
            f64::from(target.cold),
            l1 as f64,
            l2 as f64,
            l3 as f64,
            light_cycles / cycles,
            sum_from(0, |nest| nest.parts.compute) / cycles,
            sum_from(0, |nest| nest.l2_bytes) / cycles,
            nests.first().map_or(0.0, |first| iterations(&first.nest.loops[..shared.unwrap_or(0)])),
            block.map(|footprint| footprint.bytes).sum::<f64>() / l2 as f64,
        ]);
        if let [heaviest, light @ ..] = nests {
            light.sort_by(|a, b| b.summary.cycles.total_cmp(&a.summary.cycles));
            for NestAnalysis { nest, summary, .. } in light.iter().take(LIGHT_NESTS) {
                self.push::<LIGHT_NEST_FEATURES>([
                    summary.cycles / cycles,
                    summary.parts.compute / summary.cycles,
                    summary.parts.shuffles,
                    summary.lanes / target.isa.lanes() as f64,
                    summary.accumulators,
                    summary.inner_trips,
                    summary.waste,
                    iterations(&nest.loops[..shared_loops(nest, heaviest.nest)]),
                ]);
            }
        }
        self.values.resize(TOTAL_FEATURES, 0.0);
    }

    /// Pushes a breakdown of the run time, as ratios that do not depend on the size of the task.
    fn push_shares(&mut self, NestAnalysis { nest, summary, .. }: &NestAnalysis, target: &Target) {
        let Summary { parts, cycles, operations, .. } = *summary;
        self.push([
            parts.compute / cycles,
            parts.memory / cycles,
            parts.starts / cycles,
            parts.cold / cycles,
            parts.shuffles,
            parts.stores,
            summary.l1_bytes / operations,
            summary.l2_bytes / operations,
            summary.accumulators / target.isa.vector_registers() as f64,
            summary.work_items / target.threads as f64,
            nest.skipped,
            nest.arithmetic,
        ]);
    }

    /// Pushes the sizes of the nest seen as a batched matrix product, so that a model can tell
    /// shapes apart.
    fn push_shape(&mut self, nest: &Nest, [_, left, right]: [Option<usize>; OPERANDS]) {
        let uses = |at: Option<usize>, var| at.is_some_and(|at| nest.accesses[at].offset.uses(var));
        // The batch size, the rows, the columns and the length of the reduction.
        let mut sizes = [1.0; 4];
        for each in &nest.loops {
            let role = match (each.reduces, uses(left, each.var), uses(right, each.var)) {
                (true, ..) => 3,
                (_, true, true) => 0,
                (_, _, false) => 1,
                _ => 2,
            };
            sizes[role] *= each.extent as f64;
        }
        self.push(sizes);
    }

    /// Fills the caches with the working sets, smallest first, as if none overlapped. Pushes how
    /// many pass L1 and L2, and how full each level gets.
    fn push_working_sets(&mut self, heaviest: &NestAnalysis, &Caches { l1, l2, l3 }: &Caches) {
        let sets = reuse::sorted_working_sets(heaviest.nest, &heaviest.footprints);
        let capacities = [l1 as f64, l2 as f64, l3 as f64, f64::INFINITY];
        let (mut used, mut counts) = ([0.0; 4], [0.0; 4]);
        for set in sets {
            let fits = |bytes: f64, level: usize| used[level] + bytes <= capacities[level];
            let level = (0..4).find(|&level| fits(set.least, level)).unwrap_or(3);
            used[level] += if fits(set.most, level) { set.most } else { set.least };
            counts[level] += 1.0;
        }
        self.push([counts[1..].iter().sum(), counts[2..].iter().sum()]);
        self.push::<4>(std::array::from_fn(|at| used[at] / [l1, l2, l3, l3][at] as f64));
    }

    /// Pushes, for each operand, its footprints, how often the caches reload it, and how much of it
    /// is prefetched.
    fn push_fetches(
        &mut self,
        NestAnalysis { nest, summary, footprints }: &NestAnalysis,
        operands: [Option<usize>; OPERANDS],
        target: &Target,
    ) {
        let (Caches { l1, l2, .. }, all) = (target.caches, footprints.at(footprints.loops.len()));
        for operand in operands {
            self.push::<7>(operand.map_or_else(Default::default, |at| {
                let (access, tile) = (&nest.accesses[at], footprints.at(footprints.tile_depth)[at]);
                let prefetch_depth =
                    footprints.loops.iter().position(|l| Some(l.var) == access.prefetch);
                let times_loaded =
                    |cache| footprints.traffic(cache).nth(at).unwrap_or(0.0) / all[at].bytes;
                [
                    tile.bytes / l1 as f64,
                    tile.bytes / tile.runs,
                    all[at].bytes / l2 as f64,
                    if access.constant { all[at].bytes / summary.cycles } else { 0.0 },
                    times_loaded(l1),
                    times_loaded(l2),
                    prefetch_depth.map_or(0.0, |depth| footprints.at(depth)[at].bytes),
                ]
            }));
        }
    }

    fn push<const N: usize>(&mut self, values: [f64; N]) {
        self.values.extend(values.map(|value| value as f32));
    }

    fn push_summary(&mut self, summary: &Summary) {
        self.push([
            summary.iterations,
            summary.operations,
            summary.waste,
            summary.lanes,
            summary.accumulators,
            summary.loads_per_operation,
            summary.tile_reduction,
            summary.stores_per_output,
            summary.body,
            summary.inner_trips,
            summary.work_items,
            summary.balance,
            summary.l1_bytes,
            summary.l2_bytes,
            summary.cycles,
        ]);
    }

    fn push_operands(
        &mut self,
        nest: &Nest,
        operands: [Option<usize>; OPERANDS],
        footprints: &Footprints,
        target: &Target,
    ) {
        for operand in operands {
            self.push::<OPERAND_FEATURES>(operand.map_or_else(Default::default, |at| {
                let access = &nest.accesses[at];
                // The operand's stride in the innermost serial loop that moves it shows whether it
                // is streamed.
                let serial = footprints.loops.iter().filter(|l| l.kind == LoopKind::Serial);
                let mut strides = serial.map(|l| usual_stride(&access.offset, l.var));
                [
                    f64::from(LaneAccess::of(access, nest) as u8),
                    strides.find(|stride| *stride > 0.0).unwrap_or(0.0),
                    footprints.traffic(target.caches.l1).nth(at).unwrap_or(0.0),
                    footprints.traffic(target.caches.l2).nth(at).unwrap_or(0.0),
                    footprints
                        .per_thread(target.threads)
                        .nth(at)
                        .map_or(0.0, |footprint| footprint.bytes),
                ]
            }));
        }
    }

    fn push_loops(
        &mut self,
        nest: &Nest,
        operands: [Option<usize>; OPERANDS],
        footprints: &Footprints,
    ) {
        for (depth, each) in footprints.loops.iter().take(LOOPS).enumerate() {
            let (inside, outside) = footprints.loops.split_at(depth + 1);
            let inside = iterations(inside);
            let annotation = 8 * u8::from(each.reduces) + each.kind as u8;
            self.push([each.extent as f64, f64::from(annotation), inside, iterations(outside)]);
            for operand in operands {
                self.push(operand.map_or([0.0; 3], |at| {
                    let touched = footprints.at(depth + 1)[at].elements;
                    [touched, inside / touched, usual_stride(&nest.accesses[at].offset, each.var)]
                }));
            }
        }
        self.values.resize(RELATIONS_START, 0.0);
    }

    fn push_relations(&mut self, operands: [Option<usize>; OPERANDS], footprints: &Footprints) {
        let all = iterations(&footprints.loops);
        for operand in operands {
            let mut inside = 1.0;
            let contexts = footprints.loops.iter().enumerate().filter_map(|(depth, each)| {
                let touched = footprints.at(depth + 1)[operand?].elements;
                inside *= each.extent as f64;
                Some(LoopContext { touched, reuse: inside / touched, outside: all / inside })
            });
            self.values.extend(relations(contexts).as_flattened());
        }
    }
}

/// How many of the outermost loops two nests have in common.
fn shared_loops(a: &Nest, b: &Nest) -> usize {
    a.loops.iter().zip(&b.loops).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests;
