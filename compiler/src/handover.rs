//! Keeps the lines of a scatter's base in a CPU's cache. The executor interleaves the kernel that makes them with the
//! scatter, so the one must not write them past the cache, and the other need not fetch them. That changes no result.

use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::launch::Slot;
use hotfuse_ir::schedule::{Prefetch, Schedule};
use hotfuse_ir::target::Cpu;

use crate::schedule::mostly_runs_next;

/// With fewer lines, each is too large a part of the whole to be interleaved.
const FEWEST_LINES: u64 = 8;

/// The schedule of one of a plan's kernels, with hints that suit its neighbours.
pub(crate) fn fitted(
    kernel: &Kernel,
    [before, after]: [Option<&Kernel>; 2],
    mut schedule: Schedule,
    host: &Cpu,
) -> Schedule {
    if let Some(base) = after.and_then(swept_base) {
        schedule.streamed.retain(|&buffer| kernel.buffers[buffer].slot != base);
        schedule.align &= !schedule.streamed.is_empty();
    }
    let makes_base = |maker: &&Kernel| {
        swept_base(kernel).is_some_and(|base| maker.buffers.iter().any(|it| it.written && it.slot == base))
    };
    if let Some(maker) = before.filter(makes_base) {
        // Memory is idle during the scatter. If the maker has reading to do too, the next task's lines are fetched meanwhile.
        let reads = maker.loads().any(|(_, load)| load.at.mentions(0));
        let tasks = schedule.dims.first().map_or(1, |dim| dim.grid);
        let pays = reads && mostly_runs_next(tasks.min(kernel.axes[0]), host);
        let along_lines = schedule.prefetch.take().filter(|it| pays && it.axis == 0);
        schedule.prefetch = along_lines.map(|it| Prefetch { distance: kernel.axes[0].div_ceil(tasks), ..it });
    }
    schedule
}

/// What a kernel scatters into, if it does so line by line.
fn swept_base(kernel: &Kernel) -> Option<Slot> {
    let store = kernel.stores.first().filter(|store| kernel.wants_lines_cached(store))?;
    let has_lines = store.at.coefficient(0) > 0 && kernel.axes[0] >= FEWEST_LINES;
    has_lines.then_some(kernel.buffers[store.buffer].slot)
}
