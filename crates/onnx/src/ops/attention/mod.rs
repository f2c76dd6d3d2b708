//! Scaled dot-product attention: the parts that all of its operators share, and ONNX's own.

mod grouped;
mod multi_head;
mod rotary;

use tunesmith_ir::DType::{Bool, I64};
use tunesmith_ir::{Expr, Index, Scalar, Size, TensorId, Var};

pub use self::grouped::group_query_attention;
pub use self::multi_head::multi_head_attention;
pub use self::rotary::{rotary_embedding, rotary_embedding_from_offset};
use super::host::resized;
use super::reduce::{Reduction, softmax_parts};
use super::terms::*;
use super::variadic::choose_part;
use crate::axes::{Axes, TensorRef, broadcast_subscripts, read};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

const BATCH: Var = Var(0);
const HEAD: Var = Var(1);
const QUERY: Var = Var(2);
const KEY: Var = Var(3);

/// A tensor of `[batch, heads, length, width]`, or of `[batch, length, heads * width]`.
#[derive(Clone, Copy)]
struct Heads<'a> {
    x: TensorRef<'a>,
    /// The shape as `[batch, heads, length, width]`, whichever form `x` has. The number of heads
    /// and their width are pinned.
    shape: [Size; 4],
    /// The first of its heads in `x`, which may hold queries, keys and values side by side.
    first: i64,
}

impl<'a> Heads<'a> {
    /// `count` names the attribute that gives the number of heads.
    fn new(call: &mut OpCall<'a>, position: usize, name: &str, count: &str) -> Result<Self> {
        let (x, heads) = (call.float_operand(position, name)?, call.int(count)?);
        Self::of(call, x, heads, name)
    }

    fn of(call: &OpCall, x: TensorRef<'a>, heads: Option<i64>, name: &str) -> Result<Self> {
        let fixed = |size| call.witness.fixed(size);
        let shape = match (x.shape, heads) {
            (&[batch, heads, length, width], _) => {
                [batch, fixed(heads).into(), length, fixed(width).into()]
            }
            (&[batch, length, all], Some(heads @ 1..)) if fixed(all) % heads == 0 => {
                [batch, heads.into(), length, (fixed(all) / heads).into()]
            }
            (_, Some(heads)) => {
                refuse!("{name} has shape {:?}, which is not {heads} heads", x.shape)
            }
            _ => refuse!("{name} has shape {:?}, and no attribute gives its heads", x.shape),
        };
        Ok(Self { x, shape, first: 0 })
    }

    fn at(self, [batch, head, step, column]: [Index; 4]) -> Expr {
        let head = head + self.first;
        match self.x.rank() {
            4 => self.x.at([batch, head, step, column]),
            _ => self.x.at([batch, step, head * self.shape[3] + column]),
        }
    }

    /// Adds an output in the same form as this tensor, with heads of `width`. `element` gets the
    /// subscripts `[batch, head, step, column]`.
    fn output_like(
        self,
        call: &mut OpCall,
        width: Size,
        element: impl FnOnce([Index; 4], &mut Axes) -> Expr,
    ) -> Result<TensorId> {
        let [batch, heads, length, _] = self.shape;
        if self.x.rank() == 4 {
            let point = [0, 1, 2, 3].map(|axis| Var(axis).into());
            return call
                .stage_over("Y", &[batch, heads, length, width], |axes| element(point, axes));
        }
        let point = [0, 2, 1, 3].map(|axis| Var(axis).into());
        let apart =
            call.stage_over("Apart", &[batch, length, heads, width], |axes| element(point, axes))?;
        call.stage_over("Y", &[batch, length, heads * width], |axes| {
            let (head, column) = axes.divide(Var(2), width);
            read(apart, [Var(0).into(), Var(1).into(), head, column])
        })
    }
}

/// Appends new keys or values to the past ones, which are the optional input at `position`. The
/// result is `[batch, heads, length, width]`.
fn present(call: &mut OpCall, new: Heads, position: usize, name: &str) -> Result<TensorId> {
    let point = [0, 1, 2, 3].map(|axis| Var(axis).into());
    let id = call.stage_over(&format!("New{name}"), &new.shape, |_| new.at(point))?;
    if !call.has_input(position) {
        return Ok(id);
    }
    let length = call.input(position, name)?.shape.get(2).copied().unwrap_or_default();
    let past =
        call.shaped_operand(position, &format!("Past{name}"), &resized(&new.shape, 2, length))?;
    let parts = [(0.into(), past), (length, TensorRef { id, shape: &new.shape, ..new.x })];
    let shape = resized(&new.shape, 2, length + new.shape[2]);
    call.stage_over(&format!("All{name}"), &shape, |axes| choose_part(&parts, 2, axes))
}

fn check_heads(call: &OpCall, q: Heads, k: Heads, v: Heads) -> Result<()> {
    let ([batch, heads, _, width], kv_heads) = (q.shape, k.shape[1]);
    let witness = call.witness;
    let agree = witness.same_shape(&[k.shape[0], k.shape[3]], &[batch, width])
        && witness.same_shape(&k.shape[..3], &v.shape[..3]);
    require!(
        agree && kv_heads != 0 && heads.div_exact(kv_heads).is_some(),
        "Q, K and V have heads of shapes {:?}, {:?} and {:?}, which do not agree",
        q.shape,
        k.shape,
        v.shape
    );
    Ok(())
}

/// The shape of the scores, for keys and values of `[batch, heads, length, width]`.
fn shape_of_scores(call: &OpCall, q: Heads, [keys, values]: [TensorId; 2]) -> Result<[Size; 4]> {
    let ([batch, heads, length, _], total) = (q.shape, call.shape_of(keys)[2]);
    let agree = call.witness.equal(total, call.shape_of(values)[2]);
    require!(agree, "its past keys and values differ in length");
    Ok([batch, heads, length, total])
}

/// The scaled products of queries and keys, and the same after the attribute `softcap`.
fn products<'s>(
    call: &mut OpCall,
    q: Heads,
    keys: TensorId,
    shape: &'s [Size; 4],
    scale: Option<f32>,
) -> Result<[TensorRef<'s>; 2]> {
    let (width, group) = (q.shape[3], shape[1].div_floor(call.shape_of(keys)[1]));
    let scale = scale.map_or((call.witness.fixed(width) as f64).sqrt().recip(), f64::from);
    let id = call.stage_over("Products", shape, |axes| {
        let (column, (head, _)) = (axes.bind(width), axes.divide(HEAD, group));
        let key = read(keys, [BATCH.into(), head, KEY.into(), column.into()]);
        scaled(sum([column], q.at([BATCH, HEAD, QUERY, column].map(Index::from)) * key), scale)
    })?;
    let products = TensorRef { id, dtype: q.x.dtype, shape };
    let capped = match call.float_or("softcap", 0.0)? {
        cap if cap > 0.0 => {
            call.mapped("Capped", products, |x| tanh(x / float(cap)) * float(cap))?
        }
        _ => products,
    };
    Ok([products, capped])
}

/// The softmax of each row of scores. A `sink` is one more score in the row, which has no key.
fn weights(call: &mut OpCall, scores: TensorRef, sink: Option<Expr>) -> Result<TensorId> {
    // A fully masked row must give zeros. So its maximum is kept finite, and its sum of 0 is raised
    // to 1, which changes no other row since their sums are at least 1.
    let row = Reduction::new(scores.shape, |axis| axis == 3, false);
    let least = Some(-float_limits(scores.dtype).0);
    let [peak, weight, all] = softmax_parts(call, scores, &row, least)?;
    let all = sink.into_iter().fold(all, |all, sink| all + exp(sink - peak.clone()));
    call.stage_over("Weights", scores.shape, |_| weight / max(all, float(1.0)))
}

/// The weighted sums of the values, in the form of `q`.
fn attend(call: &mut OpCall, q: Heads, weights: TensorId, values: TensorId) -> Result<TensorId> {
    let [_, kv_heads, total, width] = [0, 1, 2, 3].map(|axis| call.shape_of(values)[axis]);
    q.output_like(call, width, |[batch, head, query, column], axes| {
        let (source, _) = axes.divide(head.clone(), q.shape[1].div_floor(kv_heads));
        let key = axes.bind(total);
        let weight = read(weights, [batch.clone(), head, query, key.into()]);
        sum([key], weight * read(values, [batch, source, key.into(), column]))
    })
}

/// The scores plus the `biases`, and minus infinity where a test of `visible` fails.
fn with_mask<'s>(
    call: &mut OpCall,
    scores: TensorRef<'s>,
    biases: Vec<Expr>,
    visible: Vec<Expr>,
) -> Result<TensorRef<'s>> {
    if visible.is_empty() && biases.is_empty() {
        return Ok(scores);
    }
    call.mapped("Scores", scores, |x| {
        let biased = biases.into_iter().fold(x, |x, bias| x + bias);
        select_if_all(visible, biased, float(f32::NEG_INFINITY))
    })
}

pub fn attention(call: &mut OpCall) -> Result<OpOutput> {
    let q = Heads::new(call, 0, "Q", "q_num_heads")?;
    let k = Heads::new(call, 1, "K", "kv_num_heads")?;
    let v = Heads::new(call, 2, "V", "kv_num_heads")?;
    check_heads(call, q, k, v)?;
    let (keys, values) = (present(call, k, 4, "Keys")?, present(call, v, 5, "Values")?);
    let (shape, scale) = (shape_of_scores(call, q, [keys, values])?, call.float("scale")?);
    let [products, capped] = products(call, q, keys, &shape, scale)?;
    let scores = masked(call, capped, shape[3] - k.shape[2])?;
    call.element("softmax_precision")?;
    let weights = weights(call, scores, None)?;
    // The padding of a cache may hold anything, and a weight of 0 would not hide a NaN.
    let mut valid_values = values;
    if let Some(valid) = call.optional(6, |call, at| call.typed(at, "Valid", I64))? {
        valid_values = call.stage_over("Unpadded", &v.shape, |axes| {
            select(lt(index(Var(2)), valid.at([BATCH])), read(values, axes.point()), float(0.0))
        })?;
    }
    let y = attend(call, q, weights, valid_values)?;

    let mode = call.int("qk_matmul_output_mode")?.unwrap_or(0);
    require!((0..4).contains(&mode), "attribute `qk_matmul_output_mode` is {mode}");
    for (output, like) in [(2, 2), (3, 0)] {
        let element = call.input(like, "V")?.element;
        call.declare(output, element);
    }
    let qk_output =
        call.wants(3).then_some([products.id, capped.id, scores.id, weights][mode as usize]);
    Ok(OpOutput::Stages([y, keys, values].into_iter().chain(qk_output).collect()))
}

/// The scores with the mask added, and minus infinity where a query may not see a key.
fn masked<'a>(call: &mut OpCall, scores: TensorRef<'a>, past: Size) -> Result<TensorRef<'a>> {
    let (axes, shape, witness) = (Axes::new(scores.shape), scores.shape, call.witness);
    let (mut visible, mut added) = (Vec::new(), None);
    if let Some(mask) = call.optional(3, |call, at| call.operand(at, "Mask"))? {
        // A mask that is too short hides the keys beyond it.
        let outer = &mask.shape[..mask.rank().saturating_sub(1)];
        let mut subscripts = broadcast_subscripts(witness, outer, &shape[..3])?;
        if let Some(&length) = mask.shape.last() {
            let is_whole = length != 1 && witness.equal(length, shape[3]);
            let fits = is_whole || witness.at_most(length, shape[3]);
            require!(fits, "its mask is for {length} keys, not {}", shape[3]);
            let is_broadcast = !is_whole && call.opset < 24 && witness.equal(length, 1);
            subscripts.push(if is_broadcast { 0.into() } else { KEY.into() });
        }
        if mask.dtype == Bool {
            visible.push(mask.at_or(subscripts, Scalar::Bool(false), &axes));
        } else {
            let (dtype, mut mask) = (scores.dtype, mask);
            if mask.dtype != dtype {
                mask = call.mapped("Bias", mask, |x| cast(dtype, x))?;
            }
            added =
                Some(mask.at_or(subscripts, Scalar::from_float(dtype, f64::NEG_INFINITY), &axes));
        }
    }
    let mut offset = index(past);
    if let Some(valid) = call.optional(6, |call, at| call.typed(at, "Valid", I64))? {
        let fits = witness.same_shape(valid.shape, &shape[..1]);
        require!(fits, "nonpad_kv_seqlen has shape {:?}", valid.shape);
        require!(!call.has_input(4), "nonpad_kv_seqlen and past_key cannot both be given");
        visible.push(lt(index(KEY), valid.at([BATCH])));
        offset = valid.at([BATCH]) - index(shape[2]);
    }
    let ahead = Index::from(KEY) - QUERY;
    let mut window = |name| -> Result<Option<i64>> {
        let size = call.int(name)?.unwrap_or(-1);
        require!(size >= -1, "attribute `{name}` is {size}");
        Ok((size >= 0).then_some(size.min((shape[2] + shape[3]).most())))
    };
    let (left, right) = (window("left_window_size")?, window("right_window_size")?);
    let right = if call.flag("is_causal", false)? { Some(0) } else { right };
    visible.extend(left.map(|left| le(offset.clone(), index(ahead.clone() + left))));
    visible.extend(right.map(|right| le(index(ahead - right), offset)));
    with_mask(call, scores, Vec::from_iter(added), visible)
}
