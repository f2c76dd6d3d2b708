//! Exports and imports records as JSON Lines. Each line is self-contained, so a damaged line loses
//! only one record.

use std::io::BufRead;
use std::path::Path;

use serde::Deserialize;

use crate::exchange::RecordImporter;
use crate::{Cause, Database, Error, Record, Tally, schema};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The one field that a line has in every format.
#[derive(Deserialize)]
struct Versioned {
    format: i64,
}

impl Record {
    pub fn to_line(&self) -> String {
        serde_json::to_string(self).expect("a record has only numbers and strings") + "\n"
    }
}

impl Database {
    /// Adds the records of `file` that this database lacks. Nothing is added if any line has a
    /// newer format. A file with no records is refused, since that is what a failed export leaves.
    /// Errors refer to the file as `name`.
    pub fn import(&self, name: &Path, file: impl BufRead) -> Result<Tally, Error> {
        let refuse = |cause| Error { path: name.to_owned(), cause };
        let mut importer = RecordImporter::begin(self)?;
        for (number, line) in (1..).zip(file.split(b'\n')) {
            let line = line.map_err(|error| refuse(error.into()))?;
            let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line).trim_ascii();
            if line.is_empty() {
                continue;
            }
            let record = match serde_json::from_slice(line) {
                Ok(Versioned { format: 1..=schema::VERSION }) => {
                    serde_json::from_slice(line).map_err(describe)
                }
                Ok(Versioned { format: newer @ 1.. }) => return Err(refuse(Cause::Newer(newer))),
                Ok(Versioned { format }) => Err(format!("no format is numbered {format}")),
                Err(error) => Err(describe(error)),
            };
            match record {
                Ok(record) => importer.offer(number, &record)?,
                Err(why) => importer.tally.faults.push((number, why)),
            }
        }
        match importer.tally {
            Tally { added: 0, known: 0, ref faults } => Err(refuse(match faults.first() {
                Some((line, why)) => Cause::NoRecords(*line, why.clone()),
                None => Cause::Empty,
            })),
            _ => importer.finish(),
        }
    }
}

/// Describes a parse error without its line number, which is always 1 since lines are parsed
/// singly.
fn describe(error: serde_json::Error) -> String {
    if error.is_eof() {
        "it is cut short".into()
    } else {
        error.to_string().replace("line 1 column", "column")
    }
}
