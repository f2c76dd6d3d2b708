//! NEON's vector instructions, loads and stores.

use tunesmith_ir::DType;

use super::{FAILED, FLAG, Neon, is_scaled};
use crate::machine::{Alu, Home, Instruction, Loadable, Location, Machine, Operands, VectorReg};

/// An access size for which no offset is scaled, which leaves the short offsets that `prfum` takes.
const NEVER_SCALED: i64 = i64::MAX;

/// Defines the method that moves the first 4, 8 or 16 bytes of a register.
macro_rules! mover {
    ($name:ident, $scaled:ident, $unscaled:ident) => {
        fn $name(&mut self, register: u8, (base, offset): (u8, i64), bytes: i64) {
            let (far, near) = (offset as u32, offset as i32);
            match (bytes, is_scaled(offset, bytes)) {
                (4, true) => asm!(self.code; $scaled S(register), [XSP(base), far]),
                (8, true) => asm!(self.code; $scaled D(register), [XSP(base), far]),
                (_, true) => asm!(self.code; $scaled Q(register), [XSP(base), far]),
                (4, false) => asm!(self.code; $unscaled S(register), [XSP(base), near]),
                (8, false) => asm!(self.code; $unscaled D(register), [XSP(base), near]),
                (_, false) => asm!(self.code; $unscaled Q(register), [XSP(base), near]),
            }
        }
    };
}

impl Neon {
    mover!(emit_load, ldr, ldur);
    mover!(emit_store, str, stur);

    /// Loads the first `bytes` of a register, and zeroes the rest.
    pub(super) fn load_bytes(&mut self, location: Location, register: u8, bytes: i64) {
        let (base, offset) = self.address(location, bytes);
        if !(bytes == 16 && self.code.pair_with_last(register.into(), base, offset)) {
            self.emit_load(register, (base, offset), bytes);
            self.code.hoist_load(register.into());
        }
    }

    pub(super) fn store_bytes(&mut self, location: Location, register: u8, bytes: i64) {
        let address = self.address(location, bytes);
        self.emit_store(register, address, bytes);
        self.code.fence();
    }

    pub(super) fn load_vector(&mut self, result: VectorReg, memory: Loadable) {
        let result = result as u8;
        match memory {
            Loadable::Zero => asm!(self.code; movi V(result).D2, 0),
            Loadable::Vector(location) => self.load_bytes(location, result, 16),
            Loadable::First(location) => self.load_bytes(location, result, 4),
            Loadable::Splat(location) => {
                self.load_bytes(location, result, 4);
                asm!(self.code; dup V(result).S4, V(result).S[0]);
            }
            Loadable::SplatDouble(location) => {
                self.load_bytes(location, result, 8);
                asm!(self.code; dup V(result).D2, V(result).D[0]);
            }
        }
    }

    /// Loads fixed lanes without a mask: the leading ones by one narrower load, the rest singly.
    fn load_lanes(&mut self, location: Location, result: u8, lanes: u32) {
        let whole = lanes.trailing_ones().checked_ilog2().map_or(0, |log| 1 << log);
        match whole {
            0 => self.load_vector(result.into(), Loadable::Zero),
            _ => self.load_bytes(location, result, 4 * i64::from(whole)),
        }
        for lane in (whole..4).filter(|lane| lanes >> lane & 1 == 1) {
            let (base, _) = self.address(location.offset_by(4 * i64::from(lane)), 0);
            asm!(self.code; ld1 {V(result).S * 1}[lane], [XSP(base)]);
        }
    }

    fn store_lane(&mut self, location: Location, source: u8, lane: u32) {
        if lane == 0 {
            return self.store_bytes(location, source, 4);
        }
        let (base, _) = self.address(location, 0);
        asm!(self.code; st1 {V(source).S * 1}[lane], [XSP(base)]);
    }

    fn alu(&mut self, op: Alu, result: u8, [a, b]: [u8; 2], spare: u8) {
        macro_rules! on {
            ($name:ident $lanes:ident $a:ident $b:ident) => {
                asm!(self.code; $name V(result).$lanes, V($a).$lanes, V($b).$lanes)
            };
        }
        match op {
            Alu::Add => on!(fadd S4 a b),
            Alu::Sub => on!(fsub S4 a b),
            Alu::Mul => on!(fmul S4 a b),
            Alu::Div => on!(fdiv S4 a b),
            Alu::Max => on!(fmax S4 a b),
            Alu::Min => on!(fmin S4 a b),
            Alu::Less => on!(fcmgt S4 b a),
            Alu::LessOrEqual => on!(fcmge S4 b a),
            Alu::Equal => on!(fcmeq S4 a b),
            Alu::Unordered => {
                on!(fcmge S4 a b);
                asm!(self.code; fcmgt V(spare).S4, V(b).S4, V(a).S4);
                on!(orr B16 result spare);
                asm!(self.code; not V(result).B16, V(result).B16);
            }
            Alu::IntAdd => on!(add S4 a b),
            Alu::IntSub => on!(sub S4 a b),
            Alu::IntMul => on!(mul S4 a b),
            Alu::IntMax => on!(smax S4 a b),
            Alu::IntMin => on!(smin S4 a b),
            Alu::IntGreater => on!(cmgt S4 a b),
            Alu::IntEqual => on!(cmeq S4 a b),
            Alu::And => on!(and B16 a b),
            Alu::Or => on!(orr B16 a b),
            Alu::Xor => on!(eor B16 a b),
            Alu::SubHalves => on!(sub H8 a b),
            Alu::SubBytes => on!(sub B16 a b),
            Alu::AddHalves | Alu::MulAddHalves | Alu::MulAddBytes => {
                unreachable!("only x86 has {op:?}")
            }
        }
    }

    /// `bit`, `bif` and `bsl` each overwrite a different operand, so pick the one that is the
    /// result.
    fn blend(&mut self, result: u8, [mask, no, yes]: [u8; 3]) {
        if result == no {
            return asm!(self.code; bit V(result).B16, V(yes).B16, V(mask).B16);
        } else if result == yes {
            return asm!(self.code; bif V(result).B16, V(no).B16, V(mask).B16);
        } else if result != mask {
            self.copy(result.into(), mask.into());
        }
        asm!(self.code; bsl V(result).B16, V(yes).B16, V(no).B16);
    }

    pub(super) fn vector_instruction(&mut self, instruction: &Instruction, operands: Operands) {
        let (result, sources @ [a, b, c]) =
            (operands.result as u8, operands.sources.map(|source| source as u8));
        match *instruction {
            Instruction::Alu(op) | Instruction::UnlessNan(op) => {
                self.alu(op, result, [a, b], operands.spare as u8)
            }
            Instruction::MulAdd => asm!(self.code; fmla V(result).S4, V(b).S4, V(c).S4),
            Instruction::MulAddLane(lane) => {
                asm!(self.code; fmla V(result).S4, V(b).S4, V(c).S[lane])
            }
            Instruction::Blend => self.blend(result, sources),
            Instruction::Sqrt => asm!(self.code; fsqrt V(result).S4, V(a).S4),
            Instruction::Round => asm!(self.code; frintn V(result).S4, V(a).S4),
            Instruction::ToInt => asm!(self.code; fcvtzs V(result).S4, V(a).S4),
            Instruction::RoundToInt => asm!(self.code; fcvtns V(result).S4, V(a).S4),
            Instruction::ShiftRightSigned(bits) => {
                asm!(self.code; sshr V(result).S4, V(a).S4, u32::from(bits))
            }
            Instruction::Dot(kind) => self.dot(kind, result, [b, c]),
            Instruction::LoadNarrow(ref access) => self.load_narrow(access, result, [a, b]),
            Instruction::StoreNarrow(ref access) => {
                self.store_narrow(access, sources, operands.spare as u8)
            }
            Instruction::ToFloat => asm!(self.code; scvtf V(result).S4, V(a).S4),
            Instruction::ShiftLeft(bits) => {
                asm!(self.code; shl V(result).S4, V(a).S4, u32::from(bits))
            }
            Instruction::ShiftRight(bits) => {
                asm!(self.code; ushr V(result).S4, V(a).S4, u32::from(bits))
            }
            Instruction::IntDivide(divisor) => self.divide_lanes(result, a, Err(divisor)),
            Instruction::Quotient => self.divide_lanes(result, a, Ok(b)),
            Instruction::Swap(1) => asm!(self.code; rev64 V(result).S4, V(a).S4),
            Instruction::Swap(_) => asm!(self.code; ext V(result).B16, V(a).B16, V(a).B16, 8),
            Instruction::Permute => asm!(self.code; tbl V(result).B16, {V(b).B16 * 1}, V(a).B16),
            // A NEON vector is a single group, so the result is one of the operands.
            Instruction::Unzip { groups: true, odd } => {
                self.copy(result.into(), if odd { b } else { a }.into())
            }
            Instruction::Unzip { odd: false, .. } => {
                asm!(self.code; uzp1 V(result).S4, V(a).S4, V(b).S4)
            }
            Instruction::Unzip { odd: true, .. } => {
                asm!(self.code; uzp2 V(result).S4, V(a).S4, V(b).S4)
            }
            Instruction::Join => asm!(self.code; zip1 V(result).D2, V(a).D2, V(b).D2),
            Instruction::Double(instruction) => self.double(instruction, result, sources),
            Instruction::I64(op) => self.i64_op(op, result, [a, b]),
            Instruction::Splat(home, constant, dtype) => {
                match home.map(|home| self.read(home, 16)) {
                    Some(from) => self.add(16, from, constant),
                    None => self.set(16, constant),
                }
                self.splat(result, dtype);
            }
            Instruction::Load(memory) => self.load(result.into(), memory),
            Instruction::LoadLanes(location, lanes) => self.load_lanes(location, result, lanes),
            Instruction::LoadMasked(location) => self.gather(location, DType::F32, result, None, a),
            Instruction::Gather(location) => self.gather(location, DType::F32, result, Some(a), b),
            Instruction::LoadScalar(location, dtype) => {
                self.load_scalar(location, dtype, result, [a, b])
            }
            Instruction::Stream(location) => self.store_bytes(location, a, 16),
            Instruction::Store(_, 0) => {}
            Instruction::Store(location, 3) => {
                self.store_bytes(location, a, 8);
                self.store_lane(location.offset_by(8), a, 2);
            }
            Instruction::Store(location, lanes) => self.store_bytes(location, a, 4 * lanes as i64),
            Instruction::StoreMasked(location) => {
                self.scatter(location, DType::F32, 4, (a, None, b))
            }
            Instruction::StoreLanes(location, ref lanes) => {
                lanes.iter().for_each(|&(lane, bytes)| {
                    self.store_lane(location.offset_by(bytes), a, lane as u32)
                });
            }
            Instruction::Scatter(location, dtype, lanes) => {
                self.scatter(location, dtype, lanes as u32, (a, Some(b), c))
            }
            Instruction::Matrix(_) => unreachable!("only x86 has matrix registers"),
            Instruction::Prefetch(location) => {
                let (base, offset) = self.address(location, NEVER_SCALED);
                asm!(self.code; prfum 0, [XSP(base), offset as i32]);
            }
            Instruction::Fail | Instruction::Flag => {
                let slot = if matches!(instruction, Instruction::Fail) { FAILED } else { FLAG };
                self.read(Home::Frame(slot), 16);
                for half in 0..2 {
                    asm!(self.code; umov x17, V(a).D[half]; orr x16, x16, x17);
                }
                // Both halves are folded into the low one, so that the flag is not negative.
                asm!(self.code; orr x16, x16, x16, lsr 32; mov w16, w16);
                self.write(Home::Frame(slot), 16);
            }
        }
        if !instruction.has_result() && !matches!(instruction, Instruction::Prefetch(_)) {
            self.code.fence();
        }
    }
}
