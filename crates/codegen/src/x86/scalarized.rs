//! Operations that x86 has no vector instruction for. Their lanes go through the stack frame to
//! scalar registers and back.

use iced_x86::Code::*;
use iced_x86::MemoryOperand;
use iced_x86::Register::{DL, EAX, EDX, RAX, RDX, XMM0};
use tunesmith_ir::DType;

use super::{STAGING, X86, frame};
use crate::machine::{Home, I64Op, Label, Loadable, Location, Machine, Operands, VectorReg};

impl X86 {
    /// Stores the first `count` sources in the frame's staging area, and returns their offsets.
    pub(super) fn stage(&mut self, operands: Operands, count: usize) -> [i32; 3] {
        for (offset, source) in STAGING.into_iter().zip(operands.sources).take(count) {
            self.spill(offset, source);
        }
        STAGING
    }

    /// Fills a vector with the scalar at the start of the staging area.
    fn unstage(&mut self, result: VectorReg, dtype: DType) {
        let splat = if dtype.bytes() == 8 { Loadable::SplatDouble } else { Loadable::Splat };
        self.load(result, splat(Location::Frame(STAGING[0])));
    }

    pub(super) fn splat(
        &mut self,
        home: Option<Home>,
        constant: i64,
        dtype: DType,
        result: VectorReg,
    ) {
        self.linear_combination(
            Home::Frame(STAGING[0]),
            home.map(|home| (home, 1)).as_slice(),
            constant,
        );
        self.unstage(result, dtype);
    }

    pub(super) fn i64_op(&mut self, op: I64Op, operands: Operands) {
        let [first, second, _] = self.stage(operands, 2);
        let (a, b) = (frame(first), frame(second));
        emit!(self, Mov_r64_rm64, RAX, a);
        match op {
            I64Op::Add => emit!(self, Add_r64_rm64, RAX, b),
            I64Op::Sub => emit!(self, Sub_r64_rm64, RAX, b),
            I64Op::Mul => emit!(self, Imul_r64_rm64, RAX, b),
            I64Op::Quotient => {
                emit!(self, Cqo);
                emit!(self, Idiv_rm64, b);
            }
            I64Op::Max | I64Op::Min => {
                emit!(self, Cmp_rm64_r64, b, RAX);
                emit!(self, if op == I64Op::Max { Cmovg_r64_rm64 } else { Cmovl_r64_rm64 }, RAX, b);
            }
            I64Op::Less | I64Op::Equal => {
                emit!(self, Cmp_rm64_r64, b, RAX);
                self.set(RAX, 0);
                self.set(RDX, -1);
                let code = if op == I64Op::Less { Cmovg_r64_rm64 } else { Cmove_r64_rm64 };
                emit!(self, code, RAX, RDX);
            }
            I64Op::FromI32 => emit!(self, Movsxd_r64_rm32, RAX, a),
            I64Op::FromF32 => emit!(self, VEX_Vcvttss2si_r64_xmmm32, RAX, a),
            I64Op::FromF64 => emit!(self, VEX_Vcvttsd2si_r64_xmmm64, RAX, a),
            I64Op::ToI32 => {}
            I64Op::ToF64 => {
                let code = self.pick(VEX_Vcvtsi2sd_xmm_xmm_rm64, EVEX_Vcvtsi2sd_xmm_xmm_rm64_er);
                let result = XMM0 + operands.result as u32;
                emit!(self, code, result, result, RAX);
                self.spill(first, operands.result);
                return self.unstage(operands.result, DType::F64);
            }
            I64Op::ToF32 => {
                let code = self.pick(VEX_Vcvtsi2ss_xmm_xmm_rm64, EVEX_Vcvtsi2ss_xmm_xmm_rm64_er);
                let result = XMM0 + operands.result as u32;
                emit!(self, code, result, result, RAX);
                self.store_first_lane(a, operands.result);
                return self.unstage(operands.result, DType::F32);
            }
        }
        emit!(self, Mov_rm64_r64, a, RAX);
        self.unstage(operands.result, if op == I64Op::ToI32 { DType::I32 } else { DType::I64 });
    }

    pub(super) fn divide_lanes(&mut self, divisor: i32, operands: Operands) {
        let [lanes, by, _] = self.stage(operands, 1);
        emit!(self, Mov_rm32_imm32, frame(by), divisor);
        for lane in (0..self.isa.lanes() as i32).map(|lane| frame(lanes + 4 * lane)) {
            emit!(self, Mov_r32_rm32, EAX, lane);
            emit!(self, Cdq);
            emit!(self, Idiv_rm32, frame(by));
            // A negative remainder means that the quotient was rounded up.
            emit!(self, Sar_rm32_imm8, EDX, 31);
            emit!(self, Add_r32_rm32, EAX, EDX);
            emit!(self, Mov_rm32_r32, lane, EAX);
        }
        self.load(operands.result, Loadable::Vector(Location::Frame(lanes)));
    }

    pub(super) fn quotient_lanes(&mut self, operands: Operands) {
        let [lanes, by, _] = self.stage(operands, 2);
        for offset in (0..self.isa.lanes() as i32).map(|lane| 4 * lane) {
            emit!(self, Mov_r32_rm32, EAX, frame(lanes + offset));
            emit!(self, Cdq);
            emit!(self, Idiv_rm32, frame(by + offset));
            emit!(self, Mov_rm32_r32, frame(lanes + offset), EAX);
        }
        self.load(operands.result, Loadable::Vector(Location::Frame(lanes)));
    }

    /// Puts an element's address in `rax`, or jumps to the returned label if its mask is false.
    /// `offset` and `mask` are frame offsets, at which those two values are stored.
    pub(super) fn locate(
        &mut self,
        location: Location,
        dtype: DType,
        offset: i32,
        mask: i32,
    ) -> Label {
        let skip = self.new_label();
        emit!(self, Cmp_rm32_imm8, frame(mask), 0);
        self.assembler.jump(Je_rel32_64, skip);
        emit!(self, Movsxd_r64_rm32, RDX, frame(offset));
        let address =
            MemoryOperand { index: RDX, scale: dtype.bytes() as u32, ..self.address(location) };
        emit!(self, Lea_r64_m, RAX, address);
        skip
    }

    pub(super) fn load_scalar(&mut self, location: Location, dtype: DType, operands: Operands) {
        let [offset, mask, _] = self.stage(operands, 2);
        let skip = self.locate(location, dtype, offset, mask);
        let element = MemoryOperand::with_base(RAX);
        if dtype == DType::Bool {
            // Any byte but zero is true.
            emit!(self, Movzx_r32_rm8, EDX, element);
            emit!(self, Neg_rm32, EDX);
            emit!(self, Sar_rm32_imm8, EDX, 31);
        } else {
            emit!(self, Mov_r64_rm64, RDX, element);
        }
        emit!(self, Mov_rm64_r64, frame(STAGING[0]), RDX);
        self.place_label(skip);
        self.unstage(operands.result, dtype);
    }

    pub(super) fn scatter(
        &mut self,
        location: Location,
        dtype: DType,
        lanes: usize,
        operands: Operands,
    ) {
        let staged = self.stage(operands, 3);
        for lane in 0..lanes as i32 {
            let [_, offset, mask] = staged.map(|start| start + 4 * lane);
            let value = staged[0] + dtype.bytes() as i32 * lane;
            let skip = self.locate(location, dtype, offset, mask);
            let element = MemoryOperand::with_base(RAX);
            emit!(self, Mov_r64_rm64, RDX, frame(value));
            match dtype {
                DType::Bool => {
                    emit!(self, Neg_rm32, EDX);
                    emit!(self, Mov_rm8_r8, element, DL);
                }
                DType::I64 | DType::F64 => emit!(self, Mov_rm64_r64, element, RDX),
                _ => emit!(self, Mov_rm32_r32, element, EDX),
            }
            self.place_label(skip);
        }
    }
}
