//! Follows the [outer size](crate::size) through a graph.
//!
//! It stays a symbol as long as the graph at a smaller size is the graph at a larger one, cut short. For that, each
//! tensor varies along one axis at most, and its part for each position of the outer size follows from the same part of
//! its operands. Only a reduction may go across those parts. Any other node pins the size.

use smallvec::SmallVec;

use super::{Graph, Node, NodeId, Op, Shape, element_count};
use crate::size::{Outer, Size};

/// The extents of a tensor's axes, each with whether it varies.
pub type Sizes = SmallVec<[Size; 6]>;

/// A shape that a graph's nodes can be given. Plain numbers are constants.
pub trait AsSizes {
    /// The extents.
    fn sizes(&self) -> Sizes;
}

impl<T: Copy + Into<Size>> AsSizes for [T] {
    fn sizes(&self) -> Sizes {
        self.iter().map(|&extent| extent.into()).collect()
    }
}

impl<const N: usize> AsSizes for [u64; N] {
    fn sizes(&self) -> Sizes {
        self[..].sizes()
    }
}

impl<T: Copy + Into<Size>> AsSizes for Vec<T> {
    fn sizes(&self) -> Sizes {
        self[..].sizes()
    }
}

impl<T: Copy + Into<Size>> AsSizes for SmallVec<[T; 6]> {
    fn sizes(&self) -> Sizes {
        self[..].sizes()
    }
}

impl AsSizes for Node {
    fn sizes(&self) -> Sizes {
        let size = |(axis, &value)| Size { value, varies: self.outer_axis == Some(axis) };
        self.shape.iter().enumerate().map(size).collect()
    }
}

impl Node {
    /// The number of its elements.
    pub fn count(&self) -> Size {
        Size { value: self.len(), varies: self.outer_axis.is_some() }
    }
}

impl Graph {
    /// A graph whose sizes may be multiples of an outer size that has this value now.
    pub fn with_outer(value: u64) -> Self {
        Self { outer: Outer::new(value), ..Self::default() }
    }

    /// The finished graph at another outer size. If only that size is left, nothing in the copy varies.
    pub fn resized(&self, outer: Outer) -> Self {
        let resize = |size: Size| Size {
            value: self.outer.resize(size, outer.value()),
            varies: size.varies && !outer.is_pinned(),
        };
        assert!(self.outer.range().contains(&outer.value()), "the graph does not hold for this size");
        let mut nodes = self.nodes.clone();
        for node in &mut nodes {
            if let Some(axis) = node.outer_axis {
                let size = resize(Size { value: node.shape[axis], varies: true });
                (node.shape[axis], node.outer_axis) = (size.value, size.varies.then_some(axis));
            }
            if let Op::Size(count) = &mut node.op {
                *count = resize(*count);
            }
        }
        Self {
            nodes,
            outer,
            interned: Default::default(),
            selections: Default::default(),
            known_at_launch: self.known_at_launch.clone(),
            preconditions: self.preconditions.clone(),
            halves: self.halves.clone(),
            labels: self.labels.clone(),
        }
    }

    /// Whether another graph is this one at some outer size.
    pub fn resizes_to(&self, other: &Self) -> bool {
        self.outer.range() == other.outer.range()
            && self.halves == other.halves
            && self.resized(other.outer).nodes == other.nodes
    }

    /// A node of these sizes. It pins the outer size unless the node holds for all of them.
    pub(super) fn node(&mut self, op: Op, operands: &[NodeId], dtype: crate::DType, sizes: &[Size]) -> Node {
        let shape: Shape = sizes.iter().map(|size| size.value).collect();
        let outer_axis = sizes.iter().position(|size| size.varies);
        let node = Node { op, operands: operands.into(), dtype, shape, outer_axis };
        let is_linear = sizes.iter().rposition(|size| size.varies) == outer_axis;
        if !(self.outer.is_pinned() || is_linear && self.passes_outer_on(&node)) {
            self.outer.pin();
        }
        node
    }

    /// Whether a node has these sizes. Where that is so only by the outer size's present value, it pins that.
    pub(super) fn has_sizes(&mut self, x: NodeId, sizes: &[Size]) -> bool {
        let is_equal = self[x].shape.iter().eq(sizes.iter().map(|size| &size.value));
        if is_equal && (0..sizes.len()).any(|axis| sizes[axis].varies != (self[x].outer_axis == Some(axis))) {
            self.outer.pin();
        }
        is_equal
    }

    /// A node's extent along an axis as a plain number, which pins the outer size if it varies with that.
    pub(super) fn exact_extent(&mut self, x: NodeId, axis: usize) -> u64 {
        if self[x].outer_axis == Some(axis) {
            self.outer.pin();
        }
        self[x].shape[axis]
    }

    fn passes_outer_on(&self, node: &Node) -> bool {
        let to = node.outer_axis;
        let Some(source) = node.operands.first().map(|&source| &self[source]) else {
            return to.is_none() || !node.is_empty();
        };
        let from = source.outer_axis;
        let operands_agree = node.operands.iter().all(|&operand| self[operand].outer_axis == from);
        let is_beside = |axis: usize| from == to && to != Some(axis);
        let is_stretched =
            from == to || from.is_none() && to.is_some_and(|axis| source.shape.get(axis) == Some(&1));
        match &node.op {
            _ if to.is_some() && node.is_empty() => false,
            Op::Input(_) | Op::Param(_) | Op::Size(_) | Op::Const(_) | Op::Iota => true,
            Op::Apply(_) | Op::Check(_) => operands_agree && from == to,
            Op::Broadcast => is_stretched,
            Op::Permute(order) => from == to.map(|axis| order[axis]),
            // The axis must come first among those that are merged or split with it.
            Op::Reshape => {
                let before = |node: &Node| node.outer_axis.map(|axis| element_count(&node.shape[..axis]));
                before(source) == before(node)
            }
            Op::Slice { axis, .. } | Op::Pad { axis, .. } => is_beside(*axis),
            Op::Concat(axis) | Op::Scan(_, axis) => operands_agree && is_beside(*axis),
            Op::Gather(axis) => self[node.operands[1]].outer_axis == to && is_stretched && to != Some(*axis),
            Op::Segment(_) | Op::Put(_) => to.is_none() && from.is_none() && operands_agree,
            Op::Unfold(windows) | Op::Fold(windows) => {
                from == to && windows.iter().all(|window| is_beside(window.axis))
            }
            Op::Reduce(_, axes) => operands_agree && to == from.filter(|axis| !axes.contains(axis)),
        }
    }
}
