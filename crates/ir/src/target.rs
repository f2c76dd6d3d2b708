//! What the compiler knows about the processor that it writes code for.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Isa {
    /// AVX-512 F, DQ, BW and VL.
    Avx512,
    /// AVX2 with FMA.
    Avx2,
}

impl Isa {
    /// The 32-bit lanes of a vector register.
    pub fn lanes(self) -> i64 {
        match self {
            Self::Avx512 => 16,
            Self::Avx2 => 8,
        }
    }

    pub fn vector_registers(self) -> usize {
        match self {
            Self::Avx512 => 32,
            Self::Avx2 => 16,
        }
    }

    /// The vectors across the squarest register tile that leaves a register for each operand.
    pub fn tile_vectors(self) -> i64 {
        self.vector_registers() as i64 / 8
    }

    /// The most accumulators that leave two registers for operands.
    pub fn accumulators(self) -> usize {
        self.vector_registers() - 2
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Avx512 => "avx512",
            Self::Avx2 => "avx2",
        })
    }
}

/// Sizes of the data caches, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caches {
    pub l1: i64,
    pub l2: i64,
    pub l3: i64,
}

impl Default for Caches {
    /// Sizes that nearly every x86-64 core of the last ten years meets.
    fn default() -> Self {
        Self { l1: 32 << 10, l2: 256 << 10, l3: 8 << 20 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target {
    pub isa: Isa,
    pub caches: Caches,
    pub threads: usize,
}
