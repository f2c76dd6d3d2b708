//! Finds and runs the system's C compiler.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::{fs, io};

/// The flags for compiling generated C, apart from the one that names the processor.
pub const FLAGS: [&str; 5] = ["-O2", "-fPIC", "-ffp-contract=fast", "-fno-math-errno", "-w"];

/// The command that starts a compiler. It may have several words, as `CC` often does.
#[derive(Clone, Debug)]
pub struct Compiler(Vec<OsString>);

impl Compiler {
    pub fn new(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self(words.into_iter().map(|word| word.as_ref().to_owned()).collect())
    }

    /// The compiler that the variable `CC` names, or else `cc`.
    pub fn from_env() -> Self {
        let named = std::env::var("CC").ok().filter(|named| !named.trim().is_empty());
        Self::new(named.as_deref().unwrap_or("cc").split_whitespace())
    }

    /// Runs the compiler in `folder`, and returns its standard output.
    pub fn run(&self, folder: &Path, arguments: &[impl AsRef<OsStr>]) -> Result<String, String> {
        let name = self.0[0].to_string_lossy();
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]).args(arguments).current_dir(folder).stdin(Stdio::null());
        let output = command.output().map_err(|error| {
            format!("cannot run the C compiler `{name}`: {error}. Install GCC or Clang, or name one in CC")
        })?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            false => Err(format!(
                "`{name}` failed: {}",
                String::from_utf8_lossy(&output.stderr).trim_end()
            )),
        }
    }
}

/// The compiler that builds code for this machine.
pub struct Native {
    compiler: Compiler,
    pub version: String,
    /// The flag that enables all of this processor's instructions, if the compiler has one.
    pub processor: Option<&'static str>,
}

impl Native {
    pub fn find() -> Result<&'static Self, String> {
        static FOUND: OnceLock<Result<Native, String>> = OnceLock::new();
        let found = FOUND.get_or_init(|| {
            let (compiler, here) = (Compiler::from_env(), Path::new("."));
            let version = compiler.run(here, &["--version"])?;
            let is_known = |flag: &&str| compiler.run(here, &[*flag, "-E", "-xc", "-"]).is_ok();
            let processor = ["-march=native", "-mcpu=native"].into_iter().find(is_known);
            Ok(Self { compiler, version, processor })
        });
        found.as_ref().map_err(String::clone)
    }

    /// Compiles C source, and returns the bytes of a shared library.
    pub fn compile(&self, source: &str) -> Result<Vec<u8>, String> {
        let explain = |error: io::Error| format!("cannot compile C in a temporary folder: {error}");
        let folder = tempfile::tempdir().map_err(explain)?;
        fs::write(folder.path().join("kernels.c"), source).map_err(explain)?;
        let files = ["-shared", "kernels.c", "-o", "kernels.so", "-lm"];
        let arguments: Vec<_> = FLAGS.into_iter().chain(self.processor).chain(files).collect();
        self.compiler.run(folder.path(), &arguments)?;
        fs::read(folder.path().join("kernels.so")).map_err(explain)
    }
}
