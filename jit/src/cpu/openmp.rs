//! The threads of a host's OpenMP runtime.
//!
//! They spin for milliseconds after each of the host's operations, so a helper of ours that starts then finds no free core.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;

use crate::sync::{Once, fork};

type Member = unsafe extern "C" fn(*mut c_void);

/// The entry points that GCC's runtime defines, and that LLVM's and Intel's have too.
#[derive(Clone, Copy)]
#[repr(C)]
struct Runtime {
    parallel: unsafe extern "C" fn(Member, *mut c_void, c_uint, c_uint),
    max_threads: unsafe extern "C" fn() -> c_int,
    thread_number: unsafe extern "C" fn() -> c_int,
}

impl Runtime {
    /// The one whose symbols the whole process sees.
    #[cfg(unix)]
    fn find() -> Option<Self> {
        // SAFETY: each name is of a function with this signature. A runtime that has threads is never unloaded.
        unsafe {
            let [parallel, max_threads, number] =
                [c"GOMP_parallel", c"omp_get_max_threads", c"omp_get_thread_num"]
                    .map(|name| ptr::NonNull::new(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())));
            Some(std::mem::transmute::<[ptr::NonNull<c_void>; 3], Self>([parallel?, max_threads?, number?]))
        }
    }

    #[cfg(not(unix))]
    fn find() -> Option<Self> {
        None
    }
}

/// The threads that a parallel region of the caller's has, itself included.
#[derive(Clone, Copy)]
pub struct Team {
    runtime: Runtime,
    pub size: usize,
}

impl Team {
    /// That of this thread, if it has others. A forked child has none, since GCC's runtime would wait for its parent's.
    pub fn of_caller() -> Option<Self> {
        static RUNTIME: Once<Option<Runtime>> = Once::new();

        let runtime = (*RUNTIME.get_or_init(Runtime::find)).filter(|_| !fork::is_child())?;
        // SAFETY: it may be called at any time.
        let size = unsafe { (runtime.max_threads)() } as usize;
        (size > 1).then_some(Self { runtime, size })
    }

    /// The number of the member that calls this. The team's owner has 0.
    pub fn own_number(self) -> usize {
        // SAFETY: it may be called at any time.
        unsafe { (self.runtime.thread_number)() as usize }
    }

    /// Has each member do some work, which must not panic. A region of fewer would make the runtime end the others.
    pub fn each<Work: Fn() + Sync>(self, work: &Work) {
        unsafe extern "C" fn member<Work: Fn()>(work: *mut c_void) {
            // SAFETY: it is the reference that `each` has, which returns only after all members have.
            unsafe { (*work.cast::<Work>())() }
        }

        // SAFETY: the function takes this data. The zeros ask for the usual team.
        unsafe { (self.runtime.parallel)(member::<Work>, ptr::from_ref(work).cast_mut().cast(), 0, 0) }
    }
}
