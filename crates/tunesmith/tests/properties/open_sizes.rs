//! A kernel with open sizes is right at sizes other than those that its schedule was chosen for.

use std::collections::BTreeMap;

use fastrand::Rng;
use tunesmith_ir::interpret::evaluate_all;
use tunesmith_ir::language::Definition;
use tunesmith_ir::loops::{Buffer, BufferKind};
use tunesmith_ir::{Role, Shape, Size, SizeSymbol, Target, Task};
use tunesmith_schedule::{Schedule, Space, generalize, lower, random_layout, random_schedule};

use crate::execute::{Executor, execute_at};
use crate::{agree, formulas, never_rounding, online, random_point, task_of};

/// Random formulas, in which the extents of one or two lengths have been opened.
pub fn of_formulas(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let mut task = task_of(&formulas::random_formula(rng), rng);
    let func = &mut task.func;
    let lengths = Vec::from_iter(func.stages.iter().flat_map(|s| &s.axes).map(|a| a.extent));
    let opened = Vec::from_iter(rng.choose_multiple(lengths, 2));
    let open = |size: &mut Size| {
        if let Some(number) = opened.iter().position(|length| length == size) {
            *size = SizeSymbol::new(number, size.typical()).into();
        }
    };
    for tensor in &mut func.tensors {
        tensor.shape.iter_mut().for_each(open);
        if tensor.role == Role::Constant && tensor.shape.is_open() {
            tensor.role = Role::Input;
        }
    }
    func.stages.iter_mut().flat_map(|s| &mut s.axes).for_each(|axis| open(&mut axis.extent));
    func.fill_unproven_reads();
    if func.verify().is_err() {
        return Ok(());
    }
    let symbols = opened.iter().map(|length| rng.i64(1..=length.typical() + 3));
    let symbols = Vec::from_iter(symbols);
    check(&task, &symbols, rng, target, executor)
}

/// Online reductions, whose last part and number of parts follow the size.
pub fn of_parts(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let typical = [("M", rng.i64(1..4)), ("N", rng.i64(21..60))].into_iter().enumerate();
    let dims =
        typical.map(|(at, (name, typical))| (name.into(), SizeSymbol::new(at, typical).into()));
    let definition = Definition::parse(&online::formula(rng, "M", "N")).unwrap();
    let task = Task::row_major(definition.instantiate_open(&BTreeMap::from_iter(dims)).unwrap());
    let schedule = online::schedule(&task.at_typical_sizes(), target, rng)?;
    check_schedule(
        &task,
        &schedule,
        false,
        &[rng.i64(1..6), rng.i64(1..150)],
        rng,
        (target, executor),
    )
}

/// Layers as models have them, at sizes from far below to far above the typical ones.
pub fn of_layers(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    const LAYERS: [&str; 7] = [
        "def f(X: f32[B, 6, N], W: const f32[17, 6, 3]) -> Y {
            Y[b, k, w < N] = sum[c, s](X[b, c, w + s - 1] ?? 0 * W[k, c, s])
        }",
        "def f(X: f32[B, 5, M, N], W: const f32[19, 5, 3, 3]) -> Y {
            Y[b, k, h < M, w < N] = max(sum[c, r, s](X[b, c, h + r - 1, w + s - 1] ?? 0 * W[k, c, r, s]), 0)
        }",
        "def f(X: f32[B, 3, M, N], W: const f32[16, 3, 3, 3]) -> Y {
            Y[b, k, h < (M + 1) / 2, w < (N + 1) / 2] = sum[c, r, s](X[b, c, 2*h + r - 1, 2*w + s - 1] ?? 0 * W[k, c, r, s])
        }",
        "def f(X: f32[B, M, 24], W: const f32[24, 70]) -> Y { Y[b, i, j] = sum[k](X[b, i, k] * W[k, j]) }",
        "def f(Q: f32[B, M, 8], K: f32[B, N, 8], V: f32[B, N, 20]) -> Y {
            S[b, i, j] = sum[d](Q[b, i, d] * K[b, j, d])
            Top[b, i] = max[j](S[b, i, j])
            Y[b, i, e] = sum[j]((S[b, i, j] - Top[b, i]) * V[b, j, e])
        }",
        "def f(X: f32[B, M, N]) -> Y { Y[b, j, i] = X[b, i, j] + 1 }",
        "def f(X: f32[B, M, N], W: f32[N, M]) -> Y { Y[b] = sum[i, j](X[b, i, j] * W[j, i]) }",
    ];
    let typical = [rng.i64(1..3), rng.i64(1..30), rng.i64(1..40)];
    let names = ["B", "M", "N"].into_iter().zip(typical).enumerate();
    let dims =
        names.map(|(at, (name, typical))| (name.into(), SizeSymbol::new(at, typical).into()));
    let definition = Definition::parse(LAYERS[rng.usize(..LAYERS.len())]).unwrap();
    let mut task =
        Task::row_major(definition.instantiate_open(&BTreeMap::from_iter(dims)).unwrap());
    for (layout, tensor) in task.layouts.iter_mut().zip(&task.func.tensors) {
        if tensor.role != Role::Constant && rng.u8(..4) == 0 {
            *layout = random_layout(tensor.shape.len(), rng);
        }
    }
    let mut symbols = [rng.i64(1..4), rng.i64(1..12), rng.i64(1..12)];
    symbols[rng.usize(1..3)] = rng.i64(1..200);
    check(&task, &symbols, rng, target, executor)
}

pub fn check(
    task: &Task,
    symbols: &[i64],
    rng: &mut Rng,
    target: &Target,
    executor: Executor,
) -> Result<(), String> {
    let (typical, is_from_space) = (task.at_typical_sizes(), rng.bool());
    let schedule = match is_from_space {
        true => never_rounding(task, || random_point(&Space::new(task, target), rng)),
        false => never_rounding(task, || random_schedule(&typical, target, rng)),
    };
    check_schedule(task, &schedule, is_from_space, symbols, rng, (target, executor))
}

pub fn check_schedule(
    task: &Task,
    schedule: &Schedule,
    is_from_space: bool,
    symbols: &[i64],
    rng: &mut Rng,
    (target, executor): (&Target, Executor),
) -> Result<(), String> {
    let describe = |why: String| format!("{why}\n{}\n{schedule}at {symbols:?}", task.func);
    let general = generalize(task, schedule, target);
    let lowered = match general.and_then(|general| lower(task, &general, target)) {
        Ok(lowered) => lowered,
        // A random schedule may rely on its sizes in any way. One that a search finds must not.
        Err(_) if !is_from_space => return Ok(()),
        // A reduction that ran once now needs accumulators, which a wide tile may have no room for.
        Err(error) if error.to_string().contains("accumulators") => return Ok(()),
        Err(error) => return Err(describe(error.to_string())),
    };
    // A region may outgrow a GPU's shared memory. A session then compiles for the exact shapes.
    let is_local = |buffer: &Buffer| matches!(buffer.kind, BufferKind::Local(_));
    let is_unmet = |size: &Size| size.eval(symbols).unwrap() < 0;
    let is_outgrown =
        lowered.buffers.iter().any(is_local) && lowered.requirements.iter().any(is_unmet);
    if is_outgrown || !schedule.is_allowed(task, target.isa) {
        return Ok(());
    }
    let mut fixed = task.clone();
    fixed.func.map_sizes(&|symbol| symbols[symbol.number].into());
    let arguments = formulas::random_arguments(&fixed.func, rng);
    // A lookup by a computed index may leave an axis that has become shorter.
    let Ok(expected) = evaluate_all(&fixed.func, &Vec::from_iter(&arguments)) else {
        return Ok(());
    };
    let outputs = execute_at(&fixed, &lowered, symbols, target, &arguments, executor);
    outputs
        .map_err(describe)?
        .iter()
        .zip(&expected)
        .try_for_each(|(a, b)| agree(a, b))
        .map_err(describe)
}
