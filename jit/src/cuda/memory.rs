//! Device memory, from a stream-ordered pool of our own.
//!
//! The default pool gives its memory back at each synchronisation, after which 100 MB take 470 µs to
//! allocate instead of 2. Small blocks skip even those 2 µs, through a short list of spares.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{mem, ptr};

use super::driver::{Context, Description, OwnedStream, check};
use super::recycler::Recycler;
use super::sys::{self, CUresult};
use crate::sync::Lock;
use crate::{Error, Result};

const SPARE_BLOCKS: usize = 64;
const LARGEST_SPARE: usize = 2 << 20;

/// A GPU's pool, and the stream that orders every use of its [`DeviceBuffer`]s.
pub(super) struct Pool {
    pub context: Context,
    pub stream: OwnedStream,
    source: Source,
    device_bytes: usize,
    /// Sizes and addresses. One is reused only at its exact size, so that a sanitizer knows its bounds.
    spares: Lock<VecDeque<(usize, usize)>>,
}

/// Where memory comes from.
enum Source {
    /// A pool of the driver's, by its handle.
    Driver(usize),
    Recycler(Recycler),
}

impl Pool {
    pub fn new(context: Context, ordinal: usize, description: &Description) -> Result<Self> {
        let (stream, device_bytes) = (OwnedStream::new(context)?, description.memory);
        let pool = |source| Self { context, stream, source, device_bytes, spares: Lock::default() };
        // What is kept beyond a quarter of the device would be missed by the host's own allocator.
        let mut threshold = device_bytes as u64 / 4;
        if !description.has_pools {
            return Ok(pool(Source::Recycler(Recycler::new(context, threshold as usize))));
        }
        let _entered = context.enter_relaxed()?;
        let mut properties = mem::MaybeUninit::<sys::CUmemPoolProps>::zeroed();
        let mut handle = ptr::null_mut();
        // SAFETY: zero is the default of every other property.
        unsafe {
            let properties = properties.as_mut_ptr();
            (&raw mut (*properties).allocType).write(sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED);
            (*properties).location = [sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE.0, ordinal as u32];
            check(sys::cuMemPoolCreate(&mut handle, properties), "make a memory pool")?;
        }
        let pool = pool(Source::Driver(handle as usize));
        let attribute = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the pool is alive, and this attribute is a u64.
        let status = unsafe { sys::cuMemPoolSetAttribute(handle, attribute, (&raw mut threshold).cast()) };
        check(status, "set up the memory pool").map(|()| pool)
    }

    /// Memory for use on the pool's stream.
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<DeviceBuffer> {
        let bytes = bytes.max(1);
        let spare = {
            let mut spares = self.spares.write();
            spares.iter().rposition(|&(size, _)| size == bytes).and_then(|index| spares.remove(index))
        };
        let address = match spare {
            Some((_, address)) => address,
            None => {
                let _entered = self.context.enter_relaxed()?;
                // SAFETY: the context is current, and the stream is ours.
                let allocate = || unsafe { self.allocate_on(self.stream.raw(), bytes) };
                match allocate() {
                    Err(Error::OutOfMemory { .. }) => self.release().and_then(|()| allocate())?,
                    result => result?,
                }
            }
        };
        Ok(DeviceBuffer { pool: self.clone(), address, bytes })
    }

    /// Memory for use on any stream, to be freed with [`free_on`](Self::free_on).
    ///
    /// # Safety
    /// The context must be current, and the stream one of its own.
    pub unsafe fn allocate_on(&self, stream: sys::CUstream, bytes: usize) -> Result<usize> {
        let exhausted = Error::OutOfMemory { memory: "device", bytes: bytes as u64 };
        if bytes > self.device_bytes {
            return Err(exhausted);
        }
        let handle = match &self.source {
            Source::Driver(handle) => *handle as sys::CUmemoryPool,
            // SAFETY: the caller's promise.
            Source::Recycler(recycler) => return unsafe { recycler.allocate(stream, bytes) },
        };
        let mut address = 0;
        // SAFETY: the caller's promise, and the pool is alive.
        match unsafe { sys::cuMemAllocFromPoolAsync(&mut address, bytes, handle, stream) } {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(exhausted),
            status => check(status, "allocate memory").map(|()| address as usize),
        }
    }

    /// # Safety
    /// The context must be current, and the memory from this pool and of this size, with its last
    /// use queued on `stream`.
    pub unsafe fn free_on(&self, stream: sys::CUstream, address: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.source {
                Source::Driver(_) => {
                    check(sys::cuMemFreeAsync(address as sys::CUdeviceptr, stream), "free memory")
                }
                Source::Recycler(recycler) => recycler.free(stream, address, bytes),
            }
        }
    }

    fn free(&self, (bytes, address): (usize, usize)) {
        // SAFETY: the context is current, and a buffer is only ever used on the pool's stream.
        let freed = self
            .context
            .enter_relaxed()
            .and_then(|_entered| unsafe { self.free_on(self.stream.raw(), address, bytes) });
        if let Err(error) = freed {
            tracing::debug!(%error, "device memory was not freed");
        }
    }

    /// Gives all unused memory back to the device.
    fn release(&self) -> Result<()> {
        let spares = mem::take(&mut *self.spares.write());
        spares.into_iter().for_each(|spare| self.free(spare));
        self.stream.synchronize()?;
        match &self.source {
            Source::Driver(handle) => {
                // SAFETY: the pool is alive.
                check(
                    unsafe { sys::cuMemPoolTrimTo(*handle as sys::CUmemoryPool, 0) },
                    "trim the memory pool",
                )
            }
            Source::Recycler(recycler) => recycler.trim(0),
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if let Ok(_entered) = self.context.enter_relaxed() {
            let _ = self.release();
            if let Source::Driver(handle) = self.source {
                // SAFETY: it is destroyed once. The driver waits for frees that are still queued.
                unsafe { sys::cuMemPoolDestroy(handle as sys::CUmemoryPool) };
            }
        }
    }
}

/// Uninitialised device memory. It may be dropped while launches on the device's own stream still use it.
pub struct DeviceBuffer {
    pool: Arc<Pool>,
    address: usize,
    bytes: usize,
}

impl DeviceBuffer {
    /// The first byte's address.
    pub fn address(&self) -> usize {
        self.address
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        let surplus = if self.bytes > LARGEST_SPARE {
            Some((self.bytes, self.address))
        } else {
            let mut spares = self.pool.spares.write();
            spares.push_back((self.bytes, self.address));
            (spares.len() > SPARE_BLOCKS).then(|| spares.pop_front()).flatten()
        };
        if let Some(surplus) = surplus {
            self.pool.free(surplus);
        }
    }
}
