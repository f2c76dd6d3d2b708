//! Tests that sums of `f64` keep their precision under any schedule, and are vectorized by default.

use fastrand::Rng;
use tunesmith_ir::interpret::{Number, evaluate_all};
use tunesmith_ir::loops::{Op, Spread};
use tunesmith_ir::{Data, Target, Task, Tensor, language};
use tunesmith_schedule::{Space, lower, random_schedule};

use crate::execute::{Executor, execute};

pub fn keep_their_digits(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let (rows, depth, columns) = (rng.i64(1..20), rng.i64(2..300), rng.i64(16..50));
    let source = format!(
        "def f(A: f64[{rows}, {depth}], B: const f64[{depth}, {columns}]) -> Y {{
            Y[i, j] = let(it = sum[k](A[i, k] * B[k, j]), it * sigmoid(it))
        }}"
    );
    let task = Task::row_major(language::parse(&source).unwrap());
    let space = Space::new(&task, target);
    let usual = lower(&task, &space.default_schedule(), target).unwrap();
    let loads_vectors =
        |op: &Op| matches!(op, Op::Load(at, _) if at.position.spread == Spread::Stride(1));
    if target.isa.gpu().is_none() && !usual.kernels.last().unwrap().any_op(loads_vectors) {
        return Err(format!("by default it is scalar: {source}"));
    }

    let schedule = match rng.bool() {
        true => random_schedule(&task, target, rng),
        false => crate::random_point(&space, rng),
    };
    // The terms are positive, so each sum has a small relative error.
    let arguments = [[rows, depth], [depth, columns]].map(|shape| {
        let values = (0..shape[0] * shape[1]).map(|_| rng.f64()).collect();
        Tensor::new(shape.into(), Data::F64(values)).unwrap()
    });
    let lowered = lower(&task, &schedule, target).map_err(|error| error.to_string())?;
    let outputs = execute(&task, &lowered, target, &arguments, executor)?;
    let expected = evaluate_all(&task.func, &[&arguments[0], &arguments[1]]).unwrap();
    for (output, expected) in outputs.iter().zip(expected) {
        for (at, wanted) in expected.into_iter().map(Number::as_f64).enumerate() {
            let actual = Number::from(output.get(at)).as_f64();
            if actual.is_nan() || (actual - wanted).abs() > 1e-14 * wanted {
                return Err(format!(
                    "element {at} is {actual}, not {wanted}\n{source}\n{schedule}"
                ));
            }
        }
    }
    Ok(())
}
