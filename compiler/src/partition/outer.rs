//! Establishes that kernels which were made for the largest outer size serve a smaller one, if one axis is cut short.
//!
//! Fusion works on plain numbers, and may lay any axes of equal extent over each other. So this checks what came of
//! it. The graph has shown that each position of the outer size needs only the same position of every operand.

use hotfuse_ir::graph::{Graph, Node};
use hotfuse_ir::index::Index;
use hotfuse_ir::kernel::{AxisSet, Kernel, Value};
use hotfuse_ir::launch::Slot;
use hotfuse_ir::problem::Layout;

use super::group::{Group, Member};
use super::stages::Stages;

/// The kernels hold for the size that they were made for, and for no other.
pub(super) struct Pinned;

/// The group's axis that ends earlier at a smaller size, if there is one. Cutting it short must leave out exactly the
/// points that each member then lacks.
pub(super) fn axis_of(graph: &Graph, stages: &Stages, group: &Group) -> Result<Option<usize>, Pinned> {
    let Some(varying) = group.outer_coord(graph) else { return Ok(None) };
    let (var, _) = varying.linear().max_by_key(|&(_, scale)| scale).ok_or(Pinned)?;
    let follows = |member: &Member| {
        let Node { shape, outer_axis, .. } = member.domain(graph);
        let is_right = |(axis, coord): (usize, &Index)| {
            if *outer_axis != Some(axis) {
                return !coord.mentions(var.id);
            }
            let (scale, (low, high)) = (coord.stride(var.id), coord.with(var.id, &0.into()).range());
            scale.is_some_and(|scale| low == 0 && high < scale && var.extent * scale as u64 == shape[axis])
        };
        // Which elements a stretch holds depends on the extent.
        let is_whole =
            outer_axis.is_none() || stages.stretches[member.node.index()].is_none_or(|count| count == 1);
        is_whole && member.coords.iter().enumerate().all(is_right)
    };
    let holds = var.extent.is_multiple_of(graph.outer.value()) && group.members.iter().all(follows);
    if holds { Ok(Some(var.id)) } else { Err(Pinned) }
}

/// The elements that a tensor's span gains with each step of the outer size. Scratch memory keeps its largest strides,
/// so it gains none unless that size is outermost in it.
pub(super) fn growth(graph: &Graph, node: &Node, slot: Slot, layout: &Layout) -> i64 {
    let is_outermost = |axis: usize| layout.strides[axis] as u64 * node.shape[axis] == node.len();
    let axis = node.outer_axis.filter(|&axis| !matches!(slot, Slot::Scratch(_)) || is_outermost(axis));
    axis.map_or(0, |axis| layout.strides[axis] * (node.shape[axis] / graph.outer.value()) as i64)
}

/// Refuses a finished kernel that has the extent of that axis anywhere but in the axis itself.
pub(super) fn check(kernel: &Kernel) -> Result<(), Pinned> {
    let Some(axis) = kernel.outer_axis else { return Ok(()) };
    // A padded coordinate that a reshape carries into the axis is tested against its end.
    let tests_end = kernel.values.iter().any(|definition| match &definition.value {
        Value::Load(load) => AxisSet::of_mask(&load.valid).contains(axis),
        Value::Check(checked) => AxisSet::of_mask(&checked.valid).contains(axis),
        _ => false,
    });
    // A tuning result is for one extent of every axis but the first.
    let holds = axis == 0 && !tests_end && kernel.buffers.iter().all(|buffer| buffer.growth >= 0);
    if holds { Ok(()) } else { Err(Pinned) }
}
