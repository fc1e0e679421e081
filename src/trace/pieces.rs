//! The gradient of a tensor that is cut into many pieces. Padding each piece's gradient to the whole and adding
//! them all would cost the pieces times the elements, so they are joined instead.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hotfuse_ir::Scalar;
use rustc_hash::FxHashMap;

use super::tape::{self, Piece, Var};

/// A few padded pieces cost only a few masks, in whichever kernel needs their sum.
const MOST_PADDED: usize = 8;

/// The gradients of pieces, which wait until that of their whole is needed.
pub(super) struct Pieces {
    /// The steps whose gradients wait.
    places: FxHashMap<Var, Piece>,
    waiting: FxHashMap<Var, Vec<(Piece, Var)>>,
}

impl Pieces {
    /// For a walk back through these steps.
    pub fn among(path: &[Var]) -> Self {
        let mut places: FxHashMap<Var, Piece> =
            tape::with(|tape| path.iter().filter_map(|var| Some((*var, *tape.pieces.get(var)?))).collect());
        let mut counts = FxHashMap::<_, usize>::default();
        places.values().for_each(|piece| *counts.entry((piece.whole, piece.axis)).or_default() += 1);
        places.retain(|_, piece| counts[&(piece.whole, piece.axis)] > MOST_PADDED);
        Self { places, waiting: FxHashMap::default() }
    }

    /// Keeps the gradient of `var` if that is one of many pieces, and says whether it did.
    pub fn keep(&mut self, var: Var, gradient: Var) -> bool {
        let piece = self.places.get(&var);
        piece.map(|&piece| self.waiting.entry(piece.whole).or_default().push((piece, gradient))).is_some()
    }

    /// What the pieces of `whole` add to its gradient: as few terms as their overlaps allow.
    pub fn take(&mut self, whole: Var) -> Vec<Var> {
        let mut pieces = self.waiting.remove(&whole).unwrap_or_default();
        pieces.sort_by_key(|(piece, _)| (piece.axis, piece.start));
        pieces.chunk_by(|a, b| a.0.axis == b.0.axis).flat_map(|pieces| join(whole, pieces)).collect()
    }
}

/// Lays the gradients of pieces of one axis, in the order of their starts, into layers in which none overlap.
fn join(whole: Var, pieces: &[(Piece, Var)]) -> Vec<Var> {
    let (axis, shape) = (pieces[0].0.axis, whole.shape());
    let zeros = |len: u64| {
        let mut gap = shape.clone();
        gap[axis] = len.into();
        Var::constant(Scalar::float(whole.dtype(), 0.0), &gap)
    };
    let mut layers: Vec<Vec<Var>> = Vec::new();
    let mut ends = BinaryHeap::new();
    for &(Piece { start, .. }, gradient) in pieces {
        let (end, layer) = match ends.peek() {
            Some(&Reverse((end, layer))) if end <= start => {
                ends.pop();
                (end, layer)
            }
            _ => {
                layers.push(Vec::new());
                (0, layers.len() - 1)
            }
        };
        layers[layer].extend([zeros(start - end), gradient]);
        ends.push(Reverse((start + gradient.shape()[axis].exact(), layer)));
    }
    for Reverse((end, layer)) in ends.into_sorted_vec() {
        layers[layer].push(zeros(shape[axis].exact() - end));
    }
    layers.iter().map(|parts| Var::concat(parts, axis)).collect()
}
