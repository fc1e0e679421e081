//! From a problem to a plan: partition, choose schedules, lower, and compile what the cache lacks.

use std::sync::Arc;

use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::launch::Launch;
use hotfuse_ir::lower::Extents;
use hotfuse_ir::partition::partition;
use hotfuse_ir::problem::Problem;
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::target::Target;

use crate::backend::{Backend, Code};
use crate::cache::Digest;
use crate::cache::memory::Cache;
use crate::plan::{self, Plan};
use crate::sync::{aside, interrupt, parallel_map};
use crate::tune::{self, Winners};
use crate::{Counters, Error, Result, Settings, Tuning, dump, schedule};

/// Each step costs a compile, and the first nearly always ends the spill.
const MOST_STEPS_DOWN: usize = 4;
/// A GPU's grid holds no more, and generated code takes a block's number apart in 31 bits.
const MOST_BLOCKS: u64 = i32::MAX as u64;

/// Makes plans for one device, sharing code between them.
pub(crate) struct Planner {
    pub backend: Arc<dyn Backend>,
    pub target: Target,
    pub settings: Settings,
    pub counters: Arc<Counters>,
    pub winners: Winners,
    pub codes: Cache<Digest, Code>,
}

/// A kernel's launches with their code.
pub(crate) struct Built {
    pub launches: Vec<Launch>,
    pub codes: Vec<Arc<Code>>,
}

impl Built {
    /// The spills of the launch that the kernel's schedule shapes. A finisher has a schedule of its own.
    pub fn spilled_bytes(&self) -> u32 {
        self.codes.first().map_or(0, |code| code.spilled_bytes)
    }
}

impl Planner {
    /// Plans a problem. While a graph is being captured, nothing is measured and nothing waits for the GPU.
    pub fn plan(
        self: &Arc<Self>,
        problem: &Problem,
        extents: impl FnOnce(&[Kernel]) -> Extents,
        capturing: bool,
    ) -> Result<Plan> {
        let partition =
            tracing::debug_span!("fuse").in_scope(|| partition(problem, &schedule::limits(&self.target)));
        let kernels = &partition.kernels;
        let extents = extents(kernels);
        if self.settings.tuning == Tuning::On && !capturing {
            for kernel in kernels {
                // An untuned kernel is still right, so a failure to measure must not fail the call.
                match self.winners.find_or_tune(kernel, &self.target, || tune::winner(self, kernel)) {
                    Ok(()) => {}
                    Err(Error::Interrupted) => return Err(Error::Interrupted),
                    Err(error) => tracing::warn!("a kernel was not tuned: {error}"),
                }
            }
        }

        let choose = |kernel| interrupt::check().map(|()| self.schedule(kernel));
        let schedules: Vec<Schedule> = kernels.iter().map(choose).collect::<Result<_>>()?;
        let requests: Vec<_> = kernels.iter().zip(&schedules).collect();
        let mut plan = Plan::default();
        let mut launches = Vec::new();
        for (built, (kernel, schedule)) in self.build(&requests, extents)?.into_iter().zip(requests) {
            let built = self.without_spills(built?, kernel, schedule, extents)?;
            plan.extend(&built.launches, &built.codes);
            launches.push(built.launches);
        }
        if let Some(folder) = &self.settings.dump {
            dump::write(folder, &partition, &launches, &self.target);
        }
        if !capturing {
            self.backend.collect();
        }
        Ok(plan)
    }

    /// The schedule that the settings ask for, with nothing measured.
    pub fn schedule(&self, kernel: &Kernel) -> Schedule {
        let chosen = match self.settings.tuning {
            Tuning::Off => None,
            Tuning::Cached | Tuning::On => self.winners.find(kernel, &self.target),
            Tuning::Candidate(number) => schedule::candidates(kernel, &self.target)
                .into_iter()
                .take(number.saturating_add(1))
                .next_back(),
        };
        chosen.unwrap_or_else(|| schedule::choose(kernel, &self.target))
    }

    /// Lowers kernels, and compiles all their new programs in parallel.
    pub fn build(
        self: &Arc<Self>,
        requests: &[(&Kernel, &Schedule)],
        extents: Extents,
    ) -> Result<Vec<Result<Built>>> {
        let lower = |&(kernel, chosen): &(&Kernel, &Schedule)| {
            interrupt::check().map(|()| plan::launches(kernel, chosen, &self.target, extents))
        };
        let lowered: Vec<Vec<Launch>> =
            tracing::debug_span!("lower").in_scope(|| requests.iter().map(lower).collect::<Result<_>>())?;
        let digests: Vec<_> = lowered.iter().flatten().map(|launch| Digest::of(&launch.program)).collect();
        let known: Vec<_> = digests.iter().filter_map(|digest| self.codes.get(digest).map(Ok)).collect();
        let (lowered, codes) = match digests.len() - known.len() {
            0 => (lowered, known),
            missing => {
                let planner = self.clone();
                aside(move || {
                    let wanted: Vec<_> = digests.into_iter().zip(lowered.iter().flatten()).collect();
                    let threads = planner.settings.threads.min(missing);
                    let codes =
                        parallel_map(&wanted, threads, |&(digest, launch)| planner.code(digest, launch))?;
                    Ok((lowered, codes))
                })?
            }
        };
        let mut codes = codes.into_iter();
        let join = |launches: Vec<Launch>| {
            let codes: Vec<_> = codes.by_ref().take(launches.len()).collect();
            if let Some(launch) = launches.iter().find(|launch| launch.blocks > MOST_BLOCKS) {
                return Err(Error::Limit(format!(
                    "a kernel needs {} blocks under the schedule `{}`, and the limit is 2^31 - 1",
                    launch.blocks, launch.schedule
                )));
            }
            Ok(Built { launches, codes: codes.into_iter().collect::<Result<_>>()? })
        };
        Ok(lowered.into_iter().map(join).collect())
    }

    fn code(&self, digest: Digest, launch: &Launch) -> Result<Arc<Code>> {
        self.codes.get_or_make(digest, || {
            let _span = tracing::debug_span!("compile", kernel = format!("{digest:.12}")).entered();
            tracing::debug!(reason = "no kernel in memory has this program", "kernel cache miss");
            self.backend.compile(&launch.program)
        })
    }

    /// Steps the schedule down until the GPU's compiler keeps every value in a register.
    fn without_spills(
        self: &Arc<Self>,
        built: Built,
        kernel: &Kernel,
        first: &Schedule,
        extents: Extents,
    ) -> Result<Built> {
        let build = |schedule: &Schedule, extents| self.build(&[(kernel, schedule)], extents)?.remove(0);
        let mut best = built;
        if best.spilled_bytes() > 0 {
            // Which form a call gets depends on the shapes that came before it, and the order of a sum must
            // not. So a schedule steps down only if both forms spill, and then always from the same one.
            let specialized = matches!(extents, Extents::Inner);
            let other = build(first, if specialized { Extents::None } else { Extents::Inner })?;
            if other.spilled_bytes() == 0 || !specialized {
                best = other;
            }
        }
        let mut current = first.clone();
        for _ in 0..MOST_STEPS_DOWN {
            if best.spilled_bytes() == 0 {
                break;
            }
            self.counters.spills.add(1);
            let Some(next) = schedule::step_down(kernel, &current, &self.target) else { break };
            tracing::info!(
                bytes = best.spilled_bytes(),
                schedule = best.launches[0].schedule,
                "registers spill: stepping down"
            );
            let built = build(&next, Extents::Inner)?;
            if built.spilled_bytes() < best.spilled_bytes() {
                best = built;
            }
            current = next;
        }
        for (launch, code) in best.launches.iter().zip(&best.codes).filter(|(_, code)| code.spilled_bytes > 0)
        {
            tracing::warn!(
                bytes = code.spilled_bytes,
                schedule = launch.schedule,
                "a kernel spills registers, and may be slow"
            );
        }
        Ok(best)
    }
}
