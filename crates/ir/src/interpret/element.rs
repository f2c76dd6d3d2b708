//! Computes one element of a tensor by walking its expression.

use std::collections::{BTreeSet, HashMap};

use super::{Error, Number};
use crate::{Expr, Func, Read, ReduceOp, Scalar, Stage, Tensor, TensorId, Var};

/// The elements of a tensor that are available so far, by row-major position.
pub(super) enum KnownElements<'a> {
    Argument(&'a Tensor),
    All(Vec<Number>),
    /// Only the elements that have been computed on demand.
    Sampled(HashMap<usize, Number>),
}

impl KnownElements<'_> {
    pub fn get(&self, position: usize) -> Option<Number> {
        match self {
            Self::Argument(tensor) => Some(tensor.get(position).into()),
            Self::All(elements) => Some(elements[position]),
            Self::Sampled(elements) => elements.get(&position).copied(),
        }
    }
}

/// The result of trying to compute one element.
pub(super) enum Evaluation {
    Value(Number),
    /// These other elements must be computed first.
    Missing(BTreeSet<(TensorId, usize)>),
}

pub(super) struct Evaluator<'a> {
    func: &'a Func,
    stage: &'a Stage,
    known: &'a [KnownElements<'a>],
    /// The current value of each variable.
    point: Vec<i64>,
    missing: BTreeSet<(TensorId, usize)>,
    /// The variable and the value of the first lookup that was out of range.
    bad_lookup: Option<(Var, i64)>,
    /// The value of the innermost enclosing `Let`.
    let_value: Number,
}

impl<'a> Evaluator<'a> {
    pub fn new(func: &'a Func, stage: &'a Stage, known: &'a [KnownElements<'a>]) -> Self {
        let point = vec![0; stage.axes.len()];
        Self {
            func,
            stage,
            known,
            point,
            missing: BTreeSet::new(),
            bad_lookup: None,
            let_value: Number::Bool(false),
        }
    }

    pub fn element(&mut self, position: usize) -> Result<Evaluation, Error> {
        let output = self.func.tensor(self.stage.output);
        let mut rest = position as i64;
        for (axis, extent) in output.shape.iter().map(|size| size.typical()).enumerate().rev() {
            (self.point[axis], rest) = (rest % extent, rest / extent);
        }
        let value = self.value(&self.stage.body);
        match self.bad_lookup.take() {
            // Missing elements come first, since the zero that stood in for one may have caused the
            // bad lookup.
            _ if !self.missing.is_empty() => {
                Ok(Evaluation::Missing(std::mem::take(&mut self.missing)))
            }
            Some((var, value)) => {
                let extent = self.stage.axes[var.0].extent.typical();
                Err(Error::Lookup { tensor: output.name.clone(), value, extent })
            }
            None => Ok(Evaluation::Value(value)),
        }
    }

    fn value(&mut self, expr: &Expr) -> Number {
        match expr {
            Expr::Const(value) => (*value).into(),
            Expr::Index(index) => Number::I64(index.eval(&self.point)),
            Expr::Read(read) => self.read(read),
            Expr::Table(entries, index) => entries[index.eval(&self.point) as usize].into(),
            Expr::Unary(op, operand) => self.value(operand).unary(*op),
            Expr::Binary(op, left, right) => self.value(left).binary(*op, self.value(right)),
            Expr::Select(condition, yes, no) => {
                let (condition, yes, no) = (self.value(condition), self.value(yes), self.value(no));
                if condition.is_true() { yes } else { no }
            }
            Expr::Cast(dtype, operand) => {
                self.value(operand).cast(operand.dtype(&self.func.tensors), *dtype)
            }
            Expr::Reduce(op, vars, term) => self.reduce(*op, vars, term),
            Expr::Let(value, body) => {
                let inner = self.value(value);
                let outer = std::mem::replace(&mut self.let_value, inner);
                let result = self.value(body);
                self.let_value = outer;
                result
            }
            Expr::Bound(_) => self.let_value,
            Expr::Lookup(var, position, body) => {
                let mut value = self.value(position).as_i64();
                if !(0..self.stage.axes[var.0].extent.typical()).contains(&value) {
                    self.bad_lookup.get_or_insert((*var, value));
                    value = 0;
                }
                self.point[var.0] = value;
                self.value(body)
            }
        }
    }

    fn reduce(&mut self, op: ReduceOp, vars: &[Var], term: &Expr) -> Number {
        let mut total = op.identity(term.dtype(&self.func.tensors)).into();
        loop {
            total = Number::binary(total, op.combiner(), self.value(term));
            if !self.advance(vars) {
                return total;
            }
        }
    }

    /// Steps `vars` to their next combination, last one fastest. Returns false when all wrap to 0.
    fn advance(&mut self, vars: &[Var]) -> bool {
        for &Var(var) in vars.iter().rev() {
            self.point[var] += 1;
            if self.point[var] < self.stage.axes[var].extent.typical() {
                return true;
            }
            self.point[var] = 0;
        }
        false
    }

    fn read(&mut self, read: &Read) -> Number {
        let tensor = self.func.tensor(read.tensor);
        let mut position = 0;
        for (subscript, extent) in read.subscripts.iter().zip(&tensor.shape) {
            let (at, extent) = (subscript.eval(&self.point), extent.typical());
            if !(0..extent).contains(&at) {
                return read.fill.expect("a verified read without a fill stays inside").into();
            }
            position = position * extent as usize + at as usize;
        }
        self.known[read.tensor.0].get(position).unwrap_or_else(|| {
            self.missing.insert((read.tensor, position));
            Scalar::from_int(tensor.dtype, 0).into()
        })
    }
}
