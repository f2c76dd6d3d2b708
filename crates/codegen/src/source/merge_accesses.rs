//! Finds the scalar accesses of a GPU's thread that one aligned vector can make.

use rustc_hash::FxHashMap;
use tunesmith_ir::loops::{Address, Block, Kernel, Op, Value};
use tunesmith_ir::{Gpu, Index};

/// For each instruction that is merged, those of its vector, lane by lane.
pub fn vectors(kernel: &Kernel, block: &Block, live: &[bool]) -> FxHashMap<usize, Vec<usize>> {
    /// Equal for accesses that differ only in their offsets, and those by the same amount.
    type Family = ([Option<(usize, usize, i64)>; 2], [Option<Value>; 2], bool);
    let mut places: FxHashMap<(Family, i64), usize> = FxHashMap::default();
    let mut accesses = Vec::new();
    for (at, inst) in block.insts.iter().enumerate().filter(|own| live[own.0]) {
        let (first, second, masks) = match &inst.op {
            Op::Load(address, mask) | Op::Store(address, _, mask) => (address, None, [*mask, None]),
            Op::Copy { to, from, exists, inside } => (to, Some(from), [*exists, *inside]),
            _ => continue,
        };
        if inst.dtype.bytes() == 4 && first.indirect.is_none() {
            let offset = first.position.offset;
            let end = |own: &Address| (own.buffer, own.position.base, own.position.offset - offset);
            let family = ([Some(end(first)), second.map(end)], masks, inst.op.is_effect());
            places.insert((family, offset), at);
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
            let free =
                |lane| places.get(&(family, offset + lane)).filter(|at| !merged.contains_key(*at));
            if let Some(lanes) =
                (0..width).map(|lane| free(lane).copied()).collect::<Option<Vec<_>>>()
            {
                merged.extend(lanes.iter().map(|&at| (at, lanes.clone())));
            }
        }
    }
    merged
}
