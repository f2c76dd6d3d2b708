//! Narrow types, and the dot-product instructions of each target.

use std::collections::BTreeMap;

use fastrand::Rng;
use tunesmith_ir::interpret::{Number, evaluate_all};
use tunesmith_ir::language::{self, Definition};
use tunesmith_ir::outline::LoopKind;
use tunesmith_ir::{
    DType, Data, Extensions, Func, Isa, Layout, Shape, SizeSymbol, Target, Task, Tensor,
};
use tunesmith_schedule::{Primitive, Space, Step, random_schedule};

use crate::execute::Executor;
use crate::{equals_interpreter_on, formulas, never_rounding, open_sizes, random_point, task_of};

pub fn of_formulas(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let task = task_of(&formulas::random_narrow_formula(rng), rng);
    let arguments = formulas::random_arguments(&task.func, rng);
    check(task, arguments, rng, target, executor)
}

/// Quantized layers, on integers from the whole range of their types.
pub fn of_layers(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let rows = [1, 2, 5, 8, 13][rng.usize(..5)];
    let task = task_of(&layer(rng, &rows.to_string()), rng);
    let arguments = extreme_arguments(&task.func, rng);
    check(task, arguments, rng, target, executor)
}

pub fn of_open_layers(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let dims = BTreeMap::from([("M".into(), SizeSymbol::new(0, rng.i64(1..14)).into())]);
    let definition = Definition::parse(&layer(rng, "M")).unwrap();
    let mut task = Task::row_major(definition.instantiate_open(&dims).unwrap());
    task.pack_nibbles();
    open_sizes::check(&task, &[rng.i64(1..20)], rng, target, executor)
}

/// The default schedule of a user's product of bytes has the instruction, if the target does.
pub fn get_dot_products(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let source =
        "def f(A: u8[24, 64], B: const i8[64, 48]) -> Y { Y[i, j] = sum[k](A[i, k] * B[k, j]) }";
    let source = if target.isa == Isa::Neon { source.replace("u8", "i8") } else { source.into() };
    let task = Task::row_major(language::parse(&source).unwrap());
    let schedule = Space::new(&task, target).default_schedule();
    let is_dot = |step: &Step| matches!(step.primitive, Primitive::Mark(LoopKind::Dot, _));
    let has_one = matches!(target.isa, Isa::Avx2 | Isa::Avx512) || target.extensions.dot;
    // So small a product need not gain from tensor cores.
    let may_have_one = target.isa.gpu().is_some_and(|gpu| gpu.has_bf16_and_tf32());
    if schedule.steps.iter().any(is_dot) != has_one && !may_have_one {
        return Err(format!("with {:?}, the default is\n{schedule}", target.extensions));
    }
    equals_interpreter_on(&task, &schedule, &extreme_arguments(&task.func, rng), target, executor)
}

/// An export for another CPU packs its weights here, by running that CPU's loops as C.
pub fn of_foreign_layers(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let Executor::Cpu(pool, guard) = executor else { return Err("C runs only on the CPU".into()) };
    let isa = [Isa::Avx2, Isa::Avx512, Isa::Neon][rng.usize(..3)];
    let extensions = match isa {
        Isa::Avx512 => Extensions::BF16,
        _ => Extensions { dot: rng.bool(), ..Extensions::NONE },
    };
    let target = Target { isa, extensions, ..*target };
    of_layers(rng, &target, Executor::AsC(pool, guard))
}

/// A layer with `m` rows. Its floats are exact, since every scale is a small power of two.
fn layer(rng: &mut Rng, m: &str) -> String {
    let mut pick = |choices: &[&'static str]| choices[rng.usize(..choices.len())];
    let (a, b) = (pick(&["u8", "u8", "i8", "i16", "u4"]), pick(&["i8", "i8", "u8", "i16", "i4"]));
    let (byte, nibble, half) = (pick(&["u8", "i8"]), pick(&["u4", "i4"]), pick(&["f16", "bf16"]));
    let (k, n) = (pick(&["3", "8", "18", "37", "64"]), pick(&["1", "7", "16", "24", "35", "64"]));
    let (role, order, stride) =
        (pick(&["const", "const", ""]), pick(&["kn", "nk"]), pick(&["1", "2"]));
    let (block, zero) = (pick(&["16", "32"]), pick(&["", " - 8", " - Z[j, k / BLOCK]"]));
    let zero = zero.replace("BLOCK", block);
    let zeros = if zero.contains('Z') { format!(", Z: const u4[{n}, 4]") } else { String::new() };
    let (shape, weight) = if order == "kn" {
        (format!("{k}, {n}"), "W[k, j]")
    } else {
        (format!("{n}, {k}"), "W[j, k]")
    };
    let requantized =
        |sum: &str| format!("u8(min(max(round(f32({sum} - 77) * 0.0078125) + 100, 0), 255))");
    let (rows, window) = (
        format!("h < ({m} + {stride} - 1) / {stride}, w < 5"),
        format!("{stride}*h + r - 1, w + s - 1"),
    );
    let (parameters, statement) = match rng.u8(..8) {
        0 | 1 => (
            format!("X: {a}[{m}, {k}], W: {role} {b}[{shape}]"),
            format!("Y[i, j] = sum[k](X[i, k] * {weight})"),
        ),
        2 => (
            format!("X: {byte}[{m}, {k}], W: {role} i8[{shape}]"),
            format!("Y[i, j] = {}", requantized(&format!("sum[k]((X[i, k] - 3) * {weight})"))),
        ),
        3 => (
            format!("X: {byte}[{k}, {m}, 5], W: const i8[{n}, {k}, 3, 3]"),
            format!(
                "Y[j, {rows}] = {}",
                requantized(&format!("sum[c, r, s](X[c, {window}] ?? 9 * W[j, c, r, s])"))
            ),
        ),
        4 => (
            format!("X: {byte}[{n}, {m}, 5], W: const i8[{n}, 3, 3]"),
            format!(
                "Y[c, {rows}] = {}",
                requantized(&format!("sum[r, s](X[c, {window}] ?? 9 * W[c, r, s])"))
            ),
        ),
        5 if zero.is_empty() => (
            format!(
                "X: i8[{m}, 64], C: f32[{m}, 4], W: const {nibble}[{n}, 64], S: const {half}[{n}, 4]"
            ),
            format!(
                "Y[i, j] = sum[k]((f32(X[i, k] * W[j, k]) - C[i, k / {block}]) * S[j, k / {block}])"
            ),
        ),
        5 => (
            format!("X: i8[{m}, 64], W: const {nibble}[{n}, 64], S: const {half}[{n}, 4]{zeros}"),
            format!("Y[i, j] = sum[k](f32(X[i, k] * (W[j, k]{zero})) * S[j, k / {block}])"),
        ),
        6 => (
            format!("X: f32[{m}, 64], W: const {nibble}[{n}, 64], S: const f32[{n}, 4]{zeros}"),
            format!("Y[i, j] = sum[k](X[i, k] * (f32(W[j, k]{zero}) * S[j, k / {block}]))"),
        ),
        _ => (
            format!("X: {half}[{m}, {k}], W: {role} {half}[{shape}]"),
            format!("Y[i, j] = {half}(sum[k](X[i, k] * {weight}))"),
        ),
    };
    format!("def f({parameters}) -> Y {{ {statement} }}")
}

/// Most integers are at one end of their range, where sums in 16 bits would saturate.
pub fn extreme_arguments(func: &Func, rng: &mut Rng) -> Vec<Tensor> {
    let argument = |id| {
        let tensor = func.tensor(id);
        let element = |_| match tensor.dtype.range() {
            Some(range) => {
                Number::I64([range.lo, range.hi, rng.i64(range.lo..=range.hi)][rng.usize(..3)])
            }
            None => Number::Float([-2.0, -1.0, 0.0, 1.0, 2.0][rng.usize(..5)]),
        };
        let data = Data::collect(tensor.dtype, (0..tensor.elements().typical()).map(element));
        Tensor::new(tensor.shape.typical(), data).unwrap()
    };
    func.arguments().map(argument).collect()
}

/// Packs the task's nibbles, which must not change its results, and runs it under some schedule.
fn check(
    mut task: Task,
    arguments: Vec<Tensor>,
    rng: &mut Rng,
    target: &Target,
    executor: Executor,
) -> Result<(), String> {
    for (layout, tensor) in task.layouts.iter_mut().zip(&task.func.tensors) {
        if tensor.dtype.bits() == 4 {
            *layout = Layout::row_major(tensor.shape.len());
        }
    }
    let original = task.func.clone();
    task.pack_nibbles();
    let repacked = task.func.arguments().zip(&arguments).map(|(id, argument)| {
        let declared = task.func.tensor(id);
        Tensor::from_bytes(declared.dtype, declared.shape.typical(), argument.bytes()).unwrap()
    });
    let repacked = Vec::from_iter(repacked);
    if task.func != original {
        let results = |func: &Func, arguments: &[Tensor]| {
            let outputs = evaluate_all(func, &Vec::from_iter(arguments)).unwrap().into_iter();
            let stored = |(numbers, id): (Vec<Number>, _)| {
                let dtype = func.tensor(id).dtype;
                let count = numbers.len() as i64;
                let dtype = if dtype.is_float() { DType::F32 } else { dtype };
                Tensor::new(vec![count], Data::collect(dtype, numbers.into_iter()))
                    .unwrap()
                    .bytes()
                    .to_vec()
            };
            Vec::from_iter(outputs.zip(func.outputs.iter().copied()).map(stored))
        };
        if results(&original, &arguments) != results(&task.func, &repacked) {
            return Err(format!("packing changes the results of\n{original}\n{}", task.func));
        }
    }
    let schedule = match rng.bool() {
        true => never_rounding(&task, || random_schedule(&task, target, rng)),
        false => {
            let space = Space::new(&task, target);
            never_rounding(&task, || random_point(&space, rng))
        }
    };
    equals_interpreter_on(&task, &schedule, &repacked, target, executor)
}
