//! The rule of thumb for a CPU: an analytical model of one loop nest's run time.
//!
//! Its intermediate quantities are features too, so that the trees need not learn them.

use tunesmith_ir::outline::{Access, Loop, LoopKind, Nest, Outline};
use tunesmith_ir::{Caches, Isa, Target};

use crate::footprint::{Footprints, LINE_BYTES, iterations};

/// On NEON, the instructions of loop overhead in each iteration.
const NEON_LOOP_INSTRUCTIONS: f64 = 6.0;
/// On NEON, the instructions in each iteration for an operand that does not fit in a register.
const NEON_RELOAD_INSTRUCTIONS: f64 = 6.0;

// Round figures for a typical core of the last ten years. The learned models correct for them.
const OPERATIONS_PER_CYCLE: f64 = 2.0;
const LOADS_PER_CYCLE: f64 = 2.0;
/// The latency of a multiply-add, plus one cycle, since a tile with no slack stalls on late loads.
const OPERATION_LATENCY: f64 = 5.0;
/// Intel's figures for AMX: the latency of a product, and the throughput of a tile's load.
const MATRIX_LATENCY: f64 = 52.0;
const MATRIX_LOAD_CYCLES: f64 = 8.0;
const L1_FILL_BYTES_PER_CYCLE: f64 = 48.0;
const L2_FILL_BYTES_PER_CYCLE: f64 = 16.0;
const L3_FILL_BYTES_PER_CYCLE: f64 = 8.0;
/// The rate at which one stream brings in weights for their first use, from main memory.
const COLD_BYTES_PER_CYCLE: f64 = 6.0;
/// The rate at which one stream brings in weights from L3.
const WARM_BYTES_PER_CYCLE: f64 = 18.0;
/// Each doubling of the streams, up to `MAX_STREAMS`, adds this fraction to those rates.
const GAIN_OF_TWO_STREAMS: f64 = 0.08;
const MAX_STREAMS: f64 = 8.0;
/// The hardware prefetcher cannot get ahead of a stream shorter than this.
const SHORT_STREAM_BYTES: f64 = 1024.0;
/// The hardware prefetcher stays ahead of a stream at least this long.
const LONG_STREAM_BYTES: f64 = 16384.0;
/// The cycles that a load costs even when arithmetic is the bottleneck.
const LOAD_OVERHEAD_CYCLES: f64 = 0.1;
/// Skipping iterations at an edge saves only this fraction of their time, since the rest of the
/// tile then runs less efficiently.
const SAVED_AT_EDGES: f64 = 0.7;
/// The cycles lost before the hardware prefetcher notices a new run of memory that is in L2.
const NEAR_STREAM_CYCLES: f64 = 1.5;
/// The cycles lost at a new run of memory that is beyond L2.
const FAR_STREAM_CYCLES: f64 = 14.0;
/// The further cycles lost at a new run of memory that is in no cache at all.
const MEMORY_WAIT_CYCLES: f64 = 80.0;
/// The hardware prefetcher follows this many runs of memory at once.
const FOLLOWED_STREAMS: f64 = 32.0;
/// The cycles lost at a new run of memory that the schedule prefetches.
const PREFETCH_CYCLES: f64 = 4.0;
/// The cycles lost when a part of a line is stored past the caches.
const PARTIAL_LINE_CYCLES: f64 = 100.0;
/// The cycles for each vector of a transposition.
const TRANSPOSE_CYCLES: f64 = 4.0;
/// Up to this stride between lanes, lowering uses contiguous loads and shuffles to fetch a vector.
pub const SHORT_STRIDE: i64 = 4;
/// An unrolled body with this many copies would run at half speed, since it is decoded again on
/// every iteration.
const LONG_BODY: f64 = 4000.0;
/// The cost of handing a kernel to the other threads and waiting for them.
const DISPATCH_CYCLES: f64 = 1500.0;

/// How an access moves from one lane of the vector loop to the next, cheapest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaneAccess {
    Broadcast,
    Contiguous,
    Strided,
}

impl LaneAccess {
    pub fn of(access: &Access, nest: &Nest) -> Self {
        match vector_loop(nest).filter(|vector| access.offset.uses(vector.var)) {
            None => Self::Broadcast,
            Some(vector) if access.offset.stride(vector.var) == Some(1) => Self::Contiguous,
            Some(_) => Self::Strided,
        }
    }
}

/// A nest's predicted run time, and the quantities that it is computed from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    /// The number of executions of the statement, counting each lane.
    pub iterations: f64,
    /// The number of executions of the statement, counting each vector once.
    pub operations: f64,
    /// The ratio of `iterations` to the number that the expression needs.
    pub waste: f64,
    pub lanes: f64,
    pub accumulators: f64,
    /// The number of distinct loads in the unrolled body, divided by its number of operations.
    pub loads_per_operation: f64,
    /// The terms that the register tile reduces between one store and the next.
    pub tile_reduction: f64,
    /// How many times each output is stored, because reduction loops run outside the tile.
    pub stores_per_output: f64,
    /// The copies of the statement in the unrolled body.
    pub body: f64,
    /// The trip count of the innermost serial loop.
    pub inner_trips: f64,
    pub work_items: f64,
    /// The fraction of the time that the threads are busy, at most 1.
    pub balance: f64,
    /// The bytes loaded into L1.
    pub l1_bytes: f64,
    /// The bytes loaded into L2.
    pub l2_bytes: f64,
    /// The predicted run time.
    pub cycles: f64,
    pub parts: CycleBreakdown,
}

/// The terms of the rule of thumb, in cycles of the busiest thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CycleBreakdown {
    /// The time that the microkernel would take with all its data in L1.
    pub compute: f64,
    /// The time to move data into the caches.
    pub memory: f64,
    /// The stalls at the start of each new run of memory.
    pub starts: f64,
    /// The stalls on weights that are not in a near cache.
    pub cold: f64,
    /// The fraction of `compute` that goes to shuffles.
    pub shuffles: f64,
    /// The fraction of `compute` that goes to stores.
    pub stores: f64,
}

impl Summary {
    pub fn new(nest: &Nest, footprints: &Footprints, target: &Target) -> Self {
        let (outside, tile) = nest.loops.split_at(nest.tile_start);
        let is_unrolled = |l: &&Loop| matches!(l.kind, LoopKind::Unrolled | LoopKind::Interleaved);
        let lanes = vector_loop(nest).map_or(1.0, |vector| vector.extent as f64);
        let executed = iterations(&nest.loops);
        let operations = executed / lanes;

        // The register tile: its accumulators, and its loads and shuffles for each operation.
        let accumulates = |l: &&Loop| !l.reduces || l.kind == LoopKind::Interleaved;
        let accumulators = iterations(tile.iter().filter(is_unrolled).filter(accumulates));
        let body = iterations(tile.iter().filter(is_unrolled));
        let distinct = |read: &Access| {
            iterations(tile.iter().filter(is_unrolled).filter(|l| read.offset.uses(l.var)))
        };
        let per_operation = |cost: &dyn Fn(&Access) -> f64| {
            nest.accesses.iter().skip(1).map(|read| distinct(read) * cost(read)).sum::<f64>() / body
        };
        // The operand along the tile's shorter side stays in registers, as far as there are any.
        let side = |read: &Access| {
            iterations(
                tile.iter().filter(is_unrolled).filter(|l| !l.reduces && read.offset.uses(l.var)),
            )
        };
        let held = nest.accesses.iter().skip(1).map(side).reduce(f64::min).unwrap_or(1.0);
        let spare = (target.isa.vector_registers() as f64 - accumulators - 1.0).max(0.0);
        let reloads =
            if tile.iter().any(|l| l.reduces) { (1.0 - spare / held).max(0.0) } else { 0.0 };
        let loads_per_operation =
            per_operation(&|read| if crosses_cache_lines(read, nest) { 2.0 } else { 1.0 })
                + 2.0 * reloads;
        let shuffling = per_operation(&|read| shuffle_cycles(read, nest));
        let tile_reduction = iterations(tile.iter().filter(|l| l.reduces));
        let stores = executed
            / tile_reduction
            / vector_loop(nest).filter(|vector| !vector.reduces).map_or(1.0, |_| lanes);

        let work_items = iterations(nest.loops.iter().filter(|l| l.kind == LoopKind::Parallel));
        let threads = target.threads.max(1) as f64;
        let balance = work_items / ((work_items / threads).ceil() * threads);
        let l1_bytes: f64 = footprints.traffic(target.caches.l1).sum();
        let l2_bytes: f64 = footprints.traffic(target.caches.l2).sum();

        // Compute time. An operation is limited by issue slots or, with few accumulators, by the
        // latency of the previous multiply-add.
        let stall = if tile_reduction > 1.0 { OPERATION_LATENCY / accumulators } else { 0.0 };
        let issue = (nest.arithmetic / OPERATIONS_PER_CYCLE)
            .max(loads_per_operation / LOADS_PER_CYCLE)
            + LOAD_OVERHEAD_CYCLES * loads_per_operation;
        let issue = match target.isa {
            Isa::Neon => {
                let (loads, registers) = neon_operands(nest, tile);
                let reloads =
                    (accumulators + registers - target.isa.vector_registers() as f64).max(0.0);
                (nest.arithmetic
                    + (loads + NEON_RELOAD_INSTRUCTIONS * reloads + NEON_LOOP_INSTRUCTIONS) / body)
                    / OPERATIONS_PER_CYCLE
            }
            _ => issue,
        };
        let inner_trips = footprints.loops.iter().find(|l| l.kind == LoopKind::Serial);
        // Summing across the lanes costs about as much as a transposition.
        let across =
            vector_loop(nest).filter(|vector| vector.reduces).map_or(0.0, |_| TRANSPOSE_CYCLES);
        let passes = iterations(outside.iter().filter(|l| l.reduces));
        let per_store = (2.0
            + across
            + nest.accesses.first().map_or(0.0, |output| shuffle_cycles(output, nest)))
            * if passes > 1.0 { 1.5 } else { 1.0 };
        let in_matrix = iterations(tile.iter().filter(|l| l.kind == LoopKind::Matrix));
        let per_operation = match tile.iter().find(|l| l.kind == LoopKind::Matrix) {
            // An instruction takes a cycle for each row of its sum.
            Some(rows) => {
                let loads = MATRIX_LOAD_CYCLES * per_operation(&|_| 1.0);
                (rows.extent as f64).max(loads).max(MATRIX_LATENCY / accumulators) / in_matrix
            }
            None => issue.max(stall) + shuffling,
        };
        let compute = operations * per_operation * (1.0 + body / LONG_BODY)
            + operations / body / in_matrix / 2.0
            + per_store * stores;
        let compute = compute * (1.0 - SAVED_AT_EDGES * nest.skipped);
        // Memory time: the traffic into each cache, and the stalls that prefetching does not hide.
        let own_l3 = target.caches.l3 / target.threads.max(1) as i64;
        let l3_bytes = footprints.reloads(own_l3);
        let memory = l1_bytes / L1_FILL_BYTES_PER_CYCLE
            + l2_bytes / L2_FILL_BYTES_PER_CYCLE
            + l3_bytes / L3_FILL_BYTES_PER_CYCLE;
        let far_starts =
            footprints.streams(target.caches.l2).zip(&nest.accesses).map(|(streams, access)| {
                streams
                    * if access.prefetch.is_some() { PREFETCH_CYCLES } else { FAR_STREAM_CYCLES }
            });
        let starts = far_starts.sum::<f64>()
            + memory_waits(nest, footprints, target.caches.l2, own_l3) * MEMORY_WAIT_CYCLES
            + partial_lines(nest, footprints) * PARTIAL_LINE_CYCLES
            + footprints.streams(target.caches.l1).sum::<f64>() * NEAR_STREAM_CYCLES;
        let at_peak = operations * nest.arithmetic / OPERATIONS_PER_CYCLE * (1.0 - nest.skipped);
        let cold = cold_cycles(nest, footprints, at_peak, target);
        let busy = threads * balance;
        let rounds = iterations(nest.loops.iter().take_while(|l| l.kind != LoopKind::Parallel));
        let dispatch = if work_items > 1.0 { rounds * DISPATCH_CYCLES } else { 0.0 };
        Self {
            iterations: executed,
            operations,
            waste: executed / nest.useful_iterations.max(1.0),
            lanes,
            accumulators,
            loads_per_operation,
            tile_reduction,
            stores_per_output: passes,
            body,
            inner_trips: inner_trips.map_or(1.0, |l| l.extent as f64),
            work_items,
            balance,
            l1_bytes,
            l2_bytes,
            cycles: (overlapped(compute, memory) + (starts + cold)) / busy + dispatch,
            parts: CycleBreakdown {
                compute: compute / busy,
                memory: memory / busy,
                starts: starts / busy,
                cold: cold / busy,
                shuffles: operations * shuffling / compute,
                stores: per_store * stores / compute,
            },
        }
    }
}

/// The time that a CPU would take if it did only the arithmetic that the nests need, on all threads
/// and in full vectors. No other schedule of the same stages is estimated to be faster.
pub fn least_cycles(outline: &Outline, target: &Target) -> f64 {
    let operations = outline.nests.iter().map(|nest| nest.useful_iterations * nest.arithmetic);
    let width = target.isa.lanes() as f64 * target.threads.max(1) as f64;
    operations.sum::<f64>() / width / OPERATIONS_PER_CYCLE
}

/// The cycles for each multiply-add in a register tile of a matrix product, with all data in L1.
pub fn tile_cycles(vectors: i64, rows: i64) -> f64 {
    let accumulators = (vectors * rows) as f64;
    let loads = (vectors + rows) as f64 / accumulators;
    let issue = (1.0 / OPERATIONS_PER_CYCLE).max(loads / LOADS_PER_CYCLE);
    (issue + LOAD_OVERHEAD_CYCLES * loads).max(OPERATION_LATENCY / accumulators)
}

/// Returns the number of loads in the tile's body, and of registers that hold its operands. On NEON
/// a load takes an issue slot like any other instruction, but it can bring in two vectors, or four
/// scalars to multiply by.
fn neon_operands(nest: &Nest, tile: &[Loop]) -> (f64, f64) {
    let of_read = |read: &Access| {
        let moves = |each: &&Loop| {
            matches!(each.kind, LoopKind::Unrolled | LoopKind::Interleaved)
                && read.offset.uses(each.var)
        };
        let loops = || tile.iter().filter(moves);
        let (all, side) = (iterations(loops()), iterations(loops().filter(|each| !each.reduces)));
        let along = |stride, multiple| {
            loops().find(|l| read.offset.stride(l.var) == Some(stride) && l.extent % multiple == 0)
        };
        match (LaneAccess::of(read, nest), along(1, 4), along(4, 2)) {
            (LaneAccess::Contiguous, _, pairs) => {
                (all / if pairs.is_some() { 2.0 } else { 1.0 }, side)
            }
            (_, Some(each), _) => (all / 4.0, if each.reduces { side } else { side / 4.0 }),
            _ => (all, 1.0),
        }
    };
    let reads = nest.accesses.iter().skip(1).map(of_read);
    reads.fold((0.0, 0.0), |(all_loads, all_registers), (loads, registers)| {
        (all_loads + loads, all_registers + registers)
    })
}

/// How often the nest waits for main memory. It does at each new run of a tensor that is too large
/// to stay in the last cache, if it takes turns among more runs than the hardware prefetcher
/// follows. Weights have [`cold_cycles`] for this.
fn memory_waits(nest: &Nest, footprints: &Footprints, l2: i64, l3: i64) -> f64 {
    let loops = &footprints.loops;
    let waits = |(at, (access, loaded)): (usize, (&Access, f64))| {
        let is_far = 2.0 * footprints.at(loops.len())[at].bytes > l3 as f64;
        if !is_far || access.constant || access.prefetch.is_some() {
            return None;
        }
        let runs = |depth: usize| footprints.at(depth)[at].runs;
        let depth = (0..=loops.len()).find(|&depth| runs(depth) > FOLLOWED_STREAMS)?;
        Some((runs(depth) * iterations(&loops[depth..])).min(loaded / LINE_BYTES))
    };
    nest.accesses.iter().zip(footprints.traffic(l2)).enumerate().filter_map(waits).sum()
}

/// The number of lines that a streaming nest leaves unfinished at the end of a tile, and that the
/// next tile does not go on with.
fn partial_lines(nest: &Nest, footprints: &Footprints) -> f64 {
    if !nest.details.is_streamed {
        return 0.0;
    }
    let (depth, loops) = (footprints.tile_depth, &footprints.loops);
    let [tile, next] = [depth, loops.len().min(depth + 1)].map(|depth| footprints.at(depth)[0]);
    let is_whole = tile.elements * nest.accesses[0].bytes as f64 == tile.bytes;
    if is_whole || next.runs == 1.0 { 0.0 } else { tile.runs * iterations(&loops[depth..]) }
}

/// Combines the two times with a soft maximum, since prefetchers hide most of the shorter one.
fn overlapped(compute: f64, memory: f64) -> f64 {
    (compute.powi(3) + memory.powi(3)).cbrt()
}

/// The cycles spent waiting for weights that are not in a near cache. Loading a part of them
/// overlaps its first use or, with a prefetch, all the uses of the part before it.
fn cold_cycles(nest: &Nest, footprints: &Footprints, at_peak: f64, target: &Target) -> f64 {
    let unrolled_depth = footprints
        .loops
        .iter()
        .take_while(|l| !matches!(l.kind, LoopKind::Serial | LoopKind::Parallel))
        .count();
    let wait = |(at, access): (usize, &Access)| {
        let prefetch_loop = nest.loops.iter().position(|each| Some(each.var) == access.prefetch);
        let around = nest.loops[..prefetch_loop.unwrap_or(nest.tile_start)].iter();
        let overlapping_compute =
            at_peak / iterations(around.filter(|each| !access.offset.uses(each.var)));
        let depths = [unrolled_depth, footprints.tile_depth, footprints.loops.len()];
        let [step, tile, all] = depths.map(|depth| footprints.at(depth)[at]);
        let is_contiguous = tile.runs <= step.runs;
        let length = tile.bytes / tile.runs.max(step.runs);
        let speed = match length {
            LONG_STREAM_BYTES.. if is_contiguous => {
                1.0 + GAIN_OF_TWO_STREAMS * step.runs.clamp(1.0, MAX_STREAMS).log2()
            }
            ..SHORT_STREAM_BYTES if !is_contiguous => 0.5,
            _ => 1.0,
        };
        overlapped(
            overlapping_compute,
            all.bytes * cycles_per_weight_byte(all.bytes, target) / speed,
        ) - overlapping_compute
    };
    nest.accesses.iter().enumerate().filter(|(_, access)| access.constant).map(wait).sum()
}

/// The cycles to load one byte of weights. Cold weights come from main memory. Warm ones stay in a
/// cache if they fill at most half of it, and miss more often as they approach its size.
fn cycles_per_weight_byte(bytes: f64, target: &Target) -> f64 {
    let beyond = |cache: i64| match target.cold {
        true => 1.0,
        false => (2.0 * bytes / cache as f64 - 1.0).clamp(0.0, 1.0),
    };
    let Caches { l2, l3, .. } = target.caches;
    let (past_l2, past_l3) = (beyond(l2 * target.threads as i64), beyond(l3));
    past_l3 / COLD_BYTES_PER_CYCLE + (past_l2 - past_l3).max(0.0) / WARM_BYTES_PER_CYCLE
}

/// Whether an access's vectors mostly lie across two cache lines.
pub fn crosses_cache_lines(access: &Access, nest: &Nest) -> bool {
    let is_aligned = |vector: &Loop| {
        let terms = access.offset.terms().iter();
        let others = terms.filter(|(atom, _)| !atom.any_var(&mut |var| var == vector.var));
        let mut steps = others.map(|&(_, step)| step).chain([access.offset.constant()]);
        steps.all(|step| step % vector.extent == 0)
    };
    LaneAccess::of(access, nest) == LaneAccess::Contiguous
        && !vector_loop(nest).is_some_and(is_aligned)
}

/// The cycles that a vector costs on top of its load or store, if its lanes are not contiguous.
fn shuffle_cycles(access: &Access, nest: &Nest) -> f64 {
    let is_strided = LaneAccess::of(access, nest) == LaneAccess::Strided;
    let Some(vector) = vector_loop(nest).filter(|_| is_strided) else { return 0.0 };
    let is_beside =
        |l: &&Loop| l.kind == LoopKind::Unrolled && access.offset.stride(l.var) == Some(1);
    let beside = nest.loops.iter().filter(is_beside).map(|l| l.extent).max().unwrap_or(1) as f64;
    let lanes = vector.extent as f64;
    match access.offset.stride(vector.var) {
        // Narrow elements move one by one, unless those of neighbouring copies make up words.
        Some(stride)
            if access.bytes < 4 && stride as f64 == beside && stride * access.bytes <= 4 =>
        {
            0.5
        }
        _ if access.bytes < 4 => 2.0 * lanes,
        Some(stride) if stride.abs() <= SHORT_STRIDE => stride.abs() as f64,
        Some(_) if beside > 2.0 => (lanes / beside).max(1.0) * TRANSPOSE_CYCLES,
        _ => 2.0 * lanes,
    }
}

fn vector_loop(nest: &Nest) -> Option<&Loop> {
    nest.loops.iter().rfind(|l| l.kind == LoopKind::Vector)
}
