//! Checking that a schedule computes its task: in full against the default schedule, and at
//! sampled points and corners against the interpreter.

use fastrand::Rng;
use tunesmith_compile::{Error, Program, Result, random};
use tunesmith_ir::interpret::{self, Number};
use tunesmith_ir::{
    BinaryOp, DType, Data, Expr, Func, Layout, Numerics, ReduceOp, Scalar, Shape, Stage, Task,
    Tensor, TensorId, UnaryOp,
};
use tunesmith_runtime::{Guard, Memory, Pool};

/// The largest relative error, in the L2 norm, for a task with any f32 arithmetic, and for the
/// rest.
const F32_TOLERANCE: f64 = 1e-5;
const F64_TOLERANCE: f64 = 1e-12;

/// For a task that rounds floats to a narrow type, where the last bit of one may decide a whole
/// step: against the default schedule, and against the interpreter, which computes in `f64`.
const QUANTIZED_TOLERANCES: [f64; 2] = [1e-3, 2e-2];

/// The interpreter computes this many random points of each output, and up to this many corners.
const SAMPLES: usize = 16;

/// A point is left out if the interpreter would make more steps of a recurrence for it than this.
const MAX_STEPS: usize = 1 << 13;

/// `f32` holds every whole number up to this.
const EXACT_INTEGERS: f64 = (1 << f32::MANTISSA_DIGITS) as f64;

/// What the float arguments are drawn from.
#[derive(Clone, Copy, PartialEq)]
enum Floats {
    /// Whole numbers up to this size, on which no operation of the task rounds.
    Whole(i32),
    /// Small multiples of 1/32: sums of their products are still exact, and saturate nothing.
    Fractions,
    /// Multiples of 1/32 near one, for tasks that take logarithms, roots or long products.
    NearOne,
}

impl Floats {
    fn draw(self, rng: &mut Rng) -> f32 {
        match self {
            Self::Whole(largest) => rng.i32(-largest..=largest) as f32,
            Self::Fractions => rng.i32(-16..=16) as f32 / 32.0,
            Self::NearOne => rng.i32(28..=36) as f32 / 32.0,
        }
    }
}

/// What one of the task's outputs should be.
struct Expected {
    /// The whole output, as the default schedule computes it.
    all: Tensor,
    /// Row-major positions, and what the interpreter computes there.
    samples: Vec<(usize, f64)>,
}

pub struct Checker {
    /// The random arguments, stored in the task's layouts.
    arguments: Vec<Memory>,
    outputs: Vec<Expected>,
    /// Whether no operation rounds on these arguments, so that exact schedules must match exactly.
    exact: bool,
    tolerance: f64,
    is_quantized: bool,
}

impl Checker {
    /// Fails if the default schedule itself disagrees with the interpreter.
    pub fn new(task: &Task, default: &Program, pool: &Pool) -> Result<Self> {
        let func = &task.func;
        // The widest range reveals the most faults: the maximum of many small numbers is always the
        // same.
        let whole = [1024, 128, 16, 4, 1].into_iter().find(|&largest| never_rounds(func, largest));
        let is_narrow = |&id: &TensorId| func.tensor(id).dtype.is_narrow();
        let may_round = func.numerics == Numerics::Tf32;
        let whole = whole.filter(|_| !may_round && !func.outputs.iter().any(is_narrow));
        let mut floats = whole.map_or(Floats::Fractions, Floats::Whole);
        let (limits, mut rng) = (random::index_limits(func, &[]), Rng::with_seed(0));
        let any = |test: &dyn Fn(&Expr) -> bool| func.stages.iter().any(|it| it.body.any(&test));
        let has_f32 = any(&|node| node.dtype(&func.tensors) == DType::F32);
        let is_quantized = has_f32
            && (may_round || any(&|node| matches!(node, Expr::Cast(to, _) if to.is_narrow())));
        let (plain, arguments, results) = loop {
            let (mut plain, mut arguments) = (Vec::new(), Vec::new());
            for id in func.arguments() {
                let (dtype, shape) = (func.tensor(id).dtype, &func.tensor(id).shape);
                let tensor =
                    match dtype.range().filter(|_| dtype.is_narrow() && limits[id.0].is_none()) {
                        // Sums over the whole range would saturate every quantized output.
                        Some(range) if has_f32 => {
                            small_integers(dtype, shape.typical(), range.lo, &mut rng)
                        }
                        _ => random::tensor(
                            dtype,
                            &shape.typical(),
                            limits[id.0],
                            |rng| floats.draw(rng),
                            &mut rng,
                        )?,
                    };
                arguments.push(lay_out(&tensor, &task.layouts[id.0])?);
                plain.push(tensor);
            }
            let results = run(task, default, pool, &arguments)?;
            if floats != Floats::Fractions || results.iter().all(is_informative) {
                break (plain, arguments, results);
            }
            floats = Floats::NearOne;
        };
        let plain: Vec<_> = plain.iter().collect();
        let outputs = results.into_iter().enumerate().map(|(output, all)| {
            let positions = sample_positions(all.shape(), &mut rng);
            let values = interpret::evaluate_within(func, &plain, (output, &positions), MAX_STEPS);
            let samples = positions.into_iter().zip(values.map_err(Error::failed)?);
            let samples = samples.filter_map(|(at, value)| Some((at, value?.as_f64())));
            Ok(Expected { all, samples: samples.collect() })
        });

        let tolerance = if has_f32 { F32_TOLERANCE } else { F64_TOLERANCE };
        let checker = Self {
            arguments,
            outputs: outputs.collect::<Result<_>>()?,
            exact: whole.is_some(),
            tolerance,
            is_quantized,
        };
        let results = checker.outputs.iter().map(|output| &output.all);
        checker.compare_all(results, true).map_err(|error| error.within("the default schedule"))?;
        Ok(checker)
    }

    pub fn check(&self, task: &Task, program: &Program, pool: &Pool) -> Result<()> {
        let results = run(task, program, pool, &self.arguments)?;
        self.compare_all(results.iter(), program.schedule.is_exact())
    }

    fn compare_all<'a>(
        &self,
        results: impl Iterator<Item = &'a Tensor>,
        exact_schedule: bool,
    ) -> Result<()> {
        for (number, (result, Expected { all, samples })) in results.zip(&self.outputs).enumerate()
        {
            let is_whole = !result.dtype().is_float() && !self.is_quantized;
            let [to_default, to_interpreter] = match () {
                () if self.exact && exact_schedule || is_whole => [0.0; 2],
                () if self.is_quantized => QUANTIZED_TOLERANCES,
                () => [self.tolerance; 2],
            };
            let everywhere = values(all).enumerate();
            let fault = |source, why| {
                Error::failed(format!("output {number} differs from {source}: {why}"))
            };
            let mean_square = compare(result, everywhere, to_default, 0.0)
                .map_err(|why| fault("the default's", why))?;
            // The samples may happen to be small, so errors count against the whole output's size.
            compare(result, samples.iter().copied(), to_interpreter, mean_square)
                .map_err(|why| fault("the interpreter's", why))?;
        }
        Ok(())
    }
}

fn small_integers(dtype: DType, shape: Vec<i64>, least: i64, rng: &mut Rng) -> Tensor {
    let range = least.max(1 - random::SMALL)..random::SMALL;
    let numbers = (0..shape.iter().product()).map(|_: i64| Number::I64(rng.i64(range.clone())));
    Tensor::new(shape, Data::collect(dtype, numbers)).expect("it has this many elements")
}

/// Compares `result` at some positions. The error is relative to the mean square of the expected
/// values, or to `floor` if that is larger. Returns the mean square that it used.
fn compare(
    result: &Tensor,
    expected: impl Iterator<Item = (usize, f64)>,
    tolerance: f64,
    floor: f64,
) -> Result<f64, String> {
    let exact = tolerance == 0.0;
    let (mut errors, mut squares, mut count) = (0.0, 0.0, 0.0);
    for (position, wanted) in expected {
        let got = as_f64(result.get(position));
        let is_rounded = !exact && result.dtype() == DType::F32;
        let rounded = if is_rounded { f64::from(wanted as f32) } else { wanted };
        if (exact || !got.is_finite() || !rounded.is_finite())
            && got != rounded
            && !(got.is_nan() && wanted.is_nan())
        {
            return Err(format!("element {position} is {got}, not {wanted}"));
        }
        if got.is_finite() {
            errors += (got - rounded).powi(2);
            squares += wanted.powi(2);
        }
        count += 1.0;
    }
    let squares = f64::max(squares, floor * count);
    if errors > tolerance.powi(2) * squares {
        return Err(format!("the relative error is {:.1e}", (errors / squares).sqrt()));
    }
    Ok(squares / count)
}

fn as_f64(scalar: Scalar) -> f64 {
    match scalar {
        Scalar::F32(value) => value.into(),
        Scalar::F64(value) => value,
        Scalar::I32(value) => value.into(),
        Scalar::I64(value) => value as f64,
        Scalar::Bool(value) => value.into(),
    }
}

fn values(tensor: &Tensor) -> impl Iterator<Item = f64> {
    let count = tensor.shape().iter().product::<i64>() as usize;
    (0..count).map(|position| as_f64(tensor.get(position)))
}

/// Whether a fair part of an output is neither zero nor NaN nor infinite, and so would show a
/// fault.
fn is_informative(tensor: &Tensor) -> bool {
    let informative = values(tensor).filter(|value| value.is_normal()).count();
    !tensor.dtype().is_float() || 4 * informative as i64 >= tensor.shape().iter().product()
}

fn sample_positions(shape: &[i64], rng: &mut Rng) -> Vec<usize> {
    let count = shape.iter().product::<i64>() as usize;
    let mut positions = vec![0, count - 1];
    for _ in 0..SAMPLES {
        let corner =
            shape.iter().fold(0, |at, extent| at * extent + i64::from(rng.bool()) * (extent - 1));
        positions.extend([corner as usize, rng.usize(..count)]);
    }
    positions.sort_unstable();
    positions.dedup();
    positions
}

/// Memory full of NaN that ends at a page which faults, so that neither a missing write nor a
/// stray access goes unseen.
fn poisoned(bytes: usize) -> Result<Memory> {
    let mut memory = Memory::guarded(bytes, Guard::After).map_err(Error::failed)?;
    memory.as_mut_slice().fill(0xff);
    Ok(memory)
}

/// Packs and runs a program, and returns its outputs in row-major order.
fn run(task: &Task, program: &Program, pool: &Pool, arguments: &[Memory]) -> Result<Vec<Tensor>> {
    let arguments: Vec<_> = arguments.iter().map(Memory::as_slice).collect();
    let outputs = program.run_once(pool, &arguments, poisoned)?;
    let plain = task.func.outputs.iter().zip(outputs).map(|(&id, memory)| {
        let (dtype, shape) = (task.func.tensor(id).dtype, &task.func.tensor(id).shape);
        if task.layouts[id.0].is_row_major() {
            return Tensor::from_bytes(dtype, shape.typical(), memory.as_slice())
                .expect("it has this size");
        }
        let (source, mut bytes) = (memory.as_slice(), Vec::new());
        for position in positions(&task.layouts[id.0], &shape.typical()) {
            bytes.extend_from_slice(&source[position * dtype.bytes()..][..dtype.bytes()]);
        }
        Tensor::from_bytes(dtype, shape.typical(), &bytes).expect("every element was gathered")
    });
    Ok(plain.collect())
}

fn lay_out(tensor: &Tensor, layout: &Layout) -> Result<Memory> {
    let size = tensor.dtype().bytes();
    let mut memory = poisoned(layout.elements(tensor.shape()).typical() as usize * size)?;
    if layout.is_row_major() {
        memory.as_mut_slice().copy_from_slice(tensor.bytes());
    } else {
        for (position, element) in
            positions(layout, tensor.shape()).zip(tensor.bytes().chunks(size))
        {
            memory.as_mut_slice()[position * size..][..size].copy_from_slice(element);
        }
    }
    Ok(memory)
}

/// Where a layout puts each element, in row-major order. A position is a sum over the axes.
fn positions(layout: &Layout, shape: &[i64]) -> impl Iterator<Item = usize> {
    let along = |axis: usize| {
        let mut point = vec![0; shape.len()];
        let step = |subscript| {
            point[axis] = subscript;
            layout.position(shape, &point) as usize
        };
        (0..shape[axis]).map(step).collect::<Vec<_>>()
    };
    let extend = |outer: Vec<usize>, steps: Vec<usize>| {
        outer.iter().flat_map(|start| steps.iter().map(move |step| start + step)).collect()
    };
    (0..shape.len()).map(along).fold(vec![0], extend).into_iter()
}

/// Whether every value stays a whole number that `f32` holds, in any order of evaluation, when the
/// float arguments are whole numbers up to `largest`.
fn never_rounds(func: &Func, largest: i32) -> bool {
    let limits = func.tensors.iter().zip(random::index_limits(func, &[]));
    let bounds = limits.map(|(tensor, limit)| match tensor.dtype {
        dtype if dtype.is_float() => largest.into(),
        _ => limit.unwrap_or(random::SMALL) as f64,
    });
    let mut bounds: Vec<f64> = bounds.collect();
    func.stages.iter().all(|stage| {
        exact_bound(&stage.body, stage, &bounds)
            .filter(|_| !stage.is_recurrent())
            .map(|bound| bounds[stage.output.0] = bound)
            .is_some()
    })
}

/// A bound on the size of an expression's finite values, unless it may round.
fn exact_bound(expr: &Expr, stage: &Stage, tensors: &[f64]) -> Option<f64> {
    let of = |expr| exact_bound(expr, stage, tensors);
    let literal = |scalar| match as_f64(scalar) {
        value if value.is_infinite() => Some(0.0),
        value => (value.fract() == 0.0).then_some(value.abs()),
    };
    let bound = match expr {
        Expr::Const(value) => literal(*value)?,
        Expr::Index(index) => {
            let range = index.bounds(&stage.ranges());
            range.lo.unsigned_abs().max(range.hi.unsigned_abs()) as f64
        }
        Expr::Read(read) => tensors[read.tensor.0].max(read.fill.map_or(Some(0.0), literal)?),
        Expr::Binary(BinaryOp::Add | BinaryOp::Sub, a, b) => of(a)? + of(b)?,
        Expr::Binary(BinaryOp::Mul, a, b) => of(a)? * of(b)?,
        Expr::Binary(BinaryOp::Nibble, ..) => 15.0,
        Expr::Cast(to, operand) if to.is_narrow() => {
            of(operand).and(to.range()).map(|range| (range.hi + 1) as f64)?
        }
        Expr::Reduce(ReduceOp::Sum, vars, term) => vars
            .iter()
            .fold(of(term)?, |bound, var| bound * stage.axes[var.0].extent.typical() as f64),
        Expr::Unary(UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Not, operand) => of(operand)?,
        Expr::Unary(..)
        | Expr::Binary(BinaryOp::Div | BinaryOp::Pow | BinaryOp::Atan2, ..)
        | Expr::Reduce(ReduceOp::Prod, ..)
        | Expr::Table(..) => return None,
        // The rest choose among their operands, or give 0 or 1.
        _ => expr.children().try_fold(1.0, |bound: f64, child| Some(bound.max(of(child)?)))?,
    };
    (bound <= EXACT_INTEGERS).then_some(bound)
}

#[cfg(test)]
mod tests {
    use tunesmith_ir::{Caches, Target, language};
    use tunesmith_runtime::Host;
    use tunesmith_schedule::Space;

    use super::*;

    fn task(body: &str) -> Task {
        let text =
            format!("def f(A: f32[9, 301], B: const f32[301, 11]) -> Y {{ Y[i, j] = {body} }}");
        let mut func = language::parse(&text).unwrap();
        func.normalize();
        Task::row_major(func)
    }

    fn program(task: &Task) -> Program {
        let target = Target {
            isa: Host::detect().isas[0],
            extensions: tunesmith_ir::Extensions::NONE,
            caches: Caches::default(),
            threads: 1,
            cold: true,
        };
        Program::compile(task, Space::plain_schedule(task, &target), &target).unwrap()
    }

    #[test]
    fn the_code_of_a_slightly_different_formula_is_caught() {
        let pool = Pool::new(1).unwrap();
        for (right, wrong) in [
            ("sum[k](A[i, k] * B[k, j])", "sum[k < 300](A[i, k] * B[k, j])"),
            (
                "sum[k](A[i, k] * B[k, j])",
                "sum[k](A[i, k] * B[k, j]) + select(9*j + i == 50, 1.0, 0.0)",
            ),
            ("max[k](A[i, k] + B[k, j])", "max[k < 280](A[i, k] + B[k, j])"),
            ("tanh(sum[k](A[i, k] * B[k, j]))", "tanh(sum[k](A[i, k] * B[k, j])) * 1.0001"),
            ("sum[k](log(A[i, k]) * B[k, j])", "sum[k < 300](log(A[i, k]) * B[k, j])"),
        ] {
            let (right, wrong) = (task(right), program(&task(wrong)));
            let checker = Checker::new(&right, &program(&right), &pool).unwrap();
            checker.check(&right, &program(&right), &pool).unwrap();
            let error = checker.check(&right, &wrong, &pool).unwrap_err().to_string();
            assert!(error.contains("differs from the default's"), "{error}");
        }
    }

    #[test]
    fn f64_is_held_to_its_own_precision() {
        let (pool, body) = (Pool::new(1).unwrap(), "tanh(sum[k](A[i, k] * B[k, j]))");
        let wide = |body: &str| {
            let text =
                format!("def f(A: f64[9, 301], B: const f64[301, 11]) -> Y {{ Y[i, j] = {body} }}");
            let mut func = language::parse(&text).unwrap();
            func.normalize();
            Task::row_major(func)
        };
        let (right, rounded) = (wide(body), wide(&format!("f64(f32({body}))")));
        let checker = Checker::new(&right, &program(&right), &pool).unwrap();
        checker.check(&right, &program(&right), &pool).unwrap();
        assert!(checker.check(&right, &program(&rounded), &pool).is_err());
        Checker::new(&rounded, &program(&rounded), &pool).unwrap();
    }

    #[test]
    fn a_wrong_default_is_caught_by_the_interpreter() {
        let (right, wrong) = (task("sum[k](A[i, k] * B[k, j])"), task("sum[k](A[i, k] + B[k, j])"));
        let error = Checker::new(&right, &program(&wrong), &Pool::new(1).unwrap()).err().unwrap();
        assert!(error.to_string().contains("differs from the interpreter's"), "{error}");
    }

    #[test]
    fn only_arithmetic_that_cannot_round_counts_as_exact() {
        let product = task("max(sum[k](A[i, k] * B[k, j]), 0)").func;
        assert!(never_rounds(&product, 128) && !never_rounds(&product, 1024));
        assert!(!never_rounds(&task("sum[k](A[i, k] * B[k, j]) * 0.1").func, 1));
    }
}
