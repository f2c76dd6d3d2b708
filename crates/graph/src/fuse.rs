//! Substitutes producers into their readers wherever that saves a trip through memory and repeats
//! no work. The fused node runs at the reader's position, where all of its inputs are ready.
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

use tunesmith_ir::{Atom, Expr, Index, Read, Role, Stage, TensorId, Var};

use crate::pieces::pieced_tensors;
use crate::program::{Group, Program, is_pointwise, points};
use crate::views::stretch_read;

/// The largest [`size`] that fusion builds. It keeps long chains within the registers and the
/// compiler's time, and stops repeated reads and nested reshapes from growing exponentially.
const MAX_SIZE: usize = 160;

/// The largest [`size`] that is cheaper to compute again than to store and load.
const MAX_REPEATED_SIZE: usize = 16;

const MANY_STRETCHES: usize = 4;

/// Names of fused operators stop growing at this length.
const MAX_NAME: usize = 48;

pub fn fuse(program: &mut Program) {
    let (reads, mut kept) = (program.read_counts(), many_stretches(program));
    kept.extend(pieced_tensors(program));
    let mut fuser = Fuser { reads, kept, homes: HashMap::new(), program };
    for mut group in std::mem::take(&mut fuser.program.groups) {
        while let Some(fusion) = fuser.next_fusion(&group) {
            fuser.apply(&mut group, fusion);
        }
        let position = fuser.program.groups.len();
        fuser.homes.extend(group.stages.iter().map(|stage| (stage.output, position)));
        fuser.program.groups.push(group);
    }
    fuser.program.groups.retain(|group| !group.stages.is_empty());
}

/// The tensors that are each one stretch of a tensor that is cut into many, as for a loop's steps.
/// They cost nothing as [views](crate::find_views), whereas inlined they would make each of their
/// readers a task of its own.
fn many_stretches(program: &Program) -> HashSet<TensorId> {
    let mut by_source: HashMap<TensorId, Vec<TensorId>> = HashMap::new();
    for stage in program.groups.iter().flat_map(|group| &group.stages) {
        if let Some((source, _)) = stretch_read(stage, |id| &program.tensor(id).shape)
            && program.tensor(source).role == Role::Computed
            && program.tensor(stage.output).elements() < program.tensor(source).elements()
        {
            by_source.entry(source).or_default().push(stage.output);
        }
    }
    by_source.into_values().filter(|parts| parts.len() >= MANY_STRETCHES).flatten().collect()
}

struct Fuser<'a> {
    /// Holds the groups visited so far. One that was absorbed has no stages left.
    program: &'a mut Program,
    reads: Vec<usize>,
    kept: HashSet<TensorId>,
    /// The group that computes each tensor.
    homes: HashMap<TensorId, usize>,
}

/// The stage at `position` in its group, as it would be without its reads of `tensor`.
struct Fusion {
    position: usize,
    tensor: TensorId,
    stage: Stage,
}

impl Fuser<'_> {
    fn next_fusion(&self, group: &Group) -> Option<Fusion> {
        group.stages.iter().enumerate().find_map(|(position, reader)| {
            if size(&reader.body) > MAX_SIZE {
                return None;
            }
            let reads = reader.body.reads();
            let mut producers: Vec<_> =
                reads.iter().filter_map(|read| self.producer(read.tensor)).collect();
            // A stage has room for one reduction, and the heaviest hides an epilogue best.
            producers.sort_by_key(|(_, stage)| {
                Reverse(points(&stage.axes, (0..stage.axes.len()).map(Var)))
            });
            producers.into_iter().find_map(|(home, producer)| {
                let stage = self.fused(home, producer, group, reader)?;
                Some(Fusion { position, tensor: producer.output, stage })
            })
        })
    }

    fn producer(&self, tensor: TensorId) -> Option<(&Group, &Stage)> {
        let home = &self.program.groups
            [*self.homes.get(&tensor).filter(|_| !self.kept.contains(&tensor))?];
        Some((home, home.stages.last().filter(|stage| stage.output == tensor)?))
    }

    fn fused(
        &self,
        home: &Group,
        producer: &Stage,
        group: &Group,
        reader: &Stage,
    ) -> Option<Stage> {
        let (program, tensor) = (&*self.program, producer.output);
        let mut reads = reader.body.reads();
        reads.retain(|read| read.tensor == tensor);
        let is_index_map = matches!(producer.body, Expr::Read(_) | Expr::Const(_));
        let is_cheap = reads.len().saturating_sub(1) * size(&producer.body) <= MAX_REPEATED_SIZE
            && is_pointwise(&producer.body);
        // What is too costly to repeat is computed once, and named.
        let named = (reads.len() > 1 && !is_cheap && !is_index_map)
            .then(|| with_let(program, reader, &reads));
        let worthwhile = if program.is_constant(tensor) && !program.is_constant(reader.output) {
            // What was done at load stays there, unless it only made a small constant large.
            let is_smaller = |source: &&Read| self.elements(source.tensor) < self.elements(tensor);
            is_index_map && producer.body.reads().iter().all(is_smaller)
        } else if is_index_map && home.stages.len() == 1 {
            true
        } else {
            let is_epilogue =
                is_pointwise(&reader.body) && group.stages.len() == 1 && reads[0].fill.is_none();
            self.is_private(home, reads.len())
                && named.as_ref().is_none_or(Option::is_some)
                && self.repeats_no_work(producer, reader, reads[0])
                && (is_epilogue || producer.body.reduction().is_none())
        };
        if !worthwhile || size(&producer.body) > MAX_SIZE {
            return None;
        }
        let stage = program.inline(producer, named.flatten().as_ref().unwrap_or(reader))?;
        let overhead = reduction_overhead(producer) + reduction_overhead(reader);
        (size(&stage.body) <= MAX_SIZE && reduction_overhead(&stage) <= overhead).then_some(stage)
    }

    fn elements(&self, tensor: TensorId) -> i64 {
        self.program.tensor(tensor).elements()
    }

    /// Whether nothing leaves the group but its last tensor, through just this many reads.
    fn is_private(&self, group: &Group, reads_of_last: usize) -> bool {
        let Some((last, others)) = group.stages.split_last() else { return false };
        let inside: Vec<_> = group.stages.iter().flat_map(|stage| stage.body.reads()).collect();
        let reads_inside = |tensor| inside.iter().filter(|read| read.tensor == tensor).count();
        self.reads[last.output.0] == reads_of_last
            && others.iter().all(|stage| self.reads[stage.output.0] == reads_inside(stage.output))
    }

    /// Whether a read takes each element about once.
    fn repeats_no_work(&self, producer: &Stage, reader: &Stage, read: &Read) -> bool {
        let rank = self.program.tensor(reader.output).shape.len();
        let mut loops: Vec<Var> = (0..rank).map(Var).collect();
        if let Some((_, vars, term)) = reader.body.reduction()
            && term.reads().iter().any(|read| read.tensor == producer.output)
        {
            loops.extend(vars);
        }
        let moves = |&var: &Var| {
            reader.axes[var.0].extent == 1 || read.subscripts.iter().any(|s| s.uses(var))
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
        let home = &mut self.program.groups[self.homes[&tensor]];
        let mut stages = std::mem::take(&mut home.stages);
        // A layer is known by the name of its heavy part.
        if stages.iter().any(|stage| stage.body.reduction().is_some()) {
            group.name = home.name.clone();
        }
        if home.operator.len() + group.operator.len() < MAX_NAME {
            group.operator = format!("{}_{}", home.operator, group.operator);
        } else {
            group.operator = home.operator.clone();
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

/// A pointwise stage with one read in the place of these, if they are all the same.
fn with_let(program: &Program, reader: &Stage, reads: &[&Read]) -> Option<Stage> {
    let (read, mut stage) = (Expr::Read(reads[0].clone()), reader.clone());
    let is_plain =
        is_pointwise(&reader.body) && !reader.body.any(&|node| matches!(node, Expr::Let(..)));
    let dtype = read.dtype(&program.tensors);
    (is_plain && dtype.is_float() && reads.iter().all(|own| *own == reads[0])).then_some(())?;
    stage.body.rewrite(&mut |node| {
        if *node == read {
            *node = Expr::Bound(dtype);
        }
    });
    Some(Stage { body: Expr::Let(read.into(), stage.body.into()), ..stage })
}

/// The operations in an expression, those in its indices included.
fn size(expr: &Expr) -> usize {
    let mut operations = 0;
    expr.visit(&mut |_| operations += 1);
    operations + divisions(expr)
}

/// The divisions and selections in the term of a stage's reduction. Paid once for every term, one
/// more of them costs far more than the copy that it saves.
pub fn reduction_overhead(stage: &Stage) -> usize {
    let Some((_, _, term)) = stage.body.reduction() else { return 0 };
    let mut selections = 0;
    term.visit(&mut |node| selections += usize::from(matches!(node, Expr::Select(..))));
    divisions(term) + selections
}

/// The divisions, remainders and clamps in an expression's indices.
fn divisions(expr: &Expr) -> usize {
    fn within(index: &Index) -> usize {
        let count = |(atom, _): &(Atom, i64)| match atom {
            Atom::Var(_) => 0,
            Atom::Div(inner, _) | Atom::Mod(inner, _) => 1 + within(inner),
            Atom::Min(a, b) | Atom::Max(a, b) => 1 + within(a) + within(b),
        };
        index.terms().iter().map(count).sum()
    }
    expr.indices().iter().map(within).chain(expr.children().map(divisions)).sum()
}
