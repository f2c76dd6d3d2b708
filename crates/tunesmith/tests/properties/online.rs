//! Tests the reductions that take one pass with several values, on the data that trouble them.

use fastrand::Rng;
use tunesmith_ir::{Data, Shape, Target, Task, Tensor};
use tunesmith_schedule::{Primitive, Schedule, Space, random_schedule};

use crate::execute::Executor;
use crate::{equals_interpreter_on, formulas, random_point, task_of};

/// A formula whose first argument, `X`, has rows of this length.
pub fn formula(rng: &mut Rng, rows: &str, length: &str) -> String {
    let (width, head) = (rng.i64(1..20), format!("def f(X: f32[{rows}, {length}]"));
    match rng.u8(..5) {
        0 => format!(
            "{head}, V: f32[{length}, {width}]) -> Y {{
                M[i] = max[j](X[i, j])
                Z[i] = sum[j](exp(X[i, j] - M[i]))
                Y[d, i] = sum[j](exp(X[i, j] - M[i]) * V[j, d]) / Z[i]
            }}"
        ),
        1 => format!(
            "{head}) -> Y {{
                M[i] = max(max[j](X[i, j]), -1000)
                Z[i] = sum[j](exp(X[i, j] - M[i]))
                Y[i, j] = exp(X[i, j] - M[i]) / Z[i]
            }}"
        ),
        2 => format!(
            "{head}) -> Y {{
                M[i] = sum[j](X[i, j]) / f32({length})
                Y[i] = sum[j]((X[i, j] - M[i]) * (X[i, j] - M[i]))
            }}"
        ),
        3 => format!(
            "{head}) -> Y {{
                M[] = sum[i, j](X[i, j]) / f32({rows} * {length})
                Y[] = sum[i, j](pow(X[i, j] - M[], 2)) + M[]
            }}"
        ),
        _ => format!(
            "{head}) -> Y {{
                M[i] = {}[j](X[i, j])
                Y[i] = {}[j](select(X[i, j] == M[i] || X[i, j] != X[i, j], i32(j), {}))
            }}",
            ["max", "min"][rng.usize(..2)],
            ["max", "min"][width as usize % 2],
            ["-2147483648", "2147483647"][width as usize % 2],
        ),
    }
}

/// A random schedule that has an online reduction.
pub fn schedule(task: &Task, target: &Target, rng: &mut Rng) -> Result<Schedule, String> {
    let mut drawn = std::iter::repeat_with(|| random_schedule(task, target, rng)).take(50);
    drawn.find(is_online).ok_or_else(|| format!("no schedule is online for\n{}", task.func))
}

fn is_online(schedule: &Schedule) -> bool {
    schedule.steps.iter().any(|step| matches!(step.primitive, Primitive::Online(..)))
}

pub fn equal_two_passes(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let (rows, length) = (rng.i64(1..6), rng.i64(21..90));
    let task = task_of(&formula(rng, &rows.to_string(), &length.to_string()), rng);
    let schedule = schedule(&task, target, rng)?;
    equals_interpreter_on(&task, &schedule, &arguments(&task, rng), target, executor)
}

/// The search space offers them only for long rows.
pub fn in_the_space(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let source = "def f(Q: f32[9, 4], K: f32[2100, 4], V: f32[2100, 12]) -> Y {
        S[i, j] = sum[d](Q[i, d] * K[j, d])
        M[i] = max[j](S[i, j])
        E[i, j] = exp(S[i, j] - M[i])
        Z[i] = sum[j](E[i, j])
        Y[i, d] = sum[j](E[i, j] * V[j, d]) / Z[i]
    }";
    let source = if rng.bool() { source.into() } else { formula(rng, "1", "66000") };
    let task = task_of(&source, rng);
    let space = Space::new(&task, target);
    let drawn = std::iter::repeat_with(|| random_point(&space, rng)).take(100).find(is_online);
    let schedule = drawn.ok_or_else(|| format!("no point is online for\n{}", task.func))?;
    equals_interpreter_on(&task, &schedule, &arguments(&task, rng), target, executor)
}

/// Rows that may start with a masked run, lie far from zero, have ties, or hold a special value.
fn arguments(task: &Task, rng: &mut Rng) -> Vec<Tensor> {
    let (mut arguments, shape) =
        (formulas::random_arguments(&task.func, rng), task.func.tensors[0].shape.typical());
    let (kind, run, place) = (rng.u8(..6), rng.i64(..=shape[1]), rng.i64(..shape[1]));
    let element = |position: i64| match (kind, position % shape[1]) {
        (0, column) if column < run => f32::NEG_INFINITY,
        (1, _) => 500.0 + 4.0 * rng.f32(),
        (2, _) => rng.i8(0..3).into(),
        (3, column) if column == place => f32::NAN,
        (4, column) if column == place => f32::INFINITY,
        _ => 30.0 * rng.f32(),
    };
    let elements = (0..shape[0] * shape[1]).map(element).collect();
    arguments[0] = Tensor::new(shape, Data::F32(elements)).unwrap();
    arguments
}
