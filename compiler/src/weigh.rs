//! Chooses between partitions. Each decision that fusion was not sure of is tried the other way, and stays so if the
//! cost model finds the whole plan clearly faster.

use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::launch::Slot;
use hotfuse_ir::problem::Problem;
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::size::Outer;
use hotfuse_ir::target::{Gpu, Target};
use rustc_hash::FxHashMap;

use crate::model::{Costs, Model};
use crate::partition::{Departure, Departures, Limits, Partition, partition};
use crate::{schedule, sequence};

/// A departure stands if it leaves at most this share of the time.
const CLEAR_GAIN: f64 = 0.985;
/// The microseconds that a launch is charged for the host's time, much of which the device does not wait for.
const HOST_TIME: f64 = 1.0;
/// Each departure is for a whole program, and one of more kernels is unlikely to want it everywhere.
const MOST_KERNELS: usize = 32;

/// A partition whose kernels are each for the outer sizes that share its schedule, and those schedules.
type Scheduled = (Partition, Vec<Schedule>);

pub(crate) fn best(problem: &Problem, target: &Target) -> Scheduled {
    let (usual, mut searches) = (split(problem, target, Departures::NONE), Searches::default());
    let is_open = usual.met != Departures::NONE && usual.kernels.len() <= MOST_KERNELS;
    match target {
        Target::Gpu(gpu) if is_open => weighed(problem, usual, gpu, &mut searches),
        _ => searches.scheduled(usual, target),
    }
}

fn weighed(problem: &Problem, usual: Partition, gpu: &Gpu, searches: &mut Searches) -> Scheduled {
    // Where a cut falls decides the order of a sum, which an address must not.
    let (target, aligned) = (&Target::Gpu(*gpu), aligned(problem));
    let start = aligned.as_ref().map_or(usual, |aligned| split(aligned, target, Departures::NONE));
    let (best, sizes, taken) = explore(aligned.as_ref().unwrap_or(problem), start, gpu, searches);
    let (fused, schedules) =
        if aligned.is_some() { searches.scheduled(split(problem, target, taken), target) } else { best };
    (Partition { sizes: fused.sizes.meet(sizes), ..fused }, schedules)
}

/// The best partition, starting from the usual one, the sizes for which it is the best, and the departures that give it.
fn explore(
    problem: &Problem,
    usual: Partition,
    gpu: &Gpu,
    searches: &mut Searches,
) -> (Scheduled, Outer, Departures) {
    let (target, mut taken) = (&Target::Gpu(*gpu), Departures::NONE);
    let mut best = searches.scheduled(usual, target);
    if !best.0.kernels.iter().any(|kernel| schedule::is_searched(kernel, target)) {
        let sizes = best.0.sizes;
        return (best, sizes, taken);
    }
    // Every size within these bounds tries the same partitions, and finds the same times for them.
    let (mut sizes, mut least) = (held_for(&best.0), time(problem, &best, gpu));
    for departure in Departure::ALL {
        if !best.0.met.contains(departure) {
            continue;
        }
        let other = split(problem, target, taken.with(departure));
        sizes = sizes.meet(other.sizes);
        let tried = searches.scheduled(other, target);
        sizes = sizes.meet(held_for(&tried.0));
        let time = time(problem, &tried, gpu);
        if time < least * CLEAR_GAIN {
            (least, taken, best) = (time, taken.with(departure), tried);
        }
    }
    (best, sizes, taken)
}

fn split(problem: &Problem, target: &Target, departures: Departures) -> Partition {
    let limits = Limits { departures, ..schedule::limits(target) };
    tracing::debug_span!("fuse").in_scope(|| partition(problem, &limits))
}

/// The problem with every tensor aligned, unless they all are.
fn aligned(problem: &Problem) -> Option<Problem> {
    let (mut copy, mut was_misaligned) = (problem.clone(), false);
    for layout in copy.inputs.iter_mut().chain(copy.outputs.iter_mut().map(|output| &mut output.layout)) {
        was_misaligned |= std::mem::take(&mut layout.misalignment) != 0;
    }
    was_misaligned.then_some(copy)
}

/// The kernels that have been scheduled, each with the sizes that it was cut down to. Partitions have most in common.
#[derive(Default)]
struct Searches(FxHashMap<Kernel, (Outer, Schedule)>);

impl Searches {
    fn scheduled(&mut self, mut fused: Partition, target: &Target) -> Scheduled {
        let size = fused.sizes.value();
        let narrow = |kernel: &mut Kernel| {
            if !schedule::is_searched(kernel, target) {
                return schedule::sizes::narrow(kernel, size, target);
            }
            // Where its memory lies means nothing to a schedule.
            let mut key = Kernel { nodes: Vec::new(), free_scratch: 0, ..kernel.clone() };
            key.buffers.iter_mut().for_each(|buffer| buffer.slot = Slot::Scratch(0));
            if let Some((sizes, chosen)) = self.0.get(&key) {
                kernel.resize(*sizes);
                return chosen.clone();
            }
            let chosen = schedule::sizes::narrow(kernel, size, target);
            self.0.insert(key, (kernel.outer, chosen.clone()));
            chosen
        };
        let schedules = fused.kernels.iter_mut().map(narrow).collect();
        (fused, schedules)
    }
}

fn held_for(fused: &Partition) -> Outer {
    let bounds = fused.kernels.iter().map(|kernel| kernel.outer.in_multiples_of(1));
    bounds.fold(fused.sizes, |sizes, own| sizes.meet(own))
}

/// The corrected score of a plan at the largest size of the problem's bounds. Each kernel finds in L2 the end of what the one
/// before it touched.
fn time(problem: &Problem, (fused, schedules): &Scheduled, gpu: &Gpu) -> f64 {
    let (costs, top) = (Costs::FITTED, problem.graph.outer.top().value());
    let mut before: Option<&Kernel> = None;
    let times = fused.kernels.iter().zip(schedules).map(|(kernel, chosen)| {
        let model = Model::new(kernel);
        let mut demand = model.demand(chosen);
        let cold = costs.time(&demand, gpu);
        let warm = before.map_or(0, |before| sequence::bytes_in_common(before, kernel)) as f64;
        demand.bytes_read -= warm.min(costs.l2_share * f64::from(gpu.l2_bytes)).min(demand.bytes_read);
        before = Some(kernel).filter(|_| schedule::is_searched(kernel, &Target::Gpu(*gpu))).or(before);
        // Kernels are cut down to different sizes.
        let growth = if kernel.outer_axis.is_some() { top as f64 / kernel.outer.value() as f64 } else { 1.0 };
        // The model counts every tap of a segment, though few are taken.
        let own = match kernel.ragged().is_empty() {
            true => model.corrected(chosen, gpu).score() * costs.time(&demand, gpu) / cold,
            false => (demand.bytes_read + demand.bytes_written) / (f64::from(gpu.gigabytes_a_second) * 1e3),
        };
        own * growth + HOST_TIME * if demand.states > 0.0 { 2.0 } else { 1.0 }
    });
    times.sum()
}
