//! The `tunesmith` command. It lives in the library, since the Python package has it too.

use std::process::ExitCode;

fn main() -> ExitCode {
    ExitCode::from(tunesmith::cli::main(std::env::args_os().collect(), Vec::new()))
}
