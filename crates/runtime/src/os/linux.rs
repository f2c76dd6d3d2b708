//! Linux's calls.

use std::path::Path;
use std::{fs, io};

use super::{ExecutableMemory, cgroups, map_and_protect};

/// Makes the system kill this process when its parent is gone, even if it is stuck in a kernel.
///
/// Linux takes the parent to be the *thread* that spawned this process, so that thread must
/// outlive the child's work. A parent that died before this call goes unnoticed; the child learns
/// of that from its closed pipe.
pub fn die_with_parent() {
    // SAFETY: this request takes a signal's number and touches no memory.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) };
}

/// Pins this thread to the `number`-th of the CPUs that it may use, wrapping round if there are
/// fewer.
pub(crate) fn pin_to_cpu(number: usize) {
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
    cgroups::read_under(Path::new("/"))
}

/// The implementer and part number from the last core's ID register: `ARM-65-3331` for a Cortex-A53.
/// On a chip with two kinds of core, the last is one of the faster.
#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn arm_model() -> Option<String> {
    let read = |cpu: usize| {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/regs/identification/midr_el1");
        u64::from_str_radix(fs::read_to_string(path).ok()?.trim().trim_start_matches("0x"), 16).ok()
    };
    let id = (0..).map_while(read).last()?;
    Some(format!("ARM-{}-{}", id >> 24 & 0xff, id >> 4 & 0xfff))
}

pub(crate) fn executable_copy(code: &[u8]) -> io::Result<ExecutableMemory> {
    let map = map_and_protect(code)?;
    // x86 keeps its instruction caches coherent by itself.
    #[cfg(target_arch = "aarch64")]
    {
        unsafe extern "C" {
            fn __clear_cache(start: *const u8, end: *const u8);
        }
        // SAFETY: the compiler's run-time library provides it, and the range is mapped.
        unsafe { __clear_cache(map.as_ptr_range().start, map.as_ptr_range().end) }
    }
    Ok(Box::new(map))
}

#[cfg(test)]
mod tests {
    use std::thread;

    use crate::os::available_threads;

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
