//! Schedules for kernels whose only reductions are windows.

use hotfuse_ir::kernel::AxisSet;
use hotfuse_ir::schedule::{Dim, Schedule};
use hotfuse_ir::target::Gpu;

use super::{Knobs, runs, scaled};
use crate::schedule::outline::{Outline, power_of_two};

/// The bytes that a thread asks for before it waits.
const BYTES_IN_FLIGHT: u64 = 32;
/// The most elements that a thread computes.
const MAX_TILE: u32 = 32;

pub(super) fn schedule(outline: &Outline, device: &Gpu, knobs: Knobs) -> Schedule {
    let Some(inner) = outline.inner() else { return outline.schedule(Vec::new()) };
    let kernel = outline.kernel;
    let threads = scaled(256, knobs.threads);
    if let Some((across, width)) = outline.transposed() {
        return transposing(outline, inner, across, width, threads, knobs);
    }
    let axes = kernel.shared();
    let wanted = scaled(runs::ideal(outline), knobs.run).min(16);
    let run = runs::longest(outline, axes, wanted);
    let mut schedule =
        outline.schedule(vec![Dim { grid: Dim::WHOLE_GRID, lanes: threads, run, ..Dim::serial(axes) }]);
    schedule.align = axes == AxisSet::only(inner) && !runs::starts_aligned(outline, axes, run);

    let mut tile = run;
    for axis in axes.iter().rev() {
        let period = outline.period(axis, 4);
        let whole_runs =
            axis == inner && run.is_multiple_of(period) && kernel.axes[axis].is_multiple_of(run.into());
        if !whole_runs && tile * period <= MAX_TILE {
            schedule.tiles[axis] = period;
            tile *= period;
        }
    }
    // Threads of a small kernel do little each, so that there are enough of them.
    let fills_device =
        outline.volume() / u64::from(run) >= u64::from(device.multiprocessors * device.resident_threads) * 2;
    let loaded = outline.bytes_loaded() * u64::from(tile);
    let copies = if fills_device { power_of_two(BYTES_IN_FLIGHT.div_ceil(loaded), 8) } else { 1 };
    let copies = scaled(copies, knobs.unroll).min(MAX_TILE / tile).max(1);

    let overlapping = outline.overlapping().rfind(|&axis| axis != inner && schedule.tiles[axis] == 1);
    let repeating = outline.repeating().filter(|&(_, share)| (share >= 0.2) != knobs.other_form);
    match (overlapping.filter(|_| !knobs.other_form), repeating) {
        (Some(axis), _) => {
            schedule.tiles[axis] = scaled(copies.max(2), knobs.spread).min(kernel.axes[axis].min(16) as u32)
        }
        (None, Some((axis, _))) if schedule.tiles[axis] == 1 => {
            schedule.tiles[axis] = scaled(copies, knobs.spread)
        }
        _ => schedule.dims[0].unroll = copies,
    }
    schedule
}

/// Each thread takes a block with a run along both axes, so that both kinds of tensor move in vectors.
fn transposing(
    outline: &Outline,
    inner: usize,
    across: usize,
    width: u64,
    threads: u32,
    knobs: Knobs,
) -> Schedule {
    let (kernel, both) = (outline.kernel, AxisSet::only(inner) | AxisSet::only(across));
    let run = |axis: usize, ideal: u32| {
        let contiguous = outline.heavy.iter().filter(|access| access.at.stride(axis) == Some(1));
        let strides = contiguous.flat_map(|access| access.at.linear()).filter(|(var, _)| var.id != axis);
        strides.fold(scaled(ideal, knobs.run).min(8), |run, (_, stride)| {
            run.min(1 << stride.trailing_zeros().min(4))
        })
    };
    let (along, down) = (run(inner, runs::ideal(outline)), run(across, 16 / width as u32));
    // Without vectors, a thread still takes a sector's worth of the transposed tensor, which the cache then serves.
    let down = down.max(scaled(if along > 1 { 1 } else { 8 }, knobs.unroll));
    let lanes = |axis: usize, run: u32, most: u32| power_of_two(kernel.axes[axis].div_ceil(run.into()), most);
    let wide = lanes(inner, along, scaled(if along > 1 { 8 } else { 32 }, knobs.spread).min(threads));
    let tall = lanes(across, down, threads / wide);
    let wide = lanes(inner, along, threads / tall);
    let spread = |axes, lanes, run| Dim { grid: Dim::WHOLE_GRID, lanes, run, ..Dim::serial(axes) };
    let dims = [
        spread(kernel.shared() - both, threads / (wide * tall), 1),
        spread(AxisSet::only(across), tall, down),
        spread(AxisSet::only(inner), wide, along),
    ];
    outline.schedule(dims.into_iter().filter(|dim| !dim.axes.is_empty()).collect())
}
