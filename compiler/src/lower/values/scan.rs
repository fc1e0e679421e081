//! Scans a tile, with the combiner of the reduction whose running results it gives.
//!
//! A step of the row is written in the digits `[unroll, lanes, run]`. Each lane scans its runs by itself. It then puts
//! before each of them all that precedes it: the earlier steps, the earlier copies of the body, and the earlier lanes.
//! The earlier steps are those of a loop, or of other blocks.

use hotfuse_ir::ScalarOp;
use hotfuse_ir::index::{Condition, Index, Mask};
use hotfuse_ir::kernel::{Reduce, ValueId};
use hotfuse_ir::loops::{Inst, Reg, WARP};
use hotfuse_ir::reduction::{self, Combiner, State, Terms};

use super::Values;
use crate::code::Code;
use crate::lower::collective::{Across, Job, all_reduce, merge_lanes};
use crate::lower::letters::{self, Letter};
use crate::lower::mailbox::Mailbox;
use crate::lower::site::Site;
use crate::lower::space::{Dimension, Position, positions};

/// The variables of each line that a loop scans, by the scan and the line's first position.
pub(in crate::lower) struct Carries(Vec<((ValueId, Position), Vec<Reg>)>);

/// The accumulator of one line's earlier steps.
pub(super) struct Carry {
    variables: Vec<Reg>,
    /// What they held when this step began. A step may scan its tile more than once, as within a loop over taps.
    before: Vec<Reg>,
}

impl Values {
    /// Before a loop along the row: makes an accumulator for each line of the scans among these values.
    pub fn declare_carries(&self, site: &mut Site, reached: &[ValueId]) -> Carries {
        let (kernel, mut carries) = (site.map.kernel, Vec::new());
        for (id, scan) in kernel.scans().filter(|(id, _)| reached.contains(id) && !self.keeping.is_kept(*id))
        {
            let vector = site.map.has_vector_lanes(site.map.axes_of(id) - scan.over);
            let start = scan.monoid.combiner().start(&kernel.state_dtypes(scan), true);
            for line in lines(site, id, scan) {
                let variables = start.iter().map(|&value| {
                    let first = site.code.constant(value);
                    let first = site.code.widened(first, vector);
                    site.code.declare(first)
                });
                carries.push(((id, line), variables.collect()));
            }
        }
        Carries(carries)
    }

    /// At the start of that loop's body: reads the accumulators.
    pub fn begin_step(&mut self, site: &mut Site, carries: Carries) {
        for (key, variables) in carries.0 {
            let before = variables.iter().map(|&variable| site.code.get(variable)).collect();
            self.scopes.current_mut().carries.insert(key, Carry { variables, before });
        }
    }

    /// Computes a scan's results at all positions of the tile, unless they are there.
    pub(super) fn scan_tile(&mut self, site: &mut Site, id: ValueId, scan: &Reduce) {
        if self.result(site, id, 0).is_some() {
            return;
        }
        let number = site.map.space.dims_of(scan.over).iter().next().expect("a scan has an axis");
        let (lines, along) = (lines(site, id, scan), positions(&site.map.space.digits(scan.over)));
        let copies = site.map.schedule.dims[number].unroll as usize;
        let points: Vec<_> = lines.iter().flat_map(|line| along.iter().map(move |at| line | at)).collect();
        let elements = self.elements(site, scan, &points);

        let combiner = scan.monoid.combiner();
        let identity = combiner.identity(&site.map.kernel.state_dtypes(scan));
        let identity = identity.into_iter().map(|value| site.code.constant(value)).collect();
        let mut scanner = Scanner { code: site.code, combiner, identity };
        let runs: Vec<_> = elements.chunks(along.len() / copies).map(|run| scanner.inclusive(run)).collect();
        let totals = runs.iter().map(|run| run[run.len() - 1].clone()).collect();
        let lanes = scanner.across_lanes(totals, &site.map.space.dims[number]);

        // For each run, what precedes it in this step, and for each line, the step's total.
        let (mut in_step, mut totals) = (Vec::new(), Vec::new());
        for lanes in lanes.chunks(copies) {
            let mut so_far = None;
            for Lanes { earlier, all } in lanes {
                in_step.push(scanner.join(so_far.as_ref(), earlier.as_ref()));
                so_far = scanner.join(so_far.as_ref(), Some(all));
            }
            totals.extend(so_far);
        }
        let identity = scanner.identity;
        let steps = match site.map.mailbox {
            Some(mailbox) => look_back(site, mailbox, (id, scan), &identity, totals),
            None => lines
                .iter()
                .zip(&totals)
                .map(|(&line, total)| self.carry(site.code, (id, line), combiner, total))
                .collect(),
        };

        let mut scanner = Scanner { code: site.code, combiner, identity };
        let mut results = Vec::with_capacity(points.len());
        for (number, (run, in_step)) in runs.iter().zip(&in_step).enumerate() {
            // The small parts are merged first, which rounds least.
            let before = scanner.join(steps[number / copies].as_ref(), in_step.as_ref());
            results.extend(run.iter().filter_map(|own| scanner.join(before.as_ref(), Some(own))));
        }
        for (point, state) in points.into_iter().zip(results) {
            let state = combiner.result(site.code, state);
            self.scopes.current_mut().results.insert((id, point), state);
        }
    }

    /// The state of a line's earlier steps, if a loop scans it. The next step's then takes in this one's total.
    fn carry(
        &self,
        code: &mut Code,
        line: (ValueId, Position),
        combiner: &dyn Combiner,
        total: &State,
    ) -> Option<State> {
        let Carry { variables, before } = self.scopes.visible().find_map(|scope| scope.carries.get(&line))?;
        let (steps, after) = (combiner.settle(code, before), combiner.update(code, before, total));
        variables.iter().zip(after).for_each(|(&variable, value)| code.set(variable, value));
        Some(steps)
    }
}

/// For each line, the state of the earlier blocks, given the total of this one. It goes up the mailbox's tree.
fn look_back(
    site: &mut Site,
    mailbox: Mailbox,
    (id, scan): (ValueId, &Reduce),
    identity: &State,
    own: Vec<State>,
) -> Vec<Option<State>> {
    let number = site.map.space.dims_of(scan.over).iter().next().expect("a scan has an axis");
    let Dimension { block, lane, .. } = &site.map.space.dims[number];
    let (block, lane, lines, tree) = (block.clone(), lane.clone(), lines(site, id, scan), mailbox.tree);
    let (combiner, mut totals, mut earlier) = (scan.monoid.combiner(), own, vec![None; lines.len()]);
    for level in 0..tree.levels {
        let span = tree.span(level) as i64;
        let (total, within) = block.div_mod(span);
        let (group, elders) = total.div_mod(tree.radix as i64);
        let (reader, turn) = elders.div_mod(tree.polls as i64);
        let is_last = Mask::from_iter([
            Condition::less(lane.clone(), 1.into()),
            Condition::non_negative(within + (1 - span)),
        ]);
        let own = tree.place(level, group.clone(), turn, reader);
        let letter = |&line| Letter { line, place: own.clone(), when: is_last.clone() };
        letters::post(site, mailbox, id, &Vec::from_iter(lines.iter().map(letter)), &totals);

        let letter = |line, turn: i64| Letter {
            line,
            place: tree.place(level, group.clone(), turn.into(), lane.clone()),
            when: Condition::less(lane.clone() * tree.polls as i64 + turn, elders.clone()).into(),
        };
        let wanted =
            lines.iter().flat_map(|&line| (0..tree.polls as i64).map(move |turn| letter(line, turn)));
        let polled = letters::poll(site, mailbox, id, &Vec::from_iter(wanted), identity);
        let polled = Vec::from_iter(polled.chunks(tree.polls as usize).map(Vec::from));
        let polled = reduction::merge(combiner, site.code, &polled);
        let mut scanner = Scanner { code: site.code, combiner, identity: identity.clone() };
        let groups = scanner.total_of_lanes(polled, &site.map.space.dims[number]);
        for (group, (total, earlier)) in groups.iter().zip(totals.iter_mut().zip(&mut earlier)) {
            *earlier = scanner.join(Some(group), earlier.as_ref());
            *total =
                reduction::merge(combiner, scanner.code, &[vec![group.clone(), total.clone()]]).remove(0);
        }
    }
    earlier
}

/// The first position of each of the tile's lines.
pub(super) fn lines(site: &Site, id: ValueId, scan: &Reduce) -> Vec<Position> {
    positions(&site.map.space.digits(site.map.axes_of(id) - scan.over))
}

/// What the lanes along a line make of one state from each.
struct Lanes {
    /// That of the lanes before this one, unless there is only one.
    earlier: Option<State>,
    all: State,
}

struct Scanner<'a> {
    code: &'a mut Code,
    combiner: &'static dyn Combiner,
    identity: State,
}

impl Scanner<'_> {
    /// Merges the states that there are.
    fn join(&mut self, first: Option<&State>, second: Option<&State>) -> Option<State> {
        let states: Vec<_> = first.into_iter().chain(second).cloned().collect();
        (!states.is_empty()).then(|| reduction::merge(self.combiner, self.code, &[states]).remove(0))
    }

    fn inclusive(&mut self, run: &[State]) -> Vec<State> {
        let mut results = Vec::with_capacity(run.len());
        for state in run {
            let next = self.join(results.last(), Some(state));
            results.extend(next);
        }
        results
    }

    /// A state where `index < bound`, and otherwise the identity.
    fn if_below(&mut self, index: &Index, bound: &Index, state: &State) -> State {
        let holds = self.code.test(&Condition::less(index.clone(), bound.clone()).into());
        let select = |(&reg, &empty)| self.code.apply(ScalarOp::Select, &[holds, reg, empty]);
        state.iter().zip(&self.identity).map(select).collect()
    }

    fn merge_lanes(&mut self, states: Vec<State>, across: Across) -> Vec<State> {
        let job = |state| Job { combiner: self.combiner, states: vec![state], count: None };
        merge_lanes(self.code, &states.into_iter().map(job).collect::<Vec<_>>(), across)
    }

    /// Merges one state from each lane along a line, for each of several lines.
    fn total_of_lanes(&mut self, states: Vec<State>, dim: &Dimension) -> Vec<State> {
        match self.combiner.is_for_scans() {
            true => self.across_lanes_in_order(states, dim).into_iter().map(|lanes| lanes.all).collect(),
            false => self.merge_lanes(states, Across { lane_bits: dim.lane_bits, ..Across::ONE_LANE }),
        }
    }

    fn across_lanes(&mut self, totals: Vec<State>, dim: &Dimension) -> Vec<Lanes> {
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
    fn across_lanes_in_order(&mut self, totals: Vec<State>, dim: &Dimension) -> Vec<Lanes> {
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
            // All lanes are equal now, so the greatest is that value as a scalar.
            let terms = lanes.iter().map(|lanes| lanes.all.iter().map(|&reg| (ScalarOp::Max, reg)).collect());
            let across = Across { lane_bits: dim.lane_bits, ..Across::ONE_LANE };
            let scalars = all_reduce(self.code, terms.collect(), across);
            lanes.iter_mut().zip(scalars).for_each(|(lanes, all)| lanes.all = all);
        }
        lanes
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
    fn swap_between_threads(&mut self, lanes: &[Lanes], dim: &Dimension, place: u32) -> (Reg, Vec<State>) {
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
    fn across_vector(&mut self, total: &State, dim: &Dimension) -> Lanes {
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
        Lanes { earlier, all: self.merge_lanes(vec![total.clone()], across).remove(0) }
    }
}
