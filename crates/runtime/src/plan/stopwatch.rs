//! Times kernels by the device's own clock, without the copies to and from it.

use std::ops::Range;

use super::gpu_memory::{ALIGN, GpuMemory};
use super::gpu_steps::Walk;
use super::{Plan, RunError, check_buffers};
use crate::device::{Command, DeviceAddress, Resource, Result, lock};

/// Short kernels are repeated until one sample takes about this long.
const SAMPLE_SECONDS: f64 = 150e-6;
/// More repeats than this would overfill the device's queue.
const MAX_REPEATS: usize = 32;
/// The byte that fills stand-ins for cold inputs. Four of them make a float near 0.01.
const FILLER: u8 = 0x3c;

/// Times ranges of a plan's calls on a GPU, with the inputs already uploaded.
pub struct Stopwatch {
    // Fields are dropped in order, and the timed ranges refer to all that follow.
    timed_ranges: Vec<TimedRange>,
    /// A recording that evicts the device's cache by filling a large buffer.
    cache_flush: Option<Resource>,
    /// The size and offset of each input that must not be in the cache.
    cold: Vec<(usize, usize)>,
    /// The buffer that `cache_flush` fills, and the stand-ins for cold inputs.
    spares: Vec<Resource>,
    /// Each launch of a run, with the position of its call.
    launches: Vec<(usize, Command)>,
    memory: GpuMemory,
}

/// A recording that runs a range of calls `repeats` times.
struct TimedRange {
    calls: Range<usize>,
    repeats: usize,
    recording: Resource,
}

impl Stopwatch {
    /// The inputs at the positions `cold` are read from device memory on each run, never from its
    /// cache. Their values must not matter, since repeats read stand-ins.
    pub fn new(plan: &Plan, inputs: &[&[u8]], cold: &[usize]) -> Result<Self> {
        check_buffers("input", plan.inputs(), inputs).map_err(|error| error.to_string())?;
        let memory = GpuMemory::new(plan)?;
        let device = memory.device;
        let _queue = lock(&device.queue_lock);
        let cold: Vec<_> = cold.iter().map(|&at| (inputs[at].len(), memory.inputs[at])).collect();
        let (mut cache_flush, mut spares) = (None, Vec::new());
        // SAFETY: the sizes are checked above.
        unsafe { memory.upload(inputs) }?;
        let go_on = &mut |_| true;
        let mut walk = Walk::keeping_launches(plan, &memory, go_on);
        match walk.run() {
            // A kernel whose lookup fails has still done its work.
            Ok(()) | Err(RunError::Lookup { .. }) => {}
            Err(error) => return Err(error.to_string()),
        }
        let launches = walk.launches.unwrap_or_default();
        if !cold.is_empty() {
            let bytes = 2 * device.host.caches.l3 as usize;
            spares.push(device.allocate(bytes)?);
            let fill =
                Command::Fill { to: DeviceAddress(spares[0].handle, 0), bytes, value: FILLER };
            // SAFETY: the allocation has this size, and `self` keeps it.
            cache_flush = Some(unsafe { device.record(&[fill]) }?);
        }
        Ok(Self { timed_ranges: Vec::new(), cache_flush, cold, spares, launches, memory })
    }

    /// The seconds that these calls take in a run, including the gaps between kernels.
    pub fn time(&mut self, calls: Range<usize>) -> Result<f64> {
        let _queue = lock(&self.memory.device.queue_lock);
        if let Some(timed) = self.timed_ranges.iter().find(|timed| timed.calls == calls) {
            return self.run(timed);
        }
        let mut timed = self.record_range(calls.clone(), 1)?;
        let mut seconds = self.run(&timed)?;
        if let repeats @ 2.. = ((SAMPLE_SECONDS / seconds) as usize).min(MAX_REPEATS) {
            timed = self.record_range(calls, repeats)?;
            seconds = self.run(&timed)?;
        }
        self.timed_ranges.push(timed);
        Ok(seconds)
    }

    /// Records the calls. Each repeat after the first reads its cold inputs from a separate
    /// stand-in.
    fn record_range(&mut self, calls: Range<usize>, repeats: usize) -> Result<TimedRange> {
        let (device, plan_memory) = (self.memory.device, self.memory.at(0).0);
        let bytes_per_repeat: usize =
            self.cold.iter().map(|(bytes, _)| bytes.next_multiple_of(ALIGN)).sum();
        let (bytes, mut commands) = (bytes_per_repeat * (repeats - 1), Vec::new());
        if bytes > 0 {
            self.spares.push(device.allocate(bytes)?);
        }
        let (spare, mut used) = (self.spares.last().map_or(plan_memory, |last| last.handle), 0);
        for repeat in 0..repeats {
            let wanted = self.launches.iter().filter(|(call, _)| calls.contains(call));
            let mut launches = Vec::from_iter(wanted.map(|(_, launch)| launch.clone()));
            for &(bytes, offset) in self.cold.iter().filter(|_| repeat > 0) {
                for launch in &mut launches {
                    let Command::Launch { arguments, .. } = launch else { continue };
                    let moved = arguments
                        .iter_mut()
                        .filter(|at| **at == DeviceAddress(plan_memory, offset));
                    moved.for_each(|at| *at = DeviceAddress(spare, used));
                }
                used += bytes.next_multiple_of(ALIGN);
            }
            commands.extend(launches);
        }
        // SAFETY: these are the plan's commands, except that some inputs are replaced by stand-ins
        // of the same size.
        let recording = unsafe {
            if bytes > 0 {
                let fill = Command::Fill { to: DeviceAddress(spare, 0), bytes, value: FILLER };
                device.driver.replay(device.record(&[fill])?.handle)?;
            }
            device.record(&commands)?
        };
        Ok(TimedRange { calls, repeats, recording })
    }

    /// Returns the seconds for one repeat. Other work is queued ahead of a short recording, so that
    /// the device does not sit idle while the host is still queuing it.
    fn run(&self, timed: &TimedRange) -> Result<f64> {
        let before = self.cache_flush.as_ref().or((timed.repeats > 1).then_some(&timed.recording));
        // SAFETY: `self` keeps the recordings, and all that they name.
        let seconds = unsafe {
            self.memory
                .device
                .driver
                .time(before.map(|recording| recording.handle), timed.recording.handle)
        };
        Ok(seconds?.max(1e-9) / timed.repeats as f64)
    }
}
