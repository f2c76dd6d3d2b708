//! Helpers that compare an open import with the fixed imports of the shapes that it serves.

mod guards;
mod networks;
mod operators;
mod segments;

use tunesmith_ir::DType;

use super::*;
use crate::{Element, LiveTensor, Openness, Request, Signature};

/// A call's input shapes.
type Call<'a> = &'a [&'a [i64]];

impl Case {
    /// An input of floats whose shape is written as `n,3,?`.
    fn open(self, name: &str, dims: &str) -> Self {
        self.open_typed(name, TensorProto::FLOAT, dims)
    }

    fn open_typed(self, name: &str, element: i32, dims: &str) -> Self {
        let dims: Vec<_> = dims.split_terminator(',').collect();
        let numbers: Vec<_> = dims.iter().map(|dim| dim.parse().unwrap_or(-1)).collect();
        let mut info = ValueInfoProto::new(name, element, &numbers);
        let tensor = info.r#type.as_mut().unwrap().tensor_type.as_mut().unwrap();
        for (dim, name) in tensor.shape.as_mut().unwrap().dim.iter_mut().zip(dims) {
            dim.dim_param = name.into();
        }
        self.edit(|graph| graph.input.push(info))
    }

    fn list(self, name: &str, values: &[i64]) -> Self {
        self.integers(name, &[values.len() as i64], values)
    }

    fn random(self, name: &str, shape: &[i64]) -> Self {
        let Data::F32(values) = sample(DType::F32, shape).into_data() else { unreachable!() };
        self.weight(name, shape, &values)
    }

    /// Adds the nodes that give one dimension of a tensor, as a vector of one element.
    fn dimension(self, name: &str, of: &str, axis: i64) -> Self {
        self.list(&format!("{name}.axis"), &[axis])
            .node(&format!("{name}.shape = Shape {of}"), &[])
            .node(&format!("{name} = Gather {name}.shape {name}.axis"), &[])
    }

    fn model(&self) -> Model {
        Model::decode(&self.bytes()).unwrap()
    }

    /// Checks that all the calls give one open import, and that it agrees with each fixed import.
    #[track_caller]
    fn serves(&self, calls: &[Call]) -> Imported {
        let model = self.model();
        let import =
            |call: Call| with_request(&model, &live(&model, call), |request| request.import_open());
        let first = import(calls[0]).unwrap();
        for &call in calls {
            let (own, tensors) = (import(call).unwrap(), live(&model, call));
            assert_eq!(own.segment.domain, first.segment.domain, "at {call:?}");
            assert_eq!(format!("{:?}", own.graph), format!("{:?}", first.graph), "at {call:?}");
            assert!(first.segment.obstacle.is_none());
            let fixed = with_request(&model, &tensors, |request| request.import(&request.shapes()));
            let [open, fixed] =
                [&first, &fixed.unwrap()].map(|imported| results(imported, &tensors));
            for (open, fixed) in open.iter().zip(&fixed) {
                assert_close(&open.1.array.to_shared(), &fixed.1.array.to_shared(), call);
            }
        }
        first
    }

    /// Checks that the import for the first call serves none of the others, nor theirs the first.
    #[track_caller]
    fn separates(&self, first: Call, others: &[Call]) {
        let model = self.model();
        for (witness, other) in others.iter().flat_map(|&other| [(first, other), (other, first)]) {
            let imported =
                with_request(&model, &live(&model, witness), |request| request.import_open());
            let values = imported.ok().and_then(|own| own.segment.bind(&live(&model, other)));
            assert_eq!(values, None, "{witness:?} and {other:?}");
        }
    }
}

#[track_caller]
fn assert_close(a: &Tensor, b: &Tensor, call: Call) {
    assert_eq!((a.dtype(), a.shape()), (b.dtype(), b.shape()), "at {call:?}");
    let is_close = match (a.data(), b.data()) {
        (Data::F32(a), Data::F32(b)) => {
            a.iter().zip(b.iter()).all(|(a, b)| a.to_bits() == b.to_bits() || (a - b).abs() < 1e-5)
        }
        (a, b) => a == b,
    };
    assert!(is_close, "at {call:?}: {a:?} is not {b:?}");
}

/// Floats from -1 to 1, or integers that are 0 or 1.
fn sample(dtype: DType, shape: &[i64]) -> Tensor {
    let count = shape.iter().product::<i64>();
    let mut rng = fastrand::Rng::with_seed(count as u64);
    let data = match dtype {
        DType::F32 => Data::F32((0..count).map(|_| 2.0 * rng.f32() - 1.0).collect()),
        _ => Data::I64((0..count).map(|_| rng.i64(0..2)).collect()),
    };
    Tensor::new(shape.into(), data).unwrap()
}

fn live(model: &Model, call: Call) -> Vec<LiveTensor<'static>> {
    let tensor = |((input, shape), openness): ((&Signature, &&[i64]), _)| LiveTensor {
        openness,
        ..LiveTensor::owning(sample(input.element.carrier(), shape), input.element)
    };
    model.inputs().iter().zip(call).zip(Openness::of_inputs(model.inputs())).map(tensor).collect()
}

/// Calls `then` with the request for the model's first segment.
fn with_request<T>(model: &Model, tensors: &[LiveTensor], then: impl FnOnce(&Request) -> T) -> T {
    let (bodies, body) = (model.bodies(), model.bodies().main());
    let symbols = &bodies.list[body].inputs;
    then(&Request { bodies, body, position: 0, symbols, tensors, non_tensors: &[] })
}

/// Runs a segment with the interpreter, and returns what is live after it.
#[track_caller]
fn results<'a>(
    Imported { graph, segment }: &Imported,
    tensors: &[LiveTensor<'a>],
) -> Vec<(crate::Symbol, LiveTensor<'a>)> {
    let values = segment.bind(tensors).expect("the segment serves the tensors");
    let mut graph = graph.clone();
    graph.map_sizes(&|symbol| values[symbol.number].into());
    let feeds = segment.feeds.iter().map(|&at| Tensor::clone(&tensors[at].array.to_shared()));
    let outputs: Vec<_> = run(&graph, &Vec::from_iter(feeds)).into_iter().map(Into::into).collect();
    let result = |(symbol, value): &crate::LiveOut| match value {
        crate::SymbolValue::Tensor(tensor) => {
            (*symbol, tensor.live(tensors, &values, &outputs).unwrap())
        }
        _ => panic!("a result is no tensor"),
    };
    segment.results.iter().map(result).collect()
}

/// The range and the typical value of each symbol.
fn ranges(imported: &Imported) -> Vec<[i64; 3]> {
    let symbols = imported.segment.domain.symbols.iter().map(|source| source.symbol);
    symbols.map(|symbol| [symbol.least, symbol.typical, symbol.most]).collect()
}

fn output_shape(Imported { graph, .. }: &Imported) -> String {
    format!("{:?}", graph.value(graph.outputs[0]).shape)
}

const MAX: i64 = tunesmith_ir::SizeSymbol::MAX;
