//! The library's two entry points, and the callbacks that ONNX Runtime reaches through them.
//!
//! The callbacks trust ONNX Runtime to pass what its header promises: valid pointers, lists of the
//! given lengths, and for `this` an object that was made here.

use std::ffi::{CStr, c_char, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::{ptr, slice};

use ort_sys::{
    OrtApiBase, OrtEpDevice, OrtGraph, OrtHardwareDevice, OrtHardwareDeviceType, OrtKernelContext,
    OrtKeyValuePairs, OrtLogger, OrtNode, OrtSessionOptions, OrtStatusPtr as Status,
};
use tunesmith_compile::{Error, Options, Result};

use crate::ort::{self, API_VERSION, Graph, KernelContext, Logger, Node, abi};
use crate::partition::Partition;
use crate::{NAME, claim, settings};

const RELEASE: &CStr =
    match CStr::from_bytes_with_nul(concat!(env!("CARGO_PKG_VERSION"), "\0").as_bytes()) {
        Ok(release) => release,
        Err(_) => panic!("a version has no NUL"),
    };

/// A session's provider. The callbacks come first, so a pointer to them is one to the whole.
#[repr(C)]
struct Provider {
    callbacks: abi::Provider,
    options: Options,
    logger: Logger,
}

/// A fused node, laid out like [`Provider`].
#[repr(C)]
struct Kernel {
    callbacks: abi::Kernel,
    partition: Partition,
}

/// A panic must not unwind into ONNX Runtime.
fn guarded(work: impl FnOnce() -> Result<()>) -> Status {
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    ort::status(result.unwrap_or_else(|_| Err(Error::failed("a fault in Tunesmith itself"))))
}

fn provider_api() -> &'static abi::ProviderApi {
    // SAFETY: the table is static, and begins with these members.
    unsafe { &*(ort::api().GetEpApi)().cast() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn CreateEpFactories(
    _registered_name: *const c_char,
    base: &OrtApiBase,
    _logger: *const OrtLogger,
    factories: *mut *mut abi::Factory,
    capacity: usize,
    count: *mut usize,
) -> Status {
    extern "system" fn vendor(_: *const abi::Factory) -> *const c_char {
        c"Tunesmith".as_ptr()
    }
    extern "system" fn vendor_id(_: *const abi::Factory) -> u32 {
        0
    }
    extern "system" fn release_version(_: *const abi::Factory) -> *const c_char {
        RELEASE.as_ptr()
    }
    extern "system" fn is_stream_aware(_: *const abi::Factory) -> bool {
        false
    }
    // SAFETY: ONNX Runtime has loaded this library, and so outlasts it.
    let connected = unsafe { ort::connect(base) };
    if !connected.0.is_null() {
        return connected;
    }
    guarded(|| {
        if capacity == 0 {
            return Err(Error::failed("there is no room for Tunesmith's factory"));
        }
        let factory = Box::new(abi::Factory {
            version: API_VERSION,
            name,
            vendor,
            supported_devices,
            create_provider,
            release_provider,
            vendor_id,
            release_version,
            validate_compiled_model: None,
            create_allocator: make_nothing,
            release_allocator: release_nothing,
            create_data_transfer,
            is_stream_aware,
            create_stream: make_nothing,
        });
        // SAFETY: there is room for one.
        unsafe { (*factories, *count) = (Box::into_raw(factory), 1) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ReleaseEpFactory(factory: *mut abi::Factory) -> Status {
    // SAFETY: it was boxed above, and is released once.
    drop(unsafe { Box::from_raw(factory) });
    ort::status(Ok(()))
}

extern "system" fn name<T>(_: *const T) -> *const c_char {
    NAME.as_ptr()
}

/// Tensors stay in the CPU's memory, so there is no allocator, stream or transfer to make.
unsafe extern "system" fn make_nothing(
    _: *mut abi::Factory,
    _: *const c_void,
    _: *const OrtKeyValuePairs,
    made: *mut *mut c_void,
) -> Status {
    // SAFETY: it points to the result.
    unsafe { *made = ptr::null_mut() };
    ort::status(Ok(()))
}

unsafe extern "system" fn create_data_transfer(
    this: *mut abi::Factory,
    made: *mut *mut c_void,
) -> Status {
    // SAFETY: it points to the result.
    unsafe { make_nothing(this, ptr::null(), ptr::null(), made) }
}

extern "system" fn release_nothing<T>(_: *mut T, _: *mut c_void) {}

unsafe extern "system" fn supported_devices(
    this: *mut abi::Factory,
    devices: *const *const OrtHardwareDevice,
    count: usize,
    supported: *mut *mut OrtEpDevice,
    capacity: usize,
    supported_count: *mut usize,
) -> Status {
    // SAFETY: `devices` has `count` items, and at most one result is written, if there is room.
    guarded(|| unsafe {
        *supported_count = 0;
        let cpu = (0..count).map(|at| *devices.add(at)).find(|&device| {
            (ort::api().HardwareDevice_Type)(device)
                == OrtHardwareDeviceType::OrtHardwareDeviceType_CPU
        });
        if let Some(cpu) = cpu.filter(|_| capacity > 0) {
            let none = ptr::null();
            ort::check((provider_api().create_device)(this, cpu, none, none, supported))?;
            *supported_count = 1;
        }
        Ok(())
    })
}

unsafe extern "system" fn create_provider(
    _: *mut abi::Factory,
    _: *const *const OrtHardwareDevice,
    _: *const *const OrtKeyValuePairs,
    _: usize,
    session_options: *const OrtSessionOptions,
    logger: *const OrtLogger,
    made: *mut *mut abi::Provider,
) -> Status {
    let (version, optional) = (API_VERSION, [None; 8]);
    let callbacks = abi::Provider { version, name, capability, compile, release_kernels, optional };
    // SAFETY: the logger is the session's, which releases its providers first.
    guarded(|| unsafe {
        let options = settings::options(ort::config_entries(&*session_options)?)?;
        let provider = Provider { callbacks, options, logger: Logger::new(logger) };
        *made = Box::into_raw(Box::new(provider)).cast();
        Ok(())
    })
}

unsafe extern "system" fn release_provider(_: *mut abi::Factory, provider: *mut abi::Provider) {
    // SAFETY: it was boxed by `create_provider`, and is released once.
    drop(unsafe { Box::from_raw(provider.cast::<Provider>()) });
}

unsafe extern "system" fn capability(
    this: *mut abi::Provider,
    graph: *const OrtGraph,
    claims: *mut abi::Claims,
) -> Status {
    let options = abi::FusionOptions { version: API_VERSION, drop_constant_initializers: true };
    // SAFETY: the nodes are the graph's, and their list has the length that is given.
    guarded(|| unsafe {
        for group in claim::groups(Graph(&*graph), (*this.cast::<Provider>()).logger)? {
            let nodes = Vec::from_iter(group.iter().map(|node| ptr::from_ref(node.0)));
            let add = provider_api().add_nodes_to_fuse;
            ort::check(add(claims, nodes.as_ptr(), nodes.len(), &options))?;
        }
        Ok(())
    })
}

unsafe extern "system" fn compile(
    this: *mut abi::Provider,
    graphs: *const *const OrtGraph,
    fused_nodes: *const *const OrtNode,
    count: usize,
    kernels: *mut *mut abi::Kernel,
    _: *mut *mut OrtNode,
) -> Status {
    extern "system" fn create_state(
        _: *mut abi::Kernel,
        _: *mut c_void,
        _: *mut *mut c_void,
    ) -> Status {
        ort::status(Ok(()))
    }
    // SAFETY: all three lists have `count` items. The kernels are handed over only if all were made.
    guarded(|| unsafe {
        let Provider { options, logger, .. } = &*this.cast::<Provider>();
        let partitions = (0..count).map(|at| {
            Partition::new(Graph(&**graphs.add(at)), Node(&**fused_nodes.add(at)), options, *logger)
        });
        for (at, partition) in partitions.collect::<Result<Vec<_>>>()?.into_iter().enumerate() {
            let (version, release_state) = (API_VERSION, release_nothing);
            let callbacks = abi::Kernel { version, create_state, compute, release_state };
            *kernels.add(at) = Box::into_raw(Box::new(Kernel { callbacks, partition })).cast();
        }
        Ok(())
    })
}

unsafe extern "system" fn release_kernels(
    _: *mut abi::Provider,
    kernels: *mut *mut abi::Kernel,
    count: usize,
) {
    // SAFETY: each that is not null was boxed by `compile`, and is released once.
    unsafe {
        for kernel in slice::from_raw_parts(kernels, count).iter().filter(|it| !it.is_null()) {
            drop(Box::from_raw(kernel.cast::<Kernel>()));
        }
    }
}

unsafe extern "system" fn compute(
    this: *mut abi::Kernel,
    _: *mut c_void,
    context: *mut OrtKernelContext,
) -> Status {
    // SAFETY: concurrent calls have contexts of their own, and a partition changes only under locks.
    guarded(|| unsafe { (*this.cast::<Kernel>()).partition.run(KernelContext(&mut *context)) })
}
