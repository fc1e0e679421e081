//! Sums: pairwise within a tile and across lanes, and compensated along a loop.

use crate::ScalarOp::{self, Add};
use crate::loops::Reg;
use crate::{DType, Scalar};
use smallvec::smallvec;

use super::{
    Arithmetic, Combiner, Components, Definition, Monoid, Reduction, State, Terms, kahan, leading_term,
};

impl Reduction {
    /// The sum of numbers, starting from +0.
    pub const SUM: Self = Self(&Definition {
        name: "sum",
        monoid: Monoid::new("add", &Sum { from: 0.0 }),
        part: 0,
        empty: |dtype| Scalar::int(dtype, 0),
        exact: |row| if row.dtype().is_float() { row.rounded(row.sum(&|x| x)) } else { row.fold(Add) },
    });

    /// The sum starting from -0, which changes no number. It is -0 if all its terms are, so it can be part of a longer sum.
    pub const PARTIAL_SUM: Self = Self(&Definition {
        name: "partial sum",
        monoid: Monoid::new("signed add", &Sum { from: -0.0 }),
        part: 0,
        empty: |dtype| Scalar::float(DType::F64, -0.0).cast(dtype),
        exact: |row| match row.values().all(|it| it == (Self::PARTIAL_SUM.empty)(row.dtype())) {
            true => row.fold(Add),
            false => (Self::SUM.exact)(row),
        },
    });
}

/// The state is the sum. A compensated accumulator has its rounding error after it.
struct Sum {
    /// The zero that it starts from.
    from: f64,
}

impl Combiner for Sum {
    fn identity(&self, dtypes: &[DType]) -> Components<Scalar> {
        smallvec![Scalar::float(DType::F64, self.from).cast(dtypes[0])]
    }

    fn first_round(&self, code: &mut dyn Arithmetic, states: &[State]) -> Terms {
        leading_term(code, Add, states)
    }

    fn start(&self, dtypes: &[DType], compensated: bool) -> Components<Scalar> {
        smallvec![self.identity(dtypes)[0]; if compensated && dtypes[0].is_float() { 2 } else { 1 }]
    }

    fn update(&self, code: &mut dyn Arithmetic, accumulator: &[Reg], next: &State) -> Vec<Reg> {
        kahan::add(code, &accumulator[..1], &accumulator[1..], next)
    }

    fn settle(&self, code: &mut dyn Arithmetic, accumulator: &[Reg]) -> State {
        match *accumulator {
            [sum, error] => smallvec![kahan::corrected(code, sum, error)],
            _ => accumulator.into(),
        }
    }

    /// A tile's terms meet no starting value, so it is added here.
    fn result(&self, code: &mut dyn Arithmetic, state: State) -> State {
        let zero = code.constant(self.identity(&[code.dtype(state[0])])[0]);
        smallvec![code.apply(Add, &[state[0], zero])]
    }

    fn rounds_floats(&self) -> bool {
        true
    }

    fn has_precision(&self) -> bool {
        true
    }

    fn scalar_op(&self) -> Option<ScalarOp> {
        Some(Add)
    }
}
