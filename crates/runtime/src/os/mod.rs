//! Every call that is particular to an operating system.
//!
//! `linux`, `macos` and `windows` each define the same items, and `unix` has what the first two
//! share. The hints in this file are those that only Linux takes.

#[cfg(target_os = "linux")]
mod cgroups;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;
#[cfg(unix)]
mod unix;

pub use self::system::*;
#[cfg(unix)]
pub use self::unix::*;

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// How many threads can run at once, given this process's CPU mask and cgroup quota.
pub(crate) fn available_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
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

/// Asks for huge pages behind a large buffer that has yet to be written. Faulting in small ones can
/// take longer than computing what goes in them. The system is free to refuse.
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

/// Copies machine code to new pages, which are then made executable instead of writable.
fn map_and_protect(code: &[u8]) -> std::io::Result<memmap2::Mmap> {
    let mut map = memmap2::MmapMut::map_anon(code.len())?;
    map.copy_from_slice(code);
    map.make_exec()
}

/// Machine code that can be called. It starts on a page boundary.
pub(crate) type ExecutableMemory = Box<dyn AsRef<[u8]> + Send + Sync>;
