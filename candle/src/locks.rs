//! Takes candle's locks on any number of storages at once, in ways that cannot deadlock.
//!
//! candle's operations lock their arguments in whatever order they were given, so no order of ours is safe for a call
//! that writes. Such a call never waits long for one lock while it holds another.

use std::ptr;
use std::time::Duration;

use candle_core::{Storage, StorageMutRef, StorageRef, Tensor};
use parking_lot::RwLock;

use crate::lists::Few;

/// The shortest wait for a lock before all are given up.
const PATIENCE: Duration = Duration::from_micros(100);

/// The lock of a tensor's storage. To find it waits for writers, so the thread must hold no other.
#[derive(Clone, Copy)]
pub(crate) struct Lock<'a>(&'a RwLock<Storage>);

impl<'a> Lock<'a> {
    #[inline]
    pub fn of(tensor: &'a Tensor) -> Self {
        Self(StorageRef::rwlock(&tensor.storage_and_layout().0))
    }

    /// A number that only the tensors of this storage share.
    pub fn id(self) -> usize {
        ptr::from_ref(self.0).addr()
    }

    /// Reads as candle's own operations do: ahead of a writer that waits, so that one storage may be read twice.
    #[inline]
    pub fn read(self) -> StorageRef<'a> {
        self.0.read_recursive()
    }
}

pub(crate) enum Guard<'a> {
    Read(StorageRef<'a>),
    Write(StorageMutRef<'a>),
}

/// Locks each storage once, for writing if it is among `written`. The guards come in the order of their ids.
pub(crate) fn hold_all<'a>(read: &[Lock<'a>], written: &[Lock<'a>]) -> Few<(usize, Guard<'a>)> {
    let mut wanted: Few<_> =
        written.iter().map(|&lock| (lock, true)).chain(read.iter().map(|&lock| (lock, false))).collect();
    wanted.sort_unstable_by_key(|&(lock, writes)| (lock.id(), !writes));
    wanted.dedup_by_key(|(lock, _)| lock.id());
    let mut attempt = 0_u64;
    loop {
        // Most waits are short, since each may be holding up the thread that it waits for. Every other one is twice as
        // long, and so on, which outlasts any operation in the end.
        attempt += 1;
        let patience = PATIENCE.saturating_mul(2_u32.saturating_pow(attempt.trailing_zeros()));
        let take = |&(lock, writes): &(Lock<'a>, bool)| {
            let guard = match writes {
                true => Guard::Write(lock.0.try_write_for(patience)?),
                false => Guard::Read(lock.0.try_read_recursive_for(patience)?),
            };
            Some((lock.id(), guard))
        };
        if let Some(mut guards) = wanted.iter().map(take).collect::<Option<Few<_>>>() {
            guards.sort_unstable_by_key(|&(id, _)| id);
            return guards;
        }
        // The same order would meet a thread in a loop at the same place again.
        fastrand::shuffle(&mut wanted);
    }
}
