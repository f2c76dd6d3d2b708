//! The file format: how a file is recognised, and the steps from an empty file to today's tables.

use std::time::Duration;

use rusqlite::backup::Backup;
use rusqlite::{Connection, TransactionBehavior};

use crate::Cause;

/// "Tune" in ASCII, in the header of every database.
const APPLICATION_ID: i64 = 0x5475_6e65;

/// Step `n` turns format `n` into format `n + 1`; an empty file has format 0. A released step
/// never changes: add another.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql")];

pub const VERSION: i64 = MIGRATIONS.len() as i64;

fn header(connection: &Connection, field: &str) -> rusqlite::Result<i64> {
    connection.pragma_query_value(None, field, |row| row.get(0))
}

/// The file's format, if this release can use it.
pub fn version(connection: &Connection) -> Result<i64, Cause> {
    if header(connection, "page_count")? == 0 {
        return Ok(0);
    }
    match (header(connection, "application_id")?, header(connection, "user_version")?) {
        (APPLICATION_ID, known @ 1..=VERSION) => Ok(known),
        (APPLICATION_ID, newer @ 1..) => Err(Cause::Newer(newer)),
        (APPLICATION_ID, other) => Err(Cause::Damaged(format!("no format is numbered {other}"))),
        _ => Err(Cause::Foreign),
    }
}

/// Runs one of SQLite's checks of the file's structure.
pub fn verify(connection: &Connection, check: &str) -> Result<(), Cause> {
    match &*connection
        .query_row(&format!("PRAGMA {check}(1)"), [], |row| row.get::<_, String>(0))?
    {
        "ok" => Ok(()),
        verdict => Err(Cause::Damaged(verdict.lines().last().unwrap_or_default().to_owned())),
    }
}

/// Brings a sound file to the current format, all at once or not at all.
pub fn upgrade(connection: &mut Connection) -> Result<(), Cause> {
    migrate(connection, MIGRATIONS)
}

/// A file as the current format has it. One of an older format is copied into memory and upgraded
/// there, so that a reader needs no write access, and the release that wrote it can still use it.
pub fn current(file: Connection) -> Result<Connection, Cause> {
    migrated_copy(file, MIGRATIONS)
}

fn migrated_copy(file: Connection, migrations: &[&str]) -> Result<Connection, Cause> {
    if version(&file)? == migrations.len() as i64 {
        return Ok(file);
    }
    let mut copy = Connection::open_in_memory()?;
    Backup::new(&file, &mut copy)?.run_to_completion(i32::MAX, Duration::ZERO, None)?;
    migrate(&mut copy, migrations)?;
    Ok(copy)
}

fn migrate(connection: &mut Connection, migrations: &[&str]) -> Result<(), Cause> {
    version(connection)?;
    verify(connection, "quick_check")?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another process may have got here first.
    let done = match header(&transaction, "user_version")? {
        0 => 0,
        _ => version(&transaction)?,
    };
    for step in &migrations[done as usize..] {
        transaction.execute_batch(step)?;
    }
    // Written even when unchanged, so that a tuner learns now that it could not save its work.
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", migrations.len() as i64)?;
    Ok(transaction.commit()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_release_reads_an_older_file_without_changing_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut connection = Connection::open(&file).unwrap();
        upgrade(&mut connection).unwrap();
        connection.execute_batch("INSERT INTO tasks VALUES ('key', 'text', '')").unwrap();
        let before = std::fs::read(&file).unwrap();

        let later =
            [MIGRATIONS, &["ALTER TABLE tasks ADD COLUMN added INTEGER DEFAULT 7"]].concat();
        let copy = migrated_copy(connection, &later).unwrap();
        let added = copy.query_row("SELECT added FROM tasks", [], |row| row.get(0));
        assert_eq!((added, std::fs::read(&file).unwrap()), (Ok(7), before));
    }
}
