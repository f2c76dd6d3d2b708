//! A model with its dimensions left open, as a session compiles it, and that model's tasks.

use tunesmith_compile::samples::{Sample, with_typical};
use tunesmith_compile::{
    Compiled, Dim, Dimensions, ImportedModel, Model, Options, TensorInfo, WeightTraffic,
    runs_at_load,
};
use tunesmith_ir::Task;
use tunesmith_store::Key;

use crate::protocol::OpenProgram;

/// Imports the model with the `varying` dimensions open, and those that only sample inputs fix.
/// Returns `None` if that is not one graph with open sizes.
///
/// A dimension of size 1 is opened too if it can be, since most sessions leave it open. If 1 is also
/// its typical size, as for a batch, the tasks have the same keys in a session that fixes it.
pub fn import(model: &Model, options: &Options, varying: &[&String]) -> Option<ImportedModel> {
    let (model, mut options) = (model.clone().with_fed_initializers(options), options.clone());
    for input in model.inputs(&options).ok()? {
        options.inputs.remove(&input.name);
    }
    options.dims.retain(|name, _| !varying.contains(&name));
    let mut declared = options.clone();
    declared.inputs.clear();
    let is_fixed = |dims: Vec<Dim>| dims.iter().all(|dim| matches!(dim, Dim::Fixed(_)));
    let inputs = model.inputs(&declared).ok()?;
    if !inputs.iter().all(|input| input.is_tensor())
        || inputs.iter().all(|input| TensorInfo::declared(input).shape.is_some_and(is_fixed))
    {
        return None;
    }
    let mut wider = options.clone();
    wider.dims.retain(|_, size| *size != 1);
    let attempts = (wider.dims != options.dims).then_some(wider).into_iter().chain([options]);
    let mut imported = attempts.filter_map(|options| model.clone().import_whole(&options).ok());
    imported.find(|imported| imported.graph.is_open())
}

/// The size that the options give each of the dimensions, if they give all.
pub fn sizes(model: &Model, dimensions: &Dimensions, options: &Options) -> Option<Vec<i64>> {
    let inputs = model.clone().with_fed_initializers(options).inputs(options).ok()?;
    let sizes = dimensions.list.iter().map(|dimension| {
        let input = inputs.iter().find(|input| input.name == dimension.input)?;
        match TensorInfo::declared(input).shape?.get(dimension.axis)? {
            Dim::Fixed(size) => Some(*size),
            _ => None,
        }
    });
    sizes.collect()
}

/// Whether the open graph serves these sizes of the dimensions.
pub fn admits(dimensions: &Dimensions, sizes: &[i64]) -> bool {
    let mut ranges = dimensions.list.iter().map(|it| it.symbol.least..=it.symbol.most).zip(sizes);
    ranges.all(|(range, size)| range.contains(size))
        && dimensions.guards.iter().all(|guard| guard.holds(sizes))
}

/// The values of the graph's symbols at these sizes of the dimensions.
pub fn symbols(dimensions: &Dimensions, sizes: &[i64]) -> Vec<i64> {
    dimensions.symbols.iter().map(|symbol| symbol.eval(sizes).unwrap_or(0)).collect()
}

/// A distinct task that runs on every call.
pub struct ModelTask {
    pub name: String,
    pub task: Task,
    pub count: usize,
    /// Whether its weights leave the caches between two runs.
    pub cold: bool,
    /// The key of its thresholds, or `None` if its sizes are fixed.
    pub thresholds: Option<Key>,
    /// Its untuned programs, if its sizes are open.
    pub ladder: Vec<(OpenProgram, Sample)>,
}

impl ModelTask {
    /// The tasks of a model that was compiled without records.
    pub fn all(compiled: &Compiled) -> Vec<Self> {
        let Compiled { graph, layers, layer_of, choices, target, .. } = compiled;
        let traffic = WeightTraffic::new(graph, compiled);
        let positions = Vec::from_iter(0..graph.nodes.len());
        let running = positions
            .chunk_by(|_, &next| choices[next].is_alternative)
            .filter(|copies| !runs_at_load(&graph.nodes[copies[0]], &compiled.constant));
        let (mut seen, mut tasks) = (Vec::new(), Vec::new());
        for copies in running {
            let (first, layer) = (layer_of[copies[0]], &layers[layer_of[copies[0]]]);
            if seen.contains(&first) {
                continue;
            }
            seen.push(first);
            let ladder = copies.iter().filter_map(|&node| {
                let rung = &layers[layer_of[node]];
                let (task, schedule) = (rung.open.clone()?.task, rung.program.schedule.to_string());
                Some((OpenProgram { task, schedule }, choices[node].sample.clone()))
            });
            tasks.push(Self {
                name: layer.name.clone(),
                task: layer.open.as_ref().map_or(&layer.task, |open| &open.task).clone(),
                count: layer.count,
                cold: target.cold && !target.caches.keep_weights(traffic.between_uses[first]),
                thresholds: layer.open.as_ref().map(|open| open.thresholds.clone()),
                ladder: ladder.collect(),
            });
        }
        tasks
    }

    /// Its name in reports, after which comes the label of a size.
    pub fn name_at(&self, label: &str) -> String {
        if label.is_empty() { self.name.clone() } else { format!("{} {label}", self.name) }
    }

    /// The task with these values as its symbols' typical ones.
    pub fn at(&self, symbols: &[i64]) -> Task {
        with_typical(&self.task, &symbols.iter().copied().enumerate().collect())
    }

    /// The position in the ladder of the program that an untuned session runs.
    pub fn untuned_at(&self, symbols: &[i64]) -> usize {
        let distance =
            |&at: &usize| self.ladder[at].1.distance(|size| size.eval(symbols).unwrap_or(0));
        (0..self.ladder.len()).min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(0)
    }
}
