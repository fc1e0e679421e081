//! Picks the totals that are stored in a few parts, which their users merge for themselves.
//!
//! A long reduction to one value otherwise takes two launches, and a kernel that needs it waits for both.

use hotfuse_ir::graph::{Graph, NodeId, Op};
use hotfuse_ir::index::Index;

use super::Limits;

/// Each lane of a user loads every part.
const MAX_PARTS: u64 = 16;

/// For each node, the number of its parts if it has any.
pub(super) fn choose(graph: &Graph, is_output: &[bool], limits: &Limits) -> Vec<Option<u64>> {
    // For each node, the elements of the largest tensor that is made from it.
    let mut result = vec![0; is_output.len()];
    for id in graph.ids().rev() {
        if is_output[id.index()] || result[id.index()] > 0 {
            let largest = result[id.index()].max(graph[id].len());
            graph[id]
                .operands
                .iter()
                .for_each(|operand| result[operand.index()] = largest.max(result[operand.index()]));
        }
    }
    let parts = |id: NodeId| {
        let Op::Reduce(reduction, _) = graph[id].op else { return None };
        reduction.monoid.combiner().scalar_op()?;
        let (len, waiting) = (graph[graph[id].operands[0]].len(), result[id.index()]);
        let wanted = len.div_ceil(limits.row_elements);
        // It shares its pass with nothing, and so few parts may leave much of the device idle. That is
        // worth it only for a small share of the work.
        let idle = if wanted <= MAX_PARTS { 1 } else { limits.enough_rows / MAX_PARTS };
        let is_minor = len <= waiting / idle.max(2);
        (graph[id].len() == 1 && !is_output[id.index()] && len > limits.short_total && is_minor)
            .then(|| wanted.min(MAX_PARTS).next_power_of_two())
    };
    graph.ids().map(parts).collect()
}

/// Cuts the longest axis into stretches, the last of which may overhang, and returns a point's part.
pub(super) fn cut(axes: &mut Vec<u64>, coords: &mut [Index], domain: &[u64], parts: u64) -> Index {
    let longest = (0..domain.len()).rev().max_by_key(|&axis| domain[axis]).unwrap_or(0);
    let axis = domain[..longest].iter().filter(|&&extent| extent > 1).count();
    let part = Index::var(axes.len(), parts);
    axes[axis] = domain[longest].div_ceil(parts).max(2);
    coords[longest] = part.clone() * axes[axis] as i64 + Index::var(axis, axes[axis]);
    axes.extend((parts > 1).then_some(parts));
    part
}
