//! A fully scheduled stage for a CPU, and the legality checks that need the whole schedule.
//!
//! The stage's loops must come in this order:
//!
//! ```text
//! rounds  parallel ..  serial ..  serial reductions ..  unrolled or interleaved ..  vector  dot
//!                                 └──────────────── the register tile ─────────────────────────┘
//! ```

pub mod matrix;

use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{DType, Expr, Index, Isa, Product, Read, TensorId, Var};

use crate::narrow::{index_type, varying};
use crate::scheduled_func::{Refusal, ScheduledFunc, iterations};
use crate::{Error, order};
use matrix::MatrixTile;

/// The most copies of a statement that unrolling may make.
pub const MAX_UNROLLED: i64 = 1024;
pub struct CpuStage {
    pub tensor: TensorId,
    /// The stage's loops that run more than once, other than `dot`.
    pub loops: Vec<Loop>,
    pub dot: Option<Loop>,
    pub matrix: Option<MatrixTile>,
    /// Whether the first loop counts the rounds of `stagger`, and has parallel loops inside it.
    pub has_rounds: bool,
    /// The positions in `loops` of the first serial loop inside the parallel ones, the tile, and the
    /// first unrolled loop.
    pub serial_start: usize,
    pub tile_start: usize,
    pub unrolled_start: usize,
    /// The producers computed inside this stage, each after the number of `loops` around it.
    pub producers: Vec<(usize, TensorId)>,
    /// The stage's expression, over the loops' variables.
    pub body: Expr,
}

impl CpuStage {
    pub fn new(scheduled: &ScheduledFunc, tensor: TensorId, isa: Isa) -> Result<Self, Error> {
        let all = &scheduled.nests[tensor.0].loops;
        let non_unit = |count: usize| all[..count].iter().filter(|each| each.extent > 1);
        let mut loops: Vec<Loop> = non_unit(all.len()).copied().collect();
        let dot = loops.pop_if(|each| each.kind == LoopKind::Dot);
        let producers = scheduled
            .attached_to(tensor)
            .map(|(producer, at)| (non_unit(at.depth).count(), producer));
        let producers: Vec<_> = producers.collect();
        let is_rolled = |each: &&Loop| matches!(each.kind, LoopKind::Parallel | LoopKind::Serial);
        let is_parallel = |each: &&Loop| each.kind == LoopKind::Parallel;
        let round = scheduled.nests[tensor.0].stagger.map(|stagger| stagger.round);
        let has_rounds = matches!(&loops[..], [first, second, ..]
            if Some(first.var) == round && is_parallel(&second));
        let rounds = usize::from(has_rounds);
        let serial_start = rounds + loops[rounds..].iter().take_while(is_parallel).count();
        let unrolled_start = loops.iter().take_while(is_rolled).count();
        let last_spatial = loops[..unrolled_start].iter().rposition(|each| !each.reduces);
        let producer_depths = producers.iter().map(|&(depth, _)| depth);
        let tile_start = producer_depths.fold(last_spatial.map_or(0, |at| at + 1), usize::max);

        let body = scheduled.body_in_loops(tensor);
        let matrix = None;
        let stage = Self {
            tensor,
            loops,
            dot,
            matrix,
            has_rounds,
            serial_start,
            tile_start,
            unrolled_start,
            producers,
            body,
        };
        stage
            .checked(scheduled, isa)
            .map_err(|why| Error::Stage { stage: scheduled.name(tensor).into(), why })
    }

    fn checked(mut self, scheduled: &ScheduledFunc, isa: Isa) -> Result<Self, Refusal> {
        self.check_order(scheduled)?;
        order::check(scheduled, self.tensor, &self.loops)?;
        self.matrix = MatrixTile::of(scheduled, &self)?;
        self.check_tile(scheduled, isa)?;
        scheduled.check_sizes(self.tensor)?;
        Ok(self)
    }

    pub fn vector_loop(&self) -> Option<Loop> {
        self.loops.last().copied().filter(|each| each.kind == LoopKind::Vector)
    }

    pub fn unrolled_loops(&self) -> &[Loop] {
        let inner = self.loops[self.unrolled_start..].iter();
        let is_copied = |each: &&Loop| !matches!(each.kind, LoopKind::Matrix | LoopKind::Vector);
        &self.loops[self.unrolled_start..][..inner.take_while(is_copied).count()]
    }

    /// The reduction loops outside the tile. Partial results are stored between their iterations.
    pub fn outer_reductions(&self) -> impl Iterator<Item = &Loop> {
        self.loops[..self.tile_start].iter().filter(|each| each.reduces)
    }

    /// How many accumulators the tile carries from one basic block to the next. It needs none if a
    /// single block computes the whole reduction.
    pub fn accumulators(&self) -> usize {
        let carried = self.loops.iter().any(|each| {
            each.reduces && matches!(each.kind, LoopKind::Serial | LoopKind::Interleaved)
        });
        let separate = |each: &&Loop| !each.reduces || each.kind == LoopKind::Interleaved;
        let carried = carried || self.matrix.is_some();
        if carried { iterations(self.unrolled_loops().iter().filter(separate)) as usize } else { 0 }
    }

    /// The subscripts of the element that an iteration computes.
    pub fn subscripts<'a>(&self, scheduled: &'a ScheduledFunc) -> &'a [Index] {
        &scheduled.nests[self.tensor.0].axes[..scheduled.func.tensor(self.tensor).shape.len()]
    }

    fn check_order(&self, scheduled: &ScheduledFunc) -> Result<(), Refusal> {
        let name = |each: &Loop| &scheduled.names[each.var.0];
        scheduled.require_whole_inputs(self.tensor)?;
        if scheduled.nests[self.tensor.0].shared_fetch.is_some() {
            return Err("only a GPU has shared memory".into());
        }
        for (at, each) in self.loops.iter().enumerate() {
            match each.kind {
                LoopKind::Block | LoopKind::Thread | LoopKind::Virtual => Err(format!(
                    "{} is bound to blocks or threads, which only a GPU has",
                    name(each)
                )),
                LoopKind::Parallel if scheduled.nests[self.tensor.0].attachment.is_some() => {
                    Err(format!("{} is parallel inside another stage's loop", name(each)))
                }
                LoopKind::Parallel if at > self.serial_start => {
                    Err(format!("{} is parallel, so the loops around it must be", name(each)))
                }
                LoopKind::Serial if at > self.unrolled_start => {
                    let around = name(&self.loops[self.unrolled_start]);
                    Err(format!("{} is inside {around}, so it must be unrolled", name(each)))
                }
                LoopKind::Vector if at + 1 < self.loops.len() => {
                    Err(format!("{} is vectorized, so it must be the innermost loop", name(each)))
                }
                LoopKind::Dot => {
                    Err(format!("{} is a dot product, so it must come last", name(each)))
                }
                _ => Ok(()),
            }?;
        }
        for &(depth, producer) in &self.producers {
            let place = match depth {
                _ if depth < self.serial_start => "outside a parallel loop",
                _ if depth > self.unrolled_start => "inside an unrolled or vectorized loop",
                _ => continue,
            };
            return Err(format!("{} is computed {place}", scheduled.name(producer)));
        }
        Ok(())
    }

    fn check_tile(&self, scheduled: &ScheduledFunc, isa: Isa) -> Result<(), Refusal> {
        let (tensors, dtype) = (&scheduled.func.tensors, scheduled.func.tensor(self.tensor).dtype);
        let reduced = self.body.reduction().map(|(.., term)| term.dtype(tensors));
        if iterations(self.unrolled_loops()) > MAX_UNROLLED {
            return Err(format!("unrolling makes more than {MAX_UNROLLED} copies"));
        }
        let most = isa.accumulators() / reduced.map_or(1, DType::registers);
        if self.accumulators() > most {
            let wanted = self.accumulators();
            return Err(format!(
                "its tile has {wanted} accumulators, and {isa} has room for {most}"
            ));
        }
        if self.outer_reductions().next().is_some() && reduced != Some(dtype) {
            return Err("its reduction has another type than its output, so partial results \
                cannot wait there; move the reduction's loops inward"
                .into());
        }
        let product =
            self.dot.and(self.body.reduction()).and_then(|(.., term)| Product::of(term, tensors));
        let offset = product.as_ref().and_then(|product| product.offset);
        let mut scales = product.and_then(|product| product.scales).unwrap_or_default();
        scales.extend(offset);
        let moves = |node: &Expr| {
            node.indices().iter().any(|at| self.dot.is_some_and(|dot| at.uses(dot.var)))
        };
        if scales.iter().any(|scale| scale.any(&moves)) {
            return Err("the terms of its dot product have different scales".into());
        }
        let Some(Loop { var, extent, reduces, .. }) = self.vector_loop() else { return Ok(()) };
        if extent > isa.lanes() {
            let (name, lanes) = (&scheduled.names[var.0], isa.lanes());
            return Err(format!("{name} has {extent} iterations, and a vector has {lanes} lanes"));
        }
        let has_scalar_result = if reduces {
            reduced == Some(DType::I64)
        } else {
            matches!(dtype, DType::I64 | DType::Bool)
        };
        let moving = varying(&self.body, var, tensors).filter(|_| !has_scalar_result);
        let moving = moving.ok_or("vector lanes cannot hold i64 values, or load or store bools")?;
        match self.body.reads().into_iter().all(|read| self.lanes_reach(scheduled, read, &moving)) {
            true => Ok(()),
            false => Err("its lanes would read more than 2³¹ elements apart".into()),
        }
    }

    /// Whether a vector can make this read: an offset that needs 64 bits must be the same in all
    /// lanes. `moving` holds the lane's variable, then the lookups that vary with it.
    fn lanes_reach(&self, scheduled: &ScheduledFunc, read: &Read, moving: &[Var]) -> bool {
        let tensor = read.tensor;
        let elements = scheduled.layouts[tensor.0].elements(scheduled.stored_shape(tensor));
        if elements.typical() <= i32::MAX.into() {
            return true;
        }
        let offset =
            scheduled.offset(tensor, &scheduled.stored_subscripts(tensor, &read.subscripts));
        let (lane, lookups) = (moving[0], self.lookups());
        let is_linear = offset.stride(lane).is_some();
        let (computed, _) =
            offset.partition(|var| lookups.contains(&var) || (var == lane && !is_linear));
        index_type(&computed, &scheduled.ranges) == DType::I32
            || !computed.any_var(&mut |var| moving.contains(&var))
    }

    /// The variables that the stage's lookups bind.
    pub fn lookups(&self) -> Vec<Var> {
        let mut vars = Vec::new();
        self.body.visit(&mut |node| {
            if let Expr::Lookup(var, ..) = node {
                vars.push(*var);
            }
        });
        vars
    }
}
