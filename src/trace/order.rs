//! Says which input's order of axes a result takes, if we allocate it.

use hotfuse_ir::graph::{AsSizes, Graph, NodeId, Shape, Sizes};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
pub(super) struct Orders {
    /// The input whose axis order a result of each shape takes.
    by_shape: FxHashMap<Shape, usize>,
    /// The same for the results of pools, which win over an input that happens to have their shape.
    by_node: FxHashMap<NodeId, usize>,
    /// Every shape that has been noted. At another outer size, other ones may be equal.
    noted: FxHashSet<Sizes>,
}

impl Orders {
    /// Notes that results of this shape follow that input, unless they follow an earlier one.
    pub fn note_input(&mut self, sizes: Sizes, input: usize) {
        self.by_shape.entry(sizes.iter().map(|size| size.value).collect()).or_insert(input);
        self.noted.insert(sizes);
    }

    /// Notes that a node follows the input that `source` does.
    pub fn note_like(&mut self, graph: &mut Graph, node: NodeId, source: NodeId) {
        if let Some(input) = self.followed_input(graph, source) {
            self.by_node.entry(node).or_insert(input);
            self.note_input(graph[node].sizes(), input);
        }
    }

    pub fn followed_input(&self, graph: &mut Graph, node: NodeId) -> Option<usize> {
        if let Some(&input) = self.by_node.get(&node) {
            return Some(input);
        }
        let sizes = graph[node].sizes();
        // A tensor of one axis has only one order.
        if sizes.len() > 1 && !graph.outer.is_pinned() {
            for other in self.noted.iter().filter(|other| other.len() == sizes.len()) {
                let pairs = || sizes.iter().zip(other);
                if pairs().all(|(a, b)| a.varies != b.varies || a == b) {
                    pairs().for_each(|(&a, &b)| _ = graph.outer.compare(a, b));
                }
            }
        }
        self.by_shape.get(&graph[node].shape).copied()
    }
}
