//! Straight-line vector code in single-assignment form.

mod matrix;

use std::sync::Arc;

pub use self::matrix::{MATRIX_REGISTERS, MATRIX_SIDE, MatrixOp, MatrixRows};
use crate::{BinaryOp, DType, Dot, ReduceOp, Scalar, UnaryOp, WarpDot};

/// The number of 32-bit lanes in 128 bits. Shuffles are cheapest when they stay within such a group
/// of lanes, or move whole groups.
pub const GROUP_LANES: usize = 4;

/// The result of the instruction at this position in the same block.
///
/// Every value is a vector. A scalar is a vector whose lanes are all equal, and an `i64` is
/// always such a scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub usize);

/// A basic block. It reads an element that it writes only to compute that element's new value, so
/// its loads may be moved or repeated.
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
    /// A constant mask that is true in the lanes whose bits are set.
    Lanes(u32),
    Index(Position),
    /// Lanes where the mask is false touch no memory and get an unspecified value.
    Load(Address, Option<Value>),
    Unary(UnaryOp, Value),
    Binary(BinaryOp, Value, Value),
    /// `a * b + c` on floats, rounded once.
    MulAdd(Value, Value, Value),
    /// Adds the dot product of the packed elements in each lane of the first two to the third.
    Dot(Dot, Value, Value, Value),
    Field(Value, Field),
    /// Keeps so many low bits of the first value, and puts the second above them.
    Join(Value, Value, u8),
    /// Subtracts each of so many equal parts of a lane separately.
    SubtractParts(Value, Value, u8),
    /// Keeps the bits that the second value has.
    Mask(Value, Value),
    /// Flooring division of an `i32` by a positive constant.
    Divide(Value, i32),
    Select(Value, Value, Value),
    Cast(Value),
    /// A horizontal reduction, which combines all lanes into a scalar.
    Across(ReduceOp, Value),
    /// A shuffle: lane `i` of the result is the operand's lane whose number is entry `i`.
    Permute(Value, Arc<[u8]>),
    /// Deinterleaves two vectors. With `groups`, the result is the even (or `odd`) groups of
    /// [`GROUP_LANES`] lanes of `a`, and then those of `b`. Otherwise each group of the result is
    /// the even (or `odd`) lanes of that group of `a`, and then those of `b`.
    Unzip {
        a: Value,
        b: Value,
        groups: bool,
        odd: bool,
    },
    /// Takes the value out of an accumulator, which is undefined until it is set again.
    Take(usize),
    /// Puts a value in an accumulator.
    Set(usize, Value),
    /// Stores a value at an address, under an optional mask. A stride of 0 stores the first lane.
    Store(Address, Value, Option<Value>),
    /// If `exists` holds, starts an asynchronous copy into shared memory. If `inside` does not
    /// hold, the copy writes zero instead of reading `from`.
    Copy {
        to: Address,
        from: Address,
        exists: Option<Value>,
        inside: Option<Value>,
    },
    Matrix(Box<MatrixOp>),
    WarpProduct(Box<WarpProduct>),
    /// A prefetch hint, whose address may be out of bounds.
    Prefetch(Address),
    /// Makes the kernel report a bad lookup if any lane is true.
    Fail(Value),
    /// Sets the flag that [`Stmt::Flagged`](super::Stmt::Flagged) tests, if any lane is true.
    Flag(Value),
}

/// One thread's part in a product on tensor cores, which all threads of its warp must take together.
/// It adds to four accumulators: those of two columns in its group's first row, and then in the second.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WarpProduct {
    pub kind: WarpDot,
    pub sums: [usize; 4],
    /// The thread's share of the terms in its group's two rows, and then in its group's column.
    pub fragments: [Vec<Value>; 3],
}

/// Some bits of an `i32`, as a number. If the lane is cut into several `parts`, each is replaced by
/// that field of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    pub shift: u8,
    pub bits: u8,
    pub signed: bool,
    pub parts: u8,
}

/// How a lane's value lies in a buffer of a narrow type. It is `count` consecutive elements, each
/// of which has an equal part of the lane. Loads widen them to fit, and stores drop the excess.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    pub dtype: DType,
    pub count: u8,
}

impl Packing {
    /// One element for each lane, if the type is narrow.
    pub fn of(dtype: DType) -> Option<Self> {
        dtype.is_narrow().then_some(Self { dtype: dtype.in_memory(), count: 1 })
    }

    /// The memory that one lane accesses.
    pub fn bytes(self) -> usize {
        self.dtype.bytes() * usize::from(self.count)
    }
}

/// An integer for each lane: `kernel.bases[base] + offset + spread.at(lane)`.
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
    /// Present if the buffer's type is narrow.
    pub packing: Option<Packing>,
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
            Self::Matrix(op) => op.address(),
            _ => None,
        }
    }

    /// The position that the operation uses as a number, and not in an address.
    pub fn number(&self) -> Option<&Position> {
        match self {
            Self::Index(position) => Some(position),
            Self::Matrix(op) => op.rows().map(|rows| &rows.stride),
            _ => None,
        }
    }

    /// Whether the operation writes to its first address.
    pub fn is_store(&self) -> bool {
        match self {
            Self::Matrix(op) => matches!(**op, MatrixOp::Store(..)),
            _ => matches!(self, Self::Store(..) | Self::Copy { .. }),
        }
    }

    /// Every address in the operation. Unlike [`Op::address`], this includes both ends of a copy.
    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        let ends = if let Self::Copy { to, from, .. } = self { Some([to, from]) } else { None };
        self.address().into_iter().chain(ends.into_iter().flatten())
    }

    pub fn operands(&self) -> impl Iterator<Item = Value> + use<> {
        let operands = match *self {
            Self::Const(_) | Self::Lanes(_) | Self::Index(_) | Self::Take(_) => [None; 3],
            Self::Matrix(_) | Self::WarpProduct(_) => [None; 3],
            Self::Prefetch(ref address) => [address.indirect, None, None],
            Self::Copy { exists, inside, .. } => [exists, inside, None],
            Self::Load(ref address, mask) => [address.indirect, mask, None],
            Self::Store(ref address, value, mask) => [address.indirect, Some(value), mask],
            Self::Unary(_, a) | Self::Divide(a, _) | Self::Cast(a) => [Some(a), None, None],
            Self::Across(_, a) | Self::Set(_, a) | Self::Fail(a) => [Some(a), None, None],
            Self::Permute(a, _) | Self::Flag(a) | Self::Field(a, _) => [Some(a), None, None],
            Self::Binary(_, a, b)
            | Self::Unzip { a, b, .. }
            | Self::Join(a, b, _)
            | Self::SubtractParts(a, b, _)
            | Self::Mask(a, b) => [Some(a), Some(b), None],
            Self::MulAdd(a, b, c) | Self::Select(a, b, c) | Self::Dot(_, a, b, c) => {
                [Some(a), Some(b), Some(c)]
            }
        };
        let more =
            if let Self::WarpProduct(it) = self { it.fragments.concat() } else { Vec::new() };
        operands.into_iter().flatten().chain(more)
    }

    /// The same operation on other operands.
    pub fn map_operands(&self, change: impl Fn(Value) -> Value) -> Self {
        let mut op = self.clone();
        let operands = match &mut op {
            Self::Const(_) | Self::Lanes(_) | Self::Index(_) | Self::Take(_) => [None, None, None],
            Self::Matrix(_) => [None, None, None],
            Self::WarpProduct(product) => {
                product.fragments.iter_mut().flatten().for_each(|value| *value = change(*value));
                [None, None, None]
            }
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
            | Self::Field(a, _)
            | Self::Permute(a, _) => [Some(a), None, None],
            Self::Binary(_, a, b)
            | Self::Unzip { a, b, .. }
            | Self::Join(a, b, _)
            | Self::SubtractParts(a, b, _)
            | Self::Mask(a, b) => [Some(a), Some(b), None],
            Self::MulAdd(a, b, c) | Self::Select(a, b, c) | Self::Dot(_, a, b, c) => {
                [Some(a), Some(b), Some(c)]
            }
        };
        operands.into_iter().flatten().for_each(|operand| *operand = change(*operand));
        op
    }

    /// Whether the operation has a side effect instead of a result.
    pub fn is_effect(&self) -> bool {
        use Op::*;
        self.is_store()
            || matches!(
                self,
                Set(..) | Matrix(_) | WarpProduct(_) | Prefetch(_) | Fail(_) | Flag(_)
            )
    }
}

impl Inst {
    /// Whether all lanes of the result are known to be equal. `earlier` has the same answer for
    /// each earlier instruction of the block.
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
    /// For each instruction, whether it is live: it has a side effect, or one depends on it.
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
