//! Kernels round to the nearest and keep subnormals, whatever the host has set on its thread.
//!
//! A host may flush subnormals, as `torch.set_flush_denormal` does, on its own thread alone. A result would
//! then depend on which thread happened to take each block.

/// Runs `work` in the default mode, and then restores the thread's own.
#[cfg(target_arch = "x86_64")]
#[inline]
pub fn by_default<R>(work: impl FnOnce() -> R) -> R {
    /// Every exception masked, rounding to the nearest, and no flushing.
    const DEFAULT: u32 = 0x1f80;
    /// The exceptions that have occurred, which change no result.
    const FLAGS: u32 = 0x3f;

    let own = mode();
    if own & !FLAGS == DEFAULT {
        return work();
    }
    // SAFETY: the first is the mode that Rust assumes, and the second is the one that the thread had.
    unsafe {
        set_mode(DEFAULT);
        let result = work();
        set_mode(own);
        result
    }
}

/// Other processors keep the thread's mode.
#[cfg(not(target_arch = "x86_64"))]
pub fn by_default<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn mode() -> u32 {
    let mut mode = 0;
    // SAFETY: it only writes the four bytes of the local.
    unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &mut mode, options(nostack, preserves_flags)) };
    mode
}

/// # Safety
/// No floating-point code of Rust's may run in any other mode than it would have otherwise, or the default.
#[cfg(target_arch = "x86_64")]
unsafe fn set_mode(mode: u32) {
    // SAFETY: the caller's promise.
    unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &mode, options(nostack)) };
}
