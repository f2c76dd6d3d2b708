//! The interface that each GPU API implements.

use tunesmith_ir::loops::Launch;

/// What went wrong, as a sentence.
pub type Result<T> = std::result::Result<T, String>;

/// A driver's name for an allocation, a program, a kernel or a recording.
pub type Handle = usize;

/// So many bytes into an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub Handle, pub usize);

#[derive(Clone, Debug)]
pub enum Step {
    Launch {
        kernel: Handle,
        blocks: u32,
        threads: u32,
        shared_bytes: u32,
        arguments: Vec<Address>,
    },
    Fill {
        to: Address,
        bytes: usize,
        value: u8,
    },
    /// Between the device and the address of memory from [`Driver::pin`].
    Upload {
        to: Address,
        from: usize,
        bytes: usize,
    },
    Download {
        to: usize,
        from: Address,
        bytes: usize,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Allocation,
    Pinned,
    Program,
    Recording,
}

/// Each method returns once its work is done. The unsafe ones take handles that this driver gave
/// and that have not been freed, and ranges that lie inside their allocations.
pub trait Driver: Send + Sync {
    /// Changes whenever the same source may give another binary.
    fn compiler(&self) -> Result<String>;
    fn require_f64(&self) -> Result<()> {
        Ok(())
    }
    /// A program, and its binary if that is wanted.
    fn compile(&self, source: &str, keep: bool) -> Result<(Handle, Vec<u8>)>;
    fn load(&self, binary: &[u8]) -> Result<Handle>;
    unsafe fn kernel(&self, program: Handle, launch: &Launch) -> Result<Handle>;

    fn allocate(&self, bytes: usize) -> Result<Handle>;
    /// The address of host memory that a recording can copy to and from, if it has such a thing.
    fn pin(&self, bytes: usize) -> Option<Handle>;
    unsafe fn write(&self, to: Address, bytes: &[u8]) -> Result<()>;
    unsafe fn read(&self, from: Address, bytes: &mut [u8]) -> Result<()>;

    unsafe fn record(&self, steps: &[Step]) -> Result<Handle>;
    unsafe fn replay(&self, recording: Handle) -> Result<()>;
    /// The seconds that the second recording takes on the device, straight after the first.
    unsafe fn time(&self, before: Option<Handle>, timed: Handle) -> Result<f64>;
    unsafe fn free(&self, kind: Kind, handle: Handle);
}
