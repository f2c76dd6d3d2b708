//! Emits the vector instructions for one unrolled copy of an expression, on a CPU.

use rustc_hash::FxHashMap;
use tunesmith_ir::loops::{Address, Op, Packing, Position, Spread, Value};
use tunesmith_ir::outline::Loop;
use tunesmith_ir::{BinaryOp, DType, Expr, Index, Interval, Number, Read, Scalar, Var};

use super::atoms::AtomEmitter;
use super::bases::Bases;
use super::builder::BlockBuilder;
use super::indices::{SplitAccess, SplitIndex};
use super::known_bounds::KnownBounds;
use crate::scheduled_func::ScheduledFunc;

/// The split form of each read and index in a stage's expression, keyed by the node's address.
#[derive(Default)]
pub struct SplitExpr {
    pub reads: FxHashMap<*const Read, SplitAccess>,
    pub indices: FxHashMap<*const Index, SplitIndex>,
}

/// A lane is active if its bit is set in `lanes` and the run-time mask `value`, if any, holds.
#[derive(Clone, Copy)]
pub struct Mask {
    pub lanes: u32,
    pub value: Option<Value>,
}

/// Builds one basic block, an unrolled copy at a time.
pub struct VectorEmitter<'a> {
    pub builder: BlockBuilder,
    pub scheduled: &'a ScheduledFunc,
    pub split_expr: &'a SplitExpr,
    pub known: &'a KnownBounds,
    pub bases: &'a mut Bases,
    pub vector: Option<Loop>,
    /// The number of lanes in a register.
    pub width: usize,
    pub unrolled: &'a [Loop],
    /// The values of the unrolled loops in the current copy, by variable.
    pub point: Vec<i64>,
    /// The tests that decide whether the current copy counts: those on outputs, and on terms.
    pub guards: [&'a [SplitIndex]; 2],
    pub lookups: Vec<(Var, Value)>,
    /// The result of the expression's reduction, for its epilogue.
    pub reduced: Option<Value>,
    /// For each store mask, the total of the sums to be checked for Winograd's fallback.
    pub checksums: Vec<(Option<Value>, Value)>,
    /// The values of the `Let`s around the current expression.
    pub let_values: Vec<Value>,
    /// A cache of each base's bounds under `known`.
    pub base_bounds: Vec<Option<Interval>>,
}

fn low_bits(count: usize) -> u32 {
    (1 << count) - 1
}

impl VectorEmitter<'_> {
    /// The number of lanes that the vector loop uses.
    fn lanes_in_use(&self) -> usize {
        self.vector.map_or(1, |vector| vector.extent as usize)
    }

    /// Evaluates an index over the unrolled and vector loops. Returns its value in the first lane,
    /// and what the other lanes add to that.
    fn fixed(&mut self, index: &Index) -> (i64, Spread) {
        let first = index.eval(&self.point);
        let Some(Loop { var, extent, .. }) = self.vector else { return (first, Spread::NONE) };
        if let Some(stride) = index.stride(var) {
            return (first, Spread::Stride(stride));
        }
        let offsets: Vec<i64> = (0..self.width as i64)
            .map(|lane| {
                self.point[var.0] = lane.min(extent - 1);
                index.eval(&self.point) - first
            })
            .collect();
        self.point[var.0] = 0;
        (first, Spread::Listed(offsets.into()))
    }

    /// Substitutes the current copy's values for the unrolled loops in an index.
    fn in_this_copy(&self, index: &Index) -> Index {
        let value = |var: Var| match self.unrolled.iter().any(|each| each.var == var) {
            true => self.point[var.0].into(),
            false => var.into(),
        };
        index.substitute(&value, &self.scheduled.ranges)
    }

    /// The sum of all parts of a split index except the computed one.
    fn position(&mut self, split: &SplitIndex) -> Position {
        let (offset, spread) = self.fixed(&split.fixed);
        if split.mixed.terms().is_empty() {
            return Position { base: split.base, offset, spread };
        }
        let scalar = self.in_this_copy(&split.mixed) + self.bases.get(split.base).clone();
        let base = self.bases.number(&scalar.without_constant());
        Position { base, offset: offset + scalar.constant(), spread }
    }

    /// Computes an index with vector arithmetic.
    fn compute(&mut self, index: &Index, dtype: DType) -> Value {
        let lane = self.vector.map(|vector| vector.var);
        let is_vector =
            |var| Some(var) == lane || self.lookups.iter().any(|&(looked_up, _)| looked_up == var);
        let (vector, scalar) = self.in_this_copy(index).partition(is_vector);
        let base = self.bases.number(&scalar.without_constant());
        let position = Position { base, offset: scalar.constant(), spread: Spread::NONE };
        let start = match scalar.as_constant() {
            Some(constant) => self.builder.integer(dtype, constant),
            None => self.builder.pure(Op::Index(position), dtype),
        };
        let zero = self.builder.integer(dtype, 0);
        vector.terms().iter().fold(start, |sum, (atom, factor)| {
            let mut term = self.emit_atom(atom, dtype);
            if factor.abs() != 1 {
                let times = self.builder.integer(dtype, factor.abs());
                term = self.builder.binary(BinaryOp::Mul, term, times);
            }
            match *factor > 0 {
                true if sum == zero => term,
                true => self.builder.binary(BinaryOp::Add, sum, term),
                false => self.builder.binary(BinaryOp::Sub, sum, term),
            }
        })
    }

    fn computed_part(&mut self, split: &SplitIndex) -> Option<Value> {
        let has_terms = !split.computed.terms().is_empty();
        has_terms.then(|| self.compute(&split.computed, split.computed_type))
    }

    fn index(&mut self, split: &SplitIndex, dtype: DType) -> Value {
        let position = self.position(split);
        let value = self.builder.pure(Op::Index(position), dtype);
        self.computed_part(split).map_or(value, |computed| {
            let computed = self.builder.cast(computed, dtype);
            self.builder.binary(BinaryOp::Add, value, computed)
        })
    }

    pub fn address(&mut self, access: &SplitAccess) -> Address {
        let (position, indirect) =
            (self.position(&access.offset), self.computed_part(&access.offset));
        let packing = Packing::of(self.scheduled.func.tensor(access.tensor).dtype);
        Address { buffer: access.tensor.0, position, indirect, packing }
    }

    fn bounds_of_base(&mut self, base: usize) -> Interval {
        if self.base_bounds.len() <= base {
            self.base_bounds.resize(base + 1, None);
        }
        *self.base_bounds[base].get_or_insert_with(|| self.known.bounds(self.bases.get(base)))
    }

    /// The mask of the lanes where all the tests hold. Tests that the known bounds decide are
    /// folded now, and the rest are made at run time.
    pub fn mask(&mut self, tests: &[SplitIndex]) -> Mask {
        let mut mask = Mask { lanes: low_bits(self.lanes_in_use()), value: None };
        for test in tests {
            let position = self.position(test);
            let (base, computed) =
                (self.bounds_of_base(position.base), self.known.bounds(&test.computed));
            let (least, most) = (base.lo + computed.lo, base.hi + computed.hi);
            let mut is_open = false;
            for lane in 0..if test.uses_lane { self.lanes_in_use() } else { 1 } {
                let added = position.offset + position.spread.at(lane);
                if most + added < 0 {
                    mask.lanes &= if test.uses_lane { !(1 << lane) } else { 0 };
                } else {
                    is_open |= least + added < 0;
                }
            }
            if is_open && mask.lanes != 0 {
                let (zero, value) =
                    (self.builder.integer(DType::I32, 0), self.index(test, DType::I32));
                let holds = self.builder.binary(BinaryOp::Le, zero, value);
                mask.value = self.builder.both(mask.value, Some(holds));
            }
        }
        mask
    }

    /// Emits a mask, or returns `None` if it is always true. Lanes that the vector loop does not
    /// use are sure to be false only if `strict`.
    pub fn mask_value(&mut self, mask: Mask, strict: bool) -> Option<Value> {
        let all = low_bits(if strict { self.width } else { self.lanes_in_use() });
        let lanes =
            (mask.lanes != all).then(|| self.builder.pure(Op::Lanes(mask.lanes), DType::Bool));
        self.builder.both(lanes, mask.value)
    }

    /// The mask for a load or store. Unused lanes are masked off unless all share one address.
    pub fn memory_mask(&mut self, address: &Address, mask: Mask) -> Option<Value> {
        let is_spread = address.position.spread != Spread::NONE
            || address.indirect.is_some_and(|offsets| self.builder.varies(offsets));
        self.mask_value(mask, is_spread)
    }

    fn read(&mut self, read: &Read) -> Value {
        let access = &self.split_expr.reads[&std::ptr::from_ref(read)];
        let (dtype, mask) =
            (self.scheduled.func.tensor(read.tensor).dtype.wide(), self.mask(&access.tests));
        let fill = read.fill.unwrap_or(Scalar::from_int(dtype, 0));
        if mask.lanes == 0 {
            return self.builder.constant(fill);
        }
        let address = self.address(access);
        let needs_no_mask = access.is_safe
            && address.indirect.is_none()
            && matches!(address.position.spread, Spread::Stride(0 | 1));
        let under = if needs_no_mask { None } else { self.memory_mask(&address, mask) };
        let loaded = self.builder.pure(Op::Load(address, under), dtype);
        match read.fill.and_then(|_| self.mask_value(mask, false)) {
            Some(inside) => {
                let fill = self.builder.constant(fill);
                self.builder.select(inside, loaded, fill)
            }
            None => loaded,
        }
    }

    /// The value of a product of table entries, if the current copy fixes it.
    pub fn table_factor(&mut self, expr: &Expr) -> Option<f32> {
        match expr {
            Expr::Table(entries, index) => {
                let split = &self.split_expr.indices[&std::ptr::from_ref(index)];
                let is_fixed = split.is_separable() && !split.uses_lane;
                let at = (is_fixed && self.bases.get(split.base).terms().is_empty())
                    .then(|| split.fixed.eval(&self.point))?;
                let entry = entries.get(at as usize).map(|&entry| Number::from(entry).as_f64());
                Some(entry.unwrap_or(0.0) as f32)
            }
            Expr::Binary(BinaryOp::Mul, a, b) => {
                Some(self.table_factor(a)? * self.table_factor(b)?)
            }
            _ => None,
        }
    }

    /// Clamps a looked-up index so that reads stay safe, and fails the run if it was out of range.
    fn lookup(&mut self, var: Var, index: Value) -> Value {
        let [_, last] = self.scheduled.ranges[var.0].span();
        let (clamped, failed) = match last.fixed() {
            Some(last) => self.builder.clamp_lookup(index, last),
            None => {
                let last = self.emit_size(last, self.builder.dtype(index));
                self.builder.clamp_lookup_to(index, last)
            }
        };
        let mut failed = Some(failed);
        for tests in self.guards {
            let mask = self.mask(tests);
            let counts = self.mask_value(mask, self.vector.is_some());
            failed = self.builder.both(failed, counts);
        }
        failed.map(|failed| self.builder.append(Op::Fail(failed), DType::Bool));
        clamped
    }

    /// Makes the lookups that an expression starts with, and returns what is inside them. The caller
    /// must take them off `lookups` again.
    pub fn enter_lookups<'e>(&mut self, mut expr: &'e Expr) -> &'e Expr {
        while let Expr::Lookup(var, index, body) = expr {
            let index = self.value(index);
            let checked = self.lookup(*var, index);
            self.lookups.push((*var, checked));
            expr = body;
        }
        expr
    }

    pub fn value(&mut self, expr: &Expr) -> Value {
        let split_expr = self.split_expr;
        let split = |index| &split_expr.indices[&std::ptr::from_ref::<Index>(index)];
        match expr {
            Expr::Const(constant) => self.builder.constant(*constant),
            Expr::Index(index) => self.index(split(index), DType::I64),
            Expr::Read(read) => self.read(read),
            Expr::Table(entries, index) => match self.table_factor(expr) {
                Some(entry) => {
                    self.builder.constant(Scalar::from_float(entries[0].dtype(), entry.into()))
                }
                None => {
                    let index = self.index(split(index), DType::I32);
                    self.builder.table_entry(entries, index)
                }
            },
            Expr::Unary(op, a) => {
                let a = self.value(a);
                self.builder.unary(*op, a)
            }
            Expr::Binary(BinaryOp::Nibble, word, position) => {
                let word = self.value(word);
                let known = match &**position {
                    Expr::Cast(DType::I32, index) if matches!(**index, Expr::Index(_)) => {
                        index.indices().first()
                    }
                    _ => None,
                };
                let position = match known.and_then(|index| self.in_this_copy(index).as_constant())
                {
                    Some(number) => self.builder.integer(DType::I32, number),
                    None => self.value(position),
                };
                self.builder.binary(BinaryOp::Nibble, word, position)
            }
            Expr::Binary(op, a, b) => {
                let (a, b) = (self.value(a), self.value(b));
                self.builder.binary(*op, a, b)
            }
            Expr::Select(mask, yes, no) => {
                let (mask, yes, no) = (self.value(mask), self.value(yes), self.value(no));
                self.builder.select(mask, yes, no)
            }
            Expr::Cast(dtype, a) => match (dtype, &**a) {
                (DType::I32, Expr::Index(index)) => self.index(split(index), DType::I32),
                _ if dtype.is_narrow() && a.fits(*dtype, &self.scheduled.func.tensors) => {
                    self.value(a)
                }
                _ => {
                    let a = self.value(a);
                    self.builder.cast(a, *dtype)
                }
            },
            Expr::Reduce(..) => self.reduced.expect("a reduction comes before its epilogue"),
            Expr::Let(value, body) => {
                let value = self.value(value);
                self.let_values.push(value);
                let result = self.value(body);
                self.let_values.pop();
                result
            }
            Expr::Bound(_) => *self.let_values.last().expect("a verified expression has its `Let`"),
            Expr::Lookup(..) => {
                let (outer, body) = (self.lookups.len(), self.enter_lookups(expr));
                let value = self.value(body);
                self.lookups.truncate(outer);
                value
            }
        }
    }
}

impl AtomEmitter for VectorEmitter<'_> {
    fn builder(&mut self) -> &mut BlockBuilder {
        &mut self.builder
    }

    fn emit_variable(&mut self, var: Var, dtype: DType) -> Value {
        if let Some(&(_, value)) = self.lookups.iter().rfind(|(looked_up, _)| *looked_up == var) {
            return self.builder.cast(value, dtype);
        }
        // Idle lanes repeat the last one, so that they stay within the index's bounds.
        let last = self.lanes_in_use() as i64 - 1;
        let lanes = (0..self.width as i64).map(|lane| lane.min(last)).collect();
        let (base, spread) = (self.bases.number(&0.into()), Spread::Listed(lanes));
        self.builder.pure(Op::Index(Position { base, offset: 0, spread }), dtype)
    }

    fn emit_index(&mut self, index: &Index, dtype: DType) -> Value {
        self.compute(index, dtype)
    }
}
