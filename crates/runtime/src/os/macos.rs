//! The calls of macOS 11 and later.

use std::ffi::{CStr, c_void};
use std::os::unix::process::parent_id;
use std::time::Duration;
use std::{io, ptr, slice, thread};

use super::{ExecutableMemory, map_and_protect};

unsafe extern "C" {
    fn sys_icache_invalidate(start: *const c_void, length: usize);
}

/// Ends this process soon after its parent is gone, even if it is stuck in a kernel.
pub fn die_with_parent() {
    let parent = parent_id();
    let _ = thread::Builder::new().spawn(move || {
        while parent_id() == parent {
            thread::sleep(Duration::from_secs(1));
        }
        // SAFETY: the call ends the process, and runs none of its code.
        unsafe { libc::_exit(1) }
    });
}

/// macOS lets no thread choose its CPU.
pub(crate) fn pin_to_cpu(_number: usize) {}

/// A positive number of 32 or 64 bits from `sysctl`. The machine is little-endian.
fn setting(name: &CStr) -> Option<i64> {
    let (mut value, mut length) = (0i64, size_of::<i64>());
    let (result, nothing) = ((&raw mut value).cast(), ptr::null_mut());
    // SAFETY: the call writes at most `length` bytes.
    let status = unsafe { libc::sysctlbyname(name.as_ptr(), result, &raw mut length, nothing, 0) };
    (status == 0 && value > 0).then_some(value)
}

/// The size in bytes of the data cache at `level`, for the faster kind of core. Apple's own cores
/// share their second level, so each gets its part of it.
pub(crate) fn cache_bytes(level: u8) -> Option<i64> {
    let shared = || setting(c"hw.perflevel0.l2cachesize").filter(|_| cfg!(target_arch = "aarch64"));
    match level {
        1 => setting(c"hw.perflevel0.l1dcachesize").or_else(|| setting(c"hw.l1dcachesize")),
        2 => (shared().zip(setting(c"hw.perflevel0.cpusperl2")).map(|(all, cores)| all / cores))
            .or_else(|| setting(c"hw.l2cachesize")),
        _ => setting(c"hw.l3cachesize").or_else(shared),
    }
}

/// The bytes of memory, and as many again for swap, which grows on demand.
pub fn memory_bytes() -> Option<u64> {
    Some(2 * setting(c"hw.memsize")? as u64)
}

#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn arm_model() -> Option<String> {
    Some(format!("Apple-{:x}", setting(c"hw.cpufamily")?))
}

/// Pages from `MAP_JIT`, which are the only new code that a program with the hardened runtime may
/// run. Each thread can either write to them or run them.
struct JitPages {
    start: usize,
    length: usize,
}

impl JitPages {
    fn copy_of(code: &[u8]) -> Option<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_JIT;
        let (running, length) = (libc::PROT_READ | libc::PROT_EXEC, code.len());
        // SAFETY: the mapping is new and has room for the code, and this thread runs no generated
        // code while it may write.
        unsafe {
            let start =
                libc::mmap(ptr::null_mut(), length, running | libc::PROT_WRITE, flags, -1, 0);
            (start != libc::MAP_FAILED).then_some(())?;
            let switches = libc::pthread_jit_write_protect_supported_np() != 0;
            if switches {
                libc::pthread_jit_write_protect_np(0);
            }
            ptr::copy_nonoverlapping(code.as_ptr(), start.cast(), length);
            match switches {
                true => libc::pthread_jit_write_protect_np(1),
                false => _ = libc::mprotect(start, length, running),
            }
            Some(Self { start: start.expose_provenance(), length })
        }
    }
}

impl AsRef<[u8]> for JitPages {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the pages stay mapped and unchanged until `self` is dropped.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(self.start), self.length) }
    }
}

impl Drop for JitPages {
    fn drop(&mut self) {
        // SAFETY: this is the mapping's only owner.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.start), self.length) };
    }
}

pub(crate) fn executable_copy(code: &[u8]) -> io::Result<ExecutableMemory> {
    // A program may be entitled to unsigned code and yet not to `MAP_JIT`.
    let memory: ExecutableMemory = match JitPages::copy_of(code) {
        Some(pages) => Box::new(pages),
        None => Box::new(map_and_protect(code)?),
    };
    // SAFETY: the range is mapped.
    unsafe { sys_icache_invalidate((*memory).as_ref().as_ptr().cast(), code.len()) };
    Ok(memory)
}
