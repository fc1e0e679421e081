//! Checks the axes and shapes that users name.

use crate::Result;
use crate::error::ensure;
use crate::trace::{Extent, Shape, Var, check_shape};

/// The axis that `dim` names. As in PyTorch, a 0-d tensor takes 0 and -1.
pub(super) fn axis(dim: i64, rank: usize) -> Result<usize> {
    let wrap = rank.max(1) as i64;
    ensure!(
        (-wrap..wrap).contains(&dim),
        Shape,
        "dim {dim} is out of range: it must be from {} to {}",
        -wrap,
        wrap - 1
    );
    Ok(dim.rem_euclid(wrap) as usize)
}

/// As [`axis`], where the axis must really be there.
pub(crate) fn existing_axis(dim: i64, rank: usize) -> Result<usize> {
    ensure!(rank > 0, Shape, "a 0-d tensor has no dim {dim}");
    axis(dim, rank)
}

/// The distinct axes that `dims` name, in their order. Those of a 0-d tensor are checked and dropped.
pub(super) fn axes(dims: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut axes = Vec::new();
    for &dim in dims {
        let axis = axis(dim, rank)?;
        ensure!(!axes.contains(&axis), Shape, "axis {axis} appears more than once in {dims:?}");
        axes.push(axis);
    }
    axes.truncate(rank);
    Ok(axes)
}

/// A shape within the limits.
pub(super) fn shape(extents: &[i64]) -> Result<Shape> {
    ensure!(extents.iter().all(|&extent| extent >= 0), Shape, "the shape {extents:?} has a negative extent");
    let shape: Shape = extents.iter().map(|&extent| Extent::from(extent as u64)).collect();
    check_shape(&shape)?;
    Ok(shape)
}

/// The shape that the operands broadcast to.
pub(super) fn broadcast_shape(operands: &[Var]) -> Result<Shape> {
    let mut common = Shape::from_elem(Extent::ONE, operands.iter().map(|x| x.rank()).max().unwrap_or(0));
    for x in operands {
        for (common, &extent) in common.iter_mut().rev().zip(x.shape().iter().rev()) {
            ensure!(
                extent == 1 || *common == 1 || extent == *common,
                Shape,
                "the shapes of {} do not broadcast: {common} and {extent} meet on one axis",
                listed(operands)
            );
            if extent != 1 {
                *common = extent;
            }
        }
    }
    check_shape(&common)?;
    Ok(common)
}

/// The tensors among `operands`, for an error message.
pub(super) fn listed(operands: &[Var]) -> String {
    operands.iter().filter(|x| !x.is_number()).map(Var::to_string).collect::<Vec<_>>().join(" and ")
}
