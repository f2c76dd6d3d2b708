//! A reduction with loops around its tile. Partial results wait in the output from pass to pass.

use tunesmith_ir::loops::{Buffer, BufferKind, Op, Phase, Stmt, Value};
use tunesmith_ir::{BinaryOp, Index, Scalar, TensorId};

use super::RegisterTile;
use crate::lower::Declarations;
use crate::lower::bases::Bases;
use crate::lower::cascade::add_with_residual;
use crate::lower::emit::VectorEmitter;
use crate::lower::known_bounds::KnownBounds;

/// Declares a buffer like the tensor's own.
pub(super) fn add_residuals(tensor: TensorId, needs: &mut Declarations) -> usize {
    let own = &needs.buffers[tensor.0];
    let kind = match (own.kind, needs.kernel.phase) {
        (BufferKind::Scratch, _) => BufferKind::Scratch,
        (_, Phase::Load) => BufferKind::Packed,
        (_, Phase::Run) => BufferKind::Shared,
    };
    let buffer = Buffer { name: format!("{}.residuals", own.name), kind, ..own.clone() };
    needs.buffers.push(buffer);
    needs.buffers.len() - 1
}

impl RegisterTile<'_> {
    /// Adds each output's accumulator to its partial result. The last pass applies the epilogue.
    pub(super) fn end_pass(&self, facts: &KnownBounds, bases: &mut Bases) -> Vec<Stmt> {
        let (op, _, dtype) = self.reduction();
        let take =
            |values: &mut VectorEmitter, output| values.builder.append(Op::Take(output), dtype);
        let set = |values: &mut VectorEmitter, output, sum| {
            values.builder.append(Op::Set(output, sum), dtype);
        };
        let load = |values: &mut VectorEmitter, buffer| -> Value {
            let (address, mask) = self.element_of(values, buffer);
            values.builder.pure(Op::Load(address, mask), dtype)
        };
        let mut each_output =
            |visit: &dyn Fn(&mut VectorEmitter, usize)| self.each_output(facts, bases, visit);
        let mut add = |buffer, combiner| {
            each_output(&|values, output| {
                let (sum, other) = (take(values, output), load(values, buffer));
                let sum = values.builder.binary(combiner, sum, other);
                set(values, output, sum);
            })
        };

        let (first, later) = match self.residuals {
            None => (Vec::new(), add(self.placed.tensor.0, op.combiner())),
            Some(residuals) => {
                let mut later = add(residuals, BinaryOp::Add);
                later.extend(each_output(&|values, output| {
                    let (part, total) = (take(values, output), load(values, self.placed.tensor.0));
                    let (sum, lost) = add_with_residual(&mut values.builder, total, part);
                    self.store_in(values, residuals, lost);
                    set(values, output, sum);
                }));
                let first = each_output(&|values, _| {
                    let zero = values.builder.constant(Scalar::F32(0.0));
                    self.store_in(values, residuals, zero);
                });
                (first, later)
            }
        };
        let store_partial = each_output(&|values, output| {
            let sum = take(values, output);
            self.store(values, sum);
        });
        let store_result = each_output(&|values, output| {
            let sum = take(values, output);
            self.store_result(values, Some(sum));
        });
        let passes = self.placed.outer_reductions();
        let (done, last) = passes.fold((Index::default(), 0), |(done, last), each| {
            (done + each.var, last + each.extent - 1)
        });
        vec![
            Stmt::If { test: done.clone() - 1, then: later, otherwise: first },
            Stmt::If { test: done - last, then: store_result, otherwise: store_partial },
        ]
    }
}
