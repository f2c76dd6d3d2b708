//! Instructions in the VEX and EVEX encodings.

use std::array::from_fn;

use iced_x86::Mnemonic::*;

use super::decode::{DecodedOperand, Instruction};
use super::float::{self, Mode};
use super::scalar::signed;
use super::{Cpu, Result, Vector, unknown};

/// A bit for each lane.
type Lanes = u16;

pub const ALL: Lanes = Lanes::MAX;

fn has(lanes: Lanes, lane: usize) -> bool {
    lanes >> lane & 1 == 1
}

/// The lanes whose sign bit is set.
fn signs(vector: &[u32]) -> Lanes {
    vector.iter().rev().fold(0, |lanes, value| lanes << 1 | (value >> 31) as Lanes)
}

fn truth(holds: bool) -> u32 {
    if holds { u32::MAX } else { 0 }
}

/// The two bits of an immediate that choose the source of the element at `position`.
fn choice(immediate: u64, position: usize) -> usize {
    (immediate >> (2 * position) & 3) as usize
}

impl Cpu<'_> {
    pub(super) fn vector_instruction(&mut self, instruction: &Instruction) -> Result {
        let first = instruction.operands[0];
        let integer = |position| self.read(instruction, position);
        let whole = |position| self.fetch(instruction, position, ALL);
        let sign_bits = |position: usize| {
            whole(position).map(|lanes| signs(&lanes[..instruction.operands[position].bytes() / 4]))
        };
        match instruction.mnemonic {
            Vzeroupper => self.vectors[..16].iter_mut().for_each(|vector| vector[4..].fill(0)),
            Vstmxcsr => self.write(instruction, self.mxcsr.into())?,
            Vldmxcsr => {
                let value = u16::try_from(integer(0)?).or(Err("it sets reserved bits"))?;
                self.mxcsr = value.into();
            }
            Kmovw => self.write(instruction, integer(1)? & 0xffff)?,
            Vmovmskps | Vpmovd2m => self.write(instruction, sign_bits(1)?.into())?,
            Vextractps => self.write(instruction, whole(1)?[choice(integer(2)?, 0)].into())?,
            Vcvttss2si => {
                let value = f32::from_bits(integer(1)? as u32).into();
                self.write(instruction, float::to_integer(value, first.bytes()))?;
            }
            Vmaskmovps => match (first, sign_bits(1)?) {
                (DecodedOperand::Memory { .. }, lanes) => {
                    self.store(instruction, whole(2)?, lanes)?
                }
                (_, lanes) => self.finish(instruction, self.fetch(instruction, 2, lanes)?, ALL)?,
            },
            Vblendmps if !instruction.decoded.zeroing_masking() => {
                let lanes = self.enabled(instruction);
                let (no, yes) = (whole(1)?, self.fetch(instruction, 2, lanes)?);
                self.finish(instruction, blend(lanes, no, yes), ALL)?;
            }
            Vgatherdps => self.gather(instruction)?,
            Vaddpd | Vsubpd | Vmulpd | Vdivpd | Vsqrtpd | Vfmadd231pd | Vroundpd | Vrndscalepd
            | Vmaxpd | Vminpd | Vcmppd | Vcvtps2pd | Vcvtdq2pd | Vcvtpd2ps | Vcvttpd2dq
            | Vcvtsi2sd | Vcvttsd2si | Vpaddq | Vpsubq | Vpsllq | Vpsrlq | Vpmovsxdq | Vpmovm2q
            | Vgatherdpd => self.double_instruction(instruction)?,
            _ => self.finish(instruction, self.compute(instruction)?, self.enabled(instruction))?,
        }
        Ok(())
    }

    /// The result, before masking, of an instruction whose only effect is to write its first
    /// operand.
    fn compute(&self, instruction: &Instruction) -> Result<Vector> {
        let integer = |position| self.read(instruction, position);
        // Lanes that are masked off cannot fault, except in the instructions that move lanes.
        let source = |position| self.fetch(instruction, position, self.enabled(instruction));
        let whole = |position| self.fetch(instruction, position, ALL);
        let mode = || Mode::of(self.mxcsr);
        macro_rules! floats {
            (|$($lane:ident @ $position:literal),+| $result:expr) => {{
                let mode = mode()?;
                lanes!(source, |$($lane @ $position),+| {
                    mode.arithmetic([$($lane),+], |[$($lane),+]| $result)
                })
            }};
        }
        let is_store = matches!(instruction.operands[0], DecodedOperand::Memory { .. });
        Ok(match instruction.mnemonic {
            Vmovups => source(1)?,
            Vmovaps | Vmovntps => {
                let bytes = instruction.decoded.memory_size().size() as u64;
                let in_memory =
                    is_store || matches!(instruction.operands[1], DecodedOperand::Memory { .. });
                if in_memory && !self.address(instruction).is_multiple_of(bytes) {
                    return Err(format!("the address is not aligned to {bytes} bytes"));
                }
                source(1)?
            }
            Vmovss | Vmovlps if is_store => source(1)?,
            Vbroadcastss => [whole(1)?[0]; 16],
            Vbroadcastsd if instruction.mask.is_none() => {
                let pair = whole(1)?;
                from_fn(|at| pair[at % 2])
            }

            Vaddps => floats!(|a @ 1, b @ 2| a + b),
            Vsubps => floats!(|a @ 1, b @ 2| a - b),
            Vmulps => floats!(|a @ 1, b @ 2| a * b),
            Vdivps => floats!(|a @ 1, b @ 2| a / b),
            Vsqrtps => floats!(|a @ 1| a.sqrt()),
            Vfmadd231ps => floats!(|a @ 1, b @ 2, c @ 0| a.mul_add(b, c)),
            // Bit 3 only silences an exception. The others choose another direction or precision.
            Vroundps | Vrndscaleps if integer(2)? & !8 == 0 => floats!(|a @ 1| a.round_ties_even()),
            Vmaxps | Vminps => {
                let mode = mode()?;
                let wins = if instruction.mnemonic == Vmaxps { f32::gt } else { f32::lt };
                lanes!(source, |a @ 1, b @ 2| mode.pick(a, b, wins))
            }
            Vcmpps => {
                let (mode, holds) = (mode()?, float::predicate(integer(3)?)?);
                lanes!(source, |a @ 1, b @ 2| truth(holds(
                    mode.input(a).into(),
                    mode.input(b).into()
                )))
            }
            Vcvttps2dq => {
                lanes!(source, |a @ 1| float::to_integer(f32::from_bits(a).into(), 4) as u32)
            }
            Vcvtps2dq => mode()
                .and(source(1))?
                .map(|a| float::to_integer(f32::from_bits(a).round_ties_even().into(), 4) as u32),
            Vcvtdq2ps => mode().and(source(1))?.map(|a| (a.cast_signed() as f32).to_bits()),
            Vcvtsi2ss => {
                let mut result = mode().and(whole(1))?;
                result[0] = (signed(integer(2)?, instruction.operands[2].bytes()) as f32).to_bits();
                result
            }

            Vandps => lanes!(source, |a @ 1, b @ 2| a & b),
            Vorps => lanes!(source, |a @ 1, b @ 2| a | b),
            Vxorps => lanes!(source, |a @ 1, b @ 2| a ^ b),
            Vpaddd => lanes!(source, |a @ 1, b @ 2| a.wrapping_add(b)),
            Vpsubd => lanes!(source, |a @ 1, b @ 2| a.wrapping_sub(b)),
            Vpmulld => lanes!(source, |a @ 1, b @ 2| a.wrapping_mul(b)),
            Vpmaxsd => {
                lanes!(source, |a @ 1, b @ 2| a.cast_signed().max(b.cast_signed()).cast_unsigned())
            }
            Vpminsd => {
                lanes!(source, |a @ 1, b @ 2| a.cast_signed().min(b.cast_signed()).cast_unsigned())
            }
            Vpcmpeqd => lanes!(source, |a @ 1, b @ 2| truth(a == b)),
            Vpcmpgtd => lanes!(source, |a @ 1, b @ 2| truth(a.cast_signed() > b.cast_signed())),
            Vpslld | Vpsrld | Vpsrad => match (instruction.mnemonic, instruction.operands[2]) {
                (Vpsrad, DecodedOperand::Immediate(count)) => {
                    lanes!(source, |a @ 1| (a.cast_signed() >> count.min(31)).cast_unsigned())
                }
                (Vpslld, DecodedOperand::Immediate(count)) => {
                    lanes!(source, |a @ 1| a.unbounded_shl(count as u32))
                }
                (_, DecodedOperand::Immediate(count)) => {
                    lanes!(source, |a @ 1| a.unbounded_shr(count as u32))
                }
                _ => return unknown(),
            },

            Vpmovm2d => blend(integer(1)? as Lanes, [0; 16], [u32::MAX; 16]),
            Vblendvps => blend(signs(&whole(3)?), whole(1)?, whole(2)?),
            _ => return self.shuffle(instruction),
        })
    }

    /// The instructions that move lanes, or blocks of four, as an immediate says.
    fn shuffle(&self, instruction: &Instruction) -> Result<Vector> {
        let whole = |position| self.fetch(instruction, position, ALL);
        Ok(match (instruction.mnemonic, instruction.operands) {
            (Vpermilps, [_, _, DecodedOperand::Immediate(order), _]) => {
                let source = whole(1)?;
                from_fn(|at| source[at / 4 * 4 + choice(order, at % 4)])
            }
            (Vshufps, [.., DecodedOperand::Immediate(order)]) => {
                let sources = [whole(1)?, whole(2)?];
                from_fn(|at| sources[at % 4 / 2][at / 4 * 4 + choice(order, at % 4)])
            }
            (Vpermps, [DecodedOperand::Vector { bytes, .. }, ..]) => {
                let source = whole(2)?;
                whole(1)?.map(|lane| source[lane as usize % (bytes / 4)])
            }
            (Vextractf128, [_, _, DecodedOperand::Immediate(half), _]) => {
                let source = whole(1)?;
                from_fn(|at| source[(half & 1) as usize * 4 + at % 4])
            }
            (Vperm2f128, [.., DecodedOperand::Immediate(order)]) => {
                let sources = [whole(1)?, whole(2)?];
                from_fn(|at| match (order >> (at / 4 * 4) & 0b1011) as usize {
                    half @ 0..4 => sources[half / 2][half % 2 * 4 + at % 4],
                    _ => 0,
                })
            }
            (
                Vshuff32x4,
                [DecodedOperand::Vector { bytes: 64, .. }, .., DecodedOperand::Immediate(order)],
            ) => {
                let sources = [whole(1)?, whole(2)?];
                from_fn(|at| sources[at / 8][choice(order, at / 4) * 4 + at % 4])
            }
            _ => return self.compute_narrow(instruction),
        })
    }

    /// Merges the enabled lanes into the destination, and clears the mask.
    fn gather(&mut self, instruction: &Instruction) -> Result {
        let lanes = match (instruction.mask, instruction.operands[2]) {
            (Some(number), _) => std::mem::take(&mut self.masks[number]),
            (_, DecodedOperand::Vector { number, .. }) => {
                signs(&std::mem::take(&mut self.vectors[number]))
            }
            _ => return unknown(),
        };
        let (base, mut result) = (self.address(instruction), self.fetch(instruction, 0, ALL)?);
        let indices = self.vectors[instruction.decoded.memory_index().number()];
        for at in (0..instruction.operands[0].bytes() / 4).filter(|&at| has(lanes, at)) {
            let offset = signed(indices[at].into(), 4) * instruction.scale.cast_signed();
            result[at] = self.memory.load(base.wrapping_add_signed(offset), 4)? as u32;
        }
        self.finish(instruction, result, ALL)
    }

    fn enabled(&self, instruction: &Instruction) -> Lanes {
        instruction.mask.map_or(ALL, |number| self.masks[number])
    }

    /// Reads an operand's lanes. From memory only `lanes` are read, and the others are zero.
    pub(super) fn fetch(
        &self,
        instruction: &Instruction,
        position: usize,
        lanes: Lanes,
    ) -> Result<Vector> {
        let bytes = match instruction.operands[position] {
            DecodedOperand::Vector { number, .. } => return Ok(self.vectors[number]),
            DecodedOperand::Memory { bytes } => bytes,
            _ => return unknown(),
        };
        let (address, mut vector) = (self.address(instruction), [0; 16]);
        if lanes == ALL || (lanes != 0 && instruction.decoded.is_broadcast()) {
            let (elements, _) = self.memory.bytes(address, bytes)?.as_chunks();
            for (lane, &element) in vector.iter_mut().zip(elements) {
                *lane = u32::from_le_bytes(element);
            }
        } else {
            for at in (0..bytes / 4).filter(|&at| has(lanes, at)) {
                vector[at] = self.memory.load(address.wrapping_add(4 * at as u64), 4)? as u32;
            }
        }
        Ok(if instruction.decoded.is_broadcast() {
            from_fn(|at| vector[at % (bytes / 4)])
        } else {
            vector
        })
    }

    /// Writes `lanes` of a result to the first operand.
    pub(super) fn finish(
        &mut self,
        instruction: &Instruction,
        mut result: Vector,
        lanes: Lanes,
    ) -> Result {
        match instruction.operands[0] {
            DecodedOperand::Vector { number, bytes } => {
                if lanes != ALL {
                    let zeroes = instruction.decoded.zeroing_masking();
                    let rest = if zeroes { [0; 16] } else { self.vectors[number] };
                    result = blend(lanes, rest, result);
                }
                // Both encodings clear the register above the operand's width.
                result[bytes / 4..].fill(0);
                self.vectors[number] = result;
            }
            DecodedOperand::Mask(number) => {
                self.masks[number] = signs(&result[..instruction.operands[1].bytes() / 4]) & lanes;
            }
            DecodedOperand::Memory { .. } => self.store(instruction, result, lanes)?,
            _ => return unknown(),
        }
        Ok(())
    }

    fn store(&mut self, instruction: &Instruction, vector: Vector, lanes: Lanes) -> Result {
        let address = self.address(instruction);
        for at in (0..instruction.operands[0].bytes() / 4).filter(|&at| has(lanes, at)) {
            self.memory.store(address.wrapping_add(4 * at as u64), 4, vector[at].into())?;
        }
        Ok(())
    }
}

fn blend(lanes: Lanes, no: Vector, yes: Vector) -> Vector {
    from_fn(|at| if has(lanes, at) { yes[at] } else { no[at] })
}
