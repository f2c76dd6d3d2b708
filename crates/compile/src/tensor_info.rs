//! Describes a model's inputs and outputs, and checks arrays against those descriptions.

use std::fmt;

use tunesmith_ir::{self as ir, Shape};
use tunesmith_onnx::{self as onnx, Keys, Signature, Value};

use crate::message::list;
use crate::{DType, Error, Result, Tensor, TensorView, Tensors};

/// The extent of one axis of an input or output, as far as it is known before a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    /// The axis always has this extent.
    Fixed(i64),
    /// The extent is left open, and has this name in the model.
    Named(String),
    /// The extent is left open, and has no name.
    Unknown,
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Named(name) => name.fmt(f),
            Self::Unknown => f.write_str("?"),
        }
    }
}

/// The name, type and shape of one of a model's inputs or outputs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// The name, as the model spells it.
    pub name: String,
    /// The type of the elements in the arrays that a call takes or returns.
    pub dtype: DType,
    /// The type that the model declares, as NumPy names it. In an ONNX model, a narrow type like
    /// `float16` or `uint8` is passed as the wider `dtype`, which can hold all of its values.
    /// `str` is passed as `i32`, by `Session::strings`.
    pub declared: &'static str,
    /// The extent of each axis, or `None` if the model does not even give the rank.
    pub shape: Option<Vec<Dim>>,
    /// Whether it is a [list](Value::List) of such tensors.
    pub is_list: bool,
    /// Whether it may be [absent](Value::Absent).
    pub is_optional: bool,
    /// Present if the model declares it as a sequence of maps, as a classifier's probabilities are.
    pub keys: Option<Keys>,
}

impl TensorInfo {
    /// The tensor's size in bytes, or `None` if its shape is not fixed.
    pub fn bytes(&self) -> Option<usize> {
        let sizes = self.shape.as_ref()?.iter().map(|dim| match dim {
            Dim::Fixed(size) => Some(*size),
            _ => None,
        });
        self.dtype.ir().bytes_in(&sizes.collect::<Option<Vec<_>>>()?)
    }
}

#[doc(hidden)]
impl TensorInfo {
    /// The entries of `tensors` for this input or output, in order: at most one, unless it is a
    /// list.
    pub fn entries_in<'a>(
        &self,
        tensors: &'a Tensors,
    ) -> impl Iterator<Item = (&'a String, &'a Tensor)> {
        let name = |at| if self.is_list { member_name(&self.name, at) } else { self.name.clone() };
        let count = if self.is_list { usize::MAX } else { 1 };
        (0..count).map_while(move |at| tensors.get_key_value(&name(at)))
    }

    pub fn new(name: &str, dtype: ir::DType, shape: &[i64]) -> Self {
        let dims = shape.iter().copied().map(onnx::Dim::Fixed).collect();
        Self::declared(&Signature::stored(name, dtype, dims))
    }

    pub fn declared(signature: &Signature) -> Self {
        let &Signature { ref name, element, dtype, ref dims, is_list, is_optional, ref keys } =
            signature;
        let dim = |dim: &onnx::Dim| match dim {
            onnx::Dim::Fixed(size) => Dim::Fixed(*size),
            onnx::Dim::Named(name) => Dim::Named(name.clone()),
            onnx::Dim::Unknown => Dim::Unknown,
        };
        let shape = dims.as_ref().map(|dims| dims.iter().map(dim).collect());
        Self {
            name: name.clone(),
            dtype: DType::of(dtype),
            declared: element.name(),
            shape,
            is_list,
            is_optional,
            keys: keys.clone(),
        }
    }

    /// Replaces the declared type and shape, which may be stale, by those that the plan produces.
    pub fn settle(&mut self, spec: &TensorSpec) {
        let actual = Self::new(&self.name, spec.dtype, &spec.shape);
        let declared = if actual.dtype == self.dtype { self.declared } else { actual.declared };
        *self = Self { declared, is_optional: self.is_optional, keys: self.keys.take(), ..actual };
    }

    /// Refuses an input of another type or shape.
    pub fn check(&self, view: &TensorView) -> Result<()> {
        let allows = |(dim, size): (&Dim, &i64)| !matches!(dim, Dim::Fixed(fixed) if fixed != size);
        let fits = |dims: &Vec<Dim>| {
            dims.len() == view.shape().len() && dims.iter().zip(view.shape()).all(allows)
        };
        match view.dtype() == self.dtype && self.shape.as_ref().is_none_or(fits) {
            true => Ok(()),
            false => Err(self.refuse(format!("{}{:?}", view.dtype(), view.shape()))),
        }
    }

    /// Like [`Self::check`], for lists and optionals too. The shapes of a list's members are not
    /// checked, since files often misstate them.
    pub fn check_value(&self, value: &Value<TensorView>) -> Result<()> {
        match value {
            Value::Tensor(view) if !self.is_list => self.check(view),
            Value::List(members) if self.is_list => {
                let stray = members.iter().find(|member| member.dtype() != self.dtype);
                stray.map_or(Ok(()), |member| self.check(member))
            }
            Value::Absent if self.is_optional => Ok(()),
            Value::Tensor(_) => Err(self.refuse("one tensor".to_owned())),
            Value::List(_) => Err(self.refuse("a list".to_owned())),
            Value::Absent => Err(self.refuse("nothing".to_owned())),
        }
    }

    /// Finds this input's array in `tensors`, and checks its type and shape.
    pub fn find<'a>(&self, tensors: &'a Tensors) -> Result<&'a Tensor> {
        match tensors.get(&self.name) {
            Some(found) => self.check(&found.view()).map(|()| found),
            None => {
                Err(self
                    .refuse(format!("no array of that name (there are: {})", list(tensors.keys()))))
            }
        }
    }

    fn refuse(&self, given: String) -> Error {
        let dims = self
            .shape
            .as_ref()
            .map(|dims| Vec::from_iter(dims.iter().map(Dim::to_string)).join(", "));
        let shape = dims.map(|dims| format!("[{dims}]")).unwrap_or_default();
        let (name, dtype, many) =
            (&self.name, self.dtype, if self.is_list { "a list of " } else { "" });
        Error::refused(format!("input `{name}`: expected {many}{dtype}{shape}, got {given}"))
    }
}

/// The key of a list's member in [`Tensors`], like `xs.0`.
pub fn member_name(list: &str, at: usize) -> String {
    format!("{list}.{at}")
}

/// One of a plan's inputs or outputs, whose shape is always fixed.
pub struct TensorSpec {
    pub name: String,
    pub dtype: ir::DType,
    pub shape: Vec<i64>,
}

impl TensorSpec {
    pub fn of(value: &ir::Value) -> Self {
        Self { name: value.name.clone(), dtype: value.dtype, shape: value.shape.typical() }
    }

    pub fn bytes(&self) -> usize {
        self.dtype.bytes_for(self.shape.iter().product::<i64>()).typical() as usize
    }
}
