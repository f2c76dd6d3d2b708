//! Strength reduction: decides which scalars each loop keeps up to date, and where.
//!
//! ```text
//! for i: for k:                    for i:  p = A + 64*i       p += 64 each time round
//!     .. A[64*i + k] ..      =>        for k:  q = p + k      q += 1
//!     .. A[64*i + k + 1] ..                .. q[0] .. q[1] ..
//! ```
//!
//! A *cursor* is such a pointer or index. Inner loops get their registers first, and the cursors of
//! outer loops live in the frame once the registers run out.

use tunesmith_ir::loops::{Inst, Kernel, Stmt};
use tunesmith_ir::{Index, Var};

use crate::machine::{Frame, Home};

/// The value of an index with no constant term, or the address of that element of a buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub buffer: Option<usize>,
    pub index: Index,
}

impl Cursor {
    pub fn number(index: &Index) -> Self {
        Self { buffer: None, index: index.without_constant() }
    }

    pub fn is_zero(&self) -> bool {
        self.buffer.is_none() && self.index.terms().is_empty()
    }

    /// Splits the cursor into the terms that use `vars`, and the cursor that is left without them.
    pub fn split(&self, vars: &[Var]) -> (Index, Self) {
        let (varying, index) = self.index.partition(|var| vars.contains(&var));
        (varying, Self { buffer: self.buffer, index })
    }
}

/// The scalars that one loop, or the parallel grid, keeps up to date.
#[derive(Clone, Debug, Default)]
pub struct LoopScope {
    /// The loop's variables, each as a cursor.
    pub vars: Vec<(Cursor, Home)>,
    pub cursors: Vec<(Cursor, Home)>,
    pub is_innermost: bool,
}

/// Returns the scopes of the grid and of each loop, in program order, and the cursors that depend
/// on no loop, from which all others are computed.
pub fn plan(kernel: &Kernel, registers: usize, frame: &mut Frame) -> (Vec<LoopScope>, Vec<Cursor>) {
    let mut planner = Planner { kernel, registers, frame, scopes: Vec::new() };
    let mut outside = CursorDemand::default();
    planner.scope(&kernel.grid, &kernel.body, &mut outside);
    (planner.scopes, outside.nested)
}

/// The cursors that a loop's body needs the loop to provide.
#[derive(Default)]
struct CursorDemand {
    /// The cursors that the loop's own blocks and conditions use.
    direct: Vec<Cursor>,
    /// The cursors from which those of inner loops are computed.
    nested: Vec<Cursor>,
    /// How many registers the inner loops use.
    registers: usize,
}

fn insert(cursors: &mut Vec<Cursor>, cursor: Cursor) {
    if !cursor.is_zero() && !cursors.contains(&cursor) {
        cursors.push(cursor);
    }
}

struct Planner<'a> {
    kernel: &'a Kernel,
    registers: usize,
    frame: &'a mut Frame,
    scopes: Vec<LoopScope>,
}

impl Planner<'_> {
    fn scope(&mut self, vars: &[Var], body: &[Stmt], outside: &mut CursorDemand) {
        let position = self.scopes.len();
        self.scopes.push(LoopScope::default());
        let mut needs = CursorDemand::default();
        self.collect(body, &mut needs);

        let var_cursors: Vec<_> = vars.iter().map(|&var| Cursor::number(&var.into())).collect();
        let mut kept = Vec::new();
        let direct = needs.direct.into_iter().map(|cursor| (cursor, true));
        for (cursor, is_direct) in direct.chain(needs.nested.into_iter().map(|c| (c, false))) {
            let (moving, rest) = cursor.split(vars);
            insert(&mut outside.nested, rest);
            // A pointer that the loop's own blocks use gets a register even if it is invariant.
            let wanted = !moving.terms().is_empty() || (is_direct && cursor.buffer.is_some());
            if wanted && !var_cursors.contains(&cursor) {
                insert(&mut kept, cursor);
            }
        }

        let mut used = needs.registers;
        let mut assign_home = |cursor| {
            used += 1;
            let fits = used <= self.registers;
            (cursor, if fits { Home::Register(used - 1) } else { self.frame.scalar() })
        };
        let vars = var_cursors.into_iter().map(&mut assign_home).collect();
        let cursors = kept.into_iter().map(&mut assign_home).collect();
        outside.registers = outside.registers.max(used);
        let is_innermost = self.scopes.len() == position + 1;
        self.scopes[position] = LoopScope { vars, cursors, is_innermost };
    }

    fn collect(&mut self, body: &[Stmt], needs: &mut CursorDemand) {
        for stmt in body {
            match stmt {
                Stmt::Block(block) => {
                    let mut used = Vec::new();
                    let keys = block.insts.iter().flat_map(|Inst { op, .. }| {
                        let pointer = op.address().map(|at| (Some(at.buffer), at.position.base));
                        op.number().map(|position| (None, position.base)).into_iter().chain(pointer)
                    });
                    for key @ (buffer, base) in keys {
                        if !used.contains(&key) {
                            used.push(key);
                            let index = self.kernel.bases[base].clone();
                            insert(&mut needs.direct, Cursor { buffer, index });
                        }
                    }
                }
                Stmt::For { var, body, .. } => self.scope(&[*var], body, needs),
                Stmt::If { test, then, otherwise } => {
                    insert(&mut needs.direct, Cursor::number(test));
                    self.collect(then, needs);
                    self.collect(otherwise, needs);
                }
                Stmt::Tile { body, .. } => self.collect(body, needs),
                Stmt::Flagged(body) => {
                    // This body seldom runs, so its loops leave the registers to the enclosing
                    // loops.
                    let (registers, used) = (std::mem::take(&mut self.registers), needs.registers);
                    self.collect(body, needs);
                    (self.registers, needs.registers) = (registers, used);
                }
                Stmt::Sync(_) => {}
            }
        }
    }
}
