//! The outer size: the one extent of a call that is a symbol, so that one plan serves a range of sizes.
//!
//! Every pass computes with present values. A [`Size`] also says whether it is a multiple of the symbol, whatever
//! decides by one narrows the bounds in [`Outer`], and a launch has a [`Formula`] for each number that follows from it.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, Mul, RangeInclusive};
use std::sync::Arc;

/// An extent or a count: a constant, or a whole multiple of the outer size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Size {
    /// Its value at the present outer size.
    pub value: u64,
    /// Whether it is a multiple of the outer size.
    pub varies: bool,
}

impl From<u64> for Size {
    fn from(value: u64) -> Self {
        Self { value, varies: false }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

/// The outer size's present value, and the bounds within which all that has been decided so far still holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Outer {
    value: u64,
    least: u64,
    most: u64,
}

/// That of a program in which nothing varies.
impl Default for Outer {
    fn default() -> Self {
        Self::new(1)
    }
}

impl Outer {
    /// Starts with the sizes that round up to the same power of two.
    ///
    /// Plans are made for the top of their range. Every size of a range gives that same range, so the order of a
    /// sum does not depend on which of them came first. No range mixes 1, which broadcasts, with other sizes.
    pub fn new(value: u64) -> Self {
        debug_assert!(value > 0);
        let most = value.next_power_of_two();
        Self { value, least: most / 2 + 1, most }
    }

    /// The present value.
    pub fn value(self) -> u64 {
        self.value
    }

    /// The bounds.
    pub fn range(self) -> RangeInclusive<u64> {
        self.least..=self.most
    }

    /// Whether only the present value is left.
    pub fn is_pinned(self) -> bool {
        self.least == self.most
    }

    /// Leaves only the present value.
    pub fn pin(&mut self) {
        (self.least, self.most) = (self.value, self.value);
    }

    /// The same bounds, with another of their values as the present one.
    pub fn at(self, value: u64) -> Self {
        assert!(self.range().contains(&value), "the size {value} is outside {:?}", self.range());
        Self { value, ..self }
    }

    /// What a size is at another outer size.
    pub fn resize(self, size: Size, outer: u64) -> u64 {
        match size.varies && outer != self.value {
            true => (size.value / self.value).saturating_mul(outer),
            false => size.value,
        }
    }

    /// Compares two sizes, and narrows the bounds to where the answer is the same.
    pub fn compare(&mut self, a: Size, b: Size) -> Ordering {
        if a.varies != b.varies && !self.is_pinned() {
            let (varying, constant) = if a.varies { (a.value, b.value) } else { (b.value, a.value) };
            let factor = varying / self.value;
            match varying.cmp(&constant) {
                Ordering::Less => self.most = self.most.min((constant - 1) / factor),
                Ordering::Equal => self.pin(),
                Ordering::Greater => self.least = self.least.max(constant / factor + 1),
            }
        }
        a.value.cmp(&b.value)
    }

    /// The product, saturating. One that is no multiple of the outer size pins that.
    pub fn multiply(&mut self, a: Size, b: Size) -> Size {
        let value = a.value.saturating_mul(b.value);
        let is_linear = !(a.varies && b.varies) && value != u64::MAX;
        if !is_linear && (a.varies || b.varies) {
            self.pin();
        }
        Size { value, varies: is_linear && value > 0 && (a.varies || b.varies) }
    }

    /// The quotient, rounded down. One that is neither a constant nor a multiple of the outer size pins that.
    pub fn divide(&mut self, a: Size, b: Size) -> Size {
        let value = a.value / b.value;
        let varies = a.varies && !b.varies && (a.value / self.value).is_multiple_of(b.value);
        if a.varies != b.varies && !varies {
            self.pin();
        }
        Size { value, varies }
    }

    /// A size as a formula.
    pub fn formula(self, size: Size) -> Formula {
        if size.varies && !self.is_pinned() {
            let outer = Formula { value: self.value as i64, term: Some(Arc::new(Term::Outer)) };
            outer * (size.value / self.value) as i64
        } else {
            (size.value as i64).into()
        }
    }
}

/// A number that is not smaller at a larger outer size, with its value at the size that was planned for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Formula {
    value: i64,
    /// A constant has none.
    term: Option<Arc<Term>>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Term {
    Outer,
    Sum(Formula, Formula),
    /// Times the first number and over the second, rounded up.
    Scaled(Formula, i64, i64),
    AtMost(Formula, i64),
}

impl Term {
    fn evaluate(&self, outer: i64, operand: impl Fn(&Formula) -> i64) -> i64 {
        match self {
            Self::Outer => outer,
            Self::Sum(a, b) => operand(a).saturating_add(operand(b)),
            Self::Scaled(a, times, 1) => operand(a).saturating_mul(*times),
            Self::Scaled(a, times, over) => {
                let scaled = (operand(a) as u128 * *times as u128).div_ceil(*over as u128);
                scaled.try_into().unwrap_or(i64::MAX)
            }
            Self::AtMost(a, most) => operand(a).min(*most),
        }
    }
}

impl Formula {
    fn of(term: Term, varies: bool) -> Self {
        Self { value: term.evaluate(0, Self::value), term: varies.then(|| Arc::new(term)) }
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
        self.term.as_ref().map_or(self.value, |term| term.evaluate(outer as i64, |operand| operand.at(outer)))
    }

    /// This number times `times` over `over`, rounded up. None of the three is negative.
    pub fn scaled(self, times: i64, over: i64) -> Self {
        let varies = self.varies();
        if times == over { self } else { Self::of(Term::Scaled(self, times, over), varies) }
    }

    /// The quotient, rounded up.
    pub fn div_ceil(self, divisor: u64) -> Self {
        self.scaled(1, divisor as i64)
    }

    /// The lesser of this number and `most`.
    pub fn at_most(self, most: u64) -> Self {
        let varies = self.varies();
        Self::of(Term::AtMost(self, most as i64), varies)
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
        let other = other.into();
        let varies = self.varies() || other.varies();
        if other == 0.into() { self } else { Self::of(Term::Sum(self, other), varies) }
    }
}

impl Mul<i64> for Formula {
    type Output = Self;

    fn mul(self, factor: i64) -> Self {
        self.scaled(factor, 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn multiple(factor: u64, outer: u64) -> Size {
        Size { value: factor * outer, varies: true }
    }

    #[test]
    fn a_comparison_leaves_exactly_the_sizes_that_give_its_answer() {
        for (factor, constant) in [(1, 0), (1, 20), (3, 60), (3, 61), (4, 68), (5, 160), (2, 1000)] {
            let answer = |value| {
                let mut outer = Outer::new(value);
                (outer.compare(constant.into(), multiple(factor, value)), outer.range())
            };
            for value in 17..=32 {
                let (ordering, range) = answer(value);
                let same = (17..=32).filter(|other| constant.cmp(&(factor * other)) == ordering);
                assert!(range.eq(same), "{constant} and {factor} * {value}");
            }
        }
    }

    #[test]
    fn arithmetic_that_is_not_linear_pins() {
        let outcome = |work: &dyn Fn(&mut Outer) -> Size| {
            let mut outer = Outer::new(24);
            (work(&mut outer), outer.is_pinned())
        };
        assert_eq!(outcome(&|outer| outer.multiply(multiple(2, 24), 3.into())), (multiple(6, 24), false));
        assert_eq!(outcome(&|outer| outer.divide(multiple(6, 24), 3.into())), (multiple(2, 24), false));
        assert_eq!(outcome(&|outer| outer.divide(multiple(6, 24), multiple(2, 24))), (3.into(), false));
        assert_eq!(outcome(&|outer| outer.multiply(multiple(1, 24), multiple(1, 24))), (576.into(), true));
        assert_eq!(outcome(&|outer| outer.divide(multiple(2, 24), 3.into())), (16.into(), true));
        assert_eq!(outcome(&|outer| outer.divide(48.into(), multiple(1, 24))), (2.into(), true));
    }

    #[test]
    fn a_formula_gives_what_its_arithmetic_would() {
        let formula = (Outer::new(32).formula(multiple(7, 32)).div_ceil(4) * 3 + 5).at_most(150);
        assert_eq!(formula.value(), formula.at(32));
        for outer in 17..=32 {
            assert_eq!(formula.at(outer) as u64, ((7 * outer).div_ceil(4) * 3 + 5).min(150));
        }
    }
}
