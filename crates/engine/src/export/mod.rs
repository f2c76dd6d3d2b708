//! Exports a model as a C library that runs without Tunesmith.

mod contents;
mod describe;
mod tables;
mod text;

use std::fs;
use std::path::{Path, PathBuf};

use tunesmith_compile::open_plan::OpenPlan;
use tunesmith_compile::{
    Choice, CompileContext, Compiled, Error, FusedModel, GpuRequest, ImportedModel, Model, Options,
    Purpose, Result, Sample, memory_limit, stack,
};
use tunesmith_ir::{Isa, Shape};
use tunesmith_runtime::cc::{Compiler, ObjectFormat, Platform};
use tunesmith_runtime::{Host, Pool};

use self::text::LibraryFiles;
use crate::constants;
use crate::weight_cache::WeightCache;

/// The most packed weights in one library, since its code addresses them with 32-bit offsets.
const MAX_WEIGHT_BYTES: usize = 2000 << 20;

/// How [`export`] builds a library. Start from [`ExportOptions::default`] and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExportOptions {
    /// The name that the library's files and functions are named after. The default is `model`. It
    /// must be a letter followed by letters, digits or `_`.
    pub name: String,
    /// The C compiler's command, as a program and its arguments. If it is empty, as by default,
    /// `CC` or `cc` is used, or GCC's cross compiler for another architecture, like
    /// `aarch64-linux-gnu-gcc`.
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
    /// The paths of the files that were written.
    pub files: Vec<PathBuf>,
    /// Notices for the user, like those of [`Session::notices`](crate::Session::notices).
    pub notices: Vec<String>,
}

/// Compiles a model with the schedules that the database has for it, and writes it to `folder` as a
/// C header, a static library, a shared library and an example program. For `Target::C` it also
/// writes the library's source and its file of weights.
///
/// Dimensions that `options` give no size stay open, and each call of the library gives them one.
///
/// The model must be one plan, and the target must not be a GPU. Existing files in `folder` are
/// replaced only after everything has been built.
pub fn export(
    model: Model,
    options: &Options,
    export_options: &ExportOptions,
    folder: &Path,
) -> Result<ExportReport> {
    stack::deep(|| write_library(model, options, export_options, folder))
}

fn write_library(
    model: Model,
    options: &Options,
    export_options: &ExportOptions,
    folder: &Path,
) -> Result<ExportReport> {
    let name = export_options.name.as_str();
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
    let (isa, in_model) = (context.target.isa, |error: Error| error.within(&context.name));
    let (compiler, platform) = compiler_for(isa, &export_options.compiler)?;
    let mut imported = model.import_whole(options)?;
    let mut compiled = compile(&mut imported, &context, options)?;
    let mut graph = std::mem::take(&mut compiled.graph);
    // Only narrow types use the optional instructions, so other libraries run on more machines.
    let is_narrow =
        graph.nodes.iter().flat_map(|node| &node.func.tensors).any(|it| it.dtype.is_narrow());
    let extensions = if is_narrow { context.target.extensions } else { Default::default() };
    let pool = Pool::new(context.target.threads).map_err(Error::failed)?;
    let constants = constants::place(&mut graph, &compiled, &pool, &WeightCache::for_one_plan())
        .map_err(in_model)?;
    let plan = OpenPlan::new(&graph, &compiled, constants);
    let nodes = typical_call(&imported, &plan).map_err(in_model)?;
    let contents = LibraryFiles::new(name, isa, extensions, &imported, &plan);
    if contents.weights.len() > MAX_WEIGHT_BYTES {
        return Err(in_model(Error::refused(
            "a library can hold at most 2,000 MiB of packed weights",
        )));
    }
    let files = build(name, &contents, &compiler, &platform, isa == Isa::C, folder)?;
    let limits = Vec::from_iter(describe::limits_notice(&imported.dimensions));
    Ok(ExportReport {
        files,
        notices: [imported.notices, limits, compiled.notices_for(&nodes)].concat(),
    })
}

/// Takes the graph out of the model, and compiles it.
fn compile(
    model: &mut ImportedModel,
    context: &CompileContext,
    options: &Options,
) -> Result<Compiled> {
    let graph = std::mem::take(&mut model.graph);
    let is_open = graph.is_open();
    let compiled =
        FusedModel::new(graph, context, options).and_then(|fused| fused.compile(options));
    let mut compiled = compiled.map_err(|error| match is_open {
        true => {
            let flags = model.dimensions.ask_for(|_| true);
            Error::refused(format!("{error}; to compile for fixed shapes instead, {flags}"))
        }
        false => error,
    })?;
    // A graph of fixed shapes becomes an open plan too, in which each step has one variant.
    let only =
        Choice { sample: Sample { extents: Vec::new(), handicap: 1 }, is_alternative: false };
    compiled.choices.resize(compiled.graph.nodes.len(), only);
    Ok(compiled)
}

/// The nodes that a call at the typical sizes may run. If the shapes are fixed, that is every call, so
/// it is refused unless its tensors fit in memory.
fn typical_call(model: &ImportedModel, plan: &OpenPlan) -> Result<Vec<usize>> {
    let Some(values) = plan.sizes.run(&model.dimensions.symbols.typical()) else {
        return Err(Error::refused("the tensors of one call would take more than 1 TiB"));
    };
    let steps = plan.steps_at(&values);
    if model.dimensions.list.is_empty() {
        let bytes = plan.bytes_at(&values, &steps) as f64;
        memory_limit::require(bytes, || "the tensors of one call".into())?;
    }
    Ok(steps.iter().map(|step| step.node).collect())
}

/// The C compiler that `words` name, or else the usual one for `isa`. Refuses one for another
/// architecture.
fn compiler_for(isa: Isa, words: &[String]) -> Result<(Compiler, Platform)> {
    let architecture = match isa {
        Isa::Neon => "aarch64",
        Isa::Avx2 | Isa::Avx512 => "x86_64",
        _ => std::env::consts::ARCH,
    };
    let compiler = match words {
        [] if architecture == std::env::consts::ARCH => Compiler::from_env(),
        [] => Compiler::new([format!("{architecture}-linux-gnu-gcc")]),
        _ => Compiler::new(words),
    };
    let platform =
        compiler.platform().map_err(|why| Error::refused(format!("{why}, or in --cc")))?;
    let machine = &platform.triple;
    if isa != Isa::C && !machine.starts_with(architecture) {
        return Err(Error::refused(format!(
            "the C compiler is for {machine}, but {isa} needs one for {architecture}; name it in --cc"
        )));
    }
    Ok((compiler, platform))
}

/// Builds the library in a temporary folder, and then moves the results into `folder`.
fn build(
    name: &str,
    contents: &LibraryFiles,
    compiler: &Compiler,
    platform: &Platform,
    with_source: bool,
    folder: &Path,
) -> Result<Vec<PathBuf>> {
    let unwritable =
        |error| Error::failed(format!("cannot write in {}: {error}", folder.display()));
    fs::create_dir_all(folder).map_err(unwritable)?;
    let draft = tempfile::Builder::new().prefix(".draft").tempdir_in(folder).map_err(unwritable)?;
    let [header, weights, code] = ["h", "weights", "code"].map(|suffix| format!("{name}.{suffix}"));
    let [source, object, archive] = ["c", "o", "a"].map(|suffix| format!("lib{name}.{suffix}"));
    let import_library = (platform.format == ObjectFormat::Pe).then(|| format!("{name}.lib"));
    let (shared, linking) = match platform.format {
        ObjectFormat::Elf => (format!("lib{name}.so"), vec![format!("-Wl,-soname,lib{name}.so")]),
        ObjectFormat::MachO => {
            (format!("lib{name}.dylib"), vec![format!("-Wl,-install_name,@rpath/lib{name}.dylib")])
        }
        // With MinGW's threads inside it, the library needs no other file.
        ObjectFormat::Pe => {
            (format!("{name}.dll"), vec!["-static".into(), format!("-Wl,--out-implib,{name}.lib")])
        }
    };
    let example = "example.c".to_owned();
    for (file, bytes) in [
        (&header, contents.header.as_bytes()),
        (&source, contents.source.as_bytes()),
        (&example, contents.example.as_bytes()),
        (&weights, &contents.weights),
        (&code, &contents.code),
    ] {
        fs::write(draft.path().join(file), bytes).map_err(unwritable)?;
    }
    let run = |tool: &Compiler, arguments: &[&str]| {
        tool.run(draft.path(), arguments).map_err(Error::failed)
    };
    run(compiler, &[&platform.flags()[..], &["-pthread", "-c", &source, "-o", &object]].concat())?;
    let mut arguments = vec!["-shared", "-pthread", &object, "-o", &shared, "-lm"];
    arguments.extend(linking.iter().map(String::as_str));
    run(compiler, &arguments)?;
    let archiver = Compiler::new([run(compiler, &["-print-prog-name=ar"])?.trim()]);
    run(&archiver, &["rcs", &archive, &object])?;

    let sources = with_source.then_some([source, weights]).into_iter().flatten();
    let keep = |file: String| {
        fs::rename(draft.path().join(&file), folder.join(&file)).map_err(unwritable)?;
        Ok(folder.join(file))
    };
    let files = [header, archive, shared].into_iter().chain(import_library).chain([example]);
    files.chain(sources).map(keep).collect()
}
