//! A lock and a cell that a forked child can use, whatever the parent's other threads were doing with them.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, TryLockError};
use std::thread;

use super::fork::{self, Delay};

/// A lock's states besides a generation, in which it is known to work.
const UNUSED: u32 = u32::MAX;
const ABANDONED: u32 = u32::MAX - 1;
/// Added to the generation in which a thread is finding that out.
const PROBING: u32 = 1 << 31;

/// A reader-writer lock for data that can be done without, such as a cache's.
///
/// If it was held at a fork, its holder is gone from the child and may have left the data half changed. The
/// child then leaks that, and starts from the default.
pub struct Lock<T> {
    data: ManuallyDrop<RwLock<T>>,
    state: AtomicU32,
    heir: Once<Box<Self>>,
}

impl<T> Lock<T> {
    /// A lock that holds this.
    pub const fn new(data: T) -> Self {
        let data = ManuallyDrop::new(RwLock::new(data));
        Self { data, state: AtomicU32::new(UNUSED), heir: Once::new() }
    }

    /// Whether a thread held it at a fork that this process stems from.
    #[inline]
    pub fn is_abandoned(&self) -> bool {
        let generation = fork::generation();
        self.state.load(Ordering::Acquire) != generation && self.probe(generation)
    }

    /// No thread of this process takes the lock until this has been decided, so any holder is a parent's.
    #[cold]
    fn probe(&self, generation: u32) -> bool {
        loop {
            let state = self.state.load(Ordering::Acquire);
            if state == generation || state == ABANDONED {
                return state == ABANDONED;
            }
            let claim = || {
                self.state.compare_exchange(state, generation | PROBING, Ordering::Acquire, Ordering::Relaxed)
            };
            if state != generation | PROBING && claim().is_ok() {
                let is_held = matches!(self.data.try_write(), Err(TryLockError::WouldBlock));
                self.state.store(if is_held { ABANDONED } else { generation }, Ordering::Release);
            } else {
                thread::yield_now();
            }
        }
    }
}

impl<T: Default> Lock<T> {
    /// Waits for any writer.
    #[inline]
    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        self.living().read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for all others.
    #[inline]
    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.living().write().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    fn living(&self) -> &RwLock<T> {
        let mut lock = self;
        while lock.is_abandoned() {
            lock = lock.heir.get_or_init(Box::default);
        }
        &lock.data
    }
}

impl<T: Default> Default for Lock<T> {
    fn default() -> Self {
        let mut lock = Self::new(T::default());
        *lock.state.get_mut() = fork::generation();
        lock
    }
}

impl<T> Drop for Lock<T> {
    fn drop(&mut self) {
        if !self.is_abandoned() {
            // SAFETY: it is dropped only here.
            unsafe { ManuallyDrop::drop(&mut self.data) };
        }
    }
}

/// A value that is made once, by brief work that no fork cuts in two.
pub struct Once<T>(OnceLock<T>);

impl<T> Once<T> {
    /// An empty cell.
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// The value, if it has been made.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.0.get()
    }

    /// The value. `make` runs under a [`Delay`].
    #[inline]
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| {
            let _delay = Delay::begin();
            self.0.get_or_init(make)
        })
    }

    /// Fills the cell, or gives the value back if it is full.
    pub fn set(&self, value: T) -> Result<(), T> {
        let _delay = Delay::begin();
        self.0.set(value)
    }
}

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self::new()
    }
}
