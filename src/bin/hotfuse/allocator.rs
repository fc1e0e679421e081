//! Ends the command with a message and status 1 when memory runs out, where Rust would abort with a signal.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};

/// Only tensors are this large. Whoever asks for one handles a refusal, and can say what it was for.
const TENSOR_BYTES: usize = 1 << 30;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

struct Allocator;

fn granted(memory: *mut u8, bytes: usize) -> *mut u8 {
    if memory.is_null() && bytes < TENSOR_BYTES {
        // Standard error has no buffer, so this allocates nothing.
        let _ = writeln!(io::stderr(), "error: out of host memory: could not allocate {bytes} bytes");
        std::process::exit(1);
    }
    memory
}

// SAFETY: each call goes to the system's allocator as it is, and none unwinds.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is that of `System`.
        granted(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        granted(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: as above.
        granted(unsafe { System.realloc(memory, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}
