//! Schedules that no rule gives. A stored winner may be any that suits its kernel, so all must be right.

use hotfuse_ir::kernel::{AxisSet, Kernel};
use hotfuse_ir::schedule::{Dim, Keep, Prefetch, Schedule};
use hotfuse_ir::target::Target;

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
    schedule.shared_totals = seed.is_multiple_of(2);
    for _ in 0..changes {
        let mut changed = schedule.clone();
        change(&mut changed, kernel, &mut random);
        if changed.suits(kernel, target) && tile(&changed) <= tile(&schedule).max(LARGEST_TILE) {
            schedule = changed;
        }
    }
    schedule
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

fn tile(schedule: &Schedule) -> u64 {
    let factors = schedule.dims.iter().flat_map(|dim| [dim.unroll, dim.run]).chain(schedule.tiles.clone());
    factors.map(u64::from).product()
}

fn change(schedule: &mut Schedule, kernel: &Kernel, random: &mut fastrand::Rng) {
    let [one, other] = [(); 2].map(|()| random.usize(..schedule.dims.len()));
    let (axis, factor) = (random.usize(..kernel.axes.len()), random.choice([1, 1, 2, 3, 4, 5, 8]).unwrap());
    let buffers = (0..kernel.buffers.len()).filter(|_| random.bool()).collect();
    let dims = &mut schedule.dims;
    match random.u8(..14) {
        0 => dims[one].unroll = factor,
        1 => dims[one].run = factor,
        2 => dims[one].cluster = factor,
        3 => dims[one].lanes = 1 << random.u32(..8),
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
