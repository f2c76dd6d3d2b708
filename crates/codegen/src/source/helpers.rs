//! Helper functions that a source file defines for itself, with the same arithmetic as machine
//! code: rounding to 16 bits, which C lacks, and `pow`, whose GPU versions miss exact results.

use std::cell::RefCell;

use tunesmith_ir::loops::{Inst, LoweredFunc, Op, for_each_block};
use tunesmith_ir::{BinaryOp, DType, HalfFloat, Scalar, UnaryOp};

use super::dialect::Dialect;
use super::syntax::{literal, value_type};
use crate::machine::Alu;
use crate::math::{Arithmetic, Real, RealOp};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HelperFunction {
    Pow,
    RoundTo(HalfFloat),
    /// These two convert between the bits of an `f16` and a float that has the same value.
    FromF16,
    ToF16,
}

const FROM_F16: &str = "(u32 h) {
  const u32 m = (h & 0x7fff) << 13;
  const float x = m >= 0x0f800000 ? as_f32(m | 0x7f800000)
    : m >= 0x00800000 ? as_f32(m + 0x38000000) : (h & 0x3ff) / 16777216.0f;
  return as_f32(as_u32(x) | (h & 0x8000) << 16);
}
";
const TO_F16: &str = "(float x) {
  const u32 m = as_u32(x) & 0x7fffffff;
  const u32 h = m > 0x7f800000 ? 0x7e00 : m == 0x7f800000 ? 0x7c00
    : m >= 0x38800000 ? (m - 0x38000000) >> 13 : (u32)(as_f32(m) * 16777216.0f);
  return h | (as_u32(x) >> 16 & 0x8000);
}
";

impl HelperFunction {
    pub(super) fn of(inst: &Inst, dialect: &dyn Dialect) -> Option<Self> {
        let packing = inst.op.address().and_then(|address| address.packing);
        let is_f16 = packing.is_some_and(|packing| packing.dtype == DType::F16);
        match inst.op {
            Op::Load(..) if is_f16 => Some(Self::FromF16),
            Op::Store(..) if is_f16 => Some(Self::ToF16),
            Op::Binary(BinaryOp::Pow, ..) if !dialect.has_exact_pow() => Some(Self::Pow),
            Op::Unary(UnaryOp::RoundTo(format), _) => Some(Self::RoundTo(format)),
            _ => None,
        }
    }

    /// The function's name. The prefix keeps it distinct when one file has several lowered
    /// functions.
    pub fn name(self, dtype: DType, prefix: &str) -> String {
        match self {
            Self::Pow => format!("{prefix}_pow_{dtype}"),
            Self::FromF16 => format!("{prefix}_from_f16"),
            Self::ToF16 => format!("{prefix}_to_f16"),
            Self::RoundTo(format) => {
                format!("{prefix}_{}_{dtype}", UnaryOp::RoundTo(format).symbol())
            }
        }
    }

    fn definition(self, dtype: DType, dialect: &dyn Dialect, prefix: &str) -> String {
        let names = RefCell::new(vec!["x".into(), "y".into()]);
        let (body, kind) =
            (HelperBody { dialect, names, lines: RefCell::default() }, value_type(dtype));
        let [x, y] = [0, 1].map(|value| Real::new(&body, dtype, value));
        let (qualifier, name) = (dialect.function_qualifier(), self.name(dtype, prefix));
        let (parameters, result) = match self {
            Self::FromF16 => return format!("{qualifier} float {name}{FROM_F16}"),
            Self::ToF16 => return format!("{qualifier} u32 {name}{TO_F16}"),
            Self::Pow => (format!("{kind} x, {kind} y"), x.pow(y).value),
            Self::RoundTo(format) => (format!("{kind} x"), x.round_to(format).value),
        };
        let (lines, result) = (body.lines.take(), &body.names.borrow()[result]);
        format!("{qualifier} {kind} {name}({parameters}) {{\n{lines}  return {result};\n}}\n")
    }
}

/// The definitions of the helper functions that a lowered function calls.
pub(super) fn definitions(
    lowered: &LoweredFunc,
    dialect: &dyn Dialect,
    prefix: &str,
) -> Vec<String> {
    let mut called = Vec::new();
    for kernel in &lowered.kernels {
        for_each_block(&kernel.body, &mut |block| {
            for inst in &block.insts {
                let call = HelperFunction::of(inst, dialect).map(|function| (function, inst.dtype));
                called.extend(call.filter(|call| !called.contains(call)));
            }
        });
    }
    called.iter().map(|&(function, dtype)| function.definition(dtype, dialect, prefix)).collect()
}

/// A helper's body. Each operation is a statement of its own, so that OpenCL fuses none.
struct HelperBody<'a> {
    dialect: &'a dyn Dialect,
    names: RefCell<Vec<String>>,
    lines: RefCell<String>,
}

impl HelperBody<'_> {
    fn name(&self, text: String) -> usize {
        self.names.borrow_mut().push(text);
        self.names.borrow().len() - 1
    }
}

impl Arithmetic for HelperBody<'_> {
    fn constant(&self, value: Scalar) -> usize {
        self.name(literal(value))
    }

    fn apply(&self, dtype: DType, operation: RealOp, operands: &[usize]) -> usize {
        let name = |at: usize| operands.get(at).map(|&value| self.names.borrow()[value].clone());
        let [a, b, c] = [0, 1, 2].map(|at| name(at).unwrap_or_default());
        let (width, suffix) = (8 * dtype.bytes(), self.dialect.suffix(dtype));
        let bits = |sign| format!("as_{dtype}(as_u{width}({a}) {sign} as_u{width}({b}))");
        let mask = |sign| format!("as_{dtype}({a} {sign} {b} ? ~(u{width})0 : (u{width})0)");
        let text = match operation {
            RealOp::Alu(Alu::Add) => format!("{a} + {b}"),
            RealOp::Alu(Alu::Sub) => format!("{a} - {b}"),
            RealOp::Alu(Alu::Mul) => self.dialect.unfused_product(dtype, &a, &b),
            RealOp::Alu(Alu::Div) => format!("{a} / {b}"),
            RealOp::Alu(Alu::Max) => format!("{a} > {b} ? {a} : {b}"),
            RealOp::Alu(Alu::Min) => format!("{a} < {b} ? {a} : {b}"),
            RealOp::Alu(Alu::Less) => mask("<"),
            RealOp::Alu(Alu::Equal) => mask("=="),
            RealOp::Alu(Alu::IntAdd) => bits('+'),
            RealOp::Alu(Alu::IntSub) => bits('-'),
            RealOp::Alu(Alu::And) => bits('&'),
            RealOp::Alu(Alu::Or) => bits('|'),
            RealOp::Alu(Alu::Xor) => bits('^'),
            RealOp::Alu(op) => unreachable!("no function uses {op:?}"),
            RealOp::MulAdd => format!("fma{suffix}({b}, {c}, {a})"),
            RealOp::Blend => format!("as_u{width}({a}) ? {c} : {b}"),
            RealOp::Sqrt => format!("sqrt{suffix}({a})"),
            RealOp::Round => format!("rint{suffix}({a})"),
            RealOp::ShiftLeft(count) => format!("as_{dtype}(as_u{width}({a}) << {count})"),
            RealOp::ShiftRight(count) => format!("as_{dtype}(as_u{width}({a}) >> {count})"),
        };
        let name = format!("t{}", self.names.borrow().len());
        *self.lines.borrow_mut() += &format!("  const {} {name} = {text};\n", value_type(dtype));
        self.name(name)
    }
}
