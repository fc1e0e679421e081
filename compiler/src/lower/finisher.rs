//! Split reductions. Where a reduction is spread over the grid, each block stores a partial state, and a
//! finishing kernel merges those in a fixed order and runs the epilogue.

use std::collections::BTreeMap;

use hotfuse_ir::index::{Atom, Index, Mask};
use hotfuse_ir::kernel::{AxisSet, Buffer, Builder, Kernel, Load, Reduce, Store, Value, ValueId};
use hotfuse_ir::launch::{SCRATCH_ALIGNMENT, Slot};
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::target::Capabilities;
use rustc_hash::FxHashMap;

use super::space::deal;
use crate::canonical::canonicalize;

/// A kernel that needs no finishing but that of its partial states.
pub(super) struct Part {
    pub kernel: Kernel,
    pub schedule: Schedule,
    /// For each store, whether it is of a partial state.
    pub partials: Vec<Option<Partial>>,
}

/// The partial states of a reduction: one for each block along the axes that it reduces.
#[derive(Clone, Copy)]
pub(super) struct Partial {
    pub over: AxisSet,
    pub count: u64,
    /// The distance between the states of neighbouring blocks.
    pub stride: i64,
}

/// Takes memory for partial states from `scratch` on, and adds to `finishers`.
pub(super) fn split(
    kernel: Kernel,
    schedule: Schedule,
    target: &Capabilities,
    scratch: &mut u64,
    finishers: &mut Vec<Kernel>,
) -> Part {
    let count = |over: AxisSet| -> u64 {
        let dims = (0..schedule.dims.len()).filter(|&dim| schedule.dims[dim].axis_set().meets(over));
        dims.map(|dim| deal(&kernel, &schedule, dim, target).blocks).product()
    };
    let spread: Vec<_> = kernel.reductions().filter(|(_, reduce)| count(reduce.over) > 1).collect();

    let mut main = Builder::resume(Kernel { stores: Vec::new(), ..kernel.clone() });
    let mut partials = Vec::new();
    // For each spread reduction: the loads of its state's components, with the block as one more axis.
    let mut states = FxHashMap::default();
    for &(id, reduce) in &spread {
        let free: Vec<_> = kernel[id].axes.iter().collect();
        let extents: Vec<_> = free.iter().map(|&axis| kernel.axes[axis]).collect();
        let at = Index::flatten(
            &free.iter().map(|&axis| Index::var(axis, kernel.axes[axis])).collect::<Vec<_>>(),
            &extents,
        );
        let partial = Partial {
            over: reduce.over,
            count: count(reduce.over),
            stride: kernel[id].axes.volume(&kernel.axes) as i64,
        };
        let mut components = Vec::new();
        for (part, dtype) in kernel.state_dtypes(reduce).into_iter().enumerate() {
            let len = partial.count * partial.stride as u64;
            let buffer = Buffer {
                slot: Slot::Scratch(*scratch),
                dtype,
                span: 0..len as i64,
                misalignment: 0,
                written: false,
            };
            *scratch += (len * dtype.bytes()).next_multiple_of(SCRATCH_ALIGNMENT);
            let value = main.add(Value::Part(id, part), dtype);
            main.kernel.stores.push(Store { buffer: main.kernel.buffers.len(), at: at.clone(), value });
            main.kernel.buffers.push(Buffer { written: true, ..buffer.clone() });
            partials.push(Some(partial));
            components.push(buffer);
        }
        states.insert(id, (components, at + Index::var(kernel.axes.len(), partial.count) * partial.stride));
    }

    let mut later: BTreeMap<(AxisSet, AxisSet), Vec<&Store>> = BTreeMap::new();
    for store in &kernel.stores {
        let reached = kernel.reachable([store.value], |_| false);
        match spread.iter().find(|(id, _)| reached[id.index()]) {
            Some((_, reduce)) => later.entry((reduce.over, AxisSet::of(&store.at))).or_default().push(store),
            None => {
                main.kernel.stores.push(store.clone());
                partials.push(None);
            }
        }
    }
    finishers
        .extend(later.iter().map(|((over, _), stores)| finisher(&kernel, stores, &states, count(*over))));
    Part { kernel: main.kernel, schedule, partials }
}

fn finisher(
    kernel: &Kernel,
    stores: &[&Store],
    states: &FxHashMap<ValueId, (Vec<Buffer>, Index)>,
    count: u64,
) -> Kernel {
    let reached = kernel.reachable(stores.iter().map(|store| store.value), |id| states.contains_key(&id));
    let mut builder = Builder::new(Kernel { row: AxisSet::default(), ..kernel.clone() });
    builder.kernel.axes.push(count);
    let mut ids: FxHashMap<ValueId, ValueId> = FxHashMap::default();
    for id in kernel.ids().filter(|id| reached[id.index()]) {
        let value = match (states.get(&id), kernel.reduction(id)) {
            (Some((components, at)), Some(reduce)) => {
                let loads = components.iter().map(|component| {
                    let buffer = builder.kernel.buffers.len();
                    builder.kernel.buffers.push(component.clone());
                    let load =
                        Load { buffer, at: at.clone(), valid: Mask::default(), needed: Mask::default() };
                    builder.add(Value::Load(load), component.dtype)
                });
                Value::Reduce(Reduce {
                    over: AxisSet::only(kernel.axes.len()),
                    of: loads.collect(),
                    ..*reduce
                })
            }
            _ => kernel[id].value.rewritten(
                &|var| Atom::Var(var).into(),
                &|operand| ids[&operand],
                &kernel.axes,
            ),
        };
        ids.insert(id, builder.add(value, kernel[id].dtype));
    }
    builder.kernel.stores =
        stores.iter().map(|&store| Store { value: ids[&store.value], ..store.clone() }).collect();
    canonicalize(builder.kernel)
}
