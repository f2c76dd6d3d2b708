//! Lowers a stage's loop nest for a CPU, and partitions the loops at borders and tails.
//!
//! Bounds tests on unrolled copies and lanes are kept out of the innermost block. The loops around
//! it branch on their position, and each branch gets a version of the block in which those tests
//! are already decided:
//!
//! ```text
//! for i.0 < 3:                               for i.0 < 2:
//!     unroll i.1 < 4:                =>          f(4*i.0) .. f(4*i.0 + 3)
//!         if 4*i.0 + i.1 < 10: f(i)          f(8), f(9)
//! ```
//!
//! Where that would make too much code, the remaining tests become masks. At the end of an open
//! extent, any number of copies may be left, so its versions are a ladder of smaller tiles.

use tunesmith_ir::loops::Stmt;
use tunesmith_ir::{Index, Interval, Isa, TensorId, Var};

use super::bases::Bases;
use super::indices::{SplitIndex, all_values};
use super::known_bounds::{KnownBounds, normal_form, threshold};
use super::tile::RegisterTile;
use super::{Declarations, fallback};
use crate::Error;
use crate::scheduled_func::{ScheduledFunc, iterations};

/// Limits on code size: the copies of a statement over all versions of a block, and the versions.
const MAX_COPIES: i64 = 4096;
const MAX_VERSIONS: i64 = 96;
/// An open extent has far more kinds of edge, and in a tile without accumulators masks cost little.
const MAX_OPEN_VERSIONS: i64 = 24;

/// The `cuts` are the values of `form`, a sum of outer loop variables, at which a test changes its
/// result for some copy or lane.
struct PartitionPoints {
    form: Index,
    cuts: Vec<i64>,
    /// For an open form, the cuts that are worth a version: beyond each, a whole copy is ruled out.
    rungs: Vec<i64>,
    /// Whether the first test on the form holds for its large values, and not for its small ones.
    holds_above: bool,
}

/// The tests that a nest makes on its outputs, or else on its terms.
#[derive(Default)]
struct NestTests {
    /// Where one of these is negative, the whole block can be skipped.
    deciding: Vec<Index>,
    partitions: Vec<PartitionPoints>,
}

pub struct NestLowering<'a> {
    tile: RegisterTile<'a>,
    ranges: &'a [Interval],
    producers: Vec<(usize, NestLowering<'a>)>,
    /// The number of loops around Winograd's fallback, and the nest that recomputes the outputs.
    fallback: Option<(usize, Box<NestLowering<'a>>)>,
    outputs: NestTests,
    terms: NestTests,
}

/// The state of the recursive descent through a nest's loops.
#[derive(Clone, Copy)]
struct Descent {
    /// The number of loops entered.
    depth: usize,
    /// Whether the producers attached at this depth have been emitted.
    producers_done: bool,
    /// Whether the tile's accumulators are live.
    in_tile: bool,
    /// How many versions may still be made of the code inside this point.
    versions: i64,
}

impl<'a> NestLowering<'a> {
    /// `direct` is the function's [direct form](fallback::direct_form), if it has one.
    pub(super) fn new(
        scheduled: &'a ScheduledFunc,
        direct: Option<&'a ScheduledFunc>,
        tensor: TensorId,
        isa: Isa,
        declarations: &mut Declarations,
    ) -> Result<Self, Error> {
        let mut lowering = Self::without_producers(scheduled, tensor, isa, declarations)?;
        for &(depth, producer) in &lowering.tile.stage.producers {
            let nest = Self::new(scheduled, direct, producer, isa, declarations)?;
            lowering.producers.push((depth, nest));
        }
        if let Some(direct) = direct.filter(|_| lowering.tile.has_fallback) {
            let around = &scheduled.nests[tensor.0].loops[..fallback::depth(scheduled, tensor)];
            let depth = around.iter().filter(|each| each.extent > 1).count();
            lowering.fallback =
                Some((depth, Self::without_producers(direct, tensor, isa, declarations)?.into()));
        }
        Ok(lowering)
    }

    fn without_producers(
        scheduled: &'a ScheduledFunc,
        tensor: TensorId,
        isa: Isa,
        declarations: &mut Declarations,
    ) -> Result<Self, Error> {
        let (tile, bases) =
            (RegisterTile::new(scheduled, tensor, isa, declarations)?, &*declarations.bases);
        let ranges = &scheduled.ranges;
        let [mut outputs, mut terms] = [false, true].map(|of_terms| NestTests {
            deciding: (tile.deciding_tests(of_terms).into_iter())
                .map(|split| {
                    let inner = split.fixed.clone() + split.mixed.clone() + split.computed.clone();
                    bases.get(split.base).clone() + inner.bounds(ranges).hi
                })
                .collect(),
            partitions: Vec::new(),
        });
        let lane = tile.stage.vector_loop().map(|each| each.var);
        // A ladder's code is repaid in a tile with accumulators, and by skipping whole vectors.
        let ladder =
            |split: &SplitIndex| (tile.stage.accumulators() > 0 || split.uses_lane).then_some(lane);
        for split in tile.tests(false) {
            outputs.add_partition(split, ladder(split), bases, ranges);
        }
        let of_terms = if tile.stage.accumulators() == 0 { &mut outputs } else { &mut terms };
        for split in tile.tests(true) {
            of_terms.add_partition(split, ladder(split), bases, ranges);
        }
        Ok(Self { tile, ranges, producers: Vec::new(), fallback: None, outputs, terms })
    }

    /// The kernel's grid, and whether its first variable counts rounds.
    pub fn grid(&self) -> (Vec<Var>, bool) {
        let stage = &self.tile.stage;
        (stage.loops[..stage.serial_start].iter().map(|each| each.var).collect(), stage.has_rounds)
    }

    /// The statements inside the parallel loops.
    pub fn statements(&self, known: &KnownBounds, bases: &mut Bases) -> Vec<Stmt> {
        let copies = iterations(self.tile.stage.unrolled_loops());
        let mut partitions = self.outputs.partitions.iter().chain(&self.terms.partitions);
        let is_open = partitions.any(|partition| partition.form.is_open());
        let is_light = self.tile.stage.accumulators() == 0;
        let most = if is_open && is_light { MAX_OPEN_VERSIONS } else { MAX_VERSIONS };
        self.in_versions((MAX_COPIES / copies).min(most), known, bases)
    }

    fn in_versions(&self, versions: i64, known: &KnownBounds, bases: &mut Bases) -> Vec<Stmt> {
        let depth = self.tile.stage.serial_start;
        let level = Descent { depth, producers_done: false, in_tile: false, versions };
        self.descend(level, known, bases)
    }

    /// Emits the nest from `level` inward. At each depth it skips what is ruled out, emits the
    /// producers, partitions, opens the tile if it starts here, and enters the next loop.
    fn descend(&self, level: Descent, known: &KnownBounds, bases: &mut Bases) -> Vec<Stmt> {
        let stage = &self.tile.stage;
        let tests = if level.in_tile { &self.terms } else { &self.outputs };
        let is_ahead = |var| stage.loops[level.depth..].iter().any(|each| each.var == var);

        for test in &tests.deciding {
            let (ahead, settled) = test.partition(is_ahead);
            let best = settled + known.bounds(&ahead).hi;
            let bounds = known.bounds(&best);
            if bounds.hi < 0 {
                return Vec::new();
            }
            if let Some((factor, form)) = normal_form(&best).filter(|_| bounds.lo < 0) {
                let (cut, all) = (threshold(factor, best.constant()), form.bounds(self.ranges));
                let kept = if factor > 0 {
                    Interval::new(cut, all.hi)
                } else {
                    Interval::new(all.lo, cut - 1)
                };
                let narrowed = known.with(&form, kept);
                // A test that the known bounds cannot express is left to the masks.
                if narrowed.bounds(&best).lo >= 0 {
                    let inside = self.descend(level, &narrowed, bases);
                    return match factor > 0 {
                        true => branch(&form, cut, inside, Vec::new()),
                        false => branch(&form, cut, Vec::new(), inside),
                    };
                }
            }
        }

        if !level.producers_done {
            let here = self.producers.iter().filter(|(depth, _)| *depth == level.depth);
            let mut statements: Vec<_> =
                here.flat_map(|(_, producer)| producer.statements(known, bases)).collect();
            // A producer may have shaped the matrix registers for itself.
            let depths = self.producers.iter().map(|&(depth, _)| depth);
            if level.depth == depths.fold(stage.serial_start, usize::max) {
                statements.extend(self.tile.matrix.iter().flat_map(|it| it.configure_whole(bases)));
            }
            let next = Descent { producers_done: true, ..level };
            statements.extend(self.descend(next, known, bases));
            if let Some((_, fallback)) =
                self.fallback.as_ref().filter(|(depth, _)| *depth == level.depth)
            {
                // The fallback seldom runs, so it gets one version and masks its borders.
                statements.push(Stmt::Flagged(fallback.in_versions(1, known, bases)));
            }
            return statements;
        }

        // Partitioning outside a producer would duplicate all of the producer's code.
        if self.producers.iter().all(|(depth, _)| *depth <= level.depth) {
            for partition in
                tests.partitions.iter().filter(|at| !at.form.any_var(&mut |var| is_ahead(var)))
            {
                let intervals = partition.intervals(known.bounds(&partition.form), level.versions);
                if intervals.len() > 1 {
                    let level =
                        Descent { versions: level.versions / intervals.len() as i64, ..level };
                    return intervals.into_iter().fold(Vec::new(), |below, interval| {
                        let inside =
                            self.descend(level, &known.with(&partition.form, interval), bases);
                        match interval.lo > known.bounds(&partition.form).lo {
                            true => branch(&partition.form, interval.lo, inside, below),
                            false => inside,
                        }
                    });
                }
            }
        }

        let count = stage.accumulators();
        if level.depth == stage.tile_start && !level.in_tile && count > 0 {
            let mut body = self.tile.start(known, bases);
            let terms = self.descend(Descent { in_tile: true, ..level }, known, bases);
            body.extend(match &self.tile.cascade {
                Some(cascade) => cascade.apply(terms, bases),
                None => terms,
            });
            body.extend(self.tile.finish(known, bases));
            return vec![Stmt::Tile { count, body }];
        }
        match stage.loops[..stage.unrolled_start].get(level.depth) {
            Some(each) => {
                let inside = Descent { depth: level.depth + 1, producers_done: false, ..level };
                let body = self.descend(inside, known, bases);
                let end = self.ranges[each.var.0].extent().into();
                let matrix = self.tile.matrix.iter().filter(|it| it.tile.rows.var == each.var);
                let sums = matrix.flat_map(|it| it.statements(known, bases));
                sums.chain(serial_loop(each.var, 0.into(), end, body, self.ranges)).collect()
            }
            None if self.tile.matrix.is_some() => Vec::new(),
            None if level.in_tile => self.tile.accumulate(known, bases),
            None => self.tile.all_at_once(known, bases),
        }
    }
}

impl NestTests {
    /// `ladder` is present if open forms get one, and then has the vector loop's variable, if any.
    fn add_partition(
        &mut self,
        split: &SplitIndex,
        ladder: Option<Option<Var>>,
        bases: &Bases,
        ranges: &[Interval],
    ) {
        let Some((factor, form)) =
            normal_form(bases.get(split.base)).filter(|_| split.is_separable())
        else {
            return;
        };
        let at =
            self.partitions.iter().position(|partition| partition.form == form).unwrap_or_else(
                || {
                    let (cuts, rungs, holds_above) = (Vec::new(), Vec::new(), factor > 0);
                    self.partitions.push(PartitionPoints { form, cuts, rungs, holds_above });
                    self.partitions.len() - 1
                },
            );
        let PartitionPoints { form, cuts, rungs, .. } = &mut self.partitions[at];
        let add = |list: &mut Vec<i64>, values: Vec<i64>| {
            list.extend(values.into_iter().map(|value| threshold(factor, value)));
            list.sort_unstable();
            list.dedup();
        };
        add(cuts, all_values(&split.fixed, ranges));
        if let Some(lane) = ladder.filter(|_| form.is_open()) {
            let (of_lane, of_copy) = split.fixed.partition(|var| Some(var) == lane);
            if !of_lane.any_var(&mut |var| Some(var) != lane) {
                add(rungs, all_values(&(of_copy + of_lane.bounds(ranges).hi), ranges));
            }
        }
    }
}

impl PartitionPoints {
    /// Divides `values` at the cuts into at most `most` intervals, in increasing order.
    fn intervals(&self, values: Interval, most: i64) -> Vec<Interval> {
        let between = |cuts: &[i64]| -> Vec<Interval> {
            let inside = || cuts.iter().copied().filter(|&cut| values.lo < cut && cut <= values.hi);
            let ends = inside().map(|cut| cut - 1).chain([values.hi]);
            [values.lo]
                .into_iter()
                .chain(inside())
                .zip(ends)
                .map(|(lo, hi)| Interval::new(lo, hi))
                .collect()
        };
        let all = between(&self.cuts);
        if self.form.is_open() {
            // The interior gets a version first, and the rungs share what is left.
            let interior = all[if self.holds_above { all.len() - 1 } else { 0 }];
            let mut cuts = vec![interior.lo, interior.hi + 1];
            let spare = most - between(&cuts).len() as i64;
            let is_needed =
                |cut: &i64| values.lo < *cut && *cut <= values.hi && !cuts.contains(cut);
            let rungs = Vec::from_iter(self.rungs.iter().copied().filter(is_needed));
            let wanted = spare.clamp(0, rungs.len() as i64) as usize;
            cuts.extend((1..=wanted).map(|n| rungs[n * (rungs.len() + 1) / (wanted + 1) - 1]));
            cuts.sort_unstable();
            return if spare >= 0 { between(&cuts) } else { vec![values] };
        }
        match all.iter().max_by_key(|interval| interval.count()) {
            _ if all.len() as i64 <= most => all,
            // The interior is where the time goes, so it alone gets a version.
            Some(widest) if most >= 3 => between(&[widest.lo, widest.hi + 1]),
            _ => vec![values],
        }
    }
}

/// Runs `above` where `form >= cut`, and `below` elsewhere.
fn branch(form: &Index, cut: i64, above: Vec<Stmt>, below: Vec<Stmt>) -> Vec<Stmt> {
    match (above.is_empty(), below.is_empty()) {
        (true, true) => Vec::new(),
        (true, false) => {
            vec![Stmt::If { test: -form.clone() + (cut - 1), then: below, otherwise: above }]
        }
        _ => vec![Stmt::If { test: form.clone() - cut, then: above, otherwise: below }],
    }
}

/// Emits a loop. If its body is only a branch on its variable, the loop is split at that point.
fn serial_loop(
    var: Var,
    start: Index,
    end: Index,
    mut body: Vec<Stmt>,
    ranges: &[Interval],
) -> Vec<Stmt> {
    if body.is_empty() || (end.clone() - start.clone()).bounds(ranges).hi <= 0 {
        return Vec::new();
    }
    if let [Stmt::If { test, then, otherwise }] = &mut body[..]
        && let Some(stride) = test.stride(var).filter(|&stride| stride != 0)
        && (test.terms().len() == 1 || otherwise.is_empty())
    {
        let quotient = (test.clone() - Index::from(var) * stride).div_floor(stride.abs(), ranges);
        let (then, otherwise) = (std::mem::take(then), std::mem::take(otherwise));
        let (cut, below, above) =
            if stride > 0 { (-quotient, otherwise, then) } else { (quotient + 1, then, otherwise) };
        let first_end = cut.clone().min_with(end.clone(), ranges);
        let mut loops = serial_loop(var, start.clone(), first_end, below, ranges);
        loops.extend(serial_loop(var, cut.max_with(start, ranges), end, above, ranges));
        return loops;
    }
    vec![Stmt::For { var, start, end, body }]
}
