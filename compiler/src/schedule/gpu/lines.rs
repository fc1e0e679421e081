//! Shares the lines of a scan among blocks, each of which scans one step and looks back at the others' totals.

use std::ops::RangeInclusive;

use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::loops::WARP;
use hotfuse_ir::schedule::{Dim, Keep, Schedule};
use hotfuse_ir::target::{Gpu, Target};

use super::{largest_tile, runs};
use crate::schedule::outline::{Outline, power_of_two};

const THREADS: u32 = 256;
/// The elements of a thread across columns. They wait in registers during the look-back, so other blocks have to keep memory busy.
const ELEMENTS: u32 = 16;
/// The most columns that those are in, where merges are costly. With 8, a recurrence took 1.8 times as long on an H200.
const COSTLY_LINES: u32 = 2;
/// Along a line, the fewest and the most runs of a thread. Fewer give a short line more blocks.
const RUNS: RangeInclusive<u32> = 2..=8;
/// The bytes of a line that one block scans in the time of a look-back and the launch before it.
const BYTES_SAVED: u64 = 32 << 10;

/// The schedule that shares the lines which another gives to one block each, if they are long enough for two.
pub(super) fn shared(outline: &Outline, device: &Gpu, from: &Schedule) -> Option<Schedule> {
    let kernel = outline.kernel;
    let along =
        from.dims.iter().position(|dim| kernel.can_look_back() && dim.axis_set().meets(kernel.row))?;
    let mut next = Schedule { keep: Keep::Registers, stages: 0, ..from.clone() };
    let own = &from.dims[along];
    next.dims[along] = if from.innermost(kernel) == Some(along) {
        next.dims
            .iter_mut()
            .filter(|dim| !dim.axis_set().meets(kernel.taps))
            .for_each(|dim| *dim = Dim { grid: Dim::WHOLE_GRID, ..Dim::serial(dim.axis_set()) });
        let run = own.run.min(runs::ideal(outline));
        let each = outline.volume().div_ceil(u64::from(device.multiprocessors * THREADS * run));
        let unroll = power_of_two(each, *RUNS.end())
            .max(*RUNS.start())
            .min((largest_tile(kernel, 2 * ELEMENTS) / run).max(1));
        Dim { grid: Dim::WHOLE_GRID, unroll, lanes: THREADS, run, ..own.clone() }
    } else {
        // Across columns, a long run saves exchanges and costs no coalescing.
        if let Some(inner) = from.innermost(kernel).filter(|_| has_costly_merges(kernel)) {
            let dim = &mut next.dims[inner];
            let (reach, run) = (dim.unroll * dim.lanes * dim.run, dim.run.min(COSTLY_LINES));
            (dim.unroll, dim.lanes, dim.run) = (1, (reach / run).min(WARP), run);
        }
        let (tile, lanes) =
            (lines_a_thread(kernel, &next), (THREADS * own.lanes / next.lanes()).clamp(1, own.lanes));
        Dim {
            grid: Dim::WHOLE_GRID,
            unroll: 1,
            lanes,
            run: (largest_tile(kernel, ELEMENTS) / tile).max(1),
            ..own.clone()
        }
    };
    (next.loops_over_row(kernel) && next.suits(kernel, &Target::Gpu(*device))).then_some(next)
}

fn lines_a_thread(kernel: &Kernel, schedule: &Schedule) -> u32 {
    let columns = schedule.dims.iter().filter(|dim| dim.axis_set().meets(kernel.shared() - kernel.row));
    columns.map(|dim| dim.unroll * dim.run).product()
}

fn has_costly_merges(kernel: &Kernel) -> bool {
    kernel.scans().any(|(_, scan)| scan.monoid.combiner().is_for_scans())
}

/// Whether the search may weigh a schedule. The model underrates what it costs a block that looks back to wait for several
/// lines that lie apart, to store in pieces, or to make costly merges for many lines. A long run makes up for the second only
/// where merges are costly.
pub(super) fn is_plain(outline: &Outline, schedule: &Schedule) -> bool {
    let kernel = outline.kernel;
    if !schedule.looks_back(kernel) {
        return true;
    }
    let is_costly = has_costly_merges(kernel);
    match schedule
        .innermost(kernel)
        .map(|dim| &schedule.dims[dim])
        .filter(|dim| dim.axis_set().meets(kernel.row))
    {
        Some(dim) => dim.lanes == schedule.lanes() && (dim.run <= runs::ideal(outline) || is_costly),
        None => !is_costly || lines_a_thread(kernel, schedule) <= COSTLY_LINES,
    }
}

/// The schedule with its lines shared, if a few blocks would otherwise have much to do.
pub(super) fn shared_if_few(outline: &Outline, device: &Gpu, from: Schedule) -> Schedule {
    let kernel = outline.kernel;
    let dims = from.dims.iter().filter(|dim| !dim.axis_set().meets(kernel.taps | kernel.row));
    let blocks = dims.map(|dim| from.steps(kernel, dim)).fold(1, u64::saturating_mul);
    let is_slow = outline.largest_bytes() / blocks > BYTES_SAVED && blocks < device.multiprocessors.into();
    is_slow.then(|| shared(outline, device, &from)).flatten().unwrap_or(from)
}
