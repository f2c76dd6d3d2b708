//! All of a model's tasks in one graph, for tuning it or showing it.
//!
//! A model with a host routine, or with shapes that depend on data, has several plans. They can only
//! be found by running it, which is why this is the engine's job and not the compiler's.

use tunesmith_compile::{
    CompileContext, Compiled, Error, FusedModel, Model, Options, Purpose, Result, targets,
};
use tunesmith_ir::Graph;
use tunesmith_runtime::Host;

use crate::loop_limit::LoopLimit;
use crate::session::Session;

/// Compiles every task of the model, for this machine.
pub fn compile(model: Model, options: &Options, purpose: Purpose) -> Result<Compiled> {
    let host = targets::host(options, purpose)?;
    fuse(model, options, &host, purpose, LoopLimit::for_tracing())?.compile(options)
}

/// Imports the model and runs the graph passes. `limit` bounds the run that finds its plans.
pub fn fuse(
    model: Model,
    options: &Options,
    host: &Host,
    purpose: Purpose,
    mut limit: LoopLimit,
) -> Result<FusedModel> {
    let context = CompileContext::new(&model, options, host, purpose)?;
    let model = model.with_fed_initializers(options);
    if let Some(graph) = model.import_if_one_plan(options)? {
        // The graph's passes free the weights that they fold, unless the model still holds them.
        drop(model);
        return FusedModel::new(graph, &context, options);
    }
    let fused = FusedModel::new(trace(model, options, &mut limit)?, &context, options)?;
    Ok(FusedModel { is_whole: false, cut_short: limit.notice(options), ..fused })
}

/// Runs the model once, on the given inputs or on random ones, and puts the graphs of the plans
/// that ran side by side.
fn trace(model: Model, options: &Options, limit: &mut LoopLimit) -> Result<Graph> {
    // This run is on the CPU, and the user's schedules and layouts are for the joined graph.
    let mut native = options.clone();
    (native.target, native.device, native.schedules, native.layouts) = Default::default();
    let session = Session::new(model, &native)?;
    if !options.inputs.is_empty() {
        return session.graph(&options.inputs, limit);
    }
    let graph = session.graph(&session.random_inputs(options.seed)?, limit);
    graph.map_err(|error| match error.is_refusal() {
        true => Error::refused(format!(
            "{error} (the model was run on random inputs to find its plans; `--inputs` gives others)"
        )),
        false => error,
    })
}
