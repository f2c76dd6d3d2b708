//! Checks the invariants of a [`Func`], which every other pass may assume.

use std::collections::HashSet;

use crate::{
    Atom, DType, Expr, Func, Index, Interval, Read, Role, Shape, Size, Stage, TensorId, Var,
};

/// The most elements in a tensor or iterations in a stage, and the largest value of an index.
pub(crate) const MAX_COUNT: i64 = 1 << 48;
/// The largest offset, in elements, that an out-of-bounds read with a fill may have.
const MAX_OFFSET: i64 = 1 << 54;
/// The limit on an expression's depth, which lets passes recurse without overflowing the stack.
pub(crate) const MAX_DEPTH: usize = 256;
/// The most operations and index terms in a stage.
pub(crate) const MAX_NODES: usize = 1 << 16;
/// The most axes in a tensor or a stage.
pub(crate) const MAX_AXES: usize = 256;

/// A broken invariant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("in `{place}`: {cause}")]
pub struct VerifyError {
    /// The name of the tensor, function or node at fault.
    pub place: String,
    pub cause: String,
}

pub(crate) type Check<T = ()> = Result<T, String>;

macro_rules! require {
    ($condition:expr, $($cause:tt)+) => {
        if !$condition {
            return Err(format!($($cause)+));
        }
    };
}
pub(crate) use require;

/// Returns a function that turns a cause into an error located at `place`.
pub(crate) fn at(place: &str) -> impl FnOnce(String) -> VerifyError {
    move |cause| VerifyError { place: place.to_owned(), cause }
}

pub(crate) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn check_name<'a>(name: &'a str, taken: &mut HashSet<&'a str>) -> Check {
    let starts_well = name.starts_with(|c: char| !c.is_ascii_digit());
    require!(starts_well && name.chars().all(is_name_char), "`{name}` is not an identifier");
    require!(taken.insert(name), "the name `{name}` is used twice");
    Ok(())
}

pub(crate) fn check_shape(shape: &[i64]) -> Check {
    require!(shape.len() <= MAX_AXES, "there are more than {MAX_AXES} axes");
    require!(shape.iter().all(|&extent| extent >= 1), "the shape {shape:?} has no elements");
    let elements = shape.iter().fold(1, |count: i64, &extent| count.saturating_mul(extent));
    require!(elements <= MAX_COUNT, "the shape {shape:?} has more than 2^48 elements");
    Ok(())
}

/// A bound on every partial sum of the index, in whatever order its terms are added.
pub(crate) fn magnitude(index: &Index, ranges: &[Interval]) -> i64 {
    index.terms().iter().fold(index.constant().saturating_abs(), |sum, (atom, factor)| {
        let [lo, hi] = Index::from(atom.clone()).span(ranges).map(Size::typical);
        let largest = lo.saturating_abs().max(hi.saturating_abs()).max(1);
        sum.saturating_add(largest.saturating_mul(factor.saturating_abs()))
    })
}

impl Func {
    /// Checks what the fields' docs promise, the types of operands, that reads without a fill stay
    /// inside their tensors, and that all sizes are far from overflow. An open size is held
    /// to those limits at its typical value, and a plan checks it again in each call.
    pub fn verify(&self) -> Result<(), VerifyError> {
        let mut names = HashSet::new();
        for tensor in &self.tensors {
            check_name(&tensor.name, &mut names).map_err(at(&tensor.name))?;
            check_shape(&tensor.shape.typical()).map_err(at(&tensor.name))?;
        }
        let mut ready: Vec<bool> = self.tensors.iter().map(|t| t.role != Role::Computed).collect();
        for stage in &self.stages {
            let Some(output) = self.tensors.get(stage.output.0) else {
                return Err(at(&self.name)("a stage defines an undeclared tensor".into()));
            };
            if ready[stage.output.0] {
                return Err(at(&output.name)("a stage defines it, but it has a value".into()));
            }
            ready[stage.output.0] = true;
            self.check_stage(stage, &|id| ready[id.0]).map_err(at(&output.name))?;
        }
        if let Some(undefined) = ready.iter().position(|ready| !ready) {
            return Err(at(&self.tensors[undefined].name)("no stage defines it".into()));
        }
        self.check_outputs().map_err(at(&self.name))
    }

    fn check_outputs(&self) -> Check {
        require!(!self.outputs.is_empty(), "there is no output");
        let mut seen = HashSet::new();
        for id in &self.outputs {
            let tensor = self.tensors.get(id.0).ok_or("an output is undeclared")?;
            require!(tensor.role == Role::Computed, "the output `{}` is an argument", tensor.name);
            require!(seen.insert(id), "`{}` is an output twice", tensor.name);
        }
        Ok(())
    }

    /// Checks one stage, which may read the tensors that are `ready`.
    pub(crate) fn check_stage(&self, stage: &Stage, ready: &dyn Fn(TensorId) -> bool) -> Check {
        require!(stage.axes.len() <= MAX_AXES, "there are more than {MAX_AXES} indices");
        let mut names = HashSet::new();
        for axis in &stage.axes {
            let name = axis.name.as_str();
            check_name(name, &mut names)?;
            require!(!matches!(name, "inf" | "nan" | "true" | "false"), "`{name}` is a literal");
            let extent = axis.extent;
            require!((1..=MAX_COUNT).contains(&extent.typical()), "`{name}` has extent {extent}");
        }
        let output = self.tensor(stage.output);
        let rank = output.shape.len();
        let extents: Vec<Size> = stage.axes.iter().take(rank).map(|axis| axis.extent).collect();
        require!(extents == output.shape, "the axes {extents:?} are not {:?}", output.shape);

        let mut scopes = vec![VarScope::Inside; rank];
        scopes.resize(stage.axes.len(), VarScope::Before);
        let ranges = stage.ranges();
        let mut verifier =
            StageVerifier { func: self, stage, ready, ranges, scopes, nodes: 0, let_type: None };
        let dtype = verifier.expr(&stage.body, 0)?;
        let fits = stage.body.fits(output.dtype, &self.tensors);
        require!(fits, "it is declared {} but computes {dtype}", output.dtype);
        stage.find_order()?;
        match verifier.scopes.iter().position(|scope| *scope == VarScope::Before) {
            Some(unbound) => Err(format!("nothing binds `{}`", stage.axes[unbound].name)),
            None => Ok(()),
        }
    }
}

/// Where the verifier's traversal is, relative to the node that binds a variable.
#[derive(Clone, Copy, PartialEq)]
enum VarScope {
    Before,
    Inside,
    After,
}

struct StageVerifier<'a> {
    func: &'a Func,
    stage: &'a Stage,
    ready: &'a dyn Fn(TensorId) -> bool,
    ranges: Vec<Interval>,
    scopes: Vec<VarScope>,
    nodes: usize,
    /// The type of the innermost enclosing `Let`, unless a reduction lies in between.
    let_type: Option<DType>,
}

impl StageVerifier<'_> {
    fn count_node(&mut self, depth: usize) -> Check {
        self.nodes += 1;
        require!(depth < MAX_DEPTH, "the expression is nested more than {MAX_DEPTH} deep");
        require!(self.nodes <= MAX_NODES, "the expression has more than {MAX_NODES} operations");
        Ok(())
    }

    fn expr(&mut self, expr: &Expr, depth: usize) -> Check<DType> {
        self.count_node(depth)?;
        expr.indices().iter().try_for_each(|index| self.index(index, 0))?;
        let depth = depth + 1;
        match expr {
            Expr::Const(value) => Ok(value.dtype()),
            Expr::Index(_) => Ok(DType::I64),
            Expr::Read(read) => self.read(read),
            Expr::Table(entries, index) => {
                let inside = Interval::below(entries.len() as i64);
                let dtype = entries.first().map_or(DType::F32, |entry| entry.dtype());
                require!(entries.iter().all(|e| e.dtype() == dtype), "a table has several types");
                require!(inside.covers(index.bounds(&self.ranges)), "an index can leave its table");
                Ok(dtype)
            }
            Expr::Unary(op, operand) => {
                let dtype = self.expr(operand, depth)?;
                require!(op.accepts(dtype), "`{}` does not take {dtype}", op.symbol());
                Ok(dtype)
            }
            Expr::Binary(op, left, right) => {
                let (a, b) = (self.expr(left, depth)?, self.expr(right, depth)?);
                require!(a == b && op.accepts(a), "`{}` does not take {a} and {b}", op.symbol());
                Ok(if op.is_comparison() { DType::Bool } else { a })
            }
            Expr::Select(condition, yes, no) => {
                let condition = self.expr(condition, depth)?;
                let (a, b) = (self.expr(yes, depth)?, self.expr(no, depth)?);
                require!(condition == DType::Bool, "a condition is {condition}, not bool");
                require!(a == b, "`select` chooses between {a} and {b}");
                Ok(a)
            }
            Expr::Cast(dtype, operand) => self.expr(operand, depth).map(|_| dtype.wide()),
            Expr::Let(value, body) => {
                let inner = Some(self.expr(value, depth)?);
                self.with_let_type(inner, |verifier| verifier.expr(body, depth))
            }
            Expr::Bound(dtype) => {
                require!(self.let_type == Some(*dtype), "`it` is used outside a `let` of {dtype}");
                Ok(*dtype)
            }
            Expr::Reduce(op, vars, term) => {
                let dtype = self.with_vars(vars, |verifier| {
                    require!(verifier.iterations() <= MAX_COUNT, "there are more than 2^48 terms");
                    verifier.with_let_type(None, |verifier| verifier.expr(term, depth))
                })?;
                require!(dtype != DType::Bool, "`{}` does not take bool", op.symbol());
                Ok(dtype)
            }
            Expr::Lookup(var, position, body) => {
                let dtype = self.expr(position, depth)?;
                require!(matches!(dtype, DType::I32 | DType::I64), "a subscript is {dtype}");
                self.with_vars(&[*var], |verifier| verifier.expr(body, depth))
            }
        }
    }

    fn with_vars(
        &mut self,
        vars: &[Var],
        check: impl FnOnce(&mut Self) -> Check<DType>,
    ) -> Check<DType> {
        for &var in vars {
            let fresh = self.scope(var)? == VarScope::Before;
            require!(fresh, "`{}` is bound twice", self.stage.name_of(var));
            self.scopes[var.0] = VarScope::Inside;
        }
        let dtype = check(self)?;
        vars.iter().for_each(|var| self.scopes[var.0] = VarScope::After);
        Ok(dtype)
    }

    fn with_let_type(
        &mut self,
        let_type: Option<DType>,
        check: impl FnOnce(&mut Self) -> Check<DType>,
    ) -> Check<DType> {
        let outer = std::mem::replace(&mut self.let_type, let_type);
        check(self).inspect(|_| self.let_type = outer)
    }

    fn scope(&self, var: Var) -> Check<VarScope> {
        self.scopes.get(var.0).copied().ok_or_else(|| format!("variable {} has no axis", var.0))
    }

    /// The product of the extents of the variables in scope. Lookups' variables count too, since
    /// normalizing computes a reduction inside a lookup for every value of its variable.
    fn iterations(&self) -> i64 {
        let axes = self.stage.axes.iter().zip(&self.scopes);
        axes.filter(|(_, scope)| **scope == VarScope::Inside)
            .fold(1, |count, (axis, _)| count.saturating_mul(axis.extent.typical()))
    }

    fn index(&mut self, index: &Index, depth: usize) -> Check {
        index.terms().iter().try_for_each(|(atom, _)| self.atom(atom, depth))?;
        require!(magnitude(index, &self.ranges) <= MAX_COUNT, "an index can exceed 2^48");
        Ok(())
    }

    fn atom(&mut self, atom: &Atom, depth: usize) -> Check {
        self.count_node(depth)?;
        match atom {
            Atom::Var(var) => {
                let bound = self.scope(*var)? == VarScope::Inside;
                require!(bound, "`{}` is used outside its scope", self.stage.name_of(*var));
                Ok(())
            }
            Atom::Div(inner, divisor) | Atom::Mod(inner, divisor) => {
                require!((1..=MAX_COUNT).contains(divisor), "an index divides by {divisor}");
                self.index(inner, depth + 1)
            }
            Atom::OpenDiv(inner, _) | Atom::OpenMod(inner, _) => self.index(inner, depth + 1),
            Atom::Min(a, b) | Atom::Max(a, b) => {
                self.index(a, depth + 1)?;
                self.index(b, depth + 1)
            }
            Atom::Times(atom, _) => self.atom(atom, depth + 1),
            Atom::Size(_) => Ok(()),
        }
    }

    fn read(&self, read: &Read) -> Check<DType> {
        let tensor = self.func.tensors.get(read.tensor.0).ok_or("it reads an undeclared tensor")?;
        let (name, rank, dtype) = (&tensor.name, tensor.shape.len(), tensor.dtype.wide());
        require!((self.ready)(read.tensor), "`{name}` is read before it is defined");
        let given = read.subscripts.len();
        require!(given == rank, "`{name}` has {rank} axes but is read with {given} subscripts");
        require!(read.fill.is_none_or(|f| f.dtype() == dtype), "a fill of `{name}` is not {dtype}");
        let mut offset = 0i64;
        for (axis, (subscript, &extent)) in read.subscripts.iter().zip(&tensor.shape).enumerate() {
            if read.fill.is_none() && !subscript.is_below(extent, &self.ranges) {
                let [lo, hi] = subscript.span(&self.ranges);
                return Err(format!(
                    "axis {axis} of `{name}` has extent {extent} but is read from {lo} to {hi}"
                ));
            }
            offset = offset.saturating_mul(extent.typical());
            offset = offset.saturating_add(magnitude(subscript, &self.ranges));
        }
        require!(offset <= MAX_OFFSET, "a read strays too far outside `{name}`");
        Ok(dtype)
    }
}
