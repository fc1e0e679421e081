//! Finds out which elements go to the same place, and combines them in an order that follows from the indices alone.
//!
//! A few elements or places are simply compared with each other. More are taken in `turns`, or by a GPU's `atomics`. Where both
//! would be slow they are `sorted` by their places, so that each place has a run of elements to total. Nothing here has a gradient.

mod atomics;
mod runs;
mod sorted;
mod turns;

use hotfuse_ir::graph::{Collisions, Reduction};
use hotfuse_ir::{DType, ScalarOp};

use crate::Result;
use crate::trace::{Extent, Machine, Shape, Var, index_dtype};
use runs::Runs;
pub(super) use turns::merged;

/// Comparing each key with each place is in proportion to the data while a line has at most this many places, or keys.
const FEW: u64 = 32;
const FEW_KEYS: u64 = 12;
/// The same where each key stands for a slice of at least [`WIDE`] elements, so that sorting the keys is next to free.
const FEW_SLICES: u64 = 4;
const WIDE: u64 = 8;
/// The pairs of keys that are compared in less time than it takes to claim their places.
const QUICK_PAIRS: u64 = 1 << 18;
/// The same where that takes no launch of its own.
const FUSED_PAIRS: u64 = 1 << 20;
/// Keys are scarce with this many places for each, in a result of this many elements.
const PLACES_A_SCARCE_KEY: u64 = 8;
const LARGE_TABLE: u64 = 1 << 20;

/// The comparisons that cost less than the launches of any other way.
fn negligible() -> u64 {
    match Machine::current() {
        Machine::Gpu => 1 << 22,
        Machine::Cpu => 1 << 12,
    }
}

/// Whether to compare `count` keys with `len` places, in a result of so many `elements` that has so many `lines` of keys.
pub(super) fn are_few(count: Extent, len: Extent, elements: Extent, lines: Extent) -> bool {
    len <= FEW_SLICES
        || count <= FEW_SLICES
        || Machine::current() == Machine::Gpu
            && elements / len < lines * WIDE.into()
            && (len <= FEW || count <= FEW_KEYS)
        || count * elements <= negligible()
}

/// For each element of some lines, the place in `0..len` that it goes to. Along the other axes, keys of extent 1 are
/// shared by all lines.
#[derive(Clone, Copy)]
pub(super) struct Keys {
    /// They are `len` for an element that goes nowhere.
    keys: Var,
    /// The same as positions that count only where they exist.
    at: Var,
    exists: Var,
    axis: usize,
    len: u64,
}

impl Keys {
    /// Keys from positions, which count only where they exist. There is at least one element, and one place.
    pub fn new(at: Var, exists: Var, axis: usize, len: u64) -> Self {
        Self { keys: at.when(exists, len as i64).cast(index_dtype(len)), at, exists, axis, len }
    }

    /// The elements in a line.
    fn count(self) -> u64 {
        self.keys.shape()[self.axis].exact()
    }

    fn lines(self) -> Extent {
        self.keys.count() / self.count().into()
    }

    /// Each element's position in its line.
    pub fn positions(self) -> Var {
        Var::iota(index_dtype(self.count()), &self.keys.shape(), self.axis)
    }

    /// A shape like that of `x`, with a position for each place.
    pub fn of_places(self, x: Var) -> Shape {
        let mut shape = x.shape();
        shape[self.axis] = self.len.into();
        shape
    }

    pub fn suit_comparing(self, values: Var) -> bool {
        are_few(
            self.count().into(),
            self.len.into(),
            self.of_places(values).into_iter().product(),
            self.lines(),
        )
    }

    /// For each place, the reduction of the values that go there, with `nothing` in place of the others.
    fn compared(self, reduction: Reduction, values: Var, nothing: Var) -> Var {
        let (axis, shape) = (self.axis, self.of_places(values));
        let goes_there = self.keys.with_axis(axis + 1).one_hot(axis + 1, self.len.into());
        values
            .detach()
            .with_axis(axis + 1)
            .when(goes_there, nothing)
            .reduce(reduction, &[axis])
            .reshape(&shape)
    }

    /// For each place, the reduction of the values that go there. They are 32 or 64 bits wide.
    pub fn totals(self, reduction: Reduction, values: Var) -> Result<Var> {
        Ok(if self.suit_comparing(values) {
            self.compared(reduction, values, Var::constant((reduction.empty)(values.dtype()), &[]))
        } else if self.suit_turns(reduction, values) {
            self.in_turn(reduction, values)
        } else if self.suit_atomics(scalar_op(reduction), values) {
            self.atomically(reduction, values)
        } else if self.are_scarce(values) {
            self.scarce_totals(reduction, values, values.dtype())?
        } else {
            Runs::of(self.keys, self.axis, self.len)?.totals(reduction, values)
        })
    }

    /// Cuts each line into stretches, and reduces the tables of totals that `total` gives for those.
    fn in_stretches(
        self,
        stretches: u64,
        reduction: Reduction,
        values: Var,
        total: impl FnOnce(Self, Var) -> Var,
    ) -> Var {
        let (axis, count) = (self.axis, self.count());
        if stretches == 1 {
            return total(self, values);
        }
        let each = count.div_ceil(stretches);
        let cut = |x: Var| {
            let mut shape = x.shape();
            shape[axis] = count.into();
            let padded = x.broadcast(&shape).pad(axis, 0, stretches * each - count, 0);
            shape[axis] = each.into();
            shape.insert(axis, stretches.into());
            padded.reshape(&shape)
        };
        let keys = Self::new(cut(self.at), cut(self.exists), axis + 1, self.len);
        total(keys, cut(values)).reduce(reduction, &[axis]).without_axis(axis)
    }

    /// Whether a GPU would spend most of its time on places that nothing goes to, were it to keep anything for each.
    pub fn are_scarce(self, values: Var) -> bool {
        Machine::current() == Machine::Gpu
            && self.count() <= self.len / PLACES_A_SCARCE_KEY
            && self.width(values) < WIDE
            && self.of_places(values).into_iter().product::<Extent>() >= LARGE_TABLE
            && !self.suit_comparing(values)
    }

    /// The same as [`Self::totals`], in any dtype. Each is found at the last value that goes to its place, so that the
    /// other places are only filled.
    pub fn scarce_totals(self, reduction: Reduction, values: Var, dtype: DType) -> Result<Var> {
        let lasts = self.lasts();
        let among = Self::new(lasts, self.exists, self.axis, self.count());
        let totals = match Machine::current() {
            Machine::Cpu => among.in_turn(reduction, values),
            Machine::Gpu => among.totals(reduction, values)?,
        };
        let empty = Var::constant((reduction.empty)(values.dtype()).cast(dtype), &self.of_places(totals));
        let is_last = self.exists & lasts.eq(self.positions());
        Ok(empty.put(totals.cast(dtype), is_last, &[(self.axis, self.at)], Collisions::Agree))
    }

    /// For each place, how many of `values` go there.
    pub fn counts(self, values: Var) -> Var {
        let one = self.keys.full_like(1.0).cast(index_dtype(self.count()));
        if self.suit_comparing(values) {
            self.compared(Reduction::SUM, one, one.full_like(0.0).unbroadcast())
        } else if Machine::current() == Machine::Cpu {
            self.in_turn(Reduction::SUM, one)
        } else {
            self.atomically(Reduction::SUM, one)
        }
    }

    /// For each place, the position of the last element that goes there, or -1.
    pub fn winners(self) -> Var {
        let positions = self.positions().broadcast(&self.keys.shape());
        let none = positions.full_like(-1.0).unbroadcast();
        if self.suit_comparing(positions) {
            return self.compared(Reduction::MAX, positions, none);
        }
        self.claimed(none.broadcast(&self.of_places(positions)))
    }

    fn claimed(self, unclaimed: Var) -> Var {
        if Machine::current() == Machine::Cpu {
            return self.merged_into(unclaimed, ScalarOp::Max, self.positions());
        }
        let goes = self.keys.lt(self.len as i64);
        unclaimed.put(self.positions(), goes, &[(self.axis, self.keys)], Collisions::Merge(ScalarOp::Max))
    }

    /// Whether each key can be compared with all others of its line.
    pub fn suit_pairing(self) -> bool {
        self.count() <= FEW || self.keys.count() * self.count().into() <= negligible()
    }

    /// For each element that goes somewhere, whether it is the last that goes to its place.
    pub fn are_last(self, values: Var) -> Var {
        let (axis, count, slice) = (self.axis, self.count(), (values.count() / self.keys.count()).exact());
        // With a later key for each element of its slice, a GPU compares them in the kernel that writes the slice.
        let others = count.next_multiple_of(slice);
        let pairs = self.keys.count().exact().saturating_mul(others);
        if Machine::current() == Machine::Cpu || count == 1 || pairs > FUSED_PAIRS {
            return self.lasts().eq(self.positions());
        }
        let theirs = self.keys.pad(axis, 0, others - count, -1).with_axis(axis);
        let [own, other] = [axis, axis + 1].map(|it| {
            let mut shape = theirs.shape();
            shape[axis] = count.into();
            Var::iota(index_dtype(others), &shape, it)
        });
        let is_overwritten = theirs.eq(self.keys.with_axis(axis + 1)) & other.gt(own);
        is_overwritten.cast(DType::I32).reduce(Reduction::MAX, &[axis + 1]).without_axis(axis + 1).eq(0)
    }

    /// For each element that goes somewhere, the position of the last that goes to the same place. This takes no time
    /// for the places that none goes to.
    pub fn lasts(self) -> Var {
        let (axis, count, positions) = (self.axis, self.count(), self.positions());
        if count == 1 {
            return self.keys.full_like(0.0).cast(positions.dtype());
        }
        if self.suit_pairing() && (count <= FEW || self.keys.count() * count.into() <= QUICK_PAIRS) {
            let is_same = self.keys.with_axis(axis + 1).eq(self.keys.with_axis(axis));
            let last = positions.with_axis(axis).when(is_same, -1).reduce(Reduction::MAX, &[axis + 1]);
            return last.reshape(&self.keys.shape());
        }
        let unclaimed = Var::placed(&self.of_places(self.keys), positions.full_like(-1.0), axis, self.keys);
        looked_up(self.claimed(unclaimed), axis, self.keys)
    }
}

/// From each line along `axis`, the elements at some positions, or the nearest ones.
pub(super) fn looked_up(source: Var, axis: usize, positions: Var) -> Var {
    let positions = positions.cast(DType::I64).with_axis(axis + 1);
    source.detach().with_axis(axis).nearest(axis + 1, positions).without_axis(axis + 1)
}

fn scalar_op(reduction: Reduction) -> ScalarOp {
    reduction.monoid.combiner().scalar_op().expect("the state is one value")
}
