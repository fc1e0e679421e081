//! Spares a kernel a transpose where an earlier one has already stored the same values in the layout that it wants.
//!
//! Programs often return a tensor in two layouts, or a contiguous copy of an input, for a later pass to use.

use hotfuse_ir::index::Index;
use hotfuse_ir::kernel::{Buffer, Kernel, Load, Value};
use hotfuse_ir::launch::Slot;

use crate::canonical::canonicalize;

/// Two places that hold the same values.
struct Twins {
    /// The first, which is dense. These are the extents of its axes, from the outermost in memory.
    slot: Slot,
    shape: Vec<u64>,
    /// The second, an output, and its strides along those axes.
    output: Buffer,
    strides: Vec<i64>,
}

/// Takes kernels in the order in which they run.
pub(super) fn read_in_order(kernels: &mut [Kernel]) {
    let mut known: Vec<Twins> = Vec::new();
    for kernel in kernels {
        let writes = |slot: Slot| kernel.buffers.iter().any(|buffer| buffer.written && buffer.slot == slot);
        known.retain(|twins| !writes(twins.slot) && !writes(twins.output.slot));
        if kernel.scatters() {
            continue;
        }
        if let Some(redirected) = redirected(kernel, &known) {
            *kernel = canonicalize(redirected);
        }
        known.extend(made_by(kernel));
    }
}

fn made_by(kernel: &Kernel) -> impl Iterator<Item = Twins> {
    let outputs =
        kernel.stores.iter().filter(|store| matches!(kernel.buffers[store.buffer].slot, Slot::Output(_)));
    outputs.flat_map(move |second| {
        let copied = match &kernel[second.value].value {
            Value::Load(load) if load.valid.is_always() => Some((load.buffer, &load.at)),
            _ => None,
        };
        let stored =
            kernel.stores.iter().filter(|store| store.value == second.value && store.buffer != second.buffer);
        let firsts = stored.map(|store| (store.buffer, &store.at)).chain(copied);
        firsts.filter_map(move |(buffer, at)| {
            let (first, mut axes) = (&kernel.buffers[buffer], Vec::from_iter(at.linear()));
            axes.sort_by_key(|&(_, stride)| -stride);
            let (shape, coords): (Vec<_>, Vec<_>) =
                axes.iter().map(|(var, _)| (var.extent, Index::var(var.id, var.extent))).unzip();
            let strides: Vec<_> = axes.iter().map(|(var, _)| second.at.coefficient(var.id)).collect();
            let is_whole = first.span == (0..shape.iter().product::<u64>() as i64);
            // Scratch memory is used again, and a load may see what the kernel then overwrites.
            let is_overwritten = first.written && copied == Some((buffer, at));
            let stays = !matches!(first.slot, Slot::Scratch(_)) && !is_overwritten;
            (stays
                && is_whole
                && *at == Index::flatten(&coords, &shape)
                && second.at == Index::dot(&coords, &strides))
            .then(|| {
                let output = Buffer { written: false, ..kernel.buffers[second.buffer].clone() };
                Twins { slot: first.slot, shape, output, strides }
            })
        })
    })
}

/// The kernel with each load that lies across its largest store taken from a twin that does not, if there is one.
fn redirected(kernel: &Kernel, known: &[Twins]) -> Option<Kernel> {
    let largest = kernel.accesses().filter(|access| access.writes).max_by_key(|access| access.bytes)?;
    let (inner, _) = largest.at.linear().find(|&(_, stride)| stride == 1)?;
    let mut changed = None;
    for (id, load) in kernel.loads() {
        if !load.valid.is_always() || load.at.has_data() || load.at.coefficient(inner.id).abs() <= 1 {
            continue;
        }
        let own = known.iter().filter(|twins| twins.slot == kernel.buffers[load.buffer].slot);
        let mut places =
            own.map(|twins| (twins, Index::dot(&load.at.unflatten(&twins.shape), &twins.strides)));
        let is_along = |at: &Index| at.stride(inner.id) == Some(1) && at.linear().count() == at.terms().len();
        let Some((twins, at)) = places.find(|(_, at)| is_along(at)) else { continue };
        let changed: &mut Kernel = changed.get_or_insert_with(|| kernel.clone());
        let buffer =
            changed.buffers.iter().position(|it| it.slot == twins.output.slot).unwrap_or_else(|| {
                changed.buffers.push(twins.output.clone());
                changed.buffers.len() - 1
            });
        changed.values[id.index()].value = Value::Load(Load { buffer, at, ..load.clone() });
    }
    changed
}
