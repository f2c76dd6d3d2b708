//! Decodes a model but for the bytes of its large initializers, which it seeks past.
//!
//! Protobuf decoders want a whole message in memory. So this walks the three levels down to an
//! initializer's `raw_data` itself, and hands every other field to the decoder.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use prost::Message;
use prost::bytes::Bytes;

use crate::proto::{GraphProto, ModelProto, TensorProto};
use crate::tensors::LARGE_BYTES;

// Field numbers in a model, a graph and a tensor.
const GRAPH: u64 = 7;
const INITIALIZER: u64 = 5;
const RAW_DATA: u64 = 9;

// Protobuf's wire types.
const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const LENGTH_DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;

/// An initializer's position in the graph, and the range of the file that holds its `raw_data`.
pub type Skipped = (usize, Range<u64>);

pub fn read(mut file: impl Read + Seek) -> io::Result<(ModelProto, Vec<Skipped>)> {
    let length = file.seek(SeekFrom::End(0))?;
    file.rewind()?;
    let mut reader = FieldReader { file: BufReader::new(file), position: 0 };
    let (mut model, mut graph, mut skipped) = (ModelProto::default(), None, Vec::new());
    let other_fields = reader.split_off(GRAPH, length, |reader, end| {
        reader.merge_graph(graph.get_or_insert_default(), end, &mut skipped)
    })?;
    model.merge(other_fields)?;
    Ok((ModelProto { graph, ..model }, skipped))
}

struct FieldReader<R> {
    file: BufReader<R>,
    position: u64,
}

impl<R: Read + Seek> FieldReader<R> {
    fn merge_graph(
        &mut self,
        graph: &mut GraphProto,
        end: u64,
        skipped: &mut Vec<Skipped>,
    ) -> io::Result<()> {
        let other_fields = self.split_off(INITIALIZER, end, |reader, end| {
            let (tensor, range) = reader.tensor(end)?;
            skipped.extend(range.map(|range| (graph.initializer.len(), range)));
            graph.initializer.push(tensor);
            Ok(())
        })?;
        Ok(graph.merge(other_fields)?)
    }

    /// Reads a tensor. If its `raw_data` is large, that is left out and its range is returned.
    fn tensor(&mut self, end: u64) -> io::Result<(TensorProto, Option<Range<u64>>)> {
        let (mut small, mut large) = (Vec::new(), None);
        let other_fields = self.split_off(RAW_DATA, end, |reader, end| {
            // If the field is repeated, the last one counts.
            (small, large) = (Vec::new(), None);
            let length = end - reader.position;
            if length < LARGE_BYTES {
                return reader.copy(length, &mut small);
            }
            (large, reader.position) = (Some(reader.position..end), end);
            reader.file.seek(SeekFrom::Start(end)).map(drop)
        })?;
        Ok((TensorProto { raw_data: small.into(), ..TensorProto::decode(other_fields)? }, large))
    }

    /// Reads a message's fields up to `end`. For each field of this number, `consume` is given the
    /// position at which it ends, and must get there. The other fields are returned as they are.
    fn split_off(
        &mut self,
        number: u64,
        end: u64,
        mut consume: impl FnMut(&mut Self, u64) -> io::Result<()>,
    ) -> io::Result<Bytes> {
        let mut others = Vec::new();
        while self.position < end {
            let field_start = others.len();
            let key = self.copy_varint(&mut others)?;
            let length = match key & 7 {
                VARINT => self.copy_varint(&mut others).map(|_| 0)?,
                FIXED_64 => 8,
                LENGTH_DELIMITED => self.copy_varint(&mut others)?,
                FIXED_32 => 4,
                _ => return Err(io::ErrorKind::InvalidData.into()),
            };
            let field_end = self.position.checked_add(length).filter(|&at| at <= end);
            let field_end = field_end.ok_or(io::ErrorKind::UnexpectedEof)?;
            if key == number << 3 | LENGTH_DELIMITED {
                others.truncate(field_start);
                consume(self, field_end)?;
            } else {
                self.copy(length, &mut others)?;
            }
        }
        Ok(others.into())
    }

    fn copy(&mut self, length: u64, copied: &mut Vec<u8>) -> io::Result<()> {
        let start = copied.len();
        copied.try_reserve(length as usize)?;
        copied.resize(start + length as usize, 0);
        self.position += length;
        self.file.read_exact(&mut copied[start..])
    }

    /// Appends a varint's bytes to `copied`, and returns its value.
    fn copy_varint(&mut self, copied: &mut Vec<u8>) -> io::Result<u64> {
        const MAX_BYTES: usize = 10;
        let start = copied.len();
        for _ in 0..MAX_BYTES {
            self.copy(1, copied)?;
            if copied[copied.len() - 1] < 0x80 {
                break;
            }
        }
        Ok(prost::decode_length_delimiter(&copied[start..])? as u64)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    fn model(sizes: &[usize]) -> ModelProto {
        let tensor = |&size: &usize| TensorProto {
            name: format!("w{size}"),
            dims: vec![size as i64, -1],
            raw_data: Bytes::from_iter((0..size).map(|at| (at * 7 + size) as u8)),
            ..Default::default()
        };
        let initializer = sizes.iter().map(tensor).collect();
        let graph = GraphProto { name: "g".into(), initializer, ..Default::default() };
        ModelProto { ir_version: 10, graph: Some(graph), ..Default::default() }
    }

    #[test]
    fn a_model_reads_as_the_decoder_reads_it_whole() {
        // Messages that follow each other are merged, and these weights need several blocks.
        let parts = [model(&[0, 5, 16383, 16384, 5 << 20]), model(&[12 << 20, 17 << 20, 20001])];
        let bytes = parts.map(|part| part.encode_to_vec()).concat();
        assert_eq!(read(Cursor::new(&bytes)).unwrap().1.len(), 5);
        let pieced = crate::file::read(Cursor::new(&bytes), |cause| panic!("{cause}")).unwrap().0;
        assert!(pieced.encode_to_vec() == ModelProto::decode(&bytes[..]).unwrap().encode_to_vec());
    }

    #[test]
    fn a_cut_or_changed_file_is_refused_whenever_the_decoder_refuses_it() {
        let bytes = model(&[3, 16384, 3]).encode_to_vec();
        for at in (0..80).chain(bytes.len() - 60..bytes.len()) {
            let changed =
                |bit: u8| [&bytes[..at], &[bytes[at] ^ 1 << bit], &bytes[at + 1..]].concat();
            for file in (0..8).map(changed).chain([bytes[..at].to_vec()]) {
                let is_read = read(Cursor::new(&file)).is_ok();
                assert!(!is_read || ModelProto::decode(&file[..]).is_ok(), "byte {at}");
            }
        }
    }
}
