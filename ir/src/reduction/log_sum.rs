//! The logarithm of a running sum of exponentials, which only a scan computes.

use crate::ScalarOp::{Abs, Add, Eq, Exp, Fma, Log1p, Lt, Max, Neg, Select, Sub};
use crate::loops::Reg;
use crate::{DType, Scalar};
use smallvec::smallvec;

use super::{Arithmetic, Combiner, Components, Definition, Monoid, Reduction, State, Terms, masked};

impl Reduction {
    /// Of floats: `log(sum(exp(x)))`.
    pub const LOG_SUM: Self = Self(&Definition {
        name: "logsumexp",
        monoid: Monoid::new("logaddexp", &LogSum),
        part: 0,
        empty: Scalar::lowest,
        exact: |row| {
            let total = row.values().map(Scalar::to_f64).reduce(|a, b| match a == b && a.is_infinite() {
                true => a,
                false => a.max(b) + libm::log1p(libm::exp(-(a - b).abs())),
            });
            row.rounded(total.unwrap_or(f64::NEG_INFINITY))
        },
    });
}

/// The state is the greatest value, and the sum of `exp(x - greatest)` over the others. Leaving its own 1 out keeps
/// the digits of a small sum.
struct LogSum;

impl Combiner for LogSum {
    fn dtypes(&self, operands: Components<DType>) -> Components<DType> {
        smallvec![operands[0]; 2]
    }

    fn identity(&self, dtypes: &[DType]) -> Components<Scalar> {
        smallvec![Scalar::lowest(dtypes[0]), Scalar::int(dtypes[1], 0)]
    }

    fn element(
        &self,
        code: &mut dyn Arithmetic,
        inside: Reg,
        operands: &[Reg],
        identity: &[Scalar],
    ) -> State {
        let none = code.constant(identity[1]);
        masked(code, inside, &[operands[0], none], identity)
    }

    fn of_one(&self, code: &mut dyn Arithmetic, operands: &[Reg]) -> State {
        smallvec![operands[0], code.number(0, operands[0])]
    }

    fn first_round(&self, code: &mut dyn Arithmetic, states: &[State]) -> Terms {
        let whole = states[1..].iter().fold([states[0][0], states[0][1]], |[peak, others], next| {
            // Equal infinities have no difference.
            let (ties, gap) = (code.apply(Eq, &[peak, next[0]]), code.apply(Sub, &[peak, next[0]]));
            let (zero, distance) = (code.number(0, peak), code.apply(Abs, &[gap]));
            let drop = code.apply(Neg, &[distance]);
            let drop = code.apply(Select, &[ties, zero, drop]);
            let (scale, rises) = (code.apply(Exp, &[drop]), code.apply(Lt, &[peak, next[0]]));
            let kept = code.apply(Select, &[rises, next[1], others]);
            let scaled = code.apply(Select, &[rises, others, next[1]]);
            let added = code.apply(Fma, &[scaled, scale, scale]);
            [code.apply(Max, &[peak, next[0]]), code.apply(Add, &[kept, added])]
        });
        smallvec![(Max, whole[0]), (Add, whole[1])]
    }

    fn result(&self, code: &mut dyn Arithmetic, state: State) -> State {
        let logarithm = code.apply(Log1p, &[state[1]]);
        smallvec![code.apply(Add, &[state[0], logarithm]), state[1]]
    }

    fn rounds_floats(&self) -> bool {
        true
    }

    fn is_for_scans(&self) -> bool {
        true
    }
}
