//! The rule of thumb for a GPU. A kernel takes as long as its scarcest resource needs: the issue
//! slots, the path to shared memory, the cache's bandwidth, or the latency of one block.

use tunesmith_ir::outline::{Loop, LoopKind, Nest, Outline};
use tunesmith_ir::{Gpu, Index, Target};

use crate::stride::usual_stride;

const BANKS: usize = 32;
const SECTOR: f64 = 8.0;
const LINE: i64 = 32;
/// A CPU's prefetcher follows a stretch of this many elements, and its first cache keeps so many bytes.
const LONG_RUN: f64 = 256.0;
const SMALL_BYTES: f64 = 16384.0;
const SCHEDULERS: f64 = 4.0;
const REGISTER_FILE: f64 = 65536.0;
const MOST_REGISTERS: f64 = 255.0;
const MOST_WARPS: f64 = 64.0;
const MOST_BLOCKS: f64 = 32.0;

/// The most elements that one aligned access moves along these loops, the innermost last.
pub fn access_width(offset: &Index, loops: &[Loop]) -> i64 {
    let fits = |&width: &i64| {
        let (mut rest, mut covered) = (offset.clone(), 1);
        for each in loops.iter().rev() {
            if offset.stride(each.var) != Some(covered) {
                return false;
            }
            rest.add_scaled(&each.var.into(), -covered);
            covered *= each.extent;
            if covered >= width {
                break;
            }
        }
        covered % width == 0 && rest.step() % width == 0 && rest.constant() % width == 0
    };
    [Gpu::WIDEST, 2].into_iter().find(fits).unwrap_or(1)
}

fn count<'a>(loops: impl IntoIterator<Item = &'a Loop>) -> f64 {
    loops.into_iter().map(|each| each.extent as f64).product()
}

/// What one kernel asks of the device. Counts are for a warp unless they say otherwise.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    pub blocks: f64,
    pub threads: f64,
    pub accumulators: f64,
    pub registers: f64,
    pub shared_bytes: f64,
    pub buffers: f64,
    /// The threads that share one output.
    pub summers: f64,
    /// Iterations of the serial loops, and the terms written out in each.
    pub trips: f64,
    pub unrolled: f64,
    pub arithmetic: f64,
    /// Instructions that read shared memory, and the cycles for which they hold it.
    pub shared_loads: f64,
    pub shared_cycles: f64,
    /// Instructions that read device memory into registers, and the cache lines that they touch.
    pub loads: f64,
    pub load_lines: f64,
    /// Instructions that fetch into shared memory, the tests on those, and their cache lines.
    pub fetches: f64,
    pub fetch_tests: f64,
    pub fetch_lines: f64,
    /// The divisions in the addresses of one trip's loads and fetches.
    pub divisions: f64,
    pub stores: f64,
    pub store_lines: f64,
    /// What a block reads past the first cache, and the weights that the whole kernel reads.
    pub block_bytes: f64,
    pub weight_bytes: f64,
    /// The part of a block's bytes that comes in short stretches.
    pub scattered_bytes: f64,
    /// The outputs that lie side by side in a thread's tile, which a CPU puts in one vector.
    pub lanes: f64,
}

/// One access as a thread makes it in a trip.
struct Pattern {
    instructions: f64,
    width: i64,
    /// Where each thread of the first warp starts.
    starts: Vec<i64>,
}

impl Pattern {
    fn new(offset: &Index, nest: &Nest, variables: usize, warp: i64) -> Self {
        let is_written_out =
            |each: &Loop| matches!(each.kind, LoopKind::Unrolled | LoopKind::Virtual);
        let unrolled = by_stride(offset, nest, is_written_out);
        let threads: Vec<_> =
            nest.loops.iter().filter(|each| each.kind == LoopKind::Thread).collect();
        let mut point = vec![0; variables];
        let start = |thread: i64| {
            threads.iter().rev().fold(thread, |rest, each| {
                point[each.var.0] = rest % each.extent;
                rest / each.extent
            });
            offset.eval(&point)
        };
        let mut starts: Vec<_> = (0..warp.min(count(threads.clone()) as i64)).map(start).collect();
        starts.sort_unstable();
        starts.dedup();
        let width = access_width(offset, &unrolled);
        Self { instructions: count(&unrolled) / width as f64, width, starts }
    }

    fn lines(&self) -> f64 {
        let lines = self.starts.chunk_by(|a, b| a.div_euclid(LINE) == b.div_euclid(LINE)).count();
        self.instructions * (lines as f64).max(self.width as f64 / 2.0)
    }

    fn bank_cycles(&self) -> f64 {
        let mut banks = [0; BANKS];
        self.starts.iter().for_each(|start| banks[start.rem_euclid(BANKS as i64) as usize] += 1);
        self.instructions
            * f64::from(banks.into_iter().max().unwrap_or(1)).max(self.width as f64 / 2.0)
    }
}

/// The wanted loops that move the offset, the one with the shortest step last.
fn by_stride(offset: &Index, nest: &Nest, wanted: impl Fn(&Loop) -> bool) -> Vec<Loop> {
    let mut loops: Vec<_> =
        nest.loops.iter().copied().filter(|l| wanted(l) && offset.uses(l.var)).collect();
    loops.sort_by_cached_key(|each| -(usual_stride(offset, each.var) as i64));
    loops
}

/// How many elements lie side by side under these loops, which are sorted by their steps.
fn run(offset: &Index, loops: &[Loop]) -> f64 {
    let extend = |run: f64, each: &Loop| match usual_stride(offset, each.var) {
        stride if stride <= run => run.max(stride * each.extent as f64),
        _ => run,
    };
    loops.iter().rev().fold(1.0, extend)
}

impl Demand {
    pub fn new(nest: &Nest, variables: usize, gpu: Gpu) -> Self {
        let of_kind = |kind| nest.loops.iter().filter(move |each| each.kind == kind);
        let written_out = || of_kind(LoopKind::Unrolled).chain(of_kind(LoopKind::Virtual));
        let pattern = |offset| Pattern::new(offset, nest, variables, gpu.warp.into());
        let (output, staging) = (&nest.accesses[0].offset, &nest.staging);
        let rounds = count(of_kind(LoopKind::Serial).filter(|each| !each.reduces));
        let (trips, unrolled) = (count(of_kind(LoopKind::Serial)), count(written_out()));
        let (threads, store) = (count(of_kind(LoopKind::Thread)), pattern(output));
        let summers = count(of_kind(LoopKind::Thread).filter(|each| each.reduces));
        let accumulators = count(written_out().filter(|each| !each.reduces));
        let mut demand = Self {
            blocks: count(of_kind(LoopKind::Block)),
            threads,
            accumulators,
            registers: accumulators + 24.0,
            shared_bytes: staging.bytes as f64,
            buffers: if staging.tiles.is_empty() { 0.0 } else { staging.buffers as f64 },
            summers,
            trips,
            unrolled,
            arithmetic: trips * unrolled * nest.arithmetic,
            stores: rounds * (store.instructions / summers).ceil(),
            store_lines: rounds * store.lines() / summers,
            lanes: run(output, &by_stride(output, nest, |each| each.kind == LoopKind::Unrolled)),
            ..Self::default()
        };
        for (at, access) in nest.accesses.iter().enumerate().skip(1) {
            let elements = access.shape.iter().product::<i64>() as f64;
            demand.weight_bytes += if access.constant { 4.0 * elements } else { 0.0 };
            let is_divided = |term: &&(tunesmith_ir::Atom, i64)| {
                let is_serial = |var| of_kind(LoopKind::Serial).any(|each| each.var == var);
                !matches!(term.0, tunesmith_ir::Atom::Var(_))
                    && term.0.any_var(&mut |var| is_serial(var))
            };
            let divided: Vec<_> = access.offset.terms().iter().filter(is_divided).collect();
            let is_each_own = divided.iter().any(|term| {
                term.0.any_var(&mut |var| {
                    nest.loops.iter().any(|l| l.var == var && l.kind != LoopKind::Serial)
                })
            });
            let (read, instructions) = match staging.tiles.iter().find(|tile| tile.access == at) {
                Some(tile) => {
                    let (read, steps) = (pattern(&tile.offset), rounds * staging.steps as f64);
                    let (width, run) = (tile.width as f64, tile.run as f64);
                    let fetches = (tile.elements as f64 / width / threads).ceil();
                    let at_once = width * threads.min(gpu.warp.into());
                    demand.shared_loads += trips * read.instructions;
                    demand.shared_cycles += trips * read.bank_cycles();
                    demand.fetches += steps * fetches;
                    demand.fetch_tests += steps * fetches * tile.tests as f64;
                    demand.fetch_lines +=
                        steps * fetches * (at_once / run.min(LINE as f64)).max(1.0);
                    demand.block_bytes +=
                        4.0 * steps * tile.elements as f64 * (SECTOR / run).max(1.0);
                    demand.registers +=
                        fetches * if gpu.copies_in_background() { 3.0 } else { 3.0 + width };
                    (read, fetches)
                }
                None => {
                    let read = pattern(&access.offset);
                    let inner =
                        by_stride(&access.offset, nest, |each| each.kind != LoopKind::Block);
                    let run = run(&access.offset, &inner);
                    let bytes = 4.0 * (count(&inner) * (SECTOR / run).max(1.0)).min(elements);
                    demand.scattered_bytes +=
                        if run < LONG_RUN && bytes > SMALL_BYTES { bytes } else { 0.0 };
                    demand.loads += trips * read.instructions;
                    demand.load_lines += trips * read.lines();
                    demand.block_bytes += bytes;
                    // The compiler moves loads up, and keeps what overlapping windows read again.
                    let loaded = read.instructions * read.width as f64;
                    demand.registers +=
                        read.instructions.min(32.0) + (loaded - 64.0).max(0.0) / 4.0;
                    let instructions = read.instructions;
                    (read, instructions)
                }
            };
            demand.divisions += divided.len() as f64 * if is_each_own { instructions } else { 1.0 };
            let outputs = count(written_out().filter(|l| !l.reduces && access.offset.uses(l.var)));
            demand.registers +=
                (read.instructions * read.width as f64).min(outputs * Gpu::WIDEST as f64);
        }
        demand
    }

    pub fn values(&self) -> [f64; 24] {
        [
            self.blocks,
            self.threads,
            self.accumulators,
            self.registers,
            self.shared_bytes,
            self.buffers,
            self.summers,
            self.trips,
            self.unrolled,
            self.arithmetic,
            self.shared_loads,
            self.shared_cycles,
            self.loads,
            self.load_lines,
            self.fetches,
            self.fetch_tests,
            self.fetch_lines,
            self.divisions,
            self.stores,
            self.store_lines,
            self.block_bytes,
            self.weight_bytes,
            self.scattered_bytes,
            self.lanes,
        ]
    }

    /// The cycles that each resource needs, and last the kernel's.
    pub fn cycles(&self, gpu: Gpu, target: &Target) -> [f64; 6] {
        if gpu.warp == 1 {
            return [self.cycles_on_a_cpu(gpu); 6];
        }
        let warps = (self.threads / f64::from(gpu.warp)).ceil();
        let allowed = MOST_REGISTERS.min(REGISTER_FILE / (warps * f64::from(gpu.warp)));
        let limits = [
            REGISTER_FILE / (self.registers.min(allowed) * warps * f64::from(gpu.warp)),
            target.caches.l1 as f64 / (self.shared_bytes + 1024.0),
            MOST_WARPS / warps,
        ];
        let resident = limits.into_iter().fold(MOST_BLOCKS, f64::min).floor().max(1.0);
        let turns = (self.blocks / f64::from(gpu.units)).ceil();
        let waves = (turns / resident).ceil();

        let meeting =
            if self.summers > 1.0 { 2.5 * self.accumulators + self.summers.min(32.0) } else { 0.0 };
        let instructions = self.arithmetic
            + self.shared_loads
            + 3.0 * self.loads
            + 4.0 * self.fetches
            + 1.5 * self.fetch_tests
            + self.trips * (12.0 + 4.0 * self.divisions)
            + 12.0 * self.stores
            + 3.0 * self.accumulators
            + meeting
            + 50.0;
        let issue = (turns * warps / SCHEDULERS).ceil() * instructions * 1.15;
        let memory = turns
            * warps
            * (self.shared_cycles
                + self.load_lines
                + 2.0 * self.fetch_lines
                + self.store_lines
                + meeting);
        let traffic =
            self.block_bytes * (turns / 48.0).max(self.blocks / (20.0 * f64::from(gpu.units)));
        let traffic = traffic.max(self.weight_bytes / (11.0 * f64::from(gpu.units)));
        let waits = match self.buffers {
            0.0 | 1.0 => self.trips,
            _ if self.loads > 0.0 => self.trips,
            buffers => 1.0 + 0.6 * (self.trips - 1.0) / (buffers - 1.0),
        };
        let latency =
            waves * (600.0 * waits + 1.5 * instructions + 20.0 * meeting.min(20.0) + 500.0);
        let start = turns * 30.0;
        let parts = [issue, memory, traffic, latency, start];
        let spilling = 1.0 + 8.0 * (self.registers / allowed - 0.8).max(0.0);
        let all = 2000.0
            + spilling * parts.iter().map(|part| part.powi(3)).sum::<f64>().cbrt()
            + 0.5 * self.arithmetic / self.trips;
        [issue, memory, traffic, latency, start, all]
    }

    /// A thread's tile is a CPU's register tile, and shared memory is only one more copy.
    fn cycles_on_a_cpu(&self, gpu: Gpu) -> f64 {
        let lanes =
            [16.0, 8.0, 4.0].into_iter().find(|lanes| self.lanes % lanes == 0.0).unwrap_or(1.0);
        let vectors = self.accumulators / lanes;
        let spilling =
            (vectors / 24.0).max(1.0).powi(2) * if self.shared_bytes > 0.0 { 3.0 } else { 1.0 };
        let operands = self.trips * self.unrolled / self.accumulators
            * (self.lanes / lanes + self.accumulators / self.lanes);
        let terms = self.arithmetic / lanes * (4.0 / vectors).max(0.5) + 0.3 * operands;
        let thread = spilling * (terms + self.trips * (1.0 + 4.0 * self.divisions))
            + 2.0 * self.stores
            + 10.0;
        let block =
            self.threads * (thread + self.scattered_bytes / 16.0) + self.block_bytes / 16.0 + 100.0;
        // The driver's compiler takes seconds over a long body.
        let length = self.arithmetic / self.trips;
        20_000.0
            + (self.blocks / f64::from(gpu.units)).ceil() * block * (1.0 + length / 4000.0)
            + 40.0 * length
    }
}

/// The outline's cycles, and its features: totals, and then the slowest kernel's figures.
pub fn features(outline: &Outline, gpu: Gpu, target: &Target) -> (f64, Vec<f64>) {
    let rate = |nest| {
        let demand = Demand::new(nest, outline.ranges.len(), gpu);
        (demand.cycles(gpu, target), demand)
    };
    let kernels: Vec<_> = outline.nests.iter().map(rate).collect();
    let cycles = kernels.iter().map(|kernel| kernel.0[5]).sum::<f64>().max(1.0);
    let mut values = vec![cycles, kernels.len() as f64];
    if let Some((parts, demand)) = kernels.iter().max_by(|a, b| a.0[5].total_cmp(&b.0[5])) {
        values.extend(parts.iter().copied().chain(demand.values()));
    }
    (cycles, values)
}
