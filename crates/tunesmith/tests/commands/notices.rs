//! What inference says about records that it cannot read or cannot use.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use rusqlite::Connection;

use crate::tuning::TUNE;
use crate::{DENSE, Sandbox, assert_says};

impl Sandbox {
    /// Asserts that inference only warns about an unreadable default database, but that `--db` and
    /// `tune` fail on it.
    #[track_caller]
    fn goes_on_without_database(&self, why: &str) {
        let before = fs::read(self.path("test.db")).ok();
        assert_says(&self.run_dense("--threads 1"), &["test.db cannot be read", why]);
        assert_says(&self.exits(0, "show dense.te --dim N=5 --stage loops").1, &[why]);
        for line in ["run dense.te --dim N=5 --db test.db", &format!("{TUNE} --trials 1")] {
            let output = self.command(line).output().unwrap();
            assert!(!output.status.success(), "{line}");
            assert_says(&String::from_utf8_lossy(&output.stderr), &["test.db", why]);
        }
        assert!(fs::read(self.path("test.db")).ok() == before);
    }

    fn with_records() -> Self {
        let sandbox = Self::new();
        sandbox.json(&format!("{TUNE} --trials 1"));
        sandbox
    }
}

#[test]
fn inference_goes_on_without_a_default_database_that_is_foreign_newer_or_damaged() {
    let (sandbox, path) = (Sandbox::with_records(), "test.db");
    let sound = fs::read(sandbox.path(path)).unwrap();
    Connection::open(sandbox.path(path)).unwrap().pragma_update(None, "user_version", 99).unwrap();
    sandbox.goes_on_without_database("format 99");

    // The first page is sound, so only a query finds the damage.
    let mut damaged = sound.clone();
    damaged[4096..].fill(0xa5);
    for bytes in [&damaged[..], &sound[..5000]] {
        fs::write(sandbox.path(path), bytes).unwrap();
        sandbox.goes_on_without_database("damaged");
    }
    sandbox.write(path, "some notes");
    sandbox.goes_on_without_database("not a Tunesmith database");
    fs::remove_file(sandbox.path(path)).and_then(|()| fs::create_dir(sandbox.path(path))).unwrap();
    sandbox.goes_on_without_database("not a Tunesmith database");
}

#[test]
fn inference_goes_on_without_a_default_database_that_it_cannot_reach() {
    let sandbox = Sandbox::with_records();
    fs::set_permissions(sandbox.path("test.db"), Permissions::from_mode(0o000)).unwrap();
    // The superuser reads any file, but nobody follows a link to itself.
    if fs::read(sandbox.path("test.db")).is_ok() {
        fs::remove_file(sandbox.path("test.db")).unwrap();
        std::os::unix::fs::symlink("test.db", sandbox.path("test.db")).unwrap();
    }
    sandbox.goes_on_without_database("tuning database");
}

#[test]
fn inference_does_not_wait_long_for_a_locked_default_database() {
    let sandbox = Sandbox::with_records();
    let holder = Connection::open(sandbox.path("test.db")).unwrap();
    holder.execute_batch("BEGIN EXCLUSIVE").unwrap();
    assert_says(&sandbox.run_dense("--threads 1"), &["test.db cannot be read", "locked"]);
    drop(holder);
    assert_eq!(sandbox.run_dense("--threads 1"), "");
}

#[test]
fn an_untuned_model_is_told_what_the_records_are_for() {
    let sandbox = Sandbox::new();
    let notes = |rest: &str| sandbox.exits(0, &format!("run {rest} --threads 1")).1;
    assert_says(&notes("dense.te --dim N=5"), &["on this machine; `tunesmith tune`"]);
    sandbox.json(&format!("{TUNE} --trials 1"));
    sandbox.write("wider.te", &DENSE.replace("40", "400"));
    sandbox.write("other.te", "def other(A: f32[9]) -> Y { Y[i] = exp(A[i]) }");
    for (rest, why) in [
        ("dense.te --dim N=64", "another shape (5x24 and 24x40, not 64x24 and 24x40)"),
        ("dense.te --dim N=5 --target c", "another target ("),
        ("dense.te --dim N=6 --target c", "not c); `tunesmith tune`"),
        ("dense.te --dim N=64 --target c", "not c), and for another shape (5x24"),
        ("wider.te --dim N=5", "another model, with weights of another shape"),
        ("other.te", "all for other models"),
    ] {
        assert_says(&notes(rest), &["nothing is tuned", why]);
    }
    let export = sandbox.exits(2, "db export none.jsonl --model dense.te --dim N=64").1;
    assert_says(&export, &["another shape"]);

    let database = Connection::open(sandbox.path("test.db")).unwrap();
    for (change, why) in [
        ("exact = 0", "more than is allowed here"),
        ("exact = 1, schedule = 'nonsense'", "cannot be used"),
        ("device = 'Abacus-1-1'", "another processor (Abacus-1-1, not "),
    ] {
        database.execute(&format!("UPDATE winners SET {change}"), []).unwrap();
        assert_says(&notes("dense.te --dim N=5 --exact"), &["nothing is tuned", why]);
    }
}
