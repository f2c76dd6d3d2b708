//! The few quantities that decide a nest's speed, worked out so that trees need not learn them.

use tunesmith_ir::outline::{Access, Loop, LoopKind, Nest};
use tunesmith_ir::{Atom, Index, Target, Var};

use crate::footprint::{Footprints, iterations};

// Round figures for one core of the last ten years. The trees correct them.
const OPERATIONS_PER_CYCLE: f64 = 2.0;
const LOADS_PER_CYCLE: f64 = 2.0;
const OPERATION_LATENCY: f64 = 4.0;
const L1_FILL_BYTES_PER_CYCLE: f64 = 48.0;
const L2_FILL_BYTES_PER_CYCLE: f64 = 16.0;
const L3_FILL_BYTES_PER_CYCLE: f64 = 8.0;
/// The loads that take as long as moving one vector's lanes about, in a transposition.
const TRANSPOSITION: f64 = 5.0;
/// Lowering fetches lanes that are this close together with whole loads and shuffles.
const SHORT_STRIDE: i64 = 4;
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
    /// Distinct loads in the unrolled body over its operations. A strided vector counts as several.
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
        let instructions = |access| match Lanes::of(access, nest) {
            Lanes::Strided => strided_loads(access, nest),
            Lanes::Broadcast | Lanes::Contiguous => 1.0,
        };
        let loads = nest.accesses.iter().skip(1).map(|read| {
            let distinct = tile.iter().filter(written_out).filter(|l| read.offset.uses(l.var));
            iterations(distinct) * instructions(read)
        });
        let loads_per_operation = loads.sum::<f64>() / body;
        let tile_reduction = iterations(tile.iter().filter(|l| l.reduces));
        let stores = executed / tile_reduction * nest.accesses.first().map_or(0.0, instructions)
            / vector_loop(nest).filter(|vector| !vector.reduces).map_or(1.0, |_| lanes);

        let work_items = iterations(nest.loops.iter().filter(|l| l.kind == LoopKind::Parallel));
        let threads = target.threads.max(1) as f64;
        let balance = work_items / ((work_items / threads).ceil() * threads);
        let l1_bytes: f64 = footprints.traffic(target.caches.l1).sum();
        let l2_bytes: f64 = footprints.traffic(target.caches.l2).sum();

        let stall = if tile_reduction > 1.0 { OPERATION_LATENCY / accumulators } else { 0.0 };
        let issue =
            (nest.arithmetic / OPERATIONS_PER_CYCLE).max(loads_per_operation / LOADS_PER_CYCLE);
        let inner_trips = footprints.loops.iter().find(|l| l.kind == LoopKind::Serial);
        // Summing across the lanes costs about as much as a transposition.
        let across =
            vector_loop(nest).filter(|vector| vector.reduces).map_or(0.0, |_| TRANSPOSITION);
        let passes = iterations(outside.iter().filter(|l| l.reduces));
        let per_store = if passes > 1.0 { 3.0 } else { 2.0 } + across;
        let compute = operations * issue.max(stall) + operations / body / 2.0 + per_store * stores;
        let memory = l1_bytes / L1_FILL_BYTES_PER_CYCLE
            + footprints.delay(target.caches.l2) / L2_FILL_BYTES_PER_CYCLE
            + footprints.reloads(target.caches.l3 / target.threads.max(1) as i64)
                / L3_FILL_BYTES_PER_CYCLE;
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
            // Prefetchers hide most of the shorter of the two behind the longer.
            cycles: compute.hypot(memory) / (threads * balance) + dispatch,
        }
    }
}

/// What one strided vector costs, in loads.
fn strided_loads(access: &Access, nest: &Nest) -> f64 {
    let Some(vector) = vector_loop(nest) else { return 1.0 };
    let is_beside =
        |l: &&Loop| l.kind == LoopKind::Unrolled && access.offset.stride(l.var) == Some(1);
    let beside = nest.loops.iter().filter(is_beside).map(|l| l.extent).max().unwrap_or(1) as f64;
    let lanes = vector.extent as f64;
    match access.offset.stride(vector.var) {
        Some(stride) if stride.abs() <= SHORT_STRIDE => 2.0 * stride.abs() as f64,
        Some(_) if beside > 2.0 => (lanes / beside).max(1.0) + TRANSPOSITION,
        _ => 2.0 * lanes,
    }
}

fn vector_loop(nest: &Nest) -> Option<&Loop> {
    nest.loops.iter().rfind(|l| l.kind == LoopKind::Vector)
}

/// How far an index moves per step of `var`, leaving out the jumps from block to block.
pub fn usual_stride(index: &Index, var: Var) -> f64 {
    let of_atom = |atom: &Atom| match atom {
        Atom::Var(own) => f64::from(*own == var),
        Atom::Div(inner, divisor) => (usual_stride(inner, var) / *divisor as f64).floor(),
        Atom::Mod(inner, divisor) => usual_stride(inner, var) % *divisor as f64,
        Atom::Min(a, b) | Atom::Max(a, b) => usual_stride(a, var).max(usual_stride(b, var)),
    };
    index.terms().iter().map(|(atom, factor)| of_atom(atom) * (*factor as f64).abs()).sum()
}
