//! Schedules for kernels whose only reductions are windows, some of which end where data says.
//!
//! A thread's tile lies within one segment, so that it walks no further than its own needs. It waits for memory once for its
//! bounds and twice for each step. Long segments therefore load many taps at once, and short ones, which would
//! pay for those registers in occupancy, take more columns.

use hotfuse_ir::index::Atom;
use hotfuse_ir::kernel::{AxisSet, Kernel};
use hotfuse_ir::schedule::{Dim, Schedule};
use hotfuse_ir::target::Gpu;

use super::{largest_tile, runs};
use crate::schedule::outline::{Outline, power_of_two};

const THREADS: u32 = 128;
/// The most elements of a thread, and the most runs that it loads at once.
const TILE: u32 = 16;
const RUNS_IN_FLIGHT: u32 = 8;
/// The fewest lanes along a row that is cut into several runs for each.
const FEWEST_LANES: u64 = 8;
/// The taps that a thread walks one by one in the time of a wave.
const WAVE_TAPS: u64 = 4;
/// The mean lengths below which most segments are empty, and from which they are long.
const SPARSE: f64 = 0.25;
const LONG: f64 = 16.0;

pub(super) fn schedule(outline: &Outline, device: &Gpu) -> Schedule {
    let kernel = outline.kernel;
    let counts = kernel.reductions().filter_map(|(_, reduce)| kernel.taps_that_count(reduce));
    let varied = counts.fold(AxisSet::default(), |axes, count| axes | kernel[count].axes);
    let inner = outline.inner().map(AxisSet::only).unwrap_or_default() - varied;
    let most = largest_tile(kernel, TILE);
    let ideal = if inner.is_empty() { 1 } else { runs::ideal(outline).min(1 << most.ilog2()) };
    let run = if inner.is_empty() { 1 } else { runs::longest(outline, inner, ideal) };
    // Where rows are not aligned, several shorter runs take the place of each.
    let shorter = (ideal / run).max(1);
    let (row, mean) = (inner.volume(&kernel.axes).div_ceil(run.into()), mean_length(kernel, varied));
    // Few of a put's segments may have any taps, but those are no shorter for that.
    let mean = if kernel.scatters() { mean.max(1.0) } else { mean };
    let wanted = match mean {
        ..SPARSE => 4,
        ..LONG => 2,
        _ => 1 + u32::from(row >= u64::from(2 * THREADS)),
    };
    let unroll = power_of_two(row / FEWEST_LANES, wanted * shorter).min(most / run).max(1);
    let lanes = power_of_two(row.div_ceil(unroll.into()), THREADS);
    let dims = [(kernel.shared() - inner, THREADS / lanes, 1, 1), (inner, lanes, run, unroll)];
    let dims = dims.into_iter().filter(|(axes, ..)| !axes.is_empty());
    let dim =
        |(axes, lanes, run, unroll)| Dim { grid: Dim::WHOLE_GRID, lanes, run, unroll, ..Dim::serial(axes) };
    let mut schedule = outline.schedule(dims.map(dim).collect());

    // With few waves of threads, the launch ends when the longest segment does.
    let waves = outline.volume() / u64::from(run * device.multiprocessors * device.resident_threads);
    let fills_device = waves * WAVE_TAPS >= kernel.ragged().iter().map(|axis| kernel.axes[axis]).sum();
    let taps = match mean {
        ..1.0 => 1,
        ..LONG => 2,
        _ => RUNS_IN_FLIGHT,
    };
    let taps = (taps << u32::from(!fills_device)).min(RUNS_IN_FLIGHT / unroll.div_ceil(shorter));
    for dim in schedule.dims.iter_mut().filter(|dim| dim.axis_set().meets(kernel.ragged())) {
        // It stays a loop, which an empty segment skips.
        dim.unroll = power_of_two(kernel.axes[dim.axes[0]] / 2, 1 << taps.ilog2());
    }
    schedule
}

/// The elements of the longest line that is cut into segments, for each of those. They lie along the `varied` axes.
fn mean_length(kernel: &Kernel, varied: AxisSet) -> f64 {
    let first_loads =
        kernel.ragged().iter().filter_map(|tap| kernel.loads().find(|(_, it)| it.at.mentions(tap)));
    let means = first_loads.flat_map(|(_, load)| {
        let along_line: AxisSet = varied.iter().filter(|&axis| load.at.coefficient(axis) == 0).collect();
        load.at.terms().iter().filter_map(move |(atom, _)| match atom {
            Atom::Data(positions) => Some(positions.extent as f64 / along_line.volume(&kernel.axes) as f64),
            _ => None,
        })
    });
    means.fold(0.0, f64::max)
}
