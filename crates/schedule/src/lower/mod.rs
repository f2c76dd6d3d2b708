//! Lowers a scheduled function to the loop IR.

mod atoms;
mod bases;
mod builder;
mod cascade;
mod derived;
mod emit;
mod fallback;
mod gpu;
mod indices;
mod known_bounds;
mod matrix;
mod nest;
mod prefetch;
mod shuffles;
mod tile;
mod words;

use tunesmith_ir::loops::{Buffer, BufferKind, Kernel, LoweredFunc, Phase};
use tunesmith_ir::{BinaryOp, Expr, Isa, Numerics, ReduceOp, Target, TensorId};

use crate::Error;
use crate::primitives::scatter;
use crate::scheduled_func::ScheduledFunc;
use crate::space::arrange_start;
use bases::Bases;
use known_bounds::KnownBounds;
use nest::NestLowering;

/// Where a stage's lowering declares the variables, buffers and bases that it needs.
struct Declarations<'a> {
    kernel: &'a mut Kernel,
    buffers: &'a mut Vec<Buffer>,
    bases: &'a mut Bases,
    target: &'a Target,
}

/// Makes a kernel of each root stage. Each tensor's buffer has the tensor's number, and the buffers
/// that lowering adds come after those.
pub fn lowered(scheduled: &ScheduledFunc, target: &Target) -> Result<LoweredFunc, Error> {
    let &Target { isa, extensions, .. } = target;
    let (func, constants) = (&scheduled.func, scheduled.constants());
    let buffer = |id: TensorId| {
        let argument = func.arguments().position(|argument| argument == id);
        let kind = match (argument, func.outputs.iter().position(|&output| output == id)) {
            (Some(position), _) => BufferKind::Argument(position),
            (_, Some(position)) => BufferKind::Output(position),
            _ if scheduled.nests[id.0].attachment.is_some() => BufferKind::Scratch,
            _ if constants[id.0] => BufferKind::Packed,
            _ => BufferKind::Shared,
        };
        let elements = scheduled.layouts[id.0].elements(scheduled.stored_shape(id));
        Buffer { name: scheduled.name(id).into(), dtype: func.tensor(id).dtype, elements, kind }
    };
    let mut buffers = (0..func.tensors.len()).map(TensorId).map(buffer).collect();

    let direct = fallback::direct_form(scheduled, isa);
    let (mut kernels, mut requirements) = (Vec::new(), Vec::new());
    let is_root = |tensor: &TensorId| scheduled.nests[tensor.0].attachment.is_none();
    let roots = func.stages.iter().map(|stage| stage.output).filter(is_root).flat_map(|tensor| {
        let start = scatter::start_form(scheduled, tensor);
        let start = start.map(|form| (tensor, Some(arrange_start(form, tensor, target))));
        start.into_iter().chain([(tensor, None)])
    });
    for (tensor, start) in roots {
        let (direct, suffix) = if start.is_some() { (&None, ".start") } else { (&direct, "") };
        let scheduled = start.as_ref().unwrap_or(scheduled);
        let ScheduledFunc { names, ranges, .. } = direct.as_ref().unwrap_or(scheduled);
        let recurrent = scheduled.func.stages.iter().filter(|stage| stage.is_recurrent());
        let mut bases = Bases::default();
        let mut kernel = Kernel {
            name: format!("{}{suffix}", scheduled.name(tensor)),
            updated: recurrent.map(|stage| stage.output.0).collect(),
            phase: if constants[tensor.0] { Phase::Load } else { Phase::Run },
            lanes: isa.lanes() as usize,
            may_flush: may_flush(scheduled, tensor),
            streamed: scheduled.nests[tensor.0].is_streamed.then_some(tensor.0),
            names: names.clone(),
            ranges: ranges.clone(),
            bases: Vec::new(),
            grid: Vec::new(),
            has_rounds: false,
            threads: Vec::new(),
            body: Vec::new(),
        };
        let mut declarations =
            Declarations { kernel: &mut kernel, buffers: &mut buffers, bases: &mut bases, target };
        if let Isa::Gpu(limits) = isa {
            gpu::fill(scheduled, direct.as_ref(), tensor, limits, &mut declarations)?;
        } else {
            let nest =
                NestLowering::new(scheduled, direct.as_ref(), tensor, isa, &mut declarations)?;
            kernel.body = nest.statements(&KnownBounds::new(ranges), &mut bases);
            (kernel.grid, kernel.has_rounds) = nest.grid();
        }
        requirements.append(&mut bases.requirements);
        kernels.push(Kernel { bases: bases.into_list(), ..kernel });
    }
    let mut lowered =
        LoweredFunc { buffers, kernels, requirements, parameters: Vec::new(), extensions };
    if func.is_open() || !scheduled.embeddings.is_empty() {
        // Proofs about a loop hold only if it has an iteration.
        let axes = func.stages.iter().flat_map(|stage| &stage.axes);
        lowered.requirements.extend(axes.map(|axis| axis.extent - 1));
        lowered.declare_parameters();
    }
    Ok(lowered)
}

/// Whether a kernel may flush subnormals to zero. Only a sum of products may, and that is where
/// subnormals would cost the most time.
fn may_flush(scheduled: &ScheduledFunc, kernel: TensorId) -> bool {
    let mut stages =
        scheduled.func.stages.iter().filter(|stage| scheduled.kernel_of(stage.output) == kernel);
    scheduled.func.numerics > Numerics::Exact
        && stages.any(|stage| {
            matches!(
                stage.body.reduction(),
                Some((ReduceOp::Sum, _, Expr::Binary(BinaryOp::Mul, ..)))
            )
        })
}
