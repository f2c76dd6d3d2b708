//! Tests of the graph passes. Each writes a graph as a function with one line for each node.
//! [`optimized`] checks that the passes keep its results, and the test asserts which nodes remain.

mod constants;
mod fusion;
mod layouts;
mod merged_axes;
mod numerics;
mod open_sizes;
mod random;
mod recurrences;
mod resnet;
mod transformers;
mod views;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tunesmith_graph::{constant_values, merge_open_axes, optimize, task_of};
use tunesmith_ir::{
    Caches, DType, Data, Expr, Func, Graph, Isa, Node, Role, Shape, Size, SizeSymbol, Target,
    Tensor, TensorId, ValueId, interpret, language,
};

const TARGET: Target = Target {
    isa: Isa::Avx2,
    extensions: tunesmith_ir::Extensions::NONE,
    caches: Caches { l1: 32 << 10, l2: 1 << 20, l3: 8 << 20 },
    threads: 1,
    cold: true,
};

/// A tensor of floats between -1 and 1, or of integers that are 0 or 1.
fn random_tensor(dtype: DType, shape: &[i64], rng: &mut fastrand::Rng) -> Arc<Tensor> {
    let elements = 0..shape.iter().product();
    let data = match dtype {
        DType::F32 => Data::F32(elements.map(|_: i64| rng.f32() * 2.0 - 1.0).collect()),
        _ => Data::I64(elements.map(|_| rng.i64(0..2)).collect()),
    };
    Arc::new(Tensor::new(shape.to_vec(), data).unwrap())
}

/// The values that an open graph is run with, for `B` and for `S`. The first are the typical ones.
const CALLS: [[i64; 2]; 5] = [[1, 4], [1, 1], [3, 1], [2, 3], [3, 8]];

/// Parses a function, in which the dimensions `B` and `S` are open. `S` is at most 8.
fn parse(source: &str) -> Func {
    let symbols = [SizeSymbol::new(0, 1), SizeSymbol { most: 8, ..SizeSymbol::new(1, 4) }];
    let dims =
        BTreeMap::from_iter(["B", "S"].map(String::from).into_iter().zip(symbols.map(Size::from)));
    let func =
        language::Definition::parse(source).and_then(|parsed| parsed.instantiate_open(&dims));
    func.unwrap_or_else(|error| panic!("{}", error.render("test.te", source)))
}

/// The graph with these values for its symbols.
fn fixed(graph: &Graph, call: [i64; 2]) -> Graph {
    let mut graph = graph.clone();
    graph.map_sizes(&|symbol| call[symbol.number].into());
    graph
}

/// Parses a function into a graph with a single node.
fn one_node(source: &str) -> Graph {
    let (func, mut rng) = (parse(source), fastrand::Rng::with_seed(1));
    let constants = func.tensors.iter().filter(|tensor| tensor.role == Role::Constant);
    let weights = constants.map(|w| random_tensor(w.dtype, &w.shape.typical(), &mut rng)).collect();
    Graph::from_func(func, weights)
}

/// Parses a function into a graph with one node for each stage. A node is named after its tensor,
/// and has one argument for each read.
fn graph(source: &str) -> Graph {
    let mut graph = one_node(source);
    let Node { func: whole, inputs, outputs, .. } = graph.nodes.remove(0);
    let interface = whole.arguments().zip(inputs).chain(whole.outputs.iter().copied().zip(outputs));
    let mut values: HashMap<TensorId, ValueId> = interface.collect();
    for stage in &whole.stages {
        let (mut func, mut inputs, mut body) = (Func::default(), Vec::new(), stage.body.clone());
        body.rewrite(&mut |expr| {
            if let Expr::Read(read) = expr {
                let (tensor, value) = (whole.tensor(read.tensor), values[&read.tensor]);
                let role = if tensor.role == Role::Constant { tensor.role } else { Role::Input };
                read.tensor = func.declare(&tensor.name, tensor.dtype, &tensor.shape, role);
                inputs.push(value);
            }
        });
        let tensor = whole.tensor(stage.output);
        func.outputs =
            vec![func.define(&tensor.name, tensor.shape.len(), stage.axes.clone(), body)];
        let output = *(values.entry(stage.output))
            .or_insert_with(|| graph.add_value(&tensor.name, tensor.dtype, &tensor.shape));
        graph.nodes.push(Node { name: tensor.name.clone(), func, inputs, outputs: vec![output] });
    }
    graph
}

/// The graph's outputs for seeded inputs, found by interpreting each node.
fn results(graph: &Graph) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut tensors: Vec<_> = graph.values.iter().map(|value| value.data.clone()).collect();
    for &id in &graph.inputs {
        tensors[id.0] =
            Some(random_tensor(graph.value(id).dtype, &graph.value(id).shape.typical(), &mut rng));
    }
    for node in &graph.nodes {
        // An argument whose axes are merged has the value's elements in another shape.
        let reshaped = |(argument, id): (TensorId, &ValueId)| {
            let data = tensors[id.0].as_ref().unwrap().data().clone();
            Tensor::new(node.func.tensor(argument).shape.typical(), data).unwrap()
        };
        let inputs = Vec::from_iter(node.func.arguments().zip(&node.inputs).map(reshaped));
        let inputs = Vec::from_iter(&inputs);
        for (id, tensor) in node.outputs.iter().zip(interpret::run(&node.func, &inputs).unwrap()) {
            tensors[id.0] = Some(Arc::new(tensor));
        }
    }
    let floats = |id: &ValueId| match tensors[id.0].as_ref().unwrap().data() {
        Data::F32(values) => values.to_vec(),
        other => panic!("an output holds {other:?}"),
    };
    graph.outputs.iter().flat_map(floats).collect()
}

/// Optimizes a graph, and checks the invariants that hold for every graph.
fn optimized(before: Graph) -> Graph {
    before.verify().unwrap();
    let after = optimize(before.clone(), &TARGET).graph;
    after.verify().unwrap();

    let interface = |graph: &Graph| {
        let interface = graph.inputs.iter().chain(&graph.outputs);
        interface.map(|&id| graph.value(id).to_string()).collect::<Vec<_>>()
    };
    assert_eq!(interface(&before), interface(&after));

    let constant = constant_values(&after);
    for node in &after.nodes {
        assert!(!(constant[node.outputs[0].0] && node.func.is_open()), "{after}");
        for (argument, input) in node.func.arguments().zip(&node.inputs) {
            let declared = node.func.tensor(argument).role == Role::Constant;
            assert_eq!(declared, constant[input.0] && !constant[node.outputs[0].0], "{after}");
            assert!(!constant[input.0] || after.value(*input).layout.is_row_major(), "{after}");
        }
    }

    // A plan makes its tasks once, before it knows the sizes.
    let mut tasks = after.clone();
    for node in &mut tasks.nodes {
        let mut task = task_of(&after, node);
        let key = task.at_typical_sizes().key();
        merge_open_axes(&mut task);
        assert_eq!(task.at_typical_sizes().key(), key, "{}", node.func);
        node.func = task.func;
    }
    for &call in &CALLS[..if before.is_open() { CALLS.len() } else { 1 }] {
        let expected = results(&fixed(&before, call));
        let actual = results(&fixed(&tasks, call));
        assert_eq!(expected.len(), actual.len());
        let tolerance =
            1e-4 * expected.iter().fold(1e-2, |largest, value| value.abs().max(largest));
        for (expected, actual) in expected.iter().zip(actual) {
            let is_near = (expected - actual).abs() <= tolerance;
            assert!(is_near, "{expected} became {actual} at {call:?}\n{after}");
        }
    }
    after
}

/// The nodes that run on every call.
fn run_nodes(graph: &Graph) -> Vec<&Node> {
    let constant = constant_values(graph);
    graph.nodes.iter().filter(|node| !constant[node.outputs[0].0]).collect()
}

/// The names of the values that are written to memory on every call, in order.
fn stored(graph: &Graph) -> String {
    let values = run_nodes(graph).into_iter().flat_map(|node| &node.outputs);
    values.map(|&id| graph.value(id).name.as_str()).collect::<Vec<_>>().join(" ")
}

fn keys(graph: &Graph) -> Vec<String> {
    run_nodes(graph).into_iter().map(|node| task_of(graph, node).at_typical_sizes().key()).collect()
}
