//! How threads work together: shared memory, barriers, and messages between blocks.
//!
//! Two accesses to one place by different threads, of which at least one writes, must be ordered by a barrier whose
//! scope holds both threads, or by an [`Exchange`]. Only a target whose lanes are threads has any of this.

use super::{Address, Load, Reg};
use crate::DType;

/// The lanes of a warp, which an [`Inst::Shuffle`](super::Inst::Shuffle) stays within.
pub const WARP: u32 = 32;

/// A thread's number within its block, written in digits. A mask has a bit for each digit, from the lowest.
///
/// Every digit is binary, but for one that takes the odd factor of the block's size.
#[derive(Clone, Copy, Debug)]
pub struct LaneDigits {
    /// The size of the block.
    pub lanes: u32,
    /// The mask of the odd digit, or 0 if the size is a power of two.
    pub odd_digit: u32,
}

impl LaneDigits {
    /// The mask of the lowest digits of a number that has this many values.
    pub fn covering(values: u32) -> u32 {
        (1 << (values.trailing_zeros() + u32::from(!values.is_power_of_two()))) - 1
    }

    /// The mask of all digits.
    pub fn all(self) -> u32 {
        Self::covering(self.lanes)
    }

    /// The digits that a shuffle can cross. They are the same bits of the thread's number.
    pub fn shuffled(self) -> u32 {
        (WARP - 1) & self.odd_digit.wrapping_sub(1)
    }

    /// How many threads differ only in these digits.
    pub fn count(self, mask: u32) -> u32 {
        let odd = if mask & self.odd_digit == 0 { 1 } else { self.lanes >> self.lanes.trailing_zeros() };
        odd << (mask & !self.odd_digit).count_ones()
    }

    /// Each stretch of neighbouring digits in a mask, from the lowest: the value of its unit, and how many values it has.
    pub fn stretches(self, mut mask: u32) -> impl Iterator<Item = (u32, u32)> {
        std::iter::from_fn(move || {
            let start = (mask != 0).then(|| mask.trailing_zeros())?;
            let stretch = ((1 << (mask >> start).trailing_ones()) - 1) << start;
            mask &= !stretch;
            Some((self.count((1 << start) - 1), self.count(stretch)))
        })
    }
}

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

/// An i64 in global memory by which a block tells those with greater numbers something. It is 0 when the launch starts,
/// and whatever is posted there is one other number, so the word is its own flag. It orders no other access.
///
/// A GPU starts blocks in the order of their numbers, so those that are waited for are running or done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Word {
    /// Where it is.
    pub at: Address,
    /// Whether this thread posts it, or wants it.
    pub when: Reg,
    /// Its value.
    pub value: Reg,
}

/// A step of the copies from global to shared memory that go on while their thread does. They need no register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fetch {
    /// Starts to copy a run of at least 4 bytes. Until that has been awaited, no thread may touch its place.
    Start {
        /// What to read.
        from: Load,
        /// Where to put it, in [`Space::Shared`]. What is not read is unspecified there.
        to: Address,
        /// Whether other accesses want the same lines, so that they should stay in L1. Without that, all the threads
        /// that read a small tensor would queue for one slice of L2.
        cached: bool,
    },
    /// Makes a group of the copies that the thread has started since its last group. There may be none.
    Commit,
    /// Waits until all the thread's groups have arrived, but for this many of the latest.
    Await(u32),
}
