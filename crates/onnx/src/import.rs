//! Walks a model's nodes and builds the graph, folding shape arithmetic on the way.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tunesmith_ir::{DType, Func, Graph, Layout, Node, Tensor, Value, ValueId, interpret};

use crate::call::{Call, Outcome};
use crate::error::{Error, Result, refuse, require};
use crate::proto::{NodeProto, TensorProto};
use crate::{Model, Shapes, ops, order, tensors};

/// Integer operators on known tensors up to this size are evaluated at import, since a later
/// operator may need the result as a shape. Other constant work runs at load, as compiled code.
const FOLD_ELEMENTS: i64 = 256;

pub fn import(model: &Model, shapes: &Shapes) -> Result<Graph> {
    let mut importer = Importer::new(model)?;
    for (input, shape) in model.inputs().iter().zip(shapes.bind(model.inputs())?) {
        let id = importer.graph.add_value(&input.name, input.dtype, &shape);
        importer.graph.inputs.push(id);
        importer.define(&input.name, Binding::Placed(id))?;
    }
    for node in order::producers_first(&model.graph.node)? {
        importer.add_node(node).map_err(|error| error.within(node.place()))?;
    }
    require!(!model.graph.output.is_empty(), "the model has no outputs");
    for name in model.graph.output.iter().map(|output| &output.name) {
        importer.add_output(name).map_err(|error| error.within(format!("output `{name}`")))?;
    }
    Ok(importer.graph)
}

/// What a name in the model stands for.
#[derive(Clone)]
enum Binding<'a> {
    /// An initializer that nothing has needed yet.
    Stored(&'a TensorProto),
    /// Known elements, which join the graph as a weight only if a kernel reads them.
    Known(Arc<Tensor>),
    Placed(ValueId),
}

struct Importer<'a> {
    model: &'a Model,
    graph: Graph,
    scope: HashMap<&'a str, Binding<'a>>,
    /// The names that some node, or the caller, reads.
    used: HashSet<&'a String>,
}

impl<'a> Importer<'a> {
    fn new(model: &'a Model) -> Result<Self> {
        let outputs = model.graph.output.iter().map(|output| &output.name);
        let used = model.graph.node.iter().flat_map(|node| &node.input).chain(outputs).collect();
        let mut importer = Self { model, graph: Graph::default(), scope: HashMap::new(), used };
        for tensor in &model.graph.initializer {
            importer.define(&tensor.name, Binding::Stored(tensor))?;
        }
        Ok(importer)
    }

    fn define(&mut self, name: &'a str, binding: Binding<'a>) -> Result<()> {
        require!(self.scope.insert(name, binding).is_none(), "`{name}` is defined twice");
        Ok(())
    }

    /// A name's type and shape, and its elements if they are known.
    fn describe(&mut self, name: &'a str) -> Result<Value> {
        let tensor = match self.scope.get(name) {
            None => refuse!("no input, initializer or node defines `{name}`"),
            Some(Binding::Placed(id)) => return Ok(self.graph.value(*id).clone()),
            Some(Binding::Known(tensor)) => tensor.clone(),
            Some(Binding::Stored(proto)) => tensors::load(proto, self.model.folder.as_deref())
                .map_err(|error| error.within(format!("initializer `{name}`")))?
                .into(),
        };
        self.scope.insert(name, Binding::Known(Arc::clone(&tensor)));
        let (dtype, shape) = (tensor.dtype(), tensor.shape().to_vec());
        let layout = Layout::row_major(shape.len());
        Ok(Value { name: name.to_owned(), dtype, shape, layout, data: Some(tensor) })
    }

    /// A name's place in the graph.
    fn place(&mut self, name: &'a str) -> Result<ValueId> {
        if let Some(Binding::Placed(id)) = self.scope.get(name) {
            return Ok(*id);
        }
        let weight = self.describe(name)?;
        self.graph.values.push(weight);
        let id = ValueId(self.graph.values.len() - 1);
        self.scope.insert(name, Binding::Placed(id));
        Ok(id)
    }

    fn add_node(&mut self, node: &'a NodeProto) -> Result<()> {
        require!(node.output.iter().any(|name| !name.is_empty()), "it has no output");
        let mut bindings = self.apply(node)?.into_iter();
        for name in &node.output {
            match bindings.next() {
                Some(binding) if !name.is_empty() => self.define(name, binding)?,
                None if !name.is_empty() && self.used.contains(name) => {
                    refuse!("its output `{name}` is not supported, but the model uses it")
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// What the node's outputs stand for, as far as they are supported.
    fn apply(&mut self, node: &'a NodeProto) -> Result<Vec<Binding<'a>>> {
        let given = |name: &'a String| (!name.is_empty()).then(|| self.describe(name)).transpose();
        let inputs = node.input.iter().map(given).collect::<Result<Vec<_>>>()?;
        let mut call = Call::new(self.model, node, &inputs);
        let outcome = ops::apply(&mut call)?;
        let (func, arguments) = call.finish(&outcome)?;
        match outcome {
            Outcome::Known(tensor) => return Ok(vec![Binding::Known(tensor.into())]),
            Outcome::Input(at) => return Ok(vec![self.scope[node.input[at].as_str()].clone()]),
            Outcome::Computed(_) | Outcome::Steps(_) => {}
        }
        let known = arguments.iter().map(|&at| inputs[at].as_ref()?.data.as_deref());
        if let Some(known) =
            known.collect::<Option<Vec<_>>>().filter(|_| is_shape_arithmetic(&func))
        {
            let outputs =
                interpret::run(&func, &known).map_err(|cause| Error::Refused(cause.to_string()))?;
            return Ok(outputs.into_iter().map(|tensor| Binding::Known(tensor.into())).collect());
        }
        let ids = arguments.iter().map(|&at| self.place(&node.input[at])).collect::<Result<_>>()?;
        let results = match outcome {
            Outcome::Steps(_) => self.push_steps(node, &func, ids),
            _ => vec![self.push(node.label(), func, ids, &node.output[0])],
        };
        Ok(results.into_iter().map(Binding::Placed).collect())
    }

    /// Makes a node of each stage, and returns the values of the function's outputs.
    fn push_steps(&mut self, node: &NodeProto, whole: &Func, inputs: Vec<ValueId>) -> Vec<ValueId> {
        let mut values: HashMap<_, _> = whole.arguments().zip(inputs).collect();
        for stage in &whole.stages {
            let (func, arguments) = whole.stage_alone(stage);
            let name = format!("{}.{}", node.label(), whole.tensor(stage.output).name);
            let number = whole.outputs.iter().position(|&output| output == stage.output);
            let given = number.and_then(|at| node.output.get(at)).filter(|name| !name.is_empty());
            let inputs = arguments.iter().map(|argument| values[argument]).collect();
            values.insert(stage.output, self.push(&name, func, inputs, given.unwrap_or(&name)));
        }
        whole.outputs.iter().map(|output| values[output]).collect()
    }

    fn push(&mut self, name: &str, func: Func, inputs: Vec<ValueId>, output: &str) -> ValueId {
        let result = func.tensor(func.outputs[0]);
        let id = self.graph.add_value(output, result.dtype, &result.shape);
        self.graph.nodes.push(Node { name: name.to_owned(), func, inputs, outputs: vec![id] });
        id
    }

    /// Each output needs a node's value to itself, so an input, a weight or a repeat is copied.
    fn add_output(&mut self, name: &'a str) -> Result<()> {
        let mut id = self.place(name)?;
        let value = self.graph.value(id).clone();
        if value.data.is_some()
            || self.graph.inputs.contains(&id)
            || self.graph.outputs.contains(&id)
        {
            let node = NodeProto {
                op_type: "Identity".into(),
                input: vec![name.to_owned()],
                ..NodeProto::default()
            };
            let inputs = [Some(value)];
            let mut call = Call::new(self.model, &node, &inputs);
            let outcome = ops::copy(&mut call)?;
            id = self.push(name, call.finish(&outcome)?.0, vec![id], name);
        }
        // An Identity node may have given the value this name as a second one.
        self.graph.values[id.0].name = name.to_owned();
        self.graph.outputs.push(id);
        Ok(())
    }
}

fn is_shape_arithmetic(func: &Func) -> bool {
    func.tensor(func.outputs[0]).dtype != DType::F32
        && func.tensors.iter().all(|tensor| tensor.elements() <= FOLD_ELEMENTS)
}
