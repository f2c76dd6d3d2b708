//! Reads a model from a file, the zoo or a formula, and imports it as a graph for given shapes.

mod decoder;
mod dimensions;
mod einsum;
mod gradient;
mod sizes;
mod whole;
pub mod zoo;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use tunesmith_ir::language::{self, Definition, Dim};
use tunesmith_ir::{DType, Func, Graph, Role, Shape, SizeSymbol};
use tunesmith_onnx::{self as onnx, Signature};

pub use self::decoder::Decoder;
pub use self::dimensions::{Dimension, Dimensions};
use self::sizes::{bind_dims, input_shapes};
pub use self::whole::{ImportedModel, ModelPort};
use crate::stack::{self, Deep};
use crate::{Error, Options, Result, TensorInfo, random, text_file};

/// An ONNX model or a formula, read but not yet compiled. Clones share their weights.
#[derive(Clone, Debug)]
pub struct Model {
    name: String,
    kind: Arc<ModelKind>,
}

#[derive(Debug)]
enum ModelKind {
    Onnx(onnx::Model),
    Formula { definition: Deep<Definition>, text: String },
}

impl Model {
    /// Opens a model. `zoo:NAME` is a [built-in one](crate::zoo), a path that ends in `.te` is a
    /// formula, and any other path is an ONNX file.
    pub fn open(source: impl AsRef<Path>) -> Result<Self> {
        let path = source.as_ref();
        let name = path.display().to_string();
        let model = if let Some(entry) = name.strip_prefix("zoo:") {
            zoo::build(entry)?
        } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("te")) {
            return Self::formula(name, text_file::read(path, "a formula")?);
        } else {
            onnx::Model::open(path).map_err(|error| onnx_error(error, &name))?
        };
        Ok(Self { name, kind: Arc::new(ModelKind::Onnx(model)) })
    }

    /// Reads an ONNX model from memory. Its weights must be inside it, not in external files.
    pub fn from_onnx(bytes: &[u8]) -> Result<Self> {
        let model = onnx::Model::decode(bytes).map_err(|error| onnx_error(error, "model"))?;
        Ok(Self::from_imported(model))
    }

    /// Parses a formula in the `.te` language.
    pub fn from_formula(text: &str) -> Result<Self> {
        Self::formula("formula".to_owned(), text.to_owned())
    }

    /// Builds a model that computes NumPy's `einsum` on `f32` operands of these shapes. The inputs
    /// are named `X0`, `X1` and so on, and the output `Y`.
    ///
    /// ```
    /// # use tunesmith_compile as tunesmith;
    /// let model = tunesmith::Model::from_einsum("bij,bjk->bik", &[&[8, 32, 64], &[8, 64, 16]])?;
    /// # Ok::<(), tunesmith::Error>(())
    /// ```
    pub fn from_einsum(equation: &str, shapes: &[&[i64]]) -> Result<Self> {
        let name = format!("einsum `{}`", equation.escape_debug());
        let model = einsum::to_formula(equation, shapes).and_then(|text| Self::from_formula(&text));
        let model = model.map_err(|error| error.within(&name))?;
        Ok(Self { name, ..model })
    }

    fn formula(name: String, text: String) -> Result<Self> {
        let parsed = stack::deep(|| Definition::parse(&text));
        let definition = Deep::new(parsed.map_err(|e| formula_error(&e, &name, &text))?);
        Ok(Self { name, kind: Arc::new(ModelKind::Formula { definition, text }) })
    }
}

#[doc(hidden)]
impl Model {
    pub fn from_imported(model: onnx::Model) -> Self {
        Self { name: "model".to_owned(), kind: Arc::new(ModelKind::Onnx(model)) }
    }

    /// Whether it has a clone.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.kind) > 1
    }

    /// The model's name in messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn as_onnx(&self) -> Option<&onnx::Model> {
        if let ModelKind::Onnx(model) = &*self.kind { Some(model) } else { None }
    }

    /// The strings that the model mentions.
    pub fn strings(&self) -> onnx::Strings {
        self.as_onnx().map(|model| model.bodies().strings.clone()).unwrap_or_default()
    }

    /// Turns each initializer that has an array in `options.inputs` from a weight into an input.
    pub fn with_fed_initializers(self, options: &Options) -> Self {
        let is_fed = |name: &str| options.inputs.contains_key(name);
        match self
            .as_onnx()
            .filter(|model| model.overridable().iter().any(|input| is_fed(&input.name)))
        {
            Some(model) => Self { kind: Arc::new(ModelKind::Onnx(model.feeding(is_fed))), ..self },
            None => self,
        }
    }

    /// Fixes the open axes of an ONNX model's inputs that `size_of` gives a size.
    pub fn with_sizes(self, size_of: impl Fn(&onnx::proto::Dimension) -> Option<i64>) -> Self {
        match self.as_onnx().map(|model| model.with_sizes(size_of)) {
            Some(model) => Self { kind: Arc::new(ModelKind::Onnx(model)), ..self },
            None => self,
        }
    }

    /// Whether it is an ONNX model that leaves the shape of an input open.
    pub fn is_open(&self) -> bool {
        self.as_onnx().is_some_and(|model| onnx::Shapes::default().bind(model.inputs()).is_err())
    }

    /// The named dimensions of a formula that `options` give no size, those of its `const`
    /// arguments included. An ONNX model has none.
    pub fn open_formula_dims(&self, options: &Options) -> Result<Vec<String>> {
        let ModelKind::Formula { definition, .. } = &*self.kind else { return Ok(Vec::new()) };
        let sizes = bind_dims(definition, &options.dims, &input_shapes(options)?)?;
        let names = definition.dims().into_iter();
        Ok(names.filter(|&name| !sizes.contains_key(name)).map(str::to_owned).collect())
    }

    /// The type that each input, and each of a formula's `const` arguments, runs as.
    pub fn dtypes(&self) -> BTreeMap<&str, DType> {
        match &*self.kind {
            ModelKind::Onnx(model) => {
                let inputs = model.inputs().iter().chain(model.overridable());
                inputs.map(|input| (&*input.name, input.dtype)).collect()
            }
            ModelKind::Formula { definition, .. } => definition
                .parameters()
                .iter()
                .map(|parameter| (&*parameter.name, parameter.dtype))
                .collect(),
        }
    }

    /// The inputs of a call, with the sizes that `options` give.
    pub fn inputs(&self, options: &Options) -> Result<Vec<Signature>> {
        self.sized_inputs(options, |_| !options.inputs.is_empty())
    }

    /// Like [`Self::inputs`]. `needs_array` says which of them must have an array in `options`.
    fn sized_inputs(
        &self,
        options: &Options,
        needs_array: impl Fn(&TensorInfo) -> bool,
    ) -> Result<Vec<Signature>> {
        let inputs = || {
            let mut shapes = input_shapes(options)?;
            let inputs = match &*self.kind {
                ModelKind::Onnx(model) => {
                    for list in model
                        .inputs()
                        .iter()
                        .filter(|input| input.is_list)
                        .map(TensorInfo::declared)
                    {
                        list.entries_in(&options.inputs)
                            .for_each(|(name, _)| _ = shapes.remove(name));
                    }
                    onnx::Shapes { dims: options.dims.clone(), inputs: shapes }
                        .narrow(model.inputs())?
                }
                ModelKind::Formula { definition, .. } => {
                    let sizes = bind_dims(definition, &options.dims, &shapes)?;
                    let dim = |dim: &Dim| match dim {
                        Dim::Fixed(size) => onnx::Dim::Fixed(*size),
                        Dim::Named(name) => sizes
                            .get(name)
                            .map_or(onnx::Dim::Named(name.clone()), |&size| onnx::Dim::Fixed(size)),
                    };
                    let fed =
                        definition.parameters().iter().filter(|parameter| !parameter.constant);
                    fed.map(|input| {
                        signature(&input.name, input.dtype, input.shape.iter().map(dim))
                    })
                    .collect()
                }
            };
            let tensors = inputs.iter().filter(|input| input.is_tensor()).map(TensorInfo::declared);
            for input in tensors.filter(&needs_array) {
                input.find(&options.inputs)?;
            }
            Ok(inputs)
        };
        inputs().map_err(|error: Error| error.within(&self.name))
    }

    /// The outputs of a call, as far as they are known without running it.
    pub fn outputs(&self, options: &Options) -> Result<Vec<Signature>> {
        let (definition, text) = match &*self.kind {
            ModelKind::Onnx(model) => return Ok(model.outputs().to_vec()),
            ModelKind::Formula { definition, text } => (definition, text),
        };
        // The outputs' types and ranks do not depend on sizes, so any that the formula accepts will
        // do.
        let sizes = bind_dims(definition, &options.dims, &input_shapes(options)?)?;
        let guessed = [64, 1, 4096].into_iter().find_map(|guess| {
            let mut sizes = sizes.clone();
            definition
                .dims()
                .into_iter()
                .for_each(|name| _ = sizes.entry(name.to_owned()).or_insert(guess));
            definition.instantiate(&sizes).ok()
        });
        let func = guessed.map_or_else(|| definition.instantiate(&sizes), Ok);
        let func = func.map_err(|error| formula_error(&error, &self.name, text))?;
        let outputs = func.outputs.iter().map(|&id| func.tensor(id));
        Ok(outputs
            .map(|output| {
                signature(
                    &output.name,
                    output.dtype,
                    output.shape.iter().map(|_| onnx::Dim::Unknown),
                )
            })
            .collect())
    }

    /// The graph for the shapes that `options` give, or `None` if the model needs several plans.
    pub fn import_if_one_plan(&self, options: &Options) -> Result<Option<Graph>> {
        let (inputs, in_model) = (self.inputs(options)?, |error| onnx_error(error, &self.name));
        let Some(model) = self.as_onnx() else { return self.formula_graph(options).map(Some) };
        let tensors: Vec<_> = inputs.into_iter().filter(Signature::is_tensor).collect();
        match model.import_first(&onnx::Shapes::default().bind(&tensors).map_err(in_model)?) {
            Ok(imported) => Ok(imported.segment.is_whole.then_some(imported.graph)),
            Err(onnx::Error::Undecided) => Ok(None),
            Err(error) => Err(in_model(error)),
        }
    }

    /// A formula's graph, with its `const` arguments as weights.
    pub fn formula_graph(&self, options: &Options) -> Result<Graph> {
        let (definition, text, dims) = self.sized_formula(options)?;
        let func = definition.instantiate(&dims);
        self.with_constants(func.map_err(|error| formula_error(&error, &self.name, text))?, options)
    }

    /// Like [`Self::formula_graph`], with a symbol for each dimension that the options leave open.
    /// Returns `None` if a `const` argument has such a dimension, or if the formula cannot be proved
    /// valid for all sizes from some small one up.
    pub fn open_formula_graph(&self, options: &Options) -> Result<Option<(Graph, onnx::Domain)>> {
        let (definition, _, fixed) = self.sized_formula(options)?;
        let Some(least) = definition.least_dims(&fixed) else { return Ok(None) };
        let symbols = Vec::from_iter(least.iter().enumerate().map(|(number, (name, &least))| {
            (name, SizeSymbol { least, ..SizeSymbol::new(number, onnx::TYPICAL_LENGTH) })
        }));
        let open = symbols.iter().map(|&(name, symbol)| (name.clone(), symbol.into()));
        let dims = fixed.iter().map(|(name, &size)| (name.clone(), size.into())).chain(open);
        let Ok(func) = definition.instantiate_open(&dims.collect()) else { return Ok(None) };
        if func.tensors.iter().any(|t| t.role == Role::Constant && t.shape.is_open()) {
            return Ok(None);
        }
        let graph = self.with_constants(func, options)?;
        let shapes = Vec::from_iter(graph.inputs.iter().map(|&id| graph.value(id).shape.clone()));
        let source = |&(_, symbol): &(_, SizeSymbol)| {
            shapes.iter().enumerate().find_map(|(tensor, shape)| {
                let axis = shape.iter().position(|size| size.as_symbol() == Some(symbol))?;
                Some(onnx::SymbolSource {
                    symbol,
                    tensor,
                    place: onnx::SymbolPlace::Axis(axis),
                    divisor: 1,
                })
            })
        };
        let symbols = symbols.iter().map(source).collect::<Option<_>>();
        Ok(symbols.map(|symbols| (graph, onnx::Domain { symbols, shapes, ..Default::default() })))
    }

    /// A formula's definition and text, and the sizes that the options give its dimensions.
    fn sized_formula(
        &self,
        options: &Options,
    ) -> Result<(&Definition, &str, BTreeMap<String, i64>)> {
        let ModelKind::Formula { definition, text } = &*self.kind else {
            return Err(Error::failed("the model is no formula"));
        };
        let dims =
            input_shapes(options).and_then(|shapes| bind_dims(definition, &options.dims, &shapes));
        Ok((definition, text, dims.map_err(|error| error.within(&self.name))?))
    }

    fn with_constants(&self, func: Func, options: &Options) -> Result<Graph> {
        let in_model = |error: Error| error.within(&self.name);
        let limits = random::index_limits(&func, &[]);
        // The seed differs from that of the random inputs, or weights and inputs would be equal.
        let mut rng = fastrand::Rng::with_seed(!options.seed);
        let constants = func.tensors.iter().zip(limits).filter(|(t, _)| t.role == Role::Constant);
        let constants = constants.map(|(tensor, limit)| {
            let (dtype, shape) = (tensor.dtype, &tensor.shape.typical());
            if options.inputs.is_empty() {
                random::tensor(dtype, shape, limit, random::unit_float, &mut rng).map(Arc::new)
            } else {
                Ok(TensorInfo::new(&tensor.name, dtype, shape).find(&options.inputs)?.0.clone())
            }
        });
        let constants = constants.collect::<Result<_>>().map_err(in_model)?;
        Ok(Graph::from_func(func, constants))
    }
}

fn signature(name: &str, dtype: DType, dims: impl Iterator<Item = onnx::Dim>) -> Signature {
    Signature::stored(name, dtype, dims.collect())
}

fn formula_error(error: &language::Error, name: &str, text: &str) -> Error {
    // The code that prints the message adds its own prefix.
    Error::refused(error.render(name, text).trim_start_matches("Error: "))
}

fn onnx_error(error: onnx::Error, name: &str) -> Error {
    match error {
        onnx::Error::Refused(_) | onnx::Error::Undecided => Error::refused(error).within(name),
        onnx::Error::Io { .. } => Error::refused(error),
    }
}
