//! Records as JSON Lines. Each line stands alone, so a torn one costs only itself.

use std::io::BufRead;
use std::path::Path;

use serde::Deserialize;

use crate::exchange::Intake;
use crate::{Cause, Database, Error, Record, Tally, format};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The one key that every format's lines have.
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
    /// Adds the records that this database lacks. Nothing is added if any line has a newer format.
    /// A file with no record is refused, since an export that failed leaves such a one.
    /// `name` is what errors call the file.
    pub fn import(&self, name: &Path, file: impl BufRead) -> Result<Tally, Error> {
        let refuse = |cause| Error { path: name.to_owned(), cause };
        let mut intake = Intake::begin(self)?;
        for (number, line) in (1..).zip(file.split(b'\n')) {
            let line = line.map_err(|error| refuse(error.into()))?;
            let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line).trim_ascii();
            if line.is_empty() {
                continue;
            }
            let record = match serde_json::from_slice(line) {
                Ok(Versioned { format: 1..=format::VERSION }) => {
                    serde_json::from_slice(line).map_err(describe)
                }
                Ok(Versioned { format: newer @ 1.. }) => return Err(refuse(Cause::Newer(newer))),
                Ok(Versioned { format }) => Err(format!("no format is numbered {format}")),
                Err(error) => Err(describe(error)),
            };
            match record {
                Ok(record) => intake.offer(number, &record)?,
                Err(why) => intake.tally.faults.push((number, why)),
            }
        }
        match intake.tally {
            Tally { added: 0, known: 0, ref faults } => Err(refuse(match faults.first() {
                Some((line, why)) => Cause::NoRecords(*line, why.clone()),
                None => Cause::Empty,
            })),
            _ => intake.finish(),
        }
    }
}

/// The parser counts lines within the one that it was given.
fn describe(error: serde_json::Error) -> String {
    if error.is_eof() {
        "it is cut short".into()
    } else {
        error.to_string().replace("line 1 column", "column")
    }
}
