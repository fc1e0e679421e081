//! Keeps NVRTC's state alive while it compiles. `exit` destroys that state, whatever other threads are doing.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::sync::Lock;
use crate::{Error, Result};

/// Whether the process is exiting. Each compile holds it for reading.
static EXITING: Lock<bool> = Lock::new(false);

/// Waits for the compiles that are under way, and makes later ones fail.
///
/// `exit` calls it. A host that knows sooner should too, since NVRTC may add handlers that run before ours.
pub extern "C" fn finish_compiling() {
    *EXITING.write() = true;
}

/// Loads or calls NVRTC, unless the process is exiting.
pub(super) fn unless_exiting<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    static USES: AtomicU64 = AtomicU64::new(0);

    let exiting = EXITING.read();
    if *exiting {
        return Err(Error::Compile("the process is exiting".into()));
    }
    let count = USES.fetch_add(1, Ordering::Relaxed);
    // The latest handler runs first, and NVRTC adds its own as each of its parts is first used.
    if count == 0 {
        add_handler();
    }
    let result = work();
    if count < 16 || count.is_power_of_two() {
        add_handler();
    }
    result
}

fn add_handler() {
    // SAFETY: the handler is a function of this library.
    #[cfg(unix)]
    unsafe {
        libc::atexit(finish_compiling);
    }
}
