//! What a kernel that does not fit the caches streams and prefetches.

use hotfuse_ir::schedule::{Ahead, Schedule};

use crate::schedule::outline::Outline;

/// The bytes of a kernel from which its outputs would not stay in the cache anyway. Streaming then
/// saves reading them first: a copy on two Zen 3 cores went from 24 to 49 GB/s.
const STREAM_FROM: u64 = 32 << 20;
/// The bytes of a kernel from which its inputs are taken to come from far away.
const PREFETCH_FROM: u64 = 4 << 20;
/// What memory delivers during its own latency.
const AHEAD_BYTES: u64 = 2048;
/// The bytes of a loop in which most of what is fetched ahead is still the loop's own.
const LONG_LOOP_BYTES: u64 = 8192;

/// Which hints a schedule gives. They change no result.
#[derive(Clone, Copy)]
pub(super) struct Hints {
    pub stream: bool,
    pub prefetch: bool,
}

impl Hints {
    pub fn by_size(outline: &Outline) -> Self {
        let mut large = outline.heavy.clone();
        large.sort_by_key(|access| access.buffer);
        large.dedup_by_key(|access| access.buffer);
        let bytes = large.iter().map(|access| access.bytes).fold(0, u64::saturating_add);
        // The machine's own prefetcher is a fifth faster on a plain sweep, if there is little else to do.
        let kernel = outline.kernel;
        let is_plain = (kernel.row | kernel.taps).is_empty()
            && outline.transposed().is_none()
            && kernel.loads().all(|(_, load)| load.needed.is_always())
            && kernel.work() <= bytes / 4 * 5;
        Self { stream: bytes >= STREAM_FROM, prefetch: bytes >= PREFETCH_FROM && !is_plain }
    }

    pub fn add_to(self, schedule: &mut Schedule, outline: &Outline) {
        let mut buffers: Vec<_> = outline.heavy.iter().map(|access| access.buffer).collect();
        buffers.sort_unstable();
        buffers.dedup();
        if self.stream {
            // What is updated in place has been read anyway.
            let is_read = |buffer: usize| outline.kernel.loads().any(|(_, load)| load.buffer == buffer);
            schedule.streamed = buffers.iter().copied().filter(|&buffer| !is_read(buffer)).collect();
        }
        if self.prefetch {
            schedule.ahead =
                lookahead(outline, schedule).map(|(axis, distance)| Ahead { buffers, axis, distance });
        }
    }
}

/// The innermost loop that is long enough to look ahead in, and how far.
fn lookahead(outline: &Outline, schedule: &Schedule) -> Option<(usize, u64)> {
    let kernel = outline.kernel;
    let input = outline.heavy.iter().find(|access| !access.writes)?;
    let step = |axis: usize| input.at.coefficient(axis).unsigned_abs().saturating_mul(input.width);
    let is_long = |&(axis, reach): &(usize, u64)| {
        !(kernel.row | kernel.taps).contains(axis)
            && kernel.axes[axis] > reach
            && kernel.axes[axis].saturating_mul(step(axis)) > LONG_LOOP_BYTES
    };
    let mut loops =
        schedule.dims.iter().flat_map(|dim| dim.axes.iter().map(move |&axis| (axis, dim.reach())));
    let (axis, reach) = loops.rfind(is_long)?;
    Some((axis, AHEAD_BYTES.div_ceil(step(axis)).next_multiple_of(reach * u64::from(schedule.tiles[axis]))))
}
