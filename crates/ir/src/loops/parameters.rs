//! Finds the open sizes that a lowered function's kernels read from its parameter block.

use std::collections::BTreeSet;

use super::{Buffer, BufferKind, Kernel, LoweredFunc, Stmt};
use crate::{Atom, DType, Index, OpenSize, Size};

impl LoweredFunc {
    /// Lists the parameters, adds their block to the buffers, and requires divisors to be positive.
    /// Requirements that always hold are dropped.
    pub fn declare_parameters(&mut self) {
        let mut found = Found::default();
        self.kernels.iter().for_each(|kernel| found.add_kernel(self, kernel));
        let divisors = found.divisors.into_iter().map(|divisor| Size::from(divisor) - 1);
        let mut seen = rustc_hash::FxHashSet::default();
        self.requirements.extend(divisors);
        self.requirements.retain(|&size| size.least() < 0 && seen.insert(size));
        self.parameters = found.products.into_iter().map(Size::from).collect();
        if !self.parameters.is_empty() {
            let (name, elements) = ("sizes".into(), (self.parameters.len() as i64).into());
            self.buffers.push(Buffer {
                name,
                dtype: DType::I64,
                elements,
                kind: BufferKind::Sizes,
            });
        }
    }

    /// The parameters that a kernel reads, each with its position in the block.
    pub fn parameters_of(&self, kernel: &Kernel) -> Vec<(usize, OpenSize)> {
        let mut found = Found::default();
        if !self.parameters.is_empty() {
            found.add_kernel(self, kernel);
        }
        let open = self.parameters.iter().filter_map(|size| size.open()).enumerate();
        open.filter(|(_, size)| found.products.contains(size)).collect()
    }
}

#[derive(Default)]
struct Found {
    /// The sizes of [`Atom::Times`] and [`Atom::Size`]. A kernel adds up any other size from those.
    products: BTreeSet<OpenSize>,
    divisors: BTreeSet<OpenSize>,
}

impl Found {
    fn add_kernel(&mut self, lowered: &LoweredFunc, kernel: &Kernel) {
        kernel.bases.iter().for_each(|base| self.add_index(base));
        kernel.grid.iter().for_each(|var| self.add_index(&kernel.ranges[var.0].extent().into()));
        for buffer in kernel.buffers().into_keys() {
            if lowered.buffers[buffer].kind == BufferKind::Scratch {
                self.add_index(&lowered.scratch_offset(buffer).into());
            }
        }
        self.add_body(&kernel.body);
    }

    fn add_body(&mut self, body: &[Stmt]) {
        for stmt in body {
            match stmt {
                Stmt::Block(_) | Stmt::Sync(_) => {}
                Stmt::For { start, end, body, .. } => {
                    self.add_index(start);
                    self.add_index(end);
                    self.add_body(body);
                }
                Stmt::If { test, then, otherwise } => {
                    self.add_index(test);
                    self.add_body(then);
                    self.add_body(otherwise);
                }
                Stmt::Tile { body, .. } | Stmt::Flagged(body) => self.add_body(body),
            }
        }
    }

    fn add_index(&mut self, index: &Index) {
        index.terms().iter().for_each(|(atom, _)| self.add_atom(atom));
    }

    fn add_atom(&mut self, atom: &Atom) {
        match atom {
            Atom::Var(_) => {}
            Atom::Div(inner, _) | Atom::Mod(inner, _) => self.add_index(inner),
            Atom::Min(a, b) | Atom::Max(a, b) => {
                self.add_index(a);
                self.add_index(b);
            }
            Atom::OpenDiv(inner, divisor) | Atom::OpenMod(inner, divisor) => {
                self.divisors.insert(*divisor);
                self.add_index(inner);
                self.add_index(&Size::from(*divisor).into());
            }
            Atom::Times(atom, size) => {
                self.products.insert(*size);
                self.add_atom(atom);
            }
            Atom::Size(size) => _ = self.products.insert(*size),
        }
    }
}
