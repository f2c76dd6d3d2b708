//! Elementary functions, expanded inline as vector arithmetic.
//!
//! `exp`, `log` and `sigmoid` are within 4 ULP, and `tanh` and `erf` within 10. `pow` adds up to
//! 3 ULP for each unit of `|log(result)|`. NaN, infinities and zeros give what C's functions give.
//! The coefficients of `exp`, `tanh` and `erf` are minimax fits of the relative error.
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

    /// An odd function that levels off at ±1 by `limit`, as a ratio of polynomials in `x²`.
    fn levelling(&mut self, x: Virtual, limit: f32, above: &[f32], below: &[f32]) -> Virtual {
        let x = self.clamp(x, -limit, limit);
        let square = self.alu(Alu::Mul, x, x);
        let (above, below) = (self.polynomial(square, above), self.polynomial(square, below));
        let above = self.alu(Alu::Mul, above, x);
        let ratio = self.alu(Alu::Div, above, below);
        self.clamp(ratio, -1.0, 1.0)
    }

    /// NaN passes through.
    fn clamp(&mut self, x: Virtual, least: f32, greatest: f32) -> Virtual {
        let raised = self.onto(Alu::Max, least, x);
        self.onto(Alu::Min, greatest, raised)
    }

    /// `2ⁿ · exp(r)` with `|r| <= ln 2 / 2`. Results below 2⁻¹²⁵ may be flushed to zero.
    pub fn exp(&mut self, x: Virtual) -> Virtual {
        // Adding this rounds to a whole `n`, and leaves the exponent field of 2ⁿ⁻¹ in the low bits.
        const SHIFTER: f32 = (3 << 22) as f32 + 126.0;
        const SERIES: [f32; 7] =
            [1.0, 1.0, 0.499_999_94, 0.166_665_21, 0.041_668_39, 0.008_368_736, 0.001_381_456];
        let (x, shifter) = (self.clamp(x, -87.4, 89.0), self.float(SHIFTER));
        let shifted = self.scale_add(x, LOG2_E, shifter);
        let n = self.with(Alu::Sub, shifted, SHIFTER);
        let r = self.scale_add(n, -LN_2_HIGH, x);
        let r = self.scale_add(n, -LN_2_LOW, r);
        // Twice the series times half the power, since no float holds 2¹²⁸.
        let doubled = self.polynomial(r, &SERIES.map(|coefficient| 2.0 * coefficient));
        let half_power = self.run(Instruction::ShiftLeft(23), &[shifted]);
        self.alu(Alu::Mul, doubled, half_power)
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
        let above = [1.0, 0.133_677_21, 0.003_479_686_3, 2.034_381_2e-5, 1.298_113_9e-8];
        let below = [1.0, 0.467_010_4, 0.025_816_74, 0.000_325_946_9, 7.624_896_6e-7];
        self.levelling(x, 9.25, &above, &below)
    }

    pub fn erf(&mut self, x: Virtual) -> Virtual {
        let above = [
            FRAC_2_SQRT_PI,
            0.192_935_35,
            0.053_019_483,
            0.003_856_418_7,
            0.000_283_824_2,
            1.989_879_6e-6,
        ];
        let below =
            [1.0, 0.504_317_34, 0.115_096_27, 0.015_153_937, 0.001_178_759_5, 3.741_304_7e-5];
        self.levelling(x, 4.0, &above, &below)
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
        // Larger floats are all even, and processors convert them differently.
        let small = self.clamp(exponent, -1e9, 1e9);
        let integer = self.run(Instruction::ToInt, &[small]);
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
