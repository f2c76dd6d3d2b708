//! The order in which a plan makes its calls: a tree of loops and branches.

use std::ops::Range;

/// One step of a plan. `P` is a place and `N` is a number, which a compiler may leave open at first.
#[derive(Clone, Debug)]
pub enum Step<P, N = usize> {
    /// Makes these calls, in order.
    Calls(Range<usize>),
    Copy {
        from: P,
        to: P,
        bytes: N,
    },
    Loop(Loop<P, N>),
    /// Takes the first arm if the byte at `condition` is zero, and otherwise the second.
    Branch {
        condition: P,
        arms: [Vec<Self>; 2],
    },
}

/// ```text
/// for (trip = 0; move the cursors, trip < trips && *condition; trip++) { *counter = trip; body }
/// ```
#[derive(Clone, Debug)]
pub struct Loop<P, N = usize> {
    pub trips: Trips<P, N>,
    /// A byte that ends the loop if it is zero before a trip.
    pub condition: Option<P>,
    /// An `i64` that gets the number of each trip.
    pub counter: Option<P>,
    pub cursors: Vec<Cursor<P, N>>,
    pub body: Vec<Step<P, N>>,
}

/// The most trips that a loop makes.
#[derive(Clone, Debug)]
pub enum Trips<P, N = usize> {
    Count(N),
    /// The `i64` that is at this place when the loop starts.
    At(P),
    Unlimited,
}

/// An address that moves with each trip of a loop, so that no trip has to copy its data.
#[derive(Clone, Debug)]
pub struct Cursor<P, N = usize> {
    /// The number by which places refer to it. A plan's cursors count from 0, in the order in which
    /// they are written.
    pub number: usize,
    /// The size of what it points to.
    pub bytes: N,
    pub motion: Motion<P>,
}

#[derive(Clone, Debug)]
pub enum Motion<P> {
    /// From one slice of this buffer to the next. The buffer has a slice for each trip.
    Forwards(P),
    /// The same, from the last slice to the first.
    Backwards(P),
    /// The first buffer on even trips, and the second on odd ones. After the loop, the cursor stays
    /// where one more trip would have it.
    Alternating([P; 2]),
}

impl<P> Motion<P> {
    /// The buffer that a trip uses, and the number of its slice.
    pub fn slice(&self, trip: usize, trips: usize) -> (&P, usize) {
        match self {
            Self::Forwards(whole) => (whole, trip),
            Self::Backwards(whole) => (whole, (trips - trip).saturating_sub(1)),
            Self::Alternating(pair) => (&pair[trip % 2], 0),
        }
    }
}

/// Converts the parts of a tree of steps.
pub struct StepMap<'a, P, N, Q, M> {
    pub place: &'a mut dyn FnMut(&P) -> Q,
    pub number: &'a mut dyn FnMut(&N) -> M,
    /// Gives the new position of a call, or of the end of the calls.
    pub call: &'a dyn Fn(usize) -> usize,
}

impl<P, N, Q, M> StepMap<'_, P, N, Q, M> {
    pub fn apply(&mut self, steps: &[Step<P, N>]) -> Vec<Step<Q, M>> {
        steps.iter().map(|step| self.step(step)).collect()
    }

    fn step(&mut self, step: &Step<P, N>) -> Step<Q, M> {
        match step {
            Step::Calls(calls) => Step::Calls((self.call)(calls.start)..(self.call)(calls.end)),
            Step::Copy { from, to, bytes } => Step::Copy {
                from: (self.place)(from),
                to: (self.place)(to),
                bytes: (self.number)(bytes),
            },
            Step::Loop(Loop { trips, condition, counter, cursors, body }) => Step::Loop(Loop {
                trips: match trips {
                    Trips::Count(count) => Trips::Count((self.number)(count)),
                    Trips::At(place) => Trips::At((self.place)(place)),
                    Trips::Unlimited => Trips::Unlimited,
                },
                condition: condition.as_ref().map(&mut *self.place),
                counter: counter.as_ref().map(&mut *self.place),
                cursors: cursors.iter().map(|cursor| self.cursor(cursor)).collect(),
                body: self.apply(body),
            }),
            Step::Branch { condition, arms } => Step::Branch {
                condition: (self.place)(condition),
                arms: arms.each_ref().map(|arm| self.apply(arm)),
            },
        }
    }

    fn cursor(&mut self, Cursor { number, bytes, motion }: &Cursor<P, N>) -> Cursor<Q, M> {
        let motion = match motion {
            Motion::Forwards(whole) => Motion::Forwards((self.place)(whole)),
            Motion::Backwards(whole) => Motion::Backwards((self.place)(whole)),
            Motion::Alternating(pair) => Motion::Alternating(pair.each_ref().map(&mut *self.place)),
        };
        Cursor { number: *number, bytes: (self.number)(bytes), motion }
    }
}

impl<P, N> Step<P, N> {
    /// The loops among some steps, at any depth, in the order in which they are written.
    pub fn loops(steps: &[Self]) -> Vec<&Loop<P, N>> {
        let mut loops = Vec::new();
        for step in steps {
            match step {
                Self::Calls(_) | Self::Copy { .. } => {}
                Self::Loop(this) => loops.extend([this].into_iter().chain(Self::loops(&this.body))),
                Self::Branch { arms, .. } => {
                    loops.extend(arms.iter().flat_map(|arm| Self::loops(arm)));
                }
            }
        }
        loops
    }
}
