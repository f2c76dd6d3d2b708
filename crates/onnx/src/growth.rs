//! Whether what the importer decided at three lengths holds for all the lengths between.
//!
//! The lengths are the first, the next and the last of a range. An operator's definition adds,
//! clamps and divides sizes, so a number that is in line at those three is in line throughout. That
//! is not so for a model's own arithmetic, which may test for one length, so it is run at each.

use std::sync::Arc;

use tunesmith_ir::{Tensor, interpret};

use crate::draft::Evaluation;
use crate::segment::Imported;

/// `last` is the number of steps from the first length to the last.
pub fn holds_between([first, next, end]: [&Imported; 3], last: i64) -> bool {
    let is_alike = |other: &Imported| {
        let (own, theirs) = (&first.segment, &other.segment);
        (&own.feeds, &own.guards, &own.results, own.end)
            == (&theirs.feeds, &theirs.guards, &theirs.results, theirs.end)
            && first.evaluations.len() == other.evaluations.len()
    };
    // A routine is made for the shapes that it was imported with.
    if !is_alike(next) || !is_alike(end) || first.segment.obstacle.is_some() {
        return false;
    }
    let mut checked: Vec<[&Evaluation; 2]> = Vec::new();
    first.evaluations.iter().zip(&next.evaluations).zip(&end.evaluations).all(|((a, b), c)| {
        if is_same(a, b) && is_same(a, c) {
            return true;
        }
        let is_new = !checked.iter().any(|own| is_same(own[0], a) && is_same(own[1], b));
        checked.extend(is_new.then_some([a, b]));
        a.func == b.func
            && a.func == c.func
            && at_step(&a.arguments, &b.arguments, last).is_some_and(|own| own == c.arguments)
            && (!is_new || (2..=last).all(|step| holds_at(a, b, step).unwrap_or(false)))
    })
}

fn is_same(a: &Evaluation, b: &Evaluation) -> bool {
    a.arguments == b.arguments && a.results == b.results && a.func == b.func
}

fn at_step(first: &[Arc<Tensor>], next: &[Arc<Tensor>], step: i64) -> Option<Vec<Arc<Tensor>>> {
    let pairs = (first.len() == next.len()).then_some(first.iter().zip(next))?;
    let extend = |(a, b): (&Arc<Tensor>, &Arc<Tensor>)| match Arc::ptr_eq(a, b) {
        true => Some(Arc::clone(a)),
        false => a.in_line_with(b, step).map(Arc::new),
    };
    pairs.map(extend).collect()
}

fn holds_at(first: &Evaluation, next: &Evaluation, step: i64) -> Option<bool> {
    let arguments = at_step(&first.arguments, &next.arguments, step)?;
    let arguments: Vec<_> = arguments.iter().map(|own| &**own).collect();
    let results = interpret::run(first.func.as_ref()?, &arguments).ok()?;
    Some(at_step(&first.results, &next.results, step)?.iter().map(|own| &**own).eq(&results))
}
