//! Says which stores may be non-temporal, and so go past the caches.

use hotfuse_ir::index::{Condition, Index, Mask};

use super::site::Site;

const LINE_BYTES: i64 = 64;

/// The elements in a line of a buffer.
pub(super) fn line_of(site: &Site, buffer: usize) -> i64 {
    LINE_BYTES / site.map.kernel.buffers[buffer].dtype.bytes() as i64
}

/// Whether this run of a buffer is whole, aligned vectors, as a streaming store needs.
pub(super) fn can_stream(site: &Site, buffer: usize, at: &Index, run: usize) -> bool {
    let address = site.code.in_lane(at, 0) + site.map.kernel.buffers[buffer].misalignment;
    site.code.lane_stride(at) == Some(run as i64)
        && address.residue(stream_alignment(site, buffer, run)) == Some(0)
}

/// That alignment, in elements.
pub(super) fn stream_alignment(site: &Site, buffer: usize, run: usize) -> i64 {
    let lanes = i64::from(site.code.vector_lanes());
    (lanes * run as i64).min(4 * lanes / site.map.kernel.buffers[buffer].dtype.bytes() as i64)
}

/// Where a vector at `at` is written under `when`: whether its whole line is. Part of a line goes through
/// the cache, since a line that is written in both ways costs many times as much.
pub(super) fn fills_line(site: &Site, buffer: usize, at: &Index, when: &Mask) -> Option<Mask> {
    if !site.map.space.is_stretched() {
        return Some(Mask::default());
    }
    let line = line_of(site, buffer);
    let place = (site.code.in_lane(at, 0) + site.map.kernel.buffers[buffer].misalignment).residue(line)?;
    let at_line_end = |condition: &Condition| {
        let step = site.code.lane_stride(condition.index())?;
        // A vector may reach past its line.
        let lanes = ((line - place) / site.code.lane_stride(at)?).max(site.code.vector_lanes().into()) - 1;
        Some(Condition::non_negative(site.code.in_lane(condition.index(), 0) + step * lanes))
    };
    when.conditions().iter().map(at_line_end).collect()
}
