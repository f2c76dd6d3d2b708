//! Operations that NEON has no vector instruction for. Their lanes go through scalar registers.

use tunesmith_ir::DType;

use super::Neon;
use crate::machine::{I64Op, Loadable, Location};

impl Neon {
    /// Fills a vector with `x16`, or with its low half.
    pub(super) fn splat(&mut self, result: u8, dtype: DType) {
        match dtype {
            DType::I64 | DType::F64 => asm!(self.code; dup V(result).D2, x16),
            _ => asm!(self.code; dup V(result).S4, w16),
        }
    }

    pub(super) fn i64_op(&mut self, op: I64Op, result: u8, [a, b]: [u8; 2]) {
        asm!(self.code; umov x16, V(a).D[0]; umov x17, V(b).D[0]);
        match op {
            I64Op::Add => asm!(self.code; add x16, x16, x17),
            I64Op::Sub => asm!(self.code; sub x16, x16, x17),
            I64Op::Mul => asm!(self.code; mul x16, x16, x17),
            I64Op::Quotient => asm!(self.code; sdiv x16, x16, x17),
            I64Op::Max => asm!(self.code; cmp x16, x17; csel x16, x16, x17, gt),
            I64Op::Min => asm!(self.code; cmp x16, x17; csel x16, x16, x17, lt),
            I64Op::Less => asm!(self.code; cmp x16, x17; csetm x16, lt),
            I64Op::Equal => asm!(self.code; cmp x16, x17; csetm x16, eq),
            I64Op::FromI32 => asm!(self.code; sxtw x16, w16),
            I64Op::FromF32 => asm!(self.code; fcvtzs x16, S(a)),
            I64Op::FromF64 => asm!(self.code; fcvtzs x16, D(a)),
            I64Op::ToF64 => {
                return asm!(self.code; scvtf D(result), x16; dup V(result).D2, V(result).D[0]);
            }
            I64Op::ToI32 => return self.splat(result, DType::I32),
            I64Op::ToF32 => {
                return asm!(self.code; scvtf S(result), x16; dup V(result).S4, V(result).S[0]);
            }
        }
        self.splat(result, DType::I64);
    }

    /// Divides by the register in `Ok`, rounding toward zero, or by the constant in `Err`, rounding
    /// down.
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
    /// Without `offsets`, the elements are consecutive.
    pub(super) fn for_each_lane(
        &mut self,
        (location, dtype): (Location, DType),
        (lanes, offsets, mask): (u32, Option<u8>, u8),
        access: impl Fn(&mut Self, u32),
    ) {
        let ((base, _), shift) = (self.address(location, 0), dtype.bytes().ilog2());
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
        location: Location,
        dtype: DType,
        result: u8,
        offsets: Option<u8>,
        mask: u8,
    ) {
        self.load_vector(result.into(), Loadable::Zero);
        let load = |neon: &mut Self, lane| match dtype {
            DType::F64 => asm!(neon.code; ld1 {V(result).D * 1}[lane], [x17]),
            _ => asm!(neon.code; ld1 {V(result).S * 1}[lane], [x17]),
        };
        self.for_each_lane((location, dtype), (16 / dtype.bytes() as u32, offsets, mask), load);
    }

    pub(super) fn load_scalar(
        &mut self,
        location: Location,
        dtype: DType,
        result: u8,
        [offsets, mask]: [u8; 2],
    ) {
        self.for_each_lane((location, dtype), (1, Some(offsets), mask), |neon, _| match dtype {
            // Any byte but zero is true.
            DType::Bool => asm!(neon.code; ldrb w16, [x17]; cmp w16, 0; csetm w16, ne),
            _ => asm!(neon.code; ldr x16, [x17]),
        });
        self.splat(result, dtype);
    }

    pub(super) fn scatter(
        &mut self,
        location: Location,
        dtype: DType,
        lanes: u32,
        (value, offsets, mask): (u8, Option<u8>, u8),
    ) {
        self.for_each_lane((location, dtype), (lanes, offsets, mask), |neon, lane| match dtype {
            DType::Bool => {
                asm!(neon.code; umov w16, V(value).S[lane]; neg w16, w16; strb w16, [x17])
            }
            DType::I64 | DType::F64 => asm!(neon.code; st1 {V(value).D * 1}[lane], [x17]),
            _ => asm!(neon.code; st1 {V(value).S * 1}[lane], [x17]),
        });
    }
}
