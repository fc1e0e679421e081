//! The elements that the reference interpreter reduces to one result, and the plain ways to total them.

use crate::{DType, Scalar, ScalarOp};

/// One or more elements of each of a reduction's operands.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    /// Reads the operand of this number at this offset.
    pub(crate) read: &'a dyn Fn(usize, usize) -> Scalar,
    /// The offset of each element.
    pub(crate) offsets: &'a [usize],
}

impl Row<'_> {
    /// The elements of the operand of this number.
    pub(super) fn operand(self, number: usize) -> impl Iterator<Item = Scalar> {
        self.offsets.iter().map(move |&offset| (self.read)(number, offset))
    }

    /// The elements of the first operand.
    pub(super) fn values(self) -> impl Iterator<Item = Scalar> {
        self.operand(0)
    }

    pub(super) fn count(self) -> f64 {
        self.offsets.len() as f64
    }

    pub(super) fn dtype(self) -> DType {
        (self.read)(0, self.offsets[0]).dtype()
    }

    /// Rounds a result to the values' dtype. Floats accumulate in f64, so this is their only rounding.
    pub(super) fn rounded(self, result: f64) -> Scalar {
        Scalar::float(self.dtype(), result)
    }

    /// Applies an operation to the values from left to right.
    pub(super) fn fold(self, op: ScalarOp) -> Scalar {
        self.values().reduce(|a, b| op.eval(&[a, b])).expect("the graph folds reductions of nothing")
    }

    /// The pairwise sum of a function of the values.
    pub(super) fn sum(self, term: &dyn Fn(f64) -> f64) -> f64 {
        if self.offsets.len() <= 8 {
            return self.values().fold(0.0, |sum, x| sum + term(x.to_f64()));
        }
        let (left, right) = self.offsets.split_at(self.offsets.len() / 2);
        Self { offsets: left, ..self }.sum(term) + Self { offsets: right, ..self }.sum(term)
    }
}
