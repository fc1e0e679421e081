//! Chooses schedules. A choice is a pure function of the kernel and the device's description.

mod cpu;
mod gpu;
mod outline;
pub(crate) mod sizes;

use hotfuse_ir::kernel::{Kernel, Reduce, ValueId};
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::target::Target;

use crate::partition::Limits;

/// What the device's schedules can fuse with profit.
pub fn limits(target: &Target) -> Limits {
    match target {
        Target::Gpu(device) => gpu::limits(device),
        Target::Cpu(_) => cpu::LIMITS,
    }
}

/// The schedule that the rules give.
pub fn choose(kernel: &Kernel, target: &Target) -> Schedule {
    match target {
        Target::Gpu(device) => gpu::choose(kernel, device),
        Target::Cpu(host) => cpu::choose(kernel, host),
    }
}

/// Schedules that are worth timing, starting with that of the rules.
pub fn candidates(kernel: &Kernel, target: &Target) -> Vec<Schedule> {
    let all = match target {
        Target::Gpu(device) => gpu::candidates(kernel, device),
        Target::Cpu(host) => cpu::candidates(kernel, host),
    };
    let mut distinct = Vec::new();
    for schedule in all {
        if !distinct.contains(&schedule) {
            distinct.push(schedule);
        }
    }
    distinct
}

/// A schedule that needs fewer registers than one which spilled, if there is one.
pub fn step_down(kernel: &Kernel, schedule: &Schedule, target: &Target) -> Option<Schedule> {
    match target {
        Target::Gpu(device) => gpu::step_down(kernel, schedule, device),
        Target::Cpu(_) => None,
    }
}

/// The schedule of a kernel that merges the partial states of a split reduction.
pub(crate) fn finisher(kernel: &Kernel, target: &Target) -> Schedule {
    match target {
        Target::Gpu(device) => gpu::finisher(kernel, device),
        Target::Cpu(host) => cpu::finisher(kernel, host),
    }
}

/// How much of a buffer's misalignment may decide which elements a thread takes. That is none of it where
/// floats are rounded as they merge, since an address must not change the order of a sum.
pub(crate) fn telling_misalignment(kernel: &Kernel, buffer: usize) -> i64 {
    let shows_order = |(id, reduce): (ValueId, &Reduce)| {
        reduce.monoid.combiner().rounds_floats()
            && kernel[id].dtype.is_float()
            && !reduce.over.is_within(kernel.taps)
    };
    match kernel.buffers[buffer].misalignment {
        0 => 0,
        _ if kernel.reductions().chain(kernel.scans()).any(shows_order) => 0,
        misalignment => misalignment,
    }
}
