//! The counts of what an engine has done.

use std::sync::atomic::{AtomicU64, Ordering};

/// A count that threads share.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// The count.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub(crate) fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }
}

/// What an engine has done since it was made.
#[derive(Debug, Default)]
pub struct Counters {
    /// Plans made.
    pub plans: Counter,
    /// Kernels compiled.
    pub compiled: Counter,
    /// Kernels read from the disk cache.
    pub disk_hits: Counter,
    /// Kernels whose code was unmapped or unloaded.
    pub unloaded: Counter,
    /// Kernels whose candidates were measured.
    pub tuned: Counter,
    /// Schedules that spilled registers.
    pub spills: Counter,
    /// Launches.
    pub launches: Counter,
    /// Nanoseconds that callers spent planning, compiling and tuning.
    pub compile_nanos: Counter,
}
