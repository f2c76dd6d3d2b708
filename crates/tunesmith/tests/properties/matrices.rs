//! Sums in AMX's matrix registers.

use std::collections::BTreeMap;

use fastrand::Rng;
use tunesmith_ir::language::{self, Definition};
use tunesmith_ir::outline::LoopKind;
use tunesmith_ir::{Extensions, Isa, SizeSymbol, Target, Task};
use tunesmith_schedule::{Primitive, Schedule, Space, Step};

use crate::execute::Executor;
use crate::narrow::extreme_arguments;
use crate::{equals_interpreter_on, open_sizes, random_point};

/// A layer with `m` rows, whose sums have whole words of terms.
fn layer(rng: &mut Rng, m: &str) -> String {
    let mut pick = |choices: &[&'static str]| choices[rng.usize(..choices.len())];
    let (k, n) = (pick(&["16", "40", "64", "192"]), pick(&["9", "16", "32", "37", "70"]));
    let (role, stride) = (pick(&["const", "const", ""]), pick(&["1", "2"]));
    let (a, b) = [("u8", "i8"), ("i8", "u8"), ("bf16", "bf16")][rng.usize(..3)];
    let finished = |sum: &str| match a {
        "u8" => format!("u8(min(max(round(f32({sum} - 77) * 0.0001220703125) + 100, 0), 255))"),
        _ => format!("max({sum}, -5)"),
    };
    let (parameters, statement) = match rng.u8(..4) {
        0 => (
            format!("X: {a}[{m}, {k}], W: {role} {b}[{k}, {n}]"),
            format!("Y[i, j] = {}", finished("sum[k](X[i, k] * W[k, j])")),
        ),
        1 => (
            format!("X: {a}[2, {m}, {k}], W: {role} {b}[2, {n}, {k}]"),
            "Y[g, i, j] = sum[k](W[g, j, k] * X[g, i, k])".into(),
        ),
        2 => (
            format!("X: {a}[{k}, 3, {m}], W: const {b}[{n}, {k}]"),
            format!("Y[j, h, w] = {}", finished("sum[c](X[c, h, w] * W[j, c])")),
        ),
        _ => (
            format!("X: {a}[16, 3, {m}], W: const {b}[{n}, 16, 3, 3]"),
            format!(
                "Y[j, h < 3, w < ({m} + {stride} - 1) / {stride}] = {}",
                finished(&format!(
                    "sum[c, r, s](X[c, h + r - 1, {stride}*w + s - 1] ?? 1 * W[j, c, r, s])"
                ))
            ),
        ),
    };
    format!("def f({parameters}) -> Y {{ {statement} }}")
}

fn has_matrices(schedule: &Schedule) -> bool {
    let is_matrix = |step: &Step| matches!(step.primitive, Primitive::Mark(LoopKind::Matrix, _));
    schedule.steps.iter().any(is_matrix)
}

/// AMX, and what runs its code: a CPU that lacks it runs the same loops as C.
pub fn with_amx<'a>(target: &Target, executor: Executor<'a>) -> (Target, Executor<'a>) {
    let executor = match executor {
        Executor::Cpu(pool, guard) if target.isa == Isa::C => Executor::AsC(pool, guard),
        other => other,
    };
    (Target { isa: Isa::Avx512, extensions: Extensions::AMX, ..*target }, executor)
}

fn some_schedule(task: &Task, target: &Target, rng: &mut Rng) -> Result<Schedule, String> {
    let space = Space::new(task, target);
    let mut all = Vec::from_iter((0..20).map(|_| random_point(&space, rng)));
    all.extend(space.starting_points(8).iter().filter_map(|config| space.schedule(config)));
    all.retain(has_matrices);
    rng.choice(all).ok_or_else(|| format!("no schedule has matrices for\n{}", task.func))
}

pub fn of_layers(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let ((target, executor), rows) = (with_amx(target, executor), [14, 16, 23, 35][rng.usize(..4)]);
    let task = Task::row_major(language::parse(&layer(rng, &rows.to_string())).unwrap());
    let schedule = some_schedule(&task, &target, rng)?;
    equals_interpreter_on(&task, &schedule, &extreme_arguments(&task.func, rng), &target, executor)
}

pub fn of_open_layers(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let (target, executor) = with_amx(target, executor);
    let dims = BTreeMap::from([("M".into(), SizeSymbol::new(0, rng.i64(14..50)).into())]);
    let definition = Definition::parse(&layer(rng, "M")).unwrap();
    let task = Task::row_major(definition.instantiate_open(&dims).unwrap());
    let schedule = some_schedule(&task.at_typical_sizes(), &target, rng)?;
    // Rows that run through several axes may be evenly spaced only at the typical sizes.
    let is_general =
        !schedule.steps.iter().any(|step| matches!(step.primitive, Primitive::Fuse(_)));
    let symbols = [rng.i64(1..40)];
    open_sizes::check_schedule(&task, &schedule, is_general, &symbols, rng, (&target, executor))
}

pub fn are_the_default(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let (target, executor) = with_amx(target, executor);
    let (a, b) = if rng.bool() { ("u8", "i8") } else { ("bf16", "bf16") };
    let source = format!(
        "def f(A: {a}[48, 128], B: const {b}[128, 64]) -> Y {{ Y[i, j] = sum[k](A[i, k] * B[k, j]) }}"
    );
    let task = Task::row_major(language::parse(&source).unwrap());
    let schedule = Space::new(&task, &target).default_schedule();
    if !has_matrices(&schedule) {
        return Err(format!("the default is\n{schedule}"));
    }
    equals_interpreter_on(&task, &schedule, &extreme_arguments(&task.func, rng), &target, executor)
}
