//! NEON's vector instructions on lanes of 64 bits.

use tunesmith_ir::DType;

use super::Neon;
use crate::machine::{Alu, Double};

impl Neon {
    pub(super) fn double(&mut self, instruction: Double, result: u8, [a, b, c]: [u8; 3]) {
        macro_rules! on {
            ($name:ident $a:ident) => {
                asm!(self.code; $name V(result).D2, V($a).D2)
            };
            ($name:ident $a:ident $b:ident) => {
                asm!(self.code; $name V(result).D2, V($a).D2, V($b).D2)
            };
        }
        match instruction {
            Double::Alu(Alu::Add) => on!(fadd a b),
            Double::Alu(Alu::Sub) => on!(fsub a b),
            Double::Alu(Alu::Mul) => on!(fmul a b),
            Double::Alu(Alu::Div) => on!(fdiv a b),
            Double::Alu(Alu::Max) => on!(fmax a b),
            Double::Alu(Alu::Min) => on!(fmin a b),
            Double::Alu(Alu::Less) => on!(fcmgt b a),
            Double::Alu(Alu::LessOrEqual) => on!(fcmge b a),
            Double::Alu(Alu::Equal) => on!(fcmeq a b),
            Double::Alu(Alu::IntAdd) => on!(add a b),
            Double::Alu(Alu::IntSub) => on!(sub a b),
            Double::Alu(op) => unreachable!("{op:?} is never selected for 64-bit lanes"),
            Double::MulAdd => on!(fmla b c),
            Double::Sqrt => on!(fsqrt a),
            Double::Round => on!(frintn a),
            Double::ShiftLeft(bits) => asm!(self.code; shl V(result).D2, V(a).D2, u32::from(bits)),
            Double::ShiftRight(bits) => {
                asm!(self.code; ushr V(result).D2, V(a).D2, u32::from(bits))
            }
            Double::Widen(DType::F32) => asm!(self.code; fcvtl V(result).D2, V(a).S2),
            Double::Widen(_) => {
                asm!(self.code; sxtl V(result).D2, V(a).S2);
                on!(scvtf result);
            }
            Double::Narrow(DType::F32) => asm!(self.code; fcvtn V(result).S2, V(a).D2),
            Double::Narrow(_) => {
                on!(fcvtzs a);
                asm!(self.code; sqxtn V(result).S2, V(result).D2);
            }
            Double::Gather(location) => self.gather(location, DType::F64, result, Some(a), b),
        }
    }
}
