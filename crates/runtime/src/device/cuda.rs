//! The [`Driver`] for NVIDIA's driver API. A recording is a CUDA graph, captured from one stream.

use std::ffi::{CStr, CString, c_void};
use std::{mem, ptr};

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::*;
use tunesmith_ir::loops::Launch;
use tunesmith_ir::{Api, Caches, Gpu};

use super::nvrtc::Nvrtc;
use super::{BuildError, Command, DeviceAddress, Driver, Handle, ResourceKind, Result};
use crate::Host;

const MISSING: &str = "NVIDIA's driver library, libcuda, was not found. Install NVIDIA's driver \
    (525 or later); in a container, start it with access to the GPU";
const OLDEST_DRIVER: i32 = 12000;
/// The room for a kernel's parameters that every device and driver has.
const PARAMETER_BYTES: u32 = 4096;
/// The first driver version whose graph capture keeps programmatic dependent launch, by which a
/// kernel starts early: before the previous one has ended.
const CAPTURES_EARLY_STARTS: i32 = 12030;

type ElapsedTime = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;

/// Calls a driver function, and turns a failure into an error that names the function.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        match $function($($argument),*) {
            CUresult::CUDA_SUCCESS => Ok(()),
            status => Err(format!("{} failed with {status:?}", stringify!($function))),
        }
    };
}

/// Like `call!`, for a function that writes its result through its first argument.
macro_rules! get {
    ($function:ident($($argument:expr),*)) => {{
        let mut result = mem::zeroed();
        call!($function(&raw mut result $(, $argument)*)).map(|()| result)
    }};
}

pub fn list() -> Result<Vec<Host>> {
    // SAFETY: the library is NVIDIA's, and is checked for before any of its functions is called.
    let count = unsafe {
        is_culib_present().then_some(()).ok_or(MISSING)?;
        if get!(cuDriverGetVersion())? < OLDEST_DRIVER {
            return Err("NVIDIA's driver is too old; install 525 or later".into());
        }
        call!(cuInit(0)).map_err(|why| format!("NVIDIA's driver has no GPU to offer: {why}"))?;
        get!(cuDeviceGetCount())?
    };
    (0..count.max(1)).map(describe).collect()
}

/// Whether the device is in exclusive-process mode, where only one process can have a context.
pub fn is_exclusive(gpu: Gpu) -> Result<bool> {
    // SAFETY: `list` has initialized the driver, and each call writes one integer.
    let mode = unsafe {
        let device = get!(cuDeviceGet(gpu.ordinal as i32))?;
        get!(cuDeviceGetAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, device))?
    };
    Ok(mode == CUcomputemode::CU_COMPUTEMODE_EXCLUSIVE_PROCESS as i32)
}

fn describe(ordinal: i32) -> Result<Host> {
    let mut name = [0u8; 256];
    // SAFETY: the driver is initialized, and is told less than the length of `name`.
    let device = unsafe {
        let device = get!(cuDeviceGet(ordinal))?;
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device)).map(|()| device)?
    };
    // SAFETY: it writes one integer.
    let ask =
        |attribute| unsafe { get!(cuDeviceGetAttribute(attribute, device)) }.map(|n| n as u32);
    let major = ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let gpu = Gpu {
        api: Api::Cuda,
        ordinal: ordinal as u32,
        capability: 10 * major + minor,
        units: ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        warp: ask(CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
        threads: ask(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        shared_bytes: ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        buffers: PARAMETER_BYTES / size_of::<CUdeviceptr>() as u32,
    };
    let l1 = ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?.into();
    let l2 = ask(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into();
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
    Ok(Host::of_gpu(&name, format!("NVIDIA-{major}-{minor}"), gpu, Caches { l1, l2, l3: l2 }))
}

pub struct CudaDriver {
    gpu: Gpu,
    /// The major version of CUDA that the driver is for.
    major_version: i32,
    starts_early: bool,
    context: CUcontext,
    stream: CUstream,
    events: [CUevent; 2],
}

// SAFETY: the driver's handles may be used from any thread that has made their context current.
unsafe impl Send for CudaDriver {}
// SAFETY: the driver is thread-safe, and the stream and the events are used only under the device's
// queue lock.
unsafe impl Sync for CudaDriver {}

/// Keeps a context current on this thread, and restores the previous one when dropped.
struct ContextGuard;

impl Drop for ContextGuard {
    fn drop(&mut self) {
        // SAFETY: it undoes the push in `push_context`.
        let _ = unsafe { get!(cuCtxPopCurrent_v2()) };
    }
}

fn push_context(context: CUcontext) -> Result<ContextGuard> {
    // SAFETY: the context is retained for the life of the process.
    unsafe { call!(cuCtxPushCurrent_v2(context)) }.map(|()| ContextGuard)
}

fn pointer(DeviceAddress(allocation, offset): DeviceAddress) -> CUdeviceptr {
    (allocation + offset) as CUdeviceptr
}

impl CudaDriver {
    /// `list` must have described the device.
    pub fn open(gpu: Gpu) -> Result<Self> {
        // SAFETY: the driver is initialized, and each call writes one handle.
        unsafe {
            let context = get!(cuDevicePrimaryCtxRetain(get!(cuDeviceGet(gpu.ordinal as i32))?));
            let context = context.map_err(|why| match why.ends_with("DEVICE_UNAVAILABLE") {
                true => super::TAKEN.into(),
                false => why,
            })?;
            let _context = push_context(context)?;
            let stream = get!(cuStreamCreate(CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
            let events = [get!(cuEventCreate(0))?, get!(cuEventCreate(0))?];
            let version = get!(cuDriverGetVersion())?;
            let starts_early = gpu.starts_early() && version >= CAPTURES_EARLY_STARTS;
            Ok(Self { gpu, major_version: version / 1000, starts_early, context, stream, events })
        }
    }

    fn compiler(&self) -> Result<&'static Nvrtc> {
        Nvrtc::find(Some(self.gpu.capability), Some(self.major_version))
    }

    /// # Safety
    /// As for [`Driver::record`].
    unsafe fn enqueue(&self, command: &Command, follows_a_kernel: bool) -> Result<()> {
        let stream = self.stream;
        // SAFETY: the caller has vouched for the command. A launch copies its arguments at once.
        unsafe {
            match *command {
                Command::Fill { to, bytes, value } => {
                    call!(cuMemsetD8Async(pointer(to), value, bytes, stream))
                }
                Command::Copy { to, from, bytes } => {
                    call!(cuMemcpyDtoDAsync_v2(pointer(to), pointer(from), bytes, stream))
                }
                Command::Upload { to, from, bytes } => {
                    call!(cuMemcpyHtoDAsync_v2(pointer(to), from as *const c_void, bytes, stream))
                }
                Command::Download { to, from, bytes } => {
                    call!(cuMemcpyDtoHAsync_v2(to as *mut c_void, pointer(from), bytes, stream))
                }
                Command::Launch { kernel, blocks, threads, shared_bytes, ref arguments } => {
                    let mut values: Vec<_> = arguments.iter().copied().map(pointer).collect();
                    let mut pointers: Vec<_> =
                        values.iter_mut().map(|value| ptr::from_mut(value).cast()).collect();
                    let mut early = CUlaunchAttribute {
                        id: CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                        pad: [0; 4],
                        value: mem::zeroed(),
                    };
                    early.value.programmaticStreamSerializationAllowed = 1;
                    let config = CUlaunchConfig {
                        gridDimX: blocks,
                        gridDimY: 1,
                        gridDimZ: 1,
                        blockDimX: threads,
                        blockDimY: 1,
                        blockDimZ: 1,
                        sharedMemBytes: shared_bytes,
                        hStream: stream,
                        attrs: &raw mut early,
                        numAttrs: (self.starts_early && follows_a_kernel).into(),
                    };
                    call!(cuLaunchKernelEx(
                        &raw const config,
                        kernel as CUfunction,
                        pointers.as_mut_ptr(),
                        ptr::null_mut()
                    ))
                }
            }
        }
    }
}

impl Driver for CudaDriver {
    fn compiler_version(&self) -> Result<String> {
        Ok(format!("NVRTC {:?} for sm_{}", self.compiler()?.version(), self.gpu.capability))
    }

    fn compile(&self, source: &str, _: bool) -> Result<(Handle, Vec<u8>)> {
        let cubin = self.compiler()?.compile(source, self.gpu.capability)?.cubin;
        Ok((self.load(&cubin)?, cubin))
    }

    fn load(&self, binary: &[u8]) -> Result<Handle> {
        let _context = push_context(self.context)?;
        // SAFETY: a binary is a whole cubin from `compile`, which states its own length.
        unsafe { get!(cuModuleLoadData(binary.as_ptr().cast())) }.map(|module| module as Handle)
    }

    unsafe fn kernel(&self, program: Handle, launch: &Launch) -> Result<Handle, BuildError> {
        let (_context, name) =
            (push_context(self.context)?, CString::new(&*launch.name).unwrap_or_default());
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the module is loaded, and the name ends in NUL.
        unsafe {
            let function = get!(cuModuleGetFunction(program as CUmodule, name.as_ptr()))?;
            call!(cuFuncSetAttribute(function, limit, launch.shared_bytes as i32))?;
            Ok(function as Handle)
        }
    }

    fn memory_bytes(&self) -> Result<usize> {
        // SAFETY: the driver is initialized, and each call writes one number.
        unsafe { get!(cuDeviceTotalMem_v2(get!(cuDeviceGet(self.gpu.ordinal as i32))?)) }
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        let _context = push_context(self.context)?;
        // SAFETY: it writes one address.
        unsafe { get!(cuMemAlloc_v2(bytes)) }.map(|address| address as Handle)
    }

    fn allocate_pinned(&self, bytes: usize) -> Option<Handle> {
        let _context = push_context(self.context).ok()?;
        // SAFETY: it writes the address of `bytes` bytes, which are then initialized.
        unsafe {
            let start = get!(cuMemAllocHost_v2(bytes)).ok()?;
            ptr::write_bytes(start.cast::<u8>(), 0, bytes);
            Some(start as Handle)
        }
    }

    fn adopt(&self, address: usize) -> Result<DeviceAddress> {
        let (_context, mut ordinal) = (push_context(self.context)?, -1);
        let attribute = CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
        // SAFETY: it writes one integer, and fails on an address that the driver does not know.
        let _ = unsafe {
            cuPointerGetAttribute((&raw mut ordinal).cast(), attribute, address as CUdeviceptr)
        };
        match ordinal == self.gpu.ordinal as i32 {
            true => Ok(DeviceAddress(address, 0)),
            false => Err(format!("{address:#x} is not in the memory of GPU {}", self.gpu.ordinal)),
        }
    }

    fn wait_for_others(&self) -> Result<()> {
        let _context = push_context(self.context)?;
        // SAFETY: it takes no argument. Libraries share this context, since it is the primary one.
        unsafe { call!(cuCtxSynchronize()) }
    }

    unsafe fn write(&self, to: DeviceAddress, bytes: &[u8]) -> Result<()> {
        let _context = push_context(self.context)?;
        // SAFETY: the range is the caller's, and the copy is waited for.
        unsafe {
            call!(cuMemcpyHtoDAsync_v2(
                pointer(to),
                bytes.as_ptr().cast(),
                bytes.len(),
                self.stream
            ))?;
            call!(cuStreamSynchronize(self.stream))
        }
    }

    unsafe fn read(&self, from: DeviceAddress, bytes: &mut [u8]) -> Result<()> {
        let _context = push_context(self.context)?;
        // SAFETY: the range is the caller's, and the copy is waited for.
        unsafe {
            call!(cuMemcpyDtoHAsync_v2(
                bytes.as_mut_ptr().cast(),
                pointer(from),
                bytes.len(),
                self.stream
            ))?;
            call!(cuStreamSynchronize(self.stream))
        }
    }

    unsafe fn record(&self, commands: &[Command]) -> Result<Handle> {
        let (_context, mut graph) = (push_context(self.context)?, ptr::null_mut());
        let follows_a_kernel = |at: usize| matches!(commands[..at], [.., Command::Launch { .. }]);
        // SAFETY: the commands are the caller's. The capture is ended even if one of them fails.
        unsafe {
            call!(cuStreamBeginCapture_v2(
                self.stream,
                CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED
            ))?;
            let captured = (0..commands.len())
                .try_for_each(|at| self.enqueue(&commands[at], follows_a_kernel(at)));
            let captured = captured.and(call!(cuStreamEndCapture(self.stream, &raw mut graph)));
            let ready = captured.and_then(|()| get!(cuGraphInstantiateWithFlags(graph, 0)));
            if !graph.is_null() {
                cuGraphDestroy(graph);
            }
            ready.map(|ready| ready as Handle)
        }
    }

    unsafe fn replay(&self, recording: Handle) -> Result<()> {
        let _context = push_context(self.context)?;
        // SAFETY: the recording is the caller's.
        unsafe {
            call!(cuGraphLaunch(recording as CUgraphExec, self.stream))?;
            call!(cuStreamSynchronize(self.stream))
        }
    }

    #[allow(non_snake_case, reason = "a failure names the function")]
    unsafe fn time(&self, before: Option<Handle>, timed: Handle) -> Result<f64> {
        let (_context, [start, end], stream) =
            (push_context(self.context)?, self.events, self.stream);
        // SAFETY: the recordings are the caller's, and the events are ours.
        unsafe {
            call!(cuGraphUpload(timed as CUgraphExec, stream))?;
            before.map_or(Ok(()), |before| call!(cuGraphLaunch(before as CUgraphExec, stream)))?;
            call!(cuEventRecord(start, stream))?;
            call!(cuGraphLaunch(timed as CUgraphExec, stream))?;
            call!(cuEventRecord(end, stream))?;
            call!(cuEventSynchronize(end))?;
            // The bindings have only this function's second version, which drivers before 570 lack.
            let cuEventElapsedTime = culib()
                .get::<ElapsedTime>("cuEventElapsedTime")
                .map_err(|error| error.to_string())?;
            get!(cuEventElapsedTime(start, end)).map(|milliseconds| f64::from(milliseconds) * 1e-3)
        }
    }

    unsafe fn free(&self, kind: ResourceKind, handle: Handle) {
        let Ok(_context) = push_context(self.context) else { return };
        // SAFETY: the caller gives the handle up. A failure would only leak it.
        unsafe {
            match kind {
                ResourceKind::Allocation => cuMemFree_v2(handle as CUdeviceptr),
                ResourceKind::Pinned => cuMemFreeHost(handle as *mut c_void),
                ResourceKind::Program => cuModuleUnload(handle as CUmodule),
                ResourceKind::Recording => cuGraphExecDestroy(handle as CUgraphExec),
            };
        }
    }
}
