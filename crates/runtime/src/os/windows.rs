//! The calls of Windows 10 and later, on x86-64.

use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::{env, fs, io, ptr};

use windows_sys::Win32::Storage::FileSystem::{FILE_GENERIC_READ, FILE_WRITE_ATTRIBUTES};
use windows_sys::Win32::System::Diagnostics::Debug::{
    FlushInstructionCache, SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX, SetErrorMode,
};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
    SetInformationJobObject,
};
use windows_sys::Win32::System::Memory::{PAGE_NOACCESS, VirtualProtect};
use windows_sys::Win32::System::SystemInformation::{
    CacheInstruction, GetLogicalProcessorInformation, GlobalMemoryStatusEx, MEMORYSTATUSEX,
    RelationCache, SYSTEM_LOGICAL_PROCESSOR_INFORMATION,
};
use windows_sys::Win32::System::Threading::{
    CREATE_NEW_PROCESS_GROUP, GetCurrentProcess, GetCurrentThread, GetProcessAffinityMask,
    SetThreadAffinityMask,
};

use super::{ExecutableMemory, map_and_protect};

/// The handle of a job whose processes are killed when the handle closes, as this process ends.
static WORKERS: LazyLock<usize> = LazyLock::new(|| {
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
    let (kind, bytes) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
    // SAFETY: the limits are of the kind and the size that are given. A null job fails each call.
    unsafe {
        let job = CreateJobObjectW(ptr::null(), ptr::null());
        SetInformationJobObject(job, kind, (&raw const limits).cast(), bytes);
        job.addr()
    }
});

/// Starts a worker that ends with this process. The terminal's Ctrl-C does not reach it.
pub fn spawn_worker(command: &mut Command) -> io::Result<Child> {
    let child = command.creation_flags(CREATE_NEW_PROCESS_GROUP).spawn()?;
    // SAFETY: both handles stay open for the length of the call.
    unsafe {
        AssignProcessToJobObject(ptr::without_provenance_mut(*WORKERS), child.as_raw_handle())
    };
    Ok(child)
}

/// The parent has seen to that, in [`spawn_worker`].
pub fn die_with_parent() {}

/// Keeps a crash of this process from opening a dialog and writing a report.
pub fn forbid_core_dumps() {
    // SAFETY: the call takes only flags.
    unsafe { SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX) };
}

/// Users need no telling apart, since each reads only the files in their own profile.
pub fn user_id() -> u32 {
    0
}

/// Windows has no limit on a process's files.
pub fn may_write_file_of(_bytes: u64) -> bool {
    true
}

/// Opens a file for reading and for setting its date, if it is in this user's profile. Elsewhere,
/// files are by default writable by every user.
pub fn open_own_file(path: &Path) -> Option<fs::File> {
    let path = fs::canonicalize(path).ok()?;
    let homes = ["USERPROFILE", "LOCALAPPDATA"].into_iter().filter_map(env::var_os);
    homes.filter_map(|home| fs::canonicalize(home).ok()).find(|home| path.starts_with(home))?;
    fs::File::options().access_mode(FILE_GENERIC_READ | FILE_WRITE_ATTRIBUTES).open(path).ok()
}

/// Pins this thread to the `number`-th of the CPUs that the process may use in its group, wrapping
/// round if there are fewer.
pub(crate) fn pin_to_cpu(number: usize) {
    let (mut allowed, mut all) = (0, 0);
    // SAFETY: the first call writes two masks, and the second takes one.
    unsafe {
        GetProcessAffinityMask(GetCurrentProcess(), &raw mut allowed, &raw mut all);
        let masks = (0..usize::BITS).map(|cpu| 1 << cpu).filter(|mask| allowed & mask != 0);
        if let Some(mask) = masks.cycle().nth(number) {
            SetThreadAffinityMask(GetCurrentThread(), mask);
        }
    }
}

/// The size in bytes of the first processor's data cache at `level`, if the system reports it.
pub(crate) fn cache_bytes(level: u8) -> Option<i64> {
    let mut bytes = 0;
    // SAFETY: the first call says how much room the second needs. An entry about a cache has that
    // member of its union.
    unsafe {
        GetLogicalProcessorInformation(ptr::null_mut(), &raw mut bytes);
        let blank = SYSTEM_LOGICAL_PROCESSOR_INFORMATION::default();
        let mut entries = vec![blank; (bytes as usize).div_ceil(size_of_val(&blank))];
        (GetLogicalProcessorInformation(entries.as_mut_ptr(), &raw mut bytes) != 0).then_some(())?;
        entries.retain(|entry| entry.Relationship == RelationCache && entry.ProcessorMask & 1 == 1);
        let mut caches = entries.iter().map(|entry| entry.Anonymous.Cache);
        Some(caches.find(|it| it.Level == level && it.Type != CacheInstruction)?.Size.into())
    }
}

/// The bytes of memory and page file that this process may commit.
pub fn memory_bytes() -> Option<u64> {
    let bytes = size_of::<MEMORYSTATUSEX>() as u32;
    let mut status = MEMORYSTATUSEX { dwLength: bytes, ..Default::default() };
    // SAFETY: the structure states its own size.
    (unsafe { GlobalMemoryStatusEx(&raw mut status) } != 0).then_some(status.ullTotalPageFile)
}

pub(crate) fn executable_copy(code: &[u8]) -> io::Result<ExecutableMemory> {
    let map = map_and_protect(code)?;
    // SAFETY: the range is mapped.
    unsafe { FlushInstructionCache(GetCurrentProcess(), map.as_ptr().cast(), map.len()) };
    Ok(Box::new(map))
}

/// Makes any access to `pages` fault.
///
/// # Safety
/// `pages` must be whole pages of a mapping that the caller owns and no longer refers to.
pub(crate) unsafe fn forbid_access(pages: *mut [u8]) -> io::Result<()> {
    let mut before = 0;
    // SAFETY: the caller has given these pages up.
    match unsafe { VirtualProtect(pages.cast(), pages.len(), PAGE_NOACCESS, &raw mut before) } {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
