//! Lets fusion, which sees the graph at its largest outer size, decide as is best for the size of the call.

use std::cell::Cell;

use hotfuse_ir::size::{Outer, Size};

/// The outer sizes for which every decision so far is the same.
pub(super) struct Bounds {
    /// Those of the graph.
    planned: Outer,
    left: Cell<Outer>,
}

impl Bounds {
    /// Starts from the bounds of a call.
    pub fn new(outer: Outer) -> Self {
        Self { planned: outer.top(), left: Cell::new(outer) }
    }

    /// The bounds that are left, with the call's size as the present one.
    pub fn left(&self) -> Outer {
        self.left.get()
    }

    /// Applies a rule to some of the graph's sizes, and keeps the outer sizes at which it gives the same.
    pub fn decide<const N: usize, T: PartialEq>(&self, sizes: [Size; N], rule: impl Fn([u64; N]) -> T) -> T {
        let choice = |outer: u64| rule(sizes.map(|size| self.planned.resize(size, outer)));
        let mut left = self.left.get();
        left.narrow(0, choice);
        self.left.set(left);
        choice(left.top().value())
    }
}
