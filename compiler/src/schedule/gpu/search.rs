//! Looks for the schedule that the cost model likes best. From each of a few starts it takes the best step until none
//! gains. The model's correction then chooses among the best that it met.

use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::loops::WARP;
use hotfuse_ir::schedule::{Dim, Schedule};
use hotfuse_ir::target::{Gpu, Target};
use rustc_hash::FxHashMap;

use super::{FREE_PARTIALS, lead, leaps, lines, moves, slabs, starts};
use crate::model::{Costs, Model, Tiled};
use crate::schedule::outline::Outline;

/// The most steps from a start.
const MOST_STEPS: usize = 12;
/// A step has to leave at most this share of the time.
const GAIN: f64 = 0.998;
/// The shares of the registers that a thread is allowed which it is expected to need. Each is tried.
const CROWDINGS: [f64; 2] = [0.7, 0.95];
/// With fewer registers than this, so many blocks are resident that one more or less does not matter.
const FEW_REGISTERS: f64 = 48.0;
/// The waves of blocks that even out their work, where one wave cannot fill the device.
const WAVES: f64 = 4.0;
/// Partial states take no more than this part of the largest tensor's memory.
const STATES_SHARE: u64 = 4;
/// A schedule displaces the first start, or a search's result, if it is expected to take at most this share of its time.
const CLEAR_GAIN: f64 = 0.99;
/// The correction chooses among so many schedules, whose scores are at most so many times the least.
const SHORTLIST: usize = 96;
const CONTENDING: f64 = 1.3;
/// It does not narrow the widths that share a schedule to fewer than this, since a program that meets many compiles each anew.
const WIDTHS_SERVED: u64 = 16;

/// What is searched for: a kernel's schedule on a device.
pub(super) struct Subject<'a> {
    outline: Outline<'a>,
    pub model: Model<'a>,
    device: &'a Gpu,
    pub starts: Vec<Schedule>,
    /// Schedules that are a leap away from those. The best of each group is one more start.
    leaps: [Vec<Schedule>; 3],
    /// The most bytes of partial states.
    room: u64,
}

impl<'a> Subject<'a> {
    pub fn new(kernel: &'a Kernel, device: &'a Gpu) -> Self {
        let (outline, model) = (Outline::of(kernel), Model::new(kernel));
        let starts = starts::all(&outline, device);
        let usual = (outline.largest_bytes() / STATES_SHARE).max(FREE_PARTIALS);
        let room = usual.max(model.demand(&starts[0]).state_bytes as u64);
        let fitted = leaps::fitted(&outline, &starts[0]);
        // Elementwise work has loads enough in flight.
        let looping = starts.iter().chain(&fitted).filter(|_| outline.reduces());
        let pipelined = looping.flat_map(|it| leaps::pipelined(&outline, it)).collect();
        let mut leaps = [fitted, pipelined, slabs::leaps(&outline, device)];
        leaps.iter_mut().for_each(|group| group.retain(|it| is_legal(it, &outline, device)));
        Self { outline, model, device, starts, leaps, room }
    }

    /// A schedule that was found, with a lead if it may have one.
    pub fn with_lead(&self, schedule: Schedule) -> Schedule {
        lead::given(&self.outline, self.device, schedule)
    }

    /// What a search found and its contenders, with a lead and without, in the order of their corrected scores.
    pub fn shortlist(&self, found: &Schedule, search: &Search) -> Vec<Schedule> {
        let (ranked, usual) = (search.ranked(), self.with_lead(found.clone()));
        let contenders = ranked.iter().take_while(|(_, score)| *score <= CONTENDING * ranked[0].1);
        let served = |it: &Schedule| widths_served(self.outline.kernel, it);
        let others = contenders.map(|&(schedule, _)| schedule).filter(|&it| it != found).take(SHORTLIST);
        let others = others.filter(|it| served(it) >= served(found).min(WIDTHS_SERVED));
        let standard = self.model.corrected(&usual, self.device);
        let mut all = vec![(CLEAR_GAIN, usual.clone())];
        for schedule in [found].into_iter().chain(others) {
            let (tiled, led) = (self.model.tiled(schedule), self.with_lead(schedule.clone()));
            let plain = (led.lead > 0).then(|| schedule.clone());
            let rated = |it: Schedule| (tiled.corrected(&it, self.device).over(&standard), it);
            all.extend([led].into_iter().chain(plain).filter(|it| *it != usual).map(rated));
        }
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        all.into_iter().map(|(_, schedule)| schedule).collect()
    }

    /// Searches under these constants. The result is the best schedule from any start, unless the first start is nearly
    /// as good.
    pub fn search(&self, costs: Costs) -> (Schedule, Search<'_>) {
        let Self { outline, model, device, starts, leaps, room } = self;
        let (scores, fillings, ends) = Default::default();
        let mut search = Search { outline, model, device, costs, room: *room, scores, fillings, ends };
        let first = (starts[0].clone(), search.score(&starts[0], &model.tiled(&starts[0])) * CLEAR_GAIN);
        let leaps = leaps.each_ref().map(|group| least(group.iter().map(|leap| search.filled(leap.clone()))));
        let starts = starts.iter().cloned().chain(leaps.into_iter().flatten().map(|(leap, _)| leap));
        let found: Vec<_> = starts.map(|start| search.descend(start)).collect();
        search.ends = found.iter().map(|(end, _)| end.clone()).collect();
        (least([first].into_iter().chain(found)).expect("there is a first").0, search)
    }
}

fn is_legal(schedule: &Schedule, outline: &Outline, device: &Gpu) -> bool {
    // The model does not know that a tile which overhangs a short axis sends most warps through the code with masks.
    let fills_short_axis = |(axis, (&tile, &extent)): (usize, (&u32, &u64))| {
        extent > 2 * u64::from(tile)
            || extent.is_multiple_of(tile.into())
            || outline.kernel.outer_axis == Some(axis)
    };
    schedule.suits(outline.kernel, &Target::Gpu(*device))
        && !stays_in_vain(outline.kernel, schedule)
        && lines::is_plain(outline, schedule)
        && schedule.lanes() >= WARP
        && schedule.tiles.iter().zip(&outline.kernel.axes).enumerate().all(fills_short_axis)
        && (schedule.slabbed.is_empty() || schedule.lanes() <= slabs::MOST_THREADS)
}

/// Whether blocks stay for several steps, with no reduction or pipeline that needs it. They then load what all rows share
/// only once, which pays where a step is one row. Where it is several, those share such loads anyway, and on an H100 blocks that
/// stay take 5 to 25% longer, which the model does not foresee.
fn stays_in_vain(kernel: &Kernel, schedule: &Schedule) -> bool {
    let across_rows = || schedule.dims.iter().filter(|dim| !dim.axis_set().meets(kernel.row | kernel.taps));
    schedule.stages == 0
        && !across_rows().any(|dim| moves::is_spreadable(kernel, dim))
        && across_rows().any(|dim| (2..Dim::WHOLE_GRID).contains(&dim.grid))
        && across_rows().any(|dim| dim.reach() > 1)
}

/// How many neighbouring widths of a row a schedule is for. It has a copy of the body for each part of a row that it holds.
fn widths_served(kernel: &Kernel, schedule: &Schedule) -> u64 {
    let inner = schedule.innermost(kernel).map(|dim| &schedule.dims[dim]);
    let row = inner.filter(|dim| dim.axis_set().meets(kernel.row));
    let held = row.filter(|dim| dim.unroll > 1 && schedule.len(kernel, dim) <= dim.reach());
    held.map_or(u64::MAX, |dim| dim.reach() / u64::from(dim.unroll))
}

/// The first of the schedules that have the least score.
fn least(scored: impl Iterator<Item = (Schedule, f64)>) -> Option<(Schedule, f64)> {
    scored.min_by(|a, b| a.1.total_cmp(&b.1))
}

/// One search.
pub(super) struct Search<'a> {
    outline: &'a Outline<'a>,
    model: &'a Model<'a>,
    device: &'a Gpu,
    costs: Costs,
    room: u64,
    /// Each schedule that has been weighed, with its place in the order of weighing, and its score.
    scores: FxHashMap<Schedule, (usize, f64)>,
    /// What [`Self::filled`] has found.
    fillings: FxHashMap<Schedule, (Schedule, f64)>,
    /// The best schedule from each start.
    pub ends: Vec<Schedule>,
}

impl Search<'_> {
    /// The best schedule near a start, with its score.
    fn descend(&mut self, start: Schedule) -> (Schedule, f64) {
        let (as_given, filled) =
            ((start.clone(), self.score(&start, &self.model.tiled(&start))), self.filled(start));
        let mut best = if filled.1 < as_given.1 { filled } else { as_given };
        for _ in 0..MOST_STEPS {
            let mut next = (None, best.1 * GAIN);
            for moved in moves::neighbours(self.outline, &Schedule { resident: 0, ..best.0.clone() }) {
                if !is_legal(&moved, self.outline, self.device) {
                    continue;
                }
                let (moved, score) = self.filled(moved);
                if score < next.1 {
                    next = (Some(moved), score);
                }
            }
            let (Some(schedule), score) = next else { break };
            best = (schedule, score);
        }
        best
    }

    /// The schedules that were weighed, the best first. Those with equal scores are taken to make the same code.
    pub fn ranked(&self) -> Vec<(&Schedule, f64)> {
        let mut all = Vec::from_iter(&self.scores);
        all.sort_by(|(_, a), (_, b)| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0)));
        all.dedup_by_key(|(_, (_, score))| *score);
        all.into_iter()
            .map(|(schedule, &(_, score))| (schedule, score))
            .filter(|it| it.1.is_finite())
            .collect()
    }

    fn score(&mut self, schedule: &Schedule, tiled: &Tiled) -> f64 {
        if let Some(&(_, score)) = self.scores.get(schedule) {
            return score;
        }
        let demand = tiled.demand(schedule);
        let fits = demand.state_bytes <= self.room as f64 && tiled.slabs() == schedule.slabbed.len();
        let score = if fits { self.costs.score(&demand, self.device) } else { f64::INFINITY };
        self.scores.insert(schedule.clone(), (self.scores.len(), score));
        score
    }

    /// The best of a schedule's ways to fill the device, with its score.
    fn filled(&mut self, mut schedule: Schedule) -> (Schedule, f64) {
        let kernel = self.outline.kernel;
        let shared =
            schedule.dims.iter().enumerate().filter(|(_, dim)| (2..Dim::WHOLE_GRID).contains(&dim.grid));
        let looped = shared.max_by_key(|(_, dim)| schedule.steps(kernel, dim)).map(|it| it.0);
        schedule.resident = 0;
        looped.inspect(|&dim| schedule.dims[dim].grid = 2);
        if let Some(known) = self.fillings.get(&schedule) {
            return known.clone();
        }
        let tiled = self.model.tiled(&schedule);
        let scored = self.ways_to_fill(schedule.clone(), looped, &tiled).into_iter().map(|filled| {
            let filled = self.plainest(filled);
            let score = self.score(&filled, &tiled);
            (filled, score)
        });
        let best = least(scored).expect("there is always one");
        self.fillings.insert(schedule, best.clone());
        best
    }

    /// The same schedule with no loop that ends after one step, and no pipeline without a loop.
    fn plainest(&self, mut schedule: Schedule) -> Schedule {
        let (kernel, mut loops) = (self.outline.kernel, false);
        for number in 0..schedule.dims.len() {
            let dim = &schedule.dims[number];
            let steps = schedule.steps(kernel, dim);
            loops |= steps > dim.grid;
            if (steps.max(2)..Dim::WHOLE_GRID).contains(&dim.grid) && !moves::is_spreadable(kernel, dim) {
                schedule.dims[number].grid = Dim::WHOLE_GRID;
            }
        }
        Schedule { stages: if loops { schedule.stages } else { 0 }, ..schedule }
    }

    /// Left to itself the compiler may take a few registers too many, and lose a resident block. So it can be told how
    /// many there are to be. Blocks that share a dimension by looping are then exactly as many as the device holds.
    fn ways_to_fill(&self, mut schedule: Schedule, looped: Option<usize>, tiled: &Tiled) -> Vec<Schedule> {
        looped.inspect(|&dim| schedule.dims[dim].grid = 1);
        let demand = tiled.demand(&schedule);
        let registers = self.costs.registers(&demand);
        let residents = CROWDINGS.map(|crowding| demand.resident_with(registers / crowding, self.device));
        let most =
            looped.map_or(0, |dim| self.room / self.outline.state_bytes(schedule.dims[dim].axis_set()));
        let with = |resident: f64, grid: f64| {
            let mut filled = Schedule { resident: resident as u32, ..schedule.clone() };
            looped.inspect(|&dim| filled.dims[dim].grid = (grid as u64).min(most).max(2));
            filled
        };
        let grid = |resident: f64| resident * demand.multiprocessors(self.device) / demand.blocks;
        let is_useful = |&resident: &f64| {
            if looped.is_some() { grid(resident) >= 2.0 } else { registers >= FEW_REGISTERS }
        };
        let told = residents.into_iter().filter(is_useful).map(|resident| with(resident, grid(resident)));
        [with(0.0, grid(residents[1]) * WAVES)].into_iter().chain(told).collect()
    }
}
