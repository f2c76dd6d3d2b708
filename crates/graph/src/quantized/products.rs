//! Turns a sum of products of quantized values into an exact sum of their integers. With `A` and
//! `B` for the plain sums of the two operands over `K` terms:
//!
//! ```text
//! sum[k]((a - y) * (b - z))    =>    sum[k](a * b) - y * B - z * (A - K * y)
//! ```
//!
//! `B` is known at load if `b` is a weight, and `z` is usually zero.

use std::collections::HashMap;

use tunesmith_ir::{
    Axis, BinaryOp, DType, Expr, Index, Isa, Numerics, Read, ReduceOp, Scalar, Size, Stage, Target,
    TensorId, Var,
};

use super::Definitions;
use super::affine::Affine;
use crate::expr::{substitute, variables};
use crate::stage_graph::StageGraph;

/// `f32` holds every whole number up to this.
const EXACT_IN_F32: f64 = (1 << f32::MANTISSA_DIGITS) as f64;

/// The copies of tensors in other types, so that products can share them.
pub type Copies = HashMap<(TensorId, DType), TensorId>;

pub fn make_integer(
    graph: &mut StageGraph,
    stage: &mut Stage,
    definitions: &Definitions,
    copies: &mut Copies,
    target: &Target,
) {
    let Some((ReduceOp::Sum, vars, term @ Expr::Binary(BinaryOp::Mul, a, b))) =
        stage.body.reduction()
    else {
        return;
    };
    let find = |factor: &Expr| {
        let found = Affine::find(graph, factor, &stage.axes, definitions)?;
        let has_one_zero = found.known_zero(graph).is_some()
            || found.zero.iter().all(|zero| variables(zero).is_empty());
        let may_pad = found.fill.is_none_or(|fill| fill == 0.0 && has_one_zero);
        (may_pad && found.is_uniform(graph, vars, &stage.ranges())).then_some(found)
    };
    let Some((mut data, mut weights)) = find(a).zip(find(b)).filter(|_| !stage.has_lookup()) else {
        return;
    };
    if graph.is_constant(data.read.tensor) {
        (data, weights) = (weights, data);
    }
    let terms: Size = vars.iter().map(|var| stage.axes[var.0].extent).product();
    let largest = |side: &Affine| {
        let centred = Expr::Cast(side.dtype, Expr::Read(side.read.clone()).into());
        let zero = side.known_zero(graph).map(integer).or(side.zero.clone());
        let range = (centred - zero.unwrap_or(integer(0))).range(&graph.tensors);
        range.lo.abs().max(range.hi) as f64
    };
    let is_float = term.dtype(&graph.tensors) == DType::F32;
    // A sum of integers is defined to wrap, and a sum of floats is not.
    let may_wrap = largest(&data) * largest(&weights) * terms.most() as f64 > i32::MAX.into();
    if is_float && (may_wrap || graph.numerics == Numerics::Exact) {
        return;
    }
    let of_data = variables(&Expr::Read(data.read.clone()));
    let shares_data =
        |var: &Var| !vars.contains(var) && !of_data.contains(var) && stage.axes[var.0].extent != 1;
    let is_windowed = graph.is_constant(weights.read.tensor)
        && weights.fill.is_none()
        && vars.len() > 1
        && !variables(&Expr::Read(weights.read.clone())).iter().any(shares_data)
        && largest(&data) <= 255.0
        && data.dtype.bits() <= 8
        && 255.0 * largest(&weights) * terms.most() as f64 <= EXACT_IN_F32;

    let scale = data.scale.take().into_iter().chain(weights.scale.take()).reduce(|a, b| a * b);
    let name = graph.tensor(stage.output).name.clone();
    let mut sum = IntegerSum { graph, copies, name, axes: &stage.axes, vars, terms };
    let total = match is_windowed {
        true => sum.in_floats(data, weights),
        false => sum.in_integers(data, weights, target),
    };
    let wanted = if is_float { DType::F32 } else { DType::I32 };
    let total = if total.dtype(&graph.tensors) == wanted {
        total
    } else {
        Expr::Cast(wanted, total.into())
    };
    stage.body.replace_reduction(scale.into_iter().fold(total, |total, scale| total * scale));
}

fn integer(value: i64) -> Expr {
    Expr::Const(Scalar::from_int(DType::I32, value))
}

fn float(value: Expr) -> Expr {
    Expr::Cast(DType::F32, value.into())
}

struct IntegerSum<'a> {
    graph: &'a mut StageGraph,
    copies: &'a mut Copies,
    name: String,
    axes: &'a [Axis],
    vars: &'a [Var],
    terms: Size,
}

impl IntegerSum<'_> {
    fn in_integers(&mut self, data: Affine, mut weights: Affine, target: &Target) -> Expr {
        // Without VNNI, x86 multiplies bytes exactly only if the weights are small.
        let is_reduced = !target.extensions.dot
            && matches!(target.isa, Isa::Avx2 | Isa::Avx512)
            && data.dtype.bits() == 8
            && weights.fill.is_none()
            && self.reduce_range(&mut weights.read);
        // Byte instructions take signed weights, with unsigned data on x86 and signed data on NEON.
        let wanted = match (target.extensions.dot, target.isa) {
            _ if is_reduced => DType::U8,
            (false, _) => data.dtype,
            (true, Isa::Neon) => DType::I8,
            (true, _) => DType::U8,
        };
        weights.dtype = if is_reduced { DType::ReducedI8 } else { weights.dtype };
        let ((a, y), (b, z)) = (self.operand(data, wanted), self.operand(weights, DType::I8));
        let mut total = self.sum(a.clone() * b.clone());
        if let Some(y) = &y {
            total = total - y.clone() * self.plain_sum(b);
        }
        if let Some(z) = z {
            let terms = Expr::Cast(DType::I32, Expr::size(self.terms).into());
            let centred = y.into_iter().fold(self.plain_sum(a), |sum, y| sum - terms.clone() * y);
            total = total - z * centred;
        }
        total
    }

    /// Makes a read of stored signed bytes one of a copy in the reduced range, if they all lie in it.
    fn reduce_range(&mut self, read: &mut Read) -> bool {
        let (source, dtype) = (read.tensor, DType::ReducedI8);
        let Some((stored, range)) = self.graph.stored(source).zip(dtype.range()) else {
            return false;
        };
        let is_inside = |&byte: &u8| (range.lo..=range.hi).contains(&byte.cast_signed().into());
        if stored.dtype() != DType::I8 || !stored.bytes().iter().all(is_inside) {
            return false;
        }
        let graph = &mut *self.graph;
        read.tensor = *self.copies.entry((source, dtype)).or_insert_with(|| {
            let raised = Expr::binary(BinaryOp::Max, graph.whole_read(source), integer(range.lo));
            let body = Expr::binary(BinaryOp::Min, raised, integer(range.hi));
            graph.define_like(source, "reduced", body, dtype)
        });
        true
    }

    /// For a short window whose data no two outputs share, as in a depthwise convolution. No
    /// dot-product instruction suits that, and multiply-adds of floats are as exact.
    fn in_floats(&mut self, data: Affine, weights: Affine) -> Expr {
        let dtype = data.dtype;
        let (a, y) = self.operand(data, dtype);
        let centred = weights.zero.into_iter().fold(Expr::Read(weights.read), |w, zero| w - zero);
        let b = self.graph.tabulate(format!("{}.weights", self.name), float(centred), self.axes);
        let total = self.sum(float(a) * b.clone());
        y.into_iter().fold(total, |total, y| total - float(y) * self.plain_sum(b.clone()))
    }

    /// The read of an operand's integers, and its zero point unless that is zero. Bytes are stored
    /// as the `wanted` type of byte.
    fn operand(&mut self, side: Affine, wanted: DType) -> (Expr, Option<Expr>) {
        let known = side.known_zero(self.graph);
        let Affine { mut read, dtype, zero, fill, .. } = side;
        // A fill must be a literal, so a zero point that only a call knows is subtracted first.
        if let (Some(_), None, Some(zero)) = (fill, known, &zero) {
            let body = Expr::Cast(dtype, self.graph.whole_read(read.tensor).into()) - zero.clone();
            let fits = body.fits(DType::I16, &self.graph.tensors);
            let dtype = if fits { DType::I16 } else { DType::I32 };
            let body = Expr::Cast(dtype, body.into());
            read.tensor = self.graph.define_like(read.tensor, "centred", body, dtype);
            return (Expr::Read(Read { fill: Some(Scalar::I32(0)), ..read }), None);
        }
        let (stored, shift) = match (dtype, wanted) {
            (DType::U8, DType::I8) => (wanted, -128),
            (DType::I8, DType::U8) => (wanted, 128),
            _ => (dtype, 0),
        };
        let source = read.tensor;
        if self.graph.tensor(source).dtype != stored {
            let graph = &mut *self.graph;
            read.tensor = *self.copies.entry((source, stored)).or_insert_with(|| {
                let whole = graph.whole_read(source);
                let body = Expr::Cast(
                    stored,
                    if shift == 0 { whole } else { whole + integer(shift) }.into(),
                );
                graph.define_like(source, stored.name(), body, stored)
            });
        }
        read.fill = fill.and(known).map(|zero| Scalar::from_int(DType::I32, zero + shift));
        let zero = match known {
            Some(zero) => (zero + shift != 0).then(|| integer(zero + shift)),
            None => zero.map(|zero| if shift == 0 { zero } else { zero + integer(shift) }),
        };
        (Expr::Read(read), zero)
    }

    fn sum(&self, term: Expr) -> Expr {
        Expr::Reduce(ReduceOp::Sum, self.vars.to_vec(), term.into())
    }

    /// Sums one operand over the terms, in a stage of its own, and returns the read of that.
    fn plain_sum(&mut self, mut operand: Expr) -> Expr {
        let mut all = variables(&operand);
        all.retain(|var| !self.vars.contains(var));
        let (rank, subscripts) =
            (all.len(), Vec::from_iter(all.iter().map(|&var| Index::from(var))));
        all.extend(self.vars);
        let axes = Vec::from_iter(all.iter().map(|var| self.axes[var.0].clone()));
        let moved =
            |var| Var(all.iter().position(|&other| other == var).expect("it is listed")).into();
        substitute(&mut operand, &axes, moved);
        let dtype = operand.dtype(&self.graph.tensors);
        let body =
            Expr::Reduce(ReduceOp::Sum, (rank..all.len()).map(Var).collect(), operand.into());
        let name = format!("{}.sums", self.name);
        Expr::read(self.graph.define_as(name, rank, axes, body, dtype), subscripts)
    }
}
