//! Splits a recurrence that holds several states along one index, and chooses among their formulas
//! with `select`. Each state gets a tensor of its own, so that no element computes the others'
//! formulas, and a state that nothing reads later is not kept.
//!
//! ```text
//! S[t, p < 3, j] = select(p < 2, sum[k](S[t - 1, 2, k] ?? 0 * W[p, j, k] ?? 0),
//!                                S[t, p - 2, j] ?? 0 * tanh(S[t, p - 1, j] ?? 0))
//!
//! G[t, p < 2, j] = sum[k](H[t - 1, 0, k] ?? 0 * W[p, j, k])
//! H[t, p < 1, j] = G[t, p, j] * tanh(G[t, p + 1, j])
//! ```

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::ops::Range;

use tunesmith_ir::{Expr, Index, Interval, Read, Stage, TensorId, Var};

use super::Splitter;
use super::repeat::concatenation;
use crate::expr::{decide, index_difference, substitute};

/// The most states that are split apart. Each costs a copy of the whole formula, and a kernel.
const MAX_STATES: usize = 32;

pub(super) enum Split {
    /// Each stage reads only itself and those before it.
    InOrder(Vec<Stage>),
    /// That holds only within a step of the outermost carried axis, so the stages must take turns.
    InTurns(Vec<Stage>),
}

/// Where the states lie in the recurrence's tensor.
struct States {
    whole: TensorId,
    axis: usize,
    parts: Vec<(Range<i64>, TensorId)>,
}

/// The axis along which a recurrence chooses its formula, and the positions that each choice covers.
/// Without a reduction there are none, since one loop nest then does better than several.
fn ranges_of_states(stage: &Stage) -> Option<(usize, Vec<Range<i64>>)> {
    let Expr::Select(first, ..) = &stage.body else { return None };
    // A lookup can fail the run even where its formula is not chosen.
    (stage.is_recurrent() && stage.body.reduction().is_some() && !stage.has_lookup())
        .then_some(())?;
    let &[var] = &first.free_vars(stage.axes.len())[..] else { return None };
    let (extent, mut ranges) = (stage.axes[var.0].extent.fixed()?, stage.ranges());
    let (mut cuts, mut pending) = (BTreeSet::from([0, extent]), vec![&stage.body]);
    while let Some(node) = pending.pop() {
        let Expr::Select(test, yes, no) = node else { continue };
        let Some(difference) = index_difference(test) else { continue };
        pending.extend([&**yes, &**no]);
        let level = -difference.constant() * difference.coefficient(var).signum();
        let mut outcome = |position| {
            ranges[var.0] = Interval::point(position);
            decide(test, &ranges)
        };
        let inside = [level, level + 1].into_iter().filter(|cut| (1..extent).contains(cut));
        cuts.extend(inside.filter(|&cut| outcome(cut - 1) != outcome(cut)));
    }
    let parts = Vec::from_iter(cuts.iter().zip(cuts.iter().skip(1)).map(|(&lo, &hi)| lo..hi));
    (2..=MAX_STATES).contains(&parts.len()).then_some((var.0, parts))
}

/// Each read of a state by one that comes before it.
fn reads_ahead(states: &[Stage]) -> impl Iterator<Item = (&Stage, &Read)> {
    states.iter().enumerate().flat_map(move |(at, state)| {
        let is_ahead =
            move |read: &&Read| states[at + 1..].iter().any(|it| it.output == read.tensor);
        state.body.reads().into_iter().filter(is_ahead).map(move |read| (state, read))
    })
}

/// Drops the states that the `readers` do not depend on.
fn retain_needed(states: &mut Vec<Stage>, readers: &VecDeque<Stage>) {
    let (mut needed, mut pending) = (HashSet::new(), Vec::from_iter(readers));
    while let Some(reader) = pending.pop() {
        let read = states.iter().filter(|state| reader.body.reads_from(state.output));
        pending.extend(read.filter(|state| needed.insert(state.output)));
    }
    states.retain(|state| needed.contains(&state.output));
}

impl States {
    /// Makes each read of the whole that stays within one state read that state.
    fn redirect(&self, stage: &mut Stage) {
        let ranges = stage.ranges();
        stage.body.rewrite(&mut |node| {
            let Expr::Read(Read { tensor, subscripts, .. }) = node else { return };
            let Some(at) = subscripts.get_mut(self.axis).filter(|_| *tensor == self.whole) else {
                return;
            };
            let Interval { lo, hi, .. } = at.bounds(&ranges);
            let holds_all = |range: &Range<i64>| range.contains(&lo) && range.contains(&hi);
            if let Some((range, state)) = self.parts.iter().find(|(range, _)| holds_all(range)) {
                (*tensor, *at) = (*state, at.clone() - range.start);
            }
        });
    }
}

impl Splitter<'_> {
    /// Splits the stage, if it has several states and each of its own reads stays within one. The
    /// stages in `rest` then read the states, or a concatenation of them that is put first.
    pub(super) fn split_states(
        &mut self,
        stage: &Stage,
        rest: &mut VecDeque<Stage>,
        results: &[TensorId],
    ) -> Option<Split> {
        let ((axis, ranges), recurrence) = (ranges_of_states(stage)?, stage.recurrence()?);
        let (whole, mut parts) = (stage.output, Vec::new());
        for range in ranges {
            let count = (range.end - range.start).into();
            parts.push((range.clone(), self.like(whole, &range.start.to_string(), axis, count)));
        }
        let states = States { whole, axis, parts };
        let of_part = |(range, output): &(Range<i64>, TensorId)| {
            let mut part = Stage { output: *output, ..stage.clone() };
            part.axes[axis].extent = (range.end - range.start).into();
            let start = |var: Var| if var.0 == axis { range.start } else { 0 };
            substitute(&mut part.body, &part.axes, |var| Index::from(var) + start(var));
            states.redirect(&mut part);
            self.fold_ranges(&mut part);
            part
        };
        let mut stages = Vec::from_iter(states.parts.iter().map(of_part));
        if recurrence.carries(axis).is_some_and(|carried| carried.is_backwards) {
            stages.reverse();
        }

        let time = recurrence.carried[0].axis;
        if stages.iter().any(|part| part.body.reads_from(whole))
            || reads_ahead(&stages).any(|(part, read)| part.offsets(read)[time] == Some(0))
        {
            return None;
        }
        rest.iter_mut().for_each(|reader| states.redirect(reader));
        if results.contains(&whole) || rest.iter().any(|reader| reader.body.reads_from(whole)) {
            let parts = Vec::from_iter(states.parts.iter().map(|&(_, state)| state));
            rest.push_front(concatenation(&self.func, whole, &parts, axis));
        }
        retain_needed(&mut stages, rest);
        if axis != time && axis + 1 != time {
            (0..stages.len()).for_each(|at| _ = self.merge_rows(at, axis, &mut stages, rest));
        }
        let take_turns = reads_ahead(&stages).next().is_some();
        Some(if take_turns { Split::InTurns(stages) } else { Split::InOrder(stages) })
    }

    /// Merges `axis` of the state at `at` into the next, if the state is a product that uses the two
    /// only as `width * p + j`. All gates are then one long row, which tiles better than several.
    fn merge_rows(
        &mut self,
        at: usize,
        axis: usize,
        states: &mut [Stage],
        rest: &mut VecDeque<Stage>,
    ) -> Option<()> {
        let (mut merged, row, column) = (states[at].clone(), Var(axis), Var(axis + 1));
        let (tensor, shape) = (merged.output, &self.func.tensor(merged.output).shape);
        let (rows, width) = (shape[axis].fixed()?, shape.get(axis + 1)?.fixed()?);
        (rows > 1 && merged.body.reduction().is_some() && !merged.is_recurrent()).then_some(())?;
        merged.axes[axis + 1].extent = (rows * width).into();
        let old_value =
            |var| Index::from(var) - Index::from(row) * if var == column { width } else { 0 };
        substitute(&mut merged.body, &merged.axes, old_value);
        let keeps_to_rows = |reader: &Stage| {
            let mut reads = reader.body.reads().into_iter().filter(|read| read.tensor == tensor);
            reads.all(|read| read.subscripts[axis + 1].is_below(width, &reader.ranges()))
        };
        (!merged.body.uses(row) && states.iter().chain(&*rest).all(keeps_to_rows)).then_some(())?;

        merged.axes[axis].extent = 1.into();
        let shape = &mut self.func.tensors[tensor.0].shape;
        (shape[axis], shape[axis + 1], states[at]) = (1.into(), (rows * width).into(), merged);
        for reader in states.iter_mut().chain(rest) {
            reader.body.rewrite(&mut |node| match node {
                Expr::Read(Read { tensor: read, subscripts, .. }) if *read == tensor => {
                    let row = std::mem::take(&mut subscripts[axis]);
                    subscripts[axis + 1].add_scaled(&row, width);
                }
                _ => {}
            });
        }
        Some(())
    }

    /// Folds the choices and the bounds checks that the ranges of a stage's axes decide.
    fn fold_ranges(&self, stage: &mut Stage) {
        let ranges = stage.ranges();
        stage.body.rewrite(&mut |node| match node {
            Expr::Select(test, yes, no) => match decide(test, &ranges) {
                Some(true) => *node = Expr::clone(yes),
                Some(false) => *node = Expr::clone(no),
                None => {}
            },
            Expr::Read(read @ Read { fill: Some(_), .. }) => {
                let shape = &self.func.tensor(read.tensor).shape;
                let mut axes = read.subscripts.iter().map(|at| at.bounds(&ranges)).zip(shape);
                match read.fill {
                    Some(fill) if axes.any(|(at, size)| at.hi < 0 || at.lo >= size.most()) => {
                        *node = Expr::Const(fill);
                    }
                    _ if read.stays_inside(shape, &ranges) => read.fill = None,
                    _ => {}
                }
            }
            _ => {}
        });
        stage.drop_unused_axes(self.func.tensor(stage.output).shape.len());
    }
}
