//! Keeps the lines of a scatter's base in a CPU's cache. The executor interleaves the kernel that makes them with the
//! scatter, so the one must not write them past the cache, and the other need not fetch them. That changes no result.

use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::launch::Slot;
use hotfuse_ir::schedule::Schedule;

/// With fewer lines, each is too large a part of the whole to be interleaved.
const FEWEST_LINES: u64 = 8;

/// The schedule of one of a plan's kernels, without the hints that its neighbours make harmful.
pub(crate) fn fitted(kernels: &[Kernel], number: usize, mut schedule: Schedule) -> Schedule {
    let kernel = &kernels[number];
    if let Some(base) = kernels.get(number + 1).and_then(swept_base) {
        schedule.streamed.retain(|&buffer| kernel.buffers[buffer].slot != base);
        schedule.align &= !schedule.streamed.is_empty();
    }
    let is_handed_over = |base: Slot| {
        let before = kernels[..number].last().into_iter();
        before.flat_map(|before| &before.buffers).any(|buffer| buffer.written && buffer.slot == base)
    };
    if swept_base(kernel).is_some_and(is_handed_over) {
        schedule.prefetch = None;
    }
    schedule
}

/// What a kernel scatters into, if it touches most of that line by line.
fn swept_base(kernel: &Kernel) -> Option<Slot> {
    let store =
        kernel.stores.first().filter(|store| store.scatter.is_some() && kernel.swept(&store.at).is_some())?;
    let has_lines = store.at.coefficient(0) > 0 && kernel.axes[0] >= FEWEST_LINES;
    has_lines.then_some(kernel.buffers[store.buffer].slot)
}
