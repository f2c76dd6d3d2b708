//! Elementary functions, expanded inline as vector arithmetic.
//!
//! `exp`, `log` and `sigmoid` are within 4 ULP, and `tanh` and `erf` within 10. `pow` adds up to
//! 3 ULP for each unit of `|log(result)|`. NaN, infinities and zeros give what C's functions give.
//! `sin` and `cos` are within `4e-7`, or `|x| · 1e-13` if that is more.

use std::f32::consts::{FRAC_1_PI, FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E, PI};

use crate::machine::{Alu, Instruction, Machine};
use crate::select::{SIGN, Selector, Virtual};

/// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
const PI_LOW: f32 = (std::f64::consts::PI - PI as f64) as f32;

impl<M: Machine> Selector<'_, M> {
    pub fn negate(&mut self, x: Virtual) -> Virtual {
        self.with_bits(Alu::Xor, x, SIGN)
    }

    pub fn magnitude(&mut self, x: Virtual) -> Virtual {
        self.with_bits(Alu::And, x, !SIGN)
    }

    fn with_bits(&mut self, op: Alu, x: Virtual, bits: u32) -> Virtual {
        let constant = self.bits(bits);
        self.alu(op, x, constant)
    }

    /// `x op constant`.
    fn with(&mut self, op: Alu, x: Virtual, constant: f32) -> Virtual {
        self.with_bits(op, x, constant.to_bits())
    }

    /// `constant op x`.
    fn onto(&mut self, op: Alu, constant: f32, x: Virtual) -> Virtual {
        let constant = self.float(constant);
        self.alu(op, constant, x)
    }

    /// `x * factor + addend`.
    fn scale_add(&mut self, x: Virtual, factor: f32, addend: Virtual) -> Virtual {
        let factor = self.float(factor);
        self.mul_add(x, factor, addend)
    }

    fn replace(&mut self, mask: Virtual, constant: f32, otherwise: Virtual) -> Virtual {
        let constant = self.float(constant);
        self.choose(mask, constant, otherwise)
    }

    /// Coefficients from the constant term upward.
    fn polynomial(&mut self, x: Virtual, coefficients: &[f32]) -> Virtual {
        let mut terms = coefficients.iter().rev();
        let highest = self.float(terms.next().copied().unwrap_or_default());
        terms.fold(highest, |sum, &coefficient| {
            let coefficient = self.float(coefficient);
            self.mul_add(sum, x, coefficient)
        })
    }

    /// `x` times a polynomial in `x²`.
    fn odd_polynomial(&mut self, x: Virtual, coefficients: &[f32]) -> Virtual {
        let square = self.alu(Alu::Mul, x, x);
        let even = self.polynomial(square, coefficients);
        self.alu(Alu::Mul, even, x)
    }

    /// An odd function: a series where `|x| < limit`, and elsewhere `far`, its value at `|x|`.
    fn odd_function(&mut self, x: Virtual, limit: f32, series: &[f32], far: Virtual) -> Virtual {
        let sign = self.with_bits(Alu::And, x, SIGN);
        let far = self.alu(Alu::Xor, far, sign);
        let near = self.odd_polynomial(x, series);
        let size = self.magnitude(x);
        let is_near = self.with(Alu::Less, size, limit);
        self.choose(is_near, near, far)
    }

    /// `2ⁿ · exp(r)` with `|r| <= ln 2 / 2`.
    pub fn exp(&mut self, x: Virtual) -> Virtual {
        let x = self.onto(Alu::Max, -104.0, x);
        let x = self.onto(Alu::Min, 89.0, x);
        let scaled = self.with(Alu::Mul, x, LOG2_E);
        let n = self.run(Instruction::Round, &[scaled]);
        let r = self.scale_add(n, -LN_2_HIGH, x);
        let r = self.scale_add(n, -LN_2_LOW, r);
        let factorials = [1.0, 1.0, 2.0, 6.0, 24.0, 120.0, 720.0, 5040.0];
        let series = self.polynomial(r, &factorials.map(f32::recip));
        if self.machine.can_scale() {
            return self.run(Instruction::Scale, &[series, n]);
        }
        // Two factors reach the exponents, at both ends, that one float cannot hold.
        let n = self.run(Instruction::ToInt, &[n]);
        let half = self.run(Instruction::ShiftRight(1), &[n]);
        let rest = self.alu(Alu::IntSub, n, half);
        [half, rest].into_iter().fold(series, |product, exponent| {
            let biased = self.with_bits(Alu::IntAdd, exponent, 127);
            let power = self.run(Instruction::ShiftLeft(23), &[biased]);
            self.alu(Alu::Mul, product, power)
        })
    }

    /// `e · ln 2 + 2 atanh((m - 1) / (m + 1))`, where `x = 2ᵉ · m` and `√½ <= m < √2`.
    pub fn log(&mut self, x: Virtual) -> Virtual {
        let shifted = self.with(Alu::IntSub, x, FRAC_1_SQRT_2);
        let e = self.run(Instruction::ShiftRight(23), &[shifted]);
        let exponent_bits = self.run(Instruction::ShiftLeft(23), &[e]);
        let m = self.alu(Alu::IntSub, x, exponent_bits);
        let (below, above) = (self.with(Alu::Sub, m, 1.0), self.with(Alu::Add, m, 1.0));
        let ratio = self.alu(Alu::Div, below, above);
        let series = self.odd_polynomial(ratio, &[1.0, 3.0, 5.0, 7.0, 9.0].map(|n| 2.0 / n));
        let e = self.run(Instruction::ToFloat, &[e]);
        let result = self.scale_add(e, LN_2, series);

        let is_finite = self.with(Alu::Less, x, f32::INFINITY);
        let result = self.choose(is_finite, result, x);
        let is_zero = self.with(Alu::Equal, x, 0.0);
        let result = self.replace(is_zero, f32::NEG_INFINITY, result);
        let is_negative = self.with(Alu::Less, x, 0.0);
        self.alu(Alu::Or, result, is_negative)
    }

    pub fn sigmoid(&mut self, x: Virtual) -> Virtual {
        let negated = self.negate(x);
        let decay = self.exp(negated);
        let denominator = self.with(Alu::Add, decay, 1.0);
        self.onto(Alu::Div, 1.0, denominator)
    }

    pub fn tanh(&mut self, x: Virtual) -> Virtual {
        let size = self.magnitude(x);
        let exponent = self.with(Alu::Mul, size, -2.0);
        let decay = self.exp(exponent);
        let (below, above) = (self.onto(Alu::Sub, 1.0, decay), self.with(Alu::Add, decay, 1.0));
        let far = self.alu(Alu::Div, below, above);
        self.odd_function(x, 0.3, &[1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0], far)
    }

    /// Away from zero, formula 7.1.26 of Abramowitz and Stegun.
    pub fn erf(&mut self, x: Virtual) -> Virtual {
        let (size, one) = (self.magnitude(x), self.float(1.0));
        let denominator = self.scale_add(size, 0.327_591_1, one);
        let t = self.alu(Alu::Div, one, denominator);
        let factors = [0.0, -0.254_829_6, 0.284_496_72, -1.421_413_8, 1.453_152_1, -1.061_405_4];
        let factor = self.polynomial(t, &factors);
        let square = self.alu(Alu::Mul, x, x);
        let exponent = self.negate(square);
        let bell = self.exp(exponent);
        let far = self.mul_add(factor, bell, one);
        let divisors = [1.0, -3.0, 10.0, -42.0, 216.0, -1320.0, 9360.0, -75600.0, 685_440.0];
        self.odd_function(x, 0.85, &divisors.map(|n| FRAC_2_SQRT_PI / n), far)
    }

    pub fn floor(&mut self, x: Virtual) -> Virtual {
        let nearest = self.run(Instruction::Round, &[x]);
        let is_above = self.alu(Alu::Less, x, nearest);
        let excess = self.with(Alu::And, is_above, 1.0);
        self.alu(Alu::Sub, nearest, excess)
    }

    /// `x - count · period · π`.
    fn less_turns(&mut self, x: Virtual, count: Virtual, period: f32) -> Virtual {
        [PI, PI_LOW].into_iter().fold(x, |rest, part| self.scale_add(count, -period * part, rest))
    }

    /// `sin(x + phase · π)`. Whole turns go first, as a large `x` has too many to count at once.
    pub fn sine(&mut self, x: Virtual, phase: f32) -> Virtual {
        let turns = self.with(Alu::Mul, x, FRAC_1_PI / 2.0);
        let turns = self.run(Instruction::Round, &[turns]);
        let x = self.less_turns(x, turns, 2.0);
        let phase = self.float(phase);
        let halves = self.scale_add(x, FRAC_1_PI, phase);
        let halves = self.run(Instruction::Round, &[halves]);
        let count = self.alu(Alu::Sub, halves, phase);
        let r = self.less_turns(x, count, 1.0);
        let r = self.onto(Alu::Max, -2.0, r);
        let r = self.onto(Alu::Min, 2.0, r);
        let factorials = [1.0, -6.0, 120.0, -5040.0, 362_880.0, -39_916_800.0, 6_227_020_800.0];
        let series = self.odd_polynomial(r, &factorials.map(f32::recip));
        let halves = self.run(Instruction::ToInt, &[halves]);
        let sign = self.run(Instruction::ShiftLeft(31), &[halves]);
        self.alu(Alu::Xor, series, sign)
    }

    pub fn pow(&mut self, base: Virtual, exponent: Virtual) -> Virtual {
        let size = self.magnitude(base);
        let log = self.log(size);
        let product = self.alu(Alu::Mul, log, exponent);
        let result = self.exp(product);
        let is_trivial = [(size, 1.0), (exponent, 0.0)].map(|(x, at)| self.with(Alu::Equal, x, at));
        let is_trivial = self.alu(Alu::Or, is_trivial[0], is_trivial[1]);
        let result = self.replace(is_trivial, 1.0, result);

        // A negative base keeps its sign under an odd exponent, and has no fractional powers.
        let whole = self.run(Instruction::Round, &[exponent]);
        let is_whole = self.alu(Alu::Equal, whole, exponent);
        let integer = self.run(Instruction::ToInt, &[exponent]);
        let odd = self.run(Instruction::ShiftLeft(31), &[integer]);
        let odd = self.alu(Alu::And, odd, is_whole);
        let sign = self.alu(Alu::And, odd, base);
        let result = self.alu(Alu::Xor, result, sign);
        let is_negative = self.with(Alu::Less, base, 0.0);
        let is_finite = self.with(Alu::Less, size, f32::INFINITY);
        let needs_whole = self.alu(Alu::And, is_negative, is_finite);
        let is_fraction = self.not(is_whole);
        let is_undefined = self.alu(Alu::And, needs_whole, is_fraction);
        self.alu(Alu::Or, result, is_undefined)
    }
}
