//! Where a model comes from, and how it gets its shapes.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use tunesmith_ir::language::{self, Definition, Dim, Parameter};
use tunesmith_ir::{Graph, Role};
use tunesmith_onnx as onnx;

use crate::tensor::{check_names, list};
use crate::{Error, Options, Result, TensorInfo, einsum, random, text, zoo};

/// An ONNX model or a formula, read but not yet compiled. Clones share their weights.
#[derive(Clone, Debug)]
pub struct Model {
    name: String,
    source: Arc<Source>,
}

#[derive(Debug)]
enum Source {
    Onnx(onnx::Model),
    Formula { definition: Definition, text: String },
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
        let definition = Definition::parse(&text).map_err(|e| formula_error(&e, &name, &text))?;
        Ok(Self { name, source: Arc::new(Source::Formula { definition, text }) })
    }

    /// What messages call it.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn is_formula(&self) -> bool {
        matches!(*self.source, Source::Formula { .. })
    }

    /// The model's graph for the shapes that `options` give. This lets go of the file's contents.
    pub(crate) fn import(self, options: &Options) -> Result<Graph> {
        let here = |error: Error| error.within(&self.name);
        let shapes = input_shapes(options).map_err(here)?;
        let graph = match &*self.source {
            Source::Onnx(model) => {
                let shapes = onnx::Shapes { dims: options.dims.clone(), inputs: shapes };
                let graph =
                    model.import(&shapes).and_then(|graph| graph.ok_or(onnx::Error::Undecided));
                graph.map_err(|error| onnx_error(error, &self.name))?
            }
            Source::Formula { definition, text } => {
                let dims =
                    bind_dims(definition.parameters(), &options.dims, &shapes).map_err(here)?;
                let func = definition.instantiate(&dims);
                let func = func.map_err(|error| formula_error(&error, &self.name, text))?;
                let limits = random::index_limits(&func, &[]);
                // Another stream than that of the random inputs, which would otherwise be equal.
                let mut rng = fastrand::Rng::with_seed(!options.seed);
                let constants =
                    func.tensors.iter().zip(limits).filter(|(t, _)| t.role == Role::Constant);
                let constants = constants.map(|(tensor, limit)| {
                    let (dtype, shape) = (tensor.dtype, &tensor.shape);
                    if options.inputs.is_empty() {
                        random::tensor(dtype, shape, limit, random::unit_float, &mut rng)
                            .map(Arc::new)
                    } else {
                        Ok(TensorInfo::new(&tensor.name, dtype, shape)
                            .find(&options.inputs)?
                            .0
                            .clone())
                    }
                });
                let constants = constants.collect::<Result<_>>().map_err(here)?;
                Graph::from_func(func, constants)
            }
        };
        if !options.inputs.is_empty() {
            for value in graph.inputs.iter().map(|&id| graph.value(id)) {
                TensorInfo::new(&value.name, value.dtype, &value.shape)
                    .find(&options.inputs)
                    .map_err(here)?;
            }
        }
        Ok(graph)
    }
}

fn formula_error(error: &language::Error, name: &str, text: &str) -> Error {
    // Whoever prints the message says that it is an error.
    Error::refused(error.render(name, text).trim_start_matches("Error: "))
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
    let named = parameters.iter().flat_map(|parameter| &parameter.shape);
    let named =
        named.filter_map(|dim| if let Dim::Named(name) = dim { Some(&**name) } else { None });
    let mut named: Vec<_> = named.collect();
    named.sort_unstable();
    named.dedup();
    check_names("dimension", dims.keys(), &named)?;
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
