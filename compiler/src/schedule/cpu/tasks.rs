//! Deals a kernel's steps out to tasks. Their number follows from the shape alone, so that the number
//! of threads cannot change a sum.

use hotfuse_ir::kernel::AxisSet;
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::target::Cpu;

use super::{Axes, transposes};
use crate::schedule::outline::Outline;

/// The tasks of a large kernel: enough for many threads to finish together.
const TASKS: u64 = 256;
/// The most tasks that share a reduction, each of which stores a partial result.
const SHARING_TASKS: u64 = 64;
/// The tasks that a kernel gets however large their partial results are.
const FEWEST_TASKS: u64 = 8;
/// The bytes of a kernel's largest tensor for each byte of partial results.
const BYTES_A_PARTIAL: u64 = 8;
/// The points that are worth a task.
const TASK_POINTS: u64 = 1 << 15;
/// A point that has a position of its own counts as so many.
const SCATTERED_POINTS: u64 = 4;
/// The columns whose running sums a task keeps in the cache.
const COLUMNS: u64 = 4096;

/// The tasks that a kernel is worth.
pub(super) fn wanted(outline: &Outline) -> u64 {
    let is_scattered = !outline.reduces() && outline.kernel.accesses().any(|it| it.at.is_scattered());
    // Large kernels go by their points alone, so that the tasks of a chain match and do not wait for each other.
    let weighted = outline.volume().saturating_mul(if is_scattered { SCATTERED_POINTS } else { 1 });
    for_points(outline.volume()).max(for_points(weighted).min(FEWEST_TASKS))
}

pub(super) fn for_points(points: u64) -> u64 {
    (points / TASK_POINTS).clamp(1, TASKS)
}

/// Whether a thread that has run one of so many tasks or lines mostly runs the next too. If not, to prefetch that one's
/// memory takes it from the thread that is writing it.
pub(crate) fn mostly_runs_next(count: u64, host: &Cpu) -> bool {
    count >= 8 * u64::from(host.threads)
}

/// Deals out the dimensions that are not reduced, from the outermost, and then if need be the others.
pub(super) fn deal(outline: &Outline, schedule: &mut Schedule, axes: &Axes, may_split: bool) {
    let kernel = outline.kernel;
    let mut wanted = wanted(outline);
    let steps: Vec<_> = schedule.dims.iter().map(|dim| schedule.steps(kernel, dim)).collect();
    let is_reduced =
        |axes: AxisSet| outline.classes.iter().any(|class| class.reduced && class.axes.meets(axes));
    let summed_columns = outline.reduces_across(kernel.shared() - kernel.row, AxisSet::only(axes.vector));
    let mut order: Vec<_> = (0..steps.len())
        .filter(|&dim| !schedule.dims[dim].axis_set().meets(kernel.row | kernel.taps))
        .collect();
    order.sort_by_key(|&dim| is_reduced(schedule.dims[dim].axis_set()));
    let mut tasks = 1;
    for number in order {
        let dim = &mut schedule.dims[number];
        let axis = dim.axes[0];
        dim.grid = if axis == axes.vector && summed_columns {
            kernel.axes[axis].div_ceil(COLUMNS)
        } else if axes.across.is_some_and(|across| axis == across || axis == axes.vector) {
            kernel.axes[axis].div_ceil(transposes::side_of_a_task(outline, axis)).next_power_of_two()
        } else if !is_reduced(dim.axis_set()) {
            // The same loop serves one task as many, so that a new size needs no new code.
            if tasks == 1 { wanted.max(2) } else { wanted }
        } else if may_split && tasks < SHARING_TASKS / 4 {
            let most = outline.affordable(dim.axis_set(), outline.largest_bytes() / BYTES_A_PARTIAL);
            let most = most.max(FEWEST_TASKS.div_ceil(tasks));
            wanted.min(SHARING_TASKS / tasks).min(most)
        } else {
            1
        };
        let dealt = dim.grid.min(steps[number]);
        (tasks, wanted) = (tasks * dealt, wanted.div_ceil(dealt));
    }
}
