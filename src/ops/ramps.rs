//! Indices that count along one of their axes, as `arange(n)` does in `x[arange(n), t]`.
//!
//! They are no data, so the axis that they index is only sliced, and lies side by side with that axis of the others.

use hotfuse_ir::graph::Progression;

use crate::trace::{Extent, Var};

/// The positions that such indices name.
#[derive(Clone, Copy)]
pub(super) struct Ramp {
    /// The axis of the indices along which they count.
    pub along: usize,
    start: u64,
    step: u64,
    len: u64,
}

impl Ramp {
    /// What some indices are, if they count upwards and all lie within an extent.
    pub fn of(indices: Var, extent: Extent) -> Option<Self> {
        (0..indices.rank()).find_map(|along| {
            let found = indices.progression(along).filter(|found| found.step > 0 && !indices.is_empty())?;
            let (start, step) = (u64::try_from(found.first?).ok()?, found.step as u64);
            let len = indices.shape()[along].exact();
            (extent > start + step * (len - 1)).then_some(Self { along, start, step, len })
        })
    }

    /// The ramps among indices of one shape, each beside its extent. No two count along the same axis.
    pub fn among(indices: impl Iterator<Item = (Var, Extent)>) -> Vec<Option<Self>> {
        let mut ramps: Vec<Option<Self>> = Vec::new();
        for (indices, extent) in indices {
            let is_free = |ramp: &Self| ramps.iter().flatten().all(|other| other.along != ramp.along);
            ramps.push(Self::of(indices, extent).filter(is_free));
        }
        ramps
    }

    /// The slices of `x` that it names along an axis.
    pub fn slices(self, x: Var, axis: usize) -> Var {
        if self.covers(x.shape()[axis]) { x } else { x.slice(axis, self.start, self.step, self.len) }
    }

    /// Whether it names every position of an extent.
    pub fn covers(self, extent: Extent) -> bool {
        extent == self.len
    }
}

/// Whether no two indices of a line along `axis` can name one position of an extent, even if one counts from the end.
pub(super) fn are_distinct(indices: Var, axis: usize, extent: Extent) -> bool {
    let stays_apart = |found: Progression| {
        let span = u64::from(found.step.unsigned_abs()).saturating_mul(indices.shape()[axis].exact() - 1);
        extent > span && extent < 1 << 31
    };
    !indices.is_empty()
        && (indices.progression(axis).filter(|found| found.step != 0).is_some_and(stays_apart)
            || indices.is_selection(axis))
}
