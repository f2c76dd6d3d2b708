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
    /// A 16-bit IEEE float.
    F16,
    /// The upper 16 bits of an `f32`.
    Bf16,
    /// An 8-bit unsigned integer.
    U8,
    /// An 8-bit signed integer.
    I8,
    /// A 16-bit signed integer.
    I16,
    /// A 4-bit unsigned integer. Two share a byte, with the first in its low half.
    U4,
    /// A 4-bit signed integer, packed like [`U4`](Self::U4).
    I4,
}

macro_rules! conversions {
    ($($variant:ident),*) => {
        #[doc(hidden)]
        impl DType {
            pub fn of(dtype: ir::DType) -> Self {
                match dtype {
                    $(ir::DType::$variant => Self::$variant,)*
                    ir::DType::ReducedI8 => Self::I8,
                }
            }

            pub fn ir(self) -> ir::DType {
                match self {
                    $(Self::$variant => ir::DType::$variant),*
                }
            }
        }
    };
}
conversions!(F32, F64, I32, I64, Bool, F16, Bf16, U8, I8, I16, U4, I4);

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.ir().fmt(f)
    }
}

/// A type that tensors hold: `f32`, `f64`, `i32`, `i64`, `bool`, `u8`, `i8` or `i16`. The trait is
/// sealed. For the other types, see [`Tensor::from_bytes`].
pub trait Element: sealed::Stored {}

mod sealed {
    use tunesmith_ir::{DType, Data, NarrowData};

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

    macro_rules! narrow_elements {
        ($($type:ty: $dtype:ident),*) => {$(
            impl super::Element for $type {}

            impl Stored for $type {
                fn wrap(elements: Vec<Self>) -> Data {
                    Data::Narrow(NarrowData::copied(DType::$dtype, bytemuck::cast_slice(&elements)))
                }

                fn view(data: &Data) -> Option<&[Self]> {
                    let Data::Narrow(data) = data else { return None };
                    (data.dtype() == DType::$dtype).then(|| bytemuck::cast_slice(data.bytes()))
                }

                fn unwrap(data: Data) -> Option<Vec<Self>> {
                    Self::view(&data).map(<[Self]>::to_vec)
                }
            }
        )*};
    }
    narrow_elements!(u8: U8, i8: I8, i16: I16);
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

    /// Copies elements of any type from their bytes, in this machine's byte order.
    ///
    /// Fails if the number of bytes does not match `shape`.
    pub fn from_bytes(dtype: DType, shape: &[i64], bytes: &[u8]) -> Result<Self> {
        let tensor = ir::Tensor::from_bytes(dtype.ir(), shape.to_vec(), bytes);
        let tensor = tensor.ok_or_else(|| wrong_length(dtype, shape, bytes))?;
        Ok(Self(tensor.into()))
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

fn wrong_length(dtype: DType, shape: &[i64], bytes: &[u8]) -> Error {
    Error::refused(format!("{} bytes do not make {dtype}{shape:?}", bytes.len()))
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
        if dtype.ir().bytes_in(shape) != Some(bytes.len()) {
            return Err(wrong_length(dtype, shape, bytes));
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
