//! Gives each of a plan's buffers a place on a GPU.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::step::{Cursor, Motion, Step, StepMap};
use super::{Place, Plan, Port, RunError};
use crate::Code;
use crate::device::{Command, Device, DeviceAddress, Module, Resource, Result, lock};

/// The alignment of each buffer within a device allocation.
pub(super) const ALIGN: usize = 256;
/// Kernels may assume this alignment of each buffer.
pub(super) const KERNEL_ALIGN: usize = 16;
/// The byte that fills new memory. As a float it is NaN, which exposes reads of unwritten memory.
const UNWRITTEN: u8 = 0xff;

/// One allocation holds, in order, the inputs, the outputs, a flag for each call that is set if its
/// lookup fails, the copies of misaligned slices, and the arena.
pub(super) struct GpuMemory {
    pub device: &'static Device,
    /// The offsets of the inputs, and below of the outputs and the others, in `allocation`.
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// The bytes that hold the flags, up to that of the last call that can fail.
    pub checked_flags: Range<usize>,
    slice_copies: HashMap<usize, usize>,
    arena: usize,
    allocation: Resource,
    /// The size of `allocation`.
    pub bytes: usize,
    /// The device's copy of each constant, by the address of its bytes on the host.
    constants: HashMap<usize, Arc<Resource>>,
    _code: Vec<Arc<Code>>,
}

/// Whether a cursor's slices are misaligned, so that kernels must work on a copy of each.
pub(super) fn needs_copy(cursor: &Cursor<Place>) -> bool {
    !matches!(cursor.motion, Motion::Alternating(_)) && !cursor.bytes.is_multiple_of(KERNEL_ALIGN)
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

impl GpuMemory {
    /// All of the plan's calls must be to modules on the same device.
    pub fn new(plan: &Plan) -> Result<Self> {
        let modules = plan.calls().iter().map(|call| call.code.module());
        let modules: Vec<&Module> =
            modules.collect::<Option<_>>().ok_or("a kernel is not for a GPU")?;
        let device = plan.device()?;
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
        let this = Self {
            device,
            inputs,
            outputs,
            checked_flags: flags..flags + last_to_fail.map_or(0, |last| 4 * (last + 1)),
            slice_copies,
            arena: end,
            allocation: device.allocate(bytes)?,
            bytes,
            constants: upload_constants(plan, &modules, device)?,
            _code: plan.calls().iter().map(|call| Arc::clone(&call.code)).collect(),
        };
        let clearing = [
            Command::Fill { to: this.at(0), bytes, value: UNWRITTEN },
            Command::Fill { to: this.at(flags), bytes: flag_bytes, value: 0 },
        ];
        // SAFETY: both ranges lie in the allocation.
        unsafe { device.driver.replay(device.record(&clearing)?.handle) }?;
        Ok(this)
    }

    pub fn at(&self, offset: usize) -> DeviceAddress {
        DeviceAddress(self.allocation.handle, offset)
    }

    /// The address of a place that is the same in every run.
    pub fn address(&self, place: &Place) -> Result<DeviceAddress> {
        let constant =
            |bytes: &[u8]| DeviceAddress(self.constants[&bytes.as_ptr().addr()].handle, 0);
        Ok(match place {
            Place::Arena(offset) => self.at(self.arena + offset),
            Place::Constant(data, offset) => constant(data.as_slice()) + *offset,
            Place::Table(tensor) => constant(tensor.bytes()),
            _ => return Err("a kernel's buffer has no place".into()),
        })
    }

    pub fn flag(&self, call: usize) -> DeviceAddress {
        self.at(self.checked_flags.start + 4 * call)
    }

    pub fn slice_copy(&self, cursor: usize) -> DeviceAddress {
        self.at(self.slice_copies[&cursor])
    }

    /// # Safety
    /// The buffers must have the sizes of the plan's inputs.
    pub unsafe fn upload(&self, inputs: &[&[u8]]) -> Result<()> {
        inputs.iter().zip(&self.inputs).try_for_each(|(input, &at)| {
            // SAFETY: the input's part of the allocation is as long as it is.
            unsafe { self.device.driver.write(self.at(at), input) }
        })
    }

    /// Fails if a lookup has failed since the last check.
    pub fn check_flags(&self) -> std::result::Result<(), RunError> {
        let mut flags = vec![0; self.checked_flags.len()];
        if !flags.is_empty() {
            // SAFETY: the flags lie inside the allocation.
            unsafe { self.device.driver.read(self.flag(0), &mut flags) }
                .map_err(RunError::Device)?;
        }
        self.report_raised(&flags)
    }

    /// If one of these copies of the flags is raised, clears them all and fails with its call.
    pub fn report_raised(&self, flags: &[u8]) -> std::result::Result<(), RunError> {
        let Some(at) = flags.iter().position(|&byte| byte != 0) else { return Ok(()) };
        // SAFETY: the flags lie inside the allocation.
        let cleared = unsafe { self.device.driver.write(self.flag(0), &vec![0; flags.len()]) };
        cleared.map_err(RunError::Device).and(Err(RunError::Lookup { call: at / 4 }))
    }
}
