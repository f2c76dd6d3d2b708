//! `doctor`: what was detected, and whether each thing that tuning needs works.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use serde_json::json;
use tunesmith_compile::{Error, Model, Options, Result};
use tunesmith_ir::Api;
use tunesmith_runtime::{Host, cc, gpu};
use tunesmith_store::Database;
use tunesmith_tuner::{Event, TuneOptions};

use crate::args::{SharedArgs, no_database};
use crate::output::print;
use crate::tune::default_worker;

const PROBE: &str =
    "def probe(A: f32[8, 24], B: f32[24, 16]) -> Y { Y[i, j] = sum[k](A[i, k] * B[k, j]) }";

pub fn doctor(shared: &SharedArgs, self_command: &[OsString]) -> Result<()> {
    let (host, options) = (Host::detect(), shared.options());
    let mut targets: Vec<_> = host.isas.iter().map(ToString::to_string).collect();
    let (mut gpus, mut unavailable) = (Vec::new(), Vec::new());
    for (target, found) in [
        ("c", cc::Native::find().map(|_| Vec::new())),
        ("opencl", gpu::list(Api::OpenCl)),
        ("cuda", gpu::list(Api::Cuda).and_then(|hosts| gpu::nvrtc::version().map(|_| hosts))),
    ] {
        match found {
            Ok(hosts) => {
                targets.push(target.into());
                gpus.extend(
                    hosts.into_iter().enumerate().map(|(number, host)| (target, number, host)),
                );
            }
            Err(why) => unavailable.push((target, why)),
        }
    }
    let database = options.database.as_deref();
    let checks = [check_database(database), check_tuning(&options, self_command)];
    let problems: Vec<_> =
        checks.into_iter().filter_map(|check| Some(check.err()?.to_string())).collect();
    let caches = host.caches;
    if shared.json {
        let gpus = gpus.iter().map(|(target, number, host)| {
            let (name, device) = (&host.name, host.device_id());
            json!({ "target": target, "number": number, "name": name, "device": device })
        });
        print(json!({
            "version": env!("CARGO_PKG_VERSION"),
            "cpu": host.name,
            "device": host.device_id(),
            "targets": targets,
            "gpus": Vec::from_iter(gpus),
            "unavailable": BTreeMap::from_iter(unavailable),
            "threads": host.threads,
            "cache_bytes": [caches.l1, caches.l2, caches.l3],
            "database": database.map(|path| path.display().to_string()),
            "problems": problems,
        }))?;
    } else {
        let [l1, l2, l3] = [caches.l1, caches.l2, caches.l3].map(|bytes| bytes >> 10);
        let missing = |path: &Path| if path.exists() { "" } else { " (not made yet)" };
        let facts = [
            ("version", env!("CARGO_PKG_VERSION").to_owned()),
            ("cpu", host.name.clone()),
            ("device", host.device_id()),
            ("targets", if targets.is_empty() { "none".to_owned() } else { targets.join(", ") }),
            ("threads", host.threads.to_string()),
            ("caches", format!("L1 {l1} KiB, L2 {l2} KiB, L3 {l3} KiB")),
            (
                "database",
                database.map_or("none".to_owned(), |p| format!("{}{}", p.display(), missing(p))),
            ),
        ];
        let verdict = problems.is_empty().then(|| ("status", "ready to tune and run".to_owned()));
        let gpus = gpus
            .iter()
            .map(|(target, number, host)| (*target, format!("--device {number}: {}", host.name)));
        let unavailable =
            unavailable.into_iter().map(|(target, why)| (target, format!("not available: {why}")));
        let lines = facts
            .into_iter()
            .chain(gpus)
            .chain(unavailable)
            .chain(problems.iter().map(|p| ("problem", p.clone())))
            .chain(verdict);
        print(lines.map(|(name, fact)| format!("{name:<9} {fact}\n")).collect::<String>())?;
    }
    if problems.is_empty() {
        Ok(())
    } else {
        Err(Error::failed("something that tuning needs is missing"))
    }
}

fn check_database(path: Option<&Path>) -> Result<()> {
    Database::open(path.ok_or_else(no_database)?)?;
    Ok(())
}

/// Tunes for one trial, which exercises executable memory, the threads, the worker and the checker.
fn check_tuning(options: &Options, self_command: &[OsString]) -> Result<()> {
    let (mut probe, mut tuning) = (Options::default(), TuneOptions::default());
    (probe.target, probe.threads, probe.database) = (options.target, options.threads, None);
    probe.device.clone_from(&options.device);
    (tuning.trials, tuning.budget) = (Some(1), None);
    tuning.workers = vec![default_worker(self_command)?];
    let mut fault = None;
    tunesmith_tuner::tune(
        Model::from_formula(PROBE)?,
        &probe,
        &tuning,
        &AtomicBool::new(false),
        |event| {
            if let Event::Notice(notice) = event {
                fault = Some(Error::failed(notice));
            }
        },
    )?;
    fault.map_or(Ok(()), Err)
}
