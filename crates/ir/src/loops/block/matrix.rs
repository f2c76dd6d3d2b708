//! Operations on matrix registers, which Intel calls tiles. Each has rows of 32-bit words.

use super::{Address, Position};
use crate::DType;

pub const MATRIX_REGISTERS: usize = 8;
/// The most rows that a register has, and the most words in a row.
pub const MATRIX_SIDE: i64 = 16;

/// Registers are named by number. They keep their shapes and values from one block to the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MatrixOp {
    /// Clears the registers, and gives them the shapes in 16 words of memory. The first word is 1.
    /// Register `n` has its bytes in a row at byte `16 + 2*n`, and its rows at byte `48 + n`.
    Configure(Address),
    Zero(u8),
    Load(u8, MatrixRows),
    Store(u8, MatrixRows),
    /// To word `j` of row `i` of `sum`, adds the dot product of row `i` of `left` with the words `j`
    /// of the rows of `right`.
    MulAdd {
        sum: u8,
        left: u8,
        right: u8,
        elements: [DType; 2],
    },
}

/// Where a register's rows are in memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MatrixRows {
    pub first: Address,
    /// The bytes from each row to the next.
    pub stride: Position,
}

impl MatrixOp {
    pub fn rows(&self) -> Option<&MatrixRows> {
        if let Self::Load(_, rows) | Self::Store(_, rows) = self { Some(rows) } else { None }
    }

    pub fn address(&self) -> Option<&Address> {
        match self {
            Self::Configure(shapes) => Some(shapes),
            _ => self.rows().map(|rows| &rows.first),
        }
    }
}
