//! Finds the scalars that a block loads from adjacent elements, so that one vector load can fetch
//! four of them.

use rustc_hash::FxHashMap;
use tunesmith_ir::DType;
use tunesmith_ir::loops::{Address, Block, GROUP_LANES, Inst, Op, Spread, Value};

/// A buffer, a base and an offset.
type ElementKey = (usize, usize, i64);

/// Maps each float that is loaded as a scalar to its lane, if it is in a full group of four.
#[derive(Default)]
pub struct AdjacentLoads(FxHashMap<ElementKey, Option<u32>>);

fn scalar_load(inst: &Inst) -> Option<(ElementKey, &Address)> {
    let Inst { op: Op::Load(address, None), dtype: DType::F32 } = inst else { return None };
    let is_scalar = address.position.spread == Spread::NONE
        && address.indirect.is_none()
        && address.packing.is_none();
    is_scalar.then_some(((address.buffer, address.position.base, address.position.offset), address))
}

impl AdjacentLoads {
    pub fn of(block: &Block) -> Self {
        let live = block.insts.iter().zip(block.live()).filter(|&(_, is_live)| is_live);
        let loads = live.filter_map(|(inst, _)| scalar_load(inst));
        let mut elements: Vec<_> = loads.map(|(element, _)| element).collect();
        elements.sort_unstable();
        elements.dedup();
        let runs =
            elements.chunk_by(|&(buffer, base, offset), &next| (buffer, base, offset + 1) == next);
        let lanes = runs.flat_map(|run| run.chunks(GROUP_LANES)).flat_map(|group| {
            let is_full = group.len() == GROUP_LANES;
            (0..).zip(group).map(move |(lane, &element)| (element, is_full.then_some(lane)))
        });
        Self(lanes.collect())
    }

    /// If the value is a scalar load, returns its group's address and its lane. A scalar outside
    /// any full group has its own address and no lane.
    pub fn find(&self, block: &Block, value: Value) -> Option<(Address, Option<u32>)> {
        let (element, address) = scalar_load(&block.insts[value.0])?;
        let (lane, mut start) = (*self.0.get(&element)?, address.clone());
        start.position.offset -= i64::from(lane.unwrap_or(0));
        Some((start, lane))
    }
}
