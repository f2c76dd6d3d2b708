//! Element types, limits on shapes, and the elements of stored tensors.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path};

use tunesmith_ir::{DType, Data, Tensor};

use crate::error::{Error, Result, refuse, require};
use crate::proto::TensorProto;

const MAX_RANK: usize = 16;
/// Small enough that the importer's arithmetic on extents cannot overflow.
const MAX_ELEMENTS: i64 = 1 << 40;

/// ONNX's element types by number, as far as models commonly use them.
const TYPE_NAMES: &str = "undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 \
    double uint32 uint64 complex64 complex128 bfloat16";

pub fn dtype(code: impl Into<i64>) -> Result<DType> {
    let code = code.into();
    match i32::try_from(code) {
        Ok(TensorProto::FLOAT) => Ok(DType::F32),
        Ok(TensorProto::INT32) => Ok(DType::I32),
        Ok(TensorProto::INT64) => Ok(DType::I64),
        Ok(TensorProto::BOOL) => Ok(DType::Bool),
        _ => {
            let name = usize::try_from(code).ok().and_then(|at| TYPE_NAMES.split(' ').nth(at));
            let name = name.map_or_else(|| format!("number {code}"), str::to_owned);
            refuse!("element type {name} is not supported; float, int32, int64 and bool are")
        }
    }
}

/// The number of elements, which may be zero.
pub fn count(shape: &[i64]) -> Result<i64> {
    let rank = shape.len();
    require!(rank <= MAX_RANK, "a tensor has {rank} axes; the limit is {MAX_RANK}");
    require!(shape.iter().all(|&size| size >= 0), "shape {shape:?} has a negative size");
    let bound = shape.iter().fold(1i64, |count, &size| count.saturating_mul(size.max(1)));
    require!(bound <= MAX_ELEMENTS, "shape {shape:?} is too large");
    Ok(shape.iter().product())
}

/// Checks that a kernel can read or write a tensor of this shape.
pub fn check_shape(shape: &[i64]) -> Result<()> {
    require!(count(shape)? > 0, "shape {shape:?} is empty, and empty tensors are not supported");
    Ok(())
}

pub fn vector(values: Vec<i64>) -> Tensor {
    Tensor::new(vec![values.len() as i64], Data::I64(values)).expect("the shape is the length")
}

/// Copies a tensor's elements, once, from wherever the model keeps them.
pub fn load(proto: &TensorProto, folder: Option<&Path>) -> Result<Tensor> {
    let (dtype, shape) = (dtype(proto.data_type)?, &proto.dims);
    let elements = count(shape)? as usize;
    let data = if proto.data_location == TensorProto::EXTERNAL {
        read_external(proto, folder, dtype, elements)?
    } else if !proto.raw_data.is_empty() {
        let (stored, needed) = (proto.raw_data.len(), elements * dtype.bytes());
        require!(stored == needed, "it has {stored} bytes, but {dtype}{shape:?} needs {needed}");
        let data = read(&proto.raw_data[..], dtype, elements);
        data.map_err(|cause| Error::Refused(cause.to_string()))?
    } else {
        match dtype {
            DType::F32 => Data::F32(proto.float_data.clone()),
            DType::I32 => Data::I32(proto.int32_data.clone()),
            DType::I64 => Data::I64(proto.int64_data.clone()),
            DType::Bool => Data::Bool(proto.int32_data.iter().map(|&value| value != 0).collect()),
        }
    };
    match Tensor::new(shape.clone(), data) {
        Some(tensor) => Ok(tensor),
        None => refuse!("it does not hold the {elements} elements of {dtype}{shape:?}"),
    }
}

fn read_external(
    proto: &TensorProto,
    folder: Option<&Path>,
    dtype: DType,
    elements: usize,
) -> Result<Data> {
    let entry = |key: &str| proto.external_data.iter().find(|entry| entry.key == key);
    let number = |key: &str, default: u64| match entry(key).map(|entry| &entry.value) {
        None => Ok(default),
        Some(text) => text.parse().or_else(|_| refuse!("its {key} `{text}` is not a byte count")),
    };
    let Some(location) = entry("location").map(|entry| &entry.value) else {
        refuse!("its data is external, but has no location")
    };
    // The model picks the location, so that is confined. Symbolic links belong to the folder, and
    // are followed: a Hugging Face cache consists of them.
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    require!(
        Path::new(location).components().all(descends) && !location.contains('\0'),
        "its data is at `{location}`, which is not a path inside the model's folder"
    );
    let Some(path) = folder.map(|folder| folder.join(location)) else {
        refuse!("its data is in `{location}`, so the model must be opened by its path")
    };
    let needed = (elements * dtype.bytes()) as u64;
    let (offset, length) = (number("offset", 0)?, number("length", needed)?);
    require!(length == needed, "it has {length} bytes, but {dtype}{:?} needs {needed}", proto.dims);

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
    let mut file = File::open(&path).map_err(io)?;
    file.seek(SeekFrom::Start(offset)).map_err(io)?;
    read(file, dtype, elements).map_err(io)
}

/// Reads straight into the elements' final home. ONNX is little-endian, like all our targets.
fn read(source: impl Read, dtype: DType, elements: usize) -> io::Result<Data> {
    fn filled<T: bytemuck::Pod>(mut source: impl Read, elements: usize) -> io::Result<Vec<T>> {
        let mut values =
            bytemuck::try_zeroed_vec(elements).map_err(|()| io::ErrorKind::OutOfMemory)?;
        source.read_exact(bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }
    Ok(match dtype {
        DType::F32 => Data::F32(filled(source, elements)?),
        DType::I32 => Data::I32(filled(source, elements)?),
        DType::I64 => Data::I64(filled(source, elements)?),
        DType::Bool => {
            Data::Bool(filled::<u8>(source, elements)?.into_iter().map(|byte| byte != 0).collect())
        }
    })
}
