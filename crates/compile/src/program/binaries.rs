//! Compiles source text with the C compiler or a GPU's driver, and caches the results.
//!
//! Those compilers are slow. So recent results stay in memory, and those that a session or a winner
//! uses are also written to the user's cache folder.

use std::sync::{Arc, LazyLock, Mutex};

use hashlink::LruCache;
use tunesmith_codegen::Source;
use tunesmith_ir::Gpu;
use tunesmith_runtime::gpu::{BuildError, Device};
use tunesmith_runtime::{Code, Host, cc};

use crate::cache_folder::CacheFolder;
use crate::sync::lock;
use crate::{Error, Result};

const MAX_IN_MEMORY: usize = 256;

/// Where to cache a compiled binary.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CachePolicy {
    /// In memory only, as suits the tuner's thousands of candidates.
    InMemory,
    /// In memory and in the cache folder.
    OnDisk,
}

struct CacheEntry {
    code: Arc<Code>,
    /// The compiler's output, or `None` once that has gone to the cache folder.
    binary: Option<Vec<u8>>,
}

static RECENT: LazyLock<Mutex<LruCache<u128, CacheEntry>>> =
    LazyLock::new(|| LruCache::new(MAX_IN_MEMORY).into());

/// Compiles `source` for `gpu`, or as C if there is none, unless the result is cached.
pub fn build(source: &Source, gpu: Option<Gpu>, keep: CachePolicy) -> Result<Arc<Code>> {
    let device = gpu.map(Device::open).transpose().map_err(Error::refused)?;
    if let Some(device) = device.filter(|_| source.needs_f64) {
        device.require_f64().map_err(Error::refused)?;
    }
    let compiler = match device {
        Some(device) => device.compiler(),
        None => cc::Native::find().map(|cc| cc.version.clone() + &Host::detect().device_id()),
    };
    let (compiler, text) = (compiler.map_err(Error::refused)?, source.text());
    let inputs = format!("{} {compiler} {text}", env!("CARGO_PKG_VERSION"));
    let (key, cache) = (CacheFolder::key(inputs.as_bytes()), CacheFolder::from_env());
    // A program is loaded on one device, though its binary serves all that are alike.
    let device_key = key ^ u128::from(gpu.map_or(0, |gpu| gpu.ordinal));

    let in_memory = lock(&RECENT).remove(&device_key);
    let on_disk = || {
        let code = load(&cache.read(key).filter(|binary| !binary.is_empty())?, source, device)
            .ok()?
            .into();
        Some(CacheEntry { code, binary: None })
    };
    // Some drivers return a binary only if it is requested when compiling. So an entry with an
    // empty binary must be compiled again before it can go to disk.
    let is_enough = |entry: &CacheEntry| {
        keep == CachePolicy::InMemory
            || entry.binary.as_ref().is_none_or(|binary| !binary.is_empty())
    };
    let mut entry = match in_memory.filter(is_enough).or_else(on_disk) {
        Some(entry) => entry,
        None => {
            let (code, binary) = compile(&text, source, device, keep)?;
            CacheEntry { code: code.into(), binary: Some(binary) }
        }
    };
    if let Some(binary) = entry.binary.take_if(|_| keep == CachePolicy::OnDisk) {
        cache.write(key, &binary);
    }
    let code = Arc::clone(&entry.code);
    lock(&RECENT).insert(device_key, entry);
    Ok(code)
}

fn compile(
    text: &str,
    source: &Source,
    device: Option<&'static Device>,
    keep: CachePolicy,
) -> Result<(Code, Vec<u8>), BuildError> {
    match device {
        Some(device) => device
            .compile(text, &source.launches, keep == CachePolicy::OnDisk)
            .map(|(module, binary)| (module.into(), binary)),
        None => {
            let binary = cc::Native::find()?.compile(text)?;
            Ok((load(&binary, source, None)?, binary))
        }
    }
}

#[allow(unsafe_code, reason = "a library that was compiled from our source comes to be trusted")]
fn load(
    binary: &[u8],
    source: &Source,
    device: Option<&'static Device>,
) -> Result<Code, BuildError> {
    match device {
        Some(device) => device.load(binary, &source.launches).map(Code::from),
        None => {
            // SAFETY: the C compiler made it from rendered kernels, which have no initializers. If
            // it comes from the cache folder, it is whole, and this user wrote it.
            unsafe { Code::library(binary, &source.launches) }
                .map_err(|error| error.to_string().into())
        }
    }
}
