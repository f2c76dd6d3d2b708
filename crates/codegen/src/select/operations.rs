//! Selects the instructions for unary and binary operations and casts, by their operands' type.

use std::cell::RefCell;

use tunesmith_ir::{BinaryOp, DType, Scalar, UnaryOp};

use super::{Selector, VirtualReg};
use crate::machine::{Alu, Double, I64Op, Instruction, Machine};
use crate::math::{Arithmetic, Real, RealOp, TrigFunction};

impl<M: Machine> Arithmetic for RefCell<&mut Selector<'_, M>> {
    fn constant(&self, value: Scalar) -> VirtualReg {
        self.borrow_mut().scalar(value)
    }

    fn apply(&self, dtype: DType, operation: RealOp, operands: &[VirtualReg]) -> VirtualReg {
        let (single, double) = match operation {
            RealOp::Alu(op @ (Alu::And | Alu::Or | Alu::Xor)) => (Instruction::Alu(op), None),
            RealOp::Blend => (Instruction::Blend, None),
            RealOp::Alu(op) => (Instruction::Alu(op), Some(Double::Alu(op))),
            RealOp::MulAdd => (Instruction::MulAdd, Some(Double::MulAdd)),
            RealOp::Sqrt => (Instruction::Sqrt, Some(Double::Sqrt)),
            RealOp::Round => (Instruction::Round, Some(Double::Round)),
            RealOp::ShiftLeft(n) => (Instruction::ShiftLeft(n), Some(Double::ShiftLeft(n))),
            RealOp::ShiftRight(n) => (Instruction::ShiftRight(n), Some(Double::ShiftRight(n))),
        };
        let double = double.filter(|_| dtype == DType::F64);
        self.borrow_mut().run(double.map_or(single, Instruction::Double), operands)
    }
}

impl<M: Machine> Selector<'_, M> {
    /// Emits a function of floats: once for `f32`, and once for each half of a vector of `f64`.
    pub fn math<const N: usize>(
        &mut self,
        dtype: DType,
        operands: [VirtualReg; N],
        function: impl for<'r> Fn([Real<'r>; N]) -> Real<'r>,
    ) -> VirtualReg {
        self.for_each_half(operands, |selector, operands| {
            let selector = RefCell::new(selector);
            function(operands.map(|value| Real::new(&selector, dtype, value))).value
        })
    }

    fn trig(&mut self, function: TrigFunction, dtype: DType, a: VirtualReg) -> VirtualReg {
        if dtype == DType::F32 {
            let wide = self.widen(a, dtype, false);
            let result = self.math(DType::F64, [wide], |[x]| x.trig_of_single(function));
            return self.narrow(result, dtype);
        }
        self.for_each_half([a], |selector, [a]| {
            let selector = RefCell::new(selector);
            let x = Real::new(&selector, dtype, a);
            let look_up = |table: &[f64], at: Real| {
                Real::new(&selector, dtype, selector.borrow_mut().look_up(table, at.value))
            };
            x.trig_of_double(function, look_up).value
        })
    }

    fn i64_op(&mut self, op: I64Op, sources: &[VirtualReg]) -> VirtualReg {
        self.run(Instruction::I64(op), sources)
    }

    /// Integer division. Dividing by 0 or -1 can trap, and in both cases the result equals `a * b`.
    fn quotient(&mut self, dtype: DType, a: VirtualReg, b: VirtualReg) -> VirtualReg {
        let [zero, minus_one, one] = [0, -1, 1].map(|n| self.scalar(Scalar::from_int(dtype, n)));
        let traps = [zero, minus_one].map(|n| self.binary(BinaryOp::Eq, dtype, b, n));
        let traps = self.alu(Alu::Or, traps[0], traps[1]);
        let divisor = self.choose(traps, one, b);
        let quotient = match dtype {
            DType::I64 => self.i64_op(I64Op::Quotient, &[a, divisor]),
            _ => self.run(Instruction::Quotient, &[a, divisor]),
        };
        let product = self.binary(BinaryOp::Mul, dtype, a, b);
        self.choose(traps, product, quotient)
    }

    pub fn unary(&mut self, op: UnaryOp, dtype: DType, a: VirtualReg) -> VirtualReg {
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
            UnaryOp::Asin | UnaryOp::Acos | UnaryOp::Log1p | UnaryOp::Expm1 => {
                unreachable!("lowering builds it from other operations")
            }
            UnaryOp::Sin => self.trig(TrigFunction::Sine, dtype, a),
            UnaryOp::Cos => self.trig(TrigFunction::Cosine, dtype, a),
        }
    }

    fn float_alu(&mut self, op: Alu, dtype: DType, a: VirtualReg, b: VirtualReg) -> VirtualReg {
        self.math(dtype, [a, b], |[a, b]| a.alu(op, b))
    }

    fn compare(&mut self, op: Alu, dtype: DType, a: VirtualReg, b: VirtualReg) -> VirtualReg {
        let mask = self.float_alu(op, dtype, a, b);
        self.narrow_mask(mask)
    }

    pub fn binary(
        &mut self,
        op: BinaryOp,
        dtype: DType,
        a: VirtualReg,
        b: VirtualReg,
    ) -> VirtualReg {
        use {BinaryOp::*, DType::*};
        match (op, dtype) {
            (Atan2, _) => unreachable!("lowering builds it from other operations"),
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
            (Nibble, _) => unreachable!("lowering makes it a field"),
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
            (Add, I64) => self.i64_op(I64Op::Add, &[a, b]),
            (Sub, I64) => self.i64_op(I64Op::Sub, &[a, b]),
            (Mul, I64) => self.i64_op(I64Op::Mul, &[a, b]),
            (Max, I64) => self.i64_op(I64Op::Max, &[a, b]),
            (Min, I64) => self.i64_op(I64Op::Min, &[a, b]),
            (Lt, I64) => self.i64_op(I64Op::Less, &[a, b]),
            (Eq, I64) => self.i64_op(I64Op::Equal, &[a, b]),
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

    pub fn cast(
        &mut self,
        value: VirtualReg,
        from: DType,
        to: DType,
        is_scalar: bool,
    ) -> VirtualReg {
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
            (F64, I64) => self.i64_op(I64Op::FromF64, &self.halves(value)[..1]),
            (I64, F64) => self.i64_op(I64Op::ToF64, &[value]),
            (F32, I32) => self.run(Instruction::ToInt, &[value]),
            (I32, F32) => self.run(Instruction::ToFloat, &[value]),
            (F32, I64) => self.i64_op(I64Op::FromF32, &[value]),
            (I32, I64) => self.i64_op(I64Op::FromI32, &[value]),
            (I64, F32) => self.i64_op(I64Op::ToF32, &[value]),
            (I64, I32) => self.i64_op(I64Op::ToI32, &[value]),
            _ => unreachable!("no value has a narrow type"),
        }
    }
}
