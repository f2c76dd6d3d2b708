//! The sizes at which programs are compared, and the cells that those sizes divide a range into.
//!
//! ```text
//! asked for    16                32                  64
//! points       16  17    23      32  33    47        64
//! cells        16  17 .. 23 .... 32  33 .. 47 ...... 64     each point, and each gap between two
//! ```

use std::collections::BTreeSet;

/// Awkward sizes are left out, first some and then all, if they would make more points than this.
const MAX_POINTS: usize = 40;
/// A recording may have hundreds of shapes. The weightiest few speak for those between them.
const MAX_SEEN_POINTS: usize = 12;
/// A size that is asked for on its own gets awkward neighbours if it is at least this.
const LEAST_WITH_NEIGHBOURS: i64 = 8;
/// How far above an awkward size to look for one that the model accepts.
const MAX_NUDGE: i64 = 64;

/// A size for each of the model's open dimensions.
pub type Point = Vec<i64>;

pub struct Grid {
    /// The sizes that were asked for come first.
    pub points: Vec<Point>,
    pub cells: Vec<Cell>,
}

/// The sizes from one point to another.
#[derive(Clone, Debug, PartialEq)]
pub struct Cell {
    pub least: Point,
    pub most: Point,
    /// The positions of the points around it, whose timings speak for it.
    pub corners: Vec<usize>,
}

impl Grid {
    /// `asked` is not empty. `is_range` says for each dimension whether the sizes between are wanted.
    pub fn new(asked: &[Point], is_range: &[bool], admits: impl Fn(&[i64]) -> bool) -> Self {
        let sizes_along = |dim: usize, detail: usize| {
            let own = Vec::from_iter(BTreeSet::from_iter(asked.iter().map(|point| point[dim])));
            let admitted = awkward(&own, is_range[dim], detail).into_iter().filter_map(|size| {
                let with = |size| [&asked[0][..dim], &[size], &asked[0][dim + 1..]].concat();
                (size..size + MAX_NUDGE).find(|&size| admits(&with(size)))
            });
            Vec::from_iter(BTreeSet::from_iter(admitted.chain(own)))
        };
        let axes_at =
            |detail| Vec::from_iter((0..is_range.len()).map(|at| sizes_along(at, detail)));
        let is_small = |axes: &Vec<Vec<i64>>| {
            axes.iter().fold(1, |count: usize, axis| count.saturating_mul(axis.len())) <= MAX_POINTS
        };
        let detailed = [2, 1].into_iter().map(axes_at).find(is_small);
        // Two round sizes say little about those between them.
        let (has_gaps, axes) = (detailed.is_some(), detailed.unwrap_or_else(|| axes_at(0)));
        Self::along(asked, &axes, has_gaps, admits)
    }

    /// A grid whose other sizes are those of calls that were `seen`, the weightiest first.
    pub fn through(asked: &[Point], seen: &[Point], admits: impl Fn(&[i64]) -> bool) -> Self {
        let mut axes = vec![Vec::new(); asked[0].len()];
        for (at, point) in asked.iter().chain(seen).enumerate() {
            let mut wider = axes.clone();
            for (axis, size) in wider.iter_mut().zip(point) {
                _ = axis.binary_search(size).map_err(|position| axis.insert(position, *size));
            }
            let count = wider.iter().map(Vec::len).fold(1, usize::saturating_mul);
            axes = if at < asked.len() || count <= MAX_SEEN_POINTS { wider } else { axes };
        }
        Self::along(asked, &axes, true, admits)
    }

    fn along(
        asked: &[Point],
        axes: &[Vec<i64>],
        has_gaps: bool,
        admits: impl Fn(&[i64]) -> bool,
    ) -> Self {
        let mut points = asked.to_vec();
        let others = product(axes).into_iter();
        points.extend(others.filter(|point| !asked.contains(point) && admits(point)));
        let segments = Vec::from_iter(axes.iter().map(|axis| segments(axis, has_gaps)));
        let cells = product(&segments).into_iter().filter_map(|segments| {
            let ends = Vec::from_iter(segments.iter().map(|(_, ends)| ends.clone()));
            let position = |corner: Point| points.iter().position(|point| *point == corner);
            let corners = product(&ends).into_iter().map(position).collect::<Option<_>>()?;
            let [least, most] = [0, 1].map(|end| segments.iter().map(|it| it.0[end]).collect());
            Some(Cell { least, most, corners })
        });
        Self { cells: cells.collect(), points }
    }
}

/// Sizes that tiles do not divide: primes, and with a `detail` of 2 also those just past a round one.
fn awkward(asked: &[i64], is_range: bool, detail: usize) -> Vec<i64> {
    let prime_near = |size: i64, factor: f64| {
        let is_prime = |&n: &i64| (2..=n.isqrt()).all(|divisor| n % divisor != 0);
        ((size as f64 * factor) as i64..).find(is_prime).expect("there is no last prime")
    };
    let mut sizes = Vec::new();
    for &size in asked.iter().filter(|&&size| is_range || size >= LEAST_WITH_NEIGHBOURS) {
        sizes.extend([prime_near(size, 1.4), size + 1].into_iter().take(detail));
        sizes.extend((!is_range && detail > 0).then(|| prime_near(size, 0.7)));
    }
    sizes.retain(|size| !is_range || (asked[0]..asked[asked.len() - 1]).contains(size));
    sizes
}

/// Each size, and each gap between two that are near. Each comes with the sizes that bound it.
fn segments(axis: &[i64], has_gaps: bool) -> Vec<([i64; 2], Vec<i64>)> {
    let mut segments = Vec::new();
    for (at, &size) in axis.iter().enumerate() {
        segments.push(([size, size], vec![size]));
        let next =
            axis.get(at + 1).filter(|&&next| has_gaps && (size + 2..=2 * size).contains(&next));
        segments.extend(next.map(|&next| ([size + 1, next - 1], vec![size, next])));
    }
    segments
}

fn product<T: Clone>(axes: &[Vec<T>]) -> Vec<Vec<T>> {
    axes.iter().fold(vec![Vec::new()], |starts, axis| {
        let extended =
            |start: Vec<T>| axis.iter().map(move |it| [&start, &[it.clone()][..]].concat());
        starts.into_iter().flat_map(extended).collect()
    })
}

/// The least and the most sizes of cells, with those joined that make one block together.
pub fn joined<'a>(cells: impl Iterator<Item = &'a Cell>) -> Vec<[Point; 2]> {
    let mut blocks = Vec::from_iter(cells.map(|cell| [cell.least.clone(), cell.most.clone()]));
    for dim in (0..blocks.first().map_or(0, |[least, _]| least.len())).rev() {
        for block in std::mem::take(&mut blocks) {
            let precedes = |other: &&mut [Point; 2]| {
                let is_level =
                    |at| at == dim || [0, 1].iter().all(|&e| other[e][at] == block[e][at]);
                other[1][dim] + 1 == block[0][dim] && (0..block[0].len()).all(is_level)
            };
            match blocks.iter_mut().find(precedes) {
                Some([_, most]) => most[dim] = block[1][dim],
                None => blocks.push(block),
            }
        }
    }
    blocks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cells_of_a_range_fill_it() {
        let grid = Grid::new(&[vec![1, 16], vec![1, 32], vec![1, 64]], &[false, true], |_| true);
        let lengths = Vec::from_iter(grid.points.iter().map(|point| point[1]));
        assert_eq!(lengths, [16, 32, 64, 17, 23, 33, 47]);
        assert_eq!(joined(grid.cells.iter()), [[vec![1, 16], vec![1, 64]]]);
        let gap = Cell { least: vec![1, 24], most: vec![1, 31], corners: vec![4, 1] };
        assert!(grid.cells.contains(&gap));
    }

    #[test]
    fn the_sizes_that_were_seen_bound_the_cells() {
        let grid = Grid::through(&[vec![6, 920]], &[vec![6, 1633], vec![6, 854]], |_| true);
        assert_eq!(grid.points, [[6, 920], [6, 854], [6, 1633]]);
        assert_eq!(joined(grid.cells.iter()), [[vec![6, 854], vec![6, 1633]]]);
        let many = Vec::from_iter((101..200).map(|size| vec![size]));
        assert_eq!(Grid::through(&[vec![100]], &many, |_| true).points.len(), MAX_SEEN_POINTS);
    }

    #[test]
    fn a_listed_size_gets_the_neighbours_that_the_model_accepts() {
        let grid = Grid::new(&[vec![2], vec![64]], &[false], |point| point[0] % 2 == 0);
        assert_eq!(grid.points.concat(), [2, 64, 48, 66, 90]);
        assert_eq!(joined(grid.cells.iter()), [[vec![2], vec![2]], [vec![48], vec![90]]]);
    }
}
