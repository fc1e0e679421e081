//! A register's bits in each lane, any of which may be unspecified.

use std::rc::Rc;

use hotfuse_ir::{DType, Scalar, ScalarOp};

/// One entry stands for all lanes.
#[derive(Clone)]
pub struct Value(Rc<[Option<u64>]>);

impl Default for Value {
    fn default() -> Self {
        Self(Rc::new([None]))
    }
}

impl Value {
    pub fn all(bits: u64) -> Self {
        Self(Rc::new([Some(bits)]))
    }

    pub fn each(width: usize, lane: impl FnMut(usize) -> Option<u64>) -> Self {
        Self((0..width).map(lane).collect())
    }

    pub fn width(&self) -> usize {
        self.0.len()
    }

    pub fn lane(&self, lane: usize) -> Option<u64> {
        self.0[if self.0.len() == 1 { 0 } else { lane }]
    }

    pub fn holds(&self, lane: usize) -> bool {
        matches!(self.lane(lane), Some(1))
    }

    /// `a` where this holds, and `b` where it does not.
    pub fn select(&self, a: &Self, b: &Self) -> Self {
        match *self.0 {
            [Some(1)] => a.clone(),
            [Some(0)] => b.clone(),
            _ => Self::each(
                self.width(),
                |lane| if self.lane(lane)? == 1 { a.lane(lane) } else { b.lane(lane) },
            ),
        }
    }

    /// An operation on operands whose last has this dtype.
    pub fn apply(op: ScalarOp, dtype: DType, operands: &[&Self]) -> Self {
        let width = operands.iter().map(|operand| operand.width()).max().unwrap_or(1);
        let (first, last) = (operands[0], operands[operands.len() - 1]);
        match (op, dtype) {
            (ScalarOp::Select, _) => first.select(operands[1], last),
            (ScalarOp::Fma, _) => Self::each(width, |lane| {
                let [a, b, c] = [first.lane(lane)?, operands[1].lane(lane)?, last.lane(lane)?];
                Some(op.eval(&[a, b, c].map(|bits| Scalar::from_bits(dtype, bits))).bits())
            }),
            // One operand can settle these, whatever the other is.
            (ScalarOp::And | ScalarOp::Or, DType::Bool) => {
                let settling = Some(u64::from(op == ScalarOp::Or));
                Self::each(width, |lane| match (first.lane(lane), last.lane(lane)) {
                    (a, b) if a == settling || b == settling => settling,
                    (a, b) => a.and(b),
                })
            }
            _ => Self::each(width, |lane| Some(evaluate(op, dtype, first.lane(lane)?, last.lane(lane)?))),
        }
    }
}

/// The value of an index or a condition.
pub fn signed(dtype: DType, bits: u64) -> i64 {
    if matches!(dtype, DType::I32) { bits as i32 as i64 } else { bits as i64 }
}

/// An operation on one or two operands. The commonest skip the general path, which is slow unoptimised.
pub fn evaluate(op: ScalarOp, dtype: DType, a: u64, b: u64) -> u64 {
    use {DType::*, ScalarOp::*};
    match (op, dtype) {
        (Add, I32) => a.wrapping_add(b) as u32 as u64,
        (Mul, I32) => a.wrapping_mul(b) as u32 as u64,
        (Add, I64) => a.wrapping_add(b),
        (Mul, I64) => a.wrapping_mul(b),
        (Lt, I32 | I64) => (signed(dtype, a) < signed(dtype, b)) as u64,
        (Le, I32 | I64) => (signed(dtype, a) <= signed(dtype, b)) as u64,
        (Add, F32) => (f32::from_bits(a as u32) + f32::from_bits(b as u32)).to_bits() as u64,
        (Mul, F32) => (f32::from_bits(a as u32) * f32::from_bits(b as u32)).to_bits() as u64,
        (Add, F64) => (f64::from_bits(a) + f64::from_bits(b)).to_bits(),
        _ => op.eval(&[Scalar::from_bits(dtype, a), Scalar::from_bits(dtype, b)]).bits(),
    }
}
