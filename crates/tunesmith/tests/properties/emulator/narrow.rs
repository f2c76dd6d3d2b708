//! Instructions on bytes and 16-bit halves. The generator never masks them.

use std::array::from_fn;

use half::f16;
use iced_x86::Mnemonic::*;

use super::decode::{DecodedOperand, Instruction};
use super::float::Mode;
use super::vector::ALL;
use super::{Cpu, Result, Vector, unknown};

/// The element at a position, in a vector of elements of so many bits.
fn unsigned(vector: &Vector, bits: usize, at: usize) -> i32 {
    (vector[at * bits / 32] >> (at * bits % 32) & u32::MAX >> (32 - bits)).cast_signed()
}

fn signed(vector: &Vector, bits: usize, at: usize) -> i32 {
    unsigned(vector, bits, at) << (32 - bits) >> (32 - bits)
}

/// A vector that starts with the low bits of `count` elements.
fn collect(bits: usize, count: usize, element: impl Fn(usize) -> i32) -> Vector {
    let mut vector = [0; 16];
    for at in 0..count {
        let low = element(at).cast_unsigned() & u32::MAX >> (32 - bits);
        vector[at * bits / 32] |= low << (at * bits % 32);
    }
    vector
}

impl Cpu<'_> {
    pub(super) fn compute_narrow(&self, instruction: &Instruction) -> Result<Vector> {
        if instruction.mask.is_some() {
            return unknown();
        }
        let source = |position: usize| match instruction.operands[position] {
            DecodedOperand::Memory { bytes: 1 | 2 } => {
                Ok([self.read(instruction, position)? as u32; 16])
            }
            DecodedOperand::Immediate(value) => Ok([value as u32; 16]),
            DecodedOperand::Absent => Ok([0; 16]),
            _ => self.fetch(instruction, position, ALL),
        };
        let (a, b) = (&source(1)?, &source(2)?);
        let halves = |at| signed(a, 16, at) * signed(b, 16, at);
        let bytes = |at| unsigned(a, 8, at) * signed(b, 8, at);
        let sum = |product: &dyn Fn(usize) -> i32, terms: usize, at: usize| {
            (terms * at..terms * (at + 1)).map(product).fold(0, i32::wrapping_add)
        };
        let added = |product: &dyn Fn(usize) -> i32, terms| {
            source(0).map(|old| from_fn(|at| old[at].wrapping_add_signed(sum(product, terms, at))))
        };
        Ok(match instruction.mnemonic {
            Vpmovzxbd => collect(32, 16, |at| unsigned(a, 8, at)),
            Vpmovsxbd => collect(32, 16, |at| signed(a, 8, at)),
            Vpmovzxbw => collect(16, 32, |at| unsigned(a, 8, at)),
            Vpmovsxbw => collect(16, 32, |at| signed(a, 8, at)),
            Vpmovzxwd => collect(32, 16, |at| unsigned(a, 16, at)),
            Vpmovsxwd => collect(32, 16, |at| signed(a, 16, at)),
            Vpmovdb => collect(8, 16, |at| signed(a, 32, at)),
            Vpmovdw => collect(16, 16, |at| signed(a, 32, at)),
            Vpmovwb => collect(8, 32, |at| signed(a, 16, at)),
            Vpbroadcastb => collect(8, 64, |_| signed(a, 8, 0)),
            Vpbroadcastw => collect(16, 32, |_| signed(a, 16, 0)),
            Vpshufb => collect(8, 64, |at| match signed(b, 8, at) {
                choice @ 0.. => signed(a, 8, at / 16 * 16 + choice as usize % 16),
                _ => 0,
            }),
            Vpermq if matches!(instruction.operands[2], DecodedOperand::Immediate(_)) => {
                from_fn(|at| a[at / 8 * 8 + 2 * unsigned(b, 2, at / 2 % 4) as usize + at % 2])
            }
            Vpsubb => collect(8, 64, |at| signed(a, 8, at) - signed(b, 8, at)),
            Vpaddw => collect(16, 32, |at| signed(a, 16, at) + signed(b, 16, at)),
            Vpsubw => collect(16, 32, |at| signed(a, 16, at) - signed(b, 16, at)),
            Vpmaddwd => collect(32, 16, |at| sum(&halves, 2, at)),
            Vpmaddubsw => collect(16, 32, |at| sum(&bytes, 2, at).clamp(-0x8000, 0x7fff)),
            Vpdpwssd => added(&halves, 2)?,
            Vpdpbusd => added(&bytes, 4)?,
            // It adds the upper product first, and flushes subnormals whatever MXCSR says.
            Vdpbf16ps => {
                let (mode, old) = (Mode::of(0x9fc0)?, source(0)?);
                let add = |sum, at| {
                    let [x, y] = [a, b].map(|side| unsigned(side, 16, at).cast_unsigned() << 16);
                    mode.arithmetic([x, y, sum], |[x, y, sum]| x.mul_add(y, sum))
                };
                from_fn(|at| [2 * at + 1, 2 * at].into_iter().fold(old[at], add))
            }
            Vcvtph2ps => {
                from_fn(|at| f16::from_bits(unsigned(a, 16, at) as u16).to_f32().to_bits())
            }
            Vcvtps2ph if b[0] & 7 == 0 => {
                collect(16, 16, |at| f16::from_f32(f32::from_bits(a[at])).to_bits().into())
            }
            _ => return unknown(),
        })
    }
}
