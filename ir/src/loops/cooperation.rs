//! How threads work together: shared memory, barriers, and messages between the blocks of a cluster.
//!
//! Two accesses to one place by different threads, of which at least one writes, must be ordered by a barrier whose
//! scope holds both threads, or by an [`Exchange`]. Only a target whose lanes are threads has any of this.

use super::{Address, Reg};
use crate::DType;

/// The lanes of a warp, which an [`Inst::Shuffle`](super::Inst::Shuffle) stays within.
pub const WARP: u32 = 32;

/// The memory that an [`Address`] is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// One of [`Program::buffers`](super::Program::buffers).
    Global,
    /// One of [`Program::shared`](super::Program::shared), in this block. A load has no condition and no clip.
    Shared,
    /// The same, in the cluster's block of this rank. That block must not end before a barrier has followed.
    Remote(Reg),
}

/// A stretch of a block's shared memory, which starts undefined. Buffers that are used at different times may overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shared {
    /// The type of its elements.
    pub dtype: DType,
    /// Where it starts, in bytes. Shared memory itself is aligned for the widest access.
    pub start: u32,
    /// The number of its elements.
    pub len: u32,
}

impl Shared {
    /// Where it ends, in bytes.
    pub fn end(&self) -> u32 {
        self.start + self.len * self.dtype.bytes() as u32
    }
}

/// The threads that a barrier waits for, and whose accesses it orders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scope {
    /// Those of one warp.
    Warp,
    /// Those of one block.
    Block,
    /// Those of one cluster. It is slow, since it waits for all earlier stores and empties the L1 cache.
    Cluster,
    /// All of the launch, whose blocks must then fit on the device at once, and be in no cluster.
    Grid,
}

/// A step of the exchange by which the blocks of a cluster write to each other's shared memory with no barrier.
///
/// The exchange goes in turns, counted from 0. A block has at most two under way: nothing may be sent to it in a turn
/// until it has received the turn two before. Every thread takes each step but `Send`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Exchange {
    /// Gets the block ready to receive, and tells the cluster so. It comes first, and once.
    Open,
    /// Waits until every block is ready. It comes once, before any `Send` and any barrier of the cluster.
    AwaitOpen,
    /// Writes one element of 4 or 8 bytes, which may be read once its turn has been received.
    Send {
        /// Where to, in [`Space::Remote`].
        to: Address,
        /// The value.
        value: Reg,
        /// The turn.
        turn: Reg,
    },
    /// Waits for all that is sent to this block in a turn. What a sender did before it sent is then ordered before
    /// what this block does next.
    Receive {
        /// The turn.
        turn: Reg,
        /// How many bytes that is.
        bytes: u32,
    },
}
