//! Writes scalar operations as C. They keep the interpreter's meaning where C's differs or is
//! undefined: integers wrap, NaN passes through `max`, and nothing divides by zero.

use tunesmith_ir::loops::{Address, Block, Field, Inst, Op, Packing, Value};
use tunesmith_ir::{BinaryOp, DType, Scalar, UnaryOp};

use super::Writer;
use super::helpers::HelperFunction;
use super::syntax::{literal, value_type};

fn wrapping(dtype: DType, a: &str, sign: char, b: &str) -> String {
    let bits = 8 * dtype.bytes();
    format!("(i{bits})((u{bits}){a} {sign} (u{bits}){b})")
}

fn field(value: &str, shift: u8, bits: u8, signed: bool) -> String {
    let kind = if signed { "i32" } else { "u32" };
    format!("(i32)(({kind})((u32){value} << {}) >> {})", 32 - shift - bits, 32 - bits)
}

/// Gives each of several values an equal part of 32 bits. `part` is told its lowest bit.
fn word(parts: u8, part: impl Fn(u8) -> String) -> String {
    if parts == 1 {
        return part(0);
    }
    let bits = 32 / parts;
    let placed = |low| format!("((u32)({}) & {}) << {low}", part(low), (1u32 << bits) - 1);
    format!("(i32)({})", Vec::from_iter((0..32).step_by(bits.into()).map(placed)).join(" | "))
}

impl Writer<'_> {
    /// The expression for an arithmetic instruction. `text` gives the text of each operand.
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
            Op::MulAdd(a, b, c) => self.dialect.mul_add(inst.dtype, &text(a), &text(b), &text(c)),
            Op::Divide(a, divisor) => format!("{0} / {divisor} - ({0} % {divisor} < 0)", text(a)),
            Op::Select(mask, a, b) => format!("{} ? {} : {}", text(mask), text(a), text(b)),
            Op::Field(a, Field { shift, bits, signed, parts }) => {
                word(parts, |low| field(&text(a), low + shift, bits, signed))
            }
            // The rest come from the schedule of another CPU, whose weights are packed here.
            Op::Join(low, high, bits) if dtype_of(low) == DType::F32 => {
                format!("(i32)(as_u32({}) >> {bits} | as_u32({}))", text(low), text(high))
            }
            Op::Join(low, high, bits) => {
                format!(
                    "(i32)((u32)({}) | (u32){} << {bits})",
                    field(&text(low), 0, bits, false),
                    text(high)
                )
            }
            Op::SubtractParts(a, b, parts) => word(parts, |low| {
                format!("((u32){} >> {low}) - ((u32){} >> {low})", text(a), text(b))
            }),
            Op::Mask(a, b) => format!("{} & {}", text(a), text(b)),
            Op::Dot(kind, a, b, sum) => {
                let bits = 32 / kind.terms() as u8;
                (0..32).step_by(bits.into()).fold(text(sum), |sum, low| {
                    let [x, y] = [0, 1].map(|side| {
                        let dtype = kind.operands()[side];
                        let part = field(&text([a, b][side]), low, bits, dtype.is_signed());
                        if dtype.is_float() {
                            format!("as_f32((u32)({part}) << 16)")
                        } else {
                            format!("({part})")
                        }
                    });
                    self.binary(BinaryOp::Add, inst.dtype, &sum, &format!("({x} * {y})"))
                })
            }
            Op::Cast(a) => cast(&text(a), dtype_of(a), inst.dtype),
            _ => unreachable!("{:?} does more than compute", inst.op),
        }
    }

    /// The value of an element that was loaded from the address.
    pub(super) fn widened(&self, address: &Address, element: String) -> String {
        if let Some(Packing { count: count @ 2.., .. }) = address.packing {
            return word(count, |low| format!("(&{element})[{}]", low / (32 / count)));
        }
        match address.packing.map(|packing| packing.dtype) {
            Some(DType::F16) => {
                format!("{}({element})", HelperFunction::FromF16.name(DType::F32, self.prefix))
            }
            Some(DType::Bf16) => format!("as_f32((u32){element} << 16)"),
            _ => element,
        }
    }

    /// The element to store at the address for a value.
    pub(super) fn narrowed(&self, address: &Address, value: String) -> String {
        match address.packing.map(|packing| packing.dtype) {
            Some(DType::F16) => {
                format!("{}({value})", HelperFunction::ToF16.name(DType::F32, self.prefix))
            }
            Some(DType::Bf16) => format!("as_u32({value}) >> 16"),
            _ => value,
        }
    }

    fn unary(&self, op: UnaryOp, dtype: DType, a: &str) -> String {
        let suffix = self.dialect.suffix(dtype);
        let function = match (op, dtype) {
            (UnaryOp::Not, _) => return format!("!{a}"),
            (UnaryOp::Neg, DType::F32 | DType::F64) => return format!("-{a}"),
            (UnaryOp::Neg, _) => return wrapping(dtype, "0", '-', a),
            (UnaryOp::Abs, DType::F32 | DType::F64) => "fabs",
            (UnaryOp::Abs, _) => {
                return format!("{a} < 0 ? {} : {a}", wrapping(dtype, "0", '-', a));
            }
            // `exp(-a)` would overflow while the result is still above zero.
            (UnaryOp::Sigmoid, _) => {
                let decay = format!("exp{suffix}(-fabs{suffix}({a}))");
                let [numerator, denominator] =
                    [format!("({a} < 0 ? {decay} : 1)"), format!("(1 + {decay})")];
                return self.binary(BinaryOp::Div, dtype, &numerator, &denominator);
            }
            (UnaryOp::Sqrt, DType::F32) => return self.dialect.root(a),
            (UnaryOp::Sqrt, _) => "sqrt",
            (UnaryOp::Exp, _) => "exp",
            (UnaryOp::Log, _) => "log",
            // PoCL's `tanh` stays one ULP short of 1, so large arguments are handled here.
            (UnaryOp::Tanh, _) => {
                let level = if dtype == DType::F32 { 10 } else { 20 };
                return format!(
                    "fabs{suffix}({a}) > {level} ? ({a} < 0 ? -1 : 1) : tanh{suffix}({a})"
                );
            }
            (UnaryOp::Erf, _) => "erf",
            (UnaryOp::Floor, _) => "floor",
            (UnaryOp::Round, _) => "rint",
            (UnaryOp::RoundTo(format), _) => {
                return format!(
                    "{}({a})",
                    HelperFunction::RoundTo(format).name(dtype, self.prefix)
                );
            }
            (UnaryOp::Asin | UnaryOp::Acos | UnaryOp::Log1p | UnaryOp::Expm1, _) => {
                unreachable!("lowering builds it from other operations")
            }
            (UnaryOp::Sin, _) => "sin",
            (UnaryOp::Cos, _) => "cos",
        };
        format!("{function}{suffix}({a})")
    }

    pub(super) fn binary(&self, op: BinaryOp, dtype: DType, a: &str, b: &str) -> String {
        use BinaryOp::*;
        let sign = match (op, dtype) {
            (Atan2, _) => unreachable!("lowering builds it from other operations"),
            (Add, DType::I32 | DType::I64) => return wrapping(dtype, a, '+', b),
            (Sub, DType::I32 | DType::I64) => return wrapping(dtype, a, '-', b),
            (Mul, DType::I32 | DType::I64) => return wrapping(dtype, a, '*', b),
            (Max, DType::F32 | DType::F64) => {
                return format!("{a} > {b} || {a} != {a} ? {a} : {b}");
            }
            (Min, DType::F32 | DType::F64) => {
                return format!("{a} < {b} || {a} != {a} ? {a} : {b}");
            }
            (Max, _) => return format!("{a} > {b} ? {a} : {b}"),
            (Min, _) => return format!("{a} < {b} ? {a} : {b}"),
            (Pow, _) if self.dialect.has_exact_pow() => {
                return format!("pow{}({a}, {b})", self.dialect.suffix(dtype));
            }
            (Pow, _) => {
                return format!("{}({a}, {b})", HelperFunction::Pow.name(dtype, self.prefix));
            }
            (Div, DType::F32) => return self.dialect.quotient(a, b),
            // Dividing by 0 or -1 can trap, and in both cases the result equals `a * b`.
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
            (Nibble, _) => unreachable!("lowering makes it a field"),
        };
        format!("{a} {sign} {b}")
    }
}

fn cast(a: &str, from: DType, to: DType) -> String {
    match (from, to) {
        (_, DType::Bool) => format!("{a} != 0"),
        (DType::F32 | DType::F64, DType::I32 | DType::I64) => {
            let limit = literal(Scalar::F32(2f32.powi(8 * to.bytes() as i32 - 1)));
            format!("{a} >= -{limit} && {a} < {limit} ? ({}){a} : 0", value_type(to))
        }
        _ => format!("({}){a}", value_type(to)),
    }
}
