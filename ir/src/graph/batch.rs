//! Gives a node a leading axis, along which it is computed for many examples at once.

use smallvec::SmallVec;

use super::{AsSizes, Graph, NodeId, Op, Put, Segment, Sizes, Window};
use crate::{DType, Scalar, ScalarOp};

impl Graph {
    /// The values of a node for `count` examples. `batched` gives those of an operand, or nothing for one that all
    /// the examples share.
    pub fn batch(&mut self, id: NodeId, count: u64, batched: impl Fn(NodeId) -> Option<NodeId>) -> NodeId {
        let node = self[id].clone();
        let shape = self.in_batch(id, count);
        if count == 0 || node.is_empty() {
            return self.constant(Scalar::int(node.dtype, 0), &shape);
        }
        // A shared operand has extent 1 along the new axis.
        let operands: SmallVec<[NodeId; 3]> = node
            .operands
            .iter()
            .map(|&x| batched(x).unwrap_or_else(|| self.reshape(x, &self.in_batch(x, 1))))
            .collect();
        let shifted = |windows: &[Window]| -> Vec<Window> {
            windows.iter().map(|&window| Window { axis: window.axis + 1, ..window }).collect()
        };
        let x = operands[0];
        match node.op {
            Op::Input(_) | Op::Param(_) | Op::Size(_) | Op::Const(_) | Op::Iota => {
                unreachable!("these have no operands")
            }
            Op::Apply(op) => self.apply(op, &operands),
            Op::Check(check) => self.check(check, std::array::from_fn(|number| operands[number])),
            Op::Broadcast => self.broadcast(x, &shape),
            Op::Permute(order) => {
                self.permute(x, &[0].into_iter().chain(order.iter().map(|axis| axis + 1)).collect::<Vec<_>>())
            }
            Op::Reshape => self.reshape(x, &shape),
            Op::Slice { axis, start, step } => self.slice(x, axis + 1, start, step, node.shape[axis]),
            Op::Pad { axis, before } => {
                let after = node.shape[axis] - before - self[x].shape[axis + 1];
                self.filled(x, operands[1], |graph, x, fill| graph.pad(x, axis + 1, before, after, fill))
            }
            Op::Unfold(windows) => {
                self.filled(x, operands[1], |graph, x, fill| graph.unfold(x, &shifted(&windows), fill))
            }
            Op::Concat(axis) => {
                let parts: Vec<_> = operands.iter().map(|&part| self.for_each(part, count)).collect();
                self.concat(&parts, axis + 1)
            }
            Op::Fold(windows) => self.fold(x, &shifted(&windows), &shape),
            Op::Gather(axis) => self.gather(x, axis + 1, operands[1]),
            Op::Segment(segment) => {
                self.segment(Segment { axis: segment.axis + 1, ..segment }, [x, operands[1], operands[2]])
            }
            Op::Put(put) => {
                let axes = put.axes.iter().map(|axis| axis + 1).collect();
                let operands = self.led_by_each(operands, count);
                self.put(Put { axes, ..put }, &operands)
            }
            Op::Reduce(reduction, axes) => {
                let operands = self.led_by_each(operands, count);
                self.reduce(reduction, &operands, &axes.iter().map(|axis| axis + 1).collect::<Vec<_>>())
            }
            Op::Scan(reduction, axis) => {
                let operands = self.led_by_each(operands, count);
                self.scan(reduction, &operands, axis + 1)
            }
        }
    }

    /// The shape of `count` examples of a node.
    pub fn in_batch(&self, x: NodeId, count: u64) -> Sizes {
        [count.into()].into_iter().chain(self[x].sizes()).collect()
    }

    /// An operand with a value for each example.
    fn for_each(&mut self, x: NodeId, count: u64) -> NodeId {
        let mut shape = self[x].sizes();
        shape[0] = count.into();
        self.broadcast(x, &shape)
    }

    /// The operands of a primitive that takes its shape from the first.
    fn led_by_each(&mut self, mut operands: SmallVec<[NodeId; 3]>, count: u64) -> SmallVec<[NodeId; 3]> {
        operands[0] = self.for_each(operands[0], count);
        operands
    }

    /// A view of `x` that reads `fills`, of one axis, outside it. A view has a single fill, so several are selected.
    fn filled(
        &mut self,
        x: NodeId,
        fills: NodeId,
        view: impl Fn(&mut Self, NodeId, NodeId) -> NodeId,
    ) -> NodeId {
        let count = self[fills].shape[0];
        if count == 1 {
            let fill = self.reshape(fills, &[]);
            return view(self, x, fill);
        }
        let mut shape = self[x].sizes();
        shape[0] = 1.into();
        let everywhere = self.constant(Scalar::bool(true), &shape);
        let [nowhere, zero] =
            [DType::Bool, self[x].dtype].map(|dtype| self.constant(Scalar::int(dtype, 0), &[]));
        let (is_inside, inside) = (view(self, everywhere, nowhere), view(self, x, zero));
        let mut upright = vec![1; self[inside].shape.len()];
        upright[0] = count;
        let fills = self.reshape(fills, &upright);
        self.apply(ScalarOp::Select, &[is_inside, inside, fills])
    }
}
