//! The interpreter's reductions, where each result is its definition's `exact` value of one row, and its scans.

use super::array::{Array, OutOfMemory, offsets, reserved};
use crate::graph::{Node, Segment, Shape, element_count};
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

/// The result at one position.
pub(super) fn segment(Segment { reduction, axis, most }: Segment, operands: &[&Array], at: &[u64]) -> Scalar {
    let (shape, [first, count]) =
        (operands[0].shape(), [1, 2].map(|number| operands[number].at(at).to_i64()));
    let read = |_, step: usize| {
        let mut from = Shape::from_slice(at);
        from[axis] = first.wrapping_add(step as i64).max(0) as u64;
        from.iter_mut().zip(shape).for_each(|(at, extent)| *at = (*at).min(extent - 1));
        operands[0].at(&from)
    };
    match &Vec::from_iter(0..count.clamp(0, most as i64) as usize)[..] {
        [] => (reduction.empty)(operands[0].dtype()),
        offsets => (reduction.exact)(Row { read: &read, offsets }),
    }
}

/// Goes along each line from left to right, and reduces the total so far with each element. Floats accumulate in
/// f64, and each result is rounded once.
pub(super) fn scan(reduction: Reduction, axis: usize, operands: &[&Array]) -> Result<Array, OutOfMemory> {
    let (dtype, shape) = (operands[0].dtype(), operands[0].shape());
    let wide = if dtype.is_float() { DType::F64 } else { dtype };
    let (lines, len) = (element_count(&shape[axis + 1..]) as usize, shape[axis] as usize);
    let mut totals: Vec<Scalar> = reserved(lines as u64)?;
    totals.resize(lines, (reduction.empty)(wide));
    let results = (0..).map(|number| {
        let total = &mut totals[number % lines];
        let read = |operand: usize, step: usize| match (operand, step) {
            (0, 0) => *total,
            _ => operands[operand].get(number).cast(wide),
        };
        let is_first = number / lines % len == 0;
        *total = (reduction.exact)(Row { read: &read, offsets: &[0, 1][usize::from(is_first)..] });
        total.cast(dtype)
    });
    Array::from_scalars(dtype, shape, results)
}

/// Each line of integers in ascending order.
pub(super) fn sort(axis: usize, x: &Array) -> Result<Array, OutOfMemory> {
    let (shape, count) = (x.shape(), element_count(x.shape()));
    let (lines, len) = (element_count(&shape[axis + 1..]) as usize, shape[axis] as usize);
    let mut order: Vec<usize> = reserved(count)?;
    order.extend(0..count as usize);
    order.sort_unstable_by_key(|&at| (at / lines / len, at % lines, x.get(at).to_i64()));
    let place = |at: usize| (at / lines / len * lines + at % lines) * len + at / lines % len;
    Array::from_scalars(x.dtype(), shape, (0..order.len()).map(|at| x.get(order[place(at)])))
}
