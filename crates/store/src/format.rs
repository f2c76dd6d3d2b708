//! The file format: recognising a file, checking it, and migrating it to the current schema.

use std::time::Duration;

use rusqlite::backup::Backup;
use rusqlite::{Connection, TransactionBehavior};

use crate::Cause;
use crate::schema::{MIGRATIONS, VERSION};

/// "Tune" in ASCII, in the header of every database.
const APPLICATION_ID: i64 = 0x5475_6e65;

fn header(connection: &Connection, field: &str) -> rusqlite::Result<i64> {
    connection.pragma_query_value(None, field, |row| row.get(0))
}

/// The file's format number, or an error if this release cannot use the file.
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

/// Checks a file and migrates it to the current format, in one transaction.
pub fn upgrade(connection: &mut Connection) -> Result<(), Cause> {
    migrate(connection, MIGRATIONS)
}

/// A connection to the file's contents in the current format. An older file is copied into memory
/// and upgraded there, so that a reader needs no write access and the release that wrote the file
/// can still use it.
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
    // Read the version again under the lock, since another process may have migrated the file.
    let done = match header(&transaction, "user_version")? {
        0 => 0,
        _ => version(&transaction)?,
    };
    for step in &migrations[done as usize..] {
        transaction.execute_batch(step)?;
    }
    // Write these even if unchanged, so that a tuner finds out now if it could not save its work.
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
