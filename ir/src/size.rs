//! The outer size: the one extent of a call that is a symbol, so that one plan serves a range of sizes.
//!
//! Every pass computes with present values. A [`Size`] also says whether it is a multiple of the symbol, whatever
//! decides by one narrows the bounds in [`Outer`], and a launch has a [`Formula`] for each number that follows from it.

use std::cmp::Ordering;
use std::fmt;
use std::ops::RangeInclusive;

use crate::formula::Formula;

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
    /// A power of two that divides each size that is run.
    divisor: u64,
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
        Self { value, least: most / 2 + 1, most, divisor: 1 }
    }

    /// Every size up to this one, for a kernel that is shown to hold for them all.
    pub fn up_to(value: u64) -> Self {
        Self { value, least: 1, most: value, divisor: 1 }
    }

    /// The present value.
    pub fn value(self) -> u64 {
        self.value
    }

    /// The bounds.
    pub fn range(self) -> RangeInclusive<u64> {
        self.least..=self.most
    }

    /// The same bounds, with the largest size as the present one.
    pub fn top(self) -> Self {
        self.at(self.most)
    }

    /// The power of two that each size is known to be a multiple of.
    pub fn divisor(self) -> u64 {
        self.divisor
    }

    /// The same bounds, for the multiples of a power of two within them.
    pub fn in_multiples_of(self, divisor: u64) -> Self {
        Self { divisor, ..self }
    }

    /// Whether a size is within the bounds, and a multiple of the divisor.
    pub fn admits(self, size: u64) -> bool {
        self.range().contains(&size) && size.is_multiple_of(self.divisor)
    }

    /// The sizes that both admit. The present value must be one of them.
    pub fn meet(self, other: Self) -> Self {
        let (least, most) = (self.least.max(other.least), self.most.min(other.most));
        Self { value: self.value, least, most, divisor: self.divisor.max(other.divisor) }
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

    /// Narrows the bounds to sizes at which a heuristic makes one choice, by bisection. The place where the choice
    /// changes is found to within `slack` sizes.
    ///
    /// Two sizes with equal choices are taken to have that choice between them too, so nothing but speed may depend
    /// on it. The present value only picks a side, so every size within the new bounds gives those same bounds.
    pub fn narrow<T: PartialEq>(&mut self, slack: u64, mut choice: impl FnMut(u64) -> T) {
        if self.is_pinned() {
            return;
        }
        let (mut below, mut above) = (self.least, self.most);
        let (mut low, mut high) = (choice(below), choice(above));
        if low == high {
            return;
        }
        while above - below > slack + 1 {
            let middle = below.midpoint(above);
            match choice(middle) {
                found if found == low => below = middle,
                found if found == high => above = middle,
                found if self.value <= middle => (self.most, above, high) = (middle, middle, found),
                found => (self.least, below, low) = (middle + 1, middle, found),
            }
        }
        if self.value <= below { self.most = below } else { self.least = below + 1 }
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
            Formula::outer(self.value) * (size.value / self.value) as i64
        } else {
            (size.value as i64).into()
        }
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
    fn every_size_of_a_narrowed_range_gives_that_range() {
        let choices: [fn(u64) -> u64; 4] = [|_| 0, |n| u64::from(n >= 200), |n| n / 24, |n| n * n % 7];
        for (choice, slack) in choices.into_iter().flat_map(|choice| [(choice, 0), (choice, 5)]) {
            let narrowed = |value| {
                let mut outer = Outer::new(value);
                outer.narrow(slack, choice);
                outer.range()
            };
            for value in 129..=256 {
                let range = narrowed(value);
                assert!(range.contains(&value) && range.clone().all(|other| narrowed(other) == range));
            }
        }
    }

    #[test]
    fn a_threshold_splits_a_range_in_two() {
        for threshold in 130..=256 {
            let [below, above] = [129, 256].map(|value| {
                let mut outer = Outer::new(value);
                outer.narrow(0, |size| size >= threshold);
                outer.range()
            });
            assert_eq!((below, above), (129..=threshold - 1, threshold..=256));
        }
    }
}
