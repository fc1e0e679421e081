//! Makes a problem ready to run: has it planned with the tuner's winners, compiles it, and retries what spills.

use std::mem;
use std::sync::Arc;

use hotfuse_compiler::lower::Extents;
use hotfuse_compiler::plan::{self, Plan, PlannedKernel};
use hotfuse_compiler::schedule;
use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::problem::Problem;
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::size::Outer;

use crate::codes::{Built, Codes};
use crate::plan::CompiledPlan;
use crate::sync::interrupt;
use crate::tune::{self, Effort, Winners};
use crate::{Counters, Error, Result, Settings, Tuning, dump};

/// Each step costs a compile, and the first nearly always ends the spill.
const MOST_STEPS_DOWN: usize = 4;

/// Makes the plans of one device.
pub(crate) struct Planner {
    pub codes: Arc<Codes>,
    pub settings: Settings,
    pub counters: Arc<Counters>,
    pub winners: Winners,
}

impl Planner {
    /// Plans and compiles a problem, and says which outer sizes the result holds for. If it `tunes`, a kernel that
    /// has no winner is measured. While a graph is being captured, none is, and nothing waits for the GPU.
    pub fn compile(
        &self,
        problem: &Problem,
        extents: impl FnOnce(&[Kernel]) -> Extents,
        tunes: bool,
        capturing: bool,
    ) -> Result<(CompiledPlan, Outer)> {
        let mut plan = self.plan(problem, extents, tunes && !capturing)?;
        let lowered = plan.kernels.iter_mut().map(|planned| mem::take(&mut planned.launches)).collect();
        let mut codes = Vec::new();
        for (built, planned) in self.codes.compile(lowered)?.into_iter().zip(&mut plan.kernels) {
            let built = self.without_spills(built?, planned, plan.extents)?;
            codes.push(built.codes);
            planned.launches = built.launches;
        }
        // A kernel that spilled has new launches.
        plan.bind();
        let mut compiled = CompiledPlan::default();
        plan.kernels
            .iter()
            .zip(&codes)
            .for_each(|(planned, codes)| compiled.extend(&planned.launches, codes));
        if let Some(folder) = &self.settings.dump {
            dump::write(folder, &plan, &self.codes.target);
        }
        if !capturing {
            self.codes.backend.collect();
        }
        Ok((compiled, plan.sizes()))
    }

    /// Plans a problem with the stored winners. If it `measures`, a kernel that has none is tuned first.
    pub fn plan(
        &self,
        problem: &Problem,
        extents: impl FnOnce(&[Kernel]) -> Extents,
        measures: bool,
    ) -> Result<Plan> {
        plan::plan(problem, &self.codes.target, extents, |kernel| {
            if measures {
                self.tune(kernel, problem.graph.outer.value())?;
            }
            interrupt::check().map(|()| self.winner(kernel))
        })
    }

    /// Makes sure that a winner is stored. An untuned kernel is still right, so only an interrupt fails the call.
    fn tune(&self, kernel: &Kernel, size: u64) -> Result<()> {
        let measure = || {
            tune::measure(&self.codes, &self.counters, kernel, size, Effort::Usual).map(|(winner, _)| winner)
        };
        match self.winners.find_or_tune(kernel, &self.codes.target, measure) {
            Ok(()) => {}
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Err(error) => tracing::warn!("a kernel was not tuned: {error}"),
        }
        Ok(())
    }

    /// The schedule that the settings put before that of the rules.
    fn winner(&self, kernel: &Kernel) -> Option<Schedule> {
        let target = &self.codes.target;
        match self.settings.tuning {
            Tuning::Off => None,
            Tuning::Cached | Tuning::On => self.winners.find(kernel, target),
            // Those of the largest size, so that it does not matter which size came first.
            Tuning::Candidate(number) => schedule::candidates(kernel, target, schedule::CANDIDATES)
                .into_iter()
                .take(number.saturating_add(1))
                .next_back(),
        }
    }

    /// Steps the schedule down until the GPU's compiler keeps every value in a register.
    fn without_spills(&self, built: Built, planned: &PlannedKernel, extents: Extents) -> Result<Built> {
        let (kernel, first) = (&planned.kernel, &planned.schedule);
        let build = |schedule: &Schedule, extents| {
            interrupt::check()?;
            self.codes.compile(vec![planned.launches_under(schedule, &self.codes.target, extents)])?.remove(0)
        };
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
        let (mut current, mut spilled) = (first.clone(), best.spilled_bytes());
        for _ in 0..MOST_STEPS_DOWN {
            if best.spilled_bytes() == 0 {
                break;
            }
            self.counters.spills.add(1);
            let Some(next) = schedule::step_down(kernel, &current, spilled, &self.codes.target) else {
                break;
            };
            tracing::info!(
                bytes = best.spilled_bytes(),
                schedule = %current,
                "registers spill: stepping down"
            );
            let built = build(&next, Extents::Inner)?;
            (current, spilled) = (next, built.spilled_bytes());
            if spilled < best.spilled_bytes() {
                best = built;
            }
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
