//! Gives a schedule a [lead](Schedule::lead), where its blocks would leave memory idle while they work on a row.
//!
//! Only the model's correction weighs this. On an H200 such kernels take up to 12% less time with it, and a few at the limit
//! up to 3% more. Kernels that load through shared memory, in short stretches, or with a division for each address lose by it.
//! One large load of a transposed tensor is enough: on an H100 such kernels take up to two thirds longer.

use hotfuse_ir::kernel::Access;
use hotfuse_ir::schedule::{Dim, Schedule};
use hotfuse_ir::target::Gpu;

use crate::schedule::outline::Outline;

/// The nanoseconds of memory's traffic that make a lead. That is about its latency, and a longer lead crowds L2.
const NANOSECONDS: u32 = 700;
/// The same for blocks that look back, which start in bursts.
const NANOSECONDS_LOOKING_BACK: u32 = 1700;
/// A kernel must read so many times the usual lead, since its first blocks gain nothing.
const FEWEST_LEADS: u64 = 4;
/// The bytes that a block must read in one stretch.
const SHORTEST_STRETCH: u64 = 128;

/// The schedule, with a lead if that may pay.
pub(super) fn given(outline: &Outline, device: &Gpu, schedule: Schedule) -> Schedule {
    let kernel = outline.kernel;
    let takes_one_step = |dim: &Dim| schedule.steps(kernel, dim) <= dim.grid;
    let holds_rows = !kernel.row.is_empty()
        && kernel.taps.is_empty()
        && schedule.slabbed.is_empty()
        && schedule.dims.iter().all(takes_one_step);
    let read = kernel.accesses().filter(|it| !it.writes).map(|it| it.bytes).fold(0, u64::saturating_add);
    let pays = holds_rows
        && read >= FEWEST_LEADS * u64::from(device.gigabytes_a_second * NANOSECONDS)
        && outline.heavy.iter().find(|it| !it.writes).is_some_and(|load| is_cheap(outline, &schedule, load))
        && outline.across().all(|it| it.writes);
    let time = if schedule.looks_back(kernel) { NANOSECONDS_LOOKING_BACK } else { NANOSECONDS };
    Schedule { lead: if pays { device.gigabytes_a_second * time } else { 0 }, ..schedule }
}

/// Whether a load takes few requests, and few instructions for its addresses.
fn is_cheap(Outline { kernel, .. }: &Outline, schedule: &Schedule, load: &Access) -> bool {
    let follows = |axes: &[usize]| {
        load.at.coefficient(axes[0])
            == load.at.coefficient(axes[1]).saturating_mul(kernel.axes[axes[1]] as i64)
    };
    let is_wide = |dim: &Dim| dim.run > 1 && dim.reach() * load.width >= SHORTEST_STRETCH;
    schedule.innermost(kernel).is_some_and(|dim| is_wide(&schedule.dims[dim]))
        && schedule.dims.iter().all(|dim| dim.unroll == 1 || dim.axes.windows(2).all(follows))
}
