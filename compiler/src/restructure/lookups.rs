//! Looks up beforehand what a kernel would gather again along its outer axes, such as a table of biases for each head.

use hotfuse_ir::kernel::{AxisSet, Kernel, Value, ValueId};
use rustc_hash::FxHashMap;

use super::MANY_USES;
use super::draft::{Draft, is_updated};

/// What computing a value takes.
#[derive(Clone, Copy)]
struct Needs {
    /// A load whose lanes each have an address from data.
    gather: bool,
    /// Something that only this kernel has: a reduction, a mask around the value, or an input that it overwrites.
    kernel: bool,
}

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
        let join = |a: Needs, b: Needs| Needs { gather: a.gather || b.gather, kernel: a.kernel || b.kernel };
        needs.push(operands.fold(Needs { gather, kernel: bound }, join));
    }
    // The loops over a row are innermost, so what is the same along it is hoisted as it is.
    let is_reused = |axes: AxisSet| (kernel.shared() - kernel.row - axes).volume(&kernel.axes) >= MANY_USES;
    let is_early =
        |id: ValueId| needs[id.index()].gather && !needs[id.index()].kernel && is_reused(kernel[id].axes);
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
            early.push(draft.scratch(id, kernel[id].axes.iter()));
            early.len() - 1
        });
        instead.insert(id, draft.load(&early[number]));
    }
    let first = early.chunks(1).filter_map(|it| draft.kernel(it, &FxHashMap::default(), AxisSet::default()));
    Some(first.chain(draft.kernel(&own, &instead, kernel.row)).collect())
}
