//! Products and lookups with weights that have a scale for each block of elements.

use tunesmith_ir::DType::{Bf16, F16, F32, I8, I32, I64, U4, U8};
use tunesmith_ir::{
    BinaryOp, Data, Expr, HalfFloat, Index, ReduceOp, Scalar, Shape, Size, TensorId, Var,
};

use super::host::resized;
use super::movement::rearranged;
use super::terms::*;
use crate::axes::{Axes, TensorRef, axis_position, flat, read};
use crate::element::Element;
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

/// At this `accuracy_level`, the rows of A may be quantized to 8 bits.
const INT8_LEVEL: i64 = 4;
const MAX_EXTENT: i64 = i32::MAX as i64;

pub fn mat_mul_n_bits(call: &mut OpCall) -> Result<OpOutput> {
    let a = call.typed(0, "A", F32)?;
    let (depth, columns) = (call.required_int("K")?, call.required_int("N")?);
    let (bits, block) = (bits(call)?, block_size(call.required_int("block_size")?)?);
    let level = call.int("accuracy_level")?.unwrap_or(0);
    require!(!call.flag("weight_prepacked", false)?, "its weights are packed for CUDA");
    let is_extent = |extent| (1..=MAX_EXTENT).contains(&extent);
    require!(
        is_extent(depth) && is_extent(columns),
        "K = {depth} or N = {columns} is out of range"
    );
    let [rows @ .., last] = a.shape else { refuse!("A is a scalar") };
    require!(call.witness.equal(*last, depth), "A has shape {:?}, but K is {depth}", a.shape);

    let blocks = Size::from(depth).div_ceil(block);
    let (of_weights, of_blocks) = ([columns.into(), blocks * block], [columns.into(), blocks]);
    let weights = unpacked(call, 1, "B", bits, &of_weights)?;
    let scales = narrowest_scales(call, &of_blocks)?;
    let zeros = call.optional(3, |call, at| match call.input(at, "Zeros")?.dtype {
        F32 => reshaped(call, at, "Zeros", &of_blocks),
        _ => unpacked(call, at, "Zeros", bits, &of_blocks),
    })?;

    let mut axes = Axes::new(&[rows, &[columns.into()]].concat());
    let (row, column, k) = (axes.point()[..rows.len()].to_vec(), Var(rows.len()), axes.bind(depth));
    let (weight, part) = (read(weights, [column, k]), axes.divide(k, block).0);
    let of_block = |tensor| read(tensor, [column.into(), part.clone()]);
    let has_float_zeros = zeros.is_some_and(|zeros| call.dtype_of(zeros) == F32);
    let zero = zeros.map_or(literal(I32, 1 << (bits - 1)), of_block);
    let element = [row.clone(), vec![k.into()]].concat();
    let term = if has_float_zeros {
        a.at(element) * ((cast(F32, weight) - zero) * of_block(scales))
    } else if level == INT8_LEVEL {
        let (bytes, steps) = quantized_rows(call, a, block)?;
        let step = read(steps, [row.clone(), vec![part.clone()]].concat());
        let product = match blocks * block == depth {
            // Byte instructions take unsigned weights, so the zero point comes off each block's sum.
            true => {
                let times = if zeros.is_some() { 1 } else { 1 << (bits - 1) };
                let means = block_means(call, bytes, a.shape, block, times)?;
                let mean = read(means, [row, vec![part.clone()]].concat());
                let offset = if zeros.is_some() { cast(F32, zero) * mean } else { mean };
                cast(F32, read(bytes, element) * weight) - offset
            }
            false => cast(F32, read(bytes, element) * (weight - zero)),
        };
        product * step * of_block(scales)
    } else {
        a.at(element) * (cast(F32, weight - zero) * of_block(scales))
    };
    let bias = call.optional(5, |call, at| call.shaped_operand(at, "Bias", &[columns.into()]))?;
    call.result(axes, bias.into_iter().fold(sum([k], term), |sum, bias| sum + bias.at([column])))
}

fn bits(call: &mut OpCall) -> Result<i64> {
    let bits = call.int("bits")?.unwrap_or(4);
    require!(matches!(bits, 2 | 4 | 8), "attribute `bits` is {bits}, but must be 2, 4 or 8");
    Ok(bits)
}

fn block_size(block: i64) -> Result<i64> {
    require!(
        (16..=MAX_EXTENT).contains(&block) && block.count_ones() == 1,
        "attribute `block_size` is {block}, but must be a power of 2 from 16"
    );
    Ok(block)
}

/// `GatherBlockQuantized`. An index that is out of range gives zeros.
pub fn gather(call: &mut OpCall) -> Result<OpOutput> {
    let (data, indices) = (call.input(0, "Data")?, call.integers(1, "Indices")?);
    let (rank, bits) = (data.shape.len(), bits(call)?);
    let mut axis = |name, default| axis_position(call.int(name)?.unwrap_or(default), rank);
    let (gathered, blocked) = (axis("gather_axis", 0)?, axis("quantize_axis", 1)?);
    let block = block_size(call.int("block_size")?.unwrap_or(128))?;
    // Bytes hold several elements of the last axis.
    let (is_packed, last) = (data.element == Element::UInt8, rank - 1);
    let whole = resized(&data.shape, last, data.shape[last] * if is_packed { 8 / bits } else { 1 });
    require!(whole[gathered] != 0, "axis {gathered} of shape {whole:?} is empty");
    let blocks = resized(&whole, blocked, whole[blocked].div_ceil(block));

    let mut axes = Axes::new(&[&whole[..gathered], indices.shape, &whole[gathered + 1..]].concat());
    let (mut point, picked) = (axes.point(), axes.bind(whole[gathered]));
    let position = indices.at(point.splice(gathered..gathered + indices.rank(), [picked.into()]));
    let mut of_block = point.clone();
    of_block[blocked] = axes.divide(point[blocked].clone(), block).0;
    let data_has_zeros = call.has_input(3);
    let mut integer = |position, name, shape: &[Size], at: &[Index]| -> Result<Expr> {
        if !is_packed {
            let x = call.typed(position, name, I32)?;
            require!(x.shape == shape, "its input {name} has shape {:?}, not {shape:?}", x.shape);
            return Ok(x.at(at.to_vec()));
        }
        let matrix =
            unpacked(call, position, name, bits, &[shape[..last].elements(), shape[last]])?;
        Ok(read(matrix, [flat(&shape[..last], at), at[last].clone()]))
    };
    let value = integer(0, "Data", &whole, &point)?;
    let zero = match data_has_zeros {
        true => integer(3, "Zeros", &blocks, &of_block)?,
        false => literal(I32, if is_packed { 1 << (bits - 1) } else { 0 }),
    };
    let value = cast(F32, value - zero) * call.shaped_operand(2, "Scales", &blocks)?.at(of_block);
    let position = from_start(position, indices.dtype, whole[gathered]);
    let [first, end] = [0.into(), whole[gathered] - 1].map(|end| literal(indices.dtype, end));
    let exists = between(position.clone(), first.clone(), end.clone());
    call.result(
        axes,
        select(exists, lookup(picked, clamp(position, first, end), value), float(0.0)),
    )
}

/// An input of any shape, as a matrix.
fn reshaped(call: &mut OpCall, position: usize, name: &str, shape: &[Size]) -> Result<TensorId> {
    let x = call.operand(position, name)?;
    let fits = call.witness.equal(x.shape.elements(), shape.elements());
    require!(
        fits,
        "its input {name} has shape {:?}, but needs {} elements",
        x.shape,
        shape.elements()
    );
    match x.shape == shape {
        true => Ok(x.id),
        false => call.stage_over(name, shape, |axes| rearranged(x, axes)),
    }
}

/// The matrix whose rows an input of bytes holds, with so many bits for each element. Each row
/// starts at a new byte.
fn unpacked(
    call: &mut OpCall,
    position: usize,
    name: &str,
    bits: i64,
    shape @ &[rows, length]: &[Size; 2],
) -> Result<TensorId> {
    let element = call.input(position, name)?.element;
    require!(
        element == Element::UInt8,
        "its input {name} is {}, but must be uint8",
        element.name()
    );
    let per_byte = 8 / bits;
    if bits > 2
        && length.div_exact(per_byte).is_some()
        && let Some(view) = call.viewed(position, name, if bits == 4 { U4 } else { U8 }, shape)?
    {
        return Ok(view.id);
    }
    let bytes = reshaped(call, position, name, &[rows, length.div_ceil(per_byte)])?;
    call.stage_over(name, shape, |axes| {
        let (byte, place) = axes.divide(Var(1), per_byte);
        let byte = read(bytes, [Var(0).into(), byte]);
        let nibble = |at: Index| Expr::binary(BinaryOp::Nibble, byte.clone(), cast(I32, index(at)));
        match bits {
            8 => cast(U8, byte),
            4 => cast(U4, nibble(place)),
            _ => {
                let (half, quarter) =
                    (place.div_floor(2, &axes.ranges()), place.mod_floor(2, &axes.ranges()));
                let upper = quotient(nibble(half.clone()), literal(I32, 4));
                let lower = nibble(half) - upper.clone() * literal(I32, 4);
                cast(U4, select(eq(index(quarter), literal(I64, 0)), lower, upper))
            }
        }
    })
}

/// The scales, in 16 bits if that changes none. It often does not, since they are some of the
/// original model's 16-bit weights over a power of two. They are a fifth of what a product reads.
fn narrowest_scales(call: &mut OpCall, shape: &[Size]) -> Result<TensorId> {
    let scales = reshaped(call, 2, "Scales", shape)?;
    let narrow = call.narrow_weight(2).map(|stored| stored.dtype()).or_else(|| {
        let known = call.constant(2)?;
        let Data::F32(all) = known.data() else { return None };
        let holds_all = |format: HalfFloat| all.iter().all(|&scale| format.holds(scale));
        [Bf16, F16].into_iter().find(|dtype| dtype.half().is_some_and(holds_all))
    });
    match narrow {
        Some(narrow) => {
            call.stage_over("Scales", shape, |axes| cast(narrow, read(scales, axes.point())))
        }
        None => Ok(scales),
    }
}

/// A multiple of the mean of each block of bytes. It is exact, since a block's size is a power of two.
fn block_means(
    call: &mut OpCall,
    bytes: TensorId,
    shape: &[Size],
    block: i64,
    times: i64,
) -> Result<TensorId> {
    let last = shape.len() - 1;
    let shape = [&shape[..last], &[shape[last].div_ceil(block)]].concat();
    call.stage_over("Mean", &shape, |axes| {
        let within = axes.bind(block);
        let at = axes.point_with(last, Index::from(Var(last)) * block + within);
        cast(F32, sum([within], read(bytes, at))) * float(times as f64 / block as f64)
    })
}

/// Quantizes each block of A's rows to signed bytes. Returns those, and each block's step.
fn quantized_rows(call: &mut OpCall, a: TensorRef, block: i64) -> Result<(TensorId, TensorId)> {
    let last = a.rank() - 1;
    let shape = [&a.shape[..last], &[a.shape[last].div_ceil(block)]].concat();
    let steps = call.stage_over("Step", &shape, |axes| {
        let within = axes.bind(block);
        let at = axes.point_with(last, Index::from(Var(last)) * block + within);
        reduce(ReduceOp::Max, [within], abs(a.at_or(at, Scalar::F32(0.0), axes))) / float(127.0)
    })?;
    let bytes = call.stage_over("Bytes", a.shape, |axes| {
        let step = read(steps, axes.point_with(last, axes.divide(Var(last), block).0));
        // A block of zeros has a step of zero, and one of subnormals may have.
        cast(I8, round(a.here() / max(step, float(f32::MIN_POSITIVE))))
    })?;
    Ok((bytes, steps))
}
