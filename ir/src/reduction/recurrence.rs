//! The linear recurrence `h = a * h + x`, which only a scan computes.

use crate::ScalarOp::{Add, Eq, Fma, Mul, Select};
use crate::loops::Reg;
use crate::{DType, Scalar};
use smallvec::smallvec;

use super::{Arithmetic, Combiner, Components, Definition, Monoid, Reduction, State, Terms};

impl Reduction {
    /// Of floats `x` and `a`: the last `h = a * h + x`, where the first `h` is its `x`. So is any whose `a` is 0,
    /// even after one that is not finite.
    pub const RECURRENCE: Self = Self(&Definition {
        name: "recurrence",
        monoid: Monoid::new("recurrence", &Recurrence),
        part: 0,
        empty: |dtype| Scalar::int(dtype, 0),
        exact: |row| {
            let steps = row.values().zip(row.operand(1)).map(|(x, a)| (x.to_f64(), a.to_f64()));
            let last = steps.reduce(|(h, _), (x, a)| (if a == 0.0 { x } else { a.mul_add(h, x) }, a));
            row.rounded(last.map_or(0.0, |(h, _)| h))
        },
    });
}

/// The state is what a stretch makes of an `h` of 0, and the factor by which it passes an earlier `h` on.
struct Recurrence;

impl Combiner for Recurrence {
    fn identity(&self, dtypes: &[DType]) -> Components<Scalar> {
        smallvec![Scalar::int(dtypes[0], 0), Scalar::int(dtypes[1], 1)]
    }

    fn of_one(&self, _code: &mut dyn Arithmetic, operands: &[Reg]) -> State {
        operands.into()
    }

    fn first_round(&self, code: &mut dyn Arithmetic, states: &[State]) -> Terms {
        let whole = states[1..].iter().fold([states[0][0], states[0][1]], |[h, factor], next| {
            let zero = code.number(0, h);
            let restarts = code.apply(Eq, &[next[1], zero]);
            let carried = [code.apply(Fma, &[next[1], h, next[0]]), code.apply(Mul, &[next[1], factor])];
            [0, 1].map(|part| code.apply(Select, &[restarts, next[part], carried[part]]))
        });
        smallvec![(Add, whole[0]), (Mul, whole[1])]
    }

    fn rounds_floats(&self) -> bool {
        true
    }

    fn is_for_scans(&self) -> bool {
        true
    }
}
