//! A model that is ready to run.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tunesmith_ir::loops::Phase;
use tunesmith_ir::{self as ir, Graph, ValueId};
use tunesmith_runtime::{Memory, Plan, Pool, RunError, Workspace};

use crate::load::load;
use crate::pipeline::{self, Compiled, Purpose, runs_at_load};
use crate::program::{allocate, copy_of, run_error};
use crate::roofline::{Demand, Roofline};
use crate::tensor::check_names;
use crate::{Error, Model, Options, Origin, Result, Tensor, TensorInfo, Tensors, layouts, random};

/// How long [`Session::bench`] runs a model before it starts the clock.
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

/// A model compiled for fixed shapes, with its weights packed and its threads started.
///
/// Several threads may run one session at once; they share its weights. Sessions that each use more
/// than half of the cores share their threads too, and their runs take turns.
pub struct Session {
    name: String,
    plan: Plan,
    pool: Arc<Pool>,
    /// Those that no run is using.
    workspaces: Mutex<Vec<Workspace>>,
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
    /// For each input, what its integers must stay below to be valid indices.
    index_limits: Vec<Option<i64>>,
    /// The nodes that run, with no times. Their kernels are the plan's calls.
    nodes: Vec<NodeProfile>,
    demands: Vec<Demand>,
    target: ir::Target,
    notices: Vec<String>,
}

impl Session {
    /// Compiles a model, using whatever the database has for it.
    pub fn new(model: Model, options: &Options) -> Result<Self> {
        let mut compiled = pipeline::compile(model, options, Purpose::Run)?;
        let threads = compiled.target.threads;
        let pool =
            if options.pin { Pool::pinned(threads).map(Arc::new) } else { Pool::shared(threads) };
        let pool = pool.map_err(Error::failed)?;
        let graph = std::mem::take(&mut compiled.graph);
        Self::load(graph, &compiled, pool)
    }

    /// `graph` is that of `compiled`, given apart so that its weights can be let go.
    pub(crate) fn load(graph: Graph, compiled: &Compiled, pool: Arc<Pool>) -> Result<Self> {
        let describe = |values: &[ValueId]| {
            let values = values.iter().map(|&id| graph.value(id));
            values.map(|value| TensorInfo::new(&value.name, value.dtype, &value.shape)).collect()
        };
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
            let kernels = layer.program.routine.kernels.iter().filter(|k| k.phase == Phase::Run);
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
        let (name, notices, target) = (compiled.name.clone(), compiled.notices(), compiled.target);
        let demands = Demand::of_nodes(&graph, compiled);
        let plan = load(graph, compiled, &pool).map_err(|error| error.within(&name))?;
        let workspaces = Mutex::new(vec![Workspace::new(&plan, &pool).map_err(Error::failed)?]);
        Ok(Self {
            name,
            plan,
            pool,
            workspaces,
            inputs,
            outputs,
            index_limits,
            nodes,
            demands,
            target,
            notices,
        })
    }

    /// What a run takes, in the model's order. A formula's `const` arguments are not among them.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.inputs
    }

    /// What a run gives, in the model's order.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.outputs
    }

    /// The threads that work on a run, the caller's included.
    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    /// Sentences for the user about what is untuned and which records were skipped.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Seeded inputs: floats between -1 and 1, and integers that are in range as indices.
    pub fn random_inputs(&self, seed: u64) -> Result<Tensors> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let inputs = self.inputs.iter().zip(&self.index_limits).map(|(input, &limit)| {
            let (dtype, shape) = (input.dtype.ir(), &input.shape);
            let tensor = random::tensor(dtype, shape, limit, random::unit_float, &mut rng)?;
            Ok((input.name.clone(), Tensor(Arc::new(tensor))))
        });
        inputs.collect()
    }

    /// Runs once, on an array for each of [`inputs`](Self::inputs).
    pub fn run(&self, inputs: &Tensors) -> Result<Tensors> {
        let mut buffers = self.output_buffers()?;
        let mut outputs: Vec<_> = buffers.iter_mut().map(Memory::as_mut_slice).collect();
        self.run_into(&self.in_order(inputs)?, &mut outputs)?;
        let outputs = self.outputs.iter().zip(buffers).map(|(output, buffer)| {
            let (dtype, shape) = (output.dtype.ir(), output.shape.clone());
            let tensor = ir::Tensor::from_bytes(dtype, shape, buffer.as_slice());
            (output.name.clone(), Tensor(Arc::new(tensor.expect("the buffer has this size"))))
        });
        Ok(outputs.collect())
    }

    /// Runs once, on row-major buffers in the order of [`inputs`](Self::inputs) and
    /// [`outputs`](Self::outputs), each aligned for its elements.
    ///
    /// It allocates nothing, unless more calls are under way at once than ever before.
    pub fn run_into(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.run_timed(inputs, outputs, &mut [])
    }

    /// The latency of each of `runs` whole calls after a warm-up; by default, of a second's worth.
    pub fn bench(&self, inputs: &Tensors, runs: Option<usize>) -> Result<Vec<Duration>> {
        let mut stopwatch = Stopwatch::new(self, inputs)?;
        repeat(runs, || stopwatch.time(&mut []))
    }

    /// Like [`bench`](Self::bench), but times each kernel within the calls.
    pub fn profile(&self, inputs: &Tensors, runs: Option<usize>) -> Result<Vec<NodeProfile>> {
        let mut stopwatch = Stopwatch::new(self, inputs)?;
        let runs = repeat(runs, || Ok(stopwatch.time_kernels()?.1))?;
        let (mut nodes, mut roofline) =
            (self.profile_of(&runs), Roofline::measure(self.target, &self.pool)?);
        for (node, &demand) in nodes.iter_mut().zip(&self.demands) {
            node.roofline = roofline.least_time(demand)?;
        }
        Ok(nodes)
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

    fn in_order<'a>(&self, tensors: &'a Tensors) -> Result<Vec<&'a [u8]>> {
        let names: Vec<_> = self.inputs.iter().map(|input| input.name.as_str()).collect();
        check_names("input", tensors.keys(), &names)
            .and_then(|()| {
                self.inputs.iter().map(|input| Ok(input.find(tensors)?.bytes())).collect()
            })
            .map_err(|error| error.within(&self.name))
    }

    fn output_buffers(&self) -> Result<Vec<Memory>> {
        self.outputs.iter().map(|output| allocate(output.bytes())).collect()
    }

    fn run_timed(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        calls: &mut [Duration],
    ) -> Result<()> {
        let idle = || self.workspaces.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let workspace = spare.map_or_else(|| Workspace::new(&self.plan, &self.pool), Ok);
        let mut workspace = workspace.map_err(Error::failed)?;
        let result = self.plan.run_timed(&self.pool, &mut workspace, inputs, outputs, calls);
        idle().push(workspace);
        result.map_err(|error| {
            let mut owners =
                self.nodes.iter().flat_map(|node| node.kernels.iter().map(move |_| node));
            let node = if let RunError::Lookup { call } = error { owners.nth(call) } else { None };
            match node {
                Some(node) => {
                    run_error(error).within(format!("{}: node `{}`", self.name, node.name))
                }
                None => run_error(error).within(&self.name),
            }
        })
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("Session");
        fields.field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}

/// A session with buffers of its own, to be timed again and again.
pub(crate) struct Stopwatch<'a> {
    session: &'a Session,
    inputs: Vec<Memory>,
    outputs: Vec<Memory>,
}

impl<'a> Stopwatch<'a> {
    pub fn new(session: &'a Session, inputs: &Tensors) -> Result<Self> {
        let inputs = session.in_order(inputs)?.into_iter().map(copy_of).collect::<Result<_>>()?;
        Ok(Self { session, inputs, outputs: session.output_buffers()? })
    }

    /// The time of one call, and of each kernel in it.
    pub fn time_kernels(&mut self) -> Result<(Duration, Vec<Duration>)> {
        let mut calls = vec![Duration::ZERO; self.session.plan.calls().len()];
        Ok((self.time(&mut calls)?, calls))
    }

    pub fn time(&mut self, calls: &mut [Duration]) -> Result<Duration> {
        let inputs: Vec<_> = self.inputs.iter().map(Memory::as_slice).collect();
        let mut outputs: Vec<_> = self.outputs.iter_mut().map(Memory::as_mut_slice).collect();
        let start = Instant::now();
        self.session.run_timed(&inputs, &mut outputs, calls)?;
        Ok(start.elapsed())
    }
}

fn repeat<T>(runs: Option<usize>, mut run: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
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
