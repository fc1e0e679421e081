//! Carries reductions along a loop's steps, and then has the lanes merge them.

use std::collections::BTreeMap;

use hotfuse_ir::graph::Precision;
use hotfuse_ir::kernel::ValueId;
use hotfuse_ir::loops::{Inst, Reg, Stmt};
use hotfuse_ir::reduction::State;
use hotfuse_ir::schedule::Keep;
use rustc_hash::{FxHashMap, FxHashSet};

use super::array_totals::{self, Array, ArrayTotals};
use super::collective::{Across, Job, merge_lanes};
use super::rounds::{self, Round};
use super::scoped::Scoped;
use super::shared_totals::{SharedTotals, Totals};
use super::site::Site;
use super::values::{INTERLEAVE, Values};

/// The steps after which even a sum for a half type gets Kahan compensation.
const LONG_SUM: u64 = 2048;

/// The additions that a term may pass through with no compensation. Each loses half an eps, and the bound is 4.
const SHALLOW_SUM: u64 = 7;

/// Where a reduction's running states are, one for each position of its result's tile.
#[derive(Clone)]
enum Accumulator {
    /// It has no loop, so each is computed at once.
    Values(Vec<State>),
    /// The same, but the tile's elements wait, to be merged with those of the other lanes in one go.
    Elements(Vec<Vec<State>>),
    /// It has variables, and perhaps a second level behind them.
    Variables(Vec<Vec<Reg>>, Option<Totals>),
    /// Its result varies over loops inside its own. There is an array for each component, and perhaps a second level.
    Arrays(Vec<Array>, Option<ArrayTotals>),
    /// It has a pass for each round.
    Rounds(Vec<Round>),
}

/// The reductions that are under way or done.
pub(super) struct Accumulators {
    pub scopes: Scoped<Progress>,
    totals: SharedTotals,
}

/// What has happened to reductions in one scope.
#[derive(Default)]
pub(super) struct Progress {
    started: FxHashMap<ValueId, Accumulator>,
    finished: FxHashSet<ValueId>,
}

impl Accumulators {
    pub fn new(site: &Site) -> Self {
        Self { scopes: Scoped::default(), totals: SharedTotals::new(site) }
    }

    pub fn is_started(&self, id: ValueId) -> bool {
        self.accumulator(id).is_some()
    }

    pub fn is_finished(&self, id: ValueId) -> bool {
        self.scopes.visible().any(|scope| scope.finished.contains(&id))
    }

    fn accumulator(&self, id: ValueId) -> Option<&Accumulator> {
        self.scopes.visible().find_map(|scope| scope.started.get(&id))
    }

    /// Starts the next round of a reduction that has a pass for each.
    pub fn next_round(&mut self, site: &mut Site, id: ValueId) {
        let started = &mut self.scopes.current_mut().started;
        let rounds = match started.remove(&id) {
            Some(Accumulator::Rounds(first)) => rounds::second(site, id, first),
            _ => rounds::first(site, id),
        };
        started.insert(id, Accumulator::Rounds(rounds));
    }

    /// Makes room for a reduction's running states, before its loops.
    pub fn declare(&mut self, site: &mut Site, id: ValueId) {
        let reduce = site.map.reduction(id);
        let loops = site.map.space.loops_of(reduce.over);
        if loops.is_empty() || self.accumulator(id).is_some() {
            return;
        }
        let totals = self.totals.start(site, id);
        let steps = site.map.space.trip(loops).1;
        let is_exact = reduce.precision == Precision::Full && !is_shallow(site, id) || steps > LONG_SUM;
        let has_array_totals = is_exact && array_totals::suit(&site.map, id);
        let compensated = is_exact && totals.is_none() && !has_array_totals;
        let start = site.map.combiner(id).start(&site.map.kernel.state_dtypes(reduce), compensated);
        let vector = site.map.has_vector_lanes(site.map.axes_of(id) | reduce.over);
        let start: Vec<_> = start.into_iter().map(|value| site.code.constant(value)).collect();
        let start: Vec<_> = start.into_iter().map(|reg| site.code.widened(reg, vector)).collect();
        let tile = site.map.tile(id).len();
        let accumulator = if site.map.inner_loops(id).is_empty() {
            let mut variable = |&first: &Reg| site.code.declare(first);
            Accumulator::Variables(
                (0..tile).map(|_| start.iter().map(&mut variable).collect()).collect(),
                totals,
            )
        } else {
            let len = site.map.space.trip(site.map.inner_loops(id)).1 * tile as u64;
            let arrays = array_totals::filled(site, &start, len);
            Accumulator::Arrays(arrays, has_array_totals.then(|| ArrayTotals::start(site, id, len)))
        };
        self.scopes.current_mut().started.insert(id, accumulator);
    }

    /// Adds the tile to a reduction's running states.
    pub fn accumulate(&mut self, site: &mut Site, values: &mut Values, id: ValueId) {
        let (tile, combiner) = (site.map.tile(id), site.map.combiner(id));
        let Some(accumulator) = self.accumulator(id).cloned() else {
            let accumulator = if site.map.merges_at_once(id) {
                Accumulator::Elements(
                    tile.iter().map(|&position| values.elements_of(site, id, position)).collect(),
                )
            } else {
                Accumulator::Values(
                    tile.chunks(INTERLEAVE).flat_map(|batch| values.reduce_tile(site, id, batch)).collect(),
                )
            };
            self.scopes.current_mut().started.insert(id, accumulator);
            return;
        };
        if let Accumulator::Rounds(rounds) = &accumulator {
            return rounds::advance(site, values, id, rounds);
        }
        for (number, batch) in tile.chunks(INTERLEAVE).enumerate() {
            for (slot, state) in (number * INTERLEAVE..).zip(values.reduce_tile(site, id, batch)) {
                let running = running(site, id, &accumulator, slot, tile.len());
                for (place, value) in combiner.update(site.code, &running, &state).into_iter().enumerate() {
                    let value = site.code.widened(value, site.code.type_of(running[place]).vector);
                    let update = match &accumulator {
                        Accumulator::Arrays(arrays, _) => Stmt::Keep {
                            array: arrays[place].0,
                            index: array_index(site, id, slot, tile.len()),
                            value,
                        },
                        Accumulator::Variables(variables, _) => Stmt::Set(variables[slot][place], value),
                        _ => unreachable!("a reduction with no loop accumulates once"),
                    };
                    site.code.push(update);
                }
            }
        }
        if let Accumulator::Variables(variables, Some(totals)) = &accumulator {
            totals.end_step(site, variables);
        }
    }

    /// Ends a step of a loop that a reduction was accumulated in.
    pub fn end_step(&self, site: &mut Site, id: ValueId, dim: usize) {
        if let Some(Accumulator::Arrays(arrays, Some(totals))) = self.accumulator(id)
            && site.map.space.loops_of(site.map.reduction(id).over).iter().next_back() == Some(dim)
        {
            totals.end_step(site, arrays[0]);
        }
    }

    /// Turns running states into results. Reductions that cross the same lanes do so together.
    pub fn finish(&mut self, site: &mut Site, values: &mut Values, ids: &[ValueId]) {
        let mut jobs: BTreeMap<_, (Vec<_>, Vec<_>)> = BTreeMap::new();
        for &id in ids {
            let Some(accumulator) = self.accumulator(id).cloned() else { continue };
            self.scopes.current_mut().finished.insert(id);
            if let Accumulator::Rounds(rounds) = accumulator {
                rounds::finish(site, values, id, rounds);
                continue;
            }
            let (tile, combiner) = (site.map.tile(id), site.map.combiner(id));
            for (slot, &position) in tile.iter().enumerate() {
                let (states, count) = match &accumulator {
                    Accumulator::Elements(elements) => (elements[slot].clone(), Some(site.count(id))),
                    Accumulator::Values(states) => (vec![states[slot].clone()], None),
                    Accumulator::Variables(variables, Some(totals)) => {
                        (vec![totals.settle(site, slot, &variables[slot])], None)
                    }
                    Accumulator::Arrays(_, Some(totals)) => {
                        let plain = running(site, id, &accumulator, slot, tile.len())[0];
                        let index = array_index(site, id, slot, tile.len());
                        (vec![totals.settle(site, index, plain)], None)
                    }
                    _ => {
                        let running = running(site, id, &accumulator, slot, tile.len());
                        (vec![combiner.settle(site.code, &running)], None)
                    }
                };
                let job = Job { combiner, states, count };
                jobs.entry(site.map.across(id)).or_default().extend([((id, position), job)]);
            }
        }
        for (across, (places, jobs)) in jobs {
            let results = if across == Across::ONE_LANE {
                jobs.iter().map(|job| job.states[0].clone()).collect()
            } else {
                merge_lanes(site.code, &jobs, across)
            };
            for ((id, position), state) in places.into_iter().zip(results) {
                values.conclude(site, id, position, state);
            }
        }
        if site.map.schedule.keep == Keep::Packed
            && ids.iter().any(|&id| site.map.reduction(id).over == site.map.kernel.row)
        {
            values.keep_only_runs(site);
        }
    }
}

/// Whether a reduction is a CPU's sum whose terms pass through so few additions that it needs no compensation.
fn is_shallow(site: &Site, id: ValueId) -> bool {
    let (map, over) = (&site.map, site.map.reduction(id).over);
    let dims = || map.space.dims_of(over).iter();
    let terms: u64 = map.space.digits(over).iter().map(|digit| u64::from(digit.extent)).product();
    let steps = dims().fold(1, |steps: u64, dim| steps.saturating_mul(map.space.dims[dim].deal.steps));
    site.code.target.lanes.are_simd()
        && map.combiner(id).scalar_op().is_some()
        && !map.crosses_lanes(id)
        && dims().all(|dim| map.schedule.dims[dim].grid == 1)
        && steps.saturating_add(terms.next_power_of_two().ilog2().into()) <= SHALLOW_SUM + 1
}

/// Where one of a tile's running states lies in its arrays.
fn array_index(site: &mut Site, id: ValueId, slot: usize, slots: usize) -> Reg {
    let trip = site.map.space.trip(site.map.inner_loops(id)).0;
    site.code.index(&(trip * slots as i64 + slot as i64))
}

/// Reads one of a tile's running states.
fn running(site: &mut Site, id: ValueId, accumulator: &Accumulator, slot: usize, slots: usize) -> Vec<Reg> {
    match accumulator {
        Accumulator::Values(_) | Accumulator::Elements(_) | Accumulator::Rounds(_) => {
            unreachable!("these hold no running state")
        }
        Accumulator::Variables(variables, _) => variables[slot].iter().map(|&it| site.code.get(it)).collect(),
        Accumulator::Arrays(arrays, _) => {
            let index = array_index(site, id, slot, slots);
            arrays.iter().map(|&(array, ty)| site.code.read(Inst::Kept(array, index), ty)).collect()
        }
    }
}
