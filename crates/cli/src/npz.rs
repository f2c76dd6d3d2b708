//! NumPy's files: an `.npy` holds one array, and an `.npz` is a zip archive of them.

use std::convert::identity;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::Path;

use npyz::half::f16;
use npyz::{NpyFile, Order, TypeChar, WriterBuilder};
use tunesmith_compile::{Element, Error, Result, Strings, Tensor, Tensors};
use tunesmith_ir::{DType, Number};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

pub enum Arrays {
    Named(Tensors),
    Lone(Tensor),
}

/// Reads a file. An array of strings becomes their numbers in `strings`.
pub fn read(path: &Path, strings: &mut Strings) -> Result<Arrays> {
    let mut read = || {
        let mut file = BufReader::new(File::open(path).map_err(Error::refused)?);
        match file.fill_buf().map_err(Error::refused)?.starts_with(b"\x93NUMPY") {
            true => read_array(file, strings).map(Arrays::Lone),
            false => read_archive(file, strings).map(Arrays::Named),
        }
    };
    read().map_err(|error| error.within(path.display()))
}

fn read_archive(file: impl Read + Seek, strings: &mut Strings) -> Result<Tensors> {
    let mut archive = ZipArchive::new(file).map_err(|error| {
        Error::refused(format!("not an .npz or .npy file from NumPy, or cut short: {error}"))
    })?;
    let entries = (0..archive.len()).map(|position| {
        let entry = archive.by_index(position).map_err(Error::refused)?;
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        let name = name.strip_suffix(".npy").unwrap_or(&name);
        let array = read_array(BufReader::new(entry), strings);
        Ok((name.to_owned(), array.map_err(|error| error.within(format!("array `{name}`")))?))
    });
    entries.collect()
}

fn read_array(mut entry: impl Read, strings: &mut Strings) -> Result<Tensor> {
    let file = NpyFile::new(&mut entry).map_err(Error::refused)?;
    let npyz::DType::Plain(kind) = file.dtype() else {
        return Err(Error::refused("expected plain numbers, got a structured type"));
    };
    let array = match (kind.type_char(), kind.size_field()) {
        (TypeChar::Float, 2) => read_elements(file, f16::to_f32),
        (TypeChar::Float, 4) => read_elements(file, identity::<f32>),
        (TypeChar::Float, 8) => read_elements(file, identity::<f64>),
        (TypeChar::Int, 1) => read_elements::<i8, _>(file, i32::from),
        (TypeChar::Int, 2) => read_elements::<i16, _>(file, i32::from),
        (TypeChar::Int, 4) => read_elements(file, identity::<i32>),
        (TypeChar::Int, 8) => read_elements(file, identity::<i64>),
        (TypeChar::Uint, 1) => read_elements::<u8, _>(file, i32::from),
        (TypeChar::Uint, 2) => read_elements::<u16, _>(file, i32::from),
        (TypeChar::Uint, 4) => read_elements::<u32, _>(file, i64::from),
        (TypeChar::Bool, 1) => read_elements(file, identity::<bool>),
        (TypeChar::UnicodeStr, _) => read_elements(file, |text: String| strings.number(&text)),
        (class, bytes) => {
            let found = match class {
                TypeChar::Float => format!("float{}", bytes * 8),
                TypeChar::Int => format!("int{}", bytes * 8),
                TypeChar::Uint => format!("uint{}", bytes * 8),
                _ => kind.to_string(),
            };
            Err(Error::refused(format!(
                "expected floats of up to 64 bits, integers that fit int64, bool or str, got {found}"
            )))
        }
    }?;
    // An entry's checksum is compared only when its end is read.
    io::copy(&mut entry, &mut io::sink()).map_err(Error::refused)?;
    Ok(array)
}

/// NumPy makes `float64` unless told otherwise, so such an array is rounded for an input of f32.
pub fn round_to_f32(array: Tensor) -> Result<Tensor> {
    let Some(doubles) = array.elements::<f64>() else { return Ok(array) };
    match doubles.iter().find(|&&wide| wide.is_finite() && (wide as f32).is_infinite()) {
        Some(wide) => Err(Error::refused(format!("{wide:e} is too large for float32"))),
        None => Tensor::new(array.shape(), doubles.iter().map(|&wide| wide as f32).collect()),
    }
}

/// Stores an array as a formula's narrow argument. Floats are rounded, and integers must fit.
pub fn narrow(array: Tensor, dtype: DType) -> Result<Tensor> {
    if array.0.dtype().is_float() != dtype.is_float() {
        return Err(Error::refused(format!("expected {dtype}, got {}", array.dtype())));
    }
    let narrow = array.0.converted(dtype);
    for position in 0..array.shape().iter().product::<i64>() as usize {
        let [old, new] = [&*array.0, &narrow].map(|it| Number::from(it.get(position)).as_f64());
        if if dtype.is_float() { old.is_finite() && new.is_infinite() } else { old != new } {
            return Err(Error::refused(format!("{dtype} cannot hold {old}")));
        }
    }
    Ok(Tensor(narrow.into()))
}

/// Reads an array, converting each element to the type in which Tunesmith computes with it.
fn read_elements<S: npyz::Deserialize, T: Element + Copy>(
    file: NpyFile<impl Read>,
    mut convert: impl FnMut(S) -> T,
) -> Result<Tensor> {
    let shape: Vec<i64> = file.shape().iter().map(|extent| extent.cast_signed()).collect();
    let order = file.order();
    // The vector grows as elements are read, since the header may claim far more than there are.
    let mut elements = Vec::new();
    for element in file.data::<S>().map_err(Error::refused)? {
        elements
            .push(convert(element.map_err(|error| Error::refused(format!("damaged: {error}")))?));
    }
    let stored = Tensor::new(&shape, elements)?;
    match (order, stored.elements::<T>()) {
        (Order::Fortran, Some(elements)) => Tensor::new(&shape, to_row_major(elements, &shape)),
        _ => Ok(stored),
    }
}

fn to_row_major<T: Copy>(column_major: &[T], shape: &[i64]) -> Vec<T> {
    let source = |mut position: usize| {
        shape.iter().rev().fold(0, |source, &extent| {
            let subscript = position % extent as usize;
            position /= extent as usize;
            source * extent as usize + subscript
        })
    };
    (0..column_major.len()).map(|position| column_major[source(position)]).collect()
}

/// `strings` gives the strings that the array of a name stands for, if it does.
pub fn write<'a>(
    file: impl Write + Seek,
    tensors: &Tensors,
    strings: impl Fn(&str) -> Option<Vec<&'a str>>,
) -> io::Result<()> {
    let mut archive = ZipWriter::new(file);
    for (name, tensor) in tensors {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(tensor.bytes().len() > 1 << 31);
        archive.start_file(format!("{name}.npy"), options)?;
        write_array(&mut archive, tensor, strings(name))?;
    }
    archive.finish()?.flush()
}

pub fn write_array(
    file: impl Write,
    tensor: &Tensor,
    strings: Option<Vec<&str>>,
) -> io::Result<()> {
    if let Some(strings) = strings {
        let longest = strings.iter().map(|text| text.chars().count()).max().unwrap_or(0).max(1);
        let kind = format!("<U{longest}").parse().map_err(io::Error::other)?;
        let options = npyz::WriteOptions::<str>::new().dtype(npyz::DType::Plain(kind));
        let mut writer =
            options.shape(&shape_of(tensor)).writer(io::BufWriter::new(file)).begin_nd()?;
        strings.into_iter().try_for_each(|text| writer.push(text))?;
        return writer.finish();
    }
    match tensor.dtype().ir() {
        DType::F32 => write_elements(file, tensor, identity::<f32>),
        DType::F64 => write_elements(file, tensor, identity::<f64>),
        DType::I32 => write_elements(file, tensor, identity::<i32>),
        DType::I64 => write_elements(file, tensor, identity::<i64>),
        DType::Bool => write_elements(file, tensor, identity::<bool>),
        DType::I16 => write_elements(file, tensor, identity::<i16>),
        DType::U8 => write_elements(file, tensor, identity::<u8>),
        DType::I8 => write_elements(file, tensor, identity::<i8>),
        DType::F16 => write_elements(file, &Tensor(tensor.0.widened()), f16::from_f32),
        // NumPy lacks these types.
        DType::Bf16 | DType::U4 | DType::I4 | DType::ReducedI8 => {
            write_array(file, &Tensor(tensor.0.widened()), None)
        }
    }
}

fn write_elements<S: Element + Copy, T: npyz::AutoSerialize>(
    entry: impl Write,
    tensor: &Tensor,
    convert: impl Fn(S) -> T,
) -> io::Result<()> {
    let options = npyz::WriteOptions::<T>::new().default_dtype().shape(&shape_of(tensor));
    let mut writer = options.writer(io::BufWriter::new(entry)).begin_nd()?;
    writer.extend(tensor.elements::<S>().unwrap_or_default().iter().copied().map(convert))?;
    writer.finish()
}

fn shape_of(tensor: &Tensor) -> Vec<u64> {
    tensor.shape().iter().map(|extent| extent.cast_unsigned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive_of(header: &str, data: &[u8]) -> Result<Tensors> {
        let mut archive = ZipWriter::new(io::Cursor::new(Vec::new()));
        let deflated = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
        archive.start_file("a.npy", deflated).unwrap();
        let length = (header.len() as u16).to_le_bytes();
        archive
            .write_all(&[b"\x93NUMPY\x01\0", &length[..], header.as_bytes(), data].concat())
            .unwrap();
        read_archive(archive.finish().unwrap(), &mut Strings::default())
    }

    #[test]
    fn every_type_and_scalars_come_back() {
        let tensors = Tensors::from([
            ("a/b".to_owned(), Tensor::new(&[2, 1], vec![1.5f32, -2.0]).unwrap()),
            ("wide".to_owned(), Tensor::new(&[2], vec![0.1f64, 1e300]).unwrap()),
            ("empty".to_owned(), Tensor::new(&[2, 0], Vec::<f32>::new()).unwrap()),
            ("scalar".to_owned(), Tensor::new(&[], vec![1i64 << 40]).unwrap()),
            ("i".to_owned(), Tensor::new(&[1], vec![-7i32]).unwrap()),
            ("mask".to_owned(), Tensor::new(&[2], vec![true, false]).unwrap()),
        ]);
        let mut file = io::Cursor::new(Vec::new());
        write(&mut file, &tensors, |_| None).unwrap();
        assert_eq!(read_archive(file, &mut Strings::default()).unwrap(), tensors);
    }

    #[test]
    fn compressed_big_endian_fortran_arrays_become_row_major() {
        let data: Vec<u8> = (0..12).flat_map(i32::to_be_bytes).collect();
        let header = "{'descr': '>i4', 'fortran_order': True, 'shape': (2, 3, 2), }\n";
        let expected = Tensor::new(&[2, 3, 2], vec![0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11]);
        assert_eq!(archive_of(header, &data).unwrap()["a"], expected.unwrap());
    }

    #[test]
    fn other_types_and_false_sizes_are_refused() {
        for (descr, shape, cause) in [("<u8", "1", "got uint64"), ("<f4", "99999999999", "damaged")]
        {
            let header =
                format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape},)}}\n");
            let error = archive_of(&header, &[0; 8]).unwrap_err();
            assert!(error.is_refusal() && error.to_string().contains(cause), "{error}");
        }
    }
}
