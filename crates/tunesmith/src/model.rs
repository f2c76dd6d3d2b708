//! Where a model comes from, and how it gets its shapes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use tunesmith_ir::language::{self, Definition, Dim, Parameter};
use tunesmith_ir::{DType, Graph, Role};
use tunesmith_onnx::{self as onnx, Signature};

use crate::executable::Slot;
use crate::loop_limit::LoopLimit;
use crate::stack::{self, Deep};
use crate::tensor::{check_names, list};
use crate::{Error, Options, Result, Session, TensorInfo, einsum, random, text, zoo};

/// An ONNX model or a formula, read but not yet compiled. Clones share their weights.
#[derive(Clone, Debug)]
pub struct Model {
    name: String,
    source: Arc<Source>,
}

#[derive(Debug)]
enum Source {
    Onnx(onnx::Model),
    Formula { definition: Deep<Definition>, text: String },
}

impl Model {
    /// Reads `zoo:NAME`, a formula in a file that ends in `.te`, or else an ONNX file.
    pub fn open(source: impl AsRef<Path>) -> Result<Self> {
        let path = source.as_ref();
        let name = path.display().to_string();
        let model = if let Some(entry) = name.strip_prefix("zoo:") {
            zoo::build(entry)?
        } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("te")) {
            return Self::formula(name, text::read(path, "a formula")?);
        } else {
            onnx::Model::open(path).map_err(|error| onnx_error(error, &name))?
        };
        Ok(Self { name, source: Arc::new(Source::Onnx(model)) })
    }

    /// Reads the bytes of an ONNX file that holds all its own weights.
    pub fn from_onnx(bytes: &[u8]) -> Result<Self> {
        let model = onnx::Model::decode(bytes).map_err(|error| onnx_error(error, "model"))?;
        Ok(Self { name: "model".to_owned(), source: Arc::new(Source::Onnx(model)) })
    }

    /// Reads a formula in the `.te` language.
    pub fn from_formula(text: &str) -> Result<Self> {
        Self::formula("formula".to_owned(), text.to_owned())
    }

    /// The sum of products that NumPy's `einsum` gives for `f32` operands of these shapes. The
    /// inputs are named `X0`, `X1` and so on, and the output `Y`.
    ///
    /// ```
    /// let model = tunesmith::Model::from_einsum("bij,bjk->bik", &[&[8, 32, 64], &[8, 64, 16]])?;
    /// # Ok::<(), tunesmith::Error>(())
    /// ```
    pub fn from_einsum(equation: &str, shapes: &[&[i64]]) -> Result<Self> {
        let name = format!("einsum `{}`", equation.escape_debug());
        let model = einsum::model(equation, shapes).map_err(|error| error.within(&name))?;
        Ok(Self { name, ..model })
    }

    fn formula(name: String, text: String) -> Result<Self> {
        let parsed = stack::deep(|| Definition::parse(&text));
        let definition = Deep::new(parsed.map_err(|e| formula_error(&e, &name, &text))?);
        Ok(Self { name, source: Arc::new(Source::Formula { definition, text }) })
    }

    /// What messages call it.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn as_onnx(&self) -> Option<&onnx::Model> {
        if let Source::Onnx(model) = &*self.source { Some(model) } else { None }
    }

    /// The model in which an input with an initializer is no weight, if `options` have its array.
    pub(crate) fn fed(self, options: &Options) -> Self {
        let is_fed = |name: &str| options.inputs.contains_key(name);
        match self.as_onnx().filter(|model| model.overridable().iter().any(|own| is_fed(&own.name)))
        {
            Some(model) => Self { source: Arc::new(Source::Onnx(model.feeding(is_fed))), ..self },
            None => self,
        }
    }

    /// Whether it is an ONNX model that leaves the shape of an input open.
    pub(crate) fn is_open(&self) -> bool {
        self.as_onnx().is_some_and(|model| onnx::Shapes::default().bind(model.inputs()).is_err())
    }

    /// The type that each input, and each of a formula's `const` arguments, runs as.
    pub(crate) fn dtypes(&self) -> BTreeMap<&str, DType> {
        match &*self.source {
            Source::Onnx(model) => {
                let inputs = model.inputs().iter().chain(model.overridable());
                inputs.map(|own| (&*own.name, own.element.carrier())).collect()
            }
            Source::Formula { definition, .. } => {
                definition.parameters().iter().map(|own| (&*own.name, own.dtype)).collect()
            }
        }
    }

    /// What a call takes, with the sizes that `options` give.
    pub(crate) fn inputs(&self, options: &Options) -> Result<Vec<Signature>> {
        let inputs = || {
            let mut shapes = input_shapes(options)?;
            let inputs = match &*self.source {
                Source::Onnx(model) => {
                    for list in
                        model.inputs().iter().filter(|own| own.is_list).map(TensorInfo::declared)
                    {
                        list.among(&options.inputs).for_each(|(name, _)| _ = shapes.remove(name));
                    }
                    onnx::Shapes { dims: options.dims.clone(), inputs: shapes }
                        .narrow(model.inputs())?
                }
                Source::Formula { definition, .. } => {
                    let sizes = bind_dims(definition.parameters(), &options.dims, &shapes)?;
                    let dim = |dim: &Dim| match dim {
                        Dim::Fixed(size) => onnx::Dim::Fixed(*size),
                        Dim::Named(name) => sizes
                            .get(name)
                            .map_or(onnx::Dim::Named(name.clone()), |&size| onnx::Dim::Fixed(size)),
                    };
                    let fed =
                        definition.parameters().iter().filter(|parameter| !parameter.constant);
                    fed.map(|own| signature(&own.name, own.dtype, own.shape.iter().map(dim)))
                        .collect()
                }
            };
            for input in inputs.iter().filter(|own| own.is_tensor() && !options.inputs.is_empty()) {
                TensorInfo::declared(input).find(&options.inputs)?;
            }
            Ok(inputs)
        };
        inputs().map_err(|error: Error| error.within(&self.name))
    }

    /// What a call gives, as far as that is known without running.
    pub(crate) fn outputs(&self, options: &Options) -> Result<Vec<Signature>> {
        let (definition, text) = match &*self.source {
            Source::Onnx(model) => return Ok(model.outputs().to_vec()),
            Source::Formula { definition, text } => (definition, text),
        };
        // Their types do not depend on sizes, so any sizes will do that the formula accepts.
        let sizes = bind_dims(definition.parameters(), &options.dims, &input_shapes(options)?)?;
        let guessed = [64, 1, 4096].into_iter().find_map(|guess| {
            let mut sizes = sizes.clone();
            dim_names(definition.parameters())
                .into_iter()
                .for_each(|name| _ = sizes.entry(name.to_owned()).or_insert(guess));
            definition.instantiate(&sizes).ok()
        });
        let func = guessed.map_or_else(|| definition.instantiate(&sizes), Ok);
        let func = func.map_err(|error| formula_error(&error, &self.name, text))?;
        let outputs = func.outputs.iter().map(|&id| func.tensor(id));
        Ok(outputs
            .map(|own| {
                signature(&own.name, own.dtype, own.shape.iter().map(|_| onnx::Dim::Unknown))
            })
            .collect())
    }

    /// The graph for the shapes that `options` give. A model of several plans is run once, on the
    /// given inputs or on random ones, and their graphs then lie side by side; the flag is then false.
    pub(crate) fn import(
        mut self,
        options: &Options,
        limit: &mut LoopLimit,
    ) -> Result<(Graph, bool)> {
        self = self.fed(options);
        let (inputs, here) = (self.inputs(options)?, |error| onnx_error(error, &self.name));
        let Some(model) = self.as_onnx() else { return Ok((self.formula_graph(options)?, true)) };
        let tensors: Vec<_> = inputs.into_iter().filter(Signature::is_tensor).collect();
        match model.import_first(&onnx::Shapes::default().bind(&tensors).map_err(here)?) {
            Ok(imported) if imported.segment.is_whole => return Ok((imported.graph, true)),
            Ok(_) | Err(onnx::Error::Undecided) => {}
            Err(error) => return Err(here(error)),
        }
        let (target, device, schedules, layouts) = Default::default();
        let session =
            Session::new(self, &Options { target, device, schedules, layouts, ..options.clone() })?;
        let inputs = if options.inputs.is_empty() {
            &session.random_inputs(options.seed)?
        } else {
            &options.inputs
        };
        let graph = session.graph(inputs, limit).map_err(|error| match options.inputs.is_empty() {
            true if error.is_refusal() => Error::refused(format!(
                "{error} (the model was run on random inputs to find its plans; `--inputs` gives others)"
            )),
            _ => error,
        });
        Ok((graph?, false))
    }

    /// Refuses a model that is not one plan with fixed shapes.
    pub(crate) fn import_whole(mut self, options: &Options) -> Result<Whole> {
        self = self.fed(options);
        let (signatures, here) = (self.inputs(options)?, |error| onnx_error(error, &self.name));
        let shapes = onnx::Shapes::default().bind(&signatures).map_err(here)?;
        let (graph, feeds, notices, empty) = match self.as_onnx() {
            Some(model) => {
                let onnx::Imported { graph, segment, .. } =
                    model.import_whole(&shapes).map_err(here)?;
                let empty = Vec::from_iter(segment.empty_outputs().map(|(at, tensor)| {
                    let name = model.outputs()[at].name.clone();
                    (at, Slot { name, dtype: tensor.dtype(), shape: tensor.shape().to_vec() })
                }));
                (graph, segment.feeds, segment.notices, empty)
            }
            None => (self.formula_graph(options)?, (0..shapes.len()).collect(), vec![], vec![]),
        };
        let mut outputs = Vec::from_iter(graph.outputs.iter().map(|&id| Slot::of(graph.value(id))));
        empty.into_iter().for_each(|(at, slot)| outputs.insert(at, slot));
        let slot = |(input, shape): (onnx::Signature, _)| Slot {
            name: input.name,
            dtype: input.element.carrier(),
            shape,
        };
        Ok(Whole {
            graph,
            feeds,
            inputs: signatures.into_iter().zip(shapes).map(slot).collect(),
            outputs,
            notices,
        })
    }

    /// A formula's graph, with its `const` arguments as weights.
    pub(crate) fn formula_graph(&self, options: &Options) -> Result<Graph> {
        let Source::Formula { definition, text } = &*self.source else {
            return Err(Error::failed("the model is no formula"));
        };
        let here = |error: Error| error.within(&self.name);
        let dims = input_shapes(options)
            .and_then(|shapes| bind_dims(definition.parameters(), &options.dims, &shapes));
        let func = definition.instantiate(&dims.map_err(here)?);
        let func = func.map_err(|error| formula_error(&error, &self.name, text))?;
        let limits = random::index_limits(&func, &[]);
        // Another stream than that of the random inputs, which would otherwise be equal.
        let mut rng = fastrand::Rng::with_seed(!options.seed);
        let constants = func.tensors.iter().zip(limits).filter(|(t, _)| t.role == Role::Constant);
        let constants = constants.map(|(tensor, limit)| {
            let (dtype, shape) = (tensor.dtype, &tensor.shape);
            if options.inputs.is_empty() {
                random::tensor(dtype, shape, limit, random::unit_float, &mut rng).map(Arc::new)
            } else {
                Ok(TensorInfo::new(&tensor.name, dtype, shape).find(&options.inputs)?.0.clone())
            }
        });
        let constants = constants.collect::<Result<_>>().map_err(here)?;
        Ok(Graph::from_func(func, constants))
    }
}

fn signature(name: &str, dtype: DType, dims: impl Iterator<Item = onnx::Dim>) -> Signature {
    Signature::tensor(name, onnx::Element::of(dtype), Some(dims.collect()))
}

fn dim_names(parameters: &[Parameter]) -> Vec<&str> {
    let dims = parameters.iter().flat_map(|parameter| &parameter.shape);
    let named =
        dims.filter_map(|dim| if let Dim::Named(name) = dim { Some(&**name) } else { None });
    BTreeSet::from_iter(named).into_iter().collect()
}

fn formula_error(error: &language::Error, name: &str, text: &str) -> Error {
    // Whoever prints the message says that it is an error.
    Error::refused(error.render(name, text).trim_start_matches("Error: "))
}

/// A model as one graph.
pub(crate) struct Whole {
    pub graph: Graph,
    /// The model's, and the position among those of each of the graph's.
    pub inputs: Vec<Slot>,
    pub feeds: Vec<usize>,
    /// The model's. The graph has those that are not empty.
    pub outputs: Vec<Slot>,
    pub notices: Vec<String>,
}

fn onnx_error(error: onnx::Error, name: &str) -> Error {
    match error {
        onnx::Error::Refused(_) | onnx::Error::Undecided => Error::refused(error).within(name),
        onnx::Error::Io { .. } => Error::refused(error),
    }
}

/// The shapes that are stated, and those of the arrays that are given.
fn input_shapes(options: &Options) -> Result<BTreeMap<String, Vec<i64>>> {
    let mut shapes = options.shapes.clone();
    for (name, tensor) in &options.inputs {
        let came = tensor.shape();
        if let Some(stated) =
            shapes.insert(name.clone(), came.to_vec()).filter(|shape| shape != came)
        {
            return Err(Error::refused(format!(
                "input `{name}`: expected the shape {stated:?}, got {came:?}"
            )));
        }
    }
    Ok(shapes)
}

/// The size of each of a formula's named dimensions.
fn bind_dims(
    parameters: &[Parameter],
    dims: &BTreeMap<String, i64>,
    shapes: &BTreeMap<String, Vec<i64>>,
) -> Result<BTreeMap<String, i64>> {
    check_names("dimension", dims.keys(), &dim_names(parameters))?;
    check_names("input", shapes.keys(), &parameters.iter().map(|p| &*p.name).collect::<Vec<_>>())?;

    let mut sizes = dims.clone();
    for Parameter { name, shape: declared, .. } in parameters {
        let Some(shape) = shapes.get(name) else { continue };
        let fits = declared.len() == shape.len()
            && declared.iter().zip(shape).all(|(dim, &size)| match dim {
                Dim::Fixed(fixed) => *fixed == size,
                Dim::Named(dim) => *sizes.entry(dim.clone()).or_insert(size) == size,
            });
        if !fits {
            let expected = declared.iter().map(|dim| match dim {
                Dim::Fixed(size) => size.to_string(),
                Dim::Named(dim) => {
                    sizes.get(dim).map_or(dim.clone(), |size| format!("{dim}={size}"))
                }
            });
            let expected = if declared.is_empty() { String::new() } else { list(expected) };
            return Err(Error::refused(format!(
                "input `{name}`: expected the shape [{expected}], got {shape:?}"
            )));
        }
    }
    Ok(sizes)
}
