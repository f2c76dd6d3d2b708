//! Replaces gathers and lane-by-lane stores by whole vectors and shuffles, where that is cheaper.
//!
//! ```text
//! v0 = X[p + 2*lane]                   =>    two loads, two permutations and a select
//! v0 = X[p + 64*lane]  ..              =>    a load for each lane, and a transposition
//! v7 = X[p + 7 + 64*lane]
//! ```

use rustc_hash::FxHashMap;
use tunesmith_ir::DType;
use tunesmith_ir::loops::{Address, Block, GROUP_LANES, Inst, Op, Position, Spread, Value};

use super::builder::BlockBuilder;

/// An access whose elements lie within this many vectors is done by permutations.
pub const MAX_PERMUTED: i64 = 4;
/// Fewer neighbouring accesses than this are not worth transposing.
pub const MIN_TRANSPOSED: usize = 3;

/// Loads or stores with the same buffer, base, spread and mask, at consecutive offsets.
struct AccessRun {
    /// The positions of the accesses in the block.
    members: Vec<usize>,
    /// The address of the first access.
    address: Address,
    /// The lanes in use, each with the offset that it adds.
    lanes: Vec<(usize, i64)>,
    dtype: DType,
}

pub fn regroup(block: Block, width: usize) -> Block {
    let runs = find_runs(&block, width);
    if runs.is_empty() {
        return block;
    }
    let mut run_of = vec![None; block.insts.len()];
    for run in &runs {
        run.members.iter().for_each(|&at| run_of[at] = Some(run));
    }
    let mut shuffler = Shuffler { builder: BlockBuilder::default(), width };
    let mut moved = vec![Value(0); block.insts.len()];
    for (at, Inst { op, dtype }) in block.insts.iter().enumerate() {
        match (run_of[at], op) {
            (None, _) => {
                moved[at] = shuffler.builder.append(op.map_operands(|v| moved[v.0]), *dtype)
            }
            (Some(run), Op::Load(..)) if run.members.iter().min() == Some(&at) => {
                run.members
                    .iter()
                    .zip(shuffler.load(run))
                    .for_each(|(&at, value)| moved[at] = value);
            }
            (Some(run), Op::Store(..)) if run.members.iter().max() == Some(&at) => {
                let stored = run.members.iter().filter_map(|&at| match block.insts[at].op {
                    Op::Store(_, value, _) => Some(moved[value.0]),
                    _ => None,
                });
                shuffler.store(run, stored.collect());
            }
            _ => {}
        }
    }
    shuffler.builder.finish()
}

fn find_runs(block: &Block, width: usize) -> Vec<AccessRun> {
    let mut kinds: FxHashMap<_, Vec<(i64, usize)>> = FxHashMap::default();
    for (at, inst) in block.insts.iter().enumerate() {
        let (Op::Load(address, mask) | Op::Store(address, _, mask)) = &inst.op else { continue };
        let Position { base, offset, spread } = &address.position;
        let bits = match mask.map(|mask| &block.insts[mask.0].op) {
            _ if matches!(spread, Spread::Stride(0 | 1)) => continue,
            None => !0,
            Some(&Op::Lanes(bits @ 1..)) => bits,
            Some(_) => continue,
        };
        if address.indirect.is_none() && address.packing.is_none() && inst.dtype.bytes() == 4 {
            let kind = (inst.op.is_store(), address.buffer, *base, spread, bits);
            kinds.entry(kind).or_default().push((*offset, at));
        }
    }
    let mut runs = Vec::new();
    for ((.., spread, bits), mut accesses) in kinds {
        accesses.sort_unstable();
        let in_use = (0..width).filter(|lane| bits >> lane & 1 == 1);
        let lanes: Vec<_> = in_use.map(|lane| (lane, spread.at(lane))).collect();
        let neighbours = accesses.chunk_by(|&(offset, _), &(next, _)| offset + 1 == next);
        for accesses in neighbours.flat_map(|accesses| accesses.chunks(width)) {
            let Inst { op, dtype } = &block.insts[accesses[0].1];
            let run = AccessRun {
                members: accesses.iter().map(|&(_, at)| at).collect(),
                address: op.address().expect("it is a load or a store").clone(),
                lanes: lanes.clone(),
                dtype: *dtype,
            };
            if run.is_compact(width) || run.members.len() >= MIN_TRANSPOSED {
                runs.push(run);
            }
        }
    }
    runs
}

impl AccessRun {
    /// The least and the greatest offset of one member's lanes.
    fn span(&self) -> (i64, i64) {
        let offsets = self.lanes.iter().map(|&(_, offset)| offset);
        (offsets.clone().min().unwrap_or(0), offsets.max().unwrap_or(0))
    }

    fn is_compact(&self, width: usize) -> bool {
        let (least, greatest) = self.span();
        greatest - least < MAX_PERMUTED * width as i64
            && self.members.len() as i64 <= 2 * MAX_PERMUTED
    }

    /// The address of a contiguous vector that starts `offset` elements after the first access.
    fn vector_at(&self, offset: i64) -> Address {
        let Position { base, offset: first, .. } = self.address.position;
        let position = Position { base, offset: first + offset, spread: Spread::Stride(1) };
        Address { position, ..self.address.clone() }
    }
}

struct Shuffler {
    builder: BlockBuilder,
    width: usize,
}

impl Shuffler {
    fn load(&mut self, run: &AccessRun) -> Vec<Value> {
        let count = run.members.len();
        if run.is_compact(self.width) {
            return (0..count as i64).map(|member| self.load_compact(run, member)).collect();
        }
        let (mask, mut rows) = (self.mask((1 << count) - 1), vec![None; self.width]);
        for &(lane, offset) in &run.lanes {
            rows[lane] = Some(self.builder.pure(Op::Load(run.vector_at(offset), mask), run.dtype));
        }
        self.transpose(rows)[..count].to_vec()
    }

    /// Loads one member by whole vectors and permutations. The last load ends at the last wanted
    /// element, so that none leaves the buffer.
    fn load_compact(&mut self, run: &AccessRun, member: i64) -> Value {
        let ((least, greatest), width) = (run.span(), self.width as i64);
        let mask = self.mask((1 << width.min(greatest - least + 1)) - 1);
        let mut result = None;
        for first in (least..=greatest).step_by(self.width) {
            let start = first.min(greatest + 1 - width).max(least);
            let load = Op::Load(run.vector_at(member + start), mask);
            let source = self.builder.pure(load, run.dtype);
            let wanted =
                run.lanes.iter().filter(|(_, offset)| (first..first + width).contains(offset));
            let moves = wanted.map(|&(lane, offset)| ((offset - start) as usize, lane));
            self.merge(&mut result, source, moves);
        }
        result.expect("a lane is in use").0
    }

    fn store(&mut self, run: &AccessRun, values: Vec<Value>) {
        if run.is_compact(self.width) {
            return self.store_compact(run, &values);
        }
        let mask = self.mask((1 << values.len()) - 1);
        let rows = self.transpose((0..self.width).map(|at| values.get(at).copied()).collect());
        for &(lane, offset) in &run.lanes {
            self.builder.append(Op::Store(run.vector_at(offset), rows[lane], mask), run.dtype);
        }
    }

    fn store_compact(&mut self, run: &AccessRun, values: &[Value]) {
        let (least, greatest) = run.span();
        for first in (least..greatest + values.len() as i64).step_by(self.width) {
            let (mut result, width) = (None, self.width as i64);
            for (member, &value) in (0..).zip(values) {
                let places = run.lanes.iter().map(|&(lane, at)| (lane, at + member - first));
                let inside = places.filter(|(_, to)| (0..width).contains(to));
                self.merge(&mut result, value, inside.map(|(lane, to)| (lane, to as usize)));
            }
            if let Some((value, lanes)) = result {
                let mask = self.mask(lanes);
                self.builder.append(Op::Store(run.vector_at(first), value, mask), run.dtype);
            }
        }
    }

    /// Copies lanes of `source` into `into`, which is a vector and the mask of its filled lanes.
    /// Each move is a source lane and a destination lane.
    fn merge(
        &mut self,
        into: &mut Option<(Value, u32)>,
        source: Value,
        moves: impl Iterator<Item = (usize, usize)>,
    ) {
        let (mut order, mut lanes) = (vec![0; self.width], 0);
        for (from, to) in moves {
            (order[to], lanes) = (from as u8, lanes | 1 << to);
        }
        if lanes != 0 {
            let dtype = self.builder.dtype(source);
            let moved = self.builder.pure(Op::Permute(source, order.into()), dtype);
            *into = Some(into.map_or((moved, lanes), |(earlier, filled)| {
                let mask = self.builder.pure(Op::Lanes(lanes), DType::Bool);
                (self.builder.select(mask, moved, earlier), filled | lanes)
            }));
        }
    }

    fn mask(&mut self, lanes: u32) -> Option<Value> {
        (lanes != (1 << self.width) - 1).then(|| self.builder.pure(Op::Lanes(lanes), DType::Bool))
    }

    /// Transposes a square of vectors: first the lanes within each group, then the groups. The
    /// lanes that come from a missing row are undefined.
    fn transpose(&mut self, mut rows: Vec<Option<Value>>) -> Vec<Value> {
        let groups = self.width / GROUP_LANES;
        for group in 0..groups {
            let members: Vec<_> = (0..GROUP_LANES).map(|at| group * GROUP_LANES + at).collect();
            self.transpose_square(&mut rows, &members, false);
        }
        for at in 0..GROUP_LANES {
            let members: Vec<_> = (0..groups).map(|group| group * GROUP_LANES + at).collect();
            self.transpose_square(&mut rows, &members, true);
        }
        rows.into_iter().map(|row| row.expect("one row reaches all others")).collect()
    }

    /// Each round trades one bit of an element's row for one bit of its place in the row.
    fn transpose_square(&mut self, rows: &mut [Option<Value>], members: &[usize], groups: bool) {
        for _ in 0..members.len().ilog2() {
            let before: Vec<_> = members.iter().map(|&at| rows[at]).collect();
            for (number, pair) in before.chunks(2).enumerate() {
                let sources = pair[0].or(pair[1]).zip(pair[1].or(pair[0]));
                for odd in [false, true] {
                    let place = members[number + usize::from(odd) * members.len() / 2];
                    rows[place] = sources.map(|(a, b)| {
                        self.builder.pure(Op::Unzip { a, b, groups, odd }, self.builder.dtype(a))
                    });
                }
            }
        }
    }
}
