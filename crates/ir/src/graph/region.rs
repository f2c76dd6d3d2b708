//! Loops and branches within a graph.
//!
//! A region holds no nodes. It only *reads* some values and *defines* others, and nothing but a
//! constant crosses its border in any other way. So the passes need not know of regions: they treat
//! what a region reads as an output of the graph, and what it defines as an input.
//!
//! ```text
//! P = project(X)                   loop n trips: scans P as p,
//! g = step(p, h)                                 carries h from H0 through g to H,
//! Y = tanh(G)                                    stacks g as G
//! ```
//!
//! [`Blocks`](super::Blocks) works out which nodes are inside.

use super::ValueId;
use crate::{Size, SizeSymbol};

/// A loop or a branch. The values that it reads are never constants.
#[derive(Clone, Debug)]
pub struct Region {
    pub name: String,
    /// The values from outside that the nodes and regions inside read.
    pub captures: Vec<Capture>,
    pub kind: RegionKind,
}

/// Two names for the same elements, one on each side of a region's border.
#[derive(Clone, Copy, Debug)]
pub struct Capture {
    pub outer: ValueId,
    pub inner: ValueId,
}

#[derive(Clone, Debug)]
pub enum RegionKind {
    Loop(Loop),
    Branch(Branch),
}

#[derive(Clone, Debug)]
pub struct Loop {
    pub trips: Trips,
    /// A bool for before the first trip, and one that each trip computes. The loop ends early when
    /// the latest is false.
    pub condition: Option<[ValueId; 2]>,
    /// The number of the trip, as an `i64`.
    pub counter: Option<ValueId>,
    pub carried: Vec<Carried>,
    /// The tensors that each trip reads a slice of.
    pub scanned: Vec<Slices>,
    /// The tensors that each trip writes a slice of. Only a loop with a [`Trips::Size`] and no
    /// condition has these, or scanned ones.
    pub stacked: Vec<Slices>,
    /// The regions in its body.
    pub regions: Vec<Region>,
}

/// The most trips that a loop makes.
#[derive(Clone, Copy, Debug)]
pub enum Trips {
    Size(Size),
    /// The one `i64` in this value.
    Value(ValueId),
    Unlimited,
}

/// A loop-carried variable. All four values have one type and shape.
#[derive(Clone, Copy, Debug)]
pub struct Carried {
    pub initial: ValueId,
    /// What a trip starts with, and what it ends with.
    pub current: ValueId,
    pub next: ValueId,
    /// The value after the loop.
    pub last: ValueId,
}

/// A value outside a loop whose elements are those of a value inside it, trip after trip.
#[derive(Clone, Copy, Debug)]
pub struct Slices {
    pub whole: ValueId,
    pub slice: ValueId,
    /// Whether the first trip has the last slice.
    pub backwards: bool,
}

#[derive(Clone, Debug)]
pub struct Branch {
    /// One bool.
    pub condition: ValueId,
    /// The arms for false and for true, in that order.
    pub arms: [Arm; 2],
    /// The values after the branch.
    pub results: Vec<ValueId>,
}

#[derive(Clone, Debug)]
pub struct Arm {
    pub regions: Vec<Region>,
    /// The value for each of the branch's results.
    pub results: Vec<ValueId>,
}

/// What a region does with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It reads the value, which is outside it, before it starts.
    Enters,
    /// It reads the value, which is inside it, at the end of a trip or an arm.
    Leaves,
    Defines,
}

/// Lists a region's own values, as shared or as mutable references.
macro_rules! ports {
    ($region:expr, $($reference:tt)+) => {{
        use Access::{Defines, Enters, Leaves};
        let mut ports = Vec::new();
        for Capture { outer, inner } in $($reference)+ $region.captures {
            ports.extend([(Enters, outer), (Defines, inner)]);
        }
        match $($reference)+ $region.kind {
            RegionKind::Loop(Loop { trips, condition, counter, carried, scanned, stacked, .. }) => {
                if let Trips::Value(count) = trips {
                    ports.push((Enters, count));
                }
                if let Some([initial, next]) = condition {
                    ports.extend([(Enters, initial), (Leaves, next)]);
                }
                if let Some(counter) = counter {
                    ports.push((Defines, counter));
                }
                for Carried { initial, current, next, last } in carried {
                    ports.extend([(Enters, initial), (Defines, current)]);
                    ports.extend([(Leaves, next), (Defines, last)]);
                }
                for Slices { whole, slice, .. } in scanned {
                    ports.extend([(Enters, whole), (Defines, slice)]);
                }
                for Slices { whole, slice, .. } in stacked {
                    ports.extend([(Leaves, slice), (Defines, whole)]);
                }
            }
            RegionKind::Branch(Branch { condition, arms, results }) => {
                ports.push((Enters, condition));
                for Arm { results, .. } in arms {
                    ports.extend(results.into_iter().map(|result| (Leaves, result)));
                }
                ports.extend(results.into_iter().map(|result| (Defines, result)));
            }
        }
        ports
    }};
}

impl Region {
    /// The values that it reads and defines, without those of the regions inside it.
    pub fn ports(&self) -> impl Iterator<Item = (Access, ValueId)> {
        ports!(self, &).into_iter().map(|(access, &id)| (access, id))
    }

    pub fn ports_mut(&mut self) -> Vec<(Access, &mut ValueId)> {
        ports!(self, &mut)
    }

    /// The values that it accesses in one way.
    pub fn values(&self, wanted: Access) -> impl Iterator<Item = ValueId> {
        self.ports().filter_map(move |(access, id)| (access == wanted).then_some(id))
    }

    /// The regions directly inside it.
    pub fn children(&self) -> Vec<&Self> {
        match &self.kind {
            RegionKind::Loop(Loop { regions, .. }) => regions.iter().collect(),
            RegionKind::Branch(Branch { arms, .. }) => {
                arms.iter().flat_map(|arm| &arm.regions).collect()
            }
        }
    }

    pub fn children_mut(&mut self) -> Vec<&mut Self> {
        self.bodies_mut().into_iter().flatten().collect()
    }

    /// The regions in a loop's body, or those in each of a branch's arms.
    pub fn bodies_mut(&mut self) -> Vec<&mut Vec<Self>> {
        match &mut self.kind {
            RegionKind::Loop(Loop { regions, .. }) => vec![regions],
            RegionKind::Branch(Branch { arms, .. }) => {
                arms.iter_mut().map(|arm| &mut arm.regions).collect()
            }
        }
    }

    /// This region and those inside it, at any depth.
    pub fn nested(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.children().into_iter().flat_map(Self::nested)).collect()
    }

    fn for_each_nested(&mut self, change: &mut impl FnMut(&mut Self)) {
        change(self);
        self.children_mut().into_iter().for_each(|child| child.for_each_nested(change));
    }

    /// Replaces each value, at any depth.
    pub fn renumber(&mut self, mut new_id: impl FnMut(ValueId) -> ValueId) {
        self.for_each_nested(&mut |region| {
            region.ports_mut().into_iter().for_each(|(_, id)| *id = new_id(*id));
        });
    }

    /// Replaces every symbol in the numbers of trips, at any depth.
    pub fn map_sizes(&mut self, replace: &impl Fn(SizeSymbol) -> Size) {
        self.for_each_nested(&mut |region| {
            if let RegionKind::Loop(Loop { trips: Trips::Size(size), .. }) = &mut region.kind {
                *size = size.substitute(replace);
            }
        });
    }

    /// Gives at most one trip to each loop that only data can end, so that it is sure to end.
    pub fn bound_loops(&mut self) {
        self.for_each_nested(&mut |region| {
            if let RegionKind::Loop(Loop { trips, .. }) = &mut region.kind
                && !matches!(trips, Trips::Size(_))
            {
                *trips = Trips::Size(1.into());
            }
        });
    }

    /// Whether it is a loop with an open number of trips.
    pub fn is_open(&self) -> bool {
        matches!(self.kind, RegionKind::Loop(Loop { trips: Trips::Size(size), .. }) if size.is_open())
    }
}

impl Loop {
    /// The values that a trip ends with.
    pub fn results(&self) -> Vec<ValueId> {
        let carried = self.carried.iter().map(|carried| carried.next);
        let stacked = self.stacked.iter().map(|stacked| stacked.slice);
        carried.chain(stacked).chain(self.condition.map(|[_, next]| next)).collect()
    }
}
