//! The greatest elements, and sorting. Each element gets a rank of integers, of which no two in a line are equal, so
//! the rest is minima and maxima.

use hotfuse_ir::DType;
use hotfuse_ir::graph::Reduction;

use crate::error::ensure;
use crate::ops::axes;
use crate::ops::order::{Ordered, first_few, last_rank, position_bits};
use crate::ops::promote::refuse_bool;
use crate::trace::{Extent, Var, index_dtype};
use crate::{Expr, Result};

/// The longest line that is sorted.
const LONGEST_SORT: u64 = 4096;
/// Up to this length, all pairs of a line are compared, which takes two passes where a network takes dozens.
const LONGEST_COUNTED: u64 = 256;
/// Beyond this length, a network is quicker than that where one kernel can run all of it.
const SHORT_LINE: u64 = 16;
/// A pass for each element is quicker than sorting for this many, and for more up to half of a line.
const FEW_PASSES: u64 = 16;
/// The most that are taken so.
const MOST_PASSES: u64 = 64;
/// The stages of a sorting network that one kernel computes. Each doubles the elements that go into one of its results.
const FUSED_STAGES: usize = 3;

operations! {
    /// The `k` greatest or least values along `dim`, always in order, and their positions. Of equal ones the first
    /// comes first, and NaN is the greatest.
    pub fn topk(input: Expr, k: Int) Topk[dim: Int = -1, largest: Flag = true, sorted: Flag = true] -> [Expr; 2] {
        let (_, axis) = (sorted, axes::axis(dim, input.rank())?);
        refuse_bool(input.dtype())?;
        let len = input.shape().get(axis).map_or(1, |extent| extent.exact());
        ensure!(u64::try_from(k).is_ok_and(|k| k <= len), Shape, "`k` is {k}, and must be from 0 to {len}");
        select(input, axis, Some(k as u64), largest)?
    }

    /// The values along `dim` in order, and their positions. It is always stable, and NaN is the greatest.
    pub fn sort(input: Expr) Sort[dim: Int = -1, descending: Flag = false; stable: Flag] -> [Expr; 2] {
        let _ = stable;
        select(input, axes::axis(dim, input.rank())?, None, descending)?
    }

    /// The positions that `sort` gives.
    pub fn argsort(input: Expr) Argsort[dim: Int = -1, descending: Flag = false; stable: Flag] -> Expr {
        let _ = stable;
        select(input, axes::axis(dim, input.rank())?, None, descending)?[1]
    }
}

/// The first `count` values of each line in order, or all of them, and their positions.
fn select(x: Var, axis: usize, count: Option<u64>, descending: bool) -> Result<[Var; 2]> {
    if x.rank() == 0 {
        return Ok([x, x.full_like(0.0).cast(DType::I64)]);
    }
    let len = x.shape()[axis].exact();
    let count = count.unwrap_or(len);
    if x.is_empty() || count == 0 {
        let none = x.slice(axis, 0, 1, count);
        return Ok([none, none.full_like(0.0).cast(DType::I64)]);
    }
    let is_sorted = count > MOST_PASSES.min(len / 2).max(FEW_PASSES) && len <= LONGEST_SORT;
    ensure!(
        is_sorted || count <= MOST_PASSES && len <= 1 << 31,
        Limit,
        "taking {count} of {len} in order is past the limit: lines of up to {LONGEST_SORT} are sorted, and longer ones \
         give up to {MOST_PASSES}"
    );
    if !is_sorted {
        let [values, positions] = first_few(x.detach(), axis, count, descending);
        return Ok([values.with_gradient([along(x, axis, positions)], |g| [g]), positions]);
    }
    let order = Ranks::of(x, axis, descending).sorted();
    let positions = order.slice(axis, 0, 1, count);
    let values = along(x, axis, positions).with_gradient([x], move |g| {
        [permuted(g.pad(axis, 0, len - count, 0), axis, Ranks::of(order, axis, false).sorted(), order)]
    });
    Ok([values, positions])
}

/// From each line, the elements at positions that are known to exist.
fn along(x: Var, axis: usize, positions: Var) -> Var {
    x.with_axis(axis).nearest(axis + 1, positions.with_axis(axis + 1)).reshape(&positions.shape())
}

/// The same for a permutation, whose gradient is its inverse.
fn permuted(x: Var, axis: usize, order: Var, inverse: Var) -> Var {
    along(x, axis, order).with_gradient([x], move |g| [permuted(g, axis, inverse, order)])
}

/// Integers that ascend in the order that is wanted. The first word decides first, and the last ends in the position.
#[derive(Clone)]
struct Ranks {
    words: Vec<Var>,
    axis: usize,
    /// The bits of the position.
    mask: i64,
}

impl Ranks {
    fn of(x: Var, axis: usize, descending: bool) -> Self {
        let (shape, len) = (x.shape(), x.shape()[axis].exact());
        let (Ordered { key, spare, .. }, bits) = (Ordered::of(x, descending), position_bits(len));
        let (position, mask) = (Var::iota(index_dtype(len), &shape, axis), (1_i64 << bits) - 1);
        let words = match key.dtype() {
            _ if bits <= spare => vec![key & !mask | position.cast(key.dtype())],
            DType::I32 => vec![key.cast(DType::I64) << 32 | position.cast(DType::I64)],
            _ => vec![key, position.broadcast(&shape)],
        };
        Self { words, axis, mask }
    }

    fn map(&self, change: impl Fn(Var) -> Var) -> Self {
        Self { words: self.words.iter().copied().map(change).collect(), ..*self }
    }

    fn precedes(&self, other: &Self) -> Var {
        let mut pairs = self.words.iter().zip(&other.words).rev();
        let (&last, &others_last) = pairs.next().expect("there is a word");
        pairs.fold(last.lt(others_last), |later, (&own, &other)| own.lt(other) | own.eq(other) & later)
    }

    fn positions(&self) -> Var {
        (self.words[self.words.len() - 1] & self.mask).cast(DType::I64)
    }

    /// All positions in order.
    fn sorted(&self) -> Var {
        let len = self.words[0].shape()[self.axis].exact();
        let positions = if len <= LONGEST_COUNTED { self.counted() } else { self.bitonic(len) };
        match self.words[..] {
            // Only the positions are wanted, so the second form need not have the keys.
            [word] if len > SHORT_LINE => {
                let both = [word, positions.cast(word.dtype())];
                (Var::scan_of(Reduction::SORT, both, self.axis) & self.mask).cast(DType::I64)
            }
            _ => positions,
        }
    }

    /// An element's place is the number of those that precede it.
    fn counted(&self) -> Var {
        let axis = self.axis;
        let precedes =
            self.map(|word| word.with_axis(axis)).precedes(&self.map(|word| word.with_axis(axis + 1)));
        let place = precedes.cast(DType::I32).reduce(Reduction::SUM, &[axis + 1]);
        let [own, wanted] = [axis, axis + 1].map(|axis| Var::iota(DType::I32, &precedes.shape(), axis));
        let positions = own.when(place.eq(wanted), 0).reduce(Reduction::MAX, &[axis]);
        positions.reshape(&self.words[0].shape()).cast(DType::I64)
    }

    fn bitonic(&self, len: u64) -> Var {
        let axis = self.axis;
        let whole = len.next_power_of_two();
        let mut ranks = self.map(|word| word.pad(axis, 0, whole - len, last_rank(word)));
        let shape = ranks.words[0].shape();
        let is_in_odd = |stretch: u64| (Var::iota(DType::I32, &shape, axis) & stretch as i64).ne(0);
        let stages = (1..=whole.ilog2())
            .flat_map(|level| (0..level).rev().map(move |step| [1_u64 << level, 1 << step]));
        for (number, [run, distance]) in stages.enumerate() {
            if number % FUSED_STAGES == 0 {
                ranks = ranks.map(Var::stored);
            }
            let mut paired = shape.clone();
            paired[axis] = (whole / distance / 2).into();
            paired.insert_many(axis + 1, [2, distance].map(Extent::from));
            let partners = ranks.map(|word| word.reshape(&paired).flip(axis + 1).reshape(&shape));
            let stays = ranks.precedes(&partners) ^ is_in_odd(distance) ^ is_in_odd(run);
            ranks.words.iter_mut().zip(partners.words).for_each(|(own, other)| *own = own.when(stays, other));
        }
        ranks.positions().slice(axis, 0, 1, len)
    }
}
