//! A register's bits in each lane, any of which may be unspecified.

use std::rc::Rc;

use hotfuse_ir::{DType, DType::*, Scalar, ScalarOp, ScalarOp::*};

#[derive(Clone)]
pub struct Value {
    /// One entry stands for all lanes.
    lanes: Rc<[Option<u64>]>,
    /// Whether it is an integer that is nowhere negative, even where it is unspecified.
    is_natural: bool,
}

impl Default for Value {
    fn default() -> Self {
        Self::of(Rc::new([None]))
    }
}

impl Value {
    fn of(lanes: Rc<[Option<u64>]>) -> Self {
        Self { lanes, is_natural: false }
    }

    pub fn all(bits: u64) -> Self {
        Self::of(Rc::new([Some(bits)]))
    }

    pub fn each(width: usize, mut bits: impl FnMut(usize) -> Option<u64>) -> Self {
        let mut result = vec![None; width];
        let (lanes, mut lane) = (&mut result[..], 0);
        while lane < width {
            lanes[lane] = bits(lane);
            lane += 1;
        }
        Self::of(result.into())
    }

    pub fn width(&self) -> usize {
        self.lanes.len()
    }

    pub fn lane(&self, lane: usize) -> Option<u64> {
        self.lanes[if self.lanes.len() == 1 { 0 } else { lane }]
    }

    pub fn holds(&self, lane: usize) -> bool {
        matches!(self.lane(lane), Some(1))
    }

    /// `a` where this holds, and `b` where it does not.
    pub fn select(&self, a: &Self, b: &Self) -> Self {
        match *self.lanes {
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
        let single = |bits: u64| f32::from_bits(bits as u32);
        match (op, dtype) {
            (Select, _) => first.select(operands[1], last),
            (Fma, _) => Self::each(width, |lane| {
                let [a, b, c] = [first.lane(lane)?, operands[1].lane(lane)?, last.lane(lane)?];
                Some(op.eval(&[a, b, c].map(|bits| Scalar::from_bits(dtype, bits))).bits())
            }),
            // One operand can settle these, whatever the other is.
            (And | Or, Bool) => {
                let settling = Some(u64::from(op == Or));
                Self::each(width, |lane| match (first.lane(lane), last.lane(lane)) {
                    (a, b) if a == settling || b == settling => settling,
                    (a, b) => a.and(b),
                })
            }
            // The commonest operations skip the general path, which is several times slower.
            (Add, I32) => first.zip(last, |a, b| a.wrapping_add(b) as u32 as u64),
            (Sub, I32) => first.zip(last, |a, b| a.wrapping_sub(b) as u32 as u64),
            (Mul, I32) => first.zip(last, |a, b| a.wrapping_mul(b) as u32 as u64),
            (And, I32 | I64) => first.zip(last, |a, b| a & b),
            (Le, I32) => first.zip(last, |a, b| (a as i32 <= b as i32) as u64),
            (Add, I64) => first.zip(last, u64::wrapping_add),
            (Mul, I64) => first.zip(last, u64::wrapping_mul),
            (Le, I64) => first.zip(last, |a, b| (a as i64 <= b as i64) as u64),
            // Whatever is clamped lies within its bounds, so it may steer a load. The upper one stands for it here.
            (Max, I32 | I64) if *last.lanes == [Some(0)] => {
                Self { is_natural: true, ..first.zip(last, |a, _| signed(dtype, a).max(0) as u64) }
            }
            (Min, I32 | I64) if first.is_natural => Self::each(width, |lane| {
                let most = last.lane(lane)?;
                Some(first.lane(lane).map_or(most, |bits| evaluate(op, dtype, bits, most)))
            }),
            (Add, F32) => first.zip(last, |a, b| (single(a) + single(b)).to_bits() as u64),
            (Sub, F32) => first.zip(last, |a, b| (single(a) - single(b)).to_bits() as u64),
            (Mul, F32) => first.zip(last, |a, b| (single(a) * single(b)).to_bits() as u64),
            _ => first.zip(last, |a, b| evaluate(op, dtype, a, b)),
        }
    }

    /// A plain loop, since iterators are slow in an unoptimised build.
    fn zip(&self, other: &Self, op: impl Fn(u64, u64) -> u64) -> Self {
        let (a, b) = (&*self.lanes, &*other.lanes);
        let (a_step, b_step) = (usize::from(a.len() > 1), usize::from(b.len() > 1));
        let mut result = vec![None; a.len().max(b.len())];
        let (lanes, mut lane) = (&mut result[..], 0);
        while lane < lanes.len() {
            if let (Some(a), Some(b)) = (a[lane * a_step], b[lane * b_step]) {
                lanes[lane] = Some(op(a, b));
            }
            lane += 1;
        }
        Self::of(result.into())
    }
}

/// The value of an index or a condition.
pub fn signed(dtype: DType, bits: u64) -> i64 {
    if matches!(dtype, I32) { bits as i32 as i64 } else { bits as i64 }
}

/// An operation on one or two operands.
pub fn evaluate(op: ScalarOp, dtype: DType, a: u64, b: u64) -> u64 {
    op.eval(&[Scalar::from_bits(dtype, a), Scalar::from_bits(dtype, b)]).bits()
}
