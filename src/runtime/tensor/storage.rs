//! The memory behind tensors, and the locks that keep calls on it from racing.

use std::ops::Range;
use std::ptr;
use std::sync::{Arc, RwLockReadGuard, RwLockWriteGuard};

use hotfuse_jit::backend::Buffer;
use hotfuse_jit::sync::Lock;
use smallvec::SmallVec;

use crate::{Device, Result};

pub(crate) struct Storage {
    buffer: Buffer,
    bytes: usize,
    /// On a GPU it is held only while launches are queued, since one stream orders them from there on.
    lock: Lock<()>,
    device: Device,
}

impl Storage {
    /// Uninitialised memory.
    pub fn new(device: &Device, bytes: usize) -> Result<Arc<Self>> {
        let buffer = device.engine().backend().allocate(bytes)?;
        Ok(Arc::new(Self { buffer, bytes, lock: Lock::default(), device: device.clone() }))
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn bounds(&self) -> Range<usize> {
        self.buffer.address()..self.buffer.address() + self.bytes
    }

    pub fn read(&self) -> RwLockReadGuard<'_, ()> {
        self.lock.read()
    }

    fn write(&self) -> RwLockWriteGuard<'_, ()> {
        self.lock.write()
    }
}

/// The locks of one call.
#[derive(Default)]
pub(crate) struct Locks<'a> {
    /// Each storage, and whether it is written.
    wanted: SmallVec<[(&'a Storage, bool); 32]>,
    reading: SmallVec<[RwLockReadGuard<'a, ()>; 32]>,
    writing: SmallVec<[RwLockWriteGuard<'a, ()>; 32]>,
}

impl<'a> Locks<'a> {
    pub fn want_to_read(&mut self, storage: &'a Storage) {
        self.wanted.push((storage, false));
    }

    pub fn want_to_write(&mut self, storage: &'a Storage) {
        self.wanted.push((storage, true));
    }

    /// Takes each lock once, in the order of their addresses, so that no two calls wait for each other.
    pub fn acquire(&mut self) {
        self.wanted.sort_unstable_by_key(|&(storage, written)| (ptr::from_ref(storage), !written));
        let mut last = ptr::null();
        for &(storage, written) in &self.wanted {
            match (ptr::eq(storage, last), written) {
                (true, _) => {}
                (false, true) => self.writing.push(storage.write()),
                (false, false) => self.reading.push(storage.read()),
            }
            last = storage;
        }
    }
}
