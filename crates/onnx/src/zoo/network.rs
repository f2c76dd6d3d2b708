//! Writes a network's layers, with random weights that keep its activations near unit size.

use std::ops::Range;

use crate::builder::{int, ints};
use crate::proto::{GraphProto, TensorProto, ValueInfoProto};

/// The gain for weights that follow a ReLU, which halves the mean square.
pub const AFTER_RELU: f32 = 2.0;

/// A square convolution.
#[derive(Clone, Copy)]
pub struct Conv {
    pub from: i64,
    pub to: i64,
    pub kernel: i64,
    pub stride: i64,
    pub pad: i64,
    pub groups: i64,
}

/// An ungrouped convolution that is padded by half its kernel.
pub const fn conv(from: i64, to: i64, kernel: i64, stride: i64) -> Conv {
    Conv { from, to, kernel, stride, pad: kernel / 2, groups: 1 }
}

/// A builder of an ONNX graph. Methods that return a string give the name of the value that they
/// add.
pub struct Network {
    pub graph: GraphProto,
    pub rng: fastrand::Rng,
}

impl Network {
    pub fn uniform(&mut self, name: &str, shape: &[i64], range: Range<f32>) -> String {
        let draw = |_| range.start + (range.end - range.start) * self.rng.f32();
        let values = (0..shape.iter().product::<i64>()).map(draw);
        self.graph.initializer.push(TensorProto::floats(name, shape, values));
        name.into()
    }

    /// Random weights, scaled so that a sum of `terms` products has `gain` times the mean square of
    /// its inputs.
    pub fn filters(&mut self, name: &str, shape: &[i64], terms: i64, gain: f32) -> String {
        let bound = (3.0 * gain / terms as f32).sqrt();
        self.uniform(name, shape, -bound..bound)
    }

    pub fn bias(&mut self, layer: &str, shape: &[i64]) -> String {
        self.uniform(&format!("{layer}.bias"), shape, -0.1..0.1)
    }

    pub fn conv(&mut self, name: &str, x: &str, conv: Conv, gain: f32) -> String {
        let Conv { from, to, kernel, groups, .. } = conv;
        let (shape, terms) = ([to, from / groups, kernel, kernel], from / groups * kernel * kernel);
        let weight = self.filters(&format!("{name}.weight"), &shape, terms, gain);
        self.window(name, "Conv", &[x, &weight], conv)
    }

    pub fn transposed_conv(
        &mut self,
        name: &str,
        x: &str,
        conv: Conv,
        terms: i64,
        gain: f32,
    ) -> String {
        let shape = [conv.from, conv.to, conv.kernel, conv.kernel];
        let weight = self.filters(&format!("{name}.weight"), &shape, terms, gain);
        self.window(name, "ConvTranspose", &[x, &weight], conv)
    }

    fn window(&mut self, name: &str, operator: &str, inputs: &[&str], conv: Conv) -> String {
        let mut window = vec![
            ints("kernel_shape", &[conv.kernel; 2]),
            ints("strides", &[conv.stride; 2]),
            ints("pads", &[conv.pad; 4]),
        ];
        window.extend((conv.groups > 1).then(|| int("group", conv.groups)));
        self.graph.add_node(name, operator, inputs, &window)
    }

    /// Gives the layer that was added last a bias for each of its channels.
    pub fn add_bias(&mut self, layer: &str, channels: i64) {
        let bias = self.bias(layer, &[channels]);
        self.graph.node.last_mut().expect("there is a layer").input.push(bias);
    }

    pub fn dense(&mut self, name: &str, x: &str, [from, to]: [i64; 2], gain: f32) -> String {
        let weight = self.filters(&format!("{name}.weight"), &[to, from], from, gain);
        let bias = self.bias(name, &[to]);
        self.graph.add_node(name, "Gemm", &[x, &weight, &bias], &[int("transB", 1)])
    }

    /// Batch normalisation that multiplies by about `scale`.
    pub fn batch_norm(&mut self, name: &str, x: &str, channels: i64, scale: f32) -> String {
        let [gamma, beta, mean, variance] = [
            ("weight", 0.8 * scale..1.2 * scale),
            ("bias", -0.1..0.1),
            ("running_mean", -0.1..0.1),
            ("running_var", 0.8..1.2),
        ]
        .map(|(part, range)| self.uniform(&format!("{name}.{part}"), &[channels], range));
        self.graph.add_node(name, "BatchNormalization", &[x, &gamma, &beta, &mean, &variance], &[])
    }

    /// Batch normalisation and a ReLU, named after the layer before them.
    pub fn batch_norm_relu(&mut self, layer: &str, channels: i64) -> String {
        let normal = self.batch_norm(&format!("{layer}.bn"), layer, channels, 1.0);
        self.graph.add_node(&format!("{layer}.relu"), "Relu", &[&normal], &[])
    }

    /// Averages over the image, and scores 1000 classes.
    pub fn classify(&mut self, x: &str, channels: i64) {
        let x = self.graph.add_node("avgpool", "GlobalAveragePool", &[x], &[]);
        let x = self.graph.add_node("flatten", "Flatten", &[&x], &[]);
        self.dense("fc", &x, [channels, 1000], 1.0);
        self.finish(&[1, 3, 224, 224], &[1, 1000]);
    }

    /// Declares the input, and makes the last node's result the output.
    pub fn finish(&mut self, input: &[i64], output: &[i64]) {
        self.graph.input.push(ValueInfoProto::floats("input", input));
        self.graph.output.push(ValueInfoProto::floats("output", output));
        if let Some(last) = self.graph.node.last_mut() {
            last.output = vec!["output".into()];
        }
    }
}
