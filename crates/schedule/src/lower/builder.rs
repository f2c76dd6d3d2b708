//! Builds a basic block, with common subexpression elimination and a few peephole rewrites.

use rustc_hash::FxHashMap;
use tunesmith_ir::loops::{Address, Block, Inst, Op, Spread, Value};
use tunesmith_ir::{BinaryOp, DType, Numerics, Scalar, UnaryOp};

#[derive(Default)]
pub struct BlockBuilder {
    block: Block,
    known: FxHashMap<Inst, Value>,
    /// Whether fused multiply-adds are forbidden, other than for the terms of a reduction.
    rounds_products: bool,
    /// The narrow stores that wait for their neighbours, each with its value and its mask.
    pub(super) waiting: Vec<(Address, Value, Option<Value>)>,
}

impl BlockBuilder {
    pub fn new(numerics: Numerics) -> Self {
        Self { rounds_products: numerics == Numerics::Exact, ..Self::default() }
    }

    pub fn finish(mut self) -> Block {
        for (address, value, mask) in std::mem::take(&mut self.waiting) {
            self.append(Op::Store(address, value, mask), self.dtype(value));
        }
        self.block
    }

    pub fn op(&self, value: Value) -> &Op {
        &self.block.insts[value.0].op
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.block.insts[value.0].dtype
    }

    /// Appends an instruction without looking for an equal one to reuse.
    pub fn append(&mut self, op: Op, dtype: DType) -> Value {
        self.block.insts.push(Inst { op, dtype });
        Value(self.block.insts.len() - 1)
    }

    /// Appends an instruction that has no side effect, or reuses an equal one.
    pub fn pure(&mut self, op: Op, dtype: DType) -> Value {
        *self.known.entry(Inst { op, dtype }).or_insert_with_key(|inst| {
            self.block.insts.push(inst.clone());
            Value(self.block.insts.len() - 1)
        })
    }

    pub fn constant(&mut self, value: Scalar) -> Value {
        self.pure(Op::Const(value), value.dtype())
    }

    pub fn integer(&mut self, dtype: DType, value: i64) -> Value {
        self.constant(Scalar::from_int(dtype, value))
    }

    pub fn as_float(&self, value: Value) -> Option<f32> {
        match self.block.insts[value.0].op {
            Op::Const(Scalar::F32(constant)) => Some(constant),
            _ => None,
        }
    }

    /// Whether a value may differ between lanes.
    pub fn varies(&self, value: Value) -> bool {
        let op = &self.block.insts[value.0].op;
        match op {
            Op::Lanes(_) | Op::Take(_) => true,
            Op::Index(position) => position.spread != Spread::NONE,
            _ => {
                op.address().is_some_and(|address| address.position.spread != Spread::NONE)
                    || op.operands().any(|operand| self.varies(operand))
            }
        }
    }

    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        let dtype = if op.is_comparison() { DType::Bool } else { self.dtype(a) };
        match (op, &self.block.insts[a.0].op, &self.block.insts[b.0].op) {
            (BinaryOp::Add, ..) if self.rounds_products => self.pure(Op::Binary(op, a, b), dtype),
            (BinaryOp::Add, &Op::Binary(BinaryOp::Mul, x, y), _) if dtype.is_float() => {
                self.pure(Op::MulAdd(x, y, b), dtype)
            }
            (BinaryOp::Add, _, &Op::Binary(BinaryOp::Mul, x, y)) if dtype.is_float() => {
                self.pure(Op::MulAdd(x, y, a), dtype)
            }
            (BinaryOp::Atan2, ..) => self.atan2(a, b),
            (BinaryOp::Pow, _, &Op::Const(exponent)) => self.power(a, exponent),
            (BinaryOp::Nibble, _, &Op::Const(at)) => {
                self.field(a, 4 * (at.bits() as u8 & 7), 4, false)
            }
            (BinaryOp::Nibble, ..) => self.nibble(a, b),
            (BinaryOp::Quotient, _, &Op::Const(Scalar::I32(divisor @ 2..)))
                if divisor.count_ones() == 1 =>
            {
                // A shift rounds down, so a negative value is first raised by `divisor - 1`.
                let (shift, sign) = (divisor.ilog2() as u8, self.field(a, 31, 1, true));
                let bias = self.field(sign, 0, shift, false);
                let raised = self.binary(BinaryOp::Add, a, bias);
                self.field(raised, shift, 32 - shift, true)
            }
            _ => self.pure(Op::Binary(op, a, b), dtype),
        }
    }

    /// A power with a constant exponent. The common exponents need no logarithm, and their results
    /// are exact wherever they can be.
    fn power(&mut self, base: Value, exponent: Scalar) -> Value {
        let dtype = exponent.dtype();
        let number = |builder: &mut Self, value| builder.constant(Scalar::from_float(dtype, value));
        let (op, a, b) = match exponent.as_float() {
            Some(0.0) => return number(self, 1.0),
            Some(1.0) => return base,
            Some(2.0) => (BinaryOp::Mul, base, base),
            Some(3.0) => (BinaryOp::Mul, self.binary(BinaryOp::Mul, base, base), base),
            Some(-1.0) => (BinaryOp::Div, number(self, 1.0), base),
            // `pow(x, 0.5)` differs from `sqrt(x)` at -0 and -inf, where it gives the magnitude.
            Some(0.5) => {
                let lowest = number(self, f64::NEG_INFINITY);
                let is_lowest = self.binary(BinaryOp::Eq, base, lowest);
                let root = self.pure(Op::Unary(UnaryOp::Sqrt, base), dtype);
                let signed = self.select(is_lowest, base, root);
                return self.pure(Op::Unary(UnaryOp::Abs, signed), dtype);
            }
            _ => (BinaryOp::Pow, base, self.constant(exponent)),
        };
        self.pure(Op::Binary(op, a, b), dtype)
    }

    /// The conjunction of two masks, where `None` means always true.
    pub fn both(&mut self, a: Option<Value>, b: Option<Value>) -> Option<Value> {
        a.zip(b).map(|(a, b)| self.binary(BinaryOp::And, a, b)).or(a).or(b)
    }

    /// Clamps an index to `0..=last`, and also returns whether it was out of that range.
    pub fn clamp_lookup(&mut self, index: Value, last: i64) -> (Value, Value) {
        let dtype = self.dtype(index);
        let last = if dtype == DType::I32 { last.min(i32::MAX.into()) } else { last };
        let [_, last] = [0, last].map(|end| self.integer(dtype, end));
        self.clamp_lookup_to(index, last)
    }

    /// Like [`Self::clamp_lookup`], for an end that is known only at run time.
    pub fn clamp_lookup_to(&mut self, index: Value, last: Value) -> (Value, Value) {
        let first = self.integer(self.dtype(index), 0);
        let raised = self.binary(BinaryOp::Max, index, first);
        let clamped = self.binary(BinaryOp::Min, raised, last);
        (clamped, self.binary(BinaryOp::Ne, clamped, index))
    }

    /// Flooring division of an integer by a positive constant.
    pub fn divide(&mut self, value: Value, divisor: i64) -> Value {
        if self.dtype(value) == DType::I32 {
            if (2..=1 << 30).contains(&divisor) && divisor.count_ones() == 1 {
                let shift = divisor.ilog2() as u8;
                return self.field(value, shift, 32 - shift, true);
            }
            return self.pure(Op::Divide(value, divisor.min(i32::MAX.into()) as i32), DType::I32);
        }
        let operands = [0, divisor - 1, divisor].map(|n| self.integer(DType::I64, n));
        self.floored_quotient(value, operands)
    }

    /// Flooring division of an integer by a positive value.
    pub fn divide_by(&mut self, value: Value, divisor: Value) -> Value {
        let [zero, one] = [0, 1].map(|n| self.integer(self.dtype(value), n));
        let slack = self.binary(BinaryOp::Sub, divisor, one);
        self.floored_quotient(value, [zero, slack, divisor])
    }

    /// What [`Self::divide_by`] leaves over.
    pub fn remainder_by(&mut self, whole: Value, divisor: Value) -> Value {
        let quotient = self.divide_by(whole, divisor);
        let multiple = self.binary(BinaryOp::Mul, quotient, divisor);
        self.binary(BinaryOp::Sub, whole, multiple)
    }

    /// `Quotient` rounds toward zero, so a negative dividend is first lowered by the `slack`, which
    /// is one less than the divisor.
    fn floored_quotient(&mut self, value: Value, [zero, slack, divisor]: [Value; 3]) -> Value {
        let (is_negative, lowered) =
            (self.binary(BinaryOp::Lt, value, zero), self.binary(BinaryOp::Sub, value, slack));
        let dividend = self.select(is_negative, lowered, value);
        self.binary(BinaryOp::Quotient, dividend, divisor)
    }

    pub fn select(&mut self, mask: Value, yes: Value, no: Value) -> Value {
        self.pure(Op::Select(mask, yes, no), self.dtype(yes))
    }

    /// The entry of a literal table at an `i32` index, by a chain of selects. It is zero outside.
    pub fn table_entry(&mut self, entries: &[Scalar], index: Value) -> Value {
        let zero = self.integer(entries[0].dtype(), 0);
        (0..).zip(entries).fold(zero, |otherwise, (at, &entry)| {
            let (at, entry) = (self.integer(DType::I32, at), self.constant(entry));
            let is_here = self.binary(BinaryOp::Eq, index, at);
            self.select(is_here, entry, otherwise)
        })
    }

    pub fn cast(&mut self, value: Value, dtype: DType) -> Value {
        let from = self.dtype(value);
        if let Some(format) = dtype.half() {
            let wide = if from.is_float() { value } else { self.cast(value, DType::F32) };
            let rounded = self.pure(Op::Unary(UnaryOp::RoundTo(format), wide), self.dtype(wide));
            self.cast(rounded, DType::F32)
        } else if dtype.is_narrow() {
            let wide = self.cast(value, DType::I32);
            self.field(wide, 0, dtype.bits() as u8, dtype.is_signed())
        } else if from == dtype {
            value
        } else {
            self.pure(Op::Cast(value), dtype)
        }
    }

    /// The sum of values times constant factors, in few operations.
    ///
    /// Terms whose factors have equal magnitude are added in pairs first, since the rows of a
    /// symmetric table can share those pairs.
    pub fn weighted_sum(&mut self, mut terms: Vec<(f32, Value)>) -> Value {
        let dtype = self.dtype(terms[0].1);
        terms.retain(|&(factor, value)| factor != 0.0 && self.as_float(value) != Some(0.0));
        let mut paired = Vec::new();
        while let Some((factor, value)) = terms.pop() {
            let partner = terms.iter().rposition(|(other, _)| other.abs() == factor.abs());
            paired.push(partner.map_or((factor, value), |at| {
                let (first_factor, first) = terms.remove(at);
                let op = if first_factor == factor { BinaryOp::Add } else { BinaryOp::Sub };
                (first_factor, self.binary(op, first, value))
            }));
        }
        // A first term with a factor of 1 costs nothing.
        paired.sort_by_key(|&(factor, _)| factor != 1.0);
        let sum = paired.into_iter().fold(None, |sum, (factor, value)| {
            let constant = self.constant(Scalar::from_float(dtype, factor.into()));
            let op = match (sum, factor) {
                (None, 1.0) => return Some(value),
                (None, -1.0) => Op::Unary(UnaryOp::Neg, value),
                (None, _) => Op::Binary(BinaryOp::Mul, value, constant),
                (Some(sum), 1.0) => Op::Binary(BinaryOp::Add, sum, value),
                (Some(sum), -1.0) => Op::Binary(BinaryOp::Sub, sum, value),
                (Some(sum), _) if dtype.is_float() => Op::MulAdd(value, constant, sum),
                (Some(sum), _) => {
                    Op::Binary(BinaryOp::Add, sum, self.binary(BinaryOp::Mul, value, constant))
                }
            };
            Some(self.pure(op, dtype))
        });
        sum.unwrap_or_else(|| self.integer(dtype, 0))
    }
}
