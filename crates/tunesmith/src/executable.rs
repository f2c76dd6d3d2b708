//! One plan, with what is needed to run, time and profile it.

use std::ops::Range;
use std::time::{Duration, Instant};

use tunesmith_ir::loops::Phase;
use tunesmith_ir::{self as ir, DType, Data, Graph, ValueId};
use tunesmith_runtime::{Memory, Plan, RunError, gpu};

use crate::load::load;
use crate::pipeline::{Compiled, runs_at_load};
use crate::program::{allocate, copy_of, run_error};
use crate::roofline::{Demand, Roofline};
use crate::runner::Runner;
use crate::shelf::Shelf;
use crate::{Error, Origin, Result, layouts, random};

/// How long a model runs before the clock starts.
const WARM_UP: Duration = Duration::from_millis(200);

/// How long it then goes on, and the fewest and most runs that it makes, unless told a number.
const BENCH_TIME: Duration = Duration::from_secs(1);
const BENCH_RUNS: Range<usize> = 5..100_000;

/// The time that one node of the optimized graph takes within a whole call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeProfile {
    /// The node's name, as [`Stage::Graph`](crate::Stage::Graph) shows it.
    pub name: String,
    /// The shape of its first output.
    pub shape: Vec<i64>,
    /// The arithmetic operations that its expression calls for, whatever the algorithm.
    pub flops: f64,
    /// The least time that this machine's measured peak rate and bandwidth allow for those
    /// operations and the node's data. An algorithm that saves operations can take less.
    pub roofline: Duration,
    /// Where its schedule came from.
    pub origin: Origin,
    /// The name and median time of each of its kernels. The name of one that only converts a
    /// layout ends in `.converted`.
    pub kernels: Vec<(String, Duration)>,
}

impl NodeProfile {
    /// The sum of its kernels' times.
    pub fn time(&self) -> Duration {
        self.kernels.iter().map(|(_, time)| *time).sum()
    }
}

/// One of a plan's inputs or outputs.
pub(crate) struct Slot {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<i64>,
}

impl Slot {
    pub fn of(value: &ir::Value) -> Self {
        Self { name: value.name.clone(), dtype: value.dtype, shape: value.shape.clone() }
    }

    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<i64>() as usize * self.dtype.bytes()
    }
}

/// An output that is yet to be written.
pub(crate) struct Blank {
    pub shape: Vec<i64>,
    /// Empty for bools, which are written as `flags`.
    data: Data,
    flags: Vec<u8>,
}

impl Blank {
    pub fn new(dtype: DType, shape: Vec<i64>) -> Result<Self> {
        fn zeros<T: bytemuck::Zeroable>(shape: &[i64]) -> Result<Vec<T>> {
            let elements = bytemuck::try_zeroed_vec(shape.iter().product::<i64>() as usize);
            elements.map_err(|()| {
                Error::failed(format!("there is no memory for an output of shape {shape:?}"))
            })
        }
        let (data, flags) = match dtype {
            DType::F32 => (Data::F32(zeros(&shape)?), Vec::new()),
            DType::F64 => (Data::F64(zeros(&shape)?), Vec::new()),
            DType::I32 => (Data::I32(zeros(&shape)?), Vec::new()),
            DType::I64 => (Data::I64(zeros(&shape)?), Vec::new()),
            DType::Bool => (Data::Bool(Vec::new()), zeros(&shape)?),
        };
        Ok(Self { shape, data, flags })
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match &mut self.data {
            Data::F32(values) => bytemuck::cast_slice_mut(values),
            Data::F64(values) => bytemuck::cast_slice_mut(values),
            Data::I32(values) => bytemuck::cast_slice_mut(values),
            Data::I64(values) => bytemuck::cast_slice_mut(values),
            Data::Bool(_) => &mut self.flags,
        }
    }

    pub fn finish(self) -> ir::Tensor {
        let tensor = match self.data {
            Data::Bool(_) => ir::Tensor::from_bytes(DType::Bool, self.shape, &self.flags),
            data => ir::Tensor::new(self.shape, data),
        };
        tensor.expect("it was made for this shape")
    }
}

pub(crate) struct Executable {
    plan: Plan,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    /// For each input, what its integers must stay below to be valid indices.
    pub index_limits: Vec<Option<i64>>,
    /// The nodes that run, with no times. Their kernels are the plan's calls.
    nodes: Vec<NodeProfile>,
    demands: Vec<Demand>,
    target: ir::Target,
    /// About the records that were and were not used.
    pub notices: Vec<String>,
}

impl Executable {
    /// `graph` is that of `compiled`, given apart so that its weights can be let go.
    pub fn load(graph: Graph, compiled: &Compiled, runner: &Runner, shelf: &Shelf) -> Result<Self> {
        let describe =
            |values: &[ValueId]| values.iter().map(|&id| Slot::of(graph.value(id))).collect();
        let (inputs, outputs) = (describe(&graph.inputs), describe(&graph.outputs));
        let index_limits = random::input_limits(&graph);
        let layers = compiled.layer_of.iter().map(|&layer| &compiled.layers[layer]);
        let running = graph.nodes.iter().zip(layers.zip(&compiled.spellings));
        let running = running.filter(|(node, _)| !runs_at_load(node, &compiled.constant));
        let nodes = running.map(|(node, (layer, spelling))| {
            let converts = layouts::is_conversion(&layer.task);
            let name = |canonical| match spelling.own(canonical) {
                own if converts && !own.ends_with(ir::Layout::CONVERTED) => {
                    own + ir::Layout::CONVERTED
                }
                own => own,
            };
            let kernels = layer.program.lowered.kernels.iter().filter(|k| k.phase == Phase::Run);
            NodeProfile {
                name: node.name.clone(),
                shape: graph.value(node.outputs[0]).shape.clone(),
                flops: layer.task.func.flops(),
                roofline: Duration::ZERO,
                origin: layer.origin,
                kernels: kernels.map(|kernel| (name(&kernel.name), Duration::ZERO)).collect(),
            }
        });
        let nodes = nodes.collect();
        let demands = Demand::of_nodes(&graph, compiled);
        let plan = load(graph, compiled, &*runner.pool()?, shelf)?;
        runner.prepare(&plan)?;
        Ok(Self {
            plan,
            inputs,
            outputs,
            index_limits,
            nodes,
            demands,
            target: compiled.target,
            notices: compiled.notices(),
        })
    }

    /// Runs into new arrays.
    pub fn call(
        &self,
        runner: &Runner,
        inputs: &[&[u8]],
        interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Vec<ir::Tensor>> {
        let blanks = self.outputs.iter().map(|slot| Blank::new(slot.dtype, slot.shape.clone()));
        let mut blanks = blanks.collect::<Result<Vec<_>>>()?;
        let mut outputs: Vec<_> = blanks.iter_mut().map(Blank::bytes_mut).collect();
        self.run(runner, inputs, &mut outputs, &mut |_| !interrupted())?;
        Ok(blanks.into_iter().map(Blank::finish).collect())
    }

    pub fn profile(
        &self,
        runner: &Runner,
        inputs: &[&[u8]],
        runs: Option<usize>,
    ) -> Result<Vec<NodeProfile>> {
        let (mut stopwatch, pool) = (Stopwatch::new(self, runner, inputs)?, runner.pool()?);
        let runs = repeat(runs, || Ok(stopwatch.time_kernels()?.1))?;
        let (mut nodes, mut roofline) =
            (self.profile_of(&runs), Roofline::measure(self.target, &pool)?);
        for (node, &demand) in nodes.iter_mut().zip(&self.demands) {
            node.roofline = roofline.least_time(demand)?;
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

    /// The medians over several runs' kernel times.
    pub(crate) fn profile_of(&self, runs: &[Vec<Duration>]) -> Vec<NodeProfile> {
        let mut nodes = self.nodes.clone();
        for (call, (_, time)) in nodes.iter_mut().flat_map(|node| &mut node.kernels).enumerate() {
            let times = runs.iter().map(|run| run[call].as_secs_f64());
            *time = Duration::from_secs_f64(median(times).unwrap_or(0.0));
        }
        nodes
    }

    /// `goes_on` is asked after each kernel.
    pub fn run(
        &self,
        runner: &Runner,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        goes_on: &mut dyn FnMut(usize) -> bool,
    ) -> Result<()> {
        runner.run(&self.plan, inputs, outputs, goes_on)?.map_err(|error| {
            let mut owners =
                self.nodes.iter().flat_map(|node| node.kernels.iter().map(move |_| node));
            match if let RunError::Lookup { call } = error { owners.nth(call) } else { None } {
                Some(node) => run_error(error).within(format!("node `{}`", node.name)),
                None => run_error(error),
            }
        })
    }
}

/// A plan with buffers of its own, to be timed again and again.
pub(crate) struct Stopwatch<'a> {
    executable: &'a Executable,
    runner: &'a Runner,
    inputs: Vec<Memory>,
    outputs: Vec<Memory>,
    /// A GPU's kernels cannot be timed within a call without slowing it, so each is timed apart.
    apart: Option<Vec<Duration>>,
}

impl<'a> Stopwatch<'a> {
    pub fn new(executable: &'a Executable, runner: &'a Runner, inputs: &[&[u8]]) -> Result<Self> {
        let inputs = inputs.iter().map(|bytes| copy_of(bytes)).collect::<Result<_>>()?;
        let outputs = executable.outputs.iter().map(|slot| allocate(slot.bytes()));
        Ok(Self {
            executable,
            runner,
            inputs,
            outputs: outputs.collect::<Result<_>>()?,
            apart: None,
        })
    }

    /// The time of one call, and of each kernel in it.
    pub fn time_kernels(&mut self) -> Result<(Duration, Vec<Duration>)> {
        let plan = &self.executable.plan;
        if plan.is_on_gpu() && self.apart.is_none() {
            let inputs: Vec<_> = self.inputs.iter().map(Memory::as_slice).collect();
            let mut stopwatch = gpu::Stopwatch::new(plan, &inputs, &[]).map_err(Error::failed)?;
            let mut time =
                |call| Ok(stopwatch.time(call..call + 1)?.min(stopwatch.time(call..call + 1)?));
            let times = (0..plan.calls().len()).map(|call| time(call).map(Duration::from_secs_f64));
            self.apart = Some(times.collect::<gpu::Result<_>>().map_err(Error::failed)?);
        }
        if let Some(calls) = self.apart.clone() {
            return Ok((self.time(&mut [])?, calls));
        }
        let mut calls = vec![Duration::ZERO; plan.calls().len()];
        Ok((self.time(&mut calls)?, calls))
    }

    pub fn time(&mut self, calls: &mut [Duration]) -> Result<Duration> {
        let inputs: Vec<_> = self.inputs.iter().map(Memory::as_slice).collect();
        let mut outputs: Vec<_> = self.outputs.iter_mut().map(Memory::as_mut_slice).collect();
        let start = Instant::now();
        let mut lap = start;
        self.executable.run(self.runner, &inputs, &mut outputs, &mut |call| {
            if let Some(time) = calls.get_mut(call) {
                *time = lap.elapsed();
                lap += *time;
            }
            true
        })?;
        Ok(start.elapsed())
    }
}

pub(crate) fn repeat<T>(runs: Option<usize>, mut run: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    let start = Instant::now();
    while run().map(|_| start.elapsed() < WARM_UP)? {}
    let (start, mut results) = (Instant::now(), Vec::new());
    let wanted = runs.map_or(BENCH_RUNS, |runs| runs..runs);
    while results.len() < if start.elapsed() < BENCH_TIME { wanted.end } else { wanted.start } {
        results.push(run()?);
    }
    Ok(results)
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}
