//! A model's inputs, and how their open dimensions get sizes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;

use tunesmith_ir::DType;

use crate::error::{Result, refuse, require};
use crate::proto::{Dimension, GraphProto, ValueInfoProto};
use crate::tensors;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    Fixed(i64),
    /// Equal to every other dimension of this name.
    Named(String),
    Unknown,
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Named(name) => f.write_str(name),
            Self::Unknown => f.write_str("?"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    pub name: String,
    pub dtype: DType,
    /// `None` if the model does not even give the rank.
    pub dims: Option<Vec<Dim>>,
}

/// The sizes that a model leaves open.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shapes {
    /// Sizes by dimension name.
    pub dims: BTreeMap<String, i64>,
    /// Whole shapes by input name. These also bind the names of their dimensions.
    pub inputs: BTreeMap<String, Vec<i64>>,
}

/// The graph's inputs, less those that an initializer gives a value.
pub fn declared(graph: &GraphProto) -> Result<Vec<Input>> {
    let weights: HashSet<_> = graph.initializer.iter().map(|tensor| &tensor.name).collect();
    let fed = graph.input.iter().filter(|info| !weights.contains(&info.name));
    fed.map(|info| Input::new(info).map_err(|e| e.within(format!("input `{}`", info.name))))
        .collect()
}

impl Input {
    fn new(info: &ValueInfoProto) -> Result<Self> {
        let Some(tensor) = info.r#type.as_ref().and_then(|kind| kind.tensor_type.as_ref()) else {
            refuse!("it is not declared as a tensor")
        };
        // Some exporters write -1 for a size that they do not know.
        let dim = |dim: &Dimension| match dim.dim_value {
            Some(size @ 0..) => Dim::Fixed(size),
            _ if matches!(dim.dim_param.as_str(), "" | "?") => Dim::Unknown,
            _ => Dim::Named(dim.dim_param.clone()),
        };
        let dims = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(dim).collect());
        Ok(Self { name: info.name.clone(), dtype: tensors::dtype(tensor.elem_type)?, dims })
    }

    /// Checks a given shape against the declared one, and learns named sizes from it.
    fn unify(&self, shape: &[i64], sizes: &mut BTreeMap<String, i64>) -> Result<()> {
        let Some(dims) = &self.dims else { return Ok(()) };
        let clash = format!("input `{}` has shape {}, not {shape:?}", self.name, bracketed(dims));
        require!(dims.len() == shape.len(), "{clash}");
        for (dim, &size) in dims.iter().zip(shape) {
            match dim {
                Dim::Fixed(fixed) => require!(*fixed == size, "{clash}"),
                Dim::Named(name) => {
                    let bound = *sizes.entry(name.clone()).or_insert(size);
                    require!(bound == size, "{clash}, since `{name}` is already {bound}");
                }
                Dim::Unknown => {}
            }
        }
        Ok(())
    }

    /// The declared shape with its names replaced.
    fn resolve(&self, sizes: &BTreeMap<String, i64>) -> Result<Vec<i64>> {
        let name = &self.name;
        let whole = format!("`--shape {name}=SIZExSIZEx...`");
        let Some(dims) = &self.dims else { refuse!("input `{name}` has no shape; pass {whole}") };
        let (mut shape, mut flags) = (Vec::new(), BTreeSet::new());
        for dim in dims {
            match dim {
                Dim::Fixed(size) => shape.push(*size),
                Dim::Named(dim) => match sizes.get(dim) {
                    Some(size) => shape.push(*size),
                    None => _ = flags.insert(format!("--dim {dim}=SIZE")),
                },
                Dim::Unknown => {
                    refuse!("input `{name}` has the open shape {}; pass {whole}", bracketed(dims))
                }
            }
        }
        require!(
            flags.is_empty(),
            "input `{name}` has the open shape {}; pass `{}` or {whole}",
            bracketed(dims),
            Vec::from_iter(flags).join(" ")
        );
        Ok(shape)
    }
}

impl Shapes {
    /// The shape of each input.
    pub(crate) fn bind(&self, inputs: &[Input]) -> Result<Vec<Vec<i64>>> {
        let dims = inputs.iter().flat_map(|input| input.dims.iter().flatten());
        let named = dims.filter_map(|dim| match dim {
            Dim::Named(name) => Some(name),
            _ => None,
        });
        check_names("named dimension", self.dims.keys(), named.collect())?;
        check_names("input", self.inputs.keys(), inputs.iter().map(|input| &input.name).collect())?;

        let mut sizes = self.dims.clone();
        for input in inputs {
            if let Some(shape) = self.inputs.get(&input.name) {
                input.unify(shape, &mut sizes)?;
            }
        }
        let shape = |input: &Input| {
            let given = self.inputs.get(&input.name).cloned();
            let shape = given.map_or_else(|| input.resolve(&sizes), Ok)?;
            tensors::check_shape(&shape)
                .map_err(|e| e.within(format!("input `{}`", input.name)))?;
            Ok(shape)
        };
        inputs.iter().map(shape).collect()
    }
}

fn check_names<'a>(
    kind: &str,
    mut given: impl Iterator<Item = &'a String>,
    known: BTreeSet<&String>,
) -> Result<()> {
    let Some(stray) = given.find(|name| !known.contains(name)) else { return Ok(()) };
    let known: Vec<_> = known.iter().map(|name| format!("`{name}`")).collect();
    let known = if known.is_empty() { "none".into() } else { known.join(", ") };
    refuse!("the model has no {kind} `{stray}`; it has {known}")
}

fn bracketed(dims: &[Dim]) -> String {
    format!("[{}]", dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", "))
}
