//! Parses files of hand-written schedules, and matches their sections to tasks.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

use tunesmith_ir::{Target, Task};
use tunesmith_schedule::{self as schedule, Schedule, Step};

use crate::message::list;
use crate::program::Program;
use crate::tensor_names::TaskNames;
use crate::{Error, Result, text_file};

/// Hand-written schedules for some or all of a model's tasks, in the form that `show` prints for
/// `Stage::Schedule`. Read them from a file with [`Schedules::open`], or parse a string.
///
/// ```
/// # use tunesmith_compile as tunesmith;
/// let mut options = tunesmith::Options::default();
/// options.schedules = Some("Y: split i 4\nY: parallel i.0".parse()?);
/// # Ok::<(), tunesmith::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Schedules {
    /// There is at least one section. A section may lack a heading only if it is the only one.
    sections: Vec<Section>,
}

/// One task's schedule.
#[derive(Clone, Debug)]
pub struct Section {
    file: String,
    /// The label in its heading.
    label: Option<String>,
    line: usize,
    /// The steps, each with its line number.
    steps: Vec<(usize, Step)>,
}

impl Schedules {
    /// Reads a file and checks its syntax. The steps are checked when a model is compiled.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(&path.display().to_string(), &text_file::read(path, "a schedule")?)
    }

    fn parse(file: &str, text: &str) -> Result<Self> {
        let section = |label, line| Section { file: file.into(), label, line, steps: Vec::new() };
        let (mut sections, mut current) = (Vec::new(), section(None, 1));
        // A lone carriage return ends a line too, or a comment would swallow the steps after it.
        let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
        for (line, text) in (1..).zip(lines) {
            if let Some(rest) = text.trim().strip_prefix('[') {
                let label = parse_heading(rest).ok_or_else(|| {
                    current.refuse(line, "expected a heading like `[NODE]` or `[\"NODE\"]`")
                })?;
                if let (None, Some((first, _))) = (&current.label, current.steps.first()) {
                    return Err(current.refuse(*first, "this step comes before the first heading"));
                }
                let finished = std::mem::replace(&mut current, section(Some(label), line));
                sections.extend(finished.label.is_some().then_some(finished));
            } else {
                let parsed: Schedule = text.parse().map_err(|error| match error {
                    schedule::Error::Syntax { why, .. } => current.refuse(line, why),
                    other => current.refuse(line, other),
                })?;
                current.steps.extend(parsed.steps.into_iter().map(|step| (line, step)));
            }
        }
        sections.push(current);
        Ok(Self { sections })
    }

    /// Maps each task that has a section to the node that the section names, and the section.
    ///
    /// `labels` and `task_of` are indexed by node. `counts` says how often a call runs each task.
    pub(crate) fn assign(
        &self,
        labels: &[String],
        task_of: &[usize],
        counts: &[usize],
    ) -> Result<HashMap<usize, (usize, &Section)>> {
        let running = (0..counts.len()).filter(|&task| counts[task] > 0);
        let first_nodes: Vec<_> =
            running.filter_map(|task| task_of.iter().position(|&other| other == task)).collect();
        let mut assigned = HashMap::new();
        for section in &self.sections {
            let node = section
                .node(labels, &first_nodes)
                .map_err(|why| section.refuse(section.line, why))?;
            if let Some((_, Section { line, .. })) = assigned.insert(task_of[node], (node, section))
            {
                let why = format!("line {line} has already begun a schedule for this node's task");
                return Err(section.refuse(section.line, why));
            }
        }
        Ok(assigned)
    }
}

impl FromStr for Schedules {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse("schedule", text)
    }
}

impl Section {
    fn refuse(&self, line: usize, why: impl Display) -> Error {
        Error::refused(format!("{}:{line}: {why}", self.file))
    }

    /// Finds the node that the section is for. `first_nodes` has the first node of each task that
    /// runs on every call.
    fn node(&self, labels: &[String], first_nodes: &[usize]) -> Result<usize, String> {
        let headings = || list(first_nodes.iter().map(|&node| heading(&labels[node])));
        match (&self.label, first_nodes) {
            (Some(label), _) => labels.iter().position(|other| other == label).ok_or_else(|| {
                format!("no node is named `{label}` (the tasks are: {})", headings())
            }),
            (None, &[only]) => Ok(only),
            (None, _) => Err(format!(
                "the model has {} tasks, so the schedule needs a heading: one of {}",
                first_nodes.len(),
                headings()
            )),
        }
    }

    /// Compiles the task with this schedule. The user wrote it, so any failure is a refusal.
    pub fn compile(
        &self,
        task: &Task,
        task_names: &TaskNames,
        target: &Target,
        exact: bool,
    ) -> Result<Program> {
        for (line, step) in &self.steps {
            if exact && !(Schedule { steps: vec![step.clone()] }).is_exact() {
                let why = format!("the step `{step}` changes rounding, which `--exact` rules out");
                return Err(self.refuse(*line, why));
            }
        }
        let steps = self.steps.iter().map(|(_, step)| step.clone()).collect();
        let schedule = task_names.canonical_schedule(&Schedule { steps });
        Program::compile(task, schedule.clone(), target).map_err(|error| {
            let as_written = task_names.user_schedule(&schedule);
            let explained = self.explain(&task_names.user_task(task), &as_written.steps, target);
            explained.unwrap_or_else(|| self.refuse(self.line, error))
        })
    }

    /// Explains why the steps cannot be lowered. The error points at the illegal step, or else at
    /// the first step of the stage that cannot run.
    fn explain(&self, task: &Task, steps: &[Step], target: &Target) -> Option<Error> {
        let fault = |steps: &[Step]| {
            schedule::lower(task, &Schedule { steps: steps.to_vec() }, target).err()
        };
        let error = fault(steps)?;
        let position = match &error {
            // A step may be written twice, and be illegal only the second time.
            schedule::Error::Step { .. } => {
                let ends: Vec<_> = (1..=steps.len()).collect();
                Some(ends.partition_point(|&end| {
                    !matches!(fault(&steps[..end]), Some(schedule::Error::Step { .. }))
                }))
            }
            schedule::Error::Stage { stage, .. } => {
                steps.iter().position(|step| step.stage == *stage)
            }
            _ => None,
        };
        let step = position.and_then(|position| self.steps.get(position));
        Some(self.refuse(step.map_or(self.line, |(line, _)| *line), error))
    }
}

/// The heading of a section. A label that would not parse back unchanged is quoted as in JSON.
pub fn heading(label: &str) -> String {
    if label.trim() == label && !label.contains(|c: char| c.is_control() || "]\"".contains(c)) {
        format!("[{label}]")
    } else {
        format!("[{}]", serde_json::Value::from(label))
    }
}

/// The label in a heading, given what follows its `[`.
fn parse_heading(text: &str) -> Option<String> {
    let (label, rest) = if text.trim_start().starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
        let label = strings.next()?.ok()?;
        (label, text[strings.byte_offset()..].trim_start().strip_prefix(']')?)
    } else {
        let (label, rest) = text.split_once(']')?;
        (label.trim().to_owned(), rest)
    };
    (rest.trim().is_empty() || rest.trim_start().starts_with('#')).then_some(label)
}

#[cfg(test)]
mod tests {
    use super::{Schedules, heading};

    #[test]
    fn any_line_ending_ends_a_comment() {
        for ending in ["\n", "\r\n", "\r"] {
            let schedules: Schedules =
                format!("# mine{ending}Y: split i 4{ending}").parse().unwrap();
            let lines: Vec<_> = schedules.sections[0].steps.iter().map(|&(line, _)| line).collect();
            assert_eq!(lines, [2], "{ending:?}");
        }
    }

    #[test]
    fn any_label_reads_back_from_its_heading() {
        for label in ["/layer1/Conv", "a, b # c", "x[0]", "", " padded ", "two\nlines", "\"é\\"] {
            let schedules: Schedules = format!("{} # [mine]", heading(label)).parse().unwrap();
            let labels: Vec<_> = schedules.sections.iter().map(|s| s.label.as_deref()).collect();
            assert_eq!(labels, [Some(label)]);
        }
    }
}
