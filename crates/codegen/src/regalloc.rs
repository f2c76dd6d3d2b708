//! Vector register allocation, in one pass over a block.
//!
//! Accumulator `n` enters and leaves a block in register `n`. When registers run out, the value
//! whose next use is furthest away is evicted. Values that can be loaded again are evicted before
//! those that would need a spill.

use smallvec::SmallVec;

use crate::machine::{Frame, Instruction, Loadable, Location, Machine, Operands, VectorReg};
use crate::select::{Definition, SelectedBlock, VirtualReg};

/// The next use of a value that has none.
const NEVER: usize = usize::MAX;

/// Emits a block's code, with any spills at the top of the frame.
pub fn emit<M: Machine>(machine: &mut M, code: &SelectedBlock, frame: &mut Frame) {
    let mut values =
        vec![ValueState { register: None, memory: None, next_use: NEVER }; code.definitions.len()];
    for &value in code.outgoing.iter().flatten() {
        values[value].next_use = code.definitions.len();
    }
    // Going backward leaves each value's first use in `values`, and the later ones in `later_uses`.
    let mut later_uses = vec![[NEVER; 3]; code.definitions.len()];
    for (at, definition) in code.definitions.iter().enumerate().rev() {
        if let Definition::Run(_, sources) = definition {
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
    for (at, definition) in code.definitions.iter().enumerate() {
        match definition {
            Definition::Incoming => allocator.assign(at, at),
            Definition::Pair(_) => {}
            Definition::Fetch(memory) => allocator.values[at].memory = Some(*memory),
            Definition::Run(instruction, sources) => {
                allocator.run(at, instruction, sources, later_uses[at]);
            }
        }
    }
    allocator.restore_accumulators(&code.outgoing);
}

/// Where a value is now, and when it is next used.
#[derive(Clone, Copy)]
struct ValueState {
    register: Option<VectorReg>,
    memory: Option<Loadable>,
    next_use: usize,
}

struct Allocator<'a, M> {
    machine: &'a mut M,
    frame: &'a mut Frame,
    values: Vec<ValueState>,
    /// The live value in each register.
    holders: Vec<Option<VirtualReg>>,
    /// A bit for each register that the current instruction needs.
    locked: u64,
    /// The released registers, from the least to the most recently released.
    freed: Vec<VectorReg>,
    /// The first register that does not belong to an accumulator.
    first_temporary: VectorReg,
}

impl<M: Machine> Allocator<'_, M> {
    fn assign(&mut self, value: VirtualReg, register: VectorReg) {
        if self.values[value].next_use != NEVER {
            self.values[value].register = Some(register);
            self.holders[register] = Some(value);
        }
    }

    fn release(&mut self, register: VectorReg) {
        if let Some(value) = self.holders[register].take() {
            self.values[value].register = None;
            if M::HAS_LANE_ACCESS {
                self.freed.retain(|&freed| freed != register);
                self.freed.push(register);
            }
        }
    }

    /// Empties a register, spilling its value unless that is already in memory.
    fn evict(&mut self, register: VectorReg) {
        if let Some(value) = self.holders[register]
            && self.values[value].memory.is_none()
        {
            let offset = self.frame.reserve(self.machine.isa().lanes() as i32 * 4);
            self.machine.spill(offset, register);
            self.values[value].memory = Some(Loadable::Vector(Location::Frame(offset)));
        }
        self.release(register);
    }

    /// Finds the unlocked register that is cheapest to take. Returns whether taking it needs no
    /// spill, the next use of its value, and the register. Ties go to the highest register, away
    /// from the accumulators.
    fn cheapest(&self) -> (bool, usize, VectorReg) {
        let mut unlocked =
            (0..self.holders.len()).filter(|register| self.locked >> register & 1 == 0);
        let cost =
            |register: VectorReg| match self.holders[register].map(|value| self.values[value]) {
                None => (true, NEVER, register),
                Some(state) => (state.memory.is_some(), state.next_use, register),
            };
        match unlocked.clone().rfind(|&register| self.holders[register].is_none()) {
            Some(free) => cost(free),
            None => unlocked.by_ref().map(cost).max().expect("few registers are locked"),
        }
    }

    fn take_register(&mut self) -> VectorReg {
        let (.., register) = self.cheapest();
        self.evict(register);
        self.locked |= 1 << register;
        register
    }

    /// On a machine that hoists loads, takes the temporary that has been free for longest, since a
    /// load into it can be hoisted furthest.
    fn longest_free(&mut self) -> Option<VectorReg> {
        let is_free = |&register: &VectorReg| {
            self.holders[register].is_none() && self.locked >> register & 1 == 0
        };
        let free = (self.first_temporary..self.holders.len())
            .filter(|_| M::HAS_LANE_ACCESS)
            .filter(is_free);
        let when_freed =
            |register: &VectorReg| self.freed.iter().position(|freed| freed == register);
        let register = free.min_by_key(when_freed)?;
        self.locked |= 1 << register;
        Some(register)
    }

    /// Puts a copy of the value in a register.
    fn fetch(&mut self, value: VirtualReg, into: VectorReg) {
        match self.values[value] {
            ValueState { register: Some(register), .. } => self.machine.copy(into, register),
            ValueState { memory, .. } => {
                self.machine.load(into, memory.expect("a live value is kept"))
            }
        }
    }

    fn in_register(&mut self, value: VirtualReg) -> VectorReg {
        self.values[value].register.unwrap_or_else(|| {
            let register = self.longest_free().unwrap_or_else(|| self.take_register());
            self.fetch(value, register);
            self.assign(value, register);
            register
        })
    }

    /// The memory that the instruction could read the value from, if it is in no register.
    fn foldable(&self, instruction: &Instruction, value: VirtualReg) -> Option<Loadable> {
        let ValueState { register, memory, .. } = self.values[value];
        memory.filter(|&memory| register.is_none() && self.machine.folds(instruction, memory))
    }

    /// Allocates one instruction's registers and emits it. `later` has each source's next use after
    /// it.
    fn run(
        &mut self,
        at: usize,
        instruction: &Instruction,
        sources: &[VirtualReg],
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
                    || !matches!(self.cheapest(), (true, next_use, _) if next_use > later))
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

        let mut lowest_freed: Option<VectorReg> = None;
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

    /// Moves each accumulator's final value into that accumulator's register.
    fn restore_accumulators(&mut self, outgoing: &[Option<VirtualReg>]) {
        let wanted = outgoing.iter().enumerate();
        for (accumulator, value) in
            wanted.filter_map(|(accumulator, value)| Some((accumulator, (*value)?)))
        {
            if self.values[value].register != Some(accumulator) {
                self.evict(accumulator);
                self.fetch(value, accumulator);
                if let Some(register) = self.values[value].register {
                    self.release(register);
                }
                self.assign(value, accumulator);
            }
        }
    }
}
