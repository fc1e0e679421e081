//! What a kernel writes.

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use super::{AxisSet, Kernel, Load, ValueId};
use crate::collisions::Collisions;
use crate::index::{Atom, Datum, Index, Mask, Var};

/// A write of every element of a tensor, or of those that data names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    /// The buffer's number.
    pub buffer: usize,
    /// The element. Unless this is a scatter, it is linear in the axes.
    pub at: Index,
    /// The value. Unless this is a scatter, it varies over no other axes than `at`.
    pub value: ValueId,
    /// How a write at positions from data is made. Unless its writes agree, it is its kernel's only store, and that
    /// reduces only over taps. On a CPU it always is.
    pub scatter: Option<Scatter>,
}

/// What is particular to a write at positions from data. The buffer's other elements stay as they are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scatter {
    /// Where an element is written.
    pub when: Mask,
    /// What becomes of the elements that go to one place.
    pub collisions: Collisions,
    /// Among those, each is written once, in ascending order of this. It is 0 if the collisions are idempotent.
    pub turn: Index,
}

impl Store {
    /// A write of every element.
    pub fn new(buffer: usize, at: Index, value: ValueId) -> Self {
        Self { buffer, at, value, scatter: None }
    }

    /// Its position, and the indices of its mask and its turn.
    pub fn indices(&self) -> impl Iterator<Item = &Index> {
        let own = self.scatter.iter().flat_map(|Scatter { when, turn, .. }| {
            when.conditions().iter().map(|condition| condition.index()).chain([turn])
        });
        std::iter::once(&self.at).chain(own)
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
        let scatter = self.scatter.as_ref().map(|old| Scatter {
            when: old.when.map(index),
            turn: index(&old.turn),
            ..*old
        });
        Self { buffer: self.buffer, at: index(&self.at), value: operand(self.value), scatter }
    }
}

impl Kernel {
    /// The values that its stores need.
    pub fn roots(&self) -> impl Iterator<Item = ValueId> {
        self.stores.iter().flat_map(Store::operands)
    }

    /// The loads that its stores need.
    pub fn live_loads(&self) -> impl Iterator<Item = (ValueId, &Load)> {
        let is_live = self.reachable(self.roots(), |_| false);
        self.loads().filter(move |(id, _)| is_live[id.index()])
    }

    /// The axes at each point of which a store is made.
    pub fn axes_of(&self, store: &Store) -> AxisSet {
        store.indices().fold(self[store.value].axes, |axes, index| axes | AxisSet::of(index))
    }

    /// Whether it writes at positions from data.
    pub fn scatters(&self) -> bool {
        self.stores.iter().any(|store| store.scatter.is_some())
    }

    /// If different elements may be written to one place: the axes that they differ along, in the order of their turns.
    pub fn colliding(&self) -> Option<Vec<usize>> {
        let mut scatters = self.stores.iter().filter_map(|store| Some((store, store.scatter.as_ref()?)));
        let (store, scatter) = scatters.find(|(_, scatter)| scatter.collisions != Collisions::Agree)?;
        let mut axes = Vec::from_iter(self.shared().iter().filter(|&axis| store.at.coefficient(axis) == 0));
        axes.sort_by_key(|&axis| Reverse(scatter.turn.coefficient(axis)));
        Some(axes)
    }

    /// If single elements are read or written in most cache lines of a stretch: positions that go evenly over that stretch.
    pub fn swept(&self, at: &Index) -> Option<Index> {
        const MOST_PLACES_A_VALUE: u64 = 16;
        self.strewn(at, MOST_PLACES_A_VALUE)
    }

    /// Whether a store writes single elements along lines, and so many that their misses cost more than to have the lines cached.
    pub fn wants_lines_cached(&self, store: &Store) -> bool {
        const MOST_PLACES_A_VALUE: u64 = 256;
        store.scatter.is_some() && self.strewn(&store.at, MOST_PLACES_A_VALUE).is_some()
    }

    fn strewn(&self, at: &Index, most_places_a_value: u64) -> Option<Index> {
        let mut data = at.terms().iter().filter(|(atom, _)| !matches!(atom, Atom::Var(_)));
        let (Some((Atom::Data(places), 1)), None) = (data.next(), data.next()) else { return None };
        let own = at.linear().map(|(var, scale)| Index::var(var.id, var.extent) * scale);
        let start = own.fold(Index::from(at.offset()), |sum, term| sum + term);
        let mut others = (AxisSet::of(at) - AxisSet::of(&start)).iter();
        let (Some(along), None) = (others.next(), others.next()) else { return None };
        let step = places.extent.div_ceil(self.axes[along]);
        (step <= most_places_a_value).then(|| start + Index::var(along, self.axes[along]) * step as i64)
    }

    /// The same for a load that has no mask, and whose stretch moves along an axis.
    pub fn swept_along(&self, load: &Load, axis: usize) -> Option<Index> {
        let has_lines = load.at.coefficient(axis) != 0 && load.valid.and(&load.needed).is_always();
        self.swept(&load.at).filter(|_| has_lines)
    }

    /// What [`Self::colliding`] gives, if on a GPU too they have to be written in turn.
    pub fn colliding_in_warp(&self) -> Option<Vec<usize>> {
        let is_free = |store: &Store| {
            store
                .scatter
                .as_ref()
                .is_none_or(|it| it.collisions.suit_any_thread(self.buffers[store.buffer].dtype))
        };
        self.colliding().filter(|_| !self.stores.iter().all(is_free))
    }
}
