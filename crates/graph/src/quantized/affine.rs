//! Recognises a value as `(q - zero) * scale`, where `q` is an element of a narrow type.

use tunesmith_ir::{Axis, BinaryOp, DType, Expr, Index, Interval, Read, Var};

use super::Definitions;
use crate::expr::{is_pointwise, substitute, variables};
use crate::stage_graph::StageGraph;

/// The most stages that are looked through on the way to the narrow tensor.
const MAX_CHAIN: usize = 8;

#[derive(Clone)]
pub struct Affine {
    /// The read of `q`, without a fill.
    pub read: Read,
    /// The type of `q`. Its tensor may be wide, as a model's input is.
    pub dtype: DType,
    pub zero: Option<Expr>,
    pub scale: Option<Expr>,
    /// The whole value's fill, where the read is out of bounds.
    pub fill: Option<f64>,
}

impl Affine {
    /// Matches an expression over `axes`, and the definitions of what it reads.
    pub fn find(
        graph: &StageGraph,
        expr: &Expr,
        axes: &[Axis],
        definitions: &Definitions,
    ) -> Option<Self> {
        let (mut expr, mut fill) = (expr.clone(), None);
        for _ in 0..MAX_CHAIN {
            if let Some(mut found) = Self::of(graph, &expr) {
                // A narrow read's own fill is a value of `q`, not of the whole.
                let is_padded = found.read.fill.take().is_some();
                return (!is_padded).then_some(Self { fill, ..found });
            }
            let Expr::Read(read) = expr else { return None };
            let stage = definitions.get(&read.tensor)?;
            if let Some(value) = read.fill {
                fill.is_none().then_some(())?;
                fill = value.as_float().or(value.as_integer().map(|whole| whole as f64));
            }
            // Padding stays the same only through a stage that moves no element.
            let source = Self::of(graph, &stage.body).map(|found| found.read);
            let is_in_place = source.is_some_and(|source| {
                let is_own = |(axis, at): (usize, &Index)| at.as_var() == Some(Var(axis));
                graph.tensor(source.tensor).shape == graph.tensor(read.tensor).shape
                    && source.subscripts.iter().enumerate().all(is_own)
            });
            (fill.is_none() || is_in_place).then_some(())?;
            expr = stage.body.clone();
            substitute(&mut expr, axes, |var| read.subscripts[var.0].clone());
        }
        None
    }

    /// Matches the expression alone.
    pub fn of(graph: &StageGraph, expr: &Expr) -> Option<Self> {
        let plain = |read: &Read, dtype: DType| {
            let (zero, scale, fill) = Default::default();
            dtype.is_narrow().then(|| Self { read: read.clone(), dtype, zero, scale, fill })
        };
        match expr {
            Expr::Read(read) => plain(read, graph.tensor(read.tensor).dtype),
            Expr::Cast(DType::F32 | DType::I32, operand) => {
                Self::of(graph, operand).filter(|found| {
                    found.scale.is_none()
                        && (expr.dtype(&graph.tensors) == DType::F32 || !found.dtype.is_float())
                })
            }
            Expr::Cast(dtype, operand) => match &**operand {
                Expr::Read(read)
                    if graph.tensor(read.tensor).dtype == DType::I32 && !dtype.is_float() =>
                {
                    plain(read, *dtype)
                }
                _ => None,
            },
            Expr::Binary(BinaryOp::Sub, q, zero) if is_pointwise(zero) => {
                let found =
                    Self::of(graph, q).filter(|it| it.zero.is_none() && it.scale.is_none())?;
                Some(Self { zero: Some(Expr::clone(zero)), ..found })
            }
            Expr::Binary(BinaryOp::Mul, a, b) if expr.dtype(&graph.tensors) == DType::F32 => {
                [[a, b], [b, a]].into_iter().find_map(|[q, scale]| {
                    let found = Self::of(graph, q)
                        .filter(|it| it.scale.is_none() && is_pointwise(scale))?;
                    Some(Self { scale: Some(Expr::clone(scale)), ..found })
                })
            }
            _ => None,
        }
    }

    /// Whether `q` and its zero point are integers, and all the terms of a reduction over `vars`
    /// share their zero point and their scale.
    pub fn is_uniform(&self, graph: &StageGraph, vars: &[Var], ranges: &[Interval]) -> bool {
        let is_shared = |parameter: &Expr| {
            let is_inside =
                |read: &&Read| read.stays_inside(&graph.tensor(read.tensor).shape, ranges);
            variables(parameter).iter().all(|var| !vars.contains(var))
                && parameter.reads().iter().all(is_inside)
        };
        !self.dtype.is_float()
            && self.zero.iter().all(|zero| zero.dtype(&graph.tensors) == DType::I32)
            && self.zero.iter().chain(&self.scale).all(is_shared)
    }

    /// The zero point, if it is one number that is known now.
    pub fn known_zero(&self, graph: &StageGraph) -> Option<i64> {
        self.zero.as_ref().map_or(Some(0), |zero| graph.uniform(zero)?.as_integer())
    }

    /// The whole value, given `q`.
    pub fn applied_to(&self, q: Expr) -> Expr {
        let centred = self.zero.iter().fold(q, |q, zero| q - zero.clone());
        self.scale.iter().fold(Expr::Cast(DType::F32, centred.into()), |x, scale| x * scale.clone())
    }
}
