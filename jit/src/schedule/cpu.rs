//! Schedules for a CPU. One axis has the vector's lanes, loops follow memory, and the number of tasks
//! follows from the shape alone, so that the number of threads cannot change a sum.

use hotfuse_ir::kernel::{AxisSet, Kernel};
use hotfuse_ir::partition::Limits;
use hotfuse_ir::schedule::{Dim, Keep, Schedule};
use hotfuse_ir::target::Cpu;

use super::outline::Outline;

pub(super) const LIMITS: Limits = Limits {
    recompute: 200,
    row_elements: 1 << 18,
    enough_rows: 8,
    strided_rows: 1024,
    row_with_columns: 1 << 18,
};

/// The tasks of a large kernel: enough for many threads to finish together.
const TASKS: u64 = 256;
/// The most tasks that share a reduction, each of which stores a partial result.
const SHARING_TASKS: u64 = 64;
/// The points that are worth a task.
const TASK_POINTS: u64 = 1 << 15;
/// The columns whose running sums a task keeps in the cache.
const COLUMNS: u64 = 4096;
/// The longest row whose costly values are kept.
const KEPT_ROW: u64 = 1 << 18;

pub(super) fn choose(kernel: &Kernel, host: &Cpu) -> Schedule {
    schedule(&Outline::of(kernel), host, None, true)
}

pub(super) fn finisher(kernel: &Kernel, host: &Cpu) -> Schedule {
    schedule(&Outline::of(kernel), host, Some(1), false)
}

pub(super) fn candidates(kernel: &Kernel, host: &Cpu) -> Vec<Schedule> {
    let outline = Outline::of(kernel);
    [None, Some(1), Some(2), Some(4)]
        .into_iter()
        .map(|unroll| schedule(&outline, host, unroll, true))
        .collect()
}

fn schedule(outline: &Outline, host: &Cpu, unroll: Option<u32>, may_split: bool) -> Schedule {
    let (kernel, lanes) = (outline.kernel, host.vector_bytes / 4);
    let Some(inner) = outline.inner() else { return outline.schedule(Vec::new()) };
    let vector = vector_axis(outline, inner, lanes);
    // The axes inside the vector's are short, and are unrolled whole.
    let within: AxisSet = kernel.shared().iter().filter(|&axis| axis > vector).collect();
    let across = outline.transposed().map(|(axis, _)| axis).filter(|_| vector == inner && !outline.reduces());
    let alone = across.into_iter().chain([vector]).collect::<AxisSet>() | within;

    let classes = outline.classes.iter().map(|class| class.axes - alone).filter(|axes| !axes.is_empty());
    let mut dims: Vec<_> = classes.chain(alone.iter().map(AxisSet::only)).map(Dim::serial).collect();
    let windows = !kernel.taps.is_empty();
    for dim in &mut dims {
        let (axis, axes) = (dim.axes[0], dim.axis_set());
        if within.contains(axis) {
            dim.unroll = kernel.axes[axis] as u32;
        } else if Some(axis) == across {
            dim.run = 16;
        } else if axis == vector {
            (dim.lanes, dim.run) = (lanes, outline.period(axis, 4));
            let vectors = kernel.axes[axis].div_ceil(dim.reach());
            let busy = windows || across.is_some() || !within.is_empty();
            let rule = if busy {
                1
            } else if vectors <= 8 {
                vectors as u32
            } else {
                4
            };
            dim.unroll = unroll.unwrap_or(rule);
        } else if outline.reduces_across(axes, AxisSet::only(vector))
            && !axes.meets(kernel.row)
            && kernel.row.is_empty()
        {
            dim.unroll = 4;
        }
    }
    let in_row = |dim: &Dim| dim.axis_set().meets(kernel.row);
    let reduced =
        |dim: &Dim| outline.classes.iter().any(|class| class.reduced && class.axes.meets(dim.axis_set()));
    dims.sort_by_key(|dim| (in_row(dim), reduced(dim) || dim.lanes > 1, dim.axes.last().copied()));

    let mut schedule = outline.schedule(dims);
    for axis in (kernel.shared() - alone).iter() {
        schedule.tiles[axis] = outline.period(axis, 2);
    }
    if let Some(axis) =
        outline.overlapping().rfind(|&axis| !alone.contains(axis) && schedule.tiles[axis] == 1)
    {
        schedule.tiles[axis] = 2;
    }
    if !kernel.row.is_empty() && kernel.row.volume(&kernel.axes) <= KEPT_ROW {
        schedule.keep = Keep::Arrays;
    }
    deal_tasks(outline, &mut schedule, vector, may_split);
    schedule
}

/// The innermost axis, unless it is so short that lanes had better go across it.
fn vector_axis(outline: &Outline, inner: usize, lanes: u32) -> usize {
    let (axes, lanes) = (&outline.kernel.axes, u64::from(lanes));
    let reduced = outline.classes.last().is_some_and(|class| class.reduced);
    let mut inside = 1;
    for axis in (0..=inner).rev() {
        let short = if reduced && axis == inner { 2 * lanes } else { lanes };
        if axes[axis] >= short || axis == 0 || inside * axes[axis] > 2 * lanes {
            return if axes[axis] > axes[inner] { axis } else { inner };
        }
        inside *= axes[axis];
    }
    inner
}

/// Deals out the dimensions that are not reduced, from the outermost, and then if need be the others.
fn deal_tasks(outline: &Outline, schedule: &mut Schedule, vector: usize, may_split: bool) {
    let kernel = outline.kernel;
    let mut wanted = (outline.volume() / TASK_POINTS).clamp(1, TASKS);
    let steps: Vec<_> =
        schedule.dims.iter().map(|dim| schedule.len(kernel, dim).div_ceil(dim.reach())).collect();
    let is_reduced =
        |axes: AxisSet| outline.classes.iter().any(|class| class.reduced && class.axes.meets(axes));
    let summed_columns = outline.reduces_across(kernel.shared() - kernel.row, AxisSet::only(vector));
    let mut order: Vec<_> = (0..steps.len())
        .filter(|&dim| !schedule.dims[dim].axis_set().meets(kernel.row | kernel.taps))
        .collect();
    order.sort_by_key(|&dim| is_reduced(schedule.dims[dim].axis_set()));
    let mut tasks = 1;
    for number in order {
        let dim = &mut schedule.dims[number];
        dim.grid = if dim.axes[0] == vector && summed_columns {
            kernel.axes[vector].div_ceil(COLUMNS)
        } else if !is_reduced(dim.axis_set()) {
            // The same loop serves one task as many, so that a new size needs no new code.
            if tasks == 1 { wanted.max(2) } else { wanted }
        } else if may_split && tasks < SHARING_TASKS / 4 {
            wanted.min(SHARING_TASKS / tasks)
        } else {
            1
        };
        let dealt = dim.grid.min(steps[number]);
        (tasks, wanted) = (tasks * dealt, wanted.div_ceil(dealt));
    }
}
