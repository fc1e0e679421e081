//! Splits reductions over narrow groups of columns, such as those of a channels-last group norm.
//!
//! A group fills no whole vectors, and alone it would use part of each cache line. So one kernel reduces each column,
//! with its lanes across all groups. A small one merges each group's states, and a third does the rest.

use hotfuse_ir::kernel::{AxisSet, Kernel, Reduce, Value, ValueId};
use rustc_hash::FxHashMap;

use super::draft::{Draft, is_updated};

/// The widest group. A wider one is several whole cache lines.
pub(super) const WIDEST: u64 = 128;
/// The elements of a column from which its state is small beside them.
const LONG_COLUMN: u64 = 32;

/// What a value is computed from.
#[derive(Clone, Copy, Default)]
struct Sources {
    /// A reduction over groups that waits for none.
    groups: bool,
    /// Any other.
    others: bool,
}

pub(super) fn by_columns(kernel: &Kernel) -> Option<Vec<Kernel>> {
    let (inner, over) = groups(kernel)?;
    let (within, down) = (AxisSet::only(inner), over - AxisSet::only(inner));
    let sources = sources(kernel, over);
    let is_small = |id: ValueId| {
        sources[id.index()].groups && !sources[id.index()].others && !kernel[id].axes.meets(down)
    };
    // Reductions over groups that all wait for others would come back here for ever.
    kernel.reductions().find(|&(id, _)| is_small(id))?;
    let (mut first, mut merging, mut last) = (Vec::new(), Vec::new(), Vec::new());
    for store in &kernel.stores {
        let Sources { groups, others } = sources[store.value.index()];
        match () {
            () if !groups && (others || kernel.row.is_empty()) => &mut first,
            () if is_small(store.value) && !AxisSet::of(&store.at).meets(down) => &mut merging,
            () => &mut last,
        }
        .push(store.clone());
    }

    let (mut draft, mut merged) = (Draft::of(kernel), FxHashMap::default());
    for (id, reduce) in kernel.reductions().filter(|&(id, _)| is_small(id)) {
        let columns = draft.0.add(Value::Reduce(Reduce { over: down, ..reduce.clone() }), kernel[id].dtype);
        let states = kernel.state_dtypes(reduce).into_iter().enumerate().map(|(component, dtype)| {
            let state = draft.0.add(Value::Part(columns, component), dtype);
            let store = draft.scratch(state, (kernel[id].axes | within).iter());
            draft.load(first.push_mut(store))
        });
        let whole = Reduce { over: within, of: states.collect(), ..*reduce };
        merged.insert(id, draft.0.add(Value::Reduce(whole), kernel[id].dtype));
    }
    let (needed, mut results) =
        (kernel.reachable(last.iter().map(|it| it.value), is_small), FxHashMap::default());
    for id in kernel.ids().filter(|&id| needed[id.index()] && is_small(id)) {
        let store = draft.scratch(id, (kernel[id].axes | within).iter());
        results.insert(id, draft.load(merging.push_mut(store)));
    }
    let none = AxisSet::default();
    let waits = kernel.reductions().any(|(id, reduce)| needed[id.index()] && reduce.over == over);
    let last = draft.kernel(&last, &results, if waits { kernel.row } else { none });
    // Its reductions over groups, if it has any, no longer wait.
    let last = last.into_iter().flat_map(|last| by_columns(&last).unwrap_or_else(|| vec![last]));
    let first = draft.kernel(&first, &FxHashMap::default(), none);
    Some(first.into_iter().chain(draft.kernel(&merging, &merged, within)).chain(last).collect())
}

/// The innermost axis and the axes of the reductions over it, if those are over groups that lie side by side.
fn groups(kernel: &Kernel) -> Option<(usize, AxisSet)> {
    let inner = kernel.shared().iter().next_back()?;
    let (group, width) = (inner.checked_sub(1)?, kernel.axes[inner]);
    let over = kernel.reductions().map(|(_, reduce)| reduce.over).find(|over| over.contains(inner))?;
    let down = over - AxisSet::only(inner);
    let adjoin = kernel
        .accesses()
        .filter(|access| AxisSet::of(access.at) == kernel.shared())
        .all(|access| access.at.stride(inner) == Some(1) && access.at.stride(group) == Some(width as i64));
    let is_apart = |(id, reduce): (ValueId, &Reduce)| {
        kernel[id].axes.contains(group) && (reduce.over == over || kernel[id].axes.contains(inner))
    };
    let suits = width <= WIDEST
        && down.volume(&kernel.axes) >= LONG_COLUMN
        && adjoin
        && (kernel.row.is_empty() || kernel.row == over)
        && kernel.reductions().all(is_apart)
        && !(0..kernel.buffers.len()).any(|buffer| is_updated(kernel, buffer))
        && !kernel.values.iter().any(|it| matches!(it.value, Value::Check(_)));
    suits.then_some((inner, over))
}

/// The sources of each value.
fn sources(kernel: &Kernel, over: AxisSet) -> Vec<Sources> {
    let mut all: Vec<Sources> = Vec::new();
    for id in kernel.ids() {
        let operands = kernel[id].value.operands().into_iter().map(|operand| all[operand.index()]);
        let mut own = operands.fold(Sources::default(), |a, b| Sources {
            groups: a.groups || b.groups,
            others: a.others || b.others,
        });
        match kernel.reduction(id) {
            Some(reduce) if reduce.over != over || own.groups => own.others = true,
            Some(_) => own.groups = true,
            None => {}
        }
        all.push(own);
    }
    all
}
