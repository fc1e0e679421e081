//! Lowers reductions: over a tile's positions, then over a loop's steps, then across lanes.

use std::collections::BTreeMap;

use hotfuse_ir::graph::Precision;
use hotfuse_ir::kernel::{AxisSet, Reduce, ValueId};
use hotfuse_ir::loops::{Combine, Inst, Reg, Stmt, Type};
use hotfuse_ir::schedule::Keep;
use hotfuse_ir::target::Distribution;
use hotfuse_ir::{Scalar, ScalarOp};

use super::nest::Nest;
use super::rounds::Round;
use super::space::{Position, positions};
use super::values::INTERLEAVE;
use crate::combiner::{self, Combiner, State, Terms};

/// The steps after which even a sum for a half type keeps its rounding errors.
const LONG_SUM: u64 = 2048;

/// Where a reduction's running states are, one for each position of its result's tile.
#[derive(Clone)]
pub(super) enum Accumulator {
    /// It has no loop, so each is computed at once.
    Values(Vec<State>),
    /// The same, but the tile's elements wait, to be merged with those of the other lanes in one go.
    Elements(Vec<Vec<State>>),
    Variables(Vec<Vec<Reg>>),
    /// Its result varies over loops inside its own. There is an array for each component.
    Arrays(Vec<(usize, Type)>),
    /// It has a pass for each round.
    Rounds(Vec<Round>),
}

/// What a lane holds of one position of a reduction's result.
struct Job {
    id: ValueId,
    position: Position,
    combiner: &'static dyn Combiner,
    states: Vec<State>,
    /// If the states are bare elements: how many there are in all lanes.
    count: Option<Reg>,
}

impl<'a> Nest<'a> {
    pub fn reduction(&self, id: ValueId) -> &'a Reduce {
        self.kernel.reduction(id).expect("only a reduction accumulates")
    }

    pub fn combiner(&self, id: ValueId) -> &'static dyn Combiner {
        combiner::of(self.reduction(id).monoid)
    }

    /// Says so if a value is a two-pass reduction of elements, and not one of partial states.
    pub fn two_pass(&self, id: ValueId) -> Option<combiner::TwoPass> {
        combiner::of(self.kernel.reduction(id).filter(|reduce| reduce.of.len() == 1)?.monoid).two_pass()
    }

    /// Whether a value is a reduction with a pass of its own. An unrolled window is computed on demand.
    pub fn has_pass(&self, id: ValueId) -> bool {
        let over = self.kernel.reduction(id).map(|reduce| reduce.over).unwrap_or_default();
        !over.is_within(self.kernel.taps) || !self.space.loops_of(over).is_empty()
    }

    /// The loops that a reduction's result varies over, and that run inside the first of its own.
    pub fn inner_loops(&self, id: ValueId) -> AxisSet {
        let first = self.space.loops_of(self.reduction(id).over).iter().next().unwrap_or(usize::MAX);
        self.space.loops_of(self.axes_of(id)).iter().filter(|&dim| dim > first).collect()
    }

    pub fn crosses_lanes(&self, id: ValueId) -> bool {
        self.across(id) != (0, 1)
    }

    /// The bits of a lane's number, and the blocks of a cluster, that a reduction is spread over.
    pub fn across(&self, id: ValueId) -> (u32, u32) {
        let dims = self.space.dims_of(self.reduction(id).over);
        dims.iter().fold((0, 1), |(bits, cluster), dim| {
            (bits | self.space.dims[dim].lane_bits, cluster * self.part.schedule.dims[dim].cluster)
        })
    }

    /// Whether what varies over these axes is a vector.
    pub fn has_vector_lanes(&self, axes: AxisSet) -> bool {
        self.code.target.lanes.are_simd()
            && self.space.dims_of(axes).iter().any(|dim| self.space.dims[dim].lane_bits != 0)
    }

    pub fn accumulator(&self, id: ValueId) -> Option<&Accumulator> {
        self.frames.iter().rev().find_map(|frame| frame.accumulators.get(&id))
    }

    pub fn result(&self, id: ValueId, position: Position) -> Option<&State> {
        let key = (id, self.own(id, position));
        self.frames.iter().rev().find_map(|frame| frame.results.get(&key))
    }

    pub fn tile(&self, id: ValueId) -> Vec<Position> {
        positions(&self.space.digits(self.axes_of(id)))
    }

    /// Makes room for a reduction's running states, before its loops.
    pub fn declare(&mut self, id: ValueId) {
        let reduce = self.reduction(id);
        let loops = self.space.loops_of(reduce.over);
        if loops.is_empty() || self.accumulator(id).is_some() {
            return;
        }
        let compensated = reduce.precision == Precision::Full || self.space.trip(loops).1 > LONG_SUM;
        let start = self.combiner(id).start(&combiner::state_dtypes(self.kernel, reduce), compensated);
        let vector = self.has_vector_lanes(self.axes_of(id) | reduce.over);
        let start: Vec<_> = start.into_iter().map(|value| self.code.constant(value)).collect();
        let start: Vec<_> = start.into_iter().map(|reg| self.code.widened(reg, vector)).collect();
        let tile = self.tile(id).len();
        let accumulator = if self.inner_loops(id).is_empty() {
            let mut variable = |&first: &Reg| self.code.declare(first);
            Accumulator::Variables((0..tile).map(|_| start.iter().map(&mut variable).collect()).collect())
        } else {
            let len = self.space.trip(self.inner_loops(id)).1 * tile as u64;
            let range =
                [self.code.index_constant(0), self.code.index_arg(len as i64), self.code.index_constant(1)];
            let index = self.code.open_loop();
            let arrays = start.iter().map(|&value| {
                let ty = self.code.type_of(value);
                let array = self.code.array(ty, len.next_power_of_two());
                self.code.push(Stmt::Keep { array, index, value });
                (array, ty)
            });
            let arrays = arrays.collect();
            self.code.close_loop(index, range);
            Accumulator::Arrays(arrays)
        };
        self.frame().accumulators.insert(id, accumulator);
    }

    /// Adds the tile to a reduction's running states.
    pub fn accumulate(&mut self, id: ValueId) {
        let (tile, combiner) = (self.tile(id), self.combiner(id));
        let Some(accumulator) = self.accumulator(id).cloned() else {
            let accumulator = if self.merges_at_once(id) {
                Accumulator::Elements(tile.iter().map(|&position| self.elements_of(id, position)).collect())
            } else {
                Accumulator::Values(
                    tile.chunks(INTERLEAVE).flat_map(|batch| self.reduce_tile(id, batch)).collect(),
                )
            };
            self.frame().accumulators.insert(id, accumulator);
            return;
        };
        if let Accumulator::Rounds(rounds) = &accumulator {
            return self.advance_rounds(id, rounds);
        }
        for (number, batch) in tile.chunks(INTERLEAVE).enumerate() {
            for (slot, state) in (number * INTERLEAVE..).zip(self.reduce_tile(id, batch)) {
                let running = self.running(id, &accumulator, slot, tile.len());
                for (place, value) in combiner.update(self.code, &running, &state).into_iter().enumerate() {
                    let value = self.code.widened(value, self.code.type_of(running[place]).vector);
                    let update = match &accumulator {
                        Accumulator::Arrays(arrays) => Stmt::Keep {
                            array: arrays[place].0,
                            index: self.slot(id, slot, tile.len()),
                            value,
                        },
                        Accumulator::Variables(variables) => Stmt::Set(variables[slot][place], value),
                        _ => unreachable!("a reduction with no loop accumulates once"),
                    };
                    self.code.push(update);
                }
            }
        }
    }

    /// Whether the lanes hold all the elements of a two-pass reduction in registers that can stay as they are.
    /// Merging within each lane first would then only repeat the work.
    fn merges_at_once(&self, id: ValueId) -> bool {
        let (reduce, schedule) = (self.reduction(id), &self.part.schedule);
        // Tasks get a loop for extents that are passed at launch, which must not change the order of a sum.
        let is_whole = |dim: usize| {
            self.space.dims[dim].deal.steps == 1
                && (self.code.target.distribution == Distribution::Cyclic || schedule.dims[dim].grid == 1)
        };
        self.two_pass(id).is_some()
            && self.space.dims_of(reduce.over).iter().all(is_whole)
            && schedule.keep != Keep::Packed
            && self.crosses_lanes(id)
    }

    /// The number of elements that a reduction is over, in its dtype.
    pub fn count(&mut self, id: ValueId) -> Reg {
        let count = self.code.size(self.reduction(id).over.volume(&self.kernel.axes));
        self.code.apply(ScalarOp::Cast(self.kernel[id].dtype), &[count])
    }

    fn slot(&mut self, id: ValueId, slot: usize, slots: usize) -> Reg {
        let trip = self.space.trip(self.inner_loops(id)).0;
        self.code.index(&(trip * slots as i64 + slot as i64))
    }

    fn running(&mut self, id: ValueId, accumulator: &Accumulator, slot: usize, slots: usize) -> Vec<Reg> {
        match accumulator {
            Accumulator::Values(_) | Accumulator::Elements(_) | Accumulator::Rounds(_) => {
                unreachable!("these hold no running state")
            }
            Accumulator::Variables(variables) => {
                variables[slot].iter().map(|&it| self.code.get(it)).collect()
            }
            Accumulator::Arrays(arrays) => {
                let index = self.slot(id, slot, slots);
                arrays.iter().map(|&(array, ty)| self.code.read(Inst::Kept(array, index), ty)).collect()
            }
        }
    }

    /// Computes an unrolled window's results at these positions, unless they are there.
    pub fn reduce_window(&mut self, id: ValueId, batch: &[Position]) {
        let mut missing: Vec<_> =
            batch.iter().filter(|&&at| self.result(id, at).is_none()).map(|&at| self.own(id, at)).collect();
        missing.dedup();
        if !missing.is_empty() {
            let states = self.reduce_tile(id, &missing);
            missing.into_iter().zip(states).for_each(|(position, state)| self.conclude(id, position, state));
        }
    }

    /// For each position of the result, the state of all the tile's positions that are reduced into it.
    fn reduce_tile(&mut self, id: ValueId, batch: &[Position]) -> Vec<State> {
        let (reduce, combiner) = (self.reduction(id), self.combiner(id));
        let digits = self.space.digits(reduce.over);
        // A scalar state goes digit by digit, so that neighbouring windows share the totals of their rows.
        let is_scalar = combiner.is_scalar();
        let sizes: Vec<_> =
            digits.iter().rev().filter(|_| is_scalar).map(|digit| digit.extent as usize).collect();
        let mut levels = vec![vec![Vec::new(); sizes.len() + 1]; batch.len()];
        for steps in positions(&digits).chunks((INTERLEAVE / batch.len()).max(1)) {
            let points: Vec<_> =
                steps.iter().flat_map(|step| batch.iter().map(move |position| position | step)).collect();
            for (number, state) in self.elements(reduce, &points).into_iter().enumerate() {
                let levels = &mut levels[number % batch.len()];
                levels[0].push(state);
                for (level, &size) in sizes.iter().enumerate() {
                    if levels[level].len() == size {
                        let total =
                            combiner::merge(combiner, self.code, &[std::mem::take(&mut levels[level])]);
                        levels[level + 1].extend(total);
                    }
                }
            }
        }
        let unmerged: Vec<_> = levels.into_iter().filter_map(|mut levels| levels.pop()).collect();
        // Where other warps hide latency, interleaving these made narrow norms a fifth slower.
        let together = if self.code.target.hides_latency { 1 } else { INTERLEAVE };
        let mut states: Vec<_> = unmerged
            .chunks(together)
            .flat_map(|groups| combiner::merge(combiner, self.code, groups))
            .collect();
        states.iter_mut().for_each(|state| combiner.relax(self.code, state, reduce.precision));
        states
    }

    /// The tile's elements that are reduced into one position of the result.
    pub fn elements_of(&mut self, id: ValueId, position: Position) -> Vec<State> {
        let steps = positions(&self.space.digits(self.reduction(id).over));
        self.elements(self.reduction(id), &steps.iter().map(|step| position | step).collect::<Vec<_>>())
    }

    /// The state of the one element at each point, or of none where the point is outside.
    fn elements(&mut self, reduce: &Reduce, points: &[Position]) -> Vec<State> {
        let operands: Vec<_> = reduce.of.iter().map(|&operand| self.values(operand, points)).collect();
        let combiner = combiner::of(reduce.monoid);
        let identity = combiner.identity(&combiner::state_dtypes(self.kernel, reduce));
        let state = |(number, &point): (usize, &Position)| {
            let state: State = operands.iter().map(|regs| regs[number]).collect();
            let inside = self.code.test(&self.inside(reduce.over, point));
            combiner.element(self.code, inside, &state, &identity)
        };
        points.iter().enumerate().map(state).collect()
    }

    /// Turns running states into results. Reductions that cross the same lanes do so together.
    pub fn finish(&mut self, ids: &[ValueId]) {
        let mut jobs: BTreeMap<_, Vec<Job>> = BTreeMap::new();
        for &id in ids {
            let Some(accumulator) = self.accumulator(id).cloned() else { continue };
            self.frame().finished.insert(id);
            if let Accumulator::Rounds(_) = accumulator {
                self.finish_rounds(id);
                continue;
            }
            let (tile, combiner) = (self.tile(id), self.combiner(id));
            for (slot, &position) in tile.iter().enumerate() {
                let (states, count) = match &accumulator {
                    Accumulator::Elements(elements) => (elements[slot].clone(), Some(self.count(id))),
                    Accumulator::Values(states) => (vec![states[slot].clone()], None),
                    _ => {
                        let running = self.running(id, &accumulator, slot, tile.len());
                        (vec![combiner.settle(self.code, &running)], None)
                    }
                };
                jobs.entry(self.across(id)).or_default().push(Job { id, position, combiner, states, count });
            }
        }
        for (across, jobs) in jobs {
            let results = if across == (0, 1) {
                jobs.iter().map(|job| job.states[0].clone()).collect()
            } else {
                self.merge_lanes(&jobs, across)
            };
            jobs.iter().zip(results).for_each(|(job, state)| self.conclude(job.id, job.position, state));
        }
        if self.part.schedule.keep == Keep::Packed
            && ids.iter().any(|&id| self.reduction(id).over == self.kernel.row)
        {
            self.keep_only_runs();
        }
    }

    fn merge_lanes(&mut self, jobs: &[Job], across: (u32, u32)) -> Vec<State> {
        let terms = jobs.iter().map(|job| {
            let mut terms = job.combiner.first_round(self.code, &job.states);
            terms.drain(..job.count.iter().len());
            terms
        });
        let terms = terms.collect();
        let mut first = self.combine(terms, across);
        jobs.iter().zip(&mut first).for_each(|(job, totals)| totals.insert_many(0, job.count));
        let rounds = || jobs.iter().zip(&first);
        let terms =
            rounds().map(|(job, first)| job.combiner.second_round(self.code, &job.states, first)).collect();
        let second = self.combine(terms, across);
        rounds()
            .zip(&second)
            .map(|((job, first), second)| job.combiner.merged(self.code, first, second))
            .collect()
    }

    pub fn conclude(&mut self, id: ValueId, position: Position, state: State) {
        let state = self.combiner(id).result(self.code, state);
        self.frame().results.insert((id, position), state);
    }

    /// Reduces every term across lanes, in one statement.
    pub fn combine(&mut self, terms: Vec<Terms>, (lane_bits, blocks): (u32, u32)) -> Vec<State> {
        let mut combine = Combine { results: Vec::new(), values: Vec::new(), lane_bits, cluster: blocks > 1 };
        let mut total = |(op, reg): (ScalarOp, Reg)| {
            if (lane_bits, blocks) == (0, 1) {
                return reg;
            }
            let dtype = self.code.type_of(reg).dtype;
            if let (ScalarOp::Add, Some(each)) = (op, self.code.known(reg)) {
                let lanes = Scalar::int(dtype, i64::from(blocks) << lane_bits.count_ones());
                return self.code.constant(ScalarOp::Mul.eval(&[each, lanes]));
            }
            let value = (op, self.code.widened(reg, self.code.target.lanes.are_simd()));
            let place = combine.values.iter().position(|&other| other == value).unwrap_or_else(|| {
                combine.values.push(value);
                combine.results.push(self.code.fresh(Type { dtype, vector: false }));
                combine.results.len() - 1
            });
            combine.results[place]
        };
        let totals = terms.into_iter().map(|terms| terms.into_iter().map(&mut total).collect()).collect();
        if !combine.values.is_empty() {
            self.code.fence(Stmt::Combine(combine));
        }
        totals
    }
}
