//! How much memory a nest's loops touch, and how much of it must move into a cache.

use tunesmith_ir::outline::{Access, Loop, LoopKind, Nest};
use tunesmith_ir::{Atom, Index};

const LINE_BYTES: f64 = 64.0;
/// An outline has no element types; nearly everything that it touches is 32 bits wide.
const LINE_ELEMENTS: i64 = 16;
/// Conflicts and the replacement policy evict data before a cache is full.
const USABLE_CACHE: f64 = 0.75;
/// Addresses this many elements apart compete for one set of a cache.
const PAGE_ELEMENTS: i64 = 1024;

/// The distinct memory that one access touches while some loops run and the others stand still.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Footprint {
    pub elements: f64,
    /// Counted in whole cache lines.
    pub bytes: f64,
    /// The share of a cache that it takes, which is more if its rows fall into a few sets.
    occupied: f64,
    /// The separate stretches of memory that it is made of.
    pub stretches: f64,
}

/// The footprints of a nest's accesses at each depth.
pub struct Footprints<'a> {
    /// The loops that run more than once, innermost first.
    pub loops: Vec<Loop>,
    /// The terms of each access's offset with their strides, shortest stride first.
    terms: Vec<Vec<(&'a Atom, i64)>>,
    /// A row for each number of running loops, from none to all, and a column for each access.
    table: Vec<Footprint>,
    variables: usize,
    /// How many of the loops are in the register tile.
    pub tile_depth: usize,
}

impl<'a> Footprints<'a> {
    pub fn new(nest: &'a Nest, variables: usize) -> Self {
        let loops: Vec<Loop> = nest.loops.iter().rev().filter(|l| l.extent > 1).copied().collect();
        let terms: Vec<_> = nest.accesses.iter().map(terms_by_stride).collect();
        let mut table = Vec::with_capacity((loops.len() + 1) * terms.len());
        table.resize(terms.len(), footprint(&[], &[]));
        let mut travel = vec![0; variables];
        for running in &loops {
            travel[running.var.0] = running.extent - 1;
            for (access, own_terms) in nest.accesses.iter().zip(&terms) {
                table.push(if access.offset.uses(running.var) {
                    footprint(own_terms, &travel)
                } else {
                    table[table.len() - terms.len()]
                });
            }
        }
        let tile_depth = nest.loops[nest.tile_start..].iter().filter(|l| l.extent > 1).count();
        Self { loops, terms, table, variables, tile_depth }
    }

    /// What each access touches in one pass of the innermost `depth` loops.
    pub fn at(&self, depth: usize) -> &[Footprint] {
        &self.table[depth * self.terms.len()..][..self.terms.len()]
    }

    /// The elements of each access in so many passes of the innermost `depth` loops, as the next
    /// loop goes on.
    pub fn elements(&self, depth: usize, passes: i64) -> impl Iterator<Item = f64> {
        let mut travel = Vec::new();
        if passes > 1 {
            travel.resize(self.variables, 0);
            self.loops[..depth].iter().for_each(|each| travel[each.var.0] = each.extent - 1);
            travel[self.loops[depth].var.0] = passes - 1;
        }
        let ends = self.at(depth).iter().zip(self.at(depth + 1));
        self.terms.iter().zip(ends).map(move |(terms, (one, all))| {
            if passes > 1 && one != all { footprint(terms, &travel) } else { *one }.elements
        })
    }

    /// The bytes that each access brings into a cache of this size over the whole nest.
    ///
    /// A loop reuses data from one iteration to the next only if an iteration fits in the cache.
    /// Each pass of the outermost such loop starts cold.
    pub fn traffic(&self, cache_bytes: i64) -> impl Iterator<Item = f64> {
        let (footprints, passes) = self.passes(cache_bytes);
        footprints.iter().map(move |footprint| footprint.bytes * passes)
    }

    /// The stretches of memory that each access begins, in all of that traffic.
    pub fn streams(&self, cache_bytes: i64) -> impl Iterator<Item = f64> {
        let (footprints, passes) = self.passes(cache_bytes);
        footprints.iter().map(move |footprint| footprint.stretches * passes)
    }

    /// The traffic of a cache that keeps its contents from one call to the next.
    pub fn reloads(&self, cache_bytes: i64) -> f64 {
        let all: f64 = self.at(self.loops.len()).iter().map(|footprint| footprint.bytes).sum();
        if all <= USABLE_CACHE * cache_bytes as f64 { 0.0 } else { self.traffic(cache_bytes).sum() }
    }

    /// What each access touches in one pass that starts cold, and the number of those passes.
    fn passes(&self, cache_bytes: i64) -> (&[Footprint], f64) {
        let fits = |depth: &usize| {
            // Inside the register tile the output is not in memory.
            let all = self.at(*depth).iter().skip(usize::from(*depth < self.tile_depth));
            all.clone().map(|own| own.bytes).sum::<f64>() <= USABLE_CACHE * cache_bytes as f64
                && all.clone().all(|own| own.occupied <= cache_bytes as f64)
        };
        let reusing = (0..self.loops.len()).take_while(fits).count();
        (self.at(reusing), iterations(&self.loops[reusing..]))
    }

    /// What each access touches in one thread's contiguous share of the parallel loops.
    pub fn per_thread(&self, threads: usize) -> impl Iterator<Item = Footprint> {
        let mut travel = vec![0; self.variables];
        let mut sharers = threads.max(1) as u64;
        for each in self.loops.iter().rev() {
            let mut extent = each.extent as u64;
            if each.kind == LoopKind::Parallel {
                (extent, sharers) = (extent.div_ceil(sharers), sharers.div_ceil(extent));
            }
            travel[each.var.0] = extent as i64 - 1;
        }
        self.terms.iter().map(move |terms| footprint(terms, &travel))
    }
}

/// The product of the loops' extents.
pub fn iterations<'a>(loops: impl IntoIterator<Item = &'a Loop>) -> f64 {
    loops.into_iter().map(|each| each.extent as f64).product()
}

fn terms_by_stride(access: &Access) -> Vec<(&Atom, i64)> {
    let terms = access.offset.terms().iter();
    let mut terms: Vec<_> = terms.map(|(atom, factor)| (atom, factor.saturating_abs())).collect();
    terms.sort_unstable_by_key(|term| term.1);
    terms
}

/// Counts distinct offsets when each variable moves as far as `travel` says.
///
/// Terms that land on or next to the points before them, as a sliding window's do, lengthen a run
/// of evenly spaced points. Any other term repeats all that came before it.
fn footprint(terms: &[(&Atom, i64)], travel: &[i64]) -> Footprint {
    let (mut repeats, mut spacing, mut points) = (1.0, 1.0, 1.0);
    // The first stretch of memory without a gap of a whole line, and the elements used in it.
    let (mut stretch, mut used) = (1.0, 1.0);
    // The largest power of two that divides every distance between stretches.
    let mut period = PAGE_ELEMENTS;
    for &(atom, stride) in terms {
        let (alignment, steps) = (stride & stride.wrapping_neg(), atom_travel(atom, travel) as f64);
        let stride = stride as f64;
        if steps == 0.0 {
            continue;
        }
        if stride <= spacing * points {
            points += steps * stride / spacing;
        } else {
            (repeats, spacing, points) = (repeats * points, stride, steps + 1.0);
        }
        if stride < stretch + LINE_ELEMENTS as f64 {
            (stretch, used) = (stretch + steps * stride, repeats * points);
        } else {
            period = period.min(alignment);
        }
    }
    let elements = repeats * points;
    let (lines, stretches) = ((stretch / LINE_ELEMENTS as f64).ceil(), elements / used);
    let bytes = lines * stretches * LINE_BYTES;
    let crowding = if stretches > 1.0 { period as f64 / LINE_ELEMENTS as f64 / lines } else { 1.0 };
    Footprint { elements, bytes, occupied: bytes * crowding.max(1.0), stretches }
}

/// How far an atom moves, for a start at the beginning of a block.
fn atom_travel(atom: &Atom, travel: &[i64]) -> i64 {
    let of = |index: &Index| {
        index.terms().iter().fold(0i64, |sum, (atom, factor)| {
            sum.saturating_add(atom_travel(atom, travel).saturating_mul(factor.saturating_abs()))
        })
    };
    match atom {
        Atom::Var(var) => travel[var.0],
        Atom::Div(inner, divisor) => of(inner) / divisor,
        Atom::Mod(inner, divisor) => of(inner).min(divisor - 1),
        Atom::Min(a, b) | Atom::Max(a, b) => of(a).max(of(b)),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use tunesmith_ir::{Interval, TensorId, Var};

    use super::*;

    /// Checks the closed form against a walk over every iteration.
    fn check(offset: Index, extents: &[i64]) {
        let mut offsets = BTreeSet::new();
        for mut rest in 0..extents.iter().product() {
            let digit = |extent: &i64| {
                let digit = rest % extent;
                rest /= extent;
                digit
            };
            offsets.insert(offset.eval(&extents.iter().map(digit).collect::<Vec<_>>()));
        }
        let lines: BTreeSet<_> = offsets.iter().map(|offset| offset / LINE_ELEMENTS).collect();
        let expected = (offsets.len() as f64, lines.len() as f64 * LINE_BYTES);
        let access = Access {
            tensor: TensorId(0),
            shape: vec![],
            subscripts: vec![],
            offset,
            constant: false,
            prefetch: None,
        };
        let travel: Vec<_> = extents.iter().map(|extent| extent - 1).collect();
        let found = footprint(&terms_by_stride(&access), &travel);
        assert_eq!((found.elements, found.bytes), expected, "{extents:?}");
    }

    fn var(number: usize) -> Index {
        Var(number).into()
    }

    #[test]
    fn sliding_windows_overlap() {
        let window = |stride| (var(0) * stride + var(1)) * 64 + var(2) * stride + var(3);
        for extents in [[4, 3, 14, 3], [1, 3, 1, 3], [5, 1, 20, 1], [2, 7, 9, 7]] {
            check(window(1), &extents);
            check(window(2), &extents);
        }
    }

    #[test]
    fn a_column_takes_a_line_for_each_element() {
        check(var(0) * 128 + var(1), &[10, 1]);
        check(var(0) * 128 + var(1), &[10, 128]);
    }

    #[test]
    fn blocked_layouts_are_seen_through_their_divisions() {
        let ranges = [Interval::below(64), Interval::below(32)];
        let offset = var(0).div_floor(8, &ranges) * 256 + var(1) * 8 + var(0).mod_floor(8, &ranges);
        for extents in [[4, 6], [8, 32], [24, 4]] {
            check(offset.clone(), &extents);
        }
    }
}
