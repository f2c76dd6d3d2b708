//! A model file, decoded and checked as far as it can be without shapes.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use prost::Message;
use prost::bytes::Bytes;
use tunesmith_ir::Graph;

use crate::error::{Error, Result, refuse, require};
use crate::proto::{GraphProto, ModelProto, OperatorSetIdProto, is_standard};
use crate::{Input, Shapes, import, inputs, ops};

/// A later opset may change what an operator means, so it is refused until someone has looked.
const OPSETS: RangeInclusive<i64> = 7..=29;

/// A model whose operators are all supported.
#[derive(Clone)]
pub struct Model {
    pub(crate) graph: GraphProto,
    pub(crate) opset: i64,
    /// Where external data lies, for a model that came from a file.
    pub(crate) folder: Option<PathBuf>,
    ir_version: i64,
    inputs: Vec<Input>,
}

impl Model {
    /// Reads a model. Its external data is read later, by [`Model::import`].
    pub fn open(path: &Path) -> Result<Self> {
        let io = |cause| Error::Io { path: path.to_owned(), cause };
        require!(fs::metadata(path).map_err(io)?.is_file(), "this is not a regular file");
        let model = Self::from_bytes(fs::read(path).map_err(io)?.into())?;
        Ok(Self { folder: path.parent().map(Path::to_owned), ..model })
    }

    /// Reads a model that holds all its own weights.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        Self::from_bytes(Bytes::copy_from_slice(bytes))
    }

    fn from_bytes(bytes: Bytes) -> Result<Self> {
        require!(!bytes.is_empty(), "the file is empty");
        require!(
            !bytes.starts_with(b"version https://git-lfs"),
            "this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`"
        );
        require!(
            !bytes.starts_with(b"PK\x03\x04"),
            "this is a zip archive, such as a PyTorch checkpoint, not an ONNX model"
        );
        let proto = match ModelProto::decode(bytes) {
            Ok(proto) => proto,
            Err(cause) => refuse!("this is not an ONNX model, or it is cut short ({cause})"),
        };
        let Some(graph) = proto.graph else {
            refuse!("this is not an ONNX model, or it is cut short (it has no graph)")
        };
        ops::check_supported(&graph)?;
        let Some(opset) = proto.opset_import.iter().find(|set| is_standard(&set.domain)) else {
            refuse!("the model names no ONNX opset; it may be cut short")
        };
        Self::new(graph, opset.version, proto.ir_version)
    }

    pub(crate) fn new(graph: GraphProto, opset: i64, ir_version: i64) -> Result<Self> {
        let (oldest, newest) = OPSETS.into_inner();
        require!(
            OPSETS.contains(&opset),
            "the model uses opset {opset}; opsets {oldest} to {newest} are supported"
        );
        require!(graph.sparse_initializer.is_empty(), "sparse initializers are not supported");
        Ok(Self { inputs: inputs::declared(&graph)?, graph, opset, ir_version, folder: None })
    }

    /// What a caller must pass, in order. An input that has an initializer is a weight instead.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// The model as index expressions, specialised to its inputs' shapes.
    pub fn import(&self, shapes: &Shapes) -> Result<Graph> {
        import::import(self, shapes)
    }

    /// The bytes of an ONNX file. Annotations that import ignores are not kept.
    pub fn encode(&self) -> Vec<u8> {
        let proto = ModelProto {
            ir_version: self.ir_version,
            producer_name: "tunesmith".into(),
            graph: Some(self.graph.clone()),
            opset_import: vec![OperatorSetIdProto { domain: String::new(), version: self.opset }],
        };
        proto.encode_to_vec()
    }
}

/// Leaves out the graph, which holds every weight.
impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("Model");
        fields.field("opset", &self.opset).field("inputs", &self.inputs).finish_non_exhaustive()
    }
}
