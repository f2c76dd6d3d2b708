//! What the compiler knows about the processor that it writes code for.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An instruction set, or a language that another compiler turns into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Isa {
    /// AVX-512 F, DQ, BW and VL.
    Avx512,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AArch64's vectors.
    Neon,
    /// C with vector types, scheduled for 16 registers of 8 lanes like AVX2's. That also fits a
    /// machine with 32 registers of 4 lanes.
    C,
    Gpu(Gpu),
}

/// The optional instructions that a CPU has beyond its instruction set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Extensions {
    /// Dot products of bytes: AVX-VNNI, AVX-512 VNNI, or NEON's `sdot` and `udot`.
    pub dot: bool,
    /// AVX-512's dot product of `bf16`.
    pub bf16: bool,
    /// AMX's matrix registers, with their products of bytes and of `bf16`.
    pub amx: bool,
}

impl Extensions {
    pub const NONE: Self = Self { dot: false, bf16: false, amx: false };
    /// Each of these sets includes the one before it, as the processors that have them do.
    pub const DOT: Self = Self { dot: true, ..Self::NONE };
    pub const BF16: Self = Self { bf16: true, ..Self::DOT };
    pub const AMX: Self = Self { amx: true, ..Self::BF16 };

    pub fn includes(self, other: Self) -> bool {
        self.dot >= other.dot && self.bf16 >= other.bf16 && self.amx >= other.amx
    }

    /// What follows the instruction set in a target's name, like `+vnni`.
    pub fn suffix(self, isa: Isa) -> &'static str {
        match (self, isa) {
            (Self { amx: true, .. }, _) => "+amx",
            (Self { bf16: true, .. }, _) => "+bf16",
            (Self { dot: true, .. }, Isa::Neon) => "+dot",
            (Self { dot: true, .. }, _) => "+vnni",
            _ => "",
        }
    }
}

/// The API that drives a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Api {
    Cuda,
    OpenCl,
}

/// A device that runs blocks of threads, with the limits that it reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gpu {
    pub api: Api,
    /// The device's position among the devices of that API.
    pub ordinal: u32,
    /// CUDA's compute capability, like 90; 0 under OpenCL.
    pub capability: u32,
    /// The number of compute units, which CUDA calls streaming multiprocessors.
    pub units: u32,
    /// The number of threads that run in lockstep. It is 1 for a CPU that is used as a device.
    pub warp: u32,
    /// The most threads that a block may have.
    pub threads: u32,
    /// The most shared memory that a block may have.
    pub shared_bytes: u32,
    /// The most buffers that a kernel may take, given the room for its parameters.
    pub buffers: u32,
}

impl Gpu {
    /// The most elements that one access moves. Every buffer is aligned for that many.
    pub const WIDEST: i64 = 4;
    /// Besides its operands a kernel may take its output, the open sizes, and a flag for failure.
    pub const OTHER_BUFFERS: usize = 3;

    /// Whether the device has asynchronous copies into shared memory.
    pub fn has_async_copy(self) -> bool {
        self.capability >= 80
    }

    /// Whether its tensor cores take more types than `f16`, and twice the terms in an instruction.
    pub fn has_bf16_and_tf32(self) -> bool {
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

    /// Whether kernels are emitted as source for an external compiler, which is far slower than
    /// emitting machine code.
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

    /// The width, in vectors, of the most nearly square register tile that leaves a register for
    /// each operand.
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

/// The sizes of the data caches, in bytes. On a GPU, `l2` and `l3` are both the last level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caches {
    pub l1: i64,
    pub l2: i64,
    pub l3: i64,
}

impl Caches {
    /// Whether weights of this size stay cached between runs. They may take only half of the last
    /// level, since everything else shares it.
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
    pub extensions: Extensions,
    pub caches: Caches,
    pub threads: usize,
    /// Whether other layers push a task's weights out of the caches between two of its runs.
    pub cold: bool,
}
