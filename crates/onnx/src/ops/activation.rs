//! Activation functions, for their own operators and for those that name one in an attribute.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tunesmith_ir::{DType, Expr};

use super::elementwise::{map, starting_at, zip};
use super::terms::*;
use crate::axes::Axes;
use crate::error::{Result, require};
use crate::op_call::{OpCall, OpOutput};

/// Builds an activation from `x`, the float type of `x`, and the values of up to two attributes.
pub type ActivationFormula = fn(Expr, DType, &[f64]) -> Expr;

#[derive(Clone, Copy)]
pub struct Activation {
    /// Each attribute's name and default.
    pub parameters: &'static [(&'static str, f32)],
    pub formula: ActivationFormula,
}

const fn activation(
    parameters: &'static [(&'static str, f32)],
    formula: ActivationFormula,
) -> Activation {
    Activation { parameters, formula }
}

const ALPHA: &[(&str, f32)] = &[("alpha", 1.0)];
const ALPHA_BETA: &[(&str, f32)] = &[("alpha", 1.0), ("beta", 1.0)];

pub const AFFINE: Activation =
    activation(&[("alpha", 1.0), ("beta", 0.0)], |x, _, p| scaled(x, p[0]) + float(p[1]));
pub const CELU: Activation =
    activation(ALPHA, |x, t, p| if_negative(x, |x| scaled(expm1(x / float(p[0]), t), p[0])));
pub const ELU: Activation = activation(ALPHA, |x, t, p| elu(x, t, p[0]));
pub const EXPM1: Activation = activation(&[], |x, t, _| expm1(x, t));
pub const HARD_SIGMOID: Activation =
    activation(&[("alpha", 0.2), ("beta", 0.5)], |x, _, p| hard_sigmoid(x, p[0], p[1]));
pub const LEAKY_RELU: Activation =
    activation(&[("alpha", 0.01)], |x, _, p| if_negative(x, |x| scaled(x, p[0])));
pub const LOG1P: Activation = activation(&[], |x, t, _| log1p(x, t));
pub const PARAMETRIC_SOFTPLUS: Activation =
    activation(ALPHA_BETA, |x, t, p| scaled(softplus(scaled(x, p[1]), t), p[0]));
pub const SCALE: Activation = activation(&[("scale", 1.0)], |x, _, p| scaled(x, p[0]));
pub const SCALED_TANH: Activation =
    activation(ALPHA_BETA, |x, _, p| scaled(tanh(scaled(x, p[1])), p[0]));
pub const SELU: Activation =
    activation(&[("alpha", 1.673_263_2), ("gamma", 1.050_701)], |x, t, p| {
        scaled(elu(x, t, p[0]), p[1])
    });
pub const SOFTPLUS: Activation = activation(&[], |x, t, _| softplus(x, t));
pub const SWISH: Activation = activation(ALPHA, |x, _, p| swish(x, p[0]));
pub const THRESHOLDED_RELU: Activation =
    activation(ALPHA, |x, _, p| select(lt(float(p[0]), x.clone()), x, float(0.0)));

/// The activations that a recurrent layer can name. Names match regardless of case.
pub const BY_NAME: [(&str, Activation); 11] = [
    ("Affine", AFFINE),
    ("Elu", ELU),
    ("HardSigmoid", HARD_SIGMOID),
    ("LeakyRelu", LEAKY_RELU),
    ("Relu", activation(&[], |x, _, _| max(x, float(0.0)))),
    ("ScaledTanh", SCALED_TANH),
    ("Sigmoid", activation(&[], |x, _, _| sigmoid(x))),
    ("Softplus", SOFTPLUS),
    ("Softsign", activation(&[], |x, _, _| softsign(x))),
    ("Tanh", activation(&[], |x, _, _| tanh(x))),
    ("ThresholdedRelu", THRESHOLDED_RELU),
];

impl Activation {
    pub fn define(self, call: &mut OpCall) -> Result<OpOutput> {
        let values = self.parameters.iter().map(|&(name, default)| call.float_or(name, default));
        let values = values.collect::<Result<Vec<_>>>()?;
        let dtype = call.input(0, "X")?.dtype;
        map(call, |x| (self.formula)(x, dtype, &values))
    }
}

fn if_negative(x: Expr, formula: impl FnOnce(Expr) -> Expr) -> Expr {
    select(lt(x.clone(), float(0.0)), formula(x.clone()), x)
}

fn elu(x: Expr, dtype: DType, alpha: f64) -> Expr {
    if_negative(x, |x| scaled(expm1(x, dtype), alpha))
}

fn hard_sigmoid(x: Expr, alpha: f64, beta: f64) -> Expr {
    clamp(scaled(x, alpha) + float(beta), float(0.0), float(1.0))
}

pub fn hard_swish(x: Expr) -> Expr {
    x.clone() * hard_sigmoid(x, 1.0 / 6.0, 0.5)
}

pub fn swish(x: Expr, alpha: f64) -> Expr {
    x.clone() * sigmoid(scaled(x, alpha))
}

/// `exp(x) - 1`. Near zero, where the subtraction would cancel, it uses the Taylor series.
fn expm1(x: Expr, dtype: DType) -> Expr {
    let terms = if dtype == DType::F64 { 10 } else { 5 };
    let tail = |tail: Expr, n: i32| float(1.0) + scaled(x.clone(), f64::from(n).recip()) * tail;
    let series = x.clone() * (2..=terms).rev().fold(float(1.0), tail);
    select(lt(abs(x.clone()), float(0.1)), series, exp(x) - float(1.0))
}

/// `log(1 + x)`, corrected for the rounding of that sum.
pub fn log1p(x: Expr, dtype: DType) -> Expr {
    let tiny = if dtype == DType::F64 { 4e-16 } else { 2e-7 };
    let sum = x.clone() + float(1.0);
    let near = log(sum.clone()) * (x.clone() / (sum.clone() - float(1.0)));
    let near = select(lt(abs(x.clone()), float(tiny)), x.clone(), near);
    select(lt(x, float(1.0)), near, log(sum))
}

fn softplus(x: Expr, dtype: DType) -> Expr {
    max(x.clone(), float(0.0)) + log1p(exp(neg(abs(x))), dtype)
}

pub fn softsign(x: Expr) -> Expr {
    x.clone() / (abs(x) + float(1.0))
}

/// `x * tanh(softplus(x))`, with one exponential.
pub fn mish(x: Expr) -> Expr {
    let growth = exp(min(x.clone(), float(20.0)));
    let excess = growth.clone() * (growth + float(2.0));
    x * (excess.clone() / (excess + float(2.0)))
}

fn gelu_formula(call: &mut OpCall) -> Result<impl Fn(Expr) -> Expr + use<>> {
    let approximate = call.choice("approximate", &[("none", false), ("tanh", true)])?;
    Ok(move |x: Expr| {
        if !approximate {
            return scaled(x.clone(), 0.5) * (erf(scaled(x, FRAC_1_SQRT_2)) + float(1.0));
        }
        // (1 + tanh(u)) / 2 is sigmoid(2u).
        let slope = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        let factor = scaled(square(x.clone()), slope * 0.044_715) + float(slope);
        x.clone() * sigmoid(x * factor)
    })
}

pub fn gelu(call: &mut OpCall) -> Result<OpOutput> {
    let formula = gelu_formula(call)?;
    map(call, formula)
}

fn gated(call: &mut OpCall, gate: impl FnOnce(Expr) -> Expr) -> Result<OpOutput> {
    let (a, b) = (&call.input(0, "A")?.shape, &call.input(1, "B")?.shape);
    require!(
        call.witness.same_shape(a, b),
        "A and B have shapes {a:?} and {b:?}, but must have the same"
    );
    zip(call, |a, b| gate(a) * b)
}

pub fn ge_glu(call: &mut OpCall) -> Result<OpOutput> {
    let formula = gelu_formula(call)?;
    gated(call, formula)
}

pub fn swi_glu(call: &mut OpCall) -> Result<OpOutput> {
    let alpha = call.float_or("alpha", 1.0)?;
    gated(call, |x| swish(x, alpha))
}

pub fn relu(call: &mut OpCall) -> Result<OpOutput> {
    let zero = literal(call.input(0, "X")?.dtype, 0);
    map(call, |x| max(x, zero))
}

/// Before opset 7, a vector of slopes has one slope for each channel.
pub fn parametric_relu(call: &mut OpCall) -> Result<OpOutput> {
    let (x, slopes) = (call.operand(0, "A")?, call.input(1, "B")?);
    let formula = |value: Expr, slope: Expr| {
        select(lt(value.clone(), literal(x.dtype, 0)), value.clone() * slope, value)
    };
    let witness = call.witness;
    if call.opset < 7 && x.shape.get(1..2).is_some_and(|own| witness.same_shape(own, &slopes.shape))
    {
        let axes = Axes::new(x.shape);
        let slope = starting_at(witness, call.typed(1, "B", x.dtype)?, 1, &axes)?;
        return call.result(axes, formula(x.here(), slope));
    }
    zip(call, formula)
}

pub fn shrink(call: &mut OpCall) -> Result<OpOutput> {
    let (bias, limit) = (call.float_or("bias", 0.0)?, call.float_or("lambd", 0.5)?);
    let input = call.input(0, "X")?;
    let (dtype, real) = (input.dtype, float_for(input.element));
    map(call, |x| {
        let wide = convert(dtype, real, x.clone());
        // Shift an integer by a whole number in its own type, so that it stays exact.
        let moved = |by: f64| match dtype.is_float() || by.fract() == 0.0 {
            true => x.clone() + Expr::number(dtype, by),
            false => cast(dtype, wide.clone() + float(by)),
        };
        let high = select(lt(float(limit), wide.clone()), moved(-bias), literal(dtype, 0));
        wrapped(select(lt(wide.clone(), float(-limit)), moved(bias), high), input.element)
    })
}
