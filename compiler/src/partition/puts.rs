//! Writes by index. A put's kernel stores only what changes, so its memory must first hold the rest, which is its base.

use hotfuse_ir::graph::{Graph, NodeId, Op};
use hotfuse_ir::problem::{Overlap, Problem};
use rustc_hash::FxHashSet;

/// If a node is a put into a value that lies in memory, that value.
pub(super) fn base(graph: &Graph, id: NodeId) -> Option<NodeId> {
    let base = *graph[id].operands.first().filter(|_| matches!(graph[id].op, Op::Put(_)))?;
    graph.as_constant(base).is_none().then_some(base)
}

/// For each node, whether a put needs it to be a stage. That is the put, its base, and whatever it would compute from a
/// base that it may overwrite.
pub(super) fn stored(problem: &Problem) -> Vec<bool> {
    let graph = &problem.graph;
    let mut stored = vec![false; graph.ids().len()];
    for id in graph.ids().filter(|&id| matches!(graph[id].op, Op::Put(_))) {
        stored[id.index()] = true;
        let Some(base) = base(graph, id) else { continue };
        match graph[base].op {
            Op::Input(input) if problem.outputs.iter().all(|it| it.overlap != Overlap::Input(input)) => {
                continue;
            }
            Op::Input(_) => {}
            _ => stored[base.index()] = true,
        }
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
