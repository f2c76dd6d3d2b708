//! Timing on a machine whose speed drifts: every time is taken beside that of a reference.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tunesmith_compile::{
    ALIGN, Error, Program, Result, StandalonePlan, WrittenBuffers, allocate, copy_of, random,
    run_error,
};
use tunesmith_engine::median;
use tunesmith_ir::loops::{BufferKind, Phase};
use tunesmith_ir::{DType, Role, Task, TensorId};
use tunesmith_runtime::{Memory, Pool, Progress, Workspace, gpu};

use crate::protocol::Subject;

/// A short kernel is repeated for this long to make one sample.
const SHORTEST_SAMPLE: Duration = Duration::from_micros(100);

/// A first run longer than this, in seconds, is hardly changed by waking the pool's threads and
/// fetching the code. After a shorter one, the first sample is only a warm-up.
const LONG_RUN: f64 = 1e-3;

/// The time of a run longer than this, in seconds, is taken from one sample.
const VERY_LONG_RUN: f64 = 50e-3;

/// A candidate gets a second and a third sample only while its time over the reference's is under
/// these ratios.
const RESAMPLE_RATIOS: [f64; 2] = [1.4, 1.12];

/// A schedule has plainly lost if its median time over the reference's is above this.
const LOSING_RATIO: f64 = 1.03;

/// A sample is disturbed if this fraction of the threads' shares of work was begun by another
/// thread, which happens when the owner has no core.
const MAX_ABSENCE: f64 = 0.125;

/// How long a disturbed sample is retried: several time slices of the operating system's scheduler.
const WAIT_FOR_CORES: Duration = Duration::from_millis(20);

/// The reference is timed again after at most this many candidates.
const BETWEEN_REFERENCES: usize = 5;

/// How many workspaces are kept for reuse, since a new one's pages must be faulted in.
const KEPT_WORKSPACES: usize = 8;

/// The most memory that weights rotate through, however large the cache.
const LARGEST_ROTATION: usize = 512 << 20;

/// The pairs of runs in a race against a reference that takes `seconds`: more when they are cheap.
pub fn race_pairs(seconds: f64) -> usize {
    ((20e-3 / seconds) as usize).clamp(if seconds > VERY_LONG_RUN { 3 } else { 7 }, 31)
}

/// The pairs of runs in a comparison. Each layer may need one before the search begins, so it is
/// shorter than a race.
pub fn comparison_pairs(seconds: f64) -> usize {
    race_pairs(seconds).min(11)
}

/// A subject's arguments and outputs, which stay in the caches from one candidate to the next.
pub struct Buffers {
    arguments: Vec<Memory>,
    constant: Vec<bool>,
    outputs: Vec<Memory>,
    /// Whether the task uses values from tensors as indices.
    has_lookup: bool,
    cold: bool,
}

impl Buffers {
    pub fn new(Subject { task: Task { func, layouts, .. }, target }: &Subject) -> Result<Self> {
        let (limits, mut rng) = (random::index_limits(func, &[]), Rng::with_seed(0));
        let size =
            |id: TensorId| (func.tensor(id).dtype, layouts[id.0].elements(&func.tensor(id).shape));
        let arguments = func.arguments().map(|id| {
            let (dtype, elements) = size(id);
            copy_of(
                random::tensor(
                    dtype,
                    &[elements.typical()],
                    limits[id.0],
                    random::unit_float,
                    &mut rng,
                )?
                .bytes(),
            )
        });
        let outputs = func.outputs.iter().map(|&id| {
            let (dtype, elements) = size(id);
            Memory::resident(elements.typical() as usize * dtype.bytes()).map_err(Error::failed)
        });
        Ok(Self {
            arguments: arguments.collect::<Result<_>>()?,
            constant: func.arguments().map(|id| func.tensor(id).role == Role::Constant).collect(),
            outputs: outputs.collect::<Result<_>>()?,
            has_lookup: func.has_lookup(),
            cold: target.cold,
        })
    }

    fn arguments(&self) -> Vec<&[u8]> {
        self.arguments.iter().map(Memory::as_slice).collect()
    }

    fn is_weight(&self, kind: BufferKind) -> bool {
        if let BufferKind::Argument(number) = kind { self.constant[number] } else { true }
    }
}

/// A whole program, or one that runs a sample of its blocks.
pub struct Runnable {
    pub program: Program,
    /// For a sample, how many times longer each kernel would take as a whole. Otherwise empty.
    pub scales: Vec<f64>,
}

impl From<Program> for Runnable {
    fn from(program: Program) -> Self {
        Self { program, scales: Vec::new() }
    }
}

/// A program that is ready to be timed.
struct TimedProgram {
    program: Program,
    scales: Vec<f64>,
    standalone: StandalonePlan,
    weights: WeightSource,
    /// Made for the first sample on a GPU.
    stopwatch: RefCell<Option<gpu::Stopwatch>>,
}

enum WeightSource {
    /// Any floats of this total size will do, since their values cannot change the time. This saves
    /// packing.
    Any(usize),
    Packed(WrittenBuffers),
}

/// The schedule that candidates are compared with.
pub struct Reference {
    timed: TimedProgram,
    /// Its last three times, the latest first.
    recent: [f64; 3],
    /// The number of candidates that were timed since the reference last was.
    age: usize,
}

impl Reference {
    pub fn seconds(&self) -> f64 {
        median(self.recent).unwrap_or_default()
    }
}

pub struct Timer {
    pub pool: Pool,
    workspaces: Vec<Workspace>,
    /// Random floats that stand for weights.
    floats: Option<Memory>,
    /// The offset in `floats` at which the next run's cold weights start.
    cursor: usize,
    /// How far the cursor goes before it starts over: far enough to flush the last-level cache.
    rotation: usize,
    /// How long a disturbed sample is retried at present.
    retry_time: Duration,
}

impl Timer {
    pub fn new(pool: Pool, cache_bytes: usize) -> Self {
        let rotation = (2 * cache_bytes).min(LARGEST_ROTATION);
        Self {
            pool,
            workspaces: Vec::new(),
            floats: None,
            cursor: 0,
            rotation,
            retry_time: WAIT_FOR_CORES,
        }
    }

    pub fn reference(&mut self, buffers: &mut Buffers, program: Runnable) -> Result<Reference> {
        let timed = self.prepare(buffers, program)?;
        let mut recent = [self.first_sample(buffers, &timed)?; 3];
        if recent[0] < VERY_LONG_RUN {
            for seconds in &mut recent {
                *seconds = self.sample(buffers, &timed)?;
            }
        }
        Ok(Reference { timed, recent, age: 0 })
    }

    /// A candidate's time over the reference's. Only a close one is run more than once.
    pub fn ratio(
        &mut self,
        buffers: &mut Buffers,
        program: Runnable,
        reference: &mut Reference,
    ) -> Result<f64> {
        let timed = self.prepare(buffers, program)?;
        let mut seconds = self.first_sample(buffers, &timed)?;
        for limit in RESAMPLE_RATIOS {
            if seconds < limit * reference.seconds() && seconds < VERY_LONG_RUN {
                seconds = seconds.min(self.sample(buffers, &timed)?);
            }
        }
        // A candidate that seems to lead may only have met a machine that has just sped up.
        let leads = seconds < reference.seconds();
        reference.age += 1;
        if leads || reference.age >= BETWEEN_REFERENCES {
            let mut latest = self.sample(buffers, &reference.timed)?;
            if latest < VERY_LONG_RUN {
                latest = latest.min(self.sample(buffers, &reference.timed)?);
            }
            reference.recent.rotate_right(1);
            (reference.recent[0], reference.age) = (latest, 0);
        }
        let baseline =
            if leads { reference.seconds().min(reference.recent[0]) } else { reference.seconds() };
        Ok(seconds / baseline)
    }

    /// The ratios of alternating runs. It ends early when the challenger plainly loses.
    pub fn race(
        &mut self,
        buffers: &mut Buffers,
        program: Runnable,
        reference: &Reference,
    ) -> Result<Vec<f64>> {
        let pairs = race_pairs(reference.seconds());
        self.alternate(buffers, program, reference, |ratios| {
            let has_lost = ratios.len() > 3 && median(ratios.iter().copied()) > Some(LOSING_RATIO);
            has_lost || ratios.len() == pairs
        })
    }

    /// The ratios of alternating runs, whichever side leads.
    pub fn compare(
        &mut self,
        buffers: &mut Buffers,
        program: Runnable,
        reference: &Reference,
    ) -> Result<Vec<f64>> {
        let pairs = comparison_pairs(reference.seconds());
        self.alternate(buffers, program, reference, |ratios| ratios.len() == pairs)
    }

    /// The program's time over the reference's, for one pair of runs after another.
    fn alternate(
        &mut self,
        buffers: &mut Buffers,
        program: Runnable,
        reference: &Reference,
        is_enough: impl Fn(&[f64]) -> bool,
    ) -> Result<Vec<f64>> {
        let prepared = [&self.prepare(buffers, program)?, &reference.timed];
        if reference.seconds() < VERY_LONG_RUN {
            self.first_sample(buffers, prepared[0])?;
        }
        let mut ratios = Vec::new();
        while !is_enough(&ratios) {
            let (first, mut seconds) = (ratios.len() % 2, [0.0; 2]);
            for side in [first, 1 - first] {
                seconds[side] = self.sample(buffers, prepared[side])?;
            }
            ratios.push(seconds[0] / seconds[1]);
        }
        Ok(ratios)
    }

    /// Each program's time in one turn after another. One that plainly loses to the first drops out.
    pub fn rank(&mut self, buffers: &mut Buffers, programs: Vec<Program>) -> Result<Vec<Vec<f64>>> {
        let prepared = programs.into_iter().map(|program| self.prepare(buffers, program.into()));
        let prepared = prepared.collect::<Result<Vec<_>>>()?;
        let mut seconds = vec![Vec::new(); prepared.len()];
        let mut running = Vec::from_iter(0..prepared.len());
        let Some(first) = prepared.first() else { return Ok(seconds) };
        let turns = race_pairs(self.first_sample(buffers, first)?);
        for turn in 0..turns {
            for &at in &running {
                // The program before it has taken the caches, so a short run needs a warm-up.
                seconds[at].push(self.first_sample(buffers, &prepared[at])?);
            }
            running.retain(|&at| {
                let ratios = seconds[at].iter().zip(&seconds[0]).map(|(own, first)| own / first);
                match turn {
                    0 => true,
                    1 | 2 => ratios.fold(f64::INFINITY, f64::min) < RESAMPLE_RATIOS[1],
                    _ => median(ratios) <= Some(LOSING_RATIO),
                }
            });
            running.reverse();
            if turn > 0 && running.len() == 1 {
                break;
            }
        }
        Ok(seconds)
    }

    /// Runs the programs in `order` and returns each run's seconds.
    pub fn series(
        &mut self,
        buffers: &mut Buffers,
        programs: Vec<Program>,
        order: &[usize],
    ) -> Result<Vec<f64>> {
        let prepared = programs.into_iter().map(|program| self.prepare(buffers, program.into()));
        let prepared = prepared.collect::<Result<Vec<_>>>()?;
        order.iter().map(|&at| self.first_sample(buffers, &prepared[at])).collect()
    }

    fn prepare(
        &mut self,
        buffers: &Buffers,
        Runnable { program, scales }: Runnable,
    ) -> Result<TimedProgram> {
        let standalone = program.standalone(Phase::Run)?;
        let stopwatch = RefCell::default();
        let read = standalone.inputs.iter().map(|&position| &program.interface.buffers[position]);
        let weights: Vec<_> = read.filter(|buffer| buffers.is_weight(buffer.kind)).collect();
        if buffers.has_lookup || weights.iter().any(|buffer| buffer.dtype != DType::F32) {
            let weights = WeightSource::Packed(program.pack(&self.pool, &buffers.arguments())?);
            return Ok(TimedProgram { program, scales, standalone, weights, stopwatch });
        }
        let bytes: usize =
            weights.iter().map(|buffer| buffer.bytes().next_multiple_of(ALIGN)).sum();
        let needed = if buffers.cold && !standalone.plan.is_on_gpu() {
            self.rotation + bytes
        } else {
            bytes
        };
        if self.floats.as_ref().is_none_or(|floats| floats.as_slice().len() < needed) {
            self.floats = None;
            self.floats = Some(random_floats(needed + needed / 2)?);
        }
        Ok(TimedProgram {
            program,
            scales,
            standalone,
            weights: WeightSource::Any(bytes),
            stopwatch,
        })
    }

    /// Takes a sample, after a warm-up if the run is short.
    fn first_sample(&mut self, buffers: &mut Buffers, timed: &TimedProgram) -> Result<f64> {
        match self.sample(buffers, timed)? {
            seconds @ LONG_RUN.. => Ok(seconds),
            _ => self.sample(buffers, timed),
        }
    }

    /// The seconds of one run. While another process holds a core, the remaining threads do all the
    /// work, and a schedule that divides it badly would look good. So such a sample is taken again.
    fn sample(&mut self, buffers: &mut Buffers, timed: &TimedProgram) -> Result<f64> {
        let (start, mut best) = (Instant::now(), f64::INFINITY);
        loop {
            let before = self.pool.steal_counts();
            best = best.min(self.raw_sample(buffers, timed)?);
            match self.pool.steal_counts().stolen_fraction_since(before) {
                Some(MAX_ABSENCE..) if start.elapsed() < self.retry_time => continue,
                // With fewer cores than threads, no wait is long enough.
                Some(MAX_ABSENCE..) => self.retry_time /= 2,
                Some(_) => self.retry_time = WAIT_FOR_CORES,
                None => {}
            }
            return Ok(best);
        }
    }

    /// Takes one sample, whether or not it is disturbed.
    fn raw_sample(&mut self, buffers: &mut Buffers, timed: &TimedProgram) -> Result<f64> {
        let TimedProgram {
            program,
            scales,
            standalone: StandalonePlan { plan, inputs, outputs },
            weights,
            stopwatch,
        } = timed;
        if let Some(stopwatch) = &mut *stopwatch.borrow_mut() {
            return stopwatch.time(0..plan.calls().len()).map_err(Error::failed);
        }
        let Some(workspace) =
            self.workspaces.iter_mut().rfind(|workspace| workspace.fits(plan, &self.pool))
        else {
            self.workspaces.drain(..self.workspaces.len().saturating_sub(KEPT_WORKSPACES - 1));
            self.workspaces.push(Workspace::new(plan, &self.pool).map_err(Error::failed)?);
            return self.raw_sample(buffers, timed);
        };
        let kind = |position: usize| program.interface.buffers[position].kind;
        let is_weight: Vec<_> =
            inputs.iter().map(|&input| buffers.is_weight(kind(input))).collect();
        let arguments: Vec<_> = buffers.arguments.iter().map(Memory::as_slice).collect();
        let floats = self.floats.as_ref().map_or(&[][..], Memory::as_slice);
        let mut by_number: Vec<_> = buffers.outputs.iter_mut().map(Memory::as_mut_slice).collect();
        let written = outputs.iter().filter_map(|&output| match kind(output) {
            BufferKind::Output(number) => Some(std::mem::take(&mut by_number[number])),
            _ => None,
        });
        let (mut written, mut read): (Vec<_>, Vec<_>) =
            (written.collect(), Vec::with_capacity(inputs.len()));

        let (start, mut runs, none) = (Instant::now(), 0, WrittenBuffers::new());
        // The seconds that the blocks which a sample leaves out would have taken.
        let mut left_out = 0.0;
        while runs == 0 || start.elapsed() < SHORTEST_SAMPLE {
            let mut offset = 0;
            if let (WeightSource::Any(bytes), true) = (weights, buffers.cold && !plan.is_on_gpu()) {
                offset = if self.cursor > self.rotation { 0 } else { self.cursor };
                self.cursor = offset + bytes;
            }
            read.clear();
            for ((&input, port), is_weight) in inputs.iter().zip(plan.inputs()).zip(&is_weight) {
                read.push(match weights {
                    WeightSource::Packed(packed) => program.contents(input, &arguments, packed),
                    WeightSource::Any(_) if !is_weight => {
                        program.contents(input, &arguments, &none)
                    }
                    WeightSource::Any(_) => {
                        let slice = &floats[offset..][..port.bytes];
                        offset += port.bytes.next_multiple_of(ALIGN);
                        slice
                    }
                });
            }
            if plan.is_on_gpu() {
                let is_cold = |at: &usize| {
                    buffers.cold && is_weight[*at] && matches!(weights, WeightSource::Any(_))
                };
                let cold: Vec<_> = (0..inputs.len()).filter(is_cold).collect();
                stopwatch
                    .replace(Some(gpu::Stopwatch::new(plan, &read, &cold).map_err(Error::failed)?));
                return self.raw_sample(buffers, timed);
            }
            let mut last = Instant::now();
            let mut extrapolate = |progress| {
                if let Progress::Call(at) = progress
                    && let Some(scale) = scales.get(at)
                {
                    let since = std::mem::replace(&mut last, Instant::now());
                    left_out += (scale - 1.0) * (last - since).as_secs_f64();
                }
                true
            };
            plan.run_watched(&self.pool, workspace, &read, &mut written, &mut extrapolate)
                .map_err(run_error)?;
            runs += 1;
        }
        Ok((start.elapsed().as_secs_f64() + left_out) / f64::from(runs))
    }
}

fn random_floats(bytes: usize) -> Result<Memory> {
    let mut rng = Rng::with_seed(0);
    let pattern: Vec<u8> =
        (0..4099).flat_map(|_| random::unit_float(&mut rng).to_ne_bytes()).collect();
    let mut memory = allocate(bytes)?;
    for chunk in memory.as_mut_slice().chunks_mut(pattern.len()) {
        chunk.copy_from_slice(&pattern[..chunk.len()]);
    }
    Ok(memory)
}
