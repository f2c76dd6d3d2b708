//! Opens connections, without modifying a file that is not a Tunesmith database.
//!
//! The file uses SQLite's rollback journal. A write-ahead log would need shared memory and write
//! access even to read, which rules out read-only folders and network file systems.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use rusqlite::Connection;

use crate::{Cause, format};

/// How long to wait for another process's lock. Its transactions take only milliseconds.
pub const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

pub fn for_reading(path: &Path, busy_timeout: Duration) -> Result<Connection, Cause> {
    // Ask for write access, which lets SQLite roll back the partial commit of a killed tuner.
    // SQLite falls back to reading if the file is read-only.
    let file = check_existing(path)?.then(|| connect(path, "mode=rw", busy_timeout)).transpose()?;
    let connection = match file {
        Some(file) if format::version(&file)? > 0 => format::current(file)?,
        _ => in_memory()?,
    };
    connection.pragma_update(None, "query_only", true)?;
    Ok(connection)
}

pub fn in_memory() -> Result<Connection, Cause> {
    let mut connection = Connection::open_in_memory()?;
    format::upgrade(&mut connection)?;
    Ok(connection)
}

pub fn for_writing(path: &Path) -> Result<Connection, Cause> {
    if let (false, Some(folder)) = (check_existing(path)?, path.parent()) {
        fs::create_dir_all(folder)?;
    }
    let mut connection = connect(path, "mode=rwc", BUSY_TIMEOUT)?;
    connection.pragma_update(None, "foreign_keys", true)?;
    format::upgrade(&mut connection)?;
    Ok(connection)
}

/// Returns whether the file exists. Refuses a foreign or newer file before an ordinary connection
/// could modify it by replaying its journal.
fn check_existing(path: &Path) -> Result<bool, Cause> {
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        metadata => metadata?,
    };
    // SQLite would take a file of one byte for an empty one, and overwrite it.
    if !metadata.is_file() || metadata.len() == 1 {
        return Err(Cause::Foreign);
    }
    // Let SQLite read the header: closing a descriptor of our own would drop the locks of every
    // connection in this process. An immutable connection takes no lock, so apparent damage may be
    // a commit in progress, and is ignored here.
    match format::version(&connect(path, "mode=ro&immutable=1", BUSY_TIMEOUT)?) {
        Err(refusal @ (Cause::Foreign | Cause::Newer(_))) => Err(refusal),
        _ => Ok(true),
    }
}

fn connect(path: &Path, options: &str, busy_timeout: Duration) -> Result<Connection, Cause> {
    // Escape every byte, so that no file name has a special meaning in SQLite's URIs.
    let path = std::path::absolute(path)?;
    let bytes = path.as_os_str().as_encoded_bytes();
    let escaped: String = bytes.iter().map(|byte| format!("%{byte:02x}")).collect();
    let connection = Connection::open(format!("file:{escaped}?{options}")).map_err(|_| {
        io::Error::other("the file cannot be opened; check its path and permissions")
    })?;
    connection.busy_timeout(busy_timeout)?;
    Ok(connection)
}
