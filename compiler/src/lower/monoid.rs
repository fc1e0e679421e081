//! How the states of reductions merge.
//!
//! Many states merge in up to two rounds of plain reductions, whether they are the positions of a tile
//! or the lanes of a block: first the extreme value or the mean, and then what depends on that. The rounds
//! of moments are in [`super::moments`].

use hotfuse_ir::Scalar;
use hotfuse_ir::ScalarOp::{self, *};
use hotfuse_ir::kernel::Monoid;
use hotfuse_ir::loops::Reg;
use smallvec::{SmallVec, smallvec};

use super::code::Code;

/// The components of a state.
pub(super) type State = SmallVec<[Reg; 5]>;

/// What a lane's states give to a round, each term with the operation that reduces it.
pub(super) type Terms = SmallVec<[(ScalarOp, Reg); 3]>;

impl Code {
    /// Reduces registers as a balanced tree. Adding a zero is skipped, since a sum's sign is settled at
    /// its end, but the zero keeps its place: a mask that is tested instead must give the same order.
    pub fn tree(&mut self, op: ScalarOp, regs: &[Reg]) -> Reg {
        let mut level = regs.to_vec();
        while level.len() > 1 {
            let join = |pair: &[Reg]| match *pair {
                [zero, b] if op == Add && self.is_zero(zero) => b,
                [a, zero] if op == Add && self.is_zero(zero) => a,
                [a] => a,
                _ => self.apply(op, pair),
            };
            level = level.chunks(2).map(join).collect();
        }
        level[0]
    }

    pub fn is_zero(&self, reg: Reg) -> bool {
        self.known(reg).is_some_and(|value| value.to_f64() == 0.0)
    }

    pub fn first_round(&mut self, monoid: Monoid, states: &[State]) -> Terms {
        match monoid {
            Monoid::Plain(op) | Monoid::Arg(op) => {
                smallvec![(op, self.tree(op, &states.iter().map(|state| state[0]).collect::<Vec<_>>()))]
            }
            Monoid::Moments => self.first_moments(states),
        }
    }

    pub fn second_round(&mut self, monoid: Monoid, states: &[State], first: &[Reg]) -> Terms {
        match monoid {
            Monoid::Plain(_) => Terms::new(),
            Monoid::Arg(_) => {
                let positions: Vec<_> =
                    states.iter().map(|state| self.position_if(state, first[0])).collect();
                smallvec![(Min, self.tree(Min, &positions))]
            }
            Monoid::Moments => self.second_moments(states, first),
        }
    }

    /// A state's position if its value is the extreme one, and otherwise one past all others.
    fn position_if(&mut self, state: &State, extreme: Reg) -> Reg {
        let mut best = self.apply(Eq, &[state[0], extreme]);
        if self.type_of(state[0]).dtype.is_float() {
            let nan = self.apply(Ne, &[state[0], state[0]]);
            best = self.apply(Or, &[best, nan]);
        }
        let none = self.constant(Scalar::highest(self.type_of(state[1]).dtype));
        self.apply(Select, &[best, state[1], none])
    }

    /// The merged state, from the totals of both rounds.
    pub fn merged(&mut self, monoid: Monoid, first: &[Reg], second: &[Reg]) -> State {
        match monoid {
            Monoid::Moments => self.merged_moments(first, second),
            _ => first.iter().chain(second).copied().collect(),
        }
    }

    /// Merges each group of states that one lane holds. The groups go through a round together, so that a
    /// CPU has other work while one waits for its totals.
    pub fn merge(&mut self, monoid: Monoid, groups: &[Vec<State>]) -> Vec<State> {
        // An element of moments is not yet a whole state.
        if monoid != Monoid::Moments && groups.iter().all(|states| states.len() == 1) {
            return groups.concat();
        }
        let totals = |terms: Terms| terms.iter().map(|term| term.1).collect::<State>();
        let first: Vec<_> = groups.iter().map(|states| totals(self.first_round(monoid, states))).collect();
        let rounds = groups.iter().zip(&first);
        let second: Vec<_> =
            rounds.map(|(states, first)| totals(self.second_round(monoid, states, first))).collect();
        first.iter().zip(&second).map(|(first, second)| self.merged(monoid, first, second)).collect()
    }

    /// Adds a state to a running one. After the running state's components come the rounding errors of
    /// its sums, if it keeps them.
    pub fn advance(&mut self, monoid: Monoid, running: &[Reg], next: &State) -> Vec<Reg> {
        match monoid {
            Monoid::Plain(Add) => self.added(&running[..1], &running[1..], next),
            Monoid::Moments => self.advance_moments(running, next),
            _ => self.merge(monoid, &[vec![running.into(), next.clone()]])[0].to_vec(),
        }
    }

    /// The state that a running one ends in.
    pub fn settled(&mut self, monoid: Monoid, running: &[Reg]) -> State {
        match (monoid, running) {
            (Monoid::Plain(Add), &[sum, error]) => smallvec![self.corrected(sum, error)],
            (Monoid::Moments, _) => self.settled_moments(running),
            _ => running.into(),
        }
    }

    /// Each sum plus its increment, and then each error plus what that addition lost.
    pub fn added(&mut self, sums: &[Reg], errors: &[Reg], increments: &[Reg]) -> Vec<Reg> {
        let mut added: Vec<_> =
            sums.iter().zip(increments).map(|(&sum, &term)| self.apply(Add, &[sum, term])).collect();
        for (place, &error) in errors.iter().enumerate() {
            let lost = self.two_sum(sums[place], increments[place]).1;
            added.push(self.apply(Add, &[error, lost]));
        }
        added
    }

    /// A sum, and what its rounding lost. That is exact if the second term is the smaller.
    pub fn two_sum(&mut self, large: Reg, small: Reg) -> (Reg, Reg) {
        let sum = self.apply(Add, &[large, small]);
        let taken = self.apply(Sub, &[sum, large]);
        (sum, self.apply(Sub, &[small, taken]))
    }

    /// A value plus its rounding error, which means nothing once the value is not finite.
    pub fn corrected(&mut self, value: Reg, error: Reg) -> Reg {
        let (finite, sum) = (self.is_finite(value), self.apply(Add, &[value, error]));
        self.apply(Select, &[finite, sum, value])
    }

    pub fn is_finite(&mut self, value: Reg) -> Reg {
        let size = self.apply(Abs, &[value]);
        let infinity = self.constant(Scalar::highest(self.type_of(value).dtype));
        self.apply(Lt, &[size, infinity])
    }
}
