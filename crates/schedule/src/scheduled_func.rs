//! A task's function with the loop nests that the steps applied so far have given its stages.

use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{
    Axis, Embedding, Expr, Func, Index, Interval, Layout, Read, Role, Scalar, Size, Stage, Task,
    TensorId, Var,
};

use crate::copy_on_write::CopyOnWrite;
use crate::narrow::narrow;

/// These limits on a stage exceed any run that could finish, yet stay far from overflow.
const MAX_ITERATIONS: i64 = 1 << 56;
const MAX_ELEMENTS: i64 = 1 << 40;

/// Few stages have more loops around them than this.
const USUAL_DEPTH: usize = 24;

/// Why a step is illegal.
pub type Refusal = String;

#[derive(Clone)]
pub struct ScheduledFunc {
    /// A search clones this struct for every estimate, and few steps change the function.
    pub func: CopyOnWrite<Func>,
    /// Each tensor's layout.
    pub layouts: Vec<Layout>,
    /// The task's embeddings, each with the shape of its larger array.
    pub embeddings: Vec<(Embedding, Vec<Size>)>,
    /// Each tensor's loop nest. An argument's nest is empty.
    pub nests: Vec<StageNest>,
    /// For each tensor, indices over its stage's axes. A term of the reduction counts only where
    /// all of them are `>= 0`. A rewrite adds them when its parts overhang an extent.
    pub conditions: Vec<Vec<Index>>,
    /// The name and the range of every loop variable, indexed by `Var`.
    pub names: Vec<String>,
    pub ranges: Vec<Interval>,
    /// If not, every loop's name is empty: see [`forget_names`](Self::forget_names).
    pub has_names: bool,
    /// Whether any step but `layout`, `inline` and `winograd` has been applied. After that,
    /// `inline` and `winograd` are refused, since they reset every nest.
    pub is_past_rewrites: bool,
    /// For each stage that Winograd's algorithm computes, the sum that it replaced.
    pub fallbacks: Vec<Stage>,
}

/// The loops of one stage, and where the stage is computed.
#[derive(Clone, Default)]
pub struct StageNest {
    /// The stage's loops, outermost first.
    pub loops: Vec<Loop>,
    /// The value of each of the stage's axes, as an index over the loops. An axis that a lookup
    /// binds is a variable with no loop.
    pub axes: Vec<Index>,
    pub guards: Vec<LoopGuard>,
    pub attachment: Option<Attachment>,
    /// The tensors to prefetch, each with the loop whose next iteration is fetched.
    pub prefetches: Vec<(TensorId, Var)>,
    pub shared_fetch: Option<SharedFetch>,
    pub is_streamed: bool,
    pub fold: Option<Fold>,
    pub stagger: Option<Stagger>,
    /// For a stage that a scatter's terms update, the value that its elements start from.
    pub scatter_start: Option<Scalar>,
    /// Whether a step has changed the loops.
    pub is_changed: bool,
}

/// Says that a recurrence's steps take turns in a few places.
#[derive(Clone)]
pub struct Fold {
    pub axis: usize,
    /// The shape of the buffer, which has the number of places on that axis.
    pub shape: Vec<Size>,
    /// Whether the loop over the steps is its consumer's.
    pub slides: bool,
}

/// The two loops that `stagger` puts around a recurrence's own. No later step may replace them.
#[derive(Clone, Copy)]
pub struct Stagger {
    pub round: Var,
    pub band: Var,
    /// How many steps a band's place may be ahead of the step that another band reads it for.
    pub lead: i64,
}

impl StageNest {
    /// Whether `stagger` made the loop to count its rounds or its bands.
    pub fn is_staggering(&self, each: Loop) -> bool {
        self.stagger.is_some_and(|stagger| [stagger.round, stagger.band].contains(&each.var))
    }
}

/// The tensors that a GPU's block fetches into shared memory in each iteration of the loop `at`.
#[derive(Clone)]
pub struct SharedFetch {
    pub at: Var,
    pub tensors: Vec<TensorId>,
    pub buffers: i64,
}

/// A loop iteration counts only where `test >= 0`. A tile that overhangs an extent needs a guard.
#[derive(Clone)]
pub struct LoopGuard {
    pub test: Index,
    /// Whether it rules out terms of the reduction, and not outputs.
    pub reduces: bool,
}

/// Where `compute_at` has put a producer in its consumer's loop nest.
#[derive(Clone)]
pub struct Attachment {
    pub consumer: TensorId,
    /// How many of the consumer's loops enclose the producer.
    pub depth: usize,
    /// The region of the producer's tensor that is kept there: its first element and its shape.
    pub origin: Vec<Index>,
    pub shape: Vec<Size>,
}

impl ScheduledFunc {
    pub fn new(task: &Task) -> Self {
        let Task { func, layouts, embeddings, .. } = task.clone();
        let embeddings = embeddings.iter().map(|each| (*each, each.outer_shape(&func))).collect();
        let (nests, conditions, names, ranges, fallbacks) = Default::default();
        let mut scheduled = Self {
            func: func.into(),
            layouts,
            embeddings,
            nests,
            conditions,
            names,
            ranges,
            has_names: true,
            is_past_rewrites: false,
            fallbacks,
        };
        scheduled.add_default_nests();
        scheduled
    }

    /// Stops naming loops, which takes much of the time of a step. Loops can then be referred to
    /// only by position.
    pub fn forget_names(&mut self) {
        self.names.fill(String::new());
        self.has_names = false;
    }

    /// The name for a new loop, which is made only if loops have names.
    pub fn new_name(&self, make: impl FnOnce(&[String]) -> String) -> String {
        if self.has_names { make(&self.names) } else { String::new() }
    }

    /// Whether an earlier step relies on the stage's loops.
    pub fn is_touched(&self, stage: TensorId) -> bool {
        let nest = &self.nests[stage.0];
        let is_used = nest.is_changed || nest.attachment.is_some() || !nest.prefetches.is_empty();
        is_used || self.attached_to(stage).next().is_some()
    }

    /// Refuses if an earlier step relies on the stage's loops, so that they cannot be rebuilt.
    pub fn require_untouched(&self, stage: TensorId) -> Result<(), Refusal> {
        match self.is_touched(stage) {
            true => {
                Err("it makes the stage's loops anew, so it must come before steps on them".into())
            }
            false => Ok(()),
        }
    }

    /// Refuses if the stage may fall back on a direct sum, whose operands are not all stored.
    pub fn require_whole_inputs(&self, stage: TensorId) -> Result<(), Refusal> {
        let fallback = self.fallbacks.iter().filter(|sum| sum.output == stage);
        let mut operands = fallback.flat_map(|sum| sum.body.reads()).map(|read| read.tensor);
        operands.find(|input| self.nests[input.0].attachment.is_some()).map_or(Ok(()), |input| {
            Err(format!("Winograd's algorithm needs all of {} stored", self.name(input)))
        })
    }

    /// Adds a stage just before `reader`. Its tensor is row-major, and is named `READER.PART`.
    pub fn add_stage(
        &mut self,
        reader: TensorId,
        part: &str,
        rank: usize,
        axes: Vec<Axis>,
        body: Expr,
        conditions: Vec<Index>,
    ) -> TensorId {
        let position = self.func.stage_of(reader).expect("the reader is computed");
        let name = format!("{}.{part}", self.name(reader));
        let tensor = self.func.define(&name, rank, axes, body);
        self.func.stages[position..].rotate_right(1);
        self.layouts.push(Layout::row_major(rank));
        self.conditions.push(conditions);
        self.add_default_nests();
        tensor
    }

    /// Replaces the definition of a stage that no step has touched, and rebuilds its loops.
    pub fn redefine(&mut self, stage: Stage, conditions: Vec<Index>) {
        let (tensor, position) = (stage.output, self.func.stage_of(stage.output));
        self.func.stages[position.expect("the tensor is computed")] = stage;
        self.conditions[tensor.0] = conditions;
        self.nests[tensor.0] = self.default_nest(tensor, &self.func.tensor(tensor).shape.clone());
    }

    /// Gives each tensor that has no nest yet one loop for each axis.
    pub fn add_default_nests(&mut self) {
        self.conditions.resize(self.func.tensors.len(), Vec::new());
        for tensor in (self.nests.len()..self.func.tensors.len()).map(TensorId) {
            let declared = self.func.tensor(tensor);
            let nest = match declared.role {
                Role::Computed => self.default_nest(tensor, &declared.shape.clone()),
                _ => StageNest::default(),
            };
            self.nests.push(nest);
        }
    }

    /// Builds a nest with a serial loop for each axis of `shape`, then for each reduction axis. A
    /// recurrence's loops come in an order and a direction that it allows.
    pub fn default_nest(&mut self, tensor: TensorId, shape: &[Size]) -> StageNest {
        let func = self.func.clone();
        let stage = &func.stages[func.stage_of(tensor).expect("the tensor is computed")];
        let reduced = stage.body.reduction().map_or(&[][..], |(_, vars, _)| vars);
        let mut nest = StageNest::default();
        nest.loops.reserve(stage.axes.len());
        nest.axes.reserve(stage.axes.len());
        for (position, axis) in stage.axes.iter().enumerate() {
            let extent = shape.get(position).copied().unwrap_or(axis.extent);
            let reduces = reduced.contains(&Var(position));
            let new = self.add_loop(self.new_name(|_| axis.name.clone()), extent, reduces);
            if reduces || position < shape.len() {
                nest.loops.push(new);
                nest.axes.push(value_of(new));
            } else {
                nest.axes.push(new.var.into());
            }
        }
        if let Some(recurrence) = stage.recurrence() {
            for carried in recurrence.carried.iter().filter(|carried| carried.is_backwards) {
                nest.axes[carried.axis] =
                    -nest.axes[carried.axis].clone() + (shape[carried.axis] - 1);
            }
            let first = nest.loops[0].var.0;
            nest.loops[..shape.len()].sort_by_key(|each| {
                let axis = each.var.0 - first;
                let place = recurrence.carried.iter().position(|carried| carried.axis == axis);
                (!recurrence.is_free(axis), place.unwrap_or(usize::MAX))
            });
        }
        nest
    }

    /// Declares a new loop variable. The caller puts the loop in a nest.
    pub fn add_loop(&mut self, name: String, extent: Size, reduces: bool) -> Loop {
        self.names.push(name);
        self.ranges.push(Interval::below(extent));
        let var = Var(self.names.len() - 1);
        Loop { var, extent: extent.most(), kind: LoopKind::Serial, reduces }
    }

    /// A loop's extent. If that is open, [`Loop::extent`] is only the most that it can be.
    pub fn extent(&self, each: Loop) -> Size {
        self.ranges[each.var.0].extent()
    }

    pub fn find(&self, tensor: &str) -> Result<TensorId, Refusal> {
        self.func.find(tensor).ok_or_else(|| {
            let names: Vec<_> = self.func.tensors.iter().map(|t| t.name.as_str()).collect();
            format!("there is no tensor {tensor}, only {}", names.join(", "))
        })
    }

    pub fn find_stage(&self, name: &str) -> Result<TensorId, Refusal> {
        let tensor = self.find(name)?;
        match self.func.tensor(tensor).role {
            Role::Computed => Ok(tensor),
            _ => Err(format!("{name} is an argument, not a stage")),
        }
    }

    pub fn name(&self, tensor: TensorId) -> &str {
        &self.func.tensor(tensor).name
    }

    pub fn stage(&self, tensor: TensorId) -> &Stage {
        &self.func.stages[self.func.stage_of(tensor).expect("the tensor is computed")]
    }

    /// The position of a loop in the stage's nest.
    pub fn find_loop(&self, stage: TensorId, name: &str) -> Result<usize, Refusal> {
        let names = self.nests[stage.0].loops.iter().map(|each| self.names[each.var.0].as_str());
        names.clone().position(|candidate| candidate == name).ok_or_else(|| {
            let names = names.collect::<Vec<_>>().join(" ");
            format!("{} has no loop {name}; its loops are: {names}", self.name(stage))
        })
    }

    /// The other stages that read a tensor.
    pub fn readers(&self, tensor: TensorId) -> impl Iterator<Item = TensorId> {
        let reads =
            move |stage: &&Stage| stage.output != tensor && reads_any(stage, |read| read == tensor);
        self.func.stages.iter().filter(reads).map(|stage| stage.output)
    }

    /// The producers that are computed directly inside this stage's loops, in stage order.
    pub fn attached_to(&self, tensor: TensorId) -> impl Iterator<Item = (TensorId, &Attachment)> {
        self.func.stages.iter().filter_map(move |stage| {
            let attachment = self.nests[stage.output.0].attachment.as_ref()?;
            (attachment.consumer == tensor).then_some((stage.output, attachment))
        })
    }

    /// All loops around the stage's body, outermost first, including those of its consumers.
    pub fn enclosing_loops(&self, stage: TensorId) -> Vec<Loop> {
        let mut loops = Vec::with_capacity(USUAL_DEPTH);
        loops.extend(self.nests[stage.0].loops.iter().rev());
        let mut inner = stage;
        while let Some(Attachment { consumer, depth, .. }) = self.nests[inner.0].attachment {
            loops.extend(self.nests[consumer.0].loops[..depth].iter().rev());
            inner = consumer;
        }
        loops.reverse();
        loops
    }

    /// The root stage whose kernel computes this stage, which may be the stage itself.
    pub fn kernel_of(&self, stage: TensorId) -> TensorId {
        self.nests[stage.0]
            .attachment
            .as_ref()
            .map_or(stage, |attachment| self.kernel_of(attachment.consumer))
    }

    /// For each tensor, whether it depends only on constants, and so is known at load time.
    pub fn constants(&self) -> Vec<bool> {
        let mut known: Vec<_> =
            self.func.tensors.iter().map(|t| t.role == Role::Constant).collect();
        for stage in self.func.stages.iter().filter(|s| !self.func.outputs.contains(&s.output)) {
            known[stage.output.0] = !reads_any(stage, |read| !known[read.0]) && !stage.is_open();
        }
        known
    }

    fn embedding(&self, tensor: TensorId) -> Option<&(Embedding, Vec<Size>)> {
        self.embeddings.iter().find(|(embedding, _)| embedding.tensor(&self.func) == tensor)
    }

    /// The shape of a tensor's buffer: of the part that is in memory at one time, or of the array
    /// that it is embedded in.
    pub fn stored_shape(&self, tensor: TensorId) -> &[Size] {
        if let Some((_, shape)) = self.embedding(tensor) {
            return shape;
        }
        match &self.nests[tensor.0] {
            StageNest { fold: Some(Fold { shape, .. }), .. }
            | StageNest { attachment: Some(Attachment { shape, .. }), .. } => shape,
            _ => &self.func.tensor(tensor).shape,
        }
    }

    /// Makes subscripts relative to the origin of the tensor's stored region.
    pub fn stored_subscripts(&self, tensor: TensorId, subscripts: &[Index]) -> Vec<Index> {
        let mut stored = subscripts.to_vec();
        self.subtract_origin(tensor, &mut stored);
        stored
    }

    fn subtract_origin(&self, tensor: TensorId, subscripts: &mut [Index]) {
        let origin = self.nests[tensor.0].attachment.iter().flat_map(|at| &at.origin);
        subscripts.iter_mut().zip(origin).for_each(|(at, start)| at.add_scaled(start, -1));
        if let Some(Fold { axis, shape, .. }) = &self.nests[tensor.0].fold {
            subscripts[*axis] = subscripts[*axis].mod_floor(shape[*axis], &self.ranges);
        }
        if let Some((Embedding { axis, before, .. }, _)) = self.embedding(tensor) {
            subscripts[*axis].add_scaled(&(*before).into(), 1);
        }
    }

    /// The offset of an element in its tensor's buffer.
    pub fn offset(&self, tensor: TensorId, stored_subscripts: &[Index]) -> Index {
        self.layouts[tensor.0].offset(self.stored_shape(tensor), stored_subscripts, &self.ranges)
    }

    /// The same, for subscripts of the whole tensor.
    pub fn element_offset(&self, tensor: TensorId, subscripts: &[Index]) -> Index {
        self.offset(tensor, &self.stored_subscripts(tensor, subscripts))
    }

    /// The offset that a stage writes to, as an index over its loops.
    pub fn write_offset(&self, stage: TensorId) -> Index {
        let subscripts = &self.nests[stage.0].axes[..self.func.tensor(stage).shape.len()];
        self.element_offset(stage, subscripts)
    }

    /// The offset of one of a stage's reads, as an index over its loops.
    pub fn read_offset(&self, stage: TensorId, read: &Read) -> Index {
        let mut subscripts: Vec<_> =
            read.subscripts.iter().map(|at| self.in_loops(stage, at)).collect();
        self.subtract_origin(read.tensor, &mut subscripts);
        self.offset(read.tensor, &subscripts)
    }

    /// The tests that must be `>= 0` for a term of the stage's reduction to count.
    pub fn term_tests(&self, stage: TensorId) -> impl Iterator<Item = Index> {
        let guards = self.nests[stage.0].guards.iter().filter(|guard| guard.reduces);
        let conditions =
            self.conditions[stage.0].iter().map(move |test| self.in_loops(stage, test));
        guards.map(|guard| guard.test.clone()).chain(conditions)
    }

    /// Rewrites an index over a stage's axes as an index over its loops.
    pub fn in_loops(&self, stage: TensorId, index: &Index) -> Index {
        index.substitute_some(&|axis| Some(&self.nests[stage.0].axes[axis.0]), &self.ranges)
    }

    /// A stage's expression over its loop variables, with small indices narrowed to `i32`.
    pub fn body_in_loops(&self, tensor: TensorId) -> Expr {
        let mut body = self.stage(tensor).body.clone();
        body.map_indices(&|index| self.in_loops(tensor, index));
        narrow(&mut body, &self.ranges);
        body.rewrite(&mut |node| {
            if let Expr::Lookup(var, ..) = node {
                *var = self.nests[tensor.0].axes[var.0].as_var().expect("a lookup has no loop");
            }
        });
        body
    }

    pub fn check_sizes(&self, tensor: TensorId) -> Result<(), Refusal> {
        let elements = self.layouts[tensor.0].elements(self.stored_shape(tensor));
        let iterations = self.nests[tensor.0].loops.iter().map(|&each| self.extent(each).typical());
        let iterations = iterations.fold(1, i64::saturating_mul);
        match elements.typical() <= MAX_ELEMENTS && iterations <= MAX_ITERATIONS {
            true => Ok(()),
            false => Err("it is too large".into()),
        }
    }
}

/// Whether the stage reads a tensor that passes the test.
fn reads_any(stage: &Stage, test: impl Fn(TensorId) -> bool) -> bool {
    stage.body.any(&|node| matches!(node, Expr::Read(read) if test(read.tensor)))
}

/// A loop's variable as an index, or zero if the loop runs only once.
pub fn value_of(each: Loop) -> Index {
    if each.extent == 1 { 0.into() } else { each.var.into() }
}

/// The product of the loops' extents, or the most that it can be if they are open.
pub fn iterations<'a>(loops: impl IntoIterator<Item = &'a Loop>) -> i64 {
    loops.into_iter().fold(1, |count, each| count.saturating_mul(each.extent))
}

/// The two tests, each `>= 0` when it holds, that an index lies in `0..extent`.
pub fn range_tests(index: &Index, extent: Size) -> [Index; 2] {
    [index.clone(), -index.clone() + (extent - 1)]
}
