//! Vector instructions, in their AVX2 and AVX-512 encodings.
//!
//! A computed mask is kept in a vector register on both. AVX-512 code moves it to `k2` when an
//! instruction needs it there, and caches the constant masks of tails and borders in the other mask
//! registers.

use iced_x86::Code::*;
use iced_x86::Register::{AL, EAX, EDX, K1, K2, K3, K4, K5, K6, K7, RAX, XMM0, YMM0, ZMM0};
use iced_x86::{Code, IcedError, Instruction as Encoded, MemoryOperand, Register};
use tunesmith_ir::Isa;

use super::{FAILED, FLAG, X86, frame};
use crate::machine::{Alu, Instruction, Loadable, Location, Machine, Operands, VectorReg};

/// Round to nearest, with no exception for an inexact result.
pub const NEAREST: i32 = 8;
/// The comparison that holds where neither operand is NaN.
const ORDERED: i32 = 7;

/// An operation's AVX2 and AVX-512 opcodes.
fn alu_codes(op: Alu) -> (Code, Code) {
    match op {
        Alu::Add => (VEX_Vaddps_ymm_ymm_ymmm256, EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er),
        Alu::Sub => (VEX_Vsubps_ymm_ymm_ymmm256, EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er),
        Alu::Mul => (VEX_Vmulps_ymm_ymm_ymmm256, EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er),
        Alu::Div => (VEX_Vdivps_ymm_ymm_ymmm256, EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er),
        Alu::Max => (VEX_Vmaxps_ymm_ymm_ymmm256, EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae),
        Alu::Min => (VEX_Vminps_ymm_ymm_ymmm256, EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae),
        Alu::Less | Alu::LessOrEqual | Alu::Equal | Alu::Unordered => {
            (VEX_Vcmpps_ymm_ymm_ymmm256_imm8, EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae)
        }
        Alu::IntAdd => (VEX_Vpaddd_ymm_ymm_ymmm256, EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32),
        Alu::IntSub => (VEX_Vpsubd_ymm_ymm_ymmm256, EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32),
        Alu::IntMul => (VEX_Vpmulld_ymm_ymm_ymmm256, EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32),
        Alu::IntMax => (VEX_Vpmaxsd_ymm_ymm_ymmm256, EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32),
        Alu::IntMin => (VEX_Vpminsd_ymm_ymm_ymmm256, EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32),
        Alu::IntGreater => (VEX_Vpcmpgtd_ymm_ymm_ymmm256, EVEX_Vpcmpgtd_kr_k1_zmm_zmmm512b32),
        Alu::IntEqual => (VEX_Vpcmpeqd_ymm_ymm_ymmm256, EVEX_Vpcmpeqd_kr_k1_zmm_zmmm512b32),
        Alu::And => (VEX_Vandps_ymm_ymm_ymmm256, EVEX_Vandps_zmm_k1z_zmm_zmmm512b32),
        Alu::Or => (VEX_Vorps_ymm_ymm_ymmm256, EVEX_Vorps_zmm_k1z_zmm_zmmm512b32),
        Alu::Xor => (VEX_Vxorps_ymm_ymm_ymmm256, EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32),
        Alu::SubHalves => (VEX_Vpsubw_ymm_ymm_ymmm256, EVEX_Vpsubw_zmm_k1z_zmm_zmmm512),
        Alu::AddHalves => (VEX_Vpaddw_ymm_ymm_ymmm256, EVEX_Vpaddw_zmm_k1z_zmm_zmmm512),
        Alu::SubBytes => (VEX_Vpsubb_ymm_ymm_ymmm256, EVEX_Vpsubb_zmm_k1z_zmm_zmmm512),
        Alu::MulAddHalves => (VEX_Vpmaddwd_ymm_ymm_ymmm256, EVEX_Vpmaddwd_zmm_k1z_zmm_zmmm512),
        Alu::MulAddBytes => (VEX_Vpmaddubsw_ymm_ymm_ymmm256, EVEX_Vpmaddubsw_zmm_k1z_zmm_zmmm512),
    }
}

/// The immediate that makes `vcmpps` or `vcmppd` do this comparison, if it is one of floats.
pub fn float_predicate(op: Alu) -> Option<i32> {
    let predicates = [Alu::Equal, Alu::Less, Alu::LessOrEqual, Alu::Unordered];
    predicates.iter().position(|&known| known == op).map(|predicate| predicate as i32)
}

pub fn shifted(address: MemoryOperand, bytes: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(address.base, address.displacement + bytes as i64)
}

impl X86 {
    pub(super) fn pick<T>(&self, avx2: T, avx512: T) -> T {
        if self.isa == Isa::Avx2 { avx2 } else { avx512 }
    }

    /// The register at its full width: `ymm` or `zmm`.
    pub(super) fn full(&self, register: VectorReg) -> Register {
        self.pick(YMM0, ZMM0) + register as u32
    }

    pub(super) fn load_vector(&mut self, result: VectorReg, memory: Loadable) {
        let result = self.full(result);
        let (avx2, avx512, location) = match memory {
            Loadable::Zero => {
                let (avx2, avx512) = alu_codes(Alu::Xor);
                return emit!(self, self.pick(avx2, avx512), result, result, result);
            }
            Loadable::Vector(location) => {
                (VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_zmm_k1z_zmmm512, location)
            }
            Loadable::Splat(location) | Loadable::First(location) => {
                (VEX_Vbroadcastss_ymm_m32, EVEX_Vbroadcastss_zmm_k1z_xmmm32, location)
            }
            Loadable::SplatDouble(location) => {
                (VEX_Vbroadcastsd_ymm_m64, EVEX_Vbroadcastsd_zmm_k1z_xmmm64, location)
            }
        };
        emit!(self, self.pick(avx2, avx512), result, self.address(location));
    }

    pub(super) fn store_vector(&mut self, address: MemoryOperand, source: VectorReg) {
        let code = self.pick(VEX_Vmovups_ymmm256_ymm, EVEX_Vmovups_zmmm512_k1z_zmm);
        emit!(self, code, address, self.full(source));
    }

    pub(super) fn store_first_lane(&mut self, address: MemoryOperand, source: VectorReg) {
        let code = self.pick(VEX_Vmovss_m32_xmm, EVEX_Vmovss_m32_k1_xmm);
        emit!(self, code, address, XMM0 + source as u32);
    }

    pub(super) fn emit_masked(
        &mut self,
        instruction: Result<Encoded, IcedError>,
        mask: Register,
        zero: bool,
    ) {
        self.assembler.emit(instruction.map(|mut instruction| {
            instruction.set_op_mask(mask);
            instruction.set_zeroing_masking(zero);
            instruction
        }));
    }

    /// Returns a mask register that holds `lanes`. If none does, the oldest is overwritten.
    fn fixed_mask(&mut self, lanes: u32) -> Register {
        const REGISTERS: [Register; 6] = [K1, K3, K4, K5, K6, K7];
        let count = self.fixed_masks.len();
        let mut held = count.saturating_sub(REGISTERS.len())..count;
        let number = held.find(|&number| self.fixed_masks[number] == lanes).unwrap_or(count);
        let register = REGISTERS[number % REGISTERS.len()];
        if number == count {
            self.fixed_masks.push(lanes);
            let location = self.constant(&[lanes; 16]);
            emit!(self, VEX_Kmovw_kr_km16, register, self.address(location));
        }
        register
    }

    pub(super) fn computed_mask(&mut self, mask: Register) -> Register {
        emit!(self, EVEX_Vpmovd2m_kr_zmm, K2, mask);
        K2
    }

    fn load_masked(&mut self, mask: Register, result: Register, location: Location) {
        let load = Encoded::with2(EVEX_Vmovups_zmm_k1z_zmmm512, result, self.address(location));
        self.emit_masked(load, mask, true);
    }

    fn store_masked(&mut self, mask: Register, location: Location, source: Register) {
        let store = Encoded::with2(EVEX_Vmovups_zmmm512_k1z_zmm, self.address(location), source);
        self.emit_masked(store, mask, false);
    }

    pub(super) fn vector_instruction(&mut self, instruction: &Instruction, operands: Operands) {
        let (result, [a, b, _]) =
            (self.full(operands.result), operands.sources.map(|s| self.full(s)));
        let avx2 = self.isa == Isa::Avx2;
        match *instruction {
            Instruction::Alu(op) => self.alu(op, operands),
            Instruction::MulAdd => {
                let code = self.pick(
                    VEX_Vfmadd231ps_ymm_ymm_ymmm256,
                    EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er,
                );
                last_source!(self, operands[2], |c| emit!(self, code, result, b, c));
            }
            Instruction::Blend if avx2 => last_source!(self, operands[2], |c| {
                emit!(self, VEX_Vblendvps_ymm_ymm_ymmm256_ymm, result, b, c, a)
            }),
            Instruction::Blend => {
                let (mask, code) = (self.computed_mask(a), EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32);
                let blend = last_source!(self, operands[2], |c| Encoded::with3(code, result, b, c));
                self.emit_masked(blend, mask, false);
            }
            Instruction::Sqrt => {
                let code = self.pick(VEX_Vsqrtps_ymm_ymmm256, EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er);
                emit!(self, code, result, a);
            }
            Instruction::Round => {
                let code = self.pick(
                    VEX_Vroundps_ymm_ymmm256_imm8,
                    EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae,
                );
                emit!(self, code, result, a, NEAREST);
            }
            Instruction::ToInt => {
                let code =
                    self.pick(VEX_Vcvttps2dq_ymm_ymmm256, EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae);
                emit!(self, code, result, a);
            }
            Instruction::RoundToInt => {
                let code =
                    self.pick(VEX_Vcvtps2dq_ymm_ymmm256, EVEX_Vcvtps2dq_zmm_k1z_zmmm512b32_er);
                emit!(self, code, result, a);
            }
            Instruction::ShiftRightSigned(bits) => {
                let code = self.pick(VEX_Vpsrad_ymm_ymm_imm8, EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8);
                emit!(self, code, result, a, i32::from(bits));
            }
            Instruction::Dot(kind) => self.dot(kind, operands),
            Instruction::LoadNarrow(ref access) => self.load_narrow(access, operands),
            Instruction::StoreNarrow(ref access) => self.store_narrow(access, operands),
            Instruction::ToFloat => {
                let code =
                    self.pick(VEX_Vcvtdq2ps_ymm_ymmm256, EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er);
                emit!(self, code, result, a);
            }
            Instruction::ShiftLeft(bits) => {
                let code = self.pick(VEX_Vpslld_ymm_ymm_imm8, EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8);
                emit!(self, code, result, a, i32::from(bits));
            }
            Instruction::ShiftRight(bits) => {
                let code = self.pick(VEX_Vpsrld_ymm_ymm_imm8, EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8);
                emit!(self, code, result, a, i32::from(bits));
            }
            Instruction::Swap(distance) => self.swap(result, a, distance),
            Instruction::Permute => {
                let code =
                    self.pick(VEX_Vpermps_ymm_ymm_ymmm256, EVEX_Vpermps_zmm_k1z_zmm_zmmm512b32);
                last_source!(self, operands[1], |source| emit!(self, code, result, a, source));
            }
            Instruction::Unzip { groups, odd } => self.unzip(result, [a, b], groups, odd),
            Instruction::MulAddLane(_) => unreachable!("x86 has no lane access"),
            Instruction::UnlessNan(op) => {
                let ((_, compare), (_, code)) = (alu_codes(Alu::Equal), alu_codes(op));
                emit!(self, compare, K2, a, a, ORDERED);
                let picked =
                    last_source!(self, operands[1], |b| Encoded::with3(code, result, a, b));
                self.emit_masked(picked, K2, false);
            }
            Instruction::Load(memory) => self.load(operands.result, memory),
            Instruction::LoadLanes(location, lanes) => {
                let mask = self.fixed_mask(lanes);
                self.load_masked(mask, result, location);
            }
            Instruction::LoadMasked(location) if avx2 => {
                emit!(self, VEX_Vmaskmovps_ymm_ymm_m256, result, a, self.address(location));
            }
            Instruction::LoadMasked(location) => {
                let mask = self.computed_mask(a);
                self.load_masked(mask, result, location);
            }
            Instruction::Gather(location) => self.gather(location, operands),
            Instruction::Store(location, lanes) => self.store(location, lanes, operands),
            Instruction::Stream(location) => self.stream(location, operands.sources[0]),
            Instruction::StoreMasked(location) if avx2 => {
                emit!(self, VEX_Vmaskmovps_m256_ymm_ymm, self.address(location), b, a);
            }
            Instruction::StoreMasked(location) => {
                let mask = self.computed_mask(b);
                self.store_masked(mask, location, a);
            }
            Instruction::Matrix(instruction) => self.matrix(instruction),
            Instruction::Prefetch(location) => emit!(self, Prefetcht1_m8, self.address(location)),
            Instruction::Fail | Instruction::Flag => {
                match avx2 {
                    true => emit!(self, VEX_Vmovmskps_r32_ymm, EAX, a),
                    false => emit!(self, VEX_Kmovw_r32_kr, EAX, self.computed_mask(a)),
                }
                let slot = if matches!(instruction, Instruction::Fail) { FAILED } else { FLAG };
                emit!(self, Or_rm32_r32, frame(slot), EAX);
            }
            Instruction::IntDivide(divisor) => self.divide_lanes(divisor, operands),
            Instruction::Quotient => self.quotient_lanes(operands),
            Instruction::Join => {
                let (code, pattern) = self.pick(
                    (VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, 0x20),
                    (EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8, 0b01_00_01_00),
                );
                emit!(self, code, result, a, b, pattern);
            }
            Instruction::Double(instruction) => self.double(instruction, operands),
            Instruction::I64(op) => self.i64_op(op, operands),
            Instruction::Splat(home, constant, dtype) => {
                self.splat(home, constant, dtype, operands.result);
            }
            Instruction::LoadScalar(location, dtype) => self.load_scalar(location, dtype, operands),
            Instruction::Scatter(location, dtype, lanes) => {
                self.scatter(location, dtype, lanes, operands)
            }
            Instruction::StoreLanes(location, ref lanes) => {
                let staged = self.stage(operands, 1)[0];
                for &(lane, bytes) in lanes {
                    emit!(self, Mov_r32_rm32, EDX, frame(staged + 4 * lane as i32));
                    emit!(self, Mov_rm32_r32, self.address(location.offset_by(bytes)), EDX);
                }
            }
        }
    }

    fn alu(&mut self, op: Alu, operands: Operands) {
        let ((avx2, avx512), predicate) = (alu_codes(op), float_predicate(op));
        let (code, a) = (self.pick(avx2, avx512), self.full(operands.sources[0]));
        let compares = predicate.is_some() || matches!(op, Alu::IntGreater | Alu::IntEqual);
        let result = self.full(operands.result);
        let into = if compares { self.pick(result, K2) } else { result };
        last_source!(self, operands[1], |b| match predicate {
            Some(predicate) => emit!(self, code, into, a, b, predicate),
            None => emit!(self, code, into, a, b),
        });
        if into == K2 {
            emit!(self, EVEX_Vpmovm2d_zmm_kr, result, K2);
        }
    }

    fn swap(&mut self, result: Register, source: Register, distance: usize) {
        let (neighbours, pairs) = (0b10_11_00_01, 0b01_00_11_10);
        let pattern = if matches!(distance, 1 | 4) { neighbours } else { pairs };
        if distance < 4 {
            let code =
                self.pick(VEX_Vpermilps_ymm_ymmm256_imm8, EVEX_Vpermilps_zmm_k1z_zmmm512b32_imm8);
            emit!(self, code, result, source, pattern);
        } else {
            let (code, pattern) = self.pick(
                (VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, 1),
                (EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8, pattern),
            );
            emit!(self, code, result, source, source, pattern);
        }
    }

    fn unzip(&mut self, result: Register, [a, b]: [Register; 2], groups: bool, odd: bool) {
        let (of_four, of_two) = if odd { (0b11_01_11_01, 0x31) } else { (0b10_00_10_00, 0x20) };
        let (code, pattern) = match (groups, self.isa == Isa::Avx512) {
            (false, false) => (VEX_Vshufps_ymm_ymm_ymmm256_imm8, of_four),
            (false, true) => (EVEX_Vshufps_zmm_k1z_zmm_zmmm512b32_imm8, of_four),
            (true, false) => (VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, of_two),
            (true, true) => (EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8, of_four),
        };
        emit!(self, code, result, a, b, pattern);
    }

    fn gather(&mut self, location: Location, operands: Operands) {
        let [offsets, mask, _] = operands.sources;
        // A gather merges into its result, so clearing that first breaks the dependence on it.
        self.load_vector(operands.result, Loadable::Zero);
        let address =
            MemoryOperand { index: self.full(offsets), scale: 4, ..self.address(location) };
        let result = self.full(operands.result);
        if self.isa == Isa::Avx2 {
            self.copy(operands.spare, mask);
            emit!(self, VEX_Vgatherdps_ymm_vm32y_ymm, result, address, self.full(operands.spare));
        } else {
            let mask = self.computed_mask(self.full(mask));
            let gather = Encoded::with2(EVEX_Vgatherdps_zmm_k1_vm32z, result, address);
            self.emit_masked(gather, mask, false);
        }
    }

    /// A non-temporal store faults unless it is aligned, and a caller's buffer may not be.
    fn stream(&mut self, location: Location, source: VectorReg) {
        let [aligned, done] = [(); 2].map(|()| self.assembler.new_label());
        let address = MemoryOperand::with_base(RAX);
        emit!(self, Lea_r64_m, RAX, self.address(location));
        emit!(self, Test_AL_imm8, AL, 4 * self.isa.lanes() as i32 - 1);
        self.assembler.jump(Je_rel32_64, aligned);
        self.store_vector(address, source);
        self.assembler.jump(Jmp_rel32_64, done);
        self.assembler.place_label(aligned);
        let code = self.pick(VEX_Vmovntps_m256_ymm, EVEX_Vmovntps_m512_zmm);
        emit!(self, code, address, self.full(source));
        self.assembler.place_label(done);
        self.has_streams = true;
    }

    fn store(&mut self, location: Location, lanes: usize, operands: Operands) {
        let mut source = operands.sources[0];
        if self.isa == Isa::Avx512 && (2..16).contains(&lanes) {
            let mask = self.fixed_mask((1 << lanes) - 1);
            return self.store_masked(mask, location, self.full(source));
        }
        let mut address = self.address(location);
        if lanes as i64 == self.isa.lanes() {
            return self.store_vector(address, source);
        }
        // AVX2's masked store is microcoded on some processors, so a tail is stored in pieces.
        if lanes >= 4 {
            emit!(self, VEX_Vmovups_xmmm128_xmm, address, XMM0 + source as u32);
        }
        if lanes > 4 {
            let upper = XMM0 + operands.spare as u32;
            emit!(self, VEX_Vextractf128_xmmm128_ymm_imm8, upper, self.full(source), 1);
            (source, address) = (operands.spare, shifted(address, 16));
        }
        let rest = XMM0 + source as u32;
        match lanes % 4 {
            0 => {}
            1 => self.store_first_lane(address, source),
            _ => emit!(self, VEX_Vmovlps_m64_xmm, address, rest),
        }
        if lanes % 4 == 3 {
            emit!(self, VEX_Vextractps_rm32_xmm_imm8, shifted(address, 8), rest, 2);
        }
    }
}
