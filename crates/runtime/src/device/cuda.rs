//! NVIDIA's driver API. A recording is a CUDA graph, captured from the device's one stream.

use std::ffi::{CStr, CString, c_void};
use std::{mem, ptr};

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::*;
use tunesmith_ir::loops::Launch;
use tunesmith_ir::{Api, Caches, Gpu};

use super::{Address, Driver, Handle, Kind, Result, Step, nvrtc};
use crate::Host;

const MISSING: &str = "NVIDIA's driver library, libcuda, was not found. Install NVIDIA's driver \
    (525 or later); in a container, start it with access to the GPU";
const OLDEST_DRIVER: i32 = 12000;
/// The first that keeps a kernel's early start when it captures a graph.
const CAPTURES_EARLY_STARTS: i32 = 12030;

type ElapsedTime = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;

/// Calls a function of the driver's, and names it if it fails.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        match $function($($argument),*) {
            CUresult::CUDA_SUCCESS => Ok(()),
            status => Err(format!("{} failed with {status:?}", stringify!($function))),
        }
    };
}

/// The same for one whose first argument is where its result goes.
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
    };
    let l1 = ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?.into();
    let l2 = ask(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into();
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
    Ok(Host::of_gpu(&name, format!("NVIDIA-{major}-{minor}"), gpu, Caches { l1, l2, l3: l2 }))
}

pub struct Cuda {
    gpu: Gpu,
    starts_early: bool,
    context: CUcontext,
    stream: CUstream,
    events: [CUevent; 2],
}

// SAFETY: the driver's handles may be used from any thread that has made their context current.
unsafe impl Send for Cuda {}
// SAFETY: the driver is thread-safe, and the stream and the events are used only in a device's turn.
unsafe impl Sync for Cuda {}

/// Makes the context current, and gives the thread back the one that it had.
struct Current;

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: it undoes the push in `enter`.
        let _ = unsafe { get!(cuCtxPopCurrent_v2()) };
    }
}

fn enter(context: CUcontext) -> Result<Current> {
    // SAFETY: the context is retained for the life of the process.
    unsafe { call!(cuCtxPushCurrent_v2(context)) }.map(|()| Current)
}

fn pointer(Address(allocation, offset): Address) -> CUdeviceptr {
    (allocation + offset) as CUdeviceptr
}

impl Cuda {
    /// `list` must have described the device.
    pub fn open(gpu: Gpu) -> Result<Self> {
        // SAFETY: the driver is initialized, and each call writes one handle.
        unsafe {
            let context = get!(cuDevicePrimaryCtxRetain(get!(cuDeviceGet(gpu.ordinal as i32))?))?;
            let _current = enter(context)?;
            let stream = get!(cuStreamCreate(CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
            let events = [get!(cuEventCreate(0))?, get!(cuEventCreate(0))?];
            let starts_early =
                gpu.starts_early() && get!(cuDriverGetVersion())? >= CAPTURES_EARLY_STARTS;
            Ok(Self { gpu, starts_early, context, stream, events })
        }
    }

    /// # Safety
    /// As for [`Driver::record`].
    unsafe fn enqueue(&self, step: &Step, follows_a_kernel: bool) -> Result<()> {
        let stream = self.stream;
        // SAFETY: the caller has vouched for the step. A launch copies its arguments at once.
        unsafe {
            match *step {
                Step::Fill { to, bytes, value } => {
                    call!(cuMemsetD8Async(pointer(to), value, bytes, stream))
                }
                Step::Upload { to, from, bytes } => {
                    call!(cuMemcpyHtoDAsync_v2(pointer(to), from as *const c_void, bytes, stream))
                }
                Step::Download { to, from, bytes } => {
                    call!(cuMemcpyDtoHAsync_v2(to as *mut c_void, pointer(from), bytes, stream))
                }
                Step::Launch { kernel, blocks, threads, shared_bytes, ref arguments } => {
                    let mut values: Vec<_> = arguments.iter().copied().map(pointer).collect();
                    let mut places: Vec<_> =
                        values.iter_mut().map(|own| ptr::from_mut(own).cast()).collect();
                    let mut early = CUlaunchAttribute {
                        id: CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                        pad: [0; 4],
                        value: mem::zeroed(),
                    };
                    early.value.programmaticStreamSerializationAllowed = 1;
                    let shape = CUlaunchConfig {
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
                        &raw const shape,
                        kernel as CUfunction,
                        places.as_mut_ptr(),
                        ptr::null_mut()
                    ))
                }
            }
        }
    }
}

impl Driver for Cuda {
    fn compiler(&self) -> Result<String> {
        Ok(format!("NVRTC {:?} for sm_{}", nvrtc::version()?, self.gpu.capability))
    }

    fn compile(&self, source: &str, _: bool) -> Result<(Handle, Vec<u8>)> {
        let cubin = nvrtc::compile(source, self.gpu.capability)?.cubin;
        Ok((self.load(&cubin)?, cubin))
    }

    fn load(&self, binary: &[u8]) -> Result<Handle> {
        let _current = enter(self.context)?;
        // SAFETY: a binary is a whole cubin from `compile`, which states its own length.
        let module = unsafe { get!(cuModuleLoadData(binary.as_ptr().cast())) };
        module
            .map(|module| module as Handle)
            .map_err(|why| format!("{why}; is NVRTC newer than the driver?"))
    }

    unsafe fn kernel(&self, program: Handle, launch: &Launch) -> Result<Handle> {
        let (_current, name) =
            (enter(self.context)?, CString::new(&*launch.name).unwrap_or_default());
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the module is loaded, and the name ends in NUL.
        unsafe {
            let function = get!(cuModuleGetFunction(program as CUmodule, name.as_ptr()))?;
            call!(cuFuncSetAttribute(function, limit, launch.shared_bytes as i32))?;
            Ok(function as Handle)
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        let _current = enter(self.context)?;
        // SAFETY: it writes one address.
        unsafe { get!(cuMemAlloc_v2(bytes)) }.map(|address| address as Handle)
    }

    fn pin(&self, bytes: usize) -> Option<Handle> {
        let _current = enter(self.context).ok()?;
        // SAFETY: it writes the address of so many bytes, which are then initialized.
        unsafe {
            let start = get!(cuMemAllocHost_v2(bytes)).ok()?;
            ptr::write_bytes(start.cast::<u8>(), 0, bytes);
            Some(start as Handle)
        }
    }

    unsafe fn write(&self, to: Address, bytes: &[u8]) -> Result<()> {
        let _current = enter(self.context)?;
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

    unsafe fn read(&self, from: Address, bytes: &mut [u8]) -> Result<()> {
        let _current = enter(self.context)?;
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

    unsafe fn record(&self, steps: &[Step]) -> Result<Handle> {
        let (_current, mut graph) = (enter(self.context)?, ptr::null_mut());
        let follows_a_kernel = |at: usize| matches!(steps[..at], [.., Step::Launch { .. }]);
        // SAFETY: the steps are the caller's. The capture is ended even if one of them fails.
        unsafe {
            call!(cuStreamBeginCapture_v2(
                self.stream,
                CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED
            ))?;
            let captured =
                (0..steps.len()).try_for_each(|at| self.enqueue(&steps[at], follows_a_kernel(at)));
            let captured = captured.and(call!(cuStreamEndCapture(self.stream, &raw mut graph)));
            let ready = captured.and_then(|()| get!(cuGraphInstantiateWithFlags(graph, 0)));
            if !graph.is_null() {
                cuGraphDestroy(graph);
            }
            ready.map(|ready| ready as Handle)
        }
    }

    unsafe fn replay(&self, recording: Handle) -> Result<()> {
        let _current = enter(self.context)?;
        // SAFETY: the recording is the caller's.
        unsafe {
            call!(cuGraphLaunch(recording as CUgraphExec, self.stream))?;
            call!(cuStreamSynchronize(self.stream))
        }
    }

    #[allow(non_snake_case, reason = "a failure names the function")]
    unsafe fn time(&self, before: Option<Handle>, timed: Handle) -> Result<f64> {
        let (_current, [start, end], stream) = (enter(self.context)?, self.events, self.stream);
        // SAFETY: the recordings are the caller's, and the events are ours.
        unsafe {
            call!(cuGraphUpload(timed as CUgraphExec, stream))?;
            before.map_or(Ok(()), |before| call!(cuGraphLaunch(before as CUgraphExec, stream)))?;
            call!(cuEventRecord(start, stream))?;
            call!(cuGraphLaunch(timed as CUgraphExec, stream))?;
            call!(cuEventRecord(end, stream))?;
            call!(cuEventSynchronize(end))?;
            // The bindings have only its second version, which drivers before 570 lack.
            let cuEventElapsedTime = culib()
                .get::<ElapsedTime>("cuEventElapsedTime")
                .map_err(|error| error.to_string())?;
            get!(cuEventElapsedTime(start, end)).map(|milliseconds| f64::from(milliseconds) * 1e-3)
        }
    }

    unsafe fn free(&self, kind: Kind, handle: Handle) {
        let Ok(_current) = enter(self.context) else { return };
        // SAFETY: the caller gives the handle up. A failure would only leak it.
        unsafe {
            match kind {
                Kind::Allocation => cuMemFree_v2(handle as CUdeviceptr),
                Kind::Pinned => cuMemFreeHost(handle as *mut c_void),
                Kind::Program => cuModuleUnload(handle as CUmodule),
                Kind::Recording => cuGraphExecDestroy(handle as CUgraphExec),
            };
        }
    }
}
