//! What has no vector instruction: lanes go to scalar registers and back.

use tunesmith_ir::DType;

use super::Neon;
use crate::machine::{Memory, Place, Wide};

impl Neon {
    /// Fills a vector with `x16`, or with its low half.
    pub(super) fn splat(&mut self, result: u8, dtype: DType) {
        match dtype {
            DType::I64 | DType::F64 => asm!(self.code; dup V(result).D2, x16),
            _ => asm!(self.code; dup V(result).S4, w16),
        }
    }

    pub(super) fn wide(&mut self, op: Wide, result: u8, [a, b]: [u8; 2]) {
        asm!(self.code; umov x16, V(a).D[0]; umov x17, V(b).D[0]);
        match op {
            Wide::Add => asm!(self.code; add x16, x16, x17),
            Wide::Sub => asm!(self.code; sub x16, x16, x17),
            Wide::Mul => asm!(self.code; mul x16, x16, x17),
            Wide::Quotient => asm!(self.code; sdiv x16, x16, x17),
            Wide::Max => asm!(self.code; cmp x16, x17; csel x16, x16, x17, gt),
            Wide::Min => asm!(self.code; cmp x16, x17; csel x16, x16, x17, lt),
            Wide::Less => asm!(self.code; cmp x16, x17; csetm x16, lt),
            Wide::Equal => asm!(self.code; cmp x16, x17; csetm x16, eq),
            Wide::FromI32 => asm!(self.code; sxtw x16, w16),
            Wide::FromF32 => asm!(self.code; fcvtzs x16, S(a)),
            Wide::FromF64 => asm!(self.code; fcvtzs x16, D(a)),
            Wide::ToF64 => {
                return asm!(self.code; scvtf D(result), x16; dup V(result).D2, V(result).D[0]);
            }
            Wide::ToI32 => return self.splat(result, DType::I32),
            Wide::ToF32 => {
                return asm!(self.code; scvtf S(result), x16; dup V(result).S4, V(result).S[0]);
            }
        }
        self.splat(result, DType::I64);
    }

    /// By another vector, toward zero; or by a constant, downward.
    pub(super) fn divide_lanes(&mut self, result: u8, source: u8, divisor: Result<u8, i32>) {
        for lane in 0..4 {
            asm!(self.code; umov w16, V(source).S[lane]);
            match divisor {
                Ok(vector) => asm!(self.code; umov w17, V(vector).S[lane]; sdiv w16, w16, w17),
                Err(constant) => {
                    self.set(17, constant.into());
                    // A negative remainder means that the quotient was rounded up.
                    asm!(self.code; sdiv w30, w16, w17; msub w16, w30, w17, w16; add w16, w30, w16, asr 31);
                }
            }
            asm!(self.code; ins V(result).S[lane], w16);
        }
    }

    /// For each lane whose mask is true, emits `access` with the address of its element in `x17`.
    /// Without `offsets`, the elements are neighbours.
    fn for_each_lane(
        &mut self,
        (place, dtype): (Place, DType),
        (lanes, offsets, mask): (u32, Option<u8>, u8),
        access: impl Fn(&mut Self, u32),
    ) {
        let ((base, _), shift) = (self.address(place, 0), dtype.bytes().ilog2());
        for lane in 0..lanes {
            asm!(self.code; umov w16, V(mask).S[lane]);
            let start = self.code.begin_unless_zero();
            match offsets {
                Some(offsets) => {
                    asm!(self.code; umov w17, V(offsets).S[lane]; add x17, XSP(base), w17, sxtw shift)
                }
                None => self.add(17, base, i64::from(lane << shift)),
            }
            access(self, lane);
            self.code.end_unless_zero(start);
        }
    }

    pub(super) fn gather(
        &mut self,
        place: Place,
        dtype: DType,
        result: u8,
        offsets: Option<u8>,
        mask: u8,
    ) {
        self.load_vector(result.into(), Memory::Zero);
        let load = |own: &mut Self, lane| match dtype {
            DType::F64 => asm!(own.code; ld1 {V(result).D * 1}[lane], [x17]),
            _ => asm!(own.code; ld1 {V(result).S * 1}[lane], [x17]),
        };
        self.for_each_lane((place, dtype), (16 / dtype.bytes() as u32, offsets, mask), load);
    }

    pub(super) fn load_scalar(
        &mut self,
        place: Place,
        dtype: DType,
        result: u8,
        [offsets, mask]: [u8; 2],
    ) {
        self.for_each_lane((place, dtype), (1, Some(offsets), mask), |own, _| match dtype {
            // Any byte but zero is true.
            DType::Bool => asm!(own.code; ldrb w16, [x17]; cmp w16, 0; csetm w16, ne),
            _ => asm!(own.code; ldr x16, [x17]),
        });
        self.splat(result, dtype);
    }

    pub(super) fn scatter(
        &mut self,
        place: Place,
        dtype: DType,
        lanes: u32,
        (value, offsets, mask): (u8, Option<u8>, u8),
    ) {
        self.for_each_lane((place, dtype), (lanes, offsets, mask), |own, lane| match dtype {
            DType::Bool => {
                asm!(own.code; umov w16, V(value).S[lane]; neg w16, w16; strb w16, [x17])
            }
            DType::I64 | DType::F64 => asm!(own.code; st1 {V(value).D * 1}[lane], [x17]),
            DType::F32 | DType::I32 => asm!(own.code; st1 {V(value).S * 1}[lane], [x17]),
        });
    }
}
