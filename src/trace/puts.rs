//! The primitives that writes by index are made of. They have no gradient, so each operation gives its own.

use hotfuse_ir::DType;
use hotfuse_ir::graph::{Collisions, Op, Put, Reduction, Segment};

use super::extent::Extent;
use super::tape::{self, Var};

impl Var {
    /// This tensor with `values` where they are `written`, at these coordinates along some axes.
    pub fn put(self, values: Var, written: Var, places: &[(usize, Var)], collisions: Collisions) -> Self {
        self.put_as(values, written, places, |axes| Put { axes, collisions, is_blank: false })
    }

    /// A tensor of `shape` that has `values` at these positions along an axis, and is unspecified elsewhere.
    pub fn placed(shape: &[Extent], values: Var, axis: usize, at: Var) -> Self {
        Self::placed_where(shape, values, at.full_like(1.0).cast(DType::Bool), axis, at)
    }

    /// The same with only the values that are `written`.
    pub fn placed_where(shape: &[Extent], values: Var, written: Var, axis: usize, at: Var) -> Self {
        let blank = values.full_like(0.0).unbroadcast().broadcast(shape);
        blank.put_as(values, written, &[(axis, at)], |axes| Put {
            axes,
            collisions: Collisions::Agree,
            is_blank: true,
        })
    }

    /// The same tensor, which is written to memory however cheap the partitioner takes it to be.
    pub fn stored(self) -> Self {
        let whole = self.with_axis(0);
        Self::placed(&whole.shape(), whole, 0, whole.full_like(0.0).cast(DType::I64)).without_axis(0)
    }

    fn put_as(
        self,
        values: Var,
        written: Var,
        places: &[(usize, Var)],
        put: impl FnOnce(smallvec::SmallVec<[usize; 2]>) -> Put,
    ) -> Self {
        let positions = places.iter().map(|(_, at)| at.cast(DType::I64));
        let operands: Vec<_> = [self, values, written].into_iter().chain(positions).map(Var::node).collect();
        let put = put(places.iter().map(|&(axis, _)| axis).collect());
        Self::leaf(|graph| graph.put(put, &operands)).carrying(self.dtype())
    }

    /// From each line along `axis`, the reduction of `count` elements from `first` on, where `count` is at most `most`.
    /// Those two are as the positions of [`Self::gather`].
    pub fn segment(self, reduction: Reduction, axis: usize, [first, count]: [Var; 2], most: u64) -> Self {
        let operands = [self, first.cast(DType::I64), count.cast(DType::I64)].map(Var::node);
        Self::leaf(|graph| graph.segment(Segment { reduction, axis, most: most.max(2) }, operands))
    }

    /// What this is a broadcast of, or else itself, with no gradient. For a constant that is 0-d.
    pub fn unbroadcast(self) -> Self {
        let node = self.node();
        Self::leaf(|graph| graph.unbroadcast(node)).carrying(self.dtype())
    }

    /// Whether it lies in memory already, where a put could change it in place.
    pub fn is_stored(self) -> bool {
        let node = self.node();
        tape::with(|tape| matches!(tape.graph[node].op, Op::Input(_) | Op::Put(_)))
    }
}
