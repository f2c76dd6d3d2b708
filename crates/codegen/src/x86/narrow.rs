//! Loads that widen, stores that narrow, and dot products. Lanes that are not contiguous in memory
//! are put next to each other in the stack frame.

use iced_x86::Code::*;
use iced_x86::Register::{DL, DX, EDX, RAX, RDX, XMM0, YMM0};
use iced_x86::{MemoryOperand, Register};
use tunesmith_ir::loops::Packing;
use tunesmith_ir::{DType, Dot, Isa};

use super::vector::{NEAREST, shifted};
use super::{STAGING, X86, frame};
use crate::machine::{
    Instruction, Label, Loadable, Location, Machine, NarrowAccess, NarrowLanes, Operands, VectorReg,
};

/// Where lanes are put next to each other. The other two slots hold offsets and masks.
const GATHERED: i32 = STAGING[2];

impl X86 {
    pub(super) fn dot(&mut self, kind: Dot, operands: Operands) {
        let code = match kind {
            Dot::U8ByI8 => {
                self.pick(VEX_Vpdpbusd_ymm_ymm_ymmm256, EVEX_Vpdpbusd_zmm_k1z_zmm_zmmm512b32)
            }
            Dot::I16 => {
                self.pick(VEX_Vpdpwssd_ymm_ymm_ymmm256, EVEX_Vpdpwssd_zmm_k1z_zmm_zmmm512b32)
            }
            Dot::Bf16 => EVEX_Vdpbf16ps_zmm_k1z_zmm_zmmm512b32,
            Dot::I8 | Dot::U8 => unreachable!("x86 has no such instruction"),
        };
        let (result, a) = (self.full(operands.result), self.full(operands.sources[1]));
        last_source!(self, operands[2], |b| emit!(self, code, result, a, b));
    }

    pub(super) fn load_narrow(&mut self, access: &NarrowAccess, operands: Operands) {
        let (&NarrowAccess { location, packing, .. }, result) = (access, operands.result);
        let skip = access.is_guarded.then(|| self.skip_unless(operands.sources[0]));
        match &access.lanes {
            NarrowLanes::Contiguous => {
                let address = self.address(location);
                self.widen(result, Some(address), packing);
            }
            NarrowLanes::Broadcast => {
                let code = match packing.bytes() {
                    1 => self.pick(VEX_Vpbroadcastb_ymm_xmmm8, EVEX_Vpbroadcastb_zmm_k1z_xmmm8),
                    2 => self.pick(VEX_Vpbroadcastw_ymm_xmmm16, EVEX_Vpbroadcastw_zmm_k1z_xmmm16),
                    _ => self.pick(VEX_Vbroadcastss_ymm_m32, EVEX_Vbroadcastss_zmm_k1z_xmmm32),
                };
                emit!(self, code, self.full(result), self.address(location));
                self.widen(result, None, packing);
            }
            lanes => {
                self.move_lanes(access, lanes, [operands.sources[0], operands.sources[1]], true);
                self.widen(result, Some(frame(GATHERED)), packing);
            }
        }
        skip.into_iter().for_each(|skip| self.place_label(skip));
    }

    pub(super) fn store_narrow(&mut self, access: &NarrowAccess, operands: Operands) {
        let [value, rest @ ..] = operands.sources;
        let skip = access.is_guarded.then(|| self.skip_unless(rest[0]));
        match &access.lanes {
            NarrowLanes::Contiguous => {
                self.narrow(access.location, value, access.packing, operands.spare)
            }
            lanes => {
                self.narrow(Location::Frame(GATHERED), value, access.packing, operands.spare);
                self.move_lanes(access, lanes, rest, false);
            }
        }
        skip.into_iter().for_each(|skip| self.place_label(skip));
    }

    /// Jumps to the returned label if the mask's first lane is false.
    fn skip_unless(&mut self, mask: VectorReg) -> Label {
        let skip = self.new_label();
        self.store_first_lane(frame(STAGING[0]), mask);
        emit!(self, Cmp_rm32_imm8, frame(STAGING[0]), 0);
        self.assembler.jump(Je_rel32_64, skip);
        skip
    }

    /// Widens contiguous lanes from memory, or else from the low end of `result` itself.
    fn widen(&mut self, result: VectorReg, memory: Option<MemoryOperand>, packing: Packing) {
        let (avx2, avx512) = match (packing.dtype, packing.count) {
            (DType::U8, 1) => (VEX_Vpmovzxbd_ymm_xmmm64, EVEX_Vpmovzxbd_zmm_k1z_xmmm128),
            (DType::I8, 1) => (VEX_Vpmovsxbd_ymm_xmmm64, EVEX_Vpmovsxbd_zmm_k1z_xmmm128),
            (DType::U8, 2) => (VEX_Vpmovzxbw_ymm_xmmm128, EVEX_Vpmovzxbw_zmm_k1z_ymmm256),
            (DType::I8, 2) => (VEX_Vpmovsxbw_ymm_xmmm128, EVEX_Vpmovsxbw_zmm_k1z_ymmm256),
            (DType::I16, 1) => (VEX_Vpmovsxwd_ymm_xmmm128, EVEX_Vpmovsxwd_zmm_k1z_ymmm256),
            (DType::Bf16, 1) => (VEX_Vpmovzxwd_ymm_xmmm128, EVEX_Vpmovzxwd_zmm_k1z_ymmm256),
            (DType::F16, 1) => (VEX_Vcvtph2ps_ymm_xmmm128, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae),
            _ if memory.is_none() => return,
            _ => (VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_zmm_k1z_zmmm512),
        };
        let low = if packing.bytes() == 1 { XMM0 } else { self.pick(XMM0, YMM0) };
        match memory {
            Some(address) => emit!(self, self.pick(avx2, avx512), self.full(result), address),
            None => emit!(self, self.pick(avx2, avx512), self.full(result), low + result as u32),
        }
        if (packing.dtype, packing.count) == (DType::Bf16, 1) {
            let operands = Operands { result, sources: [result; 3], ..Operands::default() };
            self.vector_instruction(&Instruction::ShiftLeft(16), operands);
        }
    }

    /// Stores the part of each lane that its elements need, contiguously.
    fn narrow(&mut self, to: Location, mut value: VectorReg, packing: Packing, spare: VectorReg) {
        let (address, is_bf16) = (self.address(to), packing.dtype == DType::Bf16);
        if packing.bytes() == 4 {
            return self.store_vector(address, value);
        }
        if packing.dtype == DType::F16 {
            let code =
                self.pick(VEX_Vcvtps2ph_xmmm128_ymm_imm8, EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae);
            return emit!(self, code, address, self.full(value), NEAREST);
        }
        if self.isa == Isa::Avx512 {
            if is_bf16 {
                let operands =
                    Operands { result: spare, sources: [value; 3], ..Operands::default() };
                self.vector_instruction(&Instruction::ShiftRight(16), operands);
                value = spare;
            }
            let code = match (packing.bytes(), packing.count) {
                (1, _) => EVEX_Vpmovdb_xmmm128_k1z_zmm,
                (_, 1) => EVEX_Vpmovdw_ymmm256_k1z_zmm,
                _ => EVEX_Vpmovwb_ymmm256_k1z_zmm,
            };
            return emit!(self, code, address, self.full(value));
        }
        // A byte shuffle stays within each half of the register, and the halves are then joined.
        let [first, second] = match (packing.bytes(), packing.count) {
            (1, _) => [[0, 4, 8, 12]; 2],
            (_, 1) if is_bf16 => [[2, 3, 6, 7], [10, 11, 14, 15]],
            (_, 1) => [[0, 1, 4, 5], [8, 9, 12, 13]],
            _ => [[0, 2, 4, 6], [8, 10, 12, 14]],
        }
        .map(u32::from_le_bytes);
        let order = self.constant(&[[first, second]; 4].concat());
        let (whole, half) = (self.full(spare), XMM0 + spare as u32);
        emit!(self, VEX_Vpshufb_ymm_ymm_ymmm256, whole, self.full(value), self.address(order));
        if packing.bytes() == 2 {
            emit!(self, VEX_Vpermq_ymm_ymmm256_imm8, whole, whole, 0b10_00);
            return emit!(self, VEX_Vmovups_xmmm128_xmm, address, half);
        }
        self.store_first_lane(address, spare);
        emit!(self, VEX_Vextractf128_xmmm128_ymm_imm8, half, whole, 1);
        self.store_first_lane(shifted(address, 4), spare);
    }

    /// Moves scattered lanes into the frame if `inward`, and otherwise out of it.
    fn move_lanes(
        &mut self,
        access: &NarrowAccess,
        lanes: &NarrowLanes,
        [offsets, mask]: [VectorReg; 2],
        inward: bool,
    ) {
        let size = access.packing.bytes();
        let gathered = |byte: usize| Location::Frame(GATHERED + byte as i32);
        let NarrowLanes::Listed(lanes) = lanes else {
            self.spill(STAGING[0], offsets);
            self.spill(STAGING[1], mask);
            for lane in 0..self.isa.lanes() as usize {
                let [offset, mask, _] = STAGING.map(|start| start + 4 * lane as i32);
                let skip = self.locate(access.location, access.packing.dtype, offset, mask);
                let ends = [MemoryOperand::with_base(RAX), self.address(gathered(lane * size))];
                self.move_bytes(ends, size, inward);
                self.place_label(skip);
            }
            return;
        };
        let follows = |a: &(usize, i64), b: &(usize, i64)| (a.0 + 1, a.1 + size as i64) == *b;
        for run in lanes.chunk_by(follows) {
            let ((lane, offset), mut done) = (run[0], 0);
            while let Some(log) = (run.len() * size - done).min(8).checked_ilog2() {
                let outside = self.address(access.location.offset_by(offset + done as i64));
                let ends = [outside, self.address(gathered(lane * size + done))];
                self.move_bytes(ends, 1 << log, inward);
                done += 1 << log;
            }
        }
    }

    /// Copies 1, 2, 4 or 8 bytes from the first address to the second, or else the other way.
    fn move_bytes(&mut self, [a, b]: [MemoryOperand; 2], bytes: usize, forwards: bool) {
        let (load, whole, store, part): (_, Register, _, Register) = match bytes {
            1 => (Movzx_r32_rm8, EDX, Mov_rm8_r8, DL),
            2 => (Movzx_r32_rm16, EDX, Mov_rm16_r16, DX),
            4 => (Mov_r32_rm32, EDX, Mov_rm32_r32, EDX),
            _ => (Mov_r64_rm64, RDX, Mov_rm64_r64, RDX),
        };
        let (from, to) = if forwards { (a, b) } else { (b, a) };
        emit!(self, load, whole, from);
        emit!(self, store, to, part);
    }
}
