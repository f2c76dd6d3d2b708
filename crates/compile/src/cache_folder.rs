//! The folder that keeps compiled code from one process to the next.
//!
//! Its entries are run, so each is checked on every read: it must be whole, stored under this very
//! key, and writable by this user alone. No failure here is an error, since it only costs time.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use tunesmith_runtime::os;
use twox_hash::XxHash3_128;

/// The least recently used entries are deleted once they take more than this many bytes.
const MAX_BYTES: u64 = 512 << 20;
/// Each entry counts for at least this much. That limits their number, and so the time to prune.
const MIN_ENTRY_BYTES: u64 = 64 << 10;
/// A process prunes on its first write, and again each time that it has written this much.
const PRUNE_PERIOD: u64 = MAX_BYTES / 16;
/// Reading an entry renews its date if that is older than this. Most reads then write nothing.
const RENEW_AFTER: Duration = Duration::from_secs(3600);

const SUFFIX: &str = ".kernels";

/// `None` if the user has no cache folder.
pub struct CacheFolder(Option<PathBuf>);

impl CacheFolder {
    pub fn from_env() -> Self {
        let named = std::env::var_os("TUNESMITH_CACHE").filter(|path| !path.is_empty());
        Self(named.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("tunesmith"))))
    }

    #[cfg(test)]
    pub fn at(folder: &Path) -> Self {
        Self(Some(folder.into()))
    }

    /// The key of what is made from these inputs. Users who share a folder have different keys, so
    /// that none is in another's way.
    pub fn key(inputs: &[u8]) -> u128 {
        XxHash3_128::oneshot_with_seed(os::user_id().into(), inputs)
    }

    fn path(&self, key: u128) -> Option<PathBuf> {
        Some(self.0.as_ref()?.join(format!("{key:032x}{SUFFIX}")))
    }

    pub fn read(&self, key: u128) -> Option<Vec<u8>> {
        let (mut file, mut bytes) = (os::open_own_file(&self.path(key)?)?, Vec::new());
        (&mut file).take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
        let (contents, stored) = bytes.split_last_chunk()?;
        (*stored == checksum(key, contents)).then_some(())?;
        renew(&file);
        Some(contents.to_vec())
    }

    pub fn write(&self, key: u128, contents: &[u8]) {
        let write = || {
            let (folder, bytes) = (self.0.as_ref()?, [contents, &checksum(key, contents)].concat());
            os::may_write_file_of(bytes.len() as u64).then_some(())?;
            fs::create_dir_all(folder).ok()?;
            if is_time_to_prune(bytes.len() as u64) {
                prune(folder, MAX_BYTES - PRUNE_PERIOD);
            }
            // The file is private from the start, and gets its name only once it is whole. The
            // suffix lets pruning remove what a killed process leaves.
            let mut draft = tempfile::Builder::new().suffix(SUFFIX).tempfile_in(folder).ok()?;
            draft.write_all(&bytes).ok()?;
            draft.persist(self.path(key)?).ok()
        };
        write();
    }
}

/// Counts an entry that this process is about to write.
fn is_time_to_prune(bytes: u64) -> bool {
    static WRITTEN: AtomicU64 = AtomicU64::new(0);
    // A forked child inherits the count, but is a new process, and may not live to reach a period.
    static WRITER: AtomicU32 = AtomicU32::new(0);
    let (bytes, process) = (bytes.max(MIN_ENTRY_BYTES), std::process::id());
    let is_first = WRITER.swap(process, Ordering::Relaxed) != process;
    WRITTEN.fetch_add(bytes, Ordering::Relaxed) % PRUNE_PERIOD + bytes >= PRUNE_PERIOD || is_first
}

/// Covers the key too, so that an entry under another's name is refused.
fn checksum(key: u128, contents: &[u8]) -> [u8; 16] {
    (XxHash3_128::oneshot(contents) ^ key).to_le_bytes()
}

fn renew(file: &File) -> Option<()> {
    let age = file.metadata().ok()?.modified().ok()?.elapsed().ok()?;
    (age > RENEW_AFTER).then(|| file.set_modified(SystemTime::now()))?.ok()
}

/// Keeps the most recently used entries that fit in `capacity` bytes, and deletes the rest.
fn prune(folder: &Path, capacity: u64) -> Option<()> {
    let entries = fs::read_dir(folder).ok()?.filter_map(|entry| {
        let entry = entry.ok()?;
        entry.file_name().as_encoded_bytes().ends_with(SUFFIX.as_bytes()).then_some(())?;
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok(), metadata.len().max(MIN_ENTRY_BYTES), entry.path()))
    });
    let (mut entries, mut total) = (Vec::from_iter(entries), 0u64);
    entries.sort();
    for (_, bytes, path) in entries.into_iter().rev() {
        total = total.saturating_add(bytes);
        if total > capacity {
            let _ = fs::remove_file(path);
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache_with(keys: &[u128]) -> (tempfile::TempDir, CacheFolder) {
        let folder = tempfile::tempdir().unwrap();
        let cache = CacheFolder::at(folder.path());
        keys.iter().for_each(|&key| cache.write(key, b"some code"));
        (folder, cache)
    }

    #[test]
    fn a_damaged_or_misplaced_entry_is_not_read_and_can_be_replaced() {
        let (_folder, cache) = cache_with(&[1, 2]);
        let [path, other] = [1, 2].map(|key| cache.path(key).unwrap());
        let whole = fs::read(&path).unwrap();
        let flipped = [b"same code", &whole[9..]].concat();
        for damaged in [&[][..], &whole[..12], &flipped, &fs::read(other).unwrap()] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(cache.read(1), None);
            cache.write(1, b"some code");
            assert_eq!(cache.read(1).unwrap(), b"some code");
        }
    }

    #[test]
    #[cfg(unix)]
    fn an_entry_that_others_could_have_written_is_not_read() {
        use std::os::unix::fs::{PermissionsExt, symlink};

        let (folder, cache) = cache_with(&[1, 2, 3]);
        let [writable, linked, pipe] = [1, 2, 3].map(|key| cache.path(key).unwrap());
        fs::set_permissions(writable, fs::Permissions::from_mode(0o620)).unwrap();
        let elsewhere = folder.path().join("elsewhere");
        fs::rename(&linked, &elsewhere).and_then(|()| symlink(&elsewhere, &linked)).unwrap();
        fs::remove_file(&pipe).unwrap();
        assert!(std::process::Command::new("mkfifo").arg(pipe).status().unwrap().success());
        assert_eq!([1, 2, 3].map(|key| cache.read(key)), [None, None, None]);
    }

    #[test]
    fn pruning_takes_the_least_recently_used_entries_and_nothing_else() {
        let (folder, cache) = cache_with(&[1, 2, 3]);
        let notes = folder.path().join("notes.txt");
        fs::write(&notes, "mine").unwrap();
        let paths =
            [notes.clone(), cache.path(1).unwrap(), cache.path(2).unwrap(), cache.path(3).unwrap()];
        for (age, path) in (1..).zip(&paths) {
            let date = SystemTime::UNIX_EPOCH + Duration::from_secs(age);
            File::open(path).unwrap().set_modified(date).unwrap();
        }
        cache.read(1).unwrap();
        prune(folder.path(), 2 * MIN_ENTRY_BYTES);
        assert_eq!(paths.map(|path| path.exists()), [true, true, false, true]);
    }
}
