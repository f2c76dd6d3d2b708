//! Every call that is particular to an operating system. Only Linux is tested; elsewhere the
//! hints do nothing.

mod memory_limit;

use std::path::Path;
use std::process::Command;
use std::{fs, io, thread};

use memmap2::MmapMut;

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Makes the system kill this process when its parent is gone, even if it is stuck in a kernel.
///
/// Linux takes the parent to be the *thread* that spawned this process, so that thread must
/// outlive the child's work. A parent that died before this call goes unnoticed; the child learns
/// of that from its closed pipe.
pub fn die_with_parent() {
    #[cfg(target_os = "linux")]
    // SAFETY: this request takes a signal's number and touches no memory.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
    }
}

/// Keeps a crash of this process from writing a core file, which is slow and large.
pub fn forbid_core_dumps() {
    #[cfg(unix)]
    // SAFETY: the limit is valid for the length of the call.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
    }
}

/// Gives back to the system the pages that the allocator holds free, as it does after compiling.
pub fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call touches only the allocator's own state, under its locks.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Asks for the use of AMX's tiles by all of this process's threads, and says whether it is granted.
#[cfg(target_arch = "x86_64")]
pub fn request_tiles() -> bool {
    #[cfg(target_os = "linux")]
    {
        const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
        const XFEATURE_XTILEDATA: libc::c_long = 18;
        // SAFETY: this request takes a feature's number and touches no memory.
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
    }
    #[cfg(not(target_os = "linux"))]
    false
}

/// The user that this process acts as.
pub fn user_id() -> u32 {
    #[cfg(unix)]
    // SAFETY: the call takes nothing and cannot fail.
    unsafe {
        libc::geteuid()
    }
    #[cfg(not(unix))]
    0
}

/// Whether a file of this size is within the process's limit. Writing past it kills the process.
#[cfg_attr(not(unix), allow(unused_variables))]
pub fn may_write_file_of(bytes: u64) -> bool {
    #[cfg(unix)]
    {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the call writes only to `limit`, which is valid for the length of the call.
        unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &raw mut limit) };
        bytes <= limit.rlim_cur
    }
    #[cfg(not(unix))]
    true
}

/// Opens a regular file for reading, if this user owns it and no other may write to it.
pub fn open_own_file(path: &Path) -> Option<fs::File> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
        // A link could lead to any file of this user's, and opening a pipe would wait for a writer.
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = fs::File::options().read(true).custom_flags(flags).open(path).ok()?;
        // The open file is checked, and not its path, which someone could swap in the meantime.
        let metadata = file.metadata().ok()?;
        let is_own = metadata.uid() == user_id() && metadata.mode() & 0o022 == 0;
        (metadata.is_file() && is_own).then_some(file)
    }
    #[cfg(not(unix))]
    fs::File::open(path).ok()
}

/// Keeps the terminal's Ctrl-C from reaching the process that `command` spawns, so that its parent
/// decides when it ends.
pub fn shield_from_ctrl_c(command: &mut Command) -> &mut Command {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    command
}

/// How many threads can run at once, given this process's CPU mask and cgroup quota.
pub(crate) fn available_threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Pins this thread to the `number`-th of the CPUs that it may use, wrapping round if there are
/// fewer.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(crate) fn pin_to_cpu(number: usize) {
    #[cfg(target_os = "linux")]
    // SAFETY: all zeros is an empty set, each call is given the set's true size, and every CPU
    // that is tested or added is below `CPU_SETSIZE`.
    unsafe {
        let (mut set, size) = (std::mem::zeroed::<libc::cpu_set_t>(), size_of::<libc::cpu_set_t>());
        libc::sched_getaffinity(0, size, &raw mut set);
        let all = 0..libc::CPU_SETSIZE as usize;
        let chosen = all.filter(|&cpu| libc::CPU_ISSET(cpu, &set)).cycle().nth(number);
        if let Some(cpu) = chosen {
            libc::CPU_ZERO(&mut set);
            libc::CPU_SET(cpu, &mut set);
            libc::sched_setaffinity(0, size, &raw const set);
        }
    }
}

/// The size in bytes of the first processor's data cache at `level`, if the system reports it.
pub(crate) fn cache_bytes(level: u8) -> Option<i64> {
    let read = |index: u8, name: &str| {
        let path = format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}");
        fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
    };
    (0..8).find_map(|index| {
        if read(index, "level")?.parse() != Ok(level) || read(index, "type")? == "Instruction" {
            return None;
        }
        read(index, "size")?.strip_suffix('K')?.parse::<i64>().ok()?.checked_mul(1024)
    })
}

/// The bytes of memory and swap that the machine has, or the cgroup's limit if that is lower.
pub fn memory_bytes() -> Option<u64> {
    memory_limit::read_under(Path::new("/"))
}

/// The last core's ID register. On a chip with two kinds of core, the last is one of the faster.
#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn arm_core_id() -> Option<u64> {
    let read = |cpu: usize| {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/regs/identification/midr_el1");
        u64::from_str_radix(fs::read_to_string(path).ok()?.trim().trim_start_matches("0x"), 16).ok()
    };
    (0..).map_while(read).last()
}

/// Invalidates the instruction caches for `code`, which has just been written. x86 needs no flush.
#[cfg_attr(not(target_arch = "aarch64"), allow(unused_variables))]
pub(crate) fn flush_instructions(code: &[u8]) {
    #[cfg(target_arch = "aarch64")]
    {
        unsafe extern "C" {
            fn __clear_cache(start: *const u8, end: *const u8);
        }
        // SAFETY: the compiler's run-time library provides it, and the range is mapped.
        unsafe { __clear_cache(code.as_ptr_range().start, code.as_ptr_range().end) }
    }
}

/// Asks for huge pages behind `bytes` of `map` from `offset`. The system is free to refuse.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(crate) fn advise_huge_pages(map: &MmapMut, offset: usize, bytes: usize) {
    #[cfg(target_os = "linux")]
    let _ = map.advise_range(memmap2::Advice::HugePage, offset, bytes);
}

/// Asks for huge pages behind a large buffer from the allocator, which has yet to be written.
/// Faulting in small ones can take longer than computing what goes in them.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn prefer_huge_pages(buffer: &mut [u8]) {
    #[cfg(target_os = "linux")]
    {
        let skipped = buffer.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        let pages = buffer.get_mut(skipped..).unwrap_or_default();
        let bytes = pages.len() - pages.len() % HUGE_PAGE;
        if bytes > 0 {
            // SAFETY: these pages are within the buffer, and the advice changes none of their bytes.
            unsafe { libc::madvise(pages.as_mut_ptr().cast(), bytes, libc::MADV_HUGEPAGE) };
        }
    }
}

/// Makes any access to `pages` fault.
///
/// # Safety
/// `pages` must be whole pages of a mapping that the caller owns and no longer refers to.
#[cfg_attr(not(unix), allow(unused_variables))]
pub(crate) unsafe fn forbid_access(pages: *mut [u8]) -> io::Result<()> {
    #[cfg(unix)]
    // SAFETY: the caller has given these pages up.
    match unsafe { libc::mprotect(pages.cast(), pages.len(), libc::PROT_NONE) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
    #[cfg(not(unix))]
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::thread;

    use super::available_threads;

    #[test]
    fn pinning_confines_only_the_thread_that_asks() {
        let before = available_threads();
        let pinned = thread::spawn(|| {
            super::pin_to_cpu(5);
            available_threads()
        });
        assert_eq!((pinned.join().unwrap(), available_threads()), (1, before));
    }
}
