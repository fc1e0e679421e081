//! Keeps every bit of the half-type values that a program only moves or reinterprets, since they may be packed data.
//!
//! A kernel holds a half type as an f32, and the conversions change NaNs. So such values travel in another dtype, from the
//! inputs to the outputs, and become numbers only where something computes with them.

use std::ops::Range;

use super::{AsSizes, Graph, Node, NodeId, Op, Rewritten};
use crate::ScalarOp::{self, Abs, And, Bitcast, Lt, Mul, Or, Reinterpret, Select, Shl, Shr};
use crate::sets::DisjointSets;
use crate::{DType, Scalar};

/// The factor between an f16 and the f32 that has the same exponent bits and fraction, and the distance between those bits.
const F16_TO_F32: f64 = (1_u128 << (127 - 15)) as f64;
const F16_SHIFT: i64 = 23 - 10;

impl Graph {
    /// Moves those values in their carriers, and leaves no [`Reinterpret`]. It gives nothing if there is none to change.
    pub(super) fn keep_payloads(&mut self, outputs: &[NodeId]) -> Option<Rewritten> {
        let live = self.live(outputs.iter().copied());
        let ids = Vec::from_iter(self.ids().filter(|id| live[id.index()] && !self[*id].is_empty()));
        let carriers = self.carriers(&ids);
        if ids.iter().all(|id| carriers[id.index()].is_none() && !is_reinterpreted(&self[*id])) {
            return None;
        }
        let mut rewritten = Rewritten::none(self);
        for id in ids {
            let (node, carrier) = (self[id].clone(), carriers[id.index()]);
            let mut operands = rewritten.operands(self, id);
            for (place, operand) in operands.iter_mut().enumerate() {
                let own = self[node.operands[place]].dtype;
                let wanted = match carrier {
                    _ if is_reinterpreted(&node) => DType::I16,
                    Some(carrier) if moved(&node).contains(&place) => carrier,
                    _ => own,
                };
                *operand = self.with_same_bits(*operand, wanted);
            }
            let successor = match is_reinterpreted(&node) {
                true => operands[0],
                false if carrier.is_none() && operands == node.operands => id,
                false => {
                    self.intern(node.op.clone(), &operands, carrier.unwrap_or(node.dtype), &node.sizes())
                }
            };
            rewritten.replace(self, id, successor);
        }
        Some(rewritten)
    }

    /// For each node, the dtype that it travels in, if that is not its own. All that movements connect have the same, so a
    /// tensor has one dtype in all kernels, and a write in place stays one.
    fn carriers(&self, ids: &[NodeId]) -> Vec<Option<DType>> {
        let count = self.nodes.len();
        let (mut is_raw, mut groups) = (vec![false; count], DisjointSets::new(count));
        for &id in ids.iter().filter(|&&id| self[id].dtype.is_half()) {
            let node = &self[id];
            is_raw[id.index()] = matches!(node.op, Op::Input(_)) || is_reinterpreted(node);
            for operand in &node.operands[moved(node)] {
                if is_raw[operand.index()] {
                    is_raw[id.index()] = true;
                    groups.join(id.index(), operand.index());
                }
            }
        }
        let groups = Vec::from_iter((0..count).map(|index| is_raw[index].then(|| groups.find(index))));
        let (mut meets_bits, mut meets_numbers) = (vec![false; count], vec![false; count]);
        for &id in ids {
            let (node, own) = (&self[id], groups[id.index()]);
            let others = node.operands.iter().enumerate().filter_map(|(place, &operand)| {
                match (moved(node).contains(&place), groups[operand.index()]) {
                    (false, theirs) => theirs,
                    (true, None) if self.as_constant(operand).is_none() => own,
                    (true, _) => None,
                }
            });
            let meets = if is_reinterpreted(node) { &mut meets_bits } else { &mut meets_numbers };
            others.chain(own.filter(|_| is_reinterpreted(node))).for_each(|group| meets[group] = true);
        }
        let carrier = |id: NodeId| match groups[id.index()]? {
            group if meets_bits[group] => Some(DType::I16),
            // A bf16 is the upper half of its f32, so the back ends move it as it is, and more quickly than an i16.
            group => (self[id].dtype == DType::F16 && !meets_numbers[group]).then_some(DType::BF16),
        };
        self.ids().map(carrier).collect()
    }

    /// A value of 16 bits as another such dtype. Unless it is a constant, one of the two is i16, and a NaN may change.
    fn with_same_bits(&mut self, x: NodeId, dtype: DType) -> NodeId {
        match (self[x].dtype, self.as_constant(x)) {
            (own, _) if own == dtype => x,
            (_, Some(value)) => self.constant(Scalar::from_bits(dtype, value.bits()), &self[x].sizes()),
            (DType::I16, _) => self.half_from_bits(x, dtype),
            _ => self.bits_of_half(x),
        }
    }

    fn bits_of_half(&mut self, x: NodeId) -> NodeId {
        let wide = self.cast(x, DType::F32);
        let whole = self.apply(Bitcast, &[wide]);
        let mut bits = self.with_integer(Shr, whole, 16);
        if self[x].dtype == DType::F16 {
            let size = self.apply(Abs, &[wide]);
            let size = self.scaled(size, 1.0 / F16_TO_F32);
            let size = self.with_integer(Shr, size, F16_SHIFT);
            let parts = [self.with_integer(And, size, 0x7fff), self.with_integer(And, bits, 0x8000)];
            bits = self.apply(Or, &parts);
        }
        self.cast(bits, DType::I16)
    }

    fn half_from_bits(&mut self, bits: NodeId, dtype: DType) -> NodeId {
        let bits = self.cast(bits, DType::I32);
        let mut whole = self.with_integer(Shl, bits, 16);
        if dtype == DType::F16 {
            let size = self.with_integer(And, bits, 0x7fff);
            let moved = self.with_integer(Shl, size, F16_SHIFT);
            let tiny = self.apply(Bitcast, &[moved]);
            let choice = [
                self.with_integer(Lt, size, 0x7c00),
                self.scaled(tiny, F16_TO_F32),
                self.with_integer(Or, moved, f32::INFINITY.to_bits().into()),
            ];
            let parts = [self.apply(Select, &choice), self.with_integer(And, whole, i32::MIN.into())];
            whole = self.apply(Or, &parts);
        }
        let wide = self.apply(Bitcast, &[whole]);
        self.cast(wide, dtype)
    }

    /// The bits of an f32 times a factor.
    fn scaled(&mut self, x: NodeId, factor: f64) -> NodeId {
        let factor = self.constant(Scalar::float(DType::F32, factor), &[]);
        let product = self.apply(Mul, &[x, factor]);
        self.apply(Bitcast, &[product])
    }

    fn with_integer(&mut self, op: ScalarOp, x: NodeId, number: i64) -> NodeId {
        let number = self.constant(Scalar::int(DType::I32, number), &[]);
        self.apply(op, &[x, number])
    }
}

fn is_reinterpreted(node: &Node) -> bool {
    matches!(node.op, Op::Apply(Reinterpret(_)))
}

/// The places of the operands whose elements a node passes on unchanged. A put that merges has no half type.
fn moved(node: &Node) -> Range<usize> {
    match node.op {
        Op::Broadcast | Op::Permute(_) | Op::Reshape | Op::Slice { .. } | Op::Gather(_) | Op::Check(_) => {
            0..1
        }
        Op::Pad { .. } | Op::Unfold(_) | Op::Put(_) => 0..2,
        Op::Concat(_) => 0..node.operands.len(),
        Op::Apply(Select) => 1..3,
        _ => 0..0,
    }
}
