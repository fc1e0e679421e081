//! The arithmetic that reductions are written in. The compiler implements it by writing instructions.

use crate::loops::Reg;
use crate::{DType, Scalar, ScalarOp};

/// Computes with values that it names by registers.
pub trait Arithmetic {
    /// A constant.
    fn constant(&mut self, value: Scalar) -> Reg;

    /// A scalar operation.
    fn apply(&mut self, op: ScalarOp, operands: &[Reg]) -> Reg;

    /// The type of a value.
    fn dtype(&self, value: Reg) -> DType;

    /// The value, if it is a constant.
    fn known(&self, value: Reg) -> Option<Scalar>;

    /// An integer as a constant of the same dtype as `like`.
    fn number(&mut self, value: i64, like: Reg) -> Reg {
        self.constant(Scalar::int(self.dtype(like), value))
    }

    /// A float as a constant of the same dtype as `like`.
    fn float(&mut self, value: f64, like: Reg) -> Reg {
        self.constant(Scalar::float(self.dtype(like), value))
    }

    /// Whether the value is a constant zero.
    fn is_zero(&self, value: Reg) -> bool {
        self.known(value).is_some_and(|value| value.to_f64() == 0.0)
    }

    /// Computes whether a float is neither infinite nor NaN.
    fn is_finite(&mut self, value: Reg) -> Reg {
        let size = self.apply(ScalarOp::Abs, &[value]);
        let infinity = self.constant(Scalar::highest(self.dtype(value)));
        self.apply(ScalarOp::Lt, &[size, infinity])
    }

    /// Reduces values as a balanced tree. Adding a zero is skipped, since a sum's sign is settled at
    /// its end, but the zero keeps its place: a mask that is tested instead must give the same order.
    fn tree(&mut self, op: ScalarOp, values: &[Reg]) -> Reg {
        let mut level = values.to_vec();
        while level.len() > 1 {
            let join = |pair: &[Reg]| match *pair {
                [zero, b] if op == ScalarOp::Add && self.is_zero(zero) => b,
                [a, zero] if op == ScalarOp::Add && self.is_zero(zero) => a,
                [a] => a,
                _ => self.apply(op, pair),
            };
            level = level.chunks(2).map(join).collect();
        }
        level[0]
    }
}
