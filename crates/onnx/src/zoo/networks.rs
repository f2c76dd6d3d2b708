//! The five networks of the AutoTVM paper, at batch 1.

use super::network::{AFTER_RELU, Conv, Network, conv};
use crate::builder::{int, ints};
use crate::proto::{TensorProto, ValueInfoProto};

pub fn resnet18(network: &mut Network) {
    let stem = network.conv("conv1", "input", conv(3, 64, 7, 2), 1.0);
    // Scale down, since the 3x3 max pooling will nearly double the activations.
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
    network.classify(&x, from);
}

/// Two convolutions beside a shortcut. A block that adds channels halves the image.
fn basic_block(network: &mut Network, name: &str, x: &str, from: i64, to: i64) -> String {
    let part = |part: &str| format!("{name}.{part}");
    let stride = if from == to { 1 } else { 2 };
    let y = network.conv(&part("conv1"), x, conv(from, to, 3, stride), AFTER_RELU);
    let y = network.batch_norm(&part("bn1"), &y, to, 1.0);
    let y = network.graph.add_node(&part("relu1"), "Relu", &[&y], &[]);
    let y = network.conv(&part("conv2"), &y, conv(to, to, 3, 1), AFTER_RELU);
    // A small scale on this branch keeps the residual sum from growing with depth.
    let y = network.batch_norm(&part("bn2"), &y, to, 0.3);
    let mut shortcut = x.to_owned();
    if from != to {
        shortcut = network.conv(&part("downsample.0"), x, conv(from, to, 1, stride), AFTER_RELU);
        shortcut = network.batch_norm(&part("downsample.1"), &shortcut, to, 0.9);
    }
    let sum = network.graph.add_node(&part("add"), "Add", &[&y, &shortcut], &[]);
    network.graph.add_node(&part("relu2"), "Relu", &[&sum], &[])
}

pub fn mobilenet(network: &mut Network) {
    let widths = [64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024];
    let stem = network.conv("stem", "input", conv(3, 32, 3, 2), 1.0);
    let (mut x, mut from) = (network.batch_norm_relu(&stem, 32), 32);
    for (number, to) in (1..).zip(widths) {
        let stride = if to > from && number > 1 { 2 } else { 1 };
        let depthwise = Conv { groups: from, ..conv(from, from, 3, stride) };
        x = network.conv(&format!("block{number}.depthwise"), &x, depthwise, AFTER_RELU);
        x = network.batch_norm_relu(&x, from);
        x = network.conv(&format!("block{number}.pointwise"), &x, conv(from, to, 1, 1), AFTER_RELU);
        (x, from) = (network.batch_norm_relu(&x, to), to);
    }
    network.classify(&x, from);
}

pub fn lstm(network: &mut Network) {
    let (words, width, steps) = (10_000, 650, 35);
    let table = network.filters("embedding.weight", &[words, width], 1, 1.0);
    let mut x = network.graph.add_node("embedding", "Gather", &[&table, "input"], &[]);
    network.graph.initializer.push(TensorProto::integers("direction_axis", &[1]));
    for name in ["lstm1", "lstm2"] {
        let [inputs, recurrent] = ["weight_ih", "weight_hh"].map(|part| {
            network.filters(&format!("{name}.{part}"), &[1, 4 * width, width], width, 2.0)
        });
        let (bias, size) = (network.bias(name, &[1, 8 * width]), [int("hidden_size", width)]);
        x = network.graph.add_node(name, "LSTM", &[&x, &inputs, &recurrent, &bias], &size);
        x = network.graph.add_node(
            &format!("{name}.squeeze"),
            "Squeeze",
            &[&x, "direction_axis"],
            &[],
        );
    }
    let weight = network.filters("projection.weight", &[width, words], width, 10.0);
    let x = network.graph.add_node("projection", "MatMul", &[&x, &weight], &[]);
    let bias = network.bias("projection", &[words]);
    network.graph.add_node("projection.add", "Add", &[&x, &bias], &[]);
    network.finish(&[steps, 1], &[steps, 1, words]);
    network.graph.input = vec![ValueInfoProto::new("input", TensorProto::INT64, &[steps, 1])];
}

pub fn dqn(network: &mut Network) {
    let layers = [conv(4, 32, 8, 4), conv(32, 64, 4, 2), conv(64, 64, 3, 1)];
    let mut x = "input".to_owned();
    for (number, layer) in (1..).zip(layers) {
        x = network.conv(&format!("conv{number}"), &x, Conv { pad: 0, ..layer }, AFTER_RELU);
        network.add_bias(&x, layer.to);
        x = network.graph.add_node(&format!("relu{number}"), "Relu", &[&x], &[]);
    }
    let x = network.graph.add_node("flatten", "Flatten", &[&x], &[]);
    let x = network.dense("fc1", &x, [64 * 7 * 7, 512], AFTER_RELU);
    let x = network.graph.add_node("relu4", "Relu", &[&x], &[]);
    network.dense("fc2", &x, [512, 18], AFTER_RELU);
    network.finish(&[1, 4, 84, 84], &[1, 18]);
}

pub fn dcgan(network: &mut Network) {
    let first = Conv { pad: 0, ..conv(100, 1024, 4, 1) };
    let (mut x, mut from) = (network.transposed_conv("up0", "input", first, 100, 1.0), 1024);
    for (number, to) in (1..).zip([512, 256, 128, 3]) {
        let layer = Conv { pad: 1, ..conv(from, to, 4, 2) };
        x = network.batch_norm_relu(&x, from);
        // Each output gathers a quarter of the window.
        x = network.transposed_conv(&format!("up{number}"), &x, layer, from * 4, AFTER_RELU);
        from = to;
    }
    network.graph.add_node("tanh", "Tanh", &[&x], &[]);
    network.finish(&[1, 100, 1, 1], &[1, 3, 64, 64]);
}
