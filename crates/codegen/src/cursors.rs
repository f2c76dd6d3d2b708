//! Strength reduction: decides which scalars each loop keeps up to date, and where.
//!
//! ```text
//! for i: for k:                    for i:  p = A + 64*i       p += 64 each time round
//!     .. A[64*i + k] ..      =>        for k:  q = p + k      q += 1
//!     .. A[64*i + k + 1] ..                .. q[0] .. q[1] ..
//! ```
//!
//! Inner loops get their registers first; what is left over for outer ones lives in the frame.

use tunesmith_ir::loops::{Kernel, Op, Stmt};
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

    /// The terms that use `vars`, and the cursor that is left without them.
    pub fn split(&self, vars: &[Var]) -> (Index, Self) {
        let (own, index) = self.index.partition(|var| vars.contains(&var));
        (own, Self { buffer: self.buffer, index })
    }
}

/// What one loop, or the grid, maintains.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Each variable, as a cursor.
    pub vars: Vec<(Cursor, Home)>,
    pub cursors: Vec<(Cursor, Home)>,
    pub is_innermost: bool,
}

/// The scope of the grid and then of each loop, in the order of the text; and the buffers used.
pub fn plan(kernel: &Kernel, registers: usize, frame: &mut Frame) -> (Vec<Scope>, Vec<usize>) {
    let mut planner = Planner { kernel, registers, frame, scopes: Vec::new() };
    let mut outside = Needs::default();
    planner.scope(&kernel.grid, &kernel.body, &mut outside);
    (planner.scopes, outside.nested.iter().filter_map(|cursor| cursor.buffer).collect())
}

/// What a loop's body asks of the loop.
#[derive(Default)]
struct Needs {
    direct: Vec<Cursor>,
    /// What the cursors of inner loops start from.
    nested: Vec<Cursor>,
    /// The registers that inner loops use.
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
    scopes: Vec<Scope>,
}

impl Planner<'_> {
    fn scope(&mut self, vars: &[Var], body: &[Stmt], outside: &mut Needs) {
        let position = self.scopes.len();
        self.scopes.push(Scope::default());
        let mut needs = Needs::default();
        self.collect(body, &mut needs);

        let own_vars: Vec<_> = vars.iter().map(|&var| Cursor::number(&var.into())).collect();
        let mut own = Vec::new();
        let direct = needs.direct.into_iter().map(|cursor| (cursor, true));
        for (cursor, is_direct) in direct.chain(needs.nested.into_iter().map(|c| (c, false))) {
            let (moving, rest) = cursor.split(vars);
            insert(&mut outside.nested, rest);
            // A pointer that the loop's own blocks use deserves a register even if it stands still.
            let wanted = !moving.terms().is_empty() || (is_direct && cursor.buffer.is_some());
            if wanted && !own_vars.contains(&cursor) {
                insert(&mut own, cursor);
            }
        }

        let mut used = needs.registers;
        let mut house = |cursor| {
            used += 1;
            let fits = used <= self.registers;
            (cursor, if fits { Home::Register(used - 1) } else { self.frame.scalar() })
        };
        let vars = own_vars.into_iter().map(&mut house).collect();
        let cursors = own.into_iter().map(&mut house).collect();
        outside.registers = outside.registers.max(used);
        let is_innermost = self.scopes.len() == position + 1;
        self.scopes[position] = Scope { vars, cursors, is_innermost };
    }

    fn collect(&mut self, body: &[Stmt], needs: &mut Needs) {
        for stmt in body {
            match stmt {
                Stmt::Block(block) => {
                    let mut used = Vec::new();
                    for inst in &block.insts {
                        let key = match (&inst.op, inst.op.address()) {
                            (Op::Index(position), _) => (None, position.base),
                            (_, Some(address)) => (Some(address.buffer), address.position.base),
                            _ => continue,
                        };
                        if !used.contains(&key) {
                            used.push(key);
                            let index = self.kernel.bases[key.1].clone();
                            insert(&mut needs.direct, Cursor { buffer: key.0, index });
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
                    // It seldom runs, so its loops leave the registers to those around it.
                    let (registers, used) = (std::mem::take(&mut self.registers), needs.registers);
                    self.collect(body, needs);
                    (self.registers, needs.registers) = (registers, used);
                }
                Stmt::Sync(_) => {}
            }
        }
    }
}
