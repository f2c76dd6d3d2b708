//! Finds the readers of a recurrence that spare it from keeping all of its steps: those that need
//! only the last step, and its *followers*, which reduce each step as soon as it is made.

use std::collections::{HashMap, VecDeque};

use tunesmith_ir::{
    CarriedAxis, Expr, Graph, Index, Interval, Node, Read, Size, Stage, TensorDecl, TensorId, Var,
};

use super::{Splitter, is_ordered_stage};
use crate::expr::points;

/// A reader follows the steps only if it is at least this many times smaller than what it reads.
const LEAST_SHRINKING: i64 = 4;
/// One that uses each element more often is a matrix product, which is faster over all steps at once.
const MOST_USES: i64 = 16;

/// Moves each node that copies or reduces a recurrence into that recurrence's node, if its other
/// inputs are ready there. A model's layer then shows what it needs to keep, as a formula does.
pub(super) fn gather(graph: &mut Graph) {
    let (mut is_read, mut hosts) = (graph.output_flags(), HashMap::new());
    let mut positions = HashMap::new();
    for node in std::mem::take(&mut graph.nodes) {
        let only = if let [only] = &node.func.stages[..] { Some(only) } else { None };
        let may_move = only.is_some_and(|only| {
            let is_wanted = matches!(only.body, Expr::Read(_)) || only.body.reduction().is_some();
            is_wanted && !only.is_recurrent()
        });
        let is_ready = |&host: &usize| {
            node.inputs.iter().all(|input| positions.get(input).is_some_and(|&at| at <= host))
        };
        let host = node.inputs.iter().find_map(|input| hosts.get(input).copied());
        let host = host.filter(|_| may_move).filter(is_ready);
        let from_outside =
            node.inputs.iter().filter(|&id| host.is_none() || hosts.get(id) != host.as_ref());
        from_outside.for_each(|input| is_read[input.0] = true);
        if let Some(host) = host {
            absorb(&mut graph.nodes[host], node);
            continue;
        }
        positions.extend(node.outputs.iter().map(|&output| (output, graph.nodes.len())));
        if only.is_some_and(Stage::is_recurrent) {
            hosts.insert(node.outputs[0], graph.nodes.len());
        }
        graph.nodes.push(node);
    }
    for (_, host) in hosts.into_iter().filter(|(whole, _)| !is_read[whole.0]) {
        graph.nodes[host].outputs.remove(0);
        graph.nodes[host].func.outputs.remove(0);
    }
}

fn absorb(host: &mut Node, mut reader: Node) {
    let mut stage = reader.func.stages.remove(0);
    let values: HashMap<_, _> = reader.func.arguments().zip(reader.inputs).collect();
    let mut adopt = |(at, TensorDecl { name, dtype, shape, role }): (usize, &TensorDecl)| {
        match values.get(&TensorId(at)) {
            Some(value) if *value == host.outputs[0] => return host.func.outputs[0],
            value => host.inputs.extend(value),
        }
        host.func.declare(name, *dtype, shape, *role)
    };
    let ids = Vec::from_iter(reader.func.tensors.iter().enumerate().map(&mut adopt));
    stage.renumber(|id| ids[id.0]);
    host.func.outputs.push(stage.output);
    host.func.stages.push(stage);
    host.outputs.extend(reader.outputs);
}

/// Whether a read, whose variables have these ranges, is of the last of so many steps.
pub(super) fn is_of_last_step(
    read: &Read,
    ranges: &[Interval],
    time: CarriedAxis,
    trips: Size,
) -> bool {
    let last = if time.is_backwards { Index::from(0) } else { (trips - 1).into() };
    (read.subscripts[time.axis].clone() - last).is_below(1, ranges)
}

impl Splitter<'_> {
    /// The stages of `rest` that can run within the steps of these states. `None` if some state must
    /// be kept for all steps even so.
    pub(super) fn followers(
        &self,
        states: &[Stage],
        time: CarriedAxis,
        rest: &VecDeque<Stage>,
        results: &[TensorId],
    ) -> Option<Vec<TensorId>> {
        let is_among = |stages: &[Stage], tensor| stages.iter().any(|it| it.output == tensor);
        (!results.iter().any(|&result| is_among(states, result))).then_some(())?;
        let (trips, mut followers) = (states[0].axes[time.axis].extent, Vec::new());
        let elements = |tensor| self.func.tensor(tensor).elements().typical();
        // A tensor gets its value with its node, but a result has one from the start.
        let is_computed = |read: &&Read| {
            self.values.contains_key(&read.tensor) && rest.iter().all(|it| it.output != read.tensor)
        };
        for reader in rest {
            let (own, others): (Vec<_>, Vec<_>) =
                reader.body.reads().into_iter().partition(|read| is_among(states, read.tensor));
            if own.iter().all(|read| is_of_last_step(read, &reader.ranges(), time, trips)) {
                continue;
            }
            let state = own.iter().map(|read| elements(read.tensor)).max().unwrap_or(0);
            let work = points(&reader.axes, (0..reader.axes.len()).map(Var));
            let follows = self.func.tensor(reader.output).shape.get(time.axis) == Some(&trips)
                && own.iter().all(|it| it.subscripts[time.axis].as_var() == Some(Var(time.axis)))
                && elements(reader.output) <= state / LEAST_SHRINKING
                && work / MOST_USES <= state
                && !self.func.tensor(reader.output).dtype.is_narrow()
                && !is_ordered_stage(reader, &self.func.tensors)
                && others.iter().all(is_computed);
            followers.push(follows.then_some(reader.output)?);
        }
        Some(followers)
    }
}
