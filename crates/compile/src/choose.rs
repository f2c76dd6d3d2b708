//! Where each task's schedule comes from, and compiling it.

use std::sync::Arc;

use tunesmith_ir::Target;
use tunesmith_schedule::{Schedule, Space, adapt, estimate};

use crate::program::Program;
use crate::recall::{Recall, TRUST_IN_TUNING};
use crate::records::{Offer, Records, shipped, task_text};
use crate::sync::parallel_map;
use crate::tasks::SharedTask;
use crate::{Error, Origin, Result};

/// A borrowed schedule is worth a search if that might save this share of the model's time.
const WORTH_A_SEARCH: f64 = 0.03;

pub type Chosen = (Arc<Program>, Origin);

/// What a plan is for, which decides how long its compiling may take.
#[derive(Clone, Copy)]
pub enum ExpectedUse {
    /// The calls with one shape, which may be just one.
    OneShape,
    /// Every step of a growing range.
    GrowingRange,
}

pub struct Chooser<'a> {
    pub expected_use: ExpectedUse,
    pub target: &'a Target,
    pub records: &'a Records,
    pub recall: &'a Recall,
    /// Why some of the database's records were skipped.
    pub skipped: Vec<String>,
}

enum Choice {
    Recalled(Chosen),
    Tuned(Chosen),
    Borrowed(Schedule, Origin),
    /// With a distant record that wins unless the search seems clearly better.
    Search(Option<Rated>),
}

/// A legal schedule, with its predicted cycles.
type Rated = (f64, Schedule, Origin);

impl Chooser<'_> {
    /// Each task gets the first of: the code that it had in an earlier plan, a winner of this device
    /// or architecture, one of the same loops, a shipped one, one of a nearby shape, the schedule that
    /// it had at another shape, and the better of a distant record and the default.
    pub fn choose(&mut self, tasks: &[&SharedTask]) -> Result<Vec<Chosen>> {
        let (mut choices, mut cycles, mut doubts) = (Vec::new(), 0.0, Vec::new());
        for shared in tasks {
            let mut choice = self.on_record(shared)?;
            if let Choice::Search(_) = choice
                && let Some(borrowed) =
                    self.recall.borrow(shared.nodes[0], &shared.task, self.target)
            {
                cycles += borrowed.cycles * shared.count as f64;
                // A search over several stages at once would take too long.
                if shared.task.func.stages.len() == 1 {
                    doubts.push((borrowed.doubt * shared.count as f64, choices.len()));
                }
                choice = Choice::Borrowed(borrowed.schedule, Origin::OtherShape);
            }
            choices.push(choice);
        }
        // One search for each new shape keeps its first call quick. Later shapes get to the others.
        let searches = match self.expected_use {
            ExpectedUse::OneShape => {
                usize::from(!choices.iter().any(|own| matches!(own, Choice::Search(_))))
            }
            ExpectedUse::GrowingRange => tasks.len(),
        };
        doubts.sort_by(|a, b| b.0.total_cmp(&a.0));
        let worthwhile = doubts.iter().filter(|own| own.0 > WORTH_A_SEARCH * cycles);
        worthwhile.take(searches).for_each(|own| choices[own.1] = Choice::Search(None));
        let (target, recall) = (self.target, self.recall);
        let compile = |&(SharedTask { task, key, nodes, .. }, choice): &(&SharedTask, &Choice)| {
            let with = |schedule, origin| {
                Program::compile(task, schedule, target).map(|own| (own.into(), origin))
            };
            let search = |distant: Option<&Rated>| {
                let default = Space::new(task, target).default_schedule();
                let holds = |own: &(f64, Schedule)| {
                    estimate(task, &default, target)
                        .is_none_or(|cycles| TRUST_IN_TUNING * own.0 <= cycles)
                };
                let held = distant.and_then(|(_, schedule, origin)| {
                    with(adapt(task, schedule.clone(), target).filter(holds)?.1, *origin).ok()
                });
                held.map_or_else(|| with(default, Origin::Default), Ok)
            };
            let chosen = match choice {
                Choice::Recalled(chosen) => return Ok(chosen.clone()),
                Choice::Tuned(chosen) => Ok(chosen.clone()),
                Choice::Borrowed(schedule, origin) => {
                    // What a session recalls must be ready at once.
                    let adapted = (*origin == Origin::NearbyShape)
                        .then(|| adapt(task, schedule.clone(), target));
                    let schedule = adapted.flatten().map_or_else(|| schedule.clone(), |own| own.1);
                    with(schedule, *origin).or_else(|_| search(None))
                }
                Choice::Search(distant) => search(distant.as_ref()),
            };
            chosen
                .inspect(|chosen| recall.remember(&key.task, task, nodes, chosen, target))
                .map_err(|e| e.within(nodes[0]))
        };
        let decided: Vec<_> = tasks.iter().copied().zip(&choices).collect();
        parallel_map(&decided, target.threads, compile).into_iter().collect()
    }

    fn on_record(&mut self, SharedTask { task, key, nodes, .. }: &SharedTask) -> Result<Choice> {
        if let Some(chosen) = self.recall.program(&key.task, task.func.numerics) {
            return Ok(Choice::Recalled(chosen));
        }
        let (sure, distant): (Vec<_>, Vec<_>) = self
            .records
            .winners(key, task, self.target.isa)?
            .into_iter()
            .partition(|offer| offer.is_sure);
        // A record is only data, so the first that works counts.
        for Offer { schedule, origin, .. } in sure {
            let skip = |why: &Error| {
                self.skipped.push(format!("{}: a stored schedule is skipped: {why}", nodes[0]))
            };
            let program = Program::from_text(task, &schedule, self.target).inspect_err(skip);
            if let Ok(program) = program {
                return Ok(Choice::Tuned((program.into(), origin)));
            }
        }
        let rate = |offer: &Offer| {
            let (cycles, schedule) = offer.rate(task, self.target)?;
            Some((cycles, schedule, offer.origin))
        };
        let best = |offers: &[Offer]| {
            let rated = offers.iter().filter(|offer| offer.is_sure).filter_map(rate);
            rated.min_by(|a, b| a.0.total_cmp(&b.0))
        };
        let shipped = shipped::offers(key, &task_text(task));
        // A shipped winner was timed at this very size, which a neighbour may not have been.
        let mut neighbours = self.records.neighbours(key, task, self.target.isa)?;
        let nearby =
            neighbours.extract_if(.., |own| own.origin == Origin::NearbyShape).collect::<Vec<_>>();
        let first_shipped = || shipped.iter().filter(|offer| offer.is_sure).find_map(rate);
        Ok(match best(&neighbours).or_else(first_shipped).or_else(|| best(&nearby)) {
            Some((_, schedule, origin)) => Choice::Borrowed(schedule, origin),
            None => Choice::Search(distant.iter().chain(&shipped).find_map(rate)),
        })
    }
}
