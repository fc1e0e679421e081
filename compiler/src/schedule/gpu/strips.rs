//! Schedules for elementwise work in which each element looks up a row of a large table, and takes its own column there,
//! as a gather along an outer axis does.
//!
//! Such a load uses a small part of each sector. The rest is used by other elements of the same columns, so blocks that
//! run together take a narrow strip of columns, whose part of the table stays in L2.

use hotfuse_ir::index::Atom;
use hotfuse_ir::kernel::{Access, AxisSet, Kernel};
use hotfuse_ir::schedule::{Dim, Schedule};
use hotfuse_ir::target::Gpu;

use super::runs;
use crate::schedule::outline::Outline;

const THREADS: u32 = 256;
/// The bytes of the table's rows that a strip has.
const STRIP_BYTES: u64 = 128;
/// The lookups that a thread has in flight.
const LOOKUPS: u32 = 4;
/// Rows that take up less than this part of L2 stay there in any order.
const L2_PARTS: u64 = 4;

/// The largest load of that kind.
pub(super) fn table<'a>(kernel: &'a Kernel, device: &Gpu) -> Option<Access<'a>> {
    let is_elementwise = kernel.taps.is_empty() && kernel.reductions().chain(kernel.scans()).next().is_none();
    let inner = kernel.shared().iter().next_back().filter(|_| is_elementwise && !kernel.scatters())?;
    let is_one = |access: &Access| {
        let has_far_rows = |(atom, scale): &(Atom, i64)| {
            let row_bytes = scale.unsigned_abs().saturating_mul(access.width);
            matches!(atom, Atom::Data(rows) if rows.along.iter().any(|var| var.id == inner)
                && row_bytes > STRIP_BYTES
                && row_bytes.saturating_mul(rows.extent) > u64::from(device.l2_bytes) / L2_PARTS)
        };
        access.at.coefficient(inner) == 1
            && kernel.axes[inner] * access.width > STRIP_BYTES
            && columns(kernel, access) != kernel.shared()
            && access.at.terms().iter().any(has_far_rows)
    };
    kernel.accesses().filter(is_one).max_by_key(|access| access.bytes)
}

/// The axes along which a lookup moves within its row.
fn columns(kernel: &Kernel, table: &Access) -> AxisSet {
    kernel.shared().iter().filter(|&axis| table.at.coefficient(axis) != 0).collect()
}

pub(super) fn schedule(outline: &Outline, table: &Access) -> Schedule {
    let (kernel, columns) = (outline.kernel, columns(outline.kernel, table));
    let run = runs::longest(outline, columns, runs::ideal(outline).min(LOOKUPS));
    let lanes = (STRIP_BYTES / table.width) as u32 / run;
    let spread = |axes| Dim { grid: Dim::WHOLE_GRID, ..Dim::serial(axes) };
    let dims = vec![
        Dim { lanes, run, ..spread(columns) },
        Dim { lanes: THREADS / lanes, unroll: LOOKUPS / run, ..spread(kernel.shared() - columns) },
    ];
    Schedule { blocks_in_order: true, ..outline.schedule(dims) }
}
