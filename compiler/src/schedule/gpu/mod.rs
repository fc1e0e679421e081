//! Schedules for a GPU. The rules are a few functions of some knobs, and the tuner turns the knobs.

mod pointwise;
mod reduce;
mod runs;
mod transpose;

use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::schedule::{Keep, Schedule};
use hotfuse_ir::target::Gpu;

use super::outline::Outline;
use crate::partition::Limits;

/// Departures from the rules. A scale multiplies what a rule would take, as a power of two.
#[derive(Clone, Copy, Default)]
struct Knobs {
    /// The threads of a block.
    threads: i32,
    /// The work of a thread.
    unroll: i32,
    /// The length of a run.
    run: i32,
    /// The blocks that a reduction is spread over, or the size of a tile.
    spread: i32,
    /// Aligns the rows of odd width that the rule would not, and the reverse.
    flip_alignment: bool,
    /// Gives a thread whole rows where the rule would share a very short one among lanes, and the reverse.
    flip_whole_rows: bool,
    /// Lets lanes share a short strided row, which the rule leaves with one thread.
    share_strided_rows: bool,
    /// Lets lanes share a few contiguous columns, which the rule leaves with one thread.
    share_few_columns: bool,
    /// Tiles a pointwise kernel along the axis of the rule's second choice.
    second_tile_axis: bool,
    /// Leaves out prefetching.
    no_prefetch: bool,
    /// Stages a transpose in shared memory where the rule would do it in registers, and the reverse.
    flip_staging: bool,
    /// Keeps the rounding errors of all column sums in registers.
    errors_in_registers: bool,
}

fn scaled(value: u32, scale: i32) -> u32 {
    if scale >= 0 { value << scale } else { (value >> -scale).max(1) }
}

/// The most elements for a thread, up to `most`, that keep a kernel's code quick to compile and its loads
/// within the registers.
fn largest_tile(kernel: &Kernel, most: u32) -> u32 {
    const INSTRUCTIONS: usize = 4096;
    const LOADED: usize = 256;
    let varies = kernel.values.iter().filter(|value| !value.axes.is_empty()).count();
    let by_code = INSTRUCTIONS / varies.max(1);
    let loads =
        kernel.loads().filter(|&(id, load)| !kernel[id].axes.is_empty() && !load.at.is_scattered()).count();
    (by_code.min(LOADED / loads.max(1)) as u32).clamp(1, most)
}

pub(super) fn limits(device: &Gpu) -> Limits {
    let cluster = u64::from(device.max_cluster);
    Limits {
        recompute: 512,
        // A tile along the outer axes hides less than this, such as a sigmoid.
        broadcast: 40,
        broadcast_uses: 1 << 22,
        row_elements: 32_768 * cluster,
        enough_rows: u64::from(device.multiprocessors) * 3 / 2 / cluster,
        strided_rows: 16,
        // What one block holds. Clusters that read a few sectors of each line reach a third of the limit on an H200.
        strided_elements: 1 << 16,
        row_with_columns: (8192 * cluster).max(16_384),
        short_total: 1 << 14,
        restructured_from: u64::MAX,
    }
}

fn with_knobs(outline: &Outline, device: &Gpu, knobs: Knobs) -> Schedule {
    if outline.reduces() {
        reduce::schedule(outline, device, knobs)
    } else {
        pointwise::schedule(outline, device, knobs)
    }
}

pub(super) fn choose(kernel: &Kernel, device: &Gpu) -> Schedule {
    with_knobs(&Outline::of(kernel), device, Knobs::default())
}

pub(super) fn finisher(kernel: &Kernel, _: &Gpu) -> Schedule {
    reduce::finisher(&Outline::of(kernel))
}

pub(super) fn candidates(kernel: &Kernel, device: &Gpu) -> Vec<Schedule> {
    let rule = Knobs::default();
    // Each candidate costs a compile, so the choices of form are turned together.
    let other_form = Knobs {
        flip_alignment: true,
        flip_whole_rows: true,
        share_strided_rows: true,
        share_few_columns: true,
        second_tile_axis: true,
        ..rule
    };
    let knobs = [
        rule,
        Knobs { threads: -1, ..rule },
        Knobs { threads: 1, ..rule },
        Knobs { unroll: -1, ..rule },
        Knobs { unroll: 1, ..rule },
        Knobs { run: -1, ..rule },
        Knobs { run: 1, ..rule },
        Knobs { spread: -1, ..rule },
        Knobs { spread: 1, ..rule },
        Knobs { spread: 2, ..rule },
        other_form,
        Knobs { no_prefetch: true, ..rule },
        Knobs { threads: -1, unroll: 1, ..rule },
        Knobs { threads: 1, unroll: -1, ..rule },
        Knobs { unroll: 1, ..other_form },
        Knobs { spread: 1, unroll: -1, ..rule },
        Knobs { flip_staging: true, errors_in_registers: true, ..rule },
    ];
    let outline = Outline::of(kernel);
    knobs.into_iter().map(|knobs| with_knobs(&outline, device, knobs)).collect()
}

/// Lowers register pressure. Fewer threads get more registers each. After that, the largest factor of a thread's
/// tile is halved, and more steps cover what it did. The row's factors go last, since more steps there mean more
/// reads.
pub(super) fn step_down(kernel: &Kernel, schedule: &Schedule, _: &Gpu) -> Option<Schedule> {
    let mut smaller = Schedule { keep: Keep::Registers, prefetch: None, ..schedule.clone() };
    if schedule.lanes() > 256 {
        smaller.dims.iter_mut().filter(|dim| dim.lanes % 2 == 0).max_by_key(|dim| dim.lanes)?.lanes /= 2;
        return Some(smaller);
    }
    let shared = smaller.dims.iter_mut().filter(|dim| !dim.axis_set().meets(kernel.taps));
    let factors = shared.flat_map(|dim| {
        let outside_row = !dim.axis_set().meets(kernel.row);
        [((outside_row, true), &mut dim.unroll), ((outside_row, false), &mut dim.run)]
    });
    let factors = factors.chain(smaller.tiles.iter_mut().map(|tile| ((true, true), tile)));
    let (_, factor) =
        factors.filter(|(_, factor)| **factor > 1).max_by_key(|(rank, factor)| (*rank, **factor))?;
    *factor = factor.div_ceil(2);
    Some(smaller)
}
