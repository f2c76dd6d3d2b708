//! Times kernels by the device's own clock, without the copies to and from it.

use std::ops::Range;

use super::gpu_plan::{ALIGN, Resident};
use super::{Plan, check};
use crate::device::{Address, Owned, Result, Step, lock};

/// Short kernels are repeated for this many seconds, but no more often than the queue should hold.
const SAMPLE: f64 = 150e-6;
const MOST_REPEATS: usize = 32;

/// A plan on its device, with its inputs in place.
pub struct Stopwatch {
    // Fields are dropped in order, and the laps refer to all that follow.
    laps: Vec<Lap>,
    /// Fills the device's cache with something else.
    flush: Option<Owned>,
    /// The inputs that must not be in the cache: each one's size and offset.
    cold: Vec<(usize, usize)>,
    spares: Vec<Owned>,
    resident: Resident,
}

struct Lap {
    calls: Range<usize>,
    repeats: usize,
    recording: Owned,
}

impl Stopwatch {
    /// The inputs at the positions `cold` come from memory on each run. Their values must not matter.
    pub fn new(plan: &Plan, inputs: &[&[u8]], cold: &[usize]) -> Result<Self> {
        check("input", plan.inputs(), inputs).map_err(|error| error.to_string())?;
        let resident = Resident::new(plan)?;
        let device = resident.device;
        let _turn = lock(&device.turn);
        let cold: Vec<_> = cold.iter().map(|&at| (inputs[at].len(), resident.inputs[at])).collect();
        let (mut flush, mut spares) = (None, Vec::new());
        // SAFETY: the sizes are checked above, and the other steps are those of the plan.
        unsafe {
            resident.upload(inputs)?;
            device.driver.replay(device.record(&resident.launches)?.handle)?;
            if !cold.is_empty() {
                let bytes = 2 * device.host.caches.l3 as usize;
                spares.push(device.allocate(bytes)?);
                let to = Address(spares[0].handle, 0);
                // As floats these are near 0.01, and they stand for the cold inputs too.
                flush = Some(device.record(&[Step::Fill { to, bytes, value: 0x3c }])?);
            }
        }
        Ok(Self { laps: Vec::new(), flush, cold, spares, resident })
    }

    /// The seconds that these calls take, with the gaps between kernels.
    pub fn time(&mut self, calls: Range<usize>) -> Result<f64> {
        let _turn = lock(&self.resident.device.turn);
        if let Some(lap) = self.laps.iter().find(|lap| lap.calls == calls) {
            return self.run(lap);
        }
        let mut lap = self.lap(calls.clone(), 1)?;
        let mut seconds = self.run(&lap)?;
        if let repeats @ 2.. = ((SAMPLE / seconds) as usize).min(MOST_REPEATS) {
            lap = self.lap(calls, repeats)?;
            seconds = self.run(&lap)?;
        }
        self.laps.push(lap);
        Ok(seconds)
    }

    /// Each repeat but the first reads its cold inputs from a place of its own.
    fn lap(&mut self, calls: Range<usize>, repeats: usize) -> Result<Lap> {
        let (device, own) = (self.resident.device, self.resident.memory.handle);
        let each: usize = self.cold.iter().map(|cold| cold.0.next_multiple_of(ALIGN)).sum();
        let (bytes, mut steps) = (each * (repeats - 1), Vec::new());
        if bytes > 0 {
            self.spares.push(device.allocate(bytes)?);
        }
        let (spare, mut used) = (self.spares.last().map_or(own, |last| last.handle), 0);
        for repeat in 0..repeats {
            let mut launches = self.resident.launches[calls.clone()].to_vec();
            for &(bytes, offset) in self.cold.iter().filter(|_| repeat > 0) {
                for launch in &mut launches {
                    let Step::Launch { arguments, .. } = launch else { continue };
                    let moved = arguments.iter_mut().filter(|at| **at == Address(own, offset));
                    moved.for_each(|at| *at = Address(spare, used));
                }
                used += bytes.next_multiple_of(ALIGN);
            }
            steps.extend(launches);
        }
        // SAFETY: these are the plan's steps, but that some inputs have other places of their size.
        let recording = unsafe {
            if bytes > 0 {
                let fill = Step::Fill { to: Address(spare, 0), bytes, value: 0x3c };
                device.driver.replay(device.record(&[fill])?.handle)?;
            }
            device.record(&steps)?
        };
        Ok(Lap { calls, repeats, recording })
    }

    /// Work before a short lap keeps the device from waiting for the lap to be queued.
    fn run(&self, lap: &Lap) -> Result<f64> {
        let before = self.flush.as_ref().or((lap.repeats > 1).then_some(&lap.recording));
        // SAFETY: `self` keeps the recordings, and all that they name.
        let seconds = unsafe {
            self.resident.device.driver.time(before.map(|own| own.handle), lap.recording.handle)
        };
        Ok(seconds?.max(1e-9) / lap.repeats as f64)
    }
}
