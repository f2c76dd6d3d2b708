//! Times a plan's calls and its kernels.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tunesmith_compile::{Error, Result, allocate, copy_of};
use tunesmith_runtime::{Memory, Progress, gpu};

use crate::executable::{Executable, NodeProfile};
use crate::roofline::Roofline;
use crate::runner::Runner;

/// How long a model runs before the clock starts.
const WARM_UP: Duration = Duration::from_millis(200);

/// Unless the number of runs is given, timing lasts this long, with a number of runs in
/// `BENCH_RUNS`.
const BENCH_TIME: Duration = Duration::from_secs(1);
const BENCH_RUNS: Range<usize> = 5..100_000;

impl Executable {
    /// Times each node's kernels, and adds its roofline bound.
    pub fn profile(
        &self,
        runner: &Runner,
        inputs: &[&[u8]],
        runs: Option<usize>,
    ) -> Result<Vec<NodeProfile>> {
        let (mut stopwatch, pool) = (CallTimer::new(self, runner, inputs)?, runner.pool()?);
        let runs = repeat(runs, || stopwatch.time_kernels().map(|(_, kernels)| kernels))?;
        let (mut nodes, mut roofline) =
            (self.profile_of(&runs), Roofline::measure(self.target, &pool)?);
        let (counts, mut first_call) = (stopwatch.count_calls()?, 0);
        for (node, &demand) in nodes.iter_mut().zip(&self.demands) {
            let count = counts.get(first_call).map_or(1.0, |&count| count as f64);
            node.roofline = roofline.least_time(demand)?.mul_f64(count);
            node.flops *= count;
            first_call += node.kernels.len();
        }
        Ok(nodes)
    }

    /// The median time of all its kernels on a GPU.
    pub fn device_time(&self, inputs: &[&[u8]], runs: Option<usize>) -> Result<Duration> {
        let mut stopwatch = gpu::Stopwatch::new(&self.plan, inputs, &[]).map_err(Error::failed)?;
        let times =
            repeat(runs, || stopwatch.time(0..self.plan.calls().len()).map_err(Error::failed))?;
        Ok(Duration::from_secs_f64(median(times).unwrap_or(0.0)))
    }

    /// The nodes with each kernel's median time. `runs` has the kernels' times for each run.
    pub fn profile_of(&self, runs: &[Vec<Duration>]) -> Vec<NodeProfile> {
        let mut nodes = self.nodes.clone();
        for (call, (_, time)) in nodes.iter_mut().flat_map(|node| &mut node.kernels).enumerate() {
            let times = runs.iter().map(|run| run[call].as_secs_f64());
            *time = Duration::from_secs_f64(median(times).unwrap_or(0.0));
        }
        nodes
    }
}

/// When each node of a call ran.
#[derive(Default)]
pub struct Timeline {
    pub nodes: Vec<(Arc<str>, Range<Instant>)>,
    /// When the current kernel began.
    since: Option<Instant>,
}

impl Timeline {
    /// A loop could otherwise fill the memory.
    const MAX_NODES: usize = 100_000;

    pub(crate) fn resume(&mut self) {
        self.since = Some(Instant::now());
    }

    pub(crate) fn end_kernel(&mut self, node: &Arc<str>) {
        let (now, has_room) = (Instant::now(), self.nodes.len() < Self::MAX_NODES);
        let start = self.since.replace(now).unwrap_or(now);
        match self.nodes.last_mut() {
            Some((last, span)) if last == node && span.end == start => span.end = now,
            _ => self.nodes.extend(has_room.then(|| (Arc::clone(node), start..now))),
        }
    }
}

/// A plan with buffers of its own, to be timed again and again.
pub struct CallTimer<'a> {
    executable: &'a Executable,
    runner: &'a Runner,
    inputs: Vec<Memory>,
    outputs: Vec<Memory>,
    /// On a GPU, each kernel's time when run alone. Timing them within a call would slow it down.
    gpu_kernel_times: Option<Vec<Duration>>,
}

impl<'a> CallTimer<'a> {
    pub fn new(executable: &'a Executable, runner: &'a Runner, inputs: &[&[u8]]) -> Result<Self> {
        let mut inputs = inputs.iter().map(|bytes| copy_of(bytes)).collect::<Result<Vec<_>>>()?;
        let outputs = executable.outputs.iter().map(|spec| allocate(spec.bytes()));
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        for append in &executable.appends {
            let past = std::mem::replace(&mut inputs[append.input], allocate(0)?);
            let shape = &executable.inputs[append.input].shape;
            let output = outputs[append.output].as_mut_slice();
            append.copy_past(shape, past.as_slice(), output, &*runner.pool()?);
        }
        Ok(Self { executable, runner, inputs, outputs, gpu_kernel_times: None })
    }

    /// The time of one call, and of each kernel in it.
    pub fn time_kernels(&mut self) -> Result<(Duration, Vec<Duration>)> {
        let plan = &self.executable.plan;
        if plan.is_on_gpu() && self.gpu_kernel_times.is_none() {
            let inputs: Vec<_> = self.inputs.iter().map(Memory::as_slice).collect();
            let mut stopwatch = gpu::Stopwatch::new(plan, &inputs, &[]).map_err(Error::failed)?;
            let mut time =
                |call| Ok(stopwatch.time(call..call + 1)?.min(stopwatch.time(call..call + 1)?));
            let times = (0..plan.calls().len()).map(|call| time(call).map(Duration::from_secs_f64));
            self.gpu_kernel_times = Some(times.collect::<gpu::Result<_>>().map_err(Error::failed)?);
        }
        if let Some(calls) = self.gpu_kernel_times.clone() {
            return Ok((self.time(&mut [])?, calls));
        }
        let mut calls = vec![Duration::ZERO; plan.calls().len()];
        Ok((self.time(&mut calls)?, calls))
    }

    /// How often one run makes each of the plan's calls, which loops and branches decide.
    fn count_calls(&mut self) -> Result<Vec<usize>> {
        let plan = &self.executable.plan;
        let mut counts = vec![0; plan.calls().len()];
        let inputs: Vec<_> = self.inputs.iter().map(Memory::as_slice).collect();
        let mut outputs: Vec<_> = self.outputs.iter_mut().map(Memory::as_mut_slice).collect();
        self.executable.run(self.runner, &inputs, &mut outputs, &mut |progress| {
            if let Progress::Call(call) = progress {
                counts[call] += 1;
            }
            true
        })?;
        Ok(counts)
    }

    /// Times one call. Each kernel's time is added to `calls`, which may be empty if they are not
    /// wanted.
    pub fn time(&mut self, calls: &mut [Duration]) -> Result<Duration> {
        let inputs: Vec<_> = self.inputs.iter().map(Memory::as_slice).collect();
        let mut outputs: Vec<_> = self.outputs.iter_mut().map(Memory::as_mut_slice).collect();
        let start = Instant::now();
        let mut lap = start;
        self.executable.run(self.runner, &inputs, &mut outputs, &mut |progress| {
            if let Progress::Call(call) = progress
                && let Some(time) = calls.get_mut(call)
            {
                let elapsed = lap.elapsed();
                (*time, lap) = (*time + elapsed, lap + elapsed);
            }
            true
        })?;
        Ok(start.elapsed())
    }
}

/// Warms up, and then collects the results of `runs` runs, or by default of `BENCH_TIME`'s worth.
pub fn repeat<T>(runs: Option<usize>, mut run: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    let start = Instant::now();
    while run().map(|_| start.elapsed() < WARM_UP)? {}
    let (start, mut results) = (Instant::now(), Vec::new());
    let wanted = runs.map_or(BENCH_RUNS, |runs| runs..runs);
    while results.len() < if start.elapsed() < BENCH_TIME { wanted.end } else { wanted.start } {
        results.push(run()?);
    }
    Ok(results)
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}
