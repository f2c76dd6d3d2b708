//! Quantized operators. Sums of products are exact, in 32-bit integers, and scales apply in `f32`.

use tunesmith_ir::DType::{F32, I32};
use tunesmith_ir::{DType, Expr, ReduceOp, Scalar, Size, Var};

use super::host::resized;
use super::linear::product;
use super::reduce::Reduction;
use super::terms::*;
use super::window::convolution;
use crate::axes::{Axes, TensorRef, axis_position};
use crate::element::Element;
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

/// Which elements of a tensor share a scale or a zero point.
#[derive(Clone, Copy)]
struct Granularity {
    axis: i64,
    /// The size of the blocks along the axis, or 0 if the quantization is not blocked.
    block: i64,
}

impl Granularity {
    fn along(axis: i64) -> Self {
        Self { axis, block: 0 }
    }

    fn read(call: &mut OpCall) -> Result<Self> {
        Ok(Self {
            axis: call.int("axis")?.unwrap_or(1),
            block: call.int("block_size")?.unwrap_or(0),
        })
    }

    /// Reads the scale or zero point that is input `position`, for an element of a tensor of
    /// `shape`.
    fn parameter(
        self,
        call: &mut OpCall,
        position: usize,
        shape: &[Size],
        to: DType,
    ) -> Result<Expr> {
        let (name, dtype) = (format!("Parameter{position}"), call.input(position, "scale")?.dtype);
        if call.input(position, &name)?.shape.iter().all(|&size| size == 1) {
            return Ok(convert(dtype, to, call.number(position, &name, dtype)?));
        }
        let (values, axes) = (call.operand(position, &name)?, Axes::new(shape));
        let axis = axis_position(self.axis, shape.len())?;
        let blocks = |block: i64| resized(shape, axis, shape[axis].div_ceil(block));
        let has_shape = |shape: &[Size]| call.witness.same_shape(values.shape, shape);
        let value = match self.block {
            0 if has_shape(&[shape[axis]]) => values.at([Var(axis)]),
            0 if values.rank() > 1 => values.broadcast(call.witness, &axes)?,
            block @ 1.. if has_shape(&blocks(block)) => values
                .at(axes.point_with(axis, axes.divide(Var(axis), block.min(shape[axis].most())).0)),
            _ if values.shape.iter().all(|&size| call.witness.equal(size, 1)) => {
                values.at(vec![0; values.rank()])
            }
            _ => {
                refuse!("a scale or zero point of shape {:?} does not fit {shape:?}", values.shape)
            }
        };
        Ok(convert(dtype, to, value))
    }

    /// An element of `x`, the input at `position`, minus the optional input at `zero`.
    fn centred(
        self,
        call: &mut OpCall,
        x: TensorRef,
        [position, zero]: [usize; 2],
    ) -> Result<Expr> {
        // The cast changes no value. It tells later passes the range of one that arrives wide.
        let storage = call.input(position, "x")?.element.storage();
        let zero = call.optional(zero, |call, at| self.parameter(call, at, x.shape, I32))?;
        Ok(zero.into_iter().fold(convert(I32, storage, x.here()), |x, zero| x - zero))
    }

    /// Adds a stage for the input at `position` minus its zero point, the input at `zero`.
    fn operand<'a>(
        self,
        call: &mut OpCall<'a>,
        [position, zero]: [usize; 2],
    ) -> Result<TensorRef<'a>> {
        let x = call.typed(position, &format!("Quantized{position}"), I32)?;
        let centred = self.centred(call, x, [position, zero])?;
        call.mapped("Centred", x, |_| centred)
    }

    /// Adds the node's result: `value`, already divided by the scale, is rounded, shifted by the
    /// zero point at input `zero`, and saturated.
    fn result(self, call: &mut OpCall, axes: Axes, value: Expr, zero: usize) -> Result<OpOutput> {
        let zero_type =
            call.optional(zero, |call, at| call.input(at, "zero_point"))?.map(|zero| zero.element);
        let element = zero_type.or(call.element("output_dtype")?).unwrap_or(Element::UInt8);
        let narrow = element.range().is_some() && element.carrier() == I32;
        require!(narrow, "it cannot quantize to {}", element.name());
        call.declare(0, element);
        let zero = call.optional(zero, |call, at| self.parameter(call, at, &axes.shape(), I32))?;
        call.result(axes, quantized(value, zero, element))
    }
}

/// Rounds a value, adds the zero point, and saturates. Clamping first gives the same, and leaves the
/// rest to integers.
fn quantized(value: Expr, zero: Option<Expr>, element: Element) -> Expr {
    let (low, high) = element.range().expect("a quantized type is narrow");
    let zero = zero.filter(|zero| *zero != literal(I32, 0));
    let [low, high] = [low, high].map(|end| match &zero {
        None => literal(F32, end),
        Some(Expr::Const(Scalar::I32(zero))) => literal(F32, end - i64::from(*zero)),
        Some(zero) => literal(F32, end) - cast(F32, zero.clone()),
    });
    let whole = cast(I32, round(clamp(value, low, high)));
    convert(I32, element.storage(), zero.into_iter().fold(whole, |whole, zero| whole + zero))
}

pub fn quantize(call: &mut OpCall) -> Result<OpOutput> {
    call.int("saturate")?; // It matters only for 8-bit floats.
    call.element("precision")?;
    let (x, granularity) = (call.operand(0, "X")?, Granularity::read(call)?);
    let value = convert(x.dtype, F32, x.here()) / granularity.parameter(call, 1, x.shape, F32)?;
    granularity.result(call, Axes::new(x.shape), value, 2)
}

pub fn dequantize(call: &mut OpCall) -> Result<OpOutput> {
    let (x, granularity) = (call.typed(0, "X", I32)?, Granularity::read(call)?);
    let element = call.element("output_dtype")?.unwrap_or(call.input(1, "x_scale")?.element);
    require!(element.carrier() == F32, "it cannot dequantize to {}", element.name());
    call.declare(0, element);
    let scale = granularity.parameter(call, 1, x.shape, F32)?;
    let body = cast(F32, granularity.centred(call, x, [0, 2])?) * scale;
    call.result(Axes::new(x.shape), body)
}

pub fn dynamic_quantize(call: &mut OpCall) -> Result<OpOutput> {
    let x = call.typed(0, "X", F32)?;
    let all = Reduction::new(x.shape, |_| true, false);
    let low = all.read_result(all.stage(
        call,
        "Low",
        min(all.of(ReduceOp::Min, all.term(x)), float(0.0)),
    )?);
    let high = all.read_result(all.stage(
        call,
        "High",
        max(all.of(ReduceOp::Max, all.term(x)), float(0.0)),
    )?);
    let step = (high.clone() - low.clone()) / float(255.0);
    let scale =
        call.stage_over("Scale", &[], |_| select(eq(high, low.clone()), float(1.0), step))?;
    let byte = |value| saturated(value, Element::UInt8);
    let zero = call.stage_over("Zero", &[], |_| byte(round(neg(low) / all.read_result(scale))))?;
    let y = call.mapped("Y", x, |x| {
        quantized(x / all.read_result(scale), Some(all.read_result(zero)), Element::UInt8)
    })?;
    [0, 2].into_iter().for_each(|output| call.declare(output, Element::UInt8));
    Ok(OpOutput::Stages(vec![y.id, scale, zero]))
}

/// A product of two quantized tensors.
#[derive(Clone, Copy)]
pub struct QuantizedProduct {
    /// For each factor, the axis along which its parameters may vary: in the factor, and in the
    /// result.
    axes: [[i64; 2]; 2],
    multiply: fn(&mut OpCall, TensorRef, TensorRef) -> Result<(Axes, Expr)>,
    has_bias: bool,
}

pub const MAT_MUL: QuantizedProduct = QuantizedProduct {
    axes: [[-2, -2], [-1, -1]],
    multiply: |call, a, b| product(call.witness, a, b),
    has_bias: false,
};
pub const CONV: QuantizedProduct =
    QuantizedProduct { axes: [[0, 0], [0, 1]], multiply: convolution, has_bias: true };

impl QuantizedProduct {
    /// `inputs` holds the input positions of each factor and of its zero point.
    fn multiplied(self, call: &mut OpCall, inputs: [[usize; 2]; 2]) -> Result<(Axes, Expr)> {
        let a = Granularity::along(self.axes[0][0]).operand(call, inputs[0])?;
        let b = Granularity::along(self.axes[1][0]).operand(call, inputs[1])?;
        (self.multiply)(call, a, b)
    }

    /// The exact result, in 32 bits.
    pub fn integer(self, call: &mut OpCall) -> Result<OpOutput> {
        let (axes, body) = self.multiplied(call, [[0, 2], [1, 3]])?;
        call.declare(0, Element::Int32);
        call.result(axes, body)
    }

    /// The result, quantized again.
    pub fn requantized(self, call: &mut OpCall) -> Result<OpOutput> {
        let (axes, mut total) = self.multiplied(call, [[0, 2], [3, 5]])?;
        let (shape, [a, b]) = (axes.shape(), self.axes.map(|axes| Granularity::along(axes[1])));
        if self.has_bias && call.has_input(8) {
            let bias = call.typed(8, "B", I32)?;
            require!(
                call.witness.same_shape(bias.shape, &shape[1..2]),
                "B has shape {:?}, not [{}]",
                bias.shape,
                shape[1]
            );
            total = total + bias.at([Var(1)]);
        }
        let scale = a.parameter(call, 1, &shape, F32)? * b.parameter(call, 4, &shape, F32)?;
        let scale = scale / a.parameter(call, 6, &shape, F32)?;
        a.result(call, axes, cast(F32, total) * scale, 7)
    }
}
