//! A run takes nothing from the heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use crate::host::*;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn a_run_allocates_nothing() {
    let host = transpose_in_place();
    let (mut values, mut scratch) = ([1.0_f32, 2.0, 3.0, 4.0], Scratch([0; _]));
    let (x, options) = (tensor(&raw mut values, F32, &[2, 2]), scratch.lend(host.scratch_bytes()));
    let before = ALLOCATIONS.get();
    assert!(before > 0);
    for scale in [2.0, 5.0, -1.0] {
        ok(host.run_with(&[float(scale), input(&x)], &[x], options));
    }
    assert_eq!(ALLOCATIONS.get(), before);
    assert_eq!(values, [-10.0, -30.0, -20.0, -40.0]);
}
