//! What only a GPU's space has: fused kernels, Winograd's algorithm with its fallback, and tensor cores.

use fastrand::Rng;
use tunesmith_ir::outline::LoopKind;
use tunesmith_ir::{Numerics, Target, Task, language};
use tunesmith_schedule::{Primitive, Schedule, Space};

use crate::execute::Executor;
use crate::{equals_interpreter, random_point};

/// The most points that are drawn in search of one that has a step.
const DRAWS: usize = 2000;

fn task(source: &str) -> Task {
    let mut func = language::parse(source).unwrap_or_else(|why| panic!("{source}\n{why}"));
    func.normalize();
    Task::row_major(func)
}

fn point_with(
    is_wanted: impl Fn(&Primitive) -> bool,
    (task, target): (&Task, &Target),
    rng: &mut Rng,
) -> Result<Schedule, String> {
    let space = Space::new(task, target);
    let mut points = std::iter::repeat_with(|| random_point(&space, rng)).take(DRAWS);
    let found = points.find(|point| point.steps.iter().any(|step| is_wanted(&step.primitive)));
    found.ok_or_else(|| format!("the space lacks the step for\n{}", task.func))
}

pub fn fused_kernels(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let (heads, rows, length, depth) =
        (rng.i64(1..4), rng.i64(1..20), rng.i64(2..70), rng.i64(2..12));
    let statements = [
        "Top[h, i] = max[j](X[h, i, j])
        Total[h, i] = sum[j](X[h, i, j] - Top[h, i])
        Y[h, i, j] = (X[h, i, j] - Top[h, i]) * Total[h, i]",
        "S[h, i, j] = sum[d](V[h, j, d] * X[h, i, d + 1] ?? 1)
        Top[h, i] = max[j](S[h, i, j])
        Y[i, h, d] = sum[j]((S[h, i, j] - Top[h, i]) * V[h, j, d])",
        "Low[h, j] = min[i](X[h, i, j])
        Y[h, j] = sum[d](V[h, j, d] * Low[h, j] + Low[h, j - 1] ?? 2)",
    ];
    let task = task(&format!(
        "def f(X: f32[{heads}, {rows}, {length}], V: f32[{heads}, {length}, {depth}]) -> Y {{\n{}\n}}",
        statements[rng.usize(..statements.len())]
    ));
    let is_fusion = |step: &Primitive| matches!(step, Primitive::ComputeAt(..));
    let schedule = point_with(is_fusion, (&task, target), rng)?;
    equals_interpreter(&task, &schedule, rng, target, executor)
}

pub fn winograd(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let (channels, filters, height, width) =
        (rng.i64(8..13), rng.i64(8..20), rng.i64(4..10), rng.i64(4..10));
    let task = task(&format!(
        "def f(X: f32[{channels}, {height}, {width}], W: const f32[{filters}, {channels}, 3, 3]) -> Y {{
            Y[k, h < {height}, w < {width}] = max(sum[c, r, s](X[c, h + r - 1, w + s - 1] ?? 0 * W[k, c, r, s]), 0)
        }}"
    ));
    let schedule = point_with(|step| matches!(step, Primitive::Winograd(_)), (&task, target), rng)?;
    equals_interpreter(&task, &schedule, rng, target, executor)
}

pub fn tensor_cores(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let types =
        [["f16"; 2], ["bf16"; 2], ["f32"; 2], ["u8", "i8"], ["i8", "u8"], ["i8"; 2], ["u8"; 2]];
    let has_all = target.isa.gpu().unwrap().has_bf16_and_tf32();
    let [a, b] = types[if has_all { rng.usize(..types.len()) } else { 0 }];
    let (rows, columns, depth) = (rng.i64(9..50), rng.i64(9..40), rng.i64(17..70));
    let role = ["", "const "][rng.usize(..2)];
    let mut task = task(&match rng.u8(..3) {
        0 => format!(
            "def f(A: {a}[2, {rows}, {depth}], B: {role}{b}[{depth}, {columns}]) -> Y {{
                Y[n, i, j] = sum[k](A[n, i, k] * B[k, j])
            }}"
        ),
        1 => format!(
            "def f(A: {a}[2, {rows}, {depth}], B: {role}{b}[2, {columns}, {depth}]) -> Y {{
                Y[n, i, j] = max(sum[k](B[n, j, k] * A[n, i, k]), 1)
            }}"
        ),
        _ => format!(
            "def f(A: {a}[7, {rows}], B: {role}{b}[{columns}, 7, 3]) -> Y {{
                Y[j, i < {rows}] = sum[c, s](A[c, i + s - 1] ?? 0 * B[j, c, s])
            }}"
        ),
    });
    task.func.numerics = if a == "f32" { Numerics::Tf32 } else { Numerics::Guarded };
    let is_dot = |step: &Primitive| matches!(step, Primitive::Mark(LoopKind::Dot, _));
    let schedule = point_with(is_dot, (&task, target), rng)?;
    equals_interpreter(&task, &schedule, rng, target, executor)
}
