//! The decisions of fusion that a rule cannot be sure of. The partitioner takes the usual side of each unless it is
//! told to depart from that, and says which it met. A cost model can then weigh the plans on both sides.

use std::cell::Cell;

/// One such decision, named for its unusual side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// Store what is computed or permuted and then broadcast, so that its users read it in their own order.
    StoreBroadcast,
    /// Store a reduction's result after the cast that narrows it, and not before.
    StoreNarrowed,
    /// Store a value that both a reduction and later work need, if it is smaller than what it is made of.
    StoreShared,
    /// Keep elementwise work of different sizes apart, if it has only a small tensor in common.
    KeepApart,
    /// Let a kernel that reduces also transpose.
    MixLayouts,
    /// Spread a long row over the device, with a second kernel for what follows it.
    SpreadRows,
    /// Store a value in row-major order, though it is computed from a tensor that lies in another.
    StoreRowMajor,
}

impl Departure {
    /// All of them, in the order in which they are tried.
    pub const ALL: [Self; 7] = {
        use Departure::*;
        [StoreBroadcast, StoreNarrowed, StoreShared, KeepApart, MixLayouts, SpreadRows, StoreRowMajor]
    };
}

/// A set of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Departures(u8);

impl Departures {
    /// The usual side of every decision.
    pub const NONE: Self = Self(0);

    /// The set with one more.
    pub fn with(self, departure: Departure) -> Self {
        Self(self.0 | 1 << departure as u8)
    }

    /// Whether one is in the set.
    pub fn contains(self, departure: Departure) -> bool {
        self.with(departure) == self
    }
}

/// The departures that one partitioning takes, and those that it has had the chance to.
pub(super) struct Crossroads {
    taken: Departures,
    met: Cell<Departures>,
}

impl Crossroads {
    pub fn new(taken: Departures) -> Self {
        Self { taken, met: Cell::default() }
    }

    /// Whether to depart. It is asked only where the answer makes a difference.
    pub fn takes(&self, departure: Departure) -> bool {
        self.met.set(self.met.get().with(departure));
        self.taken.contains(departure)
    }

    pub fn met(&self) -> Departures {
        self.met.get()
    }
}
