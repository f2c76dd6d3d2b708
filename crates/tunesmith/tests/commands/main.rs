//! The `tunesmith` command, driven as a user would drive it. Nothing here asserts on speed.

#[cfg(unix)]
mod borrowing;
#[cfg(unix)]
mod budgets;
#[cfg(unix)]
mod cache;
#[cfg(unix)]
mod database;
mod files;
mod layouts;
mod learning;
#[cfg(unix)]
mod notices;
#[cfg(target_os = "linux")]
mod open_export;
mod refusals;
mod report;
mod running;
mod schedules;
#[cfg(unix)]
mod sizes;
#[cfg(target_os = "linux")]
mod targets;
#[cfg(unix)]
mod thresholds;
#[cfg(unix)]
mod tuning;
#[cfg(unix)]
mod workers;

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output};

use npyz::WriterBuilder;
use serde_json::Value;
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_tunesmith");

const DENSE: &str = "def dense(X: f32[N, 24], W: const f32[24, 40]) -> Y {
    Y[i, j] = max(sum[k](X[i, k] * W[k, j]), 0)
}";

/// A folder to work in, with `dense.te` in it and a database of its own.
struct Sandbox(TempDir);

impl Sandbox {
    fn new() -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        sandbox.write("dense.te", DENSE);
        sandbox
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command
            .args(shlex::split(line).unwrap())
            .current_dir(&self.0)
            .env("TUNESMITH_DB", self.path("test.db"))
            .env("TUNESMITH_CACHE", self.path("cache"));
        command
    }

    /// Runs a command that must exit with `status`, and returns its output and its errors.
    fn exits(&self, status: i32, line: &str) -> (String, String) {
        let Output { status: got, stdout, stderr } = self.command(line).output().unwrap();
        let [out, errors] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(got.code(), Some(status), "tunesmith {line}\n{out}{errors}");
        (out, errors)
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.exits(0, &format!("{line} --json")).0).unwrap()
    }

    fn save<T: npyz::AutoSerialize + Copy>(&self, name: &str, arrays: &[(&str, &[u64], &[T])]) {
        let mut archive = zip::ZipWriter::new(fs::File::create(self.path(name)).unwrap());
        for &(name, shape, elements) in arrays {
            archive
                .start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default())
                .unwrap();
            let options = npyz::WriteOptions::<T>::new().default_dtype().shape(shape);
            let mut writer = options.writer(&mut archive).begin_nd().unwrap();
            writer.extend(elements.iter().copied()).unwrap();
            writer.finish().unwrap();
        }
        archive.finish().unwrap().flush().unwrap();
    }

    fn load(&self, name: &str, array: &str) -> (Vec<u64>, Vec<f32>) {
        let mut archive = zip::ZipArchive::new(fs::File::open(self.path(name)).unwrap()).unwrap();
        let array = npyz::NpyFile::new(archive.by_name(&format!("{array}.npy")).unwrap()).unwrap();
        (array.shape().to_vec(), array.into_vec().unwrap())
    }

    /// Runs `dense.te` on five rows of whole numbers, checks the result and returns the notices.
    fn run_dense(&self, flags: &str) -> String {
        let x: Vec<_> = (0..5 * 24).map(|n| (n % 7 - 3) as f32).collect();
        let w: Vec<_> = (0..24 * 40).map(|n| (n % 11 - 5) as f32).collect();
        self.save("in.npz", &[("X", &[5, 24], &x), ("W", &[24, 40], &w)]);
        let (_, notices) =
            self.exits(0, &format!("run dense.te --inputs in.npz --outputs out.npz {flags}"));
        let dot = |n: usize| (0..24).map(|k| x[n / 40 * 24 + k] * w[k * 40 + n % 40]).sum::<f32>();
        let expected = (0..5 * 40).map(|n| dot(n).max(0.0)).collect();
        assert_eq!(self.load("out.npz", "Y"), (vec![5, 40], expected));
        notices
    }
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}
