//! Checks shapes against the limits, and loads the tensors that a model stores.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use tunesmith_ir::{DType, Data, NarrowData, Size, Tensor};

use crate::element::Element;
use crate::error::{Error, Result, refuse, require};
use crate::proto::TensorProto;

/// A stored tensor of at least this many bytes is left where it was read, and not copied.
pub const LARGE_BYTES: u64 = 16 << 10;

pub const MAX_RANK: usize = 16;
/// Small enough that the importer's arithmetic on extents cannot overflow.
const MAX_ELEMENTS: i64 = 1 << 40;

/// The number of elements, which may be zero. Refuses a shape that is beyond the limits.
pub fn count(shape: &[i64]) -> Result<i64> {
    let rank = shape.len();
    require!(rank <= MAX_RANK, "a tensor has {rank} axes; the limit is {MAX_RANK}");
    require!(shape.iter().all(|&size| size >= 0), "shape {shape:?} has a negative size");
    let bound = shape.iter().fold(1i64, |count, &size| count.saturating_mul(size.max(1)));
    require!(bound <= MAX_ELEMENTS, "shape {shape:?} is too large; the limit is 2^40 elements");
    Ok(shape.iter().product())
}

/// Checks a shape against the limits.
pub fn check_shape(shape: &[i64]) -> Result<()> {
    count(shape).map(drop)
}

/// The values of sizes, for these values of their symbols.
pub fn evaluate(sizes: &[Size], values: &[i64]) -> Result<Vec<i64>> {
    let Some(numbers) = sizes.iter().map(|size| size.eval(values)).collect() else {
        refuse!("a size is too large; the limit is 2^40 elements")
    };
    Ok(numbers)
}

/// A tensor of a shape that has no elements.
pub fn empty(dtype: DType, shape: &[i64]) -> Tensor {
    Tensor::from_bytes(dtype, shape.to_vec(), &[]).expect("the shape has no elements")
}

pub fn vector(values: Vec<i64>) -> Tensor {
    Tensor::new(vec![values.len() as i64], Data::I64(values)).expect("the shape is the length")
}

/// Reads a tensor's elements from wherever the model keeps them, with one copy at most. They have
/// the type's [storage](Element::storage).
pub fn load(proto: &TensorProto, folder: Option<&Path>) -> Result<Tensor> {
    let (element, shape) = (Element::from_code(proto.data_type.into())?, &proto.dims);
    require!(element != Element::String, "a tensor of strings is not supported here");
    let (dtype, elements) = (element.carrier(), count(shape)? as usize);
    let data = if proto.data_location == TensorProto::EXTERNAL {
        let ExternalData { path, offset, .. } = locate_external(proto, folder)?;
        let io = |cause| Error::Io { path: path.clone(), cause };
        let mut file = File::open(&path).map_err(io)?;
        file.seek(SeekFrom::Start(offset)).map_err(io)?;
        read(file, element, elements).map_err(io)?
    } else if !proto.raw_data.is_empty() {
        check_length(proto, element, proto.raw_data.len() as u64)?;
        let is_large = proto.raw_data.len() as u64 >= LARGE_BYTES;
        let may_share = is_large && element == Element::of(element.storage());
        match may_share.then(|| Data::shared(element.storage(), proto.raw_data.clone())).flatten() {
            Some(data) => data,
            None => read(&proto.raw_data[..], element, elements)
                .map_err(|cause| Error::Refused(cause.to_string()))?,
        }
    } else {
        match element {
            Element::Float => Data::F32(proto.float_data.clone().into()),
            Element::Double => Data::F64(proto.double_data.clone()),
            Element::Int32 => Data::I32(proto.int32_data.clone()),
            Element::Int64 => Data::I64(proto.int64_data.clone()),
            Element::UInt32 => {
                Data::I64(proto.uint64_data.iter().map(|&value| (value as u32).into()).collect())
            }
            // The other types keep their bytes in the low end of an `i32`.
            _ => {
                let low =
                    |value: &i32| value.to_le_bytes().into_iter().take(element.bits().div_ceil(8));
                let bytes: Vec<u8> = proto.int32_data.iter().flat_map(low).collect();
                check_length(proto, element, bytes.len() as u64)?;
                read(&bytes[..], element, elements)
                    .map_err(|cause| Error::Refused(cause.to_string()))?
            }
        }
    };
    match Tensor::new(shape.clone(), data) {
        Some(tensor) => Ok(tensor),
        None => refuse!("it does not hold the {elements} elements of {dtype}{shape:?}"),
    }
}

impl Element {
    /// Converts elements from the form that ONNX stores to the carrier, unless the two are the same.
    pub fn widen(self, shape: &[i64], bytes: &[u8]) -> Result<Option<Arc<Tensor>>> {
        if self == Self::of(self.carrier()) {
            return Ok(None);
        }
        let data = read(bytes, self, count(shape)? as usize).ok();
        let Some(tensor) = data.and_then(|data| Tensor::new(shape.to_vec(), data)) else {
            refuse!("{} bytes do not make {}{shape:?}", bytes.len(), self.name())
        };
        Ok(Some(Arc::new(tensor).widened()))
    }

    /// The inverse of [`Self::widen`].
    pub fn narrow(self, tensor: &Tensor) -> Cow<'_, [u8]> {
        let (bytes, wide) = (tensor.bytes(), self.carrier().bytes());
        match self.bits() {
            bits if bits == 8 * wide => bytes.into(),
            bits if bits == 4 || self.half().is_some() => {
                tensor.converted(self.storage()).bytes().to_vec().into()
            }
            bits => bytes.chunks_exact(wide).flat_map(|it| &it[..bits / 8]).copied().collect(),
        }
    }
}

fn stored_bytes(proto: &TensorProto, element: Element) -> u64 {
    (proto.dims.iter().product::<i64>() as u64 * element.bits() as u64).div_ceil(8)
}

fn check_length(proto: &TensorProto, element: Element, stored: u64) -> Result<()> {
    let (needed, name) = (stored_bytes(proto, element), element.name());
    require!(stored == needed, "it has {stored} bytes, but {name}{:?} needs {needed}", proto.dims);
    Ok(())
}

/// Where a tensor's bytes lie in a file beside the model.
pub struct ExternalData {
    pub path: PathBuf,
    pub offset: u64,
    pub length: u64,
}

/// Finds a tensor's external data, and checks that its file is long enough.
pub fn locate_external(proto: &TensorProto, folder: Option<&Path>) -> Result<ExternalData> {
    let element = Element::from_code(proto.data_type.into())?;
    check_shape(&proto.dims)?;
    let entry = |key: &str| proto.external_data.iter().find(|entry| entry.key == key);
    let number = |key: &str, default: u64| match entry(key).map(|entry| &entry.value) {
        None => Ok(default),
        Some(text) => text.parse().or_else(|_| refuse!("its {key} `{text}` is not a byte count")),
    };
    let Some(location) = entry("location").map(|entry| &entry.value) else {
        refuse!("its data is external, but has no location")
    };
    // The model is untrusted, so its location must stay inside the folder. Symbolic links are the
    // user's, and are followed: a Hugging Face cache consists of them.
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    require!(
        Path::new(location).components().all(descends) && !location.contains('\0'),
        "its data is at `{location}`, which is not a path inside the model's folder"
    );
    let Some(path) = folder.map(|folder| folder.join(location)) else {
        refuse!("its data is in `{location}`, so the model must be opened by its path")
    };
    let (offset, length) = (number("offset", 0)?, number("length", stored_bytes(proto, element))?);
    check_length(proto, element, length)?;
    let io = |cause| Error::Io { path: path.clone(), cause };
    let metadata = match fs::metadata(&path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            refuse!("its data file {} is missing; keep it beside the model", path.display())
        }
        metadata => metadata.map_err(io)?,
    };
    require!(metadata.is_file(), "its data file `{location}` is not a regular file");
    require!(
        offset.saturating_add(length) <= metadata.len(),
        "it needs {length} bytes at offset {offset} of `{location}`, which has only {}; \
         the file may be cut short, or a Git LFS pointer",
        metadata.len()
    );
    Ok(ExternalData { path, offset, length })
}

/// Reads elements straight into their final buffer, unless they must be widened. ONNX is
/// little-endian, like all our targets.
fn read(source: impl Read, element: Element, elements: usize) -> io::Result<Data> {
    fn filled<T: bytemuck::Pod>(mut source: impl Read, elements: usize) -> io::Result<Vec<T>> {
        let mut values =
            bytemuck::try_zeroed_vec(elements).map_err(|()| io::ErrorKind::OutOfMemory)?;
        source.read_exact(bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }
    fn widened<T: bytemuck::Pod, U>(
        source: impl Read,
        elements: usize,
        widen: impl Fn(T) -> U,
    ) -> io::Result<Vec<U>> {
        Ok(filled(source, elements)?.into_iter().map(widen).collect())
    }
    Ok(match element {
        Element::Float => Data::F32(filled(source, elements)?.into()),
        Element::Int32 => Data::I32(filled(source, elements)?),
        Element::Int64 => Data::I64(filled(source, elements)?),
        Element::Bool => Data::Bool(widened(source, elements, |byte: u8| byte != 0)?),
        Element::Double => Data::F64(filled(source, elements)?),

        Element::UInt16 => Data::I32(widened::<u16, _>(source, elements, i32::from)?),

        Element::UInt32 => Data::I64(widened::<u32, _>(source, elements, i64::from)?),
        _ => {
            let bytes = filled::<u8>(source, (elements * element.bits()).div_ceil(8))?;
            Data::Narrow(NarrowData::new(element.storage(), bytes.into()))
        }
    })
}
