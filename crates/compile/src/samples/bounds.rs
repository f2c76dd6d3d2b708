//! The calls that a tuned program runs in, as bounds on the extents of its task's tensors.
//!
//! Bounds name no symbol, so they hold for a model with any of its dimensions fixed.

use serde::{Deserialize, Serialize};
use tunesmith_ir::{Shape, Size, Task};

use super::Sample;

/// The distance to a tuned sample from any call outside its bounds. Some untuned one is nearer.
const FAR: i64 = Size::LIMIT / 2;

/// The extents of all of a task's tensors, in the order of the tensors' names.
pub fn extents(task: &Task) -> Vec<Size> {
    let mut tensors = Vec::from_iter(&task.func.tensors);
    tensors.sort_by_key(|tensor| &tensor.name);
    tensors.into_iter().flat_map(|tensor| tensor.shape.iter().copied()).collect()
}

/// The least and the most value of each of a task's [`extents`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bounds(pub Vec<[i64; 2]>);

impl Bounds {
    /// The bounds that hold a task for two values of its symbols, and those between.
    pub fn between(task: &Task, ends: [&[i64]; 2]) -> Self {
        let range = |extent: Size| {
            let [a, b] = ends.map(|symbols| extent.eval(symbols).unwrap_or(0));
            [a.min(b), a.max(b)]
        };
        Self(extents(task).into_iter().map(range).collect())
    }

    /// The bounds that hold the typical sizes of two forms of one task, and those between.
    pub(super) fn spanning(ends: [&Task; 2]) -> Self {
        let [a, b] = ends.map(|task| extents(task).typical());
        Self(a.into_iter().zip(b).map(|(a, b)| [a.min(b), a.max(b)]).collect())
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let mut pairs = self.0.iter().zip(&other.0);
        self.0.len() == other.0.len() && pairs.all(|(a, b)| a[0] <= b[1] && b[0] <= a[1])
    }

    /// The parts that lie outside `cut`.
    pub(super) fn without(mut self, cut: &Self) -> Vec<Self> {
        if !self.overlaps(cut) {
            return vec![self];
        }
        let mut parts = Vec::new();
        for (at, &[least, most]) in cut.0.iter().enumerate() {
            let [low, high] = self.0[at];
            for part in [[low, least.saturating_sub(1)], [most.saturating_add(1), high]] {
                self.0[at] = part;
                parts.extend((part[0] <= part[1]).then(|| self.clone()));
            }
            self.0[at] = [low.max(least), high.min(most)];
        }
        parts
    }

    /// The bounds with one range for equal extents, unless no call is within them.
    pub(super) fn tightened(&self, extents: &[Size]) -> Option<Self> {
        let ranges = self.by_extent(extents)?;
        let range = |extent: &Size| Some(ranges.iter().find(|(other, _)| other == extent)?.1);
        extents.iter().map(range).collect::<Option<_>>().map(Self)
    }

    /// The range of each distinct extent, unless no call is within the bounds.
    fn by_extent(&self, extents: &[Size]) -> Option<Vec<(Size, [i64; 2])>> {
        let mut ranges = Vec::<(Size, [i64; 2])>::new();
        for (&extent, &[least, most]) in extents.iter().zip(&self.0) {
            let known = ranges.iter().position(|&(other, _)| other == extent);
            ranges.extend(known.is_none().then(|| (extent, [extent.least(), extent.most()])));
            let at = known.unwrap_or(ranges.len() - 1);
            let [low, high] = &mut ranges[at].1;
            (*low, *high) = (least.max(*low), most.min(*high));
        }
        let has_calls = ranges.iter().all(|(_, [least, most])| least <= most);
        (has_calls && extents.len() == self.0.len()).then_some(ranges)
    }
}

/// A sample that is the nearest one to the calls within any of the bounds, and to no others. Returns
/// `None` if there is no such call.
pub(super) fn sample_within(task: &Task, all: &[Bounds]) -> Option<Sample> {
    let extents = extents(task);
    let excess = |(extent, [least, most]): (Size, [i64; 2])| {
        (-extent + least).max(0) + (extent - most).max(0)
    };
    let ranges = all.iter().filter_map(|bounds| bounds.by_extent(&extents));
    let excesses = ranges.map(|ranges| ranges.into_iter().map(excess).sum::<Size>());
    let is_outside = excesses.reduce(|a, b| a.min(b))?.min(1);
    Some(Sample { extents: vec![(is_outside * FAR + 1, 1)], handicap: 1 })
}

#[cfg(test)]
mod tests {
    use tunesmith_ir::SizeSymbol;
    use tunesmith_ir::language::Definition;

    use super::*;

    #[test]
    fn a_sample_is_near_only_within_its_bounds() {
        let definition = Definition::parse("def f(X: f32[N, 4]) -> Y { Y[i, j] = X[i, j] }");
        let dims = [("N".to_owned(), SizeSymbol::new(0, 128).into())].into();
        let task = Task::row_major(definition.unwrap().instantiate_open(&dims).unwrap());
        let rows = |least, most| Bounds::between(&task, [&[least], &[most]]);
        let near = |all: &[Bounds]| {
            let sample = sample_within(&task, all).unwrap();
            let is_near = |&n: &i64| sample.distance(|size| size.eval(&[n]).unwrap()) == 1.0;
            Vec::from_iter((1..40).filter(is_near))
        };
        assert_eq!(near(&[rows(3, 5), rows(20, 20)]), [3, 4, 5, 20]);
        assert_eq!(near(&rows(3, 9).without(&rows(5, 7))), [3, 4, 8, 9]);
        let wider = Bounds(vec![[3, 5], [8, 8], [3, 5], [8, 8]]);
        assert!(sample_within(&task, &[wider, Bounds(Vec::new())]).is_none());
    }
}
