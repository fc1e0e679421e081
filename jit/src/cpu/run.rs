//! Runs a plan's launches, alone or in chains.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use hotfuse_ir::fault::Fault;
use hotfuse_ir::launch::Parameters;
use smallvec::SmallVec;

use super::chain::{Chain, Link};
use super::codegen::Stop;
use super::crew::{Crew, Findings, is_brief, nanos};
use super::spare::{WORKSPACE, with_spare};
use super::threads::Order;
use super::{codegen, float_mode, members};
use crate::backend::Bindings;
use crate::plan::{CompiledPlan, Step};
use crate::sync::interrupt;
use crate::{Counters, Result};

/// Between two looks at the clock, a plan runs this many launches that are too brief for threads.
const BRIEF_LAUNCHES: usize = 32;
/// The bytes of a launch from which its start may have left the cache by its end.
const FILLS_CACHE: u64 = 16 << 20;
/// The bytes of a launch from which it may be part of a chain. Fewer stay in the cache anyway.
const CHAINED_FROM: u64 = 512 << 10;

/// A program's machine code.
pub(super) struct Kernel {
    pub code: codegen::Code,
    pub counters: Arc<Counters>,
}

impl Drop for Kernel {
    fn drop(&mut self) {
        self.counters.unloaded.add(1);
    }
}

/// Runs all steps, and reports the first fault.
///
/// # Safety
/// The memory must be as [`Executor::run`](crate::backend::Executor::run) asks, and the scratch this call's alone.
pub(super) unsafe fn plan(
    crew: Crew<'_>,
    plan: &CompiledPlan,
    bindings: &Bindings<'_>,
    scratch: usize,
) -> Result<()> {
    let mut run = Run { steps: &plan.steps, crew, chain: Chain::default(), first_fault: None };
    let give = |index, _: &Step, words: &[u64]| {
        if index % BRIEF_LAUNCHES == BRIEF_LAUNCHES - 1 {
            interrupt::check()?;
        }
        // SAFETY: the caller's promise.
        unsafe { run.give(index, words) }
    };
    bindings.for_each_step(plan, scratch, || 0, give)?;
    // SAFETY: every step has been given.
    unsafe { run.catch_up(plan.steps.len()) }?;
    bindings.outcome(run.first_fault)
}

/// Runs some blocks of a step on this thread, and returns the first fault.
///
/// # Safety
/// `words` must be the parameters of the step or of one of its members, on memory as [`plan`] asks. The blocks
/// must be its own, and all that they wait for must have run.
unsafe fn run_blocks(
    step: &Step,
    words: &[u64],
    blocks: Range<u64>,
    stop: Option<&Stop>,
) -> Result<Option<Fault>> {
    let Kernel { code, .. } = step.code.loaded()?;
    with_spare(&WORKSPACE, code.workspace_bytes(), |workspace| {
        // SAFETY: the caller's promise, and the workspace is large enough, aligned and this thread's alone.
        float_mode::by_default(|| unsafe {
            code.run_until(stop, words.as_ptr(), workspace as *mut u8, blocks)
        })
    })
}

/// Runs a step, and returns the fault of its earliest block that has one.
///
/// # Safety
/// `words` must be the step's parameters, on memory as [`plan`] asks, and all earlier steps must have run.
unsafe fn run_alone(crew: Crew<'_>, step: &Step, words: &[u64]) -> Result<Option<Fault>> {
    // SAFETY: the caller's promise, and the blocks below are the step's own.
    let run_on =
        |words: &[u64], blocks, stop: Option<&Stop>| unsafe { run_blocks(step, words, blocks, stop) };
    // From here on, the blocks of a launch that has members are the units of their effort.
    let count = step.members().last().map_or(step.blocks, |last| last.effort.end);
    let run = |blocks: Range<u64>, stop: Option<&Stop>| {
        if step.members().is_empty() {
            return run_on(words, blocks, stop);
        }
        members::blocks_in(step.members(), blocks).try_fold(None, |first: Option<Fault>, (member, blocks)| {
            let words: SmallVec<[u64; 32]> =
                Parameters::new(words, step.buffers.len(), step.members()).of(member).collect();
            Ok(first.or(run_on(&words, blocks, stop)?))
        })
    };
    if is_brief(nanos(step)) {
        return run(0..count, None);
    }
    let findings = Findings::default();
    crew.share(count, nanos(step), &|blocks, stop| findings.note((0, blocks.start), run(blocks, stop)))?;
    findings.outcome()
}

/// The same, for the steps of a chain.
///
/// # Safety
/// The chain must have a link for each step, with words as for [`run_alone`].
unsafe fn run_chain(crew: Crew<'_>, steps: &[Step], chain: &Chain<'_>) -> Result<Option<Fault>> {
    if let [step] = steps {
        // SAFETY: the caller's promise.
        return unsafe { run_alone(crew, step, &chain.link(0).words) };
    }
    let findings = Findings::default();
    // The last launch draws in what it needs of the others, which is mostly all.
    for last in (0..steps.len()).rev().filter(|&last| !chain.is_done(last)) {
        let time = steps[..=last].iter().map(nanos).fold(1, u64::saturating_add);
        crew.share(steps[last].blocks, time, &|blocks, stop| {
            chain.complete(last, blocks, &|link, block| {
                if !(findings.has_failed() || stop.is_some_and(Stop::is_requested)) {
                    // SAFETY: the caller's promise, and the chain has run what this block waits for.
                    let outcome =
                        unsafe { run_blocks(&steps[link], &chain.link(link).words, block..block + 1, stop) };
                    findings.note((link, block), outcome);
                }
            });
        })?;
    }
    findings.outcome()
}

/// One run of a plan.
struct Run<'a> {
    steps: &'a [Step],
    crew: Crew<'a>,
    /// The last steps that were given, which have yet to run.
    chain: Chain<'a>,
    first_fault: Option<Fault>,
}

impl Run<'_> {
    /// Runs a step, now or with later ones.
    ///
    /// # Safety
    /// Steps must be given in order, each with its parameters, on memory as [`plan`] asks.
    unsafe fn give(&mut self, index: usize, words: &[u64]) -> Result<()> {
        let step = &self.steps[index];
        let course = step.course.as_ref().filter(|_| step.bytes >= CHAINED_FROM && self.steps.len() > 1);
        let link = course.map(|course| Link { blocks: step.blocks, course, words: words.into() });
        if !link.as_ref().is_some_and(|link| self.chain.suits(link)) {
            // SAFETY: the caller's promise.
            unsafe { self.catch_up(index) }?;
        }
        match link {
            Some(link) => self.chain.push(link),
            // SAFETY: the caller's promise, and no earlier step is left.
            None => self.record(unsafe { run_alone(self.crew, step, words) }?, step),
        }
        Ok(())
    }

    /// Runs the steps before `end` that have yet to.
    ///
    /// # Safety
    /// Just those must have been given.
    unsafe fn catch_up(&mut self, end: usize) -> Result<()> {
        let steps = &self.steps[end - self.chain.len()..end];
        if let Some(last) = steps.last() {
            let chain = mem::take(&mut self.chain);
            // SAFETY: the promise of `give`.
            self.record(unsafe { run_chain(self.crew, steps, &chain) }?, last);
        }
        Ok(())
    }

    fn record(&mut self, fault: Option<Fault>, last: &Step) {
        self.first_fault = self.first_fault.take().or(fault);
        // The next launch starts at the end that this one has left in the cache.
        if last.bytes >= FILLS_CACHE {
            let order = &mut self.crew.order;
            *order = if *order == Order::Forwards { Order::Backwards } else { Order::Forwards };
        }
    }
}
