//! A sort has two forms, of which a target takes one.

use super::{Graph, Node, Op, Reduction};

impl Graph {
    /// A copy in which each sort has one form, unless there is no sort.
    ///
    /// The first operand of a sort is its lines, which threads that `exchange` values put in order within one kernel. The
    /// second gives as much of the result as its users need in other primitives, for any other target.
    pub fn settled(&self, exchange: bool) -> Option<Self> {
        let is_sort = |node: &Node| matches!(node.op, Op::Scan(reduction, _) if reduction == Reduction::SORT);
        let mut graph = self.nodes.iter().any(is_sort).then(|| self.clone())?;
        for node in graph.nodes.iter_mut().filter(|node| is_sort(node)) {
            node.operands.remove(usize::from(exchange));
            if !exchange {
                node.op = Op::Reshape;
            }
        }
        Some(graph)
    }
}
