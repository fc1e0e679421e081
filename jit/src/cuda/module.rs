//! Loaded kernels: launching them, and unloading them only when no launch or graph can need them.

use std::ffi::{CString, c_void};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::{mem, ptr};

use hotfuse_ir::loops::Table;
use smallvec::SmallVec;

use super::driver::{check, check_process};
use super::in_flight::InFlight;
use super::memory::Pool;
use super::nvrtc::Image;
use super::placement::Placement;
use super::sys::{self, CUresult};
use crate::plan::CompiledPlan;
use crate::sync::lock;
use crate::{Counters, Error, Result};

/// Unloading waits for our own stream, so it is done for many modules at once.
const UNLOAD_BATCH: usize = 32;

/// To follow a run on a caller's stream takes two calls of the driver and a lock, which a small run feels. So a kernel
/// that has had this many such runs is pinned, and its later ones are not followed.
const HOT_RUNS: u32 = 512;
/// How many more kernels the process may pin for that reason.
static HOT_PLACES: AtomicU32 = AtomicU32::new(256);

fn modules(plan: &CompiledPlan) -> impl Iterator<Item = &Module> {
    plan.steps.iter().filter_map(|step| step.code.loaded().ok())
}

/// Whether none of a plan's modules will ever be unloaded, so that its runs need no [note](Loader::note_callers_run).
pub(super) fn is_pinned(plan: &CompiledPlan) -> bool {
    modules(plan).all(|module| module.pinned.load(Ordering::Relaxed))
}

/// Loads modules, and holds the dropped ones until it has seen their launches finish.
pub(super) struct Loader {
    pool: Arc<Pool>,
    counters: Arc<Counters>,
    /// The handles of the dropped modules.
    retired: Mutex<Vec<usize>>,
    in_flight: Mutex<InFlight>,
}

impl Loader {
    pub fn new(pool: Arc<Pool>, counters: Arc<Counters>) -> Self {
        Self { pool, counters, retired: Mutex::default(), in_flight: Mutex::default() }
    }

    /// Loads an image whose kernel is called `entry`.
    pub fn load(self: &Arc<Self>, image: &Image, entry: &str) -> Result<Module> {
        let entry = CString::new(entry).map_err(|error| Error::Compile(error.to_string()))?;
        let _entered = self.pool.context.enter_relaxed()?;
        let (mut handle, mut function) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the context is current, and the image is NVRTC's, whole by its checksum if from disk.
        match unsafe { sys::cuModuleLoadData(&mut handle, image.bytes.as_ptr().cast()) } {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                return Err(Error::OutOfMemory { memory: "device", bytes: image.bytes.len() as u64 });
            }
            status => check(status, "load a kernel")?,
        }
        let mut module = Module {
            loader: self.clone(),
            handle: handle as usize,
            function: 0,
            is_cooperative: false,
            table: None,
            placement: Placement::default(),
            shared_bytes: 0,
            callers_runs: 0.into(),
            pinned: false.into(),
        };
        // SAFETY: the module was just loaded.
        check(unsafe { sys::cuModuleGetFunction(&mut function, handle, entry.as_ptr()) }, "find a kernel")?;
        module.function = function as usize;
        Ok(module)
    }

    /// Records a run on a caller's stream. A graph that captures it keeps its modules loaded for good.
    ///
    /// # Safety
    /// The context must be current, and the stream one of its own.
    pub unsafe fn note_callers_run(&self, plan: &CompiledPlan, stream: sys::CUstream, captured: bool) {
        if !captured {
            modules(plan).for_each(Module::pin_once_hot);
            let mut in_flight = lock(&self.in_flight);
            // SAFETY: the caller's promise.
            if unsafe { in_flight.note(stream, modules(plan).map(|module| module.handle)) }.is_ok() {
                if in_flight.is_crowded()
                    && let Ok(_entered) = self.pool.context.enter_relaxed()
                {
                    // SAFETY: the context is current and relaxed.
                    unsafe { in_flight.sweep() };
                }
                return;
            }
        }
        modules(plan).for_each(|module| module.pinned.store(true, Ordering::Relaxed));
    }

    /// Unloads the dropped modules, if there are enough of them to be worth a wait.
    pub fn collect(&self) {
        self.unload(UNLOAD_BATCH);
    }

    /// Unloads the dropped modules that no caller's stream may be running, if there are `at_least` so many.
    fn unload(&self, at_least: usize) {
        if check_process().is_err() || lock(&self.retired).len() < at_least {
            return;
        }
        let unloaded = self.pool.context.enter_relaxed().and_then(|_entered| {
            let idle = {
                // While this is locked no module is dropped, so each one here has had its last run noted.
                let mut retired = lock(&self.retired);
                let mut in_flight = lock(&self.in_flight);
                // SAFETY: the context is current and relaxed.
                unsafe { in_flight.sweep() };
                let running = in_flight.modules();
                if retired.iter().filter(|handle| !running.contains(handle)).count() < at_least {
                    return Ok(());
                }
                retired.extract_if(.., |handle| !running.contains(handle)).collect::<Vec<_>>()
            };
            self.pool.stream.synchronize()?;
            for handle in idle {
                // SAFETY: nothing can launch it any more, and its launches have finished.
                check(unsafe { sys::cuModuleUnload(handle as sys::CUmodule) }, "unload a kernel")?;
                self.counters.unloaded.add(1);
            }
            Ok(())
        });
        if let Err(error) = unloaded {
            tracing::debug!(%error, "kernels were left loaded");
        }
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        self.unload(1);
    }
}

/// A kernel that is ready to launch.
pub(super) struct Module {
    loader: Arc<Loader>,
    handle: usize,
    function: usize,
    /// Whether all of a launch's blocks must run at once.
    pub is_cooperative: bool,
    /// Its only parameter, if its launches have members.
    pub table: Option<Table>,
    pub placement: Placement,
    /// The shared memory of each block.
    shared_bytes: u32,
    /// The runs on callers' streams that have been followed.
    callers_runs: AtomicU32,
    /// Whether it has launches whose end is not known, such as a graph's.
    pinned: AtomicBool,
}

/// The size of a launch, and where it goes.
pub(super) struct Grid {
    pub blocks: u32,
    pub threads: u32,
    pub stream: sys::CUstream,
    /// Whether it may start before the previous kernel has ended. It must then wait for that itself.
    pub early: bool,
}

impl Module {
    pub fn function(&self) -> sys::CUfunction {
        self.function as sys::CUfunction
    }

    fn pin_once_hot(&self) {
        let take_place = |places: u32| places.checked_sub(1);
        if self.callers_runs.fetch_add(1, Ordering::Relaxed) == HOT_RUNS - 1
            && HOT_PLACES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_place).is_ok()
        {
            self.pinned.store(true, Ordering::Relaxed);
        }
    }

    /// Gives each block of its launches this much shared memory.
    pub fn ask_for_shared(&mut self, bytes: u32) -> Result<()> {
        let _entered = self.loader.pool.context.enter_relaxed()?;
        let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        self.shared_bytes = bytes;
        // SAFETY: the context is current, and the kernel is loaded.
        check(
            unsafe { sys::cuFuncSetAttribute(self.function(), attribute, bytes as i32) },
            "give a kernel shared memory",
        )
    }

    /// # Safety
    /// The context must be current, and `words` must be valid for each of the kernel's parameters.
    pub unsafe fn launch(&self, grid: &Grid, words: &[u64]) -> Result<()> {
        // The driver reads each parameter's own size, and hosts of CUDA are little-endian.
        let mut parameters = SmallVec::<[*mut c_void; 512]>::new();
        parameters.extend(words.iter().map(|word| ptr::from_ref(word).cast_mut().cast()));
        // SAFETY: the caller's promise.
        unsafe { self.launch_with(grid, &mut parameters) }
    }

    /// The driver copies the table before it returns, also into a graph that is being captured.
    ///
    /// # Safety
    /// The context must be current, and `packed` must be all of the kernel's [table](Self::table), with valid words.
    pub unsafe fn launch_with_table(&self, grid: &Grid, packed: &[u64]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch_with(grid, &mut [packed.as_ptr().cast_mut().cast()]) }
    }

    /// # Safety
    /// The context must be current, and there must be a pointer to a valid value of each of the kernel's parameters.
    #[inline]
    unsafe fn launch_with(&self, grid: &Grid, parameters: &mut [*mut c_void]) -> Result<()> {
        let (function, parameters) = (self.function(), parameters.as_mut_ptr());
        let &Grid { blocks, threads, stream, early } = grid;

        let wanted = match self.is_cooperative {
            true => Some(sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE),
            false => early
                .then_some(sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION),
        };

        // SAFETY: the caller's promise. All zeros is a valid launch attribute, which is to be ignored.
        let status = unsafe {
            if let Some(id) = wanted {
                let mut attribute: sys::CUlaunchAttribute = mem::zeroed();
                (attribute.id, attribute.value.flag) = (id, 1);
                let config = sys::CUlaunchConfig {
                    gridDimX: blocks,
                    gridDimY: 1,
                    gridDimZ: 1,
                    blockDimX: threads,
                    blockDimY: 1,
                    blockDimZ: 1,
                    sharedMemBytes: self.shared_bytes,
                    hStream: stream,
                    attrs: &mut attribute,
                    numAttrs: 1,
                };
                sys::cuLaunchKernelEx(&config, function, parameters, ptr::null_mut())
            } else {
                sys::cuLaunchKernel(
                    function,
                    blocks,
                    1,
                    1,
                    threads,
                    1,
                    1,
                    self.shared_bytes,
                    stream,
                    parameters,
                    ptr::null_mut(),
                )
            }
        };
        check(status, "launch a kernel")
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if !*self.pinned.get_mut() && check_process().is_ok() {
            lock(&self.loader.retired).push(self.handle);
        }
    }
}
