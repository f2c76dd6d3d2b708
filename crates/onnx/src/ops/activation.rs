//! Activation functions, for their own operators and for those that name one in an attribute.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tunesmith_ir::DType::F32;
use tunesmith_ir::Expr;

use super::elementwise::{map, zip};
use super::terms::*;
use crate::call::{Call, Outcome};
use crate::error::{Result, require};

/// A function of `x` and of up to two attributes.
#[derive(Clone, Copy)]
pub struct Activation {
    /// Each attribute's name and default.
    pub parameters: &'static [(&'static str, f32)],
    pub formula: fn(Expr, &[f32]) -> Expr,
}

const fn activation(
    parameters: &'static [(&'static str, f32)],
    formula: fn(Expr, &[f32]) -> Expr,
) -> Activation {
    Activation { parameters, formula }
}

const ALPHA: &[(&str, f32)] = &[("alpha", 1.0)];

pub const CELU: Activation =
    activation(ALPHA, |x, p| if_negative(x, |x| scaled(expm1(x / float(p[0])), p[0])));
pub const ELU: Activation = activation(ALPHA, |x, p| elu(x, p[0]));
pub const HARD_SIGMOID: Activation =
    activation(&[("alpha", 0.2), ("beta", 0.5)], |x, p| hard_sigmoid(x, p[0], p[1]));
pub const LEAKY_RELU: Activation =
    activation(&[("alpha", 0.01)], |x, p| if_negative(x, |x| scaled(x, p[0])));
pub const SELU: Activation =
    activation(&[("alpha", 1.673_263_2), ("gamma", 1.050_701)], |x, p| scaled(elu(x, p[0]), p[1]));
pub const SWISH: Activation = activation(ALPHA, |x, p| swish(x, p[0]));
pub const THRESHOLDED_RELU: Activation =
    activation(ALPHA, |x, p| select(lt(float(p[0]), x.clone()), x, float(0.0)));

/// Those that recurrent layers can name, in any case.
pub const BY_NAME: [(&str, Activation); 11] = [
    ("Affine", activation(&[("alpha", 1.0), ("beta", 0.0)], |x, p| scaled(x, p[0]) + float(p[1]))),
    ("Elu", ELU),
    ("HardSigmoid", HARD_SIGMOID),
    ("LeakyRelu", LEAKY_RELU),
    ("Relu", activation(&[], |x, _| max(x, float(0.0)))),
    ("ScaledTanh", activation(&[("alpha", 1.0), ("beta", 1.0)], scaled_tanh)),
    ("Sigmoid", activation(&[], |x, _| sigmoid(x))),
    ("Softplus", activation(&[], |x, _| softplus(x))),
    ("Softsign", activation(&[], |x, _| softsign(x))),
    ("Tanh", activation(&[], |x, _| tanh(x))),
    ("ThresholdedRelu", THRESHOLDED_RELU),
];

impl Activation {
    pub fn define(self, call: &mut Call) -> Result<Outcome> {
        let values = self.parameters.iter().map(|&(name, default)| call.float_or(name, default));
        let values = values.collect::<Result<Vec<_>>>()?;
        map(call, |x| (self.formula)(x, &values))
    }
}

fn if_negative(x: Expr, formula: impl FnOnce(Expr) -> Expr) -> Expr {
    select(lt(x.clone(), float(0.0)), formula(x.clone()), x)
}

fn elu(x: Expr, alpha: f32) -> Expr {
    if_negative(x, |x| scaled(expm1(x), alpha))
}

fn scaled_tanh(x: Expr, parameters: &[f32]) -> Expr {
    scaled(tanh(scaled(x, parameters[1])), parameters[0])
}

fn hard_sigmoid(x: Expr, alpha: f32, beta: f32) -> Expr {
    clamp(scaled(x, alpha) + float(beta), float(0.0), float(1.0))
}

pub fn hard_swish(x: Expr) -> Expr {
    x.clone() * hard_sigmoid(x, 1.0 / 6.0, 0.5)
}

pub fn swish(x: Expr, alpha: f32) -> Expr {
    x.clone() * sigmoid(scaled(x, alpha))
}

/// `exp(x) - 1`, by its series where that would cancel.
pub fn expm1(x: Expr) -> Expr {
    let tail = |tail: Expr, n: f32| float(1.0) + scaled(x.clone(), n.recip()) * tail;
    let series = x.clone() * [4.0, 3.0, 2.0].into_iter().fold(tail(float(1.0), 5.0), tail);
    select(lt(abs(x.clone()), float(0.1)), series, exp(x) - float(1.0))
}

/// `log(1 + x)`, corrected for the rounding of that sum.
pub fn log1p(x: Expr) -> Expr {
    let sum = x.clone() + float(1.0);
    let near = log(sum.clone()) * (x.clone() / (sum.clone() - float(1.0)));
    let near = select(lt(abs(x.clone()), float(2e-7)), x.clone(), near);
    select(lt(x, float(1.0)), near, log(sum))
}

pub fn softplus(x: Expr) -> Expr {
    max(x.clone(), float(0.0)) + log1p(exp(neg(abs(x))))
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

fn gelu_formula(call: &mut Call) -> Result<impl Fn(Expr) -> Expr + use<>> {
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

pub fn gelu(call: &mut Call) -> Result<Outcome> {
    let formula = gelu_formula(call)?;
    map(call, formula)
}

fn gated(call: &mut Call, gate: impl FnOnce(Expr) -> Expr) -> Result<Outcome> {
    let (a, b) = (&call.input(0, "A")?.shape, &call.input(1, "B")?.shape);
    require!(a == b, "A and B have shapes {a:?} and {b:?}, but must have the same");
    zip(call, |a, b| gate(a) * b)
}

pub fn ge_glu(call: &mut Call) -> Result<Outcome> {
    let formula = gelu_formula(call)?;
    gated(call, formula)
}

pub fn swi_glu(call: &mut Call) -> Result<Outcome> {
    let alpha = call.float_or("alpha", 1.0)?;
    gated(call, |x| swish(x, alpha))
}

pub fn relu(call: &mut Call) -> Result<Outcome> {
    let zero = whole(call.input(0, "X")?.dtype, 0);
    map(call, |x| max(x, zero))
}

pub fn parametric_relu(call: &mut Call) -> Result<Outcome> {
    let zero = whole(call.input(0, "X")?.dtype, 0);
    zip(call, |x, slope| select(lt(x.clone(), zero), x.clone() * slope, x))
}

pub fn shrink(call: &mut Call) -> Result<Outcome> {
    let (bias, limit) = (call.float_or("bias", 0.0)?, call.float_or("lambd", 0.5)?);
    let input = call.input(0, "X")?;
    map(call, |x| {
        let x = convert(input.dtype, F32, x);
        let high = select(lt(float(limit), x.clone()), x.clone() - float(bias), float(0.0));
        let y = select(lt(x.clone(), float(-limit)), x + float(bias), high);
        wrapped(convert(F32, input.dtype, y), input.element)
    })
}
