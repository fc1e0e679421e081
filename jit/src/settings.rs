//! An engine's settings.

use std::path::PathBuf;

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
