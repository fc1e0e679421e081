//! Spreads the filling and the comparing of large tensors over the cores.

use std::num::NonZero;
use std::{panic, thread};

use anyhow::{Context, Result};

/// How many of `bytes` each thread takes: a multiple of `unit`, and enough to be worth a thread.
pub fn share(bytes: usize, unit: usize) -> usize {
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    bytes.div_ceil(threads).max(1 << 20).next_multiple_of(unit)
}

/// The result of `work` on each part, each from a thread of its own.
pub fn map<P: Send, R: Send>(parts: impl Iterator<Item = P>, work: impl Fn(P) -> R + Sync) -> Result<Vec<R>> {
    thread::scope(|scope| {
        let started = parts.map(|part| thread::Builder::new().spawn_scoped(scope, || work(part)));
        let started = started.collect::<Result<Vec<_>, _>>().context("cannot start a thread")?;
        Ok(started
            .into_iter()
            .map(|one| one.join().unwrap_or_else(|bug| panic::resume_unwind(bug)))
            .collect())
    })
}
