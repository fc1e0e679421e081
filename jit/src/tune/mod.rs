//! The tuner: compiles a kernel's candidate schedules, checks and times each on buffers of its own, and
//! keeps the fastest.

mod profile;
mod rig;
mod winners;

use std::sync::Arc;
use std::time::Duration;

use hotfuse_compiler::lower::Extents;
use hotfuse_compiler::model::{Model, Sample};
use hotfuse_compiler::schedule;
use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::target::Target;

use crate::codes::{Built, Codes};
use crate::plan::CompiledPlan;
use crate::sync::interrupt;
use crate::{Counters, Result};
use rig::Rig;
pub(crate) use winners::Winners;

/// A candidate displaces the untuned choice only if it takes at most this share of its time, which is
/// outside the noise of a measurement.
const CLEAR_WIN: f64 = 0.98;

/// What became of one candidate.
#[derive(Clone, Debug)]
pub struct Trial {
    /// The schedule, for people to read.
    pub schedule: String,
    /// Its time, or why it was rejected.
    pub time: Result<Duration, String>,
    /// Whether it won.
    pub chosen: bool,
    /// On a GPU, what the cost model can be fitted to.
    pub sample: Option<Sample>,
}

/// How thoroughly to tune.
#[derive(Clone, Copy, Debug)]
pub enum Effort {
    /// The usual candidates are checked and timed, and the winner is stored.
    Usual,
    /// This many candidates are timed, to fit the cost model to. None is checked or stored.
    Survey(usize),
}

/// The fastest schedule at one of a kernel's sizes, and every trial. The first is the untuned choice, and the others' oracle.
pub(crate) fn measure(
    codes: &Arc<Codes>,
    counters: &Counters,
    kernel: &Kernel,
    size: u64,
    effort: Effort,
) -> Result<(Schedule, Vec<Trial>)> {
    let _span = tracing::debug_span!("tune").entered();
    let count = if let Effort::Survey(count) = effort { count } else { schedule::CANDIDATES };
    let (mut candidates, kernel) =
        (schedule::candidates_at(kernel, size, &codes.target, count), &kernel.at(size));
    let model = if let Target::Gpu(gpu) = codes.target { Some((Model::new(kernel), gpu)) } else { None };
    let builds = codes.build(kernel, &candidates, Extents::Inner)?;
    let launches = builds.iter().flatten().flat_map(|built| &built.launches);
    let rig = Rig::new(&*codes.backend, kernel, launches)?;

    let plan_of = |built: &Built| {
        let mut plan = CompiledPlan::default();
        plan.extend(&built.launches, &built.codes);
        plan
    };
    let first = plan_of(builds[0].as_ref().map_err(Clone::clone)?);
    let expected = matches!(effort, Effort::Usual).then(|| rig.results(&first)).transpose()?;
    let mut trials = Vec::new();
    for (number, (candidate, built)) in candidates.iter().zip(&builds).enumerate() {
        interrupt::check()?;
        let (schedule, time) = match built {
            Err(error) => (format!("{candidate:?}"), Err(error.to_string())),
            Ok(built) => {
                let (plan, schedule) = (plan_of(built), candidate.to_string());
                if built.spilled_bytes() > 0 {
                    (schedule, Err(format!("it spills {} bytes of registers", built.spilled_bytes())))
                } else if let Some(expected) = expected.as_ref().filter(|_| number > 0)
                    && !rig.agrees(&plan, expected)?
                {
                    tracing::warn!(schedule, "a candidate's result differs from the default schedule's");
                    (schedule, Err("its result differs".into()))
                } else {
                    (schedule, Ok(rig.time(&plan)?))
                }
            }
        };
        tracing::debug!(schedule, ?time, "tried a candidate");
        let sample = model.as_ref().zip(built.as_ref().ok());
        let sample = sample.map(|((model, gpu), built)| model.sample(candidate, gpu, built.own().registers));
        trials.push(Trial { schedule, time, chosen: false, sample });
    }

    let score = |number: usize| {
        let handicap = if number == 0 { CLEAR_WIN } else { 1.0 };
        trials[number].time.as_ref().map_or(Duration::MAX, |time| time.mul_f64(handicap))
    };
    let winner = (0..trials.len()).min_by_key(|&number| score(number)).unwrap_or(0);
    trials[winner].chosen = true;
    counters.tuned.add(1);
    Ok((candidates.swap_remove(winner), trials))
}
