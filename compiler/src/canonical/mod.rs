//! Puts a kernel's axes in their simplest form: split where that removes a division, sorted as they
//! lie in memory, and merged where every index agrees.

mod needed;

use std::cmp::{Ordering, Reverse};

use hotfuse_ir::index::{Atom, Index, Var};
use hotfuse_ir::kernel::{AxisSet, Builder, Kernel, Load, Store, Value, ValueId};

/// The same computation with canonical axes, no dead value or buffer, and each load's `needed` mask.
pub(crate) fn canonicalize(mut kernel: Kernel) -> Kernel {
    // Each step makes a copy, which is much of the time that planning takes.
    let mut is_copy = false;
    if !is_in_order(&kernel) {
        (kernel, is_copy) = (reordered(&kernel), true);
    }
    while let Some((axis, minor)) = splittable(&kernel) {
        (kernel, is_copy) = (split(&kernel, axis, minor), true);
    }
    while let Some((major, minor)) = mergeable(&kernel) {
        (kernel, is_copy) = (merged(&kernel, major, minor), true);
    }
    needed::push_down(if is_copy && is_in_order(&kernel) { kernel } else { reordered(&kernel) })
}

/// A copy over the axes `extents`, where each old axis is `axis(old)`.
fn rewritten(kernel: &Kernel, extents: Vec<u64>, axis: impl Fn(Var) -> Index) -> Kernel {
    let (taps, row) =
        (kernel.taps.substitute(&axis, &kernel.axes), kernel.row.substitute(&axis, &kernel.axes));
    let shell = Kernel {
        axes: extents,
        taps,
        row,
        nodes: kernel.nodes.clone(),
        free_scratch: kernel.free_scratch,
        outer: kernel.outer,
        // It stays the major part of whatever it is split into.
        outer_axis: kernel.outer_axis.and_then(|id| {
            let parts = axis(Var { id, extent: kernel.axes[id] });
            parts.linear().max_by_key(|&(_, scale)| scale).map(|(var, _)| var.id)
        }),
        ..Kernel::default()
    };
    let mut builder = Builder::new(shell);
    builder.reserve(kernel.values.len());
    let mut buffers = vec![None; kernel.buffers.len()];
    let mut renumber = |builder: &mut Builder, old: usize| {
        *buffers[old].get_or_insert_with(|| {
            builder.kernel.buffers.push(kernel.buffers[old].clone());
            builder.kernel.buffers.len() - 1
        })
    };
    let live = kernel.reachable(kernel.roots(), |_| false);
    let mut ids = kernel.ids().collect::<Vec<_>>();
    for id in kernel.ids().filter(|id| live[id.index()]) {
        let mut value = kernel[id].value.rewritten(&axis, &|old| ids[old.index()], &kernel.axes);
        if let Value::Load(Load { buffer, .. }) = &mut value {
            *buffer = renumber(&mut builder, *buffer);
        }
        ids[id.index()] = builder.add(value, kernel[id].dtype);
    }
    for store in &kernel.stores {
        let buffer = renumber(&mut builder, store.buffer);
        builder.kernel.stores.push(Store { buffer, ..store.rewritten(&axis, &|old| ids[old.index()]) });
    }
    builder.kernel
}

fn splittable(kernel: &Kernel) -> Option<(usize, u64)> {
    let is_even = |&(axis, minor): &(usize, u64)| {
        kernel.outer_axis != Some(axis) || kernel.axes[axis].is_multiple_of(minor * kernel.outer.value())
    };
    let whole = kernel.taps | kernel.scanned();
    kernel.indices().find_map(|index| split_that_removes_division(index, whole).filter(is_even))
}

fn split(kernel: &Kernel, axis: usize, minor: u64) -> Kernel {
    let mut extents = kernel.axes.clone();
    extents[axis] /= minor;
    extents.push(minor);
    let both = Index::var(axis, extents[axis]) * minor as i64 + Index::var(kernel.axes.len(), minor);
    rewritten(kernel, extents, |var| if var.id == axis { both.clone() } else { Atom::Var(var).into() })
}

/// Two shared axes that only ever occur as `major * extent + minor`.
fn mergeable(kernel: &Kernel) -> Option<(usize, usize)> {
    let used = used(kernel) & kernel.shared();
    let mut pairs = used.iter().flat_map(|major| used.iter().map(move |minor| (major, minor)));
    pairs.find(|&(major, minor)| {
        let mut agree = major != minor
            && kernel.outer_axis != Some(minor)
            && kernel.row.contains(major) == kernel.row.contains(minor)
            && kernel
                .reductions()
                .all(|(_, reduce)| reduce.over.contains(major) == reduce.over.contains(minor));
        for index in kernel.indices() {
            index.walk(&mut |part| {
                agree = agree
                    && Some(part.coefficient(major))
                        == part.coefficient(minor).checked_mul(kernel.axes[minor] as i64);
            });
        }
        agree
    })
}

fn merged(kernel: &Kernel, major: usize, minor: usize) -> Kernel {
    let mut extents = kernel.axes.clone();
    extents[minor] *= extents[major];
    extents.remove(major);
    let renumbered = |axis: usize| axis - usize::from(axis > major);
    let outer_axis = kernel.outer_axis.map(|axis| renumbered(if axis == major { minor } else { axis }));
    let place = |var: Var| {
        if var.id == major { 0.into() } else { Index::var(renumbered(var.id), extents[renumbered(var.id)]) }
    };
    Kernel { outer_axis, ..rewritten(kernel, extents.clone(), place) }
}

fn used(kernel: &Kernel) -> AxisSet {
    let live = kernel.reachable(kernel.roots(), |_| false);
    let of_value =
        |id: ValueId| kernel[id].axes | kernel.reduction(id).map(|reduce| reduce.over).unwrap_or_default();
    let values = kernel.ids().filter(|id| live[id.index()]).map(of_value);
    values
        .chain(kernel.stores.iter().flat_map(Store::indices).map(AxisSet::of))
        .fold(AxisSet::default(), |a, b| a | b)
}

/// Whether the axes are in their [`order`], and no value is dead.
fn is_in_order(kernel: &Kernel) -> bool {
    let live = kernel.reachable(kernel.roots(), |_| false);
    !live.contains(&false) && order(kernel).into_iter().eq(0..kernel.axes.len())
}

/// The axes that are used: the shared ones by the strides of the accesses that move most, and then the taps.
fn order(kernel: &Kernel) -> Vec<usize> {
    let mut accesses: Vec<_> = kernel.accesses().collect();
    // A store that is scattered costs more than a load that is.
    accesses.sort_by_key(|access| Reverse((access.bytes, access.writes)));
    let compare = |a: usize, b: usize| {
        let strides = accesses.iter().map(|access| [a, b].map(|axis| access.at.coefficient(axis).abs()));
        let mut telling = strides.filter(|&[a, b]| a != 0 && b != 0 && a != b);
        telling.next().map_or(a.cmp(&b), |[a, b]| b.cmp(&a))
    };
    let used = used(kernel);
    let mut order: Vec<usize> = Vec::new();
    // The comparison need not be transitive, which the standard sorts do not allow.
    for axis in (used - kernel.taps).iter() {
        let at = order.iter().position(|&other| compare(axis, other) == Ordering::Less);
        order.insert(at.unwrap_or(order.len()), axis);
    }
    order.extend((used & kernel.taps).iter());
    order
}

fn reordered(kernel: &Kernel) -> Kernel {
    let order = order(kernel);
    let position = |var: Var| order.iter().position(|&axis| axis == var.id);
    let extents = order.iter().map(|&axis| kernel.axes[axis]).collect();
    rewritten(kernel, extents, |var| position(var).map_or(0.into(), |id| Index::var(id, var.extent)))
}

/// An axis, and the extent of a minor part of it, such that a division in `index` falls between the parts. The axes
/// in `whole` stay as they are.
pub(crate) fn split_that_removes_division(index: &Index, whole: AxisSet) -> Option<(usize, u64)> {
    let mut found = None;
    index.walk(&mut |part| {
        for (atom, _) in part.terms() {
            let (Atom::Div(dividend, divisor) | Atom::Mod(dividend, divisor)) = atom else { continue };
            let splits = dividend.linear().filter_map(|(var, scale)| {
                let minor = (scale > 0 && divisor % scale == 0).then_some((divisor / scale) as u64)?;
                let even = 1 < minor && minor < var.extent && var.extent.is_multiple_of(minor);
                (even && dividend.offset() == 0 && !whole.contains(var.id)).then_some((var.id, minor))
            });
            found = found.or(splits.min());
        }
    });
    found
}
