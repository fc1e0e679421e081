//! Schedules for kernels that reduce over shared axes.
//!
//! The class of the innermost axis takes the threads that it needs to read memory in whole lines. The
//! other classes then take what is left: first the rest of the row, then the reduced ones, then the free.

use hotfuse_ir::kernel::AxisSet;
use hotfuse_ir::schedule::{Dim, Keep, Schedule};
use hotfuse_ir::target::Gpu;

use super::{Knobs, runs, scaled};
use crate::schedule::outline::{Class, Outline, power_of_two};

const MAX_THREADS: u32 = 1024;
const WARP: u32 = 32;
/// The bytes that a thread asks for before it waits.
const BYTES_IN_FLIGHT: u64 = 64;
/// The most bytes of a row that a thread keeps in registers.
const BYTES_KEPT: u64 = 256;
/// The most elements that a thread computes in one step.
const MAX_TILE: u32 = 64;

struct Rules<'a> {
    outline: &'a Outline<'a>,
    device: &'a Gpu,
    knobs: Knobs,
    /// One for each class.
    dims: Vec<Dim>,
    align: bool,
    threads: u32,
}

pub(super) fn schedule(outline: &Outline, device: &Gpu, knobs: Knobs) -> Schedule {
    let dims = outline.classes.iter().map(|class| Dim::serial(class.axes)).collect();
    let mut rules = Rules { outline, device, knobs, dims, align: false, threads: scaled(256, knobs.threads) };
    let inner = outline.classes.len() - 1;
    if outline.classes[inner].reduced {
        rules.along_rows(inner)
    } else {
        rules.across_columns(inner)
    }
    let mut others: Vec<_> = (0..inner).rev().collect();
    others.sort_by_key(|&class| {
        (!outline.classes[class].in_row, !rules.is_across(class), outline.classes[class].reduced)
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

    /// The threads that keep memory busy.
    fn enough_threads(&self) -> u64 {
        u64::from(self.device.multiprocessors * self.device.resident_threads / 2)
    }

    /// How many more times the tile could be copied within a budget of loaded bytes.
    fn room(&self, bytes: u64) -> u32 {
        let copies = bytes / (self.outline.bytes_loaded() * u64::from(self.tile()));
        (copies.min((MAX_TILE / self.tile()).into()) as u32).max(1)
    }

    fn in_flight(&self) -> u32 {
        self.room(scaled(BYTES_IN_FLIGHT as u32, self.knobs.unroll).into()).min(scaled(8, self.knobs.unroll))
    }

    /// Whether a reduction over this class has a result for each of the innermost class's columns.
    fn is_across(&self, class: usize) -> bool {
        let classes = &self.outline.classes;
        self.outline.reduces_across(classes[class].axes, classes[classes.len() - 1].axes)
    }

    fn ideal_run(&self) -> u32 {
        scaled(runs::ideal(self.outline), self.knobs.run.min(0))
    }

    /// The innermost class, when it is reduced.
    fn along_rows(&mut self, inner: usize) {
        let (outline, class) = (self.outline, self.outline.classes[inner]);
        let has_columns = (0..inner).any(|other| self.is_across(other));
        let (ideal, single) = (self.ideal_run(), class.axes.iter().count() == 1);
        let mut run = runs::longest(outline, class.axes, ideal);
        let ragged = run < ideal || !runs::starts_aligned(outline, class.axes, run);
        let contiguous = outline
            .heavy
            .first()
            .is_some_and(|access| class.axes.iter().all(|axis| access.at.stride(axis) == Some(1)));
        if ragged
            && single
            && contiguous
            && !has_columns
            && (class.len >= u64::from(16 * ideal)) != self.knobs.other_form
        {
            (run, self.align) = (ideal, true);
        }
        // A thread takes whole rows that are too short to share, as many as make whole vectors.
        let short = class.len <= 16 && inner == 1 && !has_columns && contiguous && !self.align;
        if short && (ragged && class.len <= 8) != (self.knobs.other_form && !ragged || self.knobs.run > 0) {
            self.dims[inner].unroll = class.len as u32;
            let rows = ideal >> class.len.trailing_zeros().min(ideal.ilog2());
            self.dims[0].run = if rows * class.len as u32 <= MAX_TILE { rows } else { 1 };
            return;
        }
        self.dims[inner].run = run;
        let vectors = self.steps(inner);
        // Each column's running sums take registers too, so such rows are spread more thinly.
        let each = if has_columns {
            scaled((8 / run).max(1), self.knobs.unroll.min(0) + i32::from(self.knobs.other_form))
        } else {
            self.in_flight()
        };
        let lanes = power_of_two(vectors.div_ceil(each.into()), MAX_THREADS).max(power_of_two(vectors, 8));
        if !class.in_row && (lanes > self.threads || has_columns && lanes > WARP) {
            let dim = &mut self.dims[inner];
            (dim.lanes, dim.unroll) = (if has_columns { WARP } else { self.threads }, each);
            dim.grid = if has_columns { Dim::WHOLE_GRID } else { 1 };
            return;
        }
        self.hold(inner, lanes, each, if has_columns { 2 * each } else { self.room(BYTES_KEPT) });
    }

    /// Fits a class into the registers of a block or cluster, with about `each` and at most `most` steps
    /// unrolled. What does not fit is looped over.
    fn hold(&mut self, class: usize, lanes: u32, each: u32, most: u32) {
        let (steps, others) = (self.steps(class), self.lanes());
        let clusters = if self.dims.iter().any(|dim| dim.cluster > 1) { 1 } else { self.device.max_cluster };
        // Small blocks overlap one row's loads with another's arithmetic, so a cluster comes before a large block.
        let preferred = lanes.min((2 * self.threads / others).clamp(1, MAX_THREADS / others));
        let needed = |lanes: u32, each: u32| steps.div_ceil(u64::from(lanes * each));
        let cluster = power_of_two(needed(preferred, each), clusters);
        let lanes = power_of_two(needed(cluster, most.max(each)), MAX_THREADS / others).max(preferred);
        let unroll = needed(lanes, cluster);
        let dim = &mut self.dims[class];
        (dim.lanes, dim.cluster) = (lanes, cluster);
        dim.unroll = if unroll <= most.max(each).into() { unroll as u32 } else { each };
    }

    /// The innermost class, when it is not reduced.
    fn across_columns(&mut self, inner: usize) {
        let (outline, class) = (self.outline, self.outline.classes[inner]);
        let mut run = runs::longest(outline, class.axes, self.ideal_run());
        let height = outline.volume()
            / outline.classes.iter().filter(|class| !class.reduced).map(|class| class.len).product::<u64>();
        let row = outline.kernel.row.volume(&outline.kernel.axes);
        // A short row stays with one thread, which takes fewer columns for it.
        let alone = (2..=32).contains(&row) && !self.knobs.other_form;
        while alone && run > 1 && u64::from(run) * row > 48 {
            run /= 2;
        }
        self.dims[inner] = Dim { run, grid: Dim::WHOLE_GRID, ..Dim::serial(class.axes) };
        let columns = outline.volume() / height / u64::from(run);
        let wanted = match row {
            1 => self.enough_threads().div_ceil(columns.max(1)).min(height.div_ceil(4)),
            _ if alone => 1,
            _ => row.div_ceil(self.in_flight().into()),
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
    }

    /// A class of the row other than the innermost.
    fn keep_together(&mut self, class: usize) {
        let (len, each) = (self.outline.classes[class].len, self.in_flight());
        if self.lanes() >= self.threads && len * u64::from(self.tile()) <= MAX_TILE.into() {
            self.dims[class].unroll = len as u32;
        } else {
            self.hold(
                class,
                power_of_two(len.div_ceil(each.into()), MAX_THREADS),
                each,
                self.room(BYTES_KEPT),
            );
        }
    }

    /// A class that is reduced into a result for each column. A thread walks down it with its sums in
    /// registers, and blocks share it only if there are too few without that.
    fn down_columns(&mut self, class: usize) {
        let len = self.outline.classes[class].len;
        self.dims[class].lanes = power_of_two(len, (self.threads / self.lanes()).max(1));
        let (steps, each) = (self.steps(class), self.in_flight());
        let whole = steps <= u64::from(2 * each).min((MAX_TILE / self.tile()).into());
        self.dims[class].unroll = if whole { steps as u32 } else { each };
        let inner = self.dims.len() - 1;
        let looped = |other: usize| self.outline.classes[other].in_row && self.steps(other) > 1;
        let others = (0..inner).filter(|&other| {
            other != class && self.outline.classes[other].reduced && !self.outline.classes[other].in_row
        });
        let unplaced: u64 = others.map(|other| self.steps(other).div_ceil(self.dims[other].grid)).product();
        self.dims[class].grid =
            if (0..inner).any(looped) { Dim::WHOLE_GRID } else { self.split(class, unplaced) };
    }

    /// How many blocks should share a reduced class, given `more` blocks that are still to come for each.
    fn split(&self, class: usize, more: u64) -> u64 {
        let threads = self.blocks_without(class).saturating_mul(more).saturating_mul(self.lanes().into());
        let threads = threads.saturating_mul(self.dims[class].cluster.into());
        if threads >= self.enough_threads() * 3 / 4 || self.steps(class) <= 4 {
            return 1;
        }
        (u64::from(scaled(4, self.knobs.spread)) * self.enough_threads() / 4 / threads).max(2)
    }

    /// A class that goes over the grid. It takes the threads that a block still lacks.
    fn deal_out(&mut self, class: usize) {
        let lanes = (self.threads / self.lanes()).max(1);
        let inner = self.dims.len() - 1;
        let unroll =
            if self.outline.classes[inner].reduced && self.steps(inner) > 1 { 1 } else { self.in_flight() };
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
            self.dims[inner].grid = self.split(inner, 1);
        }
    }

    /// Puts the loops in order: the row's innermost, and before those, the ones that reduce into columns.
    fn finish(self) -> Schedule {
        let (outline, kernel) = (self.outline, self.outline.kernel);
        let mut dims: Vec<_> = self.dims.iter().cloned().zip(&outline.classes).collect();
        dims.sort_by_key(|(_, class)| (class.in_row, class.reduced));
        let mut schedule = outline.schedule(dims.into_iter().map(|(dim, _)| dim).collect());
        schedule.align = self.align;
        let half = outline.heavy.iter().any(|access| !access.writes && access.width == 2);
        let held = (0..self.dims.len()).all(|class| !outline.classes[class].in_row || self.steps(class) == 1);
        if half && held && kernel.row != AxisSet::default() && (self.tile() > 32) != self.knobs.other_keep {
            schedule.keep = Keep::Packed;
        }
        schedule
    }
}
