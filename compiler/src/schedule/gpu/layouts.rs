//! A start for a kernel that reduces tensors of different layouts. Each axis is a dimension of its own, and a thread
//! has a run along the innermost axis of each layout, so that all of them move in vectors.

use hotfuse_ir::index::gcd;
use hotfuse_ir::kernel::AxisSet;
use hotfuse_ir::schedule::{Dim, Schedule};

use super::moves::is_spreadable;
use crate::schedule::outline::{Outline, power_of_two};

const THREADS: u32 = 256;
const RUN: i64 = 4;
/// The lanes along the kernel's innermost axis, and those that go on from it.
const INNER_LANES: u32 = 16;

pub(super) fn schedule(outline: &Outline) -> Option<Schedule> {
    let (kernel, (across, _), inner) = (outline.kernel, outline.transposed()?, outline.inner()?);
    let mut dims: Vec<_> = kernel.shared().iter().map(|axis| Dim::serial(AxisSet::only(axis))).collect();
    let mut lanes = 1;
    for (first, most) in [(inner, INNER_LANES), (across, THREADS)] {
        let access = outline.heavy.iter().find(|access| access.at.stride(first) == Some(1))?;
        let (mut next, mut stride) = (Some(first), 1);
        dims[first].run = gcd(RUN, kernel.axes[first] as i64) as u32;
        while let Some(axis) = next.filter(|_| lanes < most) {
            let more = power_of_two(kernel.axes[axis].div_ceil(dims[axis].reach()), most / lanes);
            (dims[axis].lanes, lanes) = (dims[axis].lanes * more, lanes * more);
            stride *= kernel.axes[axis] as i64;
            next = kernel.shared().iter().find(|&axis| access.at.stride(axis) == Some(stride));
        }
    }
    // The longest axis that is reduced takes a loop. Blocks share all the others that they may.
    let steps = |dim: &Dim| kernel.axes[dim.axes[0]].div_ceil(dim.reach());
    let longest = dims.iter().filter(|dim| is_spreadable(kernel, dim)).max_by_key(|dim| steps(dim)).cloned();
    for dim in dims.iter_mut().filter(|dim| !dim.axis_set().meets(kernel.row)) {
        dim.grid = if Some(&*dim) == longest.as_ref() { 2 } else { Dim::WHOLE_GRID };
    }
    dims.sort_by_key(|dim| (dim.axis_set().meets(kernel.row), dim.grid < Dim::WHOLE_GRID));
    Some(outline.schedule(dims))
}
