//! Keeps every chain of `f32` additions short, whatever the schedule, since a chain's error grows
//! with its length.
//!
//! ```text
//!                                 S = 0
//! for k < 1024:                   for chunk < 8:
//!     a += f(k)          =>           if chunk > 0: S += a; a = 0
//!                                     for k in 128*chunk .. 128*(chunk + 1): a += f(k)
//!                                 a += S
//! ```
//!
//! If there are many chunks, `S` is in turn added to a total, and keeps the rounding error of that
//! addition. This is Kahan's summation, whose error does not grow with the length.

use tunesmith_ir::MAX_CHAIN;
use tunesmith_ir::loops::{
    Address, Block, Buffer, BufferKind, Kernel, Op, Position, Spread, Stmt, Value,
};
use tunesmith_ir::{BinaryOp, DType, Index, Interval, Scalar, Size, UnaryOp, Var};

use super::bases::Bases;
use super::builder::BlockBuilder;

/// A long chain is cut into chunks. The terms of a chunk and the chunks share [`MAX_CHAIN`].
const MAX_TERMS: i64 = 128;
pub const MAX_CHUNKS: i64 = MAX_CHAIN - MAX_TERMS;

/// Tensor cores cut a sum off, always towards zero, which does as much harm as this many roundings.
const TRUNCATED_ADDITION: i64 = 8;

/// The values that are kept beside each accumulator.
#[derive(Clone, Copy)]
enum SumSlot {
    Subtotal,
    Total,
    /// A block may not write a buffer that it reads, so a new subtotal and total go here first.
    NextSubtotal,
    NextTotal,
}

/// Where the [`SumSlot`]s are stored.
#[derive(Clone, Copy)]
enum SlotStorage {
    /// In this scratch buffer and the next, as vectors.
    Scratch { buffer: usize, lanes: usize },
    /// In the accumulators numbered from `first`, which a GPU's compiler assigns to registers.
    Accumulators { first: usize },
}

pub struct Cascade {
    /// The number of accumulators that hold sums.
    count: usize,
    storage: SlotStorage,
    /// The variables of the loops over chunks, and over groups of them.
    vars: [Var; 2],
    ranges: Vec<Interval>,
}

impl Cascade {
    /// A cascade in scratch memory, for `count` accumulators that get at most `terms` terms each.
    pub fn in_scratch(
        count: usize,
        terms: i64,
        kernel: &mut Kernel,
        buffers: &mut Vec<Buffer>,
    ) -> Self {
        let (buffer, lanes) = (buffers.len(), kernel.lanes);
        buffers.extend(["sums", "next_sums"].map(|part| Buffer {
            name: format!("{}.{part}", kernel.name),
            dtype: DType::F32,
            elements: ((2 * count * lanes) as i64).into(),
            kind: BufferKind::Scratch,
        }));
        Self::new(count, terms, SlotStorage::Scratch { buffer, lanes }, kernel)
    }

    /// A cascade in extra accumulators, for a tile that already uses `taken` of them. The tile must
    /// be given [`Self::slots`] more.
    pub fn in_accumulators(count: usize, terms: i64, taken: usize, kernel: &mut Kernel) -> Self {
        Self::new(count, terms, SlotStorage::Accumulators { first: taken }, kernel)
    }

    fn new(count: usize, terms: i64, storage: SlotStorage, kernel: &mut Kernel) -> Self {
        let vars = ["chunk", "group"].map(|name| {
            kernel.names.push(name.into());
            kernel.ranges.push(Interval::below(terms.min(Size::LIMIT)));
            Var(kernel.ranges.len() - 1)
        });
        Self { count, storage, vars, ranges: kernel.ranges.clone() }
    }

    pub fn slots(&self) -> usize {
        4 * self.count
    }

    /// Rewrites `terms`, the statements that add to the accumulators, to add in chunks. The
    /// accumulators still end with the whole sums.
    pub fn apply(&self, terms: Vec<Stmt>, bases: &mut Bases) -> Vec<Stmt> {
        let base = bases.number(&Index::default());
        let block = |build: &dyn Fn(&mut AccumulatorSlots)| self.block(base, build);
        let add = |slot: SumSlot| {
            block(&|slots| {
                let (sum, kept) = (slots.take(), slots.read(slot));
                let sum = slots.builder.binary(BinaryOp::Add, sum, kept);
                slots.set(sum);
            })
        };
        let clear = |slot: SumSlot| {
            block(&|slots| {
                let zero = slots.zero();
                slots.write(slot, zero);
            })
        };
        let merge = add(SumSlot::Subtotal);
        let restart = block(&|slots| {
            let (sum, zero) = (slots.take(), slots.zero());
            slots.write(SumSlot::Subtotal, sum);
            slots.set(zero);
        });

        let chunks = ChainSplitter {
            length_of: &additions,
            most: MAX_TERMS,
            empty: [merge.clone(), restart].map(Stmt::Block),
            var: self.vars[0],
            ranges: &self.ranges,
        };
        if chunks.length(&terms) <= MAX_CHAIN {
            return terms;
        }
        let terms = chunks.split_all(terms);

        let carry = block(&|slots| {
            let (total, subtotal) = (slots.read(SumSlot::Total), slots.read(SumSlot::Subtotal));
            let (total, lost) = add_with_residual(slots.builder, total, subtotal);
            slots.write(SumSlot::NextTotal, total);
            slots.write(SumSlot::NextSubtotal, lost);
        });
        let keep = block(&|slots| {
            let (total, lost) = (slots.read(SumSlot::NextTotal), slots.read(SumSlot::NextSubtotal));
            slots.write(SumSlot::Total, total);
            slots.write(SumSlot::Subtotal, lost);
        });
        let groups = ChainSplitter {
            // Count the first block of each merge and restart, so no carry comes between them.
            length_of: &|block| i64::from(block.insts == merge.insts),
            most: MAX_CHUNKS,
            empty: [carry, keep].map(Stmt::Block),
            var: self.vars[1],
            ranges: &self.ranges,
        };
        let (slots, terms) = match groups.length(&terms) <= MAX_CHUNKS {
            true => (&[SumSlot::Subtotal][..], terms),
            false => (&[SumSlot::Subtotal, SumSlot::Total][..], groups.split_all(terms)),
        };
        let before = slots.iter().map(|&slot| Stmt::Block(clear(slot)));
        before.chain(terms).chain(slots.iter().map(|&slot| Stmt::Block(add(slot)))).collect()
    }

    /// Builds a block by calling `build` for each accumulator.
    fn block(&self, base: usize, build: &dyn Fn(&mut AccumulatorSlots)) -> Block {
        let mut builder = BlockBuilder::default();
        for number in 0..self.count {
            build(&mut AccumulatorSlots { cascade: self, builder: &mut builder, base, number });
        }
        builder.finish()
    }
}

/// `total + part`, and the rounding error of that addition, or zero if the error is not finite.
pub fn add_with_residual(builder: &mut BlockBuilder, total: Value, part: Value) -> (Value, Value) {
    let sum = builder.pure(Op::Binary(BinaryOp::Add, total, part), DType::F32);
    let added = builder.binary(BinaryOp::Sub, sum, total);
    let lost = builder.binary(BinaryOp::Sub, part, added);
    let (is_finite, zero) = (is_finite(builder, lost), builder.constant(Scalar::F32(0.0)));
    (sum, builder.select(is_finite, lost, zero))
}

pub fn is_finite(builder: &mut BlockBuilder, value: Value) -> Value {
    let magnitude = builder.pure(Op::Unary(UnaryOp::Abs, value), DType::F32);
    let infinity = builder.constant(Scalar::F32(f32::INFINITY));
    builder.binary(BinaryOp::Lt, magnitude, infinity)
}

/// One accumulator and its slots, in a block that is being built.
struct AccumulatorSlots<'a> {
    cascade: &'a Cascade,
    builder: &'a mut BlockBuilder,
    base: usize,
    number: usize,
}

impl AccumulatorSlots<'_> {
    fn zero(&mut self) -> Value {
        self.builder.constant(Scalar::F32(0.0))
    }

    fn take(&mut self) -> Value {
        self.builder.append(Op::Take(self.number), DType::F32)
    }

    fn set(&mut self, value: Value) {
        self.builder.append(Op::Set(self.number, value), DType::F32);
    }

    fn read(&mut self, slot: SumSlot) -> Value {
        let op = match self.cascade.storage {
            SlotStorage::Scratch { buffer, lanes } => {
                Op::Load(self.address(slot, buffer, lanes), None)
            }
            SlotStorage::Accumulators { first } => Op::Take(first + self.position(slot as usize)),
        };
        self.builder.append(op, DType::F32)
    }

    fn write(&mut self, slot: SumSlot, value: Value) {
        let op = match self.cascade.storage {
            SlotStorage::Scratch { buffer, lanes } => {
                Op::Store(self.address(slot, buffer, lanes), value, None)
            }
            SlotStorage::Accumulators { first } => {
                Op::Set(first + self.position(slot as usize), value)
            }
        };
        self.builder.append(op, DType::F32);
    }

    fn position(&self, slot: usize) -> usize {
        slot * self.cascade.count + self.number
    }

    fn address(&self, slot: SumSlot, first_buffer: usize, lanes: usize) -> Address {
        let offset = (self.position(slot as usize % 2) * lanes) as i64;
        let position = Position { base: self.base, offset, spread: Spread::Stride(1) };
        Address {
            buffer: first_buffer + slot as usize / 2,
            position,
            indirect: None,
            packing: None,
        }
    }
}

/// The most additions that a block makes to one accumulator, one after another.
fn additions(block: &Block) -> i64 {
    let mut depths: Vec<Option<i64>> = Vec::with_capacity(block.insts.len());
    let mut held = rustc_hash::FxHashMap::default();
    for inst in &block.insts {
        let depth = match inst.op {
            Op::Take(number) => Some(held.get(&number).copied().unwrap_or(0)),
            Op::MulAdd(.., sum) => depths[sum.0].map(|depth| depth + 1),
            Op::Dot(kind, .., sum) => depths[sum.0].map(|depth| depth + kind.terms()),
            Op::Binary(BinaryOp::Add, a, b) => depths[a.0].max(depths[b.0]).map(|depth| depth + 1),
            Op::WarpProduct(ref product) => {
                *held.entry(product.sums[0]).or_default() += TRUNCATED_ADDITION;
                None
            }
            Op::Set(number, sum) => held.insert(number, depths[sum.0].unwrap_or(0)).and(None),
            _ => None,
        };
        depths.push(depth);
    }
    held.into_values().max().unwrap_or(0)
}

/// Cuts the chain of additions at one level of the cascade into pieces no longer than `most`.
struct ChainSplitter<'a> {
    length_of: &'a dyn Fn(&Block) -> i64,
    most: i64,
    /// The statements that move this level's sums into the next level.
    empty: [Stmt; 2],
    var: Var,
    ranges: &'a [Interval],
}

impl ChainSplitter<'_> {
    fn length(&self, body: &[Stmt]) -> i64 {
        let lengths = body.iter().map(|stmt| match stmt {
            Stmt::Block(block) => (self.length_of)(block),
            Stmt::For { var, start, end, body } => {
                self.trips(*var, start, end).saturating_mul(self.length(body))
            }
            Stmt::If { then, otherwise, .. } => self.length(then).max(self.length(otherwise)),
            Stmt::Tile { .. } | Stmt::Flagged(_) | Stmt::Sync(_) => 0,
        });
        lengths.fold(0, i64::saturating_add)
    }

    /// An upper bound on a loop's trip count.
    fn trips(&self, var: Var, start: &Index, end: &Index) -> i64 {
        let span = (end.clone() - start.clone()).bounds(self.ranges).hi;
        span.clamp(0, self.ranges[var.0].count())
    }

    /// Inserts `empty` wherever the chain would grow too long. The sums must be zero before `body`.
    fn split_all(&self, body: Vec<Stmt>) -> Vec<Stmt> {
        let (mut result, mut so_far) = (Vec::new(), 0i64);
        for stmt in body {
            let length = self.length(std::slice::from_ref(&stmt));
            if so_far > 0 && length > 0 && so_far.saturating_add(length) > self.most {
                result.extend(self.empty.clone());
                so_far = 0;
            }
            so_far += length.min(self.most);
            result.push(if length > self.most { self.split(stmt) } else { stmt });
        }
        result
    }

    fn split(&self, stmt: Stmt) -> Stmt {
        match stmt {
            Stmt::If { test, then, otherwise } => {
                Stmt::If { test, then: self.split_all(then), otherwise: self.split_all(otherwise) }
            }
            Stmt::For { var, start, end, body } => match self.most / self.length(&body) {
                0 | 1 => self.emptying_loop(var, start, end, self.split_all(body)),
                most_trips => self.strip_mine(var, start, end, body, most_trips),
            },
            other => other,
        }
    }

    fn strip_mine(&self, var: Var, start: Index, end: Index, body: Vec<Stmt>, most: i64) -> Stmt {
        let trips = self.trips(var, &start, &end);
        let count = (trips + most - 1) / most;
        let size = (trips + count - 1) / count;
        let [_, longest] = (end.clone() - start.clone()).span(self.ranges);
        let chunks = if longest.is_open() { longest.div_ceil(size) } else { count.into() };
        let first = start.clone() + Index::from(self.var) * size;
        let last = match (end.clone() - start).as_constant() == Some(count * size) {
            true => first.clone() + size,
            false => (first.clone() + size).min_with(end, self.ranges),
        };
        let inner = Stmt::For { var, start: first, end: last, body };
        self.emptying_loop(self.var, 0.into(), chunks.into(), vec![inner])
    }

    /// A loop that empties the sums between its iterations.
    fn emptying_loop(&self, var: Var, start: Index, end: Index, mut body: Vec<Stmt>) -> Stmt {
        let test = Index::from(var) - start.clone() - 1;
        body.insert(0, Stmt::If { test, then: self.empty.to_vec(), otherwise: Vec::new() });
        Stmt::For { var, start, end, body }
    }
}
