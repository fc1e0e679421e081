//! Operations that move whole slices of a tensor, in a form that can be applied to another tensor with as many slices.

use std::ops::Range;

use super::{AsSizes, Graph, NodeId, Op, Rewritten, Sizes};
use crate::{DType, Scalar, ScalarOp};

/// The halves of its source that a movement may make, if what it adds or repeats is to be reduced too.
const MOST_HALVES: u64 = 3;

/// How a node takes its slices from another.
pub(super) struct Movement {
    pub node: NodeId,
    pub source: NodeId,
    /// The node's reads of that.
    pub reads: usize,
    /// The axes along which the slices lie, in both. Along the others they are alike.
    pub axes: Range<usize>,
    kind: Kind,
}

enum Kind {
    /// Stretches one after another: a slice, a flip, a roll, or a border from the tensor's own elements.
    Stretches(Vec<Stretch>),
    /// The whole source as one of the node's operands, after so many other slices: a pad, or the main part of a concatenation.
    Within {
        operand: usize,
        before: u64,
    },
    Gather {
        axis: usize,
        positions: NodeId,
    },
}

#[derive(Clone, Copy)]
struct Stretch {
    start: u64,
    step: i64,
    len: u64,
}

impl Movement {
    /// What a node is, if it is one. `readers` has the number of each node's.
    pub fn of(graph: &Graph, id: NodeId, readers: &[usize]) -> Option<Self> {
        let node = &graph[id];
        let along =
            |axis: usize, source, reads, kind| Self { node: id, source, reads, axes: axis..axis + 1, kind };
        Some(match node.op {
            Op::Slice { axis, start, step } => {
                let stretch = Stretch { start, step, len: node.shape[axis] };
                along(axis, node.operands[0], 1, Kind::Stretches(vec![stretch]))
            }
            Op::Pad { axis, before } => along(axis, node.operands[0], 1, Kind::Within { operand: 0, before }),
            Op::Concat(axis) => {
                let (sources, stretches): (Vec<_>, Vec<_>) =
                    node.operands.iter().map(|&part| stretch_of(graph, part, axis, readers)).unzip();
                if sources.iter().all(|&source| source == sources[0]) {
                    return Some(along(axis, sources[0], sources.len(), Kind::Stretches(stretches)));
                }
                let operand = (0..stretches.len()).max_by_key(|&part| stretches[part].len)?;
                let before = stretches[..operand].iter().map(|part| part.len).sum();
                along(axis, node.operands[operand], 1, Kind::Within { operand, before })
            }
            Op::Gather(axis) => {
                let [source, positions] = [node.operands[0], node.operands[1]];
                let positions = if graph[positions].op == Op::Broadcast {
                    graph[positions].operands[0]
                } else {
                    positions
                };
                let takes_part =
                    |&it: &usize| graph[positions].shape[it] > 1 || graph[source].shape[it] != node.shape[it];
                let mut axes = (0..node.shape.len()).filter(takes_part);
                let first = axes.next()?;
                let axes = first..axes.next_back().unwrap_or(first) + 1;
                Self { node: id, source, reads: 1, axes, kind: Kind::Gather { axis, positions } }
            }
            _ => return None,
        })
    }

    pub fn adds_few(&self, graph: &mut Graph) -> bool {
        !graph.exceeds((graph[self.node].count(), 2), (graph[self.source].count(), MOST_HALVES))
    }

    /// The slices before and after the source, if the node has that whole.
    pub fn margins(&self, graph: &Graph) -> Option<[u64; 2]> {
        let Kind::Within { before, .. } = self.kind else { return None };
        let [whole, own] = [self.node, self.source].map(|it| graph[it].shape[self.axes.start]);
        Some([before, whole - before - own])
    }

    /// The shape that a node takes on, whose slices lie along these axes.
    pub fn sizes(&self, graph: &mut Graph, id: NodeId, axes: &Range<usize>) -> Sizes {
        let (mut sizes, moved) = (graph[id].sizes(), graph[self.node].sizes());
        sizes[axes.clone()].fill(1.into());
        sizes[axes.start] =
            moved[self.axes.clone()].iter().fold(1.into(), |all, &it| graph.outer.multiply(all, it));
        sizes
    }

    /// The slices of `x` along these axes, moved likewise. Any that the source does not give are unspecified.
    pub fn applied(
        &self,
        graph: &mut Graph,
        x: NodeId,
        axes: &Range<usize>,
        rewritten: &Rewritten,
    ) -> NodeId {
        let (own, result) = (graph[x].sizes(), self.sizes(graph, x, axes));
        let core = graph.unbroadcast(x);
        if graph[core].shape.get(axes.clone()).is_none_or(|extents| extents.iter().all(|&it| it == 1)) {
            return graph.broadcast(core, &result);
        }
        let like = |graph: &Graph, node: NodeId, around: &[_]| {
            [&around[..axes.start], &graph[node].sizes()[self.axes.clone()], &around[axes.end..]].concat()
        };
        let (x, first) = (graph.reshape(x, &like(graph, self.source, &own)), axes.start);
        let moved = match self.kind {
            Kind::Stretches(ref stretches) => {
                let parts = stretches.iter().map(|it| graph.slice(x, first, it.start, it.step, it.len));
                let parts = Vec::from_iter(parts);
                graph.concat(&parts, first)
            }
            Kind::Within { .. } => self.padded(graph, x, first),
            Kind::Gather { axis, positions } => {
                let shape = like(graph, positions, &vec![1.into(); own.len()]);
                let positions = graph.reshape(rewritten.successors[positions.index()], &shape);
                let taken = graph.gather(x, first + axis - self.axes.start, positions);
                graph.broadcast(taken, &like(graph, self.node, &own))
            }
        };
        graph.reshape(moved, &result)
    }

    /// The node itself, from its source as that has been moved.
    pub fn completed(&self, graph: &mut Graph, moved: NodeId, rewritten: &Rewritten) -> NodeId {
        let (node, axis) = (graph[self.node].clone(), self.axes.start);
        let moved = graph.reshape(moved, &node);
        let Kind::Within { operand, .. } = self.kind else { return moved };
        let mut operands = rewritten.operands(graph, self.node);
        let others = if node.op == Op::Concat(axis) {
            operands[operand] = graph.constant(Scalar::int(node.dtype, 0), &graph[self.source].sizes());
            graph.concat(&operands, axis)
        } else {
            operands[1]
        };
        let mut line = vec![1; node.shape.len()];
        line[axis] = graph[self.source].shape[axis];
        let everywhere = graph.constant(Scalar::int(DType::Bool, 1), &line);
        let is_within = self.padded(graph, everywhere, axis);
        graph.apply(ScalarOp::Select, &[is_within, moved, others])
    }

    fn padded(&self, graph: &mut Graph, x: NodeId, axis: usize) -> NodeId {
        let [before, after] = self.margins(graph).expect("only a source that stays whole is padded");
        let zero = graph.constant(Scalar::int(graph[x].dtype, 0), &[]);
        graph.pad(x, axis, before, after, zero)
    }
}

/// What a part of a concatenation is cut from, by slices that nothing else reads.
fn stretch_of(graph: &Graph, mut part: NodeId, axis: usize, readers: &[usize]) -> (NodeId, Stretch) {
    let mut stretch = Stretch { start: 0, step: 1, len: graph[part].shape[axis] };
    while let Op::Slice { axis: cut, start, step } = graph[part].op
        && cut == axis
        && readers[part.index()] == 1
    {
        stretch.start = start.wrapping_add_signed(stretch.start as i64 * step);
        stretch.step *= step;
        part = graph[part].operands[0];
    }
    (part, stretch)
}
