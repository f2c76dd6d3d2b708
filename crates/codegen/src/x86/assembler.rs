//! Encodes instructions, and resolves labels and references to constants.

use std::ops::Range;

use iced_x86::{
    Code, Decoder, DecoderOptions, Encoder, Formatter, IcedError, Instruction, IntelFormatter,
};
use rustc_hash::FxHashMap;

use crate::Error;
use crate::machine::Label;

/// The recommended no-operation of each length from 1 to 8 bytes.
const NOPS: [&[u8]; 8] = [
    &[0x90],
    &[0x66, 0x90],
    &[0x0f, 0x1f, 0x00],
    &[0x0f, 0x1f, 0x40, 0x00],
    &[0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x66, 0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x0f, 0x1f, 0x80, 0x00, 0x00, 0x00, 0x00],
    &[0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
];

/// The opcode of a jump with a 32-bit distance.
const JUMP: u8 = 0xe9;

/// Encodes each jump target and constant as if it lay at position 0. `finish` adds the real
/// position.
pub struct Assembler {
    encoder: Encoder,
    position: usize,
    labels: Vec<usize>,
    /// The positions of 32-bit fields, and what is still to be added to each.
    patches: Vec<(usize, Patch)>,
    constants: Vec<u8>,
    constant_offsets: FxHashMap<Box<[u32]>, usize>,
    error: Option<IcedError>,
}

enum Patch {
    Label(Label),
    Constants,
    Value(usize),
    /// The field is a jump's, which replaces an instruction of this length.
    Detour(Label, usize),
}

impl Assembler {
    pub fn new() -> Self {
        Self {
            encoder: Encoder::new(64),
            position: 0,
            labels: Vec::new(),
            patches: Vec::new(),
            constants: Vec::new(),
            constant_offsets: FxHashMap::default(),
            error: None,
        }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    /// Appends an instruction. A RIP-relative operand is taken as an offset among the constants.
    pub fn emit(&mut self, instruction: Result<Instruction, IcedError>) {
        let encoded = instruction.and_then(|instruction| {
            let length = self.encoder.encode(&instruction, self.position as u64)?;
            if instruction.is_ip_rel_memory_operand() {
                let field = self.encoder.get_constant_offsets().displacement_offset();
                self.patches.push((self.position + field, Patch::Constants));
            }
            Ok(length)
        });
        match encoded {
            Ok(length) => self.position += length,
            Err(error) => self.error = self.error.take().or(Some(error)),
        }
    }

    pub fn new_label(&mut self) -> Label {
        self.labels.push(0);
        Label(self.labels.len() - 1)
    }

    pub fn place_label(&mut self, label: Label) {
        self.labels[label.0] = self.position;
    }

    pub fn jump(&mut self, code: Code, to: Label) {
        self.emit(Instruction::with_branch(code, 0));
        self.patches.push((self.position - 4, Patch::Label(to)));
    }

    /// Adds to the 32-bit immediate of the instruction that ends at `end`.
    pub fn patch_immediate(&mut self, end: usize, value: usize) {
        self.patches.push((end - 4, Patch::Value(value)));
    }

    /// Overwrites an instruction of five bytes or more with a jump.
    pub fn detour(&mut self, instruction: Range<usize>, to: Label) {
        self.patches.push((instruction.start + 1, Patch::Detour(to, instruction.len())));
    }

    pub fn align(&mut self, boundary: usize) {
        while !self.position.is_multiple_of(boundary) {
            let nop = NOPS[(boundary - self.position % boundary).min(NOPS.len()) - 1];
            nop.iter().for_each(|&byte| self.encoder.write_u8(byte));
            self.position += nop.len();
        }
    }

    /// Adds a constant unless it is already there, and returns its offset among the constants.
    pub fn constant(&mut self, lanes: &[u32]) -> usize {
        if let Some(&offset) = self.constant_offsets.get(lanes) {
            return offset;
        }
        let offset = self.constants.len();
        self.constants.extend(lanes.iter().flat_map(|lane| lane.to_le_bytes()));
        self.constant_offsets.insert(lanes.into(), offset);
        offset
    }

    /// Returns the code followed by the constants, and the offset at which the constants start.
    pub fn finish(mut self) -> Result<(Vec<u8>, usize), Error> {
        if let Some(error) = self.error {
            return Err(Error::Encoding(error.to_string()));
        }
        self.align(64);
        let mut code = self.encoder.take_buffer();
        for (at, patch) in self.patches {
            let addend = match patch {
                Patch::Label(label) => self.labels[label.0],
                Patch::Constants => self.position,
                Patch::Value(value) => value,
                Patch::Detour(label, length) => {
                    code[at - 1..][..length].fill(NOPS[0][0]);
                    code[at - 1..at + 4].copy_from_slice(&[JUMP, 0, 0, 0, 0]);
                    self.labels[label.0].wrapping_sub(at + 4)
                }
            };
            let field = code[at..].first_chunk_mut().expect("a patch lies inside the code");
            *field = u32::from_le_bytes(*field).wrapping_add(addend as u32).to_le_bytes();
        }
        code.extend(self.constants);
        Ok((code, self.position))
    }
}

/// Lists code that lies at `start`, leaving out padding.
pub fn disassemble(code: &[u8], start: usize) -> String {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_space_after_operand_separator(true);
    options.set_branch_leading_zeros(false);
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    let mut text = String::new();
    for instruction in Decoder::with_ip(64, code, start as u64, DecoderOptions::NONE) {
        if instruction.mnemonic() != iced_x86::Mnemonic::Nop {
            text += &format!("{:6x}  ", instruction.ip());
            formatter.format(&instruction, &mut text);
            text.push('\n');
        }
    }
    text
}
