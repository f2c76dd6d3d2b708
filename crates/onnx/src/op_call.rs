//! What an operator's definition works with: its node's inputs and attributes, and a function to
//! add stages to.
//!
//! An input or attribute that the definition never asks for is refused, so nothing that could
//! change a result is skipped silently.

use std::collections::{HashMap, HashSet};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use tunesmith_ir::{DType, Data, Expr, Func, Role, Size, Stage, Tensor, TensorDecl, TensorId};

use crate::attributes::Attributes;
use crate::axes::{Axes, TensorRef};
use crate::bodies::Symbol;
use crate::element::Element;
use crate::error::{Result, refuse, require};
use crate::proto::NodeProto;
use crate::witness::Witness;
use crate::{literals, tensors};

/// The type and shape of one of a node's inputs.
pub struct InputInfo {
    pub symbol: Symbol,
    pub name: String,
    pub dtype: DType,
    pub element: Element,
    /// An open extent is never zero.
    pub shape: Vec<Size>,
    pub is_weight: bool,
}

/// Where a call gets its inputs' elements; see the methods of [`OpCall`] with the same names.
pub trait ElementSource {
    fn constant(&mut self, symbol: Symbol) -> Option<Arc<Tensor>>;
    fn narrow_weight(&mut self, symbol: Symbol) -> Option<Arc<Tensor>>;
    fn presumes_all(&mut self, symbol: Symbol, value: Size) -> bool;
    fn open_sizes(&mut self, symbol: Symbol) -> Option<Vec<Size>>;
    fn known(&mut self, symbol: Symbol) -> Result<Arc<Tensor>>;
}

/// An operator as Rust code, from a node's inputs by position to its outputs. It runs on the host,
/// between two plans.
pub type HostRoutine = Box<dyn Fn(&[Option<&Tensor>]) -> Result<Vec<Tensor>> + Send + Sync>;

/// The function that an operator's definition has built.
pub struct BuiltFunc {
    pub func: Func,
    /// For each argument of the function, the position of the node's input that it stands for.
    pub arguments: Vec<usize>,
    /// The element types that were [declared](OpCall::declare), by output.
    pub declared: Vec<Option<Element>>,
    /// The shapes that a host routine [expects](OpCall::expect_shape), by output.
    pub shapes: Vec<Vec<Option<Size>>>,
}

/// What an operator's definition returns: how the node's outputs are obtained.
pub enum OpOutput {
    /// The one output is this tensor of the function, which becomes one graph node.
    Computed(TensorId),
    /// The outputs are these tensors of the function, in order. Each stage becomes a graph node.
    Stages(Vec<TensorId>),
    /// The one output is this constant.
    Known(Tensor),
    /// The one output is the node's input at this position, unchanged.
    Input(usize),
    /// The outputs come from host code.
    HostRoutine(HostRoutine),
}

/// One application of an operator, as its definition sees it.
pub struct OpCall<'a> {
    pub opset: i64,
    pub node: &'a NodeProto,
    /// Decides every question about sizes that their forms do not settle.
    pub witness: &'a Witness,
    inputs: &'a [Option<InputInfo>],
    /// For each output, whether anything reads it.
    wanted: Vec<bool>,
    elements: &'a mut dyn ElementSource,
    inputs_asked: Vec<bool>,
    attributes: Attributes<'a>,
    operands: HashMap<Symbol, TensorId>,
    /// The names of the function's tensors. A wide node has too many for a linear search.
    names: HashSet<String>,
    built: BuiltFunc,
}

impl<'a> Deref for OpCall<'a> {
    type Target = Attributes<'a>;

    fn deref(&self) -> &Self::Target {
        &self.attributes
    }
}

impl DerefMut for OpCall<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.attributes
    }
}

impl<'a> OpCall<'a> {
    pub fn new(
        node: &'a NodeProto,
        opset: i64,
        inputs: &'a [Option<InputInfo>],
        wanted: Vec<bool>,
        witness: &'a Witness,
        elements: &'a mut dyn ElementSource,
    ) -> Self {
        let func = Func { name: node.op_type.clone(), ..Func::default() };
        let (arguments, declared, shapes) = Default::default();
        Self {
            opset,
            node,
            witness,
            inputs,
            wanted,
            elements,
            inputs_asked: vec![false; inputs.len()],
            attributes: Attributes::of(node),
            operands: HashMap::new(),
            names: HashSet::new(),
            built: BuiltFunc { func, arguments, declared, shapes },
        }
    }

    /// Whether the model uses this one of the node's outputs.
    pub fn wants(&self, output: usize) -> bool {
        self.wanted.get(output) == Some(&true)
    }

    /// Sets an output's element type. By default, it is that of the first input with the same
    /// carrier.
    pub fn declare(&mut self, output: usize, element: Element) {
        let declared = &mut self.built.declared;
        declared.resize(declared.len().max(output + 1), None);
        declared[output] = Some(element);
    }

    /// Says what shape a host routine's output will have, so that the next segment knows which of
    /// its dimensions are open. `None` is an extent that depends on data, or that only the routine
    /// works out. Axes at the end that are fixed may be left out. By default, the first output has
    /// the shape of the first input.
    pub fn expect_shape(
        &mut self,
        output: usize,
        shape: impl IntoIterator<Item = impl Into<Option<Size>>>,
    ) {
        let shapes = &mut self.built.shapes;
        shapes.resize(shapes.len().max(output + 1), Vec::new());
        shapes[output] = shape.into_iter().map(Into::into).collect();
    }

    pub fn has_strings(&self) -> bool {
        self.inputs.iter().flatten().any(|input| input.element == Element::String)
    }

    pub fn has_input(&self, position: usize) -> bool {
        matches!(self.inputs.get(position), Some(Some(_)))
    }

    /// Describes an input, without making it an argument of the function. `name` is what the
    /// specification calls it.
    pub fn input(&mut self, position: usize, name: &str) -> Result<&'a InputInfo> {
        let Some(Some(value)) = self.inputs.get(position) else {
            refuse!("its input {name} is missing")
        };
        self.inputs_asked[position] = true;
        Ok(value)
    }

    /// Makes an input an argument of the function, so that stages can read it.
    pub fn operand(&mut self, position: usize, name: &str) -> Result<TensorRef<'a>> {
        let value = self.input(position, name)?;
        let id = *self.operands.entry(value.symbol).or_insert_with(|| {
            let role = if value.is_weight { Role::Constant } else { Role::Input };
            self.built.arguments.push(position);
            declare(
                &mut self.built.func,
                &mut self.names,
                name,
                value.dtype,
                value.shape.clone(),
                role,
            )
        });
        Ok(TensorRef { id, dtype: value.dtype, shape: &value.shape })
    }

    /// Makes a weight of bytes an argument whose elements have another narrow type or shape. `None`
    /// if the input is computed.
    pub fn viewed<'s>(
        &mut self,
        position: usize,
        name: &str,
        dtype: DType,
        shape: &'s [Size],
    ) -> Result<Option<TensorRef<'s>>> {
        let value = self.input(position, name)?;
        if value.element != Element::UInt8 || self.narrow_weight(position).is_none() {
            return Ok(None);
        }
        self.built.arguments.push(position);
        let (func, names) = (&mut self.built.func, &mut self.names);
        let id = declare(func, names, name, dtype, shape.to_vec(), Role::Constant);
        Ok(Some(TensorRef { id, dtype: dtype.wide(), shape }))
    }

    /// An input's elements as the file stores them, if it is a weight of a narrow type.
    pub fn narrow_weight(&mut self, position: usize) -> Option<Arc<Tensor>> {
        self.elements.narrow_weight(self.inputs.get(position)?.as_ref()?.symbol)
    }

    /// Whether the definition may take it that each element of an integer input has this value. The
    /// segment then serves only the requests that make it so. It is false if no request shows that.
    pub fn presumes_all(&mut self, position: usize, name: &str, value: Size) -> Result<bool> {
        let symbol = self.input(position, name)?.symbol;
        Ok(self.elements.presumes_all(symbol, value))
    }

    /// Like [`Self::operand`], for an input that must have the given type.
    pub fn typed(&mut self, position: usize, name: &str, dtype: DType) -> Result<TensorRef<'a>> {
        let operand = self.operand(position, name)?;
        let found = operand.dtype;
        require!(found == dtype, "its input {name} is {found}, but must be {dtype}");
        Ok(operand)
    }

    /// An input's elements, if it is a weight, is cheap to compute from weights, or is a single
    /// number that follows from fixed shapes.
    pub fn constant(&mut self, position: usize) -> Option<Arc<Tensor>> {
        let tensor = self.elements.constant(self.inputs.get(position)?.as_ref()?.symbol)?;
        self.inputs_asked[position] = true;
        Some(tensor)
    }

    /// The elements of an input that decides a shape. The caller must propagate the error, which
    /// may only mean that the segment has to end before this node. It pins any open size that they
    /// follow from.
    pub fn known(&mut self, position: usize, name: &str) -> Result<Arc<Tensor>> {
        let symbol = self.input(position, name)?.symbol;
        self.elements.known(symbol)
    }

    /// Like [`Self::known`], for an input that must hold integers.
    pub fn known_ints(&mut self, position: usize, name: &str) -> Result<Vec<i64>> {
        let tensor = self.known(position, name)?;
        match tensor.data() {
            Data::I64(values) => Ok(values.clone()),
            Data::I32(values) => Ok(values.iter().map(|&value| value.into()).collect()),
            _ => refuse!("its input {name} is {}, but must hold integers", tensor.dtype()),
        }
    }

    /// The elements of an input that decides a shape, if they are whole numbers that may be open.
    pub fn open_sizes(&mut self, position: usize, name: &str) -> Result<Option<Vec<Size>>> {
        let symbol = self.input(position, name)?.symbol;
        Ok(self.elements.open_sizes(symbol))
    }

    /// Like [`Self::known_ints`], but open sizes stay open. They may have any sign.
    pub fn known_sizes(&mut self, position: usize, name: &str) -> Result<Vec<Size>> {
        if !self.input(position, name)?.dtype.is_float()
            && let Some(sizes) = self.open_sizes(position, name)?
        {
            return Ok(sizes);
        }
        Ok(tunesmith_ir::sizes(&self.known_ints(position, name)?))
    }

    /// Like [`Self::known_sizes`], but only positive sizes stay open.
    pub fn known_extents(&mut self, position: usize, name: &str) -> Result<Vec<Size>> {
        let sizes = self.known_sizes(position, name)?;
        Ok(sizes.into_iter().map(|size| self.witness.extent(size)).collect())
    }

    /// The axes of an operator that took them as an attribute until `opset`, and as its second
    /// input since. The list is empty if the node has none.
    pub fn axes(&mut self, opset: i64) -> Result<Vec<i64>> {
        if self.opset < opset {
            return Ok(self.ints("axes")?.unwrap_or_default().to_vec());
        }
        Ok(self.known_list(1, "axes")?.unwrap_or_default())
    }

    /// Reads a tensor attribute, and declares its element type as that of the first output.
    pub fn tensor(&mut self, name: &str) -> Result<Option<Tensor>> {
        let Some(proto) = self.tensor_proto(name)? else { return Ok(None) };
        self.declare(0, Element::from_code(proto.data_type.into())?);
        Ok(Some(Arc::unwrap_or_clone(Arc::new(tensors::load(proto, None)?).widened())))
    }

    /// Adds a stage that later ones read.
    pub fn stage(&mut self, name: &str, mut axes: Axes, mut body: Expr) -> Result<TensorId> {
        axes.all.iter_mut().for_each(|axis| axis.extent = self.witness.extent(axis.extent));
        self.witness.count(&axes.shape())?;
        literals::match_operand_types(&mut body, &self.built.func.tensors);
        let func = &mut self.built.func;
        let dtype = body.dtype(&func.tensors);
        let output = declare(func, &mut self.names, name, dtype, axes.shape(), Role::Computed);
        func.stages.push(Stage { output, axes: axes.all, body });
        Ok(output)
    }

    /// Adds a stage that reads its own tensor, which `body` is given.
    pub fn recurrence(
        &mut self,
        name: &str,
        mut axes: Axes,
        dtype: DType,
        body: impl FnOnce(TensorId) -> Expr,
    ) -> Result<TensorId> {
        axes.all.iter_mut().for_each(|axis| axis.extent = self.witness.extent(axis.extent));
        let func = &mut self.built.func;
        let output = declare(func, &mut self.names, name, dtype, axes.shape(), Role::Computed);
        let mut body = body(output);
        literals::match_operand_types(&mut body, &func.tensors);
        func.stages.push(Stage { output, axes: axes.all, body });
        Ok(output)
    }

    pub fn shape_of(&self, tensor: TensorId) -> &[Size] {
        &self.built.func.tensor(tensor).shape
    }

    pub fn dtype_of(&self, tensor: TensorId) -> DType {
        self.built.func.tensor(tensor).dtype
    }

    /// Adds the last stage, which is the node's one output.
    pub fn result(&mut self, axes: Axes, body: Expr) -> Result<OpOutput> {
        self.stage("Y", axes, body).map(OpOutput::Computed)
    }

    /// Returns the function, after refusing any attribute or input that the definition did not ask
    /// for.
    pub fn finish(mut self) -> Result<BuiltFunc> {
        let opset = self.opset;
        self.attributes.refuse_rest(opset)?;
        for (name, asked) in self.node.input.iter().zip(self.inputs_asked) {
            require!(asked || name.is_empty(), "input `{name}` is one too many at opset {opset}");
        }
        Ok(self.built)
    }
}

/// Like [`Func::declare`], but finds an unused name through the set `taken`.
fn declare(
    func: &mut Func,
    taken: &mut HashSet<String>,
    name: &str,
    dtype: DType,
    shape: Vec<Size>,
    role: Role,
) -> TensorId {
    let (mut unique, mut number) = (name.to_owned(), 1);
    while !taken.insert(unique.clone()) {
        number += 1;
        unique = format!("{name}{number}");
    }
    func.tensors.push(TensorDecl { name: unique, dtype, shape, role });
    TensorId(func.tensors.len() - 1)
}
