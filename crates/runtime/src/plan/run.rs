//! One run of a plan on the CPU. All of its steps, loops included, share one parallel region.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use super::step::{Cursor, Loop, Step, Trips};
use super::{Place, Plan, Progress, RunError, Workspace};
use crate::pool::Region;

/// A kernel, which runs the work items `begin..end`. It returns non-zero if a looked-up index was
/// out of range.
#[cfg(target_arch = "x86_64")]
type KernelFn = unsafe extern "sysv64" fn(*const *mut u8, *mut u8, begin: i64, end: i64) -> i32;
#[cfg(not(target_arch = "x86_64"))]
type KernelFn = unsafe extern "C" fn(*const *mut u8, *mut u8, begin: i64, end: i64) -> i32;

/// The buffers and the workspace must have been checked against the plan.
pub(super) struct Run<'a, 'b> {
    pub plan: &'a Plan,
    pub region: Region<'a>,
    pub workspace: &'a mut Workspace,
    pub inputs: &'a [&'a [u8]],
    pub outputs: &'a mut [&'b mut [u8]],
    pub should_continue: &'a mut dyn FnMut(Progress) -> bool,
}

impl Run<'_, '_> {
    pub fn steps(&mut self, steps: &[Step<Place>]) -> Result<(), RunError> {
        for step in steps {
            match step {
                Step::Calls(calls) => self.calls(calls.clone())?,
                Step::Copy { from, to, bytes } => {
                    let (from, to) = (self.address(from), self.address(to));
                    // SAFETY: the caller of `with_steps` vouched that both places have these bytes,
                    // and that the second may be written. No kernel is running.
                    unsafe { ptr::copy(from, to, *bytes) };
                }
                Step::Loop(this) => self.repeat(this)?,
                Step::Branch { condition, arms } => {
                    let holds = self.holds(condition);
                    self.steps(&arms[usize::from(holds)])?;
                }
            }
        }
        Ok(())
    }

    fn address(&mut self, place: &Place) -> *mut u8 {
        match *place {
            Place::Input(input) => self.inputs[input].as_ptr().cast_mut(),
            Place::Output(output) => self.outputs[output].as_mut_ptr(),
            Place::Arena(offset) => self.workspace.arena.get_mut().wrapping_add(offset),
            Place::Cursor(number) => *self.workspace.cursors[number].get_mut(),
            Place::Constant(ref memory, offset) => memory.start().wrapping_add(offset),
            Place::Table(ref tensor) => tensor.bytes().as_ptr().cast_mut(),
            Place::Unused => ptr::null_mut(),
        }
    }

    fn holds(&mut self, condition: &Place) -> bool {
        // SAFETY: the caller of `with_steps` vouched that a byte is there. No kernel is running.
        unsafe { self.address(condition).read() != 0 }
    }

    fn report(&mut self, progress: Progress) -> Result<(), RunError> {
        if (self.should_continue)(progress) { Ok(()) } else { Err(RunError::Interrupted) }
    }

    fn repeat(&mut self, this: &Loop<Place>) -> Result<(), RunError> {
        let trips = match &this.trips {
            Trips::Count(count) => *count,
            Trips::At(place) => {
                // SAFETY: the caller of `with_steps` vouched that eight bytes are there.
                let count = unsafe { self.address(place).cast::<i64>().read_unaligned() };
                count.max(0) as usize
            }
            Trips::Unlimited => usize::MAX,
        };
        let mut trip = 0;
        loop {
            this.cursors.iter().for_each(|cursor| self.move_cursor(cursor, trip, trips));
            if trip == trips || this.condition.as_ref().is_some_and(|place| !self.holds(place)) {
                return Ok(());
            }
            if let Some(counter) = &this.counter {
                // SAFETY: the caller of `with_steps` vouched that eight bytes may be written there.
                unsafe { self.address(counter).cast::<i64>().write_unaligned(trip as i64) };
            }
            self.steps(&this.body)?;
            self.report(Progress::Trip)?;
            trip += 1;
        }
    }

    fn move_cursor(&mut self, cursor: &Cursor<Place>, trip: usize, trips: usize) {
        let (place, slice) = cursor.motion.slice(trip, trips);
        let address = self.address(place).wrapping_add(slice * cursor.bytes);
        *self.workspace.cursors[cursor.number].get_mut() = address;
    }

    fn calls(&mut self, positions: Range<usize>) -> Result<(), RunError> {
        let (plan, mut passed) = (self.plan, None);
        for position in positions {
            let call = &plan.calls[position];
            // While the table stays as it is, the other threads keep it in their caches.
            if passed.replace(&call.args) != Some(&call.args) {
                for (argument, place) in plan.arguments(call).iter().enumerate() {
                    *self.workspace.arguments[argument].get_mut() = self.address(place);
                }
            }
            self.call(position)?;
        }
        Ok(())
    }

    /// Makes a call whose arguments are in the workspace's table.
    fn call(&mut self, position: usize) -> Result<(), RunError> {
        let call = &self.plan.calls[position];
        let entry = call.code.address(call.entry).expect("`with_steps` saw that it is there");
        // SAFETY: the caller of `with_steps` vouched that a function of this type is there.
        let kernel = unsafe { mem::transmute::<*const u8, KernelFn>(entry) };
        let Workspace { arguments, scratch, .. } = &*self.workspace;
        let failed = AtomicBool::new(false);
        let per_round = call.work / call.rounds.max(1);
        for first in (0..call.rounds).map(|round| round * per_round) {
            self.region.parallel_for(per_round, &|thread, Range { start, end }| {
                let (table, scratch) = (arguments.as_ptr().cast(), scratch[thread].load(Relaxed));
                // SAFETY: this is the call that `with_steps` describes. The buffers' sizes and
                // alignments have been checked, those that may be written are borrowed exclusively,
                // and the pool gives each work item, and each thread number, to one thread at a time.
                if unsafe { kernel(table, scratch, first + start, first + end) } != 0 {
                    failed.store(true, Relaxed);
                }
            });
        }
        if failed.into_inner() {
            return Err(RunError::Lookup { call: position });
        }
        self.report(Progress::Call(position))
    }
}
