//! A stage once every step has been applied, and the checks that can be made only then.
//!
//! Its loops must then come in this order:
//!
//! ```text
//! parallel ..  serial ..  serial reductions ..  unrolled or interleaved ..  vector
//!                         └──────────────── the register tile ────────────────────┘
//! ```

use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{DType, Expr, Index, Isa, Read, TensorId, Var};

use crate::Error;
use crate::narrow::{index_type, varying};
use crate::scheduled_func::{Refusal, ScheduledFunc, iterations};

/// The most copies of a statement that unrolling may make.
pub const MOST_UNROLLED: i64 = 1024;
pub struct CpuStage {
    pub tensor: TensorId,
    /// Those that run more than once.
    pub loops: Vec<Loop>,
    /// The positions in `loops` of the first serial loop, the tile, and the first unrolled loop.
    pub serial_start: usize,
    pub tile_start: usize,
    pub unrolled_start: usize,
    /// The stages computed inside this one, each with the number of loops around it.
    pub guests: Vec<(usize, TensorId)>,
    /// The stage's expression, over the loops' variables.
    pub body: Expr,
}

impl CpuStage {
    pub fn new(program: &ScheduledFunc, tensor: TensorId, isa: Isa) -> Result<Self, Error> {
        let all = &program.nests[tensor.0].loops;
        let running = |count: usize| all[..count].iter().filter(|each| each.extent > 1);
        let loops: Vec<Loop> = running(all.len()).copied().collect();
        let guests = program.guests(tensor).map(|(guest, at)| (running(at.depth).count(), guest));
        let guests: Vec<_> = guests.collect();
        let is_rolled = |each: &&Loop| matches!(each.kind, LoopKind::Parallel | LoopKind::Serial);
        let serial_start = loops.iter().take_while(|each| each.kind == LoopKind::Parallel).count();
        let unrolled_start = loops.iter().take_while(is_rolled).count();
        let last_spatial = loops[..unrolled_start].iter().rposition(|each| !each.reduces);
        let tile_start = guests.iter().fold(last_spatial.map_or(0, |at| at + 1), |a, b| a.max(b.0));

        let body = program.body_in_loops(tensor);
        let placed = Self { tensor, loops, serial_start, tile_start, unrolled_start, guests, body };
        let checked = placed.check_order(program).and_then(|()| placed.check_tile(program, isa));
        let checked = checked.and_then(|()| program.check_sizes(tensor));
        checked.map_err(|why| Error::Stage { stage: program.name(tensor).into(), why })?;
        Ok(placed)
    }

    pub fn vector_loop(&self) -> Option<Loop> {
        self.loops.last().copied().filter(|each| each.kind == LoopKind::Vector)
    }

    pub fn unrolled_loops(&self) -> &[Loop] {
        &self.loops[self.unrolled_start..self.loops.len() - self.vector_loop().iter().len()]
    }

    /// The reduction's loops outside the tile, across which partial results wait in the output.
    pub fn outer_reductions(&self) -> impl Iterator<Item = &Loop> {
        self.loops[..self.tile_start].iter().filter(|each| each.reduces)
    }

    /// How many values the tile carries from block to block; none if one block does it all.
    pub fn accumulators(&self) -> usize {
        let carried = self.loops.iter().any(|each| {
            each.reduces && matches!(each.kind, LoopKind::Serial | LoopKind::Interleaved)
        });
        let separate = |each: &&Loop| !each.reduces || each.kind == LoopKind::Interleaved;
        if carried { iterations(self.unrolled_loops().iter().filter(separate)) as usize } else { 0 }
    }

    /// The subscripts of the element that an iteration computes.
    pub fn subscripts<'a>(&self, program: &'a ScheduledFunc) -> &'a [Index] {
        &program.nests[self.tensor.0].axes[..program.func.tensor(self.tensor).shape.len()]
    }

    fn check_order(&self, program: &ScheduledFunc) -> Result<(), Refusal> {
        let name = |each: &Loop| &program.names[each.var.0];
        let fallback = program.fallbacks.iter().filter(|own| own.output == self.tensor);
        let mut operands = fallback.flat_map(|own| own.body.reads()).map(|read| read.tensor);
        if let Some(input) = operands.find(|own| program.nests[own.0].host.is_some()) {
            return Err(format!(
                "Winograd's algorithm needs all of {} stored",
                program.name(input)
            ));
        }
        if program.nests[self.tensor.0].sharing.is_some() {
            return Err("only a GPU has shared memory".into());
        }
        for (at, each) in self.loops.iter().enumerate() {
            match each.kind {
                LoopKind::Block | LoopKind::Thread | LoopKind::Virtual => Err(format!(
                    "{} is bound to blocks or threads, which only a GPU has",
                    name(each)
                )),
                LoopKind::Parallel if program.nests[self.tensor.0].host.is_some() => {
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
                _ => Ok(()),
            }?;
        }
        for &(depth, guest) in &self.guests {
            let place = match depth {
                _ if depth < self.serial_start => "outside a parallel loop",
                _ if depth > self.unrolled_start => "inside an unrolled or vectorized loop",
                _ => continue,
            };
            return Err(format!("{} is computed {place}", program.name(guest)));
        }
        Ok(())
    }

    fn check_tile(&self, program: &ScheduledFunc, isa: Isa) -> Result<(), Refusal> {
        let (tensors, dtype) = (&program.func.tensors, program.func.tensor(self.tensor).dtype);
        let reduced = self.body.reduction().map(|(.., term)| term.dtype(tensors));
        if iterations(self.unrolled_loops()) > MOST_UNROLLED {
            return Err(format!("unrolling makes more than {MOST_UNROLLED} copies"));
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
        let Some(Loop { var, extent, reduces, .. }) = self.vector_loop() else { return Ok(()) };
        if extent > isa.lanes() {
            let (name, lanes) = (&program.names[var.0], isa.lanes());
            return Err(format!("{name} has {extent} iterations, and a vector has {lanes} lanes"));
        }
        let spread = if reduces {
            reduced == Some(DType::I64)
        } else {
            matches!(dtype, DType::I64 | DType::Bool)
        };
        let moving = varying(&self.body, var, tensors).filter(|_| !spread);
        let moving = moving.ok_or("vector lanes cannot hold i64 values, or load or store bools")?;
        match self.body.reads().into_iter().all(|read| self.lanes_reach(program, read, &moving)) {
            true => Ok(()),
            false => Err("its lanes would read more than 2³¹ elements apart".into()),
        }
    }

    /// An offset that needs 64 bits must be the same for all lanes. `moving` starts with the lane.
    fn lanes_reach(&self, program: &ScheduledFunc, read: &Read, moving: &[Var]) -> bool {
        let tensor = read.tensor;
        if program.layouts[tensor.0].elements(program.stored_shape(tensor)) <= i32::MAX.into() {
            return true;
        }
        let offset = program.offset(tensor, &program.stored_subscripts(tensor, &read.subscripts));
        let (lane, lookups) = (moving[0], self.lookups());
        let is_linear = offset.stride(lane).is_some();
        let (computed, _) =
            offset.partition(|var| lookups.contains(&var) || (var == lane && !is_linear));
        index_type(&computed, &program.ranges) == DType::I32
            || !computed.any_var(&mut |var| moving.contains(&var))
    }

    /// The variables that its lookups bind.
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
