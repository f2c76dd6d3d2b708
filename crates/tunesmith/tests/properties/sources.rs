//! Runs a lowered function through another compiler: on a GPU, or only as far as NVRTC.

use libtest_mimic::Failed;
use tunesmith::{Model, Options, Stage, Target, show};
use tunesmith_codegen::render;
use tunesmith_ir::loops::LoweredFunc;
use tunesmith_ir::{Api, Gpu, Isa};
use tunesmith_runtime::gpu::{Device, nvrtc};

/// Describes a GPU to compile for with NVRTC. The machine need not have it.
pub fn virtual_gpu(capability: u32) -> Isa {
    let shared_bytes = if capability == 75 { 64 << 10 } else { 227 << 10 };
    let (api, units, warp, threads) = (Api::Cuda, 40, 32, 1024);
    Isa::Gpu(Gpu { api, ordinal: 0, capability, units, warp, threads, shared_bytes, buffers: 64 })
}

pub fn compiles(lowered: &LoweredFunc, isa: Isa) -> Result<(), String> {
    let (source, gpu) = (render(lowered, isa, "kernel").text(), isa.gpu().unwrap());
    nvrtc::compile(&source, gpu.capability).map(drop).map_err(|why| format!("{why}\n{source}"))
}

fn source_for(model: Model, capability: u32) -> Result<String, Failed> {
    let mut options = Options::default();
    (options.target, options.device) = (Target::Cuda, Some(format!("sm_{capability}")));
    options.database = None;
    Ok(show(model, &options, Stage::Source, None)?)
}

pub fn products_use_tensor_cores(dtype: &str, capability: u32) -> Result<(), Failed> {
    let formula = format!(
        "def f(A: {dtype}[512, 1024], B: const {dtype}[1024, 768]) -> Y {{
            Y[i, j] = sum[k](A[i, k] * B[k, j])
        }}"
    );
    let source = source_for(Model::from_formula(&formula)?, capability)?;
    let nvrtc::NvrtcOutput { ptx, log, .. } = nvrtc::compile(&source, capability)?;
    let is_clean =
        log.matches(" 0 bytes spill stores").count() == source.matches("__global__").count();
    (is_clean && ptx.contains("mma.sync.aligned.m16n8")).then_some(()).ok_or(log.into())
}

/// Checks that every kernel of a network compiles under its default schedule without spills.
pub fn network_never_spills(source: &str, capability: u32) -> Result<(), Failed> {
    let text = source_for(Model::open(source)?, capability)?;
    // Each task's source starts with the same prelude.
    let first = text.lines().find(|line| !line.starts_with("//")).unwrap();
    for task in text.split(first).skip(1) {
        let log = nvrtc::compile(&format!("{first}{task}"), capability)?.log;
        let clean = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads";
        if log.matches(&format!(" {clean}")).count() != task.matches("__global__").count() {
            let kernels: Vec<_> = task.lines().filter(|line| line.starts_with("// ")).collect();
            return Err(format!("{log}\n{kernels:?}").into());
        }
    }
    Ok(())
}

#[allow(unsafe_code, reason = "it runs generated code")]
pub fn on_gpu(
    lowered: &LoweredFunc,
    isa: Isa,
    device: &'static Device,
    buffers: &mut [Vec<u8>],
) -> Result<(), String> {
    let source = render(lowered, isa, "kernel");
    // When the test overrides the device's warp size, it also tests the code for devices whose
    // division is not correctly rounded.
    let rough = if isa.gpu() == device.host.gpu() { "" } else { "#define ROUGH_DIVISION\n" };
    let compiled = device.compile(&format!("{rough}{}", source.text()), &source.launches, false);
    let (module, _) = compiled.map_err(|why| format!("{why}\n{}", source.text()))?;
    let blocks: Vec<_> = lowered.kernels.iter().map(|kernel| kernel.work().typical()).collect();
    // SAFETY: the buffers are the lowered function's. Whether the kernels keep to them is what
    // Oclgrind and NVIDIA's sanitizer test, when this runs under them.
    match unsafe { module.run_with_separate_buffers(&blocks, buffers) }? {
        true => Err("a lookup failed".into()),
        false => Ok(()),
    }
}
