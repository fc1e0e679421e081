//! Gives a random problem an outer size, so that it is planned for a larger one than it runs at.

use hotfuse_ir::graph::{Graph, NodeId, Op, Sizes};
use hotfuse_ir::problem::{Output, Problem};
use hotfuse_ir::size::Size;

/// Most are just past a power of two, and so are furthest from the size that is planned for.
pub const SIZES: [u64; 16] = [3, 5, 7, 9, 11, 13, 17, 19, 23, 24, 37, 67, 131, 200, 521, 1031];

/// The same problem, in which every multiple of `size` varies. That is only a guess, and where it is wrong the graph
/// pins the size. It is also pinned if it is not the outermost in an output's memory, as a call would have it.
pub fn with_outer(problem: &Problem, size: u64) -> Problem {
    let (old, mut graph) = (&problem.graph, Graph::with_outer(size));
    let guess = |&value: &u64| Size { value, varies: value > 0 && value.is_multiple_of(size) };
    let live = old.live(problem.outputs.iter().map(|output| output.node));
    let mut ids: Vec<NodeId> = old.ids().collect();
    for id in old.ids().filter(|id| live[id.index()]) {
        let node = &old[id];
        if node.is_empty() {
            return problem.clone();
        }
        let shape: Sizes = node.shape.iter().map(guess).collect();
        let x: Vec<NodeId> = node.operands.iter().map(|operand| ids[operand.index()]).collect();
        ids[id.index()] = match &node.op {
            Op::Input(number) => graph.input(*number, node.dtype, &shape),
            Op::Param(number) => graph.param(*number, node.dtype),
            Op::Size(count) => graph.size(guess(&count.value)),
            Op::Const(value) => graph.constant(*value, &shape),
            Op::Iota => graph.iota(node.dtype, &shape, 0),
            Op::Apply(op) => graph.apply(*op, &x),
            Op::Check(check) => graph.check(check.clone(), [x[0], x[1], x[2], x[3]]),
            Op::Broadcast => graph.broadcast(x[0], &shape),
            Op::Permute(order) => graph.permute(x[0], order),
            Op::Reshape => graph.reshape(x[0], &shape),
            &Op::Slice { axis, start, step } => graph.slice(x[0], axis, start, step, node.shape[axis]),
            &Op::Pad { axis, before } => {
                let after = node.shape[axis] - before - graph[x[0]].shape[axis];
                graph.pad(x[0], axis, before, after, x[1])
            }
            Op::Concat(axis) => graph.concat(&x, *axis),
            Op::Unfold(windows) => graph.unfold(x[0], windows, x[1]),
            Op::Fold(windows) => graph.fold(x[0], windows, &shape),
            Op::Gather(axis) => graph.gather(x[0], *axis, x[1]),
            Op::Segment(segment) => graph.segment(*segment, [x[0], x[1], x[2]]),
            Op::Put(put) => graph.put(put.clone(), &x),
            Op::Reduce(reduction, axes) => graph.reduce(*reduction, &x, axes),
            &Op::Scan(reduction, axis) => graph.scan(reduction, &x, axis),
        };
    }
    let outputs: Vec<_> =
        problem.outputs.iter().map(|it| Output { node: ids[it.node.index()], ..it.clone() }).collect();
    let keeps_strides = |Output { node, layout, .. }: &Output| {
        let (shape, span) = (&graph[*node].shape, layout.span(&graph[*node].shape));
        graph[*node]
            .outer_axis
            .is_none_or(|axis| span.end - span.start <= shape[axis] as i64 * layout.strides[axis])
    };
    if !outputs.iter().all(keeps_strides) {
        graph.outer.pin();
    }
    Problem { graph, inputs: problem.inputs.clone(), outputs }
}
