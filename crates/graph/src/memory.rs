//! Places buffers in one arena, so that those never alive together share memory.

use std::cmp::Reverse;
use std::ops::Range;

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;

/// A buffer that is in use from one step to another, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetime {
    pub bytes: usize,
    pub first_step: usize,
    pub last_step: usize,
}

impl Lifetime {
    fn meets(&self, other: &Self) -> bool {
        self.first_step <= other.last_step && other.first_step <= self.last_step
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemoryPlan {
    /// One for each buffer, a multiple of 64.
    pub offsets: Vec<usize>,
    /// The size of the arena; `usize::MAX`, which nothing can allocate, if it would be larger.
    pub bytes: usize,
}

/// Places the largest buffers first, each in the tightest gap among those that it meets.
pub fn plan_memory(buffers: &[Lifetime]) -> MemoryPlan {
    let mut order: Vec<usize> = (0..buffers.len()).collect();
    order.sort_by_key(|&at| (Reverse(buffers[at].bytes), buffers[at].first_step));
    let mut plan = MemoryPlan { offsets: vec![0; buffers.len()], bytes: 0 };
    // In order of their offsets.
    let mut placed: Vec<(Range<usize>, &Lifetime)> = Vec::new();
    for at in order {
        let buffer = &buffers[at];
        let bytes = buffer.bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
        let taken = placed.iter().filter(|(_, other)| buffer.meets(other)).map(|(span, _)| span);
        let offset = tightest_gap(taken, bytes);
        let span = offset..offset.saturating_add(bytes);
        plan.offsets[at] = offset;
        plan.bytes = plan.bytes.max(span.end);
        placed.insert(placed.partition_point(|(other, _)| other.start < offset), (span, buffer));
    }
    plan
}

/// The start of the smallest gap that holds `bytes`, or else the end of everything taken.
fn tightest_gap<'a>(taken: impl Iterator<Item = &'a Range<usize>>, bytes: usize) -> usize {
    let mut end = 0;
    let gaps = taken.map(|span| {
        let gap = end..span.start;
        end = end.max(span.end);
        gap
    });
    let tightest = gaps.filter(|gap| gap.len() >= bytes).min_by_key(Range::len);
    tightest.map_or(end, |gap| gap.start)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lifetime(bytes: usize, first_step: usize, last_step: usize) -> Lifetime {
        Lifetime { bytes, first_step, last_step }
    }

    #[test]
    fn a_chain_needs_only_its_largest_neighbours() {
        let sizes = [640, 6400, 1280, 1280, 3200, 60];
        let chain: Vec<_> =
            (0..).zip(sizes).map(|(at, bytes)| lifetime(bytes, at, at + 1)).collect();
        assert_eq!(plan_memory(&chain).bytes, 6400 + 1280);
        assert_eq!(plan_memory(&[]).bytes, 0);
        assert_eq!(plan_memory(&[lifetime(usize::MAX / 2, 0, 0); 3]).bytes, usize::MAX);
    }

    #[test]
    fn buffers_alive_together_never_overlap_and_little_is_wasted() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut planned, mut least) = (0, 0);
        for _ in 0..300 {
            let buffers: Vec<_> = (0..rng.usize(1..40))
                .map(|step| lifetime(rng.usize(..20_000), step, step + rng.usize(..6)))
                .collect();
            let MemoryPlan { offsets, bytes } = plan_memory(&buffers);
            let end = |at: usize| offsets[at] + buffers[at].bytes;
            for a in 0..buffers.len() {
                assert!(offsets[a].is_multiple_of(ALIGNMENT) && end(a) <= bytes);
                for b in (0..a).filter(|&b| buffers[b].last_step >= buffers[a].first_step) {
                    assert!(end(a).min(end(b)) <= offsets[a].max(offsets[b]), "{buffers:?}");
                }
            }
            let alive = |step| buffers.iter().filter(move |b| b.meets(&lifetime(0, step, step)));
            least += (0..40).map(|step| alive(step).map(|b| b.bytes).sum::<usize>()).max().unwrap();
            planned += bytes;
        }
        assert!(planned < least + least / 10, "{planned} bytes where {least} are alive at once");
    }
}
