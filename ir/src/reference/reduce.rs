//! The interpreter's reductions: each result is its definition's `exact` value of one row.

use super::array::{Array, OutOfMemory, offsets, reserved};
use crate::graph::{Node, Shape, element_count};
use crate::problem::Layout;
use crate::reduction::{Reduction, Row};

pub(super) fn reduce(
    reduction: Reduction,
    axes: &[usize],
    operands: &[&Array],
    node: &Node,
) -> Result<Array, OutOfMemory> {
    let full = operands[0].shape();
    let strides = Layout::dense(full).strides;
    let reduced: Shape =
        (0..full.len()).map(|axis| if axes.contains(&axis) { full[axis] } else { 1 }).collect();
    let mut steps = reserved(element_count(&reduced))?;
    steps.extend(offsets(&reduced, &strides, 0));
    let results = offsets(&node.shape, &strides, 0).map(|first| {
        let read = |operand: usize, step: usize| operands[operand].get(first + step);
        (reduction.exact)(Row { read: &read, offsets: &steps })
    });
    Array::from_scalars(node.dtype, &node.shape, results)
}
