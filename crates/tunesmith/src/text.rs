//! Reading the text files that people write.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::{Error, Result};

/// The longest such file, in bytes.
const LONGEST: u64 = 16 << 20;

/// The file's text. `kind` says what it should hold, like "a formula".
pub(crate) fn read(path: &Path, kind: &str) -> Result<String> {
    let (name, mut text) = (path.display(), String::new());
    match File::open(path).and_then(|file| file.take(LONGEST + 1).read_to_string(&mut text)) {
        Ok(length) if length as u64 <= LONGEST => Ok(text),
        Ok(_) => Err(Error::refused(format!("{name}: this is too long to be {kind}"))),
        Err(cause) => Err(Error::refused(format!("cannot read {name}: {cause}"))),
    }
}
