//! What Linux and macOS have in common.

use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::{fs, io};

/// Starts a worker. The terminal's Ctrl-C does not reach it, so its parent decides when it ends.
pub fn spawn_worker(command: &mut Command) -> io::Result<Child> {
    command.process_group(0).spawn()
}

/// Keeps a crash of this process from writing a core file, which is slow and large.
pub fn forbid_core_dumps() {
    // SAFETY: the limit is valid for the length of the call.
    unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
}

/// The user that this process acts as.
pub fn user_id() -> u32 {
    // SAFETY: the call takes nothing and cannot fail.
    unsafe { libc::geteuid() }
}

/// Whether a file of this size is within the process's limit. Writing past it kills the process.
pub fn may_write_file_of(bytes: u64) -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call writes only to `limit`, which is valid for the length of the call.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &raw mut limit) };
    bytes <= limit.rlim_cur
}

/// Opens a regular file for reading, if this user owns it and no other may write to it.
pub fn open_own_file(path: &Path) -> Option<fs::File> {
    // A link could lead to any file of this user's, and opening a pipe would wait for a writer.
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = fs::File::options().read(true).custom_flags(flags).open(path).ok()?;
    // The open file is checked, and not its path, which someone could swap in the meantime.
    let metadata = file.metadata().ok()?;
    let is_own = metadata.uid() == user_id() && metadata.mode() & 0o022 == 0;
    (metadata.is_file() && is_own).then_some(file)
}

/// Makes any access to `pages` fault.
///
/// # Safety
/// `pages` must be whole pages of a mapping that the caller owns and no longer refers to.
pub(crate) unsafe fn forbid_access(pages: *mut [u8]) -> io::Result<()> {
    // SAFETY: the caller has given these pages up.
    match unsafe { libc::mprotect(pages.cast(), pages.len(), libc::PROT_NONE) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
