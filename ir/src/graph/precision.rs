//! How exact each sum has to be. That follows from the dtype of the operation that it is part of, and never
//! from what is done with that operation's result.

use rustc_hash::FxHashSet;

use super::{Graph, NodeId, Op, Precision};

impl Graph {
    /// Names every value that passes from one of the user's operations to another, or out of the program.
    /// A sum that reaches those only through a half type then has [`Precision::Half`]. One that two
    /// operations share stays one node, and is as exact as either needs.
    pub fn declare_results(&mut self, results: impl IntoIterator<Item = NodeId>) {
        let mut is_seen = vec![false; self.nodes.len()];
        results.into_iter().for_each(|result| is_seen[result.index()] = true);
        for id in self.ids().rev() {
            if is_seen[id.index()] && !self[id].dtype.is_half() {
                self[id].operands.iter().for_each(|operand| is_seen[operand.index()] = true);
            }
        }
        // The components of one state, such as a tensor's moments, come from one pass, so they go together.
        let pass = |id: NodeId| match &self[id].op {
            Op::Fold(_) | Op::Segment(_) => Some((id, None)),
            Op::Reduce(reduction, axes) if reduction.monoid.combiner().has_precision() => {
                Some((self[id].operands[0], Some((reduction.monoid, axes))))
            }
            _ => None,
        };
        let seen: FxHashSet<_> = self.ids().filter(|id| is_seen[id.index()]).filter_map(pass).collect();
        self.halves = self.ids().filter(|&id| pass(id).is_some_and(|pass| !seen.contains(&pass))).collect();
    }

    /// The precision of a node: `Full`, unless [`Self::declare_results`] has shown that less will do.
    pub fn precision(&self, id: NodeId) -> Precision {
        if self.halves.contains(&id) { Precision::Half } else { Precision::Full }
    }
}
