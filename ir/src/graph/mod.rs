//! The tensor graph: an interned arena of primitives, with every broadcast, cast and rounding explicit.
//!
//! Operands precede their users, so a pass is a loop over ids and never recurses.

mod batch;
mod build;
mod copy;
mod display;
mod labels;
mod movements;
mod outer;
mod payloads;
mod precision;
mod preconditions;
mod progressions;
mod ranges;
mod repeats;
mod rewrite;
mod rows;
mod scans;
mod widths;

use std::ops::Index;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

pub use crate::collisions::Collisions;
use crate::fault::Check;
pub use crate::reduction::{Precision, Reduction};
use crate::size::{Outer, Size};
use crate::{DType, Scalar, ScalarOp};
pub use labels::Label;
pub use outer::{AsSizes, Sizes};
use preconditions::Precondition;
pub use preconditions::Preconditions;
pub use progressions::Progression;
use repeats::Selection;
pub use rewrite::Rewritten;

/// A reduction of up to so many elements is done by one lane, wherever it is used.
pub const SHORT_REDUCTION: u64 = 4;

/// The extents of a tensor's axes.
pub type Shape = SmallVec<[u64; 6]>;

/// A node of a [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(u32);

impl NodeId {
    /// The node's position in its graph.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One tensor, and how it is made.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// The primitive.
    pub op: Op,
    /// What it reads.
    pub operands: SmallVec<[NodeId; 3]>,
    /// The result's dtype.
    pub dtype: DType,
    /// The result's shape.
    pub shape: Shape,
    /// The axis whose extent is a multiple of the outer size, if there is one.
    pub outer_axis: Option<usize>,
}

impl Node {
    /// The number of elements.
    pub fn len(&self) -> u64 {
        element_count(&self.shape)
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The size of the tensor when it is dense in memory.
    pub fn bytes(&self) -> u64 {
        self.len().saturating_mul(self.dtype.bytes())
    }
}

/// The number of elements of a shape, saturating.
pub fn element_count(shape: &[u64]) -> u64 {
    shape.iter().fold(1, |count: u64, &extent| count.saturating_mul(extent))
}

/// A primitive. Whatever it does not name follows from the node's shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The call's tensor of this number.
    Input(usize),
    /// The call's run-time scalar of this number: a 0-d bool, i64 or f64.
    Param(usize),
    /// A 0-d i64 that follows from shapes, such as a mean's count. It is passed at launch, so that
    /// one kernel serves many shapes.
    Size(Size),
    /// One value at every position.
    Const(Scalar),
    /// `0, 1, 2, ...` along the only axis, as i32 or i64.
    Iota,
    /// A scalar operation at each position of operands of one shape.
    Apply(ScalarOp),
    /// The first operand, with a fault wherever the second, a bool, is false. The third and the fourth are
    /// the value and the bound to report. All have one shape. An element that no output depends on may go
    /// unchecked.
    Check(Check),
    /// Stretches axes of extent 1. The rank stays.
    Broadcast,
    /// Axis `i` of the result is axis `order[i]` of the operand.
    Permute(SmallVec<[usize; 6]>),
    /// The same elements in row-major order.
    Reshape,
    /// Position `i` along `axis` reads `start + i * step`. A negative step flips.
    Slice {
        /// The axis that is cut.
        axis: usize,
        /// The first position read.
        start: u64,
        /// The distance between positions.
        step: i64,
    },
    /// Surrounds the first operand along an axis with the second, which is 0-d.
    Pad {
        /// The axis that grows.
        axis: usize,
        /// How many positions come before the operand's first.
        before: u64,
    },
    /// Joins the operands along this axis.
    Concat(usize),
    /// Slides windows over the first operand. Each window's axis then counts positions, and one axis
    /// of taps a window is added at the end. A tap outside the operand reads the second, 0-d operand.
    Unfold(Vec<Window>),
    /// The adjoint of `Unfold`: each element is the sum of the taps that lie on it.
    Fold(Vec<Window>),
    /// From each line of the first operand along this axis, the element that the second names, or the nearest one.
    /// The second is an i64 of the result's shape, which has extent 1 there. Along another axis the first may have
    /// extent 1, and then all positions share its line.
    Gather(usize),
    /// As [`Op::Gather`], but it reduces consecutive elements of the line, whose number is the third operand, an i64 like
    /// the second. A reduction's state must be one value here.
    Segment(Segment),
    /// The first operand, with some of its elements replaced by those of the second, which has the same rank. The later
    /// operands have the second's shape. The third, a bool, says which elements are written, and the others are their
    /// i64 coordinates, or the nearest ones, along [`Put::axes`]. Along the other axes an element keeps its coordinate.
    Put(Put),
    /// Reduces these axes, which are sorted, and keeps them with extent 1.
    Reduce(Reduction, SmallVec<[usize; 6]>),
    /// An inclusive scan: at each position, the reduction of the elements along this axis up to there. The
    /// reduction's state must be one value, unless it is [for scans](crate::reduction::Combiner::is_for_scans). With
    /// [`Reduction::SORT`] it is the line in order instead.
    Scan(Reduction, usize),
}

impl Op {
    /// Whether each element of the result comes from the same position of each operand.
    pub fn is_elementwise(&self) -> bool {
        matches!(self, Self::Apply(_) | Self::Check(_))
    }
}

/// A reduction over a stretch of a line, whose start and length are data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Segment {
    /// The reduction. It gives its value for no elements where the length is 0 or less.
    pub reduction: Reduction,
    /// The axis of the lines.
    pub axis: usize,
    /// The most elements that count, which one lane walks. It is at least 2.
    pub most: u64,
}

/// A write at positions that are data.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Put {
    /// The axes that the positions are along.
    pub axes: SmallVec<[usize; 2]>,
    /// What becomes of the elements that are written to one place.
    pub collisions: Collisions,
    /// Whether the elements that are not written are unspecified. The first operand is then a constant.
    pub is_blank: bool,
}

/// Windows along one axis. Tap `t` of window `o` lies at `o * num / den - pad + t * dilation`, with
/// the division rounded down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// The axis.
    pub axis: usize,
    /// The number of windows.
    pub count: u64,
    /// The number of taps in each.
    pub taps: u64,
    /// The stride's numerator.
    pub num: u64,
    /// The stride's denominator, which is 1 unless the pool is adaptive.
    pub den: u64,
    /// The distance between taps.
    pub dilation: u64,
    /// How far before the axis's start the first window begins. It may be negative.
    pub pad: i64,
}

impl Window {
    /// The distance from a window's first tap to just past its last.
    pub fn span(&self) -> u64 {
        self.taps.saturating_sub(1) * self.dilation + 1
    }

    /// The most windows whose span covers one element.
    pub fn overlap(&self) -> u64 {
        (self.span() * self.den).div_ceil(self.num).min(self.count)
    }
}

/// A program over tensors. Building one interns nodes and applies the rewrites that are exact.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// The outer size, and the values of it that the graph holds for.
    pub outer: Outer,
    nodes: Vec<Node>,
    interned: FxHashMap<Node, NodeId>,
    /// The nodes that are known to name different positions.
    selections: FxHashMap<NodeId, Selection>,
    /// By node.
    known_at_launch: Vec<bool>,
    preconditions: Vec<Precondition<NodeId>>,
    /// The nodes that have [`Precision::Half`].
    halves: FxHashSet<NodeId>,
    /// By node, for as many as have been labelled.
    labels: Arc<[Option<Label>]>,
}

impl Graph {
    /// Every node, operands before their users.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + ExactSizeIterator + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    /// For each node, whether one of `roots` needs it. Nothing is needed for an empty tensor.
    pub fn live(&self, roots: impl IntoIterator<Item = NodeId>) -> Vec<bool> {
        let mut live = vec![false; self.nodes.len()];
        for root in roots {
            live[root.index()] = true;
        }
        for id in self.ids().rev() {
            if live[id.index()] && !self[id].is_empty() {
                self[id].operands.iter().for_each(|operand| live[operand.index()] = true);
            }
        }
        live
    }

    /// Frees what only the building of further nodes needs. Those are then not shared with the present ones.
    pub fn finish(&mut self) {
        (self.interned, self.selections) = Default::default();
    }

    fn intern(&mut self, op: Op, operands: &[NodeId], dtype: DType, shape: &[Size]) -> NodeId {
        let node = self.node(op, operands, dtype, shape);
        *self.interned.entry(node).or_insert_with_key(|node| {
            let is_arithmetic = matches!(node.op, Op::Param(_) | Op::Size(_) | Op::Const(_) | Op::Apply(_));
            let of_known = operands.iter().all(|operand| self.known_at_launch[operand.index()]);
            self.known_at_launch.push(is_arithmetic && of_known && shape.is_empty());
            self.nodes.push(node.clone());
            NodeId(self.nodes.len() as u32 - 1)
        })
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}
