//! The tree by which the blocks that share a scanned line learn the total of all that comes before them.
//!
//! Each block posts its own total, and merges those of the earlier blocks in its group. The last block of a group then posts
//! the group's total, a level up, and so on. Unlike a look-back that stops at whichever block happens to have finished, the
//! tree is fixed, and so are the bits of a sum.

use hotfuse_ir::DType;
use hotfuse_ir::index::Index;

/// The tree of one line.
#[derive(Clone, Copy)]
pub(crate) struct Tree {
    /// The blocks.
    leaves: u64,
    /// The totals in a group.
    pub radix: u64,
    pub levels: u32,
    /// The totals that each lane waits for at each level.
    pub polls: u64,
}

impl Tree {
    /// The most totals that a lane waits for at once, to save a level.
    const MOST_POLLS: u64 = 4;

    /// The flattest tree over several blocks that have so many lanes along the line.
    pub fn new(leaves: u64, lanes: u32) -> Self {
        let digits = leaves.next_power_of_two().ilog2();
        let levels = digits.div_ceil((u64::from(lanes) * Self::MOST_POLLS).ilog2());
        let radix = 1 << digits.div_ceil(levels);
        Self { leaves, radix, levels, polls: radix.min(leaves - 1).div_ceil(lanes.into()) }
    }

    /// The blocks behind each total of a level.
    pub fn span(self, level: u32) -> u64 {
        self.radix.pow(level)
    }

    /// The places for the totals of all levels below this one, in whole groups.
    pub fn places_below(self, level: u32) -> u64 {
        (0..level).map(|below| self.leaves.div_ceil(self.span(below + 1))).sum::<u64>()
            * self.polls
            * self.width()
    }

    /// The place of the total that a lane of a group waits for in one of its turns. The lanes of a turn read neighbours.
    pub fn place(self, level: u32, group: Index, turn: Index, lane: Index) -> Index {
        (group * self.polls as i64 + turn) * self.width() as i64 + lane + self.places_below(level) as i64
    }

    /// The lanes that a whole group would take.
    fn width(self) -> u64 {
        self.radix.min(self.leaves).div_ceil(self.polls)
    }
}

/// The words in which a component of a total is posted. Each gives up a bit, so that it is never 0.
pub(crate) fn words(dtype: DType) -> u64 {
    dtype.bytes().div_ceil(4)
}
