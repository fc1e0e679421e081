//! Host memory: small buffers from the allocator, and large ones from a bounded pool of mappings.
//!
//! Writing into fresh 4 KiB pages is eight times slower than into a reused buffer, and five times slower
//! than into fresh huge pages.

mod cap;

use std::alloc::{self, Layout};
use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

use cap::is_beyond_cap;
use hotfuse_ir::launch::SCRATCH_ALIGNMENT;
use memmap2::MmapMut;

use crate::sync::Lock;
use crate::{Error, Result};

const ALIGNMENT: usize = SCRATCH_ALIGNMENT as usize;
/// glibc maps and unmaps buffers from this size on, at least until it has adapted.
const POOLED_FROM: usize = 128 << 10;
const HUGE_PAGE: usize = 2 << 20;
const POOL_BYTES: usize = 1 << 30;
/// Enough for the results of a call over all the tensors of a model.
const POOL_BUFFERS: usize = 1024;
/// Mappings start at different multiples of this, so that a kernel's streams do not share cache sets.
const STAGGER: usize = 4096 + ALIGNMENT;
const STAGGERS: usize = 8;

static POOL: Lock<VecDeque<Mapping>> = Lock::new(VecDeque::new());

/// Gives the buffers that wait for reuse back to the system.
pub fn empty_pool() {
    POOL.write().clear();
}

/// Uninitialised memory, aligned as scratch memory must be.
pub struct HostBuffer {
    address: usize,
    bytes: usize,
    origin: Option<Origin>,
}

enum Origin {
    Heap(NonNull<u8>, Layout),
    Pool(Mapping),
}

// SAFETY: the buffer owns its memory, and gives out only its address.
unsafe impl Send for HostBuffer {}
// SAFETY: as above.
unsafe impl Sync for HostBuffer {}

impl HostBuffer {
    /// Allocates at least `bytes`.
    pub fn new(bytes: usize) -> Result<Self> {
        let allocate = || if bytes < POOLED_FROM { Self::on_heap(bytes) } else { Self::pooled(bytes) };
        let retry = || {
            empty_pool();
            allocate()
        };
        allocate().or_else(retry).ok_or(Error::OutOfMemory { memory: "host", bytes: bytes as u64 })
    }

    fn on_heap(bytes: usize) -> Option<Self> {
        // Aligning by hand keeps to malloc's fast path, which posix_memalign does not have.
        let layout = Layout::from_size_align(bytes + ALIGNMENT, 1).ok()?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) })?;
        let address = start.as_ptr().expose_provenance().next_multiple_of(ALIGNMENT);
        Some(Self { address, bytes, origin: Some(Origin::Heap(start, layout)) })
    }

    fn pooled(bytes: usize) -> Option<Self> {
        let fits = |mapping: &Mapping| mapping.bytes >= bytes && mapping.bytes - bytes <= bytes / 8;
        let reused = {
            let mut pool = POOL.write();
            pool.iter().rposition(fits).and_then(|index| pool.remove(index))
        };
        let mapping = reused.or_else(|| Mapping::new(bytes))?;
        Some(Self { address: mapping.address, bytes, origin: Some(Origin::Pool(mapping)) })
    }

    /// The first byte's address.
    pub fn address(&self) -> usize {
        self.address
    }

    /// The size that was asked for.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        match self.origin.take() {
            // SAFETY: it was allocated with this layout, and is freed once.
            Some(Origin::Heap(start, layout)) => unsafe { alloc::dealloc(start.as_ptr(), layout) },
            Some(Origin::Pool(mapping)) if mapping.bytes <= POOL_BYTES => {
                let mut pool = POOL.write();
                pool.push_back(mapping);
                while pool.len() > POOL_BUFFERS
                    || pool.iter().map(|kept| kept.bytes).sum::<usize>() > POOL_BYTES
                {
                    pool.pop_front();
                }
            }
            _ => {}
        }
    }
}

/// An empty vector with room for `count` elements.
pub fn vec_with_room<T>(count: usize) -> Result<Vec<T>> {
    let (mut vector, bytes) = (Vec::new(), count.saturating_mul(size_of::<T>()));
    if is_beyond_cap(bytes) || vector.try_reserve_exact(count).is_err() {
        return Err(Error::OutOfMemory { memory: "host", bytes: bytes as u64 });
    }
    Ok(vector)
}

struct Mapping {
    _map: MmapMut,
    address: usize,
    bytes: usize,
}

impl Mapping {
    fn new(bytes: usize) -> Option<Self> {
        static MADE: AtomicUsize = AtomicUsize::new(0);

        if is_beyond_cap(bytes) {
            return None;
        }
        let stagger = MADE.fetch_add(1, Ordering::Relaxed) % STAGGERS * STAGGER;
        let boundary = if bytes >= HUGE_PAGE { HUGE_PAGE } else { ALIGNMENT };
        let mut map = MmapMut::map_anon(bytes.checked_add(stagger + boundary)?).ok()?;
        let start = map.as_mut_ptr().expose_provenance();
        let aligned = start.next_multiple_of(boundary);
        #[cfg(target_os = "linux")]
        if bytes >= HUGE_PAGE {
            // Only whole huge pages are asked for, so the tail costs no more than its size. It is a hint.
            let whole = (stagger + bytes) / HUGE_PAGE * HUGE_PAGE;
            let _ = map.advise_range(memmap2::Advice::HugePage, aligned - start, whole);
        }
        Some(Self { _map: map, address: aligned + stagger, bytes })
    }
}
