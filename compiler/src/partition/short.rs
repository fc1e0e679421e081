//! Finds the reductions over a few elements, such as a point's coordinates, that one lane walks as it does a window. They are
//! then computed inside whatever uses them, another reduction too.

use hotfuse_ir::graph::{Graph, NodeId, Op, SHORT_REDUCTION};
use hotfuse_ir::size::Size;
use rustc_hash::FxHashSet;

use super::Limits;
use super::bounds::Bounds;

/// For each node, whether it is one. Where other work goes over as many elements as it reads, the two had better be one
/// kernel with the reduction's axes.
pub(super) fn reductions(graph: &Graph, is_output: &[bool], limits: &Limits, bounds: &Bounds) -> Vec<bool> {
    let is_short = |id: NodeId| {
        let Op::Reduce(_, axes) = &graph[id].op else { return false };
        let operand = &graph[graph[id].operands[0]];
        let terms = axes.iter().fold(1, |terms: u64, &axis| terms.saturating_mul(operand.shape[axis]));
        (2..=SHORT_REDUCTION).contains(&terms)
            && operand.outer_axis.is_none_or(|outer| !axes.contains(&outer))
            && bounds.decide([operand.count()], |[count]| count > limits.short_total)
    };
    let domain = |id: NodeId| match graph[id].op {
        Op::Reduce(..) if !is_short(id) => Some(graph[graph[id].operands[0]].count()),
        Op::Scan(..) => Some(graph[id].count()),
        _ => is_output[id.index()].then(|| graph[id].count()),
    };
    let domains: FxHashSet<Size> = graph.ids().filter_map(domain).collect();
    graph.ids().map(|id| is_short(id) && !domains.contains(&graph[graph[id].operands[0]].count())).collect()
}
