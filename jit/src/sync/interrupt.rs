//! Lets a caller stop long work. The work asks now and then, always on the caller's own thread.

use std::cell::Cell;
use std::ptr;
use std::time::{Duration, Instant};

use super::fork;
use crate::{Error, Result};

/// The time between two questions, and before the first. Python must take its interpreter's lock to answer.
pub(crate) const PERIOD: Duration = Duration::from_millis(50);

struct Watch<'a> {
    should_stop: &'a dyn Fn() -> bool,
    last_asked: Cell<Option<Instant>>,
    stopped: Cell<bool>,
}

thread_local! {
    static WATCH: Cell<*const Watch<'static>> = const { Cell::new(ptr::null()) };
}

/// Puts the thread's earlier watch back when dropped.
struct Restore(*const Watch<'static>);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        WATCH.set(self.0);
    }
}

/// Runs `work`, whose long parts fail once `should_stop` has returned true.
#[inline]
pub fn watch<R>(should_stop: &dyn Fn() -> bool, work: impl FnOnce() -> R) -> R {
    let watch = Watch { should_stop, last_asked: Cell::new(None), stopped: Cell::new(false) };
    let _restore = Restore(WATCH.replace(ptr::from_ref(&watch).cast()));
    work()
}

/// Whether [`check`] can fail on this thread.
pub(crate) fn is_watched() -> bool {
    !WATCH.get().is_null()
}

/// Fails if the caller wants the work stopped. It runs the caller's code, so no [`Lock`](super::Lock) on
/// a cache may be held.
pub(crate) fn check() -> Result<()> {
    // SAFETY: a watch is the thread's only while the frame that owns it is on the stack.
    let Some(watch) = (unsafe { WATCH.get().as_ref() }) else { return Ok(()) };
    let now = Instant::now();
    match watch.last_asked.get() {
        None => watch.last_asked.set(Some(now)),
        Some(last) if now - last >= PERIOD && !watch.stopped.get() => {
            // The answer may come from a signal's handler, which may make calls of its own, or fork. A child
            // has none of the threads that were doing the work.
            let (_restore, generation) = (Restore(WATCH.replace(ptr::null())), fork::generation());
            watch.stopped.set((watch.should_stop)() || fork::generation() != generation);
            watch.last_asked.set(Some(Instant::now()));
        }
        Some(_) => {}
    }
    if watch.stopped.get() { Err(Error::Interrupted) } else { Ok(()) }
}
