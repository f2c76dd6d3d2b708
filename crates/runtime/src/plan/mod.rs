//! A plan is a list of kernel calls, and the steps that make them. This module checks a run's
//! buffers against it.

mod gpu_memory;
mod gpu_plan;
mod gpu_ports;
mod gpu_steps;
mod residents;
mod run;
pub mod step;
mod stopwatch;
mod workspace;

use std::ops::Range;
use std::sync::Arc;

use tunesmith_ir::Tensor;

use crate::device::{Device, Module};
use crate::{Code, Memory, Pool};
use gpu_plan::GpuPlan;
pub use gpu_ports::Buffer;
use run::Run;
use step::Step;
pub use stopwatch::Stopwatch;
pub use workspace::Workspace;

/// Where one of a kernel's buffers is. Offsets are in bytes.
#[derive(Clone, Debug)]
pub enum Place {
    Input(usize),
    Output(usize),
    Arena(usize),
    /// Wherever the [cursor](step::Cursor) with this number points.
    Cursor(usize),
    Constant(Arc<Memory>, usize),
    /// A constant that is read straight from the model's tensor, without a copy.
    Table(Arc<Tensor>),
    /// A buffer that the kernel does not touch. It gets a null pointer.
    Unused,
}

/// One kernel, run over all its work items before the next call starts.
#[derive(Clone, Debug)]
pub struct Call {
    pub code: Arc<Code>,
    /// The kernel's entry in `code`.
    pub entry: usize,
    /// Where its arguments are among the plan's places. Calls may share them.
    pub args: Range<usize>,
    /// The number of work items.
    pub work: i64,
    /// The items come in this many rounds of equal size, each of which ends before the next starts.
    /// A GPU's kernel has one.
    pub rounds: i64,
}

/// The size and alignment that a plan requires of one of its inputs or outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub bytes: usize,
    /// The buffer's address must be a multiple of this, which is the size of an element.
    pub align: usize,
}

/// What a run has just finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The call at this position, with its barrier.
    Call(usize),
    /// One trip of a loop.
    Trip,
}

/// Why a run did not start, or did not finish. `side` is "input" or "output".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RunError {
    #[error("the number of {side}s is {given}, but should be {wanted}")]
    Count { side: &'static str, wanted: usize, given: usize },
    #[error("{side} {position} has {given} bytes, but should have {wanted}")]
    Size { side: &'static str, position: usize, wanted: usize, given: usize },
    #[error("{side} {position} is not aligned to {align} bytes")]
    Alignment { side: &'static str, position: usize, align: usize },
    #[error("the workspace was made for a smaller plan or for fewer threads")]
    Workspace,
    /// The later calls were not made, and the outputs hold nothing of use.
    #[error("call {call} read an index from a tensor, and the index was out of range")]
    Lookup { call: usize },
    #[error("interrupted")]
    Interrupted,
    #[error("{0}")]
    Device(String),
}

/// Kernel calls over inputs, outputs, constants and an arena. Many threads may run a plan at once,
/// each with a [`Workspace`] of its own. On a GPU their runs take turns.
#[derive(Clone, Debug)]
pub struct Plan {
    calls: Vec<Call>,
    /// All the calls' arguments, in one array. An allocation for each call would cost it a cache
    /// miss, which matters when kernels are short.
    places: Vec<Place>,
    steps: Vec<Step<Place>>,
    cursors: usize,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    arena_bytes: usize,
    scratch_bytes: usize,
    most_arguments: usize,
    /// Present if the plan runs on a GPU.
    gpu_plan: Option<Arc<residents::Slot>>,
}

impl Plan {
    /// Makes a plan that makes each call once, in order.
    ///
    /// # Safety
    /// As for [`Self::with_steps`].
    pub unsafe fn new(
        calls: Vec<Call>,
        places: Vec<Place>,
        inputs: Vec<Port>,
        outputs: Vec<Port>,
        arena_bytes: usize,
        scratch_bytes: usize,
    ) -> Self {
        let steps = vec![Step::Calls(0..calls.len())];
        // SAFETY: the contract is the same.
        unsafe {
            Self::with_steps(calls, places, steps, inputs, outputs, arena_bytes, scratch_bytes)
        }
    }

    /// Makes a plan. This is where generated code comes to be trusted: running the plan is safe.
    ///
    /// # Safety
    /// Each call's entry must be a function for this processor of the type
    /// `extern "sysv64" fn(args: *const *mut u8, scratch: *mut u8, begin: i64, end: i64) -> i32`,
    /// where `args` holds the addresses of the call's places. Given any range within `0..work`, and
    /// whatever bytes the inputs, outputs, arena and scratch block hold, it must
    /// - access nothing but its stack, its own code, the table `args`, the `scratch_bytes` at
    ///   `scratch`, and the inputs, outputs, constants and arena that its places point into;
    /// - write to no input or constant, nor to `args`;
    /// - outside `scratch`, write no byte that another work item of the round reads or writes;
    /// - assume that a place is aligned for its elements only, and `scratch` to 64 bytes.
    ///
    /// Each place in `steps` must have the bytes that its step reads or writes there, and no step may
    /// write to an input or a constant. A cursor counts as the buffers that it moves over. It may be
    /// used only inside its loop or, if it alternates, right after it.
    ///
    /// Alternatively, all calls are to modules on one GPU, whose kernels keep the same rules when
    /// launched on `work` blocks as their `Launch` says. They may assume 16-byte alignment.
    ///
    /// # Panics
    /// If an entry lies outside its code, or a place outside its buffer.
    pub unsafe fn with_steps(
        calls: Vec<Call>,
        places: Vec<Place>,
        steps: Vec<Step<Place>>,
        inputs: Vec<Port>,
        outputs: Vec<Port>,
        arena_bytes: usize,
        scratch_bytes: usize,
    ) -> Self {
        let cursors = Step::loops(&steps).iter().map(|this| this.cursors.len()).sum();
        for (position, call) in calls.iter().enumerate() {
            assert!(call.code.has(call.entry), "call {position} has no code");
            assert!(call.args.end <= places.len(), "call {position} has no arguments");
        }
        for place in &places {
            let exists = match *place {
                Place::Input(input) => input < inputs.len(),
                Place::Output(output) => output < outputs.len(),
                Place::Arena(offset) => offset <= arena_bytes,
                Place::Cursor(number) => number < cursors,
                Place::Constant(ref memory, offset) => offset <= memory.as_slice().len(),
                Place::Table(_) | Place::Unused => true,
            };
            assert!(exists, "a call refers to {place:?}, which does not exist");
        }
        let most_arguments = calls.iter().map(|call| call.args.len()).max().unwrap_or(0);
        let gpu_plan = calls.iter().any(|call| call.code.module().is_some()).then(Arc::default);
        Self {
            calls,
            places,
            steps,
            cursors,
            inputs,
            outputs,
            arena_bytes,
            scratch_bytes,
            most_arguments,
            gpu_plan,
        }
    }

    pub fn is_on_gpu(&self) -> bool {
        self.gpu_plan.is_some()
    }

    /// If the plan runs on a GPU, uploads its constants and allocates its arena before the first
    /// run.
    pub fn prepare(&self) -> Result<(), RunError> {
        self.on_gpu(|_| Ok(())).unwrap_or(Ok(()))
    }

    /// Runs `work` on the plan's GPU state, creating that if needed. Returns `None` for a CPU plan.
    fn on_gpu(
        &self,
        work: impl FnOnce(&mut GpuPlan) -> Result<(), RunError>,
    ) -> Option<Result<(), RunError>> {
        let done = residents::with_state(self, self.gpu_plan.as_ref()?, work);
        Some(done.map_err(RunError::Device).flatten())
    }

    /// The GPU that the plan's first kernel is loaded on.
    pub fn device(&self) -> Result<&'static Device, String> {
        let module = self.calls.first().and_then(|call| call.code.module());
        module.map(Module::device).ok_or("the plan has no kernel for a GPU".into())
    }

    pub fn calls(&self) -> &[Call] {
        &self.calls
    }

    fn arguments(&self, call: &Call) -> &[Place] {
        &self.places[call.args.clone()]
    }

    pub fn steps(&self) -> &[Step<Place>] {
        &self.steps
    }

    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }

    /// The size of each thread's scratch block.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    fn most_arguments(&self) -> usize {
        self.most_arguments
    }

    /// Takes the steps in order, allocating nothing.
    pub fn run(
        &self,
        pool: &Pool,
        workspace: &mut Workspace,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
    ) -> Result<(), RunError> {
        self.run_watched(pool, workspace, inputs, outputs, &mut |_| true)
    }

    /// Runs a plan on its GPU, where some of the buffers may be already.
    ///
    /// # Safety
    /// There must be a buffer for each port, with its size.
    pub unsafe fn run_on_device(
        &self,
        inputs: &[Buffer<&[u8]>],
        outputs: &mut [Buffer<&mut [u8]>],
    ) -> Result<(), RunError> {
        // SAFETY: the caller has vouched for the buffers.
        let run = |it: &mut GpuPlan| unsafe {
            gpu_ports::run(self, &it.memory, &mut it.placed, inputs, outputs)
        };
        self.on_gpu(run).unwrap_or(Err(RunError::Device("the plan is not for a GPU".into())))
    }

    /// Like [`run`](Self::run), but after each call and each trip of a loop it asks
    /// `should_continue`, and stops if that returns false. A GPU's work lags behind those questions, or
    /// has ended before them if the steps do not depend on data.
    pub fn run_watched(
        &self,
        pool: &Pool,
        workspace: &mut Workspace,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        should_continue: &mut dyn FnMut(Progress) -> bool,
    ) -> Result<(), RunError> {
        check_buffers("input", &self.inputs, inputs)?;
        check_buffers("output", &self.outputs, outputs)?;
        // SAFETY: the buffers' sizes have just been checked.
        let run = |it: &mut GpuPlan| unsafe { it.run(self, inputs, outputs, should_continue) };
        if let Some(result) = self.on_gpu(run) {
            return result;
        }
        if !workspace.fits(self, pool) {
            return Err(RunError::Workspace);
        }
        let region = pool.region();
        Run { plan: self, region, workspace, inputs, outputs, should_continue }.steps(&self.steps)
    }
}

/// Checks the number, sizes and alignments of the buffers on one `side`: "input" or "output".
fn check_buffers(
    side: &'static str,
    ports: &[Port],
    buffers: &[impl AsRef<[u8]>],
) -> Result<(), RunError> {
    if buffers.len() != ports.len() {
        return Err(RunError::Count { side, wanted: ports.len(), given: buffers.len() });
    }
    for (position, (&Port { bytes, align }, buffer)) in ports.iter().zip(buffers).enumerate() {
        let buffer = buffer.as_ref();
        if buffer.len() != bytes {
            return Err(RunError::Size { side, position, wanted: bytes, given: buffer.len() });
        }
        if bytes > 0 && !buffer.as_ptr().addr().is_multiple_of(align) {
            return Err(RunError::Alignment { side, position, align });
        }
    }
    Ok(())
}
