//! Shares work among as many threads as pay, and keeps long work open to an interrupt.

use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use hotfuse_ir::fault::Fault;

use super::codegen::Stop;
use super::openmp::Team;
use super::threads::{Order, Task, Threads};
use crate::plan::Step;
use crate::sync::{interrupt, lock, supervised};
use crate::{Error, Result};

/// A helper takes about 11 µs to wake, so each must get several times that.
const NANOS_A_SLEEPER: u64 = 40_000;
/// The same for a thread that is awake, as a member of a host's team mostly is.
pub(super) const NANOS_A_THREAD: u64 = 8_000;
/// The shortest claim on the shared counter of blocks.
const NANOS_A_CLAIM: u64 = 4_000;
/// A launch that lasts longer leaves its caller free to stop it, at the cost of starting a thread. Estimates are
/// low, by up to 30 times.
const NANOS_UNINTERRUPTED: u64 = 5_000_000;
/// What one core moves and computes in a nanosecond when its data is in the outer caches.
pub(super) const BYTES_A_NANO: u64 = 24;
const INSTRUCTIONS_A_NANO: u64 = 24;

/// About the time that one core takes for a launch.
pub(super) fn nanos(step: &Step) -> u64 {
    (step.bytes / BYTES_A_NANO).max(step.work / INSTRUCTIONS_A_NANO)
}

/// Whether work of this length is surely too brief for a second thread.
pub(super) fn is_brief(nanos: u64) -> bool {
    nanos < 2 * NANOS_A_THREAD
}

/// The threads of one run, and the order in which they claim blocks.
#[derive(Clone, Copy)]
pub(super) struct Crew<'a> {
    pub threads: &'a Threads,
    /// Whether they may be those of the caller's OpenMP team.
    pub openmp: bool,
    pub order: Order,
}

impl Crew<'_> {
    /// Calls `task` on stretches that cover `count` blocks, which take one core about so long.
    pub fn share(
        self,
        count: u64,
        nanos: u64,
        task: &(dyn Fn(Range<u64>, Option<&Stop>) + Sync),
    ) -> Result<()> {
        interrupt::check()?;
        let team = self.openmp.then(Team::of_caller).flatten();
        let are_awake = team.is_some() || self.threads.are_busy();
        let threads = nanos / if are_awake { NANOS_A_THREAD } else { NANOS_A_SLEEPER };
        let most = team.map_or(usize::MAX, |team| team.size).min(self.threads.count());
        let threads = (threads.min(count) as usize).clamp(1, most);
        let blocks_in = |time: u64| count * time / nanos;
        let grain = blocks_in(NANOS_A_CLAIM);
        let spread = |team: Option<Team>, task: &Task<'_>| match team {
            Some(team) => Threads::run_on(team, threads, count, grain, self.order, task),
            None => self.threads.run(threads, count, grain, self.order, task),
        };
        if nanos / (threads as u64) < NANOS_UNINTERRUPTED {
            spread(team, &|blocks| task(blocks, None));
            return Ok(());
        }
        let (stop, piece) = (Stop::default(), blocks_in(NANOS_UNINTERRUPTED).max(1));
        let in_pieces = |blocks: Range<u64>| {
            for start in blocks.clone().step_by(piece as usize).take_while(|_| !stop.is_requested()) {
                task(start..blocks.end.min(start + piece), Some(&stop));
            }
        };
        // A team is its caller's, and that thread has to stay free.
        supervised(|| spread(None, &in_pieces), || stop.request())
    }
}

/// What went wrong in the blocks of some launches. Of their faults it keeps the earliest, whatever the threads.
#[derive(Default)]
pub(super) struct Findings {
    failure: OnceLock<Error>,
    fault: Mutex<Option<((usize, u64), Fault)>>,
}

impl Findings {
    /// Takes the outcome of a stretch of blocks, given its launch's number and its first block.
    pub fn note(&self, place: (usize, u64), outcome: Result<Option<Fault>>) {
        match outcome {
            Ok(None) => {}
            Ok(Some(fault)) => {
                let mut first = lock(&self.fault);
                if first.as_ref().is_none_or(|(earliest, _)| place < *earliest) {
                    *first = Some((place, fault));
                }
            }
            Err(error) => _ = self.failure.get_or_init(|| error),
        }
    }

    /// Whether some blocks could not run.
    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    pub fn outcome(self) -> Result<Option<Fault>> {
        self.failure.into_inner().map_or_else(|| Ok(lock(&self.fault).take().map(|(_, fault)| fault)), Err)
    }
}
