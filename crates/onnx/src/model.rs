//! A model file, decoded and checked as far as it can be without shapes.

use std::collections::{HashMap, HashSet};
use std::io::Cursor;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{fmt, fs};

use tunesmith_ir::{Graph, Size};

use crate::bodies::{Bodies, Symbol};
use crate::element::Element;
use crate::error::{Error, Result, refuse, require};
use crate::file::WeightLocation;
use crate::openness::Openness;
use crate::proto::{Dimension, ModelProto, NodeProto, ValueInfoProto};
use crate::request::Request;
use crate::sample_shapes::{most_open, sample_shapes};
use crate::segment::{Imported, Obstacle};
use crate::values::{Array, LiveTensor};
use crate::{Dim, Keys, Metadata, Shapes, Signature, file, resolve};

/// A model whose operators are all supported, with its weights in memory.
pub struct Model {
    pub metadata: Arc<Metadata>,
    bodies: Bodies,
    inputs: Vec<Signature>,
    overridable: Vec<Signature>,
    outputs: Vec<Signature>,
}

impl Model {
    /// Reads a model and its external data.
    pub fn open(path: &Path) -> Result<Self> {
        let io = |cause| Error::Io { path: path.to_owned(), cause };
        require!(fs::metadata(path).map_err(io)?.is_file(), "this is not a regular file");
        let file = fs::File::open(path).map_err(io)?;
        let (mut proto, offsets) = file::read(&file, io)?;
        let file = Arc::new(Mutex::new(file));
        let source =
            |(address, offset)| (address, WeightLocation { file: Arc::clone(&file), offset });
        let mut sources: HashMap<_, _> = offsets.into_iter().map(source).collect();
        if let Some(graph) = &mut proto.graph {
            sources.extend(file::read_external_weights(graph, path.parent()));
        }
        let model = Self::new(&proto, path.parent())?;
        for weight in model.bodies.weights() {
            let address = weight.get()?.bytes().as_ptr().addr();
            sources.remove(&address).map(|source| weight.source.set(source));
        }
        Ok(model)
    }

    /// Reads a model from memory. It must have no external data.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (proto, _) = file::read(Cursor::new(bytes), |cause| Error::Refused(cause.to_string()))?;
        Self::from_proto(&proto)
    }

    /// Reads a model that has been decoded already. It shares the large weights of `proto`.
    pub fn from_proto(proto: &ModelProto) -> Result<Self> {
        Self::new(proto, None)
    }

    fn new(proto: &ModelProto, folder: Option<&Path>) -> Result<Self> {
        let Some(graph) = &proto.graph else {
            refuse!("this is not an ONNX model, or it is cut short (it has no graph)")
        };
        let bodies = resolve::resolve(proto, graph, folder)?;
        require!(!graph.output.is_empty(), "the model has no outputs");
        let inputs =
            graph.fed_inputs().map(|info| signature(info, "input")).collect::<Result<_>>()?;
        // An output need not be declared; a caller then learns its type by running.
        let symbols = bodies.list[bodies.main()].outputs.iter().map(|&(symbol, _)| symbol);
        let output = |(info, symbol): (&ValueInfoProto, Symbol)| match (
            &bodies[symbol].keys,
            &info.r#type,
        ) {
            (Some(keys), _) => {
                let dims = Some(vec![Dim::Unknown, Dim::Fixed(keys.count() as i64)]);
                let matrix = Signature::tensor(&info.name, Element::Float, dims);
                Ok(Signature { keys: Some(Keys::clone(keys)), ..matrix })
            }
            (None, Some(_)) => signature(info, "output"),
            (None, None) => Ok(Signature::tensor(&info.name, Element::Float, None)),
        };
        let outputs = graph.output.iter().zip(symbols).map(output).collect::<Result<_>>()?;
        let stored: HashSet<_> = graph.initializer.iter().map(|tensor| &tensor.name).collect();
        let overridable = graph.input.iter().filter(|info| stored.contains(&info.name));
        let overridable =
            overridable.filter_map(|info| Signature::of(info).ok().filter(Signature::is_tensor));
        Ok(Self {
            metadata: Metadata::of(proto, graph).into(),
            bodies,
            inputs,
            overridable: overridable.collect(),
            outputs,
        })
    }

    /// A copy of the model in which the `chosen` ones of the [`overridable`](Self::overridable)
    /// inputs must be fed, after the other inputs. The copy shares this model's weights.
    pub fn feeding(&self, chosen: impl Fn(&str) -> bool) -> Self {
        let (fed, overridable): (Vec<_>, _) =
            self.overridable.iter().cloned().partition(|input| chosen(&input.name));
        let bodies = self.bodies.feeding(&Vec::from_iter(fed.iter().map(|input| &*input.name)));
        Self {
            metadata: Arc::clone(&self.metadata),
            bodies,
            inputs: [self.inputs.clone(), fed].concat(),
            overridable,
            outputs: self.outputs.clone(),
        }
    }

    /// A copy of the model in which each open axis of an input has the size that `size_of` gives
    /// it, if any. The copy shares this model's weights.
    pub fn with_sizes(&self, size_of: impl Fn(&Dimension) -> Option<i64>) -> Self {
        let mut copy = self.feeding(|_| false);
        for input in &mut copy.inputs {
            let written = self.metadata.axes.get(&input.name).into_iter().flatten();
            for (dim, written) in input.dims.iter_mut().flatten().zip(written) {
                if let (Dim::Named(_) | Dim::Unknown, Some(size)) = (&dim, size_of(written)) {
                    *dim = Dim::Fixed(size);
                }
            }
        }
        copy
    }

    /// The outputs, with what the file leaves out of their shapes inferred where that holds for all
    /// sizes of `inputs`. An axis that is as long as an input's gets its name.
    pub fn inferred_outputs(&self, inputs: &[Signature]) -> Vec<Signature> {
        let mut outputs = self.outputs.clone();
        let is_complete =
            |it: &Signature| it.dims.as_ref().is_some_and(|it| !it.contains(&Dim::Unknown));
        let imported = (!outputs.iter().all(is_complete)).then(|| self.import_open(inputs, None));
        let Some(Ok(Imported { graph, segment })) = imported else { return outputs };
        let declared = inputs.iter().flat_map(|input| input.dims.iter().flatten());
        let sizes = Vec::from_iter(declared.zip(segment.domain.shapes.iter().flatten()));
        let is_pinned =
            |(dim, size): &(&Dim, &Size)| !matches!(dim, Dim::Fixed(_)) && size.fixed().is_some();
        if !segment.is_whole || segment.domain.depends_on_elements() || sizes.iter().any(is_pinned)
        {
            return outputs;
        }
        for (output, &id) in outputs.iter_mut().zip(&graph.outputs) {
            let shape = &graph.value(id).shape;
            let dims = output.dims.get_or_insert_with(|| vec![Dim::Unknown; shape.len()]);
            for (dim, size) in dims.iter_mut().zip(shape).filter(|(dim, _)| **dim == Dim::Unknown) {
                let equal = sizes.iter().find(|(_, other)| *other == size).map(|(dim, _)| *dim);
                *dim = size.fixed().map(Dim::Fixed).or(equal.cloned()).unwrap_or(Dim::Unknown);
            }
        }
        outputs
    }

    /// An estimate of the size of the weights, at four bytes an element.
    pub fn weight_bytes(&self) -> usize {
        self.bodies.weight_bytes()
    }

    /// The inputs that have an initializer. They are weights, and not among [`Self::inputs`].
    pub fn overridable(&self) -> &[Signature] {
        &self.overridable
    }

    /// What a caller must pass, in order.
    pub fn inputs(&self) -> &[Signature] {
        &self.inputs
    }

    /// The outputs as the file declares them. Their shapes may be stale.
    pub fn outputs(&self) -> &[Signature] {
        &self.outputs
    }

    /// The model's graph and subgraphs.
    pub fn bodies(&self) -> &Bodies {
        &self.bodies
    }

    /// The whole model as index expressions, if it is one segment at these shapes.
    pub fn import(&self, shapes: &Shapes) -> Result<Option<Graph>> {
        let Imported { graph, segment, .. } = match self.import_first(&shapes.bind(&self.inputs)?) {
            Err(Error::Undecided) => return Ok(None),
            imported => imported?,
        };
        Ok(segment.is_whole.then_some(graph))
    }

    /// Lets the large weights leave memory. A later import reads them from the model's files again.
    pub fn release_weights(&self) {
        self.bodies.release_weights();
    }

    /// Imports the first segment from the inputs' shapes alone. Fails with [`Error::Undecided`] if
    /// the segment needs an input's elements, or if an input is a list or an optional.
    pub fn import_first(&self, shapes: &[Vec<i64>]) -> Result<Imported> {
        let openness = vec![Openness::default(); self.inputs.len()];
        self.import_start(&openness, |request| request.import(shapes))
    }

    /// Like [`Self::import_first`], but what `inputs` leave open stays open. They are the model's
    /// inputs, with any sizes filled in. The segment serves the shapes of `witness`; without those,
    /// it serves the first guess that leaves the most dimensions open. If the model has no open form
    /// at the witness, the segment is fixed.
    pub fn import_open(
        &self,
        inputs: &[Signature],
        witness: Option<&[Vec<i64>]>,
    ) -> Result<Imported> {
        let openness = Openness::of_inputs(inputs);
        let guesses = match witness {
            Some(shapes) => vec![shapes.to_vec()],
            None => sample_shapes(inputs, &openness)?,
        };
        let count = self.inputs.len();
        require!([inputs.len(), guesses[0].len()] == [count; 2], "the model has {count} inputs");
        self.import_start(&openness, |request| {
            let open = most_open(&guesses, &openness, |shapes| request.try_import_open(shapes));
            open.map_or_else(|| request.import(&guesses[0]), Ok)
        })
    }

    /// Imports the first segment with `import`.
    fn import_start(
        &self,
        openness: &[Openness],
        import: impl Fn(&Request) -> Result<Imported>,
    ) -> Result<Imported> {
        if !self.inputs.iter().all(Signature::is_tensor) {
            return Err(Error::Undecided);
        }
        let placeholder = |(input, openness): (&Signature, &Openness)| LiveTensor {
            openness: openness.clone(),
            ..LiveTensor::new(Array::Borrowed(input.element.carrier(), &[0], &[]), input.element)
        };
        let tensors = Vec::from_iter(self.inputs.iter().zip(openness).map(placeholder));
        let bodies = &self.bodies;
        let (body, symbols) = (bodies.main(), &bodies.list[bodies.main()].inputs);
        let request =
            Request { bodies, body, position: 0, symbols, tensors: &tensors, non_tensors: &[] };
        import(&request)
    }

    /// Imports the model as one graph, which has every output that is not empty. If the model
    /// cannot be one graph, the error says why.
    pub fn import_whole(&self, shapes: &[Vec<i64>]) -> Result<Imported> {
        let body = &self.bodies.list[self.bodies.main()];
        if let Some(other) =
            self.inputs.iter().chain(&self.outputs).find(|value| !value.is_tensor())
        {
            refuse!("`{}` is a sequence or an optional, not a tensor", other.name);
        }
        let imported = self.import_first(shapes)?;
        let Imported { segment, graph, .. } = &imported;
        let why = match segment.obstacle {
            Some(Obstacle::Undecided) => "has a shape that depends on data",
            Some(Obstacle::HostRoutine(_)) => "is a plain routine, with no form in C",
            Some(Obstacle::Control(_)) => "is a loop or a branch that runs between plans",
            Some(Obstacle::List(_)) => "reads a sequence between two plans",
            None if segment.domain.depends_on_elements() => return Err(Error::Undecided),
            None if graph.outputs.len() + segment.empty_outputs().count() == body.outputs.len() => {
                return Ok(imported);
            }
            None => refuse!("an output is not a tensor"),
        };
        let NodeProto { name, op_type, .. } = &body.nodes[segment.end].proto;
        refuse!("node `{name}` ({op_type}) {why}")
    }
}

fn signature(info: &ValueInfoProto, side: &str) -> Result<Signature> {
    Signature::of(info).map_err(|error| error.within(format!("{side} `{}`", info.name)))
}

/// Leaves out the graph, which holds every weight.
impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("Model");
        fields.field("inputs", &self.inputs).finish_non_exhaustive()
    }
}
