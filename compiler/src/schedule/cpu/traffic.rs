//! How a kernel that does not fit the caches keeps memory busy: what it streams and prefetches.

use std::collections::BTreeSet;

use hotfuse_ir::kernel::{AxisSet, Buffer};
use hotfuse_ir::schedule::{Prefetch, Schedule};

use super::{LINE_BYTES, transposes};
use crate::cost;
use crate::schedule::outline::Outline;

/// The bytes of a kernel from which its outputs would not stay in the cache anyway. Streaming then
/// saves reading them first: a copy on two Zen 3 cores went from 24 to 49 GB/s.
const STREAM_FROM: u64 = 32 << 20;
/// The bytes of an output that is streamed too, however much larger the inputs are.
const STREAMED_OUTPUT: u64 = 2 << 20;
/// The bytes of a kernel from which its inputs are taken to come from far away.
pub(super) const PREFETCH_FROM: u64 = 4 << 20;
/// The bytes of a row of odd width from which streaming gains more than its two ends cost.
const ALIGNED_ROW_BYTES: u64 = 4096;
/// What memory delivers during its own latency.
const AHEAD_BYTES: u64 = 2048;
/// The bytes of a loop in which most of what is fetched ahead is still the loop's own.
const LONG_LOOP_BYTES: u64 = 8192;
/// The elements from which a row takes long enough for memory to set the pace.
const SWEPT_ROW: u64 = 120;
/// The streams that a thread reads fastest. Four took two thirds of the time of one on Zen 3.
const STREAMS: u32 = 4;
/// The elements of a row below which its masked end, and not memory, sets their pace.
const STREAMED_ROW: u64 = 32;
/// The steps of rows that leave enough tasks.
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
        let (kernel, bytes) = (outline.kernel, bytes_moved(outline));
        // The machine's own prefetcher is a fifth faster on a plain sweep, if there is little else to do.
        let is_plain = (kernel.row | kernel.taps).is_empty()
            && outline.transposed().is_none()
            && kernel.loads().all(|(_, load)| load.needed.is_always())
            && cost::work(kernel) <= bytes / 4 * 5;
        let is_followed = is_plain || only_sweeps(outline);
        Self { stream: bytes >= STREAM_FROM, prefetch: bytes >= PREFETCH_FROM && !is_followed }
    }

    pub fn add_to(self, schedule: &mut Schedule, outline: &Outline) {
        let mut buffers: Vec<_> = outline.heavy.iter().map(|access| access.buffer).collect();
        buffers.sort_unstable();
        buffers.dedup();
        if self.stream {
            // What is updated in place has been read anyway.
            let is_read = |buffer: usize| outline.kernel.loads().any(|(_, load)| load.buffer == buffer);
            let lesser = outline.kernel.accesses().filter(|it| it.writes && it.bytes >= STREAMED_OUTPUT);
            let all: BTreeSet<_> = lesser.map(|it| it.buffer).chain(buffers.iter().copied()).collect();
            schedule.streamed = all.into_iter().filter(|&buffer| !is_read(buffer)).collect();
            schedule.align = has_long_odd_rows(outline, schedule);
        }
        if self.prefetch
            && schedule.streams == 0
            && let Some((axis, distance)) = lookahead(outline, schedule)
        {
            let tables =
                outline.kernel.loads().filter(|(_, it)| outline.kernel.swept_along(it, axis).is_some());
            buffers.extend(tables.map(|(_, table)| table.buffer));
            schedule.prefetch = Some(Prefetch { buffers, axis, distance });
        }
    }
}

/// The bytes of the large tensors, each of which may be reached in several parts, as the halves of a rotated vector are.
/// They are fewer in a call that works in place, so they must not decide the order of a sum.
fn bytes_moved(outline: &Outline) -> u64 {
    let of_buffer = |(number, buffer): (usize, &Buffer)| {
        let parts = outline.heavy.iter().filter(|it| it.buffer == number).map(|it| it.bytes);
        let whole = buffer.span.end.abs_diff(buffer.span.start).saturating_mul(buffer.dtype.bytes());
        parts.fold(0, u64::saturating_add).min(whole)
    };
    outline.kernel.buffers.iter().enumerate().map(of_buffer).fold(0, u64::saturating_add)
}

/// Whether a streamed output has rows that do not start at a vector, and that are worth aligning.
fn has_long_odd_rows(outline: &Outline, schedule: &Schedule) -> bool {
    let (kernel, Some(dim)) = (outline.kernel, schedule.dims.iter().find(|dim| dim.lanes > 1)) else {
        return false;
    };
    // Lanes share the quotient of a division, as in a pool's gradient, only from the row's own start.
    if outline.kernel.period(dim.axes[0], u32::MAX) > 1 {
        return false;
    }
    outline.heavy.iter().filter(|it| schedule.streamed.contains(&it.buffer)).any(|it| {
        let start = it.at.with(dim.axes[0], &0.into()) + kernel.buffers[it.buffer].misalignment;
        dim.grid == 1
            && kernel.axes[dim.axes[0]].saturating_mul(it.width) >= ALIGNED_ROW_BYTES
            && start.residue((dim.lanes * dim.run).into()) != Some(0)
    })
}

/// Whether a kernel does little but reduce rows, in the order of memory. Long steps and the machine's own
/// prefetcher then do best.
pub(super) fn only_sweeps(outline: &Outline) -> bool {
    let (kernel, Some(inner)) = (outline.kernel, outline.inner()) else { return false };
    only_reduces(outline, inner)
        && kernel.reductions().all(|(_, it)| it.over == AxisSet::only(inner))
        && kernel.axes[inner] >= SWEPT_ROW
}

/// Whether it does little but read along the innermost axis, and reduce to states of one value.
fn only_reduces(outline: &Outline, inner: usize) -> bool {
    let kernel = outline.kernel;
    (kernel.row | kernel.taps).is_empty()
        && outline.reduces()
        && kernel.reductions().all(|(_, it)| it.monoid.combiner().scalar_op().is_some())
        && outline.heavy.iter().all(|it| !it.writes && it.at.stride(inner) == Some(1))
        && kernel.loads().all(|(_, load)| load.needed.is_always())
        && cost::work(kernel) <= outline.volume().saturating_mul(LIGHT_WORK)
}

/// Has a kernel that does little but read one large tensor do so in several streams. They lie far apart, so that each runs on
/// from row to row: neighbouring rows start theirs anew, which took up to twice as long on Zen 4.
pub(super) fn read_in_streams(outline: &Outline, schedule: &mut Schedule) {
    let (kernel, Some(inner), [read]) = (outline.kernel, outline.inner(), &outline.heavy[..]) else { return };
    let streams = STREAMS / kernel.reductions().count().max(1) as u32;
    let suits = only_reduces(outline, inner)
        && streams > 1
        && read.bytes >= STREAM_FROM
        && !read.at.has_data()
        && kernel.axes[inner] >= STREAMED_ROW;
    let Some(first) = schedule.dims.first_mut().filter(|_| suits) else { return };
    // More copies of the body would multiply the arrays of a column's sums.
    let has_copies = first.unroll.is_multiple_of(streams)
        || first.lanes == 1 && kernel.reductions().all(|(_, it)| it.over.contains(inner));
    if has_copies && first.axis_set().volume(&kernel.axes) >= u64::from(streams) * ENOUGH_STEPS {
        (first.unroll, schedule.streams) = (first.unroll.next_multiple_of(streams), streams);
    }
}

/// The innermost loop that is long enough to look ahead in, and how far.
fn lookahead(outline: &Outline, schedule: &Schedule) -> Option<(usize, u64)> {
    let kernel = outline.kernel;
    let input = outline.heavy.iter().find(|access| !access.writes)?;
    let step = |axis: usize| input.at.coefficient(axis).unsigned_abs().saturating_mul(input.width);
    // A transposed tile's next lines are those beside it.
    if let Some((axis, width)) = outline.transposed().filter(|_| !outline.reduces()) {
        return (!transposes::is_aliased(outline)).then_some((axis, LINE_BYTES / width));
    }
    let is_long = |&(axis, reach): &(usize, u64)| {
        !(kernel.row | kernel.taps).contains(axis)
            && kernel.axes[axis] > reach
            && kernel.axes[axis].saturating_mul(step(axis)) > LONG_LOOP_BYTES
    };
    let mut loops =
        schedule.dims.iter().flat_map(|dim| dim.axes.iter().map(move |&axis| (axis, dim.reach())));
    let (axis, reach) = loops.rfind(is_long)?;
    let distance = AHEAD_BYTES.div_ceil(step(axis)).next_multiple_of(reach * u64::from(schedule.tiles[axis]));
    // Rows that go abreast are all needed from the start of their step.
    let has_lanes = schedule.dims.iter().any(|dim| dim.lanes > 1 && dim.axes == [axis]);
    let abreast = if has_lanes || reach == 1 { 0 } else { reach };
    Some((axis, distance + abreast))
}
