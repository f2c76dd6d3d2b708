//! The steps that prepare a model's numeric features.

use tunesmith_ir::Data;

use crate::builder::int;
use crate::element::Element;
use crate::error::{Result, require};
use crate::expand::{Expansion, Wire};

pub fn scale(x: &mut Expansion) -> Result<Vec<Wire>> {
    let (input, offset, scale) = (x.input(0), x.float_vector("offset")?, x.float_vector("scale")?);
    // Doubles are rounded only once their offset is off.
    let input = x.op("tunesmith.AsFloat", &[input]);
    let offset = offset.and_then(|_| x.op("CastLike", &[offset, input]));
    let centred = x.maybe("Sub", input, offset);
    let centred = x.cast(centred, Element::Float);
    Ok(vec![x.maybe("Mul", centred, scale)])
}

pub fn normalize(x: &mut Expansion) -> Result<Vec<Wire>> {
    let norm = x.choice("norm", &[("MAX", "ReduceMax"), ("L1", "ReduceL1"), ("L2", "ReduceL2")])?;
    let input = x.input(0);
    let input = x.cast(input, Element::Float);
    let norm = x.along(norm, input, &[-1], &[]);
    let (is_zero, divided) = (x.with_number("Equal", norm, 0.0), x.op("Div", &[input, norm]));
    Ok(vec![x.op("Where", &[is_zero, input, divided])])
}

pub fn binarize(x: &mut Expansion) -> Result<Vec<Wire>> {
    let (input, threshold) = (x.input(0), x.float_or("threshold", 0.0)?);
    let real = x.op("tunesmith.AsFloat", &[input]);
    let is_above = x.with_number("Greater", real, threshold);
    Ok(vec![x.op("CastLike", &[is_above, input])])
}

pub fn impute(x: &mut Expansion) -> Result<Vec<Wire>> {
    let (input, floats) = (x.input(0), x.float_vector("imputed_value_floats")?);
    let integers =
        x.list("imputed_value_int64s")?.and_then(|all| x.key_vector(Element::Int64, all));
    let missing = (x.float_or("replaced_value_float", 0.0)?, x.int("replaced_value_int64")?);
    require!(floats.is_some() != integers.is_some(), "it needs one list of imputed values");
    let is_missing = match (floats, missing) {
        (Some(_), (missing, _)) if missing.is_nan() => x.op("IsNaN", &[input]),
        (Some(_), (missing, _)) => x.with_number("Equal", input, missing),
        (None, (_, missing)) => {
            let missing = x.scalar(Data::I64(vec![missing.unwrap_or(0)]));
            let missing = x.op("CastLike", &[missing, input]);
            x.op("Equal", &[input, missing])
        }
    };
    let imputed = x.op("CastLike", &[floats.or(integers), input]);
    Ok(vec![x.op("Where", &[is_missing, imputed, input])])
}

pub fn extract(x: &mut Expansion) -> Result<Vec<Wire>> {
    let [input, columns] = x.inputs();
    let columns = x.along("Reshape", columns, &[-1], &[]);
    let picked = x.op_with("Gather", &[input, columns], &[int("axis", -1)]);
    // A vector gives a matrix of one row.
    Ok(vec![x.along("Expand", picked, &[1, 1], &[])])
}

pub fn vectorize(x: &mut Expansion) -> Result<Vec<Wire>> {
    let widths = x.ints("inputdimensions")?.unwrap_or_default();
    require!(widths.len() == x.node.inputs.len(), "it needs a dimension for each input");
    let part = |(position, &width): (usize, &i64)| {
        let input = x.input(position);
        let input = x.cast(input, Element::Float);
        let rows = x.along("Expand", input, &[1, 1], &[]);
        let rows = x.op("Flatten", &[rows]);
        // Each input is padded with zeros, or cut, to its width.
        let padded = x.along("Pad", rows, &[0, 0, 0, width], &[]);
        let [first, end, axis] = [0, width, 1].map(|it| x.key_vector(Element::Int64, &[it]));
        x.op("Slice", &[padded, first, end, axis])
    };
    let parts = Vec::from_iter(widths.iter().enumerate().map(part));
    Ok(vec![x.side_by_side(&parts)])
}
