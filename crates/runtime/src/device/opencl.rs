//! The [`Driver`] for OpenCL 1.2. A handle is the address of a `Box`, and a recording is a list of
//! commands that is queued again for each run.

use std::ptr;
use std::sync::Mutex;

use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue, enqueue_copy_buffer};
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

use super::{BuildError, id_word, lock};
use super::{Command, DeviceAddress, Driver, Handle, ResourceKind, Result};
use crate::Host;

const MISSING: &str = "no OpenCL device was found. Install the loader (libOpenCL; on Debian, \
    ocl-icd-libopencl1) and your GPU's OpenCL driver, or else PoCL (pocl-opencl-icd) for the CPU";

/// Some drivers stall or run out of memory with more commands than this in the queue.
const LONGEST_QUEUE: usize = 512;
/// OpenCL reports the warp size only for a compiled kernel, so the commonest size is assumed.
const USUAL_WARP: u32 = 32;

/// A kernel takes each buffer as an allocation and an offset.
const BYTES_PER_BUFFER: usize = 16;

fn explain(error: ClError) -> String {
    format!("OpenCL failed with {error}")
}

/// The devices of all platforms, with real GPUs before CPUs and others.
fn devices() -> Vec<Device> {
    let platforms = get_platforms().unwrap_or_default();
    let ids = platforms
        .iter()
        .flat_map(|platform| platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default());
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
        let most_along_x = device.max_work_item_sizes()?.first().copied().unwrap_or(1);
        let gpu = Gpu {
            api: Api::OpenCl,
            ordinal,
            capability: 0,
            units: device.max_compute_units()?,
            warp: if is_gpu(&device) { USUAL_WARP } else { 1 },
            threads: device.max_work_group_size()?.min(most_along_x) as u32,
            // A driver may reserve a little local memory for itself.
            shared_bytes: shared_bytes.saturating_sub(64) as u32,
            buffers: (device.max_parameter_size()? / BYTES_PER_BUFFER) as u32,
        };
        let (name, l2) = (device.name()?, device.global_mem_cache_size()?.max(1 << 18) as i64);
        let model = format!("{}-{}", id_word(&device.vendor()?), id_word(&name));
        Ok(Host::of_gpu(&name, model, gpu, Caches { l1: shared_bytes as i64, l2, l3: l2 }))
    };
    let hosts: Vec<_> = (0..)
        .zip(devices())
        .map(|numbered| describe(numbered).map_err(explain))
        .collect::<Result<_>>()?;
    if hosts.is_empty() { Err(MISSING.into()) } else { Ok(hosts) }
}

pub struct OpenClDriver {
    device: Device,
    context: Context,
    queue: CommandQueue,
}

/// A program and its kernels. Each kernel is boxed so that its address, which is its handle, is
/// stable.
#[allow(clippy::vec_box)]
struct LoadedProgram(Program, Mutex<Vec<Box<Kernel>>>);

fn into_handle<T>(value: T) -> Handle {
    Box::into_raw(Box::new(value)) as Handle
}

/// # Safety
/// The handle must be live, refer to a `T`, and not be in use elsewhere.
unsafe fn borrow_handle<'a, T>(handle: Handle) -> &'a mut T {
    // SAFETY: the caller has vouched for it.
    unsafe { &mut *(handle as *mut T) }
}

impl OpenClDriver {
    pub fn open(gpu: Gpu) -> Result<Self> {
        let device = *devices().get(gpu.ordinal as usize).ok_or(MISSING)?;
        let context = Context::from_device(&device).map_err(explain)?;
        let queue =
            CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE).map_err(explain)?;
        Ok(Self { device, context, queue })
    }

    /// The build options. By default OpenCL lets a division or square root be several ULP off, even
    /// where the result is a whole number.
    fn options(&self) -> &'static str {
        match self.device.single_fp_config().unwrap_or(0) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT {
            0 => "-w -DROUGH_DIVISION",
            _ => "-w -cl-fp32-correctly-rounded-divide-sqrt",
        }
    }

    /// # Safety
    /// As for [`Driver::record`], and the caller must hold the device's queue lock.
    unsafe fn enqueue(&self, command: &Command) -> opencl3::Result<Event> {
        // SAFETY: the caller has vouched for the command, and each argument has the kernel's type.
        unsafe {
            match *command {
                Command::Fill { to, bytes, value } => {
                    self.queue.enqueue_fill_buffer(borrow_handle(to.0), &[value], to.1, bytes, &[])
                }
                Command::Copy { to, from, bytes } => {
                    // The two may be one buffer, which the safe wrapper would borrow twice.
                    let [to_buffer, from_buffer] =
                        [to, from].map(|at| borrow_handle::<Buffer<u8>>(at.0).get());
                    let (queue, none) = (self.queue.get(), ptr::null());
                    let event = enqueue_copy_buffer(
                        queue,
                        from_buffer,
                        to_buffer,
                        from.1,
                        to.1,
                        bytes,
                        0,
                        none,
                    );
                    event.map(Event::new).map_err(ClError)
                }
                Command::Launch { kernel, blocks, threads, ref arguments, .. } => {
                    let kernel = borrow_handle::<Kernel>(kernel);
                    for (number, &DeviceAddress(allocation, offset)) in (0..).zip(arguments) {
                        kernel
                            .set_arg(2 * number, &borrow_handle::<Buffer<u8>>(allocation).get())?;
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
                Command::Upload { .. } | Command::Download { .. } => {
                    unreachable!("nothing is pinned")
                }
            }
        }
    }

    /// Queues a recording, and returns the events of its first and last commands.
    unsafe fn start(&self, recording: Handle) -> opencl3::Result<Vec<Event>> {
        let mut ends = Vec::new();
        // SAFETY: the caller has vouched for the recording.
        let commands = unsafe { borrow_handle::<Vec<Command>>(recording) };
        for (count, command) in (1..).zip(commands.iter()) {
            ends.truncate(1);
            // SAFETY: the caller has vouched for the recording, and so for its commands.
            ends.push(unsafe { self.enqueue(command) }?);
            if count % LONGEST_QUEUE == 0 {
                self.queue.finish()?;
            }
        }
        Ok(ends)
    }

    /// Waits for the queue even after a failure, so that no command is left running.
    fn finish<T>(&self, queued: opencl3::Result<T>) -> Result<T> {
        self.queue.finish().and(queued).map_err(explain)
    }
}

impl Driver for OpenClDriver {
    fn compiler_version(&self) -> Result<String> {
        let facts = [self.device.name(), self.device.version(), self.device.driver_version()];
        facts.into_iter().collect::<opencl3::Result<String>>().map_err(explain)
    }

    fn require_f64(&self) -> Result<()> {
        let name = self.device.name().map_err(explain)?;
        require_f64(&name, &self.device.extensions().map_err(explain)?)
    }

    fn compile(&self, source: &str, wants_binary: bool) -> Result<(Handle, Vec<u8>)> {
        let program = Program::create_and_build_from_source(&self.context, source, self.options())?;
        let binary = wants_binary.then(|| program.get_binaries().ok()?.pop()).flatten();
        Ok((into_handle(LoadedProgram(program, Mutex::default())), binary.unwrap_or_default()))
    }

    fn load(&self, binary: &[u8]) -> Result<Handle> {
        let program =
            Program::create_and_build_from_binary(&self.context, &[binary], self.options());
        Ok(into_handle(LoadedProgram(program.map_err(explain)?, Mutex::default())))
    }

    unsafe fn kernel(&self, program: Handle, launch: &Launch) -> Result<Handle, BuildError> {
        // SAFETY: the caller has vouched for the program.
        let LoadedProgram(program, kernels) = unsafe { borrow_handle(program) };
        let kernel = Kernel::create(program, &launch.name).map_err(explain)?;
        // A kernel that needs many registers may be allowed fewer threads than the device has.
        let most = kernel.get_work_group_size(self.device.id()).map_err(explain)?;
        if launch.threads as usize > most {
            return Err(BuildError::TooManyThreads(most as u32));
        }
        let mut kernels = lock(kernels);
        kernels.push(kernel.into());
        Ok(kernels.last_mut().map_or(0, |last| ptr::from_mut::<Kernel>(last) as Handle))
    }

    fn memory_bytes(&self) -> Result<usize> {
        self.device.global_mem_size().map(|bytes| bytes as usize).map_err(explain)
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        // SAFETY: no host memory is given.
        let buffer = unsafe {
            Buffer::<u8>::create(&self.context, CL_MEM_READ_WRITE, bytes, ptr::null_mut())
        };
        buffer.map(into_handle).map_err(explain)
    }

    fn allocate_pinned(&self, _: usize) -> Option<Handle> {
        None
    }

    unsafe fn write(&self, to: DeviceAddress, bytes: &[u8]) -> Result<()> {
        // SAFETY: the range is the caller's, and the copy is waited for.
        let copy = || unsafe {
            self.queue.enqueue_write_buffer(borrow_handle(to.0), CL_BLOCKING, to.1, bytes, &[])
        };
        if bytes.is_empty() { Ok(()) } else { copy().map(drop).map_err(explain) }
    }

    unsafe fn read(&self, from: DeviceAddress, bytes: &mut [u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: the range is the caller's, and the copy is waited for.
        let copied = unsafe {
            self.queue.enqueue_read_buffer(borrow_handle(from.0), CL_BLOCKING, from.1, bytes, &[])
        };
        copied.map(drop).map_err(explain)
    }

    unsafe fn record(&self, commands: &[Command]) -> Result<Handle> {
        Ok(into_handle(commands.to_vec()))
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

    unsafe fn free(&self, kind: ResourceKind, handle: Handle) {
        // SAFETY: the caller gives the handle up, and each kind is a box of one type.
        unsafe {
            match kind {
                ResourceKind::Allocation => drop(Box::from_raw(handle as *mut Buffer<u8>)),
                ResourceKind::Program => drop(Box::from_raw(handle as *mut LoadedProgram)),
                ResourceKind::Recording => drop(Box::from_raw(handle as *mut Vec<Command>)),
                ResourceKind::Pinned => {}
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
