//! The schedules that are one step away from another: a factor doubled or halved, or a choice of form reversed.

use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::schedule::{Dim, Keep, Schedule};

use super::LONGEST_RUN;
use crate::schedule::outline::Outline;

/// The most copies of the body that cover a dimension in one step.
const MOST_UNROLLED: u64 = 32;
const LARGE_CLUSTER: u32 = 8;

/// Some of them may not suit the kernel.
pub(super) fn neighbours(outline: &Outline, from: &Schedule) -> Vec<Schedule> {
    let mut moves = Moves { kernel: outline.kernel, from, found: Vec::new() };
    let shared = || (0..from.dims.len()).filter(|&dim| !from.dims[dim].axis_set().meets(outline.kernel.taps));
    for dim in shared() {
        moves.factors(dim);
        moves.spread(dim);
        for other in shared().filter(|&other| other != dim && from.dims[other].lanes > 1) {
            moves.add(|it| {
                (it.dims[dim].lanes, it.dims[other].lanes) =
                    (it.dims[dim].lanes * 2, it.dims[other].lanes / 2)
            });
        }
    }
    moves.tiles();
    moves.forms(outline);
    moves.found
}

/// Whether some reduction is over a dimension, and blocks may share it.
pub(super) fn is_spreadable(kernel: &Kernel, dim: &Dim) -> bool {
    let axes = dim.axis_set();
    !axes.meets(kernel.row | kernel.taps) && kernel.reductions().any(|(_, reduce)| reduce.over.meets(axes))
}

struct Moves<'a> {
    kernel: &'a Kernel,
    from: &'a Schedule,
    found: Vec<Schedule>,
}

impl Moves<'_> {
    /// The copies of the body with which one step covers a dimension.
    fn covering(&self, schedule: &Schedule, number: usize) -> u64 {
        let dim = &schedule.dims[number];
        let is_shifted = schedule.align && schedule.innermost(self.kernel) == Some(number);
        let len = schedule.len(self.kernel, dim) + if is_shifted { u64::from(dim.run - 1) } else { 0 };
        len.div_ceil(dim.reach() / u64::from(dim.unroll))
    }

    /// Adds a changed copy. A dimension that was covered in one step stays so if it can, unless its unroll was the change.
    fn add(&mut self, change: impl FnOnce(&mut Schedule)) {
        let mut next = self.from.clone();
        change(&mut next);
        for (number, old) in self.from.dims.iter().enumerate() {
            let (needed, dim) = (self.covering(&next, number), &mut next.dims[number]);
            let was_covered = old.grid == 1 && self.covering(self.from, number) <= old.unroll.into();
            let has_moved = old.reach() != dim.reach()
                || old.axes.iter().any(|&it| next.tiles[it] != self.from.tiles[it]);
            if was_covered
                && (has_moved || next.align != self.from.align)
                && dim.unroll == old.unroll
                && needed <= MOST_UNROLLED
            {
                dim.unroll = needed as u32;
            } else if has_moved || dim.unroll != old.unroll {
                dim.unroll = needed.min(dim.unroll.into()) as u32;
            }
        }
        self.found.push(next);
    }

    fn factors(&mut self, number: usize) {
        let Dim { unroll, lanes, run, .. } = self.from.dims[number];
        let needed = self.covering(self.from, number);
        let mut change = |unroll: u32, lanes: u32, run: u32| {
            if unroll > 0 && lanes > 0 && (1..=LONGEST_RUN).contains(&run) {
                self.add(|it| it.dims[number] = Dim { unroll, lanes, run, ..it.dims[number].clone() });
            }
        };
        if needed > 1 {
            change(unroll, 2 * lanes, run);
            change(unroll, lanes, 2 * run);
            change(unroll / 2, 2 * lanes, run);
            change(unroll / 2, lanes, 2 * run);
            change(unroll, lanes / 2, 2 * run);
        }
        change(unroll, lanes / 2, run);
        change(unroll, lanes, run / 2);
        change(2 * unroll, lanes / 2, run);
        change(2 * unroll, lanes, run / 2);
        change(unroll, 2 * lanes, run / 2);
        for unroll in [unroll.next_power_of_two() / 2, unroll.next_power_of_two() / 4, 2 * unroll] {
            change(u64::from(unroll).min(needed) as u32, lanes, run);
        }
        if needed <= MOST_UNROLLED {
            change(needed as u32, lanes, run);
        }
    }

    /// How the blocks share a dimension.
    fn spread(&mut self, number: usize) {
        let dim = &self.from.dims[number];
        let (is_spreadable, cluster) = (is_spreadable(self.kernel, dim), dim.cluster.next_power_of_two());
        if is_spreadable && dim.grid == 1 || dim.axis_set().meets(self.kernel.row) {
            for cluster in [cluster / 2, 2 * cluster, 1].into_iter().filter(|&it| it > 0) {
                self.add(|it| it.dims[number].cluster = cluster);
                self.add(|it| {
                    let own = &mut it.dims[number];
                    own.lanes = (own.lanes * dim.cluster.next_power_of_two() / cluster).max(1);
                    own.cluster = cluster;
                });
            }
        }
        if !is_spreadable && (2..Dim::WHOLE_GRID).contains(&dim.grid) {
            self.add(|it| (it.dims[number].grid, it.stages) = (Dim::WHOLE_GRID, 0));
        }
        if is_spreadable {
            // Any number of blocks between these ends is made to fill the device.
            for grid in [1, 2, Dim::WHOLE_GRID] {
                self.add(|it| (it.dims[number].grid, it.dims[number].cluster) = (grid, 1));
            }
            // A cluster needs no finisher.
            self.add(|it| (it.dims[number].grid, it.dims[number].cluster) = (1, LARGE_CLUSTER));
        }
    }

    /// Neighbours along one axis of a dimension share what does not vary along that axis.
    fn tiles(&mut self) {
        let (kernel, from) = (self.kernel, self.from);
        for (number, dim) in
            from.dims.iter().enumerate().filter(|(_, dim)| !dim.axis_set().meets(kernel.scanned()))
        {
            for &axis in &dim.axes[..dim.axes.len() - 1] {
                let tile = from.tiles[axis];
                for tile in [tile / 2, 2 * tile, 4 * tile] {
                    if (1..=kernel.axes[axis]).contains(&tile.into()) {
                        self.add(|it| it.tiles[axis] = tile);
                        self.add(|it| (it.tiles[axis], it.dims[number].unroll) = (tile, 1));
                    }
                }
            }
        }
    }

    fn forms(&mut self, outline: &Outline) {
        let (kernel, from) = (self.kernel, self.from);
        for stages in [0, from.stages.saturating_sub(1), from.stages + 1, (2 * from.stages).max(2)] {
            self.add(|it| it.stages = stages);
        }
        let is_narrow = outline.heavy.iter().any(|access| !access.writes && access.width < 4);
        if !kernel.row.is_empty() && (is_narrow || from.stages > 0) {
            self.add(|it| it.keep = if from.keep == Keep::Packed { Keep::Registers } else { Keep::Packed });
        }
        if !kernel.row.is_empty() && from.dims.iter().any(|dim| is_spreadable(kernel, dim)) {
            self.add(|it| it.shared_totals = !it.shared_totals);
        }
    }
}
