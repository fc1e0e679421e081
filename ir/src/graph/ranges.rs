//! What the operations that made an integer say of its values. An index that they keep in range needs no check.

use super::{Graph, NodeId, Op};
use crate::ScalarOp::{And, Cast, Max, Min, Select, Shr};

/// How many operations back the search goes.
const DEPTH: u32 = 10;

impl Graph {
    /// Bounds on the elements of a node of integers or bools: the least and the greatest that it may hold.
    pub fn range(&self, id: NodeId) -> (i64, i64) {
        self.range_within(id, DEPTH)
    }

    fn range_within(&self, id: NodeId, depth: u32) -> (i64, i64) {
        let node = &self[id];
        let (least, most) = node.dtype.int_range().unwrap_or((i64::MIN, i64::MAX));
        let of = |number: usize| self.range_within(node.operands[number], depth - 1);
        let either = |a: (i64, i64), b: (i64, i64)| (a.0.min(b.0), a.1.max(b.1));
        let (low, high) = match &node.op {
            _ if depth == 0 || node.dtype.is_float() => (least, most),
            _ if let Some(selection) = self.selections.get(&id) => (0, selection.bound as i64 - 1),
            Op::Const(value) => (value.to_i64(), value.to_i64()),
            Op::Iota if node.outer_axis.is_none() => (0, node.shape[0] as i64 - 1),
            Op::Broadcast | Op::Permute(_) | Op::Reshape | Op::Slice { .. } => of(0),
            Op::Concat(_) if node.operands.len() == 2 => either(of(0), of(1)),
            Op::Apply(Cast(_)) if self[node.operands[0]].dtype.is_int() => of(0),
            Op::Apply(Select) => either(of(1), of(2)),
            Op::Apply(op @ (And | Shr | Min | Max)) => match (op, of(0), of(1)) {
                (Min, a, b) => (a.0.min(b.0), a.1.min(b.1)),
                (Max, a, b) => (a.0.max(b.0), a.1.max(b.1)),
                (And, (0.., a), (0.., b)) => (0, a.min(b)),
                (And, (0.., high), _) | (And, _, (0.., high)) => (0, high),
                (Shr, (0.., high), (bits @ 0..64, _)) => (0, high >> bits),
                _ => (least, most),
            },
            _ => (least, most),
        };
        // A cast wraps what does not fit.
        if least <= low && high <= most { (low, high) } else { (least, most) }
    }
}
