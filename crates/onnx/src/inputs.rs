//! A model's inputs, and how their open dimensions get sizes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::element::Element;
use crate::error::{Result, refuse, require};
use crate::proto::{Dimension, ValueInfoProto};
use crate::tensors;

/// One dimension of a declared shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    Fixed(i64),
    /// A symbolic size, meant to equal every other dimension of this name.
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

/// The keys of an output that ONNX declares as a sequence of maps. It is returned as a matrix, with a
/// row for each map and a column for each key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Keys {
    /// Keys that are numbers, such as the classes 0 and 1.
    Integers(Vec<i64>),
    /// Keys that are names.
    Strings(Vec<String>),
}

impl Keys {
    pub(crate) fn count(&self) -> usize {
        match self {
            Self::Integers(keys) => keys.len(),
            Self::Strings(keys) => keys.len(),
        }
    }
}

/// What a model declares of an input or an output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    pub name: String,
    pub element: Element,
    /// The type of the arrays that a call takes or returns.
    pub dtype: tunesmith_ir::DType,
    /// The shape, or `None` if the model does not even give the rank. For a list, its members'
    /// shape.
    pub dims: Option<Vec<Dim>>,
    pub is_list: bool,
    pub is_optional: bool,
    pub keys: Option<Keys>,
}

/// Sizes for the dimensions that a model leaves open.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shapes {
    /// Sizes by dimension name.
    pub dims: BTreeMap<String, i64>,
    /// Whole shapes by input name. These also bind the names of their dimensions.
    pub inputs: BTreeMap<String, Vec<i64>>,
}

impl Signature {
    pub fn tensor(name: &str, element: Element, dims: Option<Vec<Dim>>) -> Self {
        let (name, dtype) = (name.to_owned(), element.carrier());
        Self { name, element, dtype, dims, is_list: false, is_optional: false, keys: None }
    }

    /// A tensor that is passed as its own type, even if that is narrow.
    pub fn stored(name: &str, dtype: tunesmith_ir::DType, dims: Vec<Dim>) -> Self {
        Self { dtype, ..Self::tensor(name, Element::of(dtype), Some(dims)) }
    }

    /// Whether the value is always one tensor, and so neither a list nor an optional.
    pub fn is_tensor(&self) -> bool {
        !self.is_list && !self.is_optional
    }

    pub(crate) fn of(info: &ValueInfoProto) -> Result<Self> {
        let outer = info.r#type.as_ref();
        let optional = outer.and_then(|kind| kind.optional_type.as_ref());
        let present = optional.map_or(outer, |optional| optional.elem_type.as_ref());
        let list = present.and_then(|kind| kind.sequence_type.as_ref());
        let member = list.map_or(present, |list| list.elem_type.as_ref());
        let Some(tensor) = member.and_then(|kind| kind.tensor_type.as_ref()) else {
            refuse!("it is not declared as a tensor, or as a sequence of tensors")
        };
        // Some exporters write -1 for a size that they do not know.
        let dim = |dim: &Dimension| match dim.dim_value {
            Some(size @ 0..) => Dim::Fixed(size),
            _ if matches!(dim.dim_param.as_str(), "" | "?") => Dim::Unknown,
            _ => Dim::Named(dim.dim_param.clone()),
        };
        let dims = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(dim).collect());
        Ok(Self {
            is_list: list.is_some(),
            is_optional: optional.is_some(),
            ..Self::tensor(&info.name, Element::from_code(tensor.elem_type.into())?, dims)
        })
    }

    /// Checks a given shape against the declared one, and records its named dimensions in `sizes`.
    /// Exporters give one name to different sizes, so a mismatch is refused only if the user
    /// `stated` a size for that name.
    fn unify(
        &self,
        shape: &[i64],
        stated: &BTreeMap<String, i64>,
        sizes: &mut BTreeMap<String, i64>,
    ) -> Result<()> {
        let Some(dims) = &self.dims else { return Ok(()) };
        let clash = format!("input `{}` has shape {}, not {shape:?}", self.name, bracketed(dims));
        require!(dims.len() == shape.len(), "{clash}");
        for (dim, &size) in dims.iter().zip(shape) {
            match dim {
                Dim::Fixed(fixed) => require!(*fixed == size, "{clash}"),
                Dim::Named(name) => {
                    let bound = *sizes.entry(name.clone()).or_insert(size);
                    let agrees = bound == size || !stated.contains_key(name);
                    require!(agrees, "{clash}, since `{name}` is already {bound}");
                }
                Dim::Unknown => {}
            }
        }
        Ok(())
    }

    /// Returns the shape, or a refusal that says how to give the sizes that are still open.
    fn resolve(&self) -> Result<Vec<i64>> {
        let name = &self.name;
        let whole = format!("`--shape {name}=SIZExSIZEx...`");
        let Some(dims) = &self.dims else { refuse!("input `{name}` has no shape; pass {whole}") };
        let (mut shape, mut flags) = (Vec::new(), BTreeSet::new());
        for dim in dims {
            match dim {
                Dim::Fixed(size) => shape.push(*size),
                Dim::Named(dim) => _ = flags.insert(format!("--dim {dim}=SIZE")),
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
    /// Returns the full shape of each input, and refuses if any is still open.
    pub fn bind(&self, inputs: &[Signature]) -> Result<Vec<Vec<i64>>> {
        let shape = |input: &Signature| {
            let shape = input.resolve()?;
            tensors::count(&shape).map_err(|e| e.within(format!("input `{}`", input.name)))?;
            Ok(shape)
        };
        self.narrow(inputs)?.iter().map(shape).collect()
    }

    /// Returns the inputs with these sizes filled in. Other dimensions stay open.
    pub fn narrow(&self, inputs: &[Signature]) -> Result<Vec<Signature>> {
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
                input.unify(shape, &self.dims, &mut sizes)?;
            }
        }
        let sized = |dim: &Dim| match dim {
            Dim::Named(name) if sizes.contains_key(name) => Dim::Fixed(sizes[name]),
            _ => dim.clone(),
        };
        let narrowed = inputs.iter().map(|input| {
            let dims = match self.inputs.get(&input.name) {
                Some(shape) => Some(shape.iter().copied().map(Dim::Fixed).collect()),
                None => input.dims.as_ref().map(|dims| dims.iter().map(sized).collect()),
            };
            Signature { dims, ..input.clone() }
        });
        Ok(narrowed.collect())
    }
}

/// Refuses the first `given` name that is not `known`.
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
