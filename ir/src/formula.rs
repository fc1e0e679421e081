//! Numbers that follow from the [outer size](crate::size), such as a launch's grid and its arguments.

use std::ops::{Add, Mul};
use std::sync::Arc;

/// An expression of the outer size, with its value at the size that was planned for. Its arithmetic saturates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Formula {
    value: i64,
    /// A constant has none.
    term: Option<Arc<Term>>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Term {
    Outer,
    Apply(Operation, Formula, Formula),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operation {
    Add,
    Mul,
    Min,
    DivCeil,
    /// The product over this number, rounded up.
    MulOver(i64),
    /// The bits that a value below the first number takes, plus the second.
    Bits,
    /// Two to the power of the second number, over the first and rounded up, as 32 bits with a sign.
    Reciprocal,
}

impl Operation {
    fn evaluate(self, a: i64, b: i64) -> i64 {
        match self {
            Self::Add => a.saturating_add(b),
            Self::Mul => a.saturating_mul(b),
            Self::Min => a.min(b),
            Self::DivCeil => (a as u64).div_ceil(b as u64) as i64,
            Self::MulOver(over) => {
                (a as u128 * b as u128).div_ceil(over as u128).try_into().unwrap_or(i64::MAX)
            }
            Self::Bits => i64::from(u64::BITS - (a as u64 - 1).leading_zeros()) + b,
            Self::Reciprocal => ((1_u64 << b).div_ceil(a as u64) as i32).into(),
        }
    }
}

impl Formula {
    /// The outer size itself, which has this value in the plan.
    pub(crate) fn outer(value: u64) -> Self {
        Self { value: value as i64, term: Some(Arc::new(Term::Outer)) }
    }

    /// A count as a constant.
    pub fn count(count: u64) -> Self {
        count.try_into().unwrap_or(i64::MAX).into()
    }

    fn apply(self, operation: Operation, other: Self) -> Self {
        match (operation, other.value) {
            (Operation::Add, 0) | (Operation::Mul | Operation::DivCeil, 1) if !other.varies() => self,
            _ => {
                let (value, varies) =
                    (operation.evaluate(self.value, other.value), self.varies() || other.varies());
                Self { value, term: varies.then(|| Arc::new(Term::Apply(operation, self, other))) }
            }
        }
    }

    /// The value at the size that was planned for.
    pub fn value(&self) -> i64 {
        self.value
    }

    /// Whether it depends on the outer size.
    pub fn varies(&self) -> bool {
        self.term.is_some()
    }

    /// The value at an outer size.
    pub fn at(&self, outer: u64) -> i64 {
        match self.term.as_deref() {
            None => self.value,
            Some(Term::Outer) => outer as i64,
            Some(Term::Apply(operation, a, b)) => operation.evaluate(a.at(outer), b.at(outer)),
        }
    }

    /// The number that is `planned` at the size that was planned for, and in proportion to this positive one elsewhere.
    pub fn scaled_to(self, planned: u64) -> Self {
        let (over, planned) = (self.value, Self::count(planned));
        if self.varies() { self.apply(Operation::MulOver(over), planned) } else { planned }
    }

    /// The quotient by a positive number, rounded up.
    pub fn div_ceil(self, divisor: impl Into<Self>) -> Self {
        self.apply(Operation::DivCeil, divisor.into())
    }

    /// The lesser of two numbers.
    pub fn min(self, other: impl Into<Self>) -> Self {
        self.apply(Operation::Min, other.into())
    }

    /// The magic multiplier and the shift that divide any value below 2^31 by this number, which is below 2^31 too.
    /// Rounding `2^(31 + bits) / divisor` up makes all those quotients exact.
    pub fn reciprocal(&self) -> [Self; 2] {
        let shift = self.clone().apply(Operation::Bits, 31.into());
        [self.clone().apply(Operation::Reciprocal, shift.clone()), shift]
    }
}

impl From<i64> for Formula {
    fn from(value: i64) -> Self {
        Self { value, term: None }
    }
}

impl<T: Into<Formula>> Add<T> for Formula {
    type Output = Self;

    fn add(self, other: T) -> Self {
        self.apply(Operation::Add, other.into())
    }
}

impl<T: Into<Formula>> Mul<T> for Formula {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        self.apply(Operation::Mul, other.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_formula_gives_what_its_arithmetic_would() {
        let steps = Formula::outer(32) * 7;
        let formula = (steps.clone().div_ceil(steps.div_ceil(40)) * 3 + 5).min(120);
        assert_eq!(formula.value(), formula.at(32));
        for outer in 17..=32_u64 {
            let steps = 7 * outer;
            assert_eq!(formula.at(outer) as u64, (steps.div_ceil(steps.div_ceil(40)) * 3 + 5).min(120));
            assert_eq!(Formula::outer(32).scaled_to(96).at(outer) as u64, 3 * outer);
        }
    }

    #[test]
    fn a_reciprocal_divides_exactly_at_every_size() {
        let [multiplier, shift] = Formula::outer(1 << 20).reciprocal();
        for divisor in [1, 2, 3, 7, 641, 1024, 1_000_003] {
            for value in [0, divisor - 1, divisor, 12_345_678, (1 << 31) - 1] {
                let product = value * u64::from(multiplier.at(divisor) as u32);
                assert_eq!(product >> shift.at(divisor), value / divisor);
            }
        }
    }
}
