//! A model as a library that needs no Tunesmith.

mod text;

use std::fs;
use std::path::{Path, PathBuf};

use tunesmith_compile::{
    CompileContext, Error, FusedModel, GpuRequest, Model, Options, Purpose, Result, placement,
    stack,
};
use tunesmith_ir::Isa;
use tunesmith_runtime::cc::{self, Compiler};
use tunesmith_runtime::{Host, Pool};

use self::text::Texts;
use crate::constants;
use crate::weight_cache::WeightCache;

/// Code reaches its data by 32-bit distances.
const MOST_WEIGHT_BYTES: usize = 2000 << 20;

/// How a library is built. Start from [`ExportOptions::default`] and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExportOptions {
    /// What the files and the functions are named after; `model` by default.
    pub name: String,
    /// The C compiler's command, word by word. By default `CC` or `cc`, and for another
    /// architecture GCC's cross compiler, like `aarch64-linux-gnu-gcc`.
    pub compiler: Vec<String>,
}

impl Default for ExportOptions {
    fn default() -> Self {
        Self { name: "model".into(), compiler: Vec::new() }
    }
}

/// What [`export`] wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExportReport {
    /// The files, in the folder.
    pub files: Vec<PathBuf>,
    /// As [`Session::notices`](crate::Session::notices).
    pub notices: Vec<String>,
}

/// Writes a model, with the schedules that the database has for it, as a header, a static and a
/// shared library, and an example. For `Target::C` it adds the source.
///
/// The model must be one plan with fixed shapes. The folder is changed only once all is built.
pub fn export(
    model: Model,
    options: &Options,
    exporting: &ExportOptions,
    folder: &Path,
) -> Result<ExportReport> {
    stack::deep(|| write_library(model, options, exporting, folder))
}

fn write_library(
    model: Model,
    options: &Options,
    exporting: &ExportOptions,
    folder: &Path,
) -> Result<ExportReport> {
    let name = exporting.name.as_str();
    if !name.starts_with(|c: char| c.is_ascii_alphabetic())
        || name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_')
    {
        return Err(Error::refused(format!(
            "the name `{name}` must be a letter and then letters, digits or `_`"
        )));
    }
    if GpuRequest::of(options)?.is_some() {
        return Err(Error::refused("a GPU's kernels cannot be exported; use a CPU's target, or c"));
    }
    let context = CompileContext::new(&model, options, &Host::detect(), Purpose::Read)?;
    let (isa, here) = (context.target.isa, |error: Error| error.within(&context.name));
    let compiler = compiler_for(isa, &exporting.compiler)?;
    let whole = model.import_whole(options)?;
    let mut compiled = FusedModel::new(whole.graph, &context, options)?.compile(options)?;
    let mut graph = std::mem::take(&mut compiled.graph);
    let pool = Pool::new(context.target.threads).map_err(Error::failed)?;
    let constants =
        constants::place(&mut graph, &compiled, &pool, &WeightCache::default()).map_err(here)?;
    let placement = placement::place(&graph, &compiled, constants).map_err(here)?;
    let texts = Texts::new(name, isa, &placement, &whole.feeds, [&whole.inputs, &whole.outputs]);
    if texts.weights.len() > MOST_WEIGHT_BYTES {
        return Err(here(Error::refused("a library can hold at most 2,000 MB of packed weights")));
    }
    let files = build(name, &texts, &compiler, isa == Isa::C, folder)?;
    Ok(ExportReport { files, notices: [whole.notices, compiled.notices()].concat() })
}

fn compiler_for(isa: Isa, words: &[String]) -> Result<Compiler> {
    let architecture = match isa {
        Isa::Neon => "aarch64",
        Isa::Avx2 | Isa::Avx512 => "x86_64",
        _ => std::env::consts::ARCH,
    };
    let compiler = match words {
        [] if architecture == std::env::consts::ARCH => Compiler::usual(),
        [] => Compiler::new([format!("{architecture}-linux-gnu-gcc")]),
        _ => Compiler::new(words),
    };
    let machine = compiler
        .run(Path::new("."), &["-dumpmachine"])
        .map_err(|why| Error::refused(format!("{why}, or in --cc")))?;
    if isa != Isa::C && !machine.starts_with(architecture) {
        let machine = machine.trim();
        return Err(Error::refused(format!(
            "the C compiler is for {machine}, but {isa} needs one for {architecture}; name it in --cc"
        )));
    }
    Ok(compiler)
}

fn build(
    name: &str,
    texts: &Texts,
    compiler: &Compiler,
    with_source: bool,
    folder: &Path,
) -> Result<Vec<PathBuf>> {
    let unwritable =
        |error| Error::failed(format!("cannot write in {}: {error}", folder.display()));
    fs::create_dir_all(folder).map_err(unwritable)?;
    let draft = tempfile::Builder::new().prefix(".draft").tempdir_in(folder).map_err(unwritable)?;
    let [header, weights, code] = ["h", "weights", "code"].map(|suffix| format!("{name}.{suffix}"));
    let [source, object, archive, shared] =
        ["c", "o", "a", "so"].map(|suffix| format!("lib{name}.{suffix}"));
    let example = "example.c".to_owned();
    for (file, bytes) in [
        (&header, texts.header.as_bytes()),
        (&source, texts.source.as_bytes()),
        (&example, texts.example.as_bytes()),
        (&weights, &texts.weights),
        (&code, &texts.code),
    ] {
        fs::write(draft.path().join(file), bytes).map_err(unwritable)?;
    }
    let run = |tool: &Compiler, arguments: &[&str]| {
        tool.run(draft.path(), arguments).map_err(Error::failed)
    };
    run(compiler, &[&cc::FLAGS[..], &["-pthread", "-c", &source, "-o", &object]].concat())?;
    let soname = format!("-Wl,-soname,{shared}");
    run(compiler, &["-shared", "-pthread", &soname, &object, "-o", &shared, "-lm"])?;
    let archiver = Compiler::new([run(compiler, &["-print-prog-name=ar"])?.trim()]);
    run(&archiver, &["rcs", &archive, &object])?;

    let sources = with_source.then_some([source, weights]).into_iter().flatten();
    let keep = |file: String| {
        fs::rename(draft.path().join(&file), folder.join(&file)).map_err(unwritable)?;
        Ok(folder.join(file))
    };
    [header, archive, shared, example].into_iter().chain(sources).map(keep).collect()
}
