//! Good configurations with no measurement: coordinate descent on a rule of thumb.

use rustc_hash::FxHashMap;
use tunesmith_cost::Features;
use tunesmith_ir::{Role, Task};

use super::{Space, StageSpace, describe};
use crate::Schedule;
use crate::program::Program;

const SWEEPS: usize = 2;
/// A knob leaves its initial choice only for a gain that the rule of thumb could really see.
const WORTHWHILE: f64 = 0.995;

/// A configuration and its estimated cycles.
type Point = (f64, Vec<u16>);

impl Space {
    /// What runs when nothing has been tuned.
    pub fn default_schedule(&self) -> Schedule {
        self.starting_points(1).first().and_then(|config| self.schedule(config)).unwrap_or_default()
    }

    /// Valid configurations with distinct schedules, most promising first.
    pub fn starting_points(&self, count: usize) -> Vec<Vec<u16>> {
        let ranked: Vec<_> = self.stages.iter().map(|stage| self.ranked(stage)).collect();
        let combined = |rank: usize| {
            let mut config = self.knobs.initial.clone();
            for (stage, points) in self.stages.iter().zip(&ranked) {
                let own = stage.algorithms[0].1.start..=stage.algorithm.position;
                config[own.clone()].copy_from_slice(&points.get(rank).or(points.first())?.1[own]);
            }
            Some(config)
        };
        let available = ranked.iter().map(Vec::len).max().unwrap_or(1);
        let configs = (0..available).filter_map(combined);
        configs.filter(|config| self.outline(config).is_some()).take(count).collect()
    }

    /// The best point of each algorithm, then each one's second best, and so on.
    fn ranked(&self, stage: &StageSpace) -> Vec<Point> {
        let alone = self.alone(stage);
        let descents = (0..stage.algorithms.len()).map(|at| self.descend(&alone, stage, at));
        let mut points: Vec<_> =
            descents.flat_map(|points| points.into_iter().enumerate()).collect();
        points.sort_by(|(a_rank, a), (b_rank, b)| a_rank.cmp(b_rank).then(a.0.total_cmp(&b.0)));
        points.into_iter().map(|(_, point)| point).collect()
    }

    /// The stage as a function of its own, so that the other stages cost nothing to estimate.
    fn alone(&self, stage: &StageSpace) -> Program {
        let (mut func, constants) = (self.program.func.clone(), self.program.constants());
        func.stages.retain(|own| own.output == stage.tensor);
        func.outputs = vec![stage.tensor];
        for (at, tensor) in func.tensors.iter_mut().enumerate().filter(|t| t.0 != stage.tensor.0) {
            tensor.role = if constants[at] { Role::Constant } else { Role::Input };
        }
        Program::new(&Task { layouts: self.program.layouts.clone(), ..Task::row_major(func) })
    }

    /// Where the descent ends, followed by the other points that it met, best first.
    fn descend(&self, alone: &Program, stage: &StageSpace, algorithm: usize) -> Vec<Point> {
        let mut met: FxHashMap<u64, Point> = FxHashMap::default();
        let mut estimate = |config: &Vec<u16>| {
            let sketch = self.sketch(alone, std::slice::from_ref(stage), config)?;
            let (identity, outline) = describe(&sketch)?;
            let point = || (Features::new(&outline, &self.target).cycles, config.clone());
            Some((met.entry(identity).or_insert_with(point).0, identity))
        };
        let mut config = self.knobs.initial.clone();
        config[stage.algorithm.position] = algorithm as u16;
        let mut best = estimate(&config);
        let knobs = stage.algorithms[algorithm].1.clone();
        let mut unchanged = 0;
        for knob in knobs.clone().cycle().take(SWEEPS * knobs.len()) {
            let (mut trial, before) = (config.clone(), config[knob]);
            for choice in (0..self.knobs.sizes[knob] as u16).filter(|&choice| choice != before) {
                trial[knob] = choice;
                if let Some(found) = estimate(&trial)
                    && best.is_none_or(|best| found.0 < best.0 * WORTHWHILE)
                {
                    (best, config[knob]) = (Some(found), choice);
                }
            }
            unchanged = if config[knob] == before { unchanged + 1 } else { 1 };
            if unchanged == knobs.len() {
                break;
            }
        }
        let end = best.and_then(|(_, identity)| met.remove(&identity));
        let mut others: Vec<_> = met.into_values().collect();
        others.sort_by(|a, b| a.0.total_cmp(&b.0).then_with(|| a.1.cmp(&b.1)));
        end.into_iter().chain(others).collect()
    }
}
