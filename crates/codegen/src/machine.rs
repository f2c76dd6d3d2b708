//! The interface between the shared passes and an instruction set: the [`Machine`] trait, and the
//! instructions and operands that it must encode.

use tunesmith_ir::loops::Packing;
use tunesmith_ir::{DType, Dot, Isa};

/// The home location of a 64-bit scalar, such as a loop counter or a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// One of the [`Machine::SCALAR_REGISTERS`].
    Register(usize),
    /// At this offset in the stack frame.
    Frame(i32),
}

/// The right-hand side of a scalar comparison.
#[derive(Clone, Copy, Debug)]
pub enum Comparand {
    Constant(i64),
    In(Home),
}

/// A location in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// At a byte offset from the pointer in a home.
    At(Home, i64),
    Frame(i32),
    /// At a byte offset among the constants. [`Machine::constant`] returns these.
    Constant(usize),
}

impl Location {
    pub fn offset_by(self, bytes: i64) -> Self {
        match self {
            Self::At(home, offset) => Self::At(home, offset + bytes),
            Self::Frame(offset) => Self::Frame(offset + bytes as i32),
            Self::Constant(offset) => Self::Constant(offset + bytes as usize),
        }
    }
}

/// A vector that can be loaded at any time, so that it never needs to be spilled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loadable {
    Zero,
    Vector(Location),
    /// One 32-bit element, broadcast to every lane.
    Splat(Location),
    /// One 32-bit element, in the first lane only. Needs [`Machine::HAS_LANE_ACCESS`].
    First(Location),
    /// One `f64`, broadcast to every pair of lanes.
    SplatDouble(Location),
}

/// The number of a physical vector register.
pub type VectorReg = usize;

#[derive(Clone, Copy, Debug)]
pub struct Label(pub usize);

/// A lane-wise operation on two vectors. A comparison gives all ones or all zeros in each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alu {
    Add,
    Sub,
    Mul,
    Div,
    /// `Max` and `Min` give NaN if the second operand is NaN.
    Max,
    Min,
    Less,
    LessOrEqual,
    Equal,
    Unordered,
    IntAdd,
    IntSub,
    IntMul,
    IntMax,
    IntMin,
    IntGreater,
    IntEqual,
    And,
    Or,
    Xor,
    /// Subtracts each half, or each byte, of a lane separately.
    SubHalves,
    SubBytes,
    /// x86 only: adds each half of a lane separately.
    AddHalves,
    /// x86 only: multiplies the signed halves of a lane, and adds the two products.
    MulAddHalves,
    /// x86 only: multiplies unsigned bytes by signed ones, and adds pairs into saturating halves.
    MulAddBytes,
}

/// Where in memory the lanes of a narrow load or store are.
#[derive(Clone, Debug)]
pub enum NarrowLanes {
    /// All the lanes, one after another.
    Contiguous,
    /// For a load, one place for all the lanes.
    Broadcast,
    /// Each listed lane at its own byte offset.
    Listed(Vec<(usize, i64)>),
    /// The last two operands are the offsets in elements, and the mask.
    Computed,
}

#[derive(Clone, Debug)]
pub struct NarrowAccess {
    pub location: Location,
    pub packing: Packing,
    pub lanes: NarrowLanes,
    /// Whether the last operand is a mask that is the same in all lanes. Never with lane access.
    pub is_guarded: bool,
}

/// An operation on `i64` scalars, which are kept broadcast in vector registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum I64Op {
    Add,
    Sub,
    Mul,
    /// As [`Instruction::Quotient`].
    Quotient,
    Max,
    Min,
    Less,
    Equal,
    FromI32,
    FromF32,
    FromF64,
    ToI32,
    ToF32,
    ToF64,
}

/// An instruction on 64-bit lanes. Its 32-bit operands or results fill only half a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Double {
    /// Supports every float operation but `Unordered`, and of the others `IntAdd` and `IntSub`.
    Alu(Alu),
    MulAdd,
    Sqrt,
    Round,
    ShiftLeft(u8),
    ShiftRight(u8),
    /// Converts the lower half of a vector of `f32` or `i32` to `f64`.
    Widen(DType),
    /// Converts `f64` to `f32` or `i32`, in the lower half of the result.
    Narrow(DType),
    /// The operands are the offsets in elements and the mask, each in the lower half of a vector.
    Gather(Location),
}

/// The loop IR's `MatrixOp`. Rows are apart by a constant, plus the scalar in the home if there is one.
#[derive(Clone, Copy, Debug)]
pub enum Matrix {
    Configure(Location),
    Zero(u8),
    Load(u8, Location, Option<Home>, i64),
    Store(u8, Location, Option<Home>, i64),
    /// The sum's register, and those of the two factors.
    MulAdd([u8; 3], [DType; 2]),
}

/// A vector instruction without its registers. A comment starts with the operands, in order, where
/// those are not obvious.
#[derive(Clone, Debug)]
pub enum Instruction {
    Alu(Alu),
    /// `c`, `a`, `b`: adds `a * b` to `c`.
    MulAdd,
    /// `c`, `a`, `b`: like `MulAdd`, with this lane of `b` broadcast. Needs lane access.
    MulAddLane(u32),
    /// `c`, `a`, `b`: adds the dot product to `c`, on a processor that has the extension for it.
    Dot(Dot),
    /// `mask`, `no`, `yes`: takes `yes` where the mask is true, and `no` elsewhere.
    Blend,
    Sqrt,
    /// Rounds to the nearest whole number, which stays a float.
    Round,
    ToInt,
    /// `Round`, and then `ToInt`.
    RoundToInt,
    ToFloat,
    ShiftLeft(u8),
    /// A logical shift, which fills with zeros.
    ShiftRight(u8),
    ShiftRightSigned(u8),
    /// Divides by a constant, rounding down.
    IntDivide(i32),
    /// `a`, `b`: `a / b`, rounded toward zero, where `b` is neither 0 nor -1.
    Quotient,
    /// Lane `i` gets lane `i ^ distance`.
    Swap(usize),
    /// `order`, `source`: each lane gets the lane of `source` whose [number](Machine::lane_number)
    /// `order` holds for it.
    Permute,
    /// The same as the loop IR's `Op::Unzip`.
    Unzip {
        groups: bool,
        odd: bool,
    },
    /// `a`, `b`: replaces `a` by `Max` or `Min` of the two, unless it is NaN. Needs mask registers
    /// or lane access.
    UnlessNan(Alu),
    /// Concatenates the lower halves of two vectors.
    Join,
    I64(I64Op),
    Double(Double),
    /// Broadcasts a constant, plus the scalar in the home if there is one.
    Splat(Option<Home>, i64, DType),
    /// Loads at this very point, which a location whose pointer will change needs.
    Load(Loadable),
    /// Loads consecutive elements into the lanes whose bits are set, and zeroes the others. Needs
    /// mask registers or lane access.
    LoadLanes(Location, u32),
    /// `mask`: loads consecutive elements where the mask is true, and zeroes the other lanes.
    LoadMasked(Location),
    /// `offsets`, `mask`: loads from the offsets, which count elements, where the mask is true.
    Gather(Location),
    /// Like `Gather`, for a scalar `i64`, `f64` or `bool`.
    LoadScalar(Location, DType),
    /// Lanes that are not loaded get any value.
    LoadNarrow(NarrowAccess),
    /// The first operand is the value.
    StoreNarrow(NarrowAccess),
    /// `value`: stores this many of the first lanes to consecutive elements.
    Store(Location, usize),
    /// `value`: stores all lanes, past the caches if the machine can and the location is aligned.
    Stream(Location),
    /// `value`, `mask`: stores consecutive elements where the mask is true.
    StoreMasked(Location),
    /// `value`: stores each listed lane at its own byte offset from the location.
    StoreLanes(Location, Vec<(usize, i64)>),
    /// `value`, `offsets`, `mask`: the store that matches `Gather`, for this many lanes.
    Scatter(Location, DType, usize),
    Matrix(Matrix),
    Prefetch(Location),
    /// `mask`: makes the kernel report a failed lookup if any lane is true.
    Fail,
    /// `mask`: makes [`KernelArguments::flag`] non-zero if any lane is true.
    Flag,
}

impl Instruction {
    pub fn has_result(&self) -> bool {
        use Instruction::*;
        !matches!(
            self,
            Store(..)
                | Stream(_)
                | StoreNarrow(_)
                | StoreMasked(_)
                | StoreLanes(..)
                | Scatter(..)
                | Matrix(_)
                | Prefetch(_)
                | Fail
                | Flag
        )
    }

    /// Whether the result takes the register of the first operand.
    pub fn overwrites(&self) -> bool {
        use Instruction::*;
        matches!(
            self,
            MulAdd | MulAddLane(_) | Dot(_) | UnlessNan(_) | Double(self::Double::MulAdd)
        )
    }

    /// Whether the last two operands may trade places.
    pub fn commutes(&self) -> bool {
        use Alu::*;
        match self {
            Self::Alu(op) | Self::Double(Double::Alu(op)) => {
                matches!(op, Add | Mul | IntAdd | IntMul | And | Or | Xor | MulAddHalves)
            }
            Self::Dot(kind) => *kind != Dot::U8ByI8,
            _ => matches!(self, Self::MulAdd | Self::Double(Double::MulAdd)),
        }
    }
}

/// An instruction's registers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Operands {
    pub result: VectorReg,
    pub sources: [VectorReg; 3],
    /// If present, a memory operand that replaces the last source.
    pub memory: Option<Loadable>,
    /// A temporary register, for instructions for which [`Machine::needs_spare`] holds.
    pub spare: VectorReg,
}

/// The homes of a kernel's arguments, and of its flag.
pub struct KernelArguments {
    pub buffers: Home,
    pub scratch: Home,
    pub begin: Home,
    pub end: Home,
    /// The flag that `Stmt::Flagged` tests. It starts at zero and is never negative.
    pub flag: Home,
}

/// A bump allocator for the stack frame. `peak` is the size that the frame will need.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub top: i32,
    pub peak: i32,
}

impl Frame {
    /// Reserves `bytes`, a power of two, aligned to their size.
    pub fn reserve(&mut self, bytes: i32) -> i32 {
        let offset = (self.top + bytes - 1) & -bytes;
        self.top = offset + bytes;
        self.peak = self.peak.max(self.top);
        offset
    }

    pub fn scalar(&mut self) -> Home {
        Home::Frame(self.reserve(8))
    }
}

/// An instruction set, which appends encoded instructions to one object's code.
pub trait Machine {
    /// How many registers can hold loop variables and pointers, apart from the machine's
    /// temporaries.
    const SCALAR_REGISTERS: usize;
    /// Whether the machine can load a single lane, and multiply by a single lane, as NEON can.
    const HAS_LANE_ACCESS: bool = false;
    /// The frame offset at which a block may store a pointer that it has computed.
    const POINTER: i32;

    fn isa(&self) -> Isa;
    fn has_mask_registers(&self) -> bool;
    /// The 32-bit value that selects this lane in the order of a permutation.
    fn lane_number(&self, lane: u8) -> u32 {
        lane.into()
    }

    /// Whether the instruction can take its last operand straight from this memory.
    fn folds(&self, instruction: &Instruction, memory: Loadable) -> bool;
    /// Whether the instruction needs a spare register. Its result then shares none with a source.
    fn needs_spare(&self, instruction: &Instruction) -> bool;

    /// Emits a kernel's prologue. Returns its offset in the code, its arguments and its frame.
    fn enter(&mut self, flush_subnormals: bool) -> (usize, KernelArguments, Frame);
    /// Emits the epilogue, and patches the prologue with the frame's final size.
    fn leave(&mut self, frame: Frame);

    fn new_label(&mut self) -> Label;
    fn place_label(&mut self, label: Label);
    /// Pads the code so that a hot loop starts where it is fetched fastest.
    fn align(&mut self);
    fn jump(&mut self, to: Label);
    /// Jumps if the truth of `value < limit` equals `expected`.
    fn jump_if_less(&mut self, value: Home, limit: Comparand, expected: bool, to: Label);

    /// Sets `result` to the constant plus each scalar times its factor.
    fn linear_combination(&mut self, result: Home, terms: &[(Home, i64)], constant: i64);
    /// Divides by a constant. The value must not be negative, and its product with the divisor must
    /// be below 2⁶³.
    fn divide(&mut self, result: Home, value: Home, divisor: i64);
    fn product(&mut self, result: Home, a: Home, b: Home);
    /// Divides by a positive scalar, rounding down.
    fn quotient(&mut self, result: Home, value: Home, divisor: Home);
    /// Replaces `result` by the maximum of it and `other` if `greater`, and otherwise the minimum.
    fn extremum(&mut self, result: Home, other: Home, greater: bool);
    /// Reads an entry of an array of pointers, or of `i64`.
    fn load_pointer(&mut self, result: Home, array: Home, entry: usize);

    /// Adds one or more whole vectors, given lane by lane, to the constants that follow the code.
    fn constant(&mut self, lanes: &[u32]) -> Location;
    fn load(&mut self, result: VectorReg, memory: Loadable);
    fn copy(&mut self, result: VectorReg, source: VectorReg);
    fn spill(&mut self, frame_offset: i32, source: VectorReg);
    fn vector(&mut self, instruction: &Instruction, operands: Operands);
}
