//! Takes the moments of a row that stays in the cache in two passes, one for each of their rounds.
//!
//! Each pass then only adds to a few running totals. In one pass, every step would go through both rounds and
//! a merge, and hold all its values meanwhile.

use hotfuse_ir::Scalar;
use hotfuse_ir::ScalarOp::{Add, Max};
use hotfuse_ir::kernel::{Monoid, ValueId};
use hotfuse_ir::loops::Reg;
use hotfuse_ir::schedule::Keep;

use super::moments::MOST_TERMS;
use super::monoid::{State, Terms};
use super::nest::{Nest, Sink};
use super::reduce::Accumulator;

/// A round under way, at one position of the result.
#[derive(Clone)]
pub(super) struct Round {
    /// In the second round, the totals of the first.
    first: Option<State>,
    totals: [Total; 2],
}

/// The variables of a running total.
#[derive(Clone, Copy)]
enum Total {
    /// A sum, and its rounding error.
    Sum([Reg; 2]),
    Peak(Reg),
}

impl Nest<'_> {
    /// Whether a value is moments that take two passes.
    pub fn has_rounds_apart(&self, id: ValueId) -> bool {
        let kernel = self.kernel;
        kernel
            .reduction(id)
            .is_some_and(|it| (it.monoid, it.of.len(), it.over) == (Monoid::Moments, 1, kernel.row))
            && self.part.schedule.keep == Keep::Arrays
            && kernel.row.volume(&kernel.axes) <= MOST_TERMS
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
        let mut variable = || self.code.declare(zero);
        let rounds = first.into_iter().map(|first| {
            let other =
                if first.is_none() { Total::Peak(variable()) } else { Total::Sum([variable(), variable()]) };
            Round { first, totals: [Total::Sum([variable(), variable()]), other] }
        });
        let rounds = Accumulator::Rounds(rounds.collect());
        self.frame().accumulators.insert(id, rounds);
    }

    /// Adds the tile to the running totals.
    pub fn advance_rounds(&mut self, id: ValueId, rounds: &[Round]) {
        for (position, round) in self.tile(id).into_iter().zip(rounds) {
            let (elements, code) = (self.elements_of(id, position), &mut *self.code);
            let terms: Terms = match &round.first {
                None => code.first_moments(&elements)[1..].into(),
                Some(first) => code.second_moments(&elements, first),
            };
            for (total, (_, term)) in round.totals.into_iter().zip(terms) {
                match total {
                    Total::Sum(variables) => {
                        let [sum, error] = variables.map(|variable| code.get(variable));
                        let values = code.added(&[sum], &[error], &[term]);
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
                (Add, code.corrected(sum, error))
            }
            Total::Peak(variable) => (Max, code.get(variable)),
        };
        let terms = rounds.iter().map(|round| round.totals.map(&mut read).into_iter().collect()).collect();
        let totals = self.combine(terms, self.across(id));
        rounds.into_iter().map(|round| round.first).zip(totals).collect()
    }

    /// Turns the second round's totals into results.
    pub fn finish_rounds(&mut self, id: ValueId) {
        for (position, (first, second)) in self.tile(id).into_iter().zip(self.end_round(id)) {
            let state = self.code.merged_moments(&first.expect("the first round has ended"), &second);
            self.conclude(id, position, state);
        }
    }
}
