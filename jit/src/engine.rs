//! A device with its caches: finds or makes the plan for a call, and runs it.

use std::sync::Arc;
use std::time::Instant;

use hotfuse_ir::launch::SCRATCH_ALIGNMENT;
use hotfuse_ir::problem::Problem;
use hotfuse_ir::target::Target;

use crate::backend::{Backend, Bindings, Stream};
use crate::cache::disk::DiskCache;
use crate::cache::memory::Cache;
use crate::call::{Call, History, Key, Placement, Shaped, Signature, Traced};
use crate::reference::{self, Reference};
use crate::{Counters, Error, Result, Settings};

/// A kind of device, and which one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hardware {
    /// The host, with compiled kernels.
    Cpu,
    /// The GPU of this number.
    Cuda(usize),
    /// The host, with the reference interpreter.
    Reference,
}

/// The size of a plan.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// The number of launches.
    pub launches: usize,
    /// The scratch memory of a run.
    pub scratch_bytes: usize,
}

/// One device's back end, caches and counters.
pub struct Engine {
    backend: Arc<dyn Backend>,
    counters: Arc<Counters>,
    calls: Cache<Box<[u64]>, Call>,
    histories: Cache<u64, History>,
}

impl Engine {
    /// Opens a device.
    pub fn new(hardware: Hardware, settings: Settings) -> Result<Self> {
        let counters = Arc::<Counters>::default();
        let disk =
            settings.cache_dir.as_ref().map(|folder| Arc::new(DiskCache::new(folder, settings.cache_bytes)));
        let backend: Arc<dyn Backend> = match hardware {
            Hardware::Reference => Arc::new(Reference),
            #[cfg(feature = "cpu")]
            Hardware::Cpu => Arc::new(crate::cpu::CpuBackend::new(&settings, counters.clone())),
            #[cfg(feature = "cuda")]
            Hardware::Cuda(ordinal) => {
                Arc::new(crate::cuda::CudaBackend::new(ordinal, disk.clone(), counters.clone())?)
            }
            #[cfg(not(feature = "cpu"))]
            Hardware::Cpu => return Err(Error::Device("hotfuse was built without its `cpu` feature".into())),
            #[cfg(not(feature = "cuda"))]
            Hardware::Cuda(_) => {
                return Err(Error::Device("hotfuse was built without its `cuda` feature".into()));
            }
        };
        let entries = settings.cache_entries;
        if backend.target().is_some() {
            return Err(Error::Device("only the reference device runs programs yet".into()));
        }
        Ok(Self { backend, counters, calls: Cache::new(entries), histories: Cache::new(entries) })
    }

    /// The back end, for memory and timing.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// What the engine has done.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// The cache's entry for a signature. Threads that miss on one call `trace` once between them.
    pub fn call<E: From<Error>>(
        &self,
        signature: &Signature<'_>,
        trace: impl FnOnce() -> Result<Traced, E>,
    ) -> Result<Arc<Call>, E> {
        let mut key = Key::new();
        signature.write(&mut key);
        if let Some(call) = self.calls.get(&key[..]) {
            return Ok(call);
        }
        self.calls.get_or_make(key[..].into(), || {
            let history =
                self.histories.get_or_make(signature.function, || Ok::<_, E>(History::default()))?;
            history.trace_miss(signature);
            let traced = self.timed(trace)?;
            Ok(Call::new(Shaped::new(signature, traced)?, history))
        })
    }

    /// Plans for aligned tensors, with each output over the input tensor that `in_place` names.
    pub fn prepare(&self, call: &Call, in_place: &[Option<usize>], stream: Stream) -> Result<Needs> {
        Ok(Needs::default())
    }

    /// Runs a call of this engine's. A placement that is new for it is planned first.
    ///
    /// # Safety
    /// Each address must be that of a tensor of the call's geometry in this device's memory, and any
    /// scratch and stream must be this device's. Until the launches are done, nothing else may write any
    /// of that memory, nor read the outputs or the scratch.
    pub unsafe fn run(&self, call: &Call, bindings: &Bindings<'_>) -> Result<()> {
        let shaped = &call.shaped;
        let bound = [bindings.inputs.len(), bindings.scalars.len(), bindings.outputs.len()];
        let needed = [shaped.inputs.len(), shaped.scalars.len(), shaped.outputs.len()];
        if bound != needed {
            return Err(Error::Argument(format!(
                "the call takes {needed:?} tensors, scalars and outputs, but got {bound:?}"
            )));
        }
        if let Some((address, 1..)) = bindings.scratch
            && (address == 0 || !address.is_multiple_of(SCRATCH_ALIGNMENT as usize))
        {
            return Err(Error::Argument(format!(
                "the scratch memory at {address:#x} is null or not aligned to {SCRATCH_ALIGNMENT} bytes"
            )));
        }
        let mut placement = Placement::default();
        placement.observe(
            shaped,
            None,
            bindings.inputs,
            bindings.outputs,
        )?;
        // SAFETY: the caller's promise.
        unsafe { reference::run(shaped, bindings) }
    }

    fn timed<R>(&self, work: impl FnOnce() -> R) -> R {
        let start = Instant::now();
        let result = work();
        self.counters.compile_nanos.add(start.elapsed().as_nanos() as u64);
        result
    }
}
