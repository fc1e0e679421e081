//! Takes a two-pass reduction, such as the moments, of a row that stays in the cache in two passes, one for each round.
//!
//! Each pass then only adds to a few running totals. In one pass, every step would go through both rounds and
//! a merge, and hold all its values meanwhile.

use hotfuse_ir::Scalar;
use hotfuse_ir::ScalarOp::{Add, Max};
use hotfuse_ir::kernel::ValueId;
use hotfuse_ir::loops::Reg;
use hotfuse_ir::schedule::Keep;

use super::nest::{Nest, Sink};
use super::reduce::Accumulator;
use crate::combiner::{State, Terms, kahan};

/// A round under way, at one position of the result.
#[derive(Clone)]
pub(super) struct Round {
    /// In the second round, the totals of the first.
    first: Option<State>,
    totals: Vec<Total>,
}

/// The variables of a running total.
#[derive(Clone, Copy)]
enum Total {
    /// A sum, and its rounding error.
    Sum([Reg; 2]),
    Peak(Reg),
}

impl Nest<'_> {
    /// Whether a value is a reduction that takes a pass for each round.
    pub fn has_rounds_apart(&self, id: ValueId) -> bool {
        let kernel = self.kernel;
        self.two_pass(id).is_some_and(|it| kernel.row.volume(&kernel.axes) <= it.most_elements)
            && self.reduction(id).over == kernel.row
            && self.part.schedule.keep == Keep::Arrays
            && !self.space.loops_of(kernel.row).is_empty()
    }

    /// Runs the first round of those reductions that have a pass for it, and starts their second.
    pub fn first_rounds(&mut self, ids: &[ValueId]) {
        let mut ids = ids.to_vec();
        ids.retain(|&id| self.has_rounds_apart(id));
        if ids.is_empty() {
            return;
        }
        for &id in &ids {
            self.start_round(id, vec![None; self.tile(id).len()]);
        }
        self.pass(ids.iter().map(|&id| Sink::Accumulate(id)).collect(), true);
        for id in ids {
            let count = self.count(id);
            let with_count = |(_, totals): (_, State)| Some([count].into_iter().chain(totals).collect());
            let first = self.end_round(id).into_iter().map(with_count).collect();
            self.start_round(id, first);
        }
    }

    fn start_round(&mut self, id: ValueId, first: Vec<Option<State>>) {
        let zero = self.code.constant(Scalar::int(self.kernel[id].dtype, 0));
        let zero = self.code.widened(zero, self.has_vector_lanes(self.sink_axes(Sink::Accumulate(id))));
        let ops = self.two_pass(id).expect("only a two-pass reduction has rounds apart").rounds;
        let mut variable = || self.code.declare(zero);
        let rounds = first.into_iter().map(|first| {
            let total =
                |&op| if op == Add { Total::Sum([variable(), variable()]) } else { Total::Peak(variable()) };
            let mut totals: Vec<_> = ops[usize::from(first.is_some())].iter().rev().map(total).collect();
            totals.reverse();
            Round { first, totals }
        });
        let rounds = Accumulator::Rounds(rounds.collect());
        self.frame().accumulators.insert(id, rounds);
    }

    /// Adds the tile to the running totals.
    pub fn advance_rounds(&mut self, id: ValueId, rounds: &[Round]) {
        for (position, round) in self.tile(id).into_iter().zip(rounds) {
            let (elements, combiner, code) =
                (self.elements_of(id, position), self.combiner(id), &mut *self.code);
            let terms: Terms = match &round.first {
                None => combiner.first_round(code, &elements)[1..].into(),
                Some(first) => combiner.second_round(code, &elements, first),
            };
            for (total, (_, term)) in round.totals.iter().copied().zip(terms) {
                match total {
                    Total::Sum(variables) => {
                        let [sum, error] = variables.map(|variable| code.get(variable));
                        let values = kahan::add(code, &[sum], &[error], &[term]);
                        variables.into_iter().zip(values).for_each(|(to, value)| code.set(to, value));
                    }
                    Total::Peak(variable) => {
                        let operands = [code.get(variable), term];
                        let peak = code.apply(Max, &operands);
                        code.set(variable, peak);
                    }
                }
            }
        }
    }

    /// For each position of the result: the first round's totals if this is the second, and its own.
    fn end_round(&mut self, id: ValueId) -> Vec<(Option<State>, State)> {
        let Some(Accumulator::Rounds(rounds)) = self.accumulator(id).cloned() else { return Vec::new() };
        let code = &mut *self.code;
        let mut read = |total: Total| match total {
            Total::Sum(variables) => {
                let [sum, error] = variables.map(|variable| code.get(variable));
                (Add, kahan::corrected(code, sum, error))
            }
            Total::Peak(variable) => (Max, code.get(variable)),
        };
        let terms =
            rounds.iter().map(|round| round.totals.iter().copied().map(&mut read).collect()).collect();
        let totals = self.combine(terms, self.across(id));
        rounds.into_iter().map(|round| round.first).zip(totals).collect()
    }

    /// Turns the second round's totals into results.
    pub fn finish_rounds(&mut self, id: ValueId) {
        for (position, (first, second)) in self.tile(id).into_iter().zip(self.end_round(id)) {
            let state =
                self.combiner(id).merged(self.code, &first.expect("the first round has ended"), &second);
            self.conclude(id, position, state);
        }
    }
}
