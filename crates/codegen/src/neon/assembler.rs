//! Collects AArch64 instructions, and resolves labels and references to constants.
//!
//! It also merges loads into pairs and hoists them, since a small core runs in order and would
//! stall on a load that is used at once.

use std::fmt::Write;

use dynasmrt::SimpleAssembler;
use rustc_hash::FxHashMap;
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::InstDecoder;

use crate::Error;
use crate::machine::{Label, VectorReg};

/// How many bytes a conditional branch can reach.
const SHORT_BRANCH: usize = 1 << 20;
/// Two 12-bit immediates, one of them shifted, can add any number below this.
const LARGEST_SUM: usize = 1 << 24;

pub struct Bytes(pub SimpleAssembler);

impl Default for Bytes {
    fn default() -> Self {
        Self(SimpleAssembler::new())
    }
}

/// How many bytes of code a load may be moved past.
const HOIST_BYTES: usize = 4 * 8;

/// The last full-vector load, if it has not been merged into a pair.
#[derive(Clone, Copy)]
struct UnpairedLoad {
    position: usize,
    register: VectorReg,
    base: u8,
    offset: i64,
}

#[derive(Default)]
pub struct Assembler {
    pub ops: Bytes,
    labels: Vec<usize>,
    jumps: Vec<(usize, Label)>,
    constants: Vec<u32>,
    offsets: FxHashMap<Vec<u32>, usize>,
    /// The position at which each kernel computes the address of the constants.
    constant_users: Vec<usize>,
    /// The position just after each vector register was last read or written.
    touched: [usize; 32],
    last_load: Option<UnpairedLoad>,
    /// No load is hoisted above this position.
    fence: usize,
    is_too_large: bool,
}

impl Assembler {
    pub fn position(&self) -> usize {
        self.ops.0.ops.len()
    }

    /// Overwrites the code at `position` with what `write` emits.
    fn patch(&mut self, position: usize, write: impl FnOnce(&mut Self)) {
        let end = self.position();
        write(self);
        let new = self.ops.0.ops.split_off(end);
        self.ops.0.ops[position..][..new.len()].copy_from_slice(&new);
    }

    pub fn align(&mut self, bytes: usize) {
        while !self.position().is_multiple_of(bytes) {
            asm!(self; nop);
        }
    }

    pub fn new_label(&mut self) -> Label {
        self.labels.push(usize::MAX);
        Label(self.labels.len() - 1)
    }

    pub fn place_label(&mut self, label: Label) {
        self.labels[label.0] = self.position();
        self.fence();
    }

    pub fn jump(&mut self, to: Label) {
        self.jumps.push((self.position(), to));
        asm!(self; nop);
        self.fence();
    }

    /// Branches on the last comparison. Only a backward jump is known to be near enough for a
    /// conditional branch, so any other becomes a branch over an unconditional jump.
    pub fn jump_if_less(&mut self, expected: bool, to: Label) {
        let back =
            self.position().checked_sub(self.labels[to.0]).filter(|&back| back < SHORT_BRANCH);
        match (back.map(|back| -(back as i32)), expected) {
            (Some(distance), true) => asm!(self; b.lt distance),
            (Some(distance), false) => asm!(self; b.ge distance),
            (None, true) => asm!(self; b.ge 8),
            (None, false) => asm!(self; b.lt 8),
        }
        self.fence();
        if back.is_none() {
            self.jump(to);
        }
    }

    /// Starts code that is skipped if `w16` is zero. Pass the result to [`Self::end_unless_zero`].
    pub fn begin_unless_zero(&mut self) -> usize {
        asm!(self; nop);
        self.position() - 4
    }

    pub fn end_unless_zero(&mut self, start: usize) {
        let distance = (self.position() - start) as i32;
        self.patch(start, |assembler| asm!(assembler; cbz w16, distance));
        self.fence();
    }

    pub fn touch(&mut self, registers: impl IntoIterator<Item = VectorReg>) {
        registers.into_iter().for_each(|register| self.touched[register] = self.ops.0.ops.len());
    }

    /// Stops later loads from being hoisted above this point, after memory or an address changes.
    pub fn fence(&mut self) {
        (self.fence, self.last_load) = (self.position(), None);
    }

    /// Merges this load with the last one into an `ldp`, if it reads the next 16 bytes and can be
    /// made that early. If this returns false, the caller must emit the load next.
    pub fn pair_with_last(&mut self, register: VectorReg, base: u8, offset: i64) -> bool {
        let position = self.position();
        let last = self.last_load.replace(UnpairedLoad { position, register, base, offset });
        let Some(last) = last.filter(|last| {
            (last.base, last.offset + 16) == (base, offset)
                && last.offset % 16 == 0
                && (-1024..=1008).contains(&last.offset)
                && last.register != register
                && self.touched[register] <= last.position
        }) else {
            return false;
        };
        let (first, second, at) = (last.register as u8, register as u8, last.offset as i32);
        self.patch(
            last.position,
            |assembler| asm!(assembler; ldp Q(first), Q(second), [XSP(base), at]),
        );
        self.touched[register] = last.position + 4;
        self.last_load = None;
        true
    }

    /// Moves the load that has just been emitted as far up as is safe and useful.
    pub fn hoist_load(&mut self, register: VectorReg) {
        let from = self.position() - 4;
        let to =
            from.saturating_sub(HOIST_BYTES).max(self.fence).max(self.touched[register]).min(from);
        self.ops.0.ops[to..].rotate_right(4);
        self.touched.iter_mut().filter(|at| **at > to).for_each(|at| *at += 4);
        if let Some(last) = self.last_load.as_mut().filter(|last| last.position >= to) {
            last.position = if last.position == from { to } else { last.position + 4 };
        }
        self.touched[register] = to + 4;
    }

    /// Adds a constant unless it is already there, and returns its offset among the constants.
    pub fn constant(&mut self, lanes: &[u32]) -> usize {
        *self.offsets.entry(lanes.to_vec()).or_insert_with(|| {
            self.constants.extend(lanes);
            4 * (self.constants.len() - lanes.len())
        })
    }

    /// Puts the address of the constants in `x28`. `finish` fills in the distance.
    pub fn find_constants(&mut self) {
        self.constant_users.push(self.position());
        asm!(self; adr x28, 0; nop; nop);
    }

    /// Leaves space for the instructions that [`Self::set_frame`] fills in.
    pub fn reserve_frame(&mut self) -> usize {
        asm!(self; nop; nop);
        self.position() - 8
    }

    pub fn set_frame(&mut self, position: usize, bytes: usize) {
        let [high, low] = self.split_immediate(bytes.next_multiple_of(16));
        self.patch(
            position,
            |assembler| asm!(assembler; sub sp, sp, high, lsl 12; sub sp, sp, low),
        );
    }

    fn split_immediate(&mut self, sum: usize) -> [u32; 2] {
        self.is_too_large |= sum >= LARGEST_SUM;
        [sum >> 12, sum].map(|half| half as u32 & 0xfff)
    }

    /// Returns the code followed by the constants, and the offset at which the constants start.
    pub fn finish(mut self) -> Result<(Vec<u8>, usize), Error> {
        self.align(16);
        let start = self.position();
        for position in std::mem::take(&mut self.constant_users) {
            let [high, low] = self.split_immediate(start - position);
            self.patch(
                position + 4,
                |assembler| asm!(assembler; add x28, x28, high, lsl 12; add x28, x28, low),
            );
        }
        if self.is_too_large {
            return Err(Error::TooLarge("a kernel"));
        }
        for (position, label) in std::mem::take(&mut self.jumps) {
            let distance = self.labels[label.0] as i32 - position as i32;
            self.patch(position, |assembler| asm!(assembler; b distance));
        }
        let mut code = self.ops.0.ops;
        code.extend(self.constants.iter().flat_map(|lane| lane.to_le_bytes()));
        Ok((code, start))
    }
}

/// One line for each instruction, with its offset in the object.
pub fn disassemble(code: &[u8], start: usize) -> String {
    let (decoder, mut text) = (InstDecoder::default(), String::new());
    for (offset, word) in (start..).step_by(4).zip(code.chunks(4)) {
        let _ = match decoder.decode(&mut U8Reader::new(word)) {
            Ok(instruction) => writeln!(text, "{offset:6x}  {instruction}"),
            Err(_) => writeln!(text, "{offset:6x}  (not known)"),
        };
    }
    text
}
