//! Reads the text files that users write: formulas, schedules and records.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{Error, Result};

/// The longest file that [`read`] accepts, in bytes.
const LONGEST: u64 = 16 << 20;

/// Opens a file and decodes it to UTF-8. It is taken to be UTF-8 unless a byte-order mark says
/// UTF-16. Invalid bytes become U+FFFD, which is harmless in a comment and an error elsewhere.
pub fn open(path: &Path) -> io::Result<impl BufRead> {
    let mut builder = DecodeReaderBytesBuilder::new();
    builder.encoding(Some(encoding_rs::UTF_8)).bom_override(true);
    Ok(BufReader::new(builder.build(File::open(path)?)))
}

/// The file's text. `kind` says what it should hold, like "a formula".
pub fn read(path: &Path, kind: &str) -> Result<String> {
    let (name, mut text) = (path.display(), String::new());
    match open(path).and_then(|file| file.take(LONGEST + 1).read_to_string(&mut text)) {
        Ok(length) if length as u64 <= LONGEST => Ok(text),
        Ok(_) => Err(Error::refused(format!("{name}: this is too long to be {kind}"))),
        Err(cause) => Err(Error::refused(format!("cannot read {name}: {cause}"))),
    }
}
