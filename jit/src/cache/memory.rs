//! A bounded concurrent map in which threads that miss on one key make its value once.
//!
//! Values are shared by `Arc`, so eviction only forgets: whoever holds a value keeps it alive.

use std::borrow::Borrow;
use std::collections::VecDeque;
use std::hash::Hash;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use dashmap::{DashMap, Entry};
use rustc_hash::FxBuildHasher;

use crate::sync::lock;

/// The map. It evicts by the clock rule: the oldest entry that has had no hit since it was last passed.
pub struct Cache<K, V> {
    map: DashMap<K, Arc<Cell<V>>, FxBuildHasher>,
    clock: Mutex<VecDeque<(K, Arc<Cell<V>>)>>,
    capacity: usize,
}

struct Cell<V> {
    value: OnceLock<Arc<V>>,
    making: Mutex<()>,
    hit: AtomicBool,
}

impl<K: Clone + Eq + Hash, V> Cache<K, V> {
    /// An empty cache of at most `capacity` entries.
    pub fn new(capacity: usize) -> Self {
        Self { map: DashMap::default(), clock: Mutex::default(), capacity }
    }

    /// The value, if it is ready.
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<Arc<V>>
    where
        K: Borrow<Q>,
    {
        let cell = self.map.get(key)?;
        // Reading first keeps a hot entry's cache line shared between cores.
        if !cell.hit.load(Ordering::Relaxed) {
            cell.hit.store(true, Ordering::Relaxed);
        }
        cell.value.get().cloned()
    }

    /// The value, made if need be with no shard locked. A failure is not remembered.
    pub fn get_or_make<E>(&self, key: K, make: impl FnOnce() -> Result<V, E>) -> Result<Arc<V>, E> {
        let (cell, new_key) = match self.map.entry(key) {
            Entry::Occupied(entry) => (entry.get().clone(), None),
            Entry::Vacant(entry) => {
                let key = entry.key().clone();
                let cell = Cell { value: OnceLock::new(), making: Mutex::new(()), hit: false.into() };
                (entry.insert(Arc::new(cell)).clone(), Some(key))
            }
        };
        // The entry joins the clock only afterwards, so that it is not evicted while it is being made.
        let _admission = Admission { cache: self, entry: new_key.map(|key| (key, cell.clone())) };
        let _making = lock(&cell.making);
        if let Some(value) = cell.value.get() {
            cell.hit.store(true, Ordering::Relaxed);
            return Ok(value.clone());
        }
        let value = Arc::new(make()?);
        Ok(cell.value.get_or_init(|| value).clone())
    }

    /// Puts a new entry on the clock, and returns the one that it displaces.
    fn admit(&self, key: K, cell: Arc<Cell<V>>) -> Option<Arc<Cell<V>>> {
        if cell.value.get().is_none() {
            self.map.remove(&key);
            return None;
        }
        let mut clock = lock(&self.clock);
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
        clock.push_back((key, cell));
        evicted.map(|(key, cell)| {
            self.map.remove(&key);
            cell
        })
    }
}

/// Admits an entry when dropped, which also happens if making it panics.
struct Admission<'a, K: Clone + Eq + Hash, V> {
    cache: &'a Cache<K, V>,
    entry: Option<(K, Arc<Cell<V>>)>,
}

impl<K: Clone + Eq + Hash, V> Drop for Admission<'_, K, V> {
    fn drop(&mut self) {
        if let Some((key, cell)) = self.entry.take() {
            drop(self.cache.admit(key, cell));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(cache: &Cache<u32, u32>, key: u32) -> Arc<u32> {
        cache.get_or_make(key, || Ok::<_, ()>(key)).unwrap()
    }

    #[test]
    fn an_entry_in_use_outlives_a_stream_of_new_ones() {
        let cache = Cache::new(4);
        fill(&cache, 0);
        for key in 1..100 {
            assert!(cache.get(&0).is_some());
            fill(&cache, key);
        }
        assert_eq!(cache.map.len(), 4);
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
        assert!(cache.get_or_make(1, || Err(())).is_err());
        let panicking = || cache.get_or_make(2, || -> Result<u32, ()> { panic!("in a user's closure") });
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panicking)).is_err());
        assert_eq!(cache.map.len(), 1);
        assert_eq!(*fill(&cache, 2), 2);
    }
}
