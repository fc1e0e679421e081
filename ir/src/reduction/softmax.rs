//! The running pair of online softmax: a maximum, and the sum of the exponentials relative to it.
//!
//! A merge finds the maximum in its first round, and sums each state's share in its second. An element is a state
//! whose sum is 1. Until the result, a sum means nothing beside a maximum that is not finite.

use std::f64::consts::LOG2_E;

use smallvec::smallvec;

use super::{
    Arithmetic, Combiner, Components, Definition, Monoid, Reduction, State, Terms, kahan, leading_term,
    masked,
};
use crate::ScalarOp::{Add, Decay, Exp2Approx, Lt, Max, Mul, Neg, Select, Sub};
use crate::loops::Reg;
use crate::{DType, Scalar};

/// The places of a state's components.
const PEAK: usize = 0;
const TOTAL: usize = 1;

/// How far the maximum rises before a loop rescales its sum. Each rescaling rounds all the earlier terms, so to follow
/// a slow rise step by step would pile those errors up. This way each one shrinks the errors before it.
const SLACK: i64 = 1;

impl Reduction {
    /// The sum of `exp(x - max(x))` over floats or, if that maximum is not finite, the maximum's exponential.
    pub const EXP_SUM: Self = Self(&Definition {
        name: "exp_sum",
        monoid: Monoid::new("softmax", &Softmax { approximate: false }),
        part: TOTAL,
        empty: |dtype| Scalar::int(dtype, 0),
        exact: |row| {
            let peak = row.fold(Max).to_f64();
            row.rounded(if peak.is_finite() { row.sum(&|x| (x - peak).exp()) } else { peak.exp() })
        },
    });

    /// The same in f32, with the exponential of [`Exp2Approx`].
    pub const EXP_SUM_APPROX: Self = Self(&Definition {
        name: "exp_sum_approx",
        monoid: Monoid::new("softmaxapprox", &Softmax { approximate: true }),
        ..*Self::EXP_SUM.0
    });

    /// The maximum, from the same pass as [`Self::EXP_SUM`].
    pub const EXP_PEAK: Self =
        Self(&Definition { name: "exp_peak", monoid: Self::EXP_SUM.0.monoid, part: PEAK, ..*Self::MAX.0 });
}

struct Softmax {
    approximate: bool,
}

impl Softmax {
    /// The largest term of a sum is about 1, so no subnormal one shows.
    fn exp(&self, code: &mut dyn Arithmetic, x: Reg) -> Reg {
        if !self.approximate {
            return code.apply(Decay, &[x]);
        }
        let scale = code.float(LOG2_E, x);
        let power = code.apply(Mul, &[x, scale]);
        code.apply(Exp2Approx, &[power])
    }

    /// A sum of exponentials that are relative to `from`, made relative to `to`.
    fn rescaled(&self, code: &mut dyn Arithmetic, total: Reg, from: Reg, to: Reg) -> Reg {
        let gap = code.apply(Sub, &[from, to]);
        let factor = self.exp(code, gap);
        code.apply(Mul, &[total, factor])
    }
}

impl Combiner for Softmax {
    fn dtypes(&self, operands: Components<DType>) -> Components<DType> {
        smallvec![operands[0]; 2]
    }

    fn identity(&self, dtypes: &[DType]) -> Components<Scalar> {
        smallvec![Scalar::lowest(dtypes[PEAK]), Scalar::int(dtypes[TOTAL], 0)]
    }

    /// An element of -inf counts for nothing, so its sum needs no mask.
    fn element(
        &self,
        code: &mut dyn Arithmetic,
        inside: Reg,
        operands: &[Reg],
        identity: &[Scalar],
    ) -> State {
        let mut state = masked(code, inside, operands, identity);
        state.resize(2, code.number(1, operands[0]));
        state
    }

    fn first_round(&self, code: &mut dyn Arithmetic, states: &[State]) -> Terms {
        leading_term(code, Max, states)
    }

    fn second_round(&self, code: &mut dyn Arithmetic, states: &[State], first: &[Reg]) -> Terms {
        let base = finite_base(code, first[0]);
        let shares: Vec<_> = states.iter().map(|it| self.rescaled(code, it[TOTAL], it[PEAK], base)).collect();
        smallvec![(Add, code.tree(Add, &shares))]
    }

    /// An accumulator is the maximum, the base that its sum is relative to, that sum, and perhaps its rounding error.
    fn start(&self, dtypes: &[DType], compensated: bool) -> Components<Scalar> {
        let mut start = smallvec![Scalar::lowest(dtypes[PEAK]), least_finite(dtypes[PEAK])];
        let sums = if compensated { 2 } else { 1 };
        Components::resize(&mut start, 2 + sums, Scalar::int(dtypes[TOTAL], 0));
        start
    }

    /// One exponential serves both cases: it scales either the running sum or the new one.
    fn update(&self, code: &mut dyn Arithmetic, accumulator: &[Reg], next: &State) -> Vec<Reg> {
        let (base, one, slack) = (accumulator[1], code.number(1, next[PEAK]), code.number(SLACK, next[PEAK]));
        let rise = code.apply(Sub, &[next[PEAK], base]);
        let (moves, fall) = (code.apply(Lt, &[slack, rise]), code.apply(Neg, &[rise]));
        let gap = code.apply(Select, &[moves, fall, rise]);
        let factor = self.exp(code, gap);
        let (old, new) =
            (code.apply(Select, &[moves, factor, one]), code.apply(Select, &[moves, one, factor]));
        let sums: Vec<_> = accumulator[2..].iter().map(|&sum| code.apply(Mul, &[sum, old])).collect();
        let term = code.apply(Mul, &[next[TOTAL], new]);
        let mut advanced = vec![
            code.apply(Max, &[accumulator[PEAK], next[PEAK]]),
            code.apply(Select, &[moves, next[PEAK], base]),
        ];
        advanced.extend(kahan::add(code, &sums[..1], &sums[1..], &[term]));
        advanced
    }

    fn settle(&self, code: &mut dyn Arithmetic, accumulator: &[Reg]) -> State {
        let (total, base) = (code.tree(Add, &accumulator[2..]), finite_base(code, accumulator[PEAK]));
        smallvec![accumulator[PEAK], self.rescaled(code, total, accumulator[1], base)]
    }

    /// The exponential of -inf, +inf or NaN is its maximum with 0.
    fn result(&self, code: &mut dyn Arithmetic, state: State) -> State {
        let (finite, zero) = (code.is_finite(state[PEAK]), code.number(0, state[PEAK]));
        let limit = code.apply(Max, &[state[PEAK], zero]);
        smallvec![state[PEAK], code.apply(Select, &[finite, state[TOTAL], limit])]
    }

    fn rounds_floats(&self) -> bool {
        true
    }

    fn has_precision(&self) -> bool {
        true
    }

    fn cost(&self, _operands: usize) -> u32 {
        3 + if self.approximate { Exp2Approx.cost() } else { Decay.cost() }
    }
}

/// What exponentials are taken relative to. It is never -inf, whose distance from a masked element would be NaN.
fn finite_base(code: &mut dyn Arithmetic, peak: Reg) -> Reg {
    let least = code.constant(least_finite(code.dtype(peak)));
    code.apply(Max, &[peak, least])
}

/// The float next to -inf.
fn least_finite(dtype: DType) -> Scalar {
    Scalar::from_bits(dtype, Scalar::lowest(dtype).bits() - 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ScalarOp;
    use crate::reduction::Row;

    /// Computes each operation at once.
    struct Eager(Vec<Scalar>);

    impl Arithmetic for Eager {
        fn constant(&mut self, value: Scalar) -> Reg {
            self.0.push(value);
            Reg(self.0.len() as u32 - 1)
        }

        fn apply(&mut self, op: ScalarOp, operands: &[Reg]) -> Reg {
            self.constant(op.eval(&operands.iter().map(|reg| self.0[reg.0 as usize]).collect::<Vec<_>>()))
        }

        fn dtype(&self, value: Reg) -> DType {
            self.0[value.0 as usize].dtype()
        }

        fn known(&self, value: Reg) -> Option<Scalar> {
            Some(self.0[value.0 as usize])
        }
    }

    #[test]
    fn a_long_loop_is_exact_however_its_maximum_rises() {
        const INF: f64 = f64::INFINITY;
        let rows: [fn(f64) -> f64; 8] = [
            // Each step is too small for an exponential to show.
            |i| i * 1e-8,
            |i| i * 1e-3 - 2.0,
            |i| i * 1.01,
            |i| if i < 3990.0 { -INF } else { -1000.0 - i % 3.0 },
            |_| f32::MIN.into(),
            |_| -INF,
            |i| if i == 7.0 { INF } else { 1.0 },
            |i| if i == 7.0 { f64::NAN } else { -INF },
        ];
        let (pair, offsets) = (Reduction::EXP_SUM.monoid.combiner(), Vec::from_iter(0..4000));
        for (number, row) in rows.into_iter().enumerate() {
            let read = |_, at: usize| Scalar::float(DType::F32, row(at as f64));
            let code = &mut Eager(Vec::new());
            let start =
                pair.start(&[DType::F32; 2], true).into_iter().map(|value| code.constant(value)).collect();
            let end = offsets.iter().fold(start, |running: Vec<_>, &at| {
                let element = [read(0, at), Scalar::int(DType::F32, 1)].map(|value| code.constant(value));
                pair.update(code, &running, &element[..].into())
            });
            let state = pair.settle(code, &end);
            let total = pair.result(code, state)[TOTAL];
            let got = code.known(total).unwrap().to_f64();
            let wanted = (Reduction::EXP_SUM.exact)(Row { read: &read, offsets: &offsets }).to_f64();
            let is_near = (got / wanted - 1.0).abs() <= 2.0 * f64::from(f32::EPSILON);
            assert!(
                is_near || got == wanted || got.is_nan() && wanted.is_nan(),
                "row {number}: {got}, not {wanted}"
            );
        }
    }
}
