//! What generated code reaches at run time besides its buffers: a few constants, and the functions
//! that it calls to sort, and for the rare operations with no vector form.

use std::slice;
use std::sync::atomic::AtomicU64;

use hotfuse_ir::{DType, Scalar, ScalarOp};

/// The bytes at the start of the workspace that the emitter keeps for itself.
pub const SCRATCH_BYTES: u64 = 2 * OPERAND_BYTES as u64;

/// The room for one operand of a call, or for all that one load reads.
pub const OPERAND_BYTES: usize = 256;

/// The operations that [`Support::evaluate`] does, by number.
pub const CALLED: [ScalarOp; 4] = [ScalarOp::Rem, ScalarOp::Pow, ScalarOp::Sin, ScalarOp::Cos];

/// Declares what depends on the calling convention, which is System V's on every x86-64 system.
macro_rules! convention {
    ($abi:literal) => {
        /// A compiled program: arguments, workspace, first block, end of the blocks, and support.
        pub type Entry = unsafe extern $abi fn(*const u64, *mut u8, u64, u64, *const Support);

        type Evaluate = unsafe extern $abi fn(usize, usize, usize, *mut u8);

        /// Applies `CALLED[op]` to the `count` floats of `bytes` bytes at the start of the scratch
        /// memory, in place. Second operands are [`OPERAND_BYTES`] further on.
        unsafe extern $abi fn evaluate(op: usize, bytes: usize, count: usize, scratch: *mut u8) {
            // SAFETY: generated code passes its own scratch memory, and has written both operands.
            let (first, second) = unsafe {
                let second = scratch.add(OPERAND_BYTES);
                (slice::from_raw_parts_mut(scratch, bytes * count), slice::from_raw_parts(second, bytes * count))
            };
            evaluate_lanes(CALLED[op], bytes, first, second);
        }

        type Sort = unsafe extern $abi fn(usize, usize, *mut u8);

        /// Sorts `count` integers of `bytes` bytes, which is 4 or 8.
        unsafe extern $abi fn sort(bytes: usize, count: usize, start: *mut u8) {
            // SAFETY: generated code passes one of its arrays, which are aligned, and has written so many.
            unsafe {
                match bytes {
                    4 => slice::from_raw_parts_mut(start.cast::<i32>(), count).sort_unstable(),
                    _ => slice::from_raw_parts_mut(start.cast::<i64>(), count).sort_unstable(),
                }
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
convention!("sysv64");
#[cfg(not(target_arch = "x86_64"))]
convention!("C");

fn evaluate_lanes(op: ScalarOp, bytes: usize, first: &mut [u8], second: &[u8]) {
    let dtype = if bytes == 4 { DType::F32 } else { DType::F64 };
    let read = |memory: &[u8]| {
        let mut bits = [0; 8];
        bits[..bytes].copy_from_slice(memory);
        Scalar::from_bits(dtype, u64::from_le_bytes(bits))
    };
    for (a, b) in first.chunks_exact_mut(bytes).zip(second.chunks_exact(bytes)) {
        let result = op.eval(&[read(a), read(b)][..op.arity()]);
        a.copy_from_slice(&result.bits().to_le_bytes()[..bytes]);
    }
}

/// The table that every compiled program gets a pointer to, so that its code holds no address.
#[repr(C, align(64))]
pub struct Support {
    /// What a load that must not happen reads instead.
    pub zeros: [u8; OPERAND_BYTES],
    pub lane_numbers: [i32; 8],
    pub evaluate: Evaluate,
    pub sort: Sort,
    /// A stoppable program returns from the middle of a block once this is not zero.
    pub stop: AtomicU64,
}

impl Support {
    pub const fn new() -> Self {
        let lane_numbers = [0, 1, 2, 3, 4, 5, 6, 7];
        Self { zeros: [0; OPERAND_BYTES], lane_numbers, evaluate, sort, stop: AtomicU64::new(0) }
    }
}

/// The table of the runs that nothing stops.
pub static SUPPORT: Support = Support::new();
