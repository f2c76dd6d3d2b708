//! Finds and runs the system's C compiler.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::{fs, io};

const FLAGS: [&str; 5] = ["-O2", "-fPIC", "-ffp-contract=fast", "-fno-math-errno", "-w"];

/// The format of the objects and libraries that a compiler writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectFormat {
    Elf,
    MachO,
    Pe,
}

/// What a compiler builds for.
pub struct Platform {
    /// Like `x86_64-w64-mingw32`, with Apple's `arm64` spelled `aarch64`.
    pub triple: String,
    pub format: ObjectFormat,
}

impl Platform {
    /// The flags for compiling generated C, apart from the one that names the processor.
    pub fn flags(&self) -> Vec<&'static str> {
        // GCC does not align the stack for wide vectors on Windows, and yet spills them as if it did.
        let unaligned =
            self.triple.ends_with("mingw32").then_some("-Wa,-muse-unaligned-vector-move");
        FLAGS.into_iter().chain(unaligned).collect()
    }
}

/// The command that starts a compiler. It may have several words, as `CC` often does.
#[derive(Clone, Debug)]
pub struct Compiler(Vec<OsString>);

impl Compiler {
    pub fn new(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self(words.into_iter().map(|word| word.as_ref().to_owned()).collect())
    }

    /// The compiler that the variable `CC` names, or else `cc`. MinGW has only `gcc`.
    pub fn from_env() -> Self {
        let named = std::env::var("CC").ok().filter(|named| !named.trim().is_empty());
        let usual = if cfg!(windows) { "gcc" } else { "cc" };
        Self::new(named.as_deref().unwrap_or(usual).split_whitespace())
    }

    pub fn platform(&self) -> Result<Platform, String> {
        let triple =
            self.run(Path::new("."), &["-dumpmachine"])?.trim().replace("arm64", "aarch64");
        let has = |words: &[&str]| words.iter().any(|word| triple.contains(word));
        let format = match (has(&["darwin", "macos"]), has(&["mingw", "windows"])) {
            (true, _) => ObjectFormat::MachO,
            (_, true) => ObjectFormat::Pe,
            _ => ObjectFormat::Elf,
        };
        Ok(Platform { triple, format })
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
    platform: Platform,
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
            Ok(Self { platform: compiler.platform()?, compiler, version, processor })
        });
        found.as_ref().map_err(String::clone)
    }

    /// Compiles C source, and returns the bytes of a shared library.
    pub fn compile(&self, source: &str) -> Result<Vec<u8>, String> {
        let explain = |error: io::Error| format!("cannot compile C in a temporary folder: {error}");
        let folder = tempfile::tempdir().map_err(explain)?;
        fs::write(folder.path().join("kernels.c"), source).map_err(explain)?;
        let mut arguments = self.platform.flags();
        arguments.extend(self.processor);
        arguments.extend(["-shared", "kernels.c", "-o", "kernels.so", "-lm"]);
        self.compiler.run(folder.path(), &arguments)?;
        fs::read(folder.path().join("kernels.so")).map_err(explain)
    }
}
