//! Collects the buffers that lie in a plan's arena, and how long each is live.

use std::collections::HashMap;

use tunesmith_graph::{Lifetime, Part};
use tunesmith_ir::{Graph, Size, Value, ValueId};
use tunesmith_runtime::Place;

/// Where a buffer will be, once the arena is planned.
#[derive(Clone)]
pub(crate) enum PendingPlace {
    Settled(Place),
    /// In the arena: a position in `Arena::lifetimes`, and a byte offset within that buffer.
    Arena(usize, Size),
}

/// The buffers in the arena. Values that lie inside another share its buffer.
pub(crate) struct Arena<'a> {
    graph: &'a Graph,
    parts: &'a [Option<Part>],
    /// Each buffer's life, with its typical size.
    pub lifetimes: Vec<Lifetime>,
    pub bytes: Vec<Size>,
    /// The places that values have so far, in the arena or not.
    places: HashMap<ValueId, PendingPlace>,
    /// The step of the plan that is being placed.
    step: usize,
}

pub(crate) fn bytes_of(value: &Value) -> Size {
    value.dtype.bytes_for(value.layout.elements(&value.shape))
}

impl<'a> Arena<'a> {
    pub fn new(graph: &'a Graph, parts: &'a [Option<Part>]) -> Self {
        let inputs = graph.inputs.iter().enumerate().map(|(n, &value)| (value, Place::Input(n)));
        let outputs = graph.outputs.iter().enumerate().map(|(n, &value)| (value, Place::Output(n)));
        let ports = inputs.chain(outputs).map(|(id, place)| (id, PendingPlace::Settled(place)));
        let (lifetimes, bytes) = Default::default();
        Self { graph, parts, lifetimes, bytes, places: ports.collect(), step: 0 }
    }

    pub fn advance(&mut self) {
        self.step += 1;
    }

    pub fn bytes_of(&self, value: ValueId) -> Size {
        bytes_of(self.graph.value(value))
    }

    /// Adds a buffer that is live only during this step.
    pub fn add(&mut self, size: Size) -> PendingPlace {
        let bytes = size.typical() as usize;
        self.bytes.push(size);
        self.lifetimes.push(Lifetime { bytes, first_step: self.step, last_step: self.step });
        PendingPlace::Arena(self.lifetimes.len() - 1, 0.into())
    }

    /// Extends the lifetime of the buffer at a place to this step.
    pub fn keep_alive(&mut self, place: &PendingPlace) {
        if let PendingPlace::Arena(buffer, _) = place {
            self.lifetimes[*buffer].last_step = self.step;
        }
    }

    /// Puts a value at a place. Returns `false` if it has one already.
    pub fn try_put(&mut self, value: ValueId, place: &PendingPlace) -> bool {
        let is_new = !self.places.contains_key(&value);
        self.places.entry(value).or_insert_with(|| place.clone());
        is_new
    }

    /// The place of a value, which is then live in this step. It gets a buffer if it has no place.
    pub fn place_of(&mut self, mut value: ValueId) -> PendingPlace {
        let mut start = Size::new(0);
        while let Some(part) = self.parts[value.0] {
            (value, start) = (part.whole, start + part.start);
        }
        let known = self.places.get(&value).cloned();
        let place = known.unwrap_or_else(|| self.add(self.bytes_of(value)));
        self.try_put(value, &place);
        self.keep_alive(&place);
        let PendingPlace::Arena(buffer, offset) = place else { return place };
        PendingPlace::Arena(buffer, offset + start * self.graph.value(value).dtype.bytes() as i64)
    }
}
