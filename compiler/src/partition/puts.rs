//! Writes by index. A put's kernel stores only what changes, so its memory must first hold the rest, which is its base.

use hotfuse_ir::graph::{Graph, NodeId, Op};
use hotfuse_ir::problem::{Layout, Overlap, Problem};
use rustc_hash::FxHashSet;

/// If a node is a put into a value that lies in memory, that value.
pub(super) fn base(graph: &Graph, id: NodeId) -> Option<NodeId> {
    let base = *graph[id].operands.first().filter(|_| matches!(graph[id].op, Op::Put(_)))?;
    graph.as_constant(base).is_none().then_some(base)
}

/// Whether a node is a put that may write into the memory of this value.
pub(super) fn may_overwrite(problem: &Problem, id: NodeId, value: NodeId) -> bool {
    base(&problem.graph, id) == Some(value)
        && match problem.graph[value].op {
            Op::Input(input) => problem.outputs.iter().any(|it| it.overlap == Overlap::Input(input)),
            _ => true,
        }
}

/// The problem, where a dense output that is only a reshaped put is that put itself, and so needs no copy.
pub(super) fn in_their_outputs(mut problem: Problem) -> Problem {
    let graph = &problem.graph;
    for output in problem.outputs.iter_mut().filter(|it| it.overlap == Overlap::None) {
        let node = &graph[output.node];
        let steps =
            Layout::dense(&node.shape).strides.into_iter().zip(&output.layout.strides).zip(&node.shape);
        if node.op == Op::Reshape
            && matches!(graph[node.operands[0]].op, Op::Put(_))
            && steps.into_iter().all(|((dense, &own), &extent)| dense == own || extent == 1)
        {
            output.node = node.operands[0];
            output.layout.strides = Layout::dense(&graph[output.node].shape).strides;
        }
    }
    problem
}

/// For each node, whether a put needs it to be a stage. That is the put, its base, and whatever it would compute from a
/// base that it may overwrite.
pub(super) fn stored(problem: &Problem) -> Vec<bool> {
    let graph = &problem.graph;
    let mut stored = vec![false; graph.ids().len()];
    for id in graph.ids().filter(|&id| matches!(graph[id].op, Op::Put(_))) {
        stored[id.index()] = true;
        let Some(base) = base(graph, id).filter(|&base| may_overwrite(problem, id, base)) else { continue };
        stored[base.index()] |= !matches!(graph[base].op, Op::Input(_));
        for &operand in &graph[id].operands[1..] {
            let core = if graph[operand].op == Op::Broadcast { graph[operand].operands[0] } else { operand };
            stored[core.index()] |= core != base && reads(graph, core, base);
        }
    }
    stored
}

fn reads(graph: &Graph, reader: NodeId, source: NodeId) -> bool {
    let (mut pending, mut seen) = (vec![reader], FxHashSet::default());
    while let Some(id) = pending.pop() {
        if id == source {
            return true;
        }
        if id > source && !matches!(graph[id].op, Op::Put(_)) && seen.insert(id) {
            pending.extend(&graph[id].operands);
        }
    }
    false
}
