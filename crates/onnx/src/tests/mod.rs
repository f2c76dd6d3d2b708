//! Helpers that build a small model, encode and import it, and run it with the interpreter.

mod files;
mod graphs;
mod open;
mod operators;

use std::collections::HashMap;

use prost::Message;
use tunesmith_ir::{Data, Graph, Role, Tensor, interpret};

use crate::builder::{int, ints};
use crate::error::Result;
use crate::proto::{AttributeProto, AttributeType, GraphProto, TensorProto, ValueInfoProto};
use crate::proto::{FunctionProto, ModelProto};
use crate::{Error, Imported, Model, Shapes};

/// A model under construction, with the values to feed it. Its output is `y` unless changed.
struct Case {
    graph: GraphProto,
    functions: Vec<FunctionProto>,
    opset: i64,
    feeds: Vec<Tensor>,
}

fn case(opset: i64) -> Case {
    let output = vec![ValueInfoProto::floats("y", &[])];
    Case {
        graph: GraphProto { output, ..GraphProto::default() },
        functions: Vec::new(),
        opset,
        feeds: Vec::new(),
    }
}

fn tensor(shape: &[i64], values: &[f32]) -> Tensor {
    Tensor::new(shape.into(), Data::F32(values.to_vec().into())).unwrap()
}

fn float(name: &str, value: f32) -> AttributeProto {
    AttributeProto { f: Some(value), ..AttributeProto::new(name, AttributeType::Float) }
}

fn text(name: &str, value: &str) -> AttributeProto {
    AttributeProto { s: value.into(), ..AttributeProto::new(name, AttributeType::String) }
}

impl Case {
    fn input(mut self, name: &str, shape: &[i64], values: &[f32]) -> Self {
        self.graph.input.push(ValueInfoProto::floats(name, shape));
        self.feeds.push(tensor(shape, values));
        self
    }

    /// An input `x` that holds 1, 2, 3 and so on.
    fn counting(self, shape: &[i64]) -> Self {
        let values: Vec<_> = (1..=shape.iter().product::<i64>()).map(|n| n as f32).collect();
        self.input("x", shape, &values)
    }

    fn stored(mut self, tensor: TensorProto) -> Self {
        self.graph.initializer.push(tensor);
        self
    }

    fn weight(self, name: &str, shape: &[i64], values: &[f32]) -> Self {
        self.stored(TensorProto::floats(name, shape, values.iter().copied()))
    }

    fn integers(self, name: &str, shape: &[i64], values: &[i64]) -> Self {
        let (name, dims, int64_data) = (name.into(), shape.into(), values.into());
        let data_type = TensorProto::INT64;
        self.stored(TensorProto { name, dims, data_type, int64_data, ..TensorProto::default() })
    }

    /// Adds a node written as `y = Op a b`, where `_` is an input left out.
    fn node(mut self, line: &str, attributes: &[AttributeProto]) -> Self {
        let words: Vec<_> = line.split(' ').map(|word| word.trim_matches('_')).collect();
        self.graph.add_node(words[0], words[2], &words[3..], attributes);
        self
    }

    fn edit(mut self, change: impl FnOnce(&mut GraphProto)) -> Self {
        change(&mut self.graph);
        self
    }

    fn bytes(&self) -> Vec<u8> {
        ModelProto {
            functions: self.functions.clone(),
            ..ModelProto::new(self.graph.clone(), self.opset)
        }
        .encode_to_vec()
    }

    fn import(&self) -> Result<Graph> {
        Ok(Model::decode(&self.bytes())?.import(&Shapes::default())?.expect("it is one segment"))
    }

    /// Imports the model as one graph, and interprets that to get the outputs.
    fn run(&self) -> Result<Vec<Tensor>> {
        let shapes: Vec<_> = self.feeds.iter().map(|feed| feed.shape().to_vec()).collect();
        let Imported { graph, segment, .. } =
            Model::decode(&self.bytes())?.import_whole(&shapes)?;
        let feeds: Vec<_> = segment.feeds.iter().map(|&at| self.feeds[at].clone()).collect();
        let outputs = try_run(&graph, &feeds);
        let mut outputs = outputs.map_err(|cause| Error::Refused(cause.to_string()))?;
        segment.empty_outputs().for_each(|(at, empty)| outputs.insert(at, empty.clone()));
        Ok(outputs)
    }

    #[track_caller]
    fn gives(&self, shape: &[i64], values: &[f32]) {
        assert_eq!(self.run().unwrap(), [tensor(shape, values)]);
    }

    #[track_caller]
    fn is_refused(&self, words: &str) {
        assert_refused(self.run(), words);
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    match result.map(drop) {
        Err(Error::Refused(message)) => assert!(message.contains(words), "{message}"),
        other => panic!("expected a refusal with {words:?}, but got {other:?}"),
    }
}

fn run(graph: &Graph, feeds: &[Tensor]) -> Vec<Tensor> {
    try_run(graph, feeds).unwrap()
}

fn try_run(graph: &Graph, feeds: &[Tensor]) -> std::result::Result<Vec<Tensor>, interpret::Error> {
    graph.verify().unwrap();
    let mut values: HashMap<_, _> = graph.inputs.iter().zip(feeds.to_vec()).collect();
    for node in &graph.nodes {
        for (argument, id) in node.func.arguments().zip(&node.inputs) {
            let constant = node.func.tensor(argument).role == Role::Constant;
            assert_eq!(constant, graph.value(*id).data.is_some());
        }
        let argument = |id| values.get(id).or(graph.value(*id).data.as_deref()).unwrap();
        let arguments: Vec<_> = node.inputs.iter().map(argument).collect();
        let results = interpret::run(&node.func, &arguments)?;
        values.extend(node.outputs.iter().zip(results));
    }
    Ok(graph.outputs.iter().map(|id| values[id].clone()).collect())
}
