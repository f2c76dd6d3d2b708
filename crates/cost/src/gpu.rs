//! The rule of thumb for a GPU: an analytical cost model. A kernel takes about as long as its
//! bottleneck, which is instruction issue, shared memory, cache bandwidth, or one block's latency.

use tunesmith_ir::outline::{Loop, LoopKind, Nest, Outline};
use tunesmith_ir::{Atom, Gpu, Index, Target};

use crate::footprint::iterations;
use crate::stride::usual_stride;

/// The number of banks of shared memory.
const BANKS: usize = 32;
/// A memory transaction moves a 32-byte sector of a 128-byte cache line.
const SECTOR_ELEMENTS: f64 = 8.0;
const LINE_ELEMENTS: i64 = 32;
/// When the device is a CPU, its prefetcher follows contiguous runs of this many elements.
const LONG_RUN: f64 = 256.0;
/// When the device is a CPU, this much data stays in its L1 cache.
const SMALL_BYTES: f64 = 16384.0;
/// The number of warp schedulers in a compute unit.
const SCHEDULERS: f64 = 4.0;
/// The number of registers in a compute unit.
const REGISTER_FILE: f64 = 65536.0;
/// The most registers that a thread may have.
const MAX_REGISTERS: f64 = 255.0;
/// The most warps that can be resident on a compute unit.
const MAX_WARPS: f64 = 64.0;
/// The most blocks that can be resident on a compute unit.
const MAX_BLOCKS: f64 = 32.0;

/// The cycles to launch a kernel, on a GPU and on a CPU that is used as a device.
const LAUNCH_CYCLES: f64 = 2000.0;
const LAUNCH_CYCLES_ON_A_CPU: f64 = 30_000.0;
/// The cycles until a load arrives from device memory, and from shared memory.
const MEMORY_LATENCY: f64 = 600.0;
const SHARED_LATENCY: f64 = 30.0;

/// The widest aligned vector access, in elements, along these loops, which are listed innermost
/// last.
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

/// The resources that one kernel uses. Counts are per warp unless they say otherwise.
#[derive(Clone, Debug, Default)]
pub struct KernelUsage {
    pub blocks: f64,
    pub threads: f64,
    pub accumulators: f64,
    pub registers: f64,
    pub shared_bytes: f64,
    pub buffers: f64,
    /// The number of threads that split the reduction for one output.
    pub reducing_threads: f64,
    /// The number of iterations of the serial loops.
    pub trips: f64,
    /// The number of unrolled copies of the statement in each of those iterations.
    pub unrolled: f64,
    pub arithmetic: f64,
    /// The number of instructions that read shared memory.
    pub shared_loads: f64,
    /// The cycles for which those instructions occupy shared memory, with bank conflicts.
    pub shared_cycles: f64,
    /// The number of instructions that read device memory into registers.
    pub loads: f64,
    /// The cache lines that those loads touch.
    pub load_lines: f64,
    /// The number of instructions that copy device memory into shared memory.
    pub fetches: f64,
    /// The bounds checks on those copies.
    pub fetch_tests: f64,
    /// The cache lines that those copies touch.
    pub fetch_lines: f64,
    /// The divisions in the addresses of one trip's loads and fetches.
    pub divisions: f64,
    pub stores: f64,
    pub store_lines: f64,
    /// The bytes that one block reads from beyond L1.
    pub block_bytes: f64,
    /// The bytes of weights that the whole kernel reads.
    pub weight_bytes: f64,
    /// The part of `block_bytes` that is read in short runs.
    pub scattered_bytes: f64,
    /// The number of contiguous outputs in a thread's tile, which a CPU device can vectorize.
    pub lanes: f64,
    /// Whether the stage is a producer in another's kernel, and so needs no launch.
    pub is_fused: bool,
    pub reduces: bool,
}

/// How a warp performs one access in one iteration of the serial loops.
struct WarpAccess {
    instructions: f64,
    width: i64,
    /// The distinct offsets at which the threads of the first warp start, in ascending order.
    starts: Vec<i64>,
}

impl WarpAccess {
    fn new(offset: &Index, nest: &Nest, variables: usize, warp: i64) -> Self {
        let is_unrolled = |each: &Loop| matches!(each.kind, LoopKind::Unrolled | LoopKind::Virtual);
        let unrolled = loops_by_stride(offset, nest, is_unrolled);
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
        let mut starts: Vec<_> =
            (0..warp.min(iterations(threads.clone()) as i64)).map(start).collect();
        starts.sort_unstable();
        starts.dedup();
        let width = access_width(offset, &unrolled);
        Self { instructions: iterations(&unrolled) / width as f64, width, starts }
    }

    fn lines(&self) -> f64 {
        let same_line =
            |a: &i64, b: &i64| a.div_euclid(LINE_ELEMENTS) == b.div_euclid(LINE_ELEMENTS);
        let lines = self.starts.chunk_by(same_line).count();
        self.instructions * (lines as f64).max(self.width as f64 / 2.0)
    }

    fn bank_cycles(&self) -> f64 {
        let mut banks = [0; BANKS];
        self.starts.iter().for_each(|start| banks[start.rem_euclid(BANKS as i64) as usize] += 1);
        self.instructions
            * f64::from(banks.into_iter().max().unwrap_or(1)).max(self.width as f64 / 2.0)
    }
}

/// The loops that pass `wanted` and that the offset depends on, by decreasing stride.
fn loops_by_stride(offset: &Index, nest: &Nest, wanted: impl Fn(&Loop) -> bool) -> Vec<Loop> {
    let mut loops: Vec<_> =
        nest.loops.iter().copied().filter(|l| wanted(l) && offset.uses(l.var)).collect();
    loops.sort_by_cached_key(|each| -(usual_stride(offset, each.var) as i64));
    loops
}

/// The number of contiguous elements that these loops cover. They must be sorted by decreasing
/// stride.
fn contiguous_run(offset: &Index, loops: &[Loop]) -> f64 {
    let extend = |run: f64, each: &Loop| match usual_stride(offset, each.var) {
        stride if stride <= run => run.max(stride * each.extent as f64),
        _ => run,
    };
    loops.iter().rev().fold(1.0, extend)
}

impl KernelUsage {
    pub fn new(nest: &Nest, outline: &Outline, gpu: Gpu) -> Self {
        let variables = outline.ranges.len();
        let is_in_shared = |tensor| {
            outline
                .nests
                .iter()
                .any(|it| it.details.is_in_scratch && it.accesses[0].tensor == tensor)
        };
        let of_kind = |kind| nest.loops.iter().filter(move |each| each.kind == kind);
        let unrolled_loops = || of_kind(LoopKind::Unrolled).chain(of_kind(LoopKind::Virtual));
        let warp_access = |offset| WarpAccess::new(offset, nest, variables, gpu.warp.into());
        let (output, staging) = (&nest.accesses[0].offset, &nest.staging);
        let rounds = iterations(of_kind(LoopKind::Serial).filter(|each| !each.reduces));
        let (trips, unrolled) =
            (iterations(of_kind(LoopKind::Serial)), iterations(unrolled_loops()));
        let (threads, store) = (iterations(of_kind(LoopKind::Thread)), warp_access(output));
        let reducing_threads = iterations(of_kind(LoopKind::Thread).filter(|each| each.reduces));
        let accumulators = iterations(unrolled_loops().filter(|each| !each.reduces));
        let mut usage = Self {
            blocks: iterations(of_kind(LoopKind::Block)),
            threads,
            accumulators,
            registers: accumulators + 24.0,
            shared_bytes: staging.bytes as f64,
            buffers: if staging.tiles.is_empty() { 0.0 } else { staging.buffers as f64 },
            reducing_threads,
            trips,
            unrolled,
            arithmetic: trips * unrolled * nest.arithmetic,
            stores: rounds * (store.instructions / reducing_threads).ceil(),
            store_lines: rounds * store.lines() / reducing_threads,
            lanes: contiguous_run(
                output,
                &loops_by_stride(output, nest, |each| each.kind == LoopKind::Unrolled),
            ),
            is_fused: nest.details.is_in_scratch,
            reduces: nest.loops.iter().any(|each| each.reduces),
            ..Self::default()
        };
        for (at, access) in nest.accesses.iter().enumerate().skip(1) {
            let elements = access.shape.iter().product::<i64>() as f64;
            usage.weight_bytes += if access.constant { 4.0 * elements } else { 0.0 };
            // A division that depends on a serial loop is redone on every trip. If it also depends
            // on another kind of loop, it is counted once for each load.
            let mut is_serial = |var| of_kind(LoopKind::Serial).any(|each| each.var == var);
            let mut is_not_serial =
                |var| nest.loops.iter().any(|l| l.var == var && l.kind != LoopKind::Serial);
            let atoms = access.offset.terms().iter().map(|(atom, _)| atom);
            let divided: Vec<_> = atoms
                .filter(|atom| !matches!(atom, Atom::Var(_)) && atom.any_var(&mut is_serial))
                .collect();
            let divides_per_load = divided.iter().any(|atom| atom.any_var(&mut is_not_serial));
            let (read, instructions) = match staging.tiles.iter().find(|tile| tile.access == at) {
                Some(tile) => {
                    let (read, steps) = (warp_access(&tile.offset), rounds * staging.steps as f64);
                    let (width, run) = (tile.width as f64, tile.run as f64);
                    let fetches = (tile.elements as f64 / width / threads).ceil();
                    let at_once = width * threads.min(gpu.warp.into());
                    usage.shared_loads += trips * read.instructions;
                    usage.shared_cycles += trips * read.bank_cycles();
                    usage.fetches += steps * fetches;
                    usage.fetch_tests += steps * fetches * tile.tests as f64;
                    usage.fetch_lines +=
                        steps * fetches * (at_once / run.min(LINE_ELEMENTS as f64)).max(1.0);
                    usage.block_bytes +=
                        4.0 * steps * tile.elements as f64 * (SECTOR_ELEMENTS / run).max(1.0);
                    usage.registers +=
                        fetches * if gpu.has_async_copy() { 3.0 } else { 3.0 + width };
                    (read, fetches)
                }
                None if is_in_shared(access.tensor) => {
                    let read = warp_access(&access.offset);
                    usage.shared_loads += trips * read.instructions;
                    usage.shared_cycles += trips * read.bank_cycles();
                    let instructions = read.instructions;
                    (read, instructions)
                }
                None => {
                    let read = warp_access(&access.offset);
                    let inner =
                        loops_by_stride(&access.offset, nest, |each| each.kind != LoopKind::Block);
                    let run = contiguous_run(&access.offset, &inner);
                    let bytes =
                        4.0 * (iterations(&inner) * (SECTOR_ELEMENTS / run).max(1.0)).min(elements);
                    usage.scattered_bytes +=
                        if run < LONG_RUN && bytes > SMALL_BYTES { bytes } else { 0.0 };
                    usage.loads += trips * read.instructions;
                    usage.load_lines += trips * read.lines();
                    usage.block_bytes += bytes;
                    // The driver's compiler hoists loads, and keeps the values that overlapping
                    // windows reuse, both of which take registers.
                    let loaded = read.instructions * read.width as f64;
                    usage.registers += read.instructions.min(32.0) + (loaded - 64.0).max(0.0) / 4.0;
                    let instructions = read.instructions;
                    (read, instructions)
                }
            };
            usage.divisions +=
                divided.len() as f64 * if divides_per_load { instructions } else { 1.0 };
            let outputs =
                iterations(unrolled_loops().filter(|l| !l.reduces && access.offset.uses(l.var)));
            usage.registers +=
                (read.instructions * read.width as f64).min(outputs * Gpu::WIDEST as f64);
        }
        usage
    }

    /// The fields as features for a learned model.
    pub fn values(&self) -> [f64; 24] {
        [
            self.blocks,
            self.threads,
            self.accumulators,
            self.registers,
            self.shared_bytes,
            self.buffers,
            self.reducing_threads,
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

    /// Returns the cycles for instruction issue, memory access, cache traffic, latency and starting
    /// blocks, followed by the kernel's total.
    pub fn cycles(&self, gpu: Gpu, target: &Target) -> [f64; 6] {
        if gpu.warp == 1 {
            return [self.cycles_on_a_cpu(gpu); 6];
        }
        // Occupancy: how many blocks are resident on a unit, and how many waves of them run.
        let warps = (self.threads / f64::from(gpu.warp)).ceil();
        // Each scheduler has its own share of the registers, so the fullest one sets the limit.
        let slots = SCHEDULERS * (warps / SCHEDULERS).ceil() * f64::from(gpu.warp);
        let register_limit = MAX_REGISTERS.min(REGISTER_FILE / slots);
        let limits = [
            REGISTER_FILE / (self.registers.min(register_limit) * warps * f64::from(gpu.warp)),
            target.caches.l1 as f64 / (self.shared_bytes + 1024.0),
            MAX_WARPS / warps,
        ];
        let resident = limits.into_iter().fold(MAX_BLOCKS, f64::min).floor().max(1.0);
        let blocks_per_unit = (self.blocks / f64::from(gpu.units)).ceil();
        let waves = (blocks_per_unit / resident).ceil();

        let cross_thread_sum = if self.reducing_threads > 1.0 {
            2.5 * self.accumulators + self.reducing_threads.min(32.0)
        } else {
            0.0
        };
        let instructions = self.arithmetic
            + self.shared_loads
            + 3.0 * self.loads
            + 4.0 * self.fetches
            + 1.5 * self.fetch_tests
            + self.trips * (12.0 + 4.0 * self.divisions)
            + 12.0 * self.stores
            + 3.0 * self.accumulators
            + cross_thread_sum
            + 50.0;
        let issue = (blocks_per_unit * warps / SCHEDULERS).ceil() * instructions * 1.15;
        let memory = blocks_per_unit
            * warps
            * (self.shared_cycles
                + self.load_lines
                + 2.0 * self.fetch_lines
                + self.store_lines
                + cross_thread_sum);
        let traffic = self.block_bytes
            * (blocks_per_unit / 48.0).max(self.blocks / (20.0 * f64::from(gpu.units)));
        let traffic = traffic.max(self.weight_bytes / (11.0 * f64::from(gpu.units)));
        let waits = match self.buffers {
            0.0 | 1.0 => self.trips,
            _ if self.loads > 0.0 => self.trips,
            buffers => 1.0 + 0.6 * (self.trips - 1.0) / (buffers - 1.0),
        };
        let wait = if self.loads + self.fetches > 0.0 { MEMORY_LATENCY } else { SHARED_LATENCY };
        let (launch, store) =
            if self.is_fused { (0.0, SHARED_LATENCY) } else { (LAUNCH_CYCLES, 500.0) };
        let latency =
            waves * (wait * waits + 1.5 * instructions + 20.0 * cross_thread_sum.min(20.0) + store);
        let start = blocks_per_unit * 30.0;
        // The total is a soft maximum of the parts, with a penalty near the register limit.
        let parts = [issue, memory, traffic, latency, start];
        let spilling = 1.0 + 8.0 * (self.registers / register_limit - 0.8).max(0.0);
        let total = launch
            + spilling * parts.iter().map(|part| part.powi(3)).sum::<f64>().cbrt()
            + 0.5 * self.arithmetic / self.trips;
        [issue, memory, traffic, latency, start, total]
    }

    /// The kernel's cycles when the device is a CPU. A thread's tile acts as a register tile, and
    /// staging in shared memory only adds a copy.
    fn cycles_on_a_cpu(&self, gpu: Gpu) -> f64 {
        let lanes =
            [16.0, 8.0, 4.0].into_iter().find(|lanes| self.lanes % lanes == 0.0).unwrap_or(1.0);
        let vectors = self.accumulators / lanes;
        // Sums that live across a barrier are kept in memory.
        let crosses_barriers = self.buffers > 0.0 || self.reducing_threads > 1.0;
        let spilling = (vectors / 24.0).max(1.0).powi(2) * if crosses_barriers { 3.0 } else { 1.0 };
        let operands = self.trips * self.unrolled / self.accumulators
            * (self.lanes / lanes + self.accumulators / self.lanes);
        // Only the terms of one sum wait for each other.
        let waiting = if self.reduces { (4.0 / vectors).max(0.5) } else { 0.5 };
        let terms = self.arithmetic / lanes * waiting + 0.3 * operands;
        let thread = spilling * (terms + self.trips * (1.0 + 4.0 * self.divisions))
            + 2.0 * self.stores
            + 10.0;
        let block =
            self.threads * (thread + self.scattered_bytes / 16.0) + self.block_bytes / 16.0 + 100.0;
        // Penalize long unrolled bodies, since the driver's compiler takes seconds over them.
        let length = self.arithmetic / self.trips;
        let launch = if self.is_fused { 0.0 } else { LAUNCH_CYCLES_ON_A_CPU };
        launch
            + (self.blocks / f64::from(gpu.units)).ceil() * block * (1.0 + length / 4000.0)
            + 40.0 * length
    }
}

/// Returns the outline's total cycles and its features: the totals, followed by the cycles and the
/// resource usage of the slowest kernel.
pub fn features(outline: &Outline, gpu: Gpu, target: &Target) -> (f64, Vec<f64>) {
    let rate = |nest| {
        let usage = KernelUsage::new(nest, outline, gpu);
        (usage.cycles(gpu, target), usage)
    };
    let kernels: Vec<_> = outline.nests.iter().map(rate).collect();
    let cycles = kernels.iter().map(|([.., total], _)| total).sum::<f64>().max(1.0);
    let mut values = vec![cycles, kernels.len() as f64];
    let slowest = kernels.iter().max_by(|([.., a], _), ([.., b], _)| a.total_cmp(b));
    if let Some((parts, usage)) = slowest {
        values.extend(parts.iter().copied().chain(usage.values()));
    }
    (cycles, values)
}
