//! Products, maxima and minima.

use crate::ScalarOp::{self, Max, Min, Mul};
use crate::{DType, Scalar};
use smallvec::smallvec;

use super::{
    Arithmetic, Combiner, Components, Definition, Monoid, Reduction, State, Terms, leading_term, neutral,
};

impl Reduction {
    /// The product of numbers.
    pub const PROD: Self = Self(&Definition {
        name: "prod",
        monoid: Monoid::new("mul", &Fold(Mul)),
        part: 0,
        empty: |dtype| Scalar::int(dtype, 1),
        exact: |row| match row.dtype().is_float() {
            true => row.rounded(row.values().map(Scalar::to_f64).product()),
            false => row.fold(Mul),
        },
    });

    /// The greatest value, or NaN if there is one. On bools, "any".
    pub const MAX: Self = Self(&Definition {
        name: "max",
        monoid: Monoid::new("max", &Fold(Max)),
        part: 0,
        empty: Scalar::lowest,
        exact: |row| row.fold(Max),
    });

    /// The least value, or NaN if there is one. On bools, "all".
    pub const MIN: Self = Self(&Definition {
        name: "min",
        monoid: Monoid::new("min", &Fold(Min)),
        part: 0,
        empty: Scalar::highest,
        exact: |row| row.fold(Min),
    });

    /// Only for a scan of integers, which then gives each line in ascending order. Its combiner says what comes first, and
    /// what fills a line up.
    pub const SORT: Self =
        Self(&Definition { name: "sort", monoid: Monoid::new("sort", &Fold(Min)), ..*Self::MIN.0 });
}

/// The state is one value, which this operation merges.
struct Fold(ScalarOp);

impl Combiner for Fold {
    fn identity(&self, dtypes: &[DType]) -> Components<Scalar> {
        smallvec![neutral(self.0, dtypes[0])]
    }

    fn first_round(&self, code: &mut dyn Arithmetic, states: &[State]) -> Terms {
        leading_term(code, self.0, states)
    }

    fn rounds_floats(&self) -> bool {
        self.0 == Mul
    }

    fn scalar_op(&self) -> Option<ScalarOp> {
        Some(self.0)
    }
}
