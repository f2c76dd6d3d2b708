//! Common ways to read a node's inputs and attributes.

use tunesmith_ir::{DType, Expr, Scalar, Size, Tensor, TensorId};

use super::host;
use crate::axes::{Axes, TensorRef};
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

impl<'a> OpCall<'a> {
    /// Calls `read` on the input at `position`, or returns `None` if the node omits that input.
    pub fn optional<T>(
        &mut self,
        position: usize,
        read: impl FnOnce(&mut Self, usize) -> Result<T>,
    ) -> Result<Option<T>> {
        self.has_input(position).then(|| read(self, position)).transpose()
    }

    /// A float operand. If the first input is of another float type, it is converted to that type.
    pub fn float_operand(&mut self, position: usize, name: &str) -> Result<TensorRef<'a>> {
        let (operand, wanted) = (self.operand(position, name)?, self.input(0, "X")?.dtype);
        let found = operand.dtype;
        require!(found.is_float(), "its input {name} is {found}, but must hold floats");
        if found == wanted || !wanted.is_float() {
            return Ok(operand);
        }
        self.mapped("Converted", operand, |x| Expr::Cast(wanted, x.into()))
    }

    /// Like [`Self::float_operand`], for an input that must have exactly this shape.
    pub fn shaped_operand(
        &mut self,
        position: usize,
        name: &str,
        shape: &[Size],
    ) -> Result<TensorRef<'a>> {
        let operand = self.float_operand(position, name)?;
        let (value_name, found) = (&self.input(position, name)?.name, operand.shape);
        require!(
            self.witness.same_shape(found, shape),
            "its input {name}, `{value_name}`, has shape {found:?}, not {shape:?}"
        );
        Ok(operand)
    }

    /// An operand that must hold `i32` or `i64` values.
    pub fn integers(&mut self, position: usize, name: &str) -> Result<TensorRef<'a>> {
        let operand = self.operand(position, name)?;
        let is_integer = matches!(operand.dtype, DType::I32 | DType::I64);
        require!(is_integer, "its input {name} is {}, but must hold integers", operand.dtype);
        Ok(operand)
    }

    /// The first input as a float operand, with the size of its channel axis.
    pub fn input_with_channels(&mut self) -> Result<(TensorRef<'a>, Size)> {
        let x = self.float_operand(0, "X")?;
        let &[_, channels, ..] = x.shape else {
            refuse!("X has shape {:?}, with no channels", x.shape)
        };
        Ok((x, channels))
    }

    /// The input's value, if it is a constant with one element.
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
        let is_single = operand.shape.iter().all(|&size| self.witness.equal(size, 1));
        require!(is_single, "{name} has shape {:?}, not one element", operand.shape);
        Ok(operand.at(vec![0; operand.rank()]))
    }

    /// The value of an input with one element that must be known now, since it decides a shape.
    pub fn known_number(&mut self, position: usize, name: &str) -> Result<Scalar> {
        host::single(&*self.known(position, name)?, name)
    }

    pub fn known_int(&mut self, position: usize, name: &str) -> Result<i64> {
        self.known_number(position, name).map(host::as_integer)
    }

    /// Like [`Self::known_int`], but an open size stays open.
    pub fn known_size(&mut self, position: usize, name: &str) -> Result<Size> {
        match self.open_sizes(position, name)?.as_deref() {
            Some(&[size]) => Ok(size),
            _ => self.known_int(position, name).map(Size::from),
        }
    }

    /// Like [`Self::known_list`], but positive sizes stay open.
    pub fn known_extent_list(&mut self, position: usize, name: &str) -> Result<Option<Vec<Size>>> {
        let sizes = self.optional(position, |call, at| call.known_extents(at, name))?;
        Ok(sizes.filter(|sizes| !sizes.is_empty()))
    }

    /// The values of an optional integer input. An empty list counts as omitted, since exporters
    /// write omitted inputs that way.
    pub fn known_list(&mut self, position: usize, name: &str) -> Result<Option<Vec<i64>>> {
        let values = self.optional(position, |call, at| call.known_ints(at, name))?;
        Ok(values.filter(|values| !values.is_empty()))
    }

    /// Adds a stage of the given shape. `body` builds its element from its axes.
    pub fn stage_over(
        &mut self,
        name: &str,
        shape: &[Size],
        body: impl FnOnce(&mut Axes) -> Expr,
    ) -> Result<TensorId> {
        let mut axes = Axes::new(shape);
        let body = body(&mut axes);
        self.stage(name, axes, body)
    }

    /// Adds a stage that applies `change` to each element of `x`.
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
    pub fn wants_extra_outputs(&self) -> bool {
        (1..self.node.output.len()).any(|output| self.wants(output))
    }

    /// Makes the node a host routine over its first `count` inputs, of which the first `required`
    /// must be present. The routine must take all sizes from the tensors that it is given.
    pub fn host_routine(
        &mut self,
        [required, count]: [usize; 2],
        run: impl Fn(host::Inputs) -> Result<Vec<Tensor>> + Send + Sync + 'static,
    ) -> Result<OpOutput> {
        for position in 0..count {
            if position < required || self.has_input(position) {
                self.input(position, &format!("number {}", position + 1))?;
            }
        }
        Ok(OpOutput::HostRoutine(Box::new(move |inputs| run(host::Inputs(inputs)))))
    }

    /// Makes the node a host routine that combines the matching elements of two inputs, which
    /// broadcast.
    pub fn host_zip(
        &mut self,
        combine: impl Fn(Scalar, Scalar) -> Scalar + Send + Sync + 'static,
    ) -> Result<OpOutput> {
        let routine = self.host_routine([2, 2], move |inputs| host::zip(inputs, &combine))?;
        let (a, b) = (&self.input(0, "A")?.shape, &self.input(1, "B")?.shape);
        let (mut shape, short) = if a.len() < b.len() { (b.clone(), a) } else { (a.clone(), b) };
        for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            *size = if *size == 1 { other } else { *size };
        }
        self.expect_shape(0, shape);
        Ok(routine)
    }
}
