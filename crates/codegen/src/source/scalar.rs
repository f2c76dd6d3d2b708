//! Operations on single values as C, with the interpreter's meaning where C has another or none:
//! integers wrap, NaN passes through `max`, and nothing divides by zero.

use tunesmith_ir::loops::{Block, Inst, Op, Value};
use tunesmith_ir::{BinaryOp, DType, Scalar, UnaryOp};

use super::{Writer, value_type};

pub fn literal(value: Scalar) -> String {
    match value {
        Scalar::F32(value) if value.is_finite() => format!("({value:e}f)"),
        Scalar::F32(value) => format!("from_bits({:#x}u)", value.to_bits()),
        Scalar::F64(_) => unreachable!("lowering refuses it"),
        Scalar::I32(i32::MIN) => format!("({} - 1)", i32::MIN + 1),
        Scalar::I32(value) => format!("({value})"),
        Scalar::I64(i64::MIN) => format!("((i64){} - 1)", i64::MIN + 1),
        Scalar::I64(value) => format!("((i64){value})"),
        Scalar::Bool(value) => u8::from(value).to_string(),
    }
}

fn wrapping(dtype: DType, a: &str, sign: char, b: &str) -> String {
    let bits = 8 * dtype.bytes();
    format!("(i{bits})((u{bits}){a} {sign} (u{bits}){b})")
}

impl Writer<'_> {
    /// An instruction that only computes, given the text of its operands.
    pub(super) fn arithmetic(
        &self,
        block: &Block,
        inst: &Inst,
        text: &dyn Fn(Value) -> String,
    ) -> String {
        let dtype_of = |value: Value| block.insts[value.0].dtype;
        match inst.op {
            Op::Const(value) => literal(value),
            Op::Unary(op, a) => self.unary(op, inst.dtype, &text(a)),
            Op::Binary(op, a, b) => self.binary(op, dtype_of(a), &text(a), &text(b)),
            Op::MulAdd(a, b, c) => self.dialect.mul_add(&text(a), &text(b), &text(c)),
            Op::Divide(a, divisor) => format!("{0} / {divisor} - ({0} % {divisor} < 0)", text(a)),
            Op::Select(mask, a, b) => format!("{} ? {} : {}", text(mask), text(a), text(b)),
            Op::Cast(a) => cast(&text(a), dtype_of(a), inst.dtype),
            _ => unreachable!("{:?} does more than compute", inst.op),
        }
    }

    fn unary(&self, op: UnaryOp, dtype: DType, a: &str) -> String {
        let suffix = self.dialect.float_suffix();
        let function = match (op, dtype) {
            (UnaryOp::Not, _) => return format!("!{a}"),
            (UnaryOp::Neg, DType::F32) => return format!("-{a}"),
            (UnaryOp::Neg, _) => return wrapping(dtype, "0", '-', a),
            (UnaryOp::Abs, DType::F32) => "fabs",
            (UnaryOp::Abs, _) => {
                return format!("{a} < 0 ? {} : {a}", wrapping(dtype, "0", '-', a));
            }
            (UnaryOp::Sigmoid, _) => return format!("1.0f / (1.0f + exp{suffix}(-{a}))"),
            (UnaryOp::Sqrt, _) => "sqrt",
            (UnaryOp::Exp, _) => "exp",
            (UnaryOp::Log, _) => "log",
            (UnaryOp::Tanh, _) => "tanh",
            (UnaryOp::Erf, _) => "erf",
            (UnaryOp::Floor, _) => "floor",
            (UnaryOp::Round, _) => "rint",
            (UnaryOp::RoundTo(_), _) => unreachable!("lowering refuses it"),
            (UnaryOp::Sin, _) => "sin",
            (UnaryOp::Cos, _) => "cos",
        };
        format!("{function}{suffix}({a})")
    }

    pub(super) fn binary(&self, op: BinaryOp, dtype: DType, a: &str, b: &str) -> String {
        use BinaryOp::*;
        let sign = match (op, dtype) {
            (Add, DType::I32 | DType::I64) => return wrapping(dtype, a, '+', b),
            (Sub, DType::I32 | DType::I64) => return wrapping(dtype, a, '-', b),
            (Mul, DType::I32 | DType::I64) => return wrapping(dtype, a, '*', b),
            (Max, DType::F32) => return format!("{a} > {b} || {a} != {a} ? {a} : {b}"),
            (Min, DType::F32) => return format!("{a} < {b} || {a} != {a} ? {a} : {b}"),
            (Max, _) => return format!("{a} > {b} ? {a} : {b}"),
            (Min, _) => return format!("{a} < {b} ? {a} : {b}"),
            (Pow, _) => return format!("pow{}({a}, {b})", self.dialect.float_suffix()),
            // Dividing by 0 or -1 can trap, and there the answer is the product.
            (Quotient, _) => {
                return format!(
                    "{b} == 0 || {b} == -1 ? {} : {a} / {b}",
                    wrapping(dtype, a, '*', b)
                );
            }
            (Add, _) => "+",
            (Sub, _) => "-",
            (Mul, _) => "*",
            (Div, _) => "/",
            (Lt, _) => "<",
            (Le, _) => "<=",
            (Eq, _) => "==",
            (Ne, _) => "!=",
            (And, _) => "&",
            (Or, _) => "|",
        };
        format!("{a} {sign} {b}")
    }
}

fn cast(a: &str, from: DType, to: DType) -> String {
    match (from, to) {
        (_, DType::Bool) => format!("{a} != 0"),
        (DType::F32, DType::I32 | DType::I64) => {
            let limit = literal(Scalar::F32(2f32.powi(8 * to.bytes() as i32 - 1)));
            format!("{a} >= -{limit} && {a} < {limit} ? ({}){a} : 0", value_type(to))
        }
        _ => format!("({}){a}", value_type(to)),
    }
}
