//! Operators that draw random tensors, such as the noise that speech synthesis adds to its signals.

use std::f64::consts::TAU;
use std::sync::{Mutex, PoisonError};

use fastrand::Rng;
use tunesmith_ir::DType;

use super::host;
use crate::element::Element;
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

pub fn normal(call: &mut OpCall) -> Result<OpOutput> {
    let (mean, scale) = (call.float_or("mean", 0.0)?, call.float_or("scale", 1.0)?);
    draw(call, move |rng, _| {
        // Box and Muller's transform.
        let radius = (-2.0 * (1.0 - rng.f64()).ln()).sqrt();
        mean + scale * radius * (TAU * rng.f64()).cos()
    })
}

pub fn uniform(call: &mut OpCall) -> Result<OpOutput> {
    let (low, high) = (call.float_or("low", 0.0)?, call.float_or("high", 1.0)?);
    // Draw in the output's type, since a fraction drawn in a wider one could round up to 1.
    let fraction =
        |rng: &mut Rng, dtype| if dtype == DType::F64 { rng.f64() } else { rng.f32().into() };
    draw(call, move |rng, dtype| low + (high - low) * fraction(rng, dtype))
}

fn draw(
    call: &mut OpCall,
    one: impl Fn(&mut Rng, DType) -> f64 + Send + Sync + 'static,
) -> Result<OpOutput> {
    let (stated, usual) = if call.node.op_type.ends_with("Like") {
        call.input(0, "input").map(|input| (None, input.element))?
    } else {
        let Some(shape) = call.ints("shape")? else { refuse!("attribute `shape` is missing") };
        (Some(shape.to_vec()), Element::Float)
    };
    let element = call.element("dtype")?.unwrap_or(usual);
    require!(element.carrier().is_float(), "it cannot draw {}", element.name());
    call.declare(0, element);
    let seeded = call.float("seed")?.map(|seed| Rng::with_seed(seed.to_bits().into()));
    let state = Mutex::new(seeded.unwrap_or_default());
    Ok(OpOutput::HostRoutine(Box::new(move |inputs| {
        let shape = match &stated {
            Some(shape) => shape,
            None => host::Inputs(inputs).get(0)?.shape(),
        };
        let mut rng = state.lock().unwrap_or_else(PoisonError::into_inner);
        let mut values = host::filled(shape, 0.0)?;
        values.fill_with(|| one(&mut rng, element.carrier()));
        Ok(vec![host::rounded(element.carrier(), shape, values)?])
    })))
}
