//! Chooses schedules. A choice is a pure function of the kernel and the device's description.

mod cpu;
mod gpu;
mod outline;
pub(crate) mod sizes;

use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::target::Target;

use crate::partition::Limits;
pub(crate) use cpu::mostly_runs_next;
pub(crate) use gpu::is_small;

/// What the device's schedules can fuse with profit.
pub fn limits(target: &Target) -> Limits {
    match target {
        Target::Gpu(device) => gpu::limits(device),
        Target::Cpu(_) => cpu::LIMITS,
    }
}

/// The schedule that a kernel gets unless it is tuned.
pub fn choose(kernel: &Kernel, target: &Target) -> Schedule {
    match target {
        Target::Gpu(device) if gpu::is_searched(kernel, device) => gpu::searched(kernel, device),
        _ => by_rules(kernel, target),
    }
}

/// The schedule that the rules give, which is quick to find.
pub(crate) fn by_rules(kernel: &Kernel, target: &Target) -> Schedule {
    match target {
        Target::Gpu(device) => gpu::start(kernel, device),
        Target::Cpu(host) => cpu::choose(kernel, host),
    }
}

/// Whether a kernel is large enough for a search to go on from that schedule.
pub(crate) fn is_searched(kernel: &Kernel, target: &Target) -> bool {
    matches!(target, Target::Gpu(device) if gpu::is_searched(kernel, device))
}

/// The candidates that the tuner measures, unless it is asked for another number.
pub const CANDIDATES: usize = 16;

/// Up to so many schedules that are worth timing, starting with the one that is chosen.
pub fn candidates(kernel: &Kernel, target: &Target, count: usize) -> Vec<Schedule> {
    candidates_at(kernel, kernel.outer.value(), target, count)
}

/// The same for one of a kernel's outer sizes. The first is still that of an untuned call, which is chosen for the largest.
pub fn candidates_at(kernel: &Kernel, size: u64, target: &Target, count: usize) -> Vec<Schedule> {
    let sized = kernel.at(size);
    let others = match target {
        // The tuner makes up its data, which says nothing of where real writes fall or how long real segments are.
        _ if kernel.scatters() || !kernel.ragged().is_empty() || kernel.sorts() => Vec::new(),
        Target::Gpu(device) => gpu::candidates(&sized, device, count),
        Target::Cpu(host) => cpu::candidates(&sized, host),
    };
    let starts_with_choice = size == kernel.outer.value() && !others.is_empty();
    let mut distinct = Vec::from_iter((!starts_with_choice).then(|| choose(kernel, target)));
    for schedule in others {
        if !distinct.contains(&schedule) && distinct.len() < count.max(1) {
            distinct.push(schedule);
        }
    }
    distinct
}

/// A schedule that needs fewer registers than one which spilled so many bytes a thread, if there is one.
pub fn step_down(kernel: &Kernel, schedule: &Schedule, bytes: u32, target: &Target) -> Option<Schedule> {
    match target {
        Target::Gpu(device) => gpu::step_down(kernel, schedule, bytes, device),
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
