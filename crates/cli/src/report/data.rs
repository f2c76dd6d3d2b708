//! Collects the report's data: the model's times now, tuned and untuned, and its tuning records.

use std::collections::HashMap;
use std::time::Duration;

use tunesmith_compile::{
    Error, Model, Options, Origin, Purpose, Records, Result, runs_at_load, targets,
};
use tunesmith_engine::{Demand, NodeProfile, Roofline, Session, median, whole_model};
use tunesmith_ir::Shape;
use tunesmith_runtime::Pool;
use tunesmith_tuner::noise::before_and_after;

use super::history;
use super::history::TuningHistory;

/// The two plans are profiled in alternation, for this many turns of this many calls.
const TURNS: usize = 5;
const CALLS: usize = 5;

pub struct ReportData {
    pub machine: String,
    /// The sum of the kernels' seconds, untuned and then tuned.
    pub total: [f64; 2],
    /// The layers that run on every call.
    pub layers: Vec<LayerData>,
    pub tuning_seconds: f64,
    /// The machine's peak operations a second.
    pub peak: f64,
    /// Bytes a second from the L2 cache, and from memory.
    pub bandwidths: [f64; 2],
}

/// One task of the model. Its figures are for one of the nodes that share it.
pub struct LayerData {
    pub name: String,
    pub shape: Vec<i64>,
    pub count: usize,
    pub origin: Origin,
    pub flops: f64,
    pub bytes: usize,
    /// Untuned, and then tuned.
    pub seconds: [f64; 2],
    pub schedule: String,
    pub history: TuningHistory,
}

impl ReportData {
    pub fn measure(model: Model, options: &Options) -> Result<Self> {
        let compiled = whole_model::compile(model.clone(), options, Purpose::Run)?;
        let (histories, tuning_seconds) = history::read(&compiled, &Records::open(options)?)?;
        let profiles = profile(model, options)?;
        let totals = profiles.each_ref().map(|turns| {
            let total = |turn: &Vec<NodeProfile>| turn.iter().map(NodeProfile::time).sum();
            Vec::from_iter(turns.iter().map(total).map(|time: Duration| time.as_secs_f64()))
        });

        let graph = &compiled.graph;
        let running = (0..graph.nodes.len())
            .filter(|&at| !runs_at_load(&graph.nodes[at], &compiled.constant));
        let (mut layer_by_node, mut firsts) = (HashMap::new(), vec![None; compiled.layers.len()]);
        for (at, demand) in running.zip(Demand::of_nodes(graph, &compiled)) {
            let (node, layer) = (&graph.nodes[at], compiled.layer_of[at]);
            layer_by_node.insert((&node.name, graph.value(node.outputs[0]).shape.typical()), layer);
            firsts[layer].get_or_insert((at, demand));
        }
        let layers = compiled.layers.iter().zip(histories).enumerate().filter_map(
            |(position, (layer, history))| {
                let (first, demand) = firsts[position]?;
                let in_turn = |turn: &Vec<NodeProfile>| {
                    let nodes = turn.iter().filter(|node| {
                        layer_by_node.get(&(&node.name, node.shape.clone())) == Some(&position)
                    });
                    median(nodes.map(|node| node.time().as_secs_f64())).unwrap_or(0.0)
                };
                let seconds = profiles.each_ref().map(|turns| turns.iter().map(in_turn).collect());
                Some(LayerData {
                    name: graph.nodes[first].name.clone(),
                    shape: graph.value(graph.nodes[first].outputs[0]).shape.typical(),
                    count: layer.count,
                    origin: layer.origin,
                    flops: layer.task.func.flops(),
                    bytes: demand.bytes(),
                    seconds: compare(&seconds, is_changed(layer.origin)),
                    schedule: compiled.task_names[first]
                        .user_schedule(&layer.program.schedule)
                        .to_string(),
                    history,
                })
            },
        );

        let target = compiled.target;
        let pool = Pool::new(target.threads).map_err(Error::failed)?;
        let mut roofline = Roofline::measure(target, &pool)?;
        let cached_bytes = target.caches.l2 as usize / 2 * target.threads;
        Ok(Self {
            machine: format!(
                "{}, {}, threads: {}",
                targets::host(options, Purpose::Run)?.name,
                target.isa,
                target.threads
            ),
            total: compare(&totals, compiled.layers.iter().any(|layer| is_changed(layer.origin))),
            layers: layers.collect(),
            tuning_seconds,
            peak: roofline.peak,
            bandwidths: [roofline.bandwidth(cached_bytes)?, roofline.bandwidth(usize::MAX)?],
        })
    }
}

/// Whether a layer's schedule may differ from the one that it has without records.
fn is_changed(origin: Origin) -> bool {
    !matches!(origin, Origin::Default | Origin::Shipped)
}

/// The seconds untuned and then tuned, from each one's seconds in each turn. If nothing has changed
/// between the two, they get one time, since two would differ only by noise.
fn compare([untuned, tuned]: &[Vec<f64>; 2], has_changed: bool) -> [f64; 2] {
    before_and_after([if has_changed { untuned } else { tuned }, tuned])
}

/// Each turn's profile, untuned and then tuned.
fn profile(model: Model, options: &Options) -> Result<[Vec<Vec<NodeProfile>>; 2]> {
    let mut untuned = options.without_records();
    untuned.schedules = None;
    let sessions = [Session::new(model.clone(), &untuned)?, Session::new(model, options)?];
    let (inputs, mut profiles) = (sessions[0].inputs_of(options)?, [Vec::new(), Vec::new()]);
    sessions[0].require_end(&inputs, options)?;
    for _ in 0..TURNS {
        for (session, turns) in sessions.iter().zip(&mut profiles) {
            turns.push(session.profile(&inputs, Some(CALLS))?);
        }
    }
    Ok(profiles)
}
