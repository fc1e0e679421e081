//! The primitives that writes by index are made of. They have no gradient, so each operation gives its own.

use std::ops::Range;

use hotfuse_ir::DType;
use hotfuse_ir::graph::{Collisions, Op, Put, Reduction, Segment};

use super::extent::{Extent, Shape};
use super::index_dtype;
use super::tape::{self, Var};

impl Var {
    /// This tensor with `values` where they are `written`, at these coordinates along some axes.
    pub fn put(self, values: Var, written: Var, places: &[(usize, Var)], collisions: Collisions) -> Self {
        let is_apt = |groups: &[Range<usize>]| {
            values.count() * 2.into() <= self.count() && places.iter().all(|it| !groups[it.0].is_empty())
        };
        let Some((whole, groups)) = self.merged_from().filter(|(_, groups)| is_apt(groups)) else {
            return self.put_as(values, written, places, |axes| Put { axes, collisions, is_blank: false });
        };
        // It goes into the tensor that is in memory, which a call in place then need not write whole.
        let shape = whole.shape();
        let spread = |x: Var| {
            let mut parts = Shape::from_elem(Extent::ONE, shape.len());
            let own = x.shape().into_iter().rev().zip(groups.iter().enumerate().rev());
            for (extent, (axis, group)) in own.filter(|&(extent, _)| extent != 1) {
                match places.iter().any(|it| it.0 == axis) {
                    true => parts[group.start] = extent,
                    false => parts[group.clone()].copy_from_slice(&shape[group.clone()]),
                }
            }
            x.reshape(&parts)
        };
        let mut coords = Vec::new();
        for &(axis, at) in places {
            let mut inner = self.shape()[axis].exact();
            let mut rest = spread(at).cast(DType::I64).max(0).min(inner as i64 - 1).cast(index_dtype(inner));
            for part in groups[axis].clone() {
                inner /= shape[part].exact();
                let coord = rest / inner as i64;
                rest = rest - coord * inner as i64;
                coords.push((part, coord));
            }
        }
        whole.put(spread(values), spread(written), &coords, collisions).reshape(&self.shape())
    }

    /// If this only merges some axes of a tensor in memory: that tensor, and which of its axes each of these is.
    fn merged_from(self) -> Option<(Self, Vec<Range<usize>>)> {
        let node = self.node();
        let source =
            tape::with(|tape| (tape.graph[node].op == Op::Reshape).then(|| tape.graph[node].operands[0]))?;
        let whole = Some(Self::leaf(|_| source).carrying(self.dtype())).filter(|it| it.is_stored())?;
        let (parts, mut end) = (whole.shape(), 0);
        let groups = self.shape().into_iter().map(|extent| {
            let (start, mut merged) = (end, Extent::ONE);
            while merged < extent {
                merged = merged * *parts.get(end)?;
                end += 1;
            }
            (merged == extent).then_some(start..end)
        });
        Some((whole, groups.collect::<Option<_>>()?))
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

    /// These positions, of which those of a line along `axis` are all different, and below `bound`.
    pub fn selecting(self, axis: usize, bound: u64) -> Self {
        tape::with(|tape| tape.graph.declare_selection(tape.node(self), axis, bound));
        self
    }

    /// Whether the lines of these indices along `axis` come from [`Self::selecting`].
    pub fn is_selection(self, axis: usize) -> bool {
        tape::with(|tape| tape.graph.is_selection(tape.node(self), axis))
    }

    /// Whether the elements of a line along `axis` are equal wherever those of all `keys` are.
    pub fn follows_from(self, keys: impl Iterator<Item = Var>, axis: usize) -> bool {
        let keys = Vec::from_iter(keys.map(Var::node));
        tape::with(|tape| tape.graph.follows_from(tape.node(self), &keys, axis))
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
            || self.merged_from().is_some()
    }
}
