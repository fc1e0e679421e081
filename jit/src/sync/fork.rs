//! Tells a forked child from its parent, and keeps forks out of the few moments that a child could not survive.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::thread;

static GENERATION: AtomicU32 = AtomicU32::new(0);
static DELAYS: AtomicUsize = AtomicUsize::new(0);
static FORKS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

/// A number that is greater in a child than it was in its parent.
#[inline]
pub fn generation() -> u32 {
    match GENERATION.load(Relaxed) {
        0 => start_counting(),
        generation => generation,
    }
}

/// Whether this process has been forked from one that had asked for its [`generation`].
pub fn is_child() -> bool {
    generation() > 1
}

/// Threads that come at once each register the handlers, which is harmless. To wait for each other would not be.
#[cold]
fn start_counting() -> u32 {
    // SAFETY: the handlers are functions of this library, and those of the child only use atomics.
    #[cfg(unix)]
    unsafe {
        libc::pthread_atfork(Some(handlers::before), Some(handlers::in_parent), Some(handlers::in_child));
    }
    GENERATION.fetch_max(1, SeqCst).max(1)
}

/// Makes a fork wait until this is dropped. It is for brief work under a lock that is not ours to mend, which
/// must neither wait for the host nor take another delay.
pub struct Delay(());

impl Delay {
    /// Waits for any fork that has begun.
    pub fn begin() -> Self {
        generation();
        loop {
            DELAYS.fetch_add(1, SeqCst);
            if FORKS_UNDER_WAY.load(SeqCst) == 0 {
                return Self(());
            }
            DELAYS.fetch_sub(1, SeqCst);
            while FORKS_UNDER_WAY.load(SeqCst) > 0 {
                thread::yield_now();
            }
        }
    }
}

impl Drop for Delay {
    fn drop(&mut self) {
        DELAYS.fetch_sub(1, SeqCst);
    }
}

#[cfg(unix)]
mod handlers {
    use std::time::{Duration, Instant};

    use super::*;

    pub extern "C" fn before() {
        // Another library's handler may hold a lock that the delayed work needs, such as an allocator's.
        const PATIENCE: Duration = Duration::from_secs(5);

        FORKS_UNDER_WAY.fetch_add(1, SeqCst);
        let start = Instant::now();
        while DELAYS.load(SeqCst) > 0 && start.elapsed() < PATIENCE {
            thread::yield_now();
        }
    }

    pub extern "C" fn in_parent() {
        FORKS_UNDER_WAY.fetch_sub(1, SeqCst);
    }

    pub extern "C" fn in_child() {
        FORKS_UNDER_WAY.store(0, SeqCst);
        DELAYS.store(0, SeqCst);
        GENERATION.fetch_add(1, SeqCst);
    }
}
