//! Copies nodes from one graph to another, so that a part of a program can be planned by itself.

use super::{AsSizes, Graph, NodeId, Op};

impl Graph {
    /// A node of another graph at its present sizes, with operands of this one. Nothing is simplified.
    pub fn copy(&mut self, from: &Self, id: NodeId, operands: &[NodeId]) -> NodeId {
        let node = &from[id];
        let op = match &node.op {
            Op::Size(count) => Op::Size(count.value.into()),
            op => op.clone(),
        };
        let copy = self.intern(op, operands, node.dtype, &node.shape.sizes());
        self.halves.extend(from.halves.contains(&id).then_some(copy));
        copy
    }
}
