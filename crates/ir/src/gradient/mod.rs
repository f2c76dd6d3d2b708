//! Turns a function into that of its vector-Jacobian product, by reverse accumulation.
//!
//! Each reduction first gets a stage of its own. The stages are then visited last to first. Each
//! read of a tensor adds a term to that tensor's adjoint: the chain rule gives its value, and
//! `transpose` turns the read's subscripts inside out.

mod chain_rule;
mod stages;
mod transpose;

use std::collections::BTreeSet;

use chain_rule::{Flow, flows};
use stages::{StageParts, hoist_reductions};

use crate::{BinaryOp, Expr, Func, ReduceOp, Role, Stage, TensorId, Var};

/// The function that takes `func`'s arguments and `dY` for each float output `Y`, and gives `dX`
/// for each `X` in `wrt`. It is meant to be printed: tensors that it does not need stay declared.
pub fn gradient(func: &Func, wrt: &[&str]) -> Result<Func, String> {
    let wanted = wanted(func, wrt)?;
    let mut func = hoist_reductions(func);
    let is_float = |id: &TensorId| func.tensor(*id).dtype.wide().is_float();
    let outputs = Vec::from_iter(func.outputs.iter().copied().filter(is_float));
    let mut is_active = vec![false; func.tensors.len()];
    wanted.iter().for_each(|id| is_active[id.0] = true);
    for Stage { output, body, .. } in &func.stages {
        is_active[output.0] =
            is_float(output) && body.reads().iter().any(|it| is_active[it.tensor.0]);
    }
    let [seed_names, result_names] = [&outputs, &wanted]
        .map(|ids| Vec::from_iter(ids.iter().map(|&id| format!("d{}", func.tensor(id).name))));
    free_names(&mut func, &[&seed_names[..], &result_names].concat())?;

    // For each tensor, the terms of its adjoint that have been found.
    let mut terms: Vec<Vec<StageParts>> = vec![Vec::new(); func.tensors.len()];
    let mut seeds = vec![None; func.tensors.len()];
    for (&output, name) in outputs.iter().zip(&seed_names) {
        let (dtype, shape) = (func.tensor(output).dtype.wide(), func.tensor(output).shape.clone());
        seeds[output.0] = Some(func.declare(name, dtype, &shape, Role::Input));
    }
    for stage in func.stages.clone().iter().rev().filter(|stage| is_active[stage.output.0]) {
        let (output, mut own) = (stage.output, std::mem::take(&mut terms[stage.output.0]));
        let rank = func.tensor(output).shape.len();
        let adjoint = match (seeds[output.0], own.is_empty()) {
            (None, true) => continue,
            (Some(seed), true) => seed,
            (seed, false) => {
                let axes = stage.axes[..rank].to_vec();
                own.extend(seed.map(|seed| StageParts { axes, body: element(seed, rank) }));
                let name = format!("d{}_total", func.tensor(output).name);
                let name = if seed.is_some() { &name } else { name.trim_end_matches("_total") };
                stages::define(&mut func, name, rank, own)
            }
        };
        let (term, flow) = through_reduction(&mut func, stage, element(adjoint, rank));
        for (read, flow) in flows(term, flow, &is_active, &func.tensors) {
            terms[read.tensor.0].push(transpose::term(&func, stage, read, flow));
        }
    }
    let results = wanted.iter().zip(&result_names).map(|(&id, name)| {
        let (mut own, declared) = (std::mem::take(&mut terms[id.0]), func.tensor(id));
        let (axes, body) = (stages::axes_of(declared), Expr::number(declared.dtype.wide(), 0.0));
        own.extend(own.is_empty().then_some(StageParts { axes, body }));
        let rank = declared.shape.len();
        stages::define(&mut func, name, rank, own)
    });
    func.outputs = results.collect();
    func.name += "_grad";
    drop_unused_stages(&mut func);
    Ok(func)
}

fn wanted(func: &Func, wrt: &[&str]) -> Result<Vec<TensorId>, String> {
    let is_float = |id: &TensorId| func.tensor(*id).dtype.wide().is_float();
    let floats = Vec::from_iter(func.arguments().filter(is_float));
    let names = Vec::from_iter(floats.iter().map(|&id| func.tensor(id).name.as_str()));
    if wrt.is_empty() || BTreeSet::from_iter(wrt).len() < wrt.len() {
        return Err("name each argument to differentiate by once, and at least one".into());
    }
    let find = |name: &&str| {
        let position = names.iter().position(|other| other == name);
        position.map(|at| floats[at]).ok_or_else(|| {
            format!("`{name}` is not one of the float arguments, which are: {}", names.join(", "))
        })
    };
    wrt.iter().map(find).collect()
}

/// Renames the intermediate tensors that have one of these names.
fn free_names(func: &mut Func, names: &[String]) -> Result<(), String> {
    for name in names {
        let Some(id) = func.find(name) else { continue };
        if func.tensor(id).role != Role::Computed || func.outputs.contains(&id) {
            return Err(format!("the gradient needs the name `{name}`, so rename that tensor"));
        }
        let mut others = (1..).map(|count| format!("{name}{}", "_".repeat(count)));
        let is_free = |other: &String| func.find(other).is_none() && !names.contains(other);
        func.tensors[id.0].name = others.find(is_free).expect("the names are endless");
    }
    Ok(())
}

/// The element of a tensor at a stage's first `rank` axes.
fn element(tensor: TensorId, rank: usize) -> Expr {
    Expr::read(tensor, (0..rank).map(|axis| Var(axis).into()).collect())
}

/// A stage's term, and what flows into it from the adjoint of the stage's output. Equal extremes
/// share the adjoint evenly.
fn through_reduction<'a>(func: &mut Func, stage: &'a Stage, adjoint: Expr) -> (&'a Expr, Flow) {
    let Expr::Reduce(op, vars, term) = &stage.body else {
        return (&stage.body, Flow::new(adjoint));
    };
    let (output, dtype) = (func.tensor(stage.output).clone(), term.dtype(&func.tensors));
    let (rank, number) = (output.shape.len(), |value| Expr::number(dtype, value));
    let equal = |a: &Expr, b: Expr| Expr::binary(BinaryOp::Eq, a.clone(), b);
    let choose =
        |test: &Expr, a: Expr, b: Expr| Expr::Select(test.clone().into(), a.into(), b.into());
    let mut reduce = |part: &str, op: ReduceOp, term: Expr| {
        let (axes, body) = (stage.axes.clone(), Expr::Reduce(op, vars.clone(), term.into()));
        let name = format!("{}_{part}", output.name);
        element(stages::define(func, &name, rank, vec![StageParts { axes, body }]), rank)
    };
    let flow = match op {
        ReduceOp::Sum => Flow::new(adjoint),
        ReduceOp::Max | ReduceOp::Min => {
            let is_extreme = equal(term, element(stage.output, rank));
            let ties = reduce("ties", ReduceOp::Sum, choose(&is_extreme, number(1.0), number(0.0)));
            Flow::new(adjoint / ties).only_if(is_extreme)
        }
        // A term's derivative is the product of the others, which dividing cannot give beside a zero.
        ReduceOp::Prod => {
            let is_zero = equal(term, number(0.0));
            let own = choose(&is_zero, number(1.0), number(0.0));
            let factor = choose(&is_zero, number(1.0), Expr::clone(term));
            let zeros = reduce("zeros", ReduceOp::Sum, own.clone());
            let rest = reduce("rest", ReduceOp::Prod, factor.clone());
            Flow::new(adjoint * rest / factor).only_if(equal(&zeros, own))
        }
    };
    (term, flow)
}

fn drop_unused_stages(func: &mut Func) {
    let mut used = BTreeSet::from_iter(func.outputs.iter().copied());
    for stage in func.stages.iter().rev() {
        if used.contains(&stage.output) {
            used.extend(stage.body.reads().iter().map(|read| read.tensor));
        }
    }
    func.stages.retain(|stage| used.contains(&stage.output));
}
