//! Describes a model's dimensions, inputs and outputs, for the header and for notices.

use std::fmt::Write;

use tunesmith_compile::{Dimension, Dimensions, ImportedModel, ModelPort};
use tunesmith_ir::{DType, Factor, Shape, Size, SizeSymbol};
use tunesmith_onnx::{Guard, Relation};

/// The header's lines about the model. `upper` is the prefix of its macros.
pub fn header_lines(upper: &str, model: &ImportedModel) -> String {
    let (dimensions, mut text) = (&model.dimensions, String::new());
    for Dimension { name, input, axis, symbol } in &dimensions.list {
        let what = match name {
            Some(name) => format!("\"{}\"", plain(name)),
            None => format!("axis {axis} of \"{}\"", plain(input)),
        };
        let SizeSymbol { number, least, most, .. } = symbol;
        let _ = writeln!(text, "/* dims[{number}] is {what}: from {least} to {most} */");
    }
    for &guard in &dimensions.guards {
        let _ = writeln!(text, "/* Condition: {} */", condition(guard, dimensions));
    }
    let _ = writeln!(text, "#define {upper}_DIMS {}", dimensions.list.len());
    if !dimensions.list.is_empty() {
        let names = dimensions.list.iter().map(|Dimension { name, input, axis, .. }| match name {
            Some(name) => format!("\"{}\"", plain(name)),
            None => format!("\"{}[{axis}]\"", plain(input)),
        });
        let _ =
            writeln!(text, "#define {upper}_DIM_NAMES {{{}}}", Vec::from_iter(names).join(", "));
    }

    for (side, ports) in [("INPUTS", &model.inputs), ("OUTPUTS", &model.outputs)] {
        for (number, ModelPort { name, dtype, shape }) in ports.iter().enumerate() {
            let (array, name, kind) = (side.to_lowercase(), plain(name), c_type(*dtype));
            let axes = shape.iter().map(|&size| format!("[{}]", expression(size, dimensions)));
            let axes = String::from_iter(axes);
            let _ = writeln!(text, "/* {array}[{number}] is \"{name}\": {kind}{axes} */");
        }
        let _ = writeln!(text, "#define {upper}_{side} {}", ports.len());
    }
    let ports = || model.inputs.iter().chain(&model.outputs);
    let rank = ports().map(|port| port.shape.len()).fold(1, usize::max);
    let _ = writeln!(text, "#define {upper}_MAX_RANK {rank}");
    if dimensions.list.is_empty() {
        let bytes = ports().map(|port| port.dtype.bytes_for(port.shape.elements()));
        let bytes = Vec::from_iter(bytes.map(|bytes| format!("{bytes}u"))).join(", ");
        text += "/* The size of each input, and then of each output. */\n";
        let _ = writeln!(text, "#define {upper}_BYTES {{{bytes}}}");
    }
    text
}

/// A notice that says which sizes the library serves, unless that is all of them.
pub fn limits_notice(dimensions: &Dimensions) -> Option<String> {
    let ranges = dimensions.list.iter().filter_map(|dimension| {
        let name = label(dimension);
        let SizeSymbol { least, most, .. } = dimension.symbol;
        // A bound this high only follows from the limit that all sizes have.
        match most < SizeSymbol::MAX / 2 {
            true => Some(format!("{name} is from {least} to {most}")),
            false => (least > 1).then(|| format!("{name} is at least {least}")),
        }
    });
    let conditions = dimensions.guards.iter().map(|&guard| condition(guard, dimensions));
    let limits = Vec::from_iter(ranges.chain(conditions));
    (!limits.is_empty()).then(|| format!("the library runs only if {}", limits.join(", and ")))
}

/// A name with nothing in it that could end a comment or a string.
fn plain(name: &str) -> String {
    name.replace(|c: char| !(c.is_ascii_alphanumeric() || "_.:/- ".contains(c)), "_")
}

fn c_type(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "float",
        DType::F64 => "double",
        DType::I32 => "int32_t",
        DType::I64 => "int64_t",
        DType::Bool | DType::U8 => "uint8_t",
        DType::I8 | DType::ReducedI8 => "int8_t",
        DType::I16 => "int16_t",
        DType::F16 => "_Float16",
        DType::Bf16 => "__bf16",
        DType::U4 => "unsigned nibbles, the first low in its byte ",
        DType::I4 => "signed nibbles, the first low in its byte ",
    }
}

/// What stands for a dimension in an expression: its name, if that is one word.
fn label(Dimension { name, symbol, .. }: &Dimension) -> String {
    let is_word = |name: &&String| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    name.as_ref().filter(is_word).cloned().unwrap_or_else(|| format!("dims[{}]", symbol.number))
}

/// A size, with labels in place of `$0`, `$1` and so on.
fn expression(size: Size, dimensions: &Dimensions) -> String {
    // The highest number comes first, since `$1` is also the start of `$10`.
    dimensions.list.iter().rfold(size.to_string(), |text, dimension| {
        text.replace(&format!("${}", dimension.symbol.number), &label(dimension))
    })
}

/// A guard in words, with the terms that it subtracts on the right.
fn condition(Guard { size, relation }: Guard, dimensions: &Dimensions) -> String {
    let text = |size| expression(size, dimensions);
    let terms = size.terms();
    let steps = terms.iter().map(|(_, times)| times.saturating_abs());
    for step in steps.filter(|_| relation == Relation::Zero) {
        let mut wholes = dimensions.list.iter().map(|dimension| Size::from(dimension.symbol));
        if let Some(whole) = wholes.find(|&whole| size == whole - whole.div_ceil(step) * step) {
            return format!("{} is a multiple of {step}", text(whole));
        }
    }
    let added = terms.iter().filter(|(_, times)| *times > 0);
    let left: Size = added.map(|(factors, times)| product(factors) * *times).sum();
    let verb = match relation {
        Relation::Zero => "equals",
        Relation::NonZero => "differs from",
        Relation::NonNegative => "is at least",
    };
    format!("{} {verb} {}", text(left), text(left - size))
}

fn product(factors: &[Factor]) -> Size {
    factors.iter().copied().map(Size::from).product()
}
