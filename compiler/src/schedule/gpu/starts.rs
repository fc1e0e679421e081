//! Where a search starts: the rules' schedule, and the forms that no step could lead to from there.

use hotfuse_ir::kernel::AxisSet;
use hotfuse_ir::schedule::{Dim, Keep, Schedule};
use hotfuse_ir::target::{Gpu, Target};

use super::{Form, atomics, layouts, lines, pointwise, reduce, runs, segments, sort, strips, turns};
use crate::schedule::outline::Outline;

pub(super) fn in_form(outline: &Outline, device: &Gpu, form: Form) -> Schedule {
    if outline.kernel.sorts() {
        sort::schedule(outline, device)
    } else if let Some(colliding) = outline.kernel.colliding_in_warp() {
        turns::schedule(outline, device, &colliding)
    } else if outline.kernel.colliding().is_some() {
        atomics::schedule(outline, device)
    } else if outline.reduces() {
        let alone = reduce::schedule(outline, device, form);
        if form == Form::Usual { lines::shared_if_few(outline, device, alone) } else { alone }
    } else if !outline.kernel.ragged().is_empty() {
        segments::schedule(outline, device)
    } else if let Some(table) = strips::table(outline.kernel, device).filter(|_| form == Form::Usual) {
        strips::schedule(outline, &table)
    } else {
        pointwise::schedule(outline, device, form)
    }
}

/// The first is that of the usual form.
pub(super) fn all(outline: &Outline, device: &Gpu) -> Vec<Schedule> {
    let mut all = [Form::Usual, Form::Other].map(|form| in_form(outline, device, form)).to_vec();
    all.dedup();
    let unlike =
        if outline.reduces() { layouts::schedule(outline) } else { by_aligned_rows(outline, &all[0]) };
    let shared = lines::shared(outline, device, &all[0]).filter(|it| *it != all[0]);
    let others = [looped(outline, &all[0]), scanned_in_steps(outline, &all[0]), shared, unlike];
    all.extend(others.into_iter().flatten().filter(|it| it.suits(outline.kernel, &Target::Gpu(*device))));
    all
}

/// A start that walks along a row in place of holding it in a cluster.
fn looped(outline: &Outline, held: &Schedule) -> Option<Schedule> {
    const UNROLL: u32 = 4;
    let mut looped = Schedule { keep: Keep::Registers, ..held.clone() };
    let dim =
        looped.dims.iter_mut().find(|dim| dim.cluster > 1 && dim.axis_set().meets(outline.kernel.row))?;
    (dim.cluster, dim.unroll) = (1, dim.unroll.min(UNROLL));
    Some(looped)
}

/// A start whose small blocks scan a line in a pipeline, in place of a large one that loads, scans and stores it in turn.
fn scanned_in_steps(outline: &Outline, held: &Schedule) -> Option<Schedule> {
    const LANES: u32 = 128;
    let mut looped = Schedule { stages: Schedule::FEWEST_STAGES, ..held.clone() };
    let dim = looped
        .dims
        .iter_mut()
        .find(|dim| dim.lanes > LANES && dim.grid == 1 && dim.axis_set().meets(outline.kernel.scanned()))?;
    (dim.lanes, dim.unroll) = (LANES, 2);
    Some(looped)
}

/// A start for elementwise work on long rows of odd width, which takes each row from an aligned address.
fn by_aligned_rows(outline: &Outline, usual: &Schedule) -> Option<Schedule> {
    const LANES: u32 = 128;
    let (kernel, inner, run) = (outline.kernel, AxisSet::only(outline.inner()?), runs::ideal(outline));
    let rows = kernel.shared() - inner;
    let is_ragged = usual.dims[0].run < run && inner.volume(&kernel.axes) >= u64::from(LANES * run);
    let dims = vec![
        Dim { grid: Dim::WHOLE_GRID, ..Dim::serial(rows) },
        Dim { grid: Dim::WHOLE_GRID, lanes: LANES, run, ..Dim::serial(inner) },
    ];
    (is_ragged && kernel.taps.is_empty() && outline.transposed().is_none())
        .then(|| Schedule { align: true, ..outline.schedule(dims) })
}
