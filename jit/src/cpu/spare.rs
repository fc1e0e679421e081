//! The memory that a thread keeps between calls.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::thread::LocalKey;

use crate::Result;
use crate::host::HostBuffer;

type Spare = LocalKey<Cell<Option<HostBuffer>>>;

thread_local! {
    pub(super) static SCRATCH: Cell<Option<HostBuffer>> = const { Cell::new(None) };
    pub(super) static WORKSPACE: Cell<Option<HostBuffer>> = const { Cell::new(None) };
}

/// Lends `bytes` of memory: from the stack if that is little, else what this thread keeps between calls,
/// unless it is large.
pub(super) fn with_spare<R>(spare: &'static Spare, bytes: usize, work: impl FnOnce(usize) -> R) -> Result<R> {
    const MOST_KEPT: usize = 2 << 20;

    /// Aligned as scratch memory must be.
    #[repr(align(256))]
    struct Little(MaybeUninit<[u8; 1024]>);

    if bytes <= size_of::<Little>() {
        let mut little = Little(MaybeUninit::uninit());
        return Ok(work(little.0.as_mut_ptr().expose_provenance()));
    }
    // A call from a thread-local's destructor finds the spare gone.
    let kept = spare.try_with(Cell::take).ok().flatten().filter(|buffer| buffer.bytes() >= bytes);
    let buffer = kept.map_or_else(|| HostBuffer::new(bytes), Ok)?;
    let result = work(buffer.address());
    if buffer.bytes() <= MOST_KEPT {
        let _ = spare.try_with(|spare| spare.set(Some(buffer)));
    }
    Ok(result)
}
