//! Changes of several factors at once, which no series of steps would make, since the first ones lose.

use hotfuse_ir::loops::WARP;
use hotfuse_ir::schedule::{Dim, Keep, Schedule};

use super::runs;
use crate::schedule::outline::Outline;

/// The largest odd factor of a block's size that leaves room for whole warps.
const LARGEST_ODD: u32 = 31;
/// The sizes of block that are tried.
const THREADS: [u32; 3] = [256, 512, 1024];
/// The most copies of the body that hold a row.
const MOST_HELD: u64 = 8;
/// The stages with which a pipeline is tried first.
const STAGES: u32 = 3;

/// The dimension that has the most steps of those that blocks may share, other than one.
fn longest(outline: &Outline, schedule: &Schedule, but: Option<usize>) -> Option<usize> {
    let kernel = outline.kernel;
    let is_open = |&number: &usize| {
        Some(number) != but && !schedule.dims[number].axis_set().meets(kernel.row | kernel.taps)
    };
    (0..schedule.dims.len())
        .filter(is_open)
        .max_by_key(|&number| schedule.len(kernel, &schedule.dims[number]))
}

/// Schedules whose lanes divide the innermost dimension with none to spare, each with a long run. Where that takes an
/// odd factor, the lanes of another dimension make up whole warps.
pub(super) fn fitted(outline: &Outline, from: &Schedule) -> Vec<Schedule> {
    let (kernel, mut found) = (outline.kernel, Vec::new());
    let Some(inner) = from.innermost(kernel).filter(|_| outline.reduces() && !from.align) else {
        return found;
    };
    // Only the innermost axis is sure to be contiguous, unless the lanes reduce all that they go on to.
    let (dim, axes) = (&from.dims[inner], from.dims[inner].axis_set());
    let len = if axes.meets(kernel.row) {
        from.len(kernel, dim)
    } else {
        kernel.axes[dim.axes[dim.axes.len() - 1]]
    };
    let (widest, other) =
        (runs::longest(outline, axes, runs::ideal(outline)), longest(outline, from, Some(inner)));
    for run in [widest, widest / 2].into_iter().filter(|&run| run > 0 && len.is_multiple_of(run.into())) {
        let runs = len / u64::from(run);
        let block = |lanes: u32| lanes * (WARP >> lanes.trailing_zeros().min(WARP.ilog2()));
        let divisors = (1..=LARGEST_ODD).step_by(2).flat_map(|odd| (0..=10).map(move |twos| odd << twos));
        let divisors = divisors.filter(|&lanes| runs.is_multiple_of(lanes.into()));
        for threads in THREADS {
            let Some(lanes) = divisors.clone().filter(|&lanes| block(lanes) <= threads).max() else {
                continue;
            };
            let mut next = from.clone();
            next.dims.iter_mut().for_each(|dim| dim.lanes = 1);
            if let Some(other) = other {
                let rows = (block(lanes) / lanes) << (threads / 2 / block(lanes)).max(1).ilog2();
                let dim = &mut next.dims[other];
                *dim = Dim { lanes: rows, unroll: (dim.unroll * dim.run).min(4), run: 1, ..dim.clone() };
            }
            let (steps, dim) = (runs / u64::from(lanes), &mut next.dims[inner]);
            let unroll = if axes.meets(kernel.row) && steps <= MOST_HELD { steps as u32 } else { 1 };
            *dim = Dim { lanes, run, unroll, cluster: 1, ..dim.clone() };
            if !found.contains(&next) {
                found.push(next);
            }
        }
    }
    found
}

/// Schedules with a pipeline. That keeps memory busy with a small tile, and holds a row without registers.
pub(super) fn pipelined(outline: &Outline, from: &Schedule) -> Vec<Schedule> {
    let (kernel, mut found) = (outline.kernel, Vec::new());
    let mut next = Schedule { stages: STAGES, ..from.clone() };
    let loops = |dim: &Dim| from.steps(kernel, dim) > dim.grid;
    let Some(looped) = from.dims.iter().rposition(loops).or_else(|| longest(outline, from, None)) else {
        return found;
    };
    let dim = &mut next.dims[looped];
    // Any number of blocks between the ends is made to fill the device.
    dim.grid = if dim.grid == Dim::WHOLE_GRID { 2 } else { dim.grid };
    let run = if from.innermost(kernel) == Some(looped) { dim.run } else { 1 };
    for (unroll, run) in [(dim.unroll, dim.run), (2, run), (1, run)] {
        (next.dims[looped].unroll, next.dims[looped].run) = (unroll, run);
        found.push(Schedule { keep: Keep::Registers, ..next.clone() });
        found.extend((!kernel.row.is_empty()).then(|| Schedule { keep: Keep::Packed, ..next.clone() }));
    }
    found
}
