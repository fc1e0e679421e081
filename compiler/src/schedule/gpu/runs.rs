//! Finds how long a run of elements a thread can move in one aligned access.

use hotfuse_ir::index::Index;
use hotfuse_ir::kernel::{Access, AxisSet};
use hotfuse_ir::target::Gpu;

use crate::schedule::outline::Outline;

/// The run that makes a whole vector of the tensor that moves most along the innermost axis.
pub(super) fn ideal(outline: &Outline) -> u32 {
    let Some(inner) = outline.inner() else { return 1 };
    let steps = outline.heavy.iter().map(|access| access.at.coefficient(inner).unsigned_abs() * access.width);
    steps
        .into_iter()
        .find(|step| (1..=u64::from(Gpu::WIDEST_ACCESS)).contains(step))
        .map_or(1, |step| 1 << (u64::from(Gpu::WIDEST_ACCESS) / step).ilog2())
}

/// The longest run up to `most` along these axes, walked as one, for which most of the bytes move in
/// aligned vectors.
pub(super) fn longest(outline: &Outline, axes: AxisSet, most: u32) -> u32 {
    let along = || outline.heavy.iter().filter(|access| AxisSet::of(access.at).meets(axes));
    let suits = |run: &u32| {
        let moved = along().filter(|access| place_in_run(outline, access, axes, *run).is_some());
        2 * moved.map(|access| access.bytes).sum::<u64>() >= along().map(|access| access.bytes).sum()
    };
    std::iter::successors(Some(most), |run| Some(run / 2)).take_while(|&run| run > 1).find(suits).unwrap_or(1)
}

/// Whether the runs of the tensor that moves most start at aligned addresses.
pub(super) fn starts_aligned(outline: &Outline, axes: AxisSet, run: u32) -> bool {
    outline
        .heavy
        .first()
        .and_then(|access| place_in_run(outline, access, axes, run))
        .is_none_or(|place| place == 0)
}

/// Where in an aligned vector each run starts, if all runs are compact and start at the same place.
fn place_in_run(outline: &Outline, access: &Access, axes: AxisSet, run: u32) -> Option<i64> {
    let kernel = outline.kernel;
    let extents: Vec<_> = axes.iter().map(|axis| kernel.axes[axis]).collect();
    let runs = Index::var(kernel.axes.len(), axes.volume(&kernel.axes).div_ceil(run.into()).max(2));
    let at = |element: u32| {
        let coords = (runs.clone() * run.into() + i64::from(element)).unflatten(&extents);
        access.at.substitute(&|var| match axes.iter().position(|axis| axis == var.id) {
            Some(place) => coords[place].clone(),
            None if kernel.taps.contains(var.id) => 0.into(),
            None => Index::var(var.id, var.extent),
        })
    };
    let reach = (at(run - 1) - at(0)).as_constant()?.unsigned_abs() + 1;
    let vector = reach.min(run.into()).min(u64::from(Gpu::WIDEST_ACCESS) / access.width);
    let place = (at(0) + kernel.telling_misalignment(access.buffer)).residue(1 << vector.ilog2())?;
    (reach <= 4 * u64::from(run)).then_some(place)
}
