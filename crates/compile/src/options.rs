//! What a model is compiled for.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use crate::{Error, Result, Schedules, Tensors};

/// The processor to generate code for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// The best instruction set that this CPU has, or else [`C`](Self::C).
    #[default]
    Native,
    /// x86-64 with AVX-512 F, DQ, BW and VL.
    Avx512,
    /// x86-64 with AVX2 and FMA.
    Avx2,
    /// AArch64.
    Neon,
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
            "avx2" => Self::Avx2,
            "neon" => Self::Neon,
            "c" => Self::C,
            "opencl" => Self::OpenCl,
            "cuda" => Self::Cuda,
            _ => {
                let known = "native, avx512, avx2, neon, c, opencl or cuda";
                return Err(Error::refused(format!("the target `{name}` is unknown; use {known}")));
            }
        })
    }
}

/// What a model is compiled for. Start from [`Options::default`] and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Only `show` and `export` accept a target that this machine cannot run.
    pub target: Target,
    /// Which of the target's GPUs to use: its number, or a part of its name. By default, the first.
    pub device: Option<String>,
    /// By default, as many as the CPU mask and the cgroup's quota allow.
    pub threads: Option<usize>,
    /// Gives a session threads of its own, each kept to one CPU. The caller's thread is not moved.
    pub pin: bool,
    /// The tuning database; a missing file is an empty one. With `None`, no records are read or
    /// kept. The default is `TUNESMITH_DB`, or else a file in the user's data folder.
    pub database: Option<PathBuf>,
    /// Makes it an error if the default database cannot be read, as it always is for any other.
    /// Otherwise a session goes on without it, with a notice.
    pub require_database: bool,
    /// Files from `tunesmith db export`, which are looked in before the database and never written.
    pub records: Vec<PathBuf>,
    /// The sizes of named dimensions.
    pub dims: BTreeMap<String, i64>,
    /// The shapes of inputs.
    pub shapes: BTreeMap<String, Vec<i64>>,
    /// An array for every input, or none at all. Shapes follow from them, and they give a formula's
    /// `const` arguments their elements. Without them those are random, which is enough to tune.
    pub inputs: Tensors,
    /// Hand-written schedules, which win over the database's. Tuning starts from them.
    pub schedules: Option<Schedules>,
    /// For tensors by name, the layouts that they may have while they are worked on, each like
    /// `0 1/16 2 3 1`. The caller's own arrays stay row-major.
    pub layouts: BTreeMap<String, Vec<String>>,
    /// Rules out every rewrite that changes rounding, such as Winograd's algorithm.
    pub exact: bool,
    /// Allows Strassen's algorithm, in which a NaN or an outlier spoils rows that never read it.
    pub strassen: bool,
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
            seed: 0,
        }
    }
}

#[doc(hidden)]
impl Options {
    /// The same options with none of the user's records, so that every task gets its default.
    pub fn without_records(&self) -> Self {
        Self { database: None, records: Vec::new(), ..self.clone() }
    }
}
