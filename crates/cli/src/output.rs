//! Printing results and writing files.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use tunesmith_compile::{Error, Result};
use tunesmith_store::{Database, Record};

/// Writes a result to standard output. A closed pipe, as after `| head`, is not an error.
pub fn print(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{}", text.to_string().trim_end()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::failed(error).within("standard output"))
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard error, and ignores a failure to do so.
pub fn print_stderr(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn note_all(notices: &[String]) {
    notices.iter().for_each(|notice| print_stderr(format_args!("note: {notice}")));
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// Milliseconds with three significant digits or more.
pub fn format_ms(time: Duration) -> String {
    let ms = milliseconds(time);
    format!("{ms:.*}", (2.0 - ms.log10().floor()).clamp(2.0, 6.0) as usize)
}

pub fn gflops(flops: f64, time: Duration) -> f64 {
    if time.is_zero() { 0.0 } else { flops / time.as_secs_f64() / 1e9 }
}

/// Aligns the first `text_columns` to the left, and the rest, which hold numbers, to the right.
pub fn table<const N: usize>(
    header: [&str; N],
    text_columns: usize,
    rows: Vec<[String; N]>,
) -> String {
    let rows: Vec<_> = std::iter::once(header.map(str::to_owned)).chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            if column < text_columns {
                format!("{cell:<width$}")
            } else {
                format!("{cell:>width$}")
            }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Writes a file atomically: after a failure, it is as it was before.
pub fn save(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<()> {
    let fill = |file: &File| {
        let mut writer = BufWriter::new(file);
        write(&mut writer).and_then(|()| writer.flush())
    };
    // Renaming onto a link or a device would replace it.
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let saved = if target.exists() && !target.is_file() {
        File::create(&target).and_then(|file| fill(&file))
    } else {
        let folder = target.parent().unwrap_or(Path::new("."));
        tempfile::Builder::new().make_in(folder, |path| File::create_new(path)).and_then(|draft| {
            fill(draft.as_file())?;
            draft.persist(&target).map(drop).map_err(|error| error.error)
        })
    };
    saved.map_err(|error| Error::failed(format!("cannot write {}: {error}", path.display())))
}

/// Formats a shape in the form that `--shape` takes.
pub fn format_shape(shape: &[i64]) -> String {
    let sizes: Vec<_> = shape.iter().map(i64::to_string).collect();
    if sizes.is_empty() { "scalar".to_owned() } else { sizes.join("x") }
}

/// Writes `header`, the text that `print` gives for each record, and `footer`.
pub fn save_records(
    database: &Database,
    file: &Path,
    [header, footer]: [&str; 2],
    mut print: impl FnMut(Record) -> Option<String>,
) -> Result<()> {
    // A fault of the database must not be reported as one of the file.
    database.verify()?;
    save(file, |output| {
        output.write_all(header.as_bytes())?;
        let mut write = |text: String| output.write_all(text.as_bytes()).map_err(Error::failed);
        database
            .for_each_record(|record| print(record).map_or(Ok(()), &mut write))
            .map_err(io::Error::other)?;
        output.write_all(footer.as_bytes())
    })
}
