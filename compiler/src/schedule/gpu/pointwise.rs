//! Schedules for kernels whose only reductions are windows.

use hotfuse_ir::index::gcd;
use hotfuse_ir::kernel::AxisSet;
use hotfuse_ir::schedule::{Dim, Schedule};
use hotfuse_ir::target::Gpu;

use super::{Form, lanes_for_few, largest_tile, runs, transpose};
use crate::schedule::outline::{Outline, power_of_two};

/// The bytes that a thread has in flight before it waits. On an H200 a copy is 2% slower with twice this.
const BYTES_IN_FLIGHT: u64 = 16;
/// The bytes that a thread stores, where it loads too few to matter.
const BYTES_STORED: u64 = 64;
/// The most elements that a thread computes.
const MAX_TILE: u32 = 32;

pub(super) fn schedule(outline: &Outline, device: &Gpu, form: Form) -> Schedule {
    let Some(inner) = outline.inner() else { return outline.schedule(Vec::new()) };
    let (kernel, axes) = (outline.kernel, outline.kernel.shared());
    let threads = 256_u32;
    if let Some(lanes) = lanes_for_few(outline, device) {
        return outline.schedule(vec![Dim { grid: Dim::WHOLE_GRID, lanes, ..Dim::serial(axes) }]);
    }
    if let Some((across, width)) = outline.transposed() {
        return transpose::schedule(outline, device, [across, inner], width, threads, form);
    }
    // A run may straddle rows where only small tensors need coordinates, which each element then computes.
    let most = largest_tile(kernel, MAX_TILE);
    let mut run = runs::ideal(outline).min(16).min(1 << most.ilog2());
    if !outline.is_flat() {
        run = gcd(run.into(), kernel.axes[inner] as i64) as u32;
    }
    let run = runs::longest(outline, axes, run);
    let mut schedule =
        outline.schedule(vec![Dim { grid: Dim::WHOLE_GRID, lanes: threads, run, ..Dim::serial(axes) }]);
    schedule.align = axes == AxisSet::only(inner) && !runs::starts_aligned(outline, axes, run);
    let tiled = if kernel.axes[inner].is_multiple_of(run.into()) {
        axes - AxisSet::only(inner)
    } else {
        AxisSet::default()
    };

    let mut tile = run;
    for axis in tiled.iter().rev() {
        let period = outline.kernel.period(axis, 4);
        if tile * period <= most {
            schedule.tiles[axis] = period;
            tile *= period;
        }
    }
    // Threads of a small kernel do little each, so that there are enough of them for full occupancy.
    let fills_device =
        outline.volume() / u64::from(run) >= u64::from(device.multiprocessors * device.resident_threads) * 2;
    let wanted = BYTES_IN_FLIGHT
        .div_ceil(outline.bytes_loaded())
        .min(BYTES_STORED / outline.heavy.first().map_or(4, |it| it.width));
    // Indices and masks take several elements to pay for.
    let wanted = if run == 1 {
        (96 / kernel.taps.volume(&kernel.axes)).clamp(4, 8)
    } else {
        wanted.max(if outline.is_flat() { 1 } else { 4 })
    };
    let copies = if fills_device { power_of_two((wanted / u64::from(tile)).max(1), 8) } else { 1 };
    let copies = copies.min(most / tile).max(1);

    let overlapping = outline.overlapping().rfind(|&axis| tiled.contains(axis) && schedule.tiles[axis] == 1);
    let repeating = outline.repeating().filter(|&(_, share)| share >= 0.2).map(|(axis, _)| axis);
    // Windows and masks repeat along a batch axis, whether or not any value does.
    let batch =
        tiled.iter().find(|&axis| !outline.is_flat() && kernel.axes[axis] >= 8 && schedule.tiles[axis] == 1);
    let choices = [overlapping, repeating.filter(|&axis| tiled.contains(axis)), batch];
    match choices.into_iter().flatten().next() {
        Some(axis) => {
            let copies = if Some(axis) == overlapping { copies.max(2) } else { copies };
            let extent = kernel.axes[axis].div_ceil(schedule.tiles[axis].into());
            // The outermost extent must not shape the code.
            schedule.tiles[axis] *=
                if axis == 0 && extent >= 8 { copies.min(16) } else { even_tile(extent, copies.min(16)) };
        }
        None => schedule.dims[0].unroll = copies,
    }
    schedule
}

/// The tile of at most about this size that covers an extent with the fewest positions to spare.
pub(super) fn even_tile(extent: u64, size: u32) -> u32 {
    extent.div_ceil(extent.div_ceil(size.into())) as u32
}
