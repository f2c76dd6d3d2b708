//! The fused parts of a transformer: embeddings, attention with its projections, and a residual
//! sum with its normalization.

use tunesmith_ir::Data;

use super::{Expansion, Wire};
use crate::builder::{float, int};
use crate::element::Element;
use crate::error::{Result, require};
use crate::proto::AttributeProto;
use crate::tensors;

fn epsilon(x: &mut Expansion) -> Result<[AttributeProto; 1]> {
    Ok([float("epsilon", x.float("epsilon")?.unwrap_or(1e-12))])
}

fn skip_norm(
    x: &mut Expansion,
    operator: &str,
    bias: Wire,
    parameters: &[Wire],
) -> Result<Vec<Wire>> {
    let ([input, skip], epsilon) = (x.inputs(), epsilon(x)?);
    let biased = x.maybe("Add", input, bias);
    let sum = x.op("Add", &[biased, skip]);
    let [result, mean, inverse] = x.node(operator, &[&[sum], parameters].concat(), &epsilon);
    Ok(vec![result, mean, inverse, sum])
}

pub fn skip_layer_norm(x: &mut Expansion) -> Result<Vec<Wire>> {
    let [_, _, gamma, beta, bias] = x.inputs();
    skip_norm(x, "LayerNormalization", bias, &[gamma, beta])
}

pub fn skip_rms_norm(x: &mut Expansion) -> Result<Vec<Wire>> {
    let [_, _, gamma, bias] = x.inputs();
    skip_norm(x, "RMSNormalization", bias, &[gamma])
}

/// `real` gives the floats of a part of the input at a position.
fn embed_with(
    x: &mut Expansion,
    positions: Wire,
    real: impl Fn(&mut Expansion, Wire, usize) -> Wire,
) -> Result<Vec<Wire>> {
    let [words, segments, of_words, of_positions, of_segments, gamma, beta, mask] = x.inputs();
    x.int("mask_index_type")?;
    let picked = match positions {
        Some(_) => x.op("Gather", &[of_positions, positions]),
        None => {
            let length = x.op_with("Shape", &[words], &[int("start", 1)]);
            let first = x.weight(tensors::vector(vec![0]));
            x.op("Slice", &[of_positions, first, length])
        }
    };
    let embedded = x.op("Gather", &[of_words, words]);
    let parts = [real(x, embedded, 2), real(x, picked, 3)];
    let mut sum = x.op("Add", &parts);
    if segments.and(of_segments).is_some() {
        let embedded = x.op("Gather", &[of_segments, segments]);
        let embedded = real(x, embedded, 4);
        sum = x.op("Add", &[sum, embedded]);
    }
    let (inputs, epsilon) = ([sum, real(x, gamma, 5), real(x, beta, 6)], epsilon(x)?);
    let result = x.op_with("LayerNormalization", &inputs, &epsilon);

    // Without a mask, ONNX Runtime gives lengths of zero.
    let is_word = match mask {
        Some(_) => x.with_number("Equal", mask, 1.0),
        None => x.op("Less", &[words, words]),
    };
    let counted = x.cast(is_word, Element::Int32);
    Ok(vec![result, x.along("ReduceSum", counted, &[1], &[int("keepdims", 0)]), sum])
}

pub fn embed(x: &mut Expansion) -> Result<Vec<Wire>> {
    let positions = x.input(8);
    embed_with(x, positions, |_, part, _| part)
}

pub fn quantized_embed(x: &mut Expansion) -> Result<Vec<Wire>> {
    let inputs = x.inputs::<18>();
    embed_with(x, None, |x, part, at| {
        x.op("DequantizeLinear", &[part, inputs[at + 6], inputs[at + 11]])
    })
}

/// Attention on queries, keys and values that lie side by side. The past has its keys and its values
/// in one tensor.
fn attend(x: &mut Expansion, packed: Wire, [mask, past, bias]: [Wire; 3]) -> Result<Vec<Wire>> {
    for name in ["do_rotary", "past_present_share_buffer", "rotary_embedding_dim"] {
        require!(!x.flag(name, false)?, "attribute `{name}` is supported only as 0");
    }
    let widths = x.list("qkv_hidden_sizes")?;
    let widths = widths.and_then(|widths| x.weight(tensors::vector(widths.into())));
    let [q, k, v] = x.node("Split", &[packed, widths], &[int("axis", 2)]);
    let [past_keys, past_values] = [0, 1].map(|half| {
        let half = x.scalar(Data::I64(vec![half]));
        past.and_then(|_| x.op("Gather", &[past, half]))
    });
    let (inputs, attributes) =
        ([q, k, v, None, mask, bias, past_keys, past_values], x.other_attributes());
    let [result, keys, values] = x.node("com.microsoft.MultiHeadAttention", &inputs, &attributes);
    if x.node.outputs.get(1).copied().flatten().is_none() {
        return Ok(vec![result]);
    }
    let halves = [keys, values].map(|half| x.along("Unsqueeze", half, &[0], &[]));
    Ok(vec![result, x.op_with("Concat", &halves, &[int("axis", 0)])])
}

pub fn attention(x: &mut Expansion) -> Result<Vec<Wire>> {
    let [input, weights, bias, mask, past, added] = x.inputs();
    let product = x.op("MatMul", &[input, weights]);
    let packed = x.maybe("Add", product, bias);
    attend(x, packed, [mask, past, added])
}

pub fn quantized_attention(x: &mut Expansion) -> Result<Vec<Wire>> {
    let [input, weights, bias, scale, weight_scale, mask, zero, weight_zero, past] = x.inputs();
    let product = x.scaled_product([input, weights], [scale, weight_scale], [zero, weight_zero]);
    let packed = x.maybe("Add", product, bias);
    attend(x, packed, [mask, past, None])
}
