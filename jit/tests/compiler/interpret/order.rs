//! Which accesses of different threads the barriers put in order.

use hotfuse_ir::loops::{Scope, WARP};

/// The number of barriers so far that held a whole warp, a whole block, and all the blocks that run together.
#[derive(Clone, Copy, Default)]
pub struct Epochs([u32; 3]);

impl Epochs {
    pub fn pass(&mut self, scope: Scope) {
        self.0[..=level(scope)].iter_mut().for_each(|epoch| *epoch += 1);
    }

    pub fn of(&self, scope: Scope) -> u32 {
        self.0[level(scope)]
    }
}

/// The blocks that run together are a cluster or the grid, and never both.
fn level(scope: Scope) -> usize {
    (scope as usize).min(2)
}

/// A thread at some time.
#[derive(Clone, Copy)]
pub struct Moment {
    /// Its block, among those that run together.
    pub block: usize,
    pub lane: usize,
    pub epochs: Epochs,
}

impl Moment {
    pub fn warp(&self) -> usize {
        self.lane / WARP as usize
    }

    /// Whether the two are of one thread, or a barrier that holds both lies between them.
    pub fn is_ordered_with(&self, other: &Self) -> bool {
        let common = match (self.block == other.block, self.warp() == other.warp()) {
            (true, true) if self.lane == other.lane => return true,
            (true, true) => Scope::Warp,
            (true, false) => Scope::Block,
            (false, _) => Scope::Cluster,
        };
        self.epochs.of(common) != other.epochs.of(common)
    }
}
