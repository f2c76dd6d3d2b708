//! Reads an ONNX file, so that each large weight is copied only once, into its final memory.

mod blocks;
mod skeleton;
mod weight;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::{Arc, Mutex};

use prost::Message;
use prost::bytes::Bytes;

pub use self::blocks::BLOCK_BYTES;
pub use self::weight::{Weight, WeightLocation};
use crate::element::Element;
use crate::error::{Error, Result, refuse, require};
use crate::foreign_formats;
use crate::proto::{GraphProto, ModelProto, TensorProto};
use crate::tensors::{self, LARGE_BYTES};

/// The most files of external data that are kept open. A model may have one for each weight.
const MAX_OPEN_FILES: usize = 8;

/// Decodes a model. `io_error` describes a failure to read `file`. Also returns the address that
/// each large weight was read to, with its offset in the file.
pub fn read(
    mut file: impl Read + Seek,
    io_error: impl Fn(io::Error) -> Error,
) -> Result<(ModelProto, Vec<(usize, u64)>)> {
    let Ok((mut model @ ModelProto { graph: Some(_), .. }, skipped)) = skeleton::read(&mut file)
    else {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map_err(io_error)?;
        return Ok((decode_or_explain(bytes.into())?, Vec::new()));
    };
    let lengths: Vec<_> = skipped.iter().map(|(_, range)| range.end - range.start).collect();
    let contents =
        blocks::fill(&lengths, |at, bytes| read_at(&mut file, skipped[at].1.start, bytes));
    let initializers = &mut model.graph.get_or_insert_default().initializer;
    let mut offsets = Vec::new();
    for ((position, range), bytes) in skipped.iter().zip(contents.map_err(io_error)?) {
        offsets.push((bytes.as_ptr().addr(), range.start));
        initializers[*position].raw_data = bytes;
    }
    Ok((model, offsets))
}

/// Reads the large `f32` and narrow weights that the graph's nodes use from their files beside the model.
///
/// A weight that cannot be read is left as it is, so that it is an error only if it is needed.
/// Returns the addresses that weights were read to, with their sources.
pub fn read_external_weights(
    graph: &mut GraphProto,
    folder: Option<&Path>,
) -> Vec<(usize, WeightLocation)> {
    let used: HashSet<_> = graph.node.iter().flat_map(|node| &node.input).collect();
    let external = graph.initializer.iter_mut().filter(|tensor| {
        let is_shared = |it: Element| it == Element::Float || it.storage().is_narrow();
        tensor.data_location == TensorProto::EXTERNAL
            && Element::from_code(tensor.data_type.into()).is_ok_and(is_shared)
            && used.contains(&tensor.name)
    });
    let located = external
        .filter_map(|tensor| Some((tensors::locate_external(tensor, folder).ok()?, tensor)));
    let (locations, weights): (Vec<_>, Vec<_>) =
        located.filter(|(location, _)| location.length >= LARGE_BYTES).unzip();
    let lengths: Vec<_> = locations.iter().map(|location| location.length).collect();
    let contents = blocks::fill(&lengths, |at, bytes| {
        read_at(File::open(&locations[at].path)?, locations[at].offset, bytes)
    });
    let (mut files, mut sources) = (HashMap::new(), Vec::new());
    let contents = contents.unwrap_or_default();
    for ((tensor, bytes), location) in weights.into_iter().zip(contents).zip(&locations) {
        let has_room = files.len() < MAX_OPEN_FILES;
        let open = || File::open(&location.path).ok().map(|file| Arc::new(Mutex::new(file)));
        if let Some(file) = files.entry(&location.path).or_insert_with(|| has_room.then(open)?) {
            let source = WeightLocation { file: Arc::clone(file), offset: location.offset };
            sources.push((bytes.as_ptr().addr(), source));
        }
        (tensor.data_location, tensor.raw_data) = (TensorProto::INLINE, bytes);
    }
    sources
}

fn read_at(mut file: impl Read + Seek, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(bytes)
}

/// Decodes a whole file at once. This is for files that are not ordinary models, where all the bytes
/// are needed to say what is wrong.
fn decode_or_explain(bytes: Bytes) -> Result<ModelProto> {
    require!(!bytes.is_empty(), "the file is empty");
    let decoded = ModelProto::decode(bytes.clone());
    if !decoded.as_ref().is_ok_and(|proto| proto.graph.is_some())
        && let Some(why) = foreign_formats::identify(&bytes)
    {
        refuse!("{why}");
    }
    match decoded {
        Ok(proto) => Ok(proto),
        // An ONNX file begins with field 1, its `ir_version`.
        Err(cause) if matches!(bytes[..], [8, 1..32, ..]) => refuse!(
            "this ONNX model is cut short or damaged, at {} bytes; download it again ({cause})",
            bytes.len()
        ),
        Err(cause) => refuse!("this is not an ONNX model ({cause})"),
    }
}
