//! Writes a block of vector instructions, in the vector types that GCC and Clang share. An
//! operation that those types lack is written as a loop over lanes. A vector of bools has all ones
//! or all zeros in each lane.

use tunesmith_ir::loops::{Address, Block, GROUP_LANES, Inst, Op, Packing, Spread, Value};
use tunesmith_ir::{BinaryOp, DType, UnaryOp};

use super::Writer;
use super::syntax::value_type;

pub fn vector_type(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "f32v",
        DType::F64 => "f64v",
        _ => "i32v",
    }
}

struct Values<'a> {
    block: &'a Block,
    is_scalar: Vec<bool>,
}

impl Values<'_> {
    fn dtype(&self, value: Value) -> DType {
        self.block.insts[value.0].dtype
    }

    fn lane(&self, value: Value, lane: impl std::fmt::Display) -> String {
        match (self.is_scalar[value.0], self.dtype(value)) {
            (true, _) => value.to_string(),
            (_, DType::Bool) => format!("({value}[{lane}] != 0)"),
            _ => format!("{value}[{lane}]"),
        }
    }

    fn whole(&self, value: Value) -> String {
        match (self.is_scalar[value.0], self.dtype(value)) {
            (false, _) => value.to_string(),
            (_, DType::Bool) => format!("ALL(i32v, -{value})"),
            (_, dtype) => format!("ALL({}, {value})", vector_type(dtype)),
        }
    }
}

impl Writer<'_> {
    pub(super) fn vector_block(&mut self, block: &Block, live: &[bool]) {
        let mut values = Values { block, is_scalar: Vec::new() };
        for (at, inst) in block.insts.iter().enumerate() {
            values.is_scalar.push(inst.is_scalar(&values.is_scalar));
            let line = match &inst.op {
                _ if !live[at] => continue,
                op if op.is_effect() => self.effect(&values, op),
                _ if values.is_scalar[at] => {
                    format!(
                        "const {} v{at} = {};",
                        value_type(inst.dtype),
                        self.one_lane(&values, inst, "0")
                    )
                }
                _ => match (vector_type(inst.dtype), self.all_lanes(&values, inst)) {
                    (kind, Some(vector)) => format!("const {kind} v{at} = {vector};"),
                    (kind, None) => {
                        let sign = if inst.dtype == DType::Bool { "-" } else { "" };
                        format!(
                            "{kind} v{at} = {{0}}; EACH_LANE v{at}[l] = {sign}({});",
                            self.one_lane(&values, inst, "l")
                        )
                    }
                },
            };
            self.line(line);
        }
    }

    fn listed(&self, dtype: DType, lane: impl Fn(usize) -> String) -> String {
        self.dialect
            .vector(vector_type(dtype), &(0..self.kernel.lanes).map(lane).collect::<Vec<_>>())
    }

    /// The element that one lane accesses. `lane` is a number, or the variable of a loop over
    /// lanes.
    fn element(
        &self,
        values: &Values,
        Address { buffer, position, indirect, .. }: &Address,
        lane: &str,
    ) -> String {
        let at = match (lane.parse(), &position.spread) {
            (Ok(lane), spread) => self.position(position, spread.at(lane)),
            (_, Spread::Stride(stride)) => {
                format!("{} + (i64){stride} * l", self.position(position, 0))
            }
            (_, Spread::Listed(offsets)) => {
                let offsets: Vec<_> = offsets.iter().map(i64::to_string).collect();
                format!("{} + AT_LANE({})", self.position(position, 0), offsets.join(", "))
            }
        };
        let indirect =
            indirect.map_or(String::new(), |value| format!(" + {}", values.lane(value, lane)));
        format!("{}[{at}{indirect}]", self.buffers[*buffer])
    }

    fn one_lane(&self, values: &Values, inst: &Inst, lane: &str) -> String {
        match &inst.op {
            Op::Index(position) => self.position(position, 0),
            Op::Take(number) => format!("a{number}"),
            Op::Load(address, None) => self.widened(address, self.element(values, address, lane)),
            // Without `volatile`, GCC 12 turns a loop of these into a load of the whole vector.
            Op::Load(address, Some(mask)) => {
                let (mask, element) =
                    (values.lane(*mask, lane), self.element(values, address, lane));
                format!("{mask} ? {} : 0", self.widened(address, volatile(&element)))
            }
            Op::Permute(a, _) => a.to_string(),
            &Op::Across(op, a) => {
                let lanes = self.kernel.lanes;
                let step = self.binary(op.combiner(), inst.dtype, "s", &values.lane(a, "l"));
                let (kind, first) = (value_type(inst.dtype), values.lane(a, 0));
                format!(
                    "({{ {kind} s = {first}; for (int l = 1; l < {lanes}; l++) s = {step}; s; }})"
                )
            }
            _ => self.arithmetic(values.block, inst, &|value| values.lane(value, lane)),
        }
    }

    /// The instruction as one vector expression, or `None` if it must be written lane by lane.
    fn all_lanes(&self, values: &Values, &Inst { ref op, dtype }: &Inst) -> Option<String> {
        let (kind, whole) = (vector_type(dtype), |value| values.whole(value));
        Some(match *op {
            Op::Lanes(bits) => {
                self.listed(dtype, |lane| (-((bits >> lane) as i32 & 1)).to_string())
            }
            Op::Index(ref position) => self.listed(dtype, |lane| {
                format!("(i32)({})", self.position(position, position.spread.at(lane)))
            }),
            Op::Take(number) => format!("a{number}"),
            Op::Load(ref address, None) if is_contiguous(address) => {
                format!("*(const {kind}_anywhere *)&{}", self.element(values, address, "0"))
            }
            Op::Load(ref address, Some(mask))
                if is_contiguous(address) && values.is_scalar[mask.0] =>
            {
                // GCC refuses a choice between vectors of which only one may alias.
                format!(
                    "{mask} ? *(const {kind}_anywhere *)&{} : ({kind}_anywhere){{0}}",
                    self.element(values, address, "0")
                )
            }
            Op::Unary(UnaryOp::Neg, a) if dtype.is_float() => format!("-{a}"),
            Op::Unary(UnaryOp::Not, a) => format!("~{a}"),
            Op::Binary(op @ (BinaryOp::Max | BinaryOp::Min), a, b) if dtype.is_float() => {
                let (a, b, sign) =
                    (whole(a), whole(b), if op == BinaryOp::Max { '>' } else { '<' });
                format!("PICK({kind}, ({a} {sign} {b}) | ({a} != {a}), {a}, {b})")
            }
            Op::Binary(op, a, b) if has_operator(op, values.dtype(a)) => {
                let vector = self.binary(op, values.dtype(a), &whole(a), &whole(b));
                let is_wide_mask = op.is_comparison() && values.dtype(a) == DType::F64;
                if is_wide_mask { format!("CONVERT({vector}, i32v)") } else { vector }
            }
            Op::MulAdd(a, b, c) => self.dialect.mul_add(dtype, &whole(a), &whole(b), &whole(c)),
            Op::Select(mask, a, b) if dtype == DType::F64 => {
                format!("PICK({kind}, CONVERT({}, i64v), {}, {})", whole(mask), whole(a), whole(b))
            }
            Op::Select(mask, a, b) => {
                format!("PICK({kind}, {}, {}, {})", whole(mask), whole(a), whole(b))
            }
            Op::Permute(a, ref order) => self.listed(dtype, |lane| values.lane(a, order[lane])),
            Op::Unzip { a, b, groups, odd } => self.listed(dtype, |lane| {
                let (span, unit) =
                    if groups { (self.kernel.lanes, GROUP_LANES) } else { (GROUP_LANES, 1) };
                let (within, units) = (lane % span, span / unit);
                let taken = 2 * (within / unit) + usize::from(odd);
                let from = lane - within + taken % units * unit + within % unit;
                values.lane(if taken < units { a } else { b }, from)
            }),
            _ => return None,
        })
    }

    fn effect(&self, values: &Values, op: &Op) -> String {
        let when = |mask: Option<Value>, lane| {
            mask.map_or(String::new(), |mask| format!("if ({}) ", values.lane(mask, lane)))
        };
        match *op {
            Op::Set(number, value) if values.dtype(value) == DType::I64 => {
                format!("a{number} = {value};")
            }
            Op::Set(number, value) => format!("a{number} = {};", values.whole(value)),
            Op::Store(ref address, value, None) if is_contiguous(address) => {
                let (kind, first) =
                    (vector_type(values.dtype(value)), self.element(values, address, "0"));
                format!("*({kind}_anywhere *)&{first} = {};", values.whole(value))
            }
            Op::Store(ref address, value, mask) => {
                let is_spread = address.position.spread != Spread::NONE
                    || address.indirect.is_some_and(|offsets| !values.is_scalar[offsets.0]);
                let (each, lane) = if is_spread { ("EACH_LANE ", "l") } else { ("", "0") };
                let element = self.element(values, address, lane);
                // GCC 12 may merge masked stores into one instruction that faults in other lanes.
                let element = if mask.is_some() { volatile(&element) } else { element };
                if let Some(Packing { count: count @ 2.., .. }) = address.packing {
                    let (value, bits) = (values.lane(value, lane), 32 / count);
                    let parts = (0..count)
                        .map(|at| format!("(&{element})[{at}] = {value} >> {}", at * bits));
                    return format!(
                        "{each}{}{};",
                        when(mask, lane),
                        Vec::from_iter(parts).join(", ")
                    );
                }
                let value = self.narrowed(address, values.lane(value, lane));
                format!("{each}{}{element} = {value};", when(mask, lane))
            }
            Op::Matrix(ref op) => super::matrix::statement(
                op,
                |address| self.element(values, address, "0"),
                |position| self.position(position, 0),
            ),
            Op::Prefetch(ref address) => {
                format!("__builtin_prefetch(&{});", self.element(values, address, "0"))
            }
            Op::Flag(value) => format!("EACH_LANE flagged |= {};", values.lane(value, "l")),
            Op::Fail(value) => format!("EACH_LANE failed |= {};", values.lane(value, "l")),
            _ => unreachable!("{op:?} is for a GPU"),
        }
    }
}

fn volatile(element: &str) -> String {
    format!("*(volatile __typeof__({element}) *)&{element}")
}

fn is_contiguous(address: &Address) -> bool {
    address.position.spread == Spread::Stride(1)
        && address.indirect.is_none()
        && address.packing.is_none()
}

fn has_operator(op: BinaryOp, dtype: DType) -> bool {
    use BinaryOp::*;
    match op {
        Add | Sub | Mul | Div => dtype.is_float(),
        Lt | Le => dtype != DType::Bool,
        Eq | Ne | And | Or => true,
        Max | Min | Pow | Atan2 | Quotient | Nibble => false,
    }
}
