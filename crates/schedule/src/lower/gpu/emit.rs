//! Emits one basic block of scalar instructions for a GPU's thread.
//!
//! Neighbouring accesses get one base and one mask wherever they can, so that a back end can merge
//! them into a vector.

use tunesmith_ir::loops::{Address, Op, Packing, Position, Spread, Stmt, Value};
use tunesmith_ir::outline::Loop;
use tunesmith_ir::{BinaryOp, DType, Expr, Index, Interval, Read, Scalar};
use tunesmith_ir::{TensorId, Var};

use crate::gpu_stage::{GpuStage, read_tests};
use crate::lower::atoms::AtomEmitter;
use crate::lower::bases::Bases;
use crate::lower::builder::BlockBuilder;
use crate::narrow::{I32_RANGE, index_type, requirements};
use crate::scheduled_func::ScheduledFunc;

pub struct ScalarEmitter<'a> {
    pub builder: BlockBuilder,
    scheduled: &'a ScheduledFunc,
    ranges: &'a [Interval],
    bases: &'a mut Bases,
    /// The stage's own tensor, which a recurrence or a scatter also reads.
    output: TensorId,
    /// The index that each variable is bound to in the current copy, if any.
    copy: Vec<Option<Index>>,
    /// The reads that come from shared memory, each with its buffer and offset there.
    pub shared: Vec<(&'a Read, usize, Index)>,
    /// The current copy counts where these are `>= 0`.
    pub guards: Vec<Index>,
    /// The result of the expression's reduction, for its epilogue.
    pub reduced: Option<Value>,
    lookups: Vec<(Var, Value)>,
    let_values: Vec<Value>,
    /// The stores, which are emitted last so that no load has to wait for one.
    stores: Vec<(Address, Value, Option<Value>)>,
}

impl<'a> ScalarEmitter<'a> {
    pub fn new(stage: &GpuStage<'a>, ranges: &'a [Interval], bases: &'a mut Bases) -> Self {
        let (builder, shared, guards, reduced, lookups, let_values, stores) = Default::default();
        let copy = vec![None; ranges.len()];
        Self {
            builder,
            scheduled: stage.scheduled,
            ranges,
            bases,
            output: stage.tensor,
            copy,
            shared,
            guards,
            reduced,
            lookups,
            let_values,
            stores,
        }
    }

    pub fn finish(mut self) -> Stmt {
        for (address, value, mask) in self.stores {
            self.builder.append(Op::Store(address, value, mask), self.builder.dtype(value));
        }
        Stmt::Block(self.builder.finish())
    }

    /// Binds the loops' variables to their values in iteration `number`, in row-major order.
    pub fn bind_loops(&mut self, loops: &[Loop], number: impl Into<Index>) {
        let (number, mut inside) = (number.into(), 1);
        for (depth, each) in loops.iter().enumerate().rev() {
            let digit = number.div_floor(inside, self.ranges);
            let digit = if depth == 0 { digit } else { digit.mod_floor(each.extent, self.ranges) };
            self.copy[each.var.0] = Some(digit);
            inside = each.extent.saturating_mul(inside);
        }
    }

    pub fn unbind_loops(&mut self, loops: &[Loop]) {
        loops.iter().for_each(|each| self.copy[each.var.0] = None);
    }

    pub fn in_this_copy(&self, index: &Index) -> Index {
        index.substitute(&|var| self.copy[var.0].clone().unwrap_or(var.into()), self.ranges)
    }

    /// Splits an index into the part that loop variables give and the part that lookups add.
    fn split(&mut self, index: &Index) -> (Position, Option<Value>) {
        let (moved, known) =
            index.partition(|var| self.lookups.iter().any(|&(looked_up, _)| looked_up == var));
        let base = self.bases.number(&known.without_constant());
        let is_narrow = |part: &Index| {
            index_type(part, self.ranges) == DType::I32
                && requirements(part, self.ranges).is_empty()
        };
        let dtype = if is_narrow(&moved) && is_narrow(index) { DType::I32 } else { DType::I64 };
        let terms = moved.terms().iter().map(|(atom, factor)| {
            let (atom, factor) =
                (self.emit_atom(atom, dtype), self.builder.integer(dtype, *factor));
            self.builder.binary(BinaryOp::Mul, atom, factor)
        });
        let terms: Vec<_> = terms.collect();
        let sum = terms.into_iter().reduce(|a, b| self.builder.binary(BinaryOp::Add, a, b));
        (Position { base, offset: known.constant(), spread: Spread::NONE }, sum)
    }

    fn integer(&mut self, index: &Index, dtype: DType) -> Value {
        let (position, moved) = self.split(index);
        let known = self.builder.pure(Op::Index(position), dtype);
        moved.map_or(known, |moved| {
            let moved = self.builder.cast(moved, dtype);
            self.builder.binary(BinaryOp::Add, known, moved)
        })
    }

    pub fn address(&mut self, buffer: usize, offset: &Index) -> Address {
        let (position, indirect) = self.split(&self.in_this_copy(offset));
        // The buffers that lowering adds come after the tensors, and are never narrow.
        let packing = self.scheduled.func.tensors.get(buffer).and_then(|it| Packing::of(it.dtype));
        Address { buffer, position, indirect, packing }
    }

    /// The mask that says whether all the tests hold in the current copy, or `None` if they must.
    pub fn mask(&mut self, tests: &[Index]) -> Option<Value> {
        let mut mask = None;
        for test in tests {
            let test = self.in_this_copy(test);
            // In lowest terms, the tests of neighbouring elements are often the same.
            let test = test.div_floor(test.step().max(1), self.ranges);
            let holds = match test.bounds(self.ranges) {
                Interval { lo: 0.., .. } => continue,
                Interval { hi: ..0, .. } => {
                    return Some(self.builder.constant(Scalar::Bool(false)));
                }
                bounds => {
                    let dtype = if I32_RANGE.covers(bounds) { DType::I32 } else { DType::I64 };
                    let (zero, value) =
                        (self.builder.integer(dtype, 0), self.integer(&test, dtype));
                    self.builder.binary(BinaryOp::Le, zero, value)
                }
            };
            mask = self.builder.both(mask, Some(holds));
        }
        mask
    }

    /// `value` where the mask holds, and `fill` elsewhere.
    pub fn or_else(&mut self, value: Value, mask: Option<Value>, fill: Scalar) -> Value {
        mask.map_or(value, |mask| {
            let fill = self.builder.constant(fill);
            self.builder.select(mask, value, fill)
        })
    }

    pub fn load(
        &mut self,
        buffer: usize,
        offset: &Index,
        mask: Option<Value>,
        dtype: DType,
    ) -> Value {
        let address = self.address(buffer, offset);
        self.builder.pure(Op::Load(address, mask), dtype)
    }

    pub fn store(&mut self, buffer: usize, offset: &Index, value: Value, mask: Option<Value>) {
        let address = self.address(buffer, offset);
        self.stores.push((address, value, mask));
    }

    fn read(&mut self, read: &Read) -> Value {
        let (scheduled, tensor) = (self.scheduled, read.tensor);
        let dtype = scheduled.func.tensor(tensor).dtype.wide();
        if let Some((_, buffer, offset)) =
            self.shared.iter().find(|(shared, ..)| *shared == read).cloned()
        {
            return self.load(buffer, &offset, None, dtype);
        }
        let mut tests = read_tests(scheduled, read);
        // A copy past the end would otherwise read an element that another thread is writing.
        tests.extend(self.guards.iter().filter(|_| tensor == self.output).cloned());
        let mask = self.mask(&tests);
        let value =
            self.load(tensor.0, &scheduled.element_offset(tensor, &read.subscripts), mask, dtype);
        read.fill.map_or(value, |fill| self.or_else(value, mask, fill))
    }

    fn table(&mut self, entries: &[Scalar], index: &Index) -> Value {
        let (index, zero) = (self.in_this_copy(index), Scalar::from_int(entries[0].dtype(), 0));
        if let Some(at) = index.as_constant() {
            return self.builder.constant(entries.get(at as usize).copied().unwrap_or(zero));
        }
        let index = self.integer(&index, DType::I32);
        self.builder.table_entry(entries, index)
    }

    /// Makes the lookups that an expression starts with, and then calls `inside` on the rest of it.
    pub fn in_lookups<T>(&mut self, expr: &Expr, inside: impl FnOnce(&mut Self, &Expr) -> T) -> T {
        let &Expr::Lookup(var, ref index, ref body) = expr else { return inside(self, expr) };
        let index = self.value(index);
        let [_, last] = self.ranges[var.0].span();
        let (clamped, failed) = match last.fixed() {
            Some(last) => self.builder.clamp_lookup(index, last),
            None => {
                let last = self.integer(&last.into(), self.builder.dtype(index));
                self.builder.clamp_lookup_to(index, last)
            }
        };
        let counts = self.mask(&self.guards.clone());
        let failed =
            counts.map_or(failed, |counts| self.builder.binary(BinaryOp::And, failed, counts));
        self.builder.append(Op::Fail(failed), DType::Bool);
        self.lookups.push((var, clamped));
        let value = self.in_lookups(body, inside);
        self.lookups.pop();
        value
    }

    pub fn value(&mut self, expr: &Expr) -> Value {
        match expr {
            Expr::Const(constant) => self.builder.constant(*constant),
            Expr::Index(index) => self.integer(&self.in_this_copy(index), DType::I64),
            Expr::Read(read) => self.read(read),
            Expr::Table(entries, index) => self.table(entries, index),
            Expr::Unary(op, a) => {
                let a = self.value(a);
                self.builder.unary(*op, a)
            }
            Expr::Binary(op, a, b) => {
                let (a, b) = (self.value(a), self.value(b));
                self.builder.binary(*op, a, b)
            }
            Expr::Select(mask, yes, no) => {
                let (mask, yes, no) = (self.value(mask), self.value(yes), self.value(no));
                self.builder.select(mask, yes, no)
            }
            Expr::Cast(dtype, a) => {
                // An open index may have been narrowed because it fits at the typical sizes.
                if let (DType::I32, Expr::Index(index)) = (dtype, &**a)
                    && index_type(index, self.ranges) == DType::I32
                {
                    self.bases.requirements.extend(requirements(index, self.ranges));
                }
                let a = self.value(a);
                self.builder.cast(a, *dtype)
            }
            Expr::Reduce(..) => self.reduced.expect("a reduction comes before its epilogue"),
            Expr::Let(value, body) => {
                let value = self.value(value);
                self.let_values.push(value);
                let result = self.value(body);
                self.let_values.pop();
                result
            }
            Expr::Bound(_) => *self.let_values.last().expect("a verified expression has its `Let`"),
            Expr::Lookup(..) => self.in_lookups(expr, Self::value),
        }
    }
}

impl AtomEmitter for ScalarEmitter<'_> {
    fn builder(&mut self) -> &mut BlockBuilder {
        &mut self.builder
    }

    fn emit_variable(&mut self, var: Var, dtype: DType) -> Value {
        let found = self.lookups.iter().rfind(|(looked_up, _)| *looked_up == var);
        let &(_, value) = found.expect("it is looked up");
        self.builder.cast(value, dtype)
    }

    fn emit_index(&mut self, index: &Index, dtype: DType) -> Value {
        self.integer(index, dtype)
    }
}
