//! Gives each part of a concatenation a kernel of its own, in which no element loads or computes what only another
//! part needs.

use hotfuse_ir::index::{Atom, Index, Var};
use hotfuse_ir::kernel::{AxisSet, Builder, Kernel, Value};

use crate::canonical::canonicalize;
use crate::cost;

const MOST_PIECES: u64 = 8;
/// A schedule may unroll an axis of up to this extent, which has the same effect.
const SHORT_AXIS: u64 = 4;
/// The instructions that choose the address of a load that has a mask.
const MASK_WORK: u64 = 3;
/// The instructions that the pieces have to save for a point.
const LEAST_GAIN: u64 = 6;
/// The elements that a piece has side by side, on average. Shorter ones would share their cache lines.
const LEAST_STRETCH: u64 = 256;

pub(super) fn apart(kernel: &Kernel) -> Option<Vec<Kernel>> {
    separable(kernel).iter().filter(|&axis| kernel.axes[axis] > SHORT_AXIS).find_map(|axis| {
        let extent = kernel.axes[axis];
        let mut ends = Vec::from_iter(boundaries(kernel, axis).map(|at| at as u64).chain([0, extent]));
        ends.sort_unstable();
        ends.dedup();
        let inside: u64 = kernel.shared().iter().filter(|&it| it > axis).map(|it| kernel.axes[it]).product();
        let most = MOST_PIECES.min(extent.saturating_mul(inside) / LEAST_STRETCH);
        if !(2..=most).contains(&(ends.len() as u64 - 1)) {
            return None;
        }
        let pieces =
            Vec::from_iter(ends.windows(2).map(|it| stretches(kernel, axis, it[1] - it[0], [it[0]])));
        let extra = kernel.shared().volume(&kernel.axes).saturating_mul(LEAST_GAIN);
        let left = pieces.iter().map(work).fold(extra, u64::saturating_add);
        (left <= work(kernel)).then_some(pieces)
    })
}

fn work(kernel: &Kernel) -> u64 {
    let masked = kernel.loads().filter(|(_, load)| !load.valid.is_always());
    let masks = masked.map(|(id, _)| kernel[id].axes.volume(&kernel.axes).saturating_mul(MASK_WORK));
    masks.fold(cost::work(kernel), u64::saturating_add)
}

/// The axes that can be cut into stretches: those of a fixed extent that nothing is reduced or scanned along.
pub(crate) fn separable(kernel: &Kernel) -> AxisSet {
    let reduced = kernel.reductions().fold(kernel.row, |axes, (_, reduce)| axes | reduce.over);
    kernel.shared() - reduced - kernel.outer_axis.into_iter().collect()
}

/// The positions along an axis at which the result of a test of that axis alone changes.
pub(crate) fn boundaries(kernel: &Kernel, axis: usize) -> impl Iterator<Item = i64> {
    let tests = kernel.values.iter().filter_map(|definition| match &definition.value {
        Value::Test(mask) => Some(mask.conditions()),
        _ => None,
    });
    let all = tests.flatten().filter_map(move |condition| match condition.index().terms() {
        [(Atom::Var(var), 1)] if var.id == axis => Some(-condition.index().offset()),
        [(Atom::Var(var), -1)] if var.id == axis => Some(condition.index().offset() + 1),
        _ => None,
    });
    all.filter(move |at| (1..kernel.axes[axis] as i64).contains(at))
}

/// The kernel whose every point computes one element of each of some stretches of an axis, which have one width. What is
/// the same along the axis is stored with the stretch that starts at 0.
pub(crate) fn stretches(
    kernel: &Kernel,
    axis: usize,
    width: u64,
    starts: impl IntoIterator<Item = u64>,
) -> Kernel {
    let mut builder = Builder::new(kernel.clone());
    builder.kernel.axes[axis] = width;
    let (extents, mut ids) = (builder.kernel.axes.clone(), Vec::from_iter(kernel.ids()));
    for start in starts {
        let place = |var: Var| {
            if var.id == axis { Index::var(axis, width) + start as i64 } else { Atom::Var(var).into() }
        };
        for id in kernel.ids() {
            let value = kernel[id].value.rewritten(&place, &|old| ids[old.index()], &extents);
            ids[id.index()] = builder.add(value, kernel[id].dtype);
        }
        let stores = kernel.stores.iter().filter(|store| start == 0 || kernel.axes_of(store).contains(axis));
        builder.kernel.stores.extend(stores.map(|store| store.rewritten(&place, &|old| ids[old.index()])));
    }
    canonicalize(builder.kernel)
}
