//! Gives each recurrence and each scatter a node of its own. Their loops must keep an order, so the
//! other passes leave those nodes alone.
//!
//! A recurrence keeps its only reader, which can then use each step while it is in a cache. One
//! that holds several [states] is split into them. One whose [step] is too much for
//! one loop nest has that step [repeated](repeat) as ordinary stages, with any [readers] that can
//! follow it.

mod readers;
mod repeat;
mod states;
mod step;

use std::collections::{HashMap, HashSet, VecDeque};

use tunesmith_ir::region::Region;
use tunesmith_ir::{
    BinaryOp, Blocks, Expr, Func, Graph, Isa, Node, Recurrence, Role, Size, Stage, TensorDecl,
    TensorId, ValueId, Var,
};

use self::states::Split;
use crate::expr::points;

/// A step with this many independent terms repays the wait for all threads after it.
const HEAVY_STEP: i64 = 1 << 16;

/// A step with this many elements is worth a kernel of its own, if then no other step is kept.
const LARGE_STEP: i64 = 1 << 13;
const LARGE_STEP_ON_A_GPU: i64 = 1 << 17;

/// Whether a function has a recurrence or a scatter.
pub fn is_ordered(func: &Func) -> bool {
    func.stages.iter().any(|stage| is_ordered_stage(stage, &func.tensors))
}

fn is_ordered_stage(stage: &Stage, tensors: &[TensorDecl]) -> bool {
    stage.is_recurrent() || stage.scatter(tensors).is_some()
}

pub fn separate(graph: &mut Graph, isa: Isa) {
    readers::gather(graph);
    let blocks = Blocks::of(graph);
    let outputs = graph.outputs.iter().copied().chain(graph.region_reads()).collect();
    let weights = (0..graph.values.len()).map(ValueId).filter(|&id| graph.value(id).data.is_some());
    let (constants, nodes) = (weights.collect(), std::mem::take(&mut graph.nodes));
    let (name, func, values) = Default::default();
    let mut splitter = Splitter { graph, isa, outputs, constants, name, func, values };
    let mut added = vec![Vec::new(); blocks.count()];
    for node in nodes {
        added[blocks.of_node(&node)].extend(splitter.split_node(node));
    }
    insert_regions(&mut graph.regions, &mut added.into_iter());
}

/// `added` has the new regions of each [block](Blocks).
fn insert_regions(regions: &mut Vec<Region>, added: &mut impl Iterator<Item = Vec<Region>>) {
    for mut region in std::mem::take(regions) {
        regions.extend(added.next().into_iter().flatten());
        region.bodies_mut().into_iter().for_each(|body| insert_regions(body, added));
        regions.push(region);
    }
    regions.extend(added.next().into_iter().flatten());
}

/// Turns the stages of each node into nodes.
struct Splitter<'a> {
    graph: &'a mut Graph,
    isa: Isa,
    /// The values that the graph returns or a region reads, which are never constants.
    outputs: HashSet<ValueId>,
    /// The values so far that are sure to be known at load.
    constants: HashSet<ValueId>,
    /// The name of the node that is being split.
    name: String,
    /// Holds that node's tensors, but no stages.
    func: Func,
    values: HashMap<TensorId, ValueId>,
}

impl Splitter<'_> {
    /// Returns the regions that the node needs.
    fn split_node(&mut self, node: Node) -> Vec<Region> {
        // A scatter may be spelled over several stages, but most functions have no equality at all.
        let is_equality = |node: &Expr| matches!(node, Expr::Binary(BinaryOp::Eq, ..));
        let is_candidate = |stage: &Stage| stage.is_recurrent() || stage.body.any(&is_equality);
        let mut fused = node.func.stages.iter().any(is_candidate).then(|| node.func.clone());
        fused.iter_mut().for_each(Func::fuse_stages);
        let Some(mut func) = fused.filter(is_ordered) else {
            self.push(node);
            return Vec::new();
        };
        let ports = func.arguments().chain(func.outputs.iter().copied());
        self.values = ports.zip(node.inputs.into_iter().chain(node.outputs)).collect();
        let (stages, outputs) = (std::mem::take(&mut func.stages), func.outputs.clone());
        (self.name, self.func) = (node.name, func);
        self.add_nodes(stages, &outputs)
    }

    fn push(&mut self, node: Node) {
        if node.inputs.iter().all(|input| self.constants.contains(input))
            && !node.outputs.iter().any(|output| self.outputs.contains(output))
            && !node.func.is_open()
            && !node.func.stages.iter().any(Stage::is_recurrent)
        {
            self.constants.extend(&node.outputs);
        }
        self.graph.nodes.push(node);
    }

    fn is_constant(&self, tensor: TensorId) -> bool {
        self.values.get(&tensor).is_some_and(|value| self.constants.contains(value))
    }

    /// Declares `SOURCE_PART`, which is like `source` but for its extent on one axis.
    fn like(&mut self, source: TensorId, part: &str, axis: usize, extent: Size) -> TensorId {
        let tensor = self.twin(source, part);
        self.func.tensors[tensor.0].shape[axis] = extent;
        tensor
    }

    fn twin(&mut self, source: TensorId, part: &str) -> TensorId {
        let TensorDecl { name, dtype, shape, .. } = self.func.tensor(source).clone();
        self.func.declare(&format!("{name}_{part}"), dtype, &shape, Role::Computed)
    }

    fn normalized(&mut self, stages: Vec<Stage>) -> Vec<Stage> {
        self.func.stages = stages;
        self.func.normalize();
        std::mem::take(&mut self.func.stages)
    }

    /// Whether a loop nest would keep all of the recurrence's large steps, though no reader needs that.
    /// On a CPU it can do without them for one reader, and on a GPU for none.
    fn would_keep_too_much(
        &self,
        stage: &Stage,
        rest: &VecDeque<Stage>,
        results: &[TensorId],
    ) -> bool {
        let Some(Recurrence { carried, .. }) = stage.recurrence() else { return false };
        let (&[time], shape) = (&carried[..], &self.func.tensor(stage.output).shape) else {
            return false;
        };
        let step = points(&stage.axes, (0..shape.len()).filter(|&axis| axis != time.axis).map(Var));
        let readers = rest.iter().filter(|reader| reader.body.reads_from(stage.output));
        let is_large = match self.isa.gpu() {
            Some(_) => step >= LARGE_STEP_ON_A_GPU,
            None => step >= LARGE_STEP && readers.count() > 1,
        };
        is_large && self.followers(std::slice::from_ref(stage), time, rest, results).is_some()
    }

    fn is_too_much_for_one_nest(&self, stage: &Stage) -> bool {
        let Some(recurrence) = stage.recurrence() else { return false };
        let rank = self.func.tensor(stage.output).shape.len();
        let is_inner =
            |&axis: &usize| !recurrence.is_free(axis) && recurrence.carries(axis).is_none();
        let inner = Vec::from_iter((0..rank).filter(is_inner).map(Var));
        let terms = stage.body.reduction().map_or(&[][..], |(_, vars, _)| vars);
        let is_heavy = points(&stage.axes, [&inner, terms].concat()) >= HEAVY_STEP;
        !stage.is_normal(rank) || (!inner.is_empty() && (is_heavy || self.isa.gpu().is_some()))
    }

    fn value(&mut self, tensor: TensorId) -> ValueId {
        let TensorDecl { name, dtype, shape, .. } = self.func.tensor(tensor);
        let add = || self.graph.add_value(&format!("{}.{name}", self.name), *dtype, shape);
        *self.values.entry(tensor).or_insert_with(add)
    }

    /// Adds nodes for normalized stages, and returns the regions among them. `results` are the
    /// tensors that something else reads.
    fn add_nodes(&mut self, stages: Vec<Stage>, results: &[TensorId]) -> Vec<Region> {
        let (mut regions, mut waiting) = (Vec::new(), HashMap::new());
        let mut rest = VecDeque::from(stages);
        while let Some(stage) = rest.pop_front() {
            let split = self.split_states(&stage, &mut rest, results).or_else(|| {
                let needs_steps = self.is_too_much_for_one_nest(&stage)
                    || self.would_keep_too_much(&stage, &rest, results);
                needs_steps.then(|| Split::InTurns(vec![stage.clone()]))
            });
            if let Some(split) = split {
                let stages = match split {
                    Split::InOrder(states) => self.normalized(states),
                    Split::InTurns(mut states) => {
                        let time =
                            stage.recurrence().expect("only a recurrence is split").carried[0];
                        let followers = self.followers(&states, time, &rest, results);
                        let follows =
                            |it: &Stage| followers.iter().flatten().any(|&id| id == it.output);
                        states.extend(rest.iter().filter(|it| follows(it)).cloned());
                        rest.retain(|it| !follows(it));
                        let step = self.step_of(states, time);
                        self.repeat(step, rest.make_contiguous(), results, &mut regions)
                    }
                };
                stages.into_iter().rev().for_each(|stage| rest.push_front(stage));
                continue;
            }
            let readers = rest.iter().filter(|it| it.body.reads_from(stage.output));
            if stage.is_recurrent()
                && let [reader] = Vec::from_iter(readers)[..]
                && !results.contains(&stage.output)
                && !is_ordered_stage(reader, &self.func.tensors)
                && !waiting.contains_key(&reader.output)
            {
                waiting.insert(reader.output, stage.clone());
                continue;
            }
            let together = waiting.remove(&stage.output).into_iter().chain([stage.clone()]);
            self.add_node(&Vec::from_iter(together));
        }
        regions
    }

    fn add_node(&mut self, stages: &[Stage]) {
        let (func, arguments) = self.func.stages_alone(stages);
        let output = stages[stages.len() - 1].output;
        let name = match self.func.outputs[..] {
            [only] if only == output => self.name.clone(),
            _ => format!("{}.{}", self.name, self.func.tensor(output).name),
        };
        let inputs = arguments.into_iter().map(|id| self.value(id)).collect();
        let outputs = vec![self.value(output)];
        self.push(Node { name, func, inputs, outputs });
    }
}
