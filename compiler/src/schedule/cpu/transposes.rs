//! The tiles of a kernel that transposes, and the order in which a task walks them. Lines that are written far apart, one
//! at a time, take several times as long as a run of them, and so do lines that are read that way.

use hotfuse_ir::DType;

use super::LINE_BYTES;
use crate::schedule::outline::Outline;

/// The rows of a tile, each of which is a stream to memory.
const ROWS: u32 = 16;
/// As many streams as a core can write at full speed.
const FEW_ROWS: u32 = ROWS / 2;
/// The side of a task, which then touches few pages, and a stretch of each.
const SIDE: u64 = 256;
/// Its side along the inner loop, where the cache does not limit that.
const LONG_SIDE: u64 = 4 * SIDE;
/// Rows that lie a multiple of this apart use a quarter of the second cache's sets, or fewer.
const CROWDING_BYTES: u64 = 4 * LINE_BYTES;
/// Of rows that lie a multiple of this apart, that cache does not hold a line of each for a whole task.
const EVICTING_BYTES: u64 = 4 << 10;
/// Such rows share a few of its sets, and evict even what is fetched for the others.
const ALIASING_BYTES: u64 = 32 << 10;

/// How a task goes through its tiles.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Walk {
    /// Along a few rows of the result. Each line that is read serves several such trips.
    AlongStores,
    /// The same way, in tiles of whole lines.
    InLines,
    /// In such tiles, along the rows that are read.
    AlongLoads,
}

impl Walk {
    pub fn of(outline: &Outline) -> Self {
        let inner = outline.inner().unwrap_or(0);
        let fits_one_tile =
            outline.transposed().is_some_and(|(axis, _)| outline.kernel.axes[axis] <= ROWS.into());
        match () {
            () if outline
                .heavy
                .iter()
                .any(|it| it.width == 1 || it.writes && it.at.stride(inner) != Some(1)) =>
            {
                Self::InLines
            }
            () if is_aliased(outline) => Self::AlongLoads,
            () if has_rows_apart(outline, EVICTING_BYTES) || fits_one_tile => Self::InLines,
            () => Self::AlongStores,
        }
    }
}

/// Whether prefetching the rows would only evict others.
pub(super) fn is_aliased(outline: &Outline) -> bool {
    has_rows_apart(outline, ALIASING_BYTES)
}

fn has_rows_apart(outline: &Outline, bytes: u64) -> bool {
    pitches(outline).any(|pitch| pitch.is_multiple_of(bytes))
}

/// Whether the lines of many rows crowd into a part of the second cache. They also do where the rows just miss being
/// a multiple apart.
fn is_crowded(outline: &Outline) -> bool {
    let just_misses =
        |pitch: u64| pitch > LINE_BYTES && pitch.wrapping_add(LINE_BYTES / 2) % EVICTING_BYTES < LINE_BYTES;
    has_rows_apart(outline, CROWDING_BYTES) || pitches(outline).any(just_misses)
}

/// For each large tensor that varies along the innermost axis, the bytes between its neighbours there.
fn pitches(outline: &Outline) -> impl Iterator<Item = u64> {
    let inner = outline.inner().unwrap_or(0);
    let all =
        outline.heavy.iter().map(move |it| it.at.coefficient(inner).unsigned_abs().saturating_mul(it.width));
    all.filter(|&pitch| pitch > 0)
}

/// The rows of a tile. A copy of bf16 values has room for whole lines of them, if no tile is cut short.
pub(super) fn rows_of_a_tile(outline: &Outline, across: usize) -> u32 {
    let (kernel, line) = (outline.kernel, 2 * ROWS);
    let is_whole = |axis: usize| kernel.axes[axis].is_multiple_of(line.into());
    let has_room = matches!(&kernel.values[..], [only] if only.dtype == DType::BF16)
        && is_whole(across)
        && outline.inner().is_some_and(is_whole);
    match Walk::of(outline) {
        Walk::AlongStores => FEW_ROWS,
        _ if has_room => line,
        _ => ROWS,
    }
}

/// A task's extent along one of the two axes.
pub(super) fn side_of_a_task(outline: &Outline, axis: usize) -> u64 {
    match (Walk::of(outline), outline.inner() == Some(axis)) {
        (Walk::AlongStores, true) if !is_crowded(outline) => LONG_SIDE,
        (Walk::AlongLoads, false) => LONG_SIDE,
        _ => SIDE,
    }
}
