//! Random tensors, which speech synthesis adds to its signals.

use std::f64::consts::TAU;
use std::sync::{Mutex, PoisonError};

use fastrand::Rng;
use tunesmith_ir::Data;

use super::dense;
use crate::call::{Call, Outcome};
use crate::element::Element;
use crate::error::{Result, refuse, require};

pub fn normal(call: &mut Call) -> Result<Outcome> {
    let (mean, scale) = (call.float("mean")?.unwrap_or(0.0), call.float("scale")?.unwrap_or(1.0));
    draw(call, move |rng| {
        // Box and Muller's transform.
        let radius = (-2.0 * (1.0 - rng.f64()).ln()).sqrt();
        mean + scale * (radius * (TAU * rng.f64()).cos()) as f32
    })
}

pub fn uniform(call: &mut Call) -> Result<Outcome> {
    let (low, high) = (call.float("low")?.unwrap_or(0.0), call.float("high")?.unwrap_or(1.0));
    draw(call, move |rng| low + (high - low) * rng.f32())
}

fn draw(call: &mut Call, one: impl Fn(&mut Rng) -> f32 + Send + Sync + 'static) -> Result<Outcome> {
    let (shape, usual) = if call.node.op_type.ends_with("Like") {
        call.input(0, "input").map(|input| (input.shape.clone(), input.element))?
    } else {
        let Some(shape) = call.ints("shape")? else { refuse!("attribute `shape` is missing") };
        (shape.to_vec(), Element::Float)
    };
    let element = call.element("dtype")?.unwrap_or(usual);
    require!(element.carrier() == Element::Float.carrier(), "it cannot draw {}", element.name());
    call.declare(0, element);
    let seeded = call.float("seed")?.map(|seed| Rng::with_seed(seed.to_bits().into()));
    let state = Mutex::new(seeded.unwrap_or_default());
    Ok(Outcome::Routine(Box::new(move |_| {
        let mut rng = state.lock().unwrap_or_else(PoisonError::into_inner);
        let mut values = dense::filled(&shape, 0.0)?;
        values.fill_with(|| one(&mut rng));
        Ok(vec![dense::tensor(&shape, Data::F32(values))?])
    })))
}
