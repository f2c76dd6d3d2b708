//! The choices of one knob that are worth an estimate, picked without building their sketches.

use super::tiling::{Dims, Tiling};

/// The number of register tiles that are tried, and how many of them may have the same width.
/// Widths differ in how they use memory, which the ranking ignores.
const TILES: usize = 8;
const TILES_PER_WIDTH: usize = 2;

/// Holds only while the other knobs stay as they are.
pub struct Shortlist {
    /// In ascending order.
    pub choices: Vec<u16>,
    /// Whether the choices are growing numbers of blocks, whose cost tends to fall and then rise.
    pub is_scale: bool,
}

impl Shortlist {
    pub fn all(size: usize) -> Self {
        Self { choices: (0..size as u16).collect(), is_scale: false }
    }

    /// Keeps the first of the choices that have the same effect, and none with the current one's.
    pub fn distinct_by<T: PartialEq>(mut self, current: u16, effect: impl Fn(u16) -> T) -> Self {
        let mut seen = vec![effect(current)];
        self.choices.retain(|&choice| {
            let effect = effect(choice);
            let is_new = !seen.contains(&effect);
            seen.extend(is_new.then_some(effect));
            is_new
        });
        self
    }

    /// Keeps the choices that give distinct loops.
    pub fn distinct(self, current: u16, tiling: impl Fn(u16) -> Tiling, dims: &Dims) -> Self {
        self.distinct_by(current, |choice| tiling(choice).fingerprint(dims))
    }

    /// Keeps the shapes of register tile that would be fastest if all data were in L1.
    pub fn fastest_tiles(mut self, tiling: impl Fn(u16) -> Tiling, dims: &Dims) -> Self {
        let rate = |&choice: &u16| {
            let tiling = tiling(choice);
            Some((tiling.tile_cycles(dims)?, tiling.vector.map(|dim| tiling.copies[dim]), choice))
        };
        let mut rated: Vec<_> = self.choices.iter().filter_map(rate).collect();
        rated.sort_by(|(a, ..), (b, ..)| a.total_cmp(b));
        let mut widths = Vec::new();
        rated.retain(|&(_, width, _)| {
            widths.push(width);
            widths.iter().filter(|&&other| other == width).count() <= TILES_PER_WIDTH
        });
        self.choices = rated.iter().take(TILES).map(|&(.., choice)| choice).collect();
        self.choices.sort_unstable();
        self
    }
}
