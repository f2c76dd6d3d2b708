//! Compiles CUDA source with NVRTC, NVIDIA's run-time compiler, which needs no GPU.

use std::ffi::{CStr, CString, c_char};
use std::path::PathBuf;
use std::ptr;
use std::sync::OnceLock;

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};

use super::Result;

const MISSING: &str = "NVIDIA's compiler library, libnvrtc, was not found. Install the CUDA toolkit \
    (12 or later) or the Python package nvidia-cuda-nvrtc, and put its folder in LD_LIBRARY_PATH";

pub struct NvrtcOutput {
    pub cubin: Vec<u8>,
    pub ptx: String,
    /// The compiler's messages, which include each kernel's registers and spills.
    pub log: String,
}

fn check(status: nvrtcResult) -> Result<()> {
    if status == nvrtcResult::NVRTC_SUCCESS { Ok(()) } else { Err(format!("NVRTC: {status:?}")) }
}

/// Loads the library, and returns its major and minor version. A CUDA toolkit's folder is seldom on
/// the loader's path, so it is searched too.
pub fn version() -> Result<(i32, i32)> {
    static IS_PRESENT: OnceLock<bool> = OnceLock::new();
    // SAFETY: these libraries are NVIDIA's, whose initializers are sound to run. They stay loaded.
    let is_present = IS_PRESENT.get_or_init(|| unsafe {
        let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os);
        let mut homes = named.map(PathBuf::from).chain(["/usr/local/cuda".into()]);
        let load = |home: PathBuf| libloading::Library::new(home.join("lib64/libnvrtc.so")).ok();
        sys::is_culib_present()
            || homes.find_map(load).map(std::mem::forget).is_some() && sys::is_culib_present()
    });
    is_present.then_some(()).ok_or(MISSING)?;
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the library is there, and both pointers are to integers.
    check(unsafe { sys::nvrtcVersion(&raw mut major, &raw mut minor) })?;
    if major < 12 {
        return Err(format!("NVRTC {major}.{minor} is too old; install that of CUDA 12 or later"));
    }
    Ok((major, minor))
}

type SizeFn = unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult;
type GetFn = unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult;

struct NvrtcProgram(nvrtcProgram);

impl NvrtcProgram {
    fn output(&self, size: SizeFn, get: GetFn) -> Result<Vec<u8>> {
        let mut length = 0;
        // SAFETY: the program is alive, and `get` writes as many bytes as `size` has told.
        unsafe {
            check(size(self.0, &raw mut length))?;
            let mut bytes = vec![0; length.max(1)];
            check(get(self.0, bytes.as_mut_ptr().cast())).map(|()| bytes)
        }
    }

    fn text(&self, size: SizeFn, get: GetFn) -> Result<String> {
        let bytes = self.output(size, get)?;
        Ok(CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned())
    }
}

impl Drop for NvrtcProgram {
    fn drop(&mut self) {
        // SAFETY: this is the program's only owner.
        unsafe { sys::nvrtcDestroyProgram(&raw mut self.0) };
    }
}

/// Compiles for a compute capability, such as 90 for `sm_90`.
pub fn compile(source: &str, capability: u32) -> Result<NvrtcOutput> {
    let architecture = format!("--gpu-architecture=sm_{capability}");
    let mut options = vec![architecture.as_str(), "--ptxas-options=-v"];
    // This option omits the declarations of textures and the like, which are slow to parse.
    options.extend((version()? >= (12, 4)).then_some("--minimal"));
    let text = |text: &str| CString::new(text).map_err(|error| error.to_string());
    let (source, options) =
        (text(source)?, options.into_iter().map(text).collect::<Result<Vec<_>>>()?);
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let mut handle = ptr::null_mut();
    // SAFETY: the library is loaded, the strings end in NUL, and the counts are those of the lists.
    let status = unsafe {
        let name = c"kernels.cu".as_ptr();
        check(sys::nvrtcCreateProgram(
            &raw mut handle,
            source.as_ptr(),
            name,
            0,
            ptr::null(),
            ptr::null(),
        ))?;
        sys::nvrtcCompileProgram(handle, options.len() as i32, options.as_ptr())
    };
    let program = NvrtcProgram(handle);
    let log = program.text(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)?;
    check(status).map_err(|why| format!("{why} for sm_{capability}: {}", log.trim_end()))?;
    let cubin = program.output(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)?;
    Ok(NvrtcOutput { cubin, ptx: program.text(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX)?, log })
}
