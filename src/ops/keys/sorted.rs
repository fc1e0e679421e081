//! A stable sort of small integers: for a GPU's long lines a merge of sorted chunks, or a radix sort from the least digit.
//!
//! Each key is packed above its position, so no two are equal and one put moves both.

use std::ops::RangeInclusive;

use hotfuse_ir::graph::Reduction;
use hotfuse_ir::{DType, Scalar, ScalarOp};

use super::{looked_up, negligible};
use crate::Result;
use crate::error::ensure;
use crate::ops::running::{previous, running};
use crate::trace::{Extent, Machine, Var, index_dtype};

/// A line of up to this many keys is ranked in one pass, by comparing all pairs.
const SHORT_LINE: u64 = 128;
/// One block sorts a line of up to this many in less time than a merge takes to launch.
const UNMERGED_LINE: u64 = 512;
/// Up to this many, it is still quicker than the passes of a radix sort.
const HELD_LINE: u64 = 2048;
/// A longer line is cut into about this many chunks, if their lengths are within these bounds.
const CHUNKS: u64 = 32;
const CHUNK_LENS: RangeInclusive<u64> = 256..=1024;
/// The searches of a chunk that take as long as the launches of a radix sort.
const MOST_SEARCHES: u64 = 3 << 19;
/// The least of a digit.
const FEWEST_BITS: u32 = 4;
const HALF_BITS: u32 = 16;

/// Lines of keys in order. Both parts are matrices, with a row for each line.
pub(super) struct Sorted {
    pub keys: Var,
    /// Where each key was.
    pub positions: Var,
}

#[derive(Clone, Copy)]
enum Method {
    /// One block or task sorts each line.
    Whole,
    /// Each key is compared with all others.
    Pairs,
    /// Chunks of this length are sorted, and then merged.
    Chunks(u64),
    /// Each pass sorts by a digit of this many bits.
    Radix(u32),
}

impl Method {
    fn choose(lines: u64, count: u64, key_bits: u32) -> Self {
        let chunk = (count / CHUNKS).next_power_of_two().clamp(*CHUNK_LENS.start(), *CHUNK_LENS.end());
        let total = lines * count;
        if Machine::current() == Machine::Cpu {
            Self::Whole
        } else if count <= SHORT_LINE || total.saturating_mul(count) <= negligible() {
            Self::Pairs
        } else if count > UNMERGED_LINE && total.saturating_mul(count.div_ceil(chunk)) <= MOST_SEARCHES {
            Self::Chunks(chunk)
        } else if count <= HELD_LINE {
            Self::Whole
        } else {
            // A pass compares each key with twice as many others as a digit has values, and takes three launches.
            let passes = key_bits.div_ceil(if total <= 1 << 16 { 8 } else { 6 });
            Self::Radix(key_bits.div_ceil(passes).max(FEWEST_BITS))
        }
    }

    /// What the length of a line has to be a multiple of.
    fn unit(self) -> u64 {
        match self {
            Self::Whole | Self::Pairs => 1,
            Self::Chunks(len) => len,
            Self::Radix(bits) => 1 << bits,
        }
    }
}

/// Sorts the rows of a matrix of keys from 0 to `greatest`.
pub(super) fn sorted(keys: Var, greatest: u64) -> Result<Sorted> {
    let (lines, count, key_bits) = (keys.shape()[0].exact(), keys.shape()[1].exact(), bits(greatest));
    let method = Method::choose(lines, count, key_bits);
    let padded = count.next_multiple_of(method.unit());
    let position_bits = bits(padded - 1);
    ensure!(
        key_bits + position_bits < 64,
        Limit,
        "{count} writes to a line of {greatest} are too many to sort"
    );

    let dtype = if key_bits + position_bits < 32 { DType::I32 } else { DType::I64 };
    let keys = keys.pad(1, 0, padded - count, greatest as i64).cast(dtype);
    let packed = shifted(ScalarOp::Shl, keys, position_bits) + Var::iota(dtype, &keys.shape(), 1);
    let packed = match method {
        Method::Whole => packed.scan(Reduction::SORT, 1),
        Method::Pairs => {
            let is_less = packed.with_axis(1).lt(packed.with_axis(2));
            moved(packed, is_less.cast(DType::I32).sum(&[2]).without_axis(2))
        }
        Method::Chunks(len) => merged_chunks(packed, len),
        // Each key is read many times, so it is stored first, which spares those reads its checks.
        Method::Radix(most) => (0..key_bits).step_by(most as usize).fold(packed.stored(), |packed, low| {
            let bits = most.min(key_bits - low).max(FEWEST_BITS);
            let digits = lowest(shifted(ScalarOp::Shr, packed, position_bits + low), bits);
            moved(packed, ranks(digits.cast(DType::I32), 1 << bits))
        }),
    };
    let packed = packed.slice(1, 0, 1, count);
    let keys = shifted(ScalarOp::Shr, packed, position_bits).cast(index_dtype(greatest));
    Ok(Sorted { keys, positions: lowest(packed, position_bits) })
}

/// Sorts chunks of each line, and moves each number past those that are less in every chunk, which it finds by bisection.
fn merged_chunks(distinct: Var, chunk: u64) -> Var {
    let (shape, one) = (distinct.shape(), Extent::ONE);
    let (lines, chunks) = (shape[0], shape[1] / chunk.into());
    let in_order = distinct.reshape(&[lines, chunks, chunk.into()]).scan(Reduction::SORT, 2);
    let own = in_order.reshape(&[lines, one, shape[1]]);
    let mut less = Var::constant(Scalar::int(DType::I32, 0), &[lines, chunks, shape[1]]);
    for step in (0..chunk.ilog2()).rev().map(|bit| 1_i64 << bit).chain([1]) {
        less = (less + step).when(looked_up(in_order, 2, less + (step - 1)).lt(own), less);
    }
    moved(own.without_axis(1), less.sum(&[1]).without_axis(1))
}

/// Where a stable sort puts each of some digits that have `values` values. A line is cut into chunks of as many digits.
fn ranks(digits: Var, values: u64) -> Var {
    let (shape, dtype) = (digits.shape(), index_dtype(digits.shape()[1]));
    let (lines, width, chunks) = (shape[0], Extent::from(values), shape[1] / values.into());
    let chunked = digits.reshape(&[lines, chunks, width]);

    // One sum counts two things for each chunk and each number below `values`: in its lower half the digits that are no
    // greater, and in its upper half those before that position that are equal to the one there.
    let [own, other] = [1, 3].map(|axis| Var::iota(DType::I32, &[lines, width, chunks, width], axis));
    let (others, owns) = (chunked.with_axis(1), chunked.permute(&[0, 2, 1]).with_axis(3));
    let is_ahead = others.eq(owns) & other.lt(own);
    let both = others.le(own).cast(DType::I32) + shifted(ScalarOp::Shl, is_ahead.cast(DType::I32), HALF_BITS);
    let both = both.sum(&[3]).without_axis(3);
    let ahead = shifted(ScalarOp::Shr, both, HALF_BITS).permute(&[0, 2, 1]).reshape(&shape);

    // For each value, on a line of its own: all digits that are less, and the equal ones of earlier chunks.
    let up_to = lowest(both, HALF_BITS).cast(dtype);
    let less = previous(up_to, 1, 0);
    let before = less.sum(&[2]) + running(Reduction::SUM, up_to - less, 2) - (up_to - less);
    let cells = chunked.cast(dtype) * chunks.exact() as i64 + Var::iota(dtype, &chunked.shape(), 1);
    looked_up(before.reshape(&shape), 1, cells.reshape(&shape)) + ahead.cast(dtype)
}

fn moved(packed: Var, ranks: Var) -> Var {
    Var::placed(&packed.shape(), packed, 1, ranks)
}

/// The bits of the numbers up to this one.
fn bits(greatest: u64) -> u32 {
    greatest.max(1).ilog2() + 1
}

pub(super) fn shifted(op: ScalarOp, x: Var, bits: u32) -> Var {
    Var::apply(op, &[x, x.full_like(bits.into())])
}

pub(super) fn lowest(x: Var, bits: u32) -> Var {
    x & ((1_i64 << bits) - 1)
}
