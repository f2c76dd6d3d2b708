//! AArch64 with NEON: the calling convention, scalar code and addresses.
//!
//! `x16`, `x17` and `x30` are never homes, so any sequence here may overwrite them. `x28` points at
//! the constants.

#![allow(clippy::useless_conversion, reason = "`dynasm!` converts every register's number")]

/// Appends instructions to an [`Assembler`].
macro_rules! asm {
    ($assembler:expr; $($code:tt)*) => {{
        #[allow(unused_imports, reason = "not every instruction needs it")]
        use dynasmrt::DynasmApi as _;
        let ops = &mut $assembler.ops.0;
        dynasmrt::dynasm!(ops; .arch aarch64; $($code)*)
    }};
}

mod assembler;
mod double;
mod narrow;
mod scalarized;
mod vector;

pub use assembler::disassemble;
use tunesmith_ir::Isa;

use crate::Error;
use crate::machine::{
    Alu, Comparand, Double, Frame, Home, Instruction, KernelArguments, Label, Loadable, Location,
    Machine, Operands, VectorReg,
};
use assembler::Assembler;

const HOMES: [u8; 20] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 19, 20, 21, 22, 23, 24, 25, 26, 27];
/// Registers that cache addresses which are too far from a home for an instruction's offset, or
/// whose pointer is in the frame.
const BASE_REGISTERS: [u8; 5] = [11, 12, 13, 14, 15];
const CONSTANTS: u8 = 28;
const SP: u8 = 31;

// The fixed part of the frame.
const ARGUMENTS: [i32; 4] = [0, 8, 16, 24];
const CALLER_FPCR: i32 = 32;
const FAILED: i32 = 40;
const FLAG: i32 = 48;
const FIXED_FRAME: i32 = 64;

/// The number of the floating-point control register, and its bit that flushes subnormals. With no
/// other bit set, arithmetic rounds to nearest.
const FPCR: u32 = 0x5a20;
const FLUSH: i64 = 1 << 24;

/// Whether a load or store of `bytes` bytes can encode this offset.
fn is_encodable(offset: i64, bytes: i64) -> bool {
    is_scaled(offset, bytes) || (-256..256).contains(&offset)
}

fn is_scaled(offset: i64, bytes: i64) -> bool {
    offset % bytes == 0 && (0..4096).contains(&(offset / bytes))
}

#[derive(Default)]
pub struct Neon {
    code: Assembler,
    frame_reservation: usize,
    /// The base registers that are in use, with the least recently used first.
    cached_bases: Vec<CachedBase>,
}

/// One of the [`BASE_REGISTERS`], which holds the address `distance` bytes from `origin`.
#[derive(Clone, Copy)]
struct CachedBase {
    register: u8,
    origin: Location,
    distance: i64,
}

impl Neon {
    pub fn finish(self) -> Result<(Vec<u8>, usize), Error> {
        self.code.finish()
    }

    fn set(&mut self, into: u8, constant: i64) {
        let (bits, is_negative) = (constant.cast_unsigned(), constant < 0);
        let part = |at: u32| u32::from((bits >> at) as u16);
        match is_negative {
            true => asm!(self.code; movn X(into), !part(0) & 0xffff),
            false => asm!(self.code; movz X(into), part(0)),
        }
        for at in
            [16, 32, 48].into_iter().filter(|&at| part(at) != if is_negative { 0xffff } else { 0 })
        {
            asm!(self.code; movk X(into), part(at), lsl at);
        }
    }

    /// Sets `into` to `from + constant`. It may overwrite `x30`.
    fn add(&mut self, into: u8, from: u8, constant: i64) {
        let size = constant.unsigned_abs();
        if size >= 1 << 24 {
            self.set(30, constant);
            return asm!(self.code; add XSP(into), XSP(from), x30, uxtx);
        }
        let (high, low, mut from) = ((size >> 12) as u32, size as u32 & 0xfff, from);
        match (high, constant < 0) {
            (0, _) => {}
            (_, false) => asm!(self.code; add XSP(into), XSP(from), high, lsl 12),
            (_, true) => asm!(self.code; sub XSP(into), XSP(from), high, lsl 12),
        }
        from = if high > 0 { into } else { from };
        match constant < 0 {
            _ if low == 0 && from == into => {}
            false => asm!(self.code; add XSP(into), XSP(from), low),
            true => asm!(self.code; sub XSP(into), XSP(from), low),
        }
    }

    /// Returns the home's register, or loads a home in the frame into `spare` and returns that.
    fn read(&mut self, home: Home, spare: u8) -> u8 {
        match home {
            Home::Register(number) => HOMES[number],
            Home::Frame(offset) => {
                let (base, offset) = self.in_frame(offset);
                asm!(self.code; ldr X(spare), [XSP(base), offset]);
                spare
            }
        }
    }

    /// A base register and an offset for a scalar in the frame. It may overwrite `x30`.
    fn in_frame(&mut self, offset: i32) -> (u8, u32) {
        if is_scaled(offset.into(), 8) {
            return (SP, offset as u32);
        }
        self.add(30, SP, offset.into());
        (30, 0)
    }

    /// Drops the cached bases that were computed from a pointer that is about to change.
    fn forget_bases_from(&mut self, pointer: Home) {
        self.cached_bases.retain(|cached| cached.origin != Location::At(pointer, 0));
    }

    fn write(&mut self, home: Home, from: u8) {
        self.forget_bases_from(home);
        self.code.fence();
        match home {
            Home::Register(number) if HOMES[number] == from => {}
            Home::Register(number) => asm!(self.code; mov X(HOMES[number]), X(from)),
            Home::Frame(offset) => {
                let (base, offset) = self.in_frame(offset);
                asm!(self.code; str X(from), [XSP(base), offset]);
            }
        }
    }

    /// A base register and an offset that an access of `bytes` bytes can encode. With `bytes` of 0,
    /// the offset is 0, for instructions that take none.
    fn address(&mut self, location: Location, bytes: i64) -> (u8, i64) {
        let (origin, base, offset) = match location {
            Location::Frame(offset) => (Location::Frame(0), Some(SP), offset.into()),
            Location::Constant(offset) => (Location::Constant(0), Some(CONSTANTS), offset as i64),
            Location::At(home @ Home::Register(number), offset) => {
                (Location::At(home, 0), Some(HOMES[number]), offset)
            }
            Location::At(home, offset) => (Location::At(home, 0), None, offset),
        };
        let fits = |offset| if bytes == 0 { offset == 0 } else { is_encodable(offset, bytes) };
        if let Some(base) = base.filter(|_| fits(offset)) {
            return (base, offset);
        }
        let is_near =
            |cached: &CachedBase| cached.origin == origin && fits(offset - cached.distance);
        let near = self.cached_bases.iter().rposition(is_near);
        let cached = near.map(|at| self.cached_bases.remove(at)).unwrap_or_else(|| {
            let is_free =
                |&register: &u8| self.cached_bases.iter().all(|used| used.register != register);
            let free = BASE_REGISTERS.into_iter().find(is_free);
            let register = free.unwrap_or_else(|| self.cached_bases.remove(0).register);
            let from = match (base, origin) {
                (None, Location::At(home, _)) => self.read(home, register),
                _ => base.unwrap_or(SP),
            };
            // Prefer a multiple of 4,096, which one instruction can add.
            let distance = [offset & !0xfff, offset].into_iter().find(|part| fits(offset - part));
            let distance = distance.unwrap_or(offset);
            self.add(register, from, distance);
            self.code.fence();
            CachedBase { register, origin, distance }
        });
        self.cached_bases.push(cached);
        (cached.register, offset - cached.distance)
    }
}

impl Machine for Neon {
    const SCALAR_REGISTERS: usize = HOMES.len();
    const HAS_LANE_ACCESS: bool = true;
    const POINTER: i32 = FLAG + 8;

    fn isa(&self) -> Isa {
        Isa::Neon
    }

    fn has_mask_registers(&self) -> bool {
        false
    }

    fn lane_number(&self, lane: u8) -> u32 {
        u32::from_le_bytes([0, 1, 2, 3].map(|byte| 4 * lane + byte))
    }

    fn folds(&self, _: &Instruction, _: Loadable) -> bool {
        false
    }

    /// The loads do not use the spare. They ask for it so that their result overlaps no source.
    fn needs_spare(&self, instruction: &Instruction) -> bool {
        use Instruction::*;
        matches!(
            instruction,
            Alu(self::Alu::Unordered)
                | LoadMasked(_)
                | LoadNarrow(_)
                | StoreNarrow(_)
                | Gather(_)
                | Double(self::Double::Gather(_))
        )
    }

    fn enter(&mut self, flush_subnormals: bool) -> (usize, KernelArguments, Frame) {
        self.cached_bases.clear();
        self.code.align(64);
        let entry = self.code.position();
        asm!(self.code; stp x29, x30, [sp, -160]!; mov x29, sp);
        for (pair, at) in (19..28).step_by(2).zip((16..).step_by(16)) {
            asm!(self.code; stp X(pair), X(pair + 1), [sp, at]);
        }
        for (pair, at) in (8..16).step_by(2).zip((96..).step_by(16)) {
            asm!(self.code; stp D(pair), D(pair + 1), [sp, at]);
        }
        self.frame_reservation = self.code.reserve_frame();
        self.code.find_constants();
        let homes = ARGUMENTS.map(Home::Frame);
        homes.into_iter().zip(0..).for_each(|(home, from)| self.write(home, from));
        asm!(self.code; mrs x16, FPCR; stp x16, xzr, [sp, CALLER_FPCR]);
        self.set(16, if flush_subnormals { FLUSH } else { 0 });
        asm!(self.code; msr FPCR, x16);
        self.code.fence();
        let ([buffers, scratch, begin, end], flag) = (homes, Home::Frame(FLAG));
        self.linear_combination(flag, &[], 0);
        (
            entry,
            KernelArguments { buffers, scratch, begin, end, flag },
            Frame { top: FIXED_FRAME, peak: FIXED_FRAME },
        )
    }

    fn leave(&mut self, used: Frame) {
        self.code.set_frame(self.frame_reservation, used.peak as usize);
        asm!(self.code; ldp x16, x0, [sp, CALLER_FPCR]; msr FPCR, x16; cmp x0, 0; cset w0, ne; mov sp, x29);
        for (pair, at) in (19..28).step_by(2).zip((16..).step_by(16)) {
            asm!(self.code; ldp X(pair), X(pair + 1), [sp, at]);
        }
        for (pair, at) in (8..16).step_by(2).zip((96..).step_by(16)) {
            asm!(self.code; ldp D(pair), D(pair + 1), [sp, at]);
        }
        asm!(self.code; ldp x29, x30, [sp], 160; ret);
    }

    fn new_label(&mut self) -> Label {
        self.code.new_label()
    }

    fn place_label(&mut self, label: Label) {
        self.cached_bases.clear();
        self.code.place_label(label);
    }

    fn align(&mut self) {
        self.code.align(16);
    }

    fn jump(&mut self, to: Label) {
        self.code.jump(to);
    }

    fn jump_if_less(&mut self, value: Home, limit: Comparand, expected: bool, to: Label) {
        let value = self.read(value, 16);
        match limit {
            Comparand::Constant(small @ 0..4096) => asm!(self.code; cmp XSP(value), small as u32),
            Comparand::Constant(large) => {
                self.set(17, large);
                asm!(self.code; cmp X(value), x17);
            }
            Comparand::In(home) => {
                let limit = self.read(home, 17);
                asm!(self.code; cmp X(value), X(limit));
            }
        }
        self.code.jump_if_less(expected, to);
    }

    fn linear_combination(&mut self, result: Home, terms: &[(Home, i64)], constant: i64) {
        let into = if let Home::Register(number) = result { HOMES[number] } else { 16 };
        let mut sum: Option<u8> = None;
        for &(home, factor) in terms {
            let term = self.read(home, if sum.is_none() { 16 } else { 17 });
            if factor != 1 {
                self.set(30, factor);
            }
            match (sum, factor) {
                (None, 1) => {}
                (None, _) => asm!(self.code; mul x16, X(term), x30),
                (Some(sum), 1) => asm!(self.code; add x16, X(sum), X(term)),
                (Some(sum), _) => asm!(self.code; madd x16, X(term), x30, X(sum)),
            }
            sum = Some(if (sum, factor) == (None, 1) { term } else { 16 });
        }
        match sum {
            Some(sum) => self.add(into, sum, constant),
            None => self.set(into, constant),
        }
        self.write(result, into);
    }

    fn divide(&mut self, result: Home, value: Home, divisor: i64) {
        let (value, divisor) = (self.read(value, 16), divisor.cast_unsigned());
        if divisor.is_power_of_two() {
            asm!(self.code; lsr x16, X(value), divisor.ilog2());
        } else {
            // The high half of a product with the reciprocal, rounded up.
            self.set(17, (u64::MAX / divisor + 1).cast_signed());
            asm!(self.code; umulh x16, X(value), x17);
        }
        self.write(result, 16);
    }

    fn product(&mut self, result: Home, a: Home, b: Home) {
        let (a, b) = (self.read(a, 16), self.read(b, 17));
        asm!(self.code; mul x16, X(a), X(b));
        self.write(result, 16);
    }

    fn quotient(&mut self, result: Home, value: Home, divisor: Home) {
        let (value, divisor) = (self.read(value, 16), self.read(divisor, 17));
        // A negative remainder shows that the quotient was rounded up.
        asm!(self.code
            ; sdiv x30, X(value), X(divisor)
            ; msub x16, x30, X(divisor), X(value)
            ; add x16, x30, x16, asr 63
        );
        self.write(result, 16);
    }

    fn extremum(&mut self, result: Home, other: Home, greater: bool) {
        let (a, b) = (self.read(result, 16), self.read(other, 17));
        let (if_less, otherwise) = if greater { (b, a) } else { (a, b) };
        asm!(self.code; cmp X(a), X(b); csel x16, X(if_less), X(otherwise), lt);
        self.write(result, 16);
    }

    fn load_pointer(&mut self, result: Home, array: Home, entry: usize) {
        let (base, _) = self.address(Location::At(array, entry as i64 * 8), 0);
        asm!(self.code; ldr x16, [XSP(base)]);
        self.write(result, 16);
    }

    fn constant(&mut self, lanes: &[u32]) -> Location {
        Location::Constant(self.code.constant(lanes))
    }

    fn load(&mut self, result: VectorReg, memory: Loadable) {
        self.load_vector(result, memory);
        self.code.touch([result]);
    }

    fn copy(&mut self, result: VectorReg, source: VectorReg) {
        asm!(self.code; mov V(result as u8).B16, V(source as u8).B16);
        self.code.touch([result, source]);
    }

    fn spill(&mut self, frame_offset: i32, source: VectorReg) {
        self.store_bytes(Location::Frame(frame_offset), source as u8, 16);
        self.code.touch([source]);
    }

    fn vector(&mut self, instruction: &Instruction, operands: Operands) {
        if let Instruction::Store(Location::Frame(offset), _) = *instruction {
            self.forget_bases_from(Home::Frame(offset));
        }
        self.vector_instruction(instruction, operands);
        self.code.touch(operands.sources.into_iter().chain([operands.result, operands.spare]));
    }
}
