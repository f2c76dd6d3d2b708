//! Tests of the database on sound and damaged files, alone and shared with other processes.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rusqlite::Connection;
use tempfile::TempDir;
use tunesmith_store::{Cause, Configuration, Database, Key, TaskText, Trial, Winner};

fn key() -> Key {
    Key { task: "0f".repeat(16), device: "some-cpu".into(), isa: "avx2".into(), threads: 2 }
}

fn task() -> TaskText {
    TaskText { expression: "Y0[i] = X0[i]".into(), layouts: "X0: 0".into() }
}

fn trial(schedule: &str) -> Trial {
    Trial { schedule: schedule.into(), configuration: None, outcome: Ok(0.25) }
}

fn winner(schedule: &str, exact: bool) -> Winner {
    Winner { schedule: schedule.into(), seconds: 0.125, exact }
}

fn new_path() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("tuning.db");
    (folder, path)
}

fn fill(path: &Path) {
    let database = Database::open_for_writing(path).unwrap();
    database.add_trials(&key(), &task(), &vec![trial(&"split i 8\n".repeat(50)); 100]).unwrap();
    database.add_winner(&key(), &task(), &winner("best", true), false).unwrap();
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// Returns why a writer is refused, and checks that neither it nor a reader changes the folder.
fn refusal(path: &Path) -> Cause {
    let before = contents(path.parent().unwrap());
    let error = Database::open_for_writing(path).unwrap_err();
    assert!(error.is_refusal() && error.to_string().contains("tuning.db"), "{error}");
    assert!(
        Database::open(path).and_then(|reader| reader.trials(&key())).unwrap_err().is_refusal()
    );
    assert!(contents(path.parent().unwrap()) == before);
    error.cause
}

#[test]
fn trials_come_back_in_order_under_their_own_key_only() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("new/folders/what?mode=ro#100% é.db");
    let configuration = Some(Configuration { space: "s1".into(), knobs: vec![0, 7, u16::MAX] });
    let trials = [
        Trial { configuration, ..trial("split i 8\nvectorize i") },
        Trial { outcome: Err("timeout".into()), ..trial("") },
    ];
    Database::open_for_writing(&path).unwrap().add_trials(&key(), &task(), &trials).unwrap();
    assert!(path.is_file());
    let database = Database::open(&path).unwrap();
    assert_eq!(database.trials(&key()).unwrap(), trials);
    assert_eq!(database.winner(&key(), false).unwrap(), None);
    for other in [
        Key { task: "other".into(), ..key() },
        Key { device: "other".into(), ..key() },
        Key { isa: "avx512".into(), ..key() },
        Key { threads: 1, ..key() },
    ] {
        assert_eq!(database.trials(&other).unwrap(), []);
    }
}

#[test]
fn a_batch_with_an_impossible_time_is_refused_whole() {
    let (_folder, path) = new_path();
    let database = Database::open_for_writing(&path).unwrap();
    for seconds in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        let batch = [trial("good"), Trial { outcome: Ok(seconds), ..trial("bad") }];
        assert!(database.add_trials(&key(), &task(), &batch).is_err());
    }
    assert_eq!(database.trials(&key()).unwrap(), []);
}

#[test]
fn an_exact_winner_and_an_overall_one_coexist() {
    let (_folder, path) = new_path();
    let database = Database::open_for_writing(&path).unwrap();
    let after = |schedule, exact, exact_only| {
        database.add_winner(&key(), &task(), &winner(schedule, exact), exact_only).unwrap();
        [false, true].map(|exact| database.winner(&key(), exact).unwrap().unwrap().schedule)
    };
    assert_eq!(after("a", true, true), ["a", "a"]);
    assert_eq!(after("b", true, true), ["b", "b"]);
    assert_eq!(after("winograd", false, false), ["winograd", "b"]);
    assert_eq!(after("c", true, true), ["winograd", "c"]);
    assert_eq!(after("d", true, false), ["d", "d"]);
}

#[test]
fn winners_on_all_devices_and_thread_counts_are_listed() {
    let (_folder, path) = new_path();
    let database = Database::open_for_writing(&path).unwrap();
    let elsewhere = Key { device: "other".into(), threads: 3, ..key() };
    for key in [8, 2, 1, 8].map(|threads| Key { threads, ..key() }).iter().chain([&elsewhere]) {
        database.add_winner(key, &task(), &winner("w", true), false).unwrap();
    }
    let keys = database.winner_keys(&key().task).unwrap();
    for key in &keys {
        assert_eq!(database.winner(key, false).unwrap(), Some(winner("w", true)));
    }
    let places: Vec<_> = keys.iter().map(|key| (&*key.device, key.threads)).collect();
    assert_eq!(places, [("other", 3), ("some-cpu", 1), ("some-cpu", 2), ("some-cpu", 8)]);
}

#[test]
fn missing_and_empty_files_hold_nothing_and_readers_leave_them_so() {
    let (folder, path) = new_path();
    fs::write(&path, "").unwrap();
    for path in [&path, &folder.path().join("missing/tuning.db")] {
        let database = Database::open(path).unwrap();
        assert_eq!(database.winner(&key(), false).unwrap(), None);
        assert!(database.add_trials(&key(), &task(), &[trial("a")]).is_err());
    }
    assert_eq!(contents(folder.path()), [(path.clone(), vec![])].into());
    fill(&path);
}

#[test]
fn other_files_are_refused_untouched() {
    let (folder, path) = new_path();
    for text in ["\n", "notes", &"a longer text\n".repeat(1000)] {
        fs::write(&path, text).unwrap();
        assert!(matches!(refusal(&path), Cause::Foreign));
    }
    assert!(Database::open_for_writing(folder.path()).unwrap_err().is_refusal());
}

#[test]
fn other_programs_databases_are_refused_untouched() {
    for journal in ["DELETE", "WAL"] {
        let (_folder, path) = new_path();
        let owner = Connection::open(&path).unwrap();
        owner
            .execute_batch(&format!("PRAGMA journal_mode = {journal}; CREATE TABLE t (x)"))
            .unwrap();
        assert!(matches!(refusal(&path), Cause::Foreign));
        drop(owner);
        assert!(matches!(refusal(&path), Cause::Foreign));
    }
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let (_folder, path) = new_path();
    fill(&path);
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    assert!(matches!(refusal(&path), Cause::Newer(99)));
}

#[test]
fn damaged_files_are_refused_untouched() {
    let (_folder, path) = new_path();
    fill(&path);
    let sound = fs::read(&path).unwrap();
    let mut overwritten = sound.clone();
    overwritten[sound.len() - 3 * 4096..][..4096].fill(0xa5);
    for damaged in [&sound[..sound.len() / 2], &overwritten] {
        fs::write(&path, damaged).unwrap();
        assert!(matches!(refusal(&path), Cause::Damaged(_)));
    }
}

/// A command that runs one test of the executable `program` in a child process. There,
/// [`child_path`] returns `path`, which tells the test to act as the child.
fn child(program: &Path, test: &str, path: &Path) -> Command {
    let mut command = Command::new(program);
    command.args([test, "--exact", "--nocapture"]).env("STORE_TEST_PATH", path);
    command
}

fn child_path() -> Option<PathBuf> {
    std::env::var_os("STORE_TEST_PATH").map(PathBuf::from)
}

#[test]
fn read_only_files_and_folders_serve_readers() {
    if let Some(path) = child_path() {
        let found = Database::open(&path).unwrap().winner(&key(), false).unwrap();
        assert_eq!(found, Some(winner("best", true)));
        assert!(matches!(Database::open_for_writing(&path).unwrap_err().cause, Cause::ReadOnly));
        return;
    }
    let (folder, path) = new_path();
    fill(&path);
    // Permissions do not bind root, so root runs a copy of this program as another user. `cp` makes
    // the copy, because a file that this process wrote could still be open in another test's child,
    // and would then fail to execute.
    let program = folder.path().join("reader");
    let copy = Command::new("cp").arg(std::env::current_exe().unwrap()).arg(&program).status();
    assert!(copy.unwrap().success());
    let set_mode = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode));
    set_mode(&program, 0o755).unwrap();
    for (file_mode, folder_mode) in [(0o444, 0o555), (0o666, 0o555), (0o444, 0o777)] {
        set_mode(&path, file_mode).and(set_mode(folder.path(), folder_mode)).unwrap();
        let mut reader = child(&program, "read_only_files_and_folders_serve_readers", &path);
        if fs::metadata(&path).unwrap().uid() == 0 {
            reader.uid(65534).gid(65534);
        }
        let output = reader.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn tuners_that_share_a_file_and_are_killed_lose_nothing_committed() {
    const BATCH: usize = 20;
    if let Some(path) = child_path() {
        let database = Database::open_for_writing(&path).unwrap();
        let batch = vec![trial(&std::process::id().to_string()); BATCH];
        loop {
            database.add_trials(&key(), &task(), &batch).unwrap();
            eprintln!("committed");
        }
    }
    let (_folder, path) = new_path();
    let tune_and_kill = |commits: usize| {
        let test = "tuners_that_share_a_file_and_are_killed_lose_nothing_committed";
        let mut command = child(&std::env::current_exe().unwrap(), test, &path);
        let mut tuner = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(tuner.stderr.take().unwrap()).lines();
        let reports: Vec<String> = lines.by_ref().take(commits).map(Result::unwrap).collect();
        tuner.kill().and_then(|()| tuner.wait()).unwrap();
        assert_eq!(reports, vec!["committed"; commits]);
        let trials = Database::open(&path).unwrap().trials(&key()).unwrap();
        let kept = trials.iter().filter(|trial| trial.schedule == tuner.id().to_string()).count();
        assert!(kept >= commits * BATCH && kept.is_multiple_of(BATCH), "{kept} trials");
    };
    std::thread::scope(|scope| {
        for commits in [3, 5, 8, 13] {
            scope.spawn(move || tune_and_kill(commits));
        }
    });
    fill(&path);
}

#[test]
fn a_graphs_layouts_are_the_latest_and_those_of_its_own_thread_count_come_first() {
    let (_folder, path) = new_path();
    assert_eq!(Database::open(&path).unwrap().layouts(&key()).unwrap(), None);
    let database = Database::open_for_writing(&path).unwrap();
    let at = |threads| Key { threads, ..key() };
    for (threads, sides) in [(1, "old"), (1, "new"), (2, "other")] {
        database.add_layouts(&at(threads), sides).unwrap();
    }
    let found = [1, 2, 3].map(|threads| database.layouts(&at(threads)).unwrap().unwrap());
    assert_eq!(found, ["new", "other", "other"]);
    assert_eq!(database.layouts(&Key { isa: "avx512".into(), ..key() }).unwrap(), None);
}
