//! Connecting to a file without disturbing one that is not ours.
//!
//! The file keeps SQLite's rollback journal rather than a write-ahead log, which would need
//! shared memory and write access even to read: no read-only folders, no network file systems.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use rusqlite::Connection;

use crate::{Cause, format};

/// How long to wait for other processes, whose transactions take milliseconds.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn for_reading(path: &Path, patience: Duration) -> Result<Connection, Cause> {
    // Write access, where it is granted, lets SQLite undo the half commit of a killed tuner.
    let file = screen(path)?.then(|| connect(path, "mode=rw", patience)).transpose()?;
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
    if let (false, Some(folder)) = (screen(path)?, path.parent()) {
        fs::create_dir_all(folder)?;
    }
    let mut connection = connect(path, "mode=rwc", PATIENCE)?;
    connection.pragma_update(None, "foreign_keys", true)?;
    format::upgrade(&mut connection)?;
    Ok(connection)
}

/// Whether the file exists. Refuses one that is plainly not for this release, before an ordinary
/// connection could replay its journal.
fn screen(path: &Path) -> Result<bool, Cause> {
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        metadata => metadata?,
    };
    // SQLite would take a file of one byte for an empty one, and overwrite it.
    if !metadata.is_file() || metadata.len() == 1 {
        return Err(Cause::Foreign);
    }
    // Reading the header ourselves would, on closing the file, drop the locks of every connection
    // in this process. This look takes no lock, so what seems damaged may be a commit under way.
    match format::version(&connect(path, "mode=ro&immutable=1", PATIENCE)?) {
        Err(refusal @ (Cause::Foreign | Cause::Newer(_))) => Err(refusal),
        _ => Ok(true),
    }
}

fn connect(path: &Path, options: &str, patience: Duration) -> Result<Connection, Cause> {
    // Escaped in full, so that no file name means anything special to SQLite.
    let path = std::path::absolute(path)?;
    let bytes = path.as_os_str().as_encoded_bytes();
    let escaped: String = bytes.iter().map(|byte| format!("%{byte:02x}")).collect();
    let connection = Connection::open(format!("file:{escaped}?{options}")).map_err(|_| {
        io::Error::other("the file cannot be opened; check its path and permissions")
    })?;
    connection.busy_timeout(patience)?;
    Ok(connection)
}
