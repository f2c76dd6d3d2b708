//! Tests that the numerical contract holds under any schedule: each element's error is small
//! relative to the magnitudes of its own terms.

use fastrand::Rng;
use tunesmith_ir::interpret::{Number, evaluate_all};
use tunesmith_ir::{Data, Shape, Target, Task, Tensor};
use tunesmith_schedule::{Schedule, Space, lower, random_schedule};

use crate::execute::{Executor, execute};
use crate::{random_point, task_of};

const TOLERANCE: f64 = 1e-5;
const FLOOR: f64 = 1e-37;

pub fn long_sums(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let (rows, short) = (rng.i64(1..=9), rng.i64(2..=40));
    let long = [170, 300, 1000, 4099, 9000][rng.usize(..5)];
    let (shape, sum) = match rng.u8(..4) {
        0 => (format!("{rows}, {long}"), "sum[k](A[i, k])".into()),
        1 => (format!("{long}, {rows}"), "sum[k](A[k, i] * A[k, i])".into()),
        2 => (format!("{}, {rows}, {short}", long / 9), "sum[k, l](A[k, i, l])".into()),
        _ => (format!("{long}"), format!("sum[k < {long}](A[k + i - 4] ?? 0)")),
    };
    let task = task_of(&format!("def f(A: f32[{shape}]) -> Y {{ Y[i < {rows}] = {sum} }}"), rng);
    let (kind, first) = (rng.u8(..4), rng.usize(..3));
    let argument = filled(&task, 0, |position| match kind {
        // Each of these terms is rounded away entirely if it is added straight to the large one.
        0 if position >= first + rows as usize => {
            if sum.contains('*') {
                2.4e-4
            } else {
                5.9e-8
            }
        }
        0 => 1.0,
        1 if position == first => f32::INFINITY,
        2 => rng.f32(),
        _ => 0.1,
    });
    let schedule = schedules(&task, target, rng).next().unwrap();
    judge(&task, &schedule, &[argument], target, executor, |sizes| sizes)
}

pub fn special_values_in_windows(
    rng: &mut Rng,
    target: &Target,
    executor: Executor,
) -> Result<(), String> {
    let mut pick = |sizes: &[i64]| sizes[rng.usize(..sizes.len())];
    let (n, c, k) = (pick(&[1, 2]), pick(&[1, 3, 8, 19]), pick(&[1, 5, 16, 24]));
    let (h, w, pad) = (pick(&[3, 6, 11]), pick(&[4, 5, 13]), pick(&[0, 1, 1]));
    let (r, s, step) = (pick(&[3, 3, 1]), pick(&[3, 3, 4]), pick(&[1, 1, 2]));
    let rows = (h + 2 * pad - r) / step + 1 - pick(&[0, 0, 0, 1]).min(h / 6);
    let columns = (w + 2 * pad - s) / step + 1;
    let pixel = format!("X[n, c, {step} * h + r - {pad}, {step} * w + s - {pad}] ?? 0");
    let sum = format!("sum[c, r, s]({pixel} * W[k, c, r, s])");
    let source = format!(
        "def f(X: f32[{n}, {c}, {h}, {w}], W: const f32[{k}, {c}, {r}, {s}]) -> Y {{
            Y[n, k, h < {rows}, w < {columns}] = {sum}
        }}"
    );
    let task = task_of(&source, rng);
    let special = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 3e37, 1e6, 1e-40][rng.usize(..6)];
    let (count, zeros) = ((n * c * h * w) as usize, rng.bool());
    let places = [rng.usize(..count), rng.usize(..count)];
    let data = filled(&task, 0, |position| match position {
        _ if places.contains(&position) => special,
        _ if zeros && position % w as usize > 1 => 0.0,
        _ => rng.f32() - 0.5,
    });
    let weights = filled(&task, 1, |_| (0.5 + rng.f32()) * if rng.bool() { 1.0 } else { -1.0 });
    let mut draws = schedules(&task, target, rng).enumerate();
    let (_, schedule) =
        draws.find(|(tries, schedule)| *tries == 5 || !schedule.is_exact()).unwrap();

    // A Winograd tile mixes outputs at most three apart, and never across samples or filters.
    let reach = if schedule.is_exact() { 0 } else { 3 };
    let around = |at: i64, extent: i64| (at - reach).max(0)..(at + reach + 1).min(extent);
    judge(&task, &schedule, &[data, weights], target, executor, |sizes| {
        let of_tile = |at: i64| {
            let (plane, row, column) = (at / (rows * columns), at / columns % rows, at % columns);
            let lines = around(row, rows).map(|row| (plane * rows + row) * columns);
            let near = lines.flat_map(|line| around(column, columns).map(move |at| line + at));
            near.map(|at| sizes[at as usize]).filter(|size| size.is_finite()).sum()
        };
        (0..sizes.len() as i64).map(of_tile).collect()
    })
}

fn filled(task: &Task, argument: usize, element: impl FnMut(usize) -> f32) -> Tensor {
    let declared = &task.func.tensors[argument];
    let elements: Vec<f32> = (0..declared.elements().typical() as usize).map(element).collect();
    Tensor::new(declared.shape.typical(), Data::F32(elements.into())).unwrap()
}

/// Random schedules that a stored record could hold, and that a session would then use.
fn schedules(task: &Task, target: &Target, rng: &mut Rng) -> impl Iterator<Item = Schedule> {
    let space = Space::new(task, target);
    let drawn = std::iter::repeat_with(move || match rng.bool() {
        true => random_schedule(task, target, rng),
        false => random_point(&space, rng),
    });
    drawn.filter(|schedule| schedule.is_allowed(task, target.isa))
}

/// Compares the outputs with the interpreter's. Each element's tolerance is relative to the sum of
/// its terms' magnitudes, which `widen` may enlarge.
fn judge(
    task: &Task,
    schedule: &Schedule,
    arguments: &[Tensor],
    target: &Target,
    executor: Executor,
    widen: impl Fn(Vec<f64>) -> Vec<f64>,
) -> Result<(), String> {
    let evaluate = |arguments: &[Tensor]| {
        let outputs = evaluate_all(&task.func, &Vec::from_iter(arguments)).unwrap();
        Vec::from_iter(outputs[0].iter().map(|number| number.as_f64()))
    };
    let magnitudes = arguments.iter().map(|tensor| {
        let Data::F32(values) = tensor.data() else { unreachable!() };
        let values = values.iter().map(|value| value.abs()).collect();
        Tensor::new(tensor.shape().to_vec(), Data::F32(values)).unwrap()
    });
    let (expected, sizes) = (evaluate(arguments), widen(evaluate(&Vec::from_iter(magnitudes))));
    let lowered = lower(task, schedule, target).map_err(|error| format!("{error}\n{schedule}"))?;
    for output in execute(task, &lowered, target, arguments, executor)? {
        for (position, (&wanted, size)) in expected.iter().zip(&sizes).enumerate() {
            let actual = Number::from(output.get(position)).as_f64();
            let is_right = match wanted.is_finite() {
                true => (actual - wanted).abs() <= TOLERANCE * size + FLOOR,
                false => actual == wanted || (actual.is_nan() && wanted.is_nan()),
            };
            if !is_right {
                let func = &task.func;
                return Err(format!(
                    "element {position} is {actual}, not {wanted}\n{func}\n{schedule}"
                ));
            }
        }
    }
    Ok(())
}
