//! Elementary functions of `f32` and `f64`, as straight-line arithmetic with no branch and no call.
//!
//! Each is written once, over [`Real`], for whatever [`Arithmetic`] a back end provides. NaN,
//! infinities, zeros and subnormals give what C's functions give, and none needs subnormals to be
//! kept for its other results. `docs/targets.md` lists their errors.
//!
//! Polynomials are Taylor series, except the listed ones, which are minimax fits.

mod exponential;
mod logarithm;
mod power;
mod real;
mod rounding;
mod saturating;
mod trigonometric;

pub use real::{Arithmetic, Operation, Real};
pub use trigonometric::Wave;

/// What `f64`'s `LN_2` lacks.
const LN_2_REST: f64 = 2.319_046_813_846_299_6e-17;

/// `1 / n!`.
fn inverse_factorial(n: u32) -> f64 {
    1.0 / (1..=u128::from(n)).product::<u128>() as f64
}

fn alternating(n: u32, coefficient: f64) -> f64 {
    if n.is_multiple_of(2) { coefficient } else { -coefficient }
}
