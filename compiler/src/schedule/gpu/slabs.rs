//! Leaps to schedules whose blocks take whole lines, and move them as [slabs](hotfuse_ir::schedule::Slab). They serve
//! lines that no aligned run divides, whose elements would otherwise move one by one.

use hotfuse_ir::kernel::{Access, AxisSet, Kernel};
use hotfuse_ir::loops::WARP;
use hotfuse_ir::schedule::{Dim, Schedule, Slab};
use hotfuse_ir::target::Gpu;

use super::largest_tile;
use super::pointwise::even_tile;
use crate::schedule::outline::Outline;

/// A block fetches, computes and stores in turn, so it takes many small ones to keep memory busy. On an H200, blocks of
/// twice this size took up to a fifth longer.
pub(super) const MOST_THREADS: u32 = 256;
const THREADS: [u32; 2] = [128, MOST_THREADS];
/// The lanes that share a line.
const SHARERS: [u32; 7] = [1, 2, 4, 8, 32, 128, 256];
/// The most elements that a thread computes in one step.
const MOST_TILE: u32 = 48;
/// The most neighbours that share their windows' taps.
const SHARING_TAPS: u32 = 8;

pub(super) fn leaps(outline: &Outline, device: &Gpu) -> Vec<Schedule> {
    let (kernel, mut found) = (outline.kernel, Vec::new());
    let (Some(inner), Some(largest)) = (outline.inner(), outline.heavy.first()) else { return found };
    // A draw cuts a row into short axes, which still lie one after another.
    let is_whole =
        kernel.row.contains(inner) && outline.heavy.iter().all(|it| is_dense(kernel, it, kernel.row));
    let len = if is_whole { kernel.row.volume(&kernel.axes) } else { kernel.axes[inner] };
    let is_odd = !(len * largest.width).is_multiple_of(Gpu::WIDEST_ACCESS.into());
    if !(is_odd && device.can_fetch()) {
        return found;
    }
    let reduced: AxisSet =
        outline.classes.iter().filter(|it| it.reduced).fold(AxisSet::default(), |all, it| all | it.axes);
    for first in 1..=inner {
        let line: AxisSet = kernel.shared().iter().filter(|&axis| axis >= first).collect();
        if line.volume(&kernel.axes) * largest.width <= Slab::MOST_BYTES / 2
            && (reduced.is_empty() || reduced == line)
        {
            by_lines(outline, line, &mut found);
        }
    }
    found
}

/// Whether an access takes the positions of some axes in row-major order, with no gaps.
fn is_dense(kernel: &Kernel, access: &Access, axes: AxisSet) -> bool {
    let next = |stride: u64, axis| {
        (access.at.stride(axis) == Some(stride as i64)).then(|| stride * kernel.axes[axis])
    };
    axes.iter().rev().try_fold(1, next).is_some()
}

/// Adds those whose lines are of these axes.
fn by_lines(outline: &Outline, line: AxisSet, found: &mut Vec<Schedule>) {
    let kernel = outline.kernel;
    let others = Dim { grid: Dim::WHOLE_GRID, ..Dim::serial(kernel.shared() - line) };
    let mut plain = outline.schedule(vec![others, Dim::serial(line)]);
    line.iter().for_each(|axis| plain.tiles[axis] = kernel.period(axis, 4));
    if let Some(axis) =
        outline.overlapping().find(|&axis| line.contains(axis) && Some(axis) != outline.inner())
    {
        plain.tiles[axis] *= even_tile(kernel.axes[axis], (SHARING_TAPS / plain.tiles[axis]).max(1));
    }
    let len = plain.len(kernel, &plain.dims[1]);
    let most = (largest_tile(kernel, MOST_TILE) / plain.tiles.iter().product::<u32>()).max(1);
    let (stored, loaded): (Vec<_>, Vec<_>) =
        (0..kernel.buffers.len()).partition(|&it| kernel.buffers[it].written);
    for (lanes, threads) in SHARERS.into_iter().flat_map(|lanes| THREADS.map(|threads| (lanes, threads))) {
        let steps = len.div_ceil(lanes.into());
        if lanes > threads || u64::from(lanes) > len || steps > most.into() && lanes <= WARP {
            continue;
        }
        let mut next = plain.clone();
        next.dims[0].lanes = threads / lanes;
        (next.dims[1].lanes, next.dims[1].unroll) = (lanes, even_tile(steps, most));
        for slabbed in [[&stored[..], &loaded].concat(), stored.clone()] {
            next.slabbed = slabbed;
            next.slabbed = next.slabs(kernel).iter().map(|slab| slab.buffer).collect();
            // A smaller part of the traffic does not pay for the barrier.
            let is_large = |access: &Access| {
                next.slabbed.contains(&access.buffer) && 2 * access.bytes > outline.largest_bytes()
            };
            if outline.heavy.iter().any(is_large) && !found.contains(&next) {
                found.push(next.clone());
            }
        }
    }
}
