//! The part of the CUDA driver's C interface that we call, under the names of `cuda.h`.
//!
//! It is declared here because cudarc must be built for one version of CUDA. Choosing that would override a
//! host's choice, and not choosing runs whichever `nvcc` is on the path. These declarations hold for every
//! driver from CUDA 12.0 on. To call more, add a line below: the tests compare each with cudarc's.

#![allow(non_camel_case_types, non_snake_case, clippy::too_many_arguments)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use libloading::Library;

pub type CUdevice = c_int;
pub type CUdeviceptr = u64;
pub type CUcontext = *mut c_void;
pub type CUevent = *mut c_void;
pub type CUfunction = *mut c_void;
pub type CUgraph = *mut c_void;
pub type CUgraphExec = *mut c_void;
pub type CUmemoryPool = *mut c_void;
pub type CUmodule = *mut c_void;
pub type CUstream = *mut c_void;

pub const CU_MEMHOSTALLOC_DEVICEMAP: c_uint = 2;
#[cfg(test)]
const _: () = assert!(CU_MEMHOSTALLOC_DEVICEMAP == cudarc::driver::sys::CU_MEMHOSTALLOC_DEVICEMAP);

/// Declares C enums as numbers, since a newer driver has values that we do not know.
macro_rules! enums {
    ($($type:ident { $($name:ident = $value:literal),+ $(,)? })+) => {
        $(
            #[repr(transparent)]
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub struct $type(pub c_uint);

            impl $type {
                $(pub const $name: Self = Self($value);)+
            }
        )+

        #[test]
        fn constants_are_cudarcs() {
            $($(assert_eq!($value, cudarc::driver::sys::$type::$name as c_uint, stringify!($name));)+)+
        }
    };
}

enums! {
    CUresult { CUDA_SUCCESS = 0, CUDA_ERROR_OUT_OF_MEMORY = 2 }
    CUdevice_attribute {
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK = 8,
        CU_DEVICE_ATTRIBUTE_CLOCK_RATE = 13,
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
        CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE = 36,
        CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH = 37,
        CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38,
        CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR = 39,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 81,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
        CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR = 106,
        CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115,
        CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH = 120,
    }
    CUevent_flags { CU_EVENT_DISABLE_TIMING = 2 }
    CUfunction_attribute { CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8 }
    CUlaunchAttributeID {
        CU_LAUNCH_ATTRIBUTE_COOPERATIVE = 2,
        CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
    }
    CUmemAllocationType { CU_MEM_ALLOCATION_TYPE_PINNED = 1 }
    CUmemLocationType { CU_MEM_LOCATION_TYPE_DEVICE = 1 }
    CUmemPool_attribute { CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4 }
    CUstreamCaptureMode { CU_STREAM_CAPTURE_MODE_RELAXED = 2 }
    CUstreamCaptureStatus { CU_STREAM_CAPTURE_STATUS_NONE = 0 }
    CUstream_flags { CU_STREAM_NON_BLOCKING = 1 }
}

#[repr(C)]
pub struct CUlaunchAttribute {
    pub id: CUlaunchAttributeID,
    pub value: CUlaunchAttributeValue,
}

#[repr(C, align(8))]
pub union CUlaunchAttributeValue {
    pad: [u8; 64],
    /// Each attribute that hotfuse sets has one `int`, which turns it on.
    pub flag: c_int,
}

#[repr(C)]
pub struct CUlaunchConfig {
    pub gridDimX: c_uint,
    pub gridDimY: c_uint,
    pub gridDimZ: c_uint,
    pub blockDimX: c_uint,
    pub blockDimY: c_uint,
    pub blockDimZ: c_uint,
    pub sharedMemBytes: c_uint,
    pub hStream: CUstream,
    pub attrs: *mut CUlaunchAttribute,
    pub numAttrs: c_uint,
}

#[repr(C)]
pub struct CUmemPoolProps {
    pub allocType: CUmemAllocationType,
    handleTypes: c_uint,
    /// A [`CUmemLocationType`], and the device's number.
    pub location: [c_uint; 2],
    win32SecurityAttributes: *mut c_void,
    reserved: [u8; 64],
}

/// Declares functions that return a [`CUresult`]. Each may be called once [`bind`] has succeeded.
macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?);)+) => {
        struct Functions {
            $($name: unsafe extern "C" fn($($type),*) -> CUresult,)+
        }

        static FUNCTIONS: OnceLock<Functions> = OnceLock::new();

        /// Finds every function, or names the first that is missing.
        ///
        /// # Safety
        /// The library must be NVIDIA's driver.
        pub unsafe fn bind(library: &'static Library) -> Result<(), &'static str> {
            // SAFETY: the caller's promise, and each type is that of `cuda.h`.
            let functions = unsafe {
                Functions { $($name: *library.get(stringify!($name)).map_err(|_| stringify!($name))?,)+ }
            };
            FUNCTIONS.get_or_init(|| functions);
            Ok(())
        }

        $(
            #[inline]
            pub unsafe fn $name($($argument: $type),*) -> CUresult {
                // SAFETY: the caller keeps to the driver's own contract.
                unsafe { (FUNCTIONS.get().expect("the driver is loaded").$name)($($argument),*) }
            }
        )+

        /// Compiles only if cudarc has each function, with as many arguments and of the same sizes.
        #[cfg(test)]
        #[allow(dead_code, clippy::missing_transmute_annotations, clippy::useless_transmute)]
        mod arguments_are_cudarcs {
            use super::*;

            $(unsafe fn $name($($argument: $type),*) {
                // SAFETY: it is never called.
                unsafe { cudarc::driver::sys::$name($(std::mem::transmute($argument)),*) };
            })+
        }
    };
}

functions! {
    fn cuInit(flags: c_uint);
    fn cuDriverGetVersion(version: *mut c_int);
    fn cuGetErrorName(error: CUresult, name: *mut *const c_char);
    fn cuGetErrorString(error: CUresult, text: *mut *const c_char);

    fn cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    fn cuDeviceGetCount(count: *mut c_int);
    fn cuDeviceGetName(name: *mut c_char, length: c_int, device: CUdevice);
    fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    fn cuCtxGetCurrent(context: *mut CUcontext);
    fn cuCtxSetCurrent(context: CUcontext);

    fn cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
    fn cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    fn cuStreamDestroy_v2(stream: CUstream);
    fn cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    fn cuStreamGetId(stream: CUstream, id: *mut u64);
    fn cuStreamIsCapturing(stream: CUstream, status: *mut CUstreamCaptureStatus);
    fn cuStreamSynchronize(stream: CUstream);
    fn cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);

    fn cuEventCreate(event: *mut CUevent, flags: c_uint);
    fn cuEventDestroy_v2(event: CUevent);
    fn cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
    fn cuEventQuery(event: CUevent);
    fn cuEventRecord(event: CUevent, stream: CUstream);
    fn cuEventSynchronize(event: CUevent);

    fn cuGraphDestroy(graph: CUgraph);
    fn cuGraphExecDestroy(replay: CUgraphExec);
    fn cuGraphInstantiateWithFlags(replay: *mut CUgraphExec, graph: CUgraph, flags: u64);
    fn cuGraphLaunch(replay: CUgraphExec, stream: CUstream);

    fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    fn cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    fn cuModuleUnload(module: CUmodule);
    fn cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);
    fn cuOccupancyMaxPotentialClusterSize(blocks: *mut c_int, function: CUfunction, config: *const CUlaunchConfig);
    fn cuLaunchKernel(
        function: CUfunction,
        grid_x: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        block_x: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        shared_bytes: c_uint,
        stream: CUstream,
        parameters: *mut *mut c_void,
        extra: *mut *mut c_void,
    );
    fn cuLaunchKernelEx(
        config: *const CUlaunchConfig,
        function: CUfunction,
        parameters: *mut *mut c_void,
        extra: *mut *mut c_void,
    );

    fn cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    fn cuMemAllocFromPoolAsync(address: *mut CUdeviceptr, bytes: usize, pool: CUmemoryPool, stream: CUstream);
    fn cuMemFree_v2(address: CUdeviceptr);
    fn cuMemFreeAsync(address: CUdeviceptr, stream: CUstream);
    fn cuMemHostAlloc(memory: *mut *mut c_void, bytes: usize, flags: c_uint);
    fn cuMemHostGetDevicePointer_v2(address: *mut CUdeviceptr, memory: *mut c_void, flags: c_uint);
    fn cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const CUmemPoolProps);
    fn cuMemPoolDestroy(pool: CUmemoryPool);
    fn cuMemPoolSetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut c_void);
    fn cuMemPoolTrimTo(pool: CUmemoryPool, kept_bytes: usize);
    fn cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);
    fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    fn cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    fn cuMemsetD8Async(to: CUdeviceptr, value: u8, bytes: usize, stream: CUstream);
}

#[test]
fn structures_are_laid_out_as_cudarcs() {
    use std::mem::offset_of;

    use cudarc::driver::sys as theirs;

    macro_rules! compare {
        ($type:ident: $($field:ident),+) => {
            assert_eq!(std::alloc::Layout::new::<$type>(), std::alloc::Layout::new::<theirs::$type>());
            $(assert_eq!(offset_of!($type, $field), offset_of!(theirs::$type, $field));)+
        };
    }
    compare!(CUlaunchAttribute: id, value);
    compare!(CUlaunchConfig: gridDimX, blockDimX, sharedMemBytes, hStream, attrs, numAttrs);
    compare!(CUmemPoolProps: allocType, location);
}
