//! ONNX Runtime's `GroupQueryAttention`, which writes each sequence's new keys after its own length.
//!
//! Without padding, every sequence fills its cache, and the new keys are simply appended. A call
//! that shows this gets a plan that presumes it. Any other gets one that reads the lengths.

use tunesmith_ir::DType::{I32, I64};
use tunesmith_ir::{Expr, Index, Scalar, Size, TensorId, Var};

use super::rotary::{Positions, Rotation, position_ids};
use super::*;

const LENGTHS: usize = 5;
const TOTAL: usize = 6;

/// How many keys each sequence had before this call.
#[derive(Clone, Copy)]
enum Past {
    /// As many as the cache has rows.
    Whole(Size),
    /// As many as `starts` says. `total` is the longest sequence after the call.
    Varying { starts: TensorId, total: Size },
}

pub fn group_query_attention(call: &mut OpCall) -> Result<OpOutput> {
    for name in ["k_quant_type", "v_quant_type"] {
        call.choice(name, &[("NONE", ())])?;
    }
    require!(!call.flag("sliding_window_cache", false)?, "a cache of one window is not supported");
    let [q, k, v] = heads(call)?;
    check_heads(call, q, k, v)?;
    let past = Past::of(call, k)?;

    let rotation = call.flag("do_rotary", false)?.then(|| past.rotation(call, q)).transpose()?;
    let is_interleaved = call.flag("rotary_interleaved", false)?;
    let rotation = match rotation {
        Some((width, positions)) => {
            Some(Rotation::new(call, q, width, is_interleaved, 7, positions)?)
        }
        None => (7..=9)
            .try_for_each(|at| call.optional(at, |call, at| call.input(at, "Unused")).map(drop))
            .map(|()| None)?,
    };
    let shapes = [q.shape, k.shape];
    let mut rotated = |x: Heads, shape| -> Result<Option<TensorRef>> {
        let point = [0, 1, 2, 3].map(|axis| Var(axis).into());
        let Some(rotation) = &rotation else { return Ok(None) };
        let id = call.stage_over("Rotated", shape, |axes| rotation.element(x, point, axes))?;
        Ok(Some(TensorRef { id, dtype: x.x.dtype, shape }))
    };
    let [queries, k] = [(q, rotated(q, &shapes[0])?), (k, rotated(k, &shapes[1])?)]
        .map(|(heads, rotated)| rotated.map_or(heads, |x| Heads { x, first: 0, ..heads }));
    let (keys, values) = (past.present(call, k, 3, "Keys")?, past.present(call, v, 4, "Values")?);

    let shape = shape_of_scores(call, q, [keys, values])?;
    let scale = call.float("scale")?.filter(|&scale| scale != 0.0);
    let [_, products] = products(call, queries, keys, &shape, scale)?;
    let bias = call.optional(10, |call, at| {
        let bias = call.float_operand(at, "Added")?;
        require!(bias.rank() == 4, "its attention_bias has shape {:?}", bias.shape);
        let mut subscripts = broadcast_subscripts(call.witness, &bias.shape[..3], &shape[..3])?;
        subscripts.push(KEY.into());
        Ok(bias.at_or(subscripts, Scalar::from_int(bias.dtype, 0), &Axes::new(&shape)))
    })?;
    let visible = past.visible(call)?;
    let scores = with_mask(call, products, Vec::from_iter(bias), visible)?;
    let sinks = call.optional(11, |call, at| call.shaped_operand(at, "Sinks", &shape[1..2]))?;
    let is_smooth = call.int("smooth_softmax")? == Some(1);
    let sink = sinks.map(|sinks| sinks.at([HEAD])).or(is_smooth.then(|| float(0.0)));
    let weights = weights(call, scores, sink)?;
    let outputs = [attend(call, q, weights, values)?, keys, values];
    let shown = if call.int("qk_output")? == Some(2) { weights } else { scores.id };
    Ok(OpOutput::Stages(outputs.into_iter().chain(call.wants(3).then_some(shown)).collect()))
}

/// The queries, keys and values, which may all be in the first input.
fn heads<'a>(call: &mut OpCall<'a>) -> Result<[Heads<'a>; 3]> {
    let (of_queries, of_keys) =
        (call.required_int("num_heads")?, call.required_int("kv_num_heads")?);
    let is_count = |count| (1..=i32::MAX.into()).contains(&count);
    require!(is_count(of_queries) && is_count(of_keys), "it has {of_queries} and {of_keys} heads");
    let is_packed = !call.has_input(1);
    let mut input = |position, name, count| {
        let x = call.float_operand(position, name)?;
        require!(x.rank() == 3, "{name} has shape {:?}, but needs three axes", x.shape);
        Heads::of(call, x, Some(count), name)
    };
    if !is_packed {
        return Ok([input(0, "Q", of_queries)?, input(1, "K", of_keys)?, input(2, "V", of_keys)?]);
    }
    let all = input(0, "QKV", of_queries + 2 * of_keys)?;
    let parts = [(0, of_queries), (of_queries, of_keys), (of_queries + of_keys, of_keys)];
    let [batch, _, length, width] = all.shape;
    Ok(parts.map(|(first, count)| Heads {
        shape: [batch, count.into(), length, width],
        first,
        ..all
    }))
}

/// The rows of the past keys.
fn cache_rows(call: &mut OpCall) -> Result<Size> {
    let past = call.optional(3, |call, at| call.input(at, "PastKeys"))?;
    Ok(past.and_then(|past| past.shape.get(2).copied()).unwrap_or_default())
}

/// The position of each sequence's last key, in a stage whose first axis is the batch.
fn last_key(call: &mut OpCall) -> Result<Expr> {
    let lengths = call.typed(LENGTHS, "Lengths", I32)?;
    let subscripts =
        (0..lengths.rank()).map(|axis| if axis == 0 { BATCH.into() } else { Index::from(0) });
    Ok(lengths.at(subscripts))
}

impl Past {
    fn of(call: &mut OpCall, k: Heads) -> Result<Self> {
        let ([batch, _, length, _], rows, witness) = (k.shape, cache_rows(call)?, call.witness);
        let lengths = &call.input(LENGTHS, "Lengths")?.shape;
        let fits = lengths
            .iter()
            .enumerate()
            .all(|(axis, &size)| witness.equal(size, if axis == 0 { batch } else { 1.into() }));
        require!(fits, "its seqlens_k has shape {lengths:?}, for a batch of {batch}");
        if call.presumes_all(LENGTHS, "Lengths", rows + length - 1)?
            && call.presumes_all(TOTAL, "Total", rows + length)?
        {
            return Ok(Self::Whole(rows));
        }
        let total = call.known_size(TOTAL, "total_sequence_length")?;
        require!(
            witness.at_most(length, total),
            "its total length is {total}, for {length} new keys"
        );
        // A prompt starts at the first row, and any padding comes after it.
        let after_past = cast(I64, last_key(call)?) - index(length - 1);
        let start = select(eq(index(length), index(total)), index(0), after_past);
        let starts = call.stage_over("Start", &[batch], |axes| {
            // The lookup refuses a length that the cache cannot hold.
            let checked = axes.bind(witness.max(total, rows) - length + 1);
            lookup(checked, start, cast(I32, index(checked)))
        })?;
        Ok(Self::Varying { starts, total })
    }

    fn start(self) -> Expr {
        match self {
            Self::Whole(rows) => literal(I32, rows),
            Self::Varying { starts, .. } => read(starts, [BATCH]),
        }
    }

    /// The number of elements that are rotated, and the positions of the new steps.
    fn rotation(self, call: &mut OpCall, q: Heads) -> Result<(i64, Positions)> {
        let pairs =
            call.input(7, "Cos")?.shape.last().map_or(0, |&pairs| call.witness.fixed(pairs));
        let positions = match (call.has_input(9), self) {
            (false, Self::Whole(rows)) => Positions::From(rows),
            (false, _) => Positions::LookedUp(cast(I64, self.start()) + index(Var(1))),
            (true, _) => {
                let total = match self {
                    Self::Whole(rows) => rows + q.shape[2],
                    Self::Varying { total, .. } => total,
                };
                // A prompt's positions count on from the very first.
                let (own, ids) = (position_ids(call, 9, q)?, call.typed(9, "Positions", I64)?);
                let counted = ids.at(vec![0; ids.rank()]) + index(Var(1));
                Positions::LookedUp(select(eq(index(q.shape[2]), index(total)), counted, own))
            }
        };
        Ok((2 * pairs, positions))
    }

    /// The cache with the new rows in it. Rows past a sequence's end are zero.
    fn present(
        self,
        call: &mut OpCall,
        new: Heads,
        position: usize,
        name: &str,
    ) -> Result<TensorId> {
        let Self::Varying { total, .. } = self else { return present(call, new, position, name) };
        let (rows, length, zero) =
            (cache_rows(call)?, new.shape[2], Scalar::from_int(new.x.dtype, 0));
        let past = call.optional(position, |call, at| {
            call.shaped_operand(at, &format!("Past{name}"), &resized(&new.shape, 2, rows))
        })?;
        let shape = resized(&new.shape, 2, call.witness.max(total, rows));
        call.stage_over(&format!("All{name}"), &shape, |axes| {
            let (step, ahead) = (axes.bind(length), cast(I32, index(Var(2))) - self.start());
            let (first, last) = (literal(I32, 0), literal(I32, length - 1));
            let old = past.map_or(Expr::Const(zero), |past| past.at_or(axes.point(), zero, axes));
            let fresh = new.at([Var(0), Var(1), step, Var(3)].map(Index::from));
            let fresh = lookup(step, clamp(ahead.clone(), first.clone(), last.clone()), fresh);
            select(lt(ahead.clone(), first), old, select(le(ahead, last), fresh, Expr::Const(zero)))
        })
    }

    /// The tests of whether a query sees a key.
    fn visible(self, call: &mut OpCall) -> Result<Vec<Expr>> {
        let (mut visible, ahead) = (Vec::new(), Index::from(KEY) - QUERY);
        if call.flag("causal", true)? {
            visible.push(le(cast(I32, index(ahead.clone())), self.start()));
        }
        if let Some(window) = call.int("local_window_size")?.filter(|&window| window >= 0) {
            visible.push(lt(self.start(), cast(I32, index(ahead + window.min(1 << 30)))));
        }
        if let Self::Varying { .. } = self {
            visible.push(le(cast(I32, index(KEY)), last_key(call)?));
        }
        Ok(visible)
    }
}
