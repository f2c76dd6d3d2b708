//! Finds the scalars that a block loads from neighbouring places, so that one vector can hold four.

use rustc_hash::FxHashMap;
use tunesmith_ir::DType;
use tunesmith_ir::loops::{Address, Block, GROUP_LANES, Inst, Op, Spread, Value};

/// A buffer, a base and an offset.
type Element = (usize, usize, i64);

/// The lane of each float that is loaded as a scalar, if all of its vector is.
#[derive(Default)]
pub struct Neighbours(FxHashMap<Element, Option<u32>>);

fn scalar_load(inst: &Inst) -> Option<(Element, &Address)> {
    let Inst { op: Op::Load(address, None), dtype: DType::F32 } = inst else { return None };
    let is_scalar = address.position.spread == Spread::NONE && address.indirect.is_none();
    is_scalar.then_some(((address.buffer, address.position.base, address.position.offset), address))
}

impl Neighbours {
    pub fn of(block: &Block) -> Self {
        let live = block.insts.iter().zip(block.live()).filter(|own| own.1);
        let mut elements: Vec<_> = live.filter_map(|own| Some(scalar_load(own.0)?.0)).collect();
        elements.sort_unstable();
        elements.dedup();
        let runs = elements.chunk_by(|a, b| (a.0, a.1, a.2 + 1) == *b);
        let lanes = runs.flat_map(|run| run.chunks(GROUP_LANES)).flat_map(|group| {
            (0..).zip(group).map(|(lane, &own)| (own, (group.len() == GROUP_LANES).then_some(lane)))
        });
        Self(lanes.collect())
    }

    /// If the value is such a scalar: where its vector starts and its lane, or else where it is.
    pub fn find(&self, block: &Block, value: Value) -> Option<(Address, Option<u32>)> {
        let (element, address) = scalar_load(&block.insts[value.0])?;
        let (lane, mut start) = (*self.0.get(&element)?, address.clone());
        start.position.offset -= i64::from(lane.unwrap_or(0));
        Some((start, lane))
    }
}
