//! Hashes the source of every crate that decides what code a task gets, for the keys of the cache.
//! The version alone would not do, since many builds from a checkout share one.

use std::hash::{DefaultHasher, Hasher};
use std::path::Path;
use std::{fs, io};

const FOLDERS: [&str; 6] =
    ["../codegen/src", "../cost/shipped", "../cost/src", "../ir/src", "../schedule/src", "src"];

fn hash_files(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if !path.is_dir() {
        hasher.write(&fs::read(path)?);
        return Ok(());
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    // An editor's lock file may be a link to nothing.
    entries.iter().filter(|entry| entry.exists()).try_for_each(|entry| hash_files(entry, hasher))
}

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    // A published crate has no siblings, but there the version does identify the source.
    for folder in FOLDERS.map(Path::new).into_iter().filter(|folder| folder.exists()) {
        println!("cargo::rerun-if-changed={}", folder.display());
        hash_files(folder, &mut hasher)?;
    }
    println!("cargo::rustc-env=SOURCE_HASH={:016x}", hasher.finish());
    Ok(())
}
