//! The CPU as a back end: compiles with Cranelift, and runs a launch on as many threads as pay.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::LocalKey;
use std::time::Duration;
use std::{ptr, slice};

use hotfuse_ir::fault::Fault;
use hotfuse_ir::launch::Parameters;
use hotfuse_ir::loops::Program;
use hotfuse_ir::target::{Cpu, Target};
use smallvec::SmallVec;

use super::codegen::Stop;
use super::openmp::Team;
use super::threads::{Task, Threads};
use super::{codegen, float_mode, members};
use crate::backend::{Bindings, Codegen, Executor, Memory, Timer};
use crate::host::HostBuffer;
use crate::plan::{Code, CompiledPlan, Step};
use crate::sync::{Once, interrupt, lock, supervised};
use crate::{Counters, Result, Settings};

/// A helper takes about 11 µs to wake, so each must get several times that.
const NANOS_A_THREAD: u64 = 40_000;
/// A member of a host's team is mostly awake.
const NANOS_A_MEMBER: u64 = 8_000;
/// The shortest claim on the shared counter of blocks.
const NANOS_A_CLAIM: u64 = 4_000;
/// A launch that lasts longer leaves its caller free to stop it, at the cost of starting a thread. Estimates are
/// low, by up to 30 times.
const NANOS_UNINTERRUPTED: u64 = 5_000_000;
/// Between two looks at the clock, a plan runs this many launches that are too brief for threads.
const BRIEF_LAUNCHES: usize = 32;
/// What one core moves and computes in a nanosecond when its data is in the outer caches.
const BYTES_A_NANO: u64 = 24;
const INSTRUCTIONS_A_NANO: u64 = 24;
/// The bytes of a launch from which its start may have left the cache by its end.
const FILLS_CACHE: u64 = 16 << 20;

type Spare = LocalKey<Cell<Option<HostBuffer>>>;

thread_local! {
    static SCRATCH: Cell<Option<HostBuffer>> = const { Cell::new(None) };
    static WORKSPACE: Cell<Option<HostBuffer>> = const { Cell::new(None) };
}

/// The order in which threads claim a launch's blocks. It changes no result.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    Forwards,
    Backwards,
}

/// A program's machine code.
struct Kernel {
    code: codegen::Code,
    counters: Arc<Counters>,
}

impl Drop for Kernel {
    fn drop(&mut self) {
        self.counters.unloaded.add(1);
    }
}

/// The host's processor.
pub struct CpuBackend {
    cpu: Cpu,
    model: Once<String>,
    threads: Threads,
    counters: Arc<Counters>,
}

impl CpuBackend {
    /// The host, within the settings.
    pub fn new(settings: &Settings, counters: Arc<Counters>) -> Self {
        let mut cpu = codegen::host();
        cpu.vector_bytes = cpu.vector_bytes.min(settings.cpu_vector_bytes);
        Self { cpu, model: Once::new(), threads: Threads::new(settings.threads), counters }
    }

    /// Runs a step, and returns the fault of its earliest block that has one, whatever the threads.
    ///
    /// # Safety
    /// `words` must be the step's parameters, on memory as [`Executor::run`] asks.
    unsafe fn launch(&self, step: &Step, words: &[u64], order: Order, openmp: bool) -> Result<Option<Fault>> {
        let Kernel { code, .. } = step.code.loaded()?;
        let run_on = |words: &[u64], blocks: Range<u64>, stop: Option<&Stop>| {
            with_spare(&WORKSPACE, code.workspace_bytes(), |workspace| {
                // SAFETY: the caller vouches for the words, the blocks are the launch's own, and the
                // workspace is large enough, aligned and this thread's alone.
                float_mode::by_default(|| unsafe {
                    code.run_until(stop, words.as_ptr(), workspace as *mut u8, blocks)
                })
            })
        };
        // From here on, the blocks of a launch that has members are the units of their effort.
        let count = step.members().last().map_or(step.blocks, |last| last.effort.end);
        let run = |blocks: Range<u64>, stop: Option<&Stop>| {
            if step.members().is_empty() {
                return run_on(words, blocks, stop);
            }
            members::blocks_in(step.members(), blocks).try_fold(
                None,
                |first: Option<Fault>, (member, blocks)| {
                    let words: SmallVec<[u64; 32]> =
                        Parameters::new(words, step.buffers.len(), step.members()).of(member).collect();
                    Ok(first.or(run_on(&words, blocks, stop)?))
                },
            )
        };
        let nanos = (step.bytes / BYTES_A_NANO).max(step.work / INSTRUCTIONS_A_NANO);
        let team = (openmp && nanos >= 2 * NANOS_A_MEMBER).then(Team::of_caller).flatten();
        let threads = nanos / if team.is_some() { NANOS_A_MEMBER } else { NANOS_A_THREAD };
        if threads < 2 {
            return run(0..count, None);
        }
        interrupt::check()?;
        let (failure, faults) = (OnceLock::new(), Mutex::new(None));
        let most = team.map_or(usize::MAX, |team| team.size).min(self.threads.count());
        let threads = (threads.min(count) as usize).min(most);
        let task = |blocks: Range<u64>, stop: Option<&Stop>| match run(blocks.clone(), stop) {
            Ok(None) => {}
            Ok(Some(fault)) => {
                let mut first = lock(&faults);
                if first.as_ref().is_none_or(|&(block, _)| blocks.start < block) {
                    *first = Some((blocks.start, fault));
                }
            }
            Err(error) => _ = failure.get_or_init(|| error),
        };
        let blocks_in = |time: u64| count * time / nanos;
        let spread = |team: Option<Team>, task: &Task<'_>| {
            let (grain, in_order) = (blocks_in(NANOS_A_CLAIM), |claim: Range<u64>| match order {
                Order::Forwards => task(claim),
                Order::Backwards => task(count - claim.end..count - claim.start),
            });
            match team {
                Some(team) => Threads::run_on(team, threads, count, grain, &in_order),
                None => self.threads.run(threads, count, grain, &in_order),
            }
        };
        if nanos / (threads.max(1) as u64) < NANOS_UNINTERRUPTED {
            spread(team, &|blocks| task(blocks, None));
        } else {
            let (stop, piece) = (Stop::default(), blocks_in(NANOS_UNINTERRUPTED).max(1));
            let in_pieces = |blocks: Range<u64>| {
                for start in blocks.clone().step_by(piece as usize).take_while(|_| !stop.is_requested()) {
                    task(start..blocks.end.min(start + piece), Some(&stop));
                }
            };
            // A team is its caller's, and that thread has to stay free.
            supervised(|| spread(None, &in_pieces), || stop.request())?;
        }
        failure.into_inner().map_or_else(|| Ok(lock(&faults).take().map(|(_, fault)| fault)), Err)
    }
}

/// Lends `bytes` of memory: from the stack if that is little, else what this thread keeps between calls,
/// unless it is large.
fn with_spare<R>(spare: &'static Spare, bytes: usize, work: impl FnOnce(usize) -> R) -> Result<R> {
    const MOST_KEPT: usize = 2 << 20;

    /// Aligned as scratch memory must be.
    #[repr(align(256))]
    struct Little(MaybeUninit<[u8; 1024]>);

    if bytes <= size_of::<Little>() {
        let mut little = Little(MaybeUninit::uninit());
        return Ok(work(little.0.as_mut_ptr().expose_provenance()));
    }
    // A call from a thread-local's destructor finds the spare gone.
    let kept = spare.try_with(Cell::take).ok().flatten().filter(|buffer| buffer.bytes() >= bytes);
    let buffer = kept.map_or_else(|| HostBuffer::new(bytes), Ok)?;
    let result = work(buffer.address());
    if buffer.bytes() <= MOST_KEPT {
        let _ = spare.try_with(|spare| spare.set(Some(buffer)));
    }
    Ok(result)
}

impl Codegen for CpuBackend {
    fn model(&self) -> &str {
        self.model.get_or_init(super::model)
    }

    fn target(&self) -> Option<Target> {
        Some(Target::Cpu(self.cpu))
    }

    fn compile(&self, program: &Program) -> Result<Code> {
        let code = codegen::compile(program, &self.cpu)?;
        self.counters.compiled.add(1);
        Ok(Code {
            spilled_bytes: 0,
            registers: 0,
            loaded: Box::new(Kernel { code, counters: self.counters.clone() }),
        })
    }
}

impl Executor for CpuBackend {
    unsafe fn run(&self, plan: &CompiledPlan, bindings: &Bindings<'_>) -> Result<()> {
        let run = |scratch| {
            let (mut first, mut order) = (None, Order::Forwards);
            bindings.for_each_step(
                plan,
                scratch,
                || 0,
                |index, step, words| {
                    if index % BRIEF_LAUNCHES == BRIEF_LAUNCHES - 1 {
                        interrupt::check()?;
                    }
                    // SAFETY: the caller's promise, and the scratch is the caller's or this call's alone.
                    if let Some(fault) = unsafe { self.launch(step, words, order, bindings.openmp) }? {
                        first.get_or_insert(fault);
                    }
                    // The next launch starts at the end that this one has left in the cache.
                    if step.bytes >= FILLS_CACHE {
                        order = if order == Order::Forwards { Order::Backwards } else { Order::Forwards };
                    }
                    Ok(())
                },
            )?;
            bindings.outcome(first)
        };
        match bindings.scratch_for(plan) {
            Some(scratch) => run(scratch),
            None => with_spare(&SCRATCH, plan.scratch_bytes, run)?,
        }
    }
}

impl Memory for CpuBackend {}

impl Timer for CpuBackend {
    fn copy_time(&self, bytes: usize) -> Result<Duration> {
        const LINE: usize = 64;

        let lines = (bytes / 2).div_ceil(LINE).max(1);
        let (source, destination) = (HostBuffer::new(lines * LINE)?, HostBuffer::new(lines * LINE)?);
        let (from, to) = (source.address(), destination.address());
        // SAFETY: the buffer is ours, and has this size. Untouched pages would all be one page.
        unsafe { ptr::write_bytes(from as *mut u8, 1, lines * LINE) };

        let memory_copy = |range: Range<u64>| {
            let (start, length) = (range.start as usize * LINE, (range.end - range.start) as usize * LINE);
            // SAFETY: the range is inside both buffers, and no other thread has it.
            unsafe { ptr::copy_nonoverlapping((from + start) as *const u8, (to + start) as *mut u8, length) }
        };
        let elementwise = |range: Range<u64>| {
            let (start, count) = (range.start as usize * LINE, (range.end - range.start) as usize * LINE / 4);
            // SAFETY: as above. The memory copy has run first, so both buffers are initialised.
            let (from, to) = unsafe {
                let from = slice::from_raw_parts((from + start) as *const u32, count);
                (from, slice::from_raw_parts_mut((to + start) as *mut u32, count))
            };
            to.iter_mut().zip(from).for_each(|(to, from)| *to = !from);
        };

        let threads = self.threads.count().min(1 + bytes / (BYTES_A_NANO * NANOS_A_THREAD) as usize);
        let time = |grain: usize, task: &(dyn Fn(Range<u64>) + Sync)| {
            self.time(1, &mut |_, _| {
                self.threads.run(threads, lines as u64, grain as u64, task);
                Ok(())
            })
        };
        // One piece a thread lets the C library choose streaming stores for a long copy.
        Ok(time(lines.div_ceil(threads), &memory_copy)?.min(time(1024, &elementwise)?))
    }
}
