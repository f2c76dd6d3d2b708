//! The emulated address space. Its regions lie so far apart that even an address that is out of
//! bounds identifies its region.

use std::ops::Range;

use super::Result;

const CONSTANTS: usize = 0;
const ARGUMENTS: usize = 1;
const STACK: usize = 2;
const SCRATCH: usize = 3;
const FIRST_BUFFER: usize = 4;

const SPAN: u64 = 1 << 40;

const STACK_BYTES: usize = 256 << 10;

/// How far below the stack pointer data is safe from signal handlers.
const RED_ZONE: u64 = 128;

pub const CODE_START: u64 = start(CONSTANTS);

/// A region's address. It is aligned as the calling convention promises, and no better.
const fn start(region: usize) -> u64 {
    let alignment = match region {
        CONSTANTS | SCRATCH => 64,
        _ => 8,
    };
    (region as u64 + 1) * SPAN + SPAN / 2 + alignment
}

pub struct AddressSpace<'a> {
    code: &'a [u8],
    /// The constants lie somewhere after this offset, at which the kernel's instructions end.
    code_end: usize,
    arguments: Vec<u8>,
    /// The stack, which ends just below the return address.
    stack: Vec<u8>,
    /// The lowest offset in `stack` that may be used now.
    stack_floor: usize,
    scratch: &'a mut [u8],
    buffers: &'a mut [Vec<u8>],
}

impl<'a> AddressSpace<'a> {
    pub fn new(
        code: &'a [u8],
        code_end: usize,
        buffers: &'a mut [Vec<u8>],
        scratch: &'a mut [u8],
    ) -> Self {
        let pointers = (FIRST_BUFFER..).take(buffers.len()).map(start);
        let arguments = pointers.flat_map(u64::to_le_bytes).collect();
        let stack = vec![0xff; STACK_BYTES];
        Self { code, code_end, arguments, stack, stack_floor: 0, scratch, buffers }
    }

    /// The table of buffers, the scratch block, and the stack pointer as a call leaves it.
    pub fn entry_pointers(&self) -> [u64; 3] {
        [start(ARGUMENTS), start(SCRATCH), start(STACK) + STACK_BYTES as u64]
    }

    pub fn set_stack_pointer(&mut self, pointer: u64) {
        self.stack_floor = pointer.saturating_sub(start(STACK) + RED_ZONE) as usize;
    }

    pub fn bytes(&self, address: u64, count: usize) -> Result<&[u8]> {
        let (region, range) = self.locate(address, count)?;
        let (bytes, _) = self.region(region);
        Ok(&bytes[range])
    }

    pub fn bytes_mut(&mut self, address: u64, count: usize) -> Result<&mut [u8]> {
        let (region, range) = self.locate(address, count)?;
        Ok(match region {
            STACK => &mut self.stack[range],
            SCRATCH => &mut self.scratch[range],
            FIRST_BUFFER.. => &mut self.buffers[region - FIRST_BUFFER][range],
            _ => return Err(format!("a write to {}", name(region))),
        })
    }

    /// Reads an integer of at most 8 bytes.
    pub fn load(&self, address: u64, count: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        bytes[..count].copy_from_slice(self.bytes(address, count)?);
        Ok(u64::from_le_bytes(bytes))
    }

    pub fn store(&mut self, address: u64, count: usize, value: u64) -> Result {
        self.bytes_mut(address, count)?.copy_from_slice(&value.to_le_bytes()[..count]);
        Ok(())
    }

    /// A region's bytes, and the offset of the first that may be used.
    fn region(&self, region: usize) -> (&[u8], usize) {
        match region {
            CONSTANTS => (self.code, self.code_end),
            ARGUMENTS => (&self.arguments, 0),
            STACK => (&self.stack, self.stack_floor),
            SCRATCH => (self.scratch, 0),
            _ => (&self.buffers[region - FIRST_BUFFER], 0),
        }
    }

    fn locate(&self, address: u64, count: usize) -> Result<(usize, Range<usize>)> {
        let region = ((address / SPAN) as usize).wrapping_sub(1);
        if region >= FIRST_BUFFER + self.buffers.len() {
            return Err(format!("{address:#x} is near no memory"));
        }
        let (bytes, floor) = self.region(region);
        let first = address.wrapping_sub(start(region)).cast_signed();
        let (end, size) = (first + count as i64, bytes.len());
        if first < floor as i64 || end > size as i64 {
            let name = name(region);
            return Err(format!("bytes {first}..{end} are outside {name} ({floor}..{size})"));
        }
        Ok((region, first as usize..end as usize))
    }
}

fn name(region: usize) -> String {
    match region {
        CONSTANTS => "the constants".into(),
        ARGUMENTS => "the table of buffers".into(),
        STACK => "the stack".into(),
        SCRATCH => "the scratch block".into(),
        _ => format!("buffer {}", region - FIRST_BUFFER),
    }
}
