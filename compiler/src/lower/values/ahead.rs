//! Prefetches the rows that `lookahead` has found.

use hotfuse_ir::kernel::{AxisSet, ValueId};

use crate::lower::site::Site;
use crate::lower::space::Position;
use crate::lower::streaming::line_of;

/// Beside a load at the start of a cache line: asks for the same line of the next step's row. The requests are then as far
/// apart as the loads are, so the work between them goes on while they wait.
pub(super) fn ask_beside(site: &mut Site, id: ValueId, buffer: usize, position: Position) {
    let Some(inner) = site.map.kernel.shared().iter().next_back() else { return };
    let row = position & site.map.space.bits(site.map.axes_of(id) - AxisSet::only(inner));
    let Some(start) = site.next_rows.visible().find_map(|rows| rows.get(&(id, row))).cloned() else { return };
    let column = site.code.in_lane(&site.map.space.point(position).coords[inner], 0);
    if column.offset() % line_of(site, buffer) == 0 {
        site.prefetch(buffer, &(start + column));
    }
}
