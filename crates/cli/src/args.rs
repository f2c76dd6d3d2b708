//! The command line's grammar.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, value_parser};
use tunesmith_compile::{Error, Model, Options, Result, Schedules, Strings, Target, Tensors, list};
use tunesmith_ir::DType;
use tunesmith_tuner::sizes::{self, DimSizes};
use tunesmith_tuner::{CostModel, Search};

use crate::npz::Arrays;
use crate::{Stage, npz};

/// A self-tuning tensor compiler.
#[derive(Parser)]
#[command(name = "tunesmith", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub shared: SharedArgs,
}

#[derive(Subcommand)]
pub enum Command {
    /// Search for faster code within one budget, resuming from the database
    Tune(TuneArgs),
    /// Run once
    Run {
        #[command(flatten)]
        source: ModelArgs,
        /// Write the outputs here: by name as .npz, or a lone one as .npy
        #[arg(long, value_name = "FILE.npz")]
        outputs: Option<PathBuf>,
    },
    /// Measure the latency of one whole call
    Bench {
        #[command(flatten)]
        source: ModelArgs,
        /// The calls to time [default: a second's worth]
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000_000))]
        runs: Option<u32>,
        /// Also time each node and kernel
        #[arg(long)]
        profile: bool,
    },
    /// Run a Python program with Tunesmith in ONNX Runtime's place
    Exec {
        /// Keep the models and the shapes that it uses, for `tune --recorded`
        #[arg(long)]
        record: bool,
        /// The program and its arguments, after `--`
        #[arg(required = true, last = true, value_name = "COMMAND")]
        command: Vec<OsString>,
    },
    /// Print a stage of compilation
    Show {
        #[command(flatten)]
        source: ModelArgs,
        /// graph, expr, schedule, loops, asm or source
        #[arg(long)]
        stage: Stage,
        /// Only the task of this node, named as in the graph and the profile
        #[arg(long, value_name = "NAME")]
        kernel: Option<String>,
    },
    /// Print the formula of a formula's gradient
    Grad {
        #[arg(value_name = "FILE.te")]
        source: PathBuf,
        /// The arguments to differentiate by, separated by commas
        #[arg(long, value_name = "X,W", required = true, value_delimiter = ',')]
        wrt: Vec<String>,
    },
    /// Write a library that needs no Tunesmith
    Export {
        #[command(flatten)]
        source: ModelArgs,
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// The prefix of its files and functions
        #[arg(long, default_value = "model")]
        name: String,
        /// The C compiler that links it [default: CC or cc, or GCC's cross compiler for the target]
        #[arg(long, value_name = "COMMAND", value_parser = parse_command)]
        cc: Option<CommandLine>,
    },
    /// Write one self-contained page about a model's tuning
    Report {
        #[command(flatten)]
        source: ModelArgs,
        #[arg(long, value_name = "FILE.html")]
        out: PathBuf,
    },
    /// List, check, thin, export, import or merge the tuning database
    #[command(subcommand)]
    Db(Db),
    /// List or save the built-in networks and operators
    #[command(subcommand)]
    Zoo(Zoo),
    /// Say what was detected, and what is missing
    Doctor,
    /// Measure candidates for a tuner, on standard input and output
    Worker,
}

#[derive(Subcommand)]
pub enum Db {
    /// Show each task's trials and best time
    List,
    /// Check the file, and count its records
    Check,
    /// Write records as JSON Lines
    Export {
        file: PathBuf,
        /// Only this model's winners, for `--records`: those of every size, unless sizes are given
        #[arg(long, value_name = "SOURCE")]
        model: Option<PathBuf>,
        /// Write the trials in Kernel Tuner's T4 format instead
        #[arg(long, conflicts_with = "model")]
        t4: bool,
    },
    /// Add the records of an exported file that the database lacks
    Import { file: PathBuf },
    /// Add the records of other databases that it lacks
    Merge {
        #[arg(required = true, value_name = "DB")]
        others: Vec<PathBuf>,
    },
    /// Delete slow trials, and winners that later ones have replaced
    Prune {
        /// The fastest trials to keep for each task, device and thread count
        #[arg(long, value_name = "N", default_value_t = 200)]
        keep: u32,
        /// Only count them
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Subcommand)]
pub enum Zoo {
    /// List them
    List,
    /// Write one as an ONNX file
    Save {
        name: String,
        #[arg(value_name = "FILE.onnx")]
        file: PathBuf,
    },
}

#[derive(Args)]
pub struct ModelArgs {
    /// model.onnx, op.te or zoo:NAME
    source: PathBuf,
    /// The inputs as .npz, or a lone one as .npy; shapes follow from them [default: seeded random ones]
    #[arg(long, value_name = "FILE.npz")]
    inputs: Option<PathBuf>,
    /// Hand-written schedules, in the form that `show --stage schedule` prints
    #[arg(long, value_name = "FILE")]
    schedule: Option<PathBuf>,
    /// A tensor's layout, like 'X=0 1/16 2 3 1', or several to choose from, separated by | or ,
    #[arg(long, value_name = "NAME=LAYOUTS", value_parser = parse_layouts)]
    layout: Vec<(String, Vec<String>)>,
}

#[derive(Args)]
#[command(mut_arg("source", |source| source.required(false).required_unless_present("recorded")))]
pub struct TuneArgs {
    #[command(flatten)]
    pub source: Option<ModelArgs>,
    /// Tune the models and the shapes that `exec --record` has seen, in place of a SOURCE
    #[arg(long, conflicts_with_all = ["ModelArgs", "dim", "shape"])]
    recorded: bool,
    /// Wall-clock time from start to exit, like 90s or 2m [default: 60s, or no limit with --trials]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub budget: Option<Duration>,
    /// Stop after this many candidates
    #[arg(long, value_name = "N")]
    pub trials: Option<usize>,
    /// How candidates are chosen: anneal, genetic or random
    #[arg(long, default_value = "anneal")]
    pub search: Search,
    /// What ranks them for annealing: gbt, treegru, reuse or tournament
    #[arg(long, value_name = "MODEL", default_value = "gbt")]
    pub cost_model: CostModel,
    /// Ignore the shipped model, and the records of other tasks and devices
    #[arg(long)]
    pub no_transfer: bool,
    /// A command that starts a worker, like 'ssh board tunesmith worker'; may be repeated [default: this program]
    #[arg(long, value_name = "COMMAND", value_parser = parse_command)]
    pub worker: Vec<CommandLine>,
    /// Tune only this part of the model, like 2/8; `db merge` joins the results
    #[arg(long, value_name = "I/N", value_parser = parse_shard)]
    pub shard: Option<(usize, usize)>,
}

/// What `--dim` gives for one dimension.
#[derive(Clone)]
enum Sizes {
    One(i64),
    Range(RangeInclusive<i64>),
    List(Vec<i64>),
}

/// A command and its arguments. Behind this alias, clap does not treat the `Vec` as several values.
pub type CommandLine = Vec<OsString>;

#[derive(Args)]
#[command(next_help_heading = "Shared options")]
pub struct SharedArgs {
    /// native, avx512, avx2, neon, c, opencl or cuda; with dot products, avx512+vnni, avx512+bf16,
    /// avx512+amx, avx2+vnni or neon+dot
    #[arg(long, global = true, default_value = "native")]
    target: Target,
    /// Which GPU: its number or a part of its name, as `doctor` lists them [default: the first]
    #[arg(long, global = true, value_name = "DEVICE")]
    device: Option<String>,
    /// Threads to run on [default: all that this process may use]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<usize>,
    /// The tuning database [default: TUNESMITH_DB, or a file in the user's data folder]
    #[arg(long, global = true, value_name = "FILE")]
    db: Option<PathBuf>,
    /// A file from `db export` to take schedules from, before the database; may be repeated
    #[arg(long, global = true, value_name = "FILE")]
    records: Vec<PathBuf>,
    /// The size of a named dimension, like batch=1, or several, like batch=1,8,32 or seq=16..512
    #[arg(long, global = true, value_name = "NAME=SIZE", value_parser = parse_dim)]
    dim: Vec<(String, Sizes)>,
    /// The shape of an input, like input=1x3x224x224
    #[arg(long, global = true, value_name = "NAME=SHAPE", value_parser = parse_shape)]
    shape: Vec<(String, Vec<i64>)>,
    /// In run and bench, keep each worker thread to one CPU
    #[arg(long, global = true)]
    pin: bool,
    /// Rule out every rewrite that changes rounding, such as Winograd's algorithm
    #[arg(long, global = true)]
    exact: bool,
    /// Allow Strassen's algorithm, in which a NaN or an outlier spoils other rows
    #[arg(long, global = true, conflicts_with = "exact")]
    strassen: bool,
    /// f32, or bf16 or (for CUDA) tf32 to round the operands of products; `tune` reports the error
    #[arg(long, global = true, value_name = "TYPE", default_value = "f32")]
    precision: tunesmith_compile::Precision,
    /// Seeds the search and the random inputs
    #[arg(long, global = true, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print the result as one JSON value
    #[arg(long, global = true)]
    pub json: bool,
}

impl SharedArgs {
    /// The dimensions whose sizes `pick` accepts. The last `--dim` for a name counts.
    fn dims<T>(&self, pick: impl Fn(Sizes) -> Option<T>) -> BTreeMap<String, T> {
        let latest = BTreeMap::from_iter(self.dim.iter().cloned());
        latest.into_iter().filter_map(|(name, sizes)| Some((name, pick(sizes)?))).collect()
    }

    pub fn ranges(&self) -> BTreeMap<String, RangeInclusive<i64>> {
        self.dims(|sizes| if let Sizes::Range(range) = sizes { Some(range) } else { None })
    }

    pub fn lists(&self) -> BTreeMap<String, Vec<i64>> {
        self.dims(|sizes| if let Sizes::List(list) = sizes { Some(list) } else { None })
    }

    /// Each combination of the ranges' and the lists' sizes. Without those, there is one, and it is
    /// empty.
    pub fn points(&self) -> Result<Vec<DimSizes>> {
        sizes::points(&self.ranges(), &self.lists())
    }

    /// The options, with only the dimensions that have one size.
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        options.target = self.target;
        options.device.clone_from(&self.device);
        options.threads = self.threads;
        options.database = self.db.clone().or(options.database);
        options.require_database = self.db.is_some();
        options.records.clone_from(&self.records);
        options.dims =
            self.dims(|sizes| if let Sizes::One(size) = sizes { Some(size) } else { None });
        options.shapes = self.shape.iter().cloned().collect();
        options.pin = self.pin;
        options.exact = self.exact;
        options.strassen = self.strassen;
        options.precision = self.precision;
        options.seed = self.seed;
        options
    }
}

impl ModelArgs {
    pub fn open(&self, shared: &SharedArgs) -> Result<(Model, Options)> {
        self.open_with_strings(shared).map(|(model, options, _)| (model, options))
    }

    /// Also returns the model's strings, followed by the others in its inputs.
    pub fn open_with_strings(&self, shared: &SharedArgs) -> Result<(Model, Options, Strings)> {
        let (model, mut options) = (Model::open(&self.source)?, shared.options());
        let mut strings = model.strings();
        if let Some(path) = &self.inputs {
            let arrays = npz::read(path, &mut strings)?;
            options.inputs =
                to_model_inputs(arrays, &model, &options).map_err(|e| e.within(path.display()))?;
        }
        options.schedules = self.schedule.as_ref().map(Schedules::open).transpose()?;
        for (name, layouts) in &self.layout {
            options.layouts.entry(name.clone()).or_default().extend_from_slice(layouts);
        }
        Ok((model, options, strings))
    }
}

pub fn no_database() -> Error {
    Error::refused("this user has no data folder for the database; pass --db or set TUNESMITH_DB")
}

/// Names a file's arrays after the model's inputs, and rounds f64 arrays for inputs of f32.
fn to_model_inputs(arrays: Arrays, model: &Model, options: &Options) -> Result<Tensors> {
    let arrays = match arrays {
        Arrays::Named(arrays) if arrays.is_empty() => {
            return Err(Error::refused("it holds no arrays"));
        }
        Arrays::Named(arrays) => arrays,
        Arrays::Lone(array) => [(only_input(model, options)?, array)].into(),
    };
    let dtypes = model.dtypes();
    let inputs = arrays.into_iter().map(|(name, array)| {
        let array = match dtypes.get(&*name) {
            Some(DType::F32) => npz::round_to_f32(array),
            Some(&dtype) if dtype.is_narrow() => npz::narrow(array, dtype),
            _ => Ok(array),
        };
        array.map_err(|error| error.within(format!("array `{name}`"))).map(|array| (name, array))
    });
    inputs.collect()
}

fn only_input(model: &Model, options: &Options) -> Result<String> {
    match &model.inputs(options)?[..] {
        [only] => Ok(only.name.clone()),
        inputs => Err(Error::refused(format!(
            "it holds one array, but the model's inputs are: {}; save them by name with numpy.savez",
            list(inputs.iter().map(|input| &input.name))
        ))),
    }
}

/// Parses a time like `30s` or `2m`. A bare number means seconds.
fn parse_time(text: &str) -> Result<Duration, String> {
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    time.ok_or_else(|| "expected a time like 500ms, 30s or 2m".to_owned())
}

fn parse_size(text: &str) -> Result<i64, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|&size| size >= 0)
        .ok_or_else(|| format!("`{text}` is not a size of 0 or more"))
}

fn parse_dim(text: &str) -> Result<(String, Sizes), String> {
    let (name, text) = text.rsplit_once('=').ok_or("expected NAME=SIZE, like batch=1")?;
    if text.contains("..") && text.contains(',') {
        return Err("expected a list like 1,8,32 or a range like 16..512, not both".into());
    }
    let range = text.split_once("..");
    let numbers =
        range.map_or_else(|| text.split(',').collect(), |(least, most)| vec![least, most]);
    let numbers = numbers.into_iter().map(parse_size).collect::<Result<Vec<_>, _>>()?;
    let sizes = match numbers[..] {
        [first, ..] if numbers.iter().all(|&size| size == first) => Sizes::One(first),
        [least, most] if range.is_some() => Sizes::Range(least..=most),
        _ => Sizes::List(numbers),
    };
    Ok((name.to_owned(), sizes))
}

fn parse_command(text: &str) -> Result<CommandLine, String> {
    // On Windows a backslash is part of a path, and escapes nothing.
    let text = if cfg!(windows) { &text.replace('\\', r"\\") } else { text };
    let words = shlex::split(text).filter(|words| !words.is_empty());
    Ok(words
        .ok_or("expected a command, with its quotes closed")?
        .into_iter()
        .map(OsString::from)
        .collect())
}

fn parse_shard(text: &str) -> Result<(usize, usize), String> {
    let numbers =
        text.split_once('/').and_then(|(part, parts)| part.parse().ok().zip(parts.parse().ok()));
    numbers
        .filter(|&(part, parts)| parts > 0 && part <= parts)
        .ok_or("expected I/N with I up to N, like 2/8".into())
}

fn parse_layouts(text: &str) -> Result<(String, Vec<String>), String> {
    let (name, layouts) =
        text.rsplit_once('=').ok_or("expected NAME=LAYOUT, like 'X=0 1/16 2 3 1'")?;
    Ok((name.to_owned(), layouts.split(['|', ',']).map(str::to_owned).collect()))
}

fn parse_shape(text: &str) -> Result<(String, Vec<i64>), String> {
    let (name, shape) =
        text.rsplit_once('=').ok_or("expected NAME=SHAPE, like input=1x3x224x224")?;
    let sizes = shape.split(['x', ',']).filter(|_| !shape.is_empty()).map(parse_size);
    Ok((name.to_owned(), sizes.collect::<Result<_, _>>()?))
}
