//! Device memory that the user holds, and that other libraries may share.

use super::{Device, Resource, Result, lock};

/// It is freed when dropped.
pub struct Allocation(Resource);

impl Allocation {
    pub fn new(device: &'static Device, bytes: usize) -> Result<Self> {
        device.allocate(bytes).map(Self)
    }

    /// Under CUDA, where it starts.
    pub fn address(&self) -> usize {
        self.0.handle
    }
}

impl Device {
    /// # Safety
    /// If the address is in the device's memory, it must be the start of this many bytes.
    pub unsafe fn download(&self, address: usize, bytes: &mut [u8]) -> Result<()> {
        let (_queue, from) = (lock(&self.queue_lock), self.driver.adopt(address)?);
        self.driver.wait_for_others()?;
        // SAFETY: the caller has vouched for the range.
        unsafe { self.driver.read(from, bytes) }
    }

    /// # Safety
    /// As for [`Self::download`].
    pub unsafe fn upload(&self, address: usize, bytes: &[u8]) -> Result<()> {
        let (_queue, to) = (lock(&self.queue_lock), self.driver.adopt(address)?);
        self.driver.wait_for_others()?;
        // SAFETY: the caller has vouched for the range.
        unsafe { self.driver.write(to, bytes) }
    }
}
