//! The `tunesmith` command, which `docs/commands.md` describes.
//!
//! Internal to Tunesmith: only what the `tunesmith` crate exports is stable.

mod args;
mod bench;
mod db;
mod doctor;
mod exec;
mod npz;
mod open_sizes;
mod output;
mod profile;
mod recorded;
mod report;
mod run;
mod show;
mod t4;
mod tune;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Instant;

use clap::Parser;
use serde_json::{Value, json};
use tunesmith_compile::{Error, Model, Result, stack, zoo};
use tunesmith_engine::ExportOptions;
use tunesmith_runtime::os;

use self::args::{Cli, Command, Db, Zoo};
use self::output::{note_all, print, print_stderr, save, table};
pub use self::show::{Stage, show};

/// Runs the command line and returns the exit status. `self_command` is the command that starts
/// this program again, for a worker. If it is empty, the current executable is used. The Python
/// package gives its `startup` folder, for `exec`.
pub fn main(arguments: Vec<OsString>, self_command: Vec<OsString>, startup: Option<PathBuf>) -> u8 {
    let start = Instant::now();
    match stack::deep(|| execute(Cli::parse_from(arguments), &self_command, startup, start)) {
        Ok(()) => 0,
        Err(error) => {
            print_stderr(format_args!("error: {}", error.to_string().trim_end()));
            if error.is_refusal() { 2 } else { 1 }
        }
    }
}

fn execute(
    Cli { command, shared }: Cli,
    self_command: &[OsString],
    startup: Option<PathBuf>,
    start: Instant,
) -> Result<()> {
    let takes_several = matches!(
        command,
        Command::Tune(_)
            | Command::Bench { .. }
            | Command::Report { .. }
            | Command::Db(Db::Export { .. })
    );
    let mut with_several = shared.ranges().into_keys().chain(shared.lists().into_keys());
    if let Some(name) = with_several.next().filter(|_| !takes_several) {
        return Err(Error::refused(format!(
            "`{name}` needs one size here; only `tune`, `bench`, `report` and `db export` take \
             several"
        )));
    }
    match command {
        Command::Db(command) => db::execute(command, &shared),
        Command::Report { source, out } => {
            let (model, mut options) = source.open(&shared)?;
            // The page is about the records, so it cannot do without them.
            options.require_database = true;
            let page = report::page(model, &options, &shared.points()?)?;
            save(&out, |file| file.write_all(page.as_bytes()))
        }
        Command::Export { source, out, name, cc } => {
            let (model, options) = source.open(&shared)?;
            let mut exporting = ExportOptions::default();
            exporting.name = name;
            exporting.compiler =
                cc.iter().flatten().map(|word| word.to_string_lossy().into()).collect();
            let report = tunesmith_engine::export(model, &options, &exporting, &out)?;
            note_all(&report.notices);
            let files: Vec<_> =
                report.files.iter().map(|file| file.display().to_string()).collect();
            if shared.json { print(json!({ "files": files })) } else { print(files.join("\n")) }
        }
        Command::Tune(args) => tune::tune(&args, &shared, self_command, start),
        Command::Exec { record, command } => exec::exec(&command, record, startup, &shared),
        Command::Run { source, outputs } => run::run(&source, outputs.as_deref(), &shared),
        Command::Bench { source, runs, profile } => {
            let request = bench::Request { runs: runs.map(|runs| runs as usize), profile };
            bench::bench(&source, request, &shared)
        }
        Command::Show { source, stage, kernel } => {
            let (model, options) = source.open(&shared)?;
            let (text, notices) =
                show::show_with_notices(model, &options, stage, kernel.as_deref())?;
            note_all(&notices);
            if shared.json { print(json!({ "text": text })) } else { print(text) }
        }
        Command::Grad { source, wrt } => {
            let wrt = Vec::from_iter(wrt.iter().map(|name| name.trim()));
            let text = Model::open(source)?.gradient(&wrt)?;
            if shared.json { print(json!({ "text": text })) } else { print(text.trim_end()) }
        }
        Command::Zoo(Zoo::List) if shared.json => {
            let entry = |(name, description)| json!({ "name": name, "description": description });
            print(zoo::entries().into_iter().map(entry).collect::<Value>())
        }
        Command::Zoo(Zoo::List) => print(table(
            ["name", "description"],
            2,
            zoo::entries().into_iter().map(Into::into).collect(),
        )),
        Command::Zoo(Zoo::Save { name, file }) => {
            let bytes = zoo::to_onnx(name.strip_prefix("zoo:").unwrap_or(&name))?;
            save(&file, |file| file.write_all(&bytes))
        }
        Command::Doctor => doctor::doctor(&shared, self_command),
        Command::Worker => {
            // A worker that is stuck in a kernel would not see its input end when the tuner is
            // killed.
            os::die_with_parent();
            os::forbid_core_dumps();
            tunesmith_tuner::serve(io::stdin().lock(), io::stdout().lock())
        }
    }
}
