//! Lowers a reduction that has loops outside its register tile. Each iteration of those loops is a
//! pass, and the output buffer holds the partial results between passes.

use tunesmith_ir::loops::{Buffer, BufferKind, Op, Phase, Stmt, Value};
use tunesmith_ir::{BinaryOp, Index, Scalar, Size, TensorId};

use super::RegisterTile;
use crate::lower::Declarations;
use crate::lower::bases::Bases;
use crate::lower::cascade::add_with_residual;
use crate::lower::emit::VectorEmitter;
use crate::lower::known_bounds::KnownBounds;

/// Declares a buffer of the tensor's size for rounding errors, and returns its number.
pub(super) fn add_residuals(tensor: TensorId, declarations: &mut Declarations) -> usize {
    let output = &declarations.buffers[tensor.0];
    let kind = match (output.kind, declarations.kernel.phase) {
        (BufferKind::Scratch, _) => BufferKind::Scratch,
        (_, Phase::Load) => BufferKind::Packed,
        (_, Phase::Run) => BufferKind::Shared,
    };
    let buffer = Buffer { name: format!("{}.residuals", output.name), kind, ..output.clone() };
    declarations.buffers.push(buffer);
    declarations.buffers.len() - 1
}

impl RegisterTile<'_> {
    /// Adds each output's accumulator to its partial result. The last pass applies the epilogue.
    pub(super) fn end_pass(&self, known: &KnownBounds, bases: &mut Bases) -> Vec<Stmt> {
        let (op, _, dtype) = self.reduction();
        let take =
            |emitter: &mut VectorEmitter, output| emitter.builder.append(Op::Take(output), dtype);
        let set = |emitter: &mut VectorEmitter, output, sum| {
            emitter.builder.append(Op::Set(output, sum), dtype);
        };
        let load = |emitter: &mut VectorEmitter, buffer| -> Value {
            let (address, mask) = self.element_of(emitter, buffer);
            emitter.builder.pure(Op::Load(address, mask), dtype)
        };
        let mut each_output =
            |visit: &dyn Fn(&mut VectorEmitter, usize)| self.each_output(known, bases, visit);
        let mut add = |buffer, combiner| {
            each_output(&|emitter, output| {
                let (sum, other) = (take(emitter, output), load(emitter, buffer));
                let sum = emitter.builder.binary(combiner, sum, other);
                set(emitter, output, sum);
            })
        };

        let (first, later) = match self.residuals {
            None => (Vec::new(), add(self.stage.tensor.0, op.combiner())),
            Some(residuals) => {
                let mut later = add(residuals, BinaryOp::Add);
                later.extend(each_output(&|emitter, output| {
                    let (part, total) = (take(emitter, output), load(emitter, self.stage.tensor.0));
                    let (sum, lost) = add_with_residual(&mut emitter.builder, total, part);
                    self.store_in(emitter, residuals, lost);
                    set(emitter, output, sum);
                }));
                let first = each_output(&|emitter, _| {
                    let zero = emitter.builder.constant(Scalar::F32(0.0));
                    self.store_in(emitter, residuals, zero);
                });
                (first, later)
            }
        };
        let store_partial = each_output(&|emitter, output| {
            let sum = take(emitter, output);
            self.store(emitter, sum);
        });
        let store_result = each_output(&|emitter, output| {
            let sum = take(emitter, output);
            self.store_result(emitter, Some(sum));
        });
        let passes = self.stage.outer_reductions();
        let (done, last) = passes.fold((Index::default(), Size::new(0)), |(done, last), each| {
            (done + each.var, last + self.scheduled.extent(*each) - 1)
        });
        vec![
            Stmt::If { test: done.clone() - 1, then: later, otherwise: first },
            Stmt::If { test: done - last, then: store_result, otherwise: store_partial },
        ]
    }
}
