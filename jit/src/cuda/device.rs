//! A CUDA GPU as a back end.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hotfuse_ir::launch::Parameters;
use hotfuse_ir::loops::Program;
use hotfuse_ir::target::{Gpu, Target};

use super::compiler::Compiler;
use super::driver::{Description, Driver, OLDEST_ARCH, check};
use super::faults::Faults;
use super::memory::Pool;
use super::module::{Grid, Loader, Module, is_pinned};
use super::nvrtc::Nvrtc;
use super::placement::Placement;
use super::sys::{self, CUdeviceptr, CUstreamCaptureStatus};
use super::{clusters, emit, timer};
use crate::backend::{Bindings, Buffer, Codegen, Executor, Memory, Stream, Timed, Timer};
use crate::cache::disk::DiskCache;
use crate::plan::{Code, CompiledPlan, Step};
use crate::{Counters, Error, Result};

/// The first driver whose graphs keep the early start of a dependent launch.
const CAPTURES_EARLY_STARTS: u32 = 12030;

/// The elementwise kernel that the copy limit is measured with. It is not generated, so that the limit
/// does not move with the generator.
const COPY_SOURCE: &str = r#"
extern "C" __global__ void __launch_bounds__(128)
copy(const uint4* __restrict__ from, uint4* __restrict__ to, unsigned long long count) {
    unsigned long long first = blockIdx.x * 256ull + threadIdx.x, second = first + 128;
    if (second < count) {
        uint4 a = from[first], b = from[second];
        to[first] = a;
        to[second] = b;
    } else if (first < count) {
        to[first] = from[first];
    }
}
"#;

/// One GPU, with a stream and a memory pool of its own.
pub struct CudaBackend {
    driver: &'static Driver,
    description: Description,
    compiler: Compiler,
    pool: Arc<Pool>,
    loader: Arc<Loader>,
    faults: Faults,
    copy_kernel: OnceLock<Result<Module>>,
}

impl CudaBackend {
    /// Opens the GPU of this number.
    pub fn new(ordinal: usize, disk: Option<Arc<DiskCache>>, counters: Arc<Counters>) -> Result<Self> {
        let driver = Driver::get()?;
        let mut description = driver.describe(ordinal)?;
        let arch = description.gpu.arch;
        if arch < OLDEST_ARCH {
            return Err(Error::Device(format!(
                "cuda:{ordinal} ({}) is sm_{arch}, and the oldest that works is sm_{OLDEST_ARCH}",
                description.name
            )));
        }
        let nvrtc = Nvrtc::find(Some(driver.version / 1000))?;
        description.gpu.arch = nvrtc.arch_for(arch)?;
        let (major, minor) = nvrtc.version();
        description.gpu.parameter_bytes =
            Gpu::room_for_parameters(driver.version.min(1000 * major + 10 * minor));
        let pool = Arc::new(Pool::new(driver.context(ordinal)?, ordinal, &description)?);
        let loader = Arc::new(Loader::new(pool.clone(), counters.clone()));
        let compiler = Compiler { nvrtc, arch, disk, counters };
        description.gpu.max_cluster =
            clusters::largest(&description, &compiler, &pool).unwrap_or_else(|error| {
                tracing::warn!("cuda:{ordinal} gets no clusters, which slows very wide rows: {error}");
                1
            });
        Ok(Self {
            driver,
            description,
            compiler,
            pool,
            loader,
            faults: Faults::default(),
            copy_kernel: OnceLock::new(),
        })
    }

    fn raw(&self, stream: Stream) -> sys::CUstream {
        match stream {
            Stream::Own => self.pool.stream.raw(),
            Stream::Caller(handle) | Stream::Timer(handle) => handle as sys::CUstream,
        }
    }

    /// # Safety
    /// The context must be current, and the stream one of its own.
    unsafe fn capturing(&self, stream: Stream) -> Result<bool> {
        let Stream::Caller(_) = stream else { return Ok(stream != Stream::Own) };
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the caller's promise.
        check(unsafe { sys::cuStreamIsCapturing(self.raw(stream), &mut status) }, "examine the stream")?;
        Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// # Safety
    /// As for [`Executor::run`], with the context current and enough scratch memory.
    unsafe fn launch(&self, plan: &CompiledPlan, bindings: &Bindings<'_>, scratch: usize) -> Result<()> {
        let is_followed = matches!(bindings.stream, Stream::Caller(_)) && !is_pinned(plan);
        let wants_early = self.description.gpu.arch >= 90 && plan.steps.len() > 1;
        let capture_forbids_early = wants_early && self.driver.version < CAPTURES_EARLY_STARTS;
        // The driver is asked only where the answer matters.
        // SAFETY: the caller's promise.
        let capturing = (is_followed || capture_forbids_early) && unsafe { self.capturing(bindings.stream)? };
        let early = wants_early && !(capturing && capture_forbids_early);
        let stream = self.raw(bindings.stream);
        let faults = || self.faults.address(bindings.on_fault);
        let launched = bindings.for_each_step(plan, scratch, faults, |index, step, words| {
            let module: &Module = step.code.loaded()?;
            let is_harmless =
                |before: &Step| !module.placement.would_crowd(step.blocks, step.bytes, before.bytes);
            let early = early && plan.steps[..index].last().is_some_and(is_harmless);
            let grid = Grid { blocks: step.blocks as u32, threads: step.lanes, stream, early };
            // SAFETY: the caller's promise, and the words are the step's own.
            unsafe {
                match &module.table {
                    None => module.launch(&grid, words),
                    Some(table) => {
                        let packed = Parameters::new(words, step.buffers.len(), step.members()).packed(table);
                        module.launch_with_table(&grid, &packed)
                    }
                }
            }
        });
        if is_followed {
            // SAFETY: the caller's promise.
            unsafe { self.loader.note_callers_run(plan, stream, capturing) };
        }
        launched
    }
}

impl Codegen for CudaBackend {
    fn model(&self) -> &str {
        &self.description.name
    }

    fn target(&self) -> Option<Target> {
        Some(Target::Gpu(self.description.gpu))
    }

    fn compile(&self, program: &Program) -> Result<Code> {
        if !program.checks.is_empty() {
            self.faults.prepare(self.pool.context)?;
        }
        let image = self.compiler.code(program)?;
        let mut module = self.loader.load(&image, &emit::entry(program))?;
        module.is_cooperative = program.is_cooperative();
        module.table = program.table.clone();
        let shared_bytes = emit::shared_bytes(program);
        module.ask_for_shared(shared_bytes)?;
        module.placement = Placement::of(program, image.registers, shared_bytes, &self.description.gpu);
        Ok(Code { spilled_bytes: image.spilled_bytes, registers: image.registers, loaded: Box::new(module) })
    }

    fn collect(&self) {
        self.loader.collect();
    }
}

impl Executor for CudaBackend {
    unsafe fn run(&self, plan: &CompiledPlan, bindings: &Bindings<'_>) -> Result<()> {
        let _entered = self.pool.context.enter()?;
        // SAFETY: the caller's promise, and the context is current. Scratch memory belongs to one call
        // until its stream has passed the last launch, so calls on different streams never share any.
        unsafe {
            match (bindings.scratch_for(plan), bindings.stream) {
                (Some(scratch), _) => self.launch(plan, bindings, scratch),
                (None, Stream::Own) => {
                    let scratch = self.pool.allocate(plan.scratch_bytes)?;
                    self.launch(plan, bindings, scratch.address())
                }
                (None, stream) => {
                    let scratch = self.pool.allocate_on(self.raw(stream), plan.scratch_bytes)?;
                    let launched = self.launch(plan, bindings, scratch);
                    launched.and(self.pool.free_on(self.raw(stream), scratch, plan.scratch_bytes))
                }
            }
        }
    }

    fn is_capturing(&self, stream: Stream) -> bool {
        // SAFETY: the context is current, and whoever made a caller's stream has vouched for it.
        self.pool.context.enter().and_then(|_entered| unsafe { self.capturing(stream) }).unwrap_or(true)
    }

    fn synchronize(&self) -> Result<()> {
        self.pool.stream.synchronize()
    }

    fn take_fault(&self) -> Result<()> {
        self.faults.take().map_or(Ok(()), |fault| Err(Error::Data(fault)))
    }
}

impl Memory for CudaBackend {
    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.pool.allocate(bytes).map(Buffer::Cuda)
    }

    unsafe fn zero(&self, to: usize, bytes: usize) -> Result<()> {
        let _entered = self.pool.context.enter()?;
        // SAFETY: the caller's promise, and the context is current.
        check(
            unsafe { sys::cuMemsetD8Async(to as CUdeviceptr, 0, bytes, self.raw(Stream::Own)) },
            "clear memory",
        )
    }

    unsafe fn upload(&self, from: &[u8], to: usize) -> Result<()> {
        let _entered = self.pool.context.enter_relaxed()?;
        let stream = self.raw(Stream::Own);
        // SAFETY: the caller's promise. The slice is borrowed until the stream has finished the copy.
        let status =
            unsafe { sys::cuMemcpyHtoDAsync_v2(to as CUdeviceptr, from.as_ptr().cast(), from.len(), stream) };
        check(status, "copy to the GPU").and_then(|()| self.synchronize())
    }

    unsafe fn download(&self, from: usize, to: *mut u8, bytes: usize) -> Result<()> {
        let _entered = self.pool.context.enter_relaxed()?;
        // SAFETY: the caller's promise, which holds until the stream has finished the copy.
        let status = unsafe {
            sys::cuMemcpyDtoHAsync_v2(to.cast(), from as CUdeviceptr, bytes, self.raw(Stream::Own))
        };
        check(status, "copy from the GPU").and_then(|()| self.synchronize())
    }

    unsafe fn copy(&self, from: usize, to: usize, bytes: usize) -> Result<()> {
        let _entered = self.pool.context.enter()?;
        let stream = self.raw(Stream::Own);
        // SAFETY: the caller's promise, and the context is current.
        let status =
            unsafe { sys::cuMemcpyDtoDAsync_v2(to as CUdeviceptr, from as CUdeviceptr, bytes, stream) };
        check(status, "copy within the GPU")
    }
}

impl Timer for CudaBackend {
    fn timing_sets(&self, bytes: usize) -> usize {
        // With 600 MB in turn, L2 serves none of it. A tensor that fills the device needs no second set.
        let affordable = self.description.memory / 4 / bytes.max(1);
        600_000_000_usize.div_ceil(bytes.max(1)).clamp(6, 64).min(affordable).max(1)
    }

    fn time(&self, sets: usize, call: &mut Timed<'_>) -> Result<Duration> {
        // Whatever is still to be compiled or loaded happens here, outside the capture.
        (0..sets).try_for_each(|set| call(set, Stream::Own))?;
        self.synchronize()?;
        timer::time(self.pool.context, sets, call)
    }

    fn copy_time(&self, bytes: usize) -> Result<Duration> {
        let load =
            || self.loader.load(&self.compiler.nvrtc.compile(COPY_SOURCE, self.compiler.arch)?, "copy");
        let kernel = self.copy_kernel.get_or_init(load).as_ref().map_err(Error::clone)?;
        let (sets, vectors) = (self.timing_sets(bytes), (bytes / 2).div_ceil(16).max(1));
        let buffers: Vec<_> =
            (0..2 * sets).map(|_| self.pool.allocate(16 * vectors)).collect::<Result<_>>()?;
        let pair = |set: usize| (buffers[2 * set].address() as u64, buffers[2 * set + 1].address() as u64);

        let _entered = self.pool.context.enter()?;
        let memory_copy = self.time(sets, &mut |set, stream| {
            let (from, to) = pair(set);
            // SAFETY: the context is current, and both buffers are ours and of this size.
            check(unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, 16 * vectors, self.raw(stream)) }, "copy")
        })?;
        let elementwise = self.time(sets, &mut |set, stream| {
            let (from, to) = pair(set);
            let grid = Grid {
                blocks: vectors.div_ceil(256) as u32,
                threads: 128,
                stream: self.raw(stream),
                early: false,
            };
            // SAFETY: as above, and these are the kernel's three parameters.
            unsafe { kernel.launch(&grid, &[from, to, vectors as u64]) }
        })?;
        Ok(memory_copy.min(elementwise))
    }
}
