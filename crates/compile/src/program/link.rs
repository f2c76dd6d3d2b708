//! Joins programs into a plan.

use std::sync::Arc;

use tunesmith_ir::Size;
use tunesmith_ir::loops::Phase;
use tunesmith_runtime::step::{Cursor, Loop, Motion, Step, StepMap, Trips};
use tunesmith_runtime::{Call, Place, Plan, Port};

use super::Program;
use super::binaries::CachePolicy;
use crate::Result;

/// Builds a plan from programs for one target.
pub struct Linker {
    calls: Vec<Call>,
    places: Vec<Place>,
    /// The position of each program's first call.
    first_calls: Vec<usize>,
    /// The order in which the programs run, unless each runs once, in the order of adding.
    flow: Option<Vec<Step<Place>>>,
    /// For each cursor, the size of what it points to.
    cursor_bytes: Vec<usize>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    arena_bytes: usize,
    scratch_bytes: usize,
}

impl Linker {
    pub fn new(inputs: Vec<Port>, outputs: Vec<Port>) -> Self {
        let (calls, places, first_calls, flow, cursor_bytes, arena_bytes, scratch_bytes) =
            Default::default();
        Self {
            calls,
            places,
            first_calls,
            flow,
            cursor_bytes,
            inputs,
            outputs,
            arena_bytes,
            scratch_bytes,
        }
    }

    /// A linker for programs that run in this order. Its calls count the programs as they are added.
    pub(crate) fn with_flow(inputs: Vec<Port>, outputs: Vec<Port>, flow: Vec<Step<Place>>) -> Self {
        let mut this = Self::new(inputs, outputs);
        this.reserve_for_steps(&flow);
        Self { flow: Some(flow), ..this }
    }

    /// Allocates for this many calls and places at once, since an open plan links at every new size.
    pub(crate) fn expect(&mut self, calls: usize, places: usize) {
        self.calls.reserve(calls);
        self.places.reserve(places);
    }

    /// Makes room for some bytes at a place in the arena, or checks that another place has them.
    fn reserve(&mut self, place: &Place, bytes: usize, what: &str) {
        let capacity = match *place {
            Place::Input(input) => self.inputs[input].bytes,
            Place::Output(output) => self.outputs[output].bytes,
            Place::Cursor(number) => self.cursor_bytes[number],
            Place::Constant(ref memory, offset) => memory.as_slice().len() - offset,
            Place::Table(ref tensor) => tensor.bytes().len(),
            Place::Arena(offset) => {
                self.arena_bytes = self.arena_bytes.max(offset.saturating_add(bytes));
                bytes
            }
            Place::Unused => 0,
        };
        assert!(bytes <= capacity, "buffer {what} does not fit its place");
    }

    fn reserve_for_steps(&mut self, steps: &[Step<Place>]) {
        for step in steps {
            match step {
                Step::Calls(_) => {}
                Step::Copy { from, to, bytes } => {
                    [from, to]
                        .into_iter()
                        .for_each(|place| self.reserve(place, *bytes, "of a copy"));
                }
                Step::Loop(this) => self.reserve_for_loop(this),
                Step::Branch { condition, arms } => {
                    self.reserve(condition, 1, "of a condition");
                    arms.iter().for_each(|arm| self.reserve_for_steps(arm));
                }
            }
        }
    }

    fn reserve_for_loop(
        &mut self,
        Loop { trips, condition, counter, cursors, body }: &Loop<Place>,
    ) {
        let count = if let Trips::At(place) = trips { Some(place) } else { None };
        count.into_iter().chain(counter).for_each(|place| self.reserve(place, 8, "of a count"));
        condition.iter().for_each(|place| self.reserve(place, 1, "of a condition"));
        for Cursor { number, bytes, motion } in cursors {
            match (motion, trips) {
                (Motion::Alternating(pair), _) => {
                    pair.iter().for_each(|place| self.reserve(place, *bytes, "of a state"));
                }
                (Motion::Forwards(whole) | Motion::Backwards(whole), Trips::Count(count)) => {
                    self.reserve(whole, bytes.saturating_mul(*count), "of slices");
                }
                _ => panic!("a loop has slices, but no count of trips"),
            }
            assert_eq!(*number, self.cursor_bytes.len(), "cursors are numbered in order");
            self.cursor_bytes.push(*bytes);
        }
        self.reserve_for_steps(body);
    }

    /// Appends the kernels of `phase`, given where each of the program's buffers is. Their sizes
    /// must be fixed, as those of the kernels that run at load always are.
    pub fn add(&mut self, program: &Program, phase: Phase, places: &[Place]) -> Result<()> {
        assert!(phase == Phase::Load || program.interface.parameters.is_empty(), "sizes are open");
        let sizes = Vec::from_iter(program.interface.sizes().map(Size::typical));
        self.add_sized(program, phase, places.iter().cloned(), &sizes)
    }

    /// Like [`Self::add`], with the values of [`Interface::sizes`](super::Interface::sizes). They,
    /// and the parameter block among the places, must be for the same values of the symbols.
    pub(crate) fn add_sized(
        &mut self,
        program: &Program,
        phase: Phase,
        places: impl Iterator<Item = Place>,
        sizes: &[i64],
    ) -> Result<()> {
        let mut all_places = std::mem::take(&mut self.places);
        let first = all_places.len();
        all_places.extend(places);
        let (args, places) = (first..all_places.len(), &all_places[first..]);
        let (bytes, rest) = sizes.split_at(program.interface.buffers.len());
        let (work, scratch_bytes) = rest.split_at(2 * program.interface.kernels.len());
        for (position, buffer) in program.buffers(phase) {
            if buffer.kind.is_passed() || !matches!(places[position], Place::Unused) {
                self.reserve(&places[position], bytes[position] as usize, &buffer.name);
            }
        }
        self.places = all_places;
        self.first_calls.push(self.calls.len());
        self.scratch_bytes = self.scratch_bytes.max(scratch_bytes[0] as usize);
        let kernels = program.interface.kernels.iter().enumerate();
        for (number, _) in kernels.filter(|(_, kernel)| kernel.phase == phase) {
            let (code, args) = (Arc::clone(program.code(CachePolicy::OnDisk)?), args.clone());
            let entry = program.native().map_or(number, |object| object.entries[number]);
            let (work, rounds) = (work[2 * number], work[2 * number + 1]);
            self.calls.push(Call { code, entry, args, work, rounds });
        }
        Ok(())
    }

    #[allow(unsafe_code, reason = "the one place where generated code comes to be trusted")]
    pub fn finish(self) -> Plan {
        let Self { calls, places, first_calls, flow, inputs, outputs, .. } = self;
        let Self { arena_bytes, scratch_bytes, .. } = self;
        let call = &|program: usize| first_calls.get(program).copied().unwrap_or(calls.len());
        let steps = match flow {
            Some(flow) => {
                StepMap { place: &mut Place::clone, number: &mut |&n| n, call }.apply(&flow)
            }
            None => vec![Step::Calls(0..calls.len())],
        };
        // SAFETY: a `Program` is only ever made by lowering a legal schedule and generating code
        // for it, and such code keeps to its buffers. `reserve` saw that each of those fits its
        // place, and did the same for the steps. They come from `flow.rs`, which writes only to the
        // arena and the outputs, and gives a cursor only to the values inside its loop.
        unsafe {
            Plan::with_steps(calls, places, steps, inputs, outputs, arena_bytes, scratch_bytes)
        }
    }
}
