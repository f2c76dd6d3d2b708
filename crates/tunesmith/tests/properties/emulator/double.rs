//! Vector instructions on lanes of 64 bits. Any NaN that arithmetic gives is the default one.

use std::array::from_fn;

use iced_x86::Mnemonic::*;

use super::decode::{DecodedOperand, Instruction};
use super::float::{self, Mode};
use super::scalar::signed;
use super::vector::ALL;
use super::{Cpu, Result, Vector, unknown};

type Quads = [u64; 8];

fn quads(vector: Vector) -> Quads {
    from_fn(|at| u64::from(vector[2 * at + 1]) << 32 | u64::from(vector[2 * at]))
}

fn words(quads: Quads) -> Vector {
    from_fn(|at| (quads[at / 2] >> (at % 2 * 32)) as u32)
}

fn truth(holds: bool) -> u64 {
    if holds { u64::MAX } else { 0 }
}

impl Cpu<'_> {
    pub(super) fn double_instruction(&mut self, instruction: &Instruction) -> Result {
        let first = instruction.operands[0];
        let source = |position| self.fetch(instruction, position, ALL).map(quads);
        let result = match (instruction.mnemonic, first) {
            (Vgatherdpd, _) => return self.gather_doubles(instruction),
            _ if instruction.mask.is_some() => return unknown(),
            (Vcvttsd2si, _) => {
                let whole = float::to_integer(f64::from_bits(source(1)?[0]), first.bytes());
                return self.write(instruction, whole);
            }
            (Vcmppd, DecodedOperand::Mask(_)) => {
                let lanes = self.doubles(instruction)?;
                let bits = (0..instruction.operands[1].bytes() / 8).map(|at| (lanes[at] & 1) << at);
                return self.write(instruction, bits.sum());
            }
            (Vcvtpd2ps | Vcvttpd2dq, _) => {
                let mode = Mode::of(self.mxcsr)?;
                let lanes = source(1)?.map(|bits| match instruction.mnemonic {
                    Vcvtpd2ps => mode.result(mode.double_input(bits) as f32),
                    _ => float::to_integer(f64::from_bits(bits), 4) as u32,
                });
                from_fn(|at| lanes[at % 8])
            }
            _ => words(self.doubles(instruction)?),
        };
        self.finish(instruction, result, ALL)
    }

    /// The result of an instruction that gives lanes of 64 bits.
    fn doubles(&self, instruction: &Instruction) -> Result<Quads> {
        let integer = |position| self.read(instruction, position);
        let narrow = |position| self.fetch(instruction, position, ALL);
        let source = |position| narrow(position).map(quads);
        let mode = Mode::of(self.mxcsr)?;
        macro_rules! floats {
            (|$($lane:ident @ $position:literal),+| $result:expr) => {
                lanes!(source, |$($lane @ $position),+| {
                    $(let $lane = mode.double_input($lane);)+
                    mode.double_result($result)
                })
            };
        }
        let widened =
            |convert: &dyn Fn(u32) -> u64| narrow(1).map(|lanes| from_fn(|at| convert(lanes[at])));
        Ok(match (instruction.mnemonic, instruction.operands[2]) {
            (Vaddpd, _) => floats!(|a @ 1, b @ 2| a + b),
            (Vsubpd, _) => floats!(|a @ 1, b @ 2| a - b),
            (Vmulpd, _) => floats!(|a @ 1, b @ 2| a * b),
            (Vdivpd, _) => floats!(|a @ 1, b @ 2| a / b),
            (Vsqrtpd, _) => floats!(|a @ 1| a.sqrt()),
            (Vfmadd231pd, _) => floats!(|a @ 1, b @ 2, c @ 0| a.mul_add(b, c)),
            (Vroundpd | Vrndscalepd, DecodedOperand::Immediate(0 | 8)) => {
                floats!(|a @ 1| a.round_ties_even())
            }
            (Vmaxpd, _) => floats!(|a @ 1, b @ 2| if a > b { a } else { b }),
            (Vminpd, _) => floats!(|a @ 1, b @ 2| if a < b { a } else { b }),
            (Vcmppd, _) => {
                let holds = float::predicate(integer(3)?)?;
                lanes!(source, |a @ 1, b @ 2| truth(holds(
                    mode.double_input(a),
                    mode.double_input(b)
                )))
            }
            (Vcvtps2pd, _) => widened(&|a| f64::from(mode.input(a)).to_bits())?,
            (Vcvtdq2pd, _) => widened(&|a| f64::from(a.cast_signed()).to_bits())?,
            (Vcvtsi2sd, from) => {
                let mut result = source(1)?;
                result[0] = (signed(integer(2)?, from.bytes()) as f64).to_bits();
                result
            }
            (Vpaddq, _) => lanes!(source, |a @ 1, b @ 2| a.wrapping_add(b)),
            (Vpsubq, _) => lanes!(source, |a @ 1, b @ 2| a.wrapping_sub(b)),
            (Vpsllq, DecodedOperand::Immediate(count)) => {
                lanes!(source, |a @ 1| a.unbounded_shl(count as u32))
            }
            (Vpsrlq, DecodedOperand::Immediate(count)) => {
                lanes!(source, |a @ 1| a.unbounded_shr(count as u32))
            }
            (Vpmovsxdq, _) => widened(&|a| signed(a.into(), 4).cast_unsigned())?,
            (Vpmovm2q, _) => integer(1).map(|bits| from_fn(|at| truth(bits >> at & 1 == 1)))?,
            _ => return unknown(),
        })
    }

    /// Merges the enabled lanes into the destination, and clears the mask.
    fn gather_doubles(&mut self, instruction: &Instruction) -> Result {
        let enabled: [bool; 8] = match (instruction.mask, instruction.operands[2]) {
            (Some(number), _) => {
                let bits = std::mem::take(&mut self.masks[number]);
                from_fn(|at| bits >> at & 1 == 1)
            }
            (_, DecodedOperand::Vector { number, .. }) => {
                quads(std::mem::take(&mut self.vectors[number])).map(|lane| lane >> 63 == 1)
            }
            _ => return unknown(),
        };
        let (base, mut result) =
            (self.address(instruction), quads(self.fetch(instruction, 0, ALL)?));
        let indices = self.vectors[instruction.decoded.memory_index().number()];
        for at in (0..instruction.operands[0].bytes() / 8).filter(|&at| enabled[at]) {
            let offset = signed(indices[at].into(), 4) * instruction.scale.cast_signed();
            result[at] = self.memory.load(base.wrapping_add_signed(offset), 8)?;
        }
        self.finish(instruction, words(result), ALL)
    }
}
