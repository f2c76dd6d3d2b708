//! Imports a model as one graph, which is what an exported library can hold.

use tunesmith_ir::language::Dim;
use tunesmith_ir::{DType, Graph, Shape, Size, sizes};
use tunesmith_onnx::{self as onnx, Domain, Imported, Signature};

use super::dimensions::{Dimension, Dimensions};
use super::{Model, ModelKind, onnx_error};
use crate::{Error, Options, Result, TensorInfo};

/// A whole model as one graph.
pub struct ImportedModel {
    pub graph: Graph,
    pub dimensions: Dimensions,
    pub inputs: Vec<ModelPort>,
    /// For each of the graph's inputs, its position in `inputs`.
    pub feeds: Vec<usize>,
    pub outputs: Vec<ModelPort>,
    /// For each of the graph's outputs, its position in `outputs`. The others are empty.
    pub results: Vec<usize>,
    pub notices: Vec<String>,
}

/// One of a model's inputs or outputs. The symbols in its shape are the model's [`Dimensions`].
pub struct ModelPort {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<Size>,
}

/// What an import gives, before its sizes are stated in terms of the dimensions.
struct WholeGraph {
    graph: Graph,
    domain: Domain,
    feeds: Vec<usize>,
    /// The outputs that the graph lacks because they are empty, each with its position.
    empty: Vec<(usize, ModelPort)>,
    notices: Vec<String>,
}

#[doc(hidden)]
impl Model {
    /// Imports the model as one graph, in which the dimensions that `options` give no size stay
    /// open. Refuses a model that is not one plan, or that needs a size for one of them.
    pub fn import_whole(mut self, options: &Options) -> Result<ImportedModel> {
        self = self.with_fed_initializers(options);
        // Nothing runs, so an input needs no array, and without one its shape may stay open.
        let signatures = self
            .sized_inputs(options, |input: &TensorInfo| options.inputs.contains_key(&input.name))?;
        let (mut dimensions, mut shapes) = Dimensions::of(&signatures);
        let is_fixed = dimensions.list.is_empty();
        let WholeGraph { graph, domain, feeds, empty, notices } = match is_fixed {
            true => self.import_fixed(&signatures, options)?,
            false => self.import_open(&signatures, &dimensions, options)?,
        };
        if !is_fixed && let Err(pinned) = dimensions.limit_to(&domain, &mut shapes) {
            let is_pinned = |dimension: &Dimension| pinned.contains(&dimension.symbol.number);
            let why = "no one plan serves all sizes of its open dimensions";
            return Err(self.needs_sizes(why, &dimensions, is_pinned));
        }

        let input = |(input, shape): (Signature, _)| ModelPort {
            name: input.name,
            dtype: input.dtype,
            shape,
        };
        let inputs = signatures.into_iter().zip(shapes).map(input).collect();
        let mut outputs = Vec::from_iter(graph.outputs.iter().map(|&id| {
            let value = graph.value(id);
            let shape = value.shape.iter().map(|&size| dimensions.translate(size)).collect();
            ModelPort { name: value.name.clone(), dtype: value.dtype, shape }
        }));
        let is_computed = |at: &usize| empty.iter().all(|(other, _)| other != at);
        let results = (0..outputs.len() + empty.len()).filter(is_computed).collect();
        empty.into_iter().for_each(|(at, port)| outputs.insert(at, port));
        Ok(ImportedModel { graph, dimensions, inputs, feeds, outputs, results, notices })
    }

    fn import_fixed(&self, inputs: &[Signature], options: &Options) -> Result<WholeGraph> {
        let in_model = |error| onnx_error(error, &self.name);
        let shapes = onnx::Shapes::default().bind(inputs).map_err(in_model)?;
        Ok(match self.as_onnx() {
            Some(model) => WholeGraph::of(model, model.import_whole(&shapes).map_err(in_model)?),
            None => WholeGraph::of_formula(self.formula_graph(options)?, Domain::default()),
        })
    }

    fn import_open(
        &self,
        inputs: &[Signature],
        dimensions: &Dimensions,
        options: &Options,
    ) -> Result<WholeGraph> {
        let needs_all = |why: &str| self.needs_sizes(why, dimensions, |_| true);
        if options.schedules.is_some() || !options.layouts.is_empty() {
            return Err(needs_all("hand-written schedules and layouts are for fixed shapes"));
        }
        let model = match &*self.kind {
            ModelKind::Onnx(model) => model,
            ModelKind::Formula { definition, .. } => {
                let constants = definition.parameters().iter().filter(|argument| argument.constant);
                let dims = Vec::from_iter(constants.flat_map(|argument| &argument.shape));
                let mut open = self.open_formula_dims(options)?;
                open.retain(|name| dims.contains(&&Dim::Named(name.clone())));
                if !open.is_empty() {
                    let flags =
                        Vec::from_iter(open.iter().map(|name| format!("--dim {name}=SIZE")));
                    let why = "the shape of a `const` argument cannot be open";
                    let message = format!("{why}; pass `{}`", flags.join(" "));
                    return Err(Error::refused(message).within(&self.name));
                }
                let open = self.open_formula_graph(options)?;
                let (graph, domain) = open
                    .ok_or_else(|| needs_all("the formula cannot be proved valid for all sizes"))?;
                return Ok(WholeGraph::of_formula(graph, domain));
            }
        };

        let in_model = |error| onnx_error(error, &self.name);
        if !inputs.iter().chain(model.outputs()).all(Signature::is_tensor) {
            // That is refused by name, whatever the shapes are.
            model.import_whole(&[]).map_err(in_model)?;
        }
        let imported = model.import_open(inputs, None).map_err(|error| match error {
            onnx::Error::Refused(_) if inputs.iter().all(|input| input.dims.is_some()) => {
                needs_all(&format!("with guesses for its open sizes, {error}"))
            }
            _ => in_model(error),
        })?;
        let Imported { graph, segment } = &imported;
        let outputs = graph.outputs.len() + segment.empty_outputs().count();
        if segment.obstacle.is_some()
            || segment.domain.depends_on_elements()
            || outputs != model.outputs().len()
        {
            // If sizes would not help either, this says which node is the reason.
            let shapes = Vec::from_iter(segment.domain.shapes.iter().map(|shape| shape.typical()));
            model.import_whole(&shapes).map_err(in_model)?;
            return Err(needs_all("it is one plan only with fixed shapes"));
        }
        Ok(WholeGraph::of(model, imported))
    }

    fn needs_sizes(
        &self,
        why: &str,
        dimensions: &Dimensions,
        is_needed: impl Fn(&Dimension) -> bool,
    ) -> Error {
        Error::refused(format!("{why}; {}", dimensions.ask_for(is_needed))).within(&self.name)
    }
}

impl WholeGraph {
    fn of(model: &onnx::Model, Imported { graph, segment }: Imported) -> Self {
        let empty = Vec::from_iter(segment.empty_outputs().map(|(at, tensor)| {
            let name = model.outputs()[at].name.clone();
            (at, ModelPort { name, dtype: tensor.dtype(), shape: sizes(tensor.shape()) })
        }));
        let onnx::Segment { domain, feeds, notices, .. } = segment;
        Self { graph, domain, feeds, empty, notices }
    }

    fn of_formula(graph: Graph, domain: Domain) -> Self {
        let feeds = (0..graph.inputs.len()).collect();
        Self { graph, domain, feeds, empty: Vec::new(), notices: Vec::new() }
    }
}
