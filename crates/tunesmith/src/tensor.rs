//! The arrays that go into a model and come out of it.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use tunesmith_ir as ir;

use tunesmith_onnx::{self as onnx, Signature};

use crate::executable::Slot;
use crate::{Error, Result, Value};

/// Arrays by name.
pub type Tensors = BTreeMap<String, Tensor>;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// A 32-bit float.
    F32,
    /// A 32-bit signed integer.
    I32,
    /// A 64-bit signed integer.
    I64,
    /// One byte, 0 or 1.
    Bool,
    /// A 64-bit float.
    F64,
}

impl DType {
    pub(crate) fn of(dtype: ir::DType) -> Self {
        match dtype {
            ir::DType::F32 => Self::F32,
            ir::DType::F64 => Self::F64,
            ir::DType::I32 => Self::I32,
            ir::DType::I64 => Self::I64,
            ir::DType::Bool => Self::Bool,
        }
    }

    pub(crate) fn ir(self) -> ir::DType {
        match self {
            Self::F32 => ir::DType::F32,
            Self::F64 => ir::DType::F64,
            Self::I32 => ir::DType::I32,
            Self::I64 => ir::DType::I64,
            Self::Bool => ir::DType::Bool,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.ir().fmt(f)
    }
}

/// A type that tensors hold: `f32`, `f64`, `i32`, `i64` or `bool`. The trait is sealed.
pub trait Element: sealed::Stored {}

mod sealed {
    use tunesmith_ir::Data;

    pub trait Stored: Sized {
        fn wrap(elements: Vec<Self>) -> Data;
        fn view(data: &Data) -> Option<&[Self]>;
        fn unwrap(data: Data) -> Option<Vec<Self>>;
    }

    macro_rules! elements {
        ($($type:ty: $variant:ident),*) => {$(
            impl super::Element for $type {}

            impl Stored for $type {
                fn wrap(elements: Vec<Self>) -> Data {
                    Data::$variant(elements)
                }

                fn view(data: &Data) -> Option<&[Self]> {
                    if let Data::$variant(elements) = data { Some(elements) } else { None }
                }

                fn unwrap(data: Data) -> Option<Vec<Self>> {
                    if let Data::$variant(elements) = data { Some(elements) } else { None }
                }
            }
        )*};
    }
    elements!(f32: F32, f64: F64, i32: I32, i64: I64, bool: Bool);
}

/// An immutable row-major array. Clones share their elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor(pub(crate) Arc<ir::Tensor>);

impl Tensor {
    /// Refuses any number of elements but the one that `shape` calls for. A scalar's shape is `[]`.
    pub fn new<T: Element>(shape: &[i64], elements: Vec<T>) -> Result<Self> {
        let count = elements.len();
        match ir::Tensor::new(shape.to_vec(), T::wrap(elements)) {
            Some(tensor) => Ok(Self(Arc::new(tensor))),
            None => {
                Err(Error::refused(format!("{count} elements do not make the shape {shape:?}")))
            }
        }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        DType::of(self.0.dtype())
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[i64] {
        self.0.shape()
    }

    /// The elements, if they are of type `T`.
    pub fn elements<T: Element>(&self) -> Option<&[T]> {
        T::view(self.0.data())
    }

    /// The same, with no copy unless a clone shares them.
    pub fn into_elements<T: Element>(self) -> Option<Vec<T>> {
        T::unwrap(Arc::unwrap_or_clone(self.0).into_data())
    }

    /// The elements in this machine's byte order.
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// The array, borrowed.
    pub fn view(&self) -> TensorView<'_> {
        TensorView { dtype: self.dtype(), shape: self.shape(), bytes: self.bytes() }
    }
}

/// A row-major array in the caller's memory.
#[derive(Clone, Copy, Debug)]
pub struct TensorView<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [i64],
    pub(crate) bytes: &'a [u8],
}

impl<'a> TensorView<'a> {
    /// Refuses bytes that are not aligned for the type, or not as many as the shape calls for.
    pub fn new(dtype: DType, shape: &'a [i64], bytes: &'a [u8]) -> Result<Self> {
        let size = dtype.ir().bytes();
        let wanted = shape
            .iter()
            .try_fold(size, |bytes, &extent| bytes.checked_mul(extent.try_into().ok()?));
        if wanted != Some(bytes.len()) {
            return Err(Error::refused(format!(
                "{} bytes do not make {dtype}{shape:?}",
                bytes.len()
            )));
        }
        if !bytes.is_empty() && !bytes.as_ptr().addr().is_multiple_of(size) {
            return Err(Error::refused(format!(
                "an array of {dtype} is not aligned to {size} bytes"
            )));
        }
        Ok(Self { dtype, shape, bytes })
    }
}

/// What is known of an axis before a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    /// Its extent.
    Fixed(i64),
    /// The model's name for its extent.
    Named(String),
    /// Nothing.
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

/// One of a model's inputs or outputs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// Its name, as the model spells it.
    pub name: String,
    /// The type of its elements in a call.
    pub dtype: DType,
    /// The type that the model declares, as NumPy names it. A narrow one, like `float16` or
    /// `uint8`, is passed in the `dtype` that holds its values.
    pub declared: &'static str,
    /// Its axes, unless the model does not even give their number.
    pub shape: Option<Vec<Dim>>,
    /// Whether it is a [list](Value::List) of such tensors.
    pub is_list: bool,
    /// Whether it may be [absent](Value::Absent).
    pub is_optional: bool,
}

impl TensorInfo {
    pub(crate) fn new(name: &str, dtype: ir::DType, shape: &[i64]) -> Self {
        let dims = Some(shape.iter().copied().map(onnx::Dim::Fixed).collect());
        Self::declared(&Signature::tensor(name, onnx::Element::of(dtype), dims))
    }

    pub(crate) fn declared(signature: &Signature) -> Self {
        let &Signature { ref name, element, ref dims, is_list, is_optional } = signature;
        let dim = |dim: &onnx::Dim| match dim {
            onnx::Dim::Fixed(size) => Dim::Fixed(*size),
            onnx::Dim::Named(name) => Dim::Named(name.clone()),
            onnx::Dim::Unknown => Dim::Unknown,
        };
        let shape = dims.as_ref().map(|dims| dims.iter().map(dim).collect());
        Self {
            name: name.clone(),
            dtype: DType::of(element.carrier()),
            declared: element.name(),
            shape,
            is_list,
            is_optional,
        }
    }

    /// Replaces what the model declares, which may be stale, by what its plan gives.
    pub(crate) fn settle(&mut self, slot: &Slot) {
        let actual = Self::new(&self.name, slot.dtype, &slot.shape);
        let declared = if actual.dtype == self.dtype { self.declared } else { actual.declared };
        *self = Self { declared, is_optional: self.is_optional, ..actual };
    }

    /// The size of a buffer that holds it, if its shape is fixed.
    pub fn bytes(&self) -> Option<usize> {
        self.shape.as_ref()?.iter().try_fold(self.dtype.ir().bytes(), |bytes, dim| match dim {
            Dim::Fixed(size) => bytes.checked_mul(usize::try_from(*size).ok()?),
            _ => None,
        })
    }

    /// Refuses an input of another type or shape.
    pub(crate) fn check(&self, view: &TensorView) -> Result<()> {
        let allows = |(dim, size): (&Dim, &i64)| !matches!(dim, Dim::Fixed(fixed) if fixed != size);
        let fits = |dims: &Vec<Dim>| {
            dims.len() == view.shape.len() && dims.iter().zip(view.shape).all(allows)
        };
        match view.dtype == self.dtype && self.shape.as_ref().is_none_or(fits) {
            true => Ok(()),
            false => Err(self.refuse(format!("{}{:?}", view.dtype, view.shape))),
        }
    }

    /// The same for any value. Files often misstate the shape of a list's members, so any will do.
    pub(crate) fn check_value(&self, value: &Value<TensorView>) -> Result<()> {
        match value {
            Value::Tensor(view) if !self.is_list => self.check(view),
            Value::List(members) if self.is_list => {
                let stray = members.iter().find(|member| member.dtype != self.dtype);
                stray.map_or(Ok(()), |member| self.check(member))
            }
            Value::Absent if self.is_optional => Ok(()),
            Value::Tensor(_) => Err(self.refuse("one tensor".to_owned())),
            Value::List(_) => Err(self.refuse("a list".to_owned())),
            Value::Absent => Err(self.refuse("nothing".to_owned())),
        }
    }

    /// Its array among `tensors`, which must have the right type and shape.
    pub(crate) fn find<'a>(&self, tensors: &'a Tensors) -> Result<&'a Tensor> {
        match tensors.get(&self.name) {
            Some(found) => self.check(&found.view()).map(|()| found),
            None => {
                Err(self
                    .refuse(format!("no array of that name (there are: {})", list(tensors.keys()))))
            }
        }
    }

    fn refuse(&self, came: String) -> Error {
        let dims = self
            .shape
            .as_ref()
            .map(|dims| Vec::from_iter(dims.iter().map(Dim::to_string)).join(", "));
        let shape = dims.map(|dims| format!("[{dims}]")).unwrap_or_default();
        let (name, dtype, many) =
            (&self.name, self.dtype, if self.is_list { "a list of " } else { "" });
        Error::refused(format!("input `{name}`: expected {many}{dtype}{shape}, got {came}"))
    }
}

/// Refuses the first of the `given` names that is not `known`. `what` says what they name.
pub(crate) fn check_names<'a>(
    what: &str,
    given: impl IntoIterator<Item = &'a String>,
    known: &[&str],
) -> Result<()> {
    let set: HashSet<&str> = known.iter().copied().collect();
    match given.into_iter().find(|name| !set.contains(name.as_str())) {
        None => Ok(()),
        Some(name) => Err(Error::refused(format!(
            "the model has no {what} named `{name}` (it has: {})",
            list(known)
        ))),
    }
}

/// Names for a message.
pub(crate) fn list(names: impl IntoIterator<Item = impl fmt::Display>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| name.to_string()).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}
