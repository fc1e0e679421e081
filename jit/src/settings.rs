//! An engine's settings, and the counters of what it has done.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

/// Every setting, with the environment and the defaults already applied.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The threads that run a CPU kernel or compile a plan, the caller's included. At least 1.
    pub threads: usize,
    /// The disk cache's folder.
    pub cache_dir: Option<PathBuf>,
    /// The disk cache's bound in bytes.
    pub cache_bytes: u64,
    /// How many plans, and how many kernels, stay in memory.
    pub cache_entries: usize,
    /// Where schedules come from.
    pub tuning: Tuning,
    /// The widest vectors that CPU kernels may use, in bytes.
    pub cpu_vector_bytes: u32,
    /// A folder that gets each plan and its source.
    pub dump: Option<PathBuf>,
}

/// Where schedules come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tuning {
    /// The rules alone.
    Off,
    /// Stored winners, else the rules.
    Cached,
    /// Stored winners, else a measurement.
    On,
    /// The tuner's candidate of this number, or its last one: for tests.
    Candidate(usize),
}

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
