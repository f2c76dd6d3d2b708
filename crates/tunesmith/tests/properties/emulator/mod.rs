//! Runs generated x86-64 kernels on any machine, so that AVX-512 code is tested without AVX-512.
//!
//! It knows the instructions that the generator emits, with the meaning that the architecture
//! manuals give them. It is stricter than a processor: every access is checked to the byte. Of
//! MXCSR it honours only the two flags that flush subnormals, and it raises no exception flags.

/// Computes a result lane by lane. In `lanes!(source, |a @ 1, b @ 2| a & b)`, `a` and `b` are the
/// lanes of `source(1)?` and `source(2)?`. It is a macro so that the operation is inlined into
/// its loop.
macro_rules! lanes {
    ($source:ident, |$($lane:ident @ $position:literal),+| $result:expr) => {{
        $(let $lane = $source($position)?;)+
        std::array::from_fn(|at| {
            $(let $lane = $lane[at];)+
            $result
        })
    }};
}

mod decode;
mod double;
mod float;
mod memory;
mod narrow;
mod scalar;
mod tiles;
mod vector;

use iced_x86::Register::{self, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};

use self::decode::{DecodedOperand, Instruction};
use self::memory::AddressSpace;
use self::scalar::{Flags, Flow};

pub type Result<T = ()> = std::result::Result<T, String>;

/// The 32-bit lanes of the widest register.
pub type Vector = [u32; 16];

const CALLEE_SAVED: [Register; 7] = [RBX, RBP, R12, R13, R14, R15, RSP];

/// The caller's MXCSR rounds toward zero, so that a kernel that does not set MXCSR fails.
const CALLER_MXCSR: u32 = 0x7f80;

/// A kernel that runs more instructions than this is assumed to loop for ever.
const MAX_STEPS: u64 = 1 << 30;

/// Runs the kernel at `entry` on the work items `begin..end`, and gives what it returns.
pub fn call(
    code: &[u8],
    entry: usize,
    buffers: &mut [Vec<u8>],
    scratch: &mut [u8],
    begin: i64,
    end: i64,
) -> Result<i32> {
    let kernel = decode::function(code, entry)?;
    let code_end = kernel.last().map_or(0, |last| last.decoded.next_ip() as usize);
    let mut cpu = Cpu {
        // Registers start as wild pointers, NaNs and scattered masks, so that relying on them
        // fails.
        general: std::array::from_fn(|number| 0xdead_0000_dead_0000 + number as u64),
        vectors: [[0x7fc0_dead; 16]; 32],
        masks: [0x5a5a; 8],
        tiles: Vec::new(),
        flags: None,
        mxcsr: CALLER_MXCSR,
        memory: AddressSpace::new(code, code_end, buffers, scratch),
    };
    let [arguments, scratch, stack] = cpu.memory.entry_pointers();
    let (begin, end) = (begin.cast_unsigned(), end.cast_unsigned());
    for (register, value) in
        [(RDI, arguments), (RSI, scratch), (RDX, begin), (RCX, end), (RSP, stack)]
    {
        cpu.set_general(register.number(), value);
    }

    let before = cpu.general;
    cpu.run(&kernel)?;
    let changed = |register: &Register| cpu.get(*register) != before[register.number()];
    if let Some(register) = CALLEE_SAVED.into_iter().find(changed) {
        return Err(format!("the kernel did not restore {register:?}"));
    }
    if cpu.mxcsr != CALLER_MXCSR {
        return Err("the kernel did not restore MXCSR".into());
    }
    if !cpu.tiles.is_empty() {
        return Err("the kernel did not release its tiles".into());
    }
    Ok(cpu.get(RAX) as i32)
}

struct Cpu<'a> {
    general: [u64; 16],
    vectors: [Vector; 32],
    masks: [u16; 8],
    /// Empty until they are configured.
    tiles: Vec<tiles::Tile>,
    /// `None` while any flag is undefined.
    flags: Option<Flags>,
    mxcsr: u32,
    memory: AddressSpace<'a>,
}

impl Cpu<'_> {
    fn run(&mut self, kernel: &[Instruction]) -> Result {
        let mut position = 0;
        for _ in 0..MAX_STEPS {
            let instruction = &kernel[position];
            let flow = match instruction.is_vector {
                true if tiles::is_on_tiles(instruction.mnemonic) => {
                    self.tile_instruction(instruction).map(|()| Flow::Next)
                }
                true => self.vector_instruction(instruction).map(|()| Flow::Next),
                false => self.scalar_instruction(instruction),
            };
            match flow.map_err(|cause| format!("{instruction}: {cause}"))? {
                Flow::Next => position += 1,
                Flow::Jump(target) => position = target,
                Flow::Return => return Ok(()),
            }
        }
        Err(format!("the kernel had not returned after {MAX_STEPS} instructions"))
    }

    fn get(&self, register: Register) -> u64 {
        self.general[register.number()]
    }

    fn set_general(&mut self, number: usize, value: u64) {
        self.general[number] = value;
        if number == RSP.number() {
            self.memory.set_stack_pointer(value);
        }
    }

    /// The address of the memory operand, leaving out an index that is a vector.
    fn address(&self, instruction: &Instruction) -> u64 {
        let value = |register: Option<usize>| register.map_or(0, |number| self.general[number]);
        let scaled = value(instruction.index).wrapping_mul(instruction.scale);
        instruction.displacement.wrapping_add(value(instruction.base)).wrapping_add(scaled)
    }

    /// Reads an operand as a zero-extended integer. A vector gives its first lane.
    fn read(&self, instruction: &Instruction, position: usize) -> Result<u64> {
        Ok(match instruction.operands[position] {
            DecodedOperand::General { number, bytes } => {
                scalar::truncate(self.general[number], bytes)
            }
            DecodedOperand::Vector { number, .. } => self.vectors[number][0].into(),
            DecodedOperand::Mask(number) => self.masks[number].into(),
            DecodedOperand::Memory { bytes } => {
                self.memory.load(self.address(instruction), bytes)?
            }
            DecodedOperand::Immediate(value) => value,
            DecodedOperand::Tile(_) | DecodedOperand::Target(_) | DecodedOperand::Absent => {
                return unknown();
            }
        })
    }

    /// Writes an integer to the first operand.
    fn write(&mut self, instruction: &Instruction, value: u64) -> Result {
        match instruction.operands[0] {
            // Writing 32 bits clears the upper half.
            DecodedOperand::General { number, bytes: bytes @ (4 | 8) } => {
                self.set_general(number, scalar::truncate(value, bytes));
            }
            DecodedOperand::Mask(number) => self.masks[number] = value as u16,
            DecodedOperand::Memory { bytes } => {
                self.memory.store(self.address(instruction), bytes, value)?;
            }
            _ => return unknown(),
        }
        Ok(())
    }
}

fn unknown<T>() -> Result<T> {
    Err("the emulator does not know this instruction".into())
}
