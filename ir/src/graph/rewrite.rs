//! Rewrites a whole program, mostly so that more of it can share a kernel. The old nodes stay, and what follows from a changed one is copied.

use smallvec::SmallVec;

use super::{AsSizes, Graph, NodeId};

/// The most movements in a row that are put ahead of one reduction.
const MOST_ROUNDS: usize = 4;

/// What has become of a graph's nodes.
pub struct Rewritten {
    /// For each of the old nodes, the one that takes its place.
    pub successors: Vec<NodeId>,
    /// For each node that was added, an earlier one that it is a part of.
    pub sources: Vec<NodeId>,
}

impl Rewritten {
    pub(super) fn none(graph: &Graph) -> Self {
        Self { successors: graph.ids().collect(), sources: Vec::new() }
    }

    /// The successors of an old node's operands.
    pub(super) fn operands(&self, graph: &Graph, id: NodeId) -> SmallVec<[NodeId; 3]> {
        graph[id].operands.iter().map(|operand| self.successors[operand.index()]).collect()
    }

    /// An old node, made from those.
    pub(super) fn copy(&self, graph: &mut Graph, id: NodeId) -> NodeId {
        let (node, operands) = (graph[id].clone(), self.operands(graph, id));
        if operands == node.operands {
            id
        } else {
            graph.intern(node.op.clone(), &operands, node.dtype, &node.sizes())
        }
    }

    /// Gives an old node its successor, to which the nodes that have just been added belong.
    pub(super) fn replace(&mut self, graph: &Graph, id: NodeId, successor: NodeId) {
        self.successors[id.index()] = successor;
        self.attribute(graph, id);
    }

    /// Counts the nodes that have just been added as parts of an old one.
    pub(super) fn attribute(&mut self, graph: &Graph, id: NodeId) {
        self.sources.resize(graph.nodes.len() - self.successors.len(), id);
    }

    fn of(&self, nodes: &[NodeId]) -> Vec<NodeId> {
        nodes.iter().map(|node| self.successors[node.index()]).collect()
    }

    fn then(mut self, later: Self) -> Self {
        self.sources.extend(&later.sources);
        Self { successors: later.of(&self.successors), ..self }
    }
}

impl Graph {
    /// Makes what these outputs need ready for planning. An output of a half type may become another dtype of its width.
    pub fn prepare(&mut self, outputs: &[NodeId]) -> Rewritten {
        let lined_up = self.line_up(outputs);
        match self.keep_payloads(&lined_up.of(outputs)) {
            Some(kept) => lined_up.then(kept),
            None => lined_up,
        }
    }

    /// Lines the reductions and scans up with their users.
    fn line_up(&mut self, outputs: &[NodeId]) -> Rewritten {
        let mut all = Rewritten::none(self);
        for _ in 0..MOST_ROUNDS {
            let Some(round) = self.move_rows_first(&all.of(outputs)) else { break };
            all = all.then(round);
        }
        if let Some(widened) = self.widen_rows(&all.of(outputs)) {
            all = all.then(widened);
        }
        let aligned = self.align_scans(&all.of(outputs));
        all.then(aligned)
    }

    /// For each node, how many operands of live nodes and how many outputs it is.
    pub(super) fn readers(&self, outputs: &[NodeId]) -> Vec<usize> {
        let (live, mut readers) = (self.live(outputs.iter().copied()), vec![0; self.nodes.len()]);
        let users = self.ids().filter(|&id| live[id.index()] && !self[id].is_empty());
        users.flat_map(|id| &self[id].operands).chain(outputs).for_each(|id| readers[id.index()] += 1);
        readers
    }
}
