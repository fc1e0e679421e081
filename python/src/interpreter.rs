//! Leaving the interpreter and coming back to it, while it may be interrupted or may shut down.

use std::cell::RefCell;

use pyo3::ffi;
use pyo3::prelude::*;

use crate::error::guarded;

/// This thread's state in the interpreter.
#[derive(Clone, Copy)]
pub struct ThreadState(usize);

impl ThreadState {
    pub fn current(_: Python<'_>) -> Self {
        // SAFETY: the GIL is held.
        Self(unsafe { ffi::PyThreadState_Get() }.expose_provenance())
    }

    /// Runs `work` with the GIL. Once the interpreter is shutting down, `Python::attach` would panic or crash,
    /// whereas this lets the exiting thread go on and stops any other.
    ///
    /// # Safety
    /// This must be the thread's own state, and the thread must be inside [`released`] without the GIL.
    pub unsafe fn attach<T>(self, work: impl FnOnce(Python<'_>) -> T) -> T {
        struct Release;

        impl Drop for Release {
            fn drop(&mut self) {
                // SAFETY: the GIL was taken just before this was made.
                unsafe { ffi::PyEval_SaveThread() };
            }
        }

        // SAFETY: the caller's promise.
        unsafe {
            ffi::PyEval_RestoreThread(self.0 as *mut ffi::PyThreadState);
            let _release = Release;
            Python::attach_unchecked(work)
        }
    }
}

/// Calls into the library without the GIL. Signals' handlers run during long work, and one that raises stops it.
#[inline]
pub fn released<T: Send>(py: Python<'_>, work: impl FnOnce() -> hotfuse::Result<T> + Send) -> PyResult<T> {
    let state = ThreadState::current(py);
    py.detach(|| {
        let raised = RefCell::new(None);
        let should_stop = || {
            // SAFETY: the library asks on this thread, and never from within a body.
            raised.replace(unsafe { state.attach(|py| py.check_signals()) }.err());
            raised.borrow().is_some()
        };
        let result = hotfuse::interruptible(should_stop, || guarded(work));
        raised.into_inner().map_or(result, Err)
    })
}

/// Makes this thread wait for the process to end, where an interpreter that is shutting down would end it.
///
/// Before 3.14, CPython calls `pthread_exit` in a daemon thread that wants the GIL then. glibc does that by
/// unwinding, which aborts the process at a Rust frame. Any callback or dropped reference may be the place, so
/// the thread is stopped before the unwinding begins, as later versions stop it.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[inline]
pub fn outlast_shutdown() {
    use std::cell::Cell;
    use std::ffi::c_void;
    use std::time::Duration;
    use std::{ptr, thread};

    /// `struct _pthread_cleanup_buffer`, whose first word is the handler.
    type Cleanup = [usize; 4];

    unsafe extern "C" {
        fn _pthread_cleanup_push(
            buffer: *mut Cleanup,
            handler: extern "C" fn(*mut c_void),
            data: *mut c_void,
        );
    }

    extern "C" fn wait_if_shutting_down(_: *mut c_void) {
        // SAFETY: it may be called at any time.
        if unsafe { ffi::Py_IsInitialized() } == 0 {
            loop {
                thread::sleep(Duration::MAX);
            }
        }
    }

    thread_local! {
        // glibc runs a handler once it has unwound past its buffer, and so at once for one outside the stack.
        static CLEANUP: Cell<Cleanup> = const { Cell::new([0; 4]) };
    }
    CLEANUP.with(|cleanup| {
        if cleanup.get()[0] == 0 {
            // SAFETY: the buffer lasts as long as the thread, which has it pushed once.
            unsafe { _pthread_cleanup_push(cleanup.as_ptr(), wait_if_shutting_down, ptr::null_mut()) };
        }
    });
}

/// Other C libraries end a thread without unwinding.
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn outlast_shutdown() {}
