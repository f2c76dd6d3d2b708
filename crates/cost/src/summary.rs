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
    /// Distinct loads in the unrolled body over its operations. A strided vector loads each lane.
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
            Lanes::Strided => lanes,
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
        let issue = (1.0 / OPERATIONS_PER_CYCLE).max(loads_per_operation / LOADS_PER_CYCLE);
        let inner_trips = footprints.loops.iter().find(|l| l.kind == LoopKind::Serial);
        let compute = operations * issue.max(stall) + operations / body / 2.0 + 2.0 * stores;
        let memory = l1_bytes / L1_FILL_BYTES_PER_CYCLE + l2_bytes / L2_FILL_BYTES_PER_CYCLE;
        Self {
            iterations: executed,
            operations,
            waste: executed / nest.useful_iterations.max(1.0),
            lanes,
            accumulators,
            loads_per_operation,
            tile_reduction,
            stores_per_output: iterations(outside.iter().filter(|l| l.reduces)),
            body,
            inner_trips: inner_trips.map_or(1.0, |l| l.extent as f64),
            work_items,
            balance,
            l1_bytes,
            l2_bytes,
            // Prefetchers hide most of the shorter of the two behind the longer.
            cycles: compute.hypot(memory) / (threads * balance),
        }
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
