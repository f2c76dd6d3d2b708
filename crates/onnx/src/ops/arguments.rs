//! Common ways to read a node's inputs and attributes.

use tunesmith_ir::{DType, Expr, Scalar, Tensor, TensorId};

use super::dense;
use crate::axes::{Axes, TensorRef, axis_position};
use crate::element::Element;
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

impl<'a> OpCall<'a> {
    /// What `read` makes of an input, if the node has it.
    pub fn optional<T>(
        &mut self,
        position: usize,
        read: impl FnOnce(&mut Self, usize) -> Result<T>,
    ) -> Result<Option<T>> {
        self.has_input(position).then(|| read(self, position)).transpose()
    }

    /// An operand of floats, in the type of the first input if that holds floats too.
    pub fn real(&mut self, position: usize, name: &str) -> Result<TensorRef<'a>> {
        let (operand, wanted) = (self.operand(position, name)?, self.input(0, "X")?.dtype);
        let found = operand.dtype;
        require!(found.is_float(), "its input {name} is {found}, but must hold floats");
        if found == wanted || !wanted.is_float() {
            return Ok(operand);
        }
        self.mapped("Converted", operand, |x| Expr::Cast(wanted, x.into()))
    }

    /// The same, with exactly this shape.
    pub fn shaped(&mut self, position: usize, name: &str, shape: &[i64]) -> Result<TensorRef<'a>> {
        let operand = self.real(position, name)?;
        let (own, found) = (&self.input(position, name)?.name, operand.shape);
        require!(found == shape, "its input {name}, `{own}`, has shape {found:?}, not {shape:?}");
        Ok(operand)
    }

    /// An operand of integers.
    pub fn integers(&mut self, position: usize, name: &str) -> Result<TensorRef<'a>> {
        let operand = self.operand(position, name)?;
        let is_integer = matches!(operand.dtype, DType::I32 | DType::I64);
        require!(is_integer, "its input {name} is {}, but must hold integers", operand.dtype);
        Ok(operand)
    }

    /// The first input as floats, with its number of channels.
    pub fn channelled(&mut self) -> Result<(TensorRef<'a>, i64)> {
        let x = self.real(0, "X")?;
        let &[_, channels, ..] = x.shape else {
            refuse!("X has shape {:?}, with no channels", x.shape)
        };
        Ok((x, channels))
    }

    /// The value of an input that is a constant with one element.
    pub fn constant_number(&mut self, position: usize, name: &str) -> Result<Option<Scalar>> {
        let single = self.input(position, name)?.shape.iter().all(|&size| size == 1);
        Ok(if single { self.constant(position).map(|tensor| tensor.get(0)) } else { None })
    }

    /// An input with one element: a literal if it is constant, and otherwise a read.
    pub fn number(&mut self, position: usize, name: &str, dtype: DType) -> Result<Expr> {
        if let Some(value) = self.constant_number(position, name)?.filter(|n| n.dtype() == dtype) {
            return Ok(Expr::Const(value));
        }
        let operand = self.typed(position, name, dtype)?;
        require!(operand.is_single(), "{name} has shape {:?}, not one element", operand.shape);
        Ok(operand.at(vec![0; operand.rank()]))
    }

    /// An input with one element, which decides a shape.
    pub fn known_number(&mut self, position: usize, name: &str) -> Result<Scalar> {
        dense::single(&*self.known(position, name)?, name)
    }

    pub fn known_int(&mut self, position: usize, name: &str) -> Result<i64> {
        self.known_number(position, name).map(dense::as_integer)
    }

    /// An optional input of integers. Exporters write an empty list for one that they leave out.
    pub fn known_list(&mut self, position: usize, name: &str) -> Result<Option<Vec<i64>>> {
        let values = self.optional(position, |call, at| call.known_ints(at, name))?;
        Ok(values.filter(|values| !values.is_empty()))
    }

    /// The same for an attribute.
    pub fn list(&mut self, name: &str) -> Result<Option<&'a [i64]>> {
        Ok(self.ints(name)?.filter(|values| !values.is_empty()))
    }

    /// A default is an `f32` like any attribute, whatever the type of the operands.
    pub fn float_or(&mut self, name: &str, default: f32) -> Result<f64> {
        Ok(self.float(name)?.unwrap_or(default).into())
    }

    pub fn required_int(&mut self, name: &str) -> Result<i64> {
        let Some(value) = self.int(name)? else { refuse!("attribute `{name}` is missing") };
        Ok(value)
    }

    /// The attribute `axis`, as a position below `rank`.
    pub fn axis(&mut self, default: i64, rank: usize) -> Result<usize> {
        axis_position(self.int("axis")?.unwrap_or(default), rank)
    }

    /// What a text attribute stands for. The first choice is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text(name)?;
        match choices.iter().find(|choice| text.as_ref().is_none_or(|text| text == choice.0)) {
            Some(choice) => Ok(choice.1),
            None => {
                refuse!("attribute `{name}` has the unknown value `{}`", text.unwrap_or_default())
            }
        }
    }

    /// The element type that an attribute names, unless it is missing or 0.
    pub fn element(&mut self, name: &str) -> Result<Option<Element>> {
        self.int(name)?.filter(|&code| code != 0).map(Element::from_code).transpose()
    }

    /// Adds a stage whose element is a function of its axes.
    pub fn stage_over(
        &mut self,
        name: &str,
        shape: &[i64],
        body: impl FnOnce(&mut Axes) -> Expr,
    ) -> Result<TensorId> {
        let mut axes = Axes::new(shape);
        let body = body(&mut axes);
        self.stage(name, axes, body)
    }

    /// Adds a stage that holds an operand's elements after `change`.
    pub fn mapped<'b>(
        &mut self,
        name: &str,
        x: TensorRef<'b>,
        change: impl FnOnce(Expr) -> Expr,
    ) -> Result<TensorRef<'b>> {
        let id = self.stage_over(name, x.shape, |axes| change(x.at(axes.point())))?;
        Ok(TensorRef { id, dtype: self.dtype_of(id), shape: x.shape })
    }

    /// Whether any output but the first is used.
    pub fn wants_more(&self) -> bool {
        (1..self.node.output.len()).any(|output| self.wants(output))
    }

    /// Leaves the node to a routine over its first `count` inputs, the first `required` of which
    /// must be there. A routine takes all sizes from the tensors that it is given.
    pub fn routine(
        &mut self,
        [required, count]: [usize; 2],
        run: impl Fn(dense::Inputs) -> Result<Vec<Tensor>> + Send + Sync + 'static,
    ) -> Result<OpOutput> {
        for position in 0..count {
            if position < required || self.has_input(position) {
                self.input(position, &format!("number {}", position + 1))?;
            }
        }
        Ok(OpOutput::HostRoutine(Box::new(move |inputs| run(dense::Inputs(inputs)))))
    }
}
