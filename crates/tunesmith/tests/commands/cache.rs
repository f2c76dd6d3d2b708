//! The cache folder, which spares later processes the search and the compiling.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use crate::{PROGRAM, Sandbox, assert_says};

/// Each entry's inode, which changes whenever the entry is written.
fn entries(sandbox: &Sandbox) -> BTreeMap<PathBuf, u64> {
    let files = fs::read_dir(sandbox.path("cache")).unwrap().map(Result::unwrap);
    files.map(|file| (file.path(), file.metadata().unwrap().ino())).collect()
}

#[test]
fn a_later_process_compiles_nothing_and_gives_the_same_bits() {
    let sandbox = Sandbox::new();
    sandbox.exits(0, "run zoo:dqn --outputs first.npy");
    let written = entries(&sandbox);
    sandbox.exits(0, "run zoo:dqn --outputs second.npy");
    assert!(!written.is_empty() && entries(&sandbox) == written);
    let [first, second] = ["first.npy", "second.npy"].map(|name| fs::read(sandbox.path(name)));
    assert_eq!(first.unwrap(), second.unwrap());
}

#[test]
fn damaged_entries_are_made_again() {
    let sandbox = Sandbox::new();
    sandbox.run_dense("");
    for path in entries(&sandbox).keys() {
        let whole = fs::read(path).unwrap();
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        for damaged in [&flipped[..], &whole[..whole.len() / 2], &[]] {
            fs::write(path, damaged).unwrap();
            sandbox.run_dense("");
            assert_eq!(fs::read(path).unwrap(), whole);
        }
    }
}

#[test]
fn a_new_record_counts_at_once() {
    let sandbox = Sandbox::new();
    assert_says(&sandbox.run_dense(""), &["nothing is tuned"]);
    sandbox.exits(0, "tune dense.te --dim N=5 --trials 8");
    assert_eq!(sandbox.run_dense(""), "");
    fs::remove_file(sandbox.path("test.db")).unwrap();
    assert_says(&sandbox.run_dense(""), &["nothing is tuned"]);
}

#[test]
fn a_folder_that_cannot_be_written_costs_only_time() {
    let sandbox = Sandbox::new();
    let usual = sandbox.run_dense("");
    fs::remove_dir_all(sandbox.path("cache")).unwrap();
    sandbox.write("cache", "a file is in the way");
    assert_eq!(sandbox.run_dense(""), usual);
}

#[test]
fn nor_does_a_limit_on_the_size_of_files_end_the_process() {
    let sandbox = Sandbox::new();
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -f 0 && exec "$0" run zoo:dqn"#, PROGRAM]);
    shell
        .env("TUNESMITH_DB", sandbox.path("test.db"))
        .env("TUNESMITH_CACHE", sandbox.path("cache"));
    assert!(shell.output().unwrap().status.success());
}
