//! Schedules that no rule gives. A stored winner may be any that suits its kernel, so all must be right.

use hotfuse_ir::kernel::{AxisSet, Kernel};
use hotfuse_ir::launch::{Launch, Role};
use hotfuse_ir::loops::{Fetch, Stmt, WARP};
use hotfuse_ir::schedule::{Dim, Keep, Prefetch, Schedule};
use hotfuse_ir::target::Target;

use super::case::Case;
use super::plan::{GPUS, Variant};
use super::recipe::Recipe;
use crate::host::Executable;
use crate::{interpret, parallel};

/// The most positions of a lane's tile, taps included. Larger ones only take longer.
const LARGEST_TILE: u64 = 64;

/// A schedule that is some random changes away from this one.
pub fn from(mut schedule: Schedule, kernel: &Kernel, target: &Target, seed: u64) -> Schedule {
    let mut random = fastrand::Rng::with_seed(seed);
    let changes = if kernel.axes.is_empty() { 0 } else { random.usize(1..24) };
    // Changes alone would seldom meet all that a CPU's aligned rows need.
    if matches!(target, Target::Cpu(_)) && random.bool() {
        (schedule.align, schedule.streamed) = (true, (0..kernel.buffers.len()).collect());
        schedule.dims.iter_mut().filter(|dim| dim.lanes > 1).for_each(|dim| dim.grid = 1);
    }
    (schedule.shared_totals, schedule.blocks_in_order) = (seed.is_multiple_of(2), seed.is_multiple_of(5));
    if matches!(target, Target::Gpu(gpu) if gpu.can_fetch()) && random.bool() {
        schedule.stages = random.u32(2..5);
        // A pipeline needs a loop.
        let is_free = |dim: &&mut Dim| !dim.axis_set().meets(kernel.row | kernel.taps);
        let may_loop = schedule.staged.is_empty() && kernel.colliding_in_warp().is_none();
        if let Some(dim) = schedule.dims.iter_mut().find(is_free).filter(|_| may_loop) {
            dim.grid = random.u64(1..4);
        }
    }
    if matches!(target, Target::Gpu(_)) {
        schedule.lead = [0, 1, 300, 5000][seed as usize / 7 % 4];
        schedule = if seed.is_multiple_of(2) { looking_back(schedule, kernel, target) } else { schedule };
    }
    for _ in 0..changes {
        let mut changed = schedule.clone();
        change(&mut changed, kernel, &mut random);
        if changed.suits(kernel, target) && tile(&changed) <= tile(&schedule).max(LARGEST_TILE) {
            schedule = changed;
        }
    }
    let mut streamed = Schedule { streams: random.u32(2..5), ..schedule.clone() };
    streamed
        .dims
        .iter_mut()
        .take(1)
        .for_each(|dim| dim.unroll = dim.unroll.next_multiple_of(streamed.streams));
    let is_small = tile(&streamed) <= tile(&schedule).max(LARGEST_TILE);
    if random.bool() && is_small && streamed.suits(kernel, target) { streamed } else { schedule }
}

/// The schedule with its lines shared among many small blocks, if it can be brought to that.
fn looking_back(schedule: Schedule, kernel: &Kernel, target: &Target) -> Schedule {
    let mut shared = Schedule { slabbed: Vec::new(), ..schedule.clone() };
    for dim in shared.dims.iter_mut().filter(|dim| dim.axis_set().meets(kernel.scanned())) {
        (dim.grid, dim.unroll, dim.lanes, dim.run) = (Dim::WHOLE_GRID, 1, dim.lanes.min(2), dim.run.min(2));
    }
    if shared.suits(kernel, target) { shared } else { schedule }
}

/// The schedule with all of a kernel's buffers staged, if it can be brought to that.
pub fn staging(schedule: Schedule, kernel: &Kernel, target: &Target) -> Schedule {
    let mut staged = Schedule {
        staged: (0..kernel.buffers.len()).collect(),
        tiles: vec![1; kernel.axes.len()],
        align: false,
        ..schedule.clone()
    };
    for dim in staged.dims.iter_mut().filter(|dim| !dim.axis_set().meets(kernel.taps)) {
        (dim.grid, dim.cluster) = (Dim::WHOLE_GRID, 1);
    }
    if staged.suits(kernel, target) { staged } else { schedule }
}

/// The schedule with a slab for each buffer that can have one, if it can be brought to that.
pub fn with_slabs(schedule: Schedule, kernel: &Kernel, target: &Target) -> Schedule {
    let slabbed = (0..kernel.buffers.len()).collect();
    let mut next =
        Schedule { slabbed, align: false, shared_totals: false, stages: 0, resident: 0, ..schedule.clone() };
    next.dims.iter_mut().for_each(|dim| (dim.grid, dim.cluster) = (1, 1));
    let is_alone = next.dims.len() == kernel.taps.iter().count() + 1;
    if let Some(axis) =
        next.dims.first_mut().filter(|dim| is_alone && dim.axes.len() > 1).and_then(|dim| dim.axes.pop())
    {
        next.dims[0].lanes = next.dims[0].lanes.min(8);
        next.dims.insert(1, Dim { lanes: 4, ..Dim::serial(AxisSet::only(axis)) });
    }
    let missing = (WARP / next.lanes()).max(1);
    if let Some(first) = next.dims.first_mut() {
        (first.grid, first.lanes) = (Dim::WHOLE_GRID, first.lanes * missing);
    }
    if next.suits(kernel, target) && !next.slabs(kernel).is_empty() { next } else { schedule }
}

fn tile(schedule: &Schedule) -> u64 {
    let factors = schedule.dims.iter().flat_map(|dim| [dim.unroll, dim.run]).chain(schedule.tiles.clone());
    factors.map(u64::from).product()
}

fn change(schedule: &mut Schedule, kernel: &Kernel, random: &mut fastrand::Rng) {
    let [one, other] = [(); 2].map(|()| random.usize(..schedule.dims.len()));
    let (axis, factor) = (random.usize(..kernel.axes.len()), random.choice([1, 1, 2, 3, 4, 5, 8]).unwrap());
    let buffers = (0..kernel.buffers.len()).filter(|_| random.bool()).collect();
    let dims = &mut schedule.dims;
    match random.u8(..16) {
        0 => dims[one].unroll = factor,
        1 => dims[one].run = factor,
        2 => dims[one].cluster = factor,
        3 => dims[one].lanes = 1 << random.u32(..8),
        // An odd factor needs whole warps, so another dimension may have to make them up.
        14 | 15 => {
            dims.iter_mut().for_each(|dim| dim.lanes = 1);
            let binary = random.u32(..6);
            dims[one].lanes = random.choice([3, 3, 5, 9]).unwrap() << binary;
            dims[other].lanes *= 32 >> binary;
        }
        4 => dims[one].grid = random.choice([1, 2, 3, 7, Dim::WHOLE_GRID - 1, Dim::WHOLE_GRID]).unwrap(),
        5 => schedule.tiles[axis] = factor,
        6 => schedule.keep = random.choice([Keep::Registers, Keep::Packed, Keep::Arrays]).unwrap(),
        7 => schedule.align = !schedule.align,
        8 => schedule.streamed = buffers,
        9 => {
            let distance = random.choice([0, 1, 1000, 1 << 19, 1 << 62, u64::MAX]).unwrap();
            schedule.prefetch = Some(Prefetch { buffers, axis, distance });
        }
        10 => dims.swap(one, other),
        11 => {
            let lanes = dims[one].lanes;
            dims[one].lanes = std::mem::replace(&mut dims[other].lanes, lanes);
        }
        // An axis moves to a dimension of its own, or to another.
        choice => {
            dims.iter_mut().for_each(|dim| dim.axes.retain(|&own| own != axis));
            if choice == 12 {
                dims.insert(one + random.usize(..2), Dim::serial(AxisSet::only(axis)));
            } else {
                dims[one].axes.push(axis);
                dims[one].axes.sort_unstable();
            }
            dims.retain(|dim| !dim.axes.is_empty());
        }
    }
}

fn fetches(launch: &Launch) -> bool {
    !has_slabs(launch)
        && launch.program.body.iter().any(|stmt| stmt.any(&|stmt| matches!(stmt, Stmt::Fetch(_))))
}

fn has_slabs(launch: &Launch) -> bool {
    launch.schedule.contains("slabs")
}

fn has_odd_lanes(launch: &Launch) -> bool {
    launch.program.odd_digit != 0 && !launch.program.shared.is_empty()
}

/// Whether blocks look back in several rounds, through a tree or for several scans.
fn looks_far_back(launch: &Launch) -> bool {
    launch.program.body.iter().filter(|stmt| matches!(stmt, Stmt::Poll(_))).count() > 1
}

/// So many cases of each kind whose stray plans have a pipeline, lanes with an odd factor that work together, slabs, or a look-back.
fn rare_plans(target: Target, count: usize) -> Vec<(u64, Case, Vec<Launch>)> {
    const ANY: &[fn(&Recipe) -> Case] = &[Case::new, Case::with_ending, Case::with_softmax];
    let with = |first: u64, makers: &'static [fn(&Recipe) -> Case], is_wanted: fn(&Launch) -> bool| {
        let plans = (first..first + 100 * count as u64).map(move |seed| {
            let case = makers[seed as usize % makers.len()](&Recipe::new(seed));
            let launches = Variant::strays(seed, &[target])[0].launches(&case);
            (seed, case, launches)
        });
        plans.filter(move |(_, _, launches)| launches.iter().any(is_wanted)).take(count)
    };
    let kinds = [
        with(20_000, ANY, fetches),
        with(30_000, ANY, has_odd_lanes),
        with(40_000, ANY, has_slabs),
        with(50_000, &[Case::with_scan], looks_far_back),
    ];
    let plans = Vec::from_iter(kinds.into_iter().flatten());
    assert_eq!(plans.len(), 4 * count, "too few plans are of some kind");
    plans
}

#[test]
#[ignore = "needs g++"]
fn needs_cxx_rare_plans_are_right_in_the_interpreter_and_as_cuda() {
    let plans = rare_plans(GPUS[0], 8);
    let executable = Executable::build(plans.iter().flat_map(|it| &it.2).map(|launch| &launch.program));
    parallel::for_each(plans, |(seed, case, launches)| {
        let [mut interpreted, mut compiled] = [(); 2].map(|()| case.memory.with_scratch(&launches));
        interpret::run(&launches, &GPUS[0], &mut interpreted)
            .and_then(|()| case.check(&interpreted))
            .and_then(|()| executable.run(&launches, &mut compiled))
            .and_then(|()| case.check(&compiled))
            .unwrap_or_else(|fault| panic!("seed {seed}: {fault}\n{case}"));
    });
}

#[test]
fn a_read_of_a_fetch_that_has_not_been_awaited_is_noticed() {
    let (_, case, mut launches) = rare_plans(GPUS[0], 1).remove(0);
    for launch in &mut launches {
        Stmt::walk(&mut launch.program.body, &mut |stmt| {
            if let Stmt::Fetch(Fetch::Await(later)) = stmt {
                *later += 1;
            }
        });
    }
    let fault = interpret::run(&launches, &GPUS[0], &mut case.memory.with_scratch(&launches)).unwrap_err();
    assert!(fault.contains("unspecified") || fault.contains("before a fetch has arrived"), "{fault}");
}

#[test]
fn a_look_back_whose_mailbox_is_not_cleared_or_whose_totals_are_not_posted_is_noticed() {
    let (_, case, launches) = rare_plans(GPUS[0], 1).remove(3);
    let fault = |launches: &[Launch]| {
        interpret::run(launches, &GPUS[0], &mut case.memory.with_scratch(launches)).unwrap_err()
    };
    let uncleared = Vec::from_iter(launches.iter().filter(|launch| launch.role != Role::Prepares).cloned());
    assert!(fault(&uncleared).contains("has not been cleared"), "{}", fault(&uncleared));
    let mut silent = launches;
    silent.iter_mut().for_each(|launch| launch.program.body.retain(|stmt| !matches!(stmt, Stmt::Post(_))));
    assert!(fault(&silent).contains("deadlock"), "{}", fault(&silent));
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs NVRTC"]
fn needs_nvrtc_rare_plans_compile_from_sm_80_on() {
    for (_, _, launches) in rare_plans(Target::Gpu(hotfuse_ir::target::Gpu::typical(80)), 2) {
        launches.iter().for_each(|launch| crate::gpu::assert_compiles(&launch.program, 80));
    }
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn needs_gpu_rare_plans_agree_with_the_reference() {
    parallel::for_each(rare_plans(crate::gpu::target(), 60), |(seed, case, launches)| {
        let mut memory = case.memory.with_scratch(&launches);
        let outcome = crate::gpu::run(&launches, &mut memory).and_then(|()| case.check(&memory));
        outcome.unwrap_or_else(|fault| panic!("seed {seed}: {fault}\n{case}"));
    });
}
