//! Finds the scalar accesses of a GPU thread that can be merged into one aligned vector access.

use rustc_hash::FxHashMap;
use tunesmith_ir::loops::{Address, Block, Kernel, Op, Value};
use tunesmith_ir::{Gpu, Index};

/// Maps each merged instruction to all the instructions of its vector, in lane order.
pub fn vectors(kernel: &Kernel, block: &Block, live: &[bool]) -> FxHashMap<usize, Vec<usize>> {
    /// Accesses of one family differ only by a shift of their offsets, which for a copy is the same
    /// at both ends. It holds the addresses, the masks, and whether the access writes.
    type Family = ([Option<(usize, usize, i64)>; 2], [Option<Value>; 2], bool);
    let mut by_offset: FxHashMap<(Family, i64), usize> = FxHashMap::default();
    let mut accesses = Vec::new();
    for (at, inst) in block.insts.iter().enumerate().filter(|&(at, _)| live[at]) {
        let (first, second, masks) = match &inst.op {
            Op::Load(address, mask) | Op::Store(address, _, mask) => (address, None, [*mask, None]),
            Op::Copy { to, from, exists, inside } => (to, Some(from), [*exists, *inside]),
            _ => continue,
        };
        if inst.dtype.bytes() == 4 && first.indirect.is_none() && first.packing.is_none() {
            let offset = first.position.offset;
            let relative = |Address { buffer, position, .. }: &Address| {
                (*buffer, position.base, position.offset - offset)
            };
            let family =
                ([Some(relative(first)), second.map(relative)], masks, inst.op.is_effect());
            by_offset.insert((family, offset), at);
            accesses.push((family, offset, at));
        }
    }
    let mut merged = FxHashMap::default();
    for width in [Gpu::WIDEST, 2] {
        for &(family, offset, at) in &accesses {
            let is_aligned = |address: &Address| {
                let base: &Index = &kernel.bases[address.position.base];
                base.step() % width == 0 && address.position.offset % width == 0
            };
            if !block.insts[at].op.addresses().all(is_aligned) {
                continue;
            }
            let free = |lane| {
                by_offset.get(&(family, offset + lane)).filter(|at| !merged.contains_key(*at))
            };
            if let Some(lanes) =
                (0..width).map(|lane| free(lane).copied()).collect::<Option<Vec<_>>>()
            {
                merged.extend(lanes.iter().map(|&at| (at, lanes.clone())));
            }
        }
    }
    merged
}
