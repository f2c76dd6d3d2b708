//! The ways to begin a task's schedule: what to inline, which layouts, and which algorithm.

use tunesmith_ir::{Axis, Expr, Gpu, Isa, Layout, Numerics, Piece, Shape, Target, Task, TensorId};

use super::dimensions::is_heavy;
use super::gpu::terms_for_tensor_cores;
use super::layouts::{self, Layouts};
use super::online::{self, Online};
use super::sketch::Sketch;
use super::tables::TableSum;
use super::terms::TermSplit;
use crate::primitives::replay;
use crate::primitives::strassen::MatrixProduct;
use crate::primitives::winograd::SlidingWindow;
use crate::scheduled_func::ScheduledFunc;
use crate::{Primitive, Schedule};

/// The least extent at which a level of Strassen's algorithm can pay for its additions.
const STRASSEN_EXTENT: i64 = 512;
/// Threads may share a reduction axis this long. Only a stage with fewer outputs than this has its
/// reduction split.
const LONG_REDUCTION: i64 = 4096;
/// A reduction with this many terms is split in every recipe, or its sums would lose accuracy.
const INACCURATE_REDUCTION: i64 = 1 << 18;
const TERMS_IN_A_PART: i64 = 1 << 14;
const ENOUGH_PARTS: i64 = 64;
/// A product of two operands is worth keeping if each element of it serves this many terms.
const FACTOR_REUSE: f64 = 8.0;
const MAX_UNFOLDED_ELEMENTS: f64 = (1 << 26) as f64;

/// The first steps of a schedule, and the role that each stage has after them.
#[derive(Clone)]
pub struct Recipe {
    pub sketch: Sketch,
    /// Stages that only move or add up data, and have no knobs.
    pub copies: Vec<TensorId>,
    /// Stages that prepare an operand for their one reader, which schedules them.
    pub operands: Vec<TensorId>,
    /// Stages whose rewrite depends on a knob, each with its choices. The last is the likeliest.
    pub rewrites: Vec<(TensorId, Vec<Primitive>)>,
    /// The stages that those rewrites make and that have knobs. They are producers in any recipe.
    pub inner: Vec<TensorId>,
    /// Stages that are summed in matrix registers, each with the split of its reduction.
    pub matrices: Vec<(TensorId, TermSplit)>,
    /// Whether stages may be computed inside their readers.
    pub is_fused: bool,
    pub online: Option<Online>,
    pub sliding: Option<Sliding>,
    /// Whether the schedule is to serve other sizes than these too.
    pub is_open: bool,
    /// Whether a GPU's products use tensor cores where they can.
    pub has_tensor_cores: bool,
    /// Whether only a measurement can show that the recipe is good, so it is never the default.
    pub needs_measurement: bool,
}

/// A recurrence whose only reader takes one step of it at each position of one of its own axes.
#[derive(Clone, Copy)]
pub struct Sliding {
    pub recurrence: TensorId,
    pub reader: TensorId,
    /// The reader's axis.
    pub axis: usize,
}

/// Gives the step that rewrites a stage, or `None` if the rule does not suit the stage.
type Rule = fn(&Sketch, TensorId) -> Option<Primitive>;

/// On a GPU, a reduction may be split into these numbers of parts, which separate blocks compute.
/// The next two constants bound the terms of a part and the partial outputs per compute unit.
const BLOCK_PARTS: [i64; 5] = [2, 4, 8, 16, 64];
const MIN_TERMS_PER_PART: i64 = 64;
const OUTPUTS_PER_UNIT: i64 = 8192;

pub fn all(task: &Task, target: &Target, numerics: Numerics) -> Vec<Recipe> {
    let plain = Recipe::new(Sketch::new(ScheduledFunc::new(task), target));
    let mut recipes = Vec::new();
    for base in [Some(plain.clone()), inlined(&plain)].into_iter().flatten() {
        for (number, set) in layouts::choices(task, &base.sketch).iter().enumerate() {
            let is_first = number == 0 || !task.candidates.is_empty();
            let Some(recipe) = base.with_layouts(set) else { continue };
            recipes.extend(recipe.with_algorithms(numerics, is_first));
        }
    }
    recipes.extend(plain.online(numerics).filter(|_| task.candidates.is_empty()));
    if recipes.is_empty() { vec![plain] } else { recipes }
}

/// The recipe that inlines every stage without a reduction, unless that would put a function like
/// `exp` inside a register tile. `None` if nothing can be inlined.
fn inlined(plain: &Recipe) -> Option<Recipe> {
    let (mut recipe, before) = (plain.clone(), &plain.sketch.scheduled);
    for stage in plain.stages() {
        let tensor = recipe.sketch.scheduled.find(before.name(stage)).ok()?;
        let body = &before.stage(stage).body;
        let is_costly = body.any(&|node| matches!(node, Expr::Unary(..)))
            && before.readers(stage).any(|reader| is_heavy(before, reader));
        if body.reduction().is_none() && !before.func.outputs.contains(&stage) && !is_costly {
            recipe.sketch.apply(tensor, Primitive::Inline);
        }
    }
    (!recipe.sketch.steps.is_empty()).then_some(recipe)
}

impl Recipe {
    pub fn new(sketch: Sketch) -> Self {
        let (copies, operands, rewrites, inner, matrices) = Default::default();
        let (is_fused, online, sliding, has_tensor_cores, needs_measurement) = Default::default();
        Self {
            sketch,
            copies,
            operands,
            rewrites,
            inner,
            matrices,
            is_fused,
            online,
            sliding,
            is_open: false,
            has_tensor_cores,
            needs_measurement,
        }
    }

    /// Applies the first choice of each rewrite, consumers first, and gives the new stages their roles.
    pub fn with_first_rewrites(mut self) -> Self {
        for (stage, choices) in self.rewrites.clone().into_iter().rev() {
            let made = self.apply(stage, choices[0].clone()).expect("each choice is legal");
            let (scheduled, constants) =
                (&self.sketch.scheduled, self.sketch.scheduled.constants());
            let has_table = |id: TensorId| TableSum::of(scheduled, id).is_some();
            for id in made {
                let follows =
                    constants[id.0] || has_table(id) && scheduled.readers(id).all(has_table);
                if follows { &mut self.operands } else { &mut self.inner }.push(id);
            }
        }
        self
    }

    /// Keeps the choices of rewrite that are legal on the task with open sizes. A window may reach
    /// its input's end at one size, and stop short of it at another.
    pub fn for_every_size(mut self, open: &Task) -> Option<Self> {
        self.is_open = true;
        if self.rewrites.is_empty() {
            return Some(self);
        }
        let scheduled = replay(open, &Schedule { steps: self.sketch.steps.clone() }).ok()?;
        for (stage, choices) in &mut self.rewrites {
            let stage = scheduled.find_stage(self.sketch.scheduled.name(*stage)).ok()?;
            let window = SlidingWindow::find(&scheduled.func, stage)?;
            let legal = Vec::from_iter(window.tiles().into_iter().map(|it| window.primitive(it)));
            choices.retain(|choice| legal.contains(choice));
        }
        self.rewrites.iter().all(|(_, choices)| !choices.is_empty()).then_some(self)
    }

    /// Whether the stage's reader may have it computed in its own loops.
    pub fn is_producer(&self, stage: TensorId) -> bool {
        self.inner.contains(&stage) || self.is_fused && self.stages().contains(&stage)
    }

    /// The stages that run on every call and are neither copies nor prepared operands.
    pub fn stages(&self) -> Vec<TensorId> {
        let (scheduled, constants) = (&self.sketch.scheduled, self.sketch.scheduled.constants());
        let all = scheduled.func.stages.iter().map(|stage| stage.output);
        all.filter(|id| {
            !constants[id.0] && !self.copies.contains(id) && !self.operands.contains(id)
        })
        .collect()
    }

    /// Whether the recipe fuses only light stages, like a softmax's, which are best computed a row
    /// at a time.
    pub fn is_row_wise(&self) -> bool {
        self.is_fused
            && !self.stages().into_iter().any(|stage| is_heavy(&self.sketch.scheduled, stage))
    }

    fn with_layouts(&self, layouts: &Layouts) -> Option<Self> {
        let mut recipe = self.clone();
        for (name, layout) in layouts {
            let tensor = recipe.sketch.scheduled.find(name).ok()?;
            if recipe.sketch.scheduled.layouts[tensor.0] != *layout {
                let conversions = recipe.apply(tensor, Primitive::Layout(layout.clone()))?;
                recipe.copies.extend(conversions);
            }
        }
        Some(recipe)
    }

    /// This recipe and one for each algorithm that suits it. Algorithms that copy their operands
    /// need only one set of layouts, so they are added only if `with_copying`.
    fn with_algorithms(mut self, numerics: Numerics, with_copying: bool) -> Vec<Self> {
        let exact = numerics.keeps_terms();
        let always: [Rule; 3] =
            [|_, _| Some(Primitive::Phases), |_, _| Some(Primitive::Triangle), short_parts];
        for rule in always {
            self = self.rewritten(rule).unwrap_or(self);
        }
        if let Some(gpu) = self.sketch.target.isa.gpu() {
            return self.for_gpu(gpu, exact);
        }
        let mut others = vec![self.fused(), self.rewritten(parts_for_threads)];
        if with_copying {
            others.push(self.rewritten(im2col).map(Self::needing_measurement));
        }
        others.extend([self.by_winograd(exact), self.in_matrices()]);
        if !exact {
            others.push(self.rewritten(factor));
        }
        if numerics >= Numerics::Loose && with_copying {
            let rules: [Rule; 2] = [strassen::<1>, strassen::<2>];
            others.extend(rules.map(|rule| self.rewritten(rule).map(Self::needing_measurement)));
        }
        [self].into_iter().chain(others.into_iter().flatten()).collect()
    }

    fn for_gpu(self, gpu: Gpu, exact: bool) -> Vec<Self> {
        let mut others = BLOCK_PARTS.map(|parts| self.in_parts(parts, gpu)).to_vec();
        others.push(self.fused());
        if !exact {
            others.push(self.rewritten(factor));
            let rules: [Rule; 2] = [winograd::<2>, winograd::<4>];
            others.extend(rules.map(|rule| self.rewritten(rule).map(Self::needing_measurement)));
        }
        // Every stage has knobs of its own.
        let all = [self].into_iter().chain(others.into_iter().flatten());
        let mut all =
            Vec::from_iter(all.map(|it| Self { copies: Vec::new(), operands: Vec::new(), ..it }));
        let suits_tensor_cores = |recipe: &&Self| {
            let suits = |stage| terms_for_tensor_cores(&recipe.sketch, stage, gpu).is_some();
            !recipe.is_fused && recipe.stages().into_iter().any(suits)
        };
        let with_dots = Vec::from_iter(all.iter().filter(suits_tensor_cores).cloned());
        all.extend(with_dots.into_iter().map(|it| Self { has_tensor_cores: true, ..it }));
        all
    }

    fn online(&self, numerics: Numerics) -> Option<Self> {
        let (sketch, online) = online::sketch(&self.sketch, numerics)?;
        Some(Self { is_fused: true, online: Some(online), ..Self::new(sketch) })
    }

    /// Whether the recipe is online, and two passes would store a square or read a row from afar.
    pub fn should_go_online(&self) -> bool {
        let near = self.sketch.target.caches.l3 / 8;
        self.online.is_some_and(|online| online.is_heavy || 4 * online.terms > near)
    }

    fn needing_measurement(self) -> Self {
        Self { needs_measurement: true, ..self }
    }

    /// The recipe that lets producers be computed inside their consumers, if any can be.
    fn fused(&self) -> Option<Self> {
        let (stages, scheduled) = (self.stages(), &self.sketch.scheduled);
        let can_move = |id: &TensorId| {
            !scheduled.func.outputs.contains(id)
                && scheduled.readers(*id).all(|reader| stages.contains(&reader))
        };
        let (mut recipe, lanes) =
            (Self { is_fused: true, ..self.clone() }, self.sketch.target.isa.lanes());
        let producers: Vec<_> = stages.iter().copied().filter(can_move).collect();
        // Pad the largest producers' rows to whole vectors, so that none straddles a cache line.
        let elements = |id: &TensorId| scheduled.func.tensor(*id).elements().typical();
        let most = producers.iter().map(elements).max()?;
        for &producer in producers
            .iter()
            .filter(|id| elements(id) == most && scheduled.layouts[id.0].is_row_major())
        {
            if let [_, .., row] = scheduled.func.tensor(producer).shape.typical()[..]
                && row > 2 * lanes
                && row % lanes != 0
            {
                let rank = scheduled.func.tensor(producer).shape.len();
                recipe.apply(producer, Primitive::Layout(Layout::blocked(rank, rank - 1, lanes)));
            }
        }
        Some(recipe)
    }

    /// The recipe that splits reductions into `parts` for a GPU. The partial results are laid out
    /// like the output, so that both kernels can use vector accesses.
    fn in_parts(&self, parts: i64, gpu: Gpu) -> Option<Self> {
        let mut recipe = self.clone();
        for stage in self.stages() {
            let Some(primitive) = parts_for_blocks(&self.sketch.scheduled, stage, parts, gpu)
            else {
                continue;
            };
            let partial = recipe.apply(stage, primitive)?[0];
            let inner = self.sketch.scheduled.layouts[stage.0].0.iter();
            let inner = inner.map(|&piece| Piece { axis: piece.axis + 1, ..piece });
            let layout = Layout([Piece { axis: 0, step: 1 }].into_iter().chain(inner).collect());
            if !layout.is_row_major() {
                recipe.apply(partial, Primitive::Layout(layout))?;
            }
        }
        (recipe.sketch.steps.len() > self.sketch.steps.len()).then_some(recipe)
    }

    fn in_matrices(&self) -> Option<Self> {
        let sketch = Some(&self.sketch).filter(|sketch| sketch.target.extensions.amx)?;
        let heavy = self.stages().into_iter().filter(|&stage| is_heavy(&sketch.scheduled, stage));
        let split = |stage| Some((stage, TermSplit::for_matrices(sketch, stage)?));
        let matrices = Vec::from_iter(heavy.filter_map(split));
        (!matrices.is_empty()).then(|| Self { matrices, ..self.clone() })
    }

    fn by_winograd(&self, exact: bool) -> Option<Self> {
        // Only x86 has a dot product for the 16-bit operands that integers become.
        let has_dot = matches!(self.sketch.target.isa, Isa::Avx2 | Isa::Avx512);
        let suits = |window: &SlidingWindow| if window.is_integer() { has_dot } else { !exact };
        let scheduled = &self.sketch.scheduled;
        let choices = |stage| {
            let window = SlidingWindow::find(&scheduled.func, stage).filter(suits)?;
            let choices = Vec::from_iter(window.tiles().into_iter().map(|it| window.primitive(it)));
            (!choices.is_empty()).then_some((stage, choices))
        };
        let rewrites = Vec::from_iter(self.stages().into_iter().filter_map(choices));
        (!rewrites.is_empty() && !scheduled.is_past_rewrites)
            .then(|| Self { rewrites, ..self.clone() })
    }

    /// The recipe with the rule applied to every stage that it suits, or `None` if it suits none.
    fn rewritten(&self, rule: impl Fn(&Sketch, TensorId) -> Option<Primitive>) -> Option<Self> {
        let mut recipe = self.clone();
        for stage in self.stages() {
            let Some(primitive) = rule(&recipe.sketch, stage) else { continue };
            let Some(new) = recipe.apply(stage, primitive.clone()) else { continue };
            match primitive {
                Primitive::Im2col(_) | Primitive::Factor(_) => recipe.operands.extend(new),
                Primitive::Strassen(_) => {
                    recipe.operands.extend(&new[..2]);
                    recipe.copies.push(stage);
                }
                _ => {}
            }
        }
        (recipe.sketch.steps.len() > self.sketch.steps.len()).then_some(recipe)
    }

    /// Applies a step, and returns the tensors that it added.
    fn apply(&mut self, tensor: TensorId, primitive: Primitive) -> Option<Vec<TensorId>> {
        let before = self.sketch.scheduled.func.tensors.len();
        self.sketch.apply(tensor, primitive)?;
        Some((before..self.sketch.scheduled.func.tensors.len()).map(TensorId).collect())
    }
}

/// For a stage with few outputs, the reduction axis to split and the total number of terms. The
/// axis is the outermost that gives enough parts, so that each part is contiguous in memory.
fn axis_to_split(scheduled: &ScheduledFunc, tensor: TensorId) -> Option<(&Axis, i64)> {
    let stage = scheduled.stage(tensor);
    let (_, reduced, _) = stage.body.reduction()?;
    let axes = reduced.iter().map(|var| &stage.axes[var.0]);
    let terms = axes.clone().fold(1i64, |terms, axis| terms.saturating_mul(axis.extent.typical()));
    let has_few_outputs = scheduled.func.tensor(tensor).elements().typical() < LONG_REDUCTION;
    axes.rev()
        .max_by_key(|axis| axis.extent.typical().min(ENOUGH_PARTS))
        .filter(|_| has_few_outputs)
        .zip(Some(terms))
}

/// Splits a very long reduction, for accuracy.
fn short_parts(sketch: &Sketch, stage: TensorId) -> Option<Primitive> {
    let (axis, terms) = axis_to_split(&sketch.scheduled, stage)?;
    let length = (TERMS_IN_A_PART / (terms / axis.extent.typical())).max(1);
    (terms >= INACCURATE_REDUCTION).then(|| Primitive::SplitReduction(axis.name.clone(), length))
}

/// Splits a long reduction into one part for each thread.
fn parts_for_threads(sketch: &Sketch, stage: TensorId) -> Option<Primitive> {
    let (axis, _) = axis_to_split(&sketch.scheduled, stage)
        .filter(|(axis, _)| axis.extent.typical() >= LONG_REDUCTION)?;
    let has_parts =
        sketch.steps.iter().any(|s| matches!(s.primitive, Primitive::SplitReduction(..)));
    let terms =
        (axis.extent.typical() as usize).div_ceil(sketch.target.threads).next_multiple_of(256);
    (!has_parts).then(|| Primitive::SplitReduction(axis.name.clone(), terms as i64))
}

/// Splits a reduction among a GPU's blocks, if its outputs alone are too few to fill the device.
fn parts_for_blocks(
    scheduled: &ScheduledFunc,
    tensor: TensorId,
    parts: i64,
    gpu: Gpu,
) -> Option<Primitive> {
    let stage = scheduled.stage(tensor);
    let (_, reduced, _) = stage.body.reduction()?;
    let axes = reduced.iter().map(|var| &stage.axes[var.0]);
    let terms = axes.clone().fold(1i64, |terms, axis| terms.saturating_mul(axis.extent.typical()));
    let axis = axes.max_by_key(|axis| axis.extent.typical())?;
    let length = (axis.extent.typical() as u64)
        .div_ceil(parts as u64)
        .next_multiple_of(Gpu::WIDEST as u64) as i64;
    let pays = terms / parts >= MIN_TERMS_PER_PART
        && length < axis.extent.typical()
        && scheduled.func.tensor(tensor).elements().typical()
            <= i64::from(gpu.units) * OUTPUTS_PER_UNIT / parts;
    (pays && gpu.warp > 1).then(|| Primitive::SplitReduction(axis.name.clone(), length))
}

/// Winograd's algorithm for floats, with the largest tiles whose sides are at most this long.
fn winograd<const SIDE: i64>(sketch: &Sketch, stage: TensorId) -> Option<Primitive> {
    let window =
        SlidingWindow::find(&sketch.scheduled.func, stage).filter(|it| !it.is_integer())?;
    let tiles = window.tiles().into_iter().filter(|tile| tile.iter().all(|&side| side <= SIDE));
    let tile = tiles.max_by_key(|[height, width]| height * width)?;
    (tile[0].max(tile[1]) > SIDE / 2).then(|| window.primitive(tile))
}

fn strassen<const LEVELS: i64>(sketch: &Sketch, stage: TensorId) -> Option<Primitive> {
    let (product, axes) =
        (MatrixProduct::find(&sketch.scheduled, stage)?, &sketch.scheduled.stage(stage).axes);
    let is_large =
        product.axes.iter().all(|var| axes[var.0].extent.typical() >= STRASSEN_EXTENT * LEVELS);
    is_large.then_some(Primitive::Strassen(LEVELS))
}

/// The number of combinations of values of the axes that the expressions' reads use.
fn distinct_values(scheduled: &ScheduledFunc, stage: TensorId, exprs: &[&Expr]) -> f64 {
    let axes = &scheduled.stage(stage).axes;
    let mut is_used = vec![false; axes.len()];
    for read in exprs.iter().flat_map(|expr| expr.reads()) {
        read.subscripts.iter().for_each(|at| at.for_each_var(|var| is_used[var.0] = true));
    }
    axes.iter()
        .zip(is_used)
        .filter(|&(_, is_used)| is_used)
        .map(|(axis, _)| axis.extent.typical() as f64)
        .product()
}

/// Unfolds a row-major operand that a window slides over, or that is read with a stride.
fn im2col(sketch: &Sketch, stage: TensorId) -> Option<Primitive> {
    let (scheduled, constants) = (&sketch.scheduled, sketch.scheduled.constants());
    let (.., term) = scheduled.stage(stage).body.reduction()?;
    let unfolds = |factor: &&Expr| {
        let Expr::Read(read) = factor else { return false };
        let elements = distinct_values(scheduled, stage, &[factor]);
        !constants[read.tensor.0]
            && scheduled.layouts[read.tensor.0].is_row_major()
            && read.subscripts.iter().any(|at| at.terms().len() > 1 || at.step() > 1)
            && elements <= MAX_UNFOLDED_ELEMENTS
            && elements * FACTOR_REUSE <= distinct_values(scheduled, stage, &[term])
    };
    let read = term.factors().into_iter().find(unfolds)?.reads()[0];
    Some(Primitive::Im2col(scheduled.name(read.tensor).into()))
}

/// In a product of three or more reads, hoists the pair whose product has the fewest elements.
fn factor(sketch: &Sketch, stage: TensorId) -> Option<Primitive> {
    let scheduled = &sketch.scheduled;
    let (.., term) = scheduled.stage(stage).body.reduction()?;
    let reads: Vec<_> = term.factors().into_iter().filter(|f| matches!(f, Expr::Read(_))).collect();
    let pairs = (0..reads.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
    // A step names tensors and not reads, so it can only pick each tensor's earliest reads.
    let tensor = |at: usize| reads[at].reads()[0].tensor;
    let is_nameable = |&[first, second]: &[usize; 2]| {
        (0..first).all(|at| tensor(at) != tensor(first))
            && (0..second).all(|at| at == first || tensor(at) != tensor(second))
    };
    let sized = pairs.filter(is_nameable).map(|pair| pair.map(|at| reads[at]));
    let sized = sized.map(|pair| (distinct_values(scheduled, stage, &pair), pair));
    let (elements, pair) = sized.min_by(|(a, _), (b, _)| a.total_cmp(b))?;
    let pays = elements * FACTOR_REUSE <= distinct_values(scheduled, stage, &[term])
        && elements <= MAX_UNFOLDED_ELEMENTS;
    pays.then(|| Primitive::Factor(pair.map(|read| scheduled.name(read.reads()[0].tensor).into())))
}
