//! Straight-line vector code in single-assignment form.

use std::sync::Arc;

use crate::{BinaryOp, DType, ReduceOp, Scalar, UnaryOp};

/// Processors move lanes most cheaply within groups of this many, or as whole groups.
pub const GROUP_LANES: usize = 4;

/// The result of the instruction at this position in the same block.
///
/// Every value is a vector. A scalar is a vector whose lanes are all equal, and an `i64` is
/// always such a scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub usize);

/// A block never reads a buffer that it writes, so its loads may be moved or repeated.
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub insts: Vec<Inst>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Inst {
    pub op: Op,
    /// The type of the result, or of what is stored or set.
    pub dtype: DType,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Const(Scalar),
    /// True in the lanes whose bits are set.
    Lanes(u32),
    Index(Position),
    /// Lanes where the mask is false touch no memory and get an unspecified value.
    Load(Address, Option<Value>),
    Unary(UnaryOp, Value),
    Binary(BinaryOp, Value, Value),
    /// `a * b + c` on floats, rounded once.
    MulAdd(Value, Value, Value),
    /// Flooring division of an `i32` by a positive constant.
    Divide(Value, i32),
    Select(Value, Value, Value),
    Cast(Value),
    /// Combines all lanes into a scalar.
    Across(ReduceOp, Value),
    /// Each lane gets the lane that is listed for it.
    Permute(Value, Arc<[u8]>),
    /// The even or the odd groups of `a` and then of `b`; or the same of single lanes, group by group.
    Unzip {
        a: Value,
        b: Value,
        groups: bool,
        odd: bool,
    },
    /// Takes the value out of an accumulator, which is undefined until it is set again.
    Take(usize),
    Set(usize, Value),
    /// The address, the value and the mask. With a stride of 0 it stores the first lane.
    Store(Address, Value, Option<Value>),
    /// Where `exists` holds, starts a copy into shared memory: of zero, unless `inside` holds too.
    Copy {
        to: Address,
        from: Address,
        exists: Option<Value>,
        inside: Option<Value>,
    },
    /// A hint, which may point anywhere.
    Prefetch(Address),
    /// Makes the kernel report a bad lookup if any lane is true.
    Fail(Value),
    /// Raises the flag that [`Stmt::Flagged`](super::Stmt::Flagged) tests, if any lane is true.
    Flag(Value),
}

/// An integer for each lane: one of the kernel's bases, plus constants.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    pub base: usize,
    pub offset: i64,
    pub spread: Spread,
}

/// What each lane adds to a position.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Spread {
    Stride(i64),
    Listed(Arc<[i64]>),
}

/// An element of a buffer for each lane.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub buffer: usize,
    pub position: Position,
    /// An `i32` or an `i64` that is added to the position.
    pub indirect: Option<Value>,
}

impl Spread {
    pub const NONE: Self = Self::Stride(0);

    pub fn at(&self, lane: usize) -> i64 {
        match self {
            Self::Stride(stride) => stride * lane as i64,
            Self::Listed(offsets) => offsets[lane],
        }
    }
}

impl Op {
    pub fn address(&self) -> Option<&Address> {
        match self {
            Self::Load(address, _) | Self::Store(address, ..) | Self::Prefetch(address) => {
                Some(address)
            }
            _ => None,
        }
    }

    /// Those of a copy too.
    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        let ends = if let Self::Copy { to, from, .. } = self { Some([to, from]) } else { None };
        self.address().into_iter().chain(ends.into_iter().flatten())
    }

    pub fn operands(&self) -> impl Iterator<Item = Value> + use<> {
        let operands = match *self {
            Self::Const(_) | Self::Lanes(_) | Self::Index(_) | Self::Take(_) => [None; 3],
            Self::Prefetch(ref address) => [address.indirect, None, None],
            Self::Copy { exists, inside, .. } => [exists, inside, None],
            Self::Load(ref address, mask) => [address.indirect, mask, None],
            Self::Store(ref address, value, mask) => [address.indirect, Some(value), mask],
            Self::Unary(_, a) | Self::Divide(a, _) | Self::Cast(a) => [Some(a), None, None],
            Self::Across(_, a) | Self::Set(_, a) | Self::Fail(a) => [Some(a), None, None],
            Self::Permute(a, _) | Self::Flag(a) => [Some(a), None, None],
            Self::Binary(_, a, b) | Self::Unzip { a, b, .. } => [Some(a), Some(b), None],
            Self::MulAdd(a, b, c) | Self::Select(a, b, c) => [Some(a), Some(b), Some(c)],
        };
        operands.into_iter().flatten()
    }

    /// The same operation on other operands.
    pub fn map_operands(&self, change: impl Fn(Value) -> Value) -> Self {
        let mut op = self.clone();
        let operands = match &mut op {
            Self::Const(_) | Self::Lanes(_) | Self::Index(_) | Self::Take(_) => [None, None, None],
            Self::Prefetch(at) => [at.indirect.as_mut(), None, None],
            Self::Copy { exists, inside, .. } => [exists.as_mut(), inside.as_mut(), None],
            Self::Load(at, mask) => [at.indirect.as_mut(), mask.as_mut(), None],
            Self::Store(at, value, mask) => [at.indirect.as_mut(), Some(value), mask.as_mut()],
            Self::Unary(_, a)
            | Self::Divide(a, _)
            | Self::Cast(a)
            | Self::Across(_, a)
            | Self::Set(_, a)
            | Self::Fail(a)
            | Self::Flag(a)
            | Self::Permute(a, _) => [Some(a), None, None],
            Self::Binary(_, a, b) | Self::Unzip { a, b, .. } => [Some(a), Some(b), None],
            Self::MulAdd(a, b, c) | Self::Select(a, b, c) => [Some(a), Some(b), Some(c)],
        };
        operands.into_iter().flatten().for_each(|operand| *operand = change(*operand));
        op
    }

    /// Whether it runs for what it does, and has no result.
    pub fn is_effect(&self) -> bool {
        use Op::*;
        matches!(self, Set(..) | Store(..) | Copy { .. } | Prefetch(_) | Fail(_) | Flag(_))
    }
}

impl Inst {
    /// Whether its lanes are known to be equal, given that for the block's earlier values.
    pub fn is_scalar(&self, earlier: &[bool]) -> bool {
        match &self.op {
            Op::Lanes(_) => false,
            Op::Across(..) => true,
            Op::Take(_) => self.dtype == DType::I64,
            Op::Index(position) => position.spread == Spread::NONE,
            op => {
                op.address().is_none_or(|address| address.position.spread == Spread::NONE)
                    && op.operands().all(|operand| earlier[operand.0])
            }
        }
    }
}

impl Block {
    /// Whether each instruction is an effect or leads to one.
    pub fn live(&self) -> Vec<bool> {
        let mut live: Vec<bool> = self.insts.iter().map(|inst| inst.op.is_effect()).collect();
        for (at, inst) in self.insts.iter().enumerate().rev() {
            if live[at] {
                inst.op.operands().for_each(|operand| live[operand.0] = true);
            }
        }
        live
    }
}
