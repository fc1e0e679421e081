//! Spreads a range of blocks over the caller's thread and a pool of helpers, or over the host's team.
//!
//! Each thread starts on a part of its own, so that it meets the data that its caches kept from the last launch, and then helps
//! with the others. A helper then stays awake for a while, since launches mostly come in runs.
//!
//! The caller starts at once and waits only for blocks that a helper has claimed. It never takes other
//! work while it waits, so a call may hold locks and still come from a host's own rayon pool.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{hint, mem};

use rayon::{ThreadBuilder, ThreadPool, ThreadPoolBuilder, Yield};

use super::openmp::Team;
use crate::sync::{self, Lock, fork};

/// How long a helper waits for more work before it sleeps. It gives way to any other thread meanwhile.
const LINGERS: Duration = Duration::from_micros(100);

/// Work on a range of blocks. It must not panic.
pub type Task<'a> = dyn Fn(Range<u64>) + Sync + 'a;

/// The order in which the blocks of a part are claimed. It changes no result.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Forwards,
    Backwards,
}

/// A device's threads.
pub struct Threads {
    count: usize,
    /// Started on first use, and again in a forked child, which has none of its parent's threads.
    helpers: Lock<Option<Helpers>>,
    created: Instant,
    /// The nanoseconds after that at which the helpers of the last job go to sleep, or would if it had had any.
    busy_until: AtomicU64,
}

struct Helpers {
    generation: u32,
    pool: Option<Arc<ThreadPool>>,
}

impl Drop for Helpers {
    fn drop(&mut self) {
        if self.generation != fork::generation() {
            // Stopping the parent's pool would take locks that its threads may have held at the fork.
            mem::forget(self.pool.take());
        }
    }
}

impl Threads {
    /// `count` threads, of which one is the caller's.
    pub fn new(count: usize) -> Self {
        Self { count, helpers: Lock::default(), created: Instant::now(), busy_until: 0.into() }
    }

    /// The number of threads, the caller's included.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether a job has just ended. Helpers are then awake, or worth waking for those that follow.
    pub fn are_busy(&self) -> bool {
        self.created.elapsed() < Duration::from_nanos(self.busy_until.load(Ordering::Relaxed))
    }

    /// Runs `task` on each of `blocks` once, on up to `threads` threads, in ranges of at least `grain`.
    pub fn run(&self, threads: usize, blocks: u64, grain: u64, order: Order, task: &Task<'_>) {
        self.spread(threads, blocks, grain, order, task);
        self.busy_until.store((self.created.elapsed() + LINGERS).as_nanos() as u64, Ordering::Relaxed);
    }

    fn spread(&self, threads: usize, blocks: u64, grain: u64, order: Order, task: &Task<'_>) {
        // Waking a parked thread takes longer than the last claims usually do.
        const SPINS: usize = 4000;

        let threads = threads.min(self.count);
        let Some(pool) = (threads > 1).then(|| self.pool()).flatten() else { return task(0..blocks) };
        // SAFETY: this function does not return until every range is done.
        let job = Arc::new(unsafe { Job::new(task, blocks, grain, order, threads) });
        job.recruit(|helper| pool.spawn(|| helper.help()));
        job.work(0);
        let mut spins = 0;
        while job.done.load(Ordering::Acquire) < blocks {
            spins += 1;
            if spins < SPINS { hint::spin_loop() } else { thread::park() }
        }
    }

    /// The same, on the members of a team in place of the helpers.
    pub fn run_on(team: Team, threads: usize, blocks: u64, grain: u64, order: Order, task: &Task<'_>) {
        if threads < 2 {
            return task(0..blocks);
        }
        // SAFETY: no member is still at work when this function returns.
        let job = unsafe { Job::new(task, blocks, grain, order, threads) };
        // The caller is a member like any other.
        job.vacancies.fetch_add(1, Ordering::Relaxed);
        team.each(&|| _ = job.fill_vacancy() && job.work(team.own_number()));
    }

    fn pool(&self) -> Option<Arc<ThreadPool>> {
        let generation = fork::generation();
        let mut helpers = self.helpers.write();
        helpers.take_if(|helpers| helpers.generation != generation);
        let spawn = |helper: ThreadBuilder| {
            let builder = thread::Builder::new().name(format!("hotfuse-{}", helper.index()));
            // SAFETY: the thread borrows nothing.
            unsafe { sync::spawn(builder, || helper.run()) }.map(drop)
        };
        let start = || {
            let pool = ThreadPoolBuilder::new().num_threads(self.count - 1).spawn_handler(spawn).build();
            let pool = pool.inspect_err(|error| tracing::warn!("running on one thread: {error}"));
            Helpers { generation, pool: pool.ok().map(Arc::new) }
        };
        helpers.get_or_insert_with(start).pool.clone()
    }
}

struct Job {
    task: *const Task<'static>,
    blocks: u64,
    grain: u64,
    order: Order,
    parts: Box<[Part]>,
    done: AtomicU64,
    vacancies: AtomicUsize,
    caller: Thread,
}

/// The blocks that one thread starts on, in a cache line of their own.
#[repr(align(64))]
struct Part {
    blocks: Range<u64>,
    claimed: AtomicU64,
}

impl Part {
    fn is_open(&self) -> bool {
        self.claimed.load(Ordering::Relaxed) < self.blocks.end - self.blocks.start
    }

    /// Claims start long, for the prefetchers, and shrink so that the threads end together.
    fn claim(&self, grain: u64, order: Order) -> Option<Range<u64>> {
        let Range { start, end } = self.blocks;
        let len = end - start;
        let after = |before: u64| len.min(before + ((len - before) / 4).max(grain));
        let more = |before| (before < len).then(|| after(before));
        let before = self.claimed.fetch_update(Ordering::Relaxed, Ordering::Relaxed, more).ok()?;
        Some(match order {
            Order::Forwards => start + before..start + after(before),
            Order::Backwards => end - after(before)..end - before,
        })
    }
}

// SAFETY: the task is `Sync`, and the other fields are `Send` and `Sync`.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

impl Job {
    /// # Safety
    /// The task must live until every range that is claimed has been done.
    unsafe fn new(task: &Task<'_>, blocks: u64, grain: u64, order: Order, threads: usize) -> Self {
        let bound = |part: usize| blocks * part as u64 / threads as u64;
        Self {
            // SAFETY: only the lifetime changes, and the task is called only on a claimed range.
            task: unsafe { mem::transmute::<*const Task<'_>, *const Task<'static>>(task) },
            blocks,
            grain: grain.max(1),
            order,
            parts: (0..threads)
                .map(|it| Part { blocks: bound(it)..bound(it + 1), claimed: 0.into() })
                .collect(),
            done: 0.into(),
            vacancies: (threads - 1).into(),
            caller: thread::current(),
        }
    }

    /// Whether one more thread may work, which it then counts.
    fn fill_vacancy(&self) -> bool {
        self.parts.iter().any(Part::is_open)
            && self
                .vacancies
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1))
                .is_ok()
    }

    /// Wakes up to two more helpers. A wake-up costs microseconds, so the threads share that work too.
    fn recruit(self: &Arc<Self>, spawn: impl Fn(Arc<Self>)) {
        for _ in 0..2 {
            if self.fill_vacancy() {
                spawn(self.clone());
            }
        }
    }

    fn help(self: Arc<Self>) {
        self.recruit(|helper| rayon::spawn(|| helper.help()));
        if self.work(rayon::current_thread_index().map_or(0, |index| index + 1)) {
            self.caller.unpark();
        }
        drop(self);
        linger();
    }

    /// Claims and runs ranges while there are any, first in the part of a thread's number. Returns whether it finished the job's last one.
    fn work(&self, thread: usize) -> bool {
        for part in self.parts.iter().cycle().skip(thread).take(self.parts.len()) {
            while let Some(range) = part.claim(self.grain, self.order) {
                let count = range.end - range.start;
                // SAFETY: this range is not done, so the caller is still waiting and the task is alive.
                unsafe { (*self.task)(range) };
                if self.done.fetch_add(count, Ordering::Release) + count == self.blocks {
                    return true;
                }
            }
        }
        false
    }
}

/// Has a helper take the pool's jobs as they come, until there has been none for a while.
fn linger() {
    thread_local!(static IS_LINGERING: Cell<bool> = const { Cell::new(false) });

    // Those jobs end here too, and must not nest.
    if IS_LINGERING.replace(true) {
        return;
    }
    let mut since = Instant::now();
    while since.elapsed() < LINGERS {
        match rayon::yield_now() {
            Some(Yield::Executed) => since = Instant::now(),
            _ => thread::yield_now(),
        }
    }
    IS_LINGERING.set(false);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_block_runs_exactly_once() {
        let threads = Threads::new(5);
        let cases = [(1, 1), (2, 1), (7, 3), (1000, 1), (1001, 64)];
        for ((blocks, grain), order) in
            cases.into_iter().flat_map(|it| [(it, Order::Forwards), (it, Order::Backwards)])
        {
            let runs: Vec<AtomicU64> = (0..blocks).map(|_| 0.into()).collect();
            threads.run(5, blocks, grain, order, &|range| {
                for block in range {
                    runs[block as usize].fetch_add(1, Ordering::Relaxed);
                }
            });
            assert!(runs.iter().all(|count| count.load(Ordering::Relaxed) == 1));
        }
    }
}
