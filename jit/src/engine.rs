//! A device with its caches: finds or makes the plan for a call, and runs it.

use std::sync::Arc;
use std::time::Instant;

use hotfuse_compiler::lower::Extents;
use hotfuse_compiler::plan::{Plan, delayed, tunable};
use hotfuse_compiler::schedule;
use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::launch::SCRATCH_ALIGNMENT;
use hotfuse_ir::problem::Problem;
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::size::Outer;
use hotfuse_ir::target::Target;

use crate::backend::{Backend, Bindings, Stream};
use crate::cache::disk::DiskCache;
use crate::cache::memory::Cache;
use crate::call::{Call, Family, History, Key, OuterSize, Placement, Shaped, Signature, Traced};
use crate::codes::Codes;
use crate::plan::CompiledPlan;
use crate::planner::Planner;
use crate::reference::{self, Reference};
use crate::sync::{aside, has_room, with_room};
use crate::tune::{self, Effort, Trial, Winners};
use crate::{Counters, Error, Result, Settings, Tuning};

/// A graph of more nodes may take long enough to partition that its caller must be free to interrupt that.
const FEW_NODES: usize = 1024;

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
    /// The reference interpreter has none.
    planner: Option<Arc<Planner>>,
    calls: Cache<Box<[u64]>, Call>,
    families: Cache<Box<[u64]>, Family>,
    histories: Cache<u64, History>,
}

impl Engine {
    /// Opens a device.
    pub fn new(hardware: Hardware, settings: Settings) -> Result<Self> {
        let (counters, disk) = (Arc::<Counters>::default(), disk_cache(&settings));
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
        Ok(Self::assemble(backend, counters, disk, settings))
    }

    /// An engine over any back end, such as one that stands in for a GPU in a test.
    pub fn with_backend(backend: Arc<dyn Backend>, settings: Settings) -> Self {
        Self::assemble(backend, Arc::default(), disk_cache(&settings), settings)
    }

    fn assemble(
        backend: Arc<dyn Backend>,
        counters: Arc<Counters>,
        disk: Option<Arc<DiskCache>>,
        settings: Settings,
    ) -> Self {
        let entries = settings.cache_entries;
        let planner = backend.target().map(|target| {
            Arc::new(Planner {
                winners: Winners::new(backend.clone(), disk, entries),
                codes: Codes::new(backend.clone(), target, &settings),
                counters: counters.clone(),
                settings,
            })
        });
        let (calls, families, histories) = (Cache::new(entries), Cache::new(entries), Cache::new(entries));
        Self { backend, counters, planner, calls, families, histories }
    }

    /// The back end, for memory and timing.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// What the engine has done.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// The cache's entry for a signature. Threads that miss on one call `trace` once between them, or not at all
    /// if a trace for another outer size holds for this one. `trace` must take [`OuterSize::of`] the inputs as its symbol.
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
            let history = self.histories.get_or_default(&signature.function)?;
            // The reference interpreter checks the compiler, so it relies on no trace for another size.
            let outer = OuterSize::of(signature.inputs).filter(|_| self.planner.is_some());
            if let Some(outer) = &outer {
                key.clear();
                signature.write_family(outer, &mut key);
                let family = self.families.get(&key[..]).filter(|_| signature.has_one_body);
                if let Some(shared) = family.and_then(|family| family.find(outer.value)) {
                    let shaped = Shaped::resized(signature, shared.program.clone(), outer.value)?;
                    return Ok(Call::new(shaped, history, Some(shared)));
                }
            }
            history.trace_miss(signature);
            let shaped = Shaped::new(signature, self.timed(trace)?)?;
            let is_shared = outer.is_some() && !shaped.program.traced.graph.outer.is_pinned();
            let family = is_shared.then(|| self.families.get_or_default(&key[..].into())).transpose()?;
            let shared = family.map(|family| family.admit(&shaped.program));
            Ok(Call::new(shaped, history, shared))
        })
    }

    /// Plans for aligned tensors, with each output over the input tensor that `in_place` names.
    pub fn prepare(&self, call: &Call, in_place: &[Option<usize>], stream: Stream) -> Result<Needs> {
        let Some(planner) = &self.planner else { return Ok(Needs::default()) };
        let mut placement = Placement::default();
        placement.expect(&call.shaped, in_place);
        let needs =
            |plan: &CompiledPlan| Ok(Needs { launches: plan.steps.len(), scratch_bytes: plan.scratch_bytes });
        call.with_plan(&placement, || self.plan(planner, call, &placement, stream), needs)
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
        shaped.program.preconditions.test(bindings.scalars).map_err(Error::Argument)?;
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
            self.planner.as_ref().map(|planner| &planner.codes.target),
            bindings.inputs,
            bindings.outputs,
        )?;
        let Some(planner) = &self.planner else {
            // SAFETY: the caller's promise.
            return unsafe { reference::run(shaped, bindings) };
        };
        let launch = |plan: &CompiledPlan| {
            let _span = tracing::trace_span!("launch", launches = plan.steps.len()).entered();
            self.counters.launches.add(plan.steps.len() as u64);
            // SAFETY: the caller's promise, and the plan is for this placement.
            unsafe { self.backend.run(plan, bindings) }
        };
        call.with_plan(&placement, || self.plan(planner, call, &placement, bindings.stream), launch)
    }

    #[cold]
    fn plan(
        &self,
        planner: &Arc<Planner>,
        call: &Call,
        placement: &Placement,
        stream: Stream,
    ) -> Result<CompiledPlan> {
        let (size, make) = (call.shaped.size, || self.new_plan(planner, call, placement, stream));
        match &call.shared {
            Some(shared) => shared.plan(placement, size, make),
            None => Ok(make()?.0),
        }
    }

    fn new_plan(
        &self,
        planner: &Arc<Planner>,
        call: &Call,
        placement: &Placement,
        stream: Stream,
    ) -> Result<(CompiledPlan, Outer)> {
        let (problem, capturing) = (placement.problem(&call.shaped), self.backend.is_capturing(stream));
        let tunes = match planner.settings.tuning {
            Tuning::On => true,
            Tuning::Cached => call.shaped.program.traced.wants_tuning,
            Tuning::Off | Tuning::Candidate(_) => false,
        };
        let is_brief = problem.graph.ids().len() <= FEW_NODES && !tunes;
        let (planner, history, class) = (planner.clone(), call.history.clone(), History::class(&call.shaped));
        let plan =
            move || planner.compile(&problem, |kernels| history.extents(class, kernels), tunes, capturing);
        let plan = self.timed(|| if is_brief && has_room() { plan() } else { aside(plan) })?;
        self.counters.plans.add(1);
        Ok(plan)
    }

    fn timed<R>(&self, work: impl FnOnce() -> R) -> R {
        let start = Instant::now();
        let result = work();
        self.counters.compile_nanos.add(start.elapsed().as_nanos() as u64);
        result
    }

    fn planner(&self) -> Result<&Arc<Planner>> {
        self.planner.as_ref().ok_or_else(reference::no_kernels)
    }

    /// What the engine plans for.
    pub fn target(&self) -> Result<Target> {
        Ok(self.planner()?.codes.target)
    }

    /// The plan that a problem would get, with stored winners but with nothing compiled or measured.
    pub fn explain(&self, problem: &Problem) -> Result<Plan> {
        let (planner, problem) = (self.planner()?.clone(), problem.clone());
        aside(move || planner.plan(&problem, |_| Extents::Inner, false))
    }

    /// The outputs of a problem that would wait in scratch memory, found with nothing compiled.
    pub fn delayed(&self, problem: &Problem) -> Result<Vec<usize>> {
        let target = self.target()?;
        Ok(with_room(|| delayed(problem, &target)))
    }

    /// The tuner's candidates for each of a problem's kernels.
    pub fn candidates(&self, problem: &Problem) -> Result<Vec<Vec<Schedule>>> {
        let target = self.target()?;
        let kernels = with_room(|| tunable(problem, &target));
        Ok(kernels.iter().map(|kernel| schedule::candidates(kernel, &target, schedule::CANDIDATES)).collect())
    }

    /// Measures the candidates for each of a problem's kernels afresh, and stores the winners.
    pub fn tune(&self, problem: &Problem, effort: Effort) -> Result<Vec<Vec<Trial>>> {
        let planner = self.planner()?;
        let tune = |kernel: &Kernel| {
            let size = problem.graph.outer.value();
            let (winner, trials) = tune::measure(&planner.codes, &self.counters, kernel, size, effort)?;
            if let Effort::Usual = effort {
                planner.winners.store(kernel, &planner.codes.target, winner);
            }
            Ok(trials)
        };
        let kernels = with_room(|| tunable(problem, &planner.codes.target));
        let trials = self.timed(|| with_room(|| kernels.iter().map(tune).collect()));
        self.backend.collect();
        trials
    }
}

fn disk_cache(settings: &Settings) -> Option<Arc<DiskCache>> {
    settings.cache_dir.as_ref().map(|folder| Arc::new(DiskCache::new(folder, settings.cache_bytes)))
}
