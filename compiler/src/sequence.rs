//! Fits each of a GPU's kernels to those before it. One that needs nothing of them runs beside them, best of all while a
//! finisher leaves the device idle. One that reads what they have just touched starts at its end, which is still in L2.

use std::ops::Range;

use hotfuse_ir::kernel::{Buffer, Kernel};
use hotfuse_ir::launch::Slot;
use hotfuse_ir::problem::{Overlap, Problem};
use hotfuse_ir::schedule::{Dim, Schedule};
use hotfuse_ir::target::Gpu;

use crate::schedule::is_small;

/// The most kernels that run beside each other.
const MOST_TOGETHER: usize = 8;
/// The most kernels of a plan whose order may change. Each is compared with all others.
const MOST_MOVED: usize = 32;

/// Orders the kernels, and sets each one's [`Start`](hotfuse_ir::loops::Start). That changes no result.
pub(crate) fn arrange(problem: &Problem, kernels: &mut [Kernel], schedules: &mut [Schedule], gpu: &Gpu) {
    let is_aliased = problem.outputs.iter().any(|output| output.overlap != Overlap::None);
    let enough = u64::from(gpu.l2_bytes) / 4;
    let is_large = |kernel: &Kernel| kernel.accesses().any(|access| access.bytes >= enough);
    if !is_aliased && kernels.len() <= MOST_MOVED {
        move_behind_finisher(kernels, schedules, is_large);
        lead_with_large(kernels, schedules, gpu);
    }
    let (mut running, mut large) = (0, None);
    for (number, schedule) in schedules.iter().enumerate() {
        let (before, [kernel, ..]) = kernels.split_at_mut(number) else { break };
        let others = &before[running..];
        kernel.start.beside = !is_aliased
            && (1..MOST_TOGETHER).contains(&others.len())
            && !others.iter().any(|other| writes_what_is_touched(kernel, other))
            // Only a kernel that waits is promised to see what an earlier one wrote, even one that has ended.
            && !before.iter().any(|other| writes_what_is_touched(other, kernel));
        running = if kernel.start.beside { running } else { number };
        // Blocks find room to wait in only beside a launch that leaves the device idle.
        let follows_idle =
            before.last().is_some_and(|last| is_small(last, gpu) || is_split(last, &schedules[number - 1]));
        kernel.start.reads_ahead = follows_idle
            && !kernel.start.beside
            && !is_small(kernel, gpu)
            && !reads_what_is_overwritten(problem, kernel);

        // A block that loops over the outermost axis goes forwards whatever its number.
        let is_dealt_out = schedule.dims.iter().any(|dim| dim.axes[0] == 0 && dim.grid == Dim::WHOLE_GRID);
        let follows = |other: &Kernel| !other.start.backwards && bytes_in_common(other, kernel) >= enough;
        // Where data names the rows, the last block reads no later ones than the first.
        let is_in_order = kernel.accesses().all(|access| access.bytes < enough || !access.at.has_data());
        kernel.start.backwards = is_dealt_out
            && is_in_order
            && schedule.cluster() == 1
            && !schedule.looks_back(kernel)
            && large.is_some_and(|it| follows(&before[it]));
        large = if is_large(kernel) { Some(number) } else { large };
    }
    yield_where_harmless(kernels, schedules, gpu);
}

fn blocks(kernel: &Kernel, schedule: &Schedule) -> u64 {
    let along = schedule.dims.iter().map(|dim| schedule.steps(kernel, dim).min(dim.grid));
    along.fold(schedule.cluster().into(), u64::saturating_mul)
}

/// Lets finishers and small kernels admit the next launch at once. Blocks that are placed while another kernel runs crowd on
/// to the multiprocessors that have room, so that launch must be small, or fill them all.
fn yield_where_harmless(kernels: &mut [Kernel], schedules: &[Schedule], gpu: &Gpu) {
    const FULL: f64 = 0.9;
    let (mut next_may_be_early, mut next_is_beside) = (false, false);
    for (number, (kernel, schedule)) in kernels.iter_mut().zip(schedules).enumerate().rev() {
        let (is_small, is_beside) = (is_small(kernel, gpu), kernel.start.beside);
        kernel.start.finisher_yields = next_may_be_early;
        // The first launch waits for the host's earlier work on behalf of all, and one that runs beside it relies on its wait.
        kernel.start.yields = is_small && next_may_be_early && number > 0 && !is_beside && !next_is_beside;
        let threads = blocks(kernel, schedule).saturating_mul(schedule.lanes().into());
        next_may_be_early = match is_small {
            true => !is_beside || next_may_be_early,
            false => threads as f64 >= FULL * f64::from(gpu.multiprocessors * gpu.resident_threads),
        };
        next_is_beside = is_beside;
    }
}

/// Moves the kernels that have nothing to do with any other to just after the last one with a finisher. A large one stays
/// where it would come between two others, and drive their data out of L2.
fn move_behind_finisher(
    kernels: &mut [Kernel],
    schedules: &mut [Schedule],
    is_large: impl Fn(&Kernel) -> bool,
) {
    let Some(split) =
        kernels.iter().zip(&*schedules).rposition(|(kernel, schedule)| is_split(kernel, schedule))
    else {
        return;
    };
    let is_alone = |kernels: &[Kernel], number: usize| {
        let (kernel, mut others) = (&kernels[number], kernels[..number].iter().chain(&kernels[number + 1..]));
        scratch(kernel).next().is_none() && others.all(|it| are_independent(kernel, it))
    };
    let is_followed = (split + 1..kernels.len()).any(|it| is_large(&kernels[it]) && !is_alone(kernels, it));
    let moves = |it: usize| it != split && is_alone(kernels, it) && !(is_followed && is_large(&kernels[it]));
    let mut order = Vec::from_iter(0..kernels.len());
    order.sort_by_cached_key(|&it| if moves(it) { (split, true) } else { (it, false) });
    let sorted: Vec<_> = order.into_iter().map(|it| (kernels[it].clone(), schedules[it].clone())).collect();
    for (number, pair) in sorted.into_iter().enumerate() {
        (kernels[number], schedules[number]) = pair;
    }
}

/// Moves the first large kernel ahead of the small ones, unless some large one needs them. Before it they delay its start,
/// and after it they run beside its last blocks.
fn lead_with_large(kernels: &mut [Kernel], schedules: &mut [Schedule], gpu: &Gpu) {
    let Some(first) = kernels.iter().position(|kernel| !is_small(kernel, gpu)) else { return };
    let (small, mut large) = (&kernels[..first], kernels.iter().filter(|kernel| !is_small(kernel, gpu)));
    if large.all(|large| small.iter().all(|small| are_independent(small, large))) {
        kernels[..=first].rotate_right(1);
        schedules[..=first].rotate_right(1);
    }
}

fn are_independent(one: &Kernel, other: &Kernel) -> bool {
    !writes_what_is_touched(one, other) && !writes_what_is_touched(other, one)
}

/// Whether blocks share one of a kernel's reductions, so that it has a finisher.
fn is_split(kernel: &Kernel, schedule: &Schedule) -> bool {
    let is_reduced = |dim: &Dim| kernel.reductions().any(|(_, it)| it.over.meets(dim.axis_set()));
    schedule.dims.iter().any(|dim| dim.grid > 1 && is_reduced(dim))
}

/// Whether an output may lie in an input that a kernel reads.
fn reads_what_is_overwritten(problem: &Problem, kernel: &Kernel) -> bool {
    problem.outputs.iter().any(|output| match output.overlap {
        Overlap::None => false,
        Overlap::Input(input) => kernel.buffers.iter().any(|buffer| buffer.slot == Slot::Input(input)),
        Overlap::Other => true,
    })
}

/// The bytes that a kernel reads of the buffers that an earlier one touched.
pub(crate) fn bytes_in_common(earlier: &Kernel, kernel: &Kernel) -> u64 {
    let is_touched = |buffer: &&Buffer| earlier.buffers.iter().any(|other| other.slot == buffer.slot);
    let read = kernel.buffers.iter().filter(|buffer| !buffer.written).filter(is_touched);
    read.map(|buffer| buffer.span.end.abs_diff(buffer.span.start).saturating_mul(buffer.dtype.bytes()))
        .fold(0, u64::saturating_add)
}

fn writes_what_is_touched(writer: &Kernel, other: &Kernel) -> bool {
    let is_shared_output = |ours: &Buffer| {
        matches!(ours.slot, Slot::Output(_)) && other.buffers.iter().any(|theirs| theirs.slot == ours.slot)
    };
    let is_met = |ours: Range<u64>| {
        scratch(other).any(|(theirs, _)| ours.start < theirs.end && theirs.start < ours.end)
    };
    writer.buffers.iter().any(|ours| ours.written && is_shared_output(ours))
        || scratch(writer).any(|(ours, is_written)| is_written && is_met(ours))
}

/// The scratch memory that a kernel may touch under any schedule, and whether it writes there. Scratch memory is laid out
/// for the largest size, and partial states or a mailbox come after all else.
fn scratch(kernel: &Kernel) -> impl Iterator<Item = (Range<u64>, bool)> {
    let named = kernel.buffers.iter().filter_map(|buffer| match buffer.slot {
        Slot::Scratch(offset) => Some((
            offset
                ..offset.saturating_add(buffer.span.end.unsigned_abs().saturating_mul(buffer.dtype.bytes())),
            buffer.written,
        )),
        _ => None,
    });
    let may_split = kernel.reductions().any(|(_, reduce)| !reduce.over.is_within(kernel.taps | kernel.row));
    named.chain((may_split || kernel.can_look_back()).then_some((kernel.free_scratch..u64::MAX, true)))
}
