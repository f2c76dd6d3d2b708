//! Instructions on general registers and flags.

use iced_x86::Mnemonic::*;
use iced_x86::Register::{RAX, RDX, RSP};

use super::decode::{DecodedOperand, Instruction};
use super::{Cpu, Result, unknown};

pub enum Flow {
    Next,
    Jump(usize),
    Return,
}

/// The flags that signed conditions read.
#[derive(Clone, Copy)]
pub struct Flags {
    zero: bool,
    /// Whether the sign flag differs from the overflow flag.
    less: bool,
}

pub fn truncate(value: u64, bytes: usize) -> u64 {
    value & u64::MAX >> (64 - 8 * bytes)
}

pub fn signed(value: u64, bytes: usize) -> i64 {
    (value << (64 - 8 * bytes)).cast_signed() >> (64 - 8 * bytes)
}

impl Cpu<'_> {
    pub(super) fn scalar_instruction(&mut self, instruction: &Instruction) -> Result<Flow> {
        let bytes = instruction.operands[0].bytes();
        let read = |position| self.read(instruction, position);
        let number = |position| read(position).map(|value| i128::from(signed(value, bytes)));
        let shift = || read(1).map(|count| count % if bytes == 8 { 64 } else { 32 });
        let result = match instruction.mnemonic {
            Mov | Movzx => read(1)?,
            Movsxd => signed(read(1)?, 4).cast_unsigned(),
            Lea => self.address(instruction),
            // The source is read, and a 32-bit destination is extended, even if nothing moves.
            Cmove | Cmovl | Cmovg => [read(0)?, read(1)?][usize::from(self.holds(instruction)?)],
            Add => self.set_flags(number(0)? + number(1)?, bytes),
            Sub => self.set_flags(number(0)? - number(1)?, bytes),
            Neg => self.set_flags(-number(0)?, bytes),
            And => self.set_flags(number(0)? & number(1)?, bytes),
            Or => self.set_flags(number(0)? | number(1)?, bytes),
            Shr => self.undefine_flags(read(0)? >> shift()?),
            Sar => self.undefine_flags((number(0)? >> shift()?) as u64),
            Imul => {
                let last = if let DecodedOperand::Absent = instruction.operands[2] { 0 } else { 2 };
                self.undefine_flags((number(1)? * number(last)?) as u64)
            }
            Cmp => {
                self.set_flags(number(0)? - number(1)?, bytes);
                return Ok(Flow::Next);
            }
            Test => {
                self.set_flags(number(0)? & number(1)?, bytes);
                return Ok(Flow::Next);
            }
            Pop if bytes == 8 => {
                let top = self.memory.load(self.get(RSP), 8)?;
                self.set_general(RSP.number(), self.get(RSP) + 8);
                top
            }
            Jmp | Je | Jl | Jge => {
                let DecodedOperand::Target(target) = instruction.operands[0] else {
                    return unknown();
                };
                return Ok(if self.holds(instruction)? { Flow::Jump(target) } else { Flow::Next });
            }
            Ret if instruction.decoded.op_count() == 0 => return Ok(Flow::Return),
            _ => return self.implicit_destination(instruction).map(|()| Flow::Next),
        };
        self.write(instruction, result).map(|()| Flow::Next)
    }

    /// The instructions that do not write to an operand.
    fn implicit_destination(&mut self, instruction: &Instruction) -> Result {
        match (instruction.mnemonic, instruction.operands[0].bytes()) {
            (Nop | Prefetcht1 | Sfence, _) => {}
            (Push, 8) => {
                let value = self.read(instruction, 0)?;
                self.set_general(RSP.number(), self.get(RSP).wrapping_sub(8));
                self.memory.store(self.get(RSP), 8, value)?;
            }
            (Cdq, _) => {
                let sign = self.get(RAX) as i32 >> 31;
                self.set_general(RDX.number(), sign.cast_unsigned().into());
            }
            (Cqo, _) => {
                let sign = self.get(RAX).cast_signed() >> 63;
                self.set_general(RDX.number(), sign.cast_unsigned());
            }
            (Mul, 8) => {
                let product = u128::from(self.get(RAX)) * u128::from(self.read(instruction, 0)?);
                self.set_pair(product as u64, (product >> 64) as u64);
            }
            (Idiv, bytes @ (4 | 8)) => {
                let high = i128::from(signed(self.get(RDX), bytes)) << (8 * bytes);
                let dividend = high | i128::from(truncate(self.get(RAX), bytes));
                let divisor = i128::from(signed(self.read(instruction, 0)?, bytes));
                let fits = |&quotient: &i128| quotient == signed(quotient as u64, bytes).into();
                let quotient = dividend.checked_div(divisor).filter(fits);
                let quotient = quotient.ok_or("a division by zero, or one that overflows")?;
                let remainder = (dividend % divisor) as u64;
                self.set_pair(truncate(quotient as u64, bytes), truncate(remainder, bytes));
            }
            _ => return unknown(),
        }
        Ok(())
    }

    /// Writes the results of a widening multiplication or a division, which leave flags undefined.
    fn set_pair(&mut self, rax: u64, rdx: u64) {
        self.set_general(RAX.number(), rax);
        self.set_general(RDX.number(), rdx);
        self.flags = None;
    }

    /// Sets the flags from an exact result, and returns that result wrapped to `bytes`.
    fn set_flags(&mut self, exact: i128, bytes: usize) -> u64 {
        let wrapped = truncate(exact as u64, bytes);
        self.flags = Some(Flags { zero: wrapped == 0, less: exact < 0 });
        wrapped
    }

    /// Passes on the result of an instruction that leaves some flags undefined. None may then be
    /// used.
    fn undefine_flags(&mut self, result: u64) -> u64 {
        self.flags = None;
        result
    }

    fn holds(&self, instruction: &Instruction) -> Result<bool> {
        match (instruction.mnemonic, self.flags) {
            (Jmp, _) => Ok(true),
            (_, None) => Err("it depends on flags that are undefined".into()),
            (Je | Cmove, Some(flags)) => Ok(flags.zero),
            (Jl | Cmovl, Some(flags)) => Ok(flags.less),
            (Jge, Some(flags)) => Ok(!flags.less),
            (Cmovg, Some(flags)) => Ok(!flags.zero && !flags.less),
            _ => unknown(),
        }
    }
}
