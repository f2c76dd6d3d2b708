//! OpenCL 1.2. A handle is the address of a box, and a recording is a list of steps that is queued
//! anew for each run.

use std::ptr;
use std::sync::Mutex;

use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::{
    CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU, CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, Device,
};
use opencl3::error_codes::ClError;
use opencl3::event::Event;
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE, ClMem};
use opencl3::platform::get_platforms;
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;
use tunesmith_ir::loops::Launch;
use tunesmith_ir::{Api, Caches, Gpu};

use super::{Address, Driver, Handle, Kind, Result, Step, lock, word};
use crate::Host;

const MISSING: &str = "no OpenCL device was found. Install the loader (libOpenCL; on Debian, \
    ocl-icd-libopencl1) and your GPU's OpenCL driver, or else PoCL (pocl-opencl-icd) for the CPU";

/// Some drivers stall or run out of memory with more commands than this in the queue.
const LONGEST_QUEUE: usize = 512;
/// OpenCL tells a warp's size only for a compiled kernel, and this is the commonest.
const USUAL_WARP: u32 = 32;

fn explain(error: ClError) -> String {
    format!("OpenCL failed with {error}")
}

/// Real GPUs first.
fn devices() -> Vec<Device> {
    let platforms = get_platforms().unwrap_or_default();
    let ids =
        platforms.iter().flat_map(|own| own.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default());
    let mut devices: Vec<_> = ids.map(Device::new).collect();
    devices.sort_by_key(|device| !is_gpu(device));
    devices
}

fn is_gpu(device: &Device) -> bool {
    device.dev_type().is_ok_and(|kind| kind & CL_DEVICE_TYPE_GPU != 0)
}

fn require_f64(device: &str, extensions: &str) -> Result<()> {
    match extensions.split_whitespace().any(|name| name == "cl_khr_fp64") {
        true => Ok(()),
        false => Err(format!(
            "this computes in f64, which the OpenCL device `{device}` lacks (cl_khr_fp64). \
            Choose another device or target, or convert the model to f32"
        )),
    }
}

pub fn list() -> Result<Vec<Host>> {
    let describe = |(ordinal, device): (u32, Device)| {
        let shared_bytes = device.local_mem_size()?.min(u32::MAX.into());
        let first_side = device.max_work_item_sizes()?.first().copied().unwrap_or(1);
        let gpu = Gpu {
            api: Api::OpenCl,
            ordinal,
            capability: 0,
            units: device.max_compute_units()?,
            warp: if is_gpu(&device) { USUAL_WARP } else { 1 },
            threads: device.max_work_group_size()?.min(first_side) as u32,
            // A driver may want a little of it for itself.
            shared_bytes: shared_bytes.saturating_sub(64) as u32,
        };
        let (name, l2) = (device.name()?, device.global_mem_cache_size()?.max(1 << 18) as i64);
        let model = format!("{}-{}", word(&device.vendor()?), word(&name));
        Ok(Host::of_gpu(&name, model, gpu, Caches { l1: shared_bytes as i64, l2, l3: l2 }))
    };
    let hosts: Vec<_> =
        (0..).zip(devices()).map(|own| describe(own).map_err(explain)).collect::<Result<_>>()?;
    if hosts.is_empty() { Err(MISSING.into()) } else { Ok(hosts) }
}

pub struct OpenCl {
    device: Device,
    context: Context,
    queue: CommandQueue,
}

/// The kernels are boxed so that their addresses last.
#[allow(clippy::vec_box)]
struct Loaded(Program, Mutex<Vec<Box<Kernel>>>);

fn handle<T>(value: T) -> Handle {
    Box::into_raw(Box::new(value)) as Handle
}

/// # Safety
/// The handle must be a live one of that type, which nothing else is using.
unsafe fn behind<'a, T>(handle: Handle) -> &'a mut T {
    // SAFETY: the caller has vouched for it.
    unsafe { &mut *(handle as *mut T) }
}

impl OpenCl {
    pub fn open(gpu: Gpu) -> Result<Self> {
        let device = *devices().get(gpu.ordinal as usize).ok_or(MISSING)?;
        let context = Context::from_device(&device).map_err(explain)?;
        let queue =
            CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE).map_err(explain)?;
        Ok(Self { device, context, queue })
    }

    /// By default OpenCL lets a quotient or a root be some units off, even where it is whole.
    fn options(&self) -> &'static str {
        match self.device.single_fp_config().unwrap_or(0) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT {
            0 => "-w -DROUGH_DIVISION",
            _ => "-w -cl-fp32-correctly-rounded-divide-sqrt",
        }
    }

    /// # Safety
    /// As for [`Driver::record`], and it must be the caller's turn.
    unsafe fn enqueue(&self, step: &Step) -> opencl3::Result<Event> {
        // SAFETY: the caller has vouched for the step, and each argument has the kernel's type.
        unsafe {
            match *step {
                Step::Fill { to, bytes, value } => {
                    self.queue.enqueue_fill_buffer(behind(to.0), &[value], to.1, bytes, &[])
                }
                Step::Launch { kernel, blocks, threads, ref arguments, .. } => {
                    let kernel = behind::<Kernel>(kernel);
                    for (number, &Address(allocation, offset)) in (0..).zip(arguments) {
                        kernel.set_arg(2 * number, &behind::<Buffer<u8>>(allocation).get())?;
                        kernel.set_arg(2 * number + 1, &(offset as u64))?;
                    }
                    let (all, block) = (blocks as usize * threads as usize, threads as usize);
                    self.queue.enqueue_nd_range_kernel(
                        kernel.get(),
                        1,
                        ptr::null(),
                        &all,
                        &block,
                        &[],
                    )
                }
                Step::Upload { .. } | Step::Download { .. } => unreachable!("nothing is pinned"),
            }
        }
    }

    /// Queues a recording, and gives the events of its first and last steps.
    unsafe fn start(&self, recording: Handle) -> opencl3::Result<Vec<Event>> {
        let mut ends = Vec::new();
        // SAFETY: the caller has vouched for the recording.
        for (count, step) in (1..).zip(unsafe { behind::<Vec<Step>>(recording) }.iter()) {
            ends.truncate(1);
            // SAFETY: and so for its steps.
            ends.push(unsafe { self.enqueue(step) }?);
            if count % LONGEST_QUEUE == 0 {
                self.queue.finish()?;
            }
        }
        Ok(ends)
    }

    /// Waits for the queue even after a failure, so that nothing is left under way.
    fn finish<T>(&self, queued: opencl3::Result<T>) -> Result<T> {
        self.queue.finish().and(queued).map_err(explain)
    }
}

impl Driver for OpenCl {
    fn compiler(&self) -> Result<String> {
        let facts = [self.device.name(), self.device.version(), self.device.driver_version()];
        facts.into_iter().collect::<opencl3::Result<String>>().map_err(explain)
    }

    fn require_f64(&self) -> Result<()> {
        let name = self.device.name().map_err(explain)?;
        require_f64(&name, &self.device.extensions().map_err(explain)?)
    }

    fn compile(&self, source: &str, keep: bool) -> Result<(Handle, Vec<u8>)> {
        let program = Program::create_and_build_from_source(&self.context, source, self.options())?;
        let binary = keep.then(|| program.get_binaries().ok()?.pop()).flatten();
        Ok((handle(Loaded(program, Mutex::default())), binary.unwrap_or_default()))
    }

    fn load(&self, binary: &[u8]) -> Result<Handle> {
        let program =
            Program::create_and_build_from_binary(&self.context, &[binary], self.options());
        Ok(handle(Loaded(program.map_err(explain)?, Mutex::default())))
    }

    unsafe fn kernel(&self, program: Handle, launch: &Launch) -> Result<Handle> {
        // SAFETY: the caller has vouched for the program.
        let Loaded(program, kernels) = unsafe { behind(program) };
        let kernel = Kernel::create(program, &launch.name).map_err(explain)?;
        let mut kernels = lock(kernels);
        kernels.push(kernel.into());
        Ok(kernels.last_mut().map_or(0, |last| ptr::from_mut::<Kernel>(last) as Handle))
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        // SAFETY: no host memory is given.
        let buffer = unsafe {
            Buffer::<u8>::create(&self.context, CL_MEM_READ_WRITE, bytes, ptr::null_mut())
        };
        buffer.map(handle).map_err(explain)
    }

    fn pin(&self, _: usize) -> Option<Handle> {
        None
    }

    unsafe fn write(&self, to: Address, bytes: &[u8]) -> Result<()> {
        // SAFETY: the range is the caller's, and the copy is waited for.
        let copy = || unsafe {
            self.queue.enqueue_write_buffer(behind(to.0), CL_BLOCKING, to.1, bytes, &[])
        };
        if bytes.is_empty() { Ok(()) } else { copy().map(drop).map_err(explain) }
    }

    unsafe fn read(&self, from: Address, bytes: &mut [u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: the range is the caller's, and the copy is waited for.
        let copied = unsafe {
            self.queue.enqueue_read_buffer(behind(from.0), CL_BLOCKING, from.1, bytes, &[])
        };
        copied.map(drop).map_err(explain)
    }

    unsafe fn record(&self, steps: &[Step]) -> Result<Handle> {
        Ok(handle(steps.to_vec()))
    }

    unsafe fn replay(&self, recording: Handle) -> Result<()> {
        // SAFETY: the recording is the caller's.
        self.finish(unsafe { self.start(recording) }).map(drop)
    }

    unsafe fn time(&self, before: Option<Handle>, timed: Handle) -> Result<f64> {
        // SAFETY: the recordings are the caller's.
        let start = |recording| unsafe { self.start(recording) };
        let ends = self.finish(before.map(start).transpose().and_then(|_| start(timed)))?;
        let Some((first, last)) = ends.first().zip(ends.last()) else { return Ok(0.0) };
        let (start, end) = (first.profiling_command_start(), last.profiling_command_end());
        Ok(end.map_err(explain)?.saturating_sub(start.map_err(explain)?) as f64 * 1e-9)
    }

    unsafe fn free(&self, kind: Kind, handle: Handle) {
        // SAFETY: the caller gives the handle up, and each kind is a box of one type.
        unsafe {
            match kind {
                Kind::Allocation => drop(Box::from_raw(handle as *mut Buffer<u8>)),
                Kind::Program => drop(Box::from_raw(handle as *mut Loaded)),
                Kind::Recording => drop(Box::from_raw(handle as *mut Vec<Step>)),
                Kind::Pinned => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::require_f64;

    #[test]
    fn a_device_without_f64_is_named() {
        assert_eq!(require_f64("Arc", "cl_khr_fp16 cl_khr_fp64 cl_khr_icd"), Ok(()));
        let error = require_f64("Mali-G52", "cl_khr_fp16 cl_khr_icd").unwrap_err();
        assert!(error.contains("f64") && error.contains("Mali-G52"), "{error}");
    }
}
