//! The stages that one kernel runs. Each block first computes its part of the attached producers, one
//! after another, and keeps those in shared memory.
//!
//! ```text
//! block i:                                   shared memory
//!     Peak[i] = max[j](X[i, j]); barrier     ┌──────┬───────┬───────────────────────────────┐
//!     Total[i] = sum[j](..); barrier         │ Peak │ Total │ the running stage's own tiles │
//!     Y[i, j] = ..                           └──────┴───────┴───────────────────────────────┘
//! ```

use std::collections::BTreeSet;

use tunesmith_ir::{Gpu, Size, TensorId};

use super::GpuStage;
use crate::Error;
use crate::scheduled_func::{ScheduledFunc, iterations};

/// Vector accesses need this alignment of each buffer in shared memory.
const ALIGN: i64 = 16;
/// A region of open size gets room for this many times its typical size, or for the most that fits.
const HEADROOM: [i64; 3] = [4, 2, 1];

/// Room to spare is not worth a larger block than this, since fewer would run at once. A CPU that is
/// used as a device runs one on each core in any case.
fn spare_limit(gpu: Gpu) -> i64 {
    (if gpu.warp == 1 { gpu.shared_bytes } else { gpu.shared_bytes.min(48 << 10) }).into()
}

/// The most bytes that regions may have at their typical sizes, and still get the most headroom. One
/// more share is left for the stages' own use.
pub fn room_to_grow(gpu: Gpu) -> i64 {
    spare_limit(gpu) / (HEADROOM[0] + 1)
}

pub struct GpuKernel<'a> {
    /// The producers in order, and last the stage that they are attached to.
    pub stages: Vec<GpuStage<'a>>,
    pub regions: Vec<SharedRegion>,
    /// The offset in bytes of the shared memory that each stage has to itself while it runs.
    pub workspace: i64,
}

/// Where a producer's elements are in shared memory.
pub struct SharedRegion {
    pub tensor: TensorId,
    pub start: i64,
    /// The elements that there is room for, and those that a call needs.
    pub capacity: i64,
    pub elements: Size,
}

impl<'a> GpuKernel<'a> {
    pub fn new(scheduled: &'a ScheduledFunc, root: TensorId, gpu: Gpu) -> Result<Self, Error> {
        let members = scheduled.func.stages.iter().map(|stage| stage.output);
        let members = members.filter(|&stage| scheduled.kernel_of(stage) == root);
        let stages = members.map(|stage| GpuStage::new(scheduled, stage, gpu));
        let stages = stages.collect::<Result<Vec<_>, _>>()?;
        let mut kernel = Self { stages, regions: Vec::new(), workspace: 0 };
        for headroom in HEADROOM {
            kernel.lay_out(scheduled, headroom);
            if kernel.shared_bytes() <= spare_limit(gpu) {
                break;
            }
        }
        let (wanted, most) = (kernel.shared_bytes(), gpu.shared_bytes);
        let is_partial = |stage: &GpuStage| iterations(&stage.threads) < kernel.threads();
        let why = if wanted > most.into() {
            format!("it needs {wanted} bytes of shared memory, and a block has {most}")
        } else if kernel.buffers() > gpu.buffers as usize {
            format!("it takes {} buffers, and a kernel may have {}", kernel.buffers(), gpu.buffers)
        } else if kernel.stages.iter().any(|stage| stage.warp.is_some() && is_partial(stage)) {
            "a stage that uses tensor cores must have all the threads of its block".into()
        } else {
            return Ok(kernel);
        };
        Err(Error::Stage { stage: scheduled.name(root).into(), why })
    }

    fn lay_out(&mut self, scheduled: &ScheduledFunc, headroom: i64) {
        (self.regions, self.workspace) = (Vec::new(), 0);
        for &GpuStage { tensor, .. } in &self.stages[..self.stages.len() - 1] {
            let elements = scheduled.layouts[tensor.0].elements(scheduled.stored_shape(tensor));
            let capacity = elements.most().min(elements.typical().saturating_mul(headroom));
            self.regions.push(SharedRegion { tensor, start: self.workspace, capacity, elements });
            let bytes = capacity * scheduled.func.tensor(tensor).dtype.bytes() as i64;
            self.workspace += (bytes + ALIGN - 1) / ALIGN * ALIGN;
        }
    }

    /// The most buffers that it is passed: its operands, its output, the sizes and the failure flag.
    fn buffers(&self) -> usize {
        let reads = self.stages.iter().flat_map(|stage| stage.body.reads());
        let tensors = BTreeSet::from_iter(reads.map(|read| read.tensor));
        tensors.len().saturating_sub(self.regions.len()) + Gpu::OTHER_BUFFERS
    }

    pub fn root(&self) -> &GpuStage<'a> {
        self.stages.last().expect("a kernel has a stage")
    }

    /// The threads in a block. A stage that needs fewer leaves the others idle.
    pub fn threads(&self) -> i64 {
        self.stages.iter().map(|stage| iterations(&stage.threads)).max().unwrap_or(1)
    }

    pub fn shared_bytes(&self) -> i64 {
        self.workspace + self.stages.iter().map(GpuStage::shared_bytes).max().unwrap_or(0)
    }
}
