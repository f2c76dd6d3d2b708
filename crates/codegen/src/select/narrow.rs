//! Instruction selection for narrow types: their loads and stores, and fields of bits.

use tunesmith_ir::DType;
use tunesmith_ir::loops::{Address, Field, Packing, Spread, Value};

use super::{Definition, Selector, VirtualReg};
use crate::Error;
use crate::machine::{Alu, Instruction, Loadable, Machine, NarrowAccess, NarrowLanes};

impl<M: Machine> Selector<'_, M> {
    pub fn load_narrow(
        &mut self,
        address: &Address,
        packing: Packing,
        mask: Option<Value>,
    ) -> Result<VirtualReg, Error> {
        let (access, sources) = self.narrow_access(address, packing, mask, true)?;
        let is_whole = packing.bytes() == 4 && !access.is_guarded;
        Ok(match access.lanes {
            NarrowLanes::Contiguous if is_whole => {
                self.push(Definition::Fetch(Loadable::Vector(access.location)))
            }
            NarrowLanes::Broadcast if is_whole => {
                self.push(Definition::Fetch(Loadable::Splat(access.location)))
            }
            _ => self.run(Instruction::LoadNarrow(access), &sources),
        })
    }

    pub fn store_narrow(
        &mut self,
        address: &Address,
        packing: Packing,
        value: VirtualReg,
        mask: Option<Value>,
    ) -> Result<VirtualReg, Error> {
        let (access, sources) = self.narrow_access(address, packing, mask, false)?;
        Ok(self.run(Instruction::StoreNarrow(access), &[&[value], &sources[..]].concat()))
    }

    /// The cheapest form of an access, and the operands that it needs.
    fn narrow_access(
        &mut self,
        address: &Address,
        packing: Packing,
        mask: Option<Value>,
        is_load: bool,
    ) -> Result<(NarrowAccess, Vec<VirtualReg>), Error> {
        let (location, spread) = (self.location(address, packing.dtype), &address.position.spread);
        let guard = mask.filter(|&mask| self.is_scalar[mask.0] && !M::HAS_LANE_ACCESS);
        let is_direct = self.is_direct(address);
        let bits = self.fixed_lanes(if guard.is_some() { None } else { mask });
        let lanes = match bits.filter(|_| is_direct) {
            None => {
                let sources = self.offsets_and_mask(address, mask)?.into();
                let lanes = NarrowLanes::Computed;
                return Ok((NarrowAccess { location, packing, lanes, is_guarded: false }, sources));
            }
            Some(1..) if *spread == Spread::NONE && is_load => NarrowLanes::Broadcast,
            Some(1..) if *spread == Spread::NONE => NarrowLanes::Listed(vec![(0, 0)]),
            Some(bits)
                if *spread == Spread::Stride(packing.count.into())
                    && Some(bits) == self.fixed_lanes(None) =>
            {
                NarrowLanes::Contiguous
            }
            Some(bits) => {
                let offset = |lane| (lane, spread.at(lane) * packing.dtype.bytes() as i64);
                let lanes = (0..self.lanes).filter(|lane| bits >> lane & 1 == 1);
                NarrowLanes::Listed(lanes.map(offset).collect())
            }
        };
        let sources = guard.map(|mask| self.results[mask.0]).into_iter().collect();
        Ok((NarrowAccess { location, packing, lanes, is_guarded: guard.is_some() }, sources))
    }

    fn shifted(&mut self, value: VirtualReg, shift: fn(u8) -> Instruction, by: u8) -> VirtualReg {
        if by == 0 { value } else { self.run(shift(by), &[value]) }
    }

    pub fn field(&mut self, value: VirtualReg, field: Field) -> VirtualReg {
        let Field { shift, bits, signed, parts } = field;
        if signed && parts == 1 {
            let raised = self.shifted(value, Instruction::ShiftLeft, 32 - shift - bits);
            return self.shifted(raised, Instruction::ShiftRightSigned, 32 - bits);
        }
        let lowered = self.shifted(value, Instruction::ShiftRight, shift);
        if parts == 1 && shift + bits == 32 {
            return lowered;
        }
        let in_each = |pattern: u32| (0..parts).map(|part| pattern << (32 / parts * part)).sum();
        let mask = self.bits(in_each((1 << bits) - 1));
        let unsigned = self.alu(Alu::And, lowered, mask);
        if !signed {
            return unsigned;
        }
        let signs = self.bits(in_each(1 << (bits - 1)));
        let raised = self.alu(Alu::Xor, unsigned, signs);
        self.subtract_parts(raised, signs, parts)
    }

    pub fn subtract_parts(&mut self, a: VirtualReg, b: VirtualReg, parts: u8) -> VirtualReg {
        self.alu(if parts == 2 { Alu::SubHalves } else { Alu::SubBytes }, a, b)
    }

    pub fn join(&mut self, low: Value, high: Value, bits: u8) -> VirtualReg {
        // A `bf16` is the upper half of its `f32`, whose lower half is zero.
        let is_float = self.block.insts[low.0].dtype == DType::F32;
        let field = Field { shift: if is_float { 16 } else { 0 }, bits, signed: false, parts: 1 };
        let low = self.field(self.results[low.0], field);
        let high = self.shifted(self.results[high.0], Instruction::ShiftLeft, bits - field.shift);
        self.alu(Alu::Or, low, high)
    }
}
