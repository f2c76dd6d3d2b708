//! The data set: for each processor, a gzipped file with a line of JSON for each task.
//!
//! Tasks and schedules are stored as text, so the data outlives changes to knobs and features.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use tunesmith_compile::parallel_map;
use tunesmith_cost::Features;
use tunesmith_cost::reuse::{self, Sizes};
use tunesmith_ir::{Numerics, Target, Task, language};
use tunesmith_runtime::Host;
use tunesmith_schedule::outline_of;

use crate::Result;

const EXTENSION: &str = ".jsonl.gz";

#[derive(Serialize, Deserialize)]
pub struct TaskRecord {
    pub network: String,
    /// Whether the network is kept for scoring, so that nothing may learn from it.
    pub is_held_out: bool,
    pub task: TaskText,
    pub target: Target,
    /// The first schedule's time.
    pub seconds: f64,
    /// Schedules, each with its time over the first one's.
    pub trials: Vec<(String, f32)>,
}

#[derive(Serialize, Deserialize)]
pub struct TaskText {
    expression: String,
    /// The layouts that are not row-major, by tensor.
    layouts: BTreeMap<String, String>,
    numerics: Numerics,
}

impl TaskText {
    /// `None` if the text would not give the same task again.
    pub fn of(task: &Task) -> Option<Self> {
        let layouts = task.func.tensors.iter().zip(&task.layouts);
        let layouts = layouts.filter(|(_, layout)| !layout.is_row_major());
        let layouts = layouts.map(|(tensor, layout)| (tensor.name.clone(), layout.to_string()));
        let (expression, numerics) = (task.func.to_string(), task.func.numerics);
        let text = Self { expression, layouts: layouts.collect(), numerics };
        (text.parse()?.key() == task.key()).then_some(text)
    }

    fn parse(&self) -> Option<Task> {
        let mut task = Task::row_major(language::parse(&self.expression).ok()?);
        for (name, layout) in &self.layouts {
            task.layouts[task.func.find(name)?.0] = layout.parse().ok()?;
        }
        task.func.numerics = self.numerics;
        Some(task)
    }
}

pub struct Sample {
    pub features: Features,
    pub sizes: Sizes,
    pub microkernel: Vec<i64>,
    /// The speed relative to the task's best sample.
    pub speed: f32,
}

pub struct Measured {
    pub processor: String,
    pub network: String,
    pub is_held_out: bool,
    pub target: Target,
    pub samples: Vec<Sample>,
}

/// Adds a task to this processor's file.
pub fn append(folder: &Path, record: &TaskRecord) -> Result<()> {
    let path = folder.join(Host::detect().device_id() + EXTENSION);
    let mut member = GzEncoder::new(Vec::new(), Compression::best());
    writeln!(member, "{}", serde_json::to_string(record)?)?;
    Ok(File::options().append(true).create(true).open(path)?.write_all(&member.finish()?)?)
}

/// Reads every processor's file, and computes the features anew.
pub fn read(folder: &Path) -> Result<Vec<Measured>> {
    let entries = fs::read_dir(folder).map_err(|why| format!("{}: {why}", folder.display()))?;
    let mut names = Vec::from_iter(entries.flatten().flat_map(|it| it.file_name().into_string()));
    names.sort();
    let mut records = Vec::new();
    for name in &names {
        let Some(processor) = name.strip_suffix(EXTENSION) else { continue };
        for line in BufReader::new(MultiGzDecoder::new(File::open(folder.join(name))?)).lines() {
            records.push((processor, serde_json::from_str::<TaskRecord>(&line?)?));
        }
    }
    let described = parallel_map(&records, Host::detect().threads, |(processor, record)| {
        describe(processor, record).ok_or_else(|| format!("a task of {} is stale", record.network))
    });
    Ok(described.into_iter().collect::<std::result::Result<_, _>>()?)
}

fn describe(processor: &str, record: &TaskRecord) -> Option<Measured> {
    let TaskRecord { network, is_held_out, task, target, trials, .. } = record;
    let (task, best) = (task.parse()?, trials.iter().map(|&(_, time)| time).reduce(f32::min)?);
    let samples = trials.iter().map(|(schedule, time)| {
        let outline = outline_of(&task, &schedule.parse().ok()?, target)?;
        Some(Sample {
            features: Features::new(&outline, target),
            sizes: reuse::sizes(&outline, target),
            microkernel: reuse::microkernel(&outline),
            speed: best / time,
        })
    });
    Some(Measured {
        processor: processor.into(),
        network: network.clone(),
        is_held_out: *is_held_out,
        target: *target,
        samples: samples.collect::<Option<_>>()?,
    })
}
