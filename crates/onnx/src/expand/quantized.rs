//! Quantized operators, as the float ones between `DequantizeLinear` and `QuantizeLinear`. The graph's
//! passes bring that form back to integers.

use tunesmith_ir::Data;

use super::{Expansion, Wire};
use crate::builder::{int, text};
use crate::element::Element;
use crate::error::{Result, require};

impl Expansion<'_> {
    /// The input at a position, whose scale and zero point follow it.
    fn dequantized(&mut self, position: usize) -> Wire {
        let inputs = [0, 1, 2].map(|offset| self.input(position + offset));
        self.op("DequantizeLinear", &inputs)
    }

    /// Quantizes by the scale at a position and the zero point after it. Without a zero point, the
    /// result has the type of the first input.
    fn quantized(&mut self, value: Wire, position: usize) -> Wire {
        let (scale, like) = (self.input(position), self.input(0));
        let zero = self.input(position + 1).or_else(|| {
            let zero = self.scalar(Data::I32(vec![0]));
            self.op("CastLike", &[zero, like])
        });
        self.op("QuantizeLinear", &[value, scale, zero])
    }

    /// Applies `operator` with the channels as the second axis, if the node has them as the last.
    fn channels_first(
        &mut self,
        is_last: bool,
        value: Wire,
        operator: impl FnOnce(&mut Self, Wire) -> Wire,
    ) -> Wire {
        let moved = |x: &mut Self, value, equation| match is_last {
            true => x.op_with("Einsum", &[value], &[text("equation", equation)]),
            false => value,
        };
        let value = moved(self, value, "n...c->nc...");
        let result = operator(self, value);
        moved(self, result, "nc...->n...c")
    }

    /// The exact product of two quantized matrices, as floats. Each of the others is for both.
    pub(super) fn scaled_product(
        &mut self,
        [a, b]: [Wire; 2],
        scales: [Wire; 2],
        [y, z]: [Wire; 2],
    ) -> Wire {
        let product = self.op("MatMulInteger", &[a, b, y, z]);
        let (product, scale) = (self.cast(product, Element::Float), self.op("Mul", &scales));
        self.op("Mul", &[product, scale])
    }
}

/// An operator on `count` quantized inputs.
pub fn on_dequantized(x: &mut Expansion, operator: &str, count: usize) -> Result<Vec<Wire>> {
    let operands = Vec::from_iter((0..count).map(|number| x.dequantized(3 * number)));
    let attributes = x.other_attributes();
    let result = x.op_with(operator, &operands, &attributes);
    Ok(vec![x.quantized(result, 3 * count)])
}

pub fn in_channels_first(x: &mut Expansion, operator: &str) -> Result<Vec<Wire>> {
    let (is_last, input) = (x.flag("channels_last", false)?, x.dequantized(0));
    let attributes = x.other_attributes();
    let result =
        x.channels_first(is_last, input, |x, input| x.op_with(operator, &[input], &attributes));
    Ok(vec![x.quantized(result, 3)])
}

pub fn conv(x: &mut Expansion) -> Result<Vec<Wire>> {
    let (is_last, mut inputs) = (x.flag("channels_last", false)?, x.inputs::<9>());
    let attributes = x.other_attributes();
    Ok(vec![x.channels_first(is_last, inputs[0], |x, input| {
        inputs[0] = input;
        x.op_with("QLinearConv", &inputs, &attributes)
    })])
}

pub fn nhwc_max_pool(x: &mut Expansion) -> Result<Vec<Wire>> {
    let (input, attributes) = (x.input(0), x.other_attributes());
    Ok(vec![x.channels_first(true, input, |x, input| x.op_with("MaxPool", &[input], &attributes))])
}

pub fn softmax(x: &mut Expansion) -> Result<Vec<Wire>> {
    let (opset, axis) = (x.required_int("opset")?, x.int("axis")?);
    let input = x.dequantized(0);
    let result =
        x.op_with("Softmax", &[input], &Vec::from_iter(axis.map(|axis| int("axis", axis))));
    x.nodes.last_mut().expect("it was just added").opset = opset;
    Ok(vec![x.quantized(result, 3)])
}

pub fn concat(x: &mut Expansion) -> Result<Vec<Wire>> {
    let count = x.node.inputs.len();
    require!(count % 3 == 2, "each of its tensors must have a scale and a zero point");
    let parts = Vec::from_iter((2..count).step_by(3).map(|position| x.dequantized(position)));
    let attributes = x.other_attributes();
    let whole = x.op_with("Concat", &parts, &attributes);
    Ok(vec![x.quantized(whole, 0)])
}

pub fn choose(x: &mut Expansion) -> Result<Vec<Wire>> {
    let inputs = [x.input(0), x.dequantized(1), x.dequantized(4)];
    let chosen = x.op("Where", &inputs);
    Ok(vec![x.quantized(chosen, 7)])
}

pub fn gemm(x: &mut Expansion) -> Result<Vec<Wire>> {
    let [_, a_scale, _, b, b_scale, b_zero, c, y_scale] = x.inputs();
    let attributes = x.other_attributes();
    let (alpha, columns) = (x.float_or("alpha", 1.0)?, i64::from(!x.flag("transB", false)?));
    let a = x.dequantized(0);
    let b = x.op_with("DequantizeLinear", &[b, b_scale, b_zero], &[int("axis", columns)]);
    let c = c.and_then(|_| {
        let (c, scale) = (x.cast(c, Element::Float), x.op("Mul", &[a_scale, b_scale]));
        let scale = x.with_number("Mul", scale, alpha);
        x.op("Mul", &[c, scale])
    });
    let result = x.op_with("Gemm", &[a, b, c], &attributes);
    Ok(vec![if y_scale.is_some() { x.quantized(result, 7) } else { result }])
}

pub fn mat_mul_to_float(x: &mut Expansion) -> Result<Vec<Wire>> {
    let [a, b, a_scale, b_scale, a_zero, b_zero, bias] = x.inputs();
    let product = x.scaled_product([a, b], [a_scale, b_scale], [a_zero, b_zero]);
    Ok(vec![x.maybe("Add", product, bias)])
}

pub fn dynamic_mat_mul(x: &mut Expansion) -> Result<Vec<Wire>> {
    let [a, b, b_scale, b_zero, bias] = x.inputs();
    let [a, a_scale, a_zero] = x.node("DynamicQuantizeLinear", &[a], &[]);
    let product = x.scaled_product([a, b], [a_scale, b_scale], [a_zero, b_zero]);
    Ok(vec![x.maybe("Add", product, bias)])
}

pub fn dynamic_lstm(x: &mut Expansion) -> Result<Vec<Wire>> {
    let mut inputs = x.inputs::<8>();
    for (position, parameters) in [(1, 8), (2, 10)] {
        // A direction has one of each parameter, or one for each column.
        let [scale, zero] = [parameters, parameters + 1].map(|at| {
            let given = x.input(at);
            x.along("Reshape", given, &[0, 1, -1], &[])
        });
        let weights = x.op("DequantizeLinear", &[inputs[position], scale, zero]);
        inputs[position] = x.op_with("Einsum", &[weights], &[text("equation", "dij->dji")]);
    }
    let attributes = x.other_attributes();
    Ok(x.node::<3>("LSTM", &inputs, &attributes).into())
}
