//! How a kernel that does not fit the caches keeps memory busy: what it streams, prefetches and reads abreast.

use hotfuse_ir::ScalarOp;
use hotfuse_ir::kernel::{Access, AxisSet, Monoid};
use hotfuse_ir::schedule::{Ahead, Schedule};

use crate::schedule::outline::Outline;

/// The bytes of a kernel from which its outputs would not stay in the cache anyway. Streaming then
/// saves reading them first: a copy on two Zen 3 cores went from 24 to 49 GB/s.
const STREAM_FROM: u64 = 32 << 20;
/// The bytes of a kernel from which its inputs are taken to come from far away.
const PREFETCH_FROM: u64 = 4 << 20;
/// The bytes of a row of odd width from which streaming gains more than its two ends cost.
const ALIGNED_ROW_BYTES: u64 = 4096;
/// What memory delivers during its own latency.
const AHEAD_BYTES: u64 = 2048;
/// The bytes of a loop in which most of what is fetched ahead is still the loop's own.
const LONG_LOOP_BYTES: u64 = 8192;
/// The streams with which the machine's own prefetcher does best. Four were a fifth faster than one on Zen 3.
const STREAMS: u64 = 4;
/// The bytes of a row from which starting a stream anew costs little. On Zen 4, rows of 16 KiB took 40% longer
/// abreast than in turn, where one stream runs on from row to row.
const ABREAST_ROW_BYTES: u64 = 128 << 10;
/// The steps of rows abreast that leave enough tasks.
const ENOUGH_STEPS: u64 = 16;
/// The instructions for a point up to which memory sets the pace.
const LIGHT_WORK: u64 = 8;

/// Which hints a schedule gives. They change no result.
#[derive(Clone, Copy)]
pub(super) struct Hints {
    pub stream: bool,
    pub prefetch: bool,
}

impl Hints {
    pub fn by_size(outline: &Outline) -> Self {
        let (kernel, bytes) = (outline.kernel, outline.heavy_bytes());
        // The machine's own prefetcher is a fifth faster on a plain sweep, if there is little else to do.
        let is_plain = (kernel.row | kernel.taps).is_empty()
            && outline.transposed().is_none()
            && kernel.loads().all(|(_, load)| load.needed.is_always())
            && kernel.work() <= bytes / 4 * 5;
        let is_followed = is_plain || rows_abreast(outline).is_some();
        Self { stream: bytes >= STREAM_FROM, prefetch: bytes >= PREFETCH_FROM && !is_followed }
    }

    pub fn add_to(self, schedule: &mut Schedule, outline: &Outline) {
        let mut buffers: Vec<_> = outline.heavy.iter().map(|access| access.buffer).collect();
        buffers.sort_unstable();
        buffers.dedup();
        if self.stream {
            // What is updated in place has been read anyway.
            let is_read = |buffer: usize| outline.kernel.loads().any(|(_, load)| load.buffer == buffer);
            schedule.streamed = buffers.iter().copied().filter(|&buffer| !is_read(buffer)).collect();
            schedule.align = has_long_odd_rows(outline, schedule);
        }
        if self.prefetch {
            schedule.ahead =
                lookahead(outline, schedule).map(|(axis, distance)| Ahead { buffers, axis, distance });
        }
    }
}

/// Whether a streamed output has rows that do not start at a vector, and that are worth aligning.
fn has_long_odd_rows(outline: &Outline, schedule: &Schedule) -> bool {
    let (kernel, Some(dim)) = (outline.kernel, schedule.dims.iter().find(|dim| dim.lanes > 1)) else {
        return false;
    };
    // Lanes share the quotient of a division, as in a pool's gradient, only from the row's own start.
    if outline.period(dim.axes[0], u32::MAX) > 1 {
        return false;
    }
    outline.heavy.iter().filter(|it| schedule.streamed.contains(&it.buffer)).any(|it| {
        let start = it.at.with(dim.axes[0], &0.into()) + kernel.buffers[it.buffer].misalignment;
        dim.grid == 1
            && kernel.axes[dim.axes[0]].saturating_mul(it.width) >= ALIGNED_ROW_BYTES
            && start.residue((dim.lanes * dim.run).into()) != Some(0)
    })
}

/// Rows that are read side by side.
pub(super) struct Abreast {
    /// The axes that count them.
    pub axes: AxisSet,
    pub count: u32,
}

/// A kernel that does little but sum long rows from far away reads several at once.
pub(super) fn rows_abreast(outline: &Outline) -> Option<Abreast> {
    let (kernel, [.., rows, row]) = (outline.kernel, &outline.classes[..]) else { return None };
    let count = STREAMS / outline.heavy.len() as u64;
    // The rows' sums fill the registers. None is left for another state, or for widening a narrow type.
    let is_one_sum = kernel.reductions().map(|(_, it)| it.monoid).eq([Monoid::Plain(ScalarOp::Add)]);
    let is_long_read =
        |it: &Access| !it.writes && it.width >= 4 && row.len.saturating_mul(it.width) >= ABREAST_ROW_BYTES;
    let suits = (kernel.row | kernel.taps).is_empty()
        && (rows.reduced, row.reduced) == (false, true)
        && is_one_sum
        && outline.heavy.iter().all(is_long_read)
        && outline.heavy_bytes() >= PREFETCH_FROM
        && kernel.work() <= outline.volume().saturating_mul(LIGHT_WORK);
    (suits && count > 1 && rows.len >= count * ENOUGH_STEPS)
        .then_some(Abreast { axes: rows.axes, count: count as u32 })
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
