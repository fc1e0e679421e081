//! Reduces rows at the width that they are then padded or joined to, as in `cat([norm(x), z], -1)`.
//!
//! A reduction shares a kernel only with work that has its rows' width. So its operand is padded with what changes no total.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::movements::Movement;
use super::{Graph, NodeId, Op, Rewritten};

/// The most nodes between a padding and the data of its rows.
const MOST_VISITS: usize = 256;

impl Graph {
    /// Widens the reductions of each such row. It gives nothing if there is none.
    pub(super) fn widen_rows(&mut self, outputs: &[NodeId]) -> Option<Rewritten> {
        let (readers, mut margins) = (self.readers(outputs), FxHashMap::default());
        for id in self.ids().filter(|id| readers[id.index()] > 0) {
            if matches!(self[id].op, Op::Pad { axis, .. } | Op::Concat(axis) if axis + 1 == self[id].shape.len())
                && let Some(movement) = Movement::of(self, id, &readers)
                && let Some(around) = movement.margins(self)
                && let Some(reductions) = self.reductions_of_rows(movement.source, &readers)
                && movement.adds_few(self)
            {
                margins.extend(reductions.into_iter().map(|it| (it, around)));
            }
        }
        if margins.is_empty() {
            return None;
        }
        let mut rewritten = Rewritten::none(self);
        for id in self.ids().filter(|id| readers[id.index()] > 0) {
            let successor = match (self[id].op.clone(), margins.get(&id)) {
                (Op::Reduce(reduction, axes), Some(&[before, after])) => {
                    let rows = rewritten.operands(self, id)[0];
                    let nothing =
                        self.constant(reduction.monoid.combiner().identity(&[self[rows].dtype])[0], &[]);
                    let wide = self.pad(rows, axes[0], before, after, nothing);
                    self.reduce(reduction, &[wide], &axes)
                }
                _ => rewritten.copy(self, id),
            };
            rewritten.replace(self, id, successor);
        }
        Some(rewritten)
    }

    /// The reductions along the last axis from which some rows follow, if each is a plain fold and no other work needs those rows.
    fn reductions_of_rows(&self, rows: NodeId, readers: &[usize]) -> Option<Vec<NodeId>> {
        let (shape, mut pending, mut found) = (&self[rows].shape, BTreeMap::from([(rows, 1)]), Vec::new());
        for _ in 0..MOST_VISITS {
            let Some((id, reads)) = pending.pop_last() else {
                return Some(found).filter(|it| !it.is_empty());
            };
            let node = &self[id];
            let is_whole = node.shape == *shape && !matches!(node.op, Op::Broadcast | Op::Const(_));
            if is_whole && reads < readers[id.index()] {
                return None;
            }
            match &node.op {
                Op::Reduce(reduction, axes) if self[node.operands[0]].shape == *shape => {
                    let is_plain = reduction.monoid.combiner().scalar_op().is_some();
                    found.push((is_plain && axes[..] == [shape.len() - 1]).then_some(id)?);
                }
                Op::Apply(_) | Op::Broadcast | Op::Reshape => {}
                _ => continue,
            }
            node.operands.iter().for_each(|&operand| *pending.entry(operand).or_default() += 1);
        }
        None
    }
}
