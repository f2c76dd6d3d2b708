//! A model file, decoded and checked as far as it can be without shapes.

use std::path::Path;
use std::{fmt, fs};

use prost::Message;
use prost::bytes::Bytes;
use tunesmith_ir::Graph;

use crate::bodies::Bodies;
use crate::element::Element;
use crate::error::{Error, Result, refuse, require};
use crate::flow::{self, Array, Engine, Item};
use crate::import::Obstacle;
use crate::proto::{ModelProto, NodeProto, ValueInfoProto};
use crate::segment::{Imported, Request};
use crate::{Shapes, Signature, impostors, resolve};

/// A model whose operators are all supported, with its weights in memory.
pub struct Model {
    bodies: Bodies,
    inputs: Vec<Signature>,
    outputs: Vec<Signature>,
}

impl Model {
    /// Reads a model and its external data.
    pub fn open(path: &Path) -> Result<Self> {
        let io = |cause| Error::Io { path: path.to_owned(), cause };
        require!(fs::metadata(path).map_err(io)?.is_file(), "this is not a regular file");
        Self::from_bytes(fs::read(path).map_err(io)?.into(), path.parent())
    }

    /// Reads a model that holds all its own weights.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        Self::from_bytes(Bytes::copy_from_slice(bytes), None)
    }

    fn from_bytes(bytes: Bytes, folder: Option<&Path>) -> Result<Self> {
        require!(!bytes.is_empty(), "the file is empty");
        let decoded = ModelProto::decode(bytes.clone());
        if !decoded.as_ref().is_ok_and(|proto| proto.graph.is_some())
            && let Some(why) = impostors::identify(&bytes)
        {
            refuse!("{why}");
        }
        let proto = match decoded {
            Ok(proto) => proto,
            // A model begins with the number of its format.
            Err(cause) if matches!(bytes[..], [8, 1..32, ..]) => refuse!(
                "this ONNX model is cut short or damaged, at {} bytes; download it again ({cause})",
                bytes.len()
            ),
            Err(cause) => refuse!("this is not an ONNX model ({cause})"),
        };
        Self::new(&proto, folder)
    }

    pub(crate) fn new(proto: &ModelProto, folder: Option<&Path>) -> Result<Self> {
        let Some(graph) = &proto.graph else {
            refuse!("this is not an ONNX model, or it is cut short (it has no graph)")
        };
        let bodies = resolve::resolve(proto, graph, folder)?;
        require!(!graph.output.is_empty(), "the model has no outputs");
        let inputs =
            graph.fed_inputs().map(|info| signature(info, "input")).collect::<Result<_>>()?;
        // An output need not be declared; a caller then learns its type by running.
        let outputs = graph.output.iter().map(|info| match &info.r#type {
            Some(_) => signature(info, "output"),
            None => Ok(Signature { name: info.name.clone(), element: Element::Float, dims: None }),
        });
        Ok(Self { bodies, inputs, outputs: outputs.collect::<Result<_>>()? })
    }

    /// About what the weights take as 32-bit numbers.
    pub fn weight_bytes(&self) -> usize {
        self.bodies.weight_elements().saturating_mul(4)
    }

    /// What a caller must pass, in order. An input that has an initializer is a weight instead.
    pub fn inputs(&self) -> &[Signature] {
        &self.inputs
    }

    /// What the file declares. Their shapes may be stale.
    pub fn outputs(&self) -> &[Signature] {
        &self.outputs
    }

    /// The whole model as index expressions, if it is one segment at these shapes.
    pub fn import(&self, shapes: &Shapes) -> Result<Option<Graph>> {
        let Imported { graph, segment, .. } = match self.import_first(&shapes.bind(&self.inputs)?) {
            Err(Error::Undecided) => return Ok(None),
            imported => imported?,
        };
        Ok(segment.is_whole.then_some(graph))
    }

    /// The first segment, for inputs whose elements are not there. It is [`Error::Undecided`] if it
    /// would rely on them.
    pub fn import_first(&self, shapes: &[Vec<i64>]) -> Result<Imported> {
        let absent = |input: &Signature| {
            Item::new(Array::Borrowed(input.element.carrier(), &[0], &[]), input.element)
        };
        let (bodies, items) = (&self.bodies, Vec::from_iter(self.inputs.iter().map(absent)));
        let (body, symbols) = (bodies.main(), &bodies.list[bodies.main()].inputs);
        Request { bodies, body, position: 0, symbols, items: &items }.import(shapes)
    }

    /// The model as one graph with all of its outputs, or else what keeps it from being one.
    pub fn import_whole(&self, shapes: &[Vec<i64>]) -> Result<Imported> {
        let body = &self.bodies.list[self.bodies.main()];
        let imported = self.import_first(shapes)?;
        let Imported { segment, graph, .. } = &imported;
        let why = match segment.obstacle {
            Some(Obstacle::Undecided) => "has a shape that depends on data",
            Some(Obstacle::Routine(..)) => "is a plain routine, with no form in C",
            Some(Obstacle::Control) => "is a loop or a branch that depends on data",
            None if !segment.guards.is_empty() => return Err(Error::Undecided),
            None if graph.outputs.len() == body.outputs.len() => return Ok(imported),
            None => refuse!("an output is constant, repeated, or one of the inputs"),
        };
        let NodeProto { name, op_type, .. } = &body.nodes[segment.end].proto;
        refuse!("node `{name}` ({op_type}) {why}")
    }

    /// Runs the model on arrays of the types that [`Self::inputs`] calls for.
    pub fn run<'a, E: Engine>(
        &self,
        inputs: impl IntoIterator<Item = Array<'a>>,
        engine: &mut E,
    ) -> std::result::Result<Vec<Array<'a>>, E::Error> {
        let items =
            inputs.into_iter().zip(&self.inputs).map(|(array, own)| Item::new(array, own.element));
        let outputs = flow::run_body(
            &self.bodies,
            self.bodies.main(),
            items.collect(),
            &Default::default(),
            engine,
        )?;
        Ok(outputs.into_iter().map(|item| item.array).collect())
    }
}

fn signature(info: &ValueInfoProto, side: &str) -> Result<Signature> {
    let signature = Signature::of(info).and_then(|own| {
        require!(
            own.element != Element::Double,
            "element type float64 is not supported for a model's {side}s"
        );
        Ok(own)
    });
    signature.map_err(|error| error.within(format!("{side} `{}`", info.name)))
}

/// Leaves out the graph, which holds every weight.
impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("Model");
        fields.field("inputs", &self.inputs).finish_non_exhaustive()
    }
}
