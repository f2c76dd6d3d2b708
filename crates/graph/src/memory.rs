//! Places buffers in one arena, so that those never alive together share memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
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
    fn room(&self) -> usize {
        self.bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX)
    }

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

/// Only this many buffers are fitted among each other, which takes time that grows with their square.
const MOST_FITTED: usize = 1024;

/// Places the largest buffers first, each in the tightest gap among those that it meets. If there
/// are very many, the rest go above those, in the order of their first steps.
pub fn plan_memory(buffers: &[Lifetime]) -> MemoryPlan {
    let mut order: Vec<usize> = (0..buffers.len()).collect();
    order.sort_by_key(|&at| (Reverse(buffers[at].bytes), buffers[at].first_step));
    let mut rest = order.split_off(order.len().min(MOST_FITTED));
    let mut plan = MemoryPlan { offsets: vec![0; buffers.len()], bytes: 0 };
    // In order of their offsets.
    let mut placed: Vec<(Range<usize>, &Lifetime)> = Vec::new();
    for at in order {
        let buffer = &buffers[at];
        let taken = placed.iter().filter(|(_, other)| buffer.meets(other)).map(|(span, _)| span);
        let span = plan.place(at, tightest_gap(taken, buffer.room()), buffer);
        placed
            .insert(placed.partition_point(|(other, _)| other.start < span.start), (span, buffer));
    }

    rest.retain(|&at| buffers[at].bytes > 0);
    rest.sort_by_key(|&at| buffers[at].first_step);
    let (mut gaps, mut alive) = (Gaps::above(plan.bytes), BinaryHeap::new());
    for at in rest {
        let buffer = &buffers[at];
        while let Some(&Reverse((last_step, start, end))) = alive.peek()
            && last_step < buffer.first_step
        {
            alive.pop();
            gaps.give_back(start..end);
        }
        let Some(offset) = gaps.take(buffer.room()) else {
            return MemoryPlan { bytes: usize::MAX, ..plan };
        };
        let span = plan.place(at, offset, buffer);
        alive.push(Reverse((buffer.last_step, span.start, span.end)));
    }
    plan
}

impl MemoryPlan {
    fn place(&mut self, at: usize, offset: usize, buffer: &Lifetime) -> Range<usize> {
        let end = offset.saturating_add(buffer.room());
        (self.offsets[at], self.bytes) = (offset, self.bytes.max(end));
        offset..end
    }
}

/// The stretches of the arena that are free at one step. No two of them touch.
#[derive(Default)]
struct Gaps {
    /// Each one's end, by its start.
    ends: BTreeMap<usize, usize>,
    /// Each one's length and start.
    by_length: BTreeSet<(usize, usize)>,
}

impl Gaps {
    fn above(start: usize) -> Self {
        let mut gaps = Self::default();
        gaps.add(start..usize::MAX);
        gaps
    }

    /// The start of the smallest one that holds `bytes`.
    fn take(&mut self, bytes: usize) -> Option<usize> {
        let &(_, start) = self.by_length.range((bytes, 0)..).next()?;
        let end = self.remove(start)?;
        self.add(start + bytes..end);
        Some(start)
    }

    fn give_back(&mut self, Range { mut start, end }: Range<usize>) {
        let end = self.remove(end).unwrap_or(end);
        if let Some((&before, _)) =
            self.ends.range(..start).next_back().filter(|gap| *gap.1 == start)
        {
            self.remove(before);
            start = before;
        }
        self.add(start..end);
    }

    fn add(&mut self, gap: Range<usize>) {
        if !gap.is_empty() {
            self.ends.insert(gap.start, gap.end);
            self.by_length.insert((gap.len(), gap.start));
        }
    }

    /// Gives the end of the one that starts here, if any does.
    fn remove(&mut self, start: usize) -> Option<usize> {
        let end = self.ends.remove(&start)?;
        self.by_length.remove(&(end - start, start));
        Some(end)
    }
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
        let plans = (0..300).map(|_| {
            let steps = 0..rng.usize(1..40);
            checked(
                steps
                    .map(|step| lifetime(rng.usize(..20_000), step, step + rng.usize(..6)))
                    .collect(),
            )
        });
        let (planned, least) = plans.fold((0, 0), |sums, own| (sums.0 + own.0, sums.1 + own.1));
        assert!(planned < least + least / 10, "{planned} bytes where {least} are alive at once");
    }

    #[test]
    fn buffers_past_those_that_are_fitted_still_share_memory() {
        let mut rng = fastrand::Rng::with_seed(1);
        let steps = 0..3 * MOST_FITTED;
        let buffers = steps.map(|step| lifetime(rng.usize(..2000), step, step + rng.usize(..200)));
        let (planned, least) = checked(buffers.collect());
        assert!(planned < least + least / 2, "{planned} bytes where {least} are alive at once");
        assert_eq!(plan_memory(&[lifetime(usize::MAX / 1100, 0, 0); 1200]).bytes, usize::MAX);
    }

    /// The size of a sound plan for buffers that start in order, and the most that is alive at once.
    fn checked(buffers: Vec<Lifetime>) -> (usize, usize) {
        let MemoryPlan { offsets, bytes } = plan_memory(&buffers);
        let end = |at: usize| offsets[at] + buffers[at].bytes;
        for a in 0..buffers.len() {
            assert!(offsets[a].is_multiple_of(ALIGNMENT) && end(a) <= bytes);
            for b in (0..a).filter(|&b| buffers[b].last_step >= buffers[a].first_step) {
                assert!(end(a).min(end(b)) <= offsets[a].max(offsets[b]), "{buffers:?}");
            }
        }
        let alive = |step| buffers.iter().filter(move |b| b.meets(&lifetime(0, step, step)));
        let sums = (0..buffers.len()).map(|step| alive(step).map(|b| b.bytes).sum::<usize>());
        (bytes, sums.max().unwrap())
    }
}
