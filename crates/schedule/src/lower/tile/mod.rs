//! The blocks of a stage's register tile: its unrolled copies, written out.

mod passes;

use std::ptr;

use tunesmith_ir::loops::{Address, Op, Stmt, Value};
use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{BinaryOp, DType, Expr, Isa, Read, ReduceOp, Scalar, TensorId, UnaryOp};

use super::bases::Bases;
use super::builder::BlockBuilder;
use super::cascade::{Cascade, LONGEST_CHAIN, MOST_CHUNKS, is_finite};
use super::emit::{SplitExpr, VectorEmitter};
use super::indices::{IndexSplitter, SplitAccess, SplitIndex};
use super::known_bounds::KnownBounds;
use super::{Declarations, prefetch, shuffles};
use crate::Error;
use crate::cpu_stage::CpuStage;
use crate::scheduled_func::{Refusal, ScheduledFunc, iterations};

pub struct RegisterTile<'a> {
    program: &'a ScheduledFunc,
    /// Boxed, since `prepared` knows the nodes of its body by address.
    pub placed: Box<CpuStage>,
    width: usize,
    prepared: SplitExpr,
    store: SplitAccess,
    /// A term counts only where these are `>= 0`.
    term_guards: Vec<SplitIndex>,
    /// The reads whose fills make the term vanish.
    cancelling: Vec<*const Read>,
    /// Those made once for each tile, and those made beside its terms.
    prefetches: [Vec<SplitAccess>; 2],
    is_scalar_with_i64: bool,
    /// Whether it flags the sums that are not finite.
    pub is_guarded: bool,
    /// For a long sum within the tile.
    pub cascade: Option<Cascade>,
    /// For a long sum around it, the buffer of what its partial results have rounded away.
    residuals: Option<usize>,
}

/// The terms that one block gives to one result, if there are too many for one chain, go in groups of this many.
const GROUP: i64 = 32;

/// A reduction's result so far within a block.
#[derive(Clone, Copy)]
struct PartialResult {
    /// Of the groups that are complete.
    done: Option<Value>,
    /// Of the current group, and the number of its terms.
    sum: Value,
    terms: i64,
}

/// Calls `visit` for each combination of the loops' values, with its number.
fn for_each_copy<'a>(
    values: &mut VectorEmitter<'a>,
    loops: &[Loop],
    mut visit: impl FnMut(&mut VectorEmitter<'a>, usize),
) {
    for number in 0..loops.iter().map(|each| each.extent).product::<i64>() {
        loops.iter().rev().fold(number, |rest, each| {
            values.point[each.var.0] = rest % each.extent;
            rest / each.extent
        });
        visit(values, number as usize);
    }
}

/// The terms that these loops give to one lane of one accumulator.
fn chain_length(loops: &[Loop]) -> i64 {
    let is_chained = |kind| matches!(kind, LoopKind::Serial | LoopKind::Unrolled);
    iterations(loops.iter().filter(|each| each.reduces && is_chained(each.kind)))
}

impl<'a> RegisterTile<'a> {
    pub(super) fn new(
        program: &'a ScheduledFunc,
        tensor: TensorId,
        isa: Isa,
        needs: &mut Declarations,
    ) -> Result<Self, Error> {
        let placed = Box::new(CpuStage::new(program, tensor, isa)?);
        let sites = IndexSplitter::new(program, &placed, isa.lanes(), needs.bases);
        let mut tile = Self::prepare(program, placed, sites, isa)
            .map_err(|why| Error::Stage { stage: program.name(tensor).into(), why })?;
        if tile.is_rounded_sum() {
            let placed = &tile.placed;
            let terms = chain_length(&placed.loops[placed.tile_start..]);
            let passes = iterations(placed.outer_reductions());
            if terms > LONGEST_CHAIN && placed.accumulators() > 0 {
                let count = placed.accumulators();
                tile.cascade = Some(Cascade::in_scratch(count, terms, needs.kernel, needs.buffers));
            }
            if passes > MOST_CHUNKS && passes + terms > LONGEST_CHAIN {
                tile.residuals = Some(passes::add_residuals(tensor, needs));
            }
        }
        Ok(tile)
    }

    fn prepare(
        program: &'a ScheduledFunc,
        placed: Box<CpuStage>,
        mut sites: IndexSplitter,
        isa: Isa,
    ) -> Result<Self, Refusal> {
        let (mut prepared, mut nodes) = (SplitExpr::default(), Vec::new());
        placed.body.visit(&mut |node| nodes.push(node));
        let is_scalar_with_i64 = placed.vector_loop().is_none()
            && nodes.iter().any(|node| node.dtype(&program.func.tensors) == DType::I64);
        for node in nodes {
            match node {
                Expr::Read(read) => _ = prepared.reads.insert(read, sites.read(read)?),
                Expr::Index(index) | Expr::Table(_, index) => {
                    prepared.indices.insert(index, sites.site(index)?);
                }
                _ => {}
            }
        }
        let (nest, constants) = (&program.nests[placed.tensor.0], program.constants());
        let term_guards = sites.tests(program.term_tests(placed.tensor))?;
        let cancelling = placed.body.reduction().map_or(Vec::new(), |(op, _, term)| {
            let identity = op.identity(term.dtype(&program.func.tensors));
            let reads = term.reads().into_iter();
            reads
                .filter(|read| cancels(term, read, identity, &constants))
                .map(ptr::from_ref)
                .collect()
        });
        let mut prefetches = [Vec::new(), Vec::new()];
        for &(tensor, var) in &nest.prefetches {
            let (is_for_terms, offsets) = prefetch::offsets(program, &placed, tensor, var);
            for offset in offsets {
                let offset = sites.site(&offset)?;
                let access = SplitAccess { tensor, offset, tests: Vec::new(), is_safe: true };
                prefetches[usize::from(is_for_terms)].push(access);
            }
        }
        let (store, width) = (sites.store(&placed)?, isa.lanes() as usize);
        let is_guarded = program.fallbacks.iter().any(|own| own.output == placed.tensor);
        Ok(Self {
            program,
            placed,
            width,
            prepared,
            store,
            term_guards,
            cancelling,
            prefetches,
            is_scalar_with_i64,
            is_guarded,
            cascade: None,
            residuals: None,
        })
    }

    fn tests_in<'s>(&'s self, reads: Vec<&'s Read>) -> impl Iterator<Item = &'s SplitIndex> {
        reads.into_iter().flat_map(|read| &self.prepared.reads[&ptr::from_ref(read)].tests)
    }

    fn term_reads(&self) -> Vec<&Read> {
        self.placed.body.reduction().map_or(Vec::new(), |(.., term)| term.reads())
    }

    /// The tests that rule out an output, or else a term, when they fail.
    pub fn deciding_tests(&self, of_terms: bool) -> Vec<&SplitIndex> {
        if !of_terms {
            return self.store.tests.iter().collect();
        }
        let cancelling = self.cancelling.iter().flat_map(|read| &self.prepared.reads[read].tests);
        self.term_guards.iter().chain(cancelling).collect()
    }

    /// All the tests that are made for an output, or else for a term.
    pub fn tests(&self, of_terms: bool) -> Vec<&SplitIndex> {
        if of_terms {
            return self.term_guards.iter().chain(self.tests_in(self.term_reads())).collect();
        }
        let (mut reads, in_term) = (self.placed.body.reads(), self.term_reads());
        reads.retain(|&read| !in_term.iter().any(|&other| ptr::eq(read, other)));
        self.store.tests.iter().chain(self.tests_in(reads)).collect()
    }

    /// The block that `build` makes, unless it is empty.
    fn block(
        &self,
        facts: &KnownBounds,
        bases: &mut Bases,
        build: impl FnOnce(&mut VectorEmitter),
    ) -> Vec<Stmt> {
        let mut values = VectorEmitter {
            builder: BlockBuilder::new(self.program.func.numerics),
            program: self.program,
            prepared: &self.prepared,
            facts,
            bases,
            vector: self.placed.vector_loop(),
            width: self.width,
            unrolled: self.placed.unrolled_loops(),
            point: vec![0; self.program.ranges.len()],
            guards: [&self.store.tests, &self.term_guards],
            lookups: Vec::new(),
            reduced: None,
            checksums: Vec::new(),
            bound: Vec::new(),
            base_bounds: Vec::new(),
        };
        build(&mut values);
        for (mask, checksum) in std::mem::take(&mut values.checksums) {
            let is_finite = is_finite(&mut values.builder, checksum);
            let is_spoilt = values.builder.pure(Op::Unary(UnaryOp::Not, is_finite), DType::Bool);
            let counts = values.builder.both(Some(is_spoilt), mask);
            counts.map(|counts| values.builder.append(Op::Flag(counts), DType::Bool));
        }
        let block = shuffles::regroup(values.builder.finish(), self.width);
        let has_effect = block.insts.iter().any(|inst| inst.op.is_effect());
        has_effect.then_some(Stmt::Block(block)).into_iter().collect()
    }

    fn unrolled(&self, wanted: impl Fn(&Loop) -> bool) -> Vec<Loop> {
        self.placed.unrolled_loops().iter().copied().filter(wanted).collect()
    }

    /// A block in which `visit` is called for each output of the tile that may exist, with its number.
    fn each_output(
        &self,
        facts: &KnownBounds,
        bases: &mut Bases,
        visit: impl Fn(&mut VectorEmitter, usize),
    ) -> Vec<Stmt> {
        self.block(facts, bases, |values| {
            for_each_copy(values, &self.unrolled(|each| !each.reduces), |values, number| {
                if values.mask(&self.store.tests).lanes != 0 {
                    visit(values, number);
                }
            });
        })
    }

    fn reduction(&self) -> (ReduceOp, &Expr, DType) {
        let (op, _, term) = self.placed.body.reduction().expect("the stage has a reduction");
        (op, term, term.dtype(&self.program.func.tensors))
    }

    /// Whether a long chain of its reduction's steps would be inaccurate.
    fn is_rounded_sum(&self) -> bool {
        self.placed.body.reduction().is_some()
            && matches!(self.reduction(), (ReduceOp::Sum, _, DType::F32))
    }

    fn goes_in_groups(&self) -> bool {
        self.is_rounded_sum() && chain_length(self.placed.unrolled_loops()) > 4 * GROUP
    }

    fn reduces_lanes(&self) -> bool {
        self.placed.vector_loop().is_some_and(|vector| vector.reduces)
    }

    /// `None` if the current copy's term is known not to count, and otherwise where it counts.
    fn term_mask(&self, values: &mut VectorEmitter) -> Option<Option<Value>> {
        let mut cancelling = self.cancelling.iter().map(|read| &self.prepared.reads[read].tests);
        let mask = values.mask(&self.term_guards);
        let counts = mask.lanes != 0 && cancelling.all(|tests| values.mask(tests).lanes != 0);
        counts.then(|| values.mask_value(mask, self.reduces_lanes()))
    }

    fn add_term(&self, values: &mut VectorEmitter, sum: Value, mask: Option<Value>) -> Value {
        let (op, term, dtype) = self.reduction();
        if let (ReduceOp::Sum, Expr::Binary(BinaryOp::Mul, a, b), true, None) =
            (op, term, dtype.is_float(), mask)
        {
            let (a, b) = (values.value(a), values.value(b));
            return values.builder.append(Op::MulAdd(a, b, sum), dtype);
        }
        let mut term = values.value(term);
        if let Some(mask) = mask {
            let identity = values.builder.constant(op.identity(dtype));
            term = values.builder.select(mask, term, identity);
        }
        values.builder.binary(op.combiner(), sum, term)
    }

    fn empty_chain(&self, values: &mut VectorEmitter) -> PartialResult {
        let (op, _, dtype) = self.reduction();
        PartialResult { done: None, sum: values.builder.constant(op.identity(dtype)), terms: 0 }
    }

    /// Adds a term to the chain's current group, which is a new one if the last is full.
    fn extend(
        &self,
        values: &mut VectorEmitter,
        mut chain: PartialResult,
        mask: Option<Value>,
    ) -> PartialResult {
        if chain.terms == GROUP && self.goes_in_groups() {
            chain =
                PartialResult { done: Some(self.total(values, chain)), ..self.empty_chain(values) };
        }
        PartialResult {
            sum: self.add_term(values, chain.sum, mask),
            terms: chain.terms + 1,
            ..chain
        }
    }

    fn total(
        &self,
        values: &mut VectorEmitter,
        PartialResult { done, sum, .. }: PartialResult,
    ) -> Value {
        done.map_or(sum, |done| values.builder.binary(BinaryOp::Add, done, sum))
    }

    fn across_lanes(&self, values: &mut VectorEmitter, sum: Value) -> Value {
        let (op, _, dtype) = self.reduction();
        if self.reduces_lanes() { values.builder.pure(Op::Across(op, sum), dtype) } else { sum }
    }

    fn store(&self, values: &mut VectorEmitter, value: Value) {
        self.store_in(values, self.placed.tensor.0, value);
    }

    fn store_in(&self, values: &mut VectorEmitter, buffer: usize, value: Value) {
        let (address, mask) = self.element_of(values, buffer);
        values.builder.append(Op::Store(address, value, mask), values.builder.dtype(value));
    }

    /// The current output's place in a buffer that is laid out like the stage's, and its mask.
    fn element_of(&self, values: &mut VectorEmitter, buffer: usize) -> (Address, Option<Value>) {
        let (mask, address) = (values.mask(&self.store.tests), values.address(&self.store));
        let mask = values.memory_mask(&address, mask);
        (Address { buffer, ..address }, mask)
    }

    fn store_result(&self, values: &mut VectorEmitter, reduced: Option<Value>) {
        // An `i64` may come only from values that are known to be equal in all lanes.
        let reduced = reduced.map(|sum| match values.builder.dtype(sum) {
            dtype if self.is_scalar_with_i64 && dtype != DType::I64 => {
                values.builder.pure(Op::Across(ReduceOp::Max, sum), dtype)
            }
            _ => sum,
        });
        if let Some(sum) = reduced.filter(|_| self.is_guarded) {
            self.add_to_checksum(values, sum);
        }
        (values.reduced, values.guards[1]) = (reduced, &[]);
        let result = values.value(&self.placed.body);
        self.store(values, result);
    }

    /// One test serves all the sums under one mask, since their total is finite only if they are.
    fn add_to_checksum(&self, values: &mut VectorEmitter, sum: Value) {
        let mask = values.mask(&self.store.tests);
        let mask = values.mask_value(mask, true);
        match values.checksums.iter_mut().find(|own| own.0 == mask) {
            Some((_, total)) => *total = values.builder.binary(BinaryOp::Add, *total, sum),
            None => values.checksums.push((mask, sum)),
        }
    }

    fn prefetch(&self, values: &mut VectorEmitter, of_terms: bool) {
        for access in &self.prefetches[usize::from(of_terms)] {
            let (address, tensor) =
                (values.address(access), self.program.func.tensor(access.tensor));
            values.builder.append(Op::Prefetch(address), tensor.dtype);
        }
    }

    /// The whole tile, when it has no accumulators.
    pub fn all_at_once(&self, facts: &KnownBounds, bases: &mut Bases) -> Vec<Stmt> {
        self.block(facts, bases, |values| {
            let guards = values.guards;
            self.prefetch(values, false);
            self.prefetch(values, true);
            for_each_copy(values, &self.unrolled(|each| !each.reduces), |values, _| {
                if values.mask(&self.store.tests).lanes != 0 {
                    values.guards = guards;
                    let reduced =
                        self.placed.body.reduction().map(|_| self.unrolled_reduction(values));
                    self.store_result(values, reduced);
                }
            });
        })
    }

    fn unrolled_reduction(&self, values: &mut VectorEmitter) -> Value {
        let (op, term, _) = self.reduction();
        let (mut chain, mut weighted) = (self.empty_chain(values), Vec::new());
        for_each_copy(values, &self.unrolled(|each| each.reduces), |values, _| {
            let Some(mask) = self.term_mask(values) else { return };
            if let (ReduceOp::Sum, Expr::Binary(BinaryOp::Mul, table, other), None) =
                (op, term, mask)
                && let Some(factor) = values.table_factor(table)
            {
                weighted.push((factor, values.value(other)));
            } else {
                chain = self.extend(values, chain, mask);
            }
        });
        let mut sum = self.total(values, chain);
        if !weighted.is_empty() {
            weighted.extend((chain.terms > 0).then_some((1.0, sum)));
            sum = values.builder.weighted_sum(weighted);
        }
        self.across_lanes(values, sum)
    }

    /// Sets the accumulators to the reduction's identity.
    pub fn start(&self, facts: &KnownBounds, bases: &mut Bases) -> Vec<Stmt> {
        let (op, _, dtype) = self.reduction();
        self.block(facts, bases, |values| {
            self.prefetch(values, false);
            let identity = values.builder.constant(op.identity(dtype));
            for number in 0..self.placed.accumulators() {
                values.builder.append(Op::Set(number, identity), dtype);
            }
        })
    }

    /// Adds one term for each unrolled copy. Accumulators go by interleaved copy, then by output.
    pub fn accumulate(&self, facts: &KnownBounds, bases: &mut Bases) -> Vec<Stmt> {
        let mut separate = self.unrolled(|each| each.kind == LoopKind::Interleaved);
        separate.extend(self.unrolled(|each| !each.reduces));
        let (.., dtype) = self.reduction();
        self.block(facts, bases, |values| {
            let (mut is_first, mut chains) = (true, vec![None; self.placed.accumulators()]);
            let in_groups = self.goes_in_groups();
            for_each_copy(values, self.placed.unrolled_loops(), |values, _| {
                if values.mask(&self.store.tests).lanes != 0
                    && let Some(mask) = self.term_mask(values)
                {
                    if std::mem::take(&mut is_first) {
                        self.prefetch(values, true);
                    }
                    let digit =
                        |number, each: &Loop| number * each.extent + values.point[each.var.0];
                    let number = separate.iter().fold(0, digit) as usize;
                    let chain = chains[number].unwrap_or_else(|| {
                        let sum = values.builder.append(Op::Take(number), dtype);
                        // Terms that go in groups start one of their own.
                        PartialResult { done: None, sum, terms: if in_groups { GROUP } else { 0 } }
                    });
                    chains[number] = Some(self.extend(values, chain, mask));
                }
            });
            for (number, chain) in chains.into_iter().enumerate() {
                let sum = chain.map(|chain| self.total(values, chain));
                sum.map(|sum| values.builder.append(Op::Set(number, sum), dtype));
            }
        })
    }

    /// Gathers each output's accumulators, applies the epilogue, and stores.
    pub fn finish(&self, facts: &KnownBounds, bases: &mut Bases) -> Vec<Stmt> {
        let (op, _, dtype) = self.reduction();
        let outputs =
            self.unrolled(|each| !each.reduces).iter().map(|each| each.extent).product::<i64>();
        let total = |values: &mut VectorEmitter, output: usize| {
            let copies = (output..self.placed.accumulators()).step_by(outputs as usize);
            let parts: Vec<_> = copies.map(|n| values.builder.append(Op::Take(n), dtype)).collect();
            let sum = parts.into_iter().reduce(|a, b| values.builder.binary(op.combiner(), a, b));
            self.across_lanes(values, sum.expect("each output has an accumulator"))
        };
        let is_whole = self.placed.outer_reductions().next().is_none();
        let mut statements = self.each_output(facts, bases, |values, output| {
            let sum = total(values, output);
            match is_whole {
                true => self.store_result(values, Some(sum)),
                false => _ = values.builder.append(Op::Set(output, sum), dtype),
            }
        });
        if !is_whole {
            statements.extend(self.end_pass(facts, bases));
        }
        statements
    }
}

/// Whether a term leaves its reduction unchanged wherever this read of it falls on its fill.
///
/// Zero times a constant counts as zero, although a weight that is not finite would give NaN.
fn cancels(term: &Expr, read: &Read, identity: Scalar, constants: &[bool]) -> bool {
    let is_the_read = |expr: &Expr| matches!(expr, Expr::Read(own) if ptr::eq(own, read));
    let is_weight = |expr: &Expr| matches!(expr, Expr::Read(Read { tensor, fill: None, .. }) if constants[tensor.0]);
    read.fill == Some(identity)
        && match term {
            Expr::Binary(BinaryOp::Mul, a, b) if identity.bits() == 0 => {
                (is_the_read(a) && is_weight(b)) || (is_weight(a) && is_the_read(b))
            }
            _ => is_the_read(term),
        }
}
