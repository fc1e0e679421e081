//! Moves rows before they are reduced or scanned, and not after, as in `norm(x)[i]` or `roll(softmax(x))`.
//!
//! A kernel can use a row's total only at that row's own position, so a movement in between would cut it in two and read the
//! rows twice. This applies the [movement](super::movements) to what the rows are made from, if nothing else needs them.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::movements::Movement;
use super::{Graph, NodeId, Op, Rewritten, SHORT_REDUCTION, element_count};
use crate::size::Size;

/// The most views between a movement and an input, and the most parts of each.
const MOST_VIEWS: u32 = 6;
const MOST_PARTS: usize = 3;

/// The nodes that only a movement needs and that it can pass, each with the axes that it moves.
type Cone = BTreeMap<NodeId, Range<usize>>;

impl Graph {
    /// Rewrites each movement that has no other between itself and such rows. It gives nothing if there is none.
    pub(super) fn move_rows_first(&mut self, outputs: &[NodeId]) -> Option<Rewritten> {
        let (readers, mut rewritten) = (self.readers(outputs), Rewritten::none(self));
        let (mut follows_row, mut has_changed) = (vec![false; readers.len()], false);
        for id in self.ids().filter(|id| readers[id.index()] > 0) {
            follows_row[id.index()] = matches!(self[id].op, Op::Reduce(..) | Op::Scan(..))
                || self[id].operands.iter().any(|operand| follows_row[operand.index()]);
            let successor = if follows_row[id.index()]
                && !self[id].is_empty()
                && let Some(movement) = Movement::of(self, id, &readers)
                && let Some(cone) = self.cone(&movement, &readers)
                && movement.adds_few(self)
            {
                has_changed = true;
                self.make_moved(&cone, &movement, &mut rewritten);
                movement.completed(self, rewritten.successors[movement.source.index()], &rewritten)
            } else {
                rewritten.copy(self, id)
            };
            rewritten.replace(self, id, successor);
        }
        has_changed.then_some(rewritten)
    }

    /// What has to be made again for a movement to come first, if that saves a pass over some rows.
    fn cone(&mut self, movement: &Movement, readers: &[usize]) -> Option<Cone> {
        let whole = self[movement.source].count();
        // For each node, its readers so far, and the axes that they move if they agree.
        let mut pending = BTreeMap::from([(movement.source, (movement.reads, Some(movement.axes.clone())))]);
        let mut cone = Cone::new();
        while let Some((id, (reads, axes))) = pending.pop_last() {
            let own = axes.filter(|_| reads == readers[id.index()]);
            let Some((inner, axes)) =
                own.clone().and_then(|axes| Some((self.axes_in_operands(id, &axes)?, axes)))
            else {
                // Other work on the same data may share a pass with these reductions where they are. And what is computed would
                // be stored, since each reduction would read it through the movement.
                let is_free = own.is_some() && self.is_at_hand(id, movement.reads == 1, MOST_VIEWS);
                let is_slight = matches!(self[id].op, Op::Broadcast | Op::Const(_));
                if is_free || is_slight || self.exceeds((whole, 1), (self[id].count(), 2)) {
                    continue;
                }
                return None;
            };
            for &operand in &self[id].operands {
                let (reads, axes) = pending.entry(operand).or_insert_with(|| (0, Some(inner.clone())));
                *reads += 1;
                axes.take_if(|axes| *axes != inner);
            }
            cone.insert(id, axes);
        }
        cone.keys().any(|&id| self.is_row(id, whole)).then_some(cone)
    }

    /// Whether a node only shows the elements of inputs, through so many views and perhaps lookups.
    fn is_at_hand(&self, id: NodeId, may_look_up: bool, views: u32) -> bool {
        let shown = match self[id].op {
            Op::Input(_) | Op::Const(_) | Op::Iota => return true,
            Op::Broadcast
            | Op::Permute(_)
            | Op::Reshape
            | Op::Slice { .. }
            | Op::Pad { .. }
            | Op::Concat(_) => &self[id].operands[..],
            Op::Gather(_) if may_look_up => &self[id].operands[..1],
            _ => return false,
        };
        views > 0
            && shown.len() <= MOST_PARTS
            && shown.iter().all(|&it| self.is_at_hand(it, may_look_up, views - 1))
    }

    /// Whether a node reduces or scans rows that are not much more than a movement's `whole` source.
    fn is_row(&mut self, id: NodeId, whole: Size) -> bool {
        let (axes, operand) = match &self[id].op {
            Op::Reduce(_, axes) => (&axes[..], &self[self[id].operands[0]]),
            Op::Scan(_, axis) => (std::slice::from_ref(axis), &self[id]),
            _ => return false,
        };
        let is_long = axes.iter().map(|&axis| operand.shape[axis]).product::<u64>() > SHORT_REDUCTION;
        let is_fixed = operand.outer_axis.is_none_or(|outer| !axes.contains(&outer));
        is_long && is_fixed && !self.exceeds((operand.count(), 1), (whole, 2))
    }

    /// Where the slices along some axes of a node lie in its operands, if each is made from its own alone.
    fn axes_in_operands(&self, id: NodeId, axes: &Range<usize>) -> Option<Range<usize>> {
        let node = &self[id];
        let from = &self[*node.operands.first()?].shape;
        let is_kept = match &node.op {
            Op::Apply(_) => true,
            Op::Broadcast => from[axes.clone()] == node.shape[axes.clone()],
            // Rows that lie across the slices would be read in pieces.
            Op::Reduce(_, reduced) => reduced[0] >= axes.end,
            Op::Scan(_, axis) => *axis >= axes.end,
            Op::Permute(order) => {
                let moved = order[axes.start]..order[axes.start] + axes.len();
                return order[axes.clone()].iter().copied().eq(moved.clone()).then_some(moved);
            }
            Op::Reshape => {
                let [before, through] = [axes.start, axes.end].map(|end| element_count(&node.shape[..end]));
                let start = (0..from.len()).rfind(|&axis| element_count(&from[..axis]) == before)?;
                return Some(
                    start..(start + 1..=from.len()).find(|&end| element_count(&from[..end]) == through)?,
                );
            }
            _ => false,
        };
        is_kept.then(|| axes.clone())
    }

    /// Moves what a cone reads, and makes its nodes again from that.
    fn make_moved(&mut self, cone: &Cone, movement: &Movement, rewritten: &mut Rewritten) {
        let mut outside = FxHashMap::default();
        for (&id, axes) in cone {
            let inner = self.axes_in_operands(id, axes).expect("a cone has only such nodes");
            for old in self[id].operands.clone().into_iter().filter(|old| !cone.contains_key(old)) {
                outside.insert(
                    (id, old),
                    movement.applied(self, rewritten.successors[old.index()], &inner, rewritten),
                );
            }
        }
        rewritten.attribute(self, movement.node);
        for (&id, axes) in cone {
            let (node, sizes) = (self[id].clone(), movement.sizes(self, id, axes));
            let moved =
                |&old: &NodeId| *outside.get(&(id, old)).unwrap_or(&rewritten.successors[old.index()]);
            let operands: SmallVec<[NodeId; 3]> = node.operands.iter().map(moved).collect();
            let successor = match node.op {
                Op::Apply(op) => self.apply(op, &operands),
                Op::Broadcast => self.broadcast(operands[0], &sizes),
                Op::Reduce(reduction, reduced) => self.reduce(reduction, &operands, &reduced),
                Op::Scan(reduction, axis) => self.scan(reduction, &operands, axis),
                Op::Permute(order) => self.permute(operands[0], &order),
                _ => self.reshape(operands[0], &sizes),
            };
            rewritten.replace(self, id, successor);
        }
    }

    /// Compares multiples of two counts. The outer size is narrowed to where the answer is the same.
    pub(super) fn exceeds(&mut self, one: (Size, u64), other: (Size, u64)) -> bool {
        let [one, other] =
            [one, other].map(|(size, times)| Size { value: size.value.saturating_mul(times), ..size });
        self.outer.compare(one, other).is_gt()
    }
}
