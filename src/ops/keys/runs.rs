//! Totals the runs of equal keys in sorted lines, so that no lane walks far however long a run is.
//!
//! A run is cut into pieces of a fixed length from its start, and a rest. The totals of all pieces form the next level, where
//! each lies at its start over that length. No two meet there, and those of one run follow each other, so they are
//! a run again. A run's total is that of its rests at every level.

use hotfuse_ir::graph::{Collisions, Reduction};
use hotfuse_ir::{DType, ScalarOp};

use super::sorted::{Sorted, lowest, shifted, sorted};
use super::{looked_up, scalar_op};
use crate::Result;
use crate::trace::{Shape, Var, index_dtype};

/// A piece has two to the power of this many elements, and then of this many totals.
const FIRST_BITS: u32 = 4;
const LATER_BITS: u32 = 5;
/// A level of at most this many is not cut.
const TOP: u64 = 32;

/// The runs of some lines. Its own tensors are matrices, with a row for each line.
pub(super) struct Runs {
    /// The shape of the keys, and the axis of their lines.
    shape: Shape,
    axis: usize,
    sorted: Sorted,
    /// For each place, where its run starts and where it ends, along a third axis.
    bounds: Var,
}

/// Where some runs lie at one level.
#[derive(Clone, Copy)]
struct Spans {
    start: Var,
    len: Var,
}

impl Spans {
    /// Where their pieces lie at the next level.
    fn pieces(self, bits: u32) -> Self {
        let [start, len] = [self.start, self.len].map(|it| shifted(ScalarOp::Shr, it, bits));
        Self { start, len }
    }

    /// What is left after those pieces.
    fn rest(self, bits: u32) -> Self {
        let len = lowest(self.len, bits);
        Self { start: self.start + self.len - len, len }
    }

    /// Empty, unless a condition holds.
    fn only(self, condition: Var) -> Self {
        Self { len: self.len.when(condition, 0), ..self }
    }
}

impl Runs {
    /// Keys from 0 to `len` along an axis, of which the greatest is in no run.
    pub fn of(keys: Var, axis: usize, len: u64) -> Result<Self> {
        let (shape, count) = (keys.shape(), keys.shape()[axis].exact());
        let lines = keys.count() / count.into();
        let sorted = sorted(keys.permute(&last(axis, shape.len())).reshape(&[lines, count.into()]), len)?;

        let (keys, dtype) = (sorted.keys.with_axis(2), index_dtype(count));
        let sides = [lines, count.into(), 2.into()];
        let [position, side] = [1, 2].map(|axis| Var::iota(dtype, &sides, axis));
        let [before, after] = [
            keys.slice(1, 0, 1, count - 1).pad(1, 1, 0, -1),
            keys.slice(1, 1, 1, count - 1).pad(1, 0, 1, -1),
        ];
        let is_bound = before.when(side.eq(0), after).ne(keys) & keys.lt(len as i64);
        let empty = side.full_like(0.0).unbroadcast().broadcast(&[lines, len.into(), 2.into()]);
        let bounds = empty.put(position + side, is_bound, &[(1, keys)], Collisions::Agree);
        Ok(Self { shape, axis, sorted, bounds })
    }

    /// For each place, the reduction of the values of its run.
    pub fn totals(&self, reduction: Reduction, values: Var) -> Var {
        let op = scalar_op(reduction);
        let (axis, places) = (self.axis, spans_in(self.bounds));
        let count = |level: Var| level.shape()[axis].exact();
        let total = |level: Var, spans: Spans, most: u64| {
            let bounds = [spans.start, spans.len].map(|it| self.laid_out(it).with_axis(axis + 1));
            level.with_axis(axis).segment(reduction, axis + 1, bounds, most).without_axis(axis + 1)
        };
        // Most positions of a level hold nothing, and are neither written nor read.
        let only_where = |exists: Var, level: Var| {
            let slots = self.laid_out(Var::iota(DType::I64, &exists.shape(), 1));
            Var::placed_where(&level.shape(), level, self.laid_out(exists), axis, slots)
        };
        let elements = looked_up(values, axis, self.laid_out(self.sorted.positions));
        if count(elements) <= TOP {
            return total(elements, places, count(elements));
        }

        // Each level, with the bits by which its positions are shifted.
        let mut levels = vec![(elements, 0)];
        while let Some(&(level, shift)) = levels.last().filter(|(level, _)| count(*level) > TOP) {
            let bits = if shift == 0 { FIRST_BITS } else { LATER_BITS };
            let runs = self.at_slots(shift + bits).pieces(shift);
            let (slot, pieces) = (Var::iota(runs.len.dtype(), &runs.len.shape(), 1), runs.pieces(bits));
            let number = slot - pieces.start;
            let piece = Spans {
                start: runs.start + number * (1 << bits),
                len: number.full_like(f64::from(1 << bits)),
            };
            let exists = number.lt(pieces.len);
            levels.push((only_where(exists, total(level, piece.only(exists), 1 << bits)), shift + bits));
        }
        let beyond_first = |runs: Spans| {
            let rests = levels[1..].iter().map(|&(level, shift)| match count(level) {
                top @ ..=TOP => total(level, runs.pieces(shift), top),
                _ => total(level, runs.pieces(shift).rest(LATER_BITS), (1 << LATER_BITS) - 1),
            });
            rests.reduce(|a, b| Var::apply(op, &[b, a])).expect("there is a second level")
        };
        let pieces = if levels.len() == 2 {
            beyond_first(places)
        } else {
            // The later levels meet at each run's first piece, so that the last kernel, the large one, has two loops.
            let (runs, first) = (self.at_slots(FIRST_BITS), places.pieces(FIRST_BITS));
            let is_first =
                runs.pieces(FIRST_BITS).start.eq(Var::iota(runs.len.dtype(), &runs.len.shape(), 1));
            let sums = only_where(is_first & runs.len.gt(0), beyond_first(runs.only(is_first)));
            total(sums, Spans { len: first.len.min(1), ..first }, 1)
        };
        Var::apply(op, &[pieces, total(elements, places.rest(FIRST_BITS), (1 << FIRST_BITS) - 1)])
    }

    /// For each position of the level that is shifted by so many bits, the run of the piece that may lie there.
    fn at_slots(&self, shift: u32) -> Spans {
        let (keys, len) = (self.sorted.keys, self.bounds.shape()[1]);
        let keys = keys.slice(1, (1 << shift) - 1, 1 << shift, keys.shape()[1].exact() >> shift);
        spans_in(looked_up(self.bounds, 1, keys.with_axis(2))).only(keys.cast(DType::I64).is_below(len))
    }

    /// A matrix in the layout of the keys.
    fn laid_out(&self, matrix: Var) -> Var {
        let order = last(self.axis, self.shape.len());
        let mut shape: Shape = order.iter().map(|&axis| self.shape[axis]).collect();
        shape[order.len() - 1] = matrix.shape()[1];
        let mut back: Vec<usize> = (0..order.len()).collect();
        back.sort_by_key(|&axis| order[axis]);
        matrix.broadcast(&[self.bounds.shape()[0], matrix.shape()[1]]).reshape(&shape).permute(&back)
    }
}

fn spans_in(bounds: Var) -> Spans {
    let [start, end] = [0, 1].map(|side| bounds.slice(2, side, 1, 1).without_axis(2));
    Spans { start, len: end - start }
}

/// The order of axes that puts one of them last.
fn last(axis: usize, rank: usize) -> Vec<usize> {
    (0..rank).filter(|&other| other != axis).chain([axis]).collect()
}
