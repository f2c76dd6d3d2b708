//! Runs generated x86-64 kernels on any machine, so that AVX-512 code is tested without AVX-512.
//!
//! It knows the instructions that the generator emits, with the meaning that the architecture
//! manuals give them, and is stricter than a processor: every access is checked to the byte.
//! Of MXCSR it honours the two flags that flush subnormals, and it raises no exception flags.

mod decode;
mod double;
mod float;
mod memory;
mod scalar;
mod vector;

use iced_x86::Register::{self, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};

use self::decode::{Instruction, Operand};
use self::memory::Memory;
use self::scalar::{Flags, Flow};

pub type Result<T = ()> = std::result::Result<T, String>;

/// The 32-bit lanes of the widest register.
pub type Vector = [u32; 16];

const CALLEE_SAVED: [Register; 7] = [RBX, RBP, R12, R13, R14, R15, RSP];

/// Exceptions masked, but rounding toward zero, so that a kernel cannot get by without setting it.
const CALLER_MXCSR: u32 = 0x7f80;

/// A kernel that runs for longer is taken never to end.
const MOST_STEPS: u64 = 1 << 30;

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
    let mut machine = Machine {
        // What a kernel may not rely on is a wild pointer, a NaN, or a mask of scattered lanes.
        general: std::array::from_fn(|number| 0xdead_0000_dead_0000 + number as u64),
        vectors: [[0x7fc0_dead; 16]; 32],
        masks: [0x5a5a; 8],
        flags: None,
        mxcsr: CALLER_MXCSR,
        memory: Memory::new(code, code_end, buffers, scratch),
    };
    let [arguments, scratch, stack] = machine.memory.entry_pointers();
    let (begin, end) = (begin.cast_unsigned(), end.cast_unsigned());
    for (register, value) in
        [(RDI, arguments), (RSI, scratch), (RDX, begin), (RCX, end), (RSP, stack)]
    {
        machine.set_general(register.number(), value);
    }

    let before = machine.general;
    machine.run(&kernel)?;
    let changed = |register: &Register| machine.get(*register) != before[register.number()];
    if let Some(register) = CALLEE_SAVED.into_iter().find(changed) {
        return Err(format!("the kernel did not restore {register:?}"));
    }
    if machine.mxcsr != CALLER_MXCSR {
        return Err("the kernel did not restore MXCSR".into());
    }
    Ok(machine.get(RAX) as i32)
}

struct Machine<'a> {
    general: [u64; 16],
    vectors: [Vector; 32],
    masks: [u16; 8],
    /// `None` while any of them is undefined.
    flags: Option<Flags>,
    mxcsr: u32,
    memory: Memory<'a>,
}

impl Machine<'_> {
    fn run(&mut self, kernel: &[Instruction]) -> Result {
        let mut position = 0;
        for _ in 0..MOST_STEPS {
            let instruction = &kernel[position];
            let flow = match instruction.is_vector {
                true => self.vector_instruction(instruction).map(|()| Flow::Next),
                false => self.scalar_instruction(instruction),
            };
            match flow.map_err(|cause| format!("{instruction}: {cause}"))? {
                Flow::Next => position += 1,
                Flow::Jump(target) => position = target,
                Flow::Return => return Ok(()),
            }
        }
        Err(format!("the kernel had not returned after {MOST_STEPS} instructions"))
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

    /// An operand as an integer, zero-extended. Of a vector that is the first lane.
    fn read(&self, instruction: &Instruction, position: usize) -> Result<u64> {
        Ok(match instruction.operands[position] {
            Operand::General { number, bytes } => scalar::truncate(self.general[number], bytes),
            Operand::Vector { number, .. } => self.vectors[number][0].into(),
            Operand::Mask(number) => self.masks[number].into(),
            Operand::Memory { bytes } => self.memory.load(self.address(instruction), bytes)?,
            Operand::Immediate(value) => value,
            Operand::Target(_) | Operand::Absent => return unknown(),
        })
    }

    /// Writes an integer to the first operand.
    fn write(&mut self, instruction: &Instruction, value: u64) -> Result {
        match instruction.operands[0] {
            // Writing 32 bits clears the upper half.
            Operand::General { number, bytes: bytes @ (4 | 8) } => {
                self.set_general(number, scalar::truncate(value, bytes));
            }
            Operand::Mask(number) => self.masks[number] = value as u16,
            Operand::Memory { bytes } => {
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
