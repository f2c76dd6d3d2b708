//! Emits the arithmetic of an index's atoms, for those that an address cannot hold.

use tunesmith_ir::loops::Value;
use tunesmith_ir::{Atom, BinaryOp, DType, Index, Size, Var};

use super::builder::BlockBuilder;

pub(super) trait AtomEmitter {
    fn builder(&mut self) -> &mut BlockBuilder;

    fn emit_variable(&mut self, var: Var, dtype: DType) -> Value;

    fn emit_index(&mut self, index: &Index, dtype: DType) -> Value;

    fn emit_size(&mut self, size: impl Into<Size>, dtype: DType) -> Value {
        self.emit_index(&size.into().into(), dtype)
    }

    fn emit_atom(&mut self, atom: &Atom, dtype: DType) -> Value {
        match atom {
            Atom::Var(var) => self.emit_variable(*var, dtype),
            Atom::Size(size) => self.emit_size(*size, dtype),
            Atom::Div(inner, divisor) => {
                let inner = self.emit_index(inner, dtype);
                self.builder().divide(inner, *divisor)
            }
            Atom::Mod(inner, divisor) => {
                let multiple = Index::from(Atom::Div(inner.clone(), *divisor)) * *divisor;
                let (whole, multiple) =
                    (self.emit_index(inner, dtype), self.emit_index(&multiple, dtype));
                self.builder().binary(BinaryOp::Sub, whole, multiple)
            }
            Atom::OpenDiv(inner, divisor) | Atom::OpenMod(inner, divisor) => {
                let (whole, divisor) =
                    (self.emit_index(inner, dtype), self.emit_size(*divisor, dtype));
                match atom {
                    Atom::OpenDiv(..) => self.builder().divide_by(whole, divisor),
                    _ => self.builder().remainder_by(whole, divisor),
                }
            }
            Atom::Times(atom, size) => {
                let (atom, size) = (self.emit_atom(atom, dtype), self.emit_size(*size, dtype));
                self.builder().binary(BinaryOp::Mul, atom, size)
            }
            Atom::Min(a, b) | Atom::Max(a, b) => {
                let op = if matches!(atom, Atom::Min(..)) { BinaryOp::Min } else { BinaryOp::Max };
                let (a, b) = (self.emit_index(a, dtype), self.emit_index(b, dtype));
                self.builder().binary(op, a, b)
            }
        }
    }
}
