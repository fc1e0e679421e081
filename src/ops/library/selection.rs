//! The greatest elements, and sorting. Each element gets a rank of integers, of which no two in a line are equal, so
//! the rest is minima and maxima.

use hotfuse_ir::DType;
use hotfuse_ir::graph::Reduction;

use crate::error::ensure;
use crate::ops::axes;
use crate::ops::chunks::LONGEST_SORT;
use crate::ops::order::{FEW_PASSES, Ordered, first_few, position_bits};
use crate::ops::promote::refuse_bool;
use crate::ops::take::{self, Places};
use crate::trace::{Machine, Var, index_dtype};
use crate::{Expr, Result};

/// The most elements that are taken by a pass each, if they are no more than half of a line.
const MOST_PASSES: u64 = 64;
/// Up to this length, a pass for each element sorts a whole line of 32-bit values as quickly as a GPU's network does.
const FEW_OF_ALL: u64 = 12;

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
    let ordered = Ordered::of(x.detach(), descending);
    let has_long_ranks = ordered.key.dtype() == DType::I32 && position_bits(len) > ordered.spare;
    let suits_network = count == len && has_long_ranks && Machine::current() == Machine::Gpu;
    let few = if suits_network { FEW_OF_ALL } else { FEW_PASSES };
    let is_sorted = count > MOST_PASSES.min(len / 2).max(few) && len <= LONGEST_SORT;
    let sorts_part = ordered.sorts_part(len, count);
    ensure!(
        len <= 1 << 31,
        Limit,
        "a line of {len} is past the limit: values are taken in order from up to 2^31"
    );
    ensure!(
        is_sorted || sorts_part || count <= MOST_PASSES,
        Limit,
        "taking {count} of {len} in order is past the limit: lines of up to {LONGEST_SORT} are sorted, and longer ones \
         give up to {}, or {MOST_PASSES} of 64 bits",
        LONGEST_SORT / 2
    );
    if !is_sorted || sorts_part {
        let [values, positions] = first_few(ordered, axis, count);
        let positions = positions.selecting(axis, len);
        let taken = take::along(x, axis, Places::from_start(positions, len.into()));
        return Ok([values.with_gradient([taken], |g| [g]), positions]);
    }
    let order = order_of(ordered, axis).selecting(axis, len);
    let positions = order.slice(axis, 0, 1, count);
    let values = along(x, axis, positions).with_gradient([x], move |g| {
        let inverse = order_of(Ordered::of(order.cast(DType::I16), false), axis);
        [permuted(g.pad(axis, 0, len - count, 0), axis, inverse, order)]
    });
    Ok([values, positions])
}

/// From each line, the elements at positions that are known to exist.
pub(super) fn along(x: Var, axis: usize, positions: Var) -> Var {
    x.with_axis(axis).nearest(axis + 1, positions.with_axis(axis + 1)).reshape(&positions.shape())
}

/// The same for a permutation, whose gradient is its inverse.
fn permuted(x: Var, axis: usize, order: Var, inverse: Var) -> Var {
    along(x, axis, order).with_gradient([x], move |g| [permuted(g, axis, inverse, order)])
}

/// The positions of each line in the order of their keys, and where those are equal, in their own.
fn order_of(Ordered { key, spare, .. }: Ordered, axis: usize) -> Var {
    let (shape, len) = (key.shape(), key.shape()[axis].exact());
    let (position, mask) = (Var::iota(index_dtype(len), &shape, axis), (1_i64 << position_bits(len)) - 1);
    // Each rank ends in its position.
    let by = |upper: Var| {
        ((upper | position.cast(upper.dtype())).scan(Reduction::SORT, axis) & mask).cast(DType::I64)
    };
    match key.dtype() {
        _ if position_bits(len) <= spare => by(key & !mask),
        DType::I32 => by(key.cast(DType::I64) << 32),
        // A sort by the lower halves, which have no sign, decides between those whose upper halves are equal.
        _ => {
            let first = by(key << 32 ^ i64::MIN);
            along(first, axis, by(along(key, axis, first) & (-1_i64 << 32)))
        }
    }
}
