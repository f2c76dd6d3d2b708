//! What the compiler knows about the processor that it writes code for.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An instruction set, or a language that another compiler turns into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Isa {
    /// AVX-512 F, DQ, BW and VL.
    Avx512,
    /// AVX2 with FMA.
    Avx2,
    /// AArch64's vectors.
    Neon,
    /// C with vector types. Its registers fit AVX2's, or 32 of half the width.
    C,
    Gpu(Gpu),
}

/// How a GPU is driven.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Api {
    Cuda,
    OpenCl,
}

/// A device that runs blocks of threads, with the limits that it reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gpu {
    pub api: Api,
    /// Its position among the devices of that API.
    pub ordinal: u32,
    /// CUDA's compute capability, like 90; 0 under OpenCL.
    pub capability: u32,
    pub units: u32,
    /// The threads that run in lockstep; 1 for a CPU that poses as a GPU.
    pub warp: u32,
    /// The most threads, and bytes of shared memory, that a block may have.
    pub threads: u32,
    pub shared_bytes: u32,
}

impl Gpu {
    /// The most elements that one access moves. Every buffer is aligned for that many.
    pub const WIDEST: i64 = 4;

    /// Whether it can copy into shared memory while its threads go on.
    pub fn copies_in_background(self) -> bool {
        self.capability >= 80
    }

    /// Whether a kernel may be set up while the one before it still runs.
    pub fn starts_early(self) -> bool {
        self.capability >= 90
    }
}

impl Isa {
    pub fn gpu(self) -> Option<Gpu> {
        if let Self::Gpu(gpu) = self { Some(gpu) } else { None }
    }

    /// Whether its kernels go through another compiler, which takes far longer than ours.
    pub fn is_source(self) -> bool {
        matches!(self, Self::C | Self::Gpu(_))
    }

    /// The 32-bit lanes of a vector register.
    pub fn lanes(self) -> i64 {
        match self {
            Self::Avx512 => 16,
            Self::Avx2 | Self::C => 8,
            Self::Neon => 4,
            Self::Gpu(_) => Gpu::WIDEST,
        }
    }

    pub fn vector_registers(self) -> usize {
        match self {
            Self::Avx512 | Self::Neon | Self::Gpu(_) => 32,
            Self::Avx2 | Self::C => 16,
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
            Self::Neon => "neon",
            Self::C => "c",
            Self::Gpu(Gpu { api: Api::Cuda, .. }) => "cuda",
            Self::Gpu(Gpu { api: Api::OpenCl, .. }) => "opencl",
        })
    }
}

/// Sizes of the data caches, in bytes. A GPU's last level stands for both of the last two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caches {
    pub l1: i64,
    pub l2: i64,
    pub l3: i64,
}

impl Caches {
    /// Weights share the last level with everything else, so they stay only if they are few.
    pub fn keep_weights(self, bytes: usize) -> bool {
        bytes <= self.l3 as usize / 2
    }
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
    /// Whether other layers push a task's weights out of the caches between two of its runs.
    pub cold: bool,
}
