//! Runs a plan on a GPU. All its buffers stay on the device. Unless its steps depend on data, a run
//! is one recording, which uploads the inputs, launches the kernels and downloads the outputs.

use std::ops::Range;
use std::slice;

use super::gpu_memory::GpuMemory;
use super::gpu_ports::PlacedRecording;
use super::gpu_steps::{Walk, is_static};
use super::{Plan, Progress, RunError};
use crate::device::{Command, Resource, Result, lock};

/// Inputs and outputs of more bytes than this are copied directly, without pinned memory.
const MAX_PINNED: usize = 32 << 20;

/// A plan's state on a GPU.
pub(super) struct GpuPlan {
    // Fields are dropped in order, and the recording refers to the memory.
    recorded: Option<Recorded>,
    /// The latest run on arrays that the user keeps on the device.
    pub placed: Option<PlacedRecording>,
    pub memory: GpuMemory,
}

/// The steps of a plan that takes the same ones in each run.
struct Recorded {
    recording: Resource,
    /// A staging copy on the host of the plan's memory, up to the end of the checked flags.
    pinned: Option<Resource>,
    /// The position of the call that each launch makes.
    calls: Vec<usize>,
}

impl std::fmt::Debug for GpuPlan {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("GpuPlan").finish_non_exhaustive()
    }
}

impl GpuPlan {
    /// All of the plan's calls must be to modules on the same device.
    pub fn new(plan: &Plan) -> Result<Self> {
        let this = Self { recorded: None, placed: None, memory: GpuMemory::new(plan)? };
        let recorded = is_static(plan.steps()).then(|| this.record(plan)).transpose()?;
        Ok(Self { recorded, ..this })
    }

    /// The device memory that it holds, without the constants that it may share.
    pub fn bytes(&self) -> usize {
        self.memory.bytes
    }

    fn record(&self, plan: &Plan) -> Result<Recorded> {
        let (_queue, go_on) = (lock(&self.memory.device.queue_lock), &mut |_| true);
        let mut walk = Walk::keeping_launches(plan, &self.memory, go_on);
        walk.steps(plan.steps()).map_err(|error| error.to_string())?;
        let calls = walk.launches.iter().flatten().map(|&(call, _)| call).collect();
        let (mut commands, Range { start: flags, end }) =
            (walk.commands, &self.memory.checked_flags);
        let pinned =
            (*end <= MAX_PINNED).then(|| self.memory.device.allocate_pinned(*end)).flatten();
        if let Some(Resource { handle, .. }) = pinned {
            let split = *self.memory.outputs.first().unwrap_or(flags);
            if split > 0 {
                commands.insert(
                    0,
                    Command::Upload { to: self.memory.at(0), from: handle, bytes: split },
                );
            }
            if let bytes @ 1.. = end - split {
                commands.push(Command::Download {
                    to: handle + split,
                    from: self.memory.at(split),
                    bytes,
                });
            }
        }
        // SAFETY: the maker of the plan vouched that each step keeps to its places. Those lie in
        // allocations that were sized for them, and that `self` keeps for as long as the recording.
        Ok(Recorded { recording: unsafe { self.memory.device.record(&commands) }?, pinned, calls })
    }

    /// # Safety
    /// `plan` must be the one that this was made from, and the buffers must have the sizes of its
    /// ports.
    pub unsafe fn run(
        &self,
        plan: &Plan,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        should_continue: &mut dyn FnMut(Progress) -> bool,
    ) -> std::result::Result<(), RunError> {
        let (_queue, driver) = (lock(&self.memory.device.queue_lock), &self.memory.device.driver);
        // SAFETY: the caller has checked the sizes, and `self` keeps what the recording names.
        unsafe {
            match &self.recorded {
                Some(Recorded { recording, pinned: Some(pinned), .. }) => {
                    self.run_through_pinned(recording, pinned, inputs, outputs)?;
                }
                recorded => {
                    self.memory.upload(inputs).map_err(RunError::Device)?;
                    match recorded {
                        Some(it) => {
                            driver.replay(it.recording.handle).map_err(RunError::Device)?;
                            self.memory.check_flags()?;
                        }
                        None => Walk::new(plan, &self.memory, should_continue).run()?,
                    }
                    for (output, &at) in outputs.iter_mut().zip(&self.memory.outputs) {
                        driver.read(self.memory.at(at), output).map_err(RunError::Device)?;
                    }
                }
            }
        }
        let mut calls = self.recorded.iter().flat_map(|recorded| &recorded.calls);
        let go_on = calls.all(|&call| should_continue(Progress::Call(call)));
        go_on.then_some(()).ok_or(RunError::Interrupted)
    }

    /// The buffers must be as for [`Self::run`], and the queue lock must be held.
    unsafe fn run_through_pinned(
        &self,
        recording: &Resource,
        pinned: &Resource,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
    ) -> std::result::Result<(), RunError> {
        let Range { start: flags, end } = self.memory.checked_flags;
        // SAFETY: the pinned memory is this long, and the queue lock makes it ours. No reference to
        // it is held while the device copies, which `replay` waits for.
        unsafe {
            let staged = || slice::from_raw_parts_mut(pinned.handle as *mut u8, end);
            for (input, &at) in inputs.iter().zip(&self.memory.inputs) {
                staged()[at..][..input.len()].copy_from_slice(input);
            }
            self.memory.device.driver.replay(recording.handle).map_err(RunError::Device)?;
            for (output, &at) in outputs.iter_mut().zip(&self.memory.outputs) {
                output.copy_from_slice(&staged()[at..][..output.len()]);
            }
            self.memory.report_raised(&staged()[flags..])
        }
    }
}
