//! Looks for the schedule that the cost model likes best. From each of a few starts it takes the best step until none
//! gains.

use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::loops::WARP;
use hotfuse_ir::schedule::{Dim, Schedule};
use hotfuse_ir::target::{Gpu, Target};
use rustc_hash::FxHashMap;

use super::{FREE_PARTIALS, moves, starts};
use crate::model::{Costs, Model};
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
/// A schedule displaces the first start if it is expected to take at most this share of its time.
const CLEAR_GAIN: f64 = 0.96;

/// What is searched for: a kernel's schedule on a device.
pub(super) struct Subject<'a> {
    outline: Outline<'a>,
    pub model: Model<'a>,
    device: &'a Gpu,
    pub starts: Vec<Schedule>,
    /// The most bytes of partial states.
    room: u64,
}

impl<'a> Subject<'a> {
    pub fn new(kernel: &'a Kernel, device: &'a Gpu) -> Self {
        let (outline, model) = (Outline::of(kernel), Model::new(kernel));
        let starts = starts::all(&outline, device);
        let usual = (outline.largest_bytes() / STATES_SHARE).max(FREE_PARTIALS);
        let room = usual.max(model.demand(&starts[0]).state_bytes as u64);
        Self { outline, model, device, starts, room }
    }

    /// Searches under these constants. The result is the best schedule from any start, unless the first start is nearly
    /// as good.
    pub fn search(&self, costs: Costs) -> (Schedule, Search<'_>) {
        let Self { outline, model, device, starts, room } = self;
        let mut search = Search { outline, model, device, costs, room: *room, scores: FxHashMap::default() };
        let first = (starts[0].clone(), search.score(&starts[0]) * CLEAR_GAIN);
        let found = starts.iter().map(|start| search.descend(start.clone()));
        (found.fold(first, |best, found| if found.1 < best.1 { found } else { best }).0, search)
    }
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
}

impl Search<'_> {
    /// The best schedule near a start, with its score.
    fn descend(&mut self, start: Schedule) -> (Schedule, f64) {
        let (as_given, filled) = ((start.clone(), self.score(&start)), self.filled(start));
        let mut best = if filled.1 < as_given.1 { filled } else { as_given };
        for _ in 0..MOST_STEPS {
            let mut next = (None, best.1 * GAIN);
            for moved in moves::neighbours(self.outline, &Schedule { resident: 0, ..best.0.clone() }) {
                if !moved.suits(self.outline.kernel, &Target::Gpu(*self.device)) || moved.lanes() < WARP {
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
    pub fn ranked(self) -> Vec<Schedule> {
        let mut all = Vec::from_iter(self.scores);
        all.sort_by(|(_, a), (_, b)| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0)));
        all.dedup_by_key(|(_, (_, score))| *score);
        all.into_iter().filter(|(_, (_, score))| score.is_finite()).map(|(schedule, _)| schedule).collect()
    }

    fn score(&mut self, schedule: &Schedule) -> f64 {
        if let Some(&(_, score)) = self.scores.get(schedule) {
            return score;
        }
        let demand = self.model.demand(schedule);
        let fits = demand.state_bytes <= self.room as f64;
        let score = if fits { self.costs.score(&demand, self.device) } else { f64::INFINITY };
        self.scores.insert(schedule.clone(), (self.scores.len(), score));
        score
    }

    /// The best of a schedule's ways to fill the device, with its score.
    fn filled(&mut self, schedule: Schedule) -> (Schedule, f64) {
        let scored = self.fillings(schedule).into_iter().map(|mut filled| {
            filled.prefetch = filled.prefetch.take().and_then(|_| moves::prefetch(self.outline, &filled));
            let score = self.score(&filled);
            (filled, score)
        });
        scored.min_by(|a, b| a.1.total_cmp(&b.1)).expect("there is always one")
    }

    /// Left to itself the compiler may take a few registers too many, and lose a resident block. So it can be told how
    /// many there are to be. Blocks that share a reduction by looping are then exactly as many as the device holds.
    fn fillings(&self, mut schedule: Schedule) -> Vec<Schedule> {
        let kernel = self.outline.kernel;
        let is_shared =
            |dim: &Dim| (2..Dim::WHOLE_GRID).contains(&dim.grid) && moves::is_spreadable(kernel, dim);
        let shared = schedule.dims.iter().enumerate().filter(|(_, dim)| is_shared(dim));
        let looped =
            shared.max_by_key(|(_, dim)| schedule.len(kernel, dim).div_ceil(dim.reach())).map(|it| it.0);
        schedule.resident = 0;
        looped.inspect(|&dim| schedule.dims[dim].grid = 1);
        let demand = self.model.demand(&schedule);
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
