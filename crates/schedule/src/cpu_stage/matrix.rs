//! A register tile whose sums are in matrix registers, and what that asks of its operands.
//!
//! ```text
//! serial reductions ..  unrolled ..  rows    words   vector  dot
//!                                    └── matrix ─┘
//! ```
//!
//! One instruction does the last four loops. The left factor has a row of words for each of the
//! `rows`, and the right one a row of lanes for each of the `words`.

use tunesmith_ir::loops::{MATRIX_REGISTERS, MATRIX_SIDE};
use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{BinaryOp, DType, Expr, Index, MAX_CHAIN, ReduceOp, Size, TensorId};

use super::CpuStage;
use crate::scheduled_func::{Refusal, ScheduledFunc, iterations};

#[derive(Clone)]
pub struct MatrixTile {
    pub rows: Loop,
    pub words: Loop,
    pub lanes: Loop,
    pub dot: Loop,
    /// The tile's serial loops, and its unrolled ones.
    pub steps: Vec<Loop>,
    pub unrolled: Vec<Loop>,
    /// The left factor, and the right one.
    pub factors: [MatrixFactor; 2],
    /// An output exists where all of these are `>= 0`.
    pub guards: Vec<Index>,
}

#[derive(Clone)]
pub struct MatrixFactor {
    pub tensor: TensorId,
    pub dtype: DType,
    pub offset: Index,
    /// The elements from one row of a register to the next.
    pub stride: Size,
    /// The unrolled loops over outputs whose copies each have a register for this factor.
    pub copies: Vec<Loop>,
}

/// The type of the elements, if matrix registers can hold this factor as it is stored.
pub fn element_type(scheduled: &ScheduledFunc, factor: &Expr) -> Option<DType> {
    let Expr::Read(read) = factor else { return None };
    let dtype = scheduled.func.tensor(read.tensor).dtype.in_memory();
    matches!(dtype, DType::U8 | DType::I8 | DType::Bf16).then_some(dtype)
}

impl MatrixTile {
    /// `None` if no loop of the stage is marked `matrix`.
    pub(super) fn of(scheduled: &ScheduledFunc, stage: &CpuStage) -> Result<Option<Self>, Refusal> {
        let is_marked = |each: &Loop| each.kind == LoopKind::Matrix;
        let count = stage.loops.iter().filter(|each| is_marked(each)).count();
        let inner = &stage.loops[stage.unrolled_start..];
        let (unrolled, rows, words, lanes, dot) = match (count, inner, stage.dot) {
            (0, ..) => return Ok(None),
            (2, &[ref unrolled @ .., rows, words, lanes], Some(dot))
                if [rows, words].iter().all(is_marked)
                    && (rows.reduces, words.reduces, lanes.reduces) == (false, true, false)
                    && lanes.kind == LoopKind::Vector
                    && unrolled.iter().all(|each| each.kind == LoopKind::Unrolled) =>
            {
                (unrolled, rows, words, lanes, dot)
            }
            _ => {
                Err("its last loops must be a matrix loop over outputs, one over terms, a vector \
                of outputs and a dot product")?
            }
        };
        if rows.extent.max(words.extent) > MATRIX_SIDE {
            Err(format!("a matrix loop has at most {MATRIX_SIDE} iterations"))?;
        }
        let (nest, ranges) = (&scheduled.nests[stage.tensor.0], &scheduled.ranges);
        let may_fail = |test: &Index| test.bounds(ranges).lo < 0;
        if scheduled.term_tests(stage.tensor).any(|test| may_fail(&test)) {
            Err("matrix registers cannot leave out terms, so its reduction must split evenly")?;
        }
        if nest.prefetches.iter().any(|&(tensor, _)| tensor != stage.tensor) {
            Err("the factors of a matrix loop cannot be prefetched")?;
        }
        let guards = nest.guards.iter().map(|guard| guard.test.clone()).filter(may_fail);
        let guards = Vec::from_iter(guards);
        let cuts_one_end = |test: &Index| {
            matches!(
                [rows, lanes].map(|each| test.stride(each.var)),
                [Some(0 | -1), Some(0)] | [Some(0), Some(-1)]
            )
        };
        if !guards.iter().all(cuts_one_end) {
            Err("only the last rows and lanes of a matrix register can be left out")?;
        }

        let Some((ReduceOp::Sum, _, Expr::Binary(BinaryOp::Mul, a, b))) = stage.body.reduction()
        else {
            Err("a matrix loop needs a sum of products")?
        };
        let outputs = || unrolled.iter().copied().filter(|each| !each.reduces);
        // A register's words lie side by side `along` one loop, and its rows go `down` another.
        let factor = |expr: &Expr, along: Loop, down: Loop, [own, other]: [Loop; 2]| {
            let (Expr::Read(read), dtype) = (expr, element_type(scheduled, expr)?) else { None? };
            let stored = scheduled.stored_subscripts(read.tensor, &read.subscripts);
            let offset = scheduled.offset(read.tensor, &stored);
            let strides = [dot, along, other].map(|each| offset.stride(each.var));
            let is_whole = read.fill.is_none() && dot.extent * dtype.bytes() as i64 == 4;
            (is_whole && strides == [1, dot.extent, 0].map(Some)).then_some(())?;
            let is_own = |each: &Loop| {
                offset.uses(each.var)
                    || guards.iter().any(|it| it.uses(own.var) && it.uses(each.var))
            };
            let (stride, copies) =
                (offset.open_stride(down.var)?, outputs().filter(is_own).collect());
            Some(MatrixFactor { tensor: read.tensor, dtype, offset, stride, copies })
        };
        let in_order = |[left, right]: [&Expr; 2]| {
            Some([
                factor(left, words, rows, [rows, lanes])?,
                factor(right, lanes, words, [lanes, rows])?,
            ])
        };
        let factors = in_order([a, b]).or_else(|| in_order([b, a])).ok_or(
            "its factors must be plain reads of bytes or bf16, one with its terms side by side, \
             and the other with a word of terms for each lane side by side; pack them",
        )?;

        let sums = iterations(&Vec::from_iter(outputs()));
        let registers = sums + factors.iter().map(|it| iterations(&it.copies)).sum::<i64>();
        if registers > MATRIX_REGISTERS as i64 {
            Err(format!("its tile needs {registers} matrix registers, of {MATRIX_REGISTERS}"))?;
        }
        let steps = stage.loops[stage.tile_start..stage.unrolled_start].to_vec();
        // An instruction sums its own terms before it adds them to the register.
        let instructions = iterations(steps.iter().chain(unrolled).filter(|each| each.reduces));
        let chain = words.extent + instructions + iterations(stage.outer_reductions()) - 1;
        if factors[0].dtype == DType::Bf16 && chain > MAX_CHAIN {
            Err("its sum is too long to stay accurate; move part of the reduction outward")?;
        }
        let unrolled = unrolled.to_vec();
        Ok(Some(Self { rows, words, lanes, dot, steps, unrolled, factors, guards }))
    }

    pub fn outputs(&self) -> Vec<Loop> {
        self.unrolled.iter().copied().filter(|each| !each.reduces).collect()
    }
}

impl CpuStage {
    /// The stage without the loops that matrix registers sum. What is left takes their sums a row
    /// at a time, and finishes them as any tile does.
    pub fn after_matrices(mut self) -> Self {
        let Some(tile) = &self.matrix else { return self };
        self.loops.truncate(self.tile_start);
        self.loops.push(Loop { kind: LoopKind::Serial, ..tile.rows });
        (self.tile_start, self.unrolled_start) = (self.loops.len(), self.loops.len());
        self.loops.extend(tile.outputs().into_iter().chain([tile.lanes]));
        Self { dot: None, ..self }
    }
}
