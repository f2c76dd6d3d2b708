//! Instruction selection for dot products, which take several instructions on x86 without VNNI.

use tunesmith_ir::Dot;
use tunesmith_ir::loops::{Field, Op, Value};

use super::{Selector, VirtualReg};
use crate::machine::{Alu, Instruction, Machine};

/// A sum whose latest products are in the 16-bit halves of each lane. Widening those takes as long
/// as multiplying, so it is put off for as long as they cannot overflow.
#[derive(Clone, Copy)]
pub struct HalfSums {
    halves: VirtualReg,
    /// No half is further from zero than this.
    bound: i32,
    /// The sum of the earlier products.
    rest: Option<VirtualReg>,
}

impl<M: Machine> Selector<'_, M> {
    pub fn dot(&mut self, kind: Dot, operands: [Value; 2], sum: Value) -> VirtualReg {
        let ([a, b], so_far) = (operands.map(|value| self.results[value.0]), self.results[sum.0]);
        if self.extensions.dot || kind == Dot::Bf16 {
            return self.run(Instruction::Dot(kind), &[so_far, a, b]);
        }
        let is_first = matches!(self.block.insts[sum.0].op, Op::Const(zero) if zero.bits() == 0);
        let rest = (!is_first).then_some(so_far);
        if kind != Dot::U8ByI8 {
            return self.add_products(rest, a, b);
        }
        let halves = self.alu(Alu::MulAddBytes, a, b);
        let bound = 2 * self.byte_bound(operands[0], 255) * self.byte_bound(operands[1], 128);
        let sums = match self.half_sums.get(&so_far).copied() {
            Some(earlier) if earlier.bound + bound <= i16::MAX.into() => {
                let halves = self.alu(Alu::AddHalves, earlier.halves, halves);
                HalfSums { halves, bound: earlier.bound + bound, ..earlier }
            }
            _ => HalfSums { halves, bound, rest },
        };
        let ones = self.bits(0x0001_0001);
        let widened = self.add_products(sums.rest, sums.halves, ones);
        self.half_sums.insert(widened, sums);
        widened
    }

    fn add_products(
        &mut self,
        rest: Option<VirtualReg>,
        a: VirtualReg,
        b: VirtualReg,
    ) -> VirtualReg {
        let products = self.alu(Alu::MulAddHalves, a, b);
        rest.map_or(products, |rest| self.alu(Alu::IntAdd, rest, products))
    }

    /// How far from zero a word's bytes can be, if that is less than `of_type`.
    fn byte_bound(&self, word: Value, of_type: i32) -> i32 {
        match self.block.insts[word.0].op {
            Op::Field(_, Field { bits, signed: false, parts: 4, .. }) => (1 << bits) - 1,
            Op::Field(_, Field { bits, signed: true, parts: 4, .. }) => 1 << (bits - 1),
            Op::Mask(word, _) => self.byte_bound(word, of_type),
            _ => of_type,
        }
    }
}
