//! Lets a narrow innermost axis merge with the next, where only small operands keep the two apart.
//!
//! An operand with one value for each group of columns is first copied to one with a value for each column.

use hotfuse_ir::kernel::{AxisSet, Kernel, Load};
use rustc_hash::FxHashMap;

use super::draft::{Draft, is_plain};
use super::groups::WIDEST;

/// The uses of each element from which such a copy is small.
const MANY_USES: u64 = 16;
/// An axis that is a multiple of this is whole steps as it is.
const STEP: u64 = 32;

pub(super) fn over_columns(kernel: &Kernel) -> Option<Vec<Kernel>> {
    let inner = kernel.shared().iter().next_back()?;
    let (group, width) = (inner.checked_sub(1)?, kernel.axes[inner]);
    let axes_of = |load: &Load| AxisSet::of(&load.at) | AxisSet::only(inner) | AxisSet::only(group);
    let is_small = |load: &Load| (kernel.shared() - axes_of(load)).volume(&kernel.axes) >= MANY_USES;
    let is_apart = |load: &Load| load.at.coefficient(group) != load.at.coefficient(inner) * width as i64;
    let apart: Vec<_> = kernel.loads().filter(|(_, load)| is_apart(load)).collect();
    let can_spread = apart.iter().all(|(_, load)| is_plain(kernel, load) && is_small(load));
    if width > WIDEST || width.is_multiple_of(STEP) || apart.is_empty() || !can_spread {
        return None;
    }
    let (mut draft, mut copies, mut instead) = (Draft::of(kernel), Vec::new(), FxHashMap::default());
    for (id, load) in apart {
        let copy = draft.scratch(id, axes_of(load).iter());
        instead.insert(id, draft.load(copies.push_mut(copy)));
    }
    let main = draft.kernel(&kernel.stores, &instead, kernel.row)?;
    let copies =
        copies.chunks(1).filter_map(|copy| draft.kernel(copy, &FxHashMap::default(), AxisSet::default()));
    (main.axes.len() < kernel.axes.len()).then(|| copies.chain([main]).collect())
}
