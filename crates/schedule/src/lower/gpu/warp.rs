//! Adds a step's terms on tensor cores. Each thread evaluates a share of the factors that its warp
//! needs, which are mostly not those of its own outputs.

use tunesmith_ir::loops::{Op, Value, WarpProduct};
use tunesmith_ir::outline::{Loop, LoopKind};
use tunesmith_ir::{Expr, Index, Scalar, WarpDot};

use super::emit::ScalarEmitter;
use super::flat_index;
use crate::gpu_stage::{GpuStage, WarpTile, select_loops};
use crate::scheduled_func::iterations;

pub fn add_terms(stage: &GpuStage, tile: &WarpTile, emitter: &mut ScalarEmitter) {
    let WarpTile { kind, dot, group, member, sides: [(left, rows), (right, columns)] } = tile;
    let (.., dtype) = stage.reduction().expect("the stage has terms");
    let (share, ranges) = (dot.extent / WarpDot::MEMBERS, &stage.scheduled.ranges);
    let fragment = |emitter: &mut ScalarEmitter, factor: &Expr| -> Vec<Value> {
        let element = |term: i64| {
            emitter.bind_loops(&[*dot], Index::from(member.var) * share + term);
            let (value, counts) = (emitter.value(factor), emitter.mask(&stage.term_tests));
            emitter.or_else(value, counts, Scalar::from_int(dtype, 0))
        };
        (0..share).map(element).collect()
    };
    let accumulator = flat_index(&select_loops(&stage.unrolled, false));
    let is_term = |each: &Loop| each.reduces && each.kind != LoopKind::Dot;
    let terms = Vec::from_iter(stage.unrolled.iter().copied().filter(is_term));
    for term in 0..iterations(&terms) {
        emitter.bind_loops(&terms, term);
        let of_rows = Vec::from_iter((0..iterations(rows)).map(|row| {
            emitter.bind_loops(rows, row);
            fragment(emitter, left)
        }));
        for column in (0..iterations(columns)).step_by(2) {
            // Group `g` supplies the warp's column `g`, which is one of the pair of member `g / 2`.
            let own = Index::from(group.var);
            emitter.bind_loops(columns, own.mod_floor(2, ranges) + column);
            emitter.bind_loops(&[*member], own.div_floor(2, ranges));
            let of_column = fragment(emitter, right);
            emitter.unbind_loops(&[*member]);
            for (row, pair) in (0..).step_by(2).zip(of_rows.chunks(2)) {
                let sums = [0, 1, 2, 3].map(|at| {
                    emitter.bind_loops(rows, row + at / 2);
                    emitter.bind_loops(columns, column + at % 2);
                    emitter.in_this_copy(&accumulator).constant() as usize
                });
                let fragments = [&pair[0], &pair[1], &of_column].map(Vec::clone);
                let product = WarpProduct { kind: *kind, sums, fragments };
                emitter.builder.append(Op::WarpProduct(product.into()), dtype);
            }
        }
    }
}
