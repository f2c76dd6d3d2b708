//! Functions that a file defines for itself, from the same arithmetic as machine code has: rounding
//! to 16 bits, which C lacks, and `pow`, which on a GPU misses results that are exact.

use std::cell::RefCell;

use tunesmith_ir::loops::{Inst, LoweredFunc, Op, for_each_block};
use tunesmith_ir::{BinaryOp, DType, HalfFloat, Scalar, UnaryOp};

use super::dialect::Dialect;
use super::syntax::{literal, value_type};
use crate::machine::Alu;
use crate::math::{Arithmetic, Operation, Real};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Function {
    Pow,
    RoundTo(HalfFloat),
}

impl Function {
    pub(super) fn of(inst: &Inst, dialect: &dyn Dialect) -> Option<Self> {
        match inst.op {
            Op::Binary(BinaryOp::Pow, ..) if !dialect.has_exact_pow() => Some(Self::Pow),
            Op::Unary(UnaryOp::RoundTo(format), _) => Some(Self::RoundTo(format)),
            _ => None,
        }
    }

    /// The prefix keeps it apart from that of another lowered function in the same file.
    pub fn name(self, dtype: DType, prefix: &str) -> String {
        match self {
            Self::Pow => format!("{prefix}_pow_{dtype}"),
            Self::RoundTo(format) => {
                format!("{prefix}_{}_{dtype}", UnaryOp::RoundTo(format).symbol())
            }
        }
    }

    fn definition(self, dtype: DType, dialect: &dyn Dialect, prefix: &str) -> String {
        let names = RefCell::new(vec!["x".into(), "y".into()]);
        let (body, kind) = (Body { dialect, names, lines: RefCell::default() }, value_type(dtype));
        let [x, y] = [0, 1].map(|value| Real::new(&body, dtype, value));
        let (parameters, result) = match self {
            Self::Pow => (format!("{kind} x, {kind} y"), x.pow(y).value),
            Self::RoundTo(format) => (format!("{kind} x"), x.round_to(format).value),
        };
        let (name, lines) = (self.name(dtype, prefix), body.lines.take());
        let (qualifier, result) = (dialect.function_qualifier(), &body.names.borrow()[result]);
        format!("{qualifier} {kind} {name}({parameters}) {{\n{lines}  return {result};\n}}\n")
    }
}

/// Those of the functions that a lowered function calls.
pub(super) fn definitions(
    lowered: &LoweredFunc,
    dialect: &dyn Dialect,
    prefix: &str,
) -> Vec<String> {
    let mut called = Vec::new();
    for kernel in &lowered.kernels {
        for_each_block(&kernel.body, &mut |block| {
            for inst in &block.insts {
                let call = Function::of(inst, dialect).map(|function| (function, inst.dtype));
                called.extend(call.filter(|call| !called.contains(call)));
            }
        });
    }
    called.iter().map(|&(function, dtype)| function.definition(dtype, dialect, prefix)).collect()
}

/// A statement for each operation, so that OpenCL fuses none.
struct Body<'a> {
    dialect: &'a dyn Dialect,
    names: RefCell<Vec<String>>,
    lines: RefCell<String>,
}

impl Body<'_> {
    fn name(&self, text: String) -> usize {
        self.names.borrow_mut().push(text);
        self.names.borrow().len() - 1
    }
}

impl Arithmetic for Body<'_> {
    fn constant(&self, value: Scalar) -> usize {
        self.name(literal(value))
    }

    fn apply(&self, dtype: DType, operation: Operation, operands: &[usize]) -> usize {
        let name = |at: usize| operands.get(at).map(|&own| self.names.borrow()[own].clone());
        let [a, b, c] = [0, 1, 2].map(|at| name(at).unwrap_or_default());
        let (width, suffix) = (8 * dtype.bytes(), self.dialect.suffix(dtype));
        let bits = |sign| format!("as_{dtype}(as_u{width}({a}) {sign} as_u{width}({b}))");
        let mask = |sign| format!("as_{dtype}({a} {sign} {b} ? ~(u{width})0 : (u{width})0)");
        let text = match operation {
            Operation::Alu(Alu::Add) => format!("{a} + {b}"),
            Operation::Alu(Alu::Sub) => format!("{a} - {b}"),
            Operation::Alu(Alu::Mul) => self.dialect.unfused_product(dtype, &a, &b),
            Operation::Alu(Alu::Div) => format!("{a} / {b}"),
            Operation::Alu(Alu::Max) => format!("{a} > {b} ? {a} : {b}"),
            Operation::Alu(Alu::Min) => format!("{a} < {b} ? {a} : {b}"),
            Operation::Alu(Alu::Less) => mask("<"),
            Operation::Alu(Alu::Equal) => mask("=="),
            Operation::Alu(Alu::IntAdd) => bits('+'),
            Operation::Alu(Alu::IntSub) => bits('-'),
            Operation::Alu(Alu::And) => bits('&'),
            Operation::Alu(Alu::Or) => bits('|'),
            Operation::Alu(Alu::Xor) => bits('^'),
            Operation::Alu(op) => unreachable!("no function uses {op:?}"),
            Operation::MulAdd => format!("fma{suffix}({b}, {c}, {a})"),
            Operation::Blend => format!("as_u{width}({a}) ? {c} : {b}"),
            Operation::Sqrt => format!("sqrt{suffix}({a})"),
            Operation::Round => format!("rint{suffix}({a})"),
            Operation::ShiftLeft(count) => format!("as_{dtype}(as_u{width}({a}) << {count})"),
            Operation::ShiftRight(count) => format!("as_{dtype}(as_u{width}({a}) >> {count})"),
        };
        let name = format!("t{}", self.names.borrow().len());
        *self.lines.borrow_mut() += &format!("  const {} {name} = {text};\n", value_type(dtype));
        self.name(name)
    }
}
