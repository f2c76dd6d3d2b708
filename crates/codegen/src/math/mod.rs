//! Elementary functions of `f32` and `f64`, as straight-line arithmetic with no branch and no call.
//!
//! Each is written once, over [`Real`], for whatever [`Arithmetic`] a back end provides. NaN,
//! infinities, zeros and subnormals give what C's functions give. Flushing subnormals changes no
//! result for other values. `docs/targets.md` lists their errors.
//!
//! Polynomials are Taylor series, except those with listed coefficients, which are minimax fits.

mod exponential;
mod logarithm;
mod power;
mod real;
mod rounding;
mod saturating;
mod trigonometric;

pub use real::{Arithmetic, Real, RealOp};
pub use trigonometric::TrigFunction;

/// The rounding error of the `f64` constant: `ln 2 - LN_2`.
const LN_2_REST: f64 = 2.319_046_813_846_299_6e-17;

/// `1 / n!`.
fn inverse_factorial(n: u32) -> f64 {
    1.0 / (1..=u128::from(n)).product::<u128>() as f64
}

fn alternating(n: u32, coefficient: f64) -> f64 {
    if n.is_multiple_of(2) { coefficient } else { -coefficient }
}
