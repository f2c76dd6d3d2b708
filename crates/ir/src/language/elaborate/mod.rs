//! Turns a syntax tree into a [`Func`]: resolves names, and infers extents and types.

mod index;
mod read;
mod reduction;
mod types;
mod value;

use std::cell::Cell;
use std::collections::BTreeMap;

use super::error::{Error, Result};
use super::span::Span;
use super::syntax::{Binder, Name, Statement, Term, TermKind};
use super::{Definition, Dim, Parameter};
use crate::verify::{MAX_AXES, check_shape};
use crate::{DType, Expr, Func, Index, Role, Shape, Size, Stage, TensorId, Var};

type Dims = BTreeMap<String, Size>;

pub(super) fn function(definition: &Definition, dims: &Dims) -> Result<Func> {
    let mut func = Func { name: definition.name.text.clone(), ..Func::default() };
    for parameter in &definition.parameters {
        check_unused(&func, &parameter.name, &parameter.span)?;
        let role = if parameter.constant { Role::Constant } else { Role::Input };
        func.declare(&parameter.name, parameter.dtype, &shape(parameter, dims)?, role);
    }
    for statement in &definition.statements {
        define(&mut func, statement, definition, dims)?;
    }
    for name in &definition.outputs {
        func.outputs.push(output(&func, name)?);
    }
    func.verify().map_err(|error| {
        let mut tensors = definition.statements.iter().map(|statement| &statement.tensor);
        let name = tensors.find(|name| name.text == error.place).unwrap_or(&definition.name);
        Error::new(&name.span, error.to_string())
    })?;
    Ok(func)
}

fn check_unused(func: &Func, name: &str, span: &Span) -> Result<()> {
    match func.find(name) {
        Some(_) => Err(Error::new(span, format!("`{name}` is already defined"))
            .help("a tensor is defined once, so choose another name")),
        None => Ok(()),
    }
}

fn shape(parameter: &Parameter, dims: &Dims) -> Result<Vec<Size>> {
    let refuse = |message| Error::new(&parameter.span, message);
    let size = |dim: &Dim| match dim {
        Dim::Fixed(size) => Ok(Size::new(*size)),
        Dim::Named(name) => match dims.get(name) {
            Some(&size) if size.least() >= 1 => Ok(size),
            Some(size) => Err(refuse(format!("`{name}` {}", too_small(*size)))),
            None => Err(refuse(format!("the dimension `{name}` has no value"))
                .help(format!("give it with `--dim {name}=..`, or pass inputs that have it"))),
        },
    };
    let shape = parameter.shape.iter().map(size).collect::<Result<Vec<_>>>()?;
    check_shape(&shape.typical()).map_err(refuse)?;
    Ok(shape)
}

/// Ends the message about an extent that is less than 1, or could be.
fn too_small(extent: Size) -> String {
    match extent.is_open() {
        true => format!("must be at least 1, but {extent} may be less"),
        false => format!("must be at least 1, not {extent}"),
    }
}

fn define(func: &mut Func, statement: &Statement, source: &Definition, dims: &Dims) -> Result<()> {
    let Statement { tensor, binders, body } = statement;
    check_unused(func, &tensor.text, &tensor.span)?;
    let (name, mut is_recurrent) = (tensor.text.as_str(), false);
    body.visit(&mut |term| {
        is_recurrent |= matches!(&term.kind, TermKind::Read(read, _) if read.text == name);
    });
    let mut builder = StageBuilder {
        source,
        dims,
        func,
        name,
        stage: Stage { output: TensorId(usize::MAX), axes: Vec::new(), body: Expr::float(0.0) },
        scope: Vec::new(),
        limits: Vec::new(),
        nodes: 0,
        has_unused_axes: false,
        let_type: Cell::new(DType::F32),
    };
    let (_, body) = builder.bind(binders, body, false, |builder| {
        let shape = Vec::from_iter(builder.stage.axes.iter().map(|axis| axis.extent));
        check_shape(&shape.typical()).map_err(|cause| Error::new(&tensor.span, cause))?;
        // A recurrence's other operands give it a shape and a type, which its own reads then have.
        let dtype = builder.type_of(body)?.default_dtype();
        if is_recurrent {
            builder.stage.output = builder.func.declare(name, dtype, &shape, Role::Computed);
        }
        builder.value(body, dtype)
    })?;
    let mut stage = Stage { body, ..builder.stage };
    if builder.has_unused_axes {
        stage.drop_unused_axes(binders.len());
    }
    match is_recurrent {
        true => func.stages.push(stage),
        false => _ = func.define_narrow(name, binders.len(), stage.axes, stage.body),
    }
    Ok(())
}

fn output(func: &Func, Name { text, span }: &Name) -> Result<TensorId> {
    match func.find(text) {
        None => {
            let defined = func.stages.iter().map(|stage| func.tensor(stage.output).name.as_str());
            Err(Error::new(span, format!("no statement defines the output `{text}`"))
                .suggest(text, defined))
        }
        Some(id) if func.tensor(id).role != Role::Computed => {
            Err(Error::new(span, format!("the output `{text}` is an argument"))
                .help("copy it into a tensor with a name of its own"))
        }
        Some(id) if func.outputs.contains(&id) => {
            Err(Error::new(span, format!("`{text}` is an output twice")))
        }
        Some(id) => Ok(id),
    }
}

/// Builds the body of one statement.
struct StageBuilder<'a> {
    source: &'a Definition,
    dims: &'a Dims,
    /// The function so far, with its arguments and earlier statements.
    func: &'a mut Func,
    /// The name of the tensor being defined.
    name: &'a str,
    /// The stage being built. Only its axes are filled in, and a recurrence's output.
    stage: Stage,
    /// The indices in scope, outermost first.
    scope: Vec<(&'a Name, Var)>,
    /// The indices in scope whose extents depend on other indices, each with that extent.
    limits: Vec<(Var, Index)>,
    /// The number of expression nodes built so far.
    nodes: usize,
    /// Whether a part of the expression has moved to another stage.
    has_unused_axes: bool,
    /// The type of `it` in the innermost enclosing `let`.
    let_type: Cell<DType>,
}

impl<'a> StageBuilder<'a> {
    /// The term as the user wrote it, if that is short enough for a message.
    fn quote(&self, term: &Term) -> &str {
        let text = &self.source.text[term.span.clone()];
        if text.len() <= 40 && !text.contains('\n') { text } else { ".." }
    }

    fn add_axis(&mut self, name: &str, extent: Size, span: &Span) -> Result<Var> {
        if self.stage.axes.len() == MAX_AXES {
            let message = format!("this statement has more than {MAX_AXES} indices");
            return Err(Error::new(span, message));
        }
        Ok(self.stage.add_axis(name, extent))
    }

    /// Whether this is the tensor being defined, before its shape and type are known.
    fn is_undeclared(&self, tensor: &Name) -> bool {
        tensor.text == self.name && self.func.find(self.name).is_none()
    }

    /// Brings indices into scope while `build` turns `body` into an expression. Their extents may
    /// depend on other indices if `may_vary`, and the caller must then apply the limits.
    fn bind(
        &mut self,
        binders: &'a [Binder],
        body: &Term,
        may_vary: bool,
        build: impl FnOnce(&mut Self) -> Result<Expr>,
    ) -> Result<(Vec<Var>, Expr)> {
        let outer = self.scope.len();
        for Binder { name, extent } in binders {
            if let Some((first, _)) = self.scope.iter().find(|(bound, _)| bound.text == name.text) {
                return Err(Error::new(&name.span, format!("`{}` is already an index", name.text))
                    .label(&first.span, "bound here")
                    .label(&name.span, "and again here")
                    .help("choose another name"));
            }
            let (extent, limit) = match extent {
                Some(given) => self.given_extent(given, may_vary)?,
                None => (self.inferred_extent(name, body)?, None),
            };
            let var = self.add_axis(&name.text, extent, &name.span)?;
            self.limits.extend(limit.map(|limit| (var, limit)));
            self.scope.push((name, var));
        }
        let expr = build(self)?;
        Ok((self.scope.drain(outer..).map(|(_, var)| var).collect(), expr))
    }

    /// The largest that an extent is, and the extent itself if it depends on an index.
    fn given_extent(&self, term: &Term, may_vary: bool) -> Result<(Size, Option<Index>)> {
        let index = self.index(term)?;
        match index.as_size() {
            Some(extent) if extent.least() >= 1 => Ok((extent, None)),
            Some(extent) => Err(Error::new(&term.span, format!("an extent {}", too_small(extent)))),
            None if may_vary => Ok((index.span(&self.stage.ranges())[1].max(1), Some(index))),
            None => Err(Error::new(&term.span, "only a reduction's extent can depend on an index")
                .help("run over the whole range and mask it, as in `select(j <= i, .., 0)`")),
        }
    }

    /// Infers an index's extent from the reads that use it as a whole subscript, which must agree.
    fn inferred_extent(&self, Name { text, span }: &Name, body: &Term) -> Result<Size> {
        let mut first: Option<(Size, &Span)> = None;
        let mut pending = vec![body];
        while let Some(term) = pending.pop() {
            pending.extend(term.operands.iter().rev());
            let TermKind::Read(tensor, _) = &term.kind else { continue };
            if self.is_undeclared(tensor) {
                continue;
            }
            let shape = &self.func.tensor(self.tensor_read(tensor, term)?).shape;
            for (subscript, &extent) in term.operands.iter().zip(shape) {
                if !matches!(&subscript.kind, TermKind::Index(name) if name == text) {
                    continue;
                }
                let (other, other_span) = *first.get_or_insert((extent, &subscript.span));
                if other != extent {
                    let message =
                        format!("`{text}` runs over axes of {other} and {extent} elements");
                    let help =
                        format!("to use part of an axis, write `{text} < {}`", other.min(extent));
                    return Err(Error::new(&subscript.span, message)
                        .label(other_span, format!("this axis has {other}"))
                        .label(&subscript.span, format!("this axis has {extent}"))
                        .help(help));
                }
            }
        }
        first.map(|(extent, _)| extent).ok_or_else(|| {
            Error::new(span, format!("the extent of `{text}` is unknown"))
                .label(span, "this is never a whole subscript")
                .help(format!("give it, as in `{text} < 8`"))
        })
    }
}
