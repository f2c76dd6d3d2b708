//! What an operator's definition works with: its node's inputs and attributes, and a function to
//! add stages to.
//!
//! An input or attribute that the definition never asks for is refused, so nothing that could
//! change a result is skipped silently.

use std::collections::HashMap;

use tunesmith_ir::{DType, Data, Expr, Func, Role, Tensor, TensorId, Value};

use crate::axes::{Axes, Operand};
use crate::error::{Error, Result, refuse, require};
use crate::proto::{AttributeProto, AttributeType, NodeProto};
use crate::{Model, tensors};

/// An operator's result.
pub enum Outcome {
    /// A tensor of the function.
    Computed(TensorId),
    /// Tensors of the function, for the node's outputs in order. Each stage becomes a node.
    Steps(Vec<TensorId>),
    Known(Tensor),
    /// The node's input at this position, unchanged.
    Input(usize),
}

pub struct Call<'a> {
    pub opset: i64,
    pub node: &'a NodeProto,
    model: &'a Model,
    inputs: &'a [Option<Value>],
    inputs_asked: Vec<bool>,
    attributes_asked: Vec<&'a str>,
    func: Func,
    /// For each argument of the function, the position of its input.
    arguments: Vec<usize>,
    declared: HashMap<&'a str, TensorId>,
}

impl<'a> Call<'a> {
    pub fn new(model: &'a Model, node: &'a NodeProto, inputs: &'a [Option<Value>]) -> Self {
        Self {
            opset: model.opset,
            node,
            model,
            inputs,
            inputs_asked: vec![false; inputs.len()],
            attributes_asked: Vec::new(),
            func: Func { name: node.op_type.clone(), ..Func::default() },
            arguments: Vec::new(),
            declared: HashMap::new(),
        }
    }

    pub fn has_input(&self, position: usize) -> bool {
        matches!(self.inputs.get(position), Some(Some(_)))
    }

    /// An input, to look at. `name` is what the specification calls it.
    pub fn input(&mut self, position: usize, name: &str) -> Result<&'a Value> {
        let Some(Some(value)) = self.inputs.get(position) else {
            refuse!("its input {name} is missing")
        };
        self.inputs_asked[position] = true;
        Ok(value)
    }

    /// An input that the function reads.
    pub fn operand(&mut self, position: usize, name: &str) -> Result<Operand<'a>> {
        let value = self.input(position, name)?;
        tensors::check_shape(&value.shape).map_err(|e| e.within(format!("`{}`", value.name)))?;
        let id = *self.declared.entry(&self.node.input[position]).or_insert_with(|| {
            let role = if value.data.is_some() { Role::Constant } else { Role::Input };
            self.arguments.push(position);
            self.func.declare(name, value.dtype, &value.shape, role)
        });
        Ok(Operand { id, dtype: value.dtype, shape: &value.shape })
    }

    /// An operand that must have the given type.
    pub fn typed(&mut self, position: usize, name: &str, dtype: DType) -> Result<Operand<'a>> {
        let operand = self.operand(position, name)?;
        let found = operand.dtype;
        require!(found == dtype, "its input {name} is {found}, but must be {dtype}");
        Ok(operand)
    }

    /// The elements of an integer input that decides a shape.
    pub fn known_ints(&mut self, position: usize, name: &str) -> Result<Vec<i64>> {
        let value = self.input(position, name)?;
        match value.data.as_deref().map(Tensor::data) {
            Some(Data::I64(values)) => Ok(values.clone()),
            Some(Data::I32(values)) => Ok(values.iter().map(|&value| value.into()).collect()),
            Some(_) => refuse!("its input {name} is {}, but must hold integers", value.dtype),
            None => refuse!("its input {name} must follow from constants and shapes alone"),
        }
    }

    /// The axes of an operator that took them as an attribute until `opset`, and as its second
    /// input since.
    pub fn axes(&mut self, opset: i64) -> Result<Option<Vec<i64>>> {
        if self.opset < opset {
            return Ok(self.ints("axes")?.map(<[i64]>::to_vec));
        }
        self.has_input(1).then(|| self.known_ints(1, "axes")).transpose()
    }

    fn attribute(&mut self, name: &str, kind: AttributeType) -> Result<Option<&'a AttributeProto>> {
        let mut named = self.node.attribute.iter().filter(|attribute| attribute.name == name);
        let Some(attribute) = named.next() else { return Ok(None) };
        require!(named.next().is_none(), "attribute `{name}` is given twice");
        require!(attribute.r#type() == kind, "attribute `{name}` must have type {kind:?}");
        self.attributes_asked.push(&attribute.name);
        Ok(Some(attribute))
    }

    pub fn int(&mut self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, AttributeType::Int)?.map(AttributeProto::i))
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    pub fn ints(&mut self, name: &str) -> Result<Option<&'a [i64]>> {
        Ok(self.attribute(name, AttributeType::Ints)?.map(|attribute| &attribute.ints[..]))
    }

    pub fn float(&mut self, name: &str) -> Result<Option<f32>> {
        Ok(self.attribute(name, AttributeType::Float)?.map(AttributeProto::f))
    }

    pub fn floats(&mut self, name: &str) -> Result<Option<&'a [f32]>> {
        Ok(self.attribute(name, AttributeType::Floats)?.map(|attribute| &attribute.floats[..]))
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        let attribute = self.attribute(name, AttributeType::String)?;
        Ok(attribute.map(|attribute| String::from_utf8_lossy(&attribute.s).into()))
    }

    pub fn texts(&mut self, name: &str) -> Result<Option<Vec<String>>> {
        let attribute = self.attribute(name, AttributeType::Strings)?;
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into();
        Ok(attribute.map(|attribute| attribute.strings.iter().map(text).collect()))
    }

    pub fn tensor(&mut self, name: &str) -> Result<Option<Tensor>> {
        let proto = self.attribute(name, AttributeType::Tensor)?.and_then(|a| a.t.as_ref());
        proto.map(|proto| tensors::load(proto, self.model.folder.as_deref())).transpose()
    }

    /// Adds a stage that later ones read.
    pub fn stage(&mut self, name: &str, axes: Axes, body: Expr) -> Result<TensorId> {
        tensors::check_shape(&axes.shape())?;
        Ok(self.func.define(name, axes.rank, axes.all, body))
    }

    pub fn shape_of(&self, tensor: TensorId) -> &[i64] {
        &self.func.tensor(tensor).shape
    }

    pub fn dtype_of(&self, tensor: TensorId) -> DType {
        self.func.tensor(tensor).dtype
    }

    /// Adds the last stage.
    pub fn result(&mut self, axes: Axes, body: Expr) -> Result<Outcome> {
        self.stage("Y", axes, body).map(Outcome::Computed)
    }

    /// The verified function, and for each of its arguments the position of the node's input.
    pub fn finish(mut self, outcome: &Outcome) -> Result<(Func, Vec<usize>)> {
        let opset = self.opset;
        for name in self.node.attribute.iter().map(|attribute| attribute.name.as_str()) {
            let asked = self.attributes_asked.contains(&name);
            require!(asked, "attribute `{name}` is not supported at opset {opset}");
        }
        for (name, asked) in self.node.input.iter().zip(self.inputs_asked) {
            require!(asked || name.is_empty(), "input `{name}` is one too many at opset {opset}");
        }
        self.func.outputs = match outcome {
            Outcome::Computed(output) => vec![*output],
            Outcome::Steps(outputs) => outputs.clone(),
            Outcome::Known(_) | Outcome::Input(_) => return Ok((self.func, self.arguments)),
        };
        self.func.verify().map_err(|cause| Error::Refused(cause.to_string()))?;
        Ok((self.func, self.arguments))
    }
}
