//! The few quantities that decide a nest's speed, worked out so that trees need not learn them.

use tunesmith_ir::outline::{Access, Loop, LoopKind, Nest};
use tunesmith_ir::{Caches, Isa, Target};

use crate::footprint::{Footprints, iterations};

/// In instructions on NEON: a loop's own, and what an operand without a register costs in a trip.
const NEON_LOOP: f64 = 6.0;
const NEON_RELOAD: f64 = 6.0;

// Round figures for one core of the last ten years. The trees correct them.
const OPERATIONS_PER_CYCLE: f64 = 2.0;
const LOADS_PER_CYCLE: f64 = 2.0;
/// One more than the hardware's, since a tile with no slack stalls at every late load.
const OPERATION_LATENCY: f64 = 5.0;
const L1_FILL_BYTES_PER_CYCLE: f64 = 48.0;
const L2_FILL_BYTES_PER_CYCLE: f64 = 16.0;
const L3_FILL_BYTES_PER_CYCLE: f64 = 8.0;
/// The same for a weight's first use, from memory and from L3, with one stream. Each doubling of
/// the streams adds a share.
const COLD_BYTES_PER_CYCLE: f64 = 6.0;
const WARM_BYTES_PER_CYCLE: f64 = 18.0;
const GAIN_OF_TWO_STREAMS: f64 = 0.08;
const MOST_STREAMS: f64 = 8.0;
/// The hardware has no time to run ahead of a short stream, and keeps ahead of a long one.
const SHORT_STREAM_BYTES: f64 = 1024.0;
const LONG_STREAM_BYTES: f64 = 16384.0;
/// A load takes a little of the time even while the arithmetic is what limits it.
const LOAD_FRICTION: f64 = 0.1;
/// A tile at an edge leaves out copies, and runs the rest less well.
const SAVED_AT_EDGES: f64 = 0.7;
/// What is lost before the hardware notices a new stretch of memory: one that is in L2, one that is
/// further away, and one that the schedule prefetches.
const NEAR_STREAM_CYCLES: f64 = 1.5;
const FAR_STREAM_CYCLES: f64 = 14.0;
const PREFETCH_CYCLES: f64 = 4.0;
/// The cycles for each vector of a transposition.
const TRANSPOSITION: f64 = 4.0;
/// Lowering fetches lanes that are this close together with whole loads and shuffles.
pub const SHORT_STRIDE: i64 = 4;
/// A body of this many copies would run at half speed: it is decoded anew on every trip.
const LONG_BODY: f64 = 4000.0;
/// Handing a kernel to the other threads and waiting for them.
const DISPATCH_CYCLES: f64 = 1500.0;

/// How an access moves from one lane of the vector loop to the next, cheapest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lanes {
    Broadcast,
    Contiguous,
    Strided,
}

impl Lanes {
    pub fn of(access: &Access, nest: &Nest) -> Self {
        match vector_loop(nest).filter(|vector| access.offset.uses(vector.var)) {
            None => Self::Broadcast,
            Some(vector) if access.offset.stride(vector.var) == Some(1) => Self::Contiguous,
            Some(_) => Self::Strided,
        }
    }
}

/// What one nest costs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    /// Executions of the statement, one for each lane.
    pub iterations: f64,
    /// Executions of the statement, one for each vector.
    pub operations: f64,
    /// Iterations over those that the expression calls for.
    pub waste: f64,
    pub lanes: f64,
    pub accumulators: f64,
    /// Distinct loads in the unrolled body over its operations.
    pub loads_per_operation: f64,
    /// The terms that the register tile reduces between one store and the next.
    pub tile_reduction: f64,
    /// How many times each output is stored, because reduction loops run outside the tile.
    pub stores_per_output: f64,
    /// The copies of the statement in the unrolled body.
    pub body: f64,
    /// The trips of the innermost loop that remains a loop.
    pub inner_trips: f64,
    pub work_items: f64,
    /// The share of the threads' time that they are busy, at most 1.
    pub balance: f64,
    pub l1_bytes: f64,
    pub l2_bytes: f64,
    /// A rule of thumb for the time that all of this takes.
    pub cycles: f64,
    pub parts: Parts,
}

/// The terms of the rule of thumb, in cycles of the busiest thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Parts {
    /// What the microkernel would take with all its data in L1.
    pub compute: f64,
    pub memory: f64,
    /// The waits for new stretches of memory, and for weights.
    pub starts: f64,
    pub cold: f64,
    /// The shares of `compute` that go to shuffles and to stores.
    pub shuffles: f64,
    pub stores: f64,
}

impl Summary {
    pub fn new(nest: &Nest, footprints: &Footprints, target: &Target) -> Self {
        let (outside, tile) = nest.loops.split_at(nest.tile_start);
        let written_out = |l: &&Loop| matches!(l.kind, LoopKind::Unrolled | LoopKind::Interleaved);
        let lanes = vector_loop(nest).map_or(1.0, |vector| vector.extent as f64);
        let executed = iterations(&nest.loops);
        let operations = executed / lanes;

        let accumulates = |l: &&Loop| !l.reduces || l.kind == LoopKind::Interleaved;
        let accumulators = iterations(tile.iter().filter(written_out).filter(accumulates));
        let body = iterations(tile.iter().filter(written_out));
        let distinct = |read: &Access| {
            iterations(tile.iter().filter(written_out).filter(|l| read.offset.uses(l.var)))
        };
        let per_operation = |cost: &dyn Fn(&Access) -> f64| {
            nest.accesses.iter().skip(1).map(|read| distinct(read) * cost(read)).sum::<f64>() / body
        };
        // The operand along the tile's shorter side stays in registers, as far as there are any.
        let side = |read: &Access| {
            iterations(
                tile.iter().filter(written_out).filter(|l| !l.reduces && read.offset.uses(l.var)),
            )
        };
        let held = nest.accesses.iter().skip(1).map(side).reduce(f64::min).unwrap_or(1.0);
        let spare = (target.isa.vector_registers() as f64 - accumulators - 1.0).max(0.0);
        let reloads =
            if tile.iter().any(|l| l.reduces) { (1.0 - spare / held).max(0.0) } else { 0.0 };
        let loads_per_operation =
            per_operation(&|read| if straddles(read, nest) { 2.0 } else { 1.0 }) + 2.0 * reloads;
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

        let stall = if tile_reduction > 1.0 { OPERATION_LATENCY / accumulators } else { 0.0 };
        let issue = (nest.arithmetic / OPERATIONS_PER_CYCLE)
            .max(loads_per_operation / LOADS_PER_CYCLE)
            + LOAD_FRICTION * loads_per_operation;
        let issue = match target.isa {
            Isa::Neon => {
                let (loads, registers) = neon_operands(nest, tile);
                let reloads =
                    (accumulators + registers - target.isa.vector_registers() as f64).max(0.0);
                (nest.arithmetic + (loads + NEON_RELOAD * reloads + NEON_LOOP) / body)
                    / OPERATIONS_PER_CYCLE
            }
            _ => issue,
        };
        let inner_trips = footprints.loops.iter().find(|l| l.kind == LoopKind::Serial);
        // Summing across the lanes costs about as much as a transposition.
        let across =
            vector_loop(nest).filter(|vector| vector.reduces).map_or(0.0, |_| TRANSPOSITION);
        let passes = iterations(outside.iter().filter(|l| l.reduces));
        let per_store =
            (2.0 + across + nest.accesses.first().map_or(0.0, |own| shuffle_cycles(own, nest)))
                * if passes > 1.0 { 1.5 } else { 1.0 };
        let compute = operations * (issue.max(stall) + shuffling) * (1.0 + body / LONG_BODY)
            + operations / body / 2.0
            + per_store * stores;
        let compute = compute * (1.0 - SAVED_AT_EDGES * nest.skipped);
        let l3_bytes = footprints.reloads(target.caches.l3 / target.threads.max(1) as i64);
        let memory = l1_bytes / L1_FILL_BYTES_PER_CYCLE
            + l2_bytes / L2_FILL_BYTES_PER_CYCLE
            + l3_bytes / L3_FILL_BYTES_PER_CYCLE;
        let far_starts =
            footprints.streams(target.caches.l2).zip(&nest.accesses).map(|(streams, access)| {
                streams
                    * if access.prefetch.is_some() { PREFETCH_CYCLES } else { FAR_STREAM_CYCLES }
            });
        let starts = far_starts.sum::<f64>()
            + footprints.streams(target.caches.l1).sum::<f64>() * NEAR_STREAM_CYCLES;
        let at_peak = operations * nest.arithmetic / OPERATIONS_PER_CYCLE * (1.0 - nest.skipped);
        let cold = cold_cycles(nest, footprints, at_peak, target);
        let busy = threads * balance;
        let dispatch = if work_items > 1.0 { DISPATCH_CYCLES } else { 0.0 };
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
            parts: Parts {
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

/// On NEON a load is an instruction like any other, but brings two vectors, or four scalars to
/// multiply by. Gives the loads in the tile's body, and the registers that its operands keep.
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
        match (Lanes::of(read, nest), along(1, 4), along(4, 2)) {
            (Lanes::Contiguous, _, pairs) => (all / if pairs.is_some() { 2.0 } else { 1.0 }, side),
            (_, Some(each), _) => (all / 4.0, if each.reduces { side } else { side / 4.0 }),
            _ => (all, 1.0),
        }
    };
    nest.accesses
        .iter()
        .skip(1)
        .map(of_read)
        .fold((0.0, 0.0), |sum, own| (sum.0 + own.0, sum.1 + own.1))
}

/// Prefetchers hide most of the shorter of the two behind the longer.
fn overlapped(compute: f64, memory: f64) -> f64 {
    (compute.powi(3) + memory.powi(3)).cbrt()
}

/// The wait for weights that have left the near caches. They arrive during their first use, or
/// with a prefetch during all uses of the part before them.
fn cold_cycles(nest: &Nest, footprints: &Footprints, at_peak: f64, target: &Target) -> f64 {
    let written_out = footprints
        .loops
        .iter()
        .take_while(|l| !matches!(l.kind, LoopKind::Serial | LoopKind::Parallel))
        .count();
    let wait = |(at, access): (usize, &Access)| {
        let ahead = nest.loops.iter().position(|each| Some(each.var) == access.prefetch);
        let around = nest.loops[..ahead.unwrap_or(nest.tile_start)].iter();
        let meanwhile = at_peak / iterations(around.filter(|each| !access.offset.uses(each.var)));
        let depths = [written_out, footprints.tile_depth, footprints.loops.len()];
        let [step, tile, all] = depths.map(|depth| footprints.at(depth)[at]);
        let is_unbroken = tile.stretches <= step.stretches;
        let length = tile.bytes / tile.stretches.max(step.stretches);
        let speed = match length {
            LONG_STREAM_BYTES.. if is_unbroken => {
                1.0 + GAIN_OF_TWO_STREAMS * step.stretches.clamp(1.0, MOST_STREAMS).log2()
            }
            ..SHORT_STREAM_BYTES if !is_unbroken => 0.5,
            _ => 1.0,
        };
        overlapped(meanwhile, all.bytes * cycles_per_weight_byte(all.bytes, target) / speed)
            - meanwhile
    };
    nest.accesses.iter().enumerate().filter(|own| own.1.constant).map(wait).sum()
}

/// Warm weights are still in the cache that they fill half of, and less so as they near its size.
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
fn straddles(access: &Access, nest: &Nest) -> bool {
    let is_aligned = |vector: &Loop| {
        let (_, start) = access.offset.partition(|var| var == vector.var);
        start.step() % vector.extent == 0 && start.constant() % vector.extent == 0
    };
    Lanes::of(access, nest) == Lanes::Contiguous && !vector_loop(nest).is_some_and(is_aligned)
}

/// What a vector costs besides its load or store, if its lanes are not neighbours in memory.
fn shuffle_cycles(access: &Access, nest: &Nest) -> f64 {
    let is_strided = Lanes::of(access, nest) == Lanes::Strided;
    let Some(vector) = vector_loop(nest).filter(|_| is_strided) else { return 0.0 };
    let is_beside =
        |l: &&Loop| l.kind == LoopKind::Unrolled && access.offset.stride(l.var) == Some(1);
    let beside = nest.loops.iter().filter(is_beside).map(|l| l.extent).max().unwrap_or(1) as f64;
    let lanes = vector.extent as f64;
    match access.offset.stride(vector.var) {
        Some(stride) if stride.abs() <= SHORT_STRIDE => stride.abs() as f64,
        Some(_) if beside > 2.0 => (lanes / beside).max(1.0) * TRANSPOSITION,
        _ => 2.0 * lanes,
    }
}

fn vector_loop(nest: &Nest) -> Option<&Loop> {
    nest.loops.iter().rfind(|l| l.kind == LoopKind::Vector)
}
