//! Sums: pairwise within a tile and across lanes, and compensated along a loop.

use crate::ScalarOp::{self, Add};
use crate::loops::Reg;
use crate::{DType, Scalar};
use smallvec::smallvec;

use super::{
    Arithmetic, Combiner, Components, Definition, Monoid, Reduction, State, Terms, kahan, leading_term,
    neutral,
};

impl Reduction {
    /// The sum of numbers, starting from +0.
    pub const SUM: Self = Self(&Definition {
        name: "sum",
        monoid: Monoid::new("add", &Sum),
        part: 0,
        empty: |dtype| Scalar::int(dtype, 0),
        exact: |row| if row.dtype().is_float() { row.rounded(row.sum(&|x| x)) } else { row.fold(Add) },
    });
}

/// The state is the sum. A compensated accumulator has its rounding error after it.
struct Sum;

impl Combiner for Sum {
    fn identity(&self, dtypes: &[DType]) -> Components<Scalar> {
        smallvec![neutral(Add, dtypes[0])]
    }

    fn first_round(&self, code: &mut dyn Arithmetic, states: &[State]) -> Terms {
        leading_term(code, Add, states)
    }

    fn start(&self, dtypes: &[DType], compensated: bool) -> Components<Scalar> {
        smallvec![neutral(Add, dtypes[0]); if compensated && dtypes[0].is_float() { 2 } else { 1 }]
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

    /// A sum starts from +0, so it is never -0.
    fn result(&self, code: &mut dyn Arithmetic, state: State) -> State {
        let zero = code.number(0, state[0]);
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
