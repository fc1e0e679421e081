//! Double-double arithmetic: a value as the unevaluated sum of two floats. Its products need an FMA.

use std::ops::{Add, Mul};

use crate::cpu::codegen::vector::Vector;

#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub high: Vector<'a>,
    /// What `high` lacks, unless that is known to be nothing.
    pub low: Option<Vector<'a>>,
}

impl<'a> Pair<'a> {
    pub fn new(high: Vector<'a>, low: Vector<'a>) -> Self {
        Self { high, low: Some(low) }
    }
}

impl<'a> From<Vector<'a>> for Pair<'a> {
    fn from(high: Vector<'a>) -> Self {
        Self { high, low: None }
    }
}

/// Dekker's Fast2Sum, for which the first term must be zero or the larger.
impl Add for Pair<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let high = self.high + other.high;
        let lost = (self.high - high) + other.high;
        Self::new(high, [self.low, other.low].into_iter().flatten().fold(lost, Add::add))
    }
}

impl Mul for Pair<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let high = self.high * other.high;
        let lost = self.high.mul_add(other.high, -high);
        let crossed = [(self.low, other.high), (other.low, self.high)].into_iter();
        Self::new(high, crossed.fold(lost, |sum, (low, high)| low.map_or(sum, |low| low.mul_add(high, sum))))
    }
}
