//! How the states of reductions merge.
//!
//! Many states merge in up to two rounds of plain reductions, whether they are the positions of a tile
//! or the lanes of a block: first the extreme value or the mean, and then what depends on that.

use smallvec::{SmallVec, smallvec};

use super::code::Code;
use crate::ScalarOp::{self, *};
use crate::kernel::Monoid;
use crate::loops::Reg;
use crate::{DType, Scalar};

/// The components of a state.
pub(super) type State = SmallVec<[Reg; 3]>;

/// What one state gives to a round, each term with the operation that reduces it.
pub(super) type Terms = SmallVec<[(ScalarOp, Reg); 2]>;

/// The state of no elements.
pub(super) fn identity(monoid: Monoid, dtypes: &[DType]) -> SmallVec<[Scalar; 3]> {
    let neutral = |op, dtype| match op {
        Max => Scalar::lowest(dtype),
        Min => Scalar::highest(dtype),
        _ => Scalar::int(dtype, (op == Mul).into()),
    };
    match monoid {
        Monoid::Plain(op) => smallvec![neutral(op, dtypes[0])],
        Monoid::Arg(op) => smallvec![neutral(op, dtypes[0]), neutral(Min, dtypes[1])],
        Monoid::Moments => smallvec![neutral(Add, dtypes[0]); 3],
    }
}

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

    fn is_zero(&self, reg: Reg) -> bool {
        self.known(reg).is_some_and(|value| value.to_f64() == 0.0)
    }

    pub fn first_terms(&mut self, monoid: Monoid, state: &[Reg]) -> Terms {
        match monoid {
            Monoid::Plain(op) | Monoid::Arg(op) => smallvec![(op, state[0])],
            Monoid::Moments => smallvec![(Add, state[0]), (Add, self.apply(Mul, &state[..2]))],
        }
    }

    pub fn second_terms(&mut self, monoid: Monoid, state: &[Reg], first: &[Reg]) -> Terms {
        match monoid {
            Monoid::Plain(_) => Terms::new(),
            Monoid::Arg(_) => {
                let mut best = self.apply(Eq, &[state[0], first[0]]);
                if self.type_of(state[0]).dtype.is_float() {
                    let nan = self.apply(Ne, &[state[0], state[0]]);
                    best = self.apply(Or, &[best, nan]);
                }
                let none = self.constant(Scalar::highest(self.type_of(state[1]).dtype));
                smallvec![(Min, self.apply(Select, &[best, state[1], none]))]
            }
            Monoid::Moments if self.is_zero(state[0]) => smallvec![(Add, state[0]); 2],
            Monoid::Moments => {
                let centre = self.per_element(first[1], first[0]);
                let distance = self.apply(Sub, &[state[1], centre]);
                let weighted = self.apply(Mul, &[state[0], distance]);
                let square = self.apply(Mul, &[weighted, distance]);
                smallvec![(Add, weighted), (Add, self.tree(Add, &[square, state[2]]))]
            }
        }
    }

    /// The merged state, from the totals of both rounds.
    pub fn merged(&mut self, monoid: Monoid, first: &[Reg], second: &[Reg]) -> State {
        if monoid != Monoid::Moments {
            return first.iter().chain(second).copied().collect();
        }
        // The distances sum to the rounding error of the centre, which corrects both moments.
        let (centre, error) = (self.per_element(first[1], first[0]), self.per_element(second[0], first[0]));
        let mean = self.corrected(centre, error);
        let excess = self.apply(Mul, &[second[0], error]);
        let squares = self.apply(Sub, &[second[1], excess]);
        let zero = self.number(0, squares);
        smallvec![first[0], mean, self.apply(Max, &[squares, zero])]
    }

    /// Merges states that one lane holds.
    pub fn merge(&mut self, monoid: Monoid, states: &[State]) -> State {
        if let [only] = states {
            return only.clone();
        }
        let totals = |terms: Terms| terms.iter().map(|term| term.1).collect::<State>();
        let first = totals(self.round(states, |code, state| code.first_terms(monoid, state)));
        let second = totals(self.round(states, |code, state| code.second_terms(monoid, state, &first)));
        self.merged(monoid, &first, &second)
    }

    /// What the states that one lane holds give to a round, together.
    pub fn round(&mut self, states: &[State], terms: impl Fn(&mut Self, &State) -> Terms) -> Terms {
        let terms: Vec<_> = states.iter().map(|state| terms(self, state)).collect();
        let column = |place: usize| terms.iter().map(|terms| terms[place].1).collect::<Vec<_>>();
        terms[0].iter().enumerate().map(|(place, &(op, _))| (op, self.tree(op, &column(place)))).collect()
    }

    /// Adds a state to a running one. After the running state's components come the rounding errors of
    /// its sums, if it keeps them.
    pub fn advance(&mut self, monoid: Monoid, running: &[Reg], next: &State) -> Vec<Reg> {
        let (state, errors) = running.split_at(next.len());
        let increments: State = match monoid {
            Monoid::Plain(Add) => next.clone(),
            Monoid::Moments => {
                let count = self.apply(Add, &[state[0], next[0]]);
                let mut gap = self.apply(Sub, &[next[1], state[1]]);
                if let Some(&error) = errors.get(1) {
                    gap = self.apply(Sub, &[gap, error]);
                }
                let whole = self.at_least_one(count);
                let share = self.apply(Div, &[next[0], whole]);
                let (shift, pull) = (self.apply(Mul, &[gap, share]), self.apply(Mul, &[gap, state[0]]));
                // A mean that is not finite goes on as a sum would, where the gap would make it NaN.
                let finite = self.is_finite(state[1]);
                let step = self.apply(Select, &[finite, shift, next[1]]);
                smallvec![next[0], step, self.apply(Fma, &[shift, pull, next[2]])]
            }
            _ => return self.merge(monoid, &[state.into(), next.clone()]).to_vec(),
        };
        let mut sums: Vec<_> =
            state.iter().zip(&increments).map(|(&sum, &term)| self.apply(Add, &[sum, term])).collect();
        for (place, &error) in errors.iter().enumerate() {
            let taken = self.apply(Sub, &[sums[place], state[place]]);
            let lost = self.apply(Sub, &[increments[place], taken]);
            sums.push(self.apply(Add, &[error, lost]));
        }
        sums
    }

    /// A value plus its rounding error, which means nothing once the value is not finite.
    pub fn corrected(&mut self, value: Reg, error: Reg) -> Reg {
        let (finite, sum) = (self.is_finite(value), self.apply(Add, &[value, error]));
        self.apply(Select, &[finite, sum, value])
    }

    fn is_finite(&mut self, value: Reg) -> Reg {
        let size = self.apply(Abs, &[value]);
        let infinity = self.constant(Scalar::highest(self.type_of(value).dtype));
        self.apply(Lt, &[size, infinity])
    }

    /// About `total / count`, and 0 for a total of no elements. The second round makes up for the error.
    fn per_element(&mut self, total: Reg, count: Reg) -> Reg {
        let count = self.at_least_one(count);
        let inverse = if self.rough_means && RecipApprox.accepts(self.type_of(count).dtype) {
            // The GPU's compiler would fold a constant more exactly than the GPU computes it, so the
            // result would depend on what is compiled in. Both are exact for a power of two.
            let inexact =
                self.known(count).map(|count| count.to_i64() as u64).filter(|count| !count.is_power_of_two());
            let passed = inexact.map_or(count, |count| self.size(count));
            let count = self.apply(Cast(DType::F32), &[passed]);
            self.apply(RecipApprox, &[count])
        } else {
            let one = self.number(1, count);
            self.apply(Div, &[one, count])
        };
        self.apply(Mul, &[total, inverse])
    }

    fn at_least_one(&mut self, count: Reg) -> Reg {
        let one = self.number(1, count);
        self.apply(Max, &[count, one])
    }
}
