//! How a tensor's elements are ordered in memory.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{DType, Index, Interval, Size};

/// One dimension of the buffer. Moving by one along it moves by `step` along the tensor's `axis`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Piece {
    pub axis: usize,
    pub step: i64,
}

/// A memory layout that may permute, block and pad a tensor's axes. It lists the buffer's
/// dimensions from outermost to innermost.
///
/// `0 1/8 2 3 1` is NCHW with channels in blocks of eight. An axis is padded to a multiple of its
/// largest step. Kernels never write padding, and no result depends on it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout(pub Vec<Piece>);

impl Layout {
    /// The suffix of the name of a tensor that is a copy of another in a different layout.
    pub const CONVERTED: &str = ".converted";

    pub fn row_major(rank: usize) -> Self {
        Self((0..rank).map(|axis| Piece { axis, step: 1 }).collect())
    }

    /// Row-major over blocks of `axis`, with the position in the block innermost.
    pub fn blocked(rank: usize, axis: usize, block: i64) -> Self {
        let mut layout = Self::row_major(rank);
        layout.0[axis].step = block;
        layout.0.push(Piece { axis, step: 1 });
        layout
    }

    /// The usual layout for a tensor with channels along `axis`: blocks of one vector. Narrow
    /// elements have all their channels innermost, since a block of them would be only a few bytes.
    pub fn for_channels(rank: usize, axis: usize, dtype: DType, lanes: i64) -> Self {
        let mut layout = Self::blocked(rank, axis, lanes);
        if dtype.is_narrow() {
            layout.0.remove(axis);
        }
        layout
    }

    pub fn is_row_major(&self) -> bool {
        self.0.iter().enumerate().all(|(axis, &piece)| piece == Piece { axis, step: 1 })
    }

    /// The steps of one axis, largest first.
    pub fn steps(&self, axis: usize) -> Vec<i64> {
        let mut steps: Vec<i64> =
            self.0.iter().filter(|piece| piece.axis == axis).map(|piece| piece.step).collect();
        steps.sort_unstable_by(|a, b| b.cmp(a));
        steps
    }

    /// Checks that the layout gives each element of a tensor of this rank a distinct offset.
    pub fn check(&self, rank: usize) -> Result<(), String> {
        if let Some(piece) = self.0.iter().find(|piece| piece.axis >= rank) {
            return Err(format!("the tensor has {rank} axes, so none is numbered {}", piece.axis));
        }
        for axis in 0..rank {
            let pieces = self.0.iter().filter(|piece| piece.axis == axis);
            if pieces.map(|piece| piece.step).eq([1]) {
                continue;
            }
            let steps = self.steps(axis);
            if steps.last() != Some(&1) {
                return Err(format!("axis {axis} must appear once without a step"));
            }
            if steps.windows(2).any(|pair| pair[0] == pair[1] || pair[0] % pair[1] != 0) {
                return Err(format!("each step of axis {axis} must be a multiple of the next"));
            }
        }
        Ok(())
    }

    /// The size of the enclosing block, if a larger step of the same axis makes one.
    fn block_around(&self, piece: Piece) -> Option<i64> {
        let larger = self.0.iter().filter(|p| p.axis == piece.axis && p.step > piece.step);
        larger.map(|p| p.step).min()
    }

    fn extent(&self, piece: Piece, shape: &[impl Into<Size> + Copy]) -> Size {
        let span = self.block_around(piece).map_or(shape[piece.axis].into(), Size::from);
        if piece.step == 1 { span } else { span.div_ceil(piece.step) }
    }

    /// The elements that a buffer needs, padding included.
    pub fn elements(&self, shape: &[impl Into<Size> + Copy]) -> Size {
        self.0.iter().map(|&piece| self.extent(piece, shape)).product()
    }

    /// The offset, in elements, of the element at `subscripts`, which must be in bounds.
    pub fn offset(
        &self,
        shape: &[impl Into<Size> + Copy],
        subscripts: &[Index],
        ranges: &[Interval],
    ) -> Index {
        let terms = subscripts.iter().map(|subscript| subscript.terms().len()).sum();
        let (mut offset, mut stride) = (Index::with_capacity(terms), Size::new(1));
        for &piece in self.0.iter().rev() {
            let extent = self.extent(piece, shape);
            let subscript = &subscripts[piece.axis];
            match (piece.step, self.block_around(piece)) {
                (1, None) => offset.add_multiple(subscript, stride),
                (1, Some(_)) => offset.add_multiple(&subscript.mod_floor(extent, ranges), stride),
                (step, None) => offset.add_multiple(&subscript.div_floor(step, ranges), stride),
                (step, Some(_)) => {
                    let digit = subscript.div_floor(step, ranges).mod_floor(extent, ranges);
                    offset.add_multiple(&digit, stride);
                }
            }
            stride *= extent;
        }
        offset.rejoin(ranges);
        offset
    }

    /// Like [`Layout::offset`], for constant subscripts.
    pub fn position(&self, shape: &[i64], subscripts: &[i64]) -> i64 {
        self.0.iter().fold(0, |position, &piece| {
            let extent = self.extent(piece, shape).typical();
            position * extent + subscripts[piece.axis] / piece.step % extent
        })
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let pieces = self.0.iter().map(|piece| match piece.step {
            1 => piece.axis.to_string(),
            step => format!("{}/{step}", piece.axis),
        });
        f.write_str(&pieces.collect::<Vec<_>>().join(" "))
    }
}

impl FromStr for Layout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let piece = |word: &str| {
            let (axis, step) = word.split_once('/').unwrap_or((word, "1"));
            match (axis.parse(), step.parse::<i32>()) {
                (Ok(axis), Ok(step @ 1..)) => Ok(Piece { axis, step: step.into() }),
                _ => Err(format!("`{word}` is not an axis number or AXIS/STEP, like 1/8")),
            }
        };
        text.split_whitespace().map(piece).collect::<Result<_, _>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_element_has_a_place_of_its_own() {
        let (layout, shape): (Layout, _) = ("1/6 0/2 1/3 0 1".parse().unwrap(), [5, 7]);
        assert_eq!(layout.check(2), Ok(()));
        assert_eq!(layout.elements(&shape), 6 * 12);
        let subscripts = [crate::Var(0).into(), crate::Var(1).into()];
        let offset = layout.offset(&shape, &subscripts, &shape.map(Interval::below));
        let mut seen = std::collections::HashSet::new();
        for point in (0..5).flat_map(|i| (0..7).map(move |j| [i, j])) {
            let position = layout.position(&shape, &point);
            assert_eq!(offset.eval(&point), position);
            assert!(position < 72 && seen.insert(position));
        }
    }

    #[test]
    fn layouts_that_lose_elements_are_refused() {
        for text in ["0", "0 1 2", "0 1/4", "0 1 1", "0 1/6 1/4 1"] {
            assert!(text.parse::<Layout>().unwrap().check(2).is_err(), "{text}");
        }
        assert!("0/0".parse::<Layout>().is_err());
    }
}
