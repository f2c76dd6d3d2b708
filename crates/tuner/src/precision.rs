//! Measures what `bf16` or `tf32` gains and what it costs, beside the same model in `f32`.

use std::time::{Duration, Instant};

use tunesmith_compile::{Model, Options, Precision, Result, Tensors};
use tunesmith_engine::Session;
use tunesmith_ir::Number;

/// The two sessions take turns for this long, and at least twice.
const MEASURING: Duration = Duration::from_millis(300);

/// A sentence for the user. Each session has the best schedules that the database holds for it.
pub fn notice(model: Model, options: &Options) -> Result<String> {
    let mut full = options.clone();
    full.precision = Precision::F32;
    let sessions = [Session::new(model.clone(), &full)?, Session::new(model, options)?];
    let inputs = sessions[0].inputs_of(options)?;
    let (start, mut rounds) = (Instant::now(), 0);
    let (mut least, mut outputs) = ([Duration::MAX; 2], [Tensors::new(), Tensors::new()]);
    while rounds < 2 || start.elapsed() < MEASURING {
        for (at, session) in sessions.iter().enumerate() {
            let call = Instant::now();
            outputs[at] = session.run_to_end(&inputs, options)?;
            least[at] = least[at].min(call.elapsed());
        }
        rounds += 1;
    }
    let (gain, error) = (least[0].div_duration_f64(least[1]), largest_error(&outputs));
    let kind = if options.inputs.is_empty() { "random" } else { "the given" };
    let name = if options.precision == Precision::Tf32 { "tf32" } else { "bf16" };
    Ok(format!(
        "{name} runs at {gain:.2} times the speed of f32, with a relative error of {error:.1e} on {kind} inputs"
    ))
}

/// The largest relative error of an output, in the L2 norm.
fn largest_error([wanted, got]: &[Tensors; 2]) -> f64 {
    let errors = wanted.values().zip(got.values()).map(|(wanted, got)| {
        if wanted.shape() != got.shape() {
            return f64::INFINITY;
        }
        let (mut errors, mut squares) = (0.0, 0.0);
        for position in 0..wanted.shape().iter().product::<i64>() as usize {
            let [a, b] = [wanted, got].map(|it| Number::from(it.0.get(position)).as_f64());
            if a.is_finite() {
                (errors, squares) = (errors + (a - b).powi(2), squares + a * a);
            }
        }
        if errors == 0.0 { 0.0 } else { (errors / squares).sqrt() }
    });
    errors.max_by(f64::total_cmp).unwrap_or(0.0)
}
