//! The structures of ONNX Runtime's API for providers as of 1.23, which `ort-sys` leaves opaque.
//! ONNX Runtime reads no member that is newer than a structure's `version`.

use std::ffi::{c_char, c_void};

use ort_sys::{
    OrtEpDevice, OrtGraph, OrtHardwareDevice, OrtKernelContext, OrtKeyValuePairs, OrtLogger,
    OrtNode, OrtSessionOptions, OrtStatusPtr as Status,
};

/// A function that is optional and left out, or that is never called.
pub type Unused = Option<unsafe extern "system" fn()>;

/// `OrtEpFactory`.
#[repr(C)]
pub struct Factory {
    pub version: u32,
    pub name: extern "system" fn(*const Self) -> *const c_char,
    pub vendor: extern "system" fn(*const Self) -> *const c_char,
    pub supported_devices: unsafe extern "system" fn(
        *mut Self,
        devices: *const *const OrtHardwareDevice,
        count: usize,
        supported: *mut *mut OrtEpDevice,
        capacity: usize,
        supported_count: *mut usize,
    ) -> Status,
    pub create_provider: unsafe extern "system" fn(
        *mut Self,
        devices: *const *const OrtHardwareDevice,
        metadata: *const *const OrtKeyValuePairs,
        count: usize,
        *const OrtSessionOptions,
        *const OrtLogger,
        *mut *mut Provider,
    ) -> Status,
    pub release_provider: unsafe extern "system" fn(*mut Self, *mut Provider),
    pub vendor_id: extern "system" fn(*const Self) -> u32,
    pub release_version: extern "system" fn(*const Self) -> *const c_char,
    pub validate_compiled_model: Unused,
    pub create_allocator: Maker,
    pub release_allocator: extern "system" fn(*mut Self, *mut c_void),
    pub create_data_transfer: unsafe extern "system" fn(*mut Self, *mut *mut c_void) -> Status,
    pub is_stream_aware: extern "system" fn(*const Self) -> bool,
    pub create_stream: Maker,
}

/// Makes an allocator or a stream, from a device and options.
pub type Maker = unsafe extern "system" fn(
    *mut Factory,
    *const c_void,
    *const OrtKeyValuePairs,
    *mut *mut c_void,
) -> Status;

/// `OrtEp`.
#[repr(C)]
pub struct Provider {
    pub version: u32,
    pub name: extern "system" fn(*const Self) -> *const c_char,
    pub capability: unsafe extern "system" fn(*mut Self, *const OrtGraph, *mut Claims) -> Status,
    pub compile: unsafe extern "system" fn(
        *mut Self,
        graphs: *const *const OrtGraph,
        fused_nodes: *const *const OrtNode,
        count: usize,
        kernels: *mut *mut Kernel,
        context_nodes: *mut *mut OrtNode,
    ) -> Status,
    pub release_kernels: unsafe extern "system" fn(*mut Self, *mut *mut Kernel, count: usize),
    /// From `GetPreferredDataLayout` to `GetCompiledModelCompatibilityInfo`.
    pub optional: [Unused; 8],
}

/// `OrtNodeComputeInfo`.
#[repr(C)]
pub struct Kernel {
    pub version: u32,
    pub create_state: extern "system" fn(*mut Self, *mut c_void, *mut *mut c_void) -> Status,
    pub compute: unsafe extern "system" fn(*mut Self, *mut c_void, *mut OrtKernelContext) -> Status,
    pub release_state: extern "system" fn(*mut Self, *mut c_void),
}

/// `OrtEpGraphSupportInfo`.
#[repr(C)]
pub struct Claims([u8; 0]);

/// `OrtNodeFusionOptions`.
#[repr(C)]
pub struct FusionOptions {
    pub version: u32,
    pub drop_constant_initializers: bool,
}

/// The first members of `OrtEpApi`.
#[repr(C)]
pub struct ProviderApi {
    pub create_device: unsafe extern "system" fn(
        *mut Factory,
        *const OrtHardwareDevice,
        metadata: *const OrtKeyValuePairs,
        options: *const OrtKeyValuePairs,
        *mut *mut OrtEpDevice,
    ) -> Status,
    pub release_device: Unused,
    pub add_nodes_to_fuse: unsafe extern "system" fn(
        *mut Claims,
        *const *const OrtNode,
        count: usize,
        *const FusionOptions,
    ) -> Status,
}
