//! Sums: pairwise within a tile and across lanes, and compensated along a loop.

use hotfuse_ir::ScalarOp::Add;
use hotfuse_ir::loops::Reg;
use hotfuse_ir::{DType, Scalar};
use smallvec::smallvec;

use super::{Combiner, Components, State, Terms, kahan, leading_term, neutral};
use crate::code::Code;

/// The state is the sum. A compensated accumulator has its rounding error after it.
pub(super) struct Sum;

impl Combiner for Sum {
    fn identity(&self, dtypes: &[DType]) -> Components<Scalar> {
        smallvec![neutral(Add, dtypes[0])]
    }

    fn first_round(&self, code: &mut Code, states: &[State]) -> Terms {
        leading_term(code, Add, states)
    }

    fn start(&self, dtypes: &[DType], compensated: bool) -> Components<Scalar> {
        smallvec![neutral(Add, dtypes[0]); if compensated && dtypes[0].is_float() { 2 } else { 1 }]
    }

    fn update(&self, code: &mut Code, accumulator: &[Reg], next: &State) -> Vec<Reg> {
        kahan::add(code, &accumulator[..1], &accumulator[1..], next)
    }

    fn settle(&self, code: &mut Code, accumulator: &[Reg]) -> State {
        match *accumulator {
            [sum, error] => smallvec![kahan::corrected(code, sum, error)],
            _ => accumulator.into(),
        }
    }

    /// A sum starts from +0, so it is never -0.
    fn result(&self, code: &mut Code, state: State) -> State {
        let zero = code.number(0, state[0]);
        smallvec![code.apply(Add, &[state[0], zero])]
    }

    fn rounds_floats(&self) -> bool {
        true
    }

    fn is_scalar(&self) -> bool {
        true
    }
}
