//! Which of the library's operations each node came from, and the names that kernels get from that.

use std::cmp::Reverse;
use std::fmt;

use super::{Graph, NodeId, Op};

/// The most operations in a kernel's name. A profiler's column shows little more.
const MOST_NAMED: usize = 5;

/// One of the library's operations, or its gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    /// A word from the library's own table. It goes into generated code, so it is never a user's text.
    pub name: &'static str,
    /// Whether the node belongs to the operation's gradient.
    pub is_gradient: bool,
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name.trim_matches('_'), if self.is_gradient { "_grad" } else { "" })
    }
}

impl Graph {
    /// Gives the nodes their labels, in order.
    pub fn set_labels(&mut self, labels: impl IntoIterator<Item = Option<Label>>) {
        self.labels = labels.into_iter().collect();
    }

    /// The operations that do most of the work of these nodes, in order and joined by underscores.
    pub fn name_of(&self, nodes: &[NodeId]) -> String {
        let mut weights: Vec<(Label, usize)> = Vec::new();
        for &node in nodes {
            let Some(&Some(label)) = self.labels.get(node.index()) else { continue };
            let weight = match self[node].op {
                Op::Input(_) | Op::Param(_) | Op::Size(_) | Op::Const(_) => continue,
                Op::Broadcast | Op::Permute(_) | Op::Reshape | Op::Slice { .. } => 0,
                Op::Apply(_) | Op::Check(_) | Op::Iota => 1,
                _ => 8,
            };
            match weights.iter_mut().find(|(seen, _)| *seen == label) {
                Some((_, total)) => *total += weight,
                None => weights.push((label, weight)),
            }
        }
        let computes = weights.iter().any(|&(_, weight)| weight > 0);
        let mut named: Vec<_> = (0..weights.len()).filter(|&at| weights[at].1 > 0 || !computes).collect();
        named.sort_by_key(|&at| Reverse(weights[at].1));
        named.truncate(MOST_NAMED);
        named.sort_unstable();
        named.iter().map(|&at| weights[at].0.to_string()).collect::<Vec<_>>().join("_")
    }
}
