//! `exec`: runs a program whose Python gets Tunesmith in ONNX Runtime's place.

use std::env;
use std::ffi::OsString;
use std::path::{self, PathBuf};
use std::process::Command;

use tunesmith_compile::{Error, Result};

use crate::args::SharedArgs;
use crate::recorded;

/// `startup` is the Python package's folder with a `sitecustomize.py`. It returns only on failure.
pub fn exec(
    words: &[OsString],
    record: bool,
    startup: Option<PathBuf>,
    shared: &SharedArgs,
) -> Result<()> {
    let startup = startup.ok_or_else(|| {
        Error::refused("`exec` needs the Python package; install it, and use its `tunesmith`")
    })?;
    let inherited = env::var_os("PYTHONPATH").filter(|paths| !paths.is_empty());
    let paths = [startup].into_iter().chain(inherited.iter().flat_map(env::split_paths));
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env("PYTHONPATH", env::join_paths(paths).map_err(Error::failed)?);
    // The program may change its working directory.
    let mut set = |name, path| path::absolute(path).map(|path| _ = command.env(name, path));
    let options = shared.options();
    if record {
        set("TUNESMITH_RECORD", recorded::folder(&options)?).map_err(Error::failed)?;
    }
    if let Some(database) = options.database {
        set("TUNESMITH_DB", database).map_err(Error::failed)?;
    }
    let error = become_program(command);
    Err(Error::refused(format!("cannot run `{}`: {error}", words[0].display())))
}

#[cfg(unix)]
fn become_program(mut command: Command) -> std::io::Error {
    std::os::unix::process::CommandExt::exec(&mut command)
}

#[cfg(not(unix))]
fn become_program(mut command: Command) -> std::io::Error {
    // Ctrl-C reaches the program too, which decides what it means.
    let _ = ctrlc::set_handler(|| ());
    match command.status() {
        Ok(status) => std::process::exit(status.code().unwrap_or(1)),
        Err(error) => error,
    }
}
