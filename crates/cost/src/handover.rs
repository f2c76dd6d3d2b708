//! The cost of a tensor that one kernel's threads divide one way, and the next kernel's another.
//! Most of what a thread then reads lies in another core's cache.

use tunesmith_ir::Target;
use tunesmith_ir::outline::{Access, LoopKind, Nest, Outline};

/// The rate at which a core takes lines from another's cache, beyond what the same read costs anyway.
const BYTES_PER_CYCLE: f64 = 4.0;

/// The cycles that the busiest thread loses to that, over all of an outline's kernels.
pub fn cycles(outline: &Outline, target: &Target) -> f64 {
    let (threads, mut bytes) = (target.threads.max(1) as f64, 0.0);
    let kernels = || outline.nests.iter().filter(|nest| !nest.details.is_in_scratch);
    for writer in kernels() {
        let Some(written) = writer.accesses.first() else { continue };
        let crosses = |reader: &Nest| {
            let mut reads = reader.accesses.iter().skip(1);
            let read = reads.find(|read| read.tensor == written.tensor);
            let cuts = cut_axes(writer, written).zip(read.and_then(|it| cut_axes(reader, it)));
            cuts.is_some_and(|(own, other)| own & other == 0)
        };
        if outline.nests.iter().any(crosses) {
            // What has left the cores' own caches is equally far from all of them.
            let size = written.shape.iter().product::<i64>() as f64 * written.bytes as f64;
            bytes += size.min(threads * target.caches.l2 as f64);
        }
    }
    bytes * (1.0 - 1.0 / threads) / threads / BYTES_PER_CYCLE
}

/// A bit for each axis of the tensor along which the threads' shares differ, if there is one.
fn cut_axes(nest: &Nest, access: &Access) -> Option<u64> {
    let outermost = nest.loops.iter().find(|each| each.extent > 1)?;
    let axes = access.subscripts.iter().take(u64::BITS as usize).enumerate();
    let bits = axes.map(|(axis, at)| u64::from(at.uses(outermost.var)) << axis).sum();
    (outermost.kind == LoopKind::Parallel && bits != 0).then_some(bits)
}

#[cfg(test)]
mod tests {
    use tunesmith_ir::TensorId;

    use super::*;
    use crate::probe::{TARGET, matmul};

    #[test]
    fn only_a_tensor_that_is_cut_two_ways_costs() {
        let cost = |is_transposed: bool, threads| {
            let mut outline = matmul();
            let mut reader = outline.nests[0].clone();
            outline.nests[0].accesses[0].tensor = TensorId(1);
            reader.accesses[2].tensor = TensorId(1);
            reader.accesses[2].subscripts.rotate_left(is_transposed.into());
            reader.accesses[0].tensor = TensorId(2);
            outline.nests.push(reader);
            cycles(&outline, &Target { threads, ..TARGET })
        };
        assert_eq!([cost(false, 2), cost(true, 1)], [0.0; 2]);
        assert_eq!(cost(true, 2), 40.0 * 64.0 * 4.0 / 4.0 / BYTES_PER_CYCLE);
    }
}
