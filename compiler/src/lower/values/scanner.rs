//! Scans states along a run, and across the lanes of a line.

use hotfuse_ir::ScalarOp;
use hotfuse_ir::index::{Condition, Index};
use hotfuse_ir::loops::{Inst, Reg, WARP};
use hotfuse_ir::reduction::{self, Combiner, State, Terms};

use crate::code::Code;
use crate::lower::collective::{Across, Job, all_reduce, merge_lanes};

/// What the lanes along a line make of one state from each.
pub(super) struct Lanes {
    /// That of the lanes before this one, unless there is only one.
    pub earlier: Option<State>,
    pub all: State,
}

/// The lanes along a line: this one's number among them, and their digits in a thread's number.
pub(super) struct Along {
    pub lane: Index,
    pub lane_bits: u32,
}

pub(super) struct Scanner<'a> {
    pub code: &'a mut Code,
    pub combiner: &'static dyn Combiner,
    pub identity: State,
}

impl Scanner<'_> {
    /// Whether only neighbours may be merged.
    pub fn keeps_order(&self) -> bool {
        self.combiner.keeps_order(self.code.type_of(self.identity[0]).dtype)
    }

    /// Merges the states that there are.
    pub fn join(&mut self, first: Option<&State>, second: Option<&State>) -> Option<State> {
        let states: Vec<_> = first.into_iter().chain(second).cloned().collect();
        (!states.is_empty()).then(|| reduction::merge(self.combiner, self.code, &[states]).remove(0))
    }

    pub fn inclusive(&mut self, run: &[State]) -> Vec<State> {
        let mut results = Vec::with_capacity(run.len());
        for state in run {
            let next = self.join(results.last(), Some(state));
            results.extend(next);
        }
        results
    }

    /// Each state of a run, with what precedes the run put before it.
    pub fn after(&mut self, before: Option<&State>, run: &[State]) -> Vec<State> {
        run.iter().filter_map(|own| self.join(before, Some(own))).collect()
    }

    /// A state where `index < bound`, and otherwise the identity.
    pub fn if_below(&mut self, index: &Index, bound: &Index, state: &State) -> State {
        let holds = self.code.test(&Condition::less(index.clone(), bound.clone()).into());
        let select = |(&reg, &empty)| self.code.apply(ScalarOp::Select, &[holds, reg, empty]);
        state.iter().zip(&self.identity).map(select).collect()
    }

    pub fn merge_lanes(&mut self, states: Vec<State>, across: Across) -> Vec<State> {
        let job = |state| Job { combiner: self.combiner, states: vec![state], count: None };
        merge_lanes(self.code, &states.into_iter().map(job).collect::<Vec<_>>(), across)
    }

    pub fn across_lanes(&mut self, totals: Vec<State>, dim: &Along) -> Vec<Lanes> {
        if self.combiner.is_for_scans() {
            return self.across_lanes_in_order(totals, dim);
        }
        if dim.lane_bits != 0 && self.code.target.lanes.are_simd() {
            return totals.iter().map(|total| self.across_vector(total, dim)).collect();
        }
        // A butterfly: each bit doubles the group of lanes, whose upper half learns the total of its lower one.
        let mut lanes: Vec<_> = totals.into_iter().map(|all| Lanes { earlier: None, all }).collect();
        for place in 0..dim.lane_bits.count_ones() {
            let bit = 1 << (dim.lane_bits.trailing_zeros() + place);
            let half = dim.lane.div_mod(1 << place).0.div_mod(2).1;
            let is_wide = |&reg: &Reg| self.code.type_of(reg).dtype.bytes() >= 4;
            let halves = match bit < WARP && self.identity.iter().all(is_wide) {
                true => lanes.iter().flat_map(|lanes| self.swap_in_warp(&lanes.all, bit)).collect(),
                false => {
                    let both =
                        |lanes: &Lanes| [self.if_below(&half, &1.into(), &lanes.all), lanes.all.clone()];
                    let states = lanes.iter().flat_map(both).collect();
                    self.merge_lanes(
                        states,
                        Across { lane_bits: bit, agreeing: dim.lane_bits & (bit - 1), ..Across::ONE_LANE },
                    )
                }
            };
            for (lanes, merged) in lanes.iter_mut().zip(halves.chunks(2)) {
                let lower = self.if_below(&0.into(), &half, &merged[0]);
                *lanes = Lanes {
                    earlier: self.join(Some(&lower), lanes.earlier.as_ref()),
                    all: merged[1].clone(),
                };
            }
        }
        lanes
    }

    /// The total of the lane that differs in a bit, and that of both.
    fn swap_in_warp(&mut self, own: &State, bit: u32) -> [State; 2] {
        let other: State = own.iter().map(|&reg| self.code.shuffle(reg, bit)).collect();
        [other.clone(), reduction::merge(self.combiner, self.code, &[vec![own.clone(), other]]).remove(0)]
    }

    /// The same butterfly for states that have to be merged whole, the lower half's first.
    fn across_lanes_in_order(&mut self, totals: Vec<State>, dim: &Along) -> Vec<Lanes> {
        let is_vector = dim.lane_bits != 0 && self.code.target.lanes.are_simd();
        let mut lanes: Vec<_> = totals.into_iter().map(|all| Lanes { earlier: None, all }).collect();
        for place in 0..dim.lane_bits.count_ones() {
            let (is_upper, others) = match is_vector {
                true => self.swap_in_vector(&lanes, place),
                false => self.swap_between_threads(&lanes, dim, place),
            };
            for (lanes, other) in lanes.iter_mut().zip(others) {
                let mut pick = |in_upper: &State, in_lower: &State| -> State {
                    let select = |(&a, &b)| self.code.apply(ScalarOp::Select, &[is_upper, a, b]);
                    in_upper.iter().zip(in_lower).map(select).collect()
                };
                let halves = vec![pick(&other, &lanes.all), pick(&lanes.all, &other)];
                let lower = pick(&other, &self.identity);
                *lanes = Lanes {
                    earlier: self.join(Some(&lower), lanes.earlier.as_ref()),
                    all: reduction::merge(self.combiner, self.code, &[halves]).remove(0),
                };
            }
        }
        if is_vector {
            let scalars = self.as_scalars(lanes.iter().map(|lanes| &lanes.all), dim);
            lanes.iter_mut().zip(scalars).for_each(|(lanes, all)| lanes.all = all);
        }
        lanes
    }

    /// States that are the same in all lanes of a vector.
    fn as_scalars<'s>(&mut self, states: impl Iterator<Item = &'s State>, dim: &Along) -> Vec<State> {
        let terms = states.map(|state| state.iter().map(|&reg| (ScalarOp::Max, reg)).collect());
        let across = Across { lane_bits: dim.lane_bits, agreeing: dim.lane_bits, ..Across::ONE_LANE };
        all_reduce(self.code, terms.collect(), across)
    }

    /// Whether a lane's number has the bit at `place`, and the totals of the lane that differs in it.
    fn swap_in_vector(&mut self, lanes: &[Lanes], place: u32) -> (Reg, Vec<State>) {
        let mut swap = |&reg: &Reg| {
            let reg = self.code.widened(reg, true);
            self.code.pure(Inst::Shuffle(reg, 1 << place), self.code.type_of(reg), 0)
        };
        let others = lanes.iter().map(|lanes| lanes.all.iter().map(&mut swap).collect()).collect();
        (self.code.lanes_with(1 << place), others)
    }

    /// The same for threads, which may be in different warps. They add up the bits of both totals, and each takes its
    /// own away again.
    fn swap_between_threads(&mut self, lanes: &[Lanes], dim: &Along, place: u32) -> (Reg, Vec<State>) {
        let bit = 1 << (dim.lane_bits.trailing_zeros() + place);
        let mut bits = |&reg: &Reg| (ScalarOp::Add, self.code.apply(ScalarOp::Bitcast, &[reg]));
        let own: Vec<Terms> = lanes.iter().map(|lanes| lanes.all.iter().map(&mut bits).collect()).collect();
        let across = Across { lane_bits: bit, agreeing: dim.lane_bits & (bit - 1), ..Across::ONE_LANE };
        let sums = all_reduce(self.code, own.clone(), across);
        let mut other = |(&sum, &(_, own)): (&Reg, &(ScalarOp, Reg))| {
            let bits = self.code.apply(ScalarOp::Sub, &[sum, own]);
            self.code.apply(ScalarOp::Bitcast, &[bits])
        };
        let others =
            sums.iter().zip(&own).map(|(sums, own)| sums.iter().zip(own).map(&mut other).collect()).collect();
        let half = dim.lane.div_mod(1 << place).0.div_mod(2).1;
        (self.code.test(&Condition::less(0.into(), half).into()), others)
    }

    /// The first butterfly within a vector. The total of all lanes is merged apart, since it is a scalar.
    fn across_vector(&mut self, total: &State, dim: &Along) -> Lanes {
        let mut group: State = total.iter().map(|&reg| self.code.widened(reg, true)).collect();
        let mut earlier = None;
        for place in 0..dim.lane_bits.count_ones() {
            let swap = |&reg: &Reg| self.code.pure(Inst::Shuffle(reg, 1 << place), self.code.type_of(reg), 0);
            let other: State = group.iter().map(swap).collect();
            let is_upper = self.code.lanes_with(1 << place);
            let select = |(&reg, &empty)| self.code.apply(ScalarOp::Select, &[is_upper, reg, empty]);
            let lower = other.iter().zip(&self.identity).map(select).collect();
            earlier = self.join(Some(&lower), earlier.as_ref());
            group = reduction::merge(self.combiner, self.code, &[vec![group, other]]).remove(0);
        }
        let across = Across { lane_bits: dim.lane_bits, ..Across::ONE_LANE };
        let mut all = match self.keeps_order() {
            true => self.as_scalars([&group].into_iter(), dim),
            false => self.merge_lanes(vec![total.clone()], across),
        };
        Lanes { earlier, all: all.remove(0) }
    }
}
