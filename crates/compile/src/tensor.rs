//! The arrays that go into a model and come out of it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use tunesmith_ir as ir;
use tunesmith_onnx::Array;

use crate::{Error, Result};

/// A model's inputs or outputs, by name.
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
    /// A boolean, stored as one byte that is 0 or 1.
    Bool,
    /// A 64-bit float.
    F64,
}

#[doc(hidden)]
impl DType {
    pub fn of(dtype: ir::DType) -> Self {
        match dtype {
            ir::DType::F32 => Self::F32,
            ir::DType::F64 => Self::F64,
            ir::DType::I32 => Self::I32,
            ir::DType::I64 => Self::I64,
            ir::DType::Bool => Self::Bool,
        }
    }

    pub fn ir(self) -> ir::DType {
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
                    Data::$variant(elements.into())
                }

                fn view(data: &Data) -> Option<&[Self]> {
                    if let Data::$variant(elements) = data { Some(elements) } else { None }
                }

                fn unwrap(data: Data) -> Option<Vec<Self>> {
                    if let Data::$variant(elements) = data { Some(elements.into()) } else { None }
                }
            }
        )*};
    }
    elements!(f32: F32, f64: F64, i32: I32, i64: I64, bool: Bool);
}

/// An immutable row-major array. Clones share their elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor(#[doc(hidden)] pub Arc<ir::Tensor>);

impl Tensor {
    /// Creates a tensor from its elements in row-major order. A scalar's shape is `[]`.
    ///
    /// Fails if the number of elements does not match `shape`.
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

    /// Takes the elements, if they are of type `T`. They are copied only if a clone shares them.
    pub fn into_elements<T: Element>(self) -> Option<Vec<T>> {
        T::unwrap(Arc::unwrap_or_clone(self.0).into_data())
    }

    /// The elements as raw bytes, in this machine's byte order.
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// Borrows the tensor as a [`TensorView`].
    pub fn view(&self) -> TensorView<'_> {
        let elements = match self.0.source() {
            Some(_) => ViewElements::Deferred(&self.0),
            None => ViewElements::Bytes(self.bytes()),
        };
        TensorView { dtype: self.dtype(), shape: self.shape(), elements }
    }
}

/// A row-major array that borrows the caller's memory, so that passing it needs no copy.
#[derive(Clone, Copy, Debug)]
pub struct TensorView<'a> {
    dtype: DType,
    shape: &'a [i64],
    elements: ViewElements<'a>,
}

#[derive(Clone, Copy, Debug)]
enum ViewElements<'a> {
    Bytes(&'a [u8]),
    /// Asking for this tensor's bytes may copy them.
    Deferred(&'a Arc<ir::Tensor>),
}

impl<'a> TensorView<'a> {
    /// Creates a view of `bytes`, which hold the elements in this machine's byte order.
    ///
    /// Fails if they are not aligned for `dtype`, or if their length does not match `shape`.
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
        Ok(Self { dtype, shape, elements: ViewElements::Bytes(bytes) })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &'a [i64] {
        self.shape
    }

    /// The elements as raw bytes, in this machine's byte order.
    pub fn bytes(&self) -> &'a [u8] {
        match self.elements {
            ViewElements::Bytes(bytes) => bytes,
            ViewElements::Deferred(tensor) => tensor.bytes(),
        }
    }

    /// The view as an input of a model, made without asking for deferred elements.
    #[doc(hidden)]
    pub fn array(self) -> Array<'a> {
        match self.elements {
            ViewElements::Bytes(bytes) => Array::Borrowed(self.dtype.ir(), self.shape, bytes),
            ViewElements::Deferred(tensor) => Array::Shared(Arc::clone(tensor)),
        }
    }
}
