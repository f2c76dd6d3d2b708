//! Vector instructions on lanes of 64 bits, in their AVX2 and AVX-512 encodings.

use iced_x86::Code::*;
use iced_x86::Register::{K2, RAX, RIP, XMM0, YMM0};
use iced_x86::{Code, Instruction as Encoded, MemoryOperand, Register};
use tunesmith_ir::{DType, Isa};

use super::X86;
use super::vector::{NEAREST, float_predicate};
use crate::machine::{Alu, Double, Loadable, Location, Operands, VectorReg};

/// An operation's AVX2 and AVX-512 opcodes.
fn alu_codes(op: Alu) -> (Code, Code) {
    match op {
        Alu::Add => (VEX_Vaddpd_ymm_ymm_ymmm256, EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er),
        Alu::Sub => (VEX_Vsubpd_ymm_ymm_ymmm256, EVEX_Vsubpd_zmm_k1z_zmm_zmmm512b64_er),
        Alu::Mul => (VEX_Vmulpd_ymm_ymm_ymmm256, EVEX_Vmulpd_zmm_k1z_zmm_zmmm512b64_er),
        Alu::Div => (VEX_Vdivpd_ymm_ymm_ymmm256, EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er),
        Alu::Max => (VEX_Vmaxpd_ymm_ymm_ymmm256, EVEX_Vmaxpd_zmm_k1z_zmm_zmmm512b64_sae),
        Alu::Min => (VEX_Vminpd_ymm_ymm_ymmm256, EVEX_Vminpd_zmm_k1z_zmm_zmmm512b64_sae),
        Alu::Less | Alu::LessOrEqual | Alu::Equal => {
            (VEX_Vcmppd_ymm_ymm_ymmm256_imm8, EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae)
        }
        Alu::IntAdd => (VEX_Vpaddq_ymm_ymm_ymmm256, EVEX_Vpaddq_zmm_k1z_zmm_zmmm512b64),
        Alu::IntSub => (VEX_Vpsubq_ymm_ymm_ymmm256, EVEX_Vpsubq_zmm_k1z_zmm_zmmm512b64),
        _ => unreachable!("{op:?} is never selected for 64-bit lanes"),
    }
}

impl X86 {
    fn lower_half(&self, register: VectorReg) -> Register {
        self.pick(XMM0, YMM0) + register as u32
    }

    pub(super) fn double(&mut self, instruction: Double, operands: Operands) {
        let (result, [a, b, _]) =
            (self.full(operands.result), operands.sources.map(|source| self.full(source)));
        match instruction {
            Double::Alu(op) => {
                let (avx2, avx512) = alu_codes(op);
                let (code, into) = (self.pick(avx2, avx512), self.pick(result, K2));
                last_source!(self, operands[1], |b| match float_predicate(op) {
                    Some(predicate) => emit!(self, code, into, a, b, predicate),
                    None => return emit!(self, code, result, a, b),
                });
                if into == K2 {
                    emit!(self, EVEX_Vpmovm2q_zmm_kr, result, K2);
                }
            }
            Double::MulAdd => {
                let code = self.pick(
                    VEX_Vfmadd231pd_ymm_ymm_ymmm256,
                    EVEX_Vfmadd231pd_zmm_k1z_zmm_zmmm512b64_er,
                );
                last_source!(self, operands[2], |c| emit!(self, code, result, b, c));
            }
            Double::Sqrt => {
                let code = self.pick(VEX_Vsqrtpd_ymm_ymmm256, EVEX_Vsqrtpd_zmm_k1z_zmmm512b64_er);
                emit!(self, code, result, a);
            }
            Double::Round => {
                let code = self.pick(
                    VEX_Vroundpd_ymm_ymmm256_imm8,
                    EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae,
                );
                emit!(self, code, result, a, NEAREST);
            }
            Double::ShiftLeft(bits) => {
                let code = self.pick(VEX_Vpsllq_ymm_ymm_imm8, EVEX_Vpsllq_zmm_k1z_zmmm512b64_imm8);
                emit!(self, code, result, a, i32::from(bits));
            }
            Double::ShiftRight(bits) => {
                let code = self.pick(VEX_Vpsrlq_ymm_ymm_imm8, EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8);
                emit!(self, code, result, a, i32::from(bits));
            }
            Double::Widen(from) => {
                let (avx2, avx512) = match from {
                    DType::F32 => {
                        (VEX_Vcvtps2pd_ymm_xmmm128, EVEX_Vcvtps2pd_zmm_k1z_ymmm256b32_sae)
                    }
                    _ => (VEX_Vcvtdq2pd_ymm_xmmm128, EVEX_Vcvtdq2pd_zmm_k1z_ymmm256b32_er),
                };
                emit!(self, self.pick(avx2, avx512), result, self.lower_half(operands.sources[0]));
            }
            Double::Narrow(to) => {
                let (avx2, avx512) = match to {
                    DType::F32 => (VEX_Vcvtpd2ps_xmm_ymmm256, EVEX_Vcvtpd2ps_ymm_k1z_zmmm512b64_er),
                    _ => (VEX_Vcvttpd2dq_xmm_ymmm256, EVEX_Vcvttpd2dq_ymm_k1z_zmmm512b64_sae),
                };
                emit!(self, self.pick(avx2, avx512), self.lower_half(operands.result), a);
            }
            Double::Gather(location) => self.gather_doubles(location, operands),
        }
    }

    fn gather_doubles(&mut self, location: Location, operands: Operands) {
        let ([offsets, mask, _], result) = (operands.sources, self.full(operands.result));
        self.load_vector(operands.result, Loadable::Zero);
        let mut start = self.address(location);
        // A RIP-relative address cannot have an index, so move it to a register first.
        if start.base == RIP {
            emit!(self, Lea_r64_m, RAX, start);
            start = MemoryOperand::with_base(RAX);
        }
        let address = MemoryOperand { index: self.lower_half(offsets), scale: 8, ..start };
        if self.isa == Isa::Avx2 {
            let widened = self.full(operands.spare);
            emit!(self, VEX_Vpmovsxdq_ymm_xmmm128, widened, self.lower_half(mask));
            emit!(self, VEX_Vgatherdpd_ymm_vm32x_ymm, result, address, widened);
        } else {
            let mask = self.computed_mask(self.full(mask));
            let gather = Encoded::with2(EVEX_Vgatherdpd_zmm_k1_vm32y, result, address);
            self.emit_masked(gather, mask, false);
        }
    }
}
