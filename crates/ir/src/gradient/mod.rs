//! Turns a function into that of its vector-Jacobian product, by reverse accumulation.
//!
//! Each reduction first gets a stage of its own. The stages are then visited last to first. Each
//! read of a tensor adds a term to that tensor's adjoint: the chain rule gives its value, and
//! `transpose` turns the read's subscripts inside out. A recurrence's adjoint is a recurrence that
//! runs the other way.

mod chain_rule;
mod stages;
mod transpose;

use std::collections::{BTreeMap, BTreeSet};

use chain_rule::{Flow, flows};
use stages::{StageParts, push_hoisted};

use crate::{BinaryOp, Expr, Func, ReduceOp, Role, Stage, TensorId, UnaryOp, Var};

/// The function that takes `func`'s arguments and `dY` for each float output `Y`, and gives `dX`
/// for each `X` in `wrt`. It is meant to be printed: tensors that it does not need stay declared.
pub fn gradient(func: &Func, wrt: &[&str]) -> Result<Func, String> {
    let wanted = wanted(func, wrt)?;
    let (original, mut func) = (&func.stages, Func { stages: Vec::new(), ..func.clone() });
    for stage in original {
        match stage.is_recurrent() {
            true => func.stages.push(stage.clone()),
            false => push_hoisted(&mut func, stage),
        }
    }
    let is_float = |id: &TensorId| func.tensor(*id).dtype.wide().is_float();
    let outputs = Vec::from_iter(func.outputs.iter().copied().filter(is_float));
    let [seed_names, result_names] = [&outputs, &wanted]
        .map(|ids| Vec::from_iter(ids.iter().map(|&id| format!("d{}", func.tensor(id).name))));
    free_names(&mut func, &[&seed_names[..], &result_names].concat())?;

    let forward = func.stages.clone();
    let mut adjoints = Adjoints { active: wanted.iter().copied().collect(), ..Adjoints::default() };
    for (&output, name) in outputs.iter().zip(&seed_names) {
        let (dtype, shape) = (func.tensor(output).dtype.wide(), func.tensor(output).shape.clone());
        adjoints.seeds.insert(output, func.declare(name, dtype, &shape, Role::Input));
    }
    adjoints.accumulate(&mut func, &forward)?;
    let results = wanted.iter().zip(&result_names).map(|(&id, name)| {
        let (mut own, declared) = (adjoints.terms.remove(&id).unwrap_or_default(), func.tensor(id));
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

#[derive(Default)]
struct Adjoints {
    /// The float tensors that depend on what is differentiated by.
    active: BTreeSet<TensorId>,
    /// The tensors that hold what reaches some tensors from outside.
    seeds: BTreeMap<TensorId, TensorId>,
    /// For each tensor, the other terms of its adjoint that have been found.
    terms: BTreeMap<TensorId, Vec<StageParts>>,
}

impl Adjoints {
    /// Carries adjoints back through these stages. Returns the tensors that it defines for them.
    fn accumulate(&mut self, func: &mut Func, stages: &[Stage]) -> Result<Vec<TensorId>, String> {
        for Stage { output, body, .. } in stages {
            let is_float = func.tensor(*output).dtype.wide().is_float();
            if is_float && body.reads().iter().any(|read| self.active.contains(&read.tensor)) {
                self.active.insert(*output);
            }
        }
        let mut defined = Vec::new();
        for stage in stages.iter().rev() {
            let (output, seed) = (stage.output, self.seeds.get(&stage.output).copied());
            let mut own = self.terms.remove(&output).unwrap_or_default();
            if !self.active.contains(&output) || (seed.is_none() && own.is_empty()) {
                continue;
            }
            let (rank, is_only_seed) = (func.tensor(output).shape.len(), own.is_empty());
            let axes = stage.axes[..rank].to_vec();
            own.extend(seed.map(|seed| StageParts { axes, body: element(seed, rank) }));
            let name = format!("d{}_total", func.tensor(output).name);
            let name = if seed.is_some() { &name } else { name.trim_end_matches("_total") };
            if stage.is_recurrent() {
                self.through_recurrence(func, stage, name, own)?;
                continue;
            }
            let adjoint = seed.filter(|_| is_only_seed).unwrap_or_else(|| {
                defined.push(stages::define(func, name, rank, own));
                defined[defined.len() - 1]
            });
            self.through_stage(func, stage, adjoint, &mut defined);
        }
        Ok(defined)
    }

    /// Adds a term to the adjoint of each active tensor that the stage reads.
    fn through_stage(
        &mut self,
        func: &mut Func,
        stage: &Stage,
        adjoint: TensorId,
        defined: &mut Vec<TensorId>,
    ) {
        let (name, rank) =
            (func.tensor(stage.output).name.clone(), func.tensor(adjoint).shape.len());
        let (term, flow) = through_reduction(func, stage, element(adjoint, rank));
        let is_shared = |node: &Expr, flow: &Flow| is_worth_sharing(node, flow, stage, rank);
        for (node, flow) in flows(term, flow, &self.active, &func.tensors, &is_shared) {
            if let Expr::Read(read) = node {
                let term = transpose::term(func, stage, read, flow);
                self.terms.entry(read.tensor).or_default().push(term);
                continue;
            }
            // The node acts as a stage of its own, though only its adjoint is ever computed.
            let free = node.free_vars(stage.axes.len());
            let (part, read) = func.tabulate(&format!("{name}_part"), &free, &stage.axes, node);
            let term = transpose::term(func, stage, read.reads()[0], flow);
            let name = format!("d{}", func.tensor(part.output).name);
            defined.push(stages::define(func, &name, free.len(), vec![term]));
            self.through_stage(func, &part, defined[defined.len() - 1], defined);
        }
    }

    /// Defines a recurrence's adjoint, given the terms that its readers have added.
    ///
    /// Once the tensor is complete, its steps can all be repeated at once, as ordinary stages. What
    /// flows back through those to the tensor is the part of the adjoint that reads itself.
    fn through_recurrence(
        &mut self,
        func: &mut Func,
        stage: &Stage,
        name: &str,
        mut terms: Vec<StageParts>,
    ) -> Result<(), String> {
        let (declared, first) = (func.tensor(stage.output).clone(), func.stages.len());
        let [adjoint, again] = [name, &format!("{}_step", declared.name)]
            .map(|name| func.declare(name, declared.dtype, &declared.shape, Role::Computed));
        push_hoisted(func, &Stage { output: again, ..stage.clone() });
        self.seeds.insert(again, adjoint);
        let repeated = func.stages[first..].to_vec();
        let parts = self.accumulate(func, &repeated)?;
        terms.extend(self.terms.remove(&stage.output).unwrap_or_default());
        let (axes, body) = stages::sum_of(func, declared.shape.len(), terms);

        // The adjoints of the step's parts need this one whole, so it has its own copies of them.
        let mut own = Stage { output: adjoint, axes, body };
        for part in parts.iter().rev().filter_map(|&id| func.stage_of(id)) {
            // Past the last step a lookup may get any position, which must not fail the run.
            let Stage { output, axes, mut body } = func.stages[part].clone();
            body.rewrite(&mut |node| {
                if let Expr::Lookup(var, position, _) = node {
                    **position = position.clone().clamped(axes[var.0].extent, &func.tensors);
                }
            });
            let part = Stage { output, axes, body };
            own = func.substituted_anywhere(&part, &own).map_err(|error| error.to_string())?;
        }
        let (mut later, mut earlier) = (func.stages.split_off(first), Vec::new());
        earlier.extend(later.extract_if(.., |stage| !parts.contains(&stage.output)));
        func.stages.extend(earlier.into_iter().chain([own]).chain(later));
        Ok(())
    }
}

/// Whether a node's adjoint should be computed once for both of its operands: if it is costly, or a
/// sum over axes that the node lacks. It must be no larger than the stage's output.
fn is_worth_sharing(node: &Expr, flow: &Flow, stage: &Stage, rank: usize) -> bool {
    use UnaryOp::*;
    let free = node.free_vars(stage.axes.len());
    let is_costly = |it: &Expr| matches!(it, Expr::Unary(op, _) if !matches!(op, Neg | Abs | Not));
    flow.conditions.is_empty()
        && flow.lookups.is_empty()
        && free.iter().all(|var| var.0 < rank)
        && (free.len() < rank || flow.value.any(&is_costly))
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
