//! Interleaves the instructions of a block's unrolled copies, where each is a long chain.
//!
//! A function like `exp` is some twenty instructions that each wait for the one before. A core looks
//! only about sixty instructions ahead, so copy after copy would keep its units idle most of the time.
//! This is list scheduling: of the instructions whose operands would be ready, the earliest goes next.

use tunesmith_ir::loops::{Block, Op};
use tunesmith_ir::{BinaryOp, UnaryOp};

use crate::machine::{Instruction, Location};
use crate::select::{Definition, SelectedBlock, VirtualReg};

/// A result is ready after this many other instructions: four cycles, at nearly three a cycle.
const LATENCY: usize = 10;
/// How far an instruction may run ahead of the earliest that is left. The farther, the more chains
/// are under way, and the more registers they take.
const WINDOWS: [usize; 7] = [192, 128, 96, 72, 56, 40, 28];
/// The registers that are left for constants and for loads.
const SPARE_REGISTERS: usize = 2;

pub fn has_long_chains(block: &Block) -> bool {
    use UnaryOp::*;
    block.insts.iter().any(|inst| {
        matches!(
            inst.op,
            Op::Unary(Exp | Log | Tanh | Sigmoid | Erf | Sin | Cos, _)
                | Op::Binary(BinaryOp::Pow, ..)
        )
    })
}

pub fn interleave(code: &mut SelectedBlock, registers: usize) {
    // The frame holds one pointer at a time, and the accesses through it are not its operands.
    let moves_pointer = |it: &Definition| {
        matches!(it, Definition::Run(Instruction::Store(Location::Frame(_), _), _))
    };
    if code.definitions.iter().any(moves_pointer) {
        return;
    }
    let fitting = |window| list_schedule(code, window, registers - SPARE_REGISTERS);
    let Some(order) = WINDOWS.into_iter().find_map(fitting) else { return };
    let mut position = vec![0; order.len()];
    order.iter().enumerate().for_each(|(new, &old)| position[old] = new);
    let mut numbered = Vec::from_iter(position.iter().copied().zip(code.definitions.drain(..)));
    numbered.sort_unstable_by_key(|&(new, _)| new);
    for (_, mut definition) in numbered {
        if let Definition::Run(_, sources) = &mut definition {
            sources.iter_mut().for_each(|source| *source = position[*source]);
        }
        code.definitions.push(definition);
    }
    code.outgoing.iter_mut().flatten().for_each(|value| *value = position[*value]);
}

/// The definitions in their new order, unless more than `limit` results would be live at once. Stores
/// and other effects keep their order.
fn list_schedule(code: &SelectedBlock, window: usize, limit: usize) -> Option<Vec<VirtualReg>> {
    let run = |value: VirtualReg| match &code.definitions[value] {
        Definition::Run(instruction, sources) => Some((instruction.has_result(), &sources[..])),
        _ => None,
    };
    let (left, mut order): (Vec<_>, Vec<_>) =
        (0..code.definitions.len()).partition(|&at| run(at).is_some());
    let mut uses = vec![0; code.definitions.len()];
    let sources = left.iter().filter_map(|&at| run(at)).flat_map(|(_, sources)| sources);
    sources.chain(code.outgoing.iter().flatten()).for_each(|&value| uses[value] += 1);
    let mut ready =
        Vec::from_iter((0..uses.len()).map(|at| if run(at).is_some() { usize::MAX } else { 0 }));
    let (mut clock, mut live) = (0, 0);
    let mut left = Vec::from_iter(left.into_iter().enumerate().rev());
    while let Some(&(earliest, _)) = left.last() {
        let (mut best, mut follows_effect) = ((usize::MAX, 0), false);
        let near =
            left.iter().enumerate().rev().take_while(|(_, (number, _))| number - earliest < window);
        for (place, &(_, value)) in near {
            let (has_result, sources) = run(value).expect("only instructions are left");
            let is_held_back = !has_result && std::mem::replace(&mut follows_effect, true);
            let start = sources.iter().map(|&source| ready[source]).fold(clock, usize::max);
            if !is_held_back && start < best.0 {
                best = (start, place);
            }
            if best.0 == clock {
                break;
            }
        }
        let (_, value) = left.remove(best.1);
        let (has_result, sources) = run(value).expect("only instructions are left");
        for &source in sources {
            uses[source] -= 1;
            live -= usize::from(uses[source] == 0 && run(source).is_some());
        }
        live += usize::from(has_result && uses[value] > 0);
        (live <= limit).then_some(())?;
        (clock, ready[value]) = (best.0 + 1, best.0 + LATENCY);
        order.push(value);
    }
    Some(order)
}
