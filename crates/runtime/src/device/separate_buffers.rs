//! For tests: runs a module with each buffer in an allocation of its own, so that a memory checker
//! sees any access outside one.

use super::{Address, Module, Result, lock};

impl Module {
    /// Runs each kernel on so many blocks, and tells whether a lookup failed.
    ///
    /// # Safety
    /// The kernels must keep to the buffers, or be run under a checker that stops them.
    pub unsafe fn run_apart(&self, blocks: &[i64], buffers: &mut [Vec<u8>]) -> Result<bool> {
        let (device, mut flag) = (self.device(), vec![0; 4]);
        let _turn = lock(&device.turn);
        let mut buffers: Vec<_> = buffers.iter_mut().chain([&mut flag]).collect();
        let allocations = buffers.iter().map(|buffer| device.allocate(buffer.len()));
        let allocations = allocations.collect::<Result<Vec<_>>>()?;
        let at = |buffer: usize| Address(allocations[buffer].handle, 0);
        let steps = blocks.iter().enumerate().map(|(number, &blocks)| {
            let launch = self.launch(number);
            let flag = launch.can_fail.then_some(allocations.len() - 1);
            self.launch_command(
                number,
                blocks,
                launch.buffers.iter().copied().chain(flag).map(at).collect(),
            )
        });
        // SAFETY: each allocation has its buffer's size, and the caller has vouched for the kernels.
        unsafe {
            (0..buffers.len()).try_for_each(|own| device.driver.write(at(own), buffers[own]))?;
            device.driver.replay(device.record(&steps.collect::<Vec<_>>())?.handle)?;
            (0..buffers.len()).try_for_each(|own| device.driver.read(at(own), buffers[own]))?;
        }
        Ok(flag != [0; 4])
    }
}
