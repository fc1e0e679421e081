//! Narrows a kernel's outer sizes to those that one schedule serves well.
//!
//! Any schedule is right at every size, but a size just past a power of two would get the schedule of nearly twice
//! itself. The rules are therefore asked at both ends of the range, and need know nothing of sizes themselves. A
//! search that goes on from their schedule runs once, for the largest size that is left.

use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::target::{Distribution, Target};
use rustc_hash::FxHashMap;

use super::{by_rules, choose, is_searched};

/// A change of schedule is placed to within this fraction of the size. No rule is finer, and each halving asks again.
const PRECISION: u64 = 64;
/// Below this many elements, indices fit 32 bits with their overhang.
const NARROW_ELEMENTS: u64 = (1 << 31) - (1 << 24);

/// Cuts a kernel down to the sizes that are scheduled as `size` is, and returns the schedule for them.
pub(crate) fn narrow(kernel: &mut Kernel, size: u64, target: &Target) -> Schedule {
    let (whole, Some(axis)) = (kernel.outer, kernel.outer_axis) else { return choose(kernel, target) };
    let (mut left, extent) = (whole.at(size), kernel.extent(axis));
    // The tuner stores a winner for each power of two of this extent.
    left.narrow(0, |size| (extent.at(size) as u64).next_power_of_two());
    let mut chosen = FxHashMap::default();
    left.narrow(whole.value() / PRECISION, |size| {
        kernel.resize(whole.at(size));
        let schedule = chosen.entry(size).or_insert_with(|| by_rules(kernel, target));
        (shape_of_code(kernel, schedule.clone(), target), is_searched(kernel, target))
    });
    kernel.resize(left.top());
    let known = chosen.remove(&kernel.outer.value()).filter(|_| !is_searched(kernel, target));
    known.unwrap_or_else(|| choose(kernel, target))
}

/// A schedule, which of its dimensions take several steps, and whether indices are narrow.
fn shape_of_code(kernel: &Kernel, mut schedule: Schedule, target: &Target) -> (Schedule, Vec<bool>, bool) {
    if target.capabilities().distribution == Distribution::Blocked {
        // The number of tasks grows steadily with the size. More of them cost next to nothing, unless each stores a
        // partial state.
        for dim in &mut schedule.dims {
            let is_reduced = kernel.reductions().any(|(_, reduce)| reduce.over.meets(dim.axis_set()));
            dim.grid = if is_reduced { dim.grid.next_power_of_two() } else { dim.grid.min(2) };
        }
    }
    let loops =
        schedule.dims.iter().map(|dim| dim.grid == 1 && schedule.len(kernel, dim) > dim.reach()).collect();
    let spans = kernel.buffers.iter().map(|buffer| buffer.span.end.unsigned_abs());
    let is_narrow = spans.chain([kernel.shared().volume(&kernel.axes)]).all(|count| count < NARROW_ELEMENTS);
    (schedule, loops, is_narrow)
}
