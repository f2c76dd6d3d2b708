//! Small models, taken through their encoded form and run by the interpreter.

mod files;
mod graphs;
mod operators;

use std::collections::HashMap;
use std::sync::Arc;

use prost::Message;
use tunesmith_ir::{Data, Graph, Role, Tensor, interpret};

use crate::builder::{int, ints};
use crate::error::Result;
use crate::proto::{AttributeProto, AttributeType, GraphProto, TensorProto, ValueInfoProto};
use crate::proto::{FunctionProto, ModelProto};
use crate::{Array, Engine, Error, Imported, Model, Request, Segment, Shapes, Value};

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
    Tensor::new(shape.into(), Data::F32(values.into())).unwrap()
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

    /// The outputs, and how many segments ran.
    fn run(&self) -> Result<(Vec<Tensor>, usize)> {
        let (inputs, mut engine) = (
            self.feeds.iter().map(|own| Value::Tensor(Array::Shared(own.clone().into()))),
            Interpreter(0),
        );
        let outputs = Model::decode(&self.bytes())?.run(inputs, &mut engine)?;
        Ok((
            outputs
                .iter()
                .flat_map(Value::tensors)
                .map(|own| Tensor::clone(&own.to_shared()))
                .collect(),
            engine.0,
        ))
    }

    #[track_caller]
    fn gives(&self, shape: &[i64], values: &[f32]) {
        assert_eq!(self.run().unwrap().0, [tensor(shape, values)]);
    }

    #[track_caller]
    fn is_refused(&self, words: &str) {
        assert_refused(self.run(), words);
    }
}

/// Counts the segments that it runs.
struct Interpreter(usize);

impl Engine for Interpreter {
    type Error = Error;

    fn run(&mut self, request: &Request) -> Result<(Arc<Segment>, Vec<Tensor>)> {
        self.0 += 1;
        let Imported { graph, segment, .. } = request.import(&request.shapes())?;
        assert!(segment.holds_for(request.items));
        let feed = |&at: &usize| Tensor::clone(&request.items[at].array.to_shared());
        let outputs = try_run(&graph, &Vec::from_iter(segment.feeds.iter().map(feed)));
        Ok((segment.into(), outputs.map_err(|cause| Error::Refused(cause.to_string()))?))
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
