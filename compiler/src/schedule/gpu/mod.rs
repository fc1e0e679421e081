//! Schedules for a GPU. A few rules give a start for each kind of kernel, and a search under the cost model goes on
//! from there.

mod atomics;
mod layouts;
mod lead;
mod leaps;
mod lines;
mod moves;
mod pointwise;
mod reduce;
mod runs;
mod search;
mod segments;
mod slabs;
mod sort;
mod starts;
mod strips;
mod transpose;
mod turns;

use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::loops::WARP;
use hotfuse_ir::schedule::{Keep, Schedule};
use hotfuse_ir::target::Gpu;

use super::outline::Outline;
use crate::cost;
use crate::model::Costs;
use crate::partition::{Departures, Limits};
use search::Subject;

/// A kernel with fewer bytes than this for each multiprocessor takes little longer than its launch. It keeps its first
/// start, which many sizes share.
const WORTH_A_SEARCH: u64 = 32 << 10;
/// The same in instructions, for one that computes much from little.
const WORK_WORTH_A_SEARCH: u64 = 1 << 21;
/// The bytes of partial states that any kernel may have, so that a few rows still get a block each.
const FREE_PARTIALS: u64 = 512 << 10;
/// The longest run of the widest access of bytes.
const LONGEST_RUN: u32 = 16;

/// Which of two forms a start takes, wherever a step of the search could not lead from one to the other: rows of odd
/// width aligned or not, short rows shared among lanes or not, and a transpose in registers or in shared memory.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Usual,
    Other,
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

/// The threads of a block, if a kernel has only a few scattered elements. A multiprocessor takes those one by one, so they are
/// spread over many.
fn lanes_for_few(outline: &Outline, device: &Gpu) -> Option<u32> {
    const LANES: u32 = 128;
    let is_few = outline.volume() <= u64::from(2 * LANES * device.multiprocessors);
    (is_few && outline.kernel.accesses().any(|access| access.at.is_scattered())).then_some(LANES)
}

pub(super) fn limits(device: &Gpu) -> Limits {
    let cluster = u64::from(device.max_cluster);
    Limits {
        recompute: 512,
        // A tile along the outer axes hides less than this, such as a sigmoid.
        broadcast: 40,
        broadcast_uses: 1 << 22,
        gather: 0,
        row_elements: 32_768 * cluster,
        enough_rows: u64::from(device.multiprocessors) * 3 / 2 / cluster,
        few_rows: device.multiprocessors.into(),
        strided_rows: 16,
        // What one block holds. Clusters that read a few sectors of each line reach a third of the limit on an H200.
        strided_elements: 1 << 16,
        unshared_line: Some(1 << 15),
        splits_rows: true,
        reduces_pieces: true,
        joins_puts: true,
        row_with_columns: (8192 * cluster).max(16_384),
        short_total: 1 << 14,
        restructured_from: u64::MAX,
        departures: Departures::NONE,
    }
}

/// The schedule that the rules give, from which a search starts.
pub(super) fn start(kernel: &Kernel, device: &Gpu) -> Schedule {
    starts::in_form(&Outline::of(kernel), device, Form::Usual)
}

/// Whether a kernel moves too little to take much longer than its launch.
pub(crate) fn is_small(kernel: &Kernel, device: &Gpu) -> bool {
    let bytes = kernel.accesses().map(|access| access.bytes).fold(0, u64::saturating_add);
    bytes < WORTH_A_SEARCH * u64::from(device.multiprocessors)
}

pub(super) fn is_searched(kernel: &Kernel, device: &Gpu) -> bool {
    let is_long = !is_small(kernel, device)
        || cost::work(kernel) >= WORK_WORTH_A_SEARCH * u64::from(device.multiprocessors);
    // The model cannot know how many of a segment's taps count, or which rows data names.
    let is_modelled = kernel.ragged().is_empty() && strips::table(kernel, device).is_none();
    let has_choice = !kernel.sorts() && kernel.colliding().is_none();
    (is_long || has_pieces(kernel)) && is_modelled && has_choice
}

/// Whether work along the whole row waits for reductions over its pieces, for which the rules have no good start.
fn has_pieces(kernel: &Kernel) -> bool {
    let is_piece =
        |id| kernel.reduction(id).is_some_and(|it| it.over != kernel.row && it.over.is_within(kernel.row));
    let along_row = kernel.ids().filter(|&id| kernel.row.is_within(kernel[id].axes));
    let reached = kernel.reachable(along_row, |_| false);
    kernel.ids().any(|id| reached[id.index()] && is_piece(id))
}

pub(super) fn searched(kernel: &Kernel, device: &Gpu) -> Schedule {
    let subject = Subject::new(kernel, device);
    let (found, search) = subject.search(Costs::FITTED);
    subject.shortlist(&found, &search).swap_remove(0)
}

pub(super) fn finisher(kernel: &Kernel, _: &Gpu) -> Schedule {
    reduce::finisher(&Outline::of(kernel))
}

/// The choice with a lead and without, the first start and the end of each descent, and then in turn the next of the shortlist, and the best by a
/// model whose constants are shaken. Those stand for the ways in which the model may be wrong.
pub(super) fn candidates(kernel: &Kernel, device: &Gpu, count: usize) -> Vec<Schedule> {
    let subject = Subject::new(kernel, device);
    let (found, search) = subject.search(Costs::FITTED);
    let shortlist = subject.shortlist(&found, &search);
    let choice = if is_searched(kernel, device) { &shortlist[0] } else { &subject.starts[0] };
    let mut all = vec![choice.clone()];
    let twins = [subject.with_lead(choice.clone()), Schedule { lead: 0, ..choice.clone() }];
    let ends = subject.starts[..1].iter().chain(&search.ends).map(|it| subject.with_lead(it.clone()));
    let mut next = shortlist.iter().filter(|&it| it != choice).cloned();
    let others = (1..=count as u64).flat_map(|seed| {
        let shaken = subject.search(Costs::FITTED.shaken(seed)).0;
        next.next().into_iter().chain([subject.with_lead(shaken)])
    });
    for schedule in twins.into_iter().chain(ends).chain(others) {
        if !all.contains(&schedule) {
            all.push(schedule);
        }
        if all.len() >= count {
            break;
        }
    }
    all
}

/// Searches again, knowing that the model underrates this kernel's registers: a schedule has not fitted those that it
/// was allowed, by so many bytes.
fn roomier(kernel: &Kernel, spilled: &Schedule, bytes: u32, device: &Gpu) -> Schedule {
    const OVERSHOOT: f64 = 1.2;
    let (subject, costs) = (Subject::new(kernel, device), Costs::FITTED);
    let demand = subject.model.demand(spilled);
    let factor =
        ((demand.register_limit() + f64::from(bytes / 4)) / costs.registers(&demand)).max(1.0) * OVERSHOOT;
    let found = subject.with_lead(subject.search(costs.with_registers_times(factor)).0);
    if found == *spilled { Schedule { resident: 0, ..found } } else { found }
}

/// Lowers register pressure. Fewer threads get more registers each. After that, the largest factor of a thread's
/// tile is halved, and more steps cover what it did. The row's factors go last, since more steps there mean more
/// reads.
pub(super) fn step_down(kernel: &Kernel, schedule: &Schedule, bytes: u32, device: &Gpu) -> Option<Schedule> {
    if kernel.sorts() {
        return None;
    }
    if schedule.resident > 0 {
        return Some(roomier(kernel, schedule, bytes, device));
    }
    let mut smaller = Schedule { keep: Keep::Registers, ..schedule.clone() };
    if schedule.lanes() > 256 && schedule.lanes().is_multiple_of(2 * WARP) {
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
