//! Turns a plan's steps into a GPU's commands. Loops are unrolled. Where the next step depends on
//! data, the commands so far are run, and the host reads that data.

use super::gpu_memory::{GpuMemory, needs_copy};
use super::step::{Cursor, Loop, Motion, Step, Trips};
use super::{Place, Plan, Progress, RunError};
use crate::device::{Command, DeviceAddress};

/// A loop that depends on data runs its commands whenever this many have gathered.
const LONGEST_BATCH: usize = 4096;

/// Whether each run takes the same steps, whatever the data.
pub(super) fn is_static(steps: &[Step<Place>]) -> bool {
    steps.iter().all(|step| match step {
        Step::Calls(_) | Step::Copy { .. } => true,
        Step::Loop(Loop { trips: Trips::Count(_), condition: None, body, .. }) => is_static(body),
        Step::Loop(_) | Step::Branch { .. } => false,
    })
}

/// One pass over a plan's steps. The device's queue lock must be held.
pub(super) struct Walk<'a> {
    plan: &'a Plan,
    memory: &'a GpuMemory,
    cursors: Vec<DeviceAddress>,
    /// Where the inputs are, and then the outputs.
    pub ports: Vec<DeviceAddress>,
    /// The commands that have not been run.
    pub commands: Vec<Command>,
    /// If they are kept, all the launches so far, each with the position of its call.
    pub launches: Option<Vec<(usize, Command)>>,
    /// Is asked after each launch and each trip.
    should_continue: &'a mut dyn FnMut(Progress) -> bool,
}

type Result<T = ()> = std::result::Result<T, RunError>;

impl<'a> Walk<'a> {
    pub fn new(
        plan: &'a Plan,
        memory: &'a GpuMemory,
        should_continue: &'a mut dyn FnMut(Progress) -> bool,
    ) -> Self {
        let cursors = vec![memory.at(0); plan.cursors];
        let ports = memory.inputs.iter().chain(&memory.outputs).map(|&at| memory.at(at)).collect();
        Self { plan, memory, cursors, ports, commands: Vec::new(), launches: None, should_continue }
    }

    pub fn keeping_launches(
        plan: &'a Plan,
        memory: &'a GpuMemory,
        should_continue: &'a mut dyn FnMut(Progress) -> bool,
    ) -> Self {
        Self { launches: Some(Vec::new()), ..Self::new(plan, memory, should_continue) }
    }

    /// Takes all of the plan's steps, and waits for them.
    pub fn run(&mut self) -> Result {
        self.steps(self.plan.steps()).and_then(|()| self.flush())
    }

    /// Runs nothing if the steps [are static](is_static).
    pub fn steps(&mut self, steps: &[Step<Place>]) -> Result {
        for step in steps {
            match step {
                Step::Calls(calls) => calls.clone().try_for_each(|call| self.launch(call))?,
                Step::Copy { from, to, bytes } => {
                    self.copy(self.address(from)?, self.address(to)?, *bytes);
                }
                Step::Loop(this) => self.repeat(this)?,
                Step::Branch { condition, arms } => {
                    let holds = self.fetch(condition)? != [0];
                    self.steps(&arms[usize::from(holds)])?;
                }
            }
        }
        Ok(())
    }

    /// Runs the commands that have gathered.
    pub fn flush(&mut self) -> Result {
        let (device, commands) = (self.memory.device, std::mem::take(&mut self.commands));
        if !commands.is_empty() {
            // SAFETY: the maker of the plan vouched that each step keeps to its places. Those lie in
            // allocations that were sized for them, and that `memory` keeps.
            let run = || unsafe { device.driver.replay(device.record(&commands)?.handle) };
            run().map_err(RunError::Device)?;
        }
        self.memory.check_flags()
    }

    fn address(&self, place: &Place) -> Result<DeviceAddress> {
        match *place {
            Place::Cursor(number) => Ok(self.cursors[number]),
            Place::Input(input) => Ok(self.ports[input]),
            Place::Output(output) => Ok(self.ports[self.memory.inputs.len() + output]),
            _ => self.memory.address(place).map_err(RunError::Device),
        }
    }

    fn launch(&mut self, position: usize) -> Result {
        let call = &self.plan.calls[position];
        let module = call.code.module().expect("`GpuMemory::new` saw that it is there");
        let (launch, places) = (module.launch(call.entry), self.plan.arguments(call));
        let buffers = launch.buffers.iter().map(|&buffer| self.address(&places[buffer]));
        let mut arguments = buffers.collect::<Result<Vec<_>>>()?;
        arguments.extend(launch.can_fail.then(|| self.memory.flag(position)));
        let command = module.launch_command(call.entry, call.work, arguments);
        self.launches.iter_mut().for_each(|kept| kept.push((position, command.clone())));
        self.commands.push(command);
        (self.should_continue)(Progress::Call(position)).then_some(()).ok_or(RunError::Interrupted)
    }

    fn copy(&mut self, from: DeviceAddress, to: DeviceAddress, bytes: usize) {
        self.commands.extend((from != to && bytes > 0).then_some(Command::Copy {
            to,
            from,
            bytes,
        }));
    }

    fn fetch<const BYTES: usize>(&mut self, place: &Place) -> Result<[u8; BYTES]> {
        self.flush()?;
        let (from, mut bytes) = (self.address(place)?, [0; BYTES]);
        // SAFETY: the maker of the plan vouched that these bytes are there.
        unsafe { self.memory.device.driver.read(from, &mut bytes) }.map_err(RunError::Device)?;
        Ok(bytes)
    }

    fn repeat(&mut self, this: &Loop<Place>) -> Result {
        let trips = match &this.trips {
            Trips::Count(count) => *count,
            Trips::At(place) => i64::from_le_bytes(self.fetch(place)?).max(0) as usize,
            Trips::Unlimited => usize::MAX,
        };
        let is_counted = matches!(this.trips, Trips::Count(_));
        for trip in 0.. {
            for cursor in &this.cursors {
                self.cursors[cursor.number] = self.slice(cursor, trip, trips)?;
            }
            let has_ended = match &this.condition {
                _ if trip == trips => true,
                Some(place) => self.fetch(place)? == [0],
                None => false,
            };
            if has_ended {
                break;
            }
            if let Some(counter) = &this.counter {
                self.store(self.address(counter)?, trip as i64);
            }
            self.trip(this)?;
            if !is_counted && self.commands.len() >= LONGEST_BATCH {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// Takes the body's steps once, with aligned copies in the place of misaligned slices.
    fn trip(&mut self, this: &Loop<Place>) -> Result {
        let mut copies = Vec::new();
        for cursor in this.cursors.iter().filter(|cursor| needs_copy(cursor)) {
            let copy = self.memory.slice_copy(cursor.number);
            let slice = std::mem::replace(&mut self.cursors[cursor.number], copy);
            self.copy(slice, copy, cursor.bytes);
            if let Motion::Forwards(whole) | Motion::Backwards(whole) = &cursor.motion
                && matches!(whole, Place::Output(_) | Place::Arena(_) | Place::Cursor(_))
            {
                copies.push((copy, slice, cursor.bytes));
            }
        }
        self.steps(&this.body)?;
        copies.into_iter().for_each(|(from, to, bytes)| self.copy(from, to, bytes));
        (self.should_continue)(Progress::Trip).then_some(()).ok_or(RunError::Interrupted)
    }

    fn slice(&self, cursor: &Cursor<Place>, trip: usize, trips: usize) -> Result<DeviceAddress> {
        let (place, slice) = cursor.motion.slice(trip, trips);
        Ok(self.address(place)? + slice * cursor.bytes)
    }

    /// Writes a number by filling its bytes, which needs no memory on the host.
    fn store(&mut self, to: DeviceAddress, number: i64) {
        self.commands.push(Command::Fill { to, bytes: size_of::<i64>(), value: 0 });
        for (at, value) in number.to_le_bytes().into_iter().enumerate().filter(|it| it.1 != 0) {
            self.commands.push(Command::Fill { to: to + at, bytes: 1, value });
        }
    }
}
