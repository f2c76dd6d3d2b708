//! ONNX Runtime's `MultiHeadAttention`, whose masks add a large negative number to the scores.

use tunesmith_ir::DType::I32;
use tunesmith_ir::{Expr, Index, Size, Var};

use super::*;

pub fn multi_head_attention(call: &mut OpCall) -> Result<OpOutput> {
    let count = call.required_int("num_heads")?;
    let (bias, mut taken) =
        (call.optional(3, |call, at| call.float_operand(at, "Bias"))?, Size::new(0));
    let mut heads = |position, name| -> Result<Heads> {
        let x = call.float_operand(position, name)?;
        let (mut heads, start) = (Heads::of(call, x, Some(count), name)?, taken);
        taken += heads.shape[1] * heads.shape[3];
        // Keys and values that come in heads have had their bias already.
        if let Some(bias) = bias.filter(|_| x.rank() == 3) {
            let fits = matches!(bias.shape, &[all] if call.witness.at_most(taken, all));
            require!(fits, "its bias has shape {:?}, which is too short", bias.shape);
            heads.x = call.mapped("Biased", x, |x| x + bias.at([Index::from(Var(2)) + start]))?;
        }
        Ok(heads)
    };
    let (q, k, v) = (heads(0, "Q")?, heads(1, "K")?, heads(2, "V")?);
    check_heads(call, q, k, v)?;
    let (keys, values) = (present(call, k, 6, "Keys")?, present(call, v, 7, "Values")?);
    let shape = shape_of_scores(call, q, [keys, values])?;
    let scale = call.float("scale")?.filter(|&scale| scale != 0.0);
    let [_, products] = products(call, q, keys, &shape, scale)?;

    let filter = call.float_or("mask_filter_value", -10_000.0)?;
    let padding = call.optional(4, |call, at| padding(call, at, &shape, filter))?;
    let bias = call.optional(5, |call, at| {
        call.float_operand(at, "Added")?.broadcast(call.witness, &Axes::new(&shape))
    })?;
    // A lone query sees all the keys, even if they are not its own.
    let is_causal = call.flag("unidirectional", false)?
        && (shape[2] == k.shape[2] || !call.witness.equal(shape[2], 1));
    let visible =
        is_causal.then(|| le(index(Index::from(KEY) - QUERY), index(shape[3] - k.shape[2])));
    let scores = with_mask(
        call,
        products,
        bias.into_iter().chain(padding).collect(),
        Vec::from_iter(visible),
    )?;
    let weights = weights(call, scores, None)?;
    let outputs = [attend(call, q, weights, values)?, keys, values];
    Ok(OpOutput::Stages(outputs.into_iter().chain(call.wants(3).then_some(scores.id)).collect()))
}

/// What the mask at `position` adds to a score. It has a flag for each key, or for each query and
/// key, or else the end of each sequence and then perhaps the start of each.
fn padding(call: &mut OpCall, position: usize, scores: &[Size; 4], filter: f64) -> Result<Expr> {
    let (mask, witness) = (call.typed(position, "Mask", I32)?, call.witness);
    let &[batch, _, length, total] = scores;
    let (is_set, key) = (|flag| lt(literal(I32, 0), flag), cast(I32, index(Var(1))));
    let is_before_end = || lt(key.clone(), mask.at([BATCH]));
    let fits = |shape: &[Size]| witness.same_shape(mask.shape, shape);
    let (is_kept, axes) = match mask.rank() {
        3 if fits(&[batch, length, total]) => (is_set(mask.here()), &[BATCH, QUERY, KEY][..]),
        2 if fits(&[batch, total]) => (is_set(mask.here()), &[BATCH, KEY][..]),
        2 if fits(&[batch, 1.into()]) => {
            (is_set(mask.at([BATCH.into(), Index::from(0)])), &[BATCH, KEY][..])
        }
        1 if fits(&[batch]) => (is_before_end(), &[BATCH, KEY][..]),
        1 if fits(&[batch * 2]) || fits(&[batch * 3 + 2]) => {
            let start = mask.at([Index::from(BATCH) + batch]);
            (and(is_before_end(), le(start, key.clone())), &[BATCH, KEY][..])
        }
        _ => {
            refuse!("its mask has shape {:?}, which does not suit scores of {scores:?}", mask.shape)
        }
    };
    let dtype = call.input(0, "Q")?.dtype;
    let shape = Vec::from_iter(axes.iter().map(|var| scores[var.0]));
    let added = select(is_kept, literal(dtype, 0), Expr::number(dtype, filter));
    Ok(read(call.stage_over("Padding", &shape, |_| added)?, axes.iter().copied()))
}
