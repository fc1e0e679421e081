//! Schedules for writes that any thread may merge at any time.

use hotfuse_ir::schedule::{Dim, Schedule};
use hotfuse_ir::target::Gpu;

use super::{lanes_for_few, largest_tile};
use crate::schedule::outline::{Outline, power_of_two};

const THREADS: u32 = 512;
/// The elements of a thread, if there are enough to fill the device. A block merges its own before it writes them, so a place
/// that most go to gets few writes.
const ELEMENTS: u32 = 8;

/// Neighbouring lanes take neighbouring elements and no runs, since L2 merges one sector of a warp's writes at a time.
pub(super) fn schedule(outline: &Outline, device: &Gpu) -> Schedule {
    let waves = outline.volume() / u64::from(device.multiprocessors * device.resident_threads);
    let unroll = power_of_two(waves.max(1), ELEMENTS).min(largest_tile(outline.kernel, ELEMENTS));
    let lanes = lanes_for_few(outline, device).unwrap_or(THREADS);
    let all = Dim { grid: Dim::WHOLE_GRID, unroll, lanes, ..Dim::serial(outline.kernel.shared()) };
    outline.schedule(Vec::from_iter((!all.axes.is_empty()).then_some(all)))
}
