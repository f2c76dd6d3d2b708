//! x86-64 with AVX2 or AVX-512: the calling convention and scalar code.
//!
//! `rax` and `rdx` are never homes, so any sequence here may overwrite them.

/// Encodes one instruction from its code and operands.
macro_rules! emit {
    ($x86:ident, $code:expr) => {
        emit!(@made $x86, Ok(iced_x86::Instruction::with($code)))
    };
    ($x86:ident, $code:expr, $a:expr) => {
        emit!(@made $x86, iced_x86::Instruction::with1($code, $a))
    };
    ($x86:ident, $code:expr, $a:expr, $b:expr) => {
        emit!(@made $x86, iced_x86::Instruction::with2($code, $a, $b))
    };
    ($x86:ident, $code:expr, $a:expr, $b:expr, $c:expr) => {
        emit!(@made $x86, iced_x86::Instruction::with3($code, $a, $b, $c))
    };
    ($x86:ident, $code:expr, $a:expr, $b:expr, $c:expr, $d:expr) => {
        emit!(@made $x86, iced_x86::Instruction::with4($code, $a, $b, $c, $d))
    };
    (@made $x86:ident, $instruction:expr) => {{
        let instruction = $instruction;
        $x86.assembler.emit(instruction)
    }};
}

/// Evaluates `$then` with `$operand` as the register or the memory operand of a home.
macro_rules! at_home {
    ($home:expr, |$operand:ident| $then:expr) => {
        match $home {
            Home::Register(number) => {
                let $operand = HOMES[number];
                $then
            }
            Home::Frame(offset) => {
                let $operand = frame(offset);
                $then
            }
        }
    };
}

/// Evaluates `$then` with `$operand` as an instruction's last source, in a register or in memory.
macro_rules! last_source {
    ($x86:ident, $operands:ident[$position:expr], |$operand:ident| $then:expr) => {
        match $operands.memory {
            Some(
                Loadable::Vector(location)
                | Loadable::Splat(location)
                | Loadable::SplatDouble(location),
            ) => {
                let is_broadcast = !matches!($operands.memory, Some(Loadable::Vector(_)));
                let $operand = MemoryOperand { is_broadcast, ..$x86.address(location) };
                $then
            }
            _ => {
                let $operand = $x86.full($operands.sources[$position]);
                $then
            }
        }
    };
}

mod assembler;
mod double;
mod matrix;
mod narrow;
mod scalarized;
mod vector;

use std::ops::Range;

pub use assembler::disassemble;
use iced_x86::Code::*;
use iced_x86::Register::*;
use iced_x86::{MemoryOperand, Register};
use tunesmith_ir::Isa;

use crate::Error;
use crate::machine::{
    Comparand, Double, Frame, Home, Instruction, KernelArguments, Label, Loadable, Location,
    Machine, Operands, VectorReg,
};
use assembler::Assembler;

/// `rbp`, `r12` and `r13` come last: as bases they need longer encodings.
const HOMES: [Register; 13] = [RCX, RSI, RDI, RBX, R8, R9, R10, R11, R14, R15, RBP, R12, R13];
const CALLEE_SAVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];

// The fixed part of the frame.
const ARGUMENTS: [i32; 4] = [0, 8, 16, 24];
const CALLER_STACK: i32 = 32;
const CALLER_MXCSR: i32 = 40;
const FAILED: i32 = 44;
const FLAG: i32 = 48;
/// The staging area: three vector slots, through which lanes reach scalar registers.
const STAGING: [i32; 3] = [64, 128, 192];
const FIXED_FRAME: i32 = 256;

/// Windows grows a stack only when its next page is touched, and other systems guard only that page.
const PAGE: usize = 4096;

/// The MXCSR that kernels run with: exceptions masked, and rounding to nearest.
const KERNEL_MXCSR: i32 = 0x1f80;
/// The bits that flush subnormals, on output and on input.
const FLUSH: i32 = 0x8040;

fn frame(offset: i32) -> MemoryOperand {
    MemoryOperand::with_base_displ(RSP, offset.into())
}

pub struct X86 {
    isa: Isa,
    assembler: Assembler,
    /// Where the instruction that reserves the current kernel's frame lies.
    frame_reservation: Range<usize>,
    /// The masks that were loaded into mask registers since the last label, oldest first.
    fixed_masks: Vec<u32>,
    /// Whether the current kernel uses AMX's tiles.
    has_tiles: bool,
    /// Whether the current kernel has non-temporal stores.
    has_streams: bool,
}

impl X86 {
    pub fn new(isa: Isa) -> Self {
        let (frame_reservation, fixed_masks, has_tiles, has_streams) = Default::default();
        let assembler = Assembler::new();
        Self { isa, assembler, frame_reservation, fixed_masks, has_tiles, has_streams }
    }

    pub fn finish(self) -> Result<(Vec<u8>, usize), Error> {
        self.assembler.finish()
    }

    /// Gives the kernel that has just ended its frame. A large one is reserved page by page, by code
    /// that follows the kernel.
    fn reserve_frame(&mut self, bytes: usize) {
        let Range { start, end } = self.frame_reservation;
        // Aligning the stack has used up to 64 bytes of the first page.
        if bytes + 64 <= PAGE {
            return self.assembler.patch_immediate(end, bytes);
        }
        let probes = self.assembler.new_label();
        self.assembler.detour(start..end, probes);
        self.assembler.place_label(probes);
        for reserved in (0..bytes).step_by(PAGE / 2) {
            emit!(self, Sub_rm64_imm32, RSP, (bytes - reserved).min(PAGE / 2) as i32);
            self.write(Home::Frame(0), RAX);
        }
        self.assembler.emit(iced_x86::Instruction::with_branch(Jmp_rel32_64, end as u64));
    }

    fn read(&mut self, into: Register, home: Home) {
        at_home!(home, |from| emit!(self, Mov_r64_rm64, into, from));
    }

    fn write(&mut self, home: Home, from: Register) {
        at_home!(home, |into| emit!(self, Mov_rm64_r64, into, from));
    }

    fn set(&mut self, into: Register, constant: i64) {
        match i32::try_from(constant) {
            Ok(small) => emit!(self, Mov_rm64_imm32, into, small),
            Err(_) => emit!(self, Mov_r64_imm64, into, constant),
        }
    }

    /// Sets `into`, which is not the home, to the home times a factor.
    fn multiply(&mut self, into: Register, home: Home, factor: i64) {
        match i32::try_from(factor) {
            Ok(1) => self.read(into, home),
            Ok(small) => at_home!(home, |from| emit!(self, Imul_r64_rm64_imm32, into, from, small)),
            Err(_) => {
                self.set(into, factor);
                at_home!(home, |from| emit!(self, Imul_r64_rm64, into, from));
            }
        }
    }

    /// The memory operand for a location. Forming it may overwrite `rax`.
    fn address(&mut self, location: Location) -> MemoryOperand {
        match location {
            Location::Frame(offset) => frame(offset),
            Location::Constant(offset) => MemoryOperand::with_base_displ(RIP, offset as i64),
            // The margin leaves room to add the width of a vector.
            Location::At(home, offset) if offset.unsigned_abs() >= 1 << 30 => {
                self.set(RAX, offset);
                at_home!(home, |pointer| emit!(self, Add_r64_rm64, RAX, pointer));
                MemoryOperand::with_base_displ(RAX, 0)
            }
            Location::At(Home::Register(number), offset) => {
                MemoryOperand::with_base_displ(HOMES[number], offset)
            }
            Location::At(home, offset) => {
                self.read(RAX, home);
                MemoryOperand::with_base_displ(RAX, offset)
            }
        }
    }
}

impl Machine for X86 {
    const SCALAR_REGISTERS: usize = HOMES.len();
    const POINTER: i32 = FLAG + 8;

    fn isa(&self) -> Isa {
        self.isa
    }

    fn has_mask_registers(&self) -> bool {
        self.isa == Isa::Avx512
    }

    fn folds(&self, instruction: &Instruction, memory: Loadable) -> bool {
        use Instruction::*;

        use crate::machine::Alu::{AddHalves, MulAddBytes, MulAddHalves, SubBytes, SubHalves};
        let single =
            matches!(instruction, Alu(_) | MulAdd | Dot(_) | Blend | Permute | UnlessNan(_));
        // Instructions on bytes and halves cannot broadcast.
        let is_on_parts = matches!(
            instruction,
            Alu(AddHalves | SubHalves | SubBytes | MulAddHalves | MulAddBytes)
        );
        let double = matches!(instruction, Double(self::Double::Alu(_) | self::Double::MulAdd));
        match memory {
            Loadable::Zero | Loadable::First(_) => false,
            Loadable::Vector(_) => single || double,
            Loadable::Splat(_) => single && !is_on_parts && self.isa == Isa::Avx512,
            Loadable::SplatDouble(_) => double && self.isa == Isa::Avx512,
        }
    }

    fn needs_spare(&self, instruction: &Instruction) -> bool {
        match instruction {
            Instruction::Gather(_) | Instruction::Double(Double::Gather(_)) => true,
            Instruction::StoreNarrow(access) => access.packing.bytes() < 4,
            Instruction::Store(_, lanes) => self.isa == Isa::Avx2 && (5..8).contains(lanes),
            _ => false,
        }
    }

    fn enter(&mut self, flush_subnormals: bool) -> (usize, KernelArguments, Frame) {
        self.fixed_masks.clear();
        self.assembler.align(64);
        let entry = self.assembler.position();
        CALLEE_SAVED.into_iter().for_each(|register| emit!(self, Push_r64, register));
        emit!(self, Mov_r64_rm64, RAX, RSP);
        emit!(self, And_rm64_imm8, RSP, -64);
        let start = self.assembler.position();
        emit!(self, Sub_rm64_imm32, RSP, 0);
        self.frame_reservation = start..self.assembler.position();
        self.write(Home::Frame(CALLER_STACK), RAX);
        let homes = ARGUMENTS.map(Home::Frame);
        homes.into_iter().zip([RDI, RSI, RDX, RCX]).for_each(|(home, from)| self.write(home, from));
        emit!(self, VEX_Vstmxcsr_m32, frame(CALLER_MXCSR));
        let mxcsr = if flush_subnormals { KERNEL_MXCSR | FLUSH } else { KERNEL_MXCSR };
        emit!(self, Mov_rm32_imm32, frame(STAGING[0]), mxcsr);
        emit!(self, VEX_Vldmxcsr_m32, frame(STAGING[0]));
        emit!(self, Mov_rm32_imm32, frame(FAILED), 0);
        let ([buffers, scratch, begin, end], flag) = (homes, Home::Frame(FLAG));
        self.linear_combination(flag, &[], 0);
        let frame = Frame { top: FIXED_FRAME, peak: FIXED_FRAME };
        (entry, KernelArguments { buffers, scratch, begin, end, flag }, frame)
    }

    fn leave(&mut self, used: Frame) {
        emit!(self, VEX_Vldmxcsr_m32, frame(CALLER_MXCSR));
        emit!(self, Mov_r32_rm32, EAX, frame(FAILED));
        self.read(RSP, Home::Frame(CALLER_STACK));
        CALLEE_SAVED.into_iter().rev().for_each(|register| emit!(self, Pop_r64, register));
        // Tiles in use would add 8 KiB to every switch of context.
        if std::mem::take(&mut self.has_tiles) {
            emit!(self, VEX_Tilerelease);
        }
        // Without a fence, another thread could see the kernel end before it sees these stores.
        if std::mem::take(&mut self.has_streams) {
            emit!(self, Sfence);
        }
        emit!(self, VEX_Vzeroupper);
        emit!(self, Retnq);
        self.reserve_frame((used.peak as usize).next_multiple_of(64));
    }

    fn new_label(&mut self) -> Label {
        self.assembler.new_label()
    }

    fn place_label(&mut self, label: Label) {
        self.fixed_masks.clear();
        self.assembler.place_label(label);
    }

    fn align(&mut self) {
        self.assembler.align(32);
    }

    fn jump(&mut self, to: Label) {
        self.assembler.jump(Jmp_rel32_64, to);
    }

    fn jump_if_less(&mut self, value: Home, limit: Comparand, expected: bool, to: Label) {
        if let Comparand::Constant(limit) = limit
            && let Ok(small) = i32::try_from(limit)
        {
            at_home!(value, |value| emit!(self, Cmp_rm64_imm32, value, small));
        } else {
            match limit {
                Comparand::Constant(limit) => self.set(RAX, limit),
                Comparand::In(home) => self.read(RAX, home),
            }
            at_home!(value, |value| emit!(self, Cmp_rm64_r64, value, RAX));
        }
        self.assembler.jump(if expected { Jl_rel32_64 } else { Jge_rel32_64 }, to);
    }

    fn linear_combination(&mut self, result: Home, terms: &[(Home, i64)], constant: i64) {
        if let (true, Ok(small)) = (terms == [(result, 1)], i32::try_from(constant)) {
            let code = if i8::try_from(small).is_ok() { Add_rm64_imm8 } else { Add_rm64_imm32 };
            if small != 0 {
                at_home!(result, |result| emit!(self, code, result, small));
            }
            return;
        }
        if let (Home::Register(number), &[(first, 1), (step, 1)], 0) = (result, terms, constant)
            && first == result
        {
            return at_home!(step, |step| emit!(self, Add_r64_rm64, HOMES[number], step));
        }
        let sum = match result {
            Home::Register(number) if terms.iter().all(|&(home, _)| home != result) => {
                HOMES[number]
            }
            _ => RAX,
        };
        let mut terms = terms.iter();
        match (constant == 0).then(|| terms.next()).flatten() {
            Some(&(home, factor)) => self.multiply(sum, home, factor),
            Option::None => self.set(sum, constant),
        }
        for &(home, factor) in terms {
            if factor == 1 {
                at_home!(home, |term| emit!(self, Add_r64_rm64, sum, term));
            } else {
                self.multiply(RDX, home, factor);
                emit!(self, Add_r64_rm64, sum, RDX);
            }
        }
        if sum == RAX {
            self.write(result, RAX);
        }
    }

    fn divide(&mut self, result: Home, value: Home, divisor: i64) {
        let divisor = divisor.cast_unsigned();
        if divisor.is_power_of_two() {
            self.read(RDX, value);
            emit!(self, Shr_rm64_imm8, RDX, divisor.ilog2());
        } else {
            // The high half of a product with the reciprocal, rounded up.
            self.set(RAX, (u64::MAX / divisor + 1).cast_signed());
            at_home!(value, |value| emit!(self, Mul_rm64, value));
        }
        self.write(result, RDX);
    }

    fn product(&mut self, result: Home, a: Home, b: Home) {
        self.read(RAX, a);
        at_home!(b, |b| emit!(self, Imul_r64_rm64, RAX, b));
        self.write(result, RAX);
    }

    fn quotient(&mut self, result: Home, value: Home, divisor: Home) {
        self.read(RAX, value);
        emit!(self, Cqo);
        at_home!(divisor, |divisor| emit!(self, Idiv_rm64, divisor));
        // A negative remainder shows that the quotient was rounded up.
        emit!(self, Shr_rm64_imm8, RDX, 63);
        emit!(self, Sub_r64_rm64, RAX, RDX);
        self.write(result, RAX);
    }

    fn extremum(&mut self, result: Home, other: Home, greater: bool) {
        self.read(RAX, result);
        self.read(RDX, other);
        emit!(self, Cmp_rm64_r64, RAX, RDX);
        emit!(self, if greater { Cmovl_r64_rm64 } else { Cmovg_r64_rm64 }, RAX, RDX);
        self.write(result, RAX);
    }

    fn load_pointer(&mut self, result: Home, array: Home, entry: usize) {
        let address = self.address(Location::At(array, entry as i64 * 8));
        emit!(self, Mov_r64_rm64, RAX, address);
        self.write(result, RAX);
    }

    fn constant(&mut self, lanes: &[u32]) -> Location {
        Location::Constant(self.assembler.constant(lanes))
    }

    fn load(&mut self, result: VectorReg, memory: Loadable) {
        self.load_vector(result, memory);
    }

    fn copy(&mut self, result: VectorReg, source: VectorReg) {
        let code = self.pick(VEX_Vmovaps_ymm_ymmm256, EVEX_Vmovaps_zmm_k1z_zmmm512);
        emit!(self, code, self.full(result), self.full(source));
    }

    fn spill(&mut self, frame_offset: i32, source: VectorReg) {
        self.store_vector(frame(frame_offset), source);
    }

    fn vector(&mut self, instruction: &Instruction, operands: Operands) {
        self.vector_instruction(instruction, operands);
    }
}
