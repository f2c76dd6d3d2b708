//! Resolves the target and device in the options to the processor that code is generated for.

use serde::{Deserialize, Serialize};
use tunesmith_ir::{self as ir, Api, Caches, Extensions, Gpu, Isa};
use tunesmith_runtime::{Host, MAX_THREADS, cc, gpu};

use crate::message::list;
use crate::{Error, Options, Result, Target};

/// Whether the code is to run here or only to be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Run,
    Read,
}

/// A GPU as the user names it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuRequest {
    api: Api,
    /// Its number or a part of its name. By default, the first.
    device: Option<String>,
}

impl GpuRequest {
    /// `None` for a target that runs on the CPU.
    pub fn of(options: &Options) -> Result<Option<Self>> {
        let device = options.device.clone();
        match (options.target, device) {
            (Target::Cuda, device) => Ok(Some(Self { api: Api::Cuda, device })),
            (Target::OpenCl, device) => Ok(Some(Self { api: Api::OpenCl, device })),
            (_, None) => Ok(None),
            (_, Some(_)) => {
                Err(Error::refused("only the targets cuda and opencl have devices to pick from"))
            }
        }
    }

    /// Finds the device among this machine's GPUs.
    pub fn find(&self) -> Result<Host> {
        let hosts = gpu::list(self.api).map_err(Error::refused)?;
        let wanted = self.device.as_deref().unwrap_or("0");
        let found = match wanted.parse::<usize>() {
            Ok(number) => hosts.get(number),
            Err(_) => {
                hosts.iter().find(|host| host.name.to_lowercase().contains(&wanted.to_lowercase()))
            }
        };
        found.cloned().ok_or_else(|| {
            let all = list(
                hosts.iter().enumerate().map(|(number, host)| format!("{number}: {}", host.name)),
            );
            Error::refused(format!("there is no device `{wanted}`; there are: {all}"))
        })
    }

    /// Makes up a device for code that is only read: the one named like `sm_90`, or a modest one if
    /// none is named and this machine has none.
    fn hypothetical(&self) -> Option<Host> {
        let capability = match (self.api, self.device.as_deref()) {
            (Api::Cuda, Some(name)) => name.strip_prefix("sm_")?.parse().ok()?,
            (_, Some(_)) => return None,
            (api, None) if gpu::list(api).is_ok() => return None,
            (Api::Cuda, None) => 75,
            (Api::OpenCl, None) => 0,
        };
        let (units, threads, shared, l2) = match capability {
            0 => (16, 256, 32, 1),
            1..80 => (40, 1024, 64, 4),
            90 | 100 => (132, 1024, 227, 50),
            _ => (80, 1024, 99, 6),
        };
        let shared_bytes = shared << 10;
        let (api, buffers) = (self.api, if self.api == Api::Cuda { 512 } else { 64 });
        let gpu =
            Gpu { api, ordinal: 0, capability, units, warp: 32, threads, shared_bytes, buffers };
        let caches = Caches { l1: i64::from(shared_bytes) + 1024, l2: l2 << 20, l3: l2 << 20 };
        Some(Host::of_gpu("an imagined GPU", format!("imagined-{capability}"), gpu, caches))
    }
}

/// The processor of this machine that the options ask for.
pub fn host(options: &Options, purpose: Purpose) -> Result<Host> {
    let Some(wanted) = GpuRequest::of(options)? else { return Ok(Host::detect()) };
    let hypothetical = (purpose == Purpose::Read).then(|| wanted.hypothetical()).flatten();
    hypothetical.map_or_else(|| wanted.find(), Ok)
}

/// The instruction set, caches and thread count to compile for on `host`.
pub fn target_on(host: &Host, options: &Options, purpose: Purpose) -> Result<ir::Target> {
    let (none, dot) = (Extensions::NONE, Extensions::DOT);
    let (isa, extensions) = match options.target {
        Target::Native | Target::Cuda | Target::OpenCl => {
            let isa = host.isas.first().copied().unwrap_or(Isa::C);
            (isa, host.extensions_of(isa))
        }
        Target::Avx512 => (Isa::Avx512, none),
        Target::Avx512Vnni => (Isa::Avx512, dot),
        Target::Avx512Bf16 => (Isa::Avx512, Extensions::BF16),
        Target::Avx512Amx => (Isa::Avx512, Extensions::AMX),
        Target::Avx2 => (Isa::Avx2, none),
        Target::Avx2Vnni => (Isa::Avx2, dot),
        Target::Neon => (Isa::Neon, none),
        Target::NeonDot => (Isa::Neon, dot),
        Target::C => (Isa::C, none),
    };
    if purpose == Purpose::Run {
        require(host, isa, extensions)?;
    }
    let caches = if can_run(host, isa, extensions) { host.caches } else { Caches::default() };
    match options.threads.unwrap_or(host.threads) {
        threads @ 1..=MAX_THREADS => {
            Ok(ir::Target { isa, extensions, caches, threads, cold: false })
        }
        threads => Err(Error::refused(format!(
            "cannot use {threads} threads: the range is 1 to {MAX_THREADS}"
        ))),
    }
}

pub fn can_run(host: &Host, isa: Isa, extensions: Extensions) -> bool {
    (host.isas.contains(&isa) || (isa == Isa::C && host.gpu().is_none()))
        && host.extensions_of(isa).includes(extensions)
}

/// Refuses instructions that the processor lacks.
pub fn require(host: &Host, isa: Isa, extensions: Extensions) -> Result<()> {
    if can_run(host, isa, extensions) {
        return Ok(());
    }
    let fullest = |&isa: &Isa| format!("{isa}{}", host.extensions_of(isa).suffix(isa));
    let (cpu, usable) = (&host.name, list(host.isas.iter().chain([&Isa::C]).map(fullest)));
    let suffix = extensions.suffix(isa);
    Err(Error::refused(format!(
        "this CPU ({cpu}) cannot run the target {isa}{suffix}; it can run: {usable}"
    )))
}

/// Refuses a target whose compiler this machine lacks.
pub fn require_compiler(isa: Isa) -> Result<()> {
    let found = match isa {
        Isa::C => cc::Native::find().map(drop),
        Isa::Gpu(Gpu { api: Api::Cuda, .. }) => gpu::nvrtc::version().map(drop),
        _ => Ok(()),
    };
    found.map_err(Error::refused)
}
