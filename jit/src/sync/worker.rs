//! Work on short-lived threads of our own, which have large stacks and leave the caller free to be interrupted.
//!
//! Where no thread can be started, the caller does the work. It never takes other work from a rayon pool
//! while it waits, since that could ask for the very plan that is being made.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::{io, mem, panic};

use super::fork::{self, Delay};
use super::{has_room, interrupt, lock};
use crate::Result;

/// NVRTC recurses deeply on long kernels.
const STACK_BYTES: usize = 16 << 20;

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
    static ENDING: Cell<Option<Delay>> = const { Cell::new(None) };
}

/// Starts a thread. The standard library starts and ends each under a global lock, which a fork must not find held.
///
/// # Safety
/// The thread must be joined before anything that `work` borrows is gone.
pub(crate) unsafe fn spawn<R: Send>(
    builder: thread::Builder,
    work: impl FnOnce() -> R + Send,
) -> io::Result<JoinHandle<R>> {
    let starting = Delay::begin();
    let work = move || {
        drop(starting);
        let result = work();
        ENDING.set(Some(Delay::begin()));
        result
    };
    // SAFETY: the caller's promise.
    unsafe { builder.spawn_unchecked(work) }
}

/// A thread at work. Dropping this waits for it.
struct Worker<R> {
    thread: Option<JoinHandle<R>>,
    /// It is disconnected when the work is done.
    working: Receiver<()>,
    generation: u32,
}

impl<R: Send> Worker<R> {
    /// Gives the work back if no thread can be started.
    ///
    /// # Safety
    /// Unless `work` borrows nothing, the worker must be neither leaked nor abandoned.
    unsafe fn start<F: FnOnce() -> R + Send>(work: F) -> Result<Self, F> {
        let (sender, working) = mpsc::sync_channel(0);
        let kept = Arc::new(Mutex::new(Some(work)));
        let (work, span) = (kept.clone(), tracing::Span::current());
        let subscriber = tracing::dispatcher::get_default(Clone::clone);
        let work = move || {
            let (_sender, work) = (sender, lock(&work).take().expect("the work is taken once"));
            IS_WORKER.set(true);
            tracing::dispatcher::with_default(&subscriber, || span.in_scope(work))
        };
        // SAFETY: the caller's promise.
        match unsafe { spawn(thread::Builder::new().name("hotfuse".into()).stack_size(STACK_BYTES), work) } {
            Ok(thread) => Ok(Self { thread: Some(thread), working, generation: fork::generation() }),
            Err(_) => Err(lock(&kept).take().expect("no thread has taken the work")),
        }
    }

    /// Returns when the work is done, or with an error when the caller wants it stopped.
    fn wait(&self) -> Result<()> {
        while interrupt::is_watched() {
            interrupt::check()?;
            if self.working.recv_timeout(interrupt::PERIOD) != Err(RecvTimeoutError::Timeout) {
                break;
            }
        }
        Ok(())
    }

    fn join(mut self) -> R {
        let thread = self.thread.take().expect("it is joined once");
        thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    fn abandon(mut self) {
        self.thread.take_if(|_| self.generation == fork::generation());
    }
}

impl<R> Drop for Worker<R> {
    fn drop(&mut self) {
        match self.thread.take() {
            Some(thread) if self.generation == fork::generation() => drop(thread.join()),
            gone_with_the_fork => mem::forget(gone_with_the_fork),
        }
    }
}

/// Does long work on a large stack. If the caller interrupts it, this returns at once, and the work goes on
/// by itself until its own next check.
pub fn aside<R: Send + 'static>(work: impl FnOnce() -> Result<R> + Send + 'static) -> Result<R> {
    if IS_WORKER.get() {
        return work();
    }
    let abandoned = Arc::new(AtomicBool::new(false));
    let flag = abandoned.clone();
    let work = move || match IS_WORKER.get() {
        true => interrupt::watch(&|| flag.load(Ordering::Relaxed), work),
        false => work(),
    };
    // SAFETY: the work borrows nothing.
    let worker = match unsafe { Worker::start(work) } {
        Ok(worker) => worker,
        Err(work) => return work(),
    };
    if let Err(error) = worker.wait() {
        abandoned.store(true, Ordering::Relaxed);
        worker.abandon();
        return Err(error);
    }
    worker.join()
}

/// Does work that recurses: here if the stack has room, else on another thread.
pub fn with_room<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    if IS_WORKER.get() || has_room() {
        return work();
    }
    // SAFETY: it is joined at once.
    unsafe { Worker::start(work) }.map_or_else(|work| work(), Worker::join)
}

/// Does long work that makes no checks. If the caller interrupts it, `stop` must make it end soon.
#[cfg(feature = "cpu")]
pub(crate) fn supervised<R: Send>(work: impl FnOnce() -> R + Send, stop: impl FnOnce()) -> Result<R> {
    // SAFETY: it is joined or dropped below.
    let worker = match if interrupt::is_watched() { unsafe { Worker::start(work) } } else { Err(work) } {
        Ok(worker) => worker,
        Err(work) => return Ok(work()),
    };
    worker.wait().inspect_err(|_| stop())?;
    Ok(worker.join())
}

/// Maps items on up to `threads` threads, the caller's among them.
pub(crate) fn parallel_map<T: Sync, R: Send + Sync>(
    items: &[T],
    threads: usize,
    map: impl Fn(&T) -> R + Sync,
) -> Result<Vec<R>> {
    let results: Vec<OnceLock<R>> = items.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let work = || loop {
        interrupt::check().inspect_err(|_| next.store(items.len(), Ordering::Relaxed))?;
        let index = next.fetch_add(1, Ordering::Relaxed);
        let Some(item) = items.get(index) else { return Result::<()>::Ok(()) };
        results[index].get_or_init(|| map(item));
    };
    // SAFETY: each is joined or dropped below.
    let helpers: Vec<_> =
        (1..threads.min(items.len())).map_while(|_| unsafe { Worker::start(work) }.ok()).collect();
    work()?;
    helpers.into_iter().try_for_each(Worker::join)?;
    Ok(results.into_iter().filter_map(OnceLock::into_inner).collect())
}
