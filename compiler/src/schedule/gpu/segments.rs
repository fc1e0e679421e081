//! Schedules for kernels whose only reductions are windows, some of which end where data says.
//!
//! A thread's tile lies within one segment, so that it walks no further than its own needs.

use hotfuse_ir::kernel::AxisSet;
use hotfuse_ir::loops::WARP;
use hotfuse_ir::schedule::{Dim, Schedule};
use hotfuse_ir::target::Gpu;

use super::{largest_tile, runs};
use crate::schedule::outline::{Outline, power_of_two};

const THREADS: u32 = 128;
/// The taps that a thread loads at once, where there are too few threads for others to hide its waits.
const TAPS_IN_FLIGHT: u32 = 8;
/// The taps that a thread walks one by one in the time of a wave.
const WAVE_TAPS: u64 = 4;

pub(super) fn schedule(outline: &Outline, device: &Gpu) -> Schedule {
    let kernel = outline.kernel;
    let counts = kernel.reductions().filter_map(|(_, reduce)| kernel.taps_that_count(reduce));
    let varied = counts.fold(AxisSet::default(), |axes, count| axes | kernel[count].axes);
    let inner = outline.inner().map(AxisSet::only).unwrap_or_default() - varied;
    let (width, most) = (inner.volume(&kernel.axes), largest_tile(kernel, 16));
    let run = if inner.is_empty() {
        1
    } else {
        runs::longest(outline, inner, runs::ideal(outline).min(1 << most.ilog2()))
    };
    let waves = outline.volume() / u64::from(run * device.multiprocessors * device.resident_threads);
    // With few waves of threads, the launch ends when the longest segment does.
    let taps: u64 = kernel.ragged().iter().map(|axis| kernel.axes[axis]).sum();
    let fills_device = waves * WAVE_TAPS >= taps;
    // Two runs share the work of finding their segment.
    let unroll = if fills_device && 2 * run <= most && width >= u64::from(2 * run * WARP) { 2 } else { 1 };
    let lanes = power_of_two(width.div_ceil((run * unroll).into()), THREADS);
    let dims = [(kernel.shared() - inner, THREADS / lanes, 1, 1), (inner, lanes, run, unroll)];
    let dims = dims.into_iter().filter(|(axes, ..)| !axes.is_empty());
    let dim =
        |(axes, lanes, run, unroll)| Dim { grid: Dim::WHOLE_GRID, lanes, run, unroll, ..Dim::serial(axes) };
    let mut schedule = outline.schedule(dims.map(dim).collect());
    for dim in schedule.dims.iter_mut().filter(|dim| !fills_device && dim.axis_set().meets(kernel.ragged())) {
        // It stays a loop, which an empty segment skips.
        dim.unroll = power_of_two(kernel.axes[dim.axes[0]] / 2, TAPS_IN_FLIGHT);
    }
    schedule
}
