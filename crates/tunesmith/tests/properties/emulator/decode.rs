//! Decodes a kernel once, into a form that is quick to run.

use std::fmt;

use iced_x86::{
    Decoder, DecoderOptions, EncodingKind, Mnemonic, OpKind, Register, RoundingControl,
};

use super::{Result, memory, unknown};

#[derive(Clone, Copy)]
pub enum DecodedOperand {
    Absent,
    General {
        number: usize,
        bytes: usize,
    },
    Vector {
        number: usize,
        bytes: usize,
    },
    Mask(usize),
    Tile(usize),
    /// Memory at the instruction's address, of which it has at most one.
    Memory {
        bytes: usize,
    },
    /// An immediate, sign-extended if the encoding says so.
    Immediate(u64),
    /// The position of the instruction that a jump goes to.
    Target(usize),
}

impl DecodedOperand {
    pub fn bytes(self) -> usize {
        match self {
            Self::General { bytes, .. } | Self::Vector { bytes, .. } | Self::Memory { bytes } => {
                bytes
            }
            _ => 0,
        }
    }
}

pub struct Instruction {
    /// Its `ip` is its offset in the code.
    pub decoded: iced_x86::Instruction,
    pub mnemonic: Mnemonic,
    /// Whether it is in the VEX or the EVEX encoding.
    pub is_vector: bool,
    pub operands: [DecodedOperand; 4],
    /// The opmask register; `k0` in that field means none.
    pub mask: Option<usize>,
    /// The general registers and the constants that make up the address.
    pub base: Option<usize>,
    pub index: Option<usize>,
    pub scale: u64,
    pub displacement: u64,
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}` at {:#x}", self.decoded, self.decoded.ip())
    }
}

/// Decodes from `entry` up to the first `ret` that no jump leads past.
///
/// The decoder refuses the encodings that raise an invalid-opcode fault, among them a gather whose
/// registers overlap or whose mask is `k0`, and zeroing with no mask or into memory.
pub fn function(code: &[u8], entry: usize) -> Result<Vec<Instruction>> {
    let code = code.get(entry..).unwrap_or_default();
    let mut decoder = Decoder::with_ip(64, code, entry as u64, DecoderOptions::NONE);
    let (mut body, mut furthest_target) = (Vec::new(), 0);
    // The probes of a large frame follow the return, and end with a jump back.
    let is_return = |it: &iced_x86::Instruction| it.mnemonic() == Mnemonic::Ret;
    loop {
        let decoded = decoder.decode();
        if decoded.is_invalid() {
            return Err(format!("the bytes at {:#x} are not a valid instruction", decoded.ip()));
        }
        body.push(decoded);
        furthest_target = decoded.near_branch_target().max(furthest_target);
        let ends = matches!(decoded.mnemonic(), Mnemonic::Ret | Mnemonic::Jmp);
        if ends && furthest_target <= decoded.ip() && body.iter().any(is_return) {
            break;
        }
    }
    let prepare = |decoded| {
        instruction(decoded, &body)
            .map_err(|cause| format!("`{decoded}` at {:#x}: {cause}", decoded.ip()))
    };
    body.iter().copied().map(prepare).collect()
}

fn instruction(
    decoded: iced_x86::Instruction,
    body: &[iced_x86::Instruction],
) -> Result<Instruction> {
    let (base, index) = (decoded.memory_base(), decoded.memory_index());
    if decoded.has_segment_prefix()
        || (base.is_gpr32() || base == Register::EIP || index.is_gpr32())
        || decoded.rounding_control() != RoundingControl::None
    {
        return unknown();
    }
    let mut operands = [DecodedOperand::Absent; 4];
    for (position, slot) in (0..decoded.op_count()).zip(&mut operands) {
        *slot = match decoded.op_kind(position) {
            OpKind::Register => register(decoded.op_register(position))?,
            OpKind::Memory => DecodedOperand::Memory { bytes: decoded.memory_size().size() },
            OpKind::NearBranch64 => {
                let target = body.binary_search_by_key(&decoded.near_branch64(), |at| at.ip());
                DecodedOperand::Target(target.or(Err("no instruction of the kernel starts there"))?)
            }
            _ => DecodedOperand::Immediate(decoded.try_immediate(position).or_else(|_| unknown())?),
        };
    }
    let general = |register: Register| register.is_gpr64().then(|| register.number());
    let origin = if base == Register::RIP { memory::CODE_START } else { 0 };
    Ok(Instruction {
        decoded,
        mnemonic: decoded.mnemonic(),
        is_vector: decoded.encoding() != EncodingKind::Legacy,
        operands,
        mask: decoded.has_op_mask().then(|| decoded.op_mask().number()),
        base: general(base),
        index: general(index),
        scale: decoded.memory_index_scale().into(),
        displacement: decoded.memory_displacement64().wrapping_add(origin),
    })
}

fn register(register: Register) -> Result<DecodedOperand> {
    let (number, bytes) = (register.full_register().number(), register.size());
    match register {
        Register::AH | Register::BH | Register::CH | Register::DH => unknown(),
        _ if register.is_gpr() => Ok(DecodedOperand::General { number, bytes }),
        _ if register.is_vector_register() => Ok(DecodedOperand::Vector { number, bytes }),
        _ if register.is_tmm() => Ok(DecodedOperand::Tile(number)),
        _ if register.is_k() => Ok(DecodedOperand::Mask(number)),
        _ => unknown(),
    }
}
