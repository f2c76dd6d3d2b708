//! Turns a graph's regions into a plan's steps, and places the values that cross their borders.
//!
//! A trip copies nothing. Its kernels read and write slices in place, through cursors, and a
//! carried value alternates between two buffers:
//!
//! ```text
//! copy initial -> A
//! loop    current = A, B, A, ...    next = B, A, B, ...    slice = whole + trip * bytes
//! copy current -> last
//! ```
//!
//! The exception is a result that must be in two places, or that is already somewhere else.

use tunesmith_ir::region::{self, Access, Branch, Carried, Region, RegionKind, Slices};
use tunesmith_ir::{Size, ValueId};
use tunesmith_runtime::Place;
use tunesmith_runtime::step::{Cursor, Loop, Motion, Step, Trips};

use crate::arena::{Arena, PendingPlace};

pub(crate) type PendingStep = Step<PendingPlace, Size>;

/// Places the buffers of the next block's nodes, and returns the step that runs them.
pub(crate) type BlockPlacer<'a> = dyn FnMut(&mut Arena) -> PendingStep + 'a;

/// Walks the blocks and regions in the order of [`Blocks`](tunesmith_ir::Blocks).
pub(crate) struct FlowPlacer<'a, 'g> {
    arena: &'a mut Arena<'g>,
    next_block: &'a mut BlockPlacer<'a>,
    cursors: usize,
}

impl<'a, 'g> FlowPlacer<'a, 'g> {
    pub fn new(arena: &'a mut Arena<'g>, next_block: &'a mut BlockPlacer<'a>) -> Self {
        Self { arena, next_block, cursors: 0 }
    }

    /// The steps of the graph, a loop's body or a branch's arm. Each of `results` ends up at its
    /// place.
    pub fn body(
        &mut self,
        regions: &[Region],
        mut results: Vec<(ValueId, PendingPlace)>,
    ) -> Vec<PendingStep> {
        results.retain(|(value, place)| !self.arena.try_put(*value, place));
        let mut steps = Vec::new();
        for region in regions {
            steps.push((self.next_block)(self.arena));
            self.region(region, &mut steps);
        }
        steps.push((self.next_block)(self.arena));
        steps.extend(results.into_iter().map(|(value, to)| self.copy(value, to)));
        self.arena.advance();
        steps.retain(|step| !matches!(step, Step::Calls(calls) if calls.is_empty()));
        steps
    }

    fn copy(&mut self, value: ValueId, to: PendingPlace) -> PendingStep {
        Step::Copy { from: self.arena.place_of(value), to, bytes: self.arena.bytes_of(value) }
    }

    fn region(&mut self, region: &Region, steps: &mut Vec<PendingStep>) {
        for capture in &region.captures {
            let place = self.arena.place_of(capture.outer);
            self.arena.try_put(capture.inner, &place);
        }
        match &region.kind {
            RegionKind::Loop(this) => self.repeat(this, steps),
            RegionKind::Branch(branch) => steps.push(self.branch(branch)),
        }
        // What a region reads from outside, and what it gives, must outlast all that is inside it.
        for value in region.values(Access::Enters).chain(region.values(Access::Defines)) {
            self.arena.place_of(value);
        }
        self.arena.advance();
    }

    fn branch(&mut self, Branch { condition, arms, results }: &Branch) -> PendingStep {
        let condition = self.arena.place_of(*condition);
        let places = Vec::from_iter(results.iter().map(|&result| self.arena.place_of(result)));
        let arms = arms.each_ref().map(|arm| {
            self.body(&arm.regions, arm.results.iter().copied().zip(places.clone()).collect())
        });
        Step::Branch { condition, arms }
    }

    fn repeat(&mut self, this: &region::Loop, steps: &mut Vec<PendingStep>) {
        let (mut cursors, mut results, mut buffers) = (Vec::new(), Vec::new(), Vec::new());
        for &Carried { initial, current, next, .. } in &this.carried {
            let bytes = self.arena.bytes_of(current);
            let [even, odd] = [(); 2].map(|()| self.arena.add(bytes));
            steps.push(self.copy(initial, even.clone()));
            let [place, next_place] = [[even.clone(), odd.clone()], [odd.clone(), even.clone()]]
                .map(|pair| self.cursor(&mut cursors, bytes, Motion::Alternating(pair)));
            self.arena.try_put(current, &place);
            results.push((next, next_place));
            buffers.extend([even, odd]);
        }
        for scanned in &this.scanned {
            let place = self.slice_cursor(&mut cursors, scanned);
            self.arena.try_put(scanned.slice, &place);
        }
        for stacked in &this.stacked {
            results.push((stacked.slice, self.slice_cursor(&mut cursors, stacked)));
        }
        let condition = this.condition.map(|[initial, next]| {
            let place = self.arena.add(1.into());
            steps.push(self.copy(initial, place.clone()));
            results.push((next, place.clone()));
            buffers.push(place.clone());
            place
        });
        let counter = this.counter.map(|counter| self.arena.place_of(counter));
        let trips = match this.trips {
            region::Trips::Size(count) => Trips::Count(count),
            region::Trips::Value(count) => Trips::At(self.arena.place_of(count)),
            region::Trips::Unlimited => Trips::Unlimited,
        };

        let body = self.body(&this.regions, results);
        steps.push(Step::Loop(Loop { trips, condition, counter, cursors, body }));
        for &Carried { current, last, .. } in &this.carried {
            let to = self.arena.place_of(last);
            steps.push(self.copy(current, to));
        }
        buffers.iter().for_each(|place| self.arena.keep_alive(place));
    }

    fn slice_cursor(
        &mut self,
        cursors: &mut Vec<Cursor<PendingPlace, Size>>,
        &Slices { whole, slice, backwards }: &Slices,
    ) -> PendingPlace {
        let motion = if backwards { Motion::Backwards } else { Motion::Forwards };
        let whole = self.arena.place_of(whole);
        self.cursor(cursors, self.arena.bytes_of(slice), motion(whole))
    }

    /// Adds a cursor to a loop's, and returns the place that it points to.
    fn cursor(
        &mut self,
        cursors: &mut Vec<Cursor<PendingPlace, Size>>,
        bytes: Size,
        motion: Motion<PendingPlace>,
    ) -> PendingPlace {
        cursors.push(Cursor { number: self.cursors, bytes, motion });
        self.cursors += 1;
        PendingPlace::Settled(Place::Cursor(self.cursors - 1))
    }
}
