//! Schedules for kernels that sort. A block holds whole lines, each in one step.

use hotfuse_ir::schedule::{Dim, Schedule};
use hotfuse_ir::target::Gpu;

use crate::schedule::outline::{Class, Outline, power_of_two};

/// The elements of a thread. More would save exchanges between threads, but the code grows with each.
const RUN: u32 = 8;
/// The fewest threads of a block, and the most.
const THREADS: u32 = 128;
const MOST_THREADS: u32 = 512;
/// The blocks for each multiprocessor that share a reduction across the lines.
const RESIDENT: u32 = 4;

pub(super) fn schedule(outline: &Outline, device: &Gpu) -> Schedule {
    let line = outline.kernel.row.volume(&outline.kernel.axes).next_power_of_two();
    // While there are threads to spare, a line takes as long as one of them does.
    let threads = u64::from(device.multiprocessors * THREADS * RESIDENT);
    let run =
        u64::from(power_of_two(outline.volume().div_ceil(threads).max(line / u64::from(MOST_THREADS)), RUN));
    let lanes = line.div_ceil(run) as u32;
    let mut lines = (THREADS / lanes).max(1);
    let mut classes: Vec<&Class> = outline.classes.iter().collect();
    classes.sort_by_key(|class| (class.in_row, class.reduced));
    let mut dims = Vec::from_iter(classes.into_iter().rev().map(|class| {
        let serial = Dim::serial(class.axes);
        if class.in_row {
            return Dim { lanes, run: line.min(run) as u32, ..serial };
        }
        let grid = if class.reduced { (device.multiprocessors * RESIDENT).into() } else { Dim::WHOLE_GRID };
        Dim { grid, lanes: std::mem::replace(&mut lines, 1), ..serial }
    }));
    dims.reverse();
    outline.schedule(dims)
}
