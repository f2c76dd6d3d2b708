//! Makes stages of expressions that were cut out of other stages.

use crate::{Axis, DType, Expr, Func, Index, Scalar, Stage, TensorDecl, TensorId, Var};

/// An expression over some axes. Those of the tensor that it defines come first. Of the others,
/// some may be unused, and some bound in several places.
#[derive(Clone)]
pub struct StageParts {
    pub axes: Vec<Axis>,
    pub body: Expr,
}

pub fn axes_of(tensor: &TensorDecl) -> Vec<Axis> {
    tensor.shape.iter().enumerate().map(|(at, &size)| Axis::new(format!("i{at}"), size)).collect()
}

/// Appends a stage that adds up the terms, of which there must be one or more.
pub fn define(func: &mut Func, name: &str, rank: usize, terms: Vec<StageParts>) -> TensorId {
    let (axes, body) = sum_of(func, rank, terms);
    func.define(name, rank, axes, body)
}

pub fn sum_of(func: &Func, rank: usize, terms: Vec<StageParts>) -> (Vec<Axis>, Expr) {
    let mut stage = Stage { output: TensorId(0), axes: Vec::new(), body: Expr::float(0.0) };
    terms[0].axes[..rank].iter().for_each(|axis| _ = stage.add_axis(&axis.name, axis.extent));
    let bodies = terms.into_iter().map(|StageParts { axes, mut body }| {
        rebind(&mut body, &axes, &mut Vec::from_iter((0..axes.len()).map(Var)), &mut stage, func);
        body
    });
    let body = bodies.reduce(|sum, next| sum + next).expect("there is a term");
    (stage.axes, body)
}

/// Gives each binder a new axis of `stage`, and a fill to each read that can now leave its tensor.
/// `vars` has the new variable for each of `axes` that is in scope.
fn rebind(expr: &mut Expr, axes: &[Axis], vars: &mut Vec<Var>, stage: &mut Stage, func: &Func) {
    let bind = |var: &mut Var, vars: &mut Vec<Var>, stage: &mut Stage| {
        vars[var.0] = stage.add_axis(&axes[var.0].name, axes[var.0].extent);
        *var = vars[var.0];
    };
    match expr {
        Expr::Reduce(_, bound, term) => {
            bound.iter_mut().for_each(|var| bind(var, vars, stage));
            rebind(term, axes, vars, stage, func);
        }
        Expr::Lookup(var, position, body) => {
            rebind(position, axes, vars, stage, func);
            let (old, outer) = (var.0, vars[var.0]);
            bind(var, vars, stage);
            rebind(body, axes, vars, stage, func);
            vars[old] = outer;
        }
        Expr::Read(_) | Expr::Index(_) => {
            let ranges = stage.ranges();
            expr.map_indices(&|index| index.substitute(&|var| vars[var.0].into(), &ranges));
            match expr {
                Expr::Read(read) => {
                    let TensorDecl { shape, dtype, .. } = func.tensor(read.tensor);
                    let mut axes = read.subscripts.iter().zip(shape);
                    let is_inside = axes.all(|(at, &size)| at.is_below(size, &ranges));
                    let fill = read.fill.unwrap_or(Scalar::from_int(dtype.wide(), 0));
                    read.fill = (!is_inside).then_some(fill);
                }
                // Printed bare, a dimension would take the type of a cast around it, and divide as one.
                Expr::Index(index) if index.as_size().is_some_and(|size| size.is_open()) => {
                    *expr = Expr::Cast(DType::I64, expr.clone().into());
                }
                _ => {}
            }
        }
        _ => expr.children_mut().for_each(|child| rebind(child, axes, vars, stage, func)),
    }
}

/// Appends stages that compute `stage`, in each of which a reduction is the whole body.
pub fn push_hoisted(func: &mut Func, Stage { output, axes, body }: &Stage) {
    let (declared, mut body) = (func.tensor(*output).clone(), body.clone());
    let mut hoist = |node: &mut Expr| {
        if let Expr::Reduce(..) = node {
            *node = hoisted(func, &format!("{}_part", declared.name), axes, node);
        }
    };
    match &mut body {
        Expr::Reduce(_, _, term) => term.rewrite(&mut hoist),
        _ => body.rewrite(&mut hoist),
    }
    let parts = StageParts { axes: axes.clone(), body };
    let (axes, body) = sum_of(func, declared.shape.len(), vec![parts]);
    func.stages.push(Stage { output: *output, axes, body });
}

/// Defines a tensor over the indices that a reduction leaves free, and returns a read of it.
fn hoisted(func: &mut Func, name: &str, axes: &[Axis], reduction: &Expr) -> Expr {
    let free = reduction.free_vars(axes.len());
    let mut stage = Stage { output: TensorId(0), axes: Vec::new(), body: reduction.clone() };
    let (mut vars, mut body) = (vec![Var(0); axes.len()], reduction.clone());
    free.iter().for_each(|var| vars[var.0] = stage.add_axis(&axes[var.0].name, axes[var.0].extent));
    rebind(&mut body, axes, &mut vars, &mut stage, func);
    let tensor = func.define(name, free.len(), stage.axes, body);
    Expr::read(tensor, free.into_iter().map(Index::from).collect())
}
