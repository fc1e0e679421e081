//! Where a search starts: the rules' schedule, and the forms that no step could lead to from there.

use hotfuse_ir::schedule::{Keep, Schedule};
use hotfuse_ir::target::{Gpu, Target};

use super::{Form, layouts, pointwise, reduce};
use crate::schedule::outline::Outline;

pub(super) fn in_form(outline: &Outline, device: &Gpu, form: Form) -> Schedule {
    if outline.reduces() {
        reduce::schedule(outline, device, form)
    } else {
        pointwise::schedule(outline, device, form)
    }
}

/// The first is that of the usual form.
pub(super) fn all(outline: &Outline, device: &Gpu) -> Vec<Schedule> {
    let mut all = [Form::Usual, Form::Other].map(|form| in_form(outline, device, form)).to_vec();
    all.dedup();
    let others = [looped(outline, &all[0]), outline.reduces().then(|| layouts::schedule(outline)).flatten()];
    all.extend(others.into_iter().flatten().filter(|it| it.suits(outline.kernel, &Target::Gpu(*device))));
    all
}

/// A start that walks along a row in place of holding it in a cluster.
fn looped(outline: &Outline, held: &Schedule) -> Option<Schedule> {
    const UNROLL: u32 = 4;
    let mut looped = Schedule { keep: Keep::Registers, prefetch: None, ..held.clone() };
    let dim =
        looped.dims.iter_mut().find(|dim| dim.cluster > 1 && dim.axis_set().meets(outline.kernel.row))?;
    (dim.cluster, dim.unroll) = (1, dim.unroll.min(UNROLL));
    Some(looped)
}
