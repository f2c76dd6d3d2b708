//! Loads that widen, stores that narrow, and dot products.

use tunesmith_ir::loops::Packing;
use tunesmith_ir::{DType, Dot};

use super::Neon;
use crate::machine::{NarrowAccess, NarrowLanes};

/// `fcvtn v0.4h, v0.4s`, which `dynasm` does not know.
const FCVTN: u32 = 0x0e21_6800;

impl Neon {
    pub(super) fn dot(&mut self, kind: Dot, sum: u8, [a, b]: [u8; 2]) {
        match kind {
            Dot::I8 => asm!(self.code; sdot V(sum).S4, V(a).B16, V(b).B16),
            Dot::U8 => asm!(self.code; udot V(sum).S4, V(a).B16, V(b).B16),
            _ => unreachable!("NEON has no such instruction"),
        }
    }

    /// `sources` are the offsets and the mask, if the access has them.
    pub(super) fn load_narrow(&mut self, access: &NarrowAccess, result: u8, sources: [u8; 2]) {
        let bytes = access.packing.bytes();
        match access.lanes {
            NarrowLanes::Contiguous => self.load_bytes(access.location, result, 4 * bytes as i64),
            NarrowLanes::Broadcast => {
                let (base, _) = self.address(access.location, 0);
                match bytes {
                    1 => asm!(self.code; ld1r {V(result).B16 * 1}, [XSP(base)]),
                    2 => asm!(self.code; ld1r {V(result).H8 * 1}, [XSP(base)]),
                    _ => asm!(self.code; ld1r {V(result).S4 * 1}, [XSP(base)]),
                }
            }
            _ => self.for_scattered_lanes(access, sources, |neon, lane, base| match bytes {
                1 => asm!(neon.code; ld1 {V(result).B * 1}[lane], [XSP(base)]),
                2 => asm!(neon.code; ld1 {V(result).H * 1}[lane], [XSP(base)]),
                _ => asm!(neon.code; ld1 {V(result).S * 1}[lane], [XSP(base)]),
            }),
        }
        let Packing { dtype, count } = access.packing;
        match (dtype, count) {
            (DType::U8, 1 | 2) => asm!(self.code; uxtl V(result).H8, V(result).B8),
            (DType::I8, 1 | 2) => asm!(self.code; sxtl V(result).H8, V(result).B8),
            _ => {}
        }
        match dtype {
            _ if count > 1 => {}
            DType::F16 => asm!(self.code; fcvtl V(result).S4, V(result).H4),
            DType::Bf16 => asm!(self.code; shll V(result).S4, V(result).H4, 16),
            _ => asm!(self.code; sxtl V(result).S4, V(result).H4),
        }
    }

    pub(super) fn store_narrow(&mut self, access: &NarrowAccess, sources: [u8; 3], spare: u8) {
        let ([value, rest @ ..], bytes) = (sources, access.packing.bytes());
        match (access.packing.dtype, access.packing.count) {
            _ if bytes == 4 => asm!(self.code; mov V(spare).B16, V(value).B16),
            (DType::F16, _) => {
                asm!(self.code; .u32 FCVTN | u32::from(value) << 5 | u32::from(spare))
            }
            (DType::Bf16, _) => asm!(self.code; shrn V(spare).H4, V(value).S4, 16),
            (_, 1) => asm!(self.code; xtn V(spare).H4, V(value).S4),
            _ => asm!(self.code; xtn V(spare).B8, V(value).H8),
        }
        if bytes == 1 {
            asm!(self.code; xtn V(spare).B8, V(spare).H8);
        }
        match access.lanes {
            NarrowLanes::Contiguous => self.store_bytes(access.location, spare, 4 * bytes as i64),
            _ => self.for_scattered_lanes(access, rest, |neon, lane, base| match bytes {
                1 => asm!(neon.code; st1 {V(spare).B * 1}[lane], [XSP(base)]),
                2 => asm!(neon.code; st1 {V(spare).H * 1}[lane], [XSP(base)]),
                _ => asm!(neon.code; st1 {V(spare).S * 1}[lane], [XSP(base)]),
            }),
        }
    }

    /// Calls `visit` with each lane that is accessed, and a register that holds its address.
    fn for_scattered_lanes(
        &mut self,
        access: &NarrowAccess,
        [offsets, mask]: [u8; 2],
        visit: impl Fn(&mut Self, u32, u8),
    ) {
        let NarrowLanes::Listed(lanes) = &access.lanes else {
            let place = (access.location, access.packing.dtype);
            return self.for_each_lane(place, (4, Some(offsets), mask), |neon, lane| {
                visit(neon, lane, 17)
            });
        };
        for &(lane, offset) in lanes {
            let (base, _) = self.address(access.location.offset_by(offset), 0);
            visit(self, lane as u32, base);
        }
    }
}
