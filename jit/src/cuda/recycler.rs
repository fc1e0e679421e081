//! Stream-ordered memory for a GPU that has no memory pools, such as some virtual ones.
//!
//! Its plain allocations are slow, and freeing one may wait for the whole device. So a freed block is kept, with
//! an event that tells when its stream has done with it.

use std::collections::VecDeque;
use std::sync::Mutex;

use super::driver::{Context, check};
use super::in_flight::Event;
use super::sys::{self, CUresult, CUstreamCaptureStatus};
use crate::sync::lock;
use crate::{Error, Result};

const IDLE_BLOCKS: usize = 256;

pub(super) struct Recycler {
    context: Context,
    /// The most bytes to keep in blocks that nothing uses.
    budget: usize,
    /// The oldest first.
    idle: Mutex<VecDeque<Block>>,
}

struct Block {
    address: usize,
    bytes: usize,
    /// The id of the stream that freed it, and the point in that stream from which it is unused.
    stream: u64,
    freed: Event,
}

impl Block {
    /// # Safety
    /// The context must be current, in the relaxed mode of capture.
    unsafe fn is_unused(&self) -> bool {
        // SAFETY: the caller's promise, and the event is alive.
        unsafe { sys::cuEventQuery(self.freed.raw()) == CUresult::CUDA_SUCCESS }
    }
}

/// The stream's id, or nothing while it is being captured.
///
/// # Safety
/// The context must be current, and the stream one of its own.
unsafe fn identify(stream: sys::CUstream) -> Result<Option<u64>> {
    let (mut status, mut id) = (CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE, 0);
    // SAFETY: the caller's promise, and the pointers are to locals.
    unsafe {
        check(sys::cuStreamIsCapturing(stream, &mut status), "examine the stream")?;
        if status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE {
            return Ok(None);
        }
        check(sys::cuStreamGetId(stream, &mut id), "identify the stream").map(|()| Some(id))
    }
}

impl Recycler {
    pub fn new(context: Context, budget: usize) -> Self {
        Self { context, budget, idle: Mutex::default() }
    }

    /// Memory for what is queued on the stream from now on.
    ///
    /// # Safety
    /// The stream must be one of the context's.
    pub unsafe fn allocate(&self, stream: sys::CUstream, bytes: usize) -> Result<usize> {
        let _entered = self.context.enter_relaxed()?;
        // SAFETY: the caller's promise, the context is current and relaxed, and the pointer is to a local.
        unsafe {
            let (id, mut idle) = (identify(stream)?, lock(&self.idle));
            let serves =
                |block: &Block| block.bytes == bytes && (Some(block.stream) == id || block.is_unused());
            if let Some(block) = idle.iter().rposition(serves).and_then(|index| idle.remove(index)) {
                return Ok(block.address);
            }
            drop(idle);
            let mut address = 0;
            let mut status = sys::cuMemAlloc_v2(&mut address, bytes);
            if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY && id.is_some() {
                self.trim(0)?;
                status = sys::cuMemAlloc_v2(&mut address, bytes);
            }
            match status {
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                    Err(Error::OutOfMemory { memory: "device", bytes: bytes as u64 })
                }
                status => check(status, "allocate memory").map(|()| address as usize),
            }
        }
    }

    /// Takes memory back. What a graph has captured is the graph's for good, since it may be replayed at any time.
    ///
    /// # Safety
    /// The memory must be from [`allocate`](Self::allocate), of this size, with its last use queued on `stream`.
    pub unsafe fn free(&self, stream: sys::CUstream, address: usize, bytes: usize) -> Result<()> {
        let _entered = self.context.enter_relaxed()?;
        // SAFETY: the caller's promise, and the context is current.
        unsafe {
            let Some(id) = identify(stream)? else { return Ok(()) };
            let freed = Event::new()?;
            check(sys::cuEventRecord(freed.raw(), stream), "record an event")?;
            lock(&self.idle).push_back(Block { address, bytes, stream: id, freed });
        }
        self.trim(self.budget)
    }

    /// Frees the oldest unused blocks, until those that are kept fit a budget.
    pub fn trim(&self, budget: usize) -> Result<()> {
        let (_entered, mut idle) = (self.context.enter_relaxed()?, lock(&self.idle));
        let (mut count, mut bytes) = (idle.len(), idle.iter().map(|block| block.bytes).sum::<usize>());
        idle.retain(|block| {
            // SAFETY: the context is current and relaxed, and a block is freed once, after its last use.
            let freed = unsafe {
                (count > IDLE_BLOCKS || bytes > budget)
                    && block.is_unused()
                    && sys::cuMemFree_v2(block.address as sys::CUdeviceptr) == CUresult::CUDA_SUCCESS
            };
            if freed {
                (count, bytes) = (count - 1, bytes - block.bytes);
            }
            !freed
        });
        Ok(())
    }
}

impl Drop for Recycler {
    fn drop(&mut self) {
        if let Ok(_entered) = self.context.enter_relaxed() {
            for block in lock(&self.idle).iter() {
                // SAFETY: the context is current, and the event is alive.
                unsafe { sys::cuEventSynchronize(block.freed.raw()) };
            }
            let _ = self.trim(0);
        }
    }
}
