//! Inlines producers into their readers wherever that saves a trip through memory and repeats no
//! work. The fused node runs at the reader's position, where all of its inputs are ready.
//!
//! ```text
//! before   T[c, i] = X[i, c]
//!          A[k, i] = sum[c](T[c, i] * W[k, c])
//!          B[k, i] = A[k, i] + R[k, i]
//!          Y[k, i] = max(B[k, i], 0)
//!
//! after    Y[k, i] = max(sum[c](X[i, c] * W[k, c]) + R[k, i], 0)
//! ```

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use tunesmith_ir::{Atom, BinaryOp, Expr, Index, Read, Role, Shape, Stage, TensorId, Var};

use crate::expr::{is_pointwise, points, typical_stage};
use crate::partitioned::partitioned_tensors;
use crate::parts::{MANY_SLICES, contiguous_slice};
use crate::stage_graph::{Group, StageGraph};

/// The largest [`size`] that fusion builds. It keeps long chains within the registers and the
/// compiler's time, and stops repeated reads and nested reshapes from growing exponentially.
const MAX_SIZE: usize = 160;

/// The largest [`size`] that is cheaper to compute again than to store and load.
const MAX_REPEATED_SIZE: usize = 16;

/// Names of fused operators stop growing at this length.
const MAX_NAME: usize = 48;

pub fn fuse(graph: &mut StageGraph) {
    let (reads, mut never_inlined) = (graph.read_counts(), slices_of_split_tensors(graph));
    never_inlined.extend(partitioned_tensors(graph));
    let mut fuser = Fuser { reads, never_inlined, group_of: HashMap::new(), graph };
    for mut group in std::mem::take(&mut fuser.graph.groups) {
        while let Some(fusion) = fuser.next_fusion(&group) {
            fuser.apply(&mut group, fusion);
        }
        let position = fuser.graph.groups.len();
        fuser.group_of.extend(group.stages.iter().map(|stage| (stage.output, position)));
        fuser.graph.groups.push(group);
    }
    fuser.graph.groups.retain(|group| !group.stages.is_empty());
}

/// The contiguous slices of each tensor that is cut into many, such as one for each step of a loop.
/// As [views](crate::find_views) they cost nothing. Inlined, their different offsets would make
/// each reader a task of its own.
fn slices_of_split_tensors(graph: &StageGraph) -> HashSet<TensorId> {
    let mut by_source: HashMap<TensorId, Vec<TensorId>> = HashMap::new();
    for stage in graph.groups.iter().flat_map(|group| &group.stages) {
        if let Some((source, _)) = contiguous_slice(stage, |id| &graph.tensor(id).shape)
            && graph.tensor(source).role == Role::Computed
            && graph.tensor(stage.output).elements().typical()
                < graph.tensor(source).elements().typical()
        {
            by_source.entry(source).or_default().push(stage.output);
        }
    }
    by_source.into_values().filter(|parts| parts.len() >= MANY_SLICES).flatten().collect()
}

struct Fuser<'a> {
    /// Holds the groups visited so far. One that was absorbed has no stages left.
    graph: &'a mut StageGraph,
    /// How many reads each tensor has now.
    reads: Vec<usize>,
    never_inlined: HashSet<TensorId>,
    /// The group that computes each tensor.
    group_of: HashMap<TensorId, usize>,
}

/// A planned fusion: `stage` replaces the stage at `position` in its group, and has `tensor`
/// inlined.
struct Fusion {
    position: usize,
    tensor: TensorId,
    stage: Stage,
}

impl Fuser<'_> {
    fn next_fusion(&self, group: &Group) -> Option<Fusion> {
        group.stages.iter().enumerate().find_map(|(position, reader)| {
            if size(reader) > MAX_SIZE {
                return None;
            }
            let reads = reader.body.reads();
            let mut producers: Vec<_> =
                reads.iter().filter_map(|read| self.producer(read.tensor)).collect();
            // A stage can hold only one reduction. Try the heaviest first, since it best hides the
            // cost of an epilogue.
            producers.sort_by_key(|(_, stage)| {
                Reverse(points(&stage.axes, (0..stage.axes.len()).map(Var)))
            });
            producers.into_iter().find_map(|(producer_group, producer)| {
                let stage = self.fused(producer_group, producer, group, reader)?;
                Some(Fusion { position, tensor: producer.output, stage })
            })
        })
    }

    /// The group and stage that compute `tensor`, if it may be inlined and is its group's last.
    fn producer(&self, tensor: TensorId) -> Option<(&Group, &Stage)> {
        let producer_group = &self.graph.groups
            [*self.group_of.get(&tensor).filter(|_| !self.never_inlined.contains(&tensor))?];
        Some((producer_group, producer_group.stages.last().filter(|stage| stage.output == tensor)?))
    }

    /// `reader` with `producer` inlined, if that is legal and profitable.
    fn fused(
        &self,
        producer_group: &Group,
        producer: &Stage,
        group: &Group,
        reader: &Stage,
    ) -> Option<Stage> {
        let (graph, tensor) = (&*self.graph, producer.output);
        let mut reads = reader.body.reads();
        reads.retain(|read| read.tensor == tensor);
        let is_index_map = matches!(producer.body, Expr::Read(_) | Expr::Const(_))
            || is_made_of_sizes(graph, producer);
        let is_cheap = reads.len().saturating_sub(1) * size(producer) <= MAX_REPEATED_SIZE
            && is_pointwise(&producer.body);
        // A producer that is too costly to repeat is computed once and bound by a `Let`.
        let with_binding = (reads.len() > 1 && !is_cheap && !is_index_map)
            .then(|| with_let(graph, reader, &reads));
        let worthwhile = if graph.is_constant(tensor) && !graph.is_constant(reader.output) {
            // Work done at load stays there, unless it only broadcasts a smaller constant.
            let is_smaller = |source: &&Read| self.elements(source.tensor) < self.elements(tensor);
            is_index_map && producer.body.reads().iter().all(is_smaller)
        } else if is_index_map && producer_group.stages.len() == 1 {
            true
        } else {
            let is_epilogue =
                is_pointwise(&reader.body) && group.stages.len() == 1 && reads[0].fill.is_none();
            self.is_private(producer_group, reads.len())
                && with_binding.as_ref().is_none_or(Option::is_some)
                && self.repeats_no_work(producer, reader, reads[0])
                && (is_epilogue || producer.body.reduction().is_none())
        };
        if !worthwhile || size(producer) > MAX_SIZE {
            return None;
        }
        let stage = graph.inline(producer, with_binding.flatten().as_ref().unwrap_or(reader))?;
        let overhead = reduction_overhead(producer) + reduction_overhead(reader);
        (size(&stage) <= MAX_SIZE && reduction_overhead(&stage) <= overhead).then_some(stage)
    }

    /// The tensor's elements in a typical call.
    fn elements(&self, tensor: TensorId) -> i64 {
        self.graph.tensor(tensor).elements().typical()
    }

    /// Whether the group's last tensor has exactly `reads_of_last` reads, and no other tensor of
    /// the group is read outside it.
    fn is_private(&self, group: &Group, reads_of_last: usize) -> bool {
        let Some((last, others)) = group.stages.split_last() else { return false };
        let inside: Vec<_> = group.stages.iter().flat_map(|stage| stage.body.reads()).collect();
        let reads_inside = |tensor| inside.iter().filter(|read| read.tensor == tensor).count();
        self.reads[last.output.0] == reads_of_last
            && others.iter().all(|stage| self.reads[stage.output.0] == reads_inside(stage.output))
    }

    /// Whether `read` visits each element of the producer about once, so that inlining repeats no
    /// work.
    fn repeats_no_work(&self, producer: &Stage, reader: &Stage, read: &Read) -> bool {
        let rank = self.graph.tensor(reader.output).shape.len();
        let mut loops: Vec<Var> = (0..rank).map(Var).collect();
        if let Some((_, vars, term)) = reader.body.reduction()
            && term.reads().iter().any(|read| read.tensor == producer.output)
        {
            loops.extend(vars);
        }
        let moves = |&var: &Var| {
            reader.axes[var.0].extent.typical() == 1 || read.subscripts.iter().any(|s| s.uses(var))
        };
        loops.iter().all(moves) && points(&reader.axes, loops) <= self.elements(producer.output)
    }

    fn apply(&mut self, group: &mut Group, Fusion { position, tensor, stage }: Fusion) {
        stage.body.reads().iter().for_each(|read| self.reads[read.tensor.0] += 1);
        let replaced = std::mem::replace(&mut group.stages[position], stage);
        self.forget_reads(&replaced);
        if self.reads[tensor.0] > 0 {
            return;
        }
        let producer_group = &mut self.graph.groups[self.group_of[&tensor]];
        let mut stages = std::mem::take(&mut producer_group.stages);
        // The fused node takes the name of the part that has the reduction.
        if stages.iter().any(|stage| stage.body.reduction().is_some()) {
            group.name = producer_group.name.clone();
        }
        if producer_group.operator.len() + group.operator.len() < MAX_NAME {
            group.operator = format!("{}_{}", producer_group.operator, group.operator);
        } else {
            group.operator = producer_group.operator.clone();
        }
        if let Some(absorbed) = stages.pop() {
            self.forget_reads(&absorbed);
        }
        group.stages.splice(..0, stages);
    }

    fn forget_reads(&mut self, stage: &Stage) {
        stage.body.reads().iter().for_each(|read| self.reads[read.tensor.0] -= 1);
    }
}

/// Rewrites a pointwise `reader` to do `reads` once, in a `Let`, if they are all the same float
/// read.
fn with_let(graph: &StageGraph, reader: &Stage, reads: &[&Read]) -> Option<Stage> {
    let (read, mut stage) = (Expr::Read(reads[0].clone()), reader.clone());
    let is_eligible =
        is_pointwise(&reader.body) && !reader.body.any(&|node| matches!(node, Expr::Let(..)));
    let dtype = read.dtype(&graph.tensors);
    (is_eligible && dtype.is_float() && reads.iter().all(|other| *other == reads[0]))
        .then_some(())?;
    stage.body.rewrite(&mut |node| {
        if *node == read {
            *node = Expr::Bound(dtype);
        }
    });
    Some(Stage { body: Expr::Let(read.into(), stage.body.into()), ..stage })
}

/// Whether an open stage is a range of numbers, or a short list of sizes. With fixed sizes it would
/// be a constant. As it is, its readers compute it for less than a kernel of its own would cost.
fn is_made_of_sizes(graph: &StageGraph, stage: &Stage) -> bool {
    use BinaryOp::{Add, Mul, Sub};
    let is_list = !graph.tensor(stage.output).shape.is_open();
    let is_costly = |node: &Expr| match node {
        Expr::Const(_) | Expr::Index(_) | Expr::Cast(..) | Expr::Binary(Add | Sub | Mul, ..) => {
            false
        }
        Expr::Select(..) => !is_list,
        Expr::Binary(op, ..) => !(is_list && op.is_comparison()),
        _ => true,
    };
    !stage.body.any(&is_costly) && stage.is_open() && (is_list || size(stage) <= MAX_REPEATED_SIZE)
}

/// The number of operations in a stage, counting the divisions that its indices typically have.
fn size(stage: &Stage) -> usize {
    let mut operations = 0;
    stage.body.visit(&mut |_| operations += 1);
    operations + divisions(&typical_stage(stage).body)
}

/// The number of index divisions and selects in the term of a stage's reduction. They run for every
/// term, so one more of them costs far more than the copy that fusion saves.
pub fn reduction_overhead(stage: &Stage) -> usize {
    let stage = typical_stage(stage);
    let Some((_, _, term)) = stage.body.reduction() else { return 0 };
    let mut selections = 0;
    term.visit(&mut |node| selections += usize::from(matches!(node, Expr::Select(..))));
    divisions(term) + selections
}

/// The number of divisions, remainders and clamps in an expression's indices.
fn divisions(expr: &Expr) -> usize {
    fn in_atom(atom: &Atom) -> usize {
        match atom {
            Atom::Var(_) | Atom::Size(_) => 0,
            Atom::Times(atom, _) => in_atom(atom),
            Atom::Div(inner, _) | Atom::Mod(inner, _) => 1 + within(inner),
            Atom::OpenDiv(inner, _) | Atom::OpenMod(inner, _) => 1 + within(inner),
            Atom::Min(a, b) | Atom::Max(a, b) => 1 + within(a) + within(b),
        }
    }
    fn within(index: &Index) -> usize {
        index.terms().iter().map(|(atom, _)| in_atom(atom)).sum()
    }
    expr.indices().iter().map(within).chain(expr.children().map(divisions)).sum()
}
