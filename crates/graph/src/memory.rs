//! Places buffers in one arena, so that buffers whose lifetimes do not overlap can share memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::Range;

/// The size of a cache line, and of the widest vector.
const ALIGNMENT: usize = 64;

/// A buffer that is in use from one step to another, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetime {
    pub bytes: usize,
    pub first_step: usize,
    pub last_step: usize,
}

impl Lifetime {
    fn aligned_bytes(&self) -> usize {
        self.bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.first_step <= other.last_step && other.first_step <= self.last_step
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemoryPlan {
    /// The byte offset of each buffer, a multiple of 64.
    pub offsets: Vec<usize>,
    /// The size of the arena; `usize::MAX`, which nothing can allocate, if it would be larger.
    pub bytes: usize,
}

/// Only this many buffers are placed by best fit, which takes quadratic time.
const MAX_BEST_FIT: usize = 1024;

/// Places the largest buffers first, each in the tightest gap between the placed buffers that are
/// live at the same time. Buffers beyond `MAX_BEST_FIT` go above those, by a linear scan.
pub fn plan_memory(buffers: &[Lifetime]) -> MemoryPlan {
    let mut order: Vec<usize> = (0..buffers.len()).collect();
    order.sort_by_key(|&at| (Reverse(buffers[at].bytes), buffers[at].first_step));
    let mut rest = order.split_off(order.len().min(MAX_BEST_FIT));
    let mut plan = MemoryPlan { offsets: vec![0; buffers.len()], bytes: 0 };
    // The buffers placed so far, sorted by offset.
    let mut placed: Vec<(Range<usize>, &Lifetime)> = Vec::new();
    for at in order {
        let buffer = &buffers[at];
        let taken = placed.iter().filter(|(_, other)| buffer.overlaps(other)).map(|(span, _)| span);
        let span = plan.place(at, tightest_gap(taken, buffer.aligned_bytes()), buffer);
        placed
            .insert(placed.partition_point(|(other, _)| other.start < span.start), (span, buffer));
    }

    rest.retain(|&at| buffers[at].bytes > 0);
    rest.sort_by_key(|&at| buffers[at].first_step);
    let (mut gaps, mut alive) = (FreeList::above(plan.bytes), BinaryHeap::new());
    for at in rest {
        let buffer = &buffers[at];
        while let Some(&Reverse((last_step, start, end))) = alive.peek()
            && last_step < buffer.first_step
        {
            alive.pop();
            gaps.free(start..end);
        }
        let Some(offset) = gaps.allocate(buffer.aligned_bytes()) else {
            return MemoryPlan { bytes: usize::MAX, ..plan };
        };
        let span = plan.place(at, offset, buffer);
        alive.push(Reverse((buffer.last_step, span.start, span.end)));
    }
    plan
}

/// Lists the buffers from the bottom of the arena up, each with those that lie directly below it at
/// some step of its life. If each starts above all of those, no live buffers overlap at any sizes.
pub fn buffers_below(buffers: &[Lifetime], plan: &MemoryPlan) -> Vec<(usize, Vec<usize>)> {
    let mut order: Vec<usize> = (0..buffers.len()).collect();
    order.sort_by_key(|&at| plan.offsets[at]);
    // The topmost buffer so far, from each of these steps until the next.
    let mut skyline = BTreeMap::from([(0, None)]);
    let stack = |at: usize| {
        let steps = buffers[at].first_step..buffers[at].last_step + 1;
        for step in [steps.start, steps.end] {
            let top = skyline.range(..=step).next_back().and_then(|(_, &top)| top);
            skyline.insert(step, top);
        }
        let covered = Vec::from_iter(skyline.range(steps.clone()).map(|(&step, _)| step));
        let below = covered.iter().filter_map(|step| skyline.remove(step).flatten());
        let below = BTreeSet::from_iter(below).into_iter().collect();
        skyline.insert(steps.start, Some(at));
        (at, below)
    };
    order.into_iter().map(stack).collect()
}

impl MemoryPlan {
    fn place(&mut self, at: usize, offset: usize, buffer: &Lifetime) -> Range<usize> {
        let end = offset.saturating_add(buffer.aligned_bytes());
        (self.offsets[at], self.bytes) = (offset, self.bytes.max(end));
        offset..end
    }
}

/// The ranges of the arena that are free at one step. Adjacent ranges are always merged.
#[derive(Default)]
struct FreeList {
    /// Maps each gap's start to its end.
    ends: BTreeMap<usize, usize>,
    /// Each gap's length and start.
    by_length: BTreeSet<(usize, usize)>,
}

impl FreeList {
    fn above(start: usize) -> Self {
        let mut gaps = Self::default();
        gaps.add(start..usize::MAX);
        gaps
    }

    /// Takes `bytes` from the smallest gap that holds them, and returns their offset.
    fn allocate(&mut self, bytes: usize) -> Option<usize> {
        let &(_, start) = self.by_length.range((bytes, 0)..).next()?;
        let end = self.remove(start)?;
        self.add(start + bytes..end);
        Some(start)
    }

    fn free(&mut self, Range { mut start, end }: Range<usize>) {
        let end = self.remove(end).unwrap_or(end);
        if let Some((&before, _)) =
            self.ends.range(..start).next_back().filter(|&(_, &gap_end)| gap_end == start)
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

    /// Removes the gap that begins at `start`, if there is one, and returns its end.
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
            check_plan(
                steps
                    .map(|step| lifetime(rng.usize(..20_000), step, step + rng.usize(..6)))
                    .collect(),
            )
        });
        let (planned, least) =
            plans.fold((0, 0), |(planned, least), (size, peak)| (planned + size, least + peak));
        assert!(planned < least + least / 10, "{planned} bytes where {least} are alive at once");
    }

    #[test]
    fn buffers_past_those_that_are_fitted_still_share_memory() {
        let mut rng = fastrand::Rng::with_seed(1);
        let steps = 0..3 * MAX_BEST_FIT;
        let buffers = steps.map(|step| lifetime(rng.usize(..2000), step, step + rng.usize(..200)));
        let (planned, least) = check_plan(buffers.collect());
        assert!(planned < least + least / 2, "{planned} bytes where {least} are alive at once");
        assert_eq!(plan_memory(&[lifetime(usize::MAX / 1100, 0, 0); 1200]).bytes, usize::MAX);
    }

    #[test]
    fn buffers_that_keep_their_order_do_not_overlap_at_other_sizes() {
        let mut rng = fastrand::Rng::with_seed(1);
        let steps = 0..200;
        let buffers = steps.map(|step| lifetime(rng.usize(..2000), step, step + rng.usize(..9)));
        let buffers = Vec::from_iter(buffers);
        let mut spans = vec![0..0; buffers.len()];
        for (at, below) in buffers_below(&buffers, &plan_memory(&buffers)) {
            let start = below.iter().map(|&other| spans[other].end).max().unwrap_or(0);
            spans[at] = start..start + rng.usize(1..2000);
        }
        for (a, b) in (0..buffers.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let is_apart = spans[a].end <= spans[b].start || spans[b].end <= spans[a].start;
            assert!(is_apart || !buffers[a].overlaps(&buffers[b]), "{a} and {b}");
        }
    }

    /// Plans buffers that start in order, and checks that live ones never overlap. Returns the
    /// arena's size and the peak of live bytes.
    fn check_plan(buffers: Vec<Lifetime>) -> (usize, usize) {
        let MemoryPlan { offsets, bytes } = plan_memory(&buffers);
        let end = |at: usize| offsets[at] + buffers[at].bytes;
        for a in 0..buffers.len() {
            assert!(offsets[a].is_multiple_of(ALIGNMENT) && end(a) <= bytes);
            for b in (0..a).filter(|&b| buffers[b].last_step >= buffers[a].first_step) {
                assert!(end(a).min(end(b)) <= offsets[a].max(offsets[b]), "{buffers:?}");
            }
        }
        let alive = |step| buffers.iter().filter(move |b| b.overlaps(&lifetime(0, step, step)));
        let sums = (0..buffers.len()).map(|step| alive(step).map(|b| b.bytes).sum::<usize>());
        (bytes, sums.max().unwrap())
    }
}
