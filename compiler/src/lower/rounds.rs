//! Gives each round of a two-pass reduction, such as the moments, its own pass over a row that stays in the cache.
//!
//! Each pass then only adds to a few running totals. In one pass, every step would go through both rounds and
//! a merge, and hold all its values meanwhile.

use hotfuse_ir::Scalar;
use hotfuse_ir::ScalarOp::{Add, Max};
use hotfuse_ir::kernel::ValueId;
use hotfuse_ir::loops::Reg;
use hotfuse_ir::reduction::{State, Terms, kahan};

use super::collective::all_reduce;
use super::mapping::Sink;
use super::site::Site;
use super::values::Values;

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

/// Starts a reduction's first round.
pub(super) fn first(site: &mut Site, id: ValueId) -> Vec<Round> {
    start(site, id, vec![None; site.map.tile(id).len()])
}

/// Ends its first round, and starts the second.
pub(super) fn second(site: &mut Site, id: ValueId, rounds: Vec<Round>) -> Vec<Round> {
    let count = site.count(id);
    let with_count = |(_, totals): (_, State)| Some([count].into_iter().chain(totals).collect());
    let first = end(site, id, rounds).into_iter().map(with_count).collect();
    start(site, id, first)
}

/// Turns the second round's totals into results.
pub(super) fn finish(site: &mut Site, values: &mut Values, id: ValueId, rounds: Vec<Round>) {
    for (position, (first, second)) in site.map.tile(id).into_iter().zip(end(site, id, rounds)) {
        let state =
            site.map.combiner(id).merged(site.code, &first.expect("the first round has ended"), &second);
        values.conclude(site, id, position, state);
    }
}

fn start(site: &mut Site, id: ValueId, first: Vec<Option<State>>) -> Vec<Round> {
    let zero = site.code.constant(Scalar::int(site.map.kernel[id].dtype, 0));
    let zero = site.code.widened(zero, site.map.has_vector_lanes(site.map.sink_axes(Sink::Accumulate(id))));
    let ops = site.map.two_pass(id).expect("only a two-pass reduction has rounds apart").rounds;
    let mut variable = || site.code.declare(zero);
    let rounds = first.into_iter().map(|first| {
        let total =
            |&op| if op == Add { Total::Sum([variable(), variable()]) } else { Total::Peak(variable()) };
        let mut totals: Vec<_> = ops[usize::from(first.is_some())].iter().rev().map(total).collect();
        totals.reverse();
        Round { first, totals }
    });
    rounds.collect()
}

/// Adds the tile to the running totals.
pub(super) fn advance(site: &mut Site, values: &mut Values, id: ValueId, rounds: &[Round]) {
    for (position, round) in site.map.tile(id).into_iter().zip(rounds) {
        let (elements, combiner, code) =
            (values.elements_of(site, id, position), site.map.combiner(id), &mut *site.code);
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
fn end(site: &mut Site, id: ValueId, rounds: Vec<Round>) -> Vec<(Option<State>, State)> {
    let code = &mut *site.code;
    let mut read = |total: Total| match total {
        Total::Sum(variables) => {
            let [sum, error] = variables.map(|variable| code.get(variable));
            (Add, kahan::corrected(code, sum, error))
        }
        Total::Peak(variable) => (Max, code.get(variable)),
    };
    let terms = rounds.iter().map(|round| round.totals.iter().copied().map(&mut read).collect()).collect();
    let totals = all_reduce(site.code, terms, site.map.across(id));
    rounds.into_iter().map(|round| round.first).zip(totals).collect()
}
