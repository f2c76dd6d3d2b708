//! Generates random `.te` sources, and arguments for them.
//!
//! A formula's result does not depend on the order of evaluation, apart from rounding. An *exact*
//! value is a whole number that `f32` holds exactly, and any operation may use it. A *smooth* value
//! has been rounded, so it is used only by continuous operations that cannot cancel.

mod expressions;
mod reads;
mod statements;
mod value;

use fastrand::Rng;
use tunesmith_ir::{DType, Data, Expr, Func, Role, Shape, Tensor, TensorId};
use value::{DeclaredTensor, NamedAxis};

const ITERATIONS: i64 = 40_000;
/// The largest magnitude of an argument's elements and of literals.
const SMALL: i64 = 3;
/// The largest magnitude of any value; well inside the whole numbers that `f32` holds.
const LARGE: i64 = 1 << 22;
const EXTENTS: [i64; 20] = [1, 1, 2, 3, 3, 4, 5, 6, 7, 8, 8, 9, 13, 16, 16, 17, 24, 31, 32, 48];
const NUMBERS: [DType; 4] = [DType::F32, DType::F64, DType::I32, DType::I64];
const INTEGERS: [DType; 2] = [DType::I32, DType::I64];

/// Generates a valid source with no named dimensions.
pub fn random_formula(rng: &mut Rng) -> String {
    generate(rng, false)
}

/// Like [`random_formula`], but most tensors are stored in narrow types.
pub fn random_narrow_formula(rng: &mut Rng) -> String {
    generate(rng, true)
}

fn generate(rng: &mut Rng, is_narrow: bool) -> String {
    let stages = [1, 1, 1, 2, 2, 3, 4][rng.usize(..7)];
    let mut generator = Generator {
        float: if rng.u8(..5) == 0 { DType::F64 } else { DType::F32 },
        is_narrow,
        rng,
        budget: ITERATIONS / stages,
        parameters: Vec::new(),
        arrays: Vec::new(),
        scope: Vec::new(),
    };
    let statements: Vec<String> =
        (0..stages).map(|n| generator.statement(format!("T{n}"))).collect();
    let is_read = |n: &i64| statements.concat().matches(&format!("T{n}[")).count() > 1;
    let outputs =
        (0..stages).filter(|n| !is_read(n) || generator.one_in(5)).map(|n| format!("T{n}"));
    let outputs = outputs.collect::<Vec<_>>().join(", ");
    format!(
        "def f({}) -> {outputs} {{\n{}}}\n",
        generator.parameters.join(", "),
        statements.concat()
    )
}

/// Generates small whole numbers, in range where they are lookup indices. Now and then an input
/// gets a NaN.
pub fn random_arguments(func: &Func, rng: &mut Rng) -> Vec<Tensor> {
    let mut argument = |id: TensorId| {
        let tensor = func.tensor(id);
        let least = if tensor.dtype.is_narrow() && !tensor.dtype.is_signed() { 0 } else { -SMALL };
        let range = lookup_extent(func, id).map_or(least..SMALL + 1, |extent| 0..extent);
        let range =
            range.start..tensor.dtype.range().map_or(range.end, |all| range.end.min(all.hi + 1));
        let values: Vec<i64> =
            (0..tensor.elements().typical()).map(|_| rng.i64(range.clone())).collect();
        let data = match tensor.dtype {
            DType::F32 | DType::F64 => {
                let mut floats: Vec<f32> = values.iter().map(|&value| value as f32).collect();
                if tensor.role == Role::Input && rng.u8(..16) == 0 {
                    floats[rng.usize(..values.len())] = f32::NAN;
                }
                match tensor.dtype {
                    DType::F32 => Data::F32(floats.into()),
                    _ => Data::F64(floats.into_iter().map(f64::from).collect()),
                }
            }
            DType::I32 => Data::I32(values.iter().map(|&value| value as i32).collect()),
            DType::I64 => Data::I64(values),
            DType::Bool => Data::Bool(values.iter().map(|&value| value > 0).collect()),
            narrow => Data::collect(narrow, values.into_iter().map(tunesmith_ir::Number::I64)),
        };
        Tensor::new(tensor.shape.typical(), data).unwrap()
    };
    func.arguments().map(&mut argument).collect()
}

/// The extent of the shortest axis that the tensor's elements index, if it is used in lookups.
fn lookup_extent(func: &Func, tensor: TensorId) -> Option<i64> {
    let mut extents = Vec::new();
    for stage in &func.stages {
        stage.body.visit(&mut |node| {
            if let Expr::Lookup(var, position, _) = node
                && matches!(&**position, Expr::Read(read) if read.tensor == tensor)
            {
                extents.push(stage.axes[var.0].extent.typical());
            }
        });
    }
    extents.into_iter().min()
}

struct Generator<'a> {
    rng: &'a mut Rng,
    /// The type that most values have.
    float: DType,
    is_narrow: bool,
    /// The most loop iterations that one statement should take.
    budget: i64,
    parameters: Vec<String>,
    arrays: Vec<DeclaredTensor>,
    scope: Vec<NamedAxis>,
}
