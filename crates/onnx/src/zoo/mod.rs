//! Built-in models with seeded weights, as ordinary ONNX that other runtimes load too.

mod network;
mod networks;

use prost::Message;

use self::network::{Conv, Network, conv};
use crate::Model;
use crate::proto::{GraphProto, ModelProto};

const OPSET: i64 = 17;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZooEntry {
    pub name: String,
    pub description: String,
}

type BuildFn = fn(&mut Network);

const NETWORKS: [(&str, &str, BuildFn); 5] = [
    ("resnet18", "ResNet-18: a 3x224x224 image to 1000 classes", networks::resnet18),
    ("mobilenet", "MobileNet v1: a 3x224x224 image to 1000 classes", networks::mobilenet),
    (
        "lstm",
        "a language model of two LSTM layers: 35 words to the next ones' scores",
        networks::lstm,
    ),
    ("dqn", "a deep Q-network: four 84x84 frames to the values of 18 actions", networks::dqn),
    ("dcgan", "DCGAN's generator: 100 numbers to a 3x64x64 image", networks::dcgan),
];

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

type BoxedBuildFn = Box<dyn Fn(&mut Network)>;

fn catalogue() -> impl Iterator<Item = (ZooEntry, BoxedBuildFn)> {
    let networks = NETWORKS.into_iter().map(|(name, description, build)| {
        (
            ZooEntry { name: name.into(), description: description.into() },
            Box::new(build) as BoxedBuildFn,
        )
    });
    let layers = CONVOLUTIONS.into_iter().zip(1..).map(|((size, conv), number)| {
        let Conv { from, to, kernel, stride, .. } = conv;
        let description = format!(
            "{kernel}x{kernel} convolution, stride {stride}, \
             {from} to {to} channels, on {size}x{size}"
        );
        let build: BoxedBuildFn = Box::new(move |network| single_conv(network, size, conv));
        (ZooEntry { name: format!("c{number}"), description }, build)
    });
    networks.chain(layers)
}

pub fn entries() -> Vec<ZooEntry> {
    catalogue().map(|(entry, _)| entry).collect()
}

/// The named model, which takes `input` and gives `output`. One seed always gives the same weights.
pub fn build(name: &str, seed: u64) -> Option<Model> {
    Some(Model::from_proto(&proto(name, seed)?).expect("the zoo's models are supported"))
}

/// The model that [`build`] gives, as the bytes of an ONNX file.
pub fn encode(name: &str, seed: u64) -> Option<Vec<u8>> {
    Some(proto(name, seed)?.encode_to_vec())
}

fn proto(name: &str, seed: u64) -> Option<ModelProto> {
    let (entry, build) = catalogue().find(|(entry, _)| entry.name == name)?;
    let graph = GraphProto { name: entry.name, ..GraphProto::default() };
    let mut network = Network { graph, rng: fastrand::Rng::with_seed(seed) };
    build(&mut network);
    Some(ModelProto::new(network.graph, OPSET))
}

fn single_conv(network: &mut Network, size: i64, conv: Conv) {
    let reduced = (size - 1) / conv.stride + 1;
    network.conv("conv", "input", conv, 1.0);
    network.finish(&[1, conv.from, size, size], &[1, conv.to, reduced, reduced]);
}
