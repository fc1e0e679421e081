//! Argmax and argmin. The first round finds the extreme value, and the second the least position that has it.

use hotfuse_ir::ScalarOp::{self, Eq, Min, Ne, Or, Select};
use hotfuse_ir::loops::Reg;
use hotfuse_ir::{DType, Scalar};
use smallvec::smallvec;

use super::{Combiner, Components, State, Terms, leading_term, neutral};
use crate::code::Code;

/// The position's place in a state.
pub(super) const POSITION: usize = 1;

/// The state is the `Max` or `Min` value, and its position.
pub(super) struct Arg(pub ScalarOp);

impl Combiner for Arg {
    fn identity(&self, dtypes: &[DType]) -> Components<Scalar> {
        smallvec![neutral(self.0, dtypes[0]), neutral(Min, dtypes[POSITION])]
    }

    fn first_round(&self, code: &mut Code, states: &[State]) -> Terms {
        leading_term(code, self.0, states)
    }

    fn second_round(&self, code: &mut Code, states: &[State], first: &[Reg]) -> Terms {
        let positions: Vec<_> = states.iter().map(|state| position_if(code, state, first[0])).collect();
        smallvec![(Min, code.tree(Min, &positions))]
    }
}

/// A state's position if its value is the extreme one, and otherwise one past all others.
fn position_if(code: &mut Code, state: &State, extreme: Reg) -> Reg {
    let mut best = code.apply(Eq, &[state[0], extreme]);
    if code.type_of(state[0]).dtype.is_float() {
        let nan = code.apply(Ne, &[state[0], state[0]]);
        best = code.apply(Or, &[best, nan]);
    }
    let none = code.constant(Scalar::highest(code.type_of(state[POSITION]).dtype));
    code.apply(Select, &[best, state[POSITION], none])
}
