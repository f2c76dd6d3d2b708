//! A graph for a range of lengths gives what the graph for each length does.

use std::sync::Arc;

use tunesmith_graph::{Bounded, bound};
use tunesmith_ir::{Data, Graph, Tensor, interpret};

use crate::{graph, random_tensor};

const FIRST: i64 = 3;
const STEPS: i64 = 6;

/// `N` in the source is the length, and `M` one more.
fn at(source: &str, step: i64) -> Graph {
    let length = FIRST + step;
    graph(&source.replace('N', &length.to_string()).replace('M', &(length + 1).to_string()))
}

fn bounded(source: &str) -> Option<Bounded> {
    bound([&at(source, 0), &at(source, 1), &at(source, STEPS)], STEPS)
}

fn run(graph: &Graph, inputs: Vec<Arc<Tensor>>) -> Option<Vec<f32>> {
    let mut tensors: Vec<_> = graph.values.iter().map(|value| value.data.clone()).collect();
    graph.inputs.iter().zip(inputs).for_each(|(id, tensor)| tensors[id.0] = Some(tensor));
    for node in &graph.nodes {
        let inputs: Vec<_> =
            node.inputs.iter().map(|id| tensors[id.0].as_deref().unwrap()).collect();
        tensors[node.outputs[0].0] =
            Some(interpret::run(&node.func, &inputs).ok()?.remove(0).into());
    }
    let Data::F32(values) = tensors[graph.outputs[0].0].as_ref()?.data() else { panic!() };
    Some(values.to_vec())
}

/// Grows a tensor along its first axis, with values that would spoil any result.
fn padded(tensor: &Tensor, shape: &[i64]) -> Arc<Tensor> {
    let (mut data, count) = (tensor.data().clone(), shape.iter().product::<i64>() as usize);
    match &mut data {
        Data::F32(values) => values.to_mut().resize(count, f32::NAN),
        Data::I64(values) => values.resize(count, 1 << 40),
        _ => panic!(),
    }
    Arc::new(Tensor::new(shape.to_vec(), data).unwrap())
}

#[track_caller]
fn holds_at_every_length(source: &str) {
    let (Bounded { graph, outputs }, mut rng) =
        (bounded(source).unwrap(), fastrand::Rng::with_seed(1));
    graph.verify().unwrap();
    for step in 0..=STEPS {
        let exact = at(source, step);
        let values = exact.inputs.iter().map(|&id| exact.value(id));
        let inputs: Vec<_> =
            values.map(|own| random_tensor(own.dtype, &own.shape, &mut rng)).collect();
        let long =
            inputs.iter().zip(&graph.inputs).map(|(own, &id)| padded(own, &graph.value(id).shape));
        let counter = Tensor::new(Vec::new(), Data::I32(vec![step as i32])).unwrap();
        let found = run(&graph, long.chain([counter.into()]).collect());
        let expected = run(&exact, inputs);
        let count = expected.as_ref().map_or(0, Vec::len);
        assert_eq!(found.map(|all| all[..count].to_vec()), expected, "step {step}");
        let extents: Vec<_> = outputs[0].iter().map(|line| line.at(step)).collect();
        assert_eq!(extents, exact.value(exact.outputs[0]).shape);
    }
}

#[test]
fn attention_over_a_cache_and_a_new_row() {
    holds_at_every_length(
        "def f(Past: f32[N, 2], Row: f32[1, 2], Q: f32[2]) -> Y {
            K[j < M, d] = select(j < N, Past[j, d] ?? 0, Row[j - N, d] ?? 0)
            S[j] = sum[d](Q[d] * K[j, d])
            Peak[] = max[j](S[j])
            E[j] = exp(S[j] - Peak[])
            Y[d] = sum[j](E[j] * K[j, d]) / N
        }",
    );
}

#[test]
fn borders_and_offsets_follow_the_length() {
    holds_at_every_length("def f(X: f32[N]) -> Y { Y[i < M] = X[i] ?? 7 + X[i + 1] ?? 9 }");
    holds_at_every_length("def f(X: f32[N]) -> Y { Y[i < 2] = X[N - 2 + i] }");
    holds_at_every_length("def f(X: f32[N]) -> Y { Y[i < N] = X[N - 1 - i] * f32(i + M) }");
}

#[test]
fn a_lookup_fails_just_where_it_would_have() {
    holds_at_every_length("def f(I: i64[N], T: f32[2]) -> Y { Y[i] = T[I[i]] }");
    holds_at_every_length(
        "def f(X: f32[N], I: i64[2]) -> Y {
            J[i] = I[i] * 0 + 5
            Y[i] = X[J[i]]
        }",
    );
}

#[test]
fn what_is_not_in_line_with_the_length_is_refused() {
    assert!(bounded("def f(X: f32[N]) -> Y { Y[i < N / 2] = X[2*i] }").is_none());
    assert!(bounded("def f(X: f32[N, N]) -> Y { Y[i < N * N] = X[i / N, i % N] }").is_none());
    assert!(bounded("def f(X: f32[N]) -> Y { Y[i < 20 - N] = X[0] }").is_none());
}
