//! Runs a plan on a GPU. All its buffers stay on the device. Unless its steps depend on data, a run
//! is one recording, which uploads the inputs, launches the kernels and downloads the outputs.

use std::collections::HashMap;
use std::ops::Range;
use std::slice;
use std::sync::Arc;

use super::gpu_steps::{Walk, is_static, needs_copy};
use super::step::{Step, StepMap};
use super::{Place, Plan, Port, Progress, RunError};
use crate::Code;
use crate::device::{Command, Device, DeviceAddress, Module, Resource, Result, lock};

/// The alignment of each buffer within a device allocation.
pub(super) const ALIGN: usize = 256;
/// Inputs and outputs of more bytes than this are copied directly, without pinned memory.
const MAX_PINNED: usize = 32 << 20;
/// The byte that fills new memory. As a float it is NaN, which exposes reads of unwritten memory.
const UNWRITTEN: u8 = 0xff;

/// A plan's state on a GPU. One allocation holds, in order, the inputs, the outputs, a flag for
/// each call that is set if its lookup fails, the copies of misaligned slices, and the arena.
pub(super) struct GpuPlan {
    pub(super) device: &'static Device,
    /// The offsets of the inputs, and below of the outputs and the others, in `memory`.
    pub(super) inputs: Vec<usize>,
    outputs: Vec<usize>,
    /// The bytes that hold the flags, up to that of the last call that can fail.
    checked_flags: Range<usize>,
    slice_copies: HashMap<usize, usize>,
    arena: usize,
    // Fields are dropped in order, and the recording refers to all that follow.
    recorded: Option<Recorded>,
    pub(super) memory: Resource,
    /// The device's copy of each constant, by the address of its bytes on the host.
    constants: HashMap<usize, Arc<Resource>>,
    _code: Vec<Arc<Code>>,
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

/// Returns `end`, and advances it past so many bytes to the next aligned offset.
fn reserve(bytes: usize, end: &mut usize) -> usize {
    std::mem::replace(end, end.saturating_add(bytes.next_multiple_of(ALIGN)))
}

fn lay_out(ports: &[Port], end: &mut usize) -> Vec<usize> {
    ports.iter().map(|port| reserve(port.bytes, end)).collect()
}

/// Uploads the constants that a plan's kernels and other steps read.
fn upload_constants(
    plan: &Plan,
    modules: &[&Module],
    device: &'static Device,
) -> Result<HashMap<usize, Arc<Resource>>> {
    let mut places = Vec::new();
    let place = &mut |place: &Place| places.push(place.clone());
    StepMap { place, number: &mut |_: &usize| (), call: &|at| at }.apply(plan.steps());
    for (call, module) in plan.calls().iter().zip(modules) {
        let buffers = module.launch(call.entry).buffers.iter();
        places.extend(buffers.map(|&buffer| plan.arguments(call)[buffer].clone()));
    }
    let mut constants = HashMap::new();
    for place in &places {
        let (bytes, copy) = match place {
            Place::Constant(data, _) => {
                (data.as_slice(), device.upload_constant(data.clone(), data.as_slice())?)
            }
            Place::Table(tensor) => {
                (tensor.bytes(), device.upload_constant(tensor.clone(), tensor.bytes())?)
            }
            _ => continue,
        };
        constants.insert(bytes.as_ptr().addr(), copy);
    }
    Ok(constants)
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
        let (inputs, outputs) =
            (lay_out(plan.inputs(), &mut end), lay_out(plan.outputs(), &mut end));
        let flag_bytes = 4 * plan.calls().len();
        let flags = reserve(flag_bytes, &mut end);
        let mut calls = plan.calls().iter().zip(&modules);
        let last_to_fail = calls.rposition(|(call, module)| module.launch(call.entry).can_fail);
        let cursors = Step::loops(plan.steps()).into_iter().flat_map(|this| &this.cursors);
        let slice_copies = cursors
            .filter(|cursor| needs_copy(cursor))
            .map(|cursor| (cursor.number, reserve(cursor.bytes, &mut end)))
            .collect();
        let bytes = end.saturating_add(plan.arena_bytes());
        let mut this = Self {
            device,
            inputs,
            outputs,
            checked_flags: flags..flags + last_to_fail.map_or(0, |last| 4 * (last + 1)),
            slice_copies,
            arena: end,
            recorded: None,
            memory: device.allocate(bytes)?,
            constants: upload_constants(plan, &modules, device)?,
            _code: plan.calls().iter().map(|call| Arc::clone(&call.code)).collect(),
        };
        let clearing = [
            Command::Fill { to: this.at(0), bytes, value: UNWRITTEN },
            Command::Fill { to: this.at(flags), bytes: flag_bytes, value: 0 },
        ];
        // SAFETY: both ranges lie in the allocation.
        unsafe { device.driver.replay(device.record(&clearing)?.handle) }?;
        this.recorded = is_static(plan.steps()).then(|| this.record(plan)).transpose()?;
        Ok(this)
    }

    fn record(&self, plan: &Plan) -> Result<Recorded> {
        let mut calls = Vec::new();
        let observer = &mut |progress, _: Option<&Command>| {
            if let Progress::Call(call) = progress {
                calls.push(call);
            }
            true
        };
        let mut walk = Walk::new(plan, self, observer);
        walk.steps(plan.steps()).map_err(|error| error.to_string())?;
        let (mut commands, Range { start: flags, end }) = (walk.commands, &self.checked_flags);
        let pinned = (*end <= MAX_PINNED).then(|| self.device.allocate_pinned(*end)).flatten();
        if let Some(Resource { handle, .. }) = pinned {
            let split = *self.outputs.first().unwrap_or(flags);
            if split > 0 {
                commands.insert(0, Command::Upload { to: self.at(0), from: handle, bytes: split });
            }
            if let bytes @ 1.. = end - split {
                commands.push(Command::Download {
                    to: handle + split,
                    from: self.at(split),
                    bytes,
                });
            }
        }
        // SAFETY: the maker of the plan vouched that each step keeps to its places. Those lie in
        // allocations that were sized for them, and that `self` keeps for as long as the recording.
        Ok(Recorded { recording: unsafe { self.device.record(&commands) }?, pinned, calls })
    }

    pub(super) fn at(&self, offset: usize) -> DeviceAddress {
        DeviceAddress(self.memory.handle, offset)
    }

    /// The address of any place but a cursor.
    pub(super) fn address(&self, place: &Place) -> Result<DeviceAddress> {
        let constant =
            |bytes: &[u8]| DeviceAddress(self.constants[&bytes.as_ptr().addr()].handle, 0);
        Ok(match place {
            Place::Input(input) => self.at(self.inputs[*input]),
            Place::Output(output) => self.at(self.outputs[*output]),
            Place::Arena(offset) => self.at(self.arena + offset),
            Place::Constant(data, offset) => constant(data.as_slice()) + *offset,
            Place::Table(tensor) => constant(tensor.bytes()),
            Place::Cursor(_) | Place::Unused => return Err("a kernel's buffer has no place".into()),
        })
    }

    pub(super) fn flag(&self, call: usize) -> DeviceAddress {
        self.at(self.checked_flags.start + 4 * call)
    }

    pub(super) fn slice_copy(&self, cursor: usize) -> DeviceAddress {
        self.at(self.slice_copies[&cursor])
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
        let (_queue, driver) = (lock(&self.device.queue_lock), &self.device.driver);
        // SAFETY: the caller has checked the sizes, and `self` keeps what the recording names.
        unsafe {
            match &self.recorded {
                Some(Recorded { recording, pinned: Some(pinned), .. }) => {
                    self.run_through_pinned(recording, pinned, inputs, outputs)?;
                }
                recorded => {
                    self.upload(inputs).map_err(RunError::Device)?;
                    let observer = &mut |progress, _: Option<&Command>| should_continue(progress);
                    let mut walk = Walk::new(plan, self, observer);
                    match recorded {
                        Some(it) => driver.replay(it.recording.handle).map_err(RunError::Device)?,
                        None => walk.steps(plan.steps())?,
                    }
                    walk.flush()?;
                    for (output, &at) in outputs.iter_mut().zip(&self.outputs) {
                        driver.read(self.at(at), output).map_err(RunError::Device)?;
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
        let Range { start: flags, end } = self.checked_flags;
        // SAFETY: the pinned memory is this long, and the queue lock makes it ours. No reference to
        // it is held while the device copies, which `replay` waits for.
        unsafe {
            let staged = || slice::from_raw_parts_mut(pinned.handle as *mut u8, end);
            for (input, &at) in inputs.iter().zip(&self.inputs) {
                staged()[at..][..input.len()].copy_from_slice(input);
            }
            self.device.driver.replay(recording.handle).map_err(RunError::Device)?;
            for (output, &at) in outputs.iter_mut().zip(&self.outputs) {
                output.copy_from_slice(&staged()[at..][..output.len()]);
            }
            self.report_raised(&staged()[flags..])
        }
    }

    /// # Safety
    /// The buffers must have the sizes of the plan's inputs.
    pub(super) unsafe fn upload(&self, inputs: &[&[u8]]) -> Result<()> {
        inputs.iter().zip(&self.inputs).try_for_each(|(input, &at)| {
            // SAFETY: the input's part of the allocation is as long as it is.
            unsafe { self.device.driver.write(self.at(at), input) }
        })
    }

    /// Fails if a lookup has failed since the last check.
    pub(super) fn check_flags(&self) -> std::result::Result<(), RunError> {
        let mut flags = vec![0; self.checked_flags.len()];
        if !flags.is_empty() {
            // SAFETY: the flags lie inside the allocation.
            unsafe { self.device.driver.read(self.flag(0), &mut flags) }
                .map_err(RunError::Device)?;
        }
        self.report_raised(&flags)
    }

    /// If one of these copies of the flags is raised, clears them all and fails with its call.
    fn report_raised(&self, flags: &[u8]) -> std::result::Result<(), RunError> {
        let Some(at) = flags.iter().position(|&byte| byte != 0) else { return Ok(()) };
        // SAFETY: the flags lie inside the allocation.
        let cleared = unsafe { self.device.driver.write(self.flag(0), &vec![0; flags.len()]) };
        cleared.map_err(RunError::Device).and(Err(RunError::Lookup { call: at / 4 }))
    }
}
