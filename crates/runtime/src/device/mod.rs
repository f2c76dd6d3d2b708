//! Opens GPUs through CUDA or OpenCL, and owns their programs and memory.
//!
//! The vendors' libraries are loaded on first use, so one binary works with or without them.

mod arrays;
mod cuda;
mod driver;
pub mod nvrtc;
mod opencl;
mod separate_buffers;

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tunesmith_ir::loops::Launch;
use tunesmith_ir::{Api, Gpu};

use crate::Host;
pub use arrays::Allocation;
pub use driver::{BuildError, Result};
pub(crate) use driver::{Command, DeviceAddress, Driver, Handle, ResourceKind};

/// One GPU, opened once in a process.
pub struct Device {
    /// The GPU's name, limits and caches.
    pub host: Host,
    pub(crate) driver: Box<dyn Driver>,
    /// Held while work is queued, so that only one run uses the device at a time.
    pub(crate) queue_lock: Mutex<()>,
    /// The constants that plans have uploaded, kept here so that later plans can share them.
    constant_copies: Mutex<Vec<ConstantCopy>>,
}

/// A constant on the host, and its copy on the device.
type ConstantCopy = (Weak<dyn Any + Send + Sync>, Weak<Resource>);

/// Owns a driver's handle, and frees it when dropped.
pub(crate) struct Resource {
    device: &'static Device,
    kind: ResourceKind,
    pub handle: Handle,
}

impl Drop for Resource {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner, and no work is under way between calls.
        unsafe { self.device.driver.free(self.kind, self.handle) }
    }
}

/// A lowered function's kernels, loaded on a device.
pub struct Module {
    program: Resource,
    kernels: Vec<(Handle, Launch)>,
}

impl std::fmt::Debug for Module {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Module").field("kernels", &self.kernels).finish_non_exhaustive()
    }
}

impl Module {
    pub(crate) fn device(&self) -> &'static Device {
        self.program.device
    }

    pub(crate) fn kernel_count(&self) -> usize {
        self.kernels.len()
    }

    /// The block size and the arguments that the kernel with this number must be launched with.
    pub(crate) fn launch(&self, number: usize) -> &Launch {
        &self.kernels[number].1
    }

    pub(crate) fn launch_command(
        &self,
        number: usize,
        blocks: i64,
        arguments: Vec<DeviceAddress>,
    ) -> Command {
        let (kernel, Launch { threads, shared_bytes, .. }) = self.kernels[number];
        let (blocks, threads, shared_bytes) = (blocks as u32, threads as u32, shared_bytes as u32);
        Command::Launch { kernel, blocks, threads, shared_bytes, arguments }
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lists an API's devices. Finding none is an error, which says what to install.
pub fn list(api: Api) -> Result<Vec<Host>> {
    match api {
        Api::Cuda => cuda::list(),
        Api::OpenCl => opencl::list(),
    }
}

/// Why a GPU in exclusive-process mode cannot be opened.
pub const TAKEN: &str = "the GPU serves one process at a time, and another one has it";

/// Opens a GPU if it is in exclusive-process mode. Returns whether it is now this process's alone.
pub fn hold_if_exclusive(gpu: Gpu) -> bool {
    gpu.api == Api::Cuda && cuda::is_exclusive(gpu) == Ok(true) && Device::open(gpu).is_ok()
}

impl Device {
    /// Opens a GPU that [`list`] described, or returns it if it is already open. The description may
    /// allow fewer threads.
    pub fn open(gpu: Gpu) -> Result<&'static Self> {
        static OPEN: Mutex<Vec<&Device>> = Mutex::new(Vec::new());
        let is_it =
            |host: &Host| host.gpu().is_some_and(|own| Gpu { threads: gpu.threads, ..own } == gpu);
        let mut open = lock(&OPEN);
        if let Some(device) = open.iter().find(|device| is_it(&device.host)) {
            return Ok(device);
        }
        let host = list(gpu.api)?.into_iter().find(is_it).ok_or("this machine has no such GPU")?;
        let driver: Box<dyn Driver> = match gpu.api {
            Api::Cuda => Box::new(cuda::CudaDriver::open(gpu)?),
            Api::OpenCl => Box::new(opencl::OpenClDriver::open(gpu)?),
        };
        let (queue_lock, constant_copies) = Default::default();
        open.push(Box::leak(Box::new(Self { host, driver, queue_lock, constant_copies })));
        Ok(open[open.len() - 1])
    }

    /// Identifies the compiler. The text changes whenever the same source may give another binary.
    pub fn compiler(&self) -> Result<String> {
        self.driver.compiler_version()
    }

    /// Fails if the device cannot compute in `f64`.
    pub fn require_f64(&self) -> Result<()> {
        self.driver.require_f64()
    }

    /// Compiles and loads kernels. With `wants_binary`, also returns a binary for [`Self::load`].
    pub fn compile(
        &'static self,
        source: &str,
        launches: &[Launch],
        wants_binary: bool,
    ) -> Result<(Module, Vec<u8>), BuildError> {
        let (program, binary) = self.driver.compile(source, wants_binary)?;
        Ok((self.module(program, launches)?, binary))
    }

    pub fn load(&'static self, binary: &[u8], launches: &[Launch]) -> Result<Module, BuildError> {
        self.module(self.driver.load(binary)?, launches)
    }

    fn module(&'static self, handle: Handle, launches: &[Launch]) -> Result<Module, BuildError> {
        let program = Resource { device: self, kind: ResourceKind::Program, handle };
        // SAFETY: the program has just been made.
        let find =
            |launch: &Launch| Ok((unsafe { self.driver.kernel(handle, launch) }?, launch.clone()));
        Ok(Module {
            kernels: launches.iter().map(find).collect::<Result<_, BuildError>>()?,
            program,
        })
    }

    pub(crate) fn allocate(&'static self, bytes: usize) -> Result<Resource> {
        let handle = self.driver.allocate(bytes.max(1));
        let handle =
            handle.map_err(|why| format!("cannot allocate {bytes} bytes on the GPU: {why}"))?;
        Ok(Resource { device: self, kind: ResourceKind::Allocation, handle })
    }

    /// Allocates page-locked host memory, or returns `None` if the driver cannot.
    pub(crate) fn allocate_pinned(&'static self, bytes: usize) -> Option<Resource> {
        let handle = self.driver.allocate_pinned(bytes.max(1))?;
        Some(Resource { device: self, kind: ResourceKind::Pinned, handle })
    }

    /// Returns the device's copy of `bytes`, uploading them unless a copy is still alive. `owner`
    /// identifies the constant: it holds the bytes and never changes them.
    pub(crate) fn upload_constant(
        &'static self,
        owner: Arc<dyn Any + Send + Sync>,
        bytes: &[u8],
    ) -> Result<Arc<Resource>> {
        let (mut constant_copies, owner) = (lock(&self.constant_copies), Arc::downgrade(&owner));
        constant_copies.retain(|(_, copy)| copy.strong_count() > 0);
        let known = constant_copies.iter().find(|(original, _)| Weak::ptr_eq(original, &owner));
        if let Some(copy) = known.and_then(|(_, copy)| copy.upgrade()) {
            return Ok(copy);
        }
        let copy = Arc::new(self.allocate(bytes.len())?);
        // SAFETY: the allocation is new, and of this size.
        unsafe { self.driver.write(DeviceAddress(copy.handle, 0), bytes) }?;
        constant_copies.push((owner, Arc::downgrade(&copy)));
        Ok(copy)
    }

    /// # Safety
    /// The kernels and memory that the commands name must outlive the recording, and the memory
    /// must be large enough for them.
    pub(crate) unsafe fn record(&'static self, commands: &[Command]) -> Result<Resource> {
        // SAFETY: the caller has vouched for the commands.
        let handle = unsafe { self.driver.record(commands) }?;
        Ok(Resource { device: self, kind: ResourceKind::Recording, handle })
    }
}

/// Joins the text's words with underscores, since dashes separate the parts of a device's id.
fn id_word(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_")
}
