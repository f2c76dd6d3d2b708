//! Coordinate descent over one variant's knobs: each knob in turn gets its best choice.

use std::cmp::Ordering;

use rustc_hash::FxHashMap;
use tunesmith_cost::Prior;
use tunesmith_ir::TensorId;

use super::knobs::has_few_threads;
use super::shortlist::Shortlist;
use super::sketch::{Sketch, SketchPurpose};
use super::variant::{StageKnobs, Variant};
use crate::outline::outline;

const SWEEPS: usize = 3;
/// A knob changes only if the estimate falls below this fraction of the best so far. The rule of
/// thumb is too coarse to tell smaller gains.
const REQUIRED_RATIO: f64 = 0.995;
/// A descent on the learned model stops after this many estimates.
const MAX_ESTIMATES: usize = 400;
/// A walk along a scale ends after this many misses in a row. One is too few, since every other
/// number of blocks may leave a thread idle.
const MAX_MISSES: usize = 2;
/// In a rough descent, any choice that is no gain is a miss. In a fine one, it must be this many
/// times slower than the best, since the learned model often has a dip after a plateau.
const FINE_TOLERANCE: f64 = 1.1;

/// How many choices a descent tries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// One sweep over each knob's [`Shortlist`], which is enough to compare variants.
    Rough,
    /// Several sweeps over the shortlists.
    Fine,
    /// Several sweeps over every choice of every knob.
    Thorough,
}

/// A configuration and its estimated cycles.
#[derive(PartialEq)]
pub struct ScoredConfig {
    pub cycles: f64,
    pub config: Vec<u16>,
}

pub fn by_cycles(a: &ScoredConfig, b: &ScoredConfig) -> Ordering {
    a.cycles.total_cmp(&b.cycles)
}

/// A descent that is under way.
pub struct Descent<'a> {
    pub variant: &'a Variant,
    prior: &'a Prior,
    /// The stages that are searched, and those that are left out of the estimates.
    stage_knobs: &'a [StageKnobs],
    skipped: Vec<TensorId>,
    config: Vec<u16>,
    /// The cycles and the sketch of `config`, unless it is invalid.
    best: Option<(f64, Sketch)>,
    /// The valid points so far, by the hash of their schedules.
    visited: FxHashMap<u64, ScoredConfig>,
    estimates: usize,
}

impl<'a> Descent<'a> {
    pub fn new(
        variant: &'a Variant,
        stage_knobs: &'a [StageKnobs],
        config: Vec<u16>,
        prior: &'a Prior,
    ) -> Self {
        let (operands, scheduled) = (&variant.recipe.operands, &variant.recipe.sketch.scheduled);
        let is_searched = |stage| stage_knobs.iter().any(|each| each.stage == stage);
        let serves = |stage| operands.contains(&stage) && scheduled.readers(stage).any(is_searched);
        let stages = scheduled.func.stages.iter().map(|stage| stage.output);
        let skipped = stages.filter(|&stage| !is_searched(stage) && !serves(stage)).collect();
        let (best, visited, estimates) = Default::default();
        let mut descent =
            Self { variant, prior, stage_knobs, skipped, config, best, visited, estimates };
        descent.best = descent.estimate();
        descent
    }

    /// The estimate of the current point, which is infinite if the point is invalid.
    pub fn cycles(&self) -> f64 {
        self.best.as_ref().map_or(f64::INFINITY, |&(cycles, _)| cycles)
    }

    /// Descends along these knobs. Returns the final point, then the others visited, best first.
    pub fn run(mut self, knobs: &[usize], effort: Effort) -> Vec<ScoredConfig> {
        let sweeps = if effort == Effort::Rough { 1 } else { SWEEPS };
        let mut unchanged = 0;
        for &knob in knobs.iter().cycle().take(sweeps * knobs.len()) {
            let (before, size) = (self.config[knob], self.variant.knobs.sizes[knob]);
            match &self.best {
                Some((_, sketch)) if effort != Effort::Thorough && size > 1 => {
                    let shortlist = self.variant.shortlist(knob, &self.config, sketch);
                    self.try_shortlist(knob, shortlist, effort);
                }
                _ => {
                    for choice in (0..size as u16).filter(|&choice| choice != before) {
                        self.try_choice(knob, choice);
                    }
                }
            }
            unchanged = if self.config[knob] == before { unchanged + 1 } else { 1 };
            if unchanged == knobs.len() {
                break;
            }
        }
        let end = self.best.and_then(|(_, sketch)| self.visited.remove(&sketch.hash()));
        let mut others: Vec<_> = self.visited.into_values().collect();
        others.sort_by(|a, b| by_cycles(a, b).then_with(|| a.config.cmp(&b.config)));
        end.into_iter().chain(others).collect()
    }

    /// Tries the choices on a shortlist. A scale is walked from the current choice in each
    /// direction, and with few threads only until that stops paying.
    fn try_shortlist(&mut self, knob: usize, shortlist: Shortlist, effort: Effort) {
        let (Shortlist { mut choices, is_scale }, current) = (shortlist, self.config[knob]);
        choices.retain(|&choice| choice != current);
        let middle = if is_scale { choices.partition_point(|&choice| choice < current) } else { 0 };
        choices[..middle].reverse();
        let tolerance = if effort == Effort::Rough { REQUIRED_RATIO } else { FINE_TOLERANCE };
        let may_stop = is_scale && has_few_threads(&self.variant.recipe.sketch.target);
        for walk in [&choices[..middle], &choices[middle..]] {
            let mut misses = 0;
            for &choice in walk {
                let limit = tolerance * self.cycles();
                misses = if self.try_choice(knob, choice) < limit { 0 } else { misses + 1 };
                if may_stop && misses == MAX_MISSES {
                    break;
                }
            }
        }
    }

    /// The cycles and the sketch of `config`, or `None` if it is invalid or no estimates are left.
    fn estimate(&mut self) -> Option<(f64, Sketch)> {
        self.estimates += 1;
        if self.prior.is_learned() && self.estimates > MAX_ESTIMATES {
            return None;
        }
        let sketch =
            self.variant.sketch(self.stage_knobs, &self.config, SketchPurpose::Estimate)?;
        if let Some(point) = self.visited.get(&sketch.hash()) {
            return Some((point.cycles, sketch));
        }
        let outline = outline(&sketch.scheduled, sketch.target.isa, &self.skipped).ok()?;
        let cycles = self.prior.estimate(&outline, &sketch.target);
        self.visited.insert(sketch.hash(), ScoredConfig { cycles, config: self.config.clone() });
        Some((cycles, sketch))
    }

    /// Estimates the cycles with one knob changed, and keeps the change if it is a gain.
    fn try_choice(&mut self, knob: usize, choice: u16) -> f64 {
        let before = std::mem::replace(&mut self.config[knob], choice);
        let estimate = self.estimate();
        let cycles = estimate.as_ref().map_or(f64::INFINITY, |&(cycles, _)| cycles);
        if cycles < self.cycles() * REQUIRED_RATIO {
            self.best = estimate;
        } else {
            self.config[knob] = before;
        }
        cycles
    }
}
