//! Builds a formula in Rust. Each item stands for a piece of the `.te` language, whose rules for
//! extents, types and bounds apply unchanged.
//!
//! A 3×3 convolution with stride 2, zero padding, bias and ReLU:
//!
//! ```
//! use tunesmith::DType::F32;
//! use tunesmith::formula::{Formula, max, sum};
//! use tunesmith::{Options, Session};
//!
//! let mut f = Formula::new("conv");
//! let batch = f.dim("N");
//! let image = f.input("X", F32, (batch, 8, 14, 14));
//! let weights = f.constant("W", F32, [16, 8, 3, 3]);
//! let bias = f.constant("B", F32, [16]);
//! let [n, k, c, r, s] = ["n", "k", "c", "r", "s"].map(|name| f.index(name));
//! let [h, w] = ["h", "w"].map(|name| f.index_below(name, 7));
//!
//! let pixel = image.at_or((n, c, 2 * h + r - 1, 2 * w + s - 1), 0);
//! let t = f.define("T", [n, k, h, w], sum([c, r, s], pixel * weights.at([k, c, r, s])));
//! let y = f.define("Y", [n, k, h, w], max(t.at([n, k, h, w]) + bias.at([k]), 0));
//!
//! let mut options = Options::default();
//! options.dims.insert("N".into(), 2);
//! # options.database = None;
//! let session = Session::new(f.build([y])?, &options)?;
//! assert_eq!(session.outputs()[0].shape, Some([2, 16, 7, 7].map(tunesmith::Dim::Fixed).into()));
//! # Ok::<(), tunesmith::Error>(())
//! ```
//!
//! Mistakes come to light in [`Formula::build`] or when the model is compiled, in messages that
//! quote the formula as `.te` text.

mod functions;
mod operators;
mod value;

use std::sync::atomic::{AtomicU64, Ordering};

pub use self::functions::*;
pub use self::value::{Array, Dim, Index, Value, Values};
use self::value::{DeclarationId, Token};
use crate::{DType, Error, Model, Result};

/// Words that the language reads as literals, so they cannot name an index or a dimension.
const LITERALS: [&str; 4] = ["inf", "nan", "true", "false"];

/// A `def` that is being built. Names are ASCII letters, digits and `_`, and do not start with a
/// digit.
#[derive(Debug)]
pub struct Formula {
    /// Distinguishes this formula's handles from those of other formulas.
    id: u64,
    name: String,
    declarations: Vec<Declaration>,
    parameters: Vec<String>,
    statements: Vec<String>,
    /// The first mistake that the parser would not find in the text. `build` reports it.
    fault: Option<String>,
}

/// A declared tensor, index or dimension.
#[derive(Debug)]
struct Declaration {
    name: String,
    /// The text of an index's extent, if it is given.
    extent: Option<String>,
}

impl Formula {
    /// An empty formula. Its node has this name in profiles and schedules.
    pub fn new(name: &str) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (declarations, parameters, statements, fault) = Default::default();
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let mut formula =
            Self { id, name: name.into(), declarations, parameters, statements, fault };
        formula.check_name(name);
        formula
    }

    /// A named dimension, for use in shapes and then in any value.
    /// [`Options::dims`](crate::Options::dims) or the inputs give its size.
    pub fn dim(&mut self, name: &str) -> Dim {
        Dim(self.bare_symbol(name, None))
    }

    /// An argument, whose shape is made of whole numbers and [dimensions](Self::dim).
    pub fn input(&mut self, name: &str, dtype: DType, shape: impl Into<Values>) -> Array {
        self.parameter(name, &dtype.to_string(), shape.into())
    }

    /// A `const` argument: a weight, taken from [`Options::inputs`](crate::Options::inputs) and
    /// packed once.
    pub fn constant(&mut self, name: &str, dtype: DType, shape: impl Into<Values>) -> Array {
        self.parameter(name, &format!("const {dtype}"), shape.into())
    }

    /// An index whose extent is inferred, wherever it is bound, from the axes that have it as their
    /// whole subscript. As in the language, indices with the same name are the same index.
    pub fn index(&mut self, name: &str) -> Index {
        Index(self.bare_symbol(name, None))
    }

    /// An index that runs from 0 up to `extent`: `name < extent`.
    pub fn index_below(&mut self, name: &str, extent: impl Into<Value>) -> Index {
        let extent = self.text(&extent.into().into_extent());
        Index(self.bare_symbol(name, Some(extent)))
    }

    /// A statement: `name[indices] = body`.
    pub fn define(
        &mut self,
        name: &str,
        indices: impl IntoIterator<Item = Index>,
        body: impl Into<Value>,
    ) -> Array {
        let (binders, body) = (self.text(&Value::binders(indices)), self.text(&body.into()));
        self.statements.push(format!("    {name}{binders} = {body}\n"));
        Array(self.symbol(name, None))
    }

    /// The model whose outputs are these defined tensors, in this order.
    pub fn build(mut self, outputs: impl IntoIterator<Item = Array>) -> Result<Model> {
        let outputs: Vec<_> =
            outputs.into_iter().map(|Array(handle)| self.name_of(handle, false)).collect();
        if outputs.is_empty() {
            self.fault.get_or_insert("there is no output".into());
        }
        if let Some(fault) = self.fault {
            return Err(Error::refused(fault).within("formula"));
        }
        let (name, statements) = (self.name, self.statements.concat());
        let (parameters, outputs) = (self.parameters.join(", "), outputs.join(", "));
        Model::from_formula(&format!("def {name}({parameters}) -> {outputs} {{\n{statements}}}\n"))
    }

    fn parameter(&mut self, name: &str, kind: &str, shape: Values) -> Array {
        let shape = self.text(&Value::list(["[", "]"], shape.0));
        self.parameters.push(format!("{name}: {kind}{shape}"));
        Array(self.symbol(name, None))
    }

    /// Names are the only text that comes from the caller, so checking them rules out injected
    /// syntax.
    fn check_name(&mut self, name: &str) {
        let starts_well = name.starts_with(|c: char| !c.is_ascii_digit());
        if !(starts_well && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')) {
            let rule = "use ASCII letters, digits and `_`, and do not start with a digit";
            self.fault.get_or_insert(format!("{name:?} is not a name: {rule}"));
        }
    }

    fn symbol(&mut self, name: &str, extent: Option<String>) -> DeclarationId {
        self.check_name(name);
        self.declarations.push(Declaration { name: name.into(), extent });
        DeclarationId { formula: self.id, symbol: self.declarations.len() - 1 }
    }

    /// A symbol that is written with no brackets after it.
    fn bare_symbol(&mut self, name: &str, extent: Option<String>) -> DeclarationId {
        if LITERALS.contains(&name) {
            self.fault.get_or_insert(format!("`{name}` is a literal, so it cannot be a name"));
        }
        self.symbol(name, extent)
    }

    fn name_of(&mut self, handle: DeclarationId, with_extent: bool) -> String {
        if handle.formula != self.id {
            self.fault.get_or_insert("a tensor, index or dimension is another formula's".into());
            return String::new();
        }
        match &self.declarations[handle.symbol] {
            Declaration { name, extent: Some(extent) } if with_extent => {
                format!("{name} < {extent}")
            }
            Declaration { name, .. } => name.clone(),
        }
    }

    fn text(&mut self, value: &Value) -> String {
        let tokens = value.tokens().iter().map(|token| match token {
            Token::Text(text) => text.to_string(),
            Token::Name(handle) => self.name_of(*handle, false),
            Token::Binder(handle) => self.name_of(*handle, true),
        });
        tokens.collect()
    }
}
