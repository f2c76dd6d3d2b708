//! The `tunesmith` command. Its code is a library, since the Python package has the command too.

use std::process::ExitCode;

fn main() -> ExitCode {
    ExitCode::from(tunesmith_cli::main(std::env::args_os().collect(), Vec::new(), None))
}
