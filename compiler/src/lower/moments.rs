//! How moments merge. A state is a count, a mean, the sum of the squared distances from it, the unit of
//! those distances, and the mean's residue. That of one element is only whether it is there, and its value.
//!
//! The unit is the power of two at or below the largest magnitude, so that no square leaves the dtype's
//! range, and scaling by it is exact. The residue is what rounding took from the mean. Without it, the
//! distance between two states' means would lose a digit for each by which they exceed the spread.

use hotfuse_ir::Scalar;
use hotfuse_ir::ScalarOp::*;
use hotfuse_ir::graph::Reduction;
use hotfuse_ir::loops::Reg;
use smallvec::smallvec;

use super::code::Code;
use super::monoid::{State, Terms};

/// The most values of one round. The first sums each over this number, so that the largest do not overflow.
/// What the smallest lose is less than any normal number.
pub(super) const MOST_TERMS: u64 = 1 << 24;
const FRACTION: f64 = 1.0 / MOST_TERMS as f64;

/// The residue's place in a state. A running state has the components before it, and may then have the
/// rounding errors of its three sums, of which the mean's is the residue.
pub(super) const RESIDUE: usize = 4;

/// The states in one chain of multiplications and additions: few, to keep both latency and rounding down.
const CHAIN: usize = 4;

/// What follows from the first round's totals.
struct Centre {
    count: Reg,
    unit: Reg,
    /// The unit's reciprocal.
    scale: Reg,
    /// About the mean, in units. The second round makes up for its error.
    value: Reg,
}

impl Code {
    /// The count, the weighted sum, and the largest magnitude.
    pub fn first_moments(&mut self, states: &[State]) -> Terms {
        let (fraction, one) = (self.float(FRACTION, states[0][1]), self.number(1, states[0][1]));
        self.in_chains(states, |code, chain| {
            let (mut counts, mut products, mut peaks) = (Vec::new(), Vec::new(), Vec::new());
            for state in chain {
                let (count, product, peak) = if let [count, mean, _, unit, _] = state[..] {
                    (count, [code.apply(Mul, &[count, fraction]), mean], unit)
                } else {
                    let value = code.or_zero(state[0], state[1]);
                    (code.or_zero(state[0], one), [fraction, value], code.apply(Abs, &[value]))
                };
                counts.push(count);
                products.push(product);
                peaks.push(peak);
            }
            smallvec![
                (Add, code.tree(Add, &counts)),
                (Add, code.dot(&products)),
                (Max, code.tree(Max, &peaks))
            ]
        })
    }

    /// The sums of the distances from the centre, and of their squares.
    pub fn second_moments(&mut self, states: &[State], first: &[Reg]) -> Terms {
        let Centre { scale, value, .. } = self.centre(first);
        let offset = self.apply(Neg, &[value]);
        self.in_chains(states, |code, chain| {
            let (mut distances, mut squares) = (Vec::new(), Vec::new());
            for state in chain {
                let distance = code.apply(Fma, &[state[1], scale, offset]);
                if let [count, _, own, unit, residue] = state[..] {
                    let distance = code.plus_product(distance, [scale, residue]);
                    let weighted = code.apply(Mul, &[count, distance]);
                    distances.push(weighted);
                    squares.extend([[weighted, distance], code.rescaled(own, unit, scale)]);
                } else {
                    let distance = code.or_zero(state[0], distance);
                    distances.push(distance);
                    squares.push([distance; 2]);
                }
            }
            smallvec![(Add, code.tree(Add, &distances)), (Add, code.dot(&squares))]
        })
    }

    /// Reduces the terms of each few states. Where those are elements under one mask, it is applied to their
    /// terms alone, so that a row in registers needs no masked copy.
    fn in_chains(&mut self, states: &[State], terms: impl Fn(&mut Self, &[State]) -> Terms) -> Terms {
        let always = self.constant(Scalar::bool(true));
        let masked = |chain: &[State]| {
            let mask = chain[0][0];
            if chain.iter().any(|state| state.len() != 2 || state[0] != mask) {
                return terms(self, chain);
            }
            let unmasked: Vec<State> = chain.iter().map(|state| smallvec![always, state[1]]).collect();
            terms(self, &unmasked).into_iter().map(|(op, term)| (op, self.or_zero(mask, term))).collect()
        };
        let chains: Vec<Terms> = states.chunks(CHAIN).map(masked).collect();
        let column = |place: usize| chains.iter().map(|terms| terms[place].1).collect::<Vec<_>>();
        chains[0].iter().enumerate().map(|(place, &(op, _))| (op, self.tree(op, &column(place)))).collect()
    }

    pub fn merged_moments(&mut self, first: &[Reg], second: &[Reg]) -> State {
        let Centre { count, unit, value, .. } = self.centre(first);
        // The distances sum to the error of the centre, which corrects both moments. With an exact
        // quotient, equal values get their own value as the mean, and no variance.
        let error = self.per_element(second[0], count);
        let (mean, lost) = self.two_sum(value, error);
        let [mean, residue] = [mean, lost].map(|part| self.apply(Mul, &[part, unit]));
        let finite = self.is_finite(unit);
        let excess = self.apply(Mul, &[second[0], error]);
        let (squares, zero) = (self.apply(Sub, &[second[1], excess]), self.number(0, unit));
        smallvec![
            first[0],
            self.apply(Select, &[finite, mean, first[1]]),
            self.apply(Max, &[squares, zero]),
            unit,
            residue
        ]
    }

    /// Adds a state to a running one.
    pub fn advance_moments(&mut self, running: &[Reg], next: &State) -> Vec<Reg> {
        let (mut sums, mut errors) = (running[..3].to_vec(), running[RESIDUE..].to_vec());
        let unit = self.apply(Max, &[running[3], next[3]]);
        let scale = self.scale_of(unit);
        for squares in [Some(&mut sums[2]), errors.get_mut(2)].into_iter().flatten() {
            let factors = self.rescaled(*squares, running[3], scale);
            *squares = self.apply(Mul, &factors);
        }

        let (scaled, minus_scale) = (self.apply(Mul, &[next[1], scale]), self.apply(Neg, &[scale]));
        let mut gap = self.apply(Fma, &[sums[1], minus_scale, scaled]);
        let count = self.apply(Add, &[sums[0], next[0]]);
        let count = self.at_least_one(count);
        let share = self.apply(Ratio, &[next[0], count]);
        let shift = self.apply(Mul, &[gap, share]);
        let step = self.apply(Mul, &[shift, unit]);
        // The residues move apart from the means, since the first gap is a whole mean and would round them away.
        if let Some(residue) = errors.get_mut(1) {
            let rest = self.apply(Sub, &[next[RESIDUE], *residue]);
            *residue = self.apply(Fma, &[rest, share, *residue]);
            gap = self.apply(Fma, &[rest, scale, gap]);
        }
        let (shift, pull) = (self.apply(Mul, &[gap, share]), self.apply(Mul, &[gap, sums[0]]));
        let own = self.rescaled(next[2], next[3], scale);
        // A mean that is not finite goes on as a sum would, where the gap would make it NaN.
        let finite = self.is_finite(unit);
        let increments =
            [next[0], self.apply(Select, &[finite, step, next[1]]), self.dot(&[own, [shift, pull]])];

        let mut advanced = self.added(&sums, &errors, &increments);
        advanced.insert(3, unit);
        advanced
    }

    /// The state that a running one ends in.
    pub fn settled_moments(&mut self, running: &[Reg]) -> State {
        let [count, mean, squares, unit, lost_count, lost_mean, lost_squares] = *running else {
            return running.iter().copied().chain([self.number(0, running[0])]).collect();
        };
        let residue = self.two_sum(mean, lost_mean).1;
        let sums = [(count, lost_count), (mean, lost_mean), (squares, lost_squares)];
        let [count, mean, squares] = sums.map(|(sum, error)| self.corrected(sum, error));
        smallvec![count, mean, squares, unit, residue]
    }

    fn centre(&mut self, first: &[Reg]) -> Centre {
        let least = self.constant(Reduction::least_unit(self.type_of(first[2]).dtype));
        let peak = self.apply(Max, &[first[2], least]);
        let inverse = self.apply(InverseBinade, &[peak]);
        let (unit, scale) = (self.apply(InverseBinade, &[inverse]), self.scale_of(peak));
        let (count, whole) = (self.at_least_one(first[0]), self.float(1.0 / FRACTION, peak));
        let factors = [self.apply(Mul, &[first[1], scale]), self.apply(Ratio, &[whole, count])];
        Centre { count, unit, scale, value: self.apply(Mul, &factors) }
    }

    /// The reciprocal of the unit that goes with a magnitude.
    fn scale_of(&mut self, magnitude: Reg) -> Reg {
        let factors = [self.apply(InverseBinade, &[magnitude]), self.float(0.5, magnitude)];
        self.apply(Mul, &factors)
    }

    /// Two factors whose product is a sum of squares in another unit, given that unit's reciprocal.
    fn rescaled(&mut self, squares: Reg, unit: Reg, scale: Reg) -> [Reg; 2] {
        let ratio = self.apply(Mul, &[unit, scale]);
        [self.apply(Mul, &[squares, ratio]), ratio]
    }

    fn dot(&mut self, products: &[[Reg; 2]]) -> Reg {
        let mut sum = None;
        for &[a, b] in products.iter().filter(|product| !self.is_zero(product[1])).collect::<Vec<_>>() {
            sum = Some(match sum {
                Some(sum) => self.apply(Fma, &[a, b, sum]),
                None => self.apply(Mul, &[a, b]),
            });
        }
        sum.unwrap_or(products[0][1])
    }

    fn plus_product(&mut self, sum: Reg, [a, b]: [Reg; 2]) -> Reg {
        if self.is_zero(b) { sum } else { self.apply(Fma, &[a, b, sum]) }
    }

    fn or_zero(&mut self, mask: Reg, value: Reg) -> Reg {
        let zero = self.number(0, value);
        self.apply(Select, &[mask, value, zero])
    }

    fn per_element(&mut self, total: Reg, count: Reg) -> Reg {
        match self.known(count).and_then(Scalar::exact_reciprocal) {
            Some(inverse) => {
                let inverse = self.constant(inverse);
                self.apply(Mul, &[total, inverse])
            }
            None => self.apply(Ratio, &[total, count]),
        }
    }

    fn at_least_one(&mut self, count: Reg) -> Reg {
        let one = self.number(1, count);
        self.apply(Max, &[count, one])
    }

    fn float(&mut self, value: f64, like: Reg) -> Reg {
        self.constant(Scalar::float(self.type_of(like).dtype, value))
    }
}
