//! Runs a plan whose inputs and outputs may be on its GPU already. Kernels then use them where they
//! are, unless one is misaligned or an output overlaps with another array.

use super::gpu_memory::{GpuMemory, KERNEL_ALIGN};
use super::gpu_steps::{Walk, is_static};
use super::{Plan, RunError};
use crate::device::{Command, DeviceAddress, Resource, lock};

/// Where one of a run's inputs or outputs is.
pub enum Buffer<Bytes> {
    Host(Bytes),
    /// The address of as many bytes as its port has.
    Device(usize),
}

/// A recording of a whole run, after the addresses on the device that it was made for.
pub(super) type PlacedRecording = (Vec<Option<usize>>, Resource);

impl<Bytes> Buffer<Bytes> {
    fn address(&self) -> Option<usize> {
        if let Self::Device(address) = *self { Some(address) } else { None }
    }
}

/// # Safety
/// `memory` must be the plan's, and each buffer must have the size of its port.
pub(super) unsafe fn run(
    plan: &Plan,
    memory: &GpuMemory,
    latest: &mut Option<PlacedRecording>,
    inputs: &[Buffer<&[u8]>],
    outputs: &mut [Buffer<&mut [u8]>],
) -> Result<(), RunError> {
    let (device, failed) = (memory.device, RunError::Device);
    let (_queue, driver) = (lock(&device.queue_lock), &device.driver);
    let addresses = inputs.iter().map(Buffer::address).chain(outputs.iter().map(Buffer::address));
    let (addresses, go_on) = (Vec::from_iter(addresses), &mut |_| true);
    let mut walk = Walk::new(plan, memory, go_on);
    let after = place_ports(plan, memory, &addresses, &mut walk).map_err(failed)?;
    driver.wait_for_others().map_err(failed)?;
    // SAFETY: the caller has vouched for the sizes. A recording is replayed only for the addresses
    // that it names, which are then the caller's again.
    unsafe {
        for (input, &at) in inputs.iter().zip(&memory.inputs) {
            if let Buffer::Host(bytes) = input {
                driver.write(memory.at(at), bytes).map_err(failed)?;
            }
        }
        if latest.as_ref().is_none_or(|(known, _)| *known != addresses) {
            *latest = None;
            walk.steps(plan.steps())?;
            walk.commands.extend(after);
            match is_static(plan.steps()) {
                true => *latest = Some((addresses, device.record(&walk.commands).map_err(failed)?)),
                false => walk.flush()?,
            }
        }
        if let Some((_, recording)) = latest {
            driver.replay(recording.handle).map_err(failed)?;
            memory.check_flags()?;
        }
        for (output, &at) in outputs.iter_mut().zip(&memory.outputs) {
            if let Buffer::Host(bytes) = output {
                driver.read(memory.at(at), bytes).map_err(failed)?;
            }
        }
    }
    Ok(())
}

/// Points the walk at the arrays that kernels can use in place, and has it copy the other inputs.
/// Returns the copies to the other outputs. `addresses` are the inputs' and then the outputs'.
fn place_ports(
    plan: &Plan,
    memory: &GpuMemory,
    addresses: &[Option<usize>],
    walk: &mut Walk,
) -> Result<Vec<Command>, String> {
    let sizes = plan.inputs().iter().chain(plan.outputs()).map(|port| port.bytes);
    let ranges = addresses.iter().zip(sizes).enumerate();
    let ranges = ranges.filter_map(|(port, (start, bytes))| Some((port, (*start)?, bytes)));
    let (ranges, mut after) = (Vec::from_iter(ranges.filter(|&(.., bytes)| bytes > 0)), Vec::new());
    for &(port, start, bytes) in &ranges {
        let overlaps = |&(other, its_start, its_bytes): &(usize, usize, usize)| {
            other != port && start < its_start + its_bytes && its_start < start + bytes
        };
        let (is_input, own) = (port < plan.inputs().len(), walk.ports[port]);
        let users: DeviceAddress = memory.device.driver.adopt(start)?;
        if start.is_multiple_of(KERNEL_ALIGN) && (is_input || !ranges.iter().any(overlaps)) {
            walk.ports[port] = users;
        } else if is_input {
            walk.commands.push(Command::Copy { to: own, from: users, bytes });
        } else {
            after.push(Command::Copy { to: users, from: own, bytes });
        }
    }
    Ok(after)
}
