//! Builds reads: their subscripts, bounds checks, fills and lookups.

use super::types::InferredType;
use super::{Error, Name, Result, StageBuilder, Term};
use crate::print::commas;
use crate::{BinaryOp, DType, Expr, Index, Read, Scalar, Size, TensorDecl, TensorId};

impl<'a> StageBuilder<'a> {
    /// Finds the tensor that a read names, and checks that the read has one subscript for each
    /// axis.
    pub(super) fn tensor_read(&self, Name { text, span }: &Name, read: &Term) -> Result<TensorId> {
        let Some(id) = self.func.find(text) else {
            if self.source.statements.iter().any(|statement| statement.tensor.text == *text) {
                return Err(Error::new(span, format!("`{text}` is not defined yet"))
                    .help("a statement reads only arguments, earlier tensors and its own"));
            }
            let names = self.func.tensors.iter().map(|tensor| tensor.name.as_str());
            return Err(Error::new(span, format!("there is no tensor `{text}`"))
                .help(format!("the tensors so far include {}", commas(names.clone().take(12))))
                .suggest(text, names));
        };
        let TensorDecl { dtype, shape, .. } = self.func.tensor(id);
        let (rank, given) = (shape.len(), read.operands.len());
        if rank != given {
            let plural = if rank == 1 { "" } else { "s" };
            let message = format!("`{text}` takes {rank} subscript{plural}, not {given}");
            return Err(
                Error::new(span, message).label(&read.span, format!("{text} is {dtype}{shape:?}"))
            );
        }
        Ok(id)
    }

    pub(super) fn read(
        &mut self,
        name: &Name,
        fill: Option<&'a Term>,
        term: &'a Term,
    ) -> Result<Expr> {
        let id = self.tensor_read(name, term)?;
        let tensor = self.func.tensor(id).clone();
        let fill = fill.map(|fill| self.fill(fill, tensor.dtype.wide())).transpose()?;
        let mut read = Read { tensor: id, subscripts: Vec::new(), fill: None };
        let mut lookups = Vec::new();
        for (subscript, &extent) in term.operands.iter().zip(&tensor.shape) {
            if let InferredType::Fixed(_) = self.type_of(subscript)? {
                let var = self.add_axis("position", extent, &subscript.span)?;
                lookups.push((var, subscript, extent));
                read.subscripts.push(var.into());
                continue;
            }
            let index = self.index(subscript)?;
            if !index.is_below(extent, &self.stage.ranges()) {
                let fill = fill.or_else(|| self.unused_fill(&index, extent, tensor.dtype.wide()));
                read.fill = Some(fill.ok_or_else(|| {
                    self.out_of_bounds_error(name, term, subscript, &index, extent)
                })?);
            }
            read.subscripts.push(index);
        }

        let mut value = Expr::Read(read);
        for (var, subscript, extent) in lookups.into_iter().rev() {
            value = match fill {
                // A term beyond its reduction's extent must not fail the run.
                None => {
                    let position = self.position(subscript)?;
                    let zero = Scalar::from_int(position.dtype(&self.func.tensors), 0);
                    Expr::Lookup(
                        var,
                        position.masked(self.limit_tests(0), zero).into(),
                        value.into(),
                    )
                }
                // Look up the position clamped to the axis, and use the fill if clamping changed
                // it.
                Some(fill) => {
                    let (clamped, asked) =
                        (self.clamped(subscript, extent)?, self.position(subscript)?);
                    let inside = Expr::binary(BinaryOp::Eq, clamped, asked);
                    let found =
                        Expr::Lookup(var, self.clamped(subscript, extent)?.into(), value.into());
                    Expr::Select(inside.into(), found.into(), Expr::Const(fill).into())
                }
            };
        }
        Ok(value)
    }

    fn out_of_bounds_error(
        &self,
        name: &Name,
        read: &Term,
        subscript: &Term,
        index: &Index,
        extent: Size,
    ) -> Error {
        let ([lo, hi], last) = (index.span(&self.stage.ranges()), extent - 1);
        Error::new(&subscript.span, format!("this read can leave `{}`", name.text))
            .label(
                &subscript.span,
                format!("runs from {lo} to {hi}, but the axis from 0 to {last}"),
            )
            .help(format!("give the value outside, as in `{} ?? 0`", self.quote(read)))
    }

    fn fill(&mut self, term: &'a Term, dtype: DType) -> Result<Scalar> {
        match self.value(term, dtype)? {
            Expr::Const(value) => Ok(value),
            _ => Err(Error::new(&term.span, "a fill must be a literal")
                .help("for any other value, choose with `select`")),
        }
    }

    /// Builds a data-dependent subscript, which is known only when the function runs.
    pub(super) fn position(&mut self, term: &'a Term) -> Result<Expr> {
        match self.type_of(term)? {
            ty @ (InferredType::Real
            | InferredType::Fixed(DType::F32 | DType::F64 | DType::Bool)) => {
                let dtype = ty.default_dtype();
                Err(Error::new(&term.span, format!("a subscript must be an integer, not {dtype}"))
                    .help(format!("convert it with `i64({})`", self.quote(term))))
            }
            InferredType::Fixed(dtype) => self.value(term, dtype),
            InferredType::Whole | InferredType::Index => self.value(term, DType::I64),
        }
    }

    /// Builds a data-dependent subscript that is clamped to `0..extent`.
    fn clamped(&mut self, term: &'a Term, extent: Size) -> Result<Expr> {
        Ok(self.position(term)?.clamped(extent, &self.func.tensors))
    }
}
