//! Finds the puts that can take over the memory of their base, and so need no copy of it.

use hotfuse_ir::graph::{Graph, NodeId, Op};
use hotfuse_ir::problem::Problem;
use rustc_hash::FxHashMap;

use super::group::Group;
use super::puts::base;

/// The puts that are the last to need their base, and whose kernels do not read it.
pub(super) struct Heirs(FxHashMap<NodeId, NodeId>);

impl Heirs {
    pub fn find(problem: &Problem, groups: &[Group], last_read: &FxHashMap<NodeId, usize>) -> Self {
        let turns = groups.iter().enumerate();
        let members =
            turns.flat_map(|(turn, group)| group.members.iter().map(move |it| (turn, group, it.node)));
        let heirs = members.filter_map(|(turn, group, put)| {
            let base = base(&problem.graph, put)?;
            let is_free = last_read[&base] == turn
                && group.reads.iter().filter(|read| read.source == base).count() == 1
                && problem.outputs.iter().all(|output| output.node != base);
            is_free.then_some((put, base))
        });
        Self(heirs.collect())
    }

    /// The value whose memory a node may take over.
    pub fn base_of(&self, id: NodeId) -> Option<NodeId> {
        self.0.get(&id).copied()
    }

    /// A node, and the earlier values that are computed into its memory, from the latest.
    pub fn line(&self, graph: &Graph, id: NodeId) -> Vec<NodeId> {
        let earlier = |&id: &NodeId| self.base_of(id).filter(|&base| !matches!(graph[base].op, Op::Input(_)));
        std::iter::successors(Some(id), earlier).collect()
    }
}
