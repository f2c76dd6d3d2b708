//! Emits the basic blocks of a stage's register tile, with all its unrolled copies written out.

mod dots;
mod passes;

use std::ptr;

use tunesmith_ir::loops::{Address, Op, Stmt, Value};
use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{
    BinaryOp, DType, Expr, Isa, MAX_CHAIN, Read, ReduceOp, Scalar, TensorId, UnaryOp,
};

use super::bases::Bases;
use super::builder::BlockBuilder;
use super::cascade::{Cascade, MAX_CHUNKS, is_finite};
use super::emit::{SplitExpr, VectorEmitter};
use super::indices::{IndexSplitter, SplitAccess, SplitIndex};
use super::known_bounds::KnownBounds;
use super::matrix::MatrixLowering;
use super::{Declarations, prefetch, shuffles};
use crate::Error;
use crate::cpu_stage::CpuStage;
use crate::dot::{self, DotInstruction};
use crate::narrow::index_type;
use crate::scheduled_func::{Refusal, ScheduledFunc, iterations};

pub struct RegisterTile<'a> {
    scheduled: &'a ScheduledFunc,
    /// Boxed, because `split_expr` refers to the nodes of the stage's body by address.
    pub stage: Box<CpuStage>,
    dot: Option<DotInstruction>,
    /// Present if matrix registers make the sums, and this tile only finishes them.
    pub matrix: Option<MatrixLowering<'a>>,
    /// The loops whose every iteration a block has a copy for.
    written_out: Vec<Loop>,
    isa: Isa,
    width: usize,
    split_expr: SplitExpr,
    store: SplitAccess,
    /// A term counts only where these are `>= 0`.
    term_guards: Vec<SplitIndex>,
    /// The reads whose fill value makes the term leave the reduction unchanged.
    cancelling: Vec<*const Read>,
    /// The prefetches made once for each tile, and those made beside the reduction's terms.
    prefetches: [Vec<SplitAccess>; 2],
    /// Whether the stage has no vector loop and computes with `i64`.
    is_scalar_with_i64: bool,
    /// Whether the tile flags sums that are not finite, so that Winograd's fallback redoes them.
    pub has_fallback: bool,
    /// Present if the sum within the tile is too long for one chain of additions.
    pub cascade: Option<Cascade>,
    /// The buffer for the rounding errors of partial results, if the sum takes many passes.
    residuals: Option<usize>,
}

/// If one block has too many terms for one chain of additions, it sums them in groups of this size.
const GROUP_TERMS: i64 = 32;

/// A reduction's result so far within a block.
#[derive(Clone)]
struct PartialResult {
    /// The total of the groups that are complete.
    done: Option<Value>,
    /// The sum of the current group, and the number of its terms.
    sum: Value,
    terms: i64,
    unscaled: Option<dots::Unscaled>,
}

/// Calls `visit` for each combination of the loops' values, with its number.
fn for_each_copy<'a>(
    emitter: &mut VectorEmitter<'a>,
    loops: &[Loop],
    mut visit: impl FnMut(&mut VectorEmitter<'a>, usize),
) {
    for number in 0..loops.iter().map(|each| each.extent).product::<i64>() {
        loops.iter().rev().fold(number, |rest, each| {
            emitter.point[each.var.0] = rest % each.extent;
            rest / each.extent
        });
        visit(emitter, number as usize);
    }
}

/// The number of terms that these loops add to one lane of one accumulator.
fn chain_length(loops: &[Loop]) -> i64 {
    let is_chained = |kind| matches!(kind, LoopKind::Serial | LoopKind::Unrolled);
    iterations(loops.iter().filter(|each| each.reduces && is_chained(each.kind)))
}

impl<'a> RegisterTile<'a> {
    pub(super) fn new(
        scheduled: &'a ScheduledFunc,
        tensor: TensorId,
        isa: Isa,
        declarations: &mut Declarations,
    ) -> Result<Self, Error> {
        let stage = Box::new(CpuStage::new(scheduled, tensor, isa)?.after_matrices());
        let splitter = IndexSplitter::new(scheduled, &stage, isa.lanes(), declarations.bases);
        let mut tile = Self::prepare(scheduled, stage, splitter, isa)
            .map_err(|why| Error::Stage { stage: scheduled.name(tensor).into(), why })?;
        tile.dot = dot::instruction(scheduled, tensor, declarations.target)?;
        let matrix = tile.stage.matrix.clone();
        tile.matrix = matrix.map(|it| MatrixLowering::new(it, &scheduled.ranges, declarations));
        if tile.is_f32_sum() {
            let stage = &tile.stage;
            let terms = chain_length(&stage.loops[stage.tile_start..])
                .saturating_mul(iterations(&stage.dot));
            let passes = iterations(stage.outer_reductions());
            if terms > MAX_CHAIN && stage.accumulators() > 0 {
                let count = stage.accumulators();
                tile.cascade = Some(Cascade::in_scratch(
                    count,
                    terms,
                    declarations.kernel,
                    declarations.buffers,
                ));
            }
            if passes > MAX_CHUNKS && passes.saturating_add(terms) > MAX_CHAIN {
                tile.residuals = Some(passes::add_residuals(tensor, declarations));
            }
        }
        Ok(tile)
    }

    fn prepare(
        scheduled: &'a ScheduledFunc,
        stage: Box<CpuStage>,
        mut splitter: IndexSplitter,
        isa: Isa,
    ) -> Result<Self, Refusal> {
        let (mut split_expr, mut nodes) = (SplitExpr::default(), Vec::new());
        stage.body.visit(&mut |node| nodes.push(node));
        let is_scalar_with_i64 = stage.vector_loop().is_none()
            && nodes.iter().any(|node| node.dtype(&scheduled.func.tensors) == DType::I64);
        for node in nodes {
            match node {
                Expr::Read(read) => _ = split_expr.reads.insert(read, splitter.read(read)?),
                Expr::Index(index) | Expr::Table(_, index) => {
                    split_expr.indices.insert(index, splitter.split(index)?);
                }
                Expr::Cast(DType::I32, value) => match &**value {
                    Expr::Index(index) if index_type(index, &scheduled.ranges) == DType::I32 => {
                        splitter.require_narrow(index)?;
                    }
                    _ => {}
                },
                Expr::Lookup(var, ..) if scheduled.ranges[var.0].extent().is_open() => {
                    splitter.require_narrow(&(*var).into())?;
                }
                _ => {}
            }
        }
        let (nest, constants) = (&scheduled.nests[stage.tensor.0], scheduled.constants());
        let term_guards = splitter.tests(scheduled.term_tests(stage.tensor))?;
        let cancelling = stage.body.reduction().map_or(Vec::new(), |(op, _, term)| {
            let identity = op.identity(term.dtype(&scheduled.func.tensors));
            let reads = term.reads().into_iter();
            reads
                .filter(|read| cancels(term, read, identity, &constants))
                .map(ptr::from_ref)
                .collect()
        });
        let mut prefetches = [Vec::new(), Vec::new()];
        for &(tensor, var) in &nest.prefetches {
            let (is_for_terms, offsets) = prefetch::offsets(scheduled, &stage, tensor, var);
            for offset in offsets {
                let offset = splitter.split(&offset)?;
                let access = SplitAccess { tensor, offset, tests: Vec::new(), is_safe: true };
                prefetches[usize::from(is_for_terms)].push(access);
            }
        }
        let (store, width) = (splitter.store(&stage)?, isa.lanes() as usize);
        let has_fallback = scheduled.fallbacks.iter().any(|sum| sum.output == stage.tensor);
        Ok(Self {
            scheduled,
            dot: None,
            matrix: None,
            written_out: stage.unrolled_loops().iter().chain(&stage.dot).copied().collect(),
            isa,
            stage,
            width,
            split_expr,
            store,
            term_guards,
            cancelling,
            prefetches,
            is_scalar_with_i64,
            has_fallback,
            cascade: None,
            residuals: None,
        })
    }

    fn tests_in<'s>(&'s self, reads: Vec<&'s Read>) -> impl Iterator<Item = &'s SplitIndex> {
        reads.into_iter().flat_map(|read| &self.split_expr.reads[&ptr::from_ref(read)].tests)
    }

    fn term_reads(&self) -> Vec<&Read> {
        self.stage.body.reduction().map_or(Vec::new(), |(.., term)| term.reads())
    }

    /// The tests whose failure rules out a term if `of_terms` is set, and otherwise an output.
    pub fn deciding_tests(&self, of_terms: bool) -> Vec<&SplitIndex> {
        if !of_terms {
            return self.store.tests.iter().collect();
        }
        let cancelling = self.cancelling.iter().flat_map(|read| &self.split_expr.reads[read].tests);
        self.term_guards.iter().chain(cancelling).collect()
    }

    /// All the tests that are made for a term if `of_terms` is set, and otherwise for an output.
    pub fn tests(&self, of_terms: bool) -> Vec<&SplitIndex> {
        if of_terms {
            return self.term_guards.iter().chain(self.tests_in(self.term_reads())).collect();
        }
        let (mut reads, in_term) = (self.stage.body.reads(), self.term_reads());
        reads.retain(|&read| !in_term.iter().any(|&other| ptr::eq(read, other)));
        self.store.tests.iter().chain(self.tests_in(reads)).collect()
    }

    /// The block that `build` emits, or nothing if that block has no effect.
    fn block(
        &self,
        known: &KnownBounds,
        bases: &mut Bases,
        build: impl FnOnce(&mut VectorEmitter),
    ) -> Vec<Stmt> {
        let mut emitter = VectorEmitter {
            builder: BlockBuilder::new(self.scheduled.func.numerics),
            scheduled: self.scheduled,
            split_expr: &self.split_expr,
            known,
            bases,
            vector: self.stage.vector_loop(),
            width: self.width,
            unrolled: &self.written_out,
            point: vec![0; self.scheduled.ranges.len()],
            guards: [&self.store.tests, &self.term_guards],
            lookups: Vec::new(),
            reduced: None,
            checksums: Vec::new(),
            let_values: Vec::new(),
            base_bounds: Vec::new(),
        };
        build(&mut emitter);
        for (mask, checksum) in std::mem::take(&mut emitter.checksums) {
            let is_finite = is_finite(&mut emitter.builder, checksum);
            let is_not_finite =
                emitter.builder.pure(Op::Unary(UnaryOp::Not, is_finite), DType::Bool);
            let counts = emitter.builder.both(Some(is_not_finite), mask);
            counts.map(|counts| emitter.builder.append(Op::Flag(counts), DType::Bool));
        }
        let block = shuffles::regroup(emitter.builder.finish(), self.width);
        let has_effect = block.insts.iter().any(|inst| inst.op.is_effect());
        has_effect.then_some(Stmt::Block(block)).into_iter().collect()
    }

    fn unrolled(&self, wanted: impl Fn(&Loop) -> bool) -> Vec<Loop> {
        self.stage.unrolled_loops().iter().copied().filter(wanted).collect()
    }

    /// Builds a block by calling `visit` with the number of each output that may be in bounds.
    fn each_output(
        &self,
        known: &KnownBounds,
        bases: &mut Bases,
        visit: impl Fn(&mut VectorEmitter, usize),
    ) -> Vec<Stmt> {
        self.block(known, bases, |emitter| {
            for_each_copy(emitter, &self.unrolled(|each| !each.reduces), |emitter, number| {
                if emitter.mask(&self.store.tests).lanes != 0 {
                    visit(emitter, number);
                }
            });
        })
    }

    fn reduction(&self) -> (ReduceOp, &Expr, DType) {
        let (op, _, term) = self.stage.body.reduction().expect("the stage has a reduction");
        (op, term, term.dtype(&self.scheduled.func.tensors))
    }

    /// Whether the reduction is an `f32` sum, whose error grows with a long chain of additions.
    fn is_f32_sum(&self) -> bool {
        self.stage.body.reduction().is_some()
            && matches!(self.reduction(), (ReduceOp::Sum, _, DType::F32))
    }

    fn goes_in_groups(&self) -> bool {
        let terms = chain_length(self.stage.unrolled_loops()) * iterations(&self.stage.dot);
        self.is_f32_sum() && terms > 4 * GROUP_TERMS
    }

    fn reduces_lanes(&self) -> bool {
        self.stage.vector_loop().is_some_and(|vector| vector.reduces)
    }

    /// The mask of the current copy's term: `None` if the term never counts, and `Some(None)` if it
    /// always does.
    fn member_mask(&self, emitter: &mut VectorEmitter) -> Option<Option<Value>> {
        let mut cancelling = self.cancelling.iter().map(|read| &self.split_expr.reads[read].tests);
        let mask = emitter.mask(&self.term_guards);
        let counts = mask.lanes != 0 && cancelling.all(|tests| emitter.mask(tests).lanes != 0);
        counts.then(|| emitter.mask_value(mask, self.reduces_lanes()))
    }

    /// The same for a copy's whole dot product, if the stage has one.
    fn term_mask(&self, emitter: &mut VectorEmitter) -> Option<Option<Value>> {
        if self.dot.is_some() { self.any_member(emitter) } else { self.member_mask(emitter) }
    }

    fn add_term(&self, emitter: &mut VectorEmitter, sum: Value, mask: Option<Value>) -> Value {
        let (op, term, dtype) = self.reduction();
        if let (ReduceOp::Sum, Expr::Binary(BinaryOp::Mul, a, b), true, None) =
            (op, term, dtype.is_float(), mask)
        {
            let (a, b) = (emitter.value(a), emitter.value(b));
            return emitter.builder.append(Op::MulAdd(a, b, sum), dtype);
        }
        let mut term = emitter.value(term);
        if let Some(mask) = mask {
            let identity = emitter.builder.constant(op.identity(dtype));
            term = emitter.builder.select(mask, term, identity);
        }
        emitter.builder.binary(op.combiner(), sum, term)
    }

    fn empty_chain(&self, emitter: &mut VectorEmitter) -> PartialResult {
        let (op, _, dtype) = self.reduction();
        let sum = emitter.builder.constant(op.identity(dtype));
        PartialResult { done: None, sum, terms: 0, unscaled: None }
    }

    /// Adds a term to the current group, after starting a new group if that one is full.
    fn extend(
        &self,
        emitter: &mut VectorEmitter,
        mut chain: PartialResult,
        mask: Option<Value>,
    ) -> PartialResult {
        if chain.terms == GROUP_TERMS && self.goes_in_groups() {
            chain = PartialResult {
                done: Some(self.total(emitter, chain)),
                ..self.empty_chain(emitter)
            };
        }
        match self.dot {
            Some(instruction) => self.add_dot(emitter, instruction, &mut chain),
            None => chain.sum = self.add_term(emitter, chain.sum, mask),
        }
        PartialResult { terms: chain.terms + 1, ..chain }
    }

    fn total(&self, emitter: &mut VectorEmitter, mut chain: PartialResult) -> Value {
        dots::apply_scales(emitter, &mut chain);
        let PartialResult { done, sum, .. } = chain;
        done.map_or(sum, |done| emitter.builder.binary(BinaryOp::Add, done, sum))
    }

    fn across_lanes(&self, emitter: &mut VectorEmitter, sum: Value) -> Value {
        let (op, _, dtype) = self.reduction();
        if self.reduces_lanes() { emitter.builder.pure(Op::Across(op, sum), dtype) } else { sum }
    }

    fn store(&self, emitter: &mut VectorEmitter, value: Value) {
        self.store_in(emitter, self.stage.tensor.0, value);
    }

    fn store_in(&self, emitter: &mut VectorEmitter, buffer: usize, value: Value) {
        let (address, mask) = self.element_of(emitter, buffer);
        emitter.builder.store(address, value, mask, !self.isa.is_source());
    }

    /// The address and mask of the current output, in a buffer that is laid out like the stage's.
    fn element_of(&self, emitter: &mut VectorEmitter, buffer: usize) -> (Address, Option<Value>) {
        let (mask, address) = (emitter.mask(&self.store.tests), emitter.address(&self.store));
        let mask = emitter.memory_mask(&address, mask);
        (Address { buffer, ..address }, mask)
    }

    /// Applies the epilogue to the current output, and stores it.
    fn store_result(&self, emitter: &mut VectorEmitter, reduced: Option<Value>) {
        // An `i64` may be derived only from a value that is known to be equal in all lanes, which a
        // reduction across the lanes guarantees.
        let reduced = reduced.map(|sum| match emitter.builder.dtype(sum) {
            dtype if self.is_scalar_with_i64 && dtype != DType::I64 => {
                emitter.builder.pure(Op::Across(ReduceOp::Max, sum), dtype)
            }
            _ => sum,
        });
        if let Some(sum) = reduced.filter(|_| self.has_fallback) {
            self.add_to_checksum(emitter, sum);
        }
        (emitter.reduced, emitter.guards[1]) = (reduced, &[]);
        // A scatter stores at a position that it looks up.
        let body = emitter.enter_lookups(&self.stage.body);
        let result = emitter.value(body);
        self.store(emitter, result);
        emitter.lookups.clear();
    }

    /// Adds a sum to its mask's checksum. One test then serves all the sums under that mask, since
    /// their total is finite only if each of them is.
    fn add_to_checksum(&self, emitter: &mut VectorEmitter, sum: Value) {
        let mask = emitter.mask(&self.store.tests);
        let mask = emitter.mask_value(mask, true);
        match emitter.checksums.iter_mut().find(|(other, _)| *other == mask) {
            Some((_, total)) => *total = emitter.builder.binary(BinaryOp::Add, *total, sum),
            None => emitter.checksums.push((mask, sum)),
        }
    }

    fn prefetch(&self, emitter: &mut VectorEmitter, of_terms: bool) {
        for access in &self.prefetches[usize::from(of_terms)] {
            let (address, tensor) =
                (emitter.address(access), self.scheduled.func.tensor(access.tensor));
            emitter.builder.append(Op::Prefetch(address), tensor.dtype.wide());
        }
    }

    /// Computes the whole tile in one block, for a stage that needs no accumulators.
    pub fn all_at_once(&self, known: &KnownBounds, bases: &mut Bases) -> Vec<Stmt> {
        self.block(known, bases, |emitter| {
            let guards = emitter.guards;
            self.prefetch(emitter, false);
            self.prefetch(emitter, true);
            for_each_copy(emitter, &self.unrolled(|each| !each.reduces), |emitter, _| {
                if emitter.mask(&self.store.tests).lanes != 0 {
                    emitter.guards = guards;
                    let reduced =
                        self.stage.body.reduction().map(|_| self.unrolled_reduction(emitter));
                    self.store_result(emitter, reduced);
                }
            });
        })
    }

    fn unrolled_reduction(&self, emitter: &mut VectorEmitter) -> Value {
        let (op, term, _) = self.reduction();
        let (mut chain, mut weighted) = (self.empty_chain(emitter), Vec::new());
        for_each_copy(emitter, &self.unrolled(|each| each.reduces), |emitter, _| {
            let Some(mask) = self.term_mask(emitter) else { return };
            if let (ReduceOp::Sum, Expr::Binary(BinaryOp::Mul, table, other), None) =
                (op, term, mask)
                && let Some(factor) = emitter.table_factor(table)
            {
                weighted.push((factor, emitter.value(other)));
            } else {
                chain = self.extend(emitter, chain.clone(), mask);
            }
        });
        let has_terms = chain.terms > 0;
        let mut sum = self.total(emitter, chain);
        if !weighted.is_empty() {
            weighted.extend(has_terms.then_some((1.0, sum)));
            sum = emitter.builder.weighted_sum(weighted);
        }
        self.across_lanes(emitter, sum)
    }

    /// Sets the accumulators to the reduction's identity, or to a row of the matrix registers' sums.
    pub fn start(&self, known: &KnownBounds, bases: &mut Bases) -> Vec<Stmt> {
        let (op, _, dtype) = self.reduction();
        self.block(known, bases, |emitter| {
            self.prefetch(emitter, false);
            let identity = emitter.builder.constant(op.identity(dtype));
            for number in 0..self.stage.accumulators() {
                let first = self.matrix.as_ref().map_or(identity, |matrix| {
                    let row = matrix.sum(number as i64, matrix.tile.rows.var.into(), emitter.bases);
                    emitter.builder.pure(Op::Load(row, None), dtype)
                });
                emitter.builder.append(Op::Set(number, first), dtype);
            }
        })
    }

    /// Adds one term for each unrolled copy. Accumulators are numbered by interleaved copy, then by
    /// output.
    pub fn accumulate(&self, known: &KnownBounds, bases: &mut Bases) -> Vec<Stmt> {
        let mut separate = self.unrolled(|each| each.kind == LoopKind::Interleaved);
        separate.extend(self.unrolled(|each| !each.reduces));
        let (.., dtype) = self.reduction();
        self.block(known, bases, |emitter| {
            let (mut is_first, mut chains) = (true, vec![None; self.stage.accumulators()]);
            let in_groups = self.goes_in_groups();
            for_each_copy(emitter, self.stage.unrolled_loops(), |emitter, _| {
                if emitter.mask(&self.store.tests).lanes != 0
                    && let Some(mask) = self.term_mask(emitter)
                {
                    if std::mem::take(&mut is_first) {
                        self.prefetch(emitter, true);
                    }
                    let digit =
                        |number, each: &Loop| number * each.extent + emitter.point[each.var.0];
                    let number = separate.iter().fold(0, digit) as usize;
                    let chain = chains[number].take().unwrap_or_else(|| {
                        let sum = emitter.builder.append(Op::Take(number), dtype);
                        // Marking the group as full makes the first term start a new one.
                        PartialResult {
                            done: None,
                            sum,
                            terms: if in_groups { GROUP_TERMS } else { 0 },
                            unscaled: None,
                        }
                    });
                    chains[number] = Some(self.extend(emitter, chain, mask));
                }
            });
            for (number, chain) in chains.into_iter().enumerate() {
                let sum = chain.map(|chain| self.total(emitter, chain));
                sum.map(|sum| emitter.builder.append(Op::Set(number, sum), dtype));
            }
        })
    }

    /// Gathers each output's accumulators, applies the epilogue, and stores.
    pub fn finish(&self, known: &KnownBounds, bases: &mut Bases) -> Vec<Stmt> {
        let (op, _, dtype) = self.reduction();
        let outputs =
            self.unrolled(|each| !each.reduces).iter().map(|each| each.extent).product::<i64>();
        let total = |emitter: &mut VectorEmitter, output: usize| {
            let copies = (output..self.stage.accumulators()).step_by(outputs as usize);
            let parts: Vec<_> =
                copies.map(|n| emitter.builder.append(Op::Take(n), dtype)).collect();
            let sum = parts.into_iter().reduce(|a, b| emitter.builder.binary(op.combiner(), a, b));
            self.across_lanes(emitter, sum.expect("each output has an accumulator"))
        };
        let is_whole = self.stage.outer_reductions().next().is_none();
        let mut statements = self.each_output(known, bases, |emitter, output| {
            let sum = total(emitter, output);
            match is_whole {
                true => self.store_result(emitter, Some(sum)),
                false => _ = emitter.builder.append(Op::Set(output, sum), dtype),
            }
        });
        if !is_whole {
            statements.extend(self.end_pass(known, bases));
        }
        statements
    }
}

/// Whether a term leaves its reduction unchanged wherever this read of it falls on its fill.
///
/// Zero times a constant counts as zero, although a weight that is not finite would give NaN.
fn cancels(term: &Expr, read: &Read, identity: Scalar, constants: &[bool]) -> bool {
    let is_the_read = |expr: &Expr| matches!(expr, Expr::Read(other) if ptr::eq(other, read));
    let is_weight = |expr: &Expr| match expr {
        Expr::Read(Read { tensor, fill: None, .. }) => constants[tensor.0],
        _ => false,
    };
    read.fill == Some(identity)
        && match term {
            Expr::Binary(BinaryOp::Mul, a, b) if identity.bits() == 0 => {
                (is_the_read(a) && is_weight(b)) || (is_weight(a) && is_the_read(b))
            }
            _ => is_the_read(term),
        }
}
