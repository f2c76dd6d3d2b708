//! For tests: runs a module with each buffer in an allocation of its own, so that a memory checker
//! sees any access outside one.

use super::{DeviceAddress, Module, Result, lock};

impl Module {
    /// Runs kernel `n` on `blocks[n]` blocks, and returns whether a looked-up index was out of
    /// range.
    ///
    /// # Safety
    /// The kernels must keep to the buffers, or be run under a checker that stops them.
    pub unsafe fn run_with_separate_buffers(
        &self,
        blocks: &[i64],
        buffers: &mut [Vec<u8>],
    ) -> Result<bool> {
        let (device, mut flag) = (self.device(), vec![0; 4]);
        let _queue = lock(&device.queue_lock);
        let mut buffers: Vec<_> = buffers.iter_mut().chain([&mut flag]).collect();
        let allocations = buffers.iter().map(|buffer| device.allocate(buffer.len()));
        let allocations = allocations.collect::<Result<Vec<_>>>()?;
        let at = |buffer: usize| DeviceAddress(allocations[buffer].handle, 0);
        let commands = blocks.iter().enumerate().map(|(number, &blocks)| {
            let launch = self.launch(number);
            let flag = launch.can_fail.then_some(allocations.len() - 1);
            self.launch_command(
                number,
                blocks,
                launch.buffers.iter().copied().chain(flag).map(at).collect(),
            )
        });
        // SAFETY: each allocation has its buffer's size, and the caller has vouched for the
        // kernels.
        unsafe {
            (0..buffers.len())
                .try_for_each(|buffer| device.driver.write(at(buffer), buffers[buffer]))?;
            device.driver.replay(device.record(&commands.collect::<Vec<_>>())?.handle)?;
            (0..buffers.len())
                .try_for_each(|buffer| device.driver.read(at(buffer), buffers[buffer]))?;
        }
        Ok(flag != [0; 4])
    }
}
