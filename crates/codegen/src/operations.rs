//! The instructions for each operation on values, by their type.

use tunesmith_ir::{BinaryOp, DType, Scalar, UnaryOp};

use crate::machine::{Alu, Instruction, Machine, Wide};
use crate::select::{Selector, Virtual};

impl<M: Machine> Selector<'_, M> {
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
        match (op, dtype) {
            (UnaryOp::Neg, DType::F32) => self.negate(a),
            (UnaryOp::Abs, DType::F32) => self.magnitude(a),
            (UnaryOp::Neg, _) => {
                let zero = self.bits(0);
                self.binary(BinaryOp::Sub, dtype, zero, a)
            }
            (UnaryOp::Abs, _) => {
                let negated = self.unary(UnaryOp::Neg, dtype, a);
                self.binary(BinaryOp::Max, dtype, a, negated)
            }
            (UnaryOp::Not, _) => self.not(a),
            (UnaryOp::Sqrt, _) => self.run(Instruction::Sqrt, &[a]),
            (UnaryOp::Exp, _) => self.exp(a),
            (UnaryOp::Log, _) => self.log(a),
            (UnaryOp::Tanh, _) => self.tanh(a),
            (UnaryOp::Sigmoid, _) => self.sigmoid(a),
            (UnaryOp::Erf, _) => self.erf(a),
            (UnaryOp::Floor, _) => self.floor(a),
            (UnaryOp::Round, _) => self.run(Instruction::Round, &[a]),
            (UnaryOp::RoundTo(_), _) => unreachable!("lowering refuses it"),
            (UnaryOp::Sin, _) => self.sine(a, 0.0),
            (UnaryOp::Cos, _) => self.sine(a, 0.5),
        }
    }

    pub fn binary(&mut self, op: BinaryOp, dtype: DType, a: Virtual, b: Virtual) -> Virtual {
        use {BinaryOp::*, DType::*};
        match (op, dtype) {
            (Ne, _) => {
                let equal = self.binary(Eq, dtype, a, b);
                self.not(equal)
            }
            (Add, F32) => self.alu(Alu::Add, a, b),
            (Sub, F32) => self.alu(Alu::Sub, a, b),
            (Mul, F32) => self.alu(Alu::Mul, a, b),
            (Div, _) => self.alu(Alu::Div, a, b),
            (Pow, _) => self.pow(a, b),
            (Quotient, _) => self.quotient(dtype, a, b),
            (Max | Min, F32) if self.machine.has_mask_registers() || M::HAS_LANE_ACCESS => self
                .run(Instruction::UnlessNan(if op == Max { Alu::Max } else { Alu::Min }), &[a, b]),
            (Max | Min, F32) => {
                let lost_nan = self.alu(Alu::Unordered, a, a);
                let picked = self.alu(if op == Max { Alu::Max } else { Alu::Min }, a, b);
                self.alu(Alu::Or, picked, lost_nan)
            }
            (Lt, F32) => self.alu(Alu::Less, a, b),
            (Le, F32) => self.alu(Alu::LessOrEqual, a, b),
            (Eq, F32) => self.alu(Alu::Equal, a, b),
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

    pub fn cast(&mut self, value: Virtual, from: DType, to: DType) -> Virtual {
        use DType::*;
        match (from, to) {
            (F32, F32) | (I32, I32) | (I64, I64) | (Bool, Bool) => value,
            (_, Bool) => {
                let zero = self.bits(0);
                self.binary(BinaryOp::Ne, from, value, zero)
            }
            (Bool, I64) => {
                let number = self.cast(value, Bool, I32);
                self.cast(number, I32, I64)
            }
            (Bool, _) => {
                let one = self.bits(Scalar::from_int(to, 1).bits() as u32);
                self.alu(Alu::And, value, one)
            }
            (F64, _) | (_, F64) => unreachable!("lowering refuses it"),
            (F32, I32) => self.run(Instruction::ToInt, &[value]),
            (I32, F32) => self.run(Instruction::ToFloat, &[value]),
            (F32, I64) => self.wide(Wide::FromF32, &[value]),
            (I32, I64) => self.wide(Wide::FromI32, &[value]),
            (I64, F32) => self.wide(Wide::ToF32, &[value]),
            (I64, I32) => self.wide(Wide::ToI32, &[value]),
        }
    }
}
