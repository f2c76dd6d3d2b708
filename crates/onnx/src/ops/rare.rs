//! Routines for the functions of elements that kernels lack.

use tunesmith_ir::{DType, Scalar};

use super::dense::{self, as_integer};
use crate::call::{Call, Outcome};
use crate::element::Element;
use crate::error::{Result, require};

pub fn function(call: &mut Call, formula: fn(f64) -> f64) -> Result<Outcome> {
    call.routine([1, 1], move |inputs| {
        let x = inputs.get(0)?;
        let values = dense::floats(x, "X")?;
        let element = |at: usize| Scalar::F32(formula(values[at].into()) as f32);
        Ok(vec![dense::build(DType::F32, x.shape(), element)?])
    })
}

/// The bits of an element type.
#[derive(Clone, Copy)]
struct Word {
    bits: usize,
    signed: bool,
}

impl Word {
    fn new(element: Element) -> Result<Self> {
        let is_whole = element == Element::Float || element.carrier() != DType::F32;
        require!(is_whole, "the bits of {} are not kept", element.name());
        Ok(Self { bits: element.bits(), signed: element.range().is_none_or(|(low, _)| low < 0) })
    }

    fn of_integers(call: &mut Call) -> Result<Self> {
        call.integers(0, "X")?;
        Self::new(call.input(0, "X")?.element)
    }

    fn wrap(self, value: i64) -> Scalar {
        let (top, spare) = (value << (64 - self.bits), 64 - self.bits);
        Scalar::I64(if self.signed { top >> spare } else { (top as u64 >> spare) as i64 })
    }
}

pub fn bitwise(call: &mut Call, op: fn(i64, i64) -> i64) -> Result<Outcome> {
    let word = Word::of_integers(call)?;
    call.routine([2, 2], move |inputs| {
        dense::zip(inputs, |a, b| word.wrap(op(as_integer(a), as_integer(b))))
    })
}

pub fn bitwise_not(call: &mut Call) -> Result<Outcome> {
    let word = Word::of_integers(call)?;
    call.routine([1, 1], move |inputs| {
        let x = inputs.get(0)?;
        Ok(vec![dense::build(x.dtype(), x.shape(), |at| word.wrap(!as_integer(x.get(at))))?])
    })
}

pub fn bit_shift(call: &mut Call) -> Result<Outcome> {
    // Carriers extend the sign, so a shift beyond a narrow type's width needs no care.
    let left: fn(i64, i64) -> i64 = |x, by| if (0..64).contains(&by) { x << by } else { 0 };
    let right: fn(i64, i64) -> i64 = |x, by| x >> if (0..64).contains(&by) { by } else { 63 };
    require!(call.text("direction")?.is_some(), "attribute `direction` is missing");
    let op = call.choice("direction", &[("LEFT", left), ("RIGHT", right)])?;
    bitwise(call, op)
}

pub fn bit_cast(call: &mut Call) -> Result<Outcome> {
    let (from, to) = (call.input(0, "X")?.element, Element::from_code(call.required_int("to")?)?);
    let target = Word::new(to)?;
    require!(
        Word::new(from)?.bits == target.bits,
        "{} and {} differ in width",
        from.name(),
        to.name()
    );
    call.declare(0, to);
    call.routine([1, 1], move |inputs| {
        let x = inputs.get(0)?;
        let element = |at| match x.get(at).bits() {
            bits if to == Element::Float => Scalar::F32(f32::from_bits(bits as u32)),
            bits => target.wrap(bits.cast_signed()),
        };
        Ok(vec![dense::build(to.carrier(), x.shape(), element)?])
    })
}
