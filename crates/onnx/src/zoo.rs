//! Built-in models with seeded weights, as ordinary ONNX that other runtimes load too.

use std::ops::Range;

use crate::Model;
use crate::builder::{int, ints};
use crate::proto::{GraphProto, TensorProto, ValueInfoProto};

const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub description: String,
}

/// A square convolution, padded by half its kernel.
#[derive(Clone, Copy)]
struct Conv {
    from: i64,
    to: i64,
    kernel: i64,
    stride: i64,
}

const fn conv(from: i64, to: i64, kernel: i64, stride: i64) -> Conv {
    Conv { from, to, kernel, stride }
}

/// `c1` to `c12`, the ResNet-18 convolutions of the AutoTVM paper, with their input sizes.
const CONVOLUTIONS: [(i64, Conv); 12] = [
    (224, conv(3, 64, 7, 2)),
    (56, conv(64, 64, 3, 1)),
    (56, conv(64, 64, 1, 1)),
    (56, conv(64, 128, 3, 2)),
    (56, conv(64, 128, 1, 2)),
    (28, conv(128, 128, 3, 1)),
    (28, conv(128, 256, 3, 2)),
    (28, conv(128, 256, 1, 2)),
    (14, conv(256, 256, 3, 1)),
    (14, conv(256, 512, 3, 2)),
    (14, conv(256, 512, 1, 2)),
    (7, conv(512, 512, 3, 1)),
];

type Recipe = Box<dyn Fn(&mut Network)>;

fn catalogue() -> impl Iterator<Item = (Entry, Recipe)> {
    let description = "ResNet-18: a 3x224x224 image to 1000 classes".into();
    let network = (Entry { name: "resnet18".into(), description }, Box::new(resnet18) as Recipe);
    let layers = CONVOLUTIONS.into_iter().zip(1..).map(|((size, conv), number)| {
        let Conv { from, to, kernel, stride } = conv;
        let description = format!(
            "{kernel}x{kernel} convolution, stride {stride}, \
             {from} to {to} channels, on {size}x{size}"
        );
        let recipe: Recipe = Box::new(move |network| lone_conv(network, size, conv));
        (Entry { name: format!("c{number}"), description }, recipe)
    });
    [network].into_iter().chain(layers)
}

pub fn entries() -> Vec<Entry> {
    catalogue().map(|(entry, _)| entry).collect()
}

/// The named model, which takes `input` and gives `output`. One seed always gives the same weights.
pub fn build(name: &str, seed: u64) -> Option<Model> {
    let (entry, recipe) = catalogue().find(|(entry, _)| entry.name == name)?;
    let graph = GraphProto { name: entry.name, ..GraphProto::default() };
    let mut network = Network { graph, rng: fastrand::Rng::with_seed(seed) };
    recipe(&mut network);
    Some(Model::new(network.graph, OPSET, IR_VERSION).expect("the zoo's models are supported"))
}

fn lone_conv(network: &mut Network, size: i64, conv: Conv) {
    let reduced = (size - 1) / conv.stride + 1;
    network.conv("conv", "input", conv, 1.0);
    network.close(&[1, conv.from, size, size], &[1, conv.to, reduced, reduced]);
}

fn resnet18(network: &mut Network) {
    let stem = network.conv("conv1", "input", conv(3, 64, 7, 2), 1.0);
    // Taking the largest of nine will nearly double the size.
    let stem = network.batch_norm("bn1", &stem, 64, 0.55);
    let stem = network.graph.add_node("relu", "Relu", &[&stem], &[]);
    let window = [ints("kernel_shape", &[3, 3]), ints("strides", &[2, 2]), ints("pads", &[1; 4])];
    let mut x = network.graph.add_node("maxpool", "MaxPool", &[&stem], &window);
    let mut from = 64;
    for (layer, to) in (1..).zip([64, 128, 256, 512]) {
        x = basic_block(network, &format!("layer{layer}.0"), &x, from, to);
        x = basic_block(network, &format!("layer{layer}.1"), &x, to, to);
        from = to;
    }
    let x = network.graph.add_node("avgpool", "GlobalAveragePool", &[&x], &[]);
    let x = network.graph.add_node("flatten", "Flatten", &[&x], &[]);
    let weight = network.filters("fc.weight", &[1000, 512], 1.0);
    let bias = network.uniform("fc.bias", &[1000], -0.1..0.1);
    network.graph.add_node("fc", "Gemm", &[&x, &weight, &bias], &[int("transB", 1)]);
    network.close(&[1, 3, 224, 224], &[1, 1000]);
}

/// Two convolutions beside a shortcut. A block that adds channels halves the image.
fn basic_block(network: &mut Network, name: &str, x: &str, from: i64, to: i64) -> String {
    // A ReLU halves the mean square, which the weights after it restore.
    const GAIN: f32 = 2.0;
    let part = |part: &str| format!("{name}.{part}");
    let stride = if from == to { 1 } else { 2 };
    let y = network.conv(&part("conv1"), x, conv(from, to, 3, stride), GAIN);
    let y = network.batch_norm(&part("bn1"), &y, to, 1.0);
    let y = network.graph.add_node(&part("relu1"), "Relu", &[&y], &[]);
    let y = network.conv(&part("conv2"), &y, conv(to, to, 3, 1), GAIN);
    // A quiet branch keeps the sum from growing with depth.
    let y = network.batch_norm(&part("bn2"), &y, to, 0.3);
    let mut shortcut = x.to_owned();
    if from != to {
        shortcut = network.conv(&part("downsample.0"), x, conv(from, to, 1, stride), GAIN);
        shortcut = network.batch_norm(&part("downsample.1"), &shortcut, to, 0.9);
    }
    let sum = network.graph.add_node(&part("add"), "Add", &[&y, &shortcut], &[]);
    network.graph.add_node(&part("relu2"), "Relu", &[&sum], &[])
}

/// A graph in the making. Each method returns the name of what it adds.
struct Network {
    graph: GraphProto,
    rng: fastrand::Rng,
}

impl Network {
    fn uniform(&mut self, name: &str, shape: &[i64], range: Range<f32>) -> String {
        let draw = |_| range.start + (range.end - range.start) * self.rng.f32();
        let values = (0..shape.iter().product::<i64>()).map(draw);
        self.graph.initializer.push(TensorProto::floats(name, shape, values));
        name.into()
    }

    /// Weights whose outputs have `gain` times the mean square of their inputs.
    fn filters(&mut self, name: &str, shape: &[i64], gain: f32) -> String {
        let bound = (3.0 * gain / shape[1..].iter().product::<i64>() as f32).sqrt();
        self.uniform(name, shape, -bound..bound)
    }

    fn conv(&mut self, name: &str, x: &str, conv: Conv, gain: f32) -> String {
        let Conv { from, to, kernel, stride } = conv;
        let weight = self.filters(&format!("{name}.weight"), &[to, from, kernel, kernel], gain);
        let window = [
            ints("kernel_shape", &[kernel; 2]),
            ints("strides", &[stride; 2]),
            ints("pads", &[kernel / 2; 4]),
        ];
        self.graph.add_node(name, "Conv", &[x, &weight], &window)
    }

    /// Batch normalisation that multiplies by about `scale`.
    fn batch_norm(&mut self, name: &str, x: &str, channels: i64, scale: f32) -> String {
        let [gamma, beta, mean, variance] = [
            ("weight", 0.8 * scale..1.2 * scale),
            ("bias", -0.1..0.1),
            ("running_mean", -0.1..0.1),
            ("running_var", 0.8..1.2),
        ]
        .map(|(part, range)| self.uniform(&format!("{name}.{part}"), &[channels], range));
        self.graph.add_node(name, "BatchNormalization", &[x, &gamma, &beta, &mean, &variance], &[])
    }

    /// Declares the input, and makes the last node's result the output.
    fn close(&mut self, input: &[i64], output: &[i64]) {
        self.graph.input.push(ValueInfoProto::floats("input", input));
        self.graph.output.push(ValueInfoProto::floats("output", output));
        if let Some(last) = self.graph.node.last_mut() {
            last.output = vec!["output".into()];
        }
    }
}
