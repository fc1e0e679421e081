//! Argmax and argmin. The first round finds the extreme value, and the second the least position that has it.

use crate::ScalarOp::{self, Eq, Max, Min, Ne, Or, Select};
use crate::loops::Reg;
use crate::{DType, Scalar};
use smallvec::smallvec;

use super::{
    Arithmetic, Combiner, Components, Definition, Monoid, Reduction, Row, State, Terms, leading_term, neutral,
};

/// The position's place in a state.
const POSITION: usize = 1;

impl Reduction {
    /// Of values and their i32 or i64 positions: the least position of a NaN, else of the maximum.
    pub const ARG_MAX: Self = Self(&Definition {
        name: "argmax",
        monoid: Monoid::new("argmax", &Arg(Max)),
        part: POSITION,
        empty: |dtype| Scalar::int(dtype, 0),
        exact: |row| locate(row, row.fold(Max)),
    });

    /// As [`Self::ARG_MAX`], for the minimum.
    pub const ARG_MIN: Self = Self(&Definition {
        name: "argmin",
        monoid: Monoid::new("argmin", &Arg(Min)),
        exact: |row| locate(row, row.fold(Min)),
        ..*Self::ARG_MAX.0
    });
}

/// The least position of `extreme`, which is NaN if any value is.
fn locate(row: Row, extreme: Scalar) -> Scalar {
    let is_extreme = |x: Scalar| x.to_f64().is_nan() || Eq.eval(&[x, extreme]).bits() != 0;
    let found =
        row.values().zip(row.operand(1)).filter_map(|(x, position)| is_extreme(x).then_some(position));
    found.min_by_key(|position| position.to_i64()).expect("the extreme is one of the values")
}

/// The state is the `Max` or `Min` value, and its position.
struct Arg(ScalarOp);

impl Combiner for Arg {
    fn identity(&self, dtypes: &[DType]) -> Components<Scalar> {
        smallvec![neutral(self.0, dtypes[0]), neutral(Min, dtypes[POSITION])]
    }

    fn first_round(&self, code: &mut dyn Arithmetic, states: &[State]) -> Terms {
        leading_term(code, self.0, states)
    }

    fn second_round(&self, code: &mut dyn Arithmetic, states: &[State], first: &[Reg]) -> Terms {
        let positions: Vec<_> = states.iter().map(|state| position_if(code, state, first[0])).collect();
        smallvec![(Min, code.tree(Min, &positions))]
    }
}

/// A state's position if its value is the extreme one, and otherwise one past all others.
fn position_if(code: &mut dyn Arithmetic, state: &State, extreme: Reg) -> Reg {
    let mut best = code.apply(Eq, &[state[0], extreme]);
    if code.dtype(state[0]).is_float() {
        let nan = code.apply(Ne, &[state[0], state[0]]);
        best = code.apply(Or, &[best, nan]);
    }
    let none = code.constant(Scalar::highest(code.dtype(state[POSITION])));
    code.apply(Select, &[best, state[POSITION], none])
}
