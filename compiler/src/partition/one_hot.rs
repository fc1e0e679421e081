//! Replaces the sum of a line that is zero but at one position by its value there.
//!
//! The gradient of a class's loss is such a line, and that of the `log_softmax` before it sums the line. Without the sum
//! the kernel has no row, so it takes one pass, and its blocks can split the classes. The loss itself sums a line of which
//! one element is wanted, which a kernel that loops over the line can look up.

use std::borrow::Cow;

use hotfuse_ir::ScalarOp::{Add, And, Cast, Eq, Le, Lt, Select};
use hotfuse_ir::index::Index;
use hotfuse_ir::kernel::{AxisSet, Builder, Kernel, Reduce, Value, ValueId};
use hotfuse_ir::reduction::Reduction;
use hotfuse_ir::{DType, Scalar};

use crate::canonical::canonicalize;

/// A sum over one axis of `value` where the axis is at `position`, and of zero elsewhere.
#[derive(Clone, Copy)]
struct OneHot {
    axis: usize,
    position: ValueId,
    value: ValueId,
}

/// The kernel without the sums whose one value is the same along their axis.
pub(super) fn without_sums(kernel: Kernel) -> Kernel {
    let Some(result) = replaced(&kernel, |sum| !kernel[sum.value].axes.contains(sum.axis)) else {
        return kernel;
    };
    canonicalize(Kernel { row: if has_row(&result) { kernel.row } else { AxisSet::default() }, ..result })
}

/// The kernel with a lookup for each such sum along its row, if it still has a row then. This runs once the schedule is
/// chosen, since a row that is held in registers would only wait longer for the load.
pub(crate) fn looked_up(kernel: &Kernel) -> Cow<'_, Kernel> {
    let can_look_up = |sum: OneHot| {
        let reached = kernel.reachable([sum.value], |id| !kernel[id].axes.contains(sum.axis));
        let is_plain = |id: ValueId| match &kernel[id].value {
            Value::Load(load) => !kernel.buffers[load.buffer].written,
            Value::Reduce(_) | Value::Scan(_) | Value::Check(_) => !kernel[id].axes.contains(sum.axis),
            _ => true,
        };
        kernel.row == AxisSet::only(sum.axis) && kernel.ids().filter(|id| reached[id.index()]).all(is_plain)
    };
    replaced(kernel, can_look_up).filter(has_row).map_or(Cow::Borrowed(kernel), Cow::Owned)
}

fn has_row(kernel: &Kernel) -> bool {
    let live = kernel.reachable(kernel.roots(), |_| false);
    kernel
        .reductions()
        .chain(kernel.scans())
        .any(|(id, reduce)| live[id.index()] && reduce.over.meets(kernel.row))
}

/// A copy with the one value in place of each sum that `goes`, if any does. What only those needed is left dead.
fn replaced(kernel: &Kernel, goes: impl Fn(OneHot) -> bool) -> Option<Kernel> {
    let sum_of = |id: ValueId| match kernel[id].value {
        Value::Part(whole, 0) => one_hot(kernel, kernel.reduction(whole)?).filter(|&sum| goes(sum)),
        _ => None,
    };
    if kernel.colliding().is_some() || kernel.ids().all(|id| sum_of(id).is_none()) {
        return None;
    }
    let replace = |builder: &mut Builder, id: ValueId, ids: &[ValueId]| {
        let zero = |builder: &mut Builder| builder.constant(Scalar::int(kernel[id].dtype, 0));
        // The reduction itself goes, so that it gets no accumulator.
        if kernel.reduction(id).and_then(|it| one_hot(kernel, it)).is_some_and(&goes) {
            return Some(zero(builder));
        }
        let OneHot { axis, position, value } = sum_of(id)?;
        let ([position, mut value], extent) =
            ([position, value].map(|old| ids[old.index()]), kernel.axes[axis]);
        if builder.kernel[value].axes.contains(axis) {
            let wide = builder.apply(Cast(DType::I64), &[position]);
            let place = builder.position(wide, extent);
            value = builder.at(value, axis, &place);
        }
        let index_type = builder.kernel[position].dtype;
        let [first, end] = [0, extent as i64].map(|number| builder.constant(Scalar::int(index_type, number)));
        let bounds = [builder.apply(Le, &[first, position]), builder.apply(Lt, &[position, end])];
        let (is_inside, zero) = (builder.apply(And, &bounds), zero(builder));
        // The other terms would have made a negative zero positive.
        let sum = builder.apply(Add, &[value, zero]);
        Some(builder.apply(Select, &[is_inside, sum, zero]))
    };
    Some(Builder::rewrite(kernel, replace))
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
        && !kernel[position].axes.contains(axis);
    holds.then_some(OneHot { axis, position, value })
}
