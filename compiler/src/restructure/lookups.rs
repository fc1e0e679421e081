//! Looks up beforehand what a kernel would gather again along its outer axes, such as a table of biases for each head.
//! Costly positions and weights of a gather, as in a resampling, go into tables too.

use hotfuse_ir::kernel::{AxisSet, Kernel, Value, ValueId};
use rustc_hash::FxHashMap;

use super::MANY_USES;
use super::draft::{Draft, is_updated};
use crate::cost;

/// What computing a value takes.
#[derive(Clone, Copy)]
struct Needs {
    /// A load whose lanes each have an address from data.
    gather: bool,
    /// Something that only this kernel has: a reduction, a mask around the value, or an input that it overwrites.
    kernel: bool,
    /// Its instructions, with nothing shared, unless it reads memory.
    cost: Option<u32>,
}

/// The instructions for a vector from which a load from a table is clearly quicker.
const COSTLY: u64 = 5;
const VECTOR: u64 = 8;
const SHORT_AXIS: u64 = 16;

pub(super) fn ahead(kernel: &Kernel) -> Option<Vec<Kernel>> {
    let inner = kernel.shared().iter().next_back()?;
    let mut needs: Vec<Needs> = Vec::new();
    for definition in &kernel.values {
        let (gather, bound) = match &definition.value {
            Value::Load(load) => (
                load.at.has_data() && load.at.stride(inner).is_none(),
                !load.valid.and(&load.needed).is_always() || is_updated(kernel, load.buffer),
            ),
            Value::Check(checked) => (false, !checked.valid.and(&checked.needed).is_always()),
            value => (false, matches!(value, Value::Reduce(_))),
        };
        let operands = definition.value.operands().into_iter().map(|operand| needs[operand.index()]);
        let join = |a: Needs, b: Needs| Needs {
            gather: a.gather || b.gather,
            kernel: a.kernel || b.kernel,
            cost: a.cost.zip(b.cost).map(|(a, b)| a.saturating_add(b)),
        };
        let cost = if definition.axes.is_empty() { 0 } else { cost::of_operation(&definition.value) };
        let cost = Some(cost).filter(|_| !matches!(definition.value, Value::Load(_)));
        needs.push(operands.fold(Needs { gather, kernel: bound, cost }, join));
    }
    // The loops over a row are innermost, so what is the same along it is hoisted as it is.
    let is_reused = |axes: AxisSet| (kernel.shared() - kernel.row - axes).volume(&kernel.axes) >= MANY_USES;
    // Along the axes inside its own, a value is hoisted as it is, and so costs each vector only a share.
    let is_repeated = |cost: u32, axes: AxisSet| {
        let outside: AxisSet = (0..axes.iter().next_back().unwrap_or(0)).collect();
        let sharing = (kernel.shared() - outside - axes).volume(&kernel.axes).div_ceil(VECTOR);
        u64::from(cost) / sharing >= COSTLY && (outside - kernel.row - axes).volume(&kernel.axes) >= MANY_USES
    };
    let (clamps, resamples) = (clamps(kernel), kernel.loads().any(|(_, load)| load.at.has_data()));
    let is_early = |id: ValueId| {
        let (Needs { gather, kernel: is_bound, cost }, axes) = (needs[id.index()], kernel[id].axes);
        let is_costly = resamples && cost.is_some_and(|cost| is_repeated(cost, axes)) && !clamps[id.index()];
        !is_bound && (gather && is_reused(axes) || is_costly)
    };
    let (mut early, own): (Vec<_>, Vec<_>) = kernel.stores.iter().cloned().partition(|store| {
        is_early(store.value) && is_reused(AxisSet::of(&store.at)) && !is_updated(kernel, store.buffer)
    });
    let needed = kernel.reachable(own.iter().map(|store| store.value), is_early);
    let lookups: Vec<_> = kernel.ids().filter(|&id| needed[id.index()] && is_early(id)).collect();
    // A position in an index has to be clamped by the kernel that uses it.
    let mut data =
        kernel.ids().filter(|&id| needed[id.index()] && !is_early(id)).flat_map(|id| kernel[id].value.data());
    if lookups.is_empty() || data.any(|(id, _)| is_early(id)) {
        return None;
    }
    let (mut draft, mut instead) = (Draft::of(kernel), FxHashMap::default());
    for id in lookups {
        let number = early.iter().position(|store| store.value == id).unwrap_or_else(|| {
            // A short innermost axis would not have the lanes.
            let mut axes = Vec::from_iter(kernel[id].axes.iter());
            axes.sort_by_key(|&axis| needs[id.index()].gather || kernel.axes[axis] >= SHORT_AXIS);
            early.push(draft.scratch(id, axes));
            early.len() - 1
        });
        instead.insert(id, draft.load(&early[number]));
    }
    // Tables of one shape share a launch.
    early.sort_by(|a, b| a.at.cmp(&b.at));
    let alike = early.chunk_by(|a, b| a.at == b.at);
    let first = alike.filter_map(|stores| draft.kernel(stores, &FxHashMap::default(), AxisSet::default()));
    Some(first.chain(draft.kernel(&own, &instead, kernel.row)).collect())
}

/// For each value, whether it is a step in clamping a position.
fn clamps(kernel: &Kernel) -> Vec<bool> {
    let mut clamps = vec![false; kernel.values.len()];
    for (datum, _) in kernel.ids().flat_map(|id| kernel[id].value.data()) {
        let steps = kernel.clamp_of(datum).map(|clamp| [clamp.raised, clamp.clamped]);
        steps.into_iter().flatten().chain([datum]).for_each(|step| clamps[step.index()] = true);
    }
    clamps
}
