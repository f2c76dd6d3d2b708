//! The options that a model is compiled with.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use crate::{Error, Result, Schedules, Tensors};

/// The processor to generate code for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// The best instruction set that this CPU has, with its dot products, or else [`C`](Self::C).
    #[default]
    Native,
    /// x86-64 with AVX-512 F, DQ, BW and VL.
    Avx512,
    /// [`Avx512`](Self::Avx512) with VNNI.
    Avx512Vnni,
    /// [`Avx512`](Self::Avx512) with VNNI and BF16.
    Avx512Bf16,
    /// [`Avx512Bf16`](Self::Avx512Bf16) with AMX.
    Avx512Amx,
    /// x86-64 with AVX2, FMA and F16C.
    Avx2,
    /// [`Avx2`](Self::Avx2) with AVX-VNNI.
    Avx2Vnni,
    /// AArch64 with Neon.
    Neon,
    /// [`Neon`](Self::Neon) with `sdot` and `udot`.
    NeonDot,
    /// C with vector types, through the system's compiler.
    C,
    /// A GPU, or any other device, with an OpenCL driver.
    OpenCl,
    /// An NVIDIA GPU.
    Cuda,
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "native" => Self::Native,
            "avx512" => Self::Avx512,
            "avx512+vnni" => Self::Avx512Vnni,
            "avx512+bf16" => Self::Avx512Bf16,
            "avx512+amx" => Self::Avx512Amx,
            "avx2" => Self::Avx2,
            "avx2+vnni" => Self::Avx2Vnni,
            "neon" => Self::Neon,
            "neon+dot" => Self::NeonDot,
            "c" => Self::C,
            "opencl" => Self::OpenCl,
            "cuda" => Self::Cuda,
            _ => {
                let known = "native, avx512, avx512+vnni, avx512+bf16, avx512+amx, avx2, \
                             avx2+vnni, neon, neon+dot, c, opencl or cuda";
                return Err(Error::refused(format!("the target `{name}` is unknown; use {known}")));
            }
        })
    }
}

/// The narrowest type that the operands of `f32` products may be rounded to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Nothing is rounded.
    #[default]
    F32,
    /// Operands keep 8 significant bits. Sums are still taken in `f32`.
    Bf16,
    /// On NVIDIA's tensor cores, operands keep 11 significant bits. Elsewhere nothing is rounded.
    Tf32,
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "f32" => Ok(Self::F32),
            "bf16" => Ok(Self::Bf16),
            "tf32" => Ok(Self::Tf32),
            _ => Err(Error::refused(format!(
                "the precision `{name}` is unknown; use f32, bf16 or tf32"
            ))),
        }
    }
}

/// How a model is compiled: for which processor and shapes, and with which schedules. Start from
/// [`Options::default`] and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The processor to generate code for. Only `show` and `export` accept one that this machine
    /// cannot run.
    pub target: Target,
    /// Which of the target's GPUs to use: its number, or a part of its name. By default, the first.
    pub device: Option<String>,
    /// How many threads work on a call. By default, as many as the CPU affinity mask and the
    /// cgroup's quota allow.
    pub threads: Option<usize>,
    /// Gives a session its own threads, each pinned to one CPU. The caller's thread is not pinned.
    pub pin: bool,
    /// The path of the tuning database. A missing file counts as an empty database, and with `None`
    /// no database is read or written. The default is `TUNESMITH_DB`, or else a file in the user's
    /// data folder.
    pub database: Option<PathBuf>,
    /// Makes it an error if the default database cannot be read. Otherwise a session goes on
    /// without that database, and gives a notice. An unreadable database at any other path is
    /// always an error.
    pub require_database: bool,
    /// Files of records from `tunesmith db export`. They are searched before the database, and are
    /// never written.
    pub records: Vec<PathBuf>,
    /// The sizes of the model's named dimensions, such as its batch size.
    pub dims: BTreeMap<String, i64>,
    /// The shapes of inputs, by name.
    pub shapes: BTreeMap<String, Vec<i64>>,
    /// Sample inputs: either an array for every input, or none at all. They fix the inputs' shapes,
    /// and give a formula's `const` arguments their values. Without them those values are random,
    /// which is good enough for tuning. An export needs no array for an input that is not `const`.
    pub inputs: Tensors,
    /// Hand-written schedules, which take precedence over the database's. Tuning starts from them.
    pub schedules: Option<Schedules>,
    /// The layouts that each named tensor may have inside the model, written like `0 1/16 2 3 1`.
    /// The arrays that the caller passes and receives stay row-major.
    pub layouts: BTreeMap<String, Vec<String>>,
    /// Rules out every rewrite that changes rounding, such as Winograd's algorithm.
    pub exact: bool,
    /// Allows Strassen's algorithm. With it, a NaN or an outlier can spoil output rows that do not
    /// depend on it.
    pub strassen: bool,
    /// Lets products with weights use narrower operands. It cannot be combined with `exact`.
    pub precision: Precision,
    /// Seeds the search and random arrays. The zoo's weights do not depend on it.
    pub seed: u64,
}

impl Default for Options {
    fn default() -> Self {
        let named = std::env::var_os("TUNESMITH_DB").filter(|path| !path.is_empty());
        let usual = || Some(dirs::data_dir()?.join("tunesmith").join("tuning.db"));
        Self {
            target: Target::Native,
            device: None,
            threads: None,
            pin: false,
            database: named.map(PathBuf::from).or_else(usual),
            require_database: false,
            records: Vec::new(),
            dims: BTreeMap::new(),
            shapes: BTreeMap::new(),
            inputs: Tensors::new(),
            schedules: None,
            layouts: BTreeMap::new(),
            exact: false,
            strassen: false,
            precision: Precision::F32,
            seed: 0,
        }
    }
}

#[doc(hidden)]
impl Options {
    /// The same options without the database or any files of records.
    pub fn without_records(&self) -> Self {
        Self { database: None, records: Vec::new(), ..self.clone() }
    }
}
