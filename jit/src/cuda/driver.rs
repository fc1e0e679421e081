//! The CUDA driver: finding it, describing its GPUs, and their primary contexts.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock};

use hotfuse_ir::target::Gpu;
use libloading::Library;

use super::nvrtc::OLDEST_MAJOR;
use super::sys::{self, CUdevice_attribute as Attribute, CUresult, CUstreamCaptureMode};
use crate::sync::{fork, lock};
use crate::{Error, Result};

/// The oldest compute capability that the kernels are written for.
pub const OLDEST_ARCH: u32 = 75;

/// The generation of the process that began to start the driver, or 0.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Fails in a child that was forked after the driver's start. Its state and our own may be locked for good there.
#[inline]
pub(super) fn check_process() -> Result<()> {
    if [0, fork::generation()].contains(&OWNER.load(Ordering::Relaxed)) {
        return Ok(());
    }
    Err(Error::Device(
        "CUDA cannot be used in a process that was forked after its first use: start the child afresh, as \
         Python's `spawn` method does"
            .into(),
    ))
}

/// Turns the status of a driver call into a result.
pub(super) fn check(status: CUresult, doing: &str) -> Result<()> {
    #[cold]
    fn failure(status: CUresult, doing: &str) -> Error {
        let describe = |function: unsafe fn(CUresult, *mut *const c_char) -> CUresult| {
            let mut text = ptr::null();
            // SAFETY: a status comes from a loaded driver, which gives a static string or leaves it null.
            unsafe {
                function(status, &mut text);
                (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
            }
        };
        let text = describe(sys::cuGetErrorString).unwrap_or_else(|| "an unknown error".into());
        let name = describe(sys::cuGetErrorName).unwrap_or_else(|| status.0.to_string());
        Error::Device(format!("the CUDA driver failed to {doing}: {text} ({name})"))
    }
    if status == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(failure(status, doing)) }
}

/// The initialised driver. Holding one proves that its functions can be called.
pub struct Driver {
    /// The version of CUDA that it supports, such as 12040.
    pub version: u32,
    /// The number of GPUs.
    pub gpus: usize,
}

/// What a GPU is.
#[derive(Clone, Debug)]
pub struct Description {
    /// The model's name.
    pub name: String,
    /// Its memory in bytes.
    pub memory: usize,
    /// Whether it has stream-ordered memory pools.
    pub has_pools: bool,
    /// What planning needs.
    pub gpu: Gpu,
}

impl Driver {
    /// The process's driver.
    pub fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();

        if DRIVER.get().is_none_or(Result::is_ok) {
            check_process()?;
            OWNER.store(fork::generation(), Ordering::SeqCst);
        }
        DRIVER.get_or_init(Self::load).as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self> {
        let missing = || Error::Device("no NVIDIA driver was found (libcuda could not be loaded)".into());
        // SAFETY: this is NVIDIA's library, which is never unloaded. The unversioned name comes last, since
        // it may be a toolkit's stub.
        unsafe {
            let names = ["libcuda.so.1", "libcuda.so", "nvcuda.dll"];
            let library = names.into_iter().find_map(|name| Library::new(name).ok()).ok_or_else(missing)?;
            sys::bind(Box::leak(Box::new(library))).map_err(|name| {
                Error::Device(format!(
                    "the NVIDIA driver lacks {name}: install one for CUDA {OLDEST_MAJOR} or later"
                ))
            })?;

            let (mut version, mut gpus) = (0, 0);
            check(sys::cuInit(0), "start")?;
            check(sys::cuDriverGetVersion(&mut version), "tell its version")?;
            let version = version as u32;
            if version / 1000 < OLDEST_MAJOR {
                return Err(Error::Device(format!(
                    "the NVIDIA driver supports CUDA {}.{}: install one for CUDA {OLDEST_MAJOR} or later",
                    version / 1000,
                    version % 1000 / 10
                )));
            }
            check(sys::cuDeviceGetCount(&mut gpus), "count the GPUs")?;
            Ok(Self { version, gpus: gpus as usize })
        }
    }

    fn device(&self, ordinal: usize) -> Result<sys::CUdevice> {
        if ordinal >= self.gpus {
            return Err(Error::Device(format!(
                "there is no cuda:{ordinal}: the number of GPUs is {}",
                self.gpus
            )));
        }
        let mut device = 0;
        // SAFETY: the driver is loaded, and the pointer is to a local.
        check(unsafe { sys::cuDeviceGet(&mut device, ordinal as c_int) }, "find the GPU")?;
        Ok(device)
    }

    /// Describes a GPU, without making a context.
    pub fn describe(&self, ordinal: usize) -> Result<Description> {
        let device = self.device(ordinal)?;
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the driver is loaded, and the pointer is to a local.
            let status = unsafe { sys::cuDeviceGetAttribute(&mut value, attribute, device) };
            check(status, "describe the GPU").map(|()| value as u32)
        };
        let (mut name, mut memory) = ([0_u8; 256], 0);
        // SAFETY: as above. The name's last byte stays NUL.
        unsafe {
            check(sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device), "name the GPU")?;
            check(sys::cuDeviceTotalMem_v2(&mut memory, device), "measure the GPU's memory")?;
        }
        let clusters = attribute(Attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH).is_ok_and(|value| value != 0);
        let mut gpu = Gpu {
            arch: attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            resident_threads: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            shared_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?,
            // Eight is the portable size. Whether it fits can be asked only in a context.
            max_cluster: if clusters { 8 } else { 1 },
            resident_blocks: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR)?,
            resident_shared_bytes: attribute(
                Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
            )?,
            l2_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            megahertz: attribute(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)? / 1000,
            // The memory's clock is in kHz, and it moves two bits on each wire in a cycle.
            gigabytes_a_second: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)? / 1000
                * (attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)? / 4)
                / 1000,
            parameter_bytes: Gpu::room_for_parameters(self.version),
        };
        // An integrated or virtual GPU may report 0 for these. They serve only to estimate times.
        let typical = Gpu::typical(gpu.arch);
        for (reported, typical) in [
            (&mut gpu.l2_bytes, typical.l2_bytes),
            (&mut gpu.megahertz, typical.megahertz),
            (&mut gpu.gigabytes_a_second, typical.gigabytes_a_second),
        ] {
            *reported = if *reported == 0 { typical } else { *reported };
        }
        let name = CStr::from_bytes_until_nul(&name).map(CStr::to_string_lossy).unwrap_or_default().into();
        let has_pools = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0;
        // Planning takes one block to be allowed all of a multiprocessor's shared memory.
        let allowed = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        gpu.resident_shared_bytes = gpu.resident_shared_bytes.min(allowed + Gpu::RESERVED_SHARED_BYTES);
        Ok(Description { name, memory, has_pools, gpu })
    }

    /// A GPU's primary context, which hosts share. It is retained once and for good, since a captured
    /// graph may use its kernels after the last device is dropped.
    pub(super) fn context(&self, ordinal: usize) -> Result<Context> {
        static RETAINED: Mutex<Vec<(usize, Context)>> = Mutex::new(Vec::new());

        let mut retained = lock(&RETAINED);
        if let Some(&(_, context)) = retained.iter().find(|&&(known, _)| known == ordinal) {
            return Ok(context);
        }
        let (device, mut context) = (self.device(ordinal)?, ptr::null_mut());
        // SAFETY: the driver is loaded, and the pointer is to a local.
        check(unsafe { sys::cuDevicePrimaryCtxRetain(&mut context, device) }, "make a context")?;
        retained.push((ordinal, Context(context as usize)));
        Ok(Context(context as usize))
    }
}

/// A primary context, valid for the life of the process.
#[derive(Clone, Copy)]
pub(super) struct Context(usize);

impl Context {
    /// Makes this the thread's context until the guard is dropped.
    pub fn enter(self) -> Result<Entered> {
        check_process()?;
        let mut previous = ptr::null_mut();
        // SAFETY: a context exists only where the driver is loaded, and is never released.
        unsafe {
            check(sys::cuCtxGetCurrent(&mut previous), "tell the current context")?;
            if previous as usize == self.0 {
                return Ok(Entered(None));
            }
            check(sys::cuCtxSetCurrent(self.0 as sys::CUcontext), "switch contexts")?;
        }
        Ok(Entered(Some(previous)))
    }

    /// Also allows calls that are not launches while the host captures a graph, which they would otherwise
    /// invalidate. They take no part in the graph.
    pub fn enter_relaxed(self) -> Result<(Relaxed, Entered)> {
        let entered = self.enter()?;
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the driver is loaded, and the pointer is to a local.
        check(unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }, "set the capture mode")?;
        Ok((Relaxed(mode), entered))
    }
}

/// Restores the caller's context.
pub(super) struct Entered(Option<sys::CUcontext>);

impl Drop for Entered {
    fn drop(&mut self) {
        if let Some(previous) = self.0 {
            // SAFETY: it was this thread's context a moment ago, or null for none.
            unsafe { sys::cuCtxSetCurrent(previous) };
        }
    }
}

/// Restores the caller's capture mode.
pub(super) struct Relaxed(CUstreamCaptureMode);

impl Drop for Relaxed {
    fn drop(&mut self) {
        // SAFETY: the driver is loaded, and the pointer is to a field.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut self.0) };
    }
}

/// A stream of ours, which does not wait for the default stream.
pub(super) struct OwnedStream {
    context: Context,
    handle: usize,
}

impl OwnedStream {
    pub fn new(context: Context) -> Result<Self> {
        let _entered = context.enter_relaxed()?;
        let mut stream = ptr::null_mut();
        // SAFETY: the context is current, and the pointer is to a local.
        let status =
            unsafe { sys::cuStreamCreate(&mut stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING.0) };
        check(status, "make a stream")?;
        Ok(Self { context, handle: stream as usize })
    }

    pub fn raw(&self) -> sys::CUstream {
        self.handle as sys::CUstream
    }

    pub fn synchronize(&self) -> Result<()> {
        let _entered = self.context.enter_relaxed()?;
        // SAFETY: the stream is alive.
        check(unsafe { sys::cuStreamSynchronize(self.raw()) }, "finish the queued work")
    }
}

impl Drop for OwnedStream {
    fn drop(&mut self) {
        if let Ok(_entered) = self.context.enter_relaxed() {
            // SAFETY: it is destroyed once. The driver lets its queued work finish.
            unsafe { sys::cuStreamDestroy_v2(self.raw()) };
        }
    }
}
