//! Compiles CUDA source with NVRTC, NVIDIA's run-time compiler, which needs no GPU.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, ptr};

use libloading::Library;

use super::Result;

const VARIABLE: &str = "TUNESMITH_NVRTC";
const MISSING: &str = "NVIDIA's compiler library, libnvrtc, was not found. Install the CUDA toolkit \
    (12 or later) or the Python package nvidia-cuda-nvrtc, and give the library's path in TUNESMITH_NVRTC";
const OLDEST: i32 = 12;
#[cfg(not(windows))]
const FILES: [&str; 3] = ["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"];
#[cfg(windows)]
const FILES: [&str; 2] = ["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"];

type Program = *mut c_void;

pub struct NvrtcOutput {
    pub cubin: Vec<u8>,
    pub ptx: String,
    /// The compiler's messages, which include each kernel's registers and spills.
    pub log: String,
}

/// What a copy of NVRTC can do.
#[derive(Debug, PartialEq)]
struct Abilities {
    version: (i32, i32),
    capabilities: Vec<c_int>,
}

/// One copy of the library, which stays loaded.
pub struct Nvrtc {
    library: Library,
    abilities: Abilities,
}

/// Calls one of the library's functions, whose parameters have the given types.
macro_rules! call {
    ($library:expr, $name:expr, $($argument:expr => $kind:ty),*) => {
        match $library.get::<unsafe extern "C" fn($($kind),*) -> c_int>($name) {
            Ok(function) => match function($($argument),*) {
                0 => Ok(()),
                status => Err(format!("{} failed with status {status}", $name)),
            },
            Err(error) => Err(error.to_string()),
        }
    };
}

/// The copy that the user has named, or else those on the loader's path and in the usual toolkits.
static FOUND: LazyLock<Result<Vec<Nvrtc>>> = LazyLock::new(|| {
    if let Some(path) = env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
        let cannot =
            |why| format!("{VARIABLE} names {}, which cannot be used: {why}", path.display());
        return Ok(vec![Nvrtc::load(Path::new(&path)).map_err(cannot)?]);
    }
    let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let folders = named.chain(["/usr/local/cuda".into()]).map(|home| home.join("lib64"));
    let paths =
        [PathBuf::new()].into_iter().chain(folders).flat_map(|it| FILES.map(|file| it.join(file)));
    Ok(paths.filter_map(|path| Nvrtc::load(&path).ok()).collect())
});

/// The position of the newest copy that knows the device, and whose output the driver can load. A
/// driver loads what any compiler of its own major version, or an older one, has made.
fn choose(all: &[&Abilities], capability: Option<u32>, driver: Option<i32>) -> Result<usize> {
    let objection = |Abilities { version: (major, minor), capabilities }: &Abilities| {
        let why = match (capability, driver) {
            _ if *major < OLDEST => format!("is too old; install that of CUDA {OLDEST} or later"),
            (Some(own), _) if !capabilities.contains(&(own as c_int)) => {
                format!("cannot compile for sm_{own}; install a version that can")
            }
            (_, Some(driver)) if *major > driver => {
                format!(
                    "is newer than the driver; update it, or install the NVRTC of CUDA {driver}"
                )
            }
            _ => return None,
        };
        Some(format!("NVRTC {major}.{minor} {why}"))
    };
    let best = (0..all.len()).max_by_key(|&at| (objection(all[at]).is_none(), all[at].version));
    best.ok_or(MISSING.into()).and_then(|at| objection(all[at]).map_or(Ok(at), Err))
}

/// The major and minor version of the newest copy.
pub fn version() -> Result<(i32, i32)> {
    Nvrtc::find(None, None).map(Nvrtc::version)
}

/// Compiles for a compute capability, such as 90 for `sm_90`, with no device in mind.
pub fn compile(source: &str, capability: u32) -> Result<NvrtcOutput> {
    Nvrtc::find(Some(capability), None)?.compile(source, capability)
}

impl Nvrtc {
    /// The copy to use for a compute capability, and for a driver with this major version of CUDA.
    pub fn find(capability: Option<u32>, driver: Option<i32>) -> Result<&'static Self> {
        let all = FOUND.as_ref().map_err(String::clone)?;
        Ok(&all[choose(&Vec::from_iter(all.iter().map(|it| &it.abilities)), capability, driver)?])
    }

    fn load(path: &Path) -> Result<Self> {
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: these libraries are NVIDIA's, whose initializers are sound to run. The types are
        // those of `nvrtc.h`, and the list is as long as the library has asked for.
        unsafe {
            let library =
                Library::new(path.as_os_str()).map_err(|error| match std::error::Error::source(
                    &error,
                ) {
                    Some(cause) => cause.to_string(),
                    None => error.to_string(),
                })?;
            call!(library, "nvrtcVersion", &raw mut major => *mut c_int, &raw mut minor => *mut c_int)?;
            call!(library, "nvrtcGetNumSupportedArchs", &raw mut count => *mut c_int)?;
            let mut capabilities = vec![0; count.max(0) as usize];
            call!(library, "nvrtcGetSupportedArchs", capabilities.as_mut_ptr() => *mut c_int)?;
            // NVRTC opens this by its bare name, which finds it in pip's folder only if it is loaded.
            let builtins = path.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}"));
            std::mem::forget(Library::new(builtins.as_os_str()));
            Ok(Self { library, abilities: Abilities { version: (major, minor), capabilities } })
        }
    }

    pub fn version(&self) -> (i32, i32) {
        self.abilities.version
    }

    pub fn compile(&self, source: &str, capability: u32) -> Result<NvrtcOutput> {
        let architecture = format!("--gpu-architecture=sm_{capability}");
        let mut options = vec![architecture.as_str(), "--ptxas-options=-v"];
        // This option omits the declarations of textures and the like, which are slow to parse.
        options.extend((self.version() >= (12, 4)).then_some("--minimal"));
        let text = |text: &str| CString::new(text).map_err(|error| error.to_string());
        let (source, options) =
            (text(source)?, options.into_iter().map(text).collect::<Result<Vec<_>>>()?);
        let options = Vec::from_iter(options.iter().map(|option| option.as_ptr()));
        let (mut program, none): (Program, *const c_void) = (ptr::null_mut(), ptr::null());
        // SAFETY: the types are those of `nvrtc.h`, the strings end in NUL, and the counts are those
        // of the lists. The program is destroyed after its last use.
        unsafe {
            call!(
                self.library, "nvrtcCreateProgram", &raw mut program => *mut Program,
                source.as_ptr() => *const c_char, c"kernels.cu".as_ptr() => *const c_char,
                0 => c_int, none => *const c_void, none => *const c_void
            )?;
            let compiled = call!(
                self.library, "nvrtcCompileProgram", program => Program,
                options.len() as c_int => c_int, options.as_ptr() => *const *const c_char
            );
            let output = self.text(program, "ProgramLog").and_then(|log| {
                compiled.map_err(|why| format!("{why} for sm_{capability}: {}", log.trim_end()))?;
                let (cubin, ptx) = (self.output(program, "CUBIN")?, self.text(program, "PTX")?);
                Ok(NvrtcOutput { cubin, ptx, log })
            });
            call!(self.library, "nvrtcDestroyProgram", &raw mut program => *mut Program)?;
            output
        }
    }

    /// # Safety
    /// The program must be alive.
    unsafe fn output(&self, program: Program, kind: &str) -> Result<Vec<u8>> {
        let (mut length, get, size) = (0, format!("nvrtcGet{kind}"), format!("nvrtcGet{kind}Size"));
        // SAFETY: the second function writes as many bytes as the first has told.
        unsafe {
            call!(self.library, size.as_str(), program => Program, &raw mut length => *mut usize)?;
            let mut bytes = vec![0; length.max(1)];
            call!(self.library, get.as_str(), program => Program, bytes.as_mut_ptr() => *mut u8)?;
            Ok(bytes)
        }
    }

    /// # Safety
    /// The program must be alive.
    unsafe fn text(&self, program: Program, kind: &str) -> Result<String> {
        // SAFETY: the contract is the same.
        let bytes = unsafe { self.output(program, kind) }?;
        Ok(CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::{Abilities, choose};

    #[test]
    fn the_newest_compiler_that_suits_the_device_and_its_driver_is_chosen() {
        let old = Abilities { version: (12, 6), capabilities: vec![70, 90] };
        let new = Abilities { version: (13, 0), capabilities: vec![90, 120] };
        let chosen = |capability, driver| choose(&[&old, &new], Some(capability), Some(driver));
        assert_eq!([chosen(90, 13), chosen(90, 12), chosen(70, 13)], [Ok(1), Ok(0), Ok(0)]);
        assert!(chosen(120, 12).unwrap_err().starts_with("NVRTC 13.0 is newer than the driver"));
        assert!(chosen(50, 13).unwrap_err().contains("cannot compile for sm_50"));
        assert!(choose(&[], None, None).unwrap_err().contains("was not found"));
    }
}
