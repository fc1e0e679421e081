//! A run takes nothing from the heap.

use crate::counting::ALLOCATIONS;
use crate::host::*;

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
