//! GPUs, through CUDA or OpenCL. Their libraries are loaded when first wanted, so one binary works
//! with them and without.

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
pub use driver::Result;
pub(crate) use driver::{Address, Driver, Handle, Kind, Step};

/// One GPU, opened once in a process.
pub struct Device {
    /// It, described like a processor.
    pub host: Host,
    pub(crate) driver: Box<dyn Driver>,
    /// Held while work is queued, so that runs take turns.
    pub(crate) turn: Mutex<()>,
    /// The copies of constants that plans have made, for later plans to share.
    mirrors: Mutex<Vec<Mirror>>,
}

/// A constant on the host, and its copy on the device.
type Mirror = (Weak<dyn Any + Send + Sync>, Weak<Owned>);

/// Something of a driver's, which is freed when this is dropped.
pub(crate) struct Owned {
    device: &'static Device,
    kind: Kind,
    pub handle: Handle,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner, and no work is under way between calls.
        unsafe { self.device.driver.free(self.kind, self.handle) }
    }
}

/// A lowered function's kernels, loaded on a device.
pub struct Module {
    program: Owned,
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
        arguments: Vec<Address>,
    ) -> Step {
        let (kernel, Launch { threads, shared_bytes, .. }) = self.kernels[number];
        let (blocks, threads, shared_bytes) = (blocks as u32, threads as u32, shared_bytes as u32);
        Step::Launch { kernel, blocks, threads, shared_bytes, arguments }
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The devices of an API, of which there is at least one. The error says what to install.
pub fn list(api: Api) -> Result<Vec<Host>> {
    match api {
        Api::Cuda => cuda::list(),
        Api::OpenCl => opencl::list(),
    }
}

impl Device {
    /// The one that [`list`] described so.
    pub fn open(gpu: Gpu) -> Result<&'static Self> {
        static OPEN: Mutex<Vec<&Device>> = Mutex::new(Vec::new());
        let (mut open, is_it) = (lock(&OPEN), |host: &Host| host.gpu() == Some(gpu));
        if let Some(device) = open.iter().find(|device| is_it(&device.host)) {
            return Ok(device);
        }
        let host = list(gpu.api)?.into_iter().find(is_it).ok_or("this machine has no such GPU")?;
        let driver: Box<dyn Driver> = match gpu.api {
            Api::Cuda => Box::new(cuda::Cuda::open(gpu)?),
            Api::OpenCl => Box::new(opencl::OpenCl::open(gpu)?),
        };
        let (turn, mirrors) = Default::default();
        open.push(Box::leak(Box::new(Self { host, driver, turn, mirrors })));
        Ok(open[open.len() - 1])
    }

    /// Changes whenever the same source may give another binary.
    pub fn compiler(&self) -> Result<String> {
        self.driver.compiler()
    }

    /// Fails if the device cannot compute in `f64`.
    pub fn require_f64(&self) -> Result<()> {
        self.driver.require_f64()
    }

    /// With `keep`, it also gives a binary for [`load`](Self::load).
    pub fn compile(
        &'static self,
        source: &str,
        launches: &[Launch],
        keep: bool,
    ) -> Result<(Module, Vec<u8>)> {
        let (program, binary) = self.driver.compile(source, keep)?;
        Ok((self.module(program, launches)?, binary))
    }

    pub fn load(&'static self, binary: &[u8], launches: &[Launch]) -> Result<Module> {
        self.module(self.driver.load(binary)?, launches)
    }

    fn module(&'static self, handle: Handle, launches: &[Launch]) -> Result<Module> {
        let program = Owned { device: self, kind: Kind::Program, handle };
        // SAFETY: the program has just been made.
        let find =
            |launch: &Launch| Ok((unsafe { self.driver.kernel(handle, launch) }?, launch.clone()));
        Ok(Module { kernels: launches.iter().map(find).collect::<Result<_>>()?, program })
    }

    pub(crate) fn allocate(&'static self, bytes: usize) -> Result<Owned> {
        let handle = self.driver.allocate(bytes.max(1));
        let handle =
            handle.map_err(|why| format!("cannot allocate {bytes} bytes on the GPU: {why}"))?;
        Ok(Owned { device: self, kind: Kind::Allocation, handle })
    }

    /// Allocates page-locked host memory, or returns `None` if the driver cannot.
    pub(crate) fn allocate_pinned(&'static self, bytes: usize) -> Option<Owned> {
        let handle = self.driver.pin(bytes.max(1))?;
        Some(Owned { device: self, kind: Kind::Pinned, handle })
    }

    /// The device's copy of `bytes`, which `owner` holds and never changes.
    pub(crate) fn mirror(
        &'static self,
        owner: Arc<dyn Any + Send + Sync>,
        bytes: &[u8],
    ) -> Result<Arc<Owned>> {
        let (mut mirrors, owner) = (lock(&self.mirrors), Arc::downgrade(&owner));
        mirrors.retain(|mirror| mirror.1.strong_count() > 0);
        let known = mirrors.iter().find(|mirror| Weak::ptr_eq(&mirror.0, &owner));
        if let Some(copy) = known.and_then(|mirror| mirror.1.upgrade()) {
            return Ok(copy);
        }
        let copy = Arc::new(self.allocate(bytes.len())?);
        // SAFETY: the allocation is new, and of this size.
        unsafe { self.driver.write(Address(copy.handle, 0), bytes) }?;
        mirrors.push((owner, Arc::downgrade(&copy)));
        Ok(copy)
    }

    /// # Safety
    /// What the steps name must outlive the recording, and be fit for them.
    pub(crate) unsafe fn record(&'static self, steps: &[Step]) -> Result<Owned> {
        // SAFETY: the caller has vouched for the steps.
        let handle = unsafe { self.driver.record(steps) }?;
        Ok(Owned { device: self, kind: Kind::Recording, handle })
    }
}

/// Words without dashes, for a device's id.
fn word(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_")
}
