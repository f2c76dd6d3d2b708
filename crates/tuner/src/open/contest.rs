//! Finds one open task's thresholds: times its programs at a grid's points, and gives each cell to
//! one of a few that beat the untuned program all around it.

use std::sync::Arc;
use std::time::Duration;

use tunesmith_compile::Dimensions;
use tunesmith_compile::samples::{Bounds, Thresholds, TunedProgram, max_tuned};
use tunesmith_engine::median;
use tunesmith_ir::Target;
use tunesmith_schedule::Space;

use super::form::{self, ModelTask};
use super::grid::{Cell, Grid, joined};
use crate::context::Context;
use crate::deadline::Halt;
use crate::noise::steady_ratio;
use crate::protocol::{OpenProgram, Reply, Subject, WorkerRequest};
use crate::worker_pool::{SETUP_TIMEOUT, Selection};

/// Each tuned program takes memory, and time before a session's first answer.
const MAX_PROGRAMS: usize = 4;
/// A program runs in a cell only if it saves this share of the untuned one's time there.
const LEAST_GAIN: f64 = 0.02;

/// The timings at one point.
struct Timings {
    untuned_seconds: f64,
    /// Each program's time over the untuned one's. It is under 1 only if the gain was steady.
    ratios: Vec<f64>,
}

pub struct Contest<'a> {
    pub task: &'a ModelTask,
    grid: &'a Grid,
    dimensions: &'a Dimensions,
    target: Target,
    /// The task's ladder, and then its winners.
    programs: Vec<OpenProgram>,
    timings: Vec<Option<Timings>>,
    /// For each cell, the program that replaces the untuned one.
    chosen: Vec<Option<usize>>,
}

impl<'a> Contest<'a> {
    pub fn new(
        task: &'a ModelTask,
        winners: Vec<OpenProgram>,
        grid: &'a Grid,
        dimensions: &'a Dimensions,
        target: Target,
    ) -> Self {
        let mut programs = Vec::from_iter(task.ladder.iter().map(|(program, _)| program.clone()));
        for winner in winners {
            programs.extend((!programs.contains(&winner)).then_some(winner));
        }
        let (target, chosen) = (Target { cold: task.cold, ..target }, vec![None; grid.cells.len()]);
        let timings = grid.points.iter().map(|_| None).collect();
        Self { task, grid, dimensions, target, programs, timings, chosen }
    }

    fn symbols(&self, point: usize) -> Vec<i64> {
        form::symbols(self.dimensions, &self.grid.points[point])
    }

    fn ask(
        &self,
        point: usize,
        request: WorkerRequest,
        context: &mut Context,
    ) -> Result<Reply, Halt> {
        let task = self.task.at(&self.symbols(point)).at_typical_sizes();
        let reference = Space::plain_schedule(&task, &self.target).to_string();
        let subject = Subject { task, target: self.target };
        let answer = context.ask(
            Arc::new(Selection { subject, reference }),
            Some(request),
            SETUP_TIMEOUT,
        )?;
        Ok(answer.unwrap_or_else(Reply::Failed))
    }

    /// Times all programs at a point.
    pub fn measure(&mut self, point: usize, context: &mut Context) -> Result<(), Halt> {
        let symbols = self.symbols(point);
        let (untuned, mut programs) = (self.task.untuned_at(&symbols), self.programs.clone());
        programs.swap(0, untuned);
        match self.ask(point, WorkerRequest::Rank { programs, symbols }, context)? {
            Reply::Ranked { seconds } if seconds.len() == self.programs.len() => {
                let mut ratios = Vec::from_iter(seconds.iter().map(|own| ratio(own, &seconds[0])));
                ratios.swap(0, untuned);
                let time = median(seconds[0].iter().copied()).filter(|it| (0.0..1e6).contains(it));
                self.timings[point] =
                    time.map(|untuned_seconds| Timings { untuned_seconds, ratios });
            }
            other => context.count_failure(&self.task.name, &other.into_failure()),
        }
        Ok(())
    }

    /// Chooses a program for each cell, and checks those that are chosen. Returns `None` if nothing
    /// was measured.
    pub fn decide(&mut self, context: &mut Context) -> Result<Option<Thresholds>, Halt> {
        let (most, mut checked) = (max_tuned(&self.task.task).min(MAX_PROGRAMS), Vec::new());
        let chosen = loop {
            let chosen = choose(&self.gains(), most);
            let Some(&program) = chosen.iter().flatten().find(|it| !checked.contains(*it)) else {
                break chosen;
            };
            if !self.check(program, &chosen, context)? {
                self.timings.iter_mut().flatten().for_each(|it| it.ratios[program] = f64::INFINITY);
            }
            checked.push(program);
        };
        self.chosen = chosen;
        let programs = self.programs.iter().enumerate().filter_map(|(at, program)| {
            let runs = self.bounds(|cell| self.chosen[cell] == Some(at));
            (!runs.is_empty())
                .then(|| TunedProgram::new(&program.task, program.schedule.clone(), runs))
        });
        let measured = self.bounds(|cell| self.corners(&self.grid.cells[cell]).is_some());
        let (threads, programs) = (self.target.threads, programs.collect());
        Ok((!measured.is_empty()).then_some(Thresholds { threads, measured, programs }))
    }

    /// The bounds of the cells whose positions are accepted.
    pub fn bounds(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<Bounds> {
        let cells = self.grid.cells.iter().enumerate().filter(|&(at, _)| is_wanted(at));
        let bounds = joined(cells.map(|(_, cell)| cell)).into_iter().map(|ends| {
            let [least, most] = ends.map(|sizes| form::symbols(self.dimensions, &sizes));
            Bounds::between(&self.task.task, [&least, &most])
        });
        bounds.collect()
    }

    fn corners(&self, cell: &Cell) -> Option<Vec<&Timings>> {
        cell.corners.iter().map(|&point| self.timings[point].as_ref()).collect()
    }

    /// For each program and each cell, the share of the time that it saves there.
    fn gains(&self) -> Vec<Vec<f64>> {
        let in_cell = |program: usize, cell| {
            let corners = self.corners(cell).unwrap_or_default();
            gain(&Vec::from_iter(corners.iter().map(|corner| corner.ratios[program])))
        };
        let of = |program| self.grid.cells.iter().map(|cell| in_cell(program, cell)).collect();
        (0..self.programs.len()).map(of).collect()
    }

    /// Checks a program at the smallest size that it runs at, and at the next awkward one.
    fn check(
        &self,
        program: usize,
        chosen: &[Option<usize>],
        context: &mut Context,
    ) -> Result<bool, Halt> {
        let cells = self.grid.cells.iter().zip(chosen).filter(|(_, it)| **it == Some(program));
        let mut points = cells.flat_map(|(cell, _)| &cell.corners).copied();
        let smallest = points.next();
        let is_odd = |&at: &usize| self.grid.points[at].iter().any(|&n| n > 1 && n % 2 == 1);
        let awkward = points.filter(|&at| Some(at) != smallest).find(is_odd);
        for point in smallest.into_iter().chain(awkward) {
            let (program, symbols) = (self.programs[program].clone().into(), self.symbols(point));
            match self.ask(point, WorkerRequest::CheckOpen { program, symbols }, context)? {
                Reply::Correct => {}
                other => {
                    context.count_failure(&self.task.name, &other.into_failure());
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// The times at a point of the untuned program, and of the one that is chosen.
    pub fn times(&self, point: usize) -> Option<[Duration; 2]> {
        let Timings { untuned_seconds, ratios } = self.timings[point].as_ref()?;
        let cell = self.grid.cells.iter().position(|cell| cell.corners == [point])?;
        let ratio = self.chosen[cell].map_or(1.0, |program| ratios[program]);
        Some([1.0, ratio].map(|ratio| Duration::from_secs_f64(untuned_seconds * ratio)))
    }
}

/// One program's time over another's. A gain counts only if it is steady, and a loss always.
fn ratio(own: &[f64], untuned: &[f64]) -> f64 {
    let ratios = Vec::from_iter(own.iter().zip(untuned).map(|(own, untuned)| own / untuned));
    match median(ratios.iter().copied()) {
        Some(..1.0) => steady_ratio(&ratios),
        loss => loss.unwrap_or(f64::INFINITY),
    }
}

/// What a program saves in a cell, given its ratios at the corners. It must lose at none of them.
fn gain(ratios: &[f64]) -> f64 {
    let mean = 1.0 - ratios.iter().sum::<f64>() / ratios.len() as f64;
    if mean >= LEAST_GAIN && ratios.iter().all(|&ratio| ratio <= 1.0) { mean } else { 0.0 }
}

/// For each cell, the best of up to `most` programs, which are picked greedily by what they add.
fn choose(gains: &[Vec<f64>], most: usize) -> Vec<Option<usize>> {
    let cells = gains.first().map_or(0, Vec::len);
    let (mut chosen, mut best) = (vec![None; cells], vec![0.0; cells]);
    for _ in 0..most {
        let added = gains.iter().map(|own| {
            own.iter().zip(&best).map(|(own, best)| f64::max(own - best, 0.0)).sum::<f64>()
        });
        let Some((program, LEAST_GAIN..)) = added.enumerate().max_by(|a, b| a.1.total_cmp(&b.1))
        else {
            break;
        };
        for (cell, &gain) in gains[program].iter().enumerate() {
            if gain > best[cell] {
                (chosen[cell], best[cell]) = (Some(program), gain);
            }
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_gets_a_gap_only_if_it_loses_at_neither_end() {
        assert_eq!([gain(&[0.5, 1.01]), gain(&[0.99, 0.99]), gain(&[])], [0.0; 3]);
        assert_eq!(gain(&[0.5, 1.0]), 0.25);
        assert_eq!(ratio(&[0.5, 1.1, 0.5, 1.1, 0.5], &[1.0; 5]), 1.0);
        assert_eq!((ratio(&[0.5; 5], &[1.0; 9]), ratio(&[], &[1.0])), (0.5, f64::INFINITY));
    }

    #[test]
    fn few_programs_are_kept_and_other_cells_stay_untuned() {
        let gains = [vec![0.3, 0.0, 0.0, 0.0], vec![0.2, 0.2, 0.2, 0.0], vec![0.0, 0.21, 0.0, 0.0]];
        assert_eq!(choose(&gains, 1), [Some(1), Some(1), Some(1), None]);
        assert_eq!(choose(&gains, 3), [Some(0), Some(1), Some(1), None]);
    }
}
