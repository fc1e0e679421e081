//! Unrolls an axis over the equal parts that its tests cut it into, as those of a concatenation do.
//!
//! One point then computes an element of every part. The tests fold away, no element computes what only another part
//! needs, and the parts share their loads and arithmetic, as the halves of a rotary embedding or of a gate's gradient can.

use hotfuse_ir::graph::{Graph, NodeId, Op};
use hotfuse_ir::index::{Index, gcd};
use hotfuse_ir::kernel::Kernel;

use super::Limits;
use crate::restructure::pieces::{boundaries, separable, stretches};

const MOST_PARTS: u64 = 4;
/// The most parts of width 1, such as the entries of a small matrix.
const MOST_PLACED: usize = 16;
/// The bytes that each part must have side by side in memory, so that its accesses are of whole sectors.
const LEAST_BYTES: u64 = 64;
/// Parts that share nothing multiply a kernel's code. They may bring it to this many values.
const MOST_VALUES: usize = 256;

/// The axis and the width of the parts that a node only puts in their places, if all are computed at one position. Those of width 1 have
/// no other. Wider ones must be of a stage's own result, to go side by side.
pub(super) fn placed(graph: &Graph, id: NodeId, is_result: bool) -> Option<(usize, u64)> {
    let node = &graph[id];
    let (axis, before, parts) = match node.op {
        Op::Pad { axis, before } => (axis, before, &node.operands[..1]),
        Op::Concat(axis) => (axis, 0, &node.operands[..]),
        _ => return None,
    };
    let (extent, width) = (node.shape[axis], graph[parts[0]].shape[axis]);
    let go_side_by_side = is_result
        && axis + 1 == node.shape.len()
        && width.saturating_mul(node.dtype.bytes()) >= LEAST_BYTES
        && [extent, before].iter().all(|len| len.is_multiple_of(width))
        && extent / width <= MOST_PARTS;
    let is_even = || parts.len() <= MOST_PLACED && parts.iter().all(|&part| graph[part].shape[axis] == width);
    ((width == 1 || go_side_by_side) && is_even()).then_some((axis, width))
}

/// Whether one of the few parts that an index has along an axis of its own lies at another index.
pub(super) fn meet(whole: &Index, other: &Index) -> bool {
    let mut counts = whole.linear().filter(|(var, _)| var.extent <= MOST_PARTS && !other.mentions(var.id));
    counts.any(|(var, _)| (0..var.extent as i64).any(|part| whole.with(var.id, &part.into()) == *other))
}

pub(super) fn side_by_side(kernel: Kernel, limits: &Limits) -> Kernel {
    if kernel.colliding().is_some() || kernel.scatters() && !limits.joins_puts {
        return kernel;
    }
    let mut results = separable(&kernel).iter().rev().filter_map(|axis| {
        let width = width_of_parts(&kernel, axis)?;
        Some(stretches(&kernel, axis, width, (0..kernel.axes[axis]).step_by(width as usize)))
    });
    results.find(|result| result.values.len() <= MOST_VALUES.max(kernel.values.len())).unwrap_or(kernel)
}

fn width_of_parts(kernel: &Kernel, axis: usize) -> Option<u64> {
    let extent = kernel.axes[axis];
    let width = boundaries(kernel, axis).fold(extent as i64, gcd) as u64;
    let largest = kernel.accesses().filter(|access| access.writes).max_by_key(|access| access.bytes)?;
    let bytes = (width * largest.width).saturating_mul(largest.at.stride(axis)?.unsigned_abs());
    ((2..=MOST_PARTS).contains(&(extent / width)) && bytes >= LEAST_BYTES).then_some(width)
}
