//! The interface that each GPU API implements.

use tunesmith_ir::loops::Launch;

/// A result whose error is a sentence for the user.
pub type Result<T, E = String> = std::result::Result<T, E>;

/// Why kernels could not be compiled or loaded.
#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    #[error("the device cannot run a kernel with more threads in a block than {0}")]
    TooManyThreads(u32),
    #[error("{0}")]
    Other(String),
}

impl From<String> for BuildError {
    fn from(message: String) -> Self {
        Self::Other(message)
    }
}

/// A driver's opaque handle to an allocation, a program, a kernel or a recording.
pub type Handle = usize;

/// A location in device memory: an allocation and a byte offset into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceAddress(pub Handle, pub usize);

impl std::ops::Add<usize> for DeviceAddress {
    type Output = Self;

    fn add(self, bytes: usize) -> Self {
        Self(self.0, self.1 + bytes)
    }
}

/// One piece of work for the device's queue.
#[derive(Clone, Debug)]
pub enum Command {
    Launch {
        kernel: Handle,
        blocks: u32,
        threads: u32,
        shared_bytes: u32,
        arguments: Vec<DeviceAddress>,
    },
    Fill {
        to: DeviceAddress,
        bytes: usize,
        value: u8,
    },
    /// The two ranges do not overlap.
    Copy {
        to: DeviceAddress,
        from: DeviceAddress,
        bytes: usize,
    },
    /// `Upload` and `Download` copy from and to host memory that [`Driver::allocate_pinned`] gave.
    Upload {
        to: DeviceAddress,
        from: usize,
        bytes: usize,
    },
    Download {
        to: usize,
        from: DeviceAddress,
        bytes: usize,
    },
}

/// What a handle refers to, which decides how it is freed.
#[derive(Clone, Copy, Debug)]
pub enum ResourceKind {
    Allocation,
    Pinned,
    Program,
    Recording,
}

/// A GPU API. A *recording* is a list of commands that is prepared once and then replayed.
///
/// Each method returns only when its work is done. The unsafe methods require handles that this
/// driver gave and that have not been freed, and ranges that lie inside their allocations.
pub trait Driver: Send + Sync {
    /// Identifies the compiler. The text changes whenever the same source may give another binary.
    fn compiler_version(&self) -> Result<String>;
    fn require_f64(&self) -> Result<()> {
        Ok(())
    }
    /// Compiles and loads a program. Also returns its binary, which may be empty unless it is
    /// wanted.
    fn compile(&self, source: &str, wants_binary: bool) -> Result<(Handle, Vec<u8>)>;
    fn load(&self, binary: &[u8]) -> Result<Handle>;
    unsafe fn kernel(&self, program: Handle, launch: &Launch) -> Result<Handle, BuildError>;

    /// All the memory that the device has.
    fn memory_bytes(&self) -> Result<usize>;
    fn allocate(&self, bytes: usize) -> Result<Handle>;
    /// Allocates page-locked host memory that a recording can copy to and from, and returns its
    /// address. Returns `None` if the driver has no such memory.
    fn allocate_pinned(&self, bytes: usize) -> Option<Handle>;
    /// Checks that an address from the user is in this device's memory.
    fn adopt(&self, _address: usize) -> Result<DeviceAddress> {
        Err("only CUDA can use arrays that are on the device".into())
    }
    /// Waits for the work that other libraries in this process have given the device.
    fn wait_for_others(&self) -> Result<()> {
        Ok(())
    }
    unsafe fn write(&self, to: DeviceAddress, bytes: &[u8]) -> Result<()>;
    unsafe fn read(&self, from: DeviceAddress, bytes: &mut [u8]) -> Result<()>;

    unsafe fn record(&self, commands: &[Command]) -> Result<Handle>;
    unsafe fn replay(&self, recording: Handle) -> Result<()>;
    /// Runs `before`, then `timed` straight after it, and returns the device's seconds for `timed`.
    unsafe fn time(&self, before: Option<Handle>, timed: Handle) -> Result<f64>;
    unsafe fn free(&self, kind: ResourceKind, handle: Handle);
}
