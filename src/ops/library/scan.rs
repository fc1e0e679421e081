//! Running results along an axis.

use hotfuse_ir::DType;
use hotfuse_ir::graph::Reduction;

use crate::Expr;
use crate::ops::axes;
use crate::ops::promote::refuse_bool;
use crate::trace::{Extent, Var};

/// One block scans a line. A longer line than this is cut into chunks, if there are too few lines to fill a device.
const LONG_LINE: u64 = 1 << 16;
const ENOUGH_LINES: u64 = 256;
/// The elements of such a chunk, which fit in a block's registers.
const CHUNK: u64 = 1 << 12;

operations! {
    /// The running sum along `dim`. Integers and bools sum to i64.
    pub fn cumsum(input: Expr, dim: Int) Cumsum[; dtype: DType] -> Expr {
        let axis = axes::axis(dim, input.rank())?;
        let dtype = dtype.unwrap_or(if input.dtype().is_float() { input.dtype() } else { DType::I64 });
        refuse_bool(dtype)?;
        let x = input.cast(dtype).wide();
        if input.rank() == 0 { x.sum(&[]) } else { running_sum(x, axis) }.cast(dtype)
    }
}

/// Few long lines go in three steps: the chunks' totals, the scan of those, and the chunks' own scans.
fn running_sum(x: Var, axis: usize) -> Var {
    let (shape, len) = (x.shape(), x.shape()[axis].exact());
    if len <= LONG_LINE || x.count() >= len.saturating_mul(ENOUGH_LINES) {
        return x.scan(Reduction::SUM, axis);
    }
    let chunk =
        (CHUNK / 4..=CHUNK).rev().step_by(8).find(|&chunk| len.is_multiple_of(chunk)).unwrap_or(CHUNK);
    let (count, mut chunked) = (len.div_ceil(chunk), shape.clone());
    let mut padded = shape;
    (padded[axis], chunked[axis]) = (Extent::from(count * chunk), count.into());
    chunked.insert(axis + 1, chunk.into());
    let chunks = x.pad(axis, 0, count * chunk - len, 0).reshape(&chunked);
    let earlier = running_sum(chunks.sum(&[axis + 1]), axis).slice(axis, 0, 1, count - 1).pad(axis, 1, 0, 0);
    (earlier + chunks.scan(Reduction::SUM, axis + 1)).reshape(&padded).slice(axis, 0, 1, len)
}
