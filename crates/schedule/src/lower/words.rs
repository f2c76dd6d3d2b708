//! Packs narrow values into 32-bit lanes, and takes them out again.
//!
//! A dot product's operand is a *word* of two or four values. Where those lie side by side, one
//! operation on the word replaces one on each of them:
//!
//! ```text
//! word(X[p], X[p + 1])                 =>    one load
//! word(a - z, b - z)                   =>    word(a, b) - word(z, z), half by half
//! word(nibble(w, 1), nibble(w, 5))     =>    (w >> 4) & 0x000f000f
//! ```

use tunesmith_ir::loops::{Address, Field, Op, Packing, Position, Spread, Value};
use tunesmith_ir::{BinaryOp, DType, Scalar};

use super::builder::BlockBuilder;

impl BlockBuilder {
    /// Gives each value an equal part of a lane, with the first lowest. An integer keeps the low
    /// bits that fit, and a float becomes a `bf16`.
    pub fn word(&mut self, members: &[Value]) -> Value {
        let (parts, bits) = (members.len() as u8, 32 / members.len() as u8);
        let ops = Vec::from_iter(members.iter().map(|&member| self.op(member).clone()));
        let each = |operand: &dyn Fn(&Op) -> Option<Value>| -> Option<Vec<Value>> {
            ops.iter().map(operand).collect()
        };
        // A part keeps only low bits, which a cast to as many bits leaves as they are.
        let uncast = each(&|op| match *op {
            Op::Field(source, Field { shift: 0, bits: kept, parts: 1, .. }) if kept >= bits => {
                Some(source)
            }
            _ => None,
        });
        if let Some(sources) = uncast {
            return self.word(&sources);
        }
        match ops[0] {
            Op::Const(_) if ops.iter().all(|op| matches!(op, Op::Const(_))) => {
                let part = |op: &Op| match *op {
                    Op::Const(Scalar::F32(value)) => value.to_bits() >> 16,
                    Op::Const(value) => value.bits() as u32 & ((1 << bits) - 1),
                    _ => 0,
                };
                let word = ops.iter().rfold(0, |word, op| word << bits | part(op));
                return self.constant(Scalar::I32(word.cast_signed()));
            }
            Op::Load(ref first, mask) => {
                let is_next =
                    |(number, op): (i64, &Op)| *op == Op::Load(first.shifted(number), mask);
                if let Some(address) = first.of_word(parts).filter(|_| (0..).zip(&ops).all(is_next))
                {
                    return self.pure(Op::Load(address, mask), DType::I32);
                }
            }
            Op::Field(source, field @ Field { parts: 1, .. })
                if field.shift + field.bits <= bits =>
            {
                let at = |number: u8| Field { shift: field.shift + number * bits, ..field };
                if (0..).zip(&ops).all(|(number, op)| *op == Op::Field(source, at(number))) {
                    return self.pure(Op::Field(source, Field { parts, ..field }), DType::I32);
                }
            }

            Op::Select(mask, ..) => {
                let branch = |is_yes: bool| {
                    each(&|op| match *op {
                        Op::Select(test, yes, no) if test == mask => {
                            Some(if is_yes { yes } else { no })
                        }
                        _ => None,
                    })
                };
                if let (Some(yes), Some(no)) = (branch(true), branch(false)) {
                    let (yes, no) = (self.word(&yes), self.word(&no));
                    return self.select(mask, yes, no);
                }
            }
            Op::Binary(BinaryOp::Sub, ..) if self.dtype(members[0]) == DType::I32 => {
                let side = |is_left: bool| {
                    each(&|op| match *op {
                        Op::Binary(BinaryOp::Sub, a, b) => Some(if is_left { a } else { b }),
                        _ => None,
                    })
                };
                if let (Some(left), Some(right)) = (side(true), side(false)) {
                    let (left, right) = (self.word(&left), self.word(&right));
                    return self.pure(Op::SubtractParts(left, right, parts), DType::I32);
                }
            }
            _ => {}
        }
        self.joined(members, bits)
    }

    fn joined(&mut self, members: &[Value], bits: u8) -> Value {
        let (low, high) = members.split_at(members.len() / 2);
        if low.is_empty() {
            return high[0];
        }
        let width = bits * low.len() as u8;
        let (low, high) = (self.joined(low, bits), self.joined(high, bits));
        self.pure(Op::Join(low, high, width), DType::I32)
    }

    /// The number in some bits of an `i32`.
    pub fn field(&mut self, value: Value, shift: u8, bits: u8, signed: bool) -> Value {
        match *self.op(value) {
            Op::Field(source, inner @ Field { parts: 1, .. }) if shift + bits <= inner.bits => {
                self.field(source, inner.shift + shift, bits, signed)
            }
            _ => self.pure(Op::Field(value, Field { shift, bits, signed, parts: 1 }), DType::I32),
        }
    }

    /// A nibble whose position is known only at run time. Each bit of the position halves the word.
    pub fn nibble(&mut self, word: Value, position: Value) -> Value {
        let narrowed = (0..3).rev().fold(word, |word, bit| {
            let is_upper = self.field(position, bit, 1, false);
            let (is_upper, width) = (self.cast(is_upper, DType::Bool), 4 << bit);
            let upper = self.field(word, width, width, false);
            self.select(is_upper, upper, word)
        });
        self.field(narrowed, 0, 4, false)
    }

    /// Appends a store. One of a narrow element that may have neighbours waits for them, so that
    /// they can be stored together.
    pub fn store(
        &mut self,
        address: Address,
        mut value: Value,
        mask: Option<Value>,
        may_join: bool,
    ) {
        // The store drops the upper bits by itself.
        if let (Some(packing), &Op::Field(source, Field { shift: 0, bits, parts: 1, .. })) =
            (address.packing, self.op(value))
            && usize::from(bits) >= packing.dtype.bits()
        {
            value = source;
        }
        let count = match address.position.spread {
            Spread::Stride(stride @ (2 | 4)) if may_join => stride as u8,
            _ => 0,
        };
        if count == 0 || address.of_word(count).is_none() {
            self.append(Op::Store(address, value, mask), self.dtype(value));
            return;
        }
        self.waiting.push((address.clone(), value, mask));
        let first = address.shifted(-address.position.offset.rem_euclid(count.into()));
        let member = |number: u8| {
            let wanted = first.shifted(number.into());
            self.waiting.iter().position(|(at, _, under)| (at, *under) == (&wanted, mask))
        };
        if let Some(found) = (0..count).map(member).collect::<Option<Vec<_>>>() {
            let values = Vec::from_iter(found.iter().map(|&at| self.waiting[at].1));
            let mut position = 0..;
            self.waiting.retain(|_| position.next().is_some_and(|at| !found.contains(&at)));
            let (word, address) = (self.word(&values), first.of_word(count));
            self.append(
                Op::Store(address.expect("it is like its members"), word, mask),
                DType::I32,
            );
        }
    }
}

/// What words need of an address.
trait WordAddress: Sized {
    fn shifted(&self, elements: i64) -> Self;
    /// The address of so many elements from this one on, if a lane can hold them.
    fn of_word(&self, count: u8) -> Option<Self>;
}

impl WordAddress for Address {
    fn shifted(&self, elements: i64) -> Self {
        let position =
            Position { offset: self.position.offset + elements, ..self.position.clone() };
        Self { position, ..self.clone() }
    }

    fn of_word(&self, count: u8) -> Option<Self> {
        let packing = Packing { count, ..self.packing.filter(|packing| packing.count == 1)? };
        let fits = packing.bytes() <= 4 && packing.dtype != DType::F16;
        fits.then(|| Self { packing: Some(packing), ..self.clone() })
    }
}
