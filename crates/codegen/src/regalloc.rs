//! Vector register allocation, in one pass over a block.
//!
//! Accumulator `n` enters and leaves a block in register `n`. When registers run out, the value
//! whose next use is furthest away gives up its own, and one that can be fetched again goes first.

use smallvec::SmallVec;

use crate::machine::{Frame, Instruction, Machine, Memory, Operands, Place, Vreg};
use crate::select::{Code, Step, Virtual};

/// The next use of a value that has none.
const NEVER: usize = usize::MAX;

/// Emits a block's code, with any spills at the top of the frame.
pub fn emit<M: Machine>(machine: &mut M, code: &Code, frame: &mut Frame) {
    let mut values = vec![Slot { register: None, memory: None, next_use: NEVER }; code.steps.len()];
    for &value in code.outgoing.iter().flatten() {
        values[value].next_use = code.steps.len();
    }
    // Going backward leaves each value's first use in `values`, and the later ones in `later_uses`.
    let mut later_uses = vec![[NEVER; 3]; code.steps.len()];
    for (at, step) in code.steps.iter().enumerate().rev() {
        if let Step::Run(_, sources) = step {
            for (later, &source) in later_uses[at].iter_mut().zip(sources) {
                *later = values[source].next_use;
            }
            sources.iter().for_each(|&source| values[source].next_use = at);
        }
    }

    let holders = vec![None; machine.isa().vector_registers()];
    let mut allocator = Allocator {
        machine,
        frame,
        values,
        holders,
        locked: 0,
        freed: Vec::new(),
        first_temporary: code.outgoing.len(),
    };
    for (at, step) in code.steps.iter().enumerate() {
        match step {
            Step::Incoming => allocator.assign(at, at),
            Step::Pair(_) => {}
            Step::Fetch(memory) => allocator.values[at].memory = Some(*memory),
            Step::Run(instruction, sources) => {
                allocator.run(at, instruction, sources, later_uses[at]);
            }
        }
    }
    allocator.send_home(&code.outgoing);
}

/// Where a value is now.
#[derive(Clone, Copy)]
struct Slot {
    register: Option<Vreg>,
    memory: Option<Memory>,
    next_use: usize,
}

struct Allocator<'a, M> {
    machine: &'a mut M,
    frame: &'a mut Frame,
    values: Vec<Slot>,
    /// The live value in each register.
    holders: Vec<Option<Virtual>>,
    /// A bit for each register that the current instruction needs.
    locked: u64,
    /// The registers that have been given up, the latest last, and the first that is no accumulator's.
    freed: Vec<Vreg>,
    first_temporary: Vreg,
}

impl<M: Machine> Allocator<'_, M> {
    fn assign(&mut self, value: Virtual, register: Vreg) {
        if self.values[value].next_use != NEVER {
            self.values[value].register = Some(register);
            self.holders[register] = Some(value);
        }
    }

    fn release(&mut self, register: Vreg) {
        if let Some(value) = self.holders[register].take() {
            self.values[value].register = None;
            if M::HAS_LANE_ACCESS {
                self.freed.retain(|&own| own != register);
                self.freed.push(register);
            }
        }
    }

    /// Empties a register, keeping its value in memory.
    fn evict(&mut self, register: Vreg) {
        if let Some(value) = self.holders[register]
            && self.values[value].memory.is_none()
        {
            let offset = self.frame.reserve(self.machine.isa().lanes() as i32 * 4);
            self.machine.spill(offset, register);
            self.values[value].memory = Some(Memory::Vector(Place::Frame(offset)));
        }
        self.release(register);
    }

    /// The unlocked register that is cheapest to take: whether that needs no spill, and how long
    /// until its value is missed. Ties go to the highest, away from the accumulators.
    fn cheapest(&self) -> (bool, usize, Vreg) {
        let mut unlocked =
            (0..self.holders.len()).filter(|register| self.locked >> register & 1 == 0);
        let cost = |register: Vreg| match self.holders[register].map(|value| self.values[value]) {
            None => (true, NEVER, register),
            Some(slot) => (slot.memory.is_some(), slot.next_use, register),
        };
        match unlocked.clone().rfind(|&register| self.holders[register].is_none()) {
            Some(free) => cost(free),
            None => unlocked.by_ref().map(cost).max().expect("few registers are locked"),
        }
    }

    fn take_register(&mut self) -> Vreg {
        let (.., register) = self.cheapest();
        self.evict(register);
        self.locked |= 1 << register;
        register
    }

    /// On a machine that moves its loads up, takes the register that lets one move furthest.
    fn longest_free(&mut self) -> Option<Vreg> {
        let is_free = |&own: &Vreg| self.holders[own].is_none() && self.locked >> own & 1 == 0;
        let free = (self.first_temporary..self.holders.len())
            .filter(|_| M::HAS_LANE_ACCESS)
            .filter(is_free);
        let register = free.min_by_key(|own| self.freed.iter().position(|freed| freed == own))?;
        self.locked |= 1 << register;
        Some(register)
    }

    /// Puts a copy of the value in a register.
    fn fetch(&mut self, value: Virtual, into: Vreg) {
        match self.values[value] {
            Slot { register: Some(register), .. } => self.machine.copy(into, register),
            Slot { memory, .. } => self.machine.load(into, memory.expect("a live value is kept")),
        }
    }

    fn in_register(&mut self, value: Virtual) -> Vreg {
        self.values[value].register.unwrap_or_else(|| {
            let register = self.longest_free().unwrap_or_else(|| self.take_register());
            self.fetch(value, register);
            self.assign(value, register);
            register
        })
    }

    /// The memory that the instruction could read the value from, if it is in no register.
    fn foldable(&self, instruction: &Instruction, value: Virtual) -> Option<Memory> {
        let Slot { register, memory, .. } = self.values[value];
        memory.filter(|&memory| register.is_none() && self.machine.folds(instruction, memory))
    }

    fn run(
        &mut self,
        at: usize,
        instruction: &Instruction,
        sources: &[Virtual],
        later: [usize; 3],
    ) {
        let mut sources: SmallVec<[_; 3]> = sources.iter().copied().zip(later).collect();
        let count = sources.len();
        if instruction.commutes() {
            let [first, last] = [sources[count - 2], sources[count - 1]]
                .map(|(value, later)| self.foldable(instruction, value).map(|_| later));
            if first > last {
                sources.swap(count - 2, count - 1);
            }
        }
        let held = sources.iter().filter_map(|&(value, _)| self.values[value].register);
        self.locked = held.fold(0, |locked, register| locked | 1 << register);

        let mut operands = Operands::default();
        let accumulates = instruction.overwrites();
        for (position, &(value, later)) in sources.iter().enumerate() {
            if accumulates && position == 0 {
                // The sum overwrites this operand, so one that lives on is copied first.
                operands.sources[0] = match self.values[value].register {
                    Some(register) if later == NEVER => register,
                    _ => {
                        let register = self.take_register();
                        self.fetch(value, register);
                        register
                    }
                };
            } else if position + 1 == count
                && let Some(memory) = self.foldable(instruction, value)
                && (later == NEVER
                    || !matches!(self.cheapest(), (true, missed, _) if missed > later))
            {
                operands.memory = Some(memory);
            } else {
                operands.sources[position] = self.in_register(value);
            }
        }
        let needs_spare = self.machine.needs_spare(instruction);
        if needs_spare {
            operands.spare = self.take_register();
        }

        let mut lowest_freed: Option<Vreg> = None;
        for &(value, later) in &sources {
            self.values[value].next_use = later;
            if let (NEVER, Some(register)) = (later, self.values[value].register) {
                self.release(register);
                lowest_freed = Some(lowest_freed.map_or(register, |lowest| lowest.min(register)));
            }
        }
        if instruction.has_result() {
            // Reusing the lowest register keeps an accumulator where it came in.
            operands.result = match lowest_freed {
                _ if accumulates => operands.sources[0],
                _ if needs_spare => self.take_register(),
                Some(register) => register,
                None => {
                    self.locked = 0;
                    self.take_register()
                }
            };
            self.assign(at, operands.result);
        }
        self.machine.vector(instruction, operands);
    }

    fn send_home(&mut self, outgoing: &[Option<Virtual>]) {
        let wanted = outgoing.iter().enumerate();
        for (home, value) in wanted.filter_map(|(home, value)| Some((home, (*value)?))) {
            if self.values[value].register != Some(home) {
                self.evict(home);
                self.fetch(value, home);
                if let Some(register) = self.values[value].register {
                    self.release(register);
                }
                self.assign(value, home);
            }
        }
    }
}
