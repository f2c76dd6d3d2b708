//! The arrays that go into a model and come out of it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use tunesmith_ir as ir;

use crate::{Error, Result};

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
}

impl DType {
    pub(crate) fn of(dtype: ir::DType) -> Self {
        match dtype {
            ir::DType::F32 => Self::F32,
            ir::DType::I32 => Self::I32,
            ir::DType::I64 => Self::I64,
            ir::DType::Bool => Self::Bool,
        }
    }

    pub(crate) fn ir(self) -> ir::DType {
        match self {
            Self::F32 => ir::DType::F32,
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

/// A type that tensors hold: `f32`, `i32`, `i64` or `bool`. It cannot be implemented elsewhere.
pub trait Element: sealed::Stored {}

mod sealed {
    use tunesmith_ir::Data;

    pub trait Stored: Sized {
        fn wrap(elements: Vec<Self>) -> Data;
        fn view(data: &Data) -> Option<&[Self]>;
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
            }
        )*};
    }
    elements!(f32: F32, i32: I32, i64: I64, bool: Bool);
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

    /// The elements in this machine's byte order.
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }
}

/// One of a model's inputs or outputs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// Its name, as the model spells it.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The extent of each axis.
    pub shape: Vec<i64>,
}

impl TensorInfo {
    pub(crate) fn new(name: &str, dtype: ir::DType, shape: &[i64]) -> Self {
        Self { name: name.to_owned(), dtype: DType::of(dtype), shape: shape.to_vec() }
    }

    /// The size of a buffer that holds it.
    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<i64>() as usize * self.dtype.ir().bytes()
    }

    /// Its array among `tensors`, which must have the right type and shape.
    pub(crate) fn find<'a>(&self, tensors: &'a Tensors) -> Result<&'a Tensor> {
        let Self { name, dtype, shape } = self;
        let came = match tensors.get(name) {
            Some(found) if (found.dtype(), found.shape()) == (*dtype, shape) => return Ok(found),
            Some(found) => format!("{}{:?}", found.dtype(), found.shape()),
            None => format!("no array of that name (there are: {})", list(tensors.keys())),
        };
        Err(Error::refused(format!("input `{name}`: expected {dtype}{shape:?}, got {came}")))
    }
}

/// Refuses the first of the `given` names that is not `known`. `what` says what they name.
pub(crate) fn check_names<'a>(
    what: &str,
    given: impl IntoIterator<Item = &'a String>,
    known: &[&str],
) -> Result<()> {
    match given.into_iter().find(|name| !known.contains(&name.as_str())) {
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
