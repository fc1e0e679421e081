//! Replaces the sum of a line that is zero but at one position by its value there.
//!
//! The gradient of a class's loss is such a line, and that of the `log_softmax` before it sums the line. Without the sum
//! the kernel has no row, so it takes one pass, and its blocks can split the classes.

use hotfuse_ir::ScalarOp::{Add, And, Eq, Le, Lt, Select};
use hotfuse_ir::index::{Atom, Index};
use hotfuse_ir::kernel::{AxisSet, Builder, Kernel, Reduce, Value, ValueId};
use hotfuse_ir::reduction::Reduction;
use hotfuse_ir::{DType, Scalar};

use crate::canonical::canonicalize;

/// A sum over one axis of `value` where the axis is at `position`, and of zero elsewhere.
#[derive(Clone, Copy)]
struct OneHot {
    extent: u64,
    position: ValueId,
    value: ValueId,
}

pub(super) fn without_sums(kernel: Kernel) -> Kernel {
    let sum_of = |id: ValueId| match kernel[id].value {
        Value::Part(whole, 0) => one_hot(&kernel, kernel.reduction(whole)?),
        _ => None,
    };
    if kernel.scatters() || kernel.ids().all(|id| sum_of(id).is_none()) {
        return kernel;
    }
    let (mut builder, mut ids) = (Builder::new(kernel.clone()), Vec::from_iter(kernel.ids()));
    for id in kernel.ids() {
        ids[id.index()] = if let Some(OneHot { extent, position, value }) = sum_of(id) {
            let [position, value] = [position, value].map(|old| ids[old.index()]);
            let index_type = builder.kernel[position].dtype;
            let [first, end] =
                [0, extent as i64].map(|number| builder.constant(Scalar::int(index_type, number)));
            let bounds = [builder.apply(Le, &[first, position]), builder.apply(Lt, &[position, end])];
            let (is_inside, zero) =
                (builder.apply(And, &bounds), builder.constant(Scalar::int(kernel[id].dtype, 0)));
            // The other terms would have made a negative zero positive.
            let sum = builder.apply(Add, &[value, zero]);
            builder.apply(Select, &[is_inside, sum, zero])
        } else {
            let same = |var| Atom::Var(var).into();
            builder.add(
                kernel[id].value.rewritten(&same, &|old| ids[old.index()], &kernel.axes),
                kernel[id].dtype,
            )
        };
    }
    let mut stores = kernel.stores.clone();
    stores.iter_mut().for_each(|store| store.value = ids[store.value.index()]);
    let result = Kernel { stores, ..builder.kernel };
    let live = result.reachable(result.stores.iter().map(|store| store.value), |_| false);
    let mut lines = result.reductions().chain(result.scans());
    let has_row = lines.any(|(id, reduce)| live[id.index()] && reduce.over.meets(kernel.row));
    drop(lines);
    canonicalize(Kernel { row: if has_row { kernel.row } else { AxisSet::default() }, ..result })
}

fn one_hot(kernel: &Kernel, reduce: &Reduce) -> Option<OneHot> {
    let axis = reduce.over.iter().next().filter(|&axis| reduce.over == AxisSet::only(axis))?;
    let Value::Apply(Select, choice) = &kernel[reduce.of[0]].value else { return None };
    let [test, value, other] = choice[..] else { return None };
    let Value::Apply(Eq, sides) = &kernel[test].value else { return None };
    let extent = kernel.axes[axis];
    let is_axis = |id: ValueId| kernel[id].value == Value::Index(Index::var(axis, extent));
    let position = sides[usize::from(is_axis(sides[0]))];
    let holds = reduce.monoid == Reduction::SUM.monoid
        && kernel.outer_axis != Some(axis)
        && sides.iter().any(|&side| is_axis(side))
        && (kernel[position].dtype == DType::I64 || extent <= i32::MAX as u64)
        && kernel[other].value == Value::Const(Scalar::int(kernel[value].dtype, 0))
        && kernel.state_dtypes(reduce)[..] == [kernel[value].dtype]
        && !(kernel[position].axes | kernel[value].axes).contains(axis);
    holds.then_some(OneHot { extent, position, value })
}
