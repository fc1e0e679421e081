//! The interpreter's reductions, where each result is its definition's `exact` value of one row, and its scans.

use super::array::{Array, OutOfMemory, offsets, reserved};
use crate::graph::{Node, Shape, element_count};
use crate::problem::Layout;
use crate::reduction::{Reduction, Row};
use crate::{DType, Scalar};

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

/// Goes along each line from left to right. Floats accumulate in f64, and each result is rounded once.
pub(super) fn scan(reduction: Reduction, axis: usize, x: &Array) -> Result<Array, OutOfMemory> {
    let op = reduction.monoid.combiner().scalar_op().expect("a scan's state is one value");
    let (dtype, shape) = (x.dtype(), x.shape());
    let wide = if dtype.is_float() { DType::F64 } else { dtype };
    let (lines, len) = (element_count(&shape[axis + 1..]) as usize, shape[axis] as usize);
    let mut totals: Vec<Scalar> = reserved(lines as u64)?;
    let results = x.scalars().enumerate().map(|(number, element)| {
        if number % (lines * len) == 0 {
            totals.clear();
            totals.resize(lines, (reduction.empty)(wide));
        }
        let total = &mut totals[number % lines];
        *total = op.eval(&[*total, element.cast(wide)]);
        total.cast(dtype)
    });
    Array::from_scalars(dtype, shape, results)
}
