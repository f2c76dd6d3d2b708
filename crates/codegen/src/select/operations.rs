//! The instructions for each operation on values, by their type.

use std::cell::RefCell;

use tunesmith_ir::{BinaryOp, DType, Scalar, UnaryOp};

use super::{Selector, Virtual};
use crate::machine::{Alu, Double, Instruction, Machine, Wide};
use crate::math::{Arithmetic, Operation, Real, Wave};

impl<M: Machine> Arithmetic for RefCell<&mut Selector<'_, M>> {
    fn constant(&self, value: Scalar) -> Virtual {
        self.borrow_mut().scalar(value)
    }

    fn apply(&self, dtype: DType, operation: Operation, operands: &[Virtual]) -> Virtual {
        let (single, double) = match operation {
            Operation::Alu(op @ (Alu::And | Alu::Or | Alu::Xor)) => (Instruction::Alu(op), None),
            Operation::Blend => (Instruction::Blend, None),
            Operation::Alu(op) => (Instruction::Alu(op), Some(Double::Alu(op))),
            Operation::MulAdd => (Instruction::MulAdd, Some(Double::MulAdd)),
            Operation::Sqrt => (Instruction::Sqrt, Some(Double::Sqrt)),
            Operation::Round => (Instruction::Round, Some(Double::Round)),
            Operation::ShiftLeft(n) => (Instruction::ShiftLeft(n), Some(Double::ShiftLeft(n))),
            Operation::ShiftRight(n) => (Instruction::ShiftRight(n), Some(Double::ShiftRight(n))),
        };
        let double = double.filter(|_| dtype == DType::F64);
        self.borrow_mut().run(double.map_or(single, Instruction::Double), operands)
    }
}

impl<M: Machine> Selector<'_, M> {
    /// A function of floats, once for each register that they take.
    pub fn math<const N: usize>(
        &mut self,
        dtype: DType,
        operands: [Virtual; N],
        function: impl for<'r> Fn([Real<'r>; N]) -> Real<'r>,
    ) -> Virtual {
        self.for_each_half(operands, |own, operands| {
            let own = RefCell::new(own);
            function(operands.map(|value| Real::new(&own, dtype, value))).value
        })
    }

    fn wave(&mut self, wave: Wave, dtype: DType, a: Virtual) -> Virtual {
        if dtype == DType::F32 {
            let wide = self.widen(a, dtype, false);
            let result = self.math(DType::F64, [wide], |[x]| x.wave_of_single(wave));
            return self.narrow(result, dtype);
        }
        self.for_each_half([a], |own, [a]| {
            let own = RefCell::new(own);
            let x = Real::new(&own, dtype, a);
            let look_up = |table: &[f64], at: Real| {
                Real::new(&own, dtype, own.borrow_mut().look_up(table, at.value))
            };
            x.wave_of_double(wave, look_up).value
        })
    }

    fn wide(&mut self, op: Wide, sources: &[Virtual]) -> Virtual {
        self.run(Instruction::Wide(op), sources)
    }

    /// Dividing by 0 or -1 can trap, and there the answer is the product.
    fn quotient(&mut self, dtype: DType, a: Virtual, b: Virtual) -> Virtual {
        let [zero, minus_one, one] = [0, -1, 1].map(|n| self.scalar(Scalar::from_int(dtype, n)));
        let traps = [zero, minus_one].map(|n| self.binary(BinaryOp::Eq, dtype, b, n));
        let traps = self.alu(Alu::Or, traps[0], traps[1]);
        let divisor = self.choose(traps, one, b);
        let quotient = match dtype {
            DType::I64 => self.wide(Wide::Quotient, &[a, divisor]),
            _ => self.run(Instruction::Quotient, &[a, divisor]),
        };
        let product = self.binary(BinaryOp::Mul, dtype, a, b);
        self.choose(traps, product, quotient)
    }

    pub fn unary(&mut self, op: UnaryOp, dtype: DType, a: Virtual) -> Virtual {
        match op {
            UnaryOp::Not => self.not(a),
            UnaryOp::Neg if dtype.is_float() => self.math(dtype, [a], |[x]| -x),
            UnaryOp::Abs if dtype.is_float() => self.math(dtype, [a], |[x]| x.abs()),
            UnaryOp::Neg => {
                let zero = self.bits(0);
                self.binary(BinaryOp::Sub, dtype, zero, a)
            }
            UnaryOp::Abs => {
                let negated = self.unary(UnaryOp::Neg, dtype, a);
                self.binary(BinaryOp::Max, dtype, a, negated)
            }
            UnaryOp::Sqrt => self.math(dtype, [a], |[x]| x.sqrt()),
            UnaryOp::Exp => self.math(dtype, [a], |[x]| x.exp()),
            UnaryOp::Log => self.math(dtype, [a], |[x]| x.log()),
            UnaryOp::Tanh => self.math(dtype, [a], |[x]| x.tanh()),
            UnaryOp::Sigmoid => self.math(dtype, [a], |[x]| x.sigmoid()),
            UnaryOp::Erf => self.math(dtype, [a], |[x]| x.erf()),
            UnaryOp::Floor => self.math(dtype, [a], |[x]| x.floor()),
            UnaryOp::Round => self.math(dtype, [a], |[x]| x.round()),
            UnaryOp::RoundTo(format) => self.math(dtype, [a], |[x]| x.round_to(format)),
            UnaryOp::Sin => self.wave(Wave::Sine, dtype, a),
            UnaryOp::Cos => self.wave(Wave::Cosine, dtype, a),
        }
    }

    fn float_alu(&mut self, op: Alu, dtype: DType, a: Virtual, b: Virtual) -> Virtual {
        self.math(dtype, [a, b], |[a, b]| a.alu(op, b))
    }

    fn compare(&mut self, op: Alu, dtype: DType, a: Virtual, b: Virtual) -> Virtual {
        let mask = self.float_alu(op, dtype, a, b);
        self.narrow_mask(mask)
    }

    pub fn binary(&mut self, op: BinaryOp, dtype: DType, a: Virtual, b: Virtual) -> Virtual {
        use {BinaryOp::*, DType::*};
        match (op, dtype) {
            (Ne, _) => {
                let equal = self.binary(Eq, dtype, a, b);
                self.not(equal)
            }
            (Add, F32 | F64) => self.float_alu(Alu::Add, dtype, a, b),
            (Sub, F32 | F64) => self.float_alu(Alu::Sub, dtype, a, b),
            (Mul, F32 | F64) => self.float_alu(Alu::Mul, dtype, a, b),
            (Div, _) => self.float_alu(Alu::Div, dtype, a, b),
            (Pow, _) => self.math(dtype, [a, b], |[a, b]| a.pow(b)),
            (Quotient, _) => self.quotient(dtype, a, b),
            (Max | Min, F32) if self.machine.has_mask_registers() || M::HAS_LANE_ACCESS => self
                .run(Instruction::UnlessNan(if op == Max { Alu::Max } else { Alu::Min }), &[a, b]),
            (Max | Min, F32) => {
                let lost_nan = self.alu(Alu::Unordered, a, a);
                let picked = self.alu(if op == Max { Alu::Max } else { Alu::Min }, a, b);
                self.alu(Alu::Or, picked, lost_nan)
            }
            // The instruction passes on a NaN that is its second operand.
            (Max | Min, F64) => self.math(dtype, [a, b], |[a, b]| {
                let picked = a.alu(if op == Max { Alu::Max } else { Alu::Min }, b);
                a.equals(a).choose(picked, a)
            }),
            (Lt, F32 | F64) => self.compare(Alu::Less, dtype, a, b),
            (Le, F32 | F64) => self.compare(Alu::LessOrEqual, dtype, a, b),
            (Eq, F32 | F64) => self.compare(Alu::Equal, dtype, a, b),
            (Le, _) => {
                let greater = self.binary(Lt, dtype, b, a);
                self.not(greater)
            }
            (Add, I64) => self.wide(Wide::Add, &[a, b]),
            (Sub, I64) => self.wide(Wide::Sub, &[a, b]),
            (Mul, I64) => self.wide(Wide::Mul, &[a, b]),
            (Max, I64) => self.wide(Wide::Max, &[a, b]),
            (Min, I64) => self.wide(Wide::Min, &[a, b]),
            (Lt, I64) => self.wide(Wide::Less, &[a, b]),
            (Eq, I64) => self.wide(Wide::Equal, &[a, b]),
            (Add, _) => self.alu(Alu::IntAdd, a, b),
            (Sub, _) => self.alu(Alu::IntSub, a, b),
            (Mul, _) => self.alu(Alu::IntMul, a, b),
            (Max, _) => self.alu(Alu::IntMax, a, b),
            (Min, _) => self.alu(Alu::IntMin, a, b),
            (Lt, _) => self.alu(Alu::IntGreater, b, a),
            (Eq, _) => self.alu(Alu::IntEqual, a, b),
            (And, _) => self.alu(Alu::And, a, b),
            (Or, _) => self.alu(Alu::Or, a, b),
        }
    }

    pub fn cast(&mut self, value: Virtual, from: DType, to: DType, is_scalar: bool) -> Virtual {
        use DType::*;
        match (from, to) {
            (F32, F32) | (F64, F64) | (I32, I32) | (I64, I64) | (Bool, Bool) => value,
            (_, Bool) => {
                let zero = self.bits(0);
                self.binary(BinaryOp::Ne, from, value, zero)
            }
            (Bool, I64 | F64) => {
                let number = self.cast(value, Bool, I32, is_scalar);
                self.cast(number, I32, to, is_scalar)
            }
            (Bool, _) => {
                let one = self.bits(Scalar::from_int(to, 1).bits() as u32);
                self.alu(Alu::And, value, one)
            }
            (F32 | I32, F64) => self.widen(value, from, is_scalar),
            (F64, F32 | I32) => self.narrow(value, to),
            (F64, I64) => self.wide(Wide::FromF64, &self.halves(value)[..1]),
            (I64, F64) => self.wide(Wide::ToF64, &[value]),
            (F32, I32) => self.run(Instruction::ToInt, &[value]),
            (I32, F32) => self.run(Instruction::ToFloat, &[value]),
            (F32, I64) => self.wide(Wide::FromF32, &[value]),
            (I32, I64) => self.wide(Wide::FromI32, &[value]),
            (I64, F32) => self.wide(Wide::ToF32, &[value]),
            (I64, I32) => self.wide(Wide::ToI32, &[value]),
        }
    }
}
