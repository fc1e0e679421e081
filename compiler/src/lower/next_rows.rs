//! Prefetches the rows that `lookahead` has found.

use hotfuse_ir::kernel::AxisSet;
use hotfuse_ir::schedule::Dim;

use super::site::{Looked, Site};
use super::space::Position;
use super::streaming::line_of;

/// Memory delivers neighbouring lines faster if they are asked for together.
const LINES_AT_ONCE: i64 = 4;

/// Beside an access at the start of a few cache lines: asks for the same lines of a later row. The requests are then about as
/// far apart as the accesses are, so the work between them goes on while they wait.
pub(super) fn ask_beside(site: &mut Site, access: Looked, position: Position) {
    let Some(inner) = site.map.kernel.shared().iter().next_back() else { return };
    let row = position & site.map.space.bits(access.axes(&site.map) - AxisSet::only(inner));
    let Some(start) = site.next_rows.visible().find_map(|rows| rows.get(&(access, row))).cloned() else {
        return;
    };
    let column = site.code.in_lane(&site.map.space.point(position).coords[inner], 0);
    let (buffer, _) = access.place(site.map.kernel);
    let dim = site.map.schedule.dims.iter().find(|dim| dim.axes.contains(&inner));
    let step = dim.map_or(1, Dim::reach).min(site.map.kernel.axes[inner]) as i64;
    let (line, place) = (line_of(site, buffer), column.offset());
    if place % (LINES_AT_ONCE * line) == 0 {
        for further in (0..(step - place).clamp(1, LINES_AT_ONCE * line)).step_by(line as usize) {
            site.prefetch(buffer, &(start.clone() + column.clone() + further));
        }
    }
}
