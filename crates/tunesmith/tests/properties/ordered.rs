//! Random recurrences, scatters and triangular sums. Their values stay small whole numbers, so that
//! no step rounds.

use std::collections::BTreeMap;

use fastrand::Rng;
use tunesmith::{Model, Options, Session, Tensors};
use tunesmith_ir::interpret::evaluate_all;
use tunesmith_ir::language::Definition;
use tunesmith_ir::{Func, Isa, SizeSymbol, Target, Task};
use tunesmith_schedule::{Space, random_schedule};

use crate::execute::Executor;
use crate::{agree, equals_interpreter, formulas, open_sizes, random_point, task_of};

const AXES: [&str; 3] = ["a", "b", "c"];
const DIMS: [&str; 3] = ["A", "B", "C"];

fn pick<'a>(rng: &mut Rng, all: &[&'a str]) -> &'a str {
    all[rng.usize(..all.len())]
}

/// A read of the recurrence `H` that an order of its axes allows. `steps` has the carried axes,
/// outermost first, each with the direction of its reads.
fn own_read(steps: &[(usize, i64)], extra: &[&str], fills: &[&str], rng: &mut Rng) -> String {
    let mut subscripts = AXES.map(String::from);
    let (level, is_wide) = (rng.usize(..steps.len()), !extra.is_empty() || rng.u8(..3) == 0);
    let (axis, sign) = steps[level];
    subscripts[axis] = format!("{} + {}", AXES[axis], sign * [1, 1, 1, 2, 3][rng.usize(..5)]);
    for other in (0..3).filter(|other| steps[..=level].iter().all(|(it, _)| it != other)) {
        let is_carried = steps.iter().any(|&(it, _)| it == other);
        subscripts[other] = match rng.u8(..if is_carried { 2 } else { 6 }) {
            0 => format!("{} + {}", AXES[other], rng.i64(-2..=2)),
            2 | 3 if is_wide => pick(rng, &[extra, &["0", "I[a, c]", "b"]].concat()).into(),
            _ => AXES[other].into(),
        };
    }
    format!("H[{}] ?? {}", subscripts.join(", "), pick(rng, fills))
}

/// With `is_free`, a step may have several reductions, which only the graph's passes can place.
fn recurrence(is_free: bool, rng: &mut Rng) -> (String, &'static str) {
    let mut steps =
        Vec::from_iter((0..3).map(|axis| (axis, if rng.u8(..3) == 0 { 1 } else { -1 })));
    rng.shuffle(&mut steps);
    steps.truncate([1, 1, 1, 2, 2, 3][rng.usize(..6)]);
    let fills = if rng.bool() { &["0"][..] } else { &["0", "1", "-2"] };
    let mut body = pick(rng, &["X[a, b, c]", "X[a, b, c] * W[c]", "W[c] + X[a, 0, c]"]).to_owned();
    let mut reductions = if is_free { 3 } else { 1 };
    for _ in 0..rng.u8(1..4) {
        let operand = if reductions > 0 && rng.u8(..3) == 0 {
            reductions -= 1;
            let read = own_read(&steps, &["r"], fills, rng);
            let other =
                if is_free { pick(rng, &["W[r]", "X[a, b, r]"]) } else { "X[a, b, r] + W[c]" };
            format!("{}[r < C]({read} + {other})", pick(rng, &["sum", "max", "min"]))
        } else {
            own_read(&steps, &[], fills, rng)
        };
        body = match pick(rng, &["+", "-", "max", "min"]) {
            sign @ ("+" | "-") => format!("({body} {sign} {operand})"),
            function => format!("{function}({body}, {operand})"),
        };
    }
    let definition = format!("H[a < A, b < B, c < C] = min(max({body}, -99), 99)");
    let mut last = AXES.map(String::from);
    let (axis, sign) = steps[0];
    last[axis] = if sign > 0 { "0".into() } else { format!("{} - 1", DIMS[axis]) };
    let reader = match rng.u8(..6) {
        0 => return (definition, "H"),
        1 => "Y[a, b] = sum[c](H[a, b, c] * W[c])".into(),
        2 => "Y[c, a, b] = 2 * H[a, b, c]".into(),
        3 => "Y[a, b, c] = H[a, b, c] + H[a, b - 1, c + 1] ?? 3".into(),
        _ => format!("Y[a < A, b < B, c < C] = H[{}]", last.join(", ")),
    };
    (format!("{definition}\n{reader}"), "Y")
}

/// Two or three states along `p`. Each reads the states before it, and any state of earlier steps.
fn states(rng: &mut Rng) -> (String, &'static str) {
    let (sign, first) = if rng.bool() { ("-", "0") } else { ("+", "A - 1") };
    let count = rng.usize(2..=3);
    // The first state has two positions, and the others one each.
    let formula = |state: usize, rng: &mut Rng| {
        let operand = |unit: &str, rng: &mut Rng| {
            let past = format!("H[a {sign} {}, b, {}, {unit}]", rng.u8(1..=2), rng.usize(..=count));
            match rng.u8(..6) {
                0 | 1 if state > 0 => {
                    format!("H[a, b, p - {}, {unit}] ?? 0", rng.usize(1..=state + 1))
                }
                2 => format!("select(a == {first}, X[0, b, {unit}], {past} ?? 0)"),
                3 => format!("H[a {sign} 1, b, p, {unit}] ?? 1"),
                _ => format!("{past} ?? {}", rng.i8(-1..=1)),
            }
        };
        let mut body =
            format!("{} - {}", pick(rng, &["X[a, b, c]", "U[a, b, c]", "W[c]"]), operand("c", rng));
        if state == 0 || rng.u8(..3) == 0 {
            body += &format!(" + max[r < C]({} + W[r + p - c] ?? 0)", operand("r", rng));
        }
        format!("min(max({body}, -99), 99)")
    };
    let mut body = formula(count - 1, rng);
    for state in (0..count - 1).rev() {
        let test = [format!("p < {}", state + 2), format!("{} >= p", state + 1)];
        body = format!("select({}, {}, {body})", test[rng.usize(..2)], formula(state, rng));
    }
    let definition = format!(
        "U[a, b, c] = max[r](X[a, b, r] * X[a, b, c])\nH[a < A, b < B, p < {}, c < C] = {body}",
        count + 1
    );
    let [one, other] = [(); 2].map(|()| rng.usize(..=count));
    let reader = match rng.u8(..5) {
        0 => return (definition, "H"),
        4 => format!(
            "Z[a, b] = sum[c](H[a, b, {one}, c] * U[a, b, c])\nY[a, b] = Z[a, b] + H[A - 1, b, {other}, 0]"
        ),
        1 => "Y[a, b, c] = sum[p](H[a, b, p, c])".into(),
        2 => format!("Y[a, b, c] = H[a, b, {one}, c] - H[A - 1, b, {other}, c]"),
        _ => format!("Y[b, c] = H[0, b, {one}, c] + H[A - 1, b, {other}, c + 1] ?? 2"),
    };
    (format!("{definition}\n{reader}"), "Y")
}

fn scatter(rng: &mut Rng) -> String {
    let (op, identity) =
        [("sum", "0"), ("sum", "0"), ("max", "-inf"), ("min", "inf"), ("max", "1")][rng.usize(..5)];
    let (output, terms, test) = [
        ("s < 3, c", "a, b", "I[a, 0] == s"),
        ("a, s < 5, c", "b", "s == J[a, b] + 1"),
        ("s < 2, b, t < 4", "a, c", "I[a, c] == t - 1 && J[a, b] == s"),
        ("c, s < 20", "a, b", "I[a, c] + 2 * i32(b) == s && X[a, b, c] > -2"),
        ("s < C", "a, b, c", "J[a, b] == s"),
    ][rng.usize(..5)];
    let term =
        format!("select({test}, {}, {identity})", pick(rng, &["X[a, b, c]", "X[a, b, c] * W[c]"]));
    format!("Y[{output}] = {op}[{terms}]({term}){}", pick(rng, &["", " * 2"]))
}

fn triangle(rng: &mut Rng) -> String {
    let (binders, term) = [
        ("r < c + 1", "X[a, b, r] * W[c - r]"),
        ("r < c", "X[a, b, c - 1 - r]"),
        ("r < B - b, s < r + 1", "X[a, b + r, c] * X[a, s, c]"),
        ("r < 2 * a - 1", "W[r] ?? 1 + X[a, b, c]"),
    ][rng.usize(..4)];
    match pick(rng, &["sum", "sum", "max", "argmin"]) {
        "argmin" => {
            "Y[a < A, b < B, c < C] = argmin[r < c + 1](sum[s](X[a, s, r]) + X[a, b, c])".into()
        }
        op => format!("Y[a < A, b < B, c < C] = {op}[{binders}]({term})"),
    }
}

fn definition(is_free: bool, rng: &mut Rng) -> String {
    let (mut statements, output) = match rng.u8(..if is_free { 9 } else { 6 }) {
        0 | 1 => (scatter(rng), "Y"),
        2 => (triangle(rng), "Y"),
        6.. => states(rng),
        _ => recurrence(is_free, rng),
    };
    let dtype = pick(rng, &["f32", "f32", "f64", "i32"]);
    if dtype == "i32" {
        statements = statements.replace("-inf", "-2147483648").replace("inf", "2147483647");
    }
    let role = if is_free { "" } else { pick(rng, &["", "const "]) };
    format!(
        "def f(X: {dtype}[A, B, C], W: {role}{dtype}[C], I: i32[A, C], J: i64[A, B]) -> {output} {{\n{statements}\n}}"
    )
}

fn sizes(rng: &mut Rng) -> [i64; 3] {
    let mut sizes = [rng.i64(1..4), rng.i64(2..12), rng.i64(2..40)];
    rng.shuffle(&mut sizes);
    sizes
}

fn instance(text: &str, sizes: [i64; 3]) -> Func {
    let dims = BTreeMap::from_iter(DIMS.map(String::from).into_iter().zip(sizes));
    Definition::parse(text)
        .and_then(|it| it.instantiate(&dims))
        .unwrap_or_else(|why| panic!("{text}\n{why}"))
}

pub fn under_random_schedules(
    rng: &mut Rng,
    target: &Target,
    executor: Executor,
) -> Result<(), String> {
    let task = task_of(&instance(&definition(false, rng), sizes(rng)).to_string(), rng);
    let schedule = match rng.bool() {
        true => random_schedule(&task, target, rng),
        false => random_point(&Space::new(&task, target), rng),
    };
    equals_interpreter(&task, &schedule, rng, target, executor)
}

pub fn at_open_sizes(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let text = definition(false, rng).replace("const ", "");
    // The typical sizes exceed every offset, or a schedule for them could ignore a read.
    let symbols =
        sizes(rng).into_iter().enumerate().map(|(at, size)| SizeSymbol::new(at, size + 3).into());
    let dims = DIMS.map(String::from).into_iter().zip(symbols).collect();
    let mut func = Definition::parse(&text)
        .unwrap()
        .instantiate_open(&dims)
        .map_err(|why| format!("{text}\n{why}"))?;
    func.normalize();
    open_sizes::check(&Task::row_major(func), &sizes(rng), rng, target, executor)
}

/// Runs formulas as a user would, so that the graph's passes and its loops take part.
pub fn in_sessions(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let (text, sizes) = (definition(true, rng), sizes(rng));
    let (func, mut options) = (instance(&text, sizes), Options::default());
    (options.database, options.threads) = (None, Some(target.threads));
    options.target = match (executor, target.isa) {
        (Executor::Gpu(_), Isa::Gpu(gpu)) => format!("{:?}", gpu.api).to_lowercase(),
        (_, isa) => isa.to_string(),
    }
    .parse()
    .unwrap();
    if rng.bool() {
        options.dims = DIMS.map(String::from).into_iter().zip(sizes).collect();
    }
    let arguments = formulas::random_arguments(&func, rng);
    let named = func.arguments().zip(&arguments).map(|(id, tensor)| {
        (func.tensor(id).name.clone(), tunesmith::Tensor(tensor.clone().into()))
    });
    let session = Model::from_formula(&text).and_then(|model| Session::new(model, &options));
    let outputs = session.and_then(|session| session.run(&Tensors::from_iter(named)));
    let describe =
        |why: String| format!("{why}\n{text}\nat {sizes:?}, with {:?} fixed", options.dims);
    let outputs = outputs.map_err(|error| describe(error.to_string()))?;
    let expected = evaluate_all(&func, &Vec::from_iter(&arguments)).unwrap();
    agree(&outputs[&func.tensor(func.outputs[0]).name].0, &expected[0]).map_err(describe)
}
