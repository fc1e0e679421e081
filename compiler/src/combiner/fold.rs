//! Products, maxima and minima.

use hotfuse_ir::{DType, Scalar, ScalarOp};
use smallvec::smallvec;

use super::{Combiner, Components, State, Terms, leading_term, neutral};
use crate::code::Code;

/// The state is one value, which this operation merges.
pub(super) struct Fold(pub ScalarOp);

impl Combiner for Fold {
    fn identity(&self, dtypes: &[DType]) -> Components<Scalar> {
        smallvec![neutral(self.0, dtypes[0])]
    }

    fn first_round(&self, code: &mut Code, states: &[State]) -> Terms {
        leading_term(code, self.0, states)
    }

    fn rounds_floats(&self) -> bool {
        self.0 == ScalarOp::Mul
    }

    fn is_scalar(&self) -> bool {
        true
    }
}
