//! Schedules for writes that collide. One warp takes all that may go to one place, a step at a time.

use hotfuse_ir::kernel::AxisSet;
use hotfuse_ir::loops::WARP;
use hotfuse_ir::schedule::{Dim, Schedule};
use hotfuse_ir::target::Gpu;

use crate::schedule::outline::{Outline, power_of_two};

const THREADS: u32 = 128;
/// The most lanes that take neighbouring columns. They fill a sector, and leave lanes to shorten the walk.
const COLUMN_LANES: u32 = 8;

/// The `colliding` axes are in the order of their turns.
pub(super) fn schedule(outline: &Outline, device: &Gpu, colliding: &[usize]) -> Schedule {
    let kernel = outline.kernel;
    let own = kernel.shared() - colliding.iter().copied().collect();
    let columns: AxisSet =
        own.iter().filter(|axis| colliding.last().is_some_and(|last| axis > last)).collect();
    let spread = |axes: AxisSet, most: u32| Dim {
        grid: Dim::WHOLE_GRID,
        lanes: power_of_two(axes.volume(&kernel.axes), most),
        ..Dim::serial(axes)
    };
    let across = spread(columns, COLUMN_LANES);

    // Axes whose turns follow their order in memory are walked as one.
    let walks = colliding.chunk_by(|outer, inner| outer < inner);
    let mut walks = Vec::from_iter(walks.map(|axes| Dim::serial(axes.iter().copied().collect())));
    let mut lanes = across.lanes;
    if let Some(last) = walks.last_mut() {
        last.lanes = power_of_two(last.axis_set().volume(&kernel.axes), WARP / lanes);
        lanes *= last.lanes;
    }
    // A block of few lines leaves no multiprocessor idle.
    let lines = (own - columns).volume(&kernel.axes).div_ceil(device.multiprocessors.into());
    let lines = spread(own - columns, power_of_two(lines, THREADS / lanes).max(WARP / lanes));
    outline.schedule([lines, across].into_iter().filter(|dim| !dim.axes.is_empty()).chain(walks).collect())
}
