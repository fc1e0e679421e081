//! Unrolls an axis over the equal parts that its tests cut it into, as those of a concatenation do.
//!
//! One point then computes an element of every part. The tests fold away, no element computes what only another part
//! needs, and the parts share their loads and arithmetic, as the halves of a rotary embedding or of a gate's gradient can.

use hotfuse_ir::index::{Atom, Index, Var, gcd};
use hotfuse_ir::kernel::{Builder, Kernel, Value};

use crate::canonical::canonicalize;

const MOST_PARTS: u64 = 4;
/// The bytes that each part must have side by side in memory, so that its accesses are of whole sectors.
const LEAST_BYTES: u64 = 64;
/// Parts that share nothing multiply a kernel's code. They may bring it to this many values.
const MOST_VALUES: usize = 256;

pub(super) fn side_by_side(kernel: Kernel) -> Kernel {
    if kernel.scatters() {
        return kernel;
    }
    let reduced = kernel.reductions().fold(kernel.row, |axes, (_, reduce)| axes | reduce.over);
    let open = (kernel.shared() - reduced).iter().rev().filter(|&axis| kernel.outer_axis != Some(axis));
    let mut results = open.filter_map(|axis| Some(unrolled(&kernel, axis, width_of_parts(&kernel, axis)?)));
    results.find(|result| result.values.len() <= MOST_VALUES.max(kernel.values.len())).unwrap_or(kernel)
}

fn width_of_parts(kernel: &Kernel, axis: usize) -> Option<u64> {
    let tests = kernel.values.iter().filter_map(|definition| match &definition.value {
        Value::Test(mask) => Some(mask.conditions()),
        _ => None,
    });
    let boundaries = tests.flatten().filter_map(|condition| match condition.index().terms() {
        [(Atom::Var(var), 1)] if var.id == axis => Some(-condition.index().offset()),
        [(Atom::Var(var), -1)] if var.id == axis => Some(condition.index().offset() + 1),
        _ => None,
    });
    let extent = kernel.axes[axis];
    let width = boundaries.fold(extent as i64, gcd) as u64;
    let largest = kernel.accesses().filter(|access| access.writes).max_by_key(|access| access.bytes)?;
    let bytes = (width * largest.width).saturating_mul(largest.at.stride(axis)?.unsigned_abs());
    ((2..=MOST_PARTS).contains(&(extent / width)) && bytes >= LEAST_BYTES).then_some(width)
}

fn unrolled(kernel: &Kernel, axis: usize, width: u64) -> Kernel {
    let mut builder = Builder::new(kernel.clone());
    builder.kernel.axes[axis] = width;
    let (extents, mut ids) = (builder.kernel.axes.clone(), Vec::from_iter(kernel.ids()));
    for start in (0..kernel.axes[axis]).step_by(width as usize) {
        let place = |var: Var| {
            if var.id == axis { Index::var(axis, width) + start as i64 } else { Atom::Var(var).into() }
        };
        for id in kernel.ids() {
            let value = kernel[id].value.rewritten(&place, &|old| ids[old.index()], &extents);
            ids[id.index()] = builder.add(value, kernel[id].dtype);
        }
        let stores = kernel.stores.iter().filter(|store| start == 0 || store.at.mentions(axis));
        builder.kernel.stores.extend(stores.map(|store| store.rewritten(&place, &|old| ids[old.index()])));
    }
    canonicalize(builder.kernel)
}
