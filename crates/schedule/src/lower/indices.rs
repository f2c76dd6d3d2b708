//! Splits each index of a statement into parts once, so that each unrolled copy is cheap to emit.

use tunesmith_ir::outline::Loop;
use tunesmith_ir::{DType, Index, Interval, Read, Size, TensorId, Var};

use super::bases::Bases;
use super::known_bounds::without_division;
use crate::cpu_stage::CpuStage;
use crate::narrow::{index_type, requirements};
use crate::scheduled_func::{Refusal, ScheduledFunc, range_tests};

/// An index as the sum of four parts.
pub struct SplitIndex {
    /// The terms that are one scalar throughout a basic block, as a number in [`Bases`].
    pub base: usize,
    /// The constant, and the terms that use only unrolled loops and the lane.
    pub fixed: Index,
    /// Terms like `(outer + unrolled) / 7`, which are a different scalar in each copy.
    pub mixed: Index,
    /// Terms that take vector arithmetic: they use a lookup, or mix the lane with outer loops.
    pub computed: Index,
    /// The type of the computed part: `i64` if it does not fit in a lane, and otherwise `i32`.
    pub computed_type: DType,
    /// Whether the index uses the vector loop's variable, other than through a lookup.
    pub uses_lane: bool,
}

impl SplitIndex {
    /// Whether the index is only a base plus a fixed part. A branch on the base can then decide a
    /// test on it for every copy and lane.
    pub fn is_separable(&self) -> bool {
        self.mixed.terms().is_empty() && self.computed.terms().is_empty()
    }
}

/// A read or a store, with its offset and its tests split.
pub struct SplitAccess {
    pub tensor: TensorId,
    pub offset: SplitIndex,
    /// The access happens where all of these are `>= 0`.
    pub tests: Vec<SplitIndex>,
    /// Whether every lane of every copy stays inside the buffer, whatever the tests say.
    pub is_safe: bool,
}

pub struct IndexSplitter<'a> {
    pub scheduled: &'a ScheduledFunc,
    pub bases: &'a mut Bases,
    unrolled: Vec<Var>,
    lane: Option<Loop>,
    lookups: Vec<Var>,
    lanes: i64,
}

impl<'a> IndexSplitter<'a> {
    pub fn new(
        scheduled: &'a ScheduledFunc,
        stage: &CpuStage,
        lanes: i64,
        bases: &'a mut Bases,
    ) -> Self {
        let lookups = stage.lookups();
        let unrolled =
            stage.unrolled_loops().iter().chain(&stage.dot).map(|each| each.var).collect();
        Self { scheduled, bases, unrolled, lane: stage.vector_loop(), lookups, lanes }
    }

    pub fn split(&mut self, index: &Index) -> Result<SplitIndex, Refusal> {
        let is_lane = |var| self.lane.is_some_and(|lane| lane.var == var);
        let is_fixed = |var| is_lane(var) || self.unrolled.contains(&var);
        let [mut base, mut mixed, mut computed] = Default::default();
        let mut fixed = Index::from(index.constant());
        for (atom, factor) in index.terms() {
            let part: &mut Index = match atom {
                _ if !atom.any_var(&mut |var| !is_fixed(var)) && !atom.is_open() => &mut fixed,
                _ if atom.any_var(&mut |var| is_lane(var) || self.lookups.contains(&var)) => {
                    &mut computed
                }
                _ if atom.any_var(&mut |var| is_fixed(var)) => &mut mixed,
                _ => &mut base,
            };
            part.add_term(atom, *factor);
        }
        let computed_type = index_type(&computed, &self.scheduled.ranges);
        let uses_lane = index.any_var(&mut |var| is_lane(var));
        if computed_type == DType::I32 || computed.any_var(&mut |var| is_lane(var)) {
            self.require_narrow(&computed)?;
        }
        Ok(SplitIndex {
            base: self.bases.number(&base),
            fixed,
            mixed,
            computed,
            computed_type,
            uses_lane,
        })
    }

    /// Refuses an index that does not fit in 32 bits. If that depends on open sizes, it becomes a
    /// requirement of the kernel.
    pub fn require_narrow(&mut self, index: &Index) -> Result<(), Refusal> {
        if index_type(index, &self.scheduled.ranges) != DType::I32 {
            return Err("an index that is needed in vector lanes does not fit 32 bits".into());
        }
        self.bases.requirements.extend(requirements(index, &self.scheduled.ranges));
        Ok(())
    }

    /// Splits the tests that can fail, and drops the others.
    pub fn tests(
        &mut self,
        tests: impl IntoIterator<Item = Index>,
    ) -> Result<Vec<SplitIndex>, Refusal> {
        let (mut open, ranges) = (Vec::new(), &self.scheduled.ranges);
        for test in tests.into_iter().filter(|test| test.bounds(ranges).lo < 0) {
            let test = without_division(test);
            self.require_narrow(&test)?;
            open.push(self.split(&test)?);
        }
        Ok(open)
    }

    pub fn store(&mut self, stage: &CpuStage) -> Result<SplitAccess, Refusal> {
        let (scheduled, tensor) = (self.scheduled, stage.tensor);
        let stored = scheduled.stored_subscripts(tensor, stage.subscripts(scheduled));
        let guards = scheduled.nests[tensor.0].guards.iter().filter(|guard| !guard.reduces);
        let tests = self.tests(guards.map(|guard| guard.test.clone()))?;
        let offset = self.split(&scheduled.offset(tensor, &stored))?;
        Ok(SplitAccess { tensor, offset, tests, is_safe: false })
    }

    /// Splits a read. Its tests are against its own tensor's bounds, so it is safe even in
    /// iterations that guards rule out.
    pub fn read(&mut self, read: &Read) -> Result<SplitAccess, Refusal> {
        let (scheduled, tensor) = (self.scheduled, read.tensor);
        let stored = scheduled.stored_subscripts(tensor, &read.subscripts);
        let offset = scheduled.offset(tensor, &stored);
        let elements = scheduled.layouts[tensor.0].elements(scheduled.stored_shape(tensor));
        let inside = |offset: &Index| offset.is_below(elements, &scheduled.ranges);
        let idle_lanes = self.lane.filter(|lane| offset.stride(lane.var) == Some(1));
        let idle_lanes = idle_lanes.map_or(0, |lane| self.lanes - lane.extent);
        let is_safe = inside(&offset) && inside(&(offset.clone() + idle_lanes));

        // Without a fill, a value read outside the tensor is unused, so it only must not fault.
        let mut tests = Vec::new();
        let within = |(at, &extent): (&Index, &Size)| range_tests(at, extent);
        if read.fill.is_some() {
            let shape = &scheduled.func.tensor(tensor).shape;
            tests.extend(read.subscripts.iter().zip(shape).flat_map(within));
        }
        if !inside(&offset) {
            let more: Vec<_> =
                stored.iter().zip(scheduled.stored_shape(tensor)).flat_map(within).collect();
            tests.retain(|test| !more.contains(test));
            tests.extend(more);
        }
        let tests = self.tests(tests)?;
        Ok(SplitAccess { tensor, offset: self.split(&offset)?, tests, is_safe })
    }
}

/// Every value of an index over a few short loops.
pub fn all_values(index: &Index, ranges: &[Interval]) -> Vec<i64> {
    let mut vars = Vec::new();
    index.for_each_var(|var| vars.extend((!vars.contains(&var)).then_some(var)));
    let mut point = vec![0; ranges.len()];
    let value = |number: i64| {
        vars.iter().fold(number, |rest, var| {
            point[var.0] = rest % ranges[var.0].count();
            rest / ranges[var.0].count()
        });
        index.eval(&point)
    };
    (0..vars.iter().map(|var| ranges[var.0].count()).product()).map(value).collect()
}
