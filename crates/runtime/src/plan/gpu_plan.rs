//! Runs a plan on a GPU. All its buffers stay on the device, and a run is one recording, which
//! uploads the inputs, launches the kernels and downloads the outputs.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use super::{Place, Plan, Port, RunError};
use crate::Code;
use crate::device::{Command, Device, DeviceAddress, Module, Resource, Result, lock};

/// The alignment of each buffer within a device allocation.
pub(super) const ALIGN: usize = 256;
/// Inputs and outputs of more bytes than this are copied directly, without pinned memory.
const MAX_PINNED: usize = 32 << 20;
/// The byte that fills new memory. As a float it is NaN, which exposes reads of unwritten memory.
const UNWRITTEN: u8 = 0xff;

/// A plan's state on a GPU. One allocation holds, in order, the inputs, the outputs, a flag for
/// each call that is set if its lookup fails, and the arena.
pub(super) struct GpuPlan {
    pub(super) device: &'static Device,
    /// The launch command of each call.
    pub(super) launches: Vec<Command>,
    /// The offsets of the inputs, and below of the outputs, in `memory`.
    pub(super) inputs: Vec<usize>,
    outputs: Vec<usize>,
    /// The bytes of `memory` that hold the flags, up to that of the last call that can fail.
    checked_flags: Range<usize>,
    // Fields are dropped in order, and the recording refers to all that follow.
    recording: Resource,
    /// A staging copy on the host of `memory`, up to the end of `checked_flags`.
    pinned: Option<Resource>,
    pub(super) memory: Resource,
    _constants: Vec<Arc<Resource>>,
    _code: Vec<Arc<Code>>,
}

impl std::fmt::Debug for GpuPlan {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("GpuPlan").finish_non_exhaustive()
    }
}

/// Assigns each port an aligned offset from `end` on, and advances `end`.
fn lay_out(ports: &[Port], end: &mut usize) -> Vec<usize> {
    let place = |port: &Port| {
        let start = *end;
        *end = start.saturating_add(port.bytes.next_multiple_of(ALIGN));
        start
    };
    ports.iter().map(place).collect()
}

impl GpuPlan {
    /// All of the plan's calls must be to modules on the same device.
    pub fn new(plan: &Plan) -> Result<Self> {
        let modules = plan.calls().iter().map(|call| call.code.module());
        let modules: Vec<&Module> =
            modules.collect::<Option<_>>().ok_or("a kernel is not for a GPU")?;
        let device = modules.first().ok_or("the plan has no kernel")?.device();
        let _queue = lock(&device.queue_lock);
        let mut end = 0;
        let inputs = lay_out(plan.inputs(), &mut end);
        let (first_output, outputs) = (end, lay_out(plan.outputs(), &mut end));
        let (flags, flag_bytes) = (end, 4 * plan.calls().len());
        let arena = flags.saturating_add(flag_bytes.next_multiple_of(ALIGN));
        let bytes = arena.saturating_add(plan.arena_bytes());
        let memory = device.allocate(bytes)?;
        let at = |offset| DeviceAddress(memory.handle, offset);

        let (mut constants, mut launches, mut end) = (Vec::new(), Vec::new(), flags);
        for (position, (call, module)) in plan.calls().iter().zip(modules).enumerate() {
            let launch = module.launch(call.entry);
            let mut arguments = Vec::new();
            for &buffer in &launch.buffers {
                let mut upload_constant = |owner, bytes, offset| {
                    constants.push(device.upload_constant(owner, bytes)?);
                    Result::Ok(DeviceAddress(constants[constants.len() - 1].handle, offset))
                };
                arguments.push(match &plan.arguments(call)[buffer] {
                    Place::Input(input) => at(inputs[*input]),
                    Place::Output(output) => at(outputs[*output]),
                    Place::Arena(offset) => at(arena + offset),
                    Place::Constant(data, offset) => {
                        upload_constant(data.clone(), data.as_slice(), *offset)?
                    }
                    Place::Table(tensor) => upload_constant(tensor.clone(), tensor.bytes(), 0)?,
                    Place::Cursor(_) | Place::Unused => {
                        return Err("a kernel's buffer has no place".into());
                    }
                });
            }
            if launch.can_fail {
                arguments.push(at(flags + 4 * position));
                end = flags + 4 * (position + 1);
            }
            launches.push(module.launch_command(call.entry, call.work, arguments));
        }

        let pinned = (end <= MAX_PINNED).then(|| device.allocate_pinned(end)).flatten();
        let mut commands = launches.clone();
        if let Some(Resource { handle, .. }) = pinned {
            commands.insert(0, Command::Upload { to: at(0), from: handle, bytes: first_output });
            commands.push(Command::Download {
                to: handle + first_output,
                from: at(first_output),
                bytes: end - first_output,
            });
            commands.retain(|command| {
                !matches!(
                    command,
                    Command::Upload { bytes: 0, .. } | Command::Download { bytes: 0, .. }
                )
            });
        }
        let clearing = [
            Command::Fill { to: at(0), bytes, value: UNWRITTEN },
            Command::Fill { to: at(flags), bytes: flag_bytes, value: 0 },
        ];
        // SAFETY: the maker of the plan vouched that each kernel keeps to its places. Those lie in
        // allocations that were sized for them, and that `self` keeps for as long as the recording.
        let recording = unsafe {
            device.driver.replay(device.record(&clearing)?.handle)?;
            device.record(&commands)?
        };
        Ok(Self {
            device,
            launches,
            inputs,
            outputs,
            checked_flags: flags..end,
            recording,
            pinned,
            memory,
            _constants: constants,
            _code: plan.calls().iter().map(|call| Arc::clone(&call.code)).collect(),
        })
    }

    /// # Safety
    /// The buffers must have the sizes of the plan's ports.
    pub unsafe fn run(
        &mut self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
    ) -> std::result::Result<(), RunError> {
        let _queue = lock(&self.device.queue_lock);
        // SAFETY: the caller has checked the sizes.
        let failed =
            unsafe { self.run_and_find_failure(inputs, outputs) }.map_err(RunError::Device)?;
        match failed {
            Some(call) => {
                self.clear_flags().map_err(RunError::Device).and(Err(RunError::Lookup { call }))
            }
            None => Ok(()),
        }
    }

    /// Runs the plan, and returns the first call whose lookup failed. The buffers must be as for
    /// [`Self::run`].
    unsafe fn run_and_find_failure(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
    ) -> Result<Option<usize>> {
        let driver = &self.device.driver;
        let Range { start: flags, end } = self.checked_flags;
        let first_failed = |flags: &[u8]| flags.iter().position(|&byte| byte != 0).map(|at| at / 4);
        let Some(pinned) = &self.pinned else {
            let mut raised = vec![0; end - flags];
            // SAFETY: each buffer has the size of its part of the allocation.
            unsafe {
                self.upload(inputs)?;
                driver.replay(self.recording.handle)?;
                for (output, &at) in outputs.iter_mut().zip(&self.outputs) {
                    driver.read(DeviceAddress(self.memory.handle, at), output)?;
                }
                if end > flags {
                    driver.read(DeviceAddress(self.memory.handle, flags), &mut raised)?;
                }
            }
            return Ok(first_failed(&raised));
        };
        // SAFETY: the pinned memory is this long, and the queue lock makes it ours. No reference to
        // it is held while the device copies, which `replay` waits for.
        unsafe {
            let staged = || slice::from_raw_parts_mut(pinned.handle as *mut u8, end);
            for (input, &at) in inputs.iter().zip(&self.inputs) {
                staged()[at..][..input.len()].copy_from_slice(input);
            }
            driver.replay(self.recording.handle)?;
            for (output, &at) in outputs.iter_mut().zip(&self.outputs) {
                output.copy_from_slice(&staged()[at..][..output.len()]);
            }
            Ok(first_failed(&staged()[flags..]))
        }
    }

    /// # Safety
    /// The buffers must have the sizes of the plan's inputs.
    pub(super) unsafe fn upload(&self, inputs: &[&[u8]]) -> Result<()> {
        inputs.iter().zip(&self.inputs).try_for_each(|(input, &at)| {
            // SAFETY: the input's part of the allocation is as long as it is.
            unsafe { self.device.driver.write(DeviceAddress(self.memory.handle, at), input) }
        })
    }

    pub(super) fn clear_flags(&self) -> Result<()> {
        let Range { start: flags, end } = self.checked_flags;
        // SAFETY: the flags lie inside the allocation.
        unsafe {
            self.device
                .driver
                .write(DeviceAddress(self.memory.handle, flags), &vec![0; end - flags])
        }
    }
}
