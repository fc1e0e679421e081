//! Picks the totals that get a kernel of their own and no epilogue, so that their users can merge the partial states.
//!
//! A long reduction to one value otherwise takes two launches, and a kernel that needs it waits for both.

use hotfuse_ir::graph::{Graph, NodeId, Op};
use hotfuse_ir::size::Size;

use super::Limits;
use super::bounds::Bounds;
use super::decompose::MAX_STRETCHES;

/// For each node, the number of stretches to split it into, if it is such a total.
pub(super) fn choose(
    graph: &Graph,
    is_output: &[bool],
    limits: &Limits,
    bounds: &Bounds,
) -> Vec<Option<u64>> {
    // For each node, the elements of the largest tensor that is made from it.
    let mut result = vec![Size::from(0); is_output.len()];
    let larger = |a: Size, b: Size| if a.value >= b.value { a } else { b };
    for id in graph.ids().rev() {
        if is_output[id.index()] || result[id.index()].value > 0 {
            let largest = larger(result[id.index()], graph[id].count());
            graph[id]
                .operands
                .iter()
                .for_each(|operand| result[operand.index()] = larger(largest, result[operand.index()]));
        }
    }
    let stretches = |id: NodeId| {
        let Op::Reduce(reduction, _) = graph[id].op else { return None };
        reduction.monoid.combiner().scalar_op().filter(|_| graph[id].len() == 1 && !is_output[id.index()])?;
        bounds.decide([graph[graph[id].operands[0]].count(), result[id.index()]], |[len, waiting]| {
            let wanted = len.div_ceil(limits.row_elements);
            // It shares its pass with nothing, and so few stretches may leave much of the device idle. That is
            // worth it only for a small share of the work.
            let idle = if wanted <= MAX_STRETCHES { 1 } else { limits.enough_rows / MAX_STRETCHES };
            let is_minor = len <= waiting / idle.max(2);
            (len > limits.short_total && is_minor).then(|| wanted.min(MAX_STRETCHES).next_power_of_two())
        })
    };
    graph.ids().map(stretches).collect()
}
