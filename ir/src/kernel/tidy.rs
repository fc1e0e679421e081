//! Puts a kernel's axes in their simplest form: split where that removes a division, sorted as they
//! lie in memory, and merged where every index agrees.

use std::cmp::{Ordering, Reverse};

use super::{AxisSet, Builder, Kernel, Load, Store, Value, ValueId};
use crate::index::{Atom, Index, Var};

impl Kernel {
    /// The same computation with tidy axes, no dead value or buffer, and each load's `needed` mask.
    pub(crate) fn tidied(mut self) -> Self {
        self = self.reordered();
        while let Some((axis, minor)) = self.splittable() {
            self = self.split(axis, minor);
        }
        while let Some((major, minor)) = self.mergeable() {
            self = self.merged(major, minor);
        }
        self.reordered().with_needed_masks()
    }

    /// A copy over the axes `extents`, where each old axis is `axis(old)`.
    fn rewritten(&self, extents: Vec<u64>, axis: impl Fn(Var) -> Index) -> Self {
        let (taps, row) = (self.taps.substitute(&axis, &self.axes), self.row.substitute(&axis, &self.axes));
        let shell = Self {
            axes: extents,
            taps,
            row,
            nodes: self.nodes.clone(),
            free_scratch: self.free_scratch,
            ..Self::default()
        };
        let mut builder = Builder::new(shell);
        let mut buffers = vec![None; self.buffers.len()];
        let mut renumber = |builder: &mut Builder, old: usize| {
            *buffers[old].get_or_insert_with(|| {
                builder.kernel.buffers.push(self.buffers[old].clone());
                builder.kernel.buffers.len() - 1
            })
        };
        let live = self.reachable(self.stores.iter().map(|store| store.value), |_| false);
        let mut ids = vec![ValueId(0); self.values.len()];
        for id in self.ids().filter(|id| live[id.index()]) {
            let mut value = self[id].value.rewritten(&axis, &|old| ids[old.index()], &self.axes);
            if let Value::Load(Load { buffer, .. }) | Value::Gather(buffer, _) = &mut value {
                *buffer = renumber(&mut builder, *buffer);
            }
            ids[id.index()] = builder.add(value, self[id].dtype);
        }
        for Store { buffer, at, value } in &self.stores {
            let buffer = renumber(&mut builder, *buffer);
            builder.kernel.stores.push(Store { buffer, at: at.substitute(&axis), value: ids[value.index()] });
        }
        builder.kernel
    }

    fn splittable(&self) -> Option<(usize, u64)> {
        self.indices().find_map(|index| split_that_removes_division(index, self.taps))
    }

    fn split(&self, axis: usize, minor: u64) -> Self {
        let mut extents = self.axes.clone();
        extents[axis] /= minor;
        extents.push(minor);
        let both = Index::var(axis, extents[axis]) * minor as i64 + Index::var(self.axes.len(), minor);
        self.rewritten(extents, |var| if var.id == axis { both.clone() } else { Atom::Var(var).into() })
    }

    /// Two shared axes that only ever occur as `major * extent + minor`.
    fn mergeable(&self) -> Option<(usize, usize)> {
        let used = self.used() & self.shared();
        let mut pairs = used.iter().flat_map(|major| used.iter().map(move |minor| (major, minor)));
        pairs.find(|&(major, minor)| {
            let mut agree = major != minor
                && self.row.contains(major) == self.row.contains(minor)
                && self
                    .reductions()
                    .all(|(_, reduce)| reduce.over.contains(major) == reduce.over.contains(minor));
            for index in self.indices() {
                index.walk(&mut |part| {
                    agree = agree
                        && Some(part.coefficient(major))
                            == part.coefficient(minor).checked_mul(self.axes[minor] as i64);
                });
            }
            agree
        })
    }

    fn merged(&self, major: usize, minor: usize) -> Self {
        let mut extents = self.axes.clone();
        extents[minor] *= std::mem::replace(&mut extents[major], 1);
        self.rewritten(extents.clone(), |var| Index::var(var.id, extents[var.id]))
    }

    fn used(&self) -> AxisSet {
        let live = self.reachable(self.stores.iter().map(|store| store.value), |_| false);
        let of_value =
            |id: ValueId| self[id].axes | self.reduction(id).map(|reduce| reduce.over).unwrap_or_default();
        let values = self.ids().filter(|id| live[id.index()]).map(of_value);
        values
            .chain(self.stores.iter().map(|store| AxisSet::of(&store.at)))
            .fold(AxisSet::default(), |a, b| a | b)
    }

    /// Drops unused axes, and sorts the shared ones by the strides of the accesses that move most.
    fn reordered(&self) -> Self {
        let mut accesses: Vec<_> = self.accesses().collect();
        // A store that is scattered costs more than a load that is.
        accesses.sort_by_key(|access| Reverse((access.bytes, access.writes)));
        let compare = |a: usize, b: usize| {
            let strides = accesses.iter().map(|access| [a, b].map(|axis| access.at.coefficient(axis).abs()));
            let mut telling = strides.filter(|&[a, b]| a != 0 && b != 0 && a != b);
            telling.next().map_or(a.cmp(&b), |[a, b]| b.cmp(&a))
        };
        let used = self.used();
        let mut order: Vec<usize> = Vec::new();
        // The comparison need not be transitive, which the standard sorts do not allow.
        for axis in (used - self.taps).iter() {
            let at = order.iter().position(|&other| compare(axis, other) == Ordering::Less);
            order.insert(at.unwrap_or(order.len()), axis);
        }
        order.extend((used & self.taps).iter());
        let position = |var: Var| order.iter().position(|&axis| axis == var.id);
        let extents = order.iter().map(|&axis| self.axes[axis]).collect();
        self.rewritten(extents, |var| position(var).map_or(0.into(), |id| Index::var(id, var.extent)))
    }
}

/// An axis, and the extent of a minor part of it, such that a division in `index` falls between the parts.
pub(crate) fn split_that_removes_division(index: &Index, taps: AxisSet) -> Option<(usize, u64)> {
    let mut found = None;
    index.walk(&mut |part| {
        for (atom, _) in part.terms() {
            let (Atom::Div(dividend, divisor) | Atom::Mod(dividend, divisor)) = atom else { continue };
            let splits = dividend.linear().filter_map(|(var, scale)| {
                let minor = (scale > 0 && divisor % scale == 0).then_some((divisor / scale) as u64)?;
                let even = 1 < minor && minor < var.extent && var.extent.is_multiple_of(minor);
                (even && dividend.offset() == 0 && !taps.contains(var.id)).then_some((var.id, minor))
            });
            found = found.or(splits.min());
        }
    });
    found
}
