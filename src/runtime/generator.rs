//! The source of the keys that a device gives to calls with random draws.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};

/// The distance between the keys of two calls: 2^64 over the golden ratio. Its multiples keep as far from each
/// other as any can, and each call's draws take the keys that follow its own.
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

pub(super) struct Generator(AtomicU64);

impl Generator {
    /// One with a seed that the operating system's randomness decides.
    pub fn unseeded() -> Self {
        Self(AtomicU64::new(RandomState::new().hash_one(())))
    }

    pub fn seed(&self, seed: u64) {
        self.0.store(seed, Ordering::Relaxed);
    }

    pub fn next_key(&self) -> u64 {
        self.0.fetch_add(STEP, Ordering::Relaxed)
    }
}
