//! A bounded concurrent map in which threads that miss on one key make its value once.
//!
//! Values are shared by `Arc`, so eviction only forgets: whoever holds a value keeps it alive.

use std::borrow::Borrow;
use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::Error;
use crate::sync::{Lock, Once, Turn};

const SHARDS: usize = 32;

/// The map. It evicts by the clock rule: the oldest entry that has had no hit since it was last passed.
pub struct Cache<K, V> {
    shards: Box<[Shard<K, V>; SHARDS]>,
    clock: Lock<VecDeque<Entry<K, V>>>,
    capacity: usize,
}

/// Each has its cache lines to itself.
#[repr(align(128))]
struct Shard<K, V>(Lock<HashTable<Entry<K, V>>>);

type Entry<K, V> = (K, Arc<Cell<V>>);

struct Cell<V> {
    value: Once<Arc<V>>,
    making: Turn,
    hit: AtomicBool,
}

impl<K: Clone + Eq + Hash, V> Cache<K, V> {
    /// An empty cache of at most `capacity` entries.
    pub fn new(capacity: usize) -> Self {
        let shards = Box::new([(); SHARDS].map(|()| Shard(Lock::default())));
        Self { shards, clock: Lock::default(), capacity }
    }

    /// The value, if it is ready.
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<Arc<V>>
    where
        K: Borrow<Q>,
    {
        let hash = FxBuildHasher.hash_one(key);
        let shard = self.shard(hash).read();
        let (_, cell) = shard.find(hash, |(other, _)| other.borrow() == key)?;
        // Reading first keeps a hot entry's cache line shared between cores.
        if !cell.hit.load(Ordering::Relaxed) {
            cell.hit.store(true, Ordering::Relaxed);
        }
        cell.value.get().cloned()
    }

    /// The value, made if need be with no shard locked. A failure is not remembered.
    pub fn get_or_make<E: From<Error>>(
        &self,
        key: K,
        make: impl FnOnce() -> Result<V, E>,
    ) -> Result<Arc<V>, E> {
        let hash = FxBuildHasher.hash_one(&key);
        let empty = || Arc::new(Cell { value: Once::new(), making: Turn::default(), hit: false.into() });
        let cell = {
            let mut shard = self.shard(hash).write();
            let entry =
                shard.entry(hash, |(other, _)| *other == key, |(other, _)| FxBuildHasher.hash_one(other));
            entry.or_insert_with(|| (key.clone(), empty())).get().1.clone()
        };
        let _making = cell.making.take()?;
        if let Some(value) = cell.value.get() {
            cell.hit.store(true, Ordering::Relaxed);
            return Ok(value.clone());
        }
        let _unless_made = Withdrawal { cache: self, key: &key, cell: &cell };
        let value = Arc::new(make()?);
        // The entry joins the clock only now, so that it is not evicted while it is being made.
        if cell.value.set(value.clone()).is_ok() {
            self.admit(&key, &cell);
        }
        Ok(value)
    }

    /// The value, which starts as the default.
    pub fn get_or_default(&self, key: &K) -> Result<Arc<V>, Error>
    where
        V: Default,
    {
        self.get(key).map_or_else(|| self.get_or_make(key.clone(), || Ok(V::default())), Ok)
    }

    fn shard(&self, hash: u64) -> &Lock<HashTable<Entry<K, V>>> {
        // A table reads the lowest bits and the highest.
        &self.shards[(hash >> 32) as usize % SHARDS].0
    }

    /// Puts a new entry on the clock, and forgets the one that it displaces.
    fn admit(&self, key: &K, cell: &Arc<Cell<V>>) {
        let mut clock = self.clock.write();
        let mut evicted = None;
        if clock.len() >= self.capacity {
            for _ in 0..clock.len() {
                if !clock[0].1.hit.swap(false, Ordering::Relaxed) {
                    break;
                }
                clock.rotate_left(1);
            }
            evicted = clock.pop_front();
        }
        clock.push_back((key.clone(), cell.clone()));
        drop(clock);
        if let Some((key, cell)) = evicted {
            self.remove(&key, &cell);
        }
    }

    fn remove(&self, key: &K, cell: &Arc<Cell<V>>) {
        let hash = FxBuildHasher.hash_one(key);
        if let Ok(entry) = self.shard(hash).write().find_entry(hash, |(_, other)| Arc::ptr_eq(other, cell)) {
            entry.remove();
        }
    }
}

/// Removes an entry that is still empty when this is dropped, as it is after an error or a panic.
struct Withdrawal<'a, K: Clone + Eq + Hash, V> {
    cache: &'a Cache<K, V>,
    key: &'a K,
    cell: &'a Arc<Cell<V>>,
}

impl<K: Clone + Eq + Hash, V> Drop for Withdrawal<'_, K, V> {
    fn drop(&mut self) {
        if self.cell.value.get().is_none() {
            self.cache.remove(self.key, self.cell);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(cache: &Cache<u32, u32>, key: u32) -> Arc<u32> {
        cache.get_or_make(key, || Ok::<_, Error>(key)).unwrap()
    }

    fn len(cache: &Cache<u32, u32>) -> usize {
        cache.shards.iter().map(|shard| shard.0.read().len()).sum()
    }

    #[test]
    fn an_entry_in_use_outlives_a_stream_of_new_ones() {
        let cache = Cache::new(4);
        fill(&cache, 0);
        for key in 1..100 {
            assert!(cache.get(&0).is_some());
            fill(&cache, key);
        }
        assert_eq!(len(&cache), 4);
    }

    #[test]
    fn an_evicted_value_lives_as_long_as_its_holder() {
        let cache = Cache::new(1);
        let held = fill(&cache, 0);
        fill(&cache, 1);
        assert!(cache.get(&0).is_none());
        assert_eq!(Arc::strong_count(&held), 1);
    }

    #[test]
    fn failures_and_panics_leave_no_entry() {
        let cache = Cache::new(1);
        fill(&cache, 0);
        assert!(cache.get_or_make(1, || Err(Error::Interrupted)).is_err());
        let panicking = || cache.get_or_make(2, || -> Result<u32, Error> { panic!("in a user's closure") });
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panicking)).is_err());
        assert_eq!(len(&cache), 1);
        assert_eq!(*fill(&cache, 2), 2);
    }
}
