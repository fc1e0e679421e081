//! Mean and variance. A merge is the corrected two-pass algorithm, and a loop adds states by Welford's update.
//!
//! A state is a count, a mean, the sum of the squared distances from it, the unit of those distances, and the
//! mean's residue. That of one element is only whether it is there, and its value.
//!
//! The unit is the power of two at or below the largest magnitude, so that no square leaves the dtype's
//! range, and scaling by it is exact. The residue is what rounding took from the mean. Without it, the
//! distance between two states' means would lose a digit for each by which they exceed the spread.

use crate::ScalarOp::*;
use crate::loops::Reg;
use crate::{DType, Scalar};
use smallvec::smallvec;

use super::{
    Arithmetic, Combiner, Components, Definition, Monoid, Precision, Reduction, Row, State, Terms, TwoPass,
    kahan, masked,
};

/// The most values of one round. The first sums each over this number, so that the largest do not overflow.
/// What the smallest lose is less than any normal number.
const MOST_TERMS: u64 = 1 << 24;
const FRACTION: f64 = 1.0 / MOST_TERMS as f64;

/// The places of a state's components. The count is first.
const MEAN: usize = 1;
const SQUARES: usize = 2;
const UNIT: usize = 3;
/// The residue is last. An accumulator has the components before it, and may then have the
/// rounding errors of its three sums, of which the mean's is the residue.
const RESIDUE: usize = 4;

/// The states in one chain of multiplications and additions: few, to keep both latency and rounding down.
const CHAIN: usize = 4;

impl Reduction {
    /// The mean of floats. It shares its pass over the data with the next two.
    pub const MEAN: Self = Self(&Definition {
        name: "mean",
        monoid: Monoid::new("moments", &Moments),
        part: MEAN,
        empty: |dtype| Scalar::float(dtype, f64::NAN),
        exact: |row| {
            let unit = exact_unit(row);
            row.rounded(if unit.is_finite() { exact_mean(row, unit) * unit } else { row.sum(&|x| x) })
        },
    });

    /// The sum of the squared distances of floats from their mean, each measured in their [`Self::UNIT`].
    pub const SQUARED_DEVIATIONS: Self = Self(&Definition {
        name: "squared_deviations",
        part: SQUARES,
        empty: |dtype| Scalar::int(dtype, 0),
        exact: |row| {
            let unit = exact_unit(row);
            let mean = exact_mean(row, unit);
            let residue = row.sum(&|x| x / unit - mean) / row.count();
            row.rounded(row.sum(&|x| (x / unit - mean - residue).powi(2)))
        },
        ..*Self::MEAN.0
    });

    /// The power of two at or below the largest magnitude, but far enough above the subnormal numbers to square
    /// them. It is infinite unless all values are finite, and 1 for fewer than two values.
    pub const UNIT: Self = Self(&Definition {
        name: "unit",
        part: UNIT,
        empty: |dtype| Scalar::int(dtype, 1),
        exact: |row| row.rounded(exact_unit(row)),
        ..*Self::MEAN.0
    });
}

/// A unit that is a normal number, and in which the least subnormal number has a normal square.
fn least_unit(dtype: DType) -> Scalar {
    let format = dtype.float_format().expect("moments are of floats");
    Scalar::float(dtype, format.least_normal / format.epsilon)
}

fn exact_unit(row: Row) -> f64 {
    let magnitude = |x: Scalar| if x.to_f64().is_nan() { f64::INFINITY } else { x.to_f64().abs() };
    let peak = row.values().map(magnitude).fold(least_unit(row.dtype()).to_f64(), f64::max);
    f64::from_bits(peak.to_bits() & f64::INFINITY.to_bits())
}

/// The mean in units. The second pass takes out the rounding of the first, which matters for f64 values.
fn exact_mean(row: Row, unit: f64) -> f64 {
    let rough = row.sum(&|x| x / unit) / row.count();
    rough + row.sum(&|x| x / unit - rough) / row.count()
}

/// What follows from the first round's totals.
struct Centre {
    count: Reg,
    unit: Reg,
    /// The unit's reciprocal.
    scale: Reg,
    /// About the mean, in units. The second round makes up for its error.
    value: Reg,
}

struct Moments;

impl Combiner for Moments {
    fn dtypes(&self, operands: Components<DType>) -> Components<DType> {
        smallvec![operands[0]; RESIDUE + 1]
    }

    fn identity(&self, dtypes: &[DType]) -> Components<Scalar> {
        dtypes.iter().map(|&dtype| Scalar::int(dtype, 0)).collect()
    }

    fn element(
        &self,
        code: &mut dyn Arithmetic,
        inside: Reg,
        operands: &[Reg],
        identity: &[Scalar],
    ) -> State {
        match *operands {
            [value] => smallvec![inside, value],
            _ => masked(code, inside, operands, identity),
        }
    }

    /// The squares are zero, or NaN for a value that is not finite.
    fn of_one(&self, code: &mut dyn Arithmetic, operands: &[Reg]) -> State {
        let value = operands[0];
        let (squares, one) = (code.apply(Sub, &[value, value]), code.number(1, value));
        smallvec![one, value, squares, one, squares]
    }

    /// The count, the weighted sum, and the largest magnitude.
    fn first_round(&self, code: &mut dyn Arithmetic, states: &[State]) -> Terms {
        let (fraction, one) = (code.float(FRACTION, states[0][1]), code.number(1, states[0][1]));
        in_chains(code, states, |code, chain| {
            let (mut counts, mut products, mut peaks) = (Vec::new(), Vec::new(), Vec::new());
            for state in chain {
                let (count, product, peak) = if let [count, mean, _, unit, _] = state[..] {
                    (count, [code.apply(Mul, &[count, fraction]), mean], unit)
                } else {
                    let value = or_zero(code, state[0], state[1]);
                    (or_zero(code, state[0], one), [fraction, value], code.apply(Abs, &[value]))
                };
                counts.push(count);
                products.push(product);
                peaks.push(peak);
            }
            smallvec![
                (Add, code.tree(Add, &counts)),
                (Add, dot(code, &products)),
                (Max, code.tree(Max, &peaks))
            ]
        })
    }

    /// The sums of the distances from the centre, and of their squares.
    fn second_round(&self, code: &mut dyn Arithmetic, states: &[State], first: &[Reg]) -> Terms {
        let Centre { scale, value, .. } = centre(code, first);
        let offset = code.apply(Neg, &[value]);
        in_chains(code, states, |code, chain| {
            let (mut distances, mut squares) = (Vec::new(), Vec::new());
            for state in chain {
                let distance = code.apply(Fma, &[state[1], scale, offset]);
                if let [count, _, own, unit, residue] = state[..] {
                    let distance = plus_product(code, distance, [scale, residue]);
                    let weighted = code.apply(Mul, &[count, distance]);
                    distances.push(weighted);
                    squares.extend([[weighted, distance], rescaled(code, own, unit, scale)]);
                } else {
                    let distance = or_zero(code, state[0], distance);
                    distances.push(distance);
                    squares.push([distance; 2]);
                }
            }
            smallvec![(Add, code.tree(Add, &distances)), (Add, dot(code, &squares))]
        })
    }

    fn merged(&self, code: &mut dyn Arithmetic, first: &[Reg], second: &[Reg]) -> State {
        let Centre { count, unit, value, .. } = centre(code, first);
        // The distances sum to the error of the centre, which corrects both moments. With an exact
        // quotient, equal values get their own value as the mean, and no variance.
        let error = per_element(code, second[0], count);
        let (mean, lost) = kahan::two_sum(code, value, error);
        let [mean, residue] = [mean, lost].map(|part| code.apply(Mul, &[part, unit]));
        let finite = code.is_finite(unit);
        let excess = code.apply(Mul, &[second[0], error]);
        let (squares, zero) = (code.apply(Sub, &[second[1], excess]), code.number(0, unit));
        smallvec![
            first[0],
            code.apply(Select, &[finite, mean, first[1]]),
            code.apply(Max, &[squares, zero]),
            unit,
            residue
        ]
    }

    /// A half type does not show the residue of a mean.
    fn relax(&self, code: &mut dyn Arithmetic, state: &mut State, precision: Precision) {
        if precision == Precision::Half {
            state[RESIDUE] = code.number(0, state[RESIDUE]);
        }
    }

    fn start(&self, dtypes: &[DType], compensated: bool) -> Components<Scalar> {
        // The components before the unit are the sums.
        let errors = if compensated { UNIT } else { 0 };
        smallvec![Scalar::int(dtypes[0], 0); RESIDUE + errors]
    }

    /// Welford's update, in Chan's form for adding a whole state.
    fn update(&self, code: &mut dyn Arithmetic, accumulator: &[Reg], next: &State) -> Vec<Reg> {
        let (mut sums, mut errors) = (accumulator[..UNIT].to_vec(), accumulator[RESIDUE..].to_vec());
        let unit = code.apply(Max, &[accumulator[UNIT], next[UNIT]]);
        let scale = scale_of(code, unit);
        for squares in [Some(&mut sums[SQUARES]), errors.get_mut(SQUARES)].into_iter().flatten() {
            let factors = rescaled(code, *squares, accumulator[UNIT], scale);
            *squares = code.apply(Mul, &factors);
        }

        let (scaled, minus_scale) = (code.apply(Mul, &[next[MEAN], scale]), code.apply(Neg, &[scale]));
        let mut gap = code.apply(Fma, &[sums[MEAN], minus_scale, scaled]);
        let count = code.apply(Add, &[sums[0], next[0]]);
        let count = at_least_one(code, count);
        let share = code.apply(Ratio, &[next[0], count]);
        let shift = code.apply(Mul, &[gap, share]);
        let step = code.apply(Mul, &[shift, unit]);
        // The residues move apart from the means, since the first gap is a whole mean and would round them away.
        if let Some(residue) = errors.get_mut(MEAN) {
            let rest = code.apply(Sub, &[next[RESIDUE], *residue]);
            *residue = code.apply(Fma, &[rest, share, *residue]);
            gap = code.apply(Fma, &[rest, scale, gap]);
        }
        let (shift, pull) = (code.apply(Mul, &[gap, share]), code.apply(Mul, &[gap, sums[0]]));
        let own = rescaled(code, next[SQUARES], next[UNIT], scale);
        // A mean that is not finite goes on as a sum would, where the gap would make it NaN.
        let finite = code.is_finite(unit);
        let increments =
            [next[0], code.apply(Select, &[finite, step, next[MEAN]]), dot(code, &[own, [shift, pull]])];

        let mut advanced = kahan::add(code, &sums, &errors, &increments);
        advanced.insert(UNIT, unit);
        advanced
    }

    fn settle(&self, code: &mut dyn Arithmetic, accumulator: &[Reg]) -> State {
        let [count, mean, squares, unit, lost_count, lost_mean, lost_squares] = *accumulator else {
            return accumulator.iter().copied().chain([code.number(0, accumulator[0])]).collect();
        };
        let residue = kahan::two_sum(code, mean, lost_mean).1;
        let sums = [(count, lost_count), (mean, lost_mean), (squares, lost_squares)];
        let [count, mean, squares] = sums.map(|(sum, error)| kahan::corrected(code, sum, error));
        smallvec![count, mean, squares, unit, residue]
    }

    fn rounds_floats(&self) -> bool {
        true
    }

    fn has_precision(&self) -> bool {
        true
    }

    fn two_pass(&self) -> Option<TwoPass> {
        Some(TwoPass { most_elements: MOST_TERMS, rounds: [&[Add, Max], &[Add, Add]] })
    }

    fn cost(&self, _operands: usize) -> u32 {
        10
    }
}

/// Reduces the terms of each few states. Where those are elements under one mask, it is applied to their
/// terms alone, so that a row in registers needs no masked copy.
fn in_chains(
    code: &mut dyn Arithmetic,
    states: &[State],
    terms: impl Fn(&mut dyn Arithmetic, &[State]) -> Terms,
) -> Terms {
    let always = code.constant(Scalar::bool(true));
    let masked = |chain: &[State]| {
        let mask = chain[0][0];
        if chain.iter().any(|state| state.len() != 2 || state[0] != mask) {
            return terms(code, chain);
        }
        let unmasked: Vec<State> = chain.iter().map(|state| smallvec![always, state[1]]).collect();
        terms(code, &unmasked).into_iter().map(|(op, term)| (op, or_zero(code, mask, term))).collect()
    };
    let chains: Vec<Terms> = states.chunks(CHAIN).map(masked).collect();
    let column = |place: usize| chains.iter().map(|terms| terms[place].1).collect::<Vec<_>>();
    chains[0].iter().enumerate().map(|(place, &(op, _))| (op, code.tree(op, &column(place)))).collect()
}

fn centre(code: &mut dyn Arithmetic, first: &[Reg]) -> Centre {
    let least = code.constant(least_unit(code.dtype(first[2])));
    let peak = code.apply(Max, &[first[2], least]);
    let inverse = code.apply(InverseBinade, &[peak]);
    let (unit, scale) = (code.apply(InverseBinade, &[inverse]), scale_of(code, peak));
    let (count, whole) = (at_least_one(code, first[0]), code.float(1.0 / FRACTION, peak));
    let factors = [code.apply(Mul, &[first[1], scale]), code.apply(Ratio, &[whole, count])];
    Centre { count, unit, scale, value: code.apply(Mul, &factors) }
}

/// The reciprocal of the unit that goes with a magnitude.
fn scale_of(code: &mut dyn Arithmetic, magnitude: Reg) -> Reg {
    let factors = [code.apply(InverseBinade, &[magnitude]), code.float(0.5, magnitude)];
    code.apply(Mul, &factors)
}

/// Two factors whose product is a sum of squares in another unit, given that unit's reciprocal.
fn rescaled(code: &mut dyn Arithmetic, squares: Reg, unit: Reg, scale: Reg) -> [Reg; 2] {
    let ratio = code.apply(Mul, &[unit, scale]);
    [code.apply(Mul, &[squares, ratio]), ratio]
}

fn dot(code: &mut dyn Arithmetic, products: &[[Reg; 2]]) -> Reg {
    let mut sum = None;
    for &[a, b] in products.iter().filter(|product| !code.is_zero(product[1])).collect::<Vec<_>>() {
        sum = Some(match sum {
            Some(sum) => code.apply(Fma, &[a, b, sum]),
            None => code.apply(Mul, &[a, b]),
        });
    }
    sum.unwrap_or(products[0][1])
}

fn plus_product(code: &mut dyn Arithmetic, sum: Reg, [a, b]: [Reg; 2]) -> Reg {
    if code.is_zero(b) { sum } else { code.apply(Fma, &[a, b, sum]) }
}

fn or_zero(code: &mut dyn Arithmetic, mask: Reg, value: Reg) -> Reg {
    let zero = code.number(0, value);
    code.apply(Select, &[mask, value, zero])
}

fn per_element(code: &mut dyn Arithmetic, total: Reg, count: Reg) -> Reg {
    match code.known(count).and_then(Scalar::exact_reciprocal) {
        Some(inverse) => {
            let inverse = code.constant(inverse);
            code.apply(Mul, &[total, inverse])
        }
        None => code.apply(Ratio, &[total, count]),
    }
}

fn at_least_one(code: &mut dyn Arithmetic, count: Reg) -> Reg {
    let one = code.number(1, count);
    code.apply(Max, &[count, one])
}
