//! Schedules for the kernels whose order is not free: those that sort, and those whose writes collide.

use hotfuse_ir::kernel::AxisSet;
use hotfuse_ir::schedule::{Dim, Prefetch, Schedule};
use hotfuse_ir::target::Cpu;

use super::tasks;
use super::traffic::PREFETCH_FROM;
use crate::schedule::outline::Outline;

/// The vectors in a step along a slice, and so the narrowest strip of it that is worth a task.
const STRIP_VECTORS: u64 = 4;
/// The most vectors of a line of positions that one step takes.
const LINE_VECTORS: u64 = 16;
/// The most tasks that share the columns of the slices. Each reads all positions, and only a piece of each slice.
const MOST_STRIPS: u64 = 8;

/// A task takes whole lines, one after another.
pub(super) fn sort(outline: &Outline, lanes: u32) -> Schedule {
    let (line, tasks) = (outline.kernel.row, tasks::wanted(outline).max(2));
    let lines = Some(outline.kernel.shared() - line).filter(|axes| !axes.is_empty());
    let lines = lines.map(|axes| Dim { grid: tasks, ..Dim::serial(axes) });
    outline.schedule(lines.into_iter().chain([Dim { lanes, ..Dim::serial(line) }]).collect())
}

/// One task walks the `colliding` axes, so tasks can share out only the others. The lanes go along the slices that are
/// written, and where those are narrow, along the positions.
pub(super) fn in_turn(outline: &Outline, colliding: &[usize], host: &Cpu) -> Schedule {
    let (kernel, store, lanes) = (outline.kernel, &outline.kernel.stores[0], host.vector_bytes / 4);
    let own = kernel.shared() - colliding.iter().copied().collect();
    let nearest = own.iter().min_by_key(|&axis| store.at.coefficient(axis).abs());
    let columns = nearest.filter(|&axis| store.at.coefficient(axis).abs() == 1 || colliding.is_empty());
    let fills_vector = |axis: &usize| kernel.axes[*axis] >= lanes.into();
    let vector = columns.filter(fills_vector).or(colliding.last().copied()).or(columns);

    let mut wanted = tasks::wanted(outline);
    if kernel.wants_lines_cached(store) {
        // The lines of one task fit its cache.
        wanted = wanted.max(tasks::for_points(kernel.buffers[store.buffer].span.end.unsigned_abs()));
    }
    let mut dim = |axis: usize| {
        let (mut dim, len) = (Dim::serial(AxisSet::only(axis)), kernel.axes[axis]);
        dim.lanes = if Some(axis) == vector { lanes } else { 1 };
        if Some(axis) == columns {
            let steps = len.div_ceil(dim.lanes.into());
            dim.unroll = if Some(axis) == vector { steps.min(STRIP_VECTORS) } else { steps } as u32;
            dim.grid = wanted.min(len / dim.reach()).clamp(1, MOST_STRIPS);
        } else if own.contains(axis) {
            dim.grid = wanted;
            wanted = wanted.div_ceil(len);
        } else if Some(axis) == vector && !len.is_multiple_of(lanes.into()) {
            // A short line takes one step, so that its end is a constant. Less than half a vector is quicker in scalars.
            dim.lanes = if 2 * len < lanes.into() { 1 } else { lanes };
            dim.unroll =
                Some(len.div_ceil(dim.lanes.into())).filter(|&it| it <= LINE_VECTORS).unwrap_or(1) as u32;
        }
        dim
    };
    let mut lines = own.iter().filter(|&axis| Some(axis) != columns);
    let dims = lines.clone().chain(colliding.iter().copied()).chain(columns).map(&mut dim).collect();
    // No machine foresees where data leads, so the next line is fetched while this one is written.
    let is_far = outline.largest_bytes() >= PREFETCH_FROM && kernel.swept(&store.at).is_some();
    let next_line = lines
        .next_back()
        .filter(|&axis| is_far && tasks::mostly_runs_next(kernel.axes[axis], host))
        .map(|axis| Prefetch { buffers: vec![store.buffer], axis, distance: 1 });
    Schedule { prefetch: next_line, ..outline.schedule(dims) }
}
