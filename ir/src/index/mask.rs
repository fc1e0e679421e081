//! Conditions on indices, and their conjunctions.

use std::cell::LazyCell;
use std::fmt;

use super::{Index, Var};

/// The claim that an index is not negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Condition(Index);

impl Condition {
    /// `index >= 0`. Terms too small to change the sign are dropped, so that the elements of one
    /// vector often share a condition.
    pub fn non_negative(mut index: Index) -> Self {
        let (low, high) = index.range();
        if low >= 0 || high < 0 {
            return Self(if low >= 0 { 0 } else { -1 }.into());
        }
        index = index.without_quotient().unwrap_or(index);
        while let Some((_, coarse, _)) = index.factor(0) {
            index = coarse;
        }
        Self(index)
    }

    /// `a < b`.
    pub fn less(a: Index, b: Index) -> Self {
        Self::non_negative(b - a + -1)
    }

    /// The index that is claimed not to be negative.
    #[inline]
    pub fn index(&self) -> &Index {
        &self.0
    }

    /// The truth, if it is the same for all values of the variables.
    #[inline]
    pub fn known(&self) -> Option<bool> {
        self.0.as_constant().map(|value| value >= 0)
    }

    /// The opposite claim.
    pub fn negated(&self) -> Self {
        Self::less(self.0.clone(), 0.into())
    }

    /// Whether `other` holds wherever this does, as far as a glance shows.
    pub fn implies(&self, other: &Self) -> bool {
        self.0.terms == other.0.terms && self.0.constant <= other.0.constant
    }

    /// Whichever of the two holds wherever either does. One may have lost its small terms, and been
    /// scaled down for it.
    fn looser<'a>(&'a self, other: &'a Self) -> Option<&'a Self> {
        if self.0.terms == other.0.terms {
            return Some(self.max(other));
        }
        let largest =
            |condition: &Self| condition.0.terms.iter().map(|(_, scale)| scale.abs()).max().unwrap_or(1);
        let (fine, coarse) = if largest(self) >= largest(other) { (self, other) } else { (other, self) };
        let scale = largest(fine) / largest(coarse);
        let (low, high) = (fine.0.clone() - coarse.0.clone() * scale).range();
        if low >= 0 { Some(fine) } else { (high < scale).then_some(coarse) }
    }
}

/// Conditions that all hold. The default has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Mask(Vec<Condition>);

impl Mask {
    /// `0 <= index < extent`.
    pub fn within(index: &Index, extent: u64) -> Self {
        Self::from_iter([
            Condition::non_negative(index.clone()),
            Condition::less(index.clone(), (extent as i64).into()),
        ])
    }

    /// The conditions, in a canonical order.
    #[inline]
    pub fn conditions(&self) -> &[Condition] {
        &self.0
    }

    /// Whether there is nothing to test.
    #[inline]
    pub fn is_always(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the mask is known to hold nowhere.
    #[inline]
    pub fn is_never(&self) -> bool {
        self.0.first().is_some_and(|condition| condition.known() == Some(false))
    }

    /// Adds a condition.
    pub fn require(&mut self, condition: Condition) {
        if condition.known() == Some(true)
            || self.is_never()
            || self.0.iter().any(|mine| mine.implies(&condition))
        {
            return;
        }
        let opposite = LazyCell::new(|| condition.negated());
        if condition.known() == Some(false) || self.0.iter().any(|mine| mine.implies(&opposite)) {
            self.0 = vec![Condition((-1).into())];
            return;
        }
        self.0.retain(|mine| !condition.implies(mine));
        let at = self.0.partition_point(|mine| *mine < condition);
        self.0.insert(at, condition);
    }

    /// Where both hold.
    pub fn and(&self, other: &Self) -> Self {
        if self.is_always() {
            return other.clone();
        }
        let mut both = self.clone();
        other.0.iter().for_each(|condition| both.require(condition.clone()));
        both
    }

    /// A mask that holds wherever either does, and perhaps elsewhere.
    pub fn or(&self, other: &Self) -> Self {
        if self.is_never() || other.is_never() {
            return if self.is_never() { other.clone() } else { self.clone() };
        }
        self.0
            .iter()
            .filter_map(|mine| other.0.iter().find_map(|theirs| mine.looser(theirs)))
            .cloned()
            .collect()
    }

    /// Whether `other` holds wherever this does, as far as a glance shows.
    pub fn implies(&self, other: &Self) -> bool {
        self.is_never() || other.0.iter().all(|theirs| self.0.iter().any(|mine| mine.implies(theirs)))
    }

    /// About what share of the variables' values the mask holds for, from an even sample of them.
    pub fn share(&self) -> f64 {
        const SAMPLES: u32 = 512;
        if self.is_always() {
            return 1.0;
        }
        let holds = |sample: &u32| {
            // Multiples of unrelated irrational numbers spread evenly over every variable at once.
            let value = |var: Var| {
                let turn = (f64::from(*sample) + 0.5) * (4.0 * var.id as f64 + 2.0).sqrt();
                (turn.fract() * var.extent as f64) as i64
            };
            self.0.iter().all(|condition| condition.0.evaluate(&value) >= 0)
        };
        (0..SAMPLES).filter(holds).count() as f64 / f64::from(SAMPLES)
    }

    /// The conditions for which `keep` is true.
    pub fn filter(&self, keep: impl Fn(&Condition) -> bool) -> Self {
        Self(self.0.iter().filter(|condition| keep(condition)).cloned().collect())
    }

    /// The mask with each condition's index replaced.
    pub fn map(&self, replace: impl Fn(&Index) -> Index) -> Self {
        self.0.iter().map(|condition| Condition::non_negative(replace(&condition.0))).collect()
    }
}

impl FromIterator<Condition> for Mask {
    fn from_iter<I: IntoIterator<Item = Condition>>(conditions: I) -> Self {
        let mut mask = Self::default();
        conditions.into_iter().for_each(|condition| mask.require(condition));
        mask
    }
}

impl From<Condition> for Mask {
    fn from(condition: Condition) -> Self {
        Self::from_iter([condition])
    }
}

impl fmt::Display for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tests: Vec<_> = self.0.iter().map(|condition| format!("{} >= 0", condition.0)).collect();
        if tests.is_empty() { f.write_str("true") } else { f.write_str(&tests.join(" and ")) }
    }
}
