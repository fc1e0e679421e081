//! Schedules for kernels that reduce over shared axes.
//!
//! The class of the innermost axis takes the threads that it needs for coalesced accesses. The
//! other classes then take what is left: first the rest of the row, then the reduced ones, then the free.

use std::cmp::Reverse;

use hotfuse_ir::kernel::AxisSet;
use hotfuse_ir::reduction::{Precision, Reduction};
use hotfuse_ir::schedule::{Dim, Keep, Schedule};
use hotfuse_ir::target::{Gpu, Target};

use super::{FREE_PARTIALS, Form, LONGEST_RUN, is_small, largest_tile, runs};
use crate::collectives;
use crate::schedule::outline::{Class, Outline, power_of_two};

const MAX_THREADS: u32 = 1024;
const WARP: u32 = 32;
/// The bytes that a thread has in flight before it waits.
const BYTES_IN_FLIGHT: u32 = 64;
/// The values of a row that a thread keeps: many, since each thread repeats the work for the row as a whole.
const VALUES_USUAL: u32 = 40;
const VALUES_FEW: u32 = 16;
/// The most that it keeps, in a row that is too wide for that.
const VALUES_KEPT: u32 = 64;
/// The fewest elements of a column that are worth a thread.
const FEWEST_ROWS: u32 = 4;
/// The longest column that one block sums in a step or two.
const BRIEF_COLUMN: u64 = 512;
/// The columns for which a thread keeps running sums beside its part of a row.
const COLUMNS_SUMMED: u32 = 12;
/// The Kahan compensations of those sums that leave a thread 128 registers, an occupancy of four warps a scheduler.
/// A layer norm's gradients take 118 registers with this many, and 151 with 32.
const ERRORS_CARRIED: u32 = 24;
/// The size of such a sum with its compensation.
const TOTAL_BYTES: u32 = 8;
/// The most elements that a thread computes in one step of any kernel.
const MAX_TILE: u32 = 64;

struct Rules<'a> {
    outline: &'a Outline<'a>,
    device: &'a Gpu,
    is_other_form: bool,
    /// One for each class.
    dims: Vec<Dim>,
    align: bool,
    shared_totals: bool,
    /// An unroll of the innermost class with room to spare, so that nearby widths share a schedule. Steps
    /// past an extent that is compiled in cost nothing.
    roomy_unroll: Option<u32>,
    threads: u32,
    /// The most elements that a thread computes in one step.
    most: u32,
}

pub(super) fn schedule(outline: &Outline, device: &Gpu, form: Form) -> Schedule {
    let dims = outline.classes.iter().map(|class| Dim::serial(class.axes)).collect();
    let mut rules = Rules {
        outline,
        device,
        is_other_form: form == Form::Other,
        dims,
        align: false,
        shared_totals: false,
        roomy_unroll: None,
        most: largest_tile(outline.kernel, MAX_TILE),
        threads: 128,
    };
    let inner = outline.classes.len() - 1;
    if outline.classes[inner].reduced {
        rules.along_rows(inner)
    } else {
        rules.across_columns(inner)
    }
    let mut others: Vec<_> = (0..inner).rev().collect();
    others.sort_by_key(|&class| {
        let Class { in_row, reduced, axes, .. } = outline.classes[class];
        // Where reductions go in several directions, the class with the smallest partial states gets blocks first.
        let affordable = if reduced && !in_row { outline.affordable(axes, u64::MAX) } else { 0 };
        (!in_row, !rules.is_across(class), reduced, Reverse(affordable))
    });
    for class in others {
        match outline.classes[class] {
            Class { in_row: true, .. } => rules.keep_together(class),
            _ if rules.is_across(class) => rules.down_columns(class),
            _ => rules.deal_out(class),
        }
    }
    rules.spread_rows(inner);
    rules.finish()
}

/// One block finishes a few columns, whatever the number of partial states, so that this needs no new code.
pub(super) fn finisher(outline: &Outline) -> Schedule {
    const THREADS: u32 = 256;
    let (reduced, free): (Vec<Class>, Vec<Class>) = outline.classes.iter().partition(|class| class.reduced);
    let columns = free.first().map(|class| {
        let run = if class.len >= 4096 { runs::longest(outline, class.axes, 4) } else { 1 };
        let lanes = power_of_two(class.len, if class.len >= 1 << 15 { 64 } else { 8 });
        Dim { grid: Dim::WHOLE_GRID, lanes, run, ..Dim::serial(class.axes) }
    });
    let lanes = THREADS / columns.as_ref().map_or(1, |dim| dim.lanes);
    let unroll = if columns.as_ref().is_some_and(|dim| dim.run > 1) { 2 } else { 8 };
    let states = reduced.iter().map(|class| Dim { lanes, unroll, ..Dim::serial(class.axes) });
    outline.schedule(columns.into_iter().chain(states).collect())
}

impl Rules<'_> {
    fn lanes(&self) -> u32 {
        self.dims.iter().map(|dim| dim.lanes).product()
    }

    fn tile(&self) -> u32 {
        self.dims.iter().map(|dim| dim.unroll * dim.run).product()
    }

    fn steps(&self, class: usize) -> u64 {
        let slack = if self.align && class + 1 == self.dims.len() { self.dims[class].run - 1 } else { 0 };
        (self.outline.classes[class].len + u64::from(slack)).div_ceil(self.dims[class].reach())
    }

    /// The blocks so far, if every class that is not reduced or not yet placed went over the grid.
    fn blocks_without(&self, class: usize) -> u64 {
        let others = (0..self.dims.len()).filter(|&other| other != class);
        let blocks = others.map(|other| {
            let grid =
                if self.outline.classes[other].reduced { self.dims[other].grid } else { Dim::WHOLE_GRID };
            self.steps(other).min(grid) * u64::from(self.dims[other].cluster)
        });
        blocks.fold(1, u64::saturating_mul)
    }

    /// The threads that keep memory busy: half of full occupancy.
    fn enough_threads(&self) -> u64 {
        u64::from(self.device.multiprocessors * self.device.resident_threads / 2)
    }

    /// How many more times the tile could be copied within a budget, if each point takes `each` bytes.
    fn room(&self, budget: u32, each: u64) -> u32 {
        let copies = u64::from(budget) / (each * u64::from(self.tile()));
        (copies.min((self.most / self.tile()).into()) as u32).max(1)
    }

    /// The copies of the tile that keep enough loads in flight.
    fn in_flight(&self) -> u32 {
        let most = if self.tile() == 1 { 16 } else { 8 };
        self.room(BYTES_IN_FLIGHT, self.outline.bytes_loaded()).min(most)
    }

    /// The copies of the tile that make up this many of a row's values.
    fn keepable(&self, values: u32) -> u32 {
        self.room(values, self.outline.values_kept())
    }

    /// Whether merging a state takes so many instructions and registers that it should happen seldom.
    fn has_costly_merge(&self) -> bool {
        self.outline.kernel.reductions().any(|(_, reduce)| reduce.monoid.combiner().two_pass().is_some())
    }

    /// How many running sums carry a Kahan compensation for each column of a row.
    fn compensations_of_a_column(&self) -> u32 {
        let kernel = self.outline.kernel;
        let carrying = kernel.reductions().filter(|&(id, reduce)| {
            (reduce.monoid, reduce.precision) == (Reduction::SUM.monoid, Precision::Full)
                && kernel[id].dtype.is_float()
                && kernel[id].axes.meets(kernel.row)
        });
        carrying.count() as u32
    }

    /// Whether a reduction over this class has a result for each of the innermost class's columns.
    fn is_across(&self, class: usize) -> bool {
        let classes = &self.outline.classes;
        self.outline.reduces_across(classes[class].axes, classes[classes.len() - 1].axes)
    }

    fn is_scanned(&self, class: usize) -> bool {
        self.outline.kernel.scanned().meets(self.outline.classes[class].axes)
    }

    /// Whether the kernel's time is that of one thread, so that a class should go to more threads with less to do.
    fn is_brief(&self, class: usize) -> bool {
        is_small(self.outline.kernel, self.device)
            && self.outline.volume() <= u64::from(VALUES_FEW / 2) * self.enough_threads()
            && !self.is_scanned(class)
    }

    /// The innermost class, when it is reduced.
    fn along_rows(&mut self, inner: usize) {
        let (outline, class, ideal) = (self.outline, self.outline.classes[inner], runs::ideal(self.outline));
        let has_columns = (0..inner).any(|other| self.is_across(other));
        // A run of two saves too little to be one more kernel for each width.
        let run =
            Some(runs::longest(outline, class.axes, ideal)).filter(|&run| run >= ideal.min(4)).unwrap_or(1);
        let ragged = run < ideal || !runs::starts_aligned(outline, class.axes, run);
        let contiguous = class
            .axes
            .iter()
            .all(|axis| outline.heavy.first().is_some_and(|access| access.at.stride(axis) == Some(1)));
        // Shifting a row to its address misaligns whatever is the same for all rows, such as a weight.
        let weighted =
            inner > 0 && outline.kernel.loads().any(|(_, load)| AxisSet::of(&load.at) == class.axes);
        let long = class.len >= u64::from(16 * ideal);
        self.align = ragged
            && contiguous
            && !has_columns
            && outline.kernel.scanned().is_within(class.axes)
            && class.len > 16
            && (long && !weighted) != self.is_other_form;
        // Sharing a very short row among lanes keeps stores whole, but repeats the work for each row.
        let crowded = ragged && (ideal > 4 && class.len <= 8 || self.has_costly_merge());
        if class.len <= 16 && inner == 1 && contiguous && crowded != self.is_other_form {
            return self.whole_rows(inner);
        }
        self.dims[inner].run = if self.align { ideal } else { run };
        self.widen_short_lines(inner);

        let vectors = self.steps(inner);
        // Too many rounding errors go to shared memory, if a block of the usual size holds the row and they fit. Otherwise
        // a thread takes one run of columns, and keeps its loads in flight by taking more rows in a step.
        let errors = 2 * run * self.compensations_of_a_column();
        let spare = collectives::spare_bytes(&Target::Gpu(*self.device).capabilities(), self.threads);
        let fits = vectors <= u64::from(2 * self.threads) && errors * self.threads * TOTAL_BYTES <= spare;
        self.shared_totals = errors > ERRORS_CARRIED && fits;
        let fewest = if errors > ERRORS_CARRIED && !self.shared_totals { 1 } else { 2 };
        let columns = (COLUMNS_SUMMED / run).max(fewest);
        let (usual, most) = if has_columns {
            (columns, columns)
        } else {
            (
                self.keepable(if self.is_brief(inner) { VALUES_FEW / 2 } else { VALUES_USUAL }),
                self.keepable(VALUES_KEPT),
            )
        };
        // Single elements coalesce into whole lines only across many lanes, which a short row has few of.
        let singles = if class.in_row { 10 } else { 5 };
        let usual = if run == 1 && !self.align && vectors <= 512 { usual.min(singles) } else { usual };
        let lanes = power_of_two(vectors.div_ceil(usual.into()), MAX_THREADS).max(power_of_two(vectors, 8));
        let few = outline.volume() / class.len <= (self.device.multiprocessors / 4).into();
        let merges_quickly =
            outline.kernel.scans().all(|(_, scan)| scan.monoid.combiner().scalar_op().is_some());
        if few && merges_quickly && !self.is_other_form && self.is_scanned(inner) {
            self.scan_in_copies(inner);
        } else if (few || self.is_other_form) && self.is_scanned(inner) {
            self.scan_in_long_runs(inner, if few { LONGEST_RUN / 2 } else { LONGEST_RUN });
        } else if class.in_row && few && !outline.revisits_row() {
            self.stream(inner);
        } else if inner == 0 && !class.in_row && self.is_small() {
            self.in_one_block(inner);
        } else if class.in_row || lanes <= self.threads && !(has_columns && vectors > WARP.into()) {
            self.hold(inner, lanes, most);
            if inner > 0 && self.dims[inner].cluster == 1 && self.steps(inner) == 1 {
                let bucket = [1, 2, usual.div_ceil(2), usual, most]
                    .into_iter()
                    .filter(|&bucket| bucket >= self.dims[inner].unroll);
                self.roomy_unroll = bucket.min();
            }
        } else if has_columns {
            (self.dims[inner].lanes, self.dims[inner].grid) = (WARP, Dim::WHOLE_GRID);
        } else {
            self.threads *= 2;
            (self.dims[inner].lanes, self.dims[inner].unroll) =
                ((self.threads / self.lanes()).max(1), self.in_flight());
        }
    }

    /// Where a row lies in many short lines, and the neighbouring rows' lines lie between those, a block
    /// takes enough rows to read whole sectors.
    fn widen_short_lines(&mut self, inner: usize) {
        let (outline, classes) = (self.outline, &self.outline.classes);
        let (Some(axis), Some(access)) = (outline.inner(), outline.heavy.first()) else { return };
        let line = outline.kernel.axes[axis];
        if inner > 0
            && line < classes[inner].len
            && !classes[inner - 1].reduced
            && classes[inner - 1].axes.contains(axis - 1)
        {
            self.dims[inner - 1].lanes = power_of_two(64 / (line * access.width), 8);
        }
    }

    /// A thread takes whole rows that are too short to share, as many as make whole vectors.
    fn whole_rows(&mut self, inner: usize) {
        let (len, ideal) = (self.outline.classes[inner].len as u32, runs::ideal(self.outline));
        let rows = ideal >> len.trailing_zeros().min(ideal.ilog2());
        self.dims[inner] = Dim { unroll: len, ..Dim::serial(self.outline.classes[inner].axes) };
        self.dims[0].run = if rows * len <= self.most { rows } else { 1 };
    }

    /// One of a few rows that are read once, each by as many threads as a cluster can have.
    fn stream(&mut self, class: usize) {
        self.dims[class].unroll = self.in_flight();
        self.dims[class].lanes = power_of_two(self.steps(class), MAX_THREADS / self.lanes());
        self.dims[class].cluster = power_of_two(self.steps(class), self.device.max_cluster);
    }

    /// Whether there is too little to read to be worth a second launch.
    fn is_small(&self) -> bool {
        self.outline.volume() * self.outline.bytes_loaded() <= 1 << 18
    }

    /// The only class of a small total. A wide block has its loads in flight with little code, which is quick to compile.
    fn in_one_block(&mut self, class: usize) {
        const ELEMENTS: u32 = 8;
        self.dims[class].lanes = power_of_two(self.steps(class), MAX_THREADS / 2).max(WARP);
        self.dims[class].unroll =
            power_of_two(self.steps(class), (ELEMENTS.min(self.most) / self.tile()).max(1));
    }

    /// A line that one step scans, if a block can, with loads that coalesce.
    fn scan_in_copies(&mut self, class: usize) {
        const COPIES: u32 = 4;
        self.dims[class].lanes = power_of_two(self.steps(class), MAX_THREADS / 2 / self.lanes());
        self.dims[class].unroll = power_of_two(self.steps(class), COPIES.min(self.most / self.tile()).max(1));
    }

    /// The same where merges are costly. Lanes exchange a total for each run, so long ones save the most.
    fn scan_in_long_runs(&mut self, class: usize, longest: u32) {
        let len = self.outline.classes[class].len;
        while !self.align && self.steps(class) > u64::from(self.threads) {
            let run = 2 * self.dims[class].run;
            if run > longest.min(self.most) || !len.is_multiple_of(run.into()) {
                break;
            }
            self.dims[class].run = run;
        }
        self.dims[class].lanes = power_of_two(self.steps(class), MAX_THREADS / self.lanes());
    }

    /// Fits a class into the registers of a block or cluster, with at most `most` steps unrolled. What
    /// does not fit is looped over.
    fn hold(&mut self, class: usize, lanes: u32, most: u32) {
        let (steps, others) = (self.steps(class), self.lanes());
        let needed = |lanes: u32, each: u32| steps.div_ceil(u64::from(lanes * each));
        // Small blocks overlap one row's loads with another's arithmetic, so a cluster comes before a large block.
        let block = |threads: u32| lanes.min((threads / others).max(1));
        let large = block(2 * self.threads);
        let alone = self.dims.iter().any(|dim| dim.cluster > 1) || self.is_scanned(class);
        let cluster = if alone { 1 } else { power_of_two(needed(large, most), self.device.max_cluster) };
        // Clusters of a power of two pack best onto the device, unless much of one would be idle.
        let idle = needed(large, cluster) * u64::from(large * cluster) * 6 > steps * 7;
        let cluster = if idle { needed(large, most).min(cluster.into()) as u32 } else { cluster };
        let lanes = power_of_two(needed(cluster, most), MAX_THREADS / others).max(block(self.threads));
        let (unroll, looped) = (needed(lanes, cluster), self.in_flight().min(most));
        let dim = &mut self.dims[class];
        (dim.lanes, dim.cluster) = (lanes, cluster);
        dim.unroll = if unroll <= most.into() { unroll as u32 } else { looped };
    }

    /// The innermost class, when it is not reduced.
    fn across_columns(&mut self, inner: usize) {
        let (outline, class) = (self.outline, self.outline.classes[inner]);
        // Welford accumulators take many registers, so a thread keeps them for few columns.
        let most = if self.has_costly_merge() && outline.kernel.row.is_empty() {
            (8 / outline.heavy[0].width as u32).min(4)
        } else {
            16
        };
        let mut run = runs::longest(outline, class.axes, runs::ideal(self.outline).min(most));
        let height = outline.volume()
            / outline.classes.iter().filter(|class| !class.reduced).map(|class| class.len).product::<u64>();
        let row = outline.kernel.row.volume(&outline.kernel.axes);
        // A short row stays with one thread, which takes fewer columns for it.
        let alone = (2..=32).contains(&row) && !self.is_other_form;
        while alone && run > 1 && u64::from(run) * row > 48 {
            run /= 2;
        }
        if row == 1 && self.is_brief(inner) && height <= BRIEF_COLUMN {
            let shortest = outline.volume().div_ceil(u64::from(FEWEST_ROWS) * self.enough_threads());
            run = run.min(power_of_two(shortest, LONGEST_RUN));
            self.threads = power_of_two(u64::from(WARP) * height / u64::from(VALUES_FEW), MAX_THREADS / 2)
                .max(self.threads);
        }
        self.dims[inner] = Dim { run, grid: Dim::WHOLE_GRID, ..Dim::serial(class.axes) };
        if run == 1 && class.len <= 8 && inner == 1 && row == 1 && !self.is_other_form {
            return self.whole_rows(inner);
        }
        let columns = outline.volume() / height / u64::from(run);
        let wanted = match row {
            1 => self.enough_threads().div_ceil(columns.max(1)).min(height.div_ceil(FEWEST_ROWS.into())),
            _ if alone => 1,
            _ => row.div_ceil(self.keepable(VALUES_KEPT).into()),
        };
        // Lanes go along one line of memory, or as much of one as makes four sectors.
        let line = outline.inner().map_or(1, |axis| outline.kernel.axes[axis]).div_ceil(run.into());
        let fewest = (if row > 1 { 64 } else { 128 } / (outline.heavy[0].width as u32 * run)).clamp(1, WARP);
        let mut lanes =
            (self.threads / power_of_two(wanted, self.threads)).max(if row > 1 { fewest } else { WARP });
        lanes = lanes.min(power_of_two(self.steps(inner), MAX_THREADS));
        while wanted > 1 && lanes > fewest && line.next_multiple_of(lanes.into()) * 8 > line * 9 {
            lanes /= 2;
        }
        self.dims[inner].lanes = lanes;
        // A thread takes the whole of a short line that would otherwise end in a block of a few columns.
        let steps = self.steps(inner);
        if wanted > 1
            && row == 1
            && class.len.div_ceil(run.into()) == line
            && line <= 5 * u64::from(WARP)
            && run == 1
            && steps > 1
        {
            self.dims[inner].lanes = power_of_two(line.div_ceil(5), WARP);
            self.dims[inner].unroll = self.steps(inner) as u32;
        }
    }

    /// A class of the row other than the innermost.
    fn keep_together(&mut self, class: usize) {
        let values = if self.is_brief(class) { VALUES_FEW } else { VALUES_KEPT };
        let (len, each) = (self.outline.classes[class].len, self.keepable(values));
        if self.lanes() >= self.threads && len * u64::from(self.tile()) <= self.most.into() {
            self.dims[class].unroll = len as u32;
        } else {
            self.hold(class, power_of_two(len.div_ceil(each.into()), MAX_THREADS), each);
        }
        // A scan's lanes exchange a total for each run. Across columns, a long one costs no coalescing.
        if self.is_scanned(class) {
            self.dims[class].run = std::mem::replace(&mut self.dims[class].unroll, 1);
        }
    }

    /// A class that is reduced into a result for each column. A thread walks down it with its sums in
    /// registers, and blocks share it only if there are too few without that.
    fn down_columns(&mut self, class: usize) {
        let len = self.outline.classes[class].len;
        self.dims[class].lanes = power_of_two(len, (self.threads / self.lanes()).max(1));
        let (steps, each) = (self.steps(class), self.in_flight());
        let whole = steps <= u64::from(2 * each).min((self.most / self.tile()).into());
        // Lanes that combine, or merge moments, at every step do so for more rows at once.
        let merges = self.outline.classes[self.dims.len() - 1].reduced || self.has_costly_merge();
        let combines = merges && self.outline.kernel.row.is_empty();
        self.dims[class].unroll = if whole {
            steps as u32
        } else {
            (each << u32::from(combines)).min(self.most / self.tile()).max(1)
        };
        let inner = self.dims.len() - 1;
        let looped = |other: usize| self.outline.classes[other].in_row && self.steps(other) > 1;
        self.dims[class].grid = if (0..inner).any(looped) { Dim::WHOLE_GRID } else { self.split(class) };
    }

    /// How many blocks should share a reduced class.
    fn split(&self, class: usize) -> u64 {
        let (outline, kernel) = (self.outline, self.outline.kernel);
        let threads = self.blocks_without(class).saturating_mul(self.lanes().into());
        let threads = threads.saturating_mul(self.dims[class].cluster.into());
        // A second launch costs about as much as this many steps of a block that waits on memory, or for a row.
        let small = self.is_small() && kernel.row.is_empty();
        if threads >= self.enough_threads() * 3 / 4 || self.steps(class) <= if small { 16 } else { 4 } {
            return 1;
        }
        // Blocks that also hold a row have many registers, which halves their occupancy. Past 32
        // running sums for a thread, that halves again.
        let sums = kernel.reductions().filter(|&(id, _)| kernel[id].axes.meets(kernel.row)).count() as u32;
        let waves: u32 = match sums * self.dims.last().map_or(1, |inner| inner.unroll * inner.run) {
            _ if kernel.row.is_empty() => 8,
            ..=32 => 4,
            _ => 2,
        };
        // Partial states as large as the data cost more than idle blocks: 15 µs against 8 for a layer norm's
        // gradients at bf16[1024, 1024], on an H200.
        let room = (outline.largest_bytes() / 2).max(FREE_PARTIALS);
        let most = outline.affordable(outline.classes[class].axes, room);
        (u64::from(waves) * self.enough_threads() / 8 / threads).min(most).max(2)
    }

    /// A class that goes over the grid. It takes the threads that a block still lacks.
    fn deal_out(&mut self, class: usize) {
        let lanes = (self.threads / self.lanes()).max(1) * self.dims[class].lanes;
        let inner = self.dims.len() - 1;
        let looped = self.outline.classes[inner].reduced && self.steps(inner) > 1;
        let most =
            if self.outline.kernel.row.is_empty() { u32::MAX } else { self.keepable(VALUES_USUAL / 2) };
        let unroll = if looped { 1 } else { self.in_flight().min(most) };
        let threads =
            self.blocks_without(class).saturating_mul(self.steps(class)).saturating_mul(self.lanes().into());
        let dim = &mut self.dims[class];
        (dim.grid, dim.lanes) = (Dim::WHOLE_GRID, lanes);
        if threads >= 4 * u64::from(self.device.multiprocessors * self.device.resident_threads) {
            dim.unroll = unroll;
        }
    }

    /// Spreads long reductions along the innermost class over blocks, if there are too few of them.
    fn spread_rows(&mut self, inner: usize) {
        let class = self.outline.classes[inner];
        if class.reduced && !class.in_row && self.dims[inner].grid == 1 {
            self.dims[inner].grid = self.split(inner);
        }
    }

    /// Puts the loops in order: the row's innermost, and before those, the ones that reduce into columns.
    fn finish(mut self) -> Schedule {
        let (outline, inner) = (self.outline, self.dims.len() - 1);
        let half = outline.heavy.iter().any(|access| !access.writes && access.width == 2);
        let held = !outline.kernel.row.is_empty()
            && (0..=inner).all(|class| !outline.classes[class].in_row || self.steps(class) == 1);
        let crowded = self.tile() >= VALUES_USUAL || self.lanes() >= MAX_THREADS / 2;
        let packed = half && held && crowded && self.dims[inner].run > 1;
        // A block that loops over rows has no loads in flight while it reduces one. Rows that need no barrier overlap
        // well enough between warps.
        let loops = (0..inner).any(|class| self.steps(class) > self.dims[class].grid);
        let waits = held && loops && self.dims[inner].lanes > WARP && self.dims[inner].run > 1;
        self.dims[inner].unroll = self.roomy_unroll.unwrap_or(self.dims[inner].unroll);
        let mut dims: Vec<_> = self.dims.into_iter().zip(&outline.classes).collect();
        dims.sort_by_key(|(_, class)| (class.in_row, class.reduced));
        let keep = if packed { Keep::Packed } else { Keep::Registers };
        Schedule {
            stages: if waits && self.device.can_fetch() { Schedule::FEWEST_STAGES } else { 0 },
            align: self.align,
            shared_totals: self.shared_totals,
            keep,
            ..outline.schedule(dims.into_iter().map(|(dim, _)| dim).collect())
        }
    }
}
