//! Locks and threads for a guest in a host's process, which may fork or interrupt us at any moment and may
//! call from a small stack.
//!
//! State that threads share goes in a [`Lock`] or a [`Once`], and long work that only one thread should do
//! takes a [`Turn`]. None of those blocks a forked child. A plain mutex suits only what no child can reach:
//! a local of one call, or the state of a GPU.

pub mod fork;
pub mod interrupt;
mod locks;
mod stack;
mod turn;
mod worker;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use locks::{Lock, Once};
pub(crate) use stack::has_room;
pub(crate) use turn::Turn;
pub(crate) use worker::parallel_map;
pub use worker::{aside, with_room};
#[cfg(feature = "cpu")]
pub(crate) use worker::{spawn, supervised};

/// Locks a plain mutex. No panic leaves our data half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
