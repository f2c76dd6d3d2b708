//! Stages that read their own tensor, and the order in which their elements can be computed.
//!
//! ```text
//! Y[b, t, s] = E[b, t, s] + max[r](Y[b, t - 1, r] ?? 0 + T[r, s])
//!   │  │  └ an inner axis: its elements are independent within one step of t
//!   │  └ a carried axis: it must run in order
//!   └ a free axis: no element depends on another along it
//! ```

use crate::{Expr, Read, Stage, Var};

/// What a stage's reads of its own tensor require of its loops.
#[derive(Clone, Debug)]
pub struct Recurrence {
    /// For each of those reads and each axis, how far it lies from the element being computed.
    /// `None` stands for a distance that is not constant.
    pub offsets: Vec<Vec<Option<i64>>>,
    /// Loops over these axes, nested in this order, compute each element before it is read.
    pub carried: Vec<CarriedAxis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CarriedAxis {
    pub axis: usize,
    pub is_backwards: bool,
}

impl Recurrence {
    pub fn is_free(&self, axis: usize) -> bool {
        self.offsets.iter().all(|offsets| offsets[axis] == Some(0))
    }

    pub fn carries(&self, axis: usize) -> Option<CarriedAxis> {
        self.carried.iter().copied().find(|carried| carried.axis == axis)
    }

    /// How many steps back the reads go along the outermost carried axis.
    pub fn history(&self) -> i64 {
        let along = self.offsets.iter().filter_map(|offsets| offsets[self.carried[0].axis]);
        along.map(i64::abs).max().unwrap_or(0)
    }
}

impl Stage {
    pub fn is_recurrent(&self) -> bool {
        self.body.reads_from(self.output)
    }

    /// The stage's recurrence, if it has one. The stage must have been verified.
    pub fn recurrence(&self) -> Option<Recurrence> {
        self.is_recurrent().then(|| self.find_order().ok()).flatten()
    }

    /// How far a read of the stage's own tensor lies from the element being computed.
    pub fn offsets(&self, read: &Read) -> Vec<Option<i64>> {
        let ranges = self.ranges();
        let distances = read.subscripts.iter().enumerate().map(|(axis, at)| at.clone() - Var(axis));
        distances.map(|distance| distance.simplify(&ranges).as_constant()).collect()
    }

    /// Picks one carried axis after another. Each is an axis along which all the reads that are not
    /// yet ordered go the same way, or stay level. No choice can spoil a later one.
    pub(crate) fn find_order(&self) -> Result<Recurrence, String> {
        let own = self.body.reads().into_iter().filter(|read| read.tensor == self.output);
        let offsets = Vec::from_iter(own.map(|read| self.offsets(read)));
        let (mut unordered, mut carried) = (Vec::from_iter(&offsets), Vec::new());
        while let Some(first) = unordered.first() {
            let next = (0..first.len()).find_map(|axis| {
                let along: Vec<_> = unordered.iter().map(|at| at[axis]).collect::<Option<_>>()?;
                let [goes_back, goes_on] =
                    [-1, 1].map(|sign| along.iter().any(|offset| offset.signum() == sign));
                (goes_back != goes_on).then_some(CarriedAxis { axis, is_backwards: goes_on })
            });
            let next = next.ok_or_else(|| self.why_unordered(&unordered))?;
            unordered.retain(|offsets| offsets[next.axis] == Some(0));
            carried.push(next);
        }
        Ok(Recurrence { offsets, carried })
    }

    fn why_unordered(&self, reads: &[&Vec<Option<i64>>]) -> String {
        let is_shifted = |offset: &Option<i64>| offset.is_some_and(|offset| offset != 0);
        if reads.iter().any(|offsets| offsets.iter().all(|&offset| offset == Some(0))) {
            return "an element reads itself, so it could never be computed".into();
        }
        if reads.iter().any(|offsets| !offsets.iter().any(is_shifted)) {
            return "a read of the tensor that is being defined must lie a constant distance away \
                along one of its indices, as `Y[t - 1]` does"
                .into();
        }
        let shifted =
            (0..reads[0].len()).filter(|&axis| reads.iter().any(|at| is_shifted(&at[axis])));
        let reasons = shifted.map(|axis| {
            let name = self.name_of(Var(axis));
            match reads.iter().all(|offsets| offsets[axis].is_some()) {
                true => format!("along `{name}` it reads both earlier and later elements"),
                false => format!("along `{name}` one read is at no constant distance"),
            }
        });
        format!("no order of its elements will do: {}", Vec::from_iter(reasons).join(", and "))
    }

    /// Whether one loop nest can compute the stage: it has at most one reduction, which every axis
    /// of its `rank` affects and which lies in no lookup. [`Func::normalize`](crate::Func::normalize)
    /// makes that so, unless the reductions read the stage's own tensor.
    pub fn is_normal(&self, rank: usize) -> bool {
        let (mut reductions, is_reduction) =
            (Vec::new(), |it: &Expr| matches!(it, Expr::Reduce(..)));
        self.body.visit(&mut |node| reductions.extend(is_reduction(node).then_some(node)));
        let is_affected = |reduction: &Expr, axis: usize| {
            self.axes[axis].extent == 1 || reduction.uses(Var(axis))
        };
        reductions.len() <= 1
            && reductions.iter().all(|reduction| (0..rank).all(|axis| is_affected(reduction, axis)))
            && !self.body.any(&|node| matches!(node, Expr::Lookup(..)) && node.any(&is_reduction))
    }
}
