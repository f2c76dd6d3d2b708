//! The roofline model: this machine's peak arithmetic rate and bandwidth, measured with small probe
//! kernels, and the least time that they allow for a node.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tunesmith_compile::{Compiled, Error, Program, Result, WeightTraffic, run_error, runs_at_load};
use tunesmith_ir::loops::Phase;
use tunesmith_ir::{DType, Func, Graph, Product, Target, Task, Value, language};
use tunesmith_runtime::{Memory, Pool, Workspace, gpu};
use tunesmith_schedule::Space;

/// A probe is repeated for at least this long, and at least `MIN_RUNS` times. Its fastest run
/// counts.
const PROBE_TIME: Duration = Duration::from_millis(10);
const MIN_RUNS: usize = 3;

/// The least and most bytes that a bandwidth probe reads. A smaller one ends too soon to be timed,
/// and a larger one has no lower bandwidth.
const FOOTPRINTS: (usize, usize) = (1 << 16, 1 << 28);

type Operands = [DType; 2];
const FLOATS: Operands = [DType::F32; 2];

/// The narrow types of the first product in a function that has a dot-product instruction's form.
fn operands_of(func: &Func) -> Operands {
    let narrow = func.stages.iter().find_map(|stage| {
        let factors = Product::of(stage.body.reduction()?.2, &func.tensors)?.factors;
        let types = factors.map(|factor| factor.storage(&func.tensors));
        types.iter().all(|dtype| dtype.is_narrow()).then_some(types)
    });
    narrow.unwrap_or(FLOATS)
}

/// A node's arithmetic and memory traffic.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    flops: f64,
    /// The types that it multiplies, whose peak rate bounds it.
    operands: Operands,
    /// The bytes of its inputs and outputs that are not constant.
    activations: usize,
    /// The bytes of weights that it reads.
    weights: usize,
    /// The bytes of weights read between two uses of the node's, which decides what cache holds
    /// them.
    between_uses: usize,
}

impl Demand {
    pub fn bytes(self) -> usize {
        self.activations + self.weights
    }

    /// The demand of each node that runs on every call.
    pub fn of_nodes(graph: &Graph, compiled: &Compiled) -> Vec<Self> {
        let (traffic, constant) = (WeightTraffic::new(graph, compiled), &compiled.constant);
        let bytes = |value: &Value| {
            value.dtype.bytes_for(value.layout.elements(&value.shape)).typical() as usize
        };
        let nodes = graph.nodes.iter().zip(&compiled.layer_of);
        let demands =
            nodes.filter(|(node, _)| !runs_at_load(node, constant)).map(|(node, &layer)| {
                let values = node.inputs.iter().chain(&node.outputs).filter(|id| !constant[id.0]);
                Self {
                    flops: node.func.flops(),
                    operands: operands_of(&node.func),
                    activations: values.map(|&id| bytes(graph.value(id))).sum(),
                    // A lookup reads only a little of its table.
                    weights: if node.func.has_lookup() { 0 } else { traffic.per_node[layer] },
                    between_uses: traffic.between_uses[layer],
                }
            });
        demands.collect()
    }
}

pub struct Roofline<'a> {
    target: Target,
    pool: &'a Pool,
    /// The peak rate of `f32` arithmetic, in operations a second.
    pub peak: f64,
    /// The peak rates measured so far, by the types that are multiplied.
    peaks: HashMap<Operands, f64>,
    /// The bandwidths measured so far, in bytes a second, by the size of the working set.
    bandwidths: HashMap<usize, f64>,
}

impl<'a> Roofline<'a> {
    pub fn measure(target: Target, pool: &'a Pool) -> Result<Self> {
        let (peaks, bandwidths) = Default::default();
        let mut roofline = Self { target, pool, peak: 0.0, peaks, bandwidths };
        roofline.peak = roofline.peak_of(FLOATS)?;
        Ok(roofline)
    }

    fn peak_of(&mut self, operands @ [a, b]: Operands) -> Result<f64> {
        if let Some(&known) = self.peaks.get(&operands) {
            return Ok(known);
        }
        // These sizes give whole register tiles on any instruction set, and operands that stay in
        // each core's cache.
        let Target { isa, threads, .. } = self.target;
        let batch = isa.gpu().map_or(4 * threads, |gpu| 16 * gpu.units as usize);
        let seconds = self.time(&format!(
            "def peak(A: {a}[{batch}, 48, 256], B: const {b}[256, 192]) -> Y {{
                Y[b, i, j] = sum[k](A[b, i, k] * B[k, j])
            }}"
        ))?;
        let rate = (2 * batch * 48 * 256 * 192) as f64 / seconds;
        self.peaks.insert(operands, rate);
        Ok(rate)
    }

    /// The longest of the times that the node's arithmetic, its activations and its weights need.
    pub fn least_time(&mut self, demand: Demand) -> Result<Duration> {
        let mut seconds = demand.activations as f64 / self.bandwidth(demand.activations)?;
        if demand.weights > 0 {
            seconds = seconds.max(demand.weights as f64 / self.bandwidth(demand.between_uses)?);
        }
        Ok(Duration::from_secs_f64(seconds.max(demand.flops / self.peak_of(demand.operands)?)))
    }

    /// The bandwidth in bytes a second when `footprint` bytes are read over and over.
    pub fn bandwidth(&mut self, footprint: usize) -> Result<f64> {
        let bytes = 1 << footprint.clamp(FOOTPRINTS.0, FOOTPRINTS.1).ilog2();
        if let Some(&known) = self.bandwidths.get(&bytes) {
            return Ok(known);
        }
        let rows = bytes / 4 / 1024;
        let source = format!("def read(X: f32[{rows}, 1024]) -> Y {{ Y[i] = sum[j](X[i, j]) }}");
        let rate = bytes as f64 / self.time(&source)?;
        self.bandwidths.insert(bytes, rate);
        Ok(rate)
    }

    /// Compiles a probe's formula, and returns the seconds of its fastest run.
    fn time(&self, source: &str) -> Result<f64> {
        let mut task =
            Task::row_major(language::parse(source).expect("the probe is a valid formula"));
        task.pack_nibbles();
        let schedule = Space::plain_schedule(&task, &self.target);
        let plan = Program::compile(&task, schedule, &self.target)?.standalone(Phase::Run)?.plan;
        let [inputs, outputs] = [plan.inputs(), plan.outputs()].map(|ports| {
            let buffers = ports.iter().map(|port| Memory::resident(port.bytes));
            buffers.collect::<Result<Vec<_>, _>>().map_err(Error::failed)
        });
        let (inputs, mut outputs) = (inputs?, outputs?);
        let inputs: Vec<_> = inputs.iter().map(Memory::as_slice).collect();
        let mut outputs: Vec<_> = outputs.iter_mut().map(Memory::as_mut_slice).collect();
        let mut workspace = Workspace::new(&plan, self.pool).map_err(Error::failed)?;
        let on_gpu = plan.is_on_gpu().then(|| gpu::Stopwatch::new(&plan, &inputs, &[]));
        let mut on_gpu = on_gpu.transpose().map_err(Error::failed)?;
        let (start, mut runs, mut least) = (Instant::now(), 0, f64::INFINITY);
        while runs < MIN_RUNS || start.elapsed() < PROBE_TIME {
            let run = Instant::now();
            least = least.min(match &mut on_gpu {
                Some(stopwatch) => stopwatch.time(0..plan.calls().len()).map_err(Error::failed)?,
                None => {
                    plan.run(self.pool, &mut workspace, &inputs, &mut outputs)
                        .map_err(run_error)?;
                    run.elapsed().as_secs_f64()
                }
            });
            runs += 1;
        }
        Ok(least.max(1e-9))
    }
}
