//! Counts what a schedule asks of a GPU. Nothing here is fitted, or depends on the device.

mod reductions;
mod slabs;

use hotfuse_ir::kernel::{AxisSet, Kernel};
use hotfuse_ir::loops::WARP;
use hotfuse_ir::schedule::{Keep, Schedule};
use hotfuse_ir::target::Gpu;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::footprint::{Footprint, LINE_BYTES, SECTOR_BYTES, Tiling};
use super::instructions::Instructions;
use super::streams::{INDEX_DIVISION, Stream};
use super::summary::Summary;

/// A tensor of up to this size stays in L1, where all of a multiprocessor's blocks find it.
const STAYS_IN_L1: f64 = 64.0 * 1024.0;
/// L2 is sure to keep a part of a tensor while a launch moves fewer bytes than this.
const LONG_LAP: f64 = 6e6;
/// The instructions that pick one element of a run out of the two aligned ones that it lies in.
const SHIFTING: f64 = 2.0;
/// Those that test whether a run is within its tensor, and those in the code for one that is not.
const CLIPPING: f64 = 5.0;
const CLIPPED_CODE: f64 = 20.0;
/// More in the code for each half of a shifted run, which may leave its tensor at either end.
const SHIFTED_CODE: f64 = 30.0;
/// Those for each further position of a tile that looks up indices, since it shares no address with its neighbours.
const LOOKING_UP: f64 = 12.0;
/// The registers in which such indices are checked and clamped, as 64-bit numbers.
const CHECKING: f64 = 8.0;
/// The instructions that store one element of a run by itself.
const PIECE: f64 = 4.0;

/// The counts of one launch. Unless one says otherwise, it is over the life of one thread.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Demand {
    /// The launch's blocks.
    pub blocks: f64,
    /// The threads of a block.
    pub threads: f64,
    /// The blocks of a cluster.
    pub cluster: f64,
    /// The blocks that a multiprocessor is told to hold, or 0.
    pub resident: f64,
    /// The stages of its pipeline, or 0.
    pub stages: f64,
    /// A block's shared memory.
    pub shared_bytes: f64,

    /// Instructions of the kernel's own arithmetic.
    pub arithmetic: f64,
    /// Those of them that take the special function unit.
    pub special: f64,
    /// Instructions that compute coordinates and masks.
    pub indexing: f64,
    /// Loads and stores of global memory.
    pub accesses: f64,
    /// Shuffles, and loads and stores of shared memory.
    pub exchanges: f64,
    /// Those that reach another block of the cluster.
    pub remote: f64,
    /// Steps of loops.
    pub steps: f64,
    /// The instructions in the code, each counted once.
    pub code: f64,

    /// Instructions for the ends of rows that are shifted or cut short.
    pub edges: f64,

    /// The lines of L1 that the accesses of the thread's warp look up.
    pub lines: f64,
    /// The passes through L1 that its loads take.
    pub wavefronts: f64,
    /// The words that it fetches to shared memory, and those that it reads there.
    pub fetched_words: f64,
    /// The instructions that do so.
    pub fetches: f64,
    /// The launch's bytes that have to come from memory.
    pub bytes_read: f64,
    /// Those that go there.
    pub bytes_written: f64,
    /// Those that a later pass over a row reads again.
    pub bytes_reread: f64,
    /// Those that one block reads between two such passes.
    pub row_bytes: f64,
    /// Those that blocks read again at later positions of an outer axis, along which their tensor is broadcast.
    pub bytes_revisited: f64,
    /// The positions of that axis and of those around it that are taken one after another.
    pub visits: f64,
    /// The launch's bytes that L2 gives to the multiprocessors.
    pub l2_read: f64,
    /// Those that it takes, in whole sectors.
    pub l2_written: f64,
    /// The part of those sectors that an instruction leaves unwritten.
    pub unwritten: f64,
    /// The launch's requests to L2. Each is for some sectors of one line.
    pub requests: f64,
    /// The contiguous stretches that the launch's blocks read.
    pub stretches_read: f64,
    /// Those that they write.
    pub stretches_written: f64,
    /// Those of either kind that the end of a line cuts in two.
    pub stretches_broken: f64,

    /// The times that the thread waits for memory, one after another.
    pub waits: f64,
    /// The steps whose loads are in a pipeline, and are no such wait.
    pub fetched_steps: f64,
    /// The shuffles that wait for each other.
    pub shuffles: f64,
    /// Barriers of the block.
    pub barriers: f64,
    /// Exchanges within the cluster.
    pub cluster_waits: f64,
    /// The times that it waits for earlier blocks of the launch.
    pub look_backs: f64,

    /// The registers that one step's loads of large tensors fill.
    pub loaded: f64,
    /// Those that its fetches would.
    pub fetched: f64,
    /// Those of its other loads.
    pub broadcast: f64,
    /// Those that a row keeps from one pass to the next.
    pub kept: f64,
    /// Those of the runs that it keeps packed.
    pub packed: f64,
    /// Those of elements that wait for the second round of a merge.
    pub merged: f64,
    /// Those of totals that lanes exchange.
    pub exchanged: f64,
    /// Those of addresses.
    pub addresses: f64,
    /// Those that accesses at positions from data add, for the upper halves of their addresses and for what they load early.
    pub looked_up: f64,
    /// Those of accumulators.
    pub accumulators: f64,
    /// The positions of the thread's tile.
    pub positions: f64,
    /// The entries of its arrays, which are in local memory.
    pub local: f64,

    /// The words of the partial states at one point of the results, or 0 if there is no finisher.
    pub states: f64,
    /// The size of all partial states.
    pub state_bytes: f64,
}

/// How one of a schedule's dimensions is dealt out.
struct Dealt {
    axes: AxisSet,
    blocks: f64,
    trips: f64,
    /// The share of its positions that are inside the kernel's space.
    filled: f64,
}

struct Count<'a> {
    kernel: &'a Kernel,
    schedule: &'a Schedule,
    dims: SmallVec<[Dealt; 8]>,
    tiling: &'a Tiling,
    /// For each stream so far, whether it goes through the pipeline.
    is_fetched: SmallVec<[bool; 16]>,
    /// Whether the row is looped over, so that each pass loads it.
    rereads: bool,
    /// The axes whose divisions are left in the code, since the tile is not a whole period along them.
    divided: AxisSet,
    /// The share of a window's taps that are in the code.
    tap_share: f64,
    demand: Demand,
}

impl Demand {
    pub(super) fn of(kernel: &Kernel, summary: &Summary, schedule: &Schedule, tiling: &Tiling) -> Self {
        let mut count = Count::new(kernel, summary, schedule, tiling);
        (count.demand.bytes_read, count.demand.bytes_written) = (summary.bytes_read, summary.bytes_written);
        count.coordinates(summary);
        count.arithmetic(summary);
        for (stream, footprint) in summary.streams.iter().zip(&tiling.footprints) {
            match count.has_slab(stream) {
                true => count.stream_in_slab(stream, footprint),
                false => count.stream(stream, footprint),
            }
        }
        count.slabs();
        count.waits(summary);
        summary.reductions.iter().for_each(|reducing| count.reduction(reducing));
        count.rounds(summary);
        count.demand
    }
}

impl<'a> Count<'a> {
    fn new(kernel: &'a Kernel, summary: &Summary, schedule: &'a Schedule, tiling: &'a Tiling) -> Self {
        let dims = schedule.dims.iter().enumerate().map(|(number, dim)| {
            let slack = if schedule.align && Some(number) == tiling.inner { dim.run - 1 } else { 0 };
            let len = schedule.len(kernel, dim);
            let steps = (len + u64::from(slack)).div_ceil(dim.reach());
            let (blocks, trips) = (steps.min(dim.grid) as f64, steps.div_ceil(dim.grid) as f64);
            // A footprint leaves out what one step has to spare.
            let reached = blocks * trips * dim.reach().min(len) as f64;
            Dealt { axes: dim.axis_set(), blocks, trips, filled: len as f64 / reached }
        });
        let dims: SmallVec<[Dealt; 8]> = dims.collect();
        let cluster = f64::from(schedule.cluster());
        let demand = Demand {
            blocks: dims.iter().map(|dim| dim.blocks).product::<f64>() * cluster,
            threads: schedule.lanes().into(),
            cluster,
            resident: schedule.resident.into(),
            stages: schedule.stages.into(),
            ..Demand::default()
        };
        let rereads = dims.iter().any(|dim| dim.trips > 1.0 && dim.axes.meets(kernel.row));
        let is_whole = |&(axis, period): &(usize, u32)| {
            let run =
                schedule.dims.iter().find(|dim| dim.axes.last() == Some(&axis)).map_or(1, |dim| dim.run);
            (schedule.tiles[axis] * run).is_multiple_of(period)
        };
        let divided: AxisSet =
            summary.periods.iter().filter(|period| !is_whole(period)).map(|period| period.0).collect();
        let tap_share =
            if divided.is_empty() && !summary.periods.is_empty() { summary.tap_share } else { 1.0 };
        Self {
            kernel,
            schedule,
            dims,
            tiling,
            is_fetched: SmallVec::new(),
            rereads,
            divided,
            tap_share,
            demand,
        }
    }

    /// The positions of a thread's tile at which a value over these axes differs.
    fn positions(&self, axes: AxisSet) -> f64 {
        let (kernel, schedule) = (self.kernel, self.schedule);
        let dims = schedule.dims.iter().zip(&self.dims).filter(|(_, dealt)| dealt.axes.meets(axes));
        let copies = dims.map(|(dim, _)| {
            let last = dim.axes[dim.axes.len() - 1];
            let is_within_axis = !axes.contains(last) && kernel.axes[last].is_multiple_of(dim.run.into());
            f64::from(dim.unroll * if is_within_axis { 1 } else { dim.run })
        });
        let share = if axes.meets(kernel.taps) { self.tap_share } else { 1.0 };
        share * copies.chain(axes.iter().map(|axis| f64::from(schedule.tiles[axis]))).product::<f64>()
    }

    /// The loops around the code for these axes. It is hoisted out of those that it does not need.
    fn loops(&self, axes: AxisSet) -> &[Dealt] {
        let last = self.dims.iter().rposition(|dim| dim.trips > 1.0 && dim.axes.meets(axes));
        &self.dims[..last.map_or(0, |last| last + 1)]
    }

    fn trips(&self, axes: AxisSet) -> f64 {
        self.loops(axes).iter().map(|dim| dim.trips).product()
    }

    /// How many of these passes do the work for some axes, if the row does not keep its result.
    fn repeats(&self, axes: AxisSet, passes: u32, is_forgotten: bool) -> f64 {
        if is_forgotten && axes.meets(self.kernel.row) { passes.count_ones().into() } else { 1.0 }
    }

    /// Adds instructions that run in the loops of these axes.
    fn compute(&mut self, instructions: Instructions, axes: AxisSet) {
        let trips = self.trips(axes);
        self.demand.arithmetic += instructions.all * trips;
        self.demand.special += instructions.special * trips;
        self.demand.code += instructions.all;
    }

    fn index(&mut self, instructions: f64, axes: AxisSet) {
        self.demand.indexing += instructions * self.trips(axes);
        self.demand.code += instructions;
    }

    /// Adds accesses that have a branch for the end of a row, with so many instructions each.
    fn edges(&mut self, accesses: f64, instructions: f64, axes: AxisSet) {
        self.demand.edges += accesses * instructions * self.trips(axes);
        self.demand.code += accesses * CLIPPED_CODE;
    }

    /// Each copy of the body tests its bounds, and takes its place apart into the axes that accesses tell apart.
    fn coordinates(&mut self, summary: &Summary) {
        let (kernel, schedule) = (self.kernel, self.schedule);
        let passes = summary.streams.iter().fold(0, |all, stream| all | stream.passes);
        for dim in schedule.dims.iter().filter(|dim| !dim.axis_set().meets(kernel.taps)) {
            let divisions = (dim.axes.len() - 1) as f64 * INDEX_DIVISION;
            let repeats = self.repeats(dim.axis_set(), passes, self.rereads);
            self.index((1.0 + divisions) * f64::from(dim.unroll) * repeats, dim.axis_set());
        }
        let all = kernel.shared() | kernel.taps;
        if summary.streams.iter().any(|stream| stream.choice.is_some()) {
            let neighbours = schedule.tiles.iter().map(|&tile| f64::from(tile)).product::<f64>() - 1.0;
            self.index(neighbours * LOOKING_UP, all);
            self.demand.looked_up += CHECKING;
        }
        // Each tap then tests, as it runs, whether it falls on an element.
        self.index(self.divided.iter().count() as f64 * self.positions(all) / 2.0, all);
        self.demand.steps = (self.trips(all) - 1.0) * self.repeats(all, passes, self.rereads);
        self.demand.positions = self.positions(kernel.shared());
    }

    fn arithmetic(&mut self, summary: &Summary) {
        let is_packed = self.schedule.keep == Keep::Packed;
        for work in &summary.work {
            let repeats = self.repeats(work.axes, work.passes, self.rereads || is_packed);
            let grain = if self.schedule.align { work.grain.aligned } else { work.grain.plain };
            let sharing = self.tiling.inner.map_or(1, |dim| self.schedule.dims[dim].run.min(grain));
            self.compute(
                work.instructions * (self.positions(work.axes) / f64::from(sharing) * repeats),
                work.axes,
            );
        }
        if !self.rereads && !is_packed {
            let words = |kept: &Vec<(AxisSet, f64)>| {
                kept.iter().map(|&(axes, words)| words * self.positions(axes)).sum()
            };
            self.demand.kept = summary.kept.iter().map(words).fold(0.0, f64::max);
        }
    }

    fn stream(&mut self, stream: &Stream, footprint: &Footprint) {
        let &Footprint {
            ref thread,
            ref warp,
            ref block,
            wavefronts,
            vector,
            alignment,
            broken,
            straddles,
            ..
        } = footprint;
        let (count, repeats) =
            (stream.buffers.len() as f64, self.repeats(stream.axes, stream.passes, self.rereads));
        let elements = thread.stretch() * thread.stretches();
        let mut accesses = (thread.stretch() / vector).ceil() * thread.stretches();
        let mut lines = footprint.lines.min((stream.bytes / LINE_BYTES).ceil());
        let mut words = accesses * (vector * stream.width / 4.0).ceil();
        let (widest, threads) = (f64::from(Gpu::WIDEST_ACCESS), self.demand.threads);
        let is_staged = stream.buffers.iter().any(|buffer| self.schedule.staged.contains(buffer));
        if is_staged {
            // The block copies its tile in order, and each element then goes through shared memory.
            accesses = block.bytes() / threads / alignment.min(widest);
            lines = block.units(LINE_BYTES, alignment) * f64::from(WARP) / threads / accesses.max(1.0);
            self.demand.exchanges += 2.0 * elements * count;
            self.demand.shared_bytes += block.bytes() * count;
            self.demand.barriers = 1.0;
            self.index(INDEX_DIVISION * accesses, stream.axes);
        } else if straddles {
            self.index(INDEX_DIVISION * elements * repeats, stream.axes);
        } else if !(stream.writes || stream.has_data)
            && vector == 1.0
            && stream.width <= 2.0
            && thread.stretch() * stream.width >= widest
        {
            accesses = 2.0 * elements * stream.width / widest;
            words = accesses * widest / 4.0;
            self.index(SHIFTING * elements * count * repeats, stream.axes);
            self.edges(accesses * count * repeats, CLIPPING, stream.axes);
            self.demand.code += accesses * count * repeats * SHIFTED_CODE;
        }
        // The elements that a warp stores by themselves, for each of its instructions.
        let mut pieces = 0.0;
        // A run that may reach past the end of its row is clipped if it is loaded, and stored in pieces if it does.
        let inner = self.tiling.inner.map(|dim| (&self.schedule.dims[dim], self.tiling.in_warp[dim]));
        if let Some((dim, in_warp)) =
            inner.filter(|(dim, _)| dim.run > 1 && dim.axis_set().meets(stream.axes))
        {
            let (len, run) = (self.schedule.len(self.kernel, dim), f64::from(dim.run));
            if self.schedule.align || !len.is_multiple_of(dim.run.into()) {
                let at_an_end = (2.0 * in_warp * run / len as f64).min(1.0);
                pieces = f64::from(WARP) * run / len as f64 * (vector - 1.0);
                let each = if stream.writes { vector * at_an_end * PIECE } else { CLIPPING };
                self.edges(accesses * count * repeats, each, stream.axes);
                self.demand.code += if stream.writes { PIECE * elements * count } else { 0.0 };
                self.demand.edges += elements * self.trips(stream.axes) * repeats;
            }
        }
        // Positions share no load if their distance is not known.
        if self.divided.meets(stream.axes) {
            accesses = accesses.max(self.positions(stream.axes) / vector);
            self.index(stream.divisions * accesses * repeats, stream.axes);
        }
        self.index(stream.masks * accesses * repeats, stream.axes);

        let steps = self.trips(stream.axes) * repeats * count;
        let filled: f64 = self.dims.iter().map(|dim| dim.filled).product();
        let is_fetched = self.schedule.stages > 0
            && !(stream.writes || stream.has_data)
            && (vector * stream.width >= 4.0 || words >= 4.0 * accesses)
            && (1..).contains(&self.loops(stream.axes).len())
            && self.loops(stream.axes).len() == self.loops(self.kernel.shared() | self.kernel.taps).len();
        self.is_fetched.push(is_fetched);
        let ((visits, laps), overhang) = (self.visits(stream), self.overhang(stream));
        let (demand, is_kept) = (&mut self.demand, stream.passes.count_ones() > 1 && !self.rereads);
        let is_packed = is_kept && self.schedule.keep == Keep::Packed;
        let block_steps = demand.blocks * steps * filled;
        let instructions = block_steps * accesses * (threads / f64::from(WARP)).max(1.0);
        demand.accesses += accesses * steps;
        // Data gives each stretch an address of its own, or each element where it moves them one by one.
        let places = if vector > 1.0 { thread.stretches() } else { accesses };
        demand.addresses += count * if stream.has_data { places } else { 1.0 };
        demand.looked_up += count * if stream.has_data { places + words / 2.0 } else { 0.0 };
        demand.stretches_broken +=
            if stream.is_heavy { block_steps * block.stretches() * broken } else { 0.0 };
        demand.code += 2.0 * accesses * repeats * count;
        demand.lines += accesses * steps * lines * filled * stream.share;
        if stream.writes {
            // Of the lanes that hold one element, only the first stores it.
            let share = (stream.bytes * count / (instructions * warp.bytes())).min(1.0);
            let sectors = (warp.units(SECTOR_BYTES, alignment) + pieces) * SECTOR_BYTES * overhang;
            demand.requests += instructions * share * (lines + pieces) * overhang;
            demand.l2_written += instructions * share * sectors;
            demand.unwritten += instructions * share * (sectors - warp.bytes());
            demand.stretches_written += block_steps * share * block.stretches();
            return;
        }
        if stream.bytes > STAYS_IN_L1 && !stream.is_shadowed {
            let sectors = block_steps * block.units(SECTOR_BYTES, alignment);
            demand.l2_read += sectors * SECTOR_BYTES;
            if visits > 1.0 {
                demand.bytes_revisited += stream.bytes * count * (visits - 1.0);
                demand.visits = demand.visits.max(laps);
            }
            // Of neighbouring taps that a thread loads one by one, about half find their sector asked for already.
            let are_single = vector == 1.0 && stream.axes.meets(self.kernel.taps) && !is_staged;
            let sharing = if are_single { thread.stretch().min(2.0) } else { 1.0 };
            // L1 holds a block's own stretch from one instruction to the next, but not a row of a table for each of its threads.
            let has_rows = stream.has_data
                && !footprint.is_confined
                && (stream.choice.is_none() || thread.stretch() * stream.width > widest);
            let most = if has_rows { f64::INFINITY } else { sectors };
            demand.requests += most.min(instructions * lines / sharing);
        }
        if is_fetched {
            let reads = if is_packed { stream.passes.count_ones().into() } else { 1.0 };
            demand.fetched += words * count;
            demand.shared_bytes += 4.0 * words * count * threads * demand.stages;
            demand.fetched_words += words * steps * (1.0 + reads);
            demand.fetches += accesses * steps * reads;
            demand.code += 3.0 * accesses * repeats * count;
        } else if stream.is_heavy {
            demand.loaded += words * count;
        } else {
            demand.broadcast += words * count;
        }
        if stream.is_heavy && !stream.is_shadowed {
            // Memory does not notice small gaps between long stretches, such as the odd column that a pool leaves out.
            let is_long = block.stretch() * stream.width >= SECTOR_BYTES;
            demand.stretches_read +=
                block_steps * if is_long { block.bridged(SECTOR_BYTES).1 } else { block.stretches() };
            demand.bytes_reread += stream.bytes * count * (repeats - 1.0);
        }
        demand.wavefronts += accesses * steps * filled * if is_staged { lines } else { wavefronts };
        if is_packed && !is_fetched {
            demand.packed += words * count;
        }
        if repeats > 1.0 && stream.is_heavy {
            let row = self.dims.iter().filter(|dim| dim.axes.meets(self.kernel.row)).map(|dim| dim.trips);
            demand.row_bytes += block.bytes() * count * row.product::<f64>();
        }
    }

    /// Where a sector holds a whole row, a copy of the body that few of a row's lanes take touches as many as a full one.
    /// This is the factor by which that adds to them.
    fn overhang(&self, stream: &Stream) -> f64 {
        let inner = self.tiling.inner.map(|dim| &self.schedule.dims[dim]);
        let Some(dim) = inner.filter(|dim| dim.unroll > 1 && dim.axis_set().meets(stream.axes)) else {
            return 1.0;
        };
        let len = self.schedule.len(self.kernel, dim) as f64;
        let copies = len / f64::from(dim.lanes * dim.run);
        if len * stream.width <= SECTOR_BYTES { copies.ceil() / copies } else { 1.0 }
    }

    /// How many times the blocks go through each part of a stream, and the laps of the launch between which they do so.
    fn visits(&self, stream: &Stream) -> (f64, f64) {
        let Self { kernel, schedule, demand, .. } = self;
        let dealt = schedule.dims.iter().find(|dim| dim.axes[0] == 0 && dim.axis_set().meets(stream.axes));
        let (mut found, mut laps, mut is_whole) = ((1.0, 1.0), 1.0, true);
        for &axis in dealt.into_iter().flat_map(|dim| &dim.axes) {
            let steps = kernel.axes[axis].div_ceil(schedule.tiles[axis].into()) as f64;
            laps *= steps;
            if stream.axes.contains(axis) {
                is_whole = false;
            } else if is_whole || demand.bytes_read + demand.bytes_written >= LONG_LAP * laps {
                found = (found.0 * steps, laps);
            }
        }
        found
    }

    /// A step's loads are in flight together, unless one needs another's result.
    fn waits(&mut self, summary: &Summary) {
        let fetches_slabs = self.tiling.slabs.iter().any(|it| !it.writes);
        // Beside slabs, a small tensor is soon there from L1.
        let is_awaited = |stream: &Stream| {
            !(stream.writes || self.has_slab(stream) || fetches_slabs && stream.bytes <= STAYS_IN_L1)
        };
        let all = summary.streams.iter().zip(self.is_fetched.iter().copied());
        let loads: SmallVec<[_; 16]> = all.filter(|(stream, _)| is_awaited(stream)).collect();
        let rereads = self.rereads;
        // A row that is held loads each tensor in the first pass that needs it. A small one is then in L1.
        let passes = |stream: &Stream| match stream.passes {
            all if rereads => all,
            all if stream.is_heavy => all & all.wrapping_neg(),
            _ => 1,
        };
        let all = loads.iter().fold(0, |all, (stream, _)| all | passes(stream));
        for pass in (0..u32::BITS - all.leading_zeros()).map(|number| 1 << number) {
            let (mut waits, mut fetched) = (0.0_f64, 0.0_f64);
            for &(stream, is_fetched) in loads.iter().filter(|(stream, _)| passes(stream) & pass != 0) {
                let mut own = self.trips(stream.axes) * if stream.has_data { 2.0 } else { 1.0 };
                if let (true, [.., innermost]) = (is_fetched, self.loops(stream.axes)) {
                    // A pipeline waits each time that its loop starts, for all the passes in that loop.
                    let starts = own / innermost.trips;
                    (fetched, own) = if rereads || pass == 1 { (own - starts, starts) } else { (0.0, 0.0) };
                }
                waits = waits.max(own);
            }
            self.demand.waits += waits;
            self.demand.fetched_steps += fetched;
        }
    }
}
