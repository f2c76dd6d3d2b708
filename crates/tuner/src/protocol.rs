//! What the tuner and its worker say to each other: one JSON value on each line.
//!
//! The worker starts with a [`Greeting`], then gives one [`Reply`] to each [`WorkerRequest`].

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use tunesmith_compile::{Error, GpuRequest, Result};
use tunesmith_ir::{Caches, Isa, Target, Task};
use tunesmith_runtime::{Host, MAX_THREADS};

use crate::FailureCause;

/// Both ends must be of one release, since a schedule's speed depends on the code generator.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub tunesmith: String,
    pub device: String,
    /// A [`HostDescription`], read only once the release is known to be this one.
    #[serde(default)]
    pub machine: serde_json::Value,
}

/// What the tuner needs to know of a worker's processor, to write schedules for it.
#[derive(Serialize, Deserialize)]
pub struct HostDescription {
    name: String,
    model: String,
    isas: Vec<Isa>,
    extensions: Vec<tunesmith_ir::Extensions>,
    caches: Caches,
    threads: usize,
}

impl Greeting {
    pub fn of(host: &Host) -> Self {
        let Host { name, model, isas, extensions, caches, threads } = host.clone();
        let machine =
            serde_json::json!(HostDescription { name, model, isas, extensions, caches, threads });
        Self { tunesmith: RELEASE.to_owned(), device: host.device_id(), machine }
    }
}

impl From<HostDescription> for Host {
    fn from(
        HostDescription { name, model, mut isas, extensions, caches, threads }: HostDescription,
    ) -> Self {
        // The compiler divides by these sizes and multiplies them, so they must be in a sane range.
        let [l1, l2, l3] =
            [caches.l1, caches.l2, caches.l3].map(|bytes| bytes.clamp(1 << 10, 1 << 40));
        for isa in &mut isas {
            if let Isa::Gpu(gpu) = isa {
                [gpu.units, gpu.warp, gpu.threads] =
                    [gpu.units, gpu.warp, gpu.threads].map(|count| count.clamp(1, 1 << 16));
            }
        }
        Self { name, model, isas, extensions, caches: Caches { l1, l2, l3 }, threads }
    }
}

/// A task and the conditions under which it is measured.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Subject {
    pub task: Task,
    pub target: Target,
}

impl Subject {
    /// Refuses what a tuner would never send, and what the compiler could not take.
    pub fn verify(&self) -> Result<()> {
        let Self { task, target } = self;
        let Caches { l1, l2, l3 } = target.caches;
        if !(1..=MAX_THREADS).contains(&target.threads) || [l1, l2, l3].iter().any(|&size| size < 1)
        {
            return Err(Error::refused("the target is impossible"));
        }
        task.func.verify().map_err(Error::refused)?;
        if task.layouts.len() != task.func.tensors.len() {
            return Err(Error::refused("each tensor needs a layout"));
        }
        let mut layouts = task.layouts.iter().zip(&task.func.tensors);
        layouts
            .try_for_each(|(layout, tensor)| layout.check(tensor.shape.len()))
            .map_err(Error::refused)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerRequest {
    /// Switches the worker to one of its GPUs. It answers with a [`Greeting`] for it, or a failure.
    Open(GpuRequest),
    /// Names the subject of later requests, and the schedule that they are timed against.
    Select { subject: Box<Subject>, reference: String },
    /// Compiles schedules in parallel, ahead of the requests about them.
    Prepare(Vec<String>),
    /// Measures the caches.
    Probe,
    /// Times a schedule against the reference, for one trial.
    Time(String),
    /// Times a schedule and the reference in several alternating pairs of runs, and stops early if
    /// the schedule plainly loses.
    Race(String),
    /// Like `Race`, but for a ratio that will be reported, so it never stops early.
    Compare(String),
    /// Checks that a schedule computes the right result.
    Check(String),
    /// Times programs with open sizes in alternation. The subject is their task at these values of
    /// its symbols. Those that plainly lose to the first drop out early.
    Rank { programs: Vec<OpenProgram>, symbols: Vec<i64> },
    /// Like `Check`, for a program with open sizes.
    CheckOpen { program: Box<OpenProgram>, symbols: Vec<i64> },
}

/// A task with open sizes, and a schedule for its typical ones.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OpenProgram {
    pub task: Task,
    pub schedule: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// The reference's time.
    Selected {
        seconds: f64,
    },
    /// The schedule's time over the reference's, and what lowering and code generation took.
    Timed {
        ratio: f64,
        compile_seconds: f64,
    },
    /// The schedule's time over the reference's, for each pair of runs.
    Raced {
        ratios: Vec<f64>,
    },
    /// Each program's time in each turn that it ran in. One that cannot run has no times.
    Ranked {
        seconds: Vec<Vec<f64>>,
    },
    Prepared,
    /// Latency and bandwidth, for L1, L2, L3 and memory.
    Probed([[f64; 2]; 4]),
    Correct,
    Failed(Failure),
}

impl Reply {
    /// Turns a reply that is not the expected one into a failure.
    pub fn into_failure(self) -> Failure {
        match self {
            Self::Failed(failure) => failure,
            other => Failure::new(
                FailureCause::Crash,
                format!("the worker answered out of turn: {other:?}"),
            ),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    #[serde(with = "FailureCauseDef")]
    pub cause: FailureCause,
    pub message: String,
}

impl Failure {
    pub fn new(cause: FailureCause, message: impl ToString) -> Self {
        Self { cause, message: message.to_string() }
    }
}

/// A copy of [`FailureCause`] for serde, so that the public type need not implement its traits.
#[derive(Serialize, Deserialize)]
#[serde(remote = "FailureCause", rename_all = "snake_case")]
enum FailureCauseDef {
    Compile,
    Crash,
    Timeout,
    WrongResult,
}

pub fn send(output: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    output.write_all(&line)?;
    output.flush()
}

/// How deeply a request may nest. A long formula goes far past the parser's own limit.
const DEEPEST: i64 = 4096;

pub fn parse_request(line: &str) -> Result<WorkerRequest, String> {
    let depths = line.bytes().scan(0, |depth, byte| {
        *depth += i64::from(b"[{".contains(&byte)) - i64::from(b"]}".contains(&byte));
        Some(*depth)
    });
    if depths.max() > Some(DEEPEST) {
        return Err("it is nested too deeply".to_owned());
    }
    let mut parser = serde_json::Deserializer::from_str(line);
    parser.disable_recursion_limit();
    WorkerRequest::deserialize(&mut parser).map_err(|error| error.to_string())
}
