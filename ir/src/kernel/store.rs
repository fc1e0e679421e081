//! What a kernel writes.

use smallvec::{SmallVec, smallvec};

use super::{AxisSet, Kernel, ValueId};
use crate::index::{Datum, Index, Mask, Var};

/// A write of every element of a tensor, or of those that data names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    /// The buffer's number.
    pub buffer: usize,
    /// The element. Unless this is a scatter, it is linear in the axes.
    pub at: Index,
    /// The value. Unless this is a scatter, it varies over no other axes than `at`.
    pub value: ValueId,
    /// How a write at positions from data is made. It is its kernel's only store, and that reduces only over taps.
    pub scatter: Option<Scatter>,
}

/// What is particular to a write at positions from data. The buffer's other elements stay as they are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scatter {
    /// Where an element is written.
    pub when: Mask,
    /// See [`Put::keeps_greatest`](crate::graph::Put::keeps_greatest).
    pub keeps_greatest: bool,
}

impl Store {
    /// A write of every element.
    pub fn new(buffer: usize, at: Index, value: ValueId) -> Self {
        Self { buffer, at, value, scatter: None }
    }

    /// Its position, and the indices of its mask.
    pub fn indices(&self) -> impl Iterator<Item = &Index> {
        let conditions = self.scatter.iter().flat_map(|scatter| scatter.when.conditions());
        std::iter::once(&self.at).chain(conditions.map(|condition| condition.index()))
    }

    /// The values that stand in its indices, each with its extent.
    pub fn data(&self) -> Vec<(ValueId, u64)> {
        ValueId::data_in(self.indices())
    }

    /// Its value, and then its [`data`](Self::data).
    pub fn operands(&self) -> SmallVec<[ValueId; 4]> {
        let mut operands = smallvec![self.value];
        if self.scatter.is_some() {
            operands.extend(self.data().into_iter().map(|(id, _)| id));
        }
        operands
    }

    /// The same store over other axes, with other operands.
    pub fn rewritten(&self, axis: &impl Fn(Var) -> Index, operand: &impl Fn(ValueId) -> ValueId) -> Self {
        let datum = |old: &Datum| old.rewritten(axis, operand);
        let index = |old: &Index| old.rewritten(axis, &datum);
        let scatter = self.scatter.as_ref().map(|old| Scatter { when: old.when.map(index), ..*old });
        Self { buffer: self.buffer, at: index(&self.at), value: operand(self.value), scatter }
    }
}

impl Kernel {
    /// The values that its stores need.
    pub fn roots(&self) -> impl Iterator<Item = ValueId> {
        self.stores.iter().flat_map(Store::operands)
    }

    /// The axes at each point of which a store is made.
    pub fn axes_of(&self, store: &Store) -> AxisSet {
        store.indices().fold(self[store.value].axes, |axes, index| axes | AxisSet::of(index))
    }

    /// Whether it writes at positions from data.
    pub fn scatters(&self) -> bool {
        self.stores.iter().any(|store| store.scatter.is_some())
    }
}
