//! What becomes of several writes to one place.

use std::fmt;

use crate::{DType, Scalar, ScalarOp, lower_case};

/// What a [put](crate::graph::Put) makes of the elements that go to one place.
///
/// They are written in turn, in row-major order. On a GPU that takes one warp for all that may collide, unless the
/// order [is free](Self::suit_any_thread).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Collisions {
    /// They are equal.
    Agree,
    /// The last stays.
    Last,
    /// Each is merged into what is there, by `Add`, `Mul`, `Max` or `Min`. They are 32 or 64 bits wide.
    Merge(ScalarOp),
}

impl Collisions {
    /// Whether the result depends neither on the order of the writes, nor on how often each is made.
    pub fn are_idempotent(self) -> bool {
        matches!(self, Self::Agree | Self::Merge(ScalarOp::Max | ScalarOp::Min))
    }

    /// Whether any of a GPU's threads may write elements of this dtype at any time. Integers are merged atomically.
    pub fn suit_any_thread(self, dtype: DType) -> bool {
        use ScalarOp::{Add, Max, Min};
        matches!((self, dtype), (Self::Agree, _) | (Self::Merge(Add | Max | Min), DType::I32 | DType::I64))
    }

    /// What an element holds after one more write.
    pub fn after(self, present: Scalar, written: Scalar) -> Scalar {
        if let Self::Merge(op) = self { op.eval(&[present, written]) } else { written }
    }
}

/// The words that follow the verb of a write.
impl fmt::Display for Collisions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agree => Ok(()),
            Self::Last => f.write_str(" in turn"),
            Self::Merge(op) => write!(f, " by {}", lower_case(op)),
        }
    }
}
