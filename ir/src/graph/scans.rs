//! Rewrites scans so that their users need them only where they are computed, and can therefore share their kernel.
//!
//! - A scan that is only read shifted or cut short, as an exclusive one is, becomes a scan of the shifted line.
//! - One element of a scanned line, such as its last, becomes a reduction that picks it.
//!
//! A scan is never computed twice for this, so all of its users see the same bits.

use smallvec::SmallVec;

use super::{Graph, Node, NodeId, Op, Reduction, Rewritten, element_count};
use crate::size::{Outer, Size};
use crate::{DType, Scalar, ScalarOp};

/// A scan may grow by this part of its length.
const MOST_PADDING: u64 = 4;
/// One block holds a line of this length for a pick, whatever the layout and however few lines there are.
const SHORT_LINE: u64 = 256;
/// It holds a contiguous one of this length, which pays where there are more than a few lines.
const HELD_LINE: u64 = 1 << 15;
const FEW_LINES: u64 = 128;
/// More picks of one scan take longer than storing it.
const MOST_PICKS: usize = 2;

/// The positions along one of a node's axes that its users' loops go over. They may lie outside it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Frame {
    first: i64,
    len: u64,
}

impl Frame {
    fn whole(len: u64) -> Self {
        Self { first: 0, len }
    }

    fn shifted(self, by: i64) -> Self {
        Self { first: self.first.saturating_add(by), ..self }
    }
}

/// One for each axis, where all users agree on it.
type Frames = SmallVec<[Option<Frame>; 6]>;

/// How the outputs use a node.
#[derive(Clone, Default)]
struct Uses {
    count: usize,
    frames: Frames,
    /// Whether it is broadcast, after any elementwise work.
    is_stretched: bool,
    /// Whether it is a slice that is to be a reduction.
    is_pick: bool,
}

impl Uses {
    fn add(&mut self, frames: Frames, is_stretched: bool) {
        self.frames = match self.count {
            0 => frames,
            _ => self.frames.iter().zip(frames).map(|(&own, other)| own.filter(|_| own == other)).collect(),
        };
        self.count += 1;
        self.is_stretched |= is_stretched;
    }
}

fn whole(node: &Node) -> Frames {
    node.shape.iter().map(|&len| Some(Frame::whole(len))).collect()
}

impl Graph {
    /// Adds the rewritten scans of a whole program, and copies of all that follows from them.
    pub(super) fn align_scans(&mut self, outputs: &[NodeId]) -> Rewritten {
        let mut rewritten = Rewritten::none(self);
        if !self.nodes.iter().any(|node| matches!(node.op, Op::Scan(..))) {
            return rewritten;
        }
        let uses = self.uses(outputs);
        for (id, uses) in self.ids().zip(&uses).filter(|(_, uses)| uses.count > 0) {
            let operands = rewritten.operands(self, id);
            let successor = match self[id].op {
                Op::Slice { axis, start, .. } if uses.is_pick => self.pick(operands[0], axis, start),
                Op::Scan(reduction, axis)
                    if let Some(frame) = uses.frames[axis]
                        && suits(reduction, self[id].shape[axis], frame) =>
                {
                    self.scan_in(frame, reduction, &operands, axis)
                }
                _ => rewritten.copy(self, id),
            };
            rewritten.replace(self, id, successor);
        }
        rewritten
    }

    fn uses(&mut self, outputs: &[NodeId]) -> Vec<Uses> {
        let (scanned, live) = (self.scanned_axes(), self.live(outputs.iter().copied()));
        // For each node, its readers, and those of them that take single positions of its scan.
        let (readers, mut singles) = (self.readers(outputs), vec![0; self.nodes.len()]);
        let single = |node: &Node| match node.op {
            Op::Slice { axis, .. }
                if node.shape[axis] == 1 && scanned[node.operands[0].index()] == Some(axis) =>
            {
                Some(axis)
            }
            _ => None,
        };
        for node in self.ids().filter(|id| live[id.index()]).map(|id| &self[id]) {
            single(node).inspect(|_| singles[node.operands[0].index()] += 1);
        }

        let mut outer = self.outer;
        let mut all = vec![Uses::default(); self.nodes.len()];
        outputs.iter().for_each(|&output| all[output.index()].add(whole(&self[output]), false));
        for id in self.ids().rev().filter(|&id| live[id.index()] && !self[id].is_empty()) {
            let (node, uses) = (&self[id], &mut all[id.index()]);
            if let Some(axis) = single(node) {
                let line = node.operands[0];
                uses.is_pick = (uses.is_stretched || readers[line.index()] == 1)
                    && singles[line.index()] <= MOST_PICKS
                    && is_held(&self[line], axis, &mut outer);
            }
            let uses = uses.clone();
            let is_stretched = node.op == Op::Broadcast
                || uses.is_stretched && (node.op.is_elementwise() || node.op == Op::Reshape);
            for (number, &operand) in node.operands.iter().enumerate() {
                let frames = if uses.is_pick {
                    whole(&self[operand])
                } else {
                    self.frames(node, number, &uses.frames)
                };
                all[operand.index()].add(frames, is_stretched);
            }
        }
        self.outer = outer;
        all
    }

    /// For each node, the axis of a scan that it is, but for casts and flips. Other work is cheaper after a slice than before it.
    fn scanned_axes(&self) -> Vec<Option<usize>> {
        let mut scanned: Vec<Option<usize>> = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            let before = node.operands.iter().find_map(|operand| scanned[operand.index()]);
            scanned.push(match node.op {
                Op::Scan(_, axis) => Some(axis),
                Op::Apply(ScalarOp::Cast(_)) => before,
                Op::Slice { step: -1, .. } if node.shape == self[node.operands[0]].shape => before,
                _ => None,
            });
        }
        scanned
    }

    /// The frames of one of a node's operands, given its own.
    fn frames(&self, node: &Node, number: usize, own: &Frames) -> Frames {
        let operand = &self[node.operands[number]];
        let along = |axis: usize, change: &dyn Fn(Frame) -> Option<Frame>| {
            let mut frames = own.clone();
            frames[axis] = own[axis].and_then(change);
            frames
        };
        match node.op {
            // A check may look at more than its users do, so it counts as using all.
            Op::Apply(_) => own.clone(),
            Op::Slice { axis, start, step } => along(axis, &|frame| match step {
                1 => Some(frame.shifted(start as i64)),
                -1 => {
                    Some(Frame { first: 1 - frame.len as i64, ..frame }.shifted(start as i64 - frame.first))
                }
                _ => None,
            }),
            Op::Pad { axis, before } if number == 0 => along(axis, &|it| Some(it.shifted(-(before as i64)))),
            Op::Concat(axis) => {
                let before: u64 = node.operands[..number].iter().map(|&part| self[part].shape[axis]).sum();
                along(axis, &|frame| Some(frame.shifted(-(before as i64))))
            }
            Op::Permute(ref order) => {
                let mut frames = own.clone();
                order.iter().zip(own).for_each(|(&axis, &frame)| frames[axis] = frame);
                frames
            }
            Op::Broadcast => {
                let kept = |axis: usize| own[axis].filter(|_| node.shape[axis] == operand.shape[axis]);
                (0..own.len()).map(kept).collect()
            }
            Op::Reshape => {
                let place = |node: &Node, axis: usize| (element_count(&node.shape[..axis]), node.shape[axis]);
                let kept =
                    |axis: usize| own[(0..own.len()).find(|&it| place(node, it) == place(operand, axis))?];
                (0..operand.shape.len()).map(kept).collect()
            }
            _ => whole(operand),
        }
    }

    /// A node that equals a scan within a frame, and that reads a scan of just that frame.
    fn scan_in(&mut self, frame: Frame, reduction: Reduction, operands: &[NodeId], axis: usize) -> NodeId {
        let (dtype, len) = (self[operands[0]].dtype, self[operands[0]].shape[axis]);
        let before = frame.first.unsigned_abs();
        let kept = len.min(frame.len - before);
        let lines = Vec::from_iter(operands.iter().map(|&operand| {
            let line = self.slice(operand, axis, 0, 1, kept);
            if kept == frame.len {
                return line;
            }
            let nothing = self.constant(reduction.monoid.combiner().identity(&[dtype])[0], &[]);
            self.pad(line, axis, before, frame.len - before - kept, nothing)
        }));
        let scan = self.scan(reduction, &lines, axis);
        let (wanted, unread) =
            (self.slice(scan, axis, before, 1, kept), self.constant(Scalar::int(dtype, 0), &[]));
        self.pad(wanted, axis, 0, len - kept, unread)
    }

    /// From each line, the element at one position: the greatest, once all others are the least that there is.
    fn pick(&mut self, lines: NodeId, axis: usize, position: u64) -> NodeId {
        let dtype = self[lines].dtype;
        let wide = if dtype == DType::Bool { DType::I32 } else { dtype.computed_in() };
        let positions = self.iota(DType::I32, &self[lines].clone(), axis);
        let [wanted, least] =
            [Scalar::int(DType::I32, position as i64), Scalar::lowest(wide)].map(|it| self.constant(it, &[]));
        let choice = [self.apply(ScalarOp::Eq, &[positions, wanted]), self.cast(lines, wide), least];
        let masked = self.apply(ScalarOp::Select, &choice);
        let picked = self.reduce(Reduction::MAX, &[masked], &[axis]);
        self.cast(picked, dtype)
    }
}

/// Whether a scan of `len` elements had better be one of a frame. Only a plain fold has an element that changes nothing.
fn suits(reduction: Reduction, len: u64, frame: Frame) -> bool {
    let (before, is_plain) = (frame.first.unsigned_abs(), reduction.monoid.combiner().scalar_op().is_some());
    if reduction == Reduction::SORT || frame == Frame::whole(len) || frame.first > 0 || before >= frame.len {
        return false;
    }
    let kept = len.min(frame.len - before);
    kept == frame.len || is_plain && frame.len - kept <= kept.div_ceil(MOST_PADDING)
}

/// Whether a reduction can join the scan of these lines. The `outer` sizes are narrowed to those with the same answer.
fn is_held(lines: &Node, axis: usize, outer: &mut Outer) -> bool {
    let (len, is_last) = (lines.shape[axis], element_count(&lines.shape[axis + 1..]) == 1);
    let count = Size { value: lines.len() / len, ..lines.count() };
    len <= SHORT_LINE || is_last && len <= HELD_LINE && outer.compare(count, FEW_LINES.into()).is_gt()
}
