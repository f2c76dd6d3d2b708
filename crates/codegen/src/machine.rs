//! What an instruction set must provide.

use tunesmith_ir::{DType, Isa};

/// Where a 64-bit scalar lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// One of the [`Machine::SCALAR_REGISTERS`].
    Register(usize),
    /// At this offset in the stack frame.
    Frame(i32),
}

/// A scalar to compare with.
#[derive(Clone, Copy, Debug)]
pub enum Limit {
    Constant(i64),
    In(Home),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// So many bytes from a pointer.
    At(Home, i64),
    Frame(i32),
    /// What [`Machine::constant`] returned.
    Constant(usize),
}

impl Place {
    /// So many bytes further on.
    pub fn beyond(self, bytes: i64) -> Self {
        match self {
            Self::At(home, offset) => Self::At(home, offset + bytes),
            Self::Frame(offset) => Self::Frame(offset + bytes as i32),
            Self::Constant(offset) => Self::Constant(offset + bytes as usize),
        }
    }
}

/// A vector that a single instruction can fetch at any time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Zero,
    Vector(Place),
    /// One 32-bit element, in every lane.
    Splat(Place),
    /// The same in the first lane only. Needs lane access.
    First(Place),
    /// One `f64`, in every pair of lanes.
    SplatDouble(Place),
}

/// The number of a vector register.
pub type Vreg = usize;

#[derive(Clone, Copy, Debug)]
pub struct Label(pub usize);

/// Two operands, lane by lane. A comparison gives all ones or all zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alu {
    Add,
    Sub,
    Mul,
    Div,
    /// NaN if the second operand is; so is `Min`.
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
}

/// Operations on `i64` scalars.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wide {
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

/// Instructions on lanes of 64 bits. The 32-bit lanes that go with those fill half a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Double {
    /// For floats any but `Unordered`, and for integers only `IntAdd` and `IntSub`.
    Alu(Alu),
    MulAdd,
    Sqrt,
    Round,
    ShiftLeft(u8),
    ShiftRight(u8),
    /// From the lower half of a vector of `f32` or `i32`.
    Widen(DType),
    /// The reverse.
    Narrow(DType),
    /// The offsets in elements and the mask, each in the lower half of a vector.
    Gather(Place),
}

/// A vector instruction without its registers. Comments list the operands.
#[derive(Clone, Debug)]
pub enum Instruction {
    Alu(Alu),
    /// `c`, `a`, `b`: adds `a * b` to `c`.
    MulAdd,
    /// The same with one lane of `b` in all lanes. Needs lane access.
    MulAddLane(u32),
    /// The mask, the value where it is false, and the value where it is true.
    Blend,
    Sqrt,
    /// To the nearest whole number, as a float.
    Round,
    ToInt,
    ToFloat,
    ShiftLeft(u8),
    /// Fills with zeros.
    ShiftRight(u8),
    /// Rounds down.
    IntDivide(i32),
    /// `a`, `b`: `a / b`, rounded toward zero, where `b` is neither 0 nor -1.
    Quotient,
    /// Lane `i` gets lane `i ^ distance`.
    Swap(usize),
    /// The [number](Machine::lane_number) of the lane that each lane gets, and the vector that they come from.
    Permute,
    /// As the loop IR's operation of this name.
    Unzip {
        groups: bool,
        odd: bool,
    },
    /// `a`, `b`: replaces `a` by `Max` or `Min` of the two, unless it is NaN. Needs mask registers
    /// or lane access.
    UnlessNan(Alu),
    /// The lower halves of two vectors, side by side.
    Join,
    Wide(Wide),
    Double(Double),
    /// A scalar, if any, plus a constant, in every lane.
    Splat(Option<Home>, i64, DType),
    /// Consecutive elements in the lanes whose bits are set, and zero in the others. Needs mask
    /// registers or lane access.
    LoadLanes(Place, u32),
    /// The mask.
    LoadMasked(Place),
    /// The offsets in elements, and the mask.
    Gather(Place),
    /// As `Gather`, for a scalar `i64`, `f64` or `bool`.
    LoadScalar(Place, DType),
    /// The value, whose first so many lanes go to consecutive elements.
    Store(Place, usize),
    /// The value and the mask.
    StoreMasked(Place),
    /// The value, of which each listed lane goes so many bytes from the place.
    StoreLanes(Place, Vec<(usize, i64)>),
    /// The value, the offsets in elements, and the mask, for the first so many elements.
    Scatter(Place, DType, usize),
    Prefetch(Place),
    /// The lanes that failed.
    Fail,
    /// A mask. Makes [`Arguments::flag`] non-zero if any of its lanes is true.
    Flag,
}

impl Instruction {
    pub fn has_result(&self) -> bool {
        use Instruction::*;
        !matches!(
            self,
            Store(..) | StoreMasked(_) | StoreLanes(..) | Scatter(..) | Prefetch(_) | Fail | Flag
        )
    }

    /// Whether the result takes the register of the first operand.
    pub fn overwrites(&self) -> bool {
        use Instruction::*;
        matches!(self, MulAdd | MulAddLane(_) | UnlessNan(_) | Double(self::Double::MulAdd))
    }

    /// Whether the last two operands may trade places.
    pub fn commutes(&self) -> bool {
        use Alu::*;
        match self {
            Self::Alu(op) | Self::Double(Double::Alu(op)) => {
                matches!(op, Add | Mul | IntAdd | IntMul | And | Or | Xor)
            }
            _ => matches!(self, Self::MulAdd | Self::Double(Double::MulAdd)),
        }
    }
}

/// An instruction's registers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Operands {
    pub result: Vreg,
    pub sources: [Vreg; 3],
    /// Stands in for the last source.
    pub memory: Option<Memory>,
    pub spare: Vreg,
}

/// Where a kernel finds what it was called with.
pub struct Arguments {
    pub buffers: Home,
    pub scratch: Home,
    pub begin: Home,
    pub end: Home,
    /// Zero at first, and never negative.
    pub flag: Home,
}

/// The stack frame, handed out from the bottom.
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

pub trait Machine {
    /// The registers for loop variables and pointers, besides any that the machine uses itself.
    const SCALAR_REGISTERS: usize;
    /// Whether single lanes can be loaded and multiplied by.
    const HAS_LANE_ACCESS: bool = false;
    /// Where in the frame a block may leave a pointer that it has worked out.
    const POINTER: i32;

    fn isa(&self) -> Isa;
    fn has_mask_registers(&self) -> bool;
    /// How a permutation names a lane.
    fn lane_number(&self, lane: u8) -> u32 {
        lane.into()
    }

    /// Whether the instruction can take its last operand straight from this memory.
    fn folds(&self, instruction: &Instruction, memory: Memory) -> bool;
    /// Whether the instruction needs a spare register. Its result then shares none with a source.
    fn needs_spare(&self, instruction: &Instruction) -> bool;

    /// Starts a kernel, and returns its position in the code.
    fn enter(&mut self, flush_subnormals: bool) -> (usize, Arguments, Frame);
    fn leave(&mut self, frame: Frame);

    fn new_label(&mut self) -> Label;
    fn place_label(&mut self, label: Label);
    /// Pads the code so that a hot loop starts where it is fetched fastest.
    fn align(&mut self);
    fn jump(&mut self, to: Label);
    /// Jumps if `value < limit` is `expected`.
    fn jump_if_less(&mut self, value: Home, limit: Limit, expected: bool, to: Label);

    /// Sets `result` to the constant plus each scalar times its factor.
    fn combine(&mut self, result: Home, terms: &[(Home, i64)], constant: i64);
    /// For a value that is not negative, and whose product with the divisor is below 2⁶³.
    fn divide(&mut self, result: Home, value: Home, divisor: i64);
    /// Replaces `result` by the greater, or else the lesser, of it and `other`.
    fn extremum(&mut self, result: Home, other: Home, greater: bool);
    /// Reads an entry of an array of pointers.
    fn load_pointer(&mut self, result: Home, array: Home, entry: usize);

    /// Adds one or more whole vectors, given lane by lane, to the constants that follow the code.
    fn constant(&mut self, lanes: &[u32]) -> Place;
    fn load(&mut self, result: Vreg, memory: Memory);
    fn copy(&mut self, result: Vreg, source: Vreg);
    fn spill(&mut self, frame_offset: i32, source: Vreg);
    fn vector(&mut self, instruction: &Instruction, operands: Operands);
}
