//! Sets of a kernel's axes.

use std::fmt;
use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

use crate::index::{Index, Mask};

/// A set of numbers below 64: axes of a kernel, or dimensions of a schedule.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AxisSet(u64);

impl AxisSet {
    /// The axes that an index mentions.
    pub fn of(index: &Index) -> Self {
        let mut axes = Self::default();
        index.each_var(&mut |var| axes |= Self::only(var.id));
        axes
    }

    /// The axes that a mask mentions.
    pub fn of_mask(mask: &Mask) -> Self {
        mask.conditions().iter().fold(Self::default(), |axes, condition| axes | Self::of(condition.index()))
    }

    /// The set of one axis.
    pub fn only(axis: usize) -> Self {
        Self(1 << axis)
    }

    /// Whether `axis` is a member.
    pub fn contains(self, axis: usize) -> bool {
        self.0 >> axis & 1 == 1
    }

    /// Whether there is no member.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether every member is in `other`.
    #[inline]
    pub fn is_within(self, other: Self) -> bool {
        (self - other).is_empty()
    }

    /// Whether some member is in `other`.
    #[inline]
    pub fn meets(self, other: Self) -> bool {
        !(self & other).is_empty()
    }

    /// The members in increasing order.
    #[inline]
    pub fn iter(self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..(u64::BITS - self.0.leading_zeros()) as usize).filter(move |&axis| self.contains(axis))
    }

    /// The product of the members' extents.
    #[inline]
    pub fn volume(self, extents: &[u64]) -> u64 {
        self.iter().fold(1, |volume: u64, axis| volume.saturating_mul(extents[axis]))
    }
}

impl FromIterator<usize> for AxisSet {
    fn from_iter<I: IntoIterator<Item = usize>>(axes: I) -> Self {
        axes.into_iter().fold(Self::default(), |set, axis| set | Self::only(axis))
    }
}

impl BitOr for AxisSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for AxisSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for AxisSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for AxisSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl fmt::Debug for AxisSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.iter().map(|axis| format!("i{axis}")).collect();
        write!(f, "[{}]", names.join(", "))
    }
}
