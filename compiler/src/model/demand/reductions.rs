//! Counts the work of reductions and scans: within a thread, and between lanes, warps and blocks.

use hotfuse_ir::kernel::AxisSet;
use hotfuse_ir::schedule::Dim;

use super::{Count, Dealt};
use crate::look_back::Tree;
use crate::model::instructions::Instructions;
use crate::model::summary::{Reducing, Summary};
use crate::{collectives, warp_scan};

/// The wait for an instruction's result, as a share of a shuffle's.
const CHAINED: f64 = 0.4;
/// The instructions that find a word, read it until it has come, and take its value out.
const POLLING: f64 = 10.0;
/// Those that find a block's place at a level of the tree, post there, and pass the result between warps.
const LEVEL: f64 = 70.0;

impl Count<'_> {
    /// The lanes of a warp, the warps, the blocks of a cluster and the clusters that share some axes.
    fn sharing(&self, over: AxisSet) -> [f64; 4] {
        let dims = self.schedule.dims.iter().zip(&self.dims).zip(&self.tiling.shuffling);
        dims.filter(|((_, dealt), _)| dealt.axes.meets(over)).fold(
            [1.0; 4],
            |all, ((dim, dealt), &in_warp)| {
                let own = [in_warp, f64::from(dim.lanes) / in_warp, dim.cluster.into(), dealt.blocks];
                std::array::from_fn(|level| all[level] * own[level])
            },
        )
    }

    /// Whether the last step of a loop over these axes may overhang, so that every step selects its elements.
    fn masks_elements(&self, over: AxisSet) -> bool {
        let Self { kernel, schedule, .. } = self;
        let overhangs = |(dim, dealt): (&Dim, &Dealt)| match kernel.outer_axis {
            _ if !kernel.row.is_empty() => dealt.axes.meets(kernel.row) && dealt.filled < 1.0,
            // Runs that a bound from the launch may cut get a version of the body with no masks.
            Some(axis) if dealt.axes.contains(axis) => dim.run == 1 || schedule.align,
            _ => !schedule.len(kernel, dim).is_multiple_of(dim.reach()),
        };
        schedule
            .dims
            .iter()
            .zip(&self.dims)
            .filter(|(_, it)| it.trips > 1.0 && it.axes.meets(over))
            .any(overhangs)
    }

    pub(super) fn reduction(&mut self, reducing: &Reducing) {
        let &Reducing { over, axes, combining, .. } = reducing;
        let (results, all) = (self.positions(axes), axes | over);
        let elements = self.positions(all) * if reducing.is_scan { 2.0 } else { 1.0 };
        self.compute(combining.element * elements + combining.merge * results, all);
        if self.masks_elements(over) {
            self.compute(Instructions::plain(elements * combining.rounds), all);
        }
        if combining.rounds > 1.0 {
            self.demand.merged += elements;
        }
        if let Some(first) = self.dims.iter().position(|dim| dim.trips > 1.0 && dim.axes.meets(over)) {
            self.compute(combining.update * results, all);
            let is_shared = reducing.carries_error && self.schedule.shared_totals;
            let registers = combining.accumulator * results;
            self.demand.accumulators += if is_shared { registers / 2.0 } else { registers };
            self.demand.shared_bytes += if is_shared { 4.0 * registers * self.demand.threads } else { 0.0 };
            let inner = self.dims[first..].iter().filter(|dim| dim.axes.meets(axes)).map(|dim| dim.trips);
            self.demand.local += (inner.product::<f64>() - 1.0) * registers;
        }

        let [lanes, warps, blocks, clusters] = self.sharing(over);
        if reducing.is_scan {
            self.scan_across_lanes(reducing, results, [lanes, warps]);
        } else if lanes * warps * blocks > 1.0 {
            // Partial results from other warps are shared out among the lanes that agree.
            let parts = warps * blocks;
            let through_memory = match parts as u32 {
                1 => 0.0,
                // Each lane reads all of an odd number.
                count if !count.is_multiple_of(4) && lanes > 1.0 => 1.0 + parts,
                _ => 1.0 + (parts / lanes).clamp(1.0, 4.0) + parts.min(lanes).log2(),
            };
            let exchanges = combining.totals * results * (lanes.log2() + through_memory);
            self.demand.exchanges += exchanges * self.trips(axes);
            self.demand.code += exchanges;
            self.demand.exchanged += combining.totals * results;
            self.demand.remote += combining.totals * results * (blocks - 1.0) / lanes * self.trips(axes);
            let again =
                if self.trips(over) > 1.0 { combining.merge * results } else { Instructions::default() };
            self.compute(Instructions::plain(exchanges) + again, axes);
            let staged =
                4.0 * combining.totals * results * self.demand.threads / lanes * f64::from(parts > 1.0);
            self.demand.shared_bytes += staged.min(collectives::MOST_BYTES.into());
        }
        if clusters > 1.0 && reducing.is_scan {
            self.look_back(reducing, results, [lanes, warps, clusters]);
        } else if clusters > 1.0 {
            self.demand.states += clusters * reducing.state_bytes / 4.0;
            let bytes = clusters * reducing.state_bytes * axes.volume(&self.kernel.axes) as f64;
            self.demand.state_bytes += bytes;
            self.demand.l2_written += bytes;
        }
    }

    /// The copies of the body along a scan's line, and whether one warp scans the totals of the others.
    fn scanning(&self, reducing: &Reducing) -> (u32, bool) {
        let scanned = self.schedule.dims.iter().filter(|dim| dim.axis_set().meets(reducing.over));
        let (copies, [lanes, warps, ..]) =
            (scanned.map(|dim| dim.unroll).product(), self.sharing(reducing.over));
        let lines = self.positions(reducing.axes) * self.demand.threads / (lanes * warps);
        let bytes = (lines * reducing.state_bytes) as u64;
        (copies, warp_scan::slots_a_lane(copies, lanes as u32, warps as u32, bytes).is_some())
    }

    /// Each copy of the body has a butterfly, whose every level merges twice. Between warps it also exchanges twice, unless
    /// one of them scans for all.
    fn scan_across_lanes(&mut self, reducing: &Reducing, lines: f64, [lanes, warps]: [f64; 2]) {
        let (&Reducing { over, axes, combining, .. }, (copies, is_led)) = (reducing, self.scanning(reducing));
        let (runs, between) = (lines * f64::from(copies), if is_led { 1.0 } else { warps.log2() });
        let exchanges = combining.totals * runs * (lanes.log2() + if is_led { 2.0 } else { 4.0 * between });
        let level = (combining.element + Instructions::plain(combining.totals)) * 2.0;
        self.demand.exchanges += exchanges * self.trips(axes | over);
        self.demand.code += exchanges;
        self.demand.exchanged += combining.totals * if is_led { runs.min(2.0) } else { runs };
        // The running results of each run are kept, and wait for what precedes it.
        let waiting = combining.totals * self.positions(axes | over);
        (self.demand.kept, self.demand.merged) = (self.demand.kept + waiting, self.demand.merged + waiting);
        // Each merge waits for the one before, along a run and through the levels.
        let led = if is_led { 2.0 * (f64::from(copies) * warps).log2() } else { 0.0 };
        let merges = self.positions(over) * lines / runs + (lanes * warps).log2() + led;
        self.demand.shuffles += merges * combining.element.all * CHAINED * self.trips(axes | over);
        let results = combining.result * self.positions(axes | over);
        self.compute(level * (runs * (lanes.log2() + between + 1.0)) + results, axes | over);
    }

    /// At each level of the tree, the lanes wait for totals and merge them. The launch that clears those counts as a finisher.
    fn look_back(&mut self, reducing: &Reducing, lines: f64, [lanes, warps, blocks]: [f64; 3]) {
        let &Reducing { axes, combining, state_bytes, .. } = reducing;
        let tree = Tree::new(blocks as u64, (lanes * warps) as u32);
        let (levels, words) = (f64::from(tree.levels), state_bytes / 4.0);
        let polls = levels * tree.polls as f64 * lines;
        // A block may reduce its own totals apart, to post them early.
        let rounds = levels + f64::from(reducing.is_plain);
        let exchanges = rounds * combining.totals * lines * (lanes * warps).log2();
        let merges = combining.element * (polls + exchanges / combining.totals);
        self.compute(Instructions::plain(POLLING * polls * words + rounds * LEVEL) + merges, axes);
        let (trips, demand) = (self.trips(axes), &mut self.demand);
        demand.exchanges += exchanges * trips;
        demand.code += exchanges;
        demand.shuffles += rounds * (lanes * warps).log2() * trips;
        demand.barriers += rounds * f64::from(warps > 1.0) * trips;
        demand.look_backs += levels * trips;
        demand.broadcast += 2.0 * words * polls / levels;
        let bytes = 8.0 * words * blocks * axes.volume(&self.kernel.axes) as f64;
        demand.l2_read += bytes * levels * tree.radix as f64 / 2.0;
        (demand.states, demand.state_bytes) = (demand.states + words, demand.state_bytes + bytes);
    }

    /// The reductions of one pass over the same axes wait together.
    pub(super) fn rounds(&mut self, summary: &Summary) {
        for (number, reducing) in summary.reductions.iter().enumerate() {
            let is_alike = |other: &Reducing| (other.pass, other.over) == (reducing.pass, reducing.over);
            if summary.reductions[..number].iter().any(is_alike) {
                continue;
            }
            let [lanes, warps, blocks, _] = self.sharing(reducing.over);
            let within = if reducing.is_scan { reducing.axes | reducing.over } else { reducing.axes };
            let rounds = reducing.combining.rounds * self.trips(within);
            self.demand.shuffles += rounds * (lanes * (warps * blocks).min(lanes)).log2();
            let barriers = match reducing.is_scan {
                true if self.scanning(reducing).1 => 2.0,
                true => warps.log2(),
                false => f64::from(warps > 1.0),
            };
            self.demand.barriers += rounds * barriers;
            self.demand.cluster_waits += rounds * f64::from(blocks > 1.0);
        }
    }
}
