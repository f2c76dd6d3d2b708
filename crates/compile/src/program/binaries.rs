//! Compiles source text with the C compiler or a GPU's driver, and caches the results.
//!
//! Those compilers are slow. So recent results stay in memory, and those that a session or a winner
//! uses are also written to the user's cache folder.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, Once};

use hashlink::LruCache;
use tunesmith_codegen::Source;
use tunesmith_ir::Gpu;
use tunesmith_runtime::gpu::Device;
use tunesmith_runtime::{Code, Host, cc};
use twox_hash::XxHash3_128;

use crate::sync::lock;
use crate::{Error, Result};

const MAX_IN_MEMORY: usize = 256;
/// The oldest files are deleted when the cache folder holds more than this many bytes.
const MAX_ON_DISK: u64 = 512 << 20;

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
    let key = hash(format!("{} {compiler} {text}", env!("CARGO_PKG_VERSION")).as_bytes());
    // A program is loaded on one device, though its binary serves all that are alike.
    let device_key = key ^ u128::from(gpu.map_or(0, |gpu| gpu.ordinal));

    let in_memory = lock(&RECENT).remove(&device_key);
    let on_disk = || {
        let code = load(&read(key)?, source, device).ok()?.into();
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
            let (code, binary) = compile(&text, source, device, keep).map_err(Error::failed)?;
            CacheEntry { code: code.into(), binary: Some(binary) }
        }
    };
    if let Some(binary) = entry.binary.take_if(|_| keep == CachePolicy::OnDisk) {
        write(key, &binary);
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
) -> Result<(Code, Vec<u8>), String> {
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
fn load(binary: &[u8], source: &Source, device: Option<&'static Device>) -> Result<Code, String> {
    match device {
        Some(device) => device.load(binary, &source.launches).map(Code::from),
        None => {
            // SAFETY: the C compiler made it from rendered kernels, which have no initializers. If
            // it comes from the user's own cache folder, its checksum has shown it to be whole.
            unsafe { Code::library(binary, &source.launches) }.map_err(|error| error.to_string())
        }
    }
}

fn hash(bytes: &[u8]) -> u128 {
    XxHash3_128::oneshot(bytes)
}

fn folder() -> Option<PathBuf> {
    let named = std::env::var_os("TUNESMITH_CACHE").filter(|path| !path.is_empty());
    named.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("tunesmith")))
}

const SUFFIX: &str = "kernels";

/// Reads a cached binary. Its file ends with a checksum, which must match.
fn read(key: u128) -> Option<Vec<u8>> {
    let bytes = fs::read(folder()?.join(format!("{key:032x}.{SUFFIX}"))).ok()?;
    let (binary, checksum) = bytes.split_last_chunk()?;
    (!binary.is_empty() && hash(binary).to_le_bytes() == *checksum).then(|| binary.to_vec())
}

/// Writes a binary to the cache folder. A failure can be ignored, since it only costs time later.
fn write(key: u128, binary: &[u8]) -> Option<()> {
    static PRUNED: Once = Once::new();
    let folder = folder()?;
    fs::create_dir_all(&folder).ok()?;
    PRUNED.call_once(|| _ = prune(&folder, MAX_ON_DISK));
    let mut file = tempfile::NamedTempFile::new_in(&folder).ok()?;
    file.write_all(&[binary, &hash(binary).to_le_bytes()].concat()).ok()?;
    file.persist(folder.join(format!("{key:032x}.{SUFFIX}"))).ok().map(drop)
}

/// Keeps the newest binaries that fit in `bytes_left`, and deletes the rest.
fn prune(folder: &std::path::Path, mut bytes_left: u64) -> Option<()> {
    let paths = fs::read_dir(folder).ok()?.filter_map(|entry| Some(entry.ok()?.path()));
    let binaries = paths.filter(|path| path.extension().is_some_and(|suffix| suffix == SUFFIX));
    let dated = binaries.filter_map(|path| {
        path.metadata().ok().map(|metadata| (metadata.modified().ok(), metadata.len(), path))
    });
    let mut files: Vec<_> = dated.collect();
    files.sort();
    for (_, bytes, path) in files.into_iter().rev() {
        bytes_left = bytes_left.saturating_sub(bytes);
        if bytes_left == 0 {
            let _ = fs::remove_file(path);
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn pruning_takes_the_oldest_binaries_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let names = ["notes.txt", "a.kernels", "b.kernels", "c.kernels"];
        for (age, name) in (1..).zip(names) {
            let mut file = fs::File::create(folder.path().join(name)).unwrap();
            file.write_all(&[0; 100]).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(age)).unwrap();
        }
        prune(folder.path(), 250);
        assert_eq!(names.map(|name| folder.path().join(name).exists()), [true, false, true, true]);
    }
}
