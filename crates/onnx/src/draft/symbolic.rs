//! Evaluates one element of a small function whose arguments or indices have open sizes.
//!
//! Only what the element depends on is evaluated, so no guard is taken for anything else.

use std::collections::HashMap;

use tunesmith_ir::{BinaryOp, DType, Expr, Func, Index, Number, Read, Stage, TensorId, Var};

use super::term::{Arithmetic, Term};

/// Gives an element of the argument with this number, taking guards only if the flag allows it.
pub type Arguments<'a> = dyn FnMut(usize, usize, bool) -> Option<Term> + 'a;

/// The function must be valid, and the extents of its axes fixed.
pub struct Evaluator<'a> {
    func: &'a Func,
    arithmetic: Arithmetic<'a>,
    arguments: &'a mut Arguments<'a>,
    computed: HashMap<(TensorId, usize), Term>,
}

/// The place in a stage at which an expression is evaluated.
struct Frame<'a> {
    stage: &'a Stage,
    point: Vec<i64>,
    let_value: Option<Term>,
}

impl<'a> Evaluator<'a> {
    pub fn new(
        func: &'a Func,
        arithmetic: Arithmetic<'a>,
        arguments: &'a mut Arguments<'a>,
    ) -> Self {
        Self { func, arithmetic, arguments, computed: HashMap::new() }
    }

    /// Returns `None` if the element needs a guard that may not be taken, or if a lookup fails.
    pub fn element(&mut self, tensor: TensorId, position: usize) -> Option<Term> {
        let Some(stage) = self.func.stage_of(tensor).map(|at| &self.func.stages[at]) else {
            let number = self.func.arguments().position(|argument| argument == tensor)?;
            return (self.arguments)(number, position, self.arithmetic.may_guard);
        };
        if let Some(&term) = self.computed.get(&(tensor, position)) {
            return Some(term);
        }
        let mut frame = Frame { stage, point: vec![0; stage.axes.len()], let_value: None };
        frame
            .go_to(&Vec::from_iter((0..self.func.tensor(tensor).shape.len()).map(Var)), position)?;
        let term = self.value(&stage.body, &mut frame)?;
        self.computed.insert((tensor, position), term);
        Some(term)
    }

    fn value(&mut self, expr: &Expr, frame: &mut Frame) -> Option<Term> {
        let (arithmetic, tensors) = (self.arithmetic, &self.func.tensors);
        match expr {
            Expr::Const(value) => Some(Term::Number((*value).into())),
            Expr::Index(index) => frame.index(index),
            Expr::Read(read) => self.read(read, frame),
            Expr::Table(entries, index) => {
                let position = self.position(frame.index(index)?)?;
                Some(Term::Number((*entries.get(position as usize)?).into()))
            }
            Expr::Unary(op, x) => arithmetic.unary(*op, x.dtype(tensors), self.value(x, frame)?),
            Expr::Binary(op @ (BinaryOp::And | BinaryOp::Or), a, b) => {
                // One operand may settle the result without the guards that the other needs.
                let decisive = Term::Number(Number::Bool(*op == BinaryOp::Or));
                self.arithmetic.may_guard = false;
                let second = self.value(b, frame);
                self.arithmetic = arithmetic;
                if second == Some(decisive) || self.value(a, frame)? == decisive {
                    return Some(decisive);
                }
                second.or_else(|| arithmetic.may_guard.then(|| self.value(b, frame))?)
            }
            Expr::Binary(op, a, b) => arithmetic.binary(
                *op,
                a.dtype(tensors),
                self.value(a, frame)?,
                self.value(b, frame)?,
            ),
            Expr::Select(condition, yes, no) => {
                let holds = self.value(condition, frame)? == Term::Number(Number::Bool(true));
                self.value(if holds { yes } else { no }, frame)
            }
            Expr::Cast(to, x) => arithmetic.cast(x.dtype(tensors), *to, self.value(x, frame)?),
            Expr::Reduce(op, vars, term) => {
                let dtype = term.dtype(tensors);
                let count = vars.iter().map(|&var| frame.extent(var)).product::<Option<i64>>()?;
                (0..count as usize).try_fold(
                    Term::Number(op.identity(dtype).into()),
                    |total, at| {
                        frame.go_to(vars, at)?;
                        arithmetic.binary(op.combiner(), dtype, total, self.value(term, frame)?)
                    },
                )
            }
            Expr::Lookup(var, position, body) => {
                let position = self.value(position, frame)?;
                let position = self.position(position)?;
                (0..frame.extent(*var)?).contains(&position).then_some(())?;
                frame.point[var.0] = position;
                self.value(body, frame)
            }
            Expr::Let(value, body) => {
                let inner = self.value(value, frame);
                let outer = std::mem::replace(&mut frame.let_value, inner);
                let result = self.value(body, frame);
                frame.let_value = outer;
                result
            }
            Expr::Bound(_) => frame.let_value,
        }
    }

    fn read(&mut self, read: &Read, frame: &Frame) -> Option<Term> {
        let mut position = 0;
        for (subscript, extent) in read.subscripts.iter().zip(&self.func.tensor(read.tensor).shape)
        {
            let (at, extent) = (self.position(frame.index(subscript)?)?, extent.fixed()?);
            if !(0..extent).contains(&at) {
                return Some(Term::Number(read.fill?.into()));
            }
            position = position * extent + at;
        }
        self.element(read.tensor, position as usize)
    }

    fn position(&self, term: Term) -> Option<i64> {
        Term::Number(self.arithmetic.pin(term, DType::I64)?).as_size()?.fixed()
    }
}

impl Frame<'_> {
    fn extent(&self, var: Var) -> Option<i64> {
        self.stage.axes[var.0].extent.fixed()
    }

    /// Sets the variables to their combination at this row-major position.
    fn go_to(&mut self, vars: &[Var], position: usize) -> Option<()> {
        let mut rest = position as i64;
        for &var in vars.iter().rev() {
            let extent = self.extent(var)?;
            (self.point[var.0], rest) = (rest % extent, rest / extent);
        }
        Some(())
    }

    fn index(&self, index: &Index) -> Option<Term> {
        let size = match index.is_open() {
            true => index.substitute(&|var| self.point[var.0].into(), &[]).as_size()?,
            false => index.eval(&self.point).into(),
        };
        Some(Term::integer(DType::I64, size))
    }
}
