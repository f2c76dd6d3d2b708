//! Interns the scalar base indices that a kernel's addresses and tests refer to by number.

use rustc_hash::FxHashMap;
use tunesmith_ir::{Index, Size};

/// A kernel's bases, without duplicates.
#[derive(Default)]
pub struct Bases {
    list: Vec<Index>,
    numbers: FxHashMap<Index, usize>,
    /// The sizes that must not be negative for the kernel's 32-bit indices to fit.
    pub requirements: Vec<Size>,
}

impl Bases {
    /// The number of a base, which is added if it is new.
    pub fn number(&mut self, index: &Index) -> usize {
        self.numbers.get(index).copied().unwrap_or_else(|| {
            self.list.push(index.clone());
            self.numbers.insert(index.clone(), self.list.len() - 1);
            self.list.len() - 1
        })
    }

    pub fn get(&self, number: usize) -> &Index {
        &self.list[number]
    }

    /// Rewrites each base. They keep their numbers, so some may become equal.
    pub fn rewrite(&mut self, change: impl Fn(&Index) -> Index) {
        self.list.iter_mut().for_each(|base| *base = change(base));
        self.numbers = self.list.iter().cloned().zip(0..).collect();
    }

    pub fn into_list(self) -> Vec<Index> {
        self.list
    }
}
