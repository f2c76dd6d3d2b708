//! Arithmetic on the bits of one lane, with x86's rules for NaNs and subnormals.

use super::{Result, unknown};

const SIGN: u32 = 1 << 31;
const QUIET: u32 = 1 << 22;

/// The NaN that an invalid operation gives.
const DEFAULT_NAN: u32 = 0xffc0_0000;
const DEFAULT_DOUBLE_NAN: u64 = 0xfff8 << 48;

/// The part of MXCSR that changes results.
#[derive(Clone, Copy)]
pub struct Mode {
    flushes_inputs: bool,
    flushes_results: bool,
}

impl Mode {
    pub fn of(mxcsr: u32) -> Result<Self> {
        if mxcsr & 0x7f80 != 0x1f80 {
            return Err(format!(
                "MXCSR is {mxcsr:#x}: it must mask exceptions and round to nearest"
            ));
        }
        Ok(Self { flushes_inputs: mxcsr & 1 << 6 != 0, flushes_results: mxcsr & 1 << 15 != 0 })
    }

    pub fn input(self, bits: u32) -> f32 {
        f32::from_bits(if self.flushes_inputs { flush(bits) } else { bits })
    }

    /// Applies `operation`. If the result is NaN, it is the first NaN operand made quiet, or else
    /// the default NaN.
    pub fn arithmetic<const N: usize>(
        self,
        operands: [u32; N],
        operation: impl Fn([f32; N]) -> f32,
    ) -> u32 {
        let result = operation(operands.map(|bits| self.input(bits)));
        if result.is_nan() {
            let nan = operands.into_iter().find(|&bits| f32::from_bits(bits).is_nan());
            nan.map_or(DEFAULT_NAN, |bits| bits | QUIET)
        } else {
            self.result(result)
        }
    }

    pub fn result(self, value: f32) -> u32 {
        if self.flushes_results { flush(value.to_bits()) } else { value.to_bits() }
    }

    pub fn double_input(self, bits: u64) -> f64 {
        let value = f64::from_bits(bits);
        if self.flushes_inputs && value.is_subnormal() { 0f64.copysign(value) } else { value }
    }

    pub fn double_result(self, value: f64) -> u64 {
        match value {
            _ if value.is_nan() => DEFAULT_DOUBLE_NAN,
            _ if self.flushes_results && value.is_subnormal() => 0f64.copysign(value).to_bits(),
            _ => value.to_bits(),
        }
    }

    /// `max` and `min` give the second operand unless the first wins, so NaNs and equal zeros give
    /// it.
    pub fn pick(self, a: u32, b: u32, wins: impl Fn(&f32, &f32) -> bool) -> u32 {
        let (a, b) = (self.input(a), self.input(b));
        if wins(&a, &b) { a } else { b }.to_bits()
    }
}

fn flush(bits: u32) -> u32 {
    if f32::from_bits(bits).is_subnormal() { bits & SIGN } else { bits }
}

/// The comparison that an immediate of `vcmpps` or `vcmppd` selects.
pub fn predicate(immediate: u64) -> Result<fn(f64, f64) -> bool> {
    Ok(match immediate {
        0 => |a, b| a == b,
        1 => |a, b| a < b,
        2 => |a, b| a <= b,
        3 => |a, b| a.is_nan() || b.is_nan(),
        7 => |a, b| !a.is_nan() && !b.is_nan(),
        _ => return unknown(),
    })
}

/// Rounds toward zero, to an integer of `bytes` bytes. A value out of range gives the lowest
/// integer.
pub fn to_integer(value: f64, bytes: usize) -> u64 {
    let lowest = i64::MIN >> (64 - 8 * bytes);
    if value.abs() < -(lowest as f64) { value as i64 } else { lowest }.cast_unsigned()
}
