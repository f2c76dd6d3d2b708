//! Substitutes a tensor's definition into its readers.
//!
//! ```text
//! T[i < 8] = exp(X[i])
//! Y[i < 8] = T[i + 1] ?? 0    =>    Y[i < 8] = select(i + 1 < 8, exp(X[i + 1] ?? 0), 0)
//! ```

use crate::verify::{MAX_AXES, MAX_NODES};
use crate::{BinaryOp, Expr, Func, Interval, Read, Scalar, Size, Stage, TensorId, Var};

/// Why a tensor, named in each variant, was not inlined.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InlineError {
    #[error("`{0}` is an argument, so it has no definition to inline")]
    Argument(String),
    #[error("`{0}` is an output, so it must be stored")]
    Output(String),
    #[error("`{0}` is read outside its bounds, where its lookup or table has no value")]
    UndefinedOutside(String),
    #[error("`{0}` is a recurrence, so it must be stored")]
    Recurrent(String),
    #[error("inlining `{0}` would make a reader too large")]
    TooLarge(String),
}

impl Func {
    /// Replaces each read of `tensor` by its definition, and removes it; later [`TensorId`]s move
    /// down by one. The result may need [`Func::normalize`]. On an error, nothing has changed.
    pub fn inline(&mut self, tensor: TensorId) -> Result<(), InlineError> {
        let name = || self.tensor(tensor).name.clone();
        let position = self.stage_of(tensor).ok_or_else(|| InlineError::Argument(name()))?;
        if self.outputs.contains(&tensor) {
            return Err(InlineError::Output(name()));
        }
        if self.stages[position].is_recurrent() {
            return Err(InlineError::Recurrent(name()));
        }
        let stages = self.stages.iter().enumerate();
        let readers: Vec<_> = stages
            .filter(|(_, reader)| reader.body.reads_from(tensor))
            .map(|(at, reader)| Ok((at, self.substituted(&self.stages[position], reader)?)))
            .collect::<Result<_, _>>()?;
        for (at, reader) in readers {
            self.stages[at] = reader;
        }
        self.retain_tensors(|id| id != tensor);
        Ok(())
    }

    /// Returns `reader` with the producer's definition in place of each read of the producer.
    fn substituted(&self, producer: &Stage, reader: &Stage) -> Result<Stage, InlineError> {
        let (ranges, mut reads) = (reader.ranges(), reader.body.reads().into_iter());
        let is_partial = |node: &Expr| matches!(node, Expr::Lookup(..) | Expr::Table(..));
        if producer.body.any(&is_partial)
            && reads
                .any(|it| it.tensor == producer.output && self.may_be_out_of_bounds(it, &ranges))
        {
            return Err(InlineError::UndefinedOutside(self.tensor(producer.output).name.clone()));
        }
        self.substituted_anywhere(producer, reader)
    }

    /// The same, for a producer that has a value outside its bounds too.
    pub(crate) fn substituted_anywhere(
        &self,
        producer: &Stage,
        reader: &Stage,
    ) -> Result<Stage, InlineError> {
        let tensor = self.tensor(producer.output);
        let too_large = || InlineError::TooLarge(tensor.name.clone());
        let mut reads = reader.body.reads();
        reads.retain(|read| read.tensor == producer.output);
        let mut nodes = 0;
        producer.body.visit(&mut |_| nodes += 1);
        let bound_axes = producer.axes.len() - tensor.shape.len();
        if reads.len() * nodes > MAX_NODES || reads.len() * bound_axes > MAX_AXES {
            return Err(too_large());
        }

        let mut stage = reader.clone();
        let mut body = std::mem::replace(&mut stage.body, Expr::float(0.0));
        body.rewrite(&mut |node| match node {
            Expr::Read(read) if read.tensor == producer.output => {
                *node = self.expand(read, producer, &mut stage);
            }
            _ => {}
        });
        stage.body = body;
        self.check_stage(&stage, &|_| true).map_err(|_| too_large())?;
        Ok(stage)
    }

    /// Returns the expression that computes the value of `read` inside `reader`.
    fn expand(&self, read: &Read, producer: &Stage, reader: &mut Stage) -> Expr {
        let subscripts = read.subscripts.iter().enumerate();
        let free = subscripts.map(|(axis, subscript)| (Var(axis), subscript.clone()));
        let mut value = reader.import_expr(&producer.body, &producer.axes, free);

        // Where `read` is out of bounds, the producer's reads may be too, so they need a fill. Any
        // value will do, since the guard below discards the result.
        let ranges = reader.ranges();
        value.rewrite(&mut |node| {
            if let Expr::Read(inner) = node {
                let dtype = self.tensor(inner.tensor).dtype.wide();
                let fill = inner.fill.or(read.fill.filter(|fill| fill.dtype() == dtype));
                let fill = fill.unwrap_or(Scalar::from_int(dtype, 0));
                inner.fill = self.may_be_out_of_bounds(inner, &ranges).then_some(fill);
            }
        });
        match (self.bounds_guard(read, producer, &ranges), read.fill) {
            (Some(inside), Some(fill)) => {
                Expr::Select(inside.into(), value.into(), Expr::Const(fill).into())
            }
            _ => value,
        }
    }

    fn may_be_out_of_bounds(&self, read: &Read, ranges: &[Interval]) -> bool {
        !read.stays_inside(&self.tensor(read.tensor).shape, ranges)
    }

    /// The condition under which `read` gives the producer's value instead of its fill, or `None`
    /// if the producer's expression gives the right value everywhere.
    pub(super) fn bounds_guard(
        &self,
        read: &Read,
        producer: &Stage,
        ranges: &[Interval],
    ) -> Option<Expr> {
        let mut conditions = Vec::new();
        for (axis, subscript) in read.subscripts.iter().enumerate() {
            let extent = producer.axes[axis].extent;
            let spans =
                [Some(subscript.span(ranges)), self.unfilled_span(producer, axis, read.fill)];
            let position = || Expr::Index(subscript.clone());
            if !spans.iter().flatten().any(|[lo, _]| lo.least() >= 0) {
                conditions.push(Expr::binary(BinaryOp::Le, Expr::size(0), position()));
            }
            if !spans.iter().flatten().any(|&[_, hi]| (hi + 1).is_at_most(extent)) {
                conditions.push(Expr::binary(BinaryOp::Lt, position(), Expr::size(extent)));
            }
        }
        conditions.into_iter().reduce(|a, b| Expr::binary(BinaryOp::And, a, b))
    }

    /// The span of an axis outside which the producer's expression gives `fill` anyway, because it
    /// is a shifted copy that is out of its source's bounds there. This is why padding a padded
    /// tensor needs no guard. Any other producer has no such span.
    fn unfilled_span(
        &self,
        producer: &Stage,
        axis: usize,
        fill: Option<Scalar>,
    ) -> Option<[Size; 2]> {
        let Expr::Read(source) = &producer.body else { return None };
        (source.fill.is_none() || source.fill == fill).then_some(())?;
        let shape = &self.tensor(source.tensor).shape;
        source.subscripts.iter().zip(shape).find_map(|(subscript, &extent)| {
            let shift = (subscript.clone() - Var(axis)).as_size()?;
            Some([-shift, extent - 1 - shift])
        })
    }
}
