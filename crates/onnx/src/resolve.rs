//! Turns a file's graphs into [`Bodies`]: names resolved, functions expanded and weights read.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::Path;

use prost::bytes::Bytes;

use crate::bodies::{Bodies, Body, BodyNode, Symbol, SymbolOrigin};
use crate::element::Element;
use crate::error::{Result, refuse, require};
use crate::file::Weight;
use crate::lists::ListOperator;
use crate::proto::{AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto};
use crate::proto::{OperatorSetIdProto, TensorProto, is_standard};
use crate::upgrade::upgrade;
use crate::{
    Signature, control, expand, log_softmax, ops, order, stft_phase, tensors, unsupported,
};

/// The supported opsets. A later one may change what an operator means, so it is refused until its
/// changes have been reviewed.
const OPSETS: RangeInclusive<i64> = 1..=29;
/// How deeply functions and subgraphs may nest, and how many nodes they may expand to.
const MAX_NESTING: usize = 48;
const MAX_NODES: usize = 1 << 20;

/// What a name stands for.
#[derive(Clone, Copy)]
enum NameBinding<'a> {
    Symbol(Symbol),
    /// An optional input that a function's caller left out.
    Absent,
    /// An initializer, which is read when a node first names it.
    Stored(Symbol, &'a TensorProto),
}

/// The names that are visible in a graph, or in one call of a function.
struct NameScope<'a, 'outer> {
    names: HashMap<&'a str, NameBinding<'a>>,
    outer: Option<&'outer NameScope<'a, 'outer>>,
    /// The attributes of the function's call, and then the function's defaults.
    arguments: &'outer [(&'a str, &'a AttributeProto)],
    opset: Option<i64>,
    /// A prefix for the names within a function, to tell its calls apart.
    prefix: String,
    depth: usize,
}

struct Resolver<'a> {
    model: &'a ModelProto,
    folder: Option<&'a Path>,
    bodies: Bodies,
    nodes: usize,
}

/// Resolves a model's `graph`, which becomes the last body. `folder` is where external data lies.
pub fn resolve(model: &ModelProto, graph: &GraphProto, folder: Option<&Path>) -> Result<Bodies> {
    let mut resolver = Resolver { model, folder, bodies: Bodies::default(), nodes: 0 };
    unsupported::check(model, graph)?;
    // Files had no list of opsets before version 3 of the format.
    let opset =
        standard_opset(&model.opset_import)?.or(matches!(model.ir_version, 1 | 2).then_some(1));
    require!(
        opset.is_some() || !model.opset_import.is_empty() || !model.functions.is_empty(),
        "the model names no ONNX opset; it may be cut short"
    );
    let (names, prefix) = Default::default();
    resolver.add_body(
        graph,
        &NameScope { names, outer: None, arguments: &[], opset, prefix, depth: 0 },
    )?;
    Ok(resolver.bodies)
}

fn standard_opset(imports: &[OperatorSetIdProto]) -> Result<Option<i64>> {
    let opset = imports.iter().find(|set| is_standard(&set.domain)).map(|set| set.version);
    if let Some(opset) = opset.filter(|opset| !OPSETS.contains(opset)) {
        let (oldest, newest) = OPSETS.into_inner();
        refuse!("the model uses opset {opset}; opsets {oldest} to {newest} are supported");
    }
    Ok(opset)
}

impl<'a> NameScope<'a, '_> {
    fn define(&mut self, name: &'a str, binding: NameBinding<'a>) -> Result<()> {
        require!(self.names.insert(name, binding).is_none(), "`{name}` is defined twice");
        Ok(())
    }

    fn find(&self, name: &str) -> Option<NameBinding<'a>> {
        self.names.get(name).copied().or_else(|| self.outer?.find(name))
    }

    /// A node's attributes by name. One that refers to an attribute of the enclosing function takes
    /// that one's value, or is dropped if there is none.
    fn attributes(&self, node: &'a NodeProto) -> Vec<(&'a str, &'a AttributeProto)> {
        let given =
            node.attribute.iter().filter_map(|attribute| match attribute.ref_attr_name.as_str() {
                "" => Some((attribute.name.as_str(), attribute)),
                name => {
                    let (_, value) = self.arguments.iter().find(|(given, _)| *given == name)?;
                    Some((&attribute.name, *value))
                }
            });
        given.collect()
    }
}

impl<'a> Resolver<'a> {
    fn add_body(&mut self, graph: &'a GraphProto, outer: &NameScope<'a, '_>) -> Result<usize> {
        require!(graph.sparse_initializer.is_empty(), "sparse initializers are not supported");
        let (names, prefix, depth) = (HashMap::new(), outer.prefix.clone(), outer.depth + 1);
        let mut scope = NameScope { names, outer: Some(outer), prefix, depth, ..*outer };
        for tensor in &graph.initializer {
            let symbol = self.bodies.add_symbol(format!("{}{}", scope.prefix, tensor.name));
            scope.define(&tensor.name, NameBinding::Stored(symbol, tensor))?;
        }
        let mut inputs = Vec::new();
        for name in graph.fed_inputs().map(|input| &input.name) {
            inputs.push(self.bodies.add_symbol(format!("{}{name}", scope.prefix)));
            scope.define(name, NameBinding::Symbol(inputs[inputs.len() - 1]))?;
        }
        let (mut nodes, mut outputs, earlier) =
            (Vec::new(), Vec::new(), self.bodies.constants.len());
        self.add_nodes(&graph.node, &mut scope, &mut nodes)?;
        for output in &graph.output {
            let location = format!("output `{}`", output.name);
            let symbol =
                self.read(&output.name, &scope).map_err(|error| error.within(&location))?;
            let Some(symbol) = symbol else { refuse!("{location} is left out") };
            outputs.push((symbol, Signature::of(output).ok()));
        }
        log_softmax::rewrite(&mut nodes);
        stft_phase::rewrite(&mut nodes, &self.bodies);
        let body = Body::new(inputs, nodes, outputs, &self.bodies);
        Ok(self.bodies.add_body(body, earlier))
    }

    /// Resolves a name that is read. An initializer is loaded on its first read.
    fn read(&mut self, name: &str, scope: &NameScope) -> Result<Option<Symbol>> {
        let symbol = match scope.find(name) {
            _ if name.is_empty() => return Ok(None),
            None => refuse!("no input, initializer or node defines `{name}`"),
            Some(NameBinding::Absent) => return Ok(None),
            Some(NameBinding::Symbol(symbol)) => symbol,
            Some(NameBinding::Stored(symbol, _)) if self.bodies[symbol].is_read => symbol,
            Some(NameBinding::Stored(symbol, proto)) => {
                let within = |error: crate::Error| error.within(format!("initializer `{name}`"));
                let element = Element::from_code(proto.data_type.into()).map_err(within)?;
                let tensor = match element {
                    Element::String => self.bodies.strings.load(proto),
                    _ => tensors::load(proto, self.folder),
                };
                let tensor = tensor.map_err(within)?;
                self.bodies[symbol].origin =
                    SymbolOrigin::Weight(Weight::new(tensor).into(), element);
                symbol
            }
        };
        self.bodies[symbol].is_read = true;
        Ok(Some(symbol))
    }

    fn add_nodes(
        &mut self,
        protos: &'a [NodeProto],
        scope: &mut NameScope<'a, '_>,
        nodes: &mut Vec<BodyNode>,
    ) -> Result<()> {
        require!(
            scope.depth <= MAX_NESTING,
            "functions and subgraphs nest over {MAX_NESTING} deep"
        );
        for proto in order::producers_first(protos)? {
            self.nodes += 1;
            require!(self.nodes <= MAX_NODES, "the model has more than {MAX_NODES} nodes");
            self.add_node(proto, scope, nodes).map_err(|error| error.within(proto.location()))?;
        }
        Ok(())
    }

    fn add_node(
        &mut self,
        proto: &'a NodeProto,
        scope: &mut NameScope<'a, '_>,
        nodes: &mut Vec<BodyNode>,
    ) -> Result<()> {
        require!(proto.output.iter().any(|name| !name.is_empty()), "it has no output");
        let attributes = scope.attributes(proto);
        if let ("Constant", [name], [("value", AttributeProto { t: Some(tensor), .. })], []) =
            (&*proto.op_type, &proto.output[..], &attributes[..], &proto.input[..])
        {
            let symbol = self.bodies.add_symbol(format!("{}{name}", scope.prefix));
            return scope.define(name, NameBinding::Stored(symbol, tensor));
        }
        let inputs = proto.input.iter().map(|name| self.read(name, scope));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let outputs = match self.model.function_of(proto) {
            Some(function) => self.expand(function, proto, &inputs, scope, nodes)?,
            None => self.add_operator(proto, inputs, scope, nodes)?,
        };
        for (name, output) in proto.output.iter().zip(outputs).filter(|(name, _)| !name.is_empty())
        {
            scope.define(name, output.map_or(NameBinding::Absent, NameBinding::Symbol))?;
        }
        Ok(())
    }

    /// Inlines a call of a function into `nodes`, and returns the symbols of its outputs.
    fn expand(
        &mut self,
        function: &'a FunctionProto,
        call: &'a NodeProto,
        inputs: &[Option<Symbol>],
        caller: &NameScope<'a, '_>,
        nodes: &mut Vec<BodyNode>,
    ) -> Result<Vec<Option<Symbol>>> {
        let fits =
            inputs.len() <= function.input.len() && call.output.len() <= function.output.len();
        require!(fits, "it has more inputs or outputs than its function");
        let mut arguments = caller.attributes(call);
        arguments.extend(
            function.attribute_proto.iter().map(|default| (default.name.as_str(), default)),
        );
        let mut scope = NameScope {
            names: HashMap::new(),
            outer: None,
            arguments: &arguments,
            opset: standard_opset(&function.opset_import)?.or(caller.opset),
            prefix: format!("{}{}/", caller.prefix, call.label()),
            depth: caller.depth + 1,
        };
        for (position, name) in function.input.iter().enumerate() {
            let given = inputs.get(position).copied().flatten();
            scope.define(name, given.map_or(NameBinding::Absent, NameBinding::Symbol))?;
        }
        self.add_nodes(&function.node, &mut scope, nodes)?;
        let wanted = function.output.iter().zip(&call.output);
        wanted
            .map(|(inner, name)| self.read(if name.is_empty() { "" } else { inner }, &scope))
            .collect()
    }

    fn add_operator(
        &mut self,
        proto: &'a NodeProto,
        inputs: Vec<Option<Symbol>>,
        scope: &NameScope<'a, '_>,
        nodes: &mut Vec<BodyNode>,
    ) -> Result<Vec<Option<Symbol>>> {
        // A file whose operators are all of other domains need not name one.
        let implied = (!is_standard(&proto.domain)).then_some(*OPSETS.end());
        let Some(opset) = scope.opset.or(implied) else { refuse!("the model names no ONNX opset") };
        let (mut attribute, mut subgraphs) = (Vec::new(), Vec::new());
        for (name, given) in scope.attributes(proto) {
            if let (Some(graph), true) = (&given.g, control::is_control(proto)) {
                subgraphs.push((name.to_owned(), self.add_body(graph, scope)?));
                continue;
            }
            let mut copy = AttributeProto { name: name.to_owned(), ..given.clone() };
            // A view would keep the whole file in memory.
            copy.t.iter_mut().for_each(|t| t.raw_data = Bytes::copy_from_slice(&t.raw_data));
            attribute.push(copy);
        }
        let named = |name: &String| (!name.is_empty()).then(|| format!("{}{name}", scope.prefix));
        let symbols = proto.output.iter().map(|name| Some(self.bodies.add_symbol(named(name)?)));
        let outputs: Vec<_> = symbols.collect();
        let name_of =
            |symbol: &Option<Symbol>| symbol.map(|symbol| self.bodies[symbol].name.clone());
        let mut proto = NodeProto {
            input: inputs.iter().map(|input| name_of(input).unwrap_or_default()).collect(),
            output: outputs.iter().map(|output| name_of(output).unwrap_or_default()).collect(),
            name: named(&proto.name).unwrap_or_default(),
            op_type: proto.op_type.clone(),
            domain: proto.domain.clone(),
            attribute,
            overload: String::new(),
        };
        upgrade(&mut proto, opset)?;
        let node = BodyNode { proto, opset, inputs, outputs: outputs.clone(), subgraphs };
        if let ("Identity", &[Some(from)], &[Some(to)]) =
            (&*node.proto.op_type, &node.inputs[..], &outputs[..])
        {
            self.bodies[to].keys = self.bodies[from].keys.clone();
        }
        let parts = match expand::find(&node.proto) {
            Some(operator) => expand::expanded(operator, &node, &mut self.bodies)?,
            None => vec![node],
        };
        parts.into_iter().try_for_each(|part| self.place(part, nodes))?;
        Ok(outputs)
    }

    /// Adds a node to its body's `nodes`, or to the constants.
    fn place(&mut self, node: BodyNode, nodes: &mut Vec<BodyNode>) -> Result<()> {
        if control::is_control(&node.proto) {
            control::Control::of(&node, &self.bodies)?;
        }
        // Constant nodes are imported into any segment that reads them, so a node that may end a
        // segment cannot be one.
        let reads_list = matches!(ListOperator::of(&node.proto), Some(ListOperator::Reading(_)));
        if node.subgraphs.is_empty()
            && !reads_list
            && !ops::is_random(&node.proto)
            && node.inputs.iter().flatten().all(|&input| self.bodies.is_constant(input))
        {
            self.bodies.add_constant(node);
        } else {
            nodes.push(node);
        }
        Ok(())
    }
}
