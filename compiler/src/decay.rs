//! Finds the exponentials of a distance from the row's maximum, as in a softmax. They cannot overflow, which saves a CPU a
//! quarter of their instructions and changes no bit.
//!
//! Like [online softmax](crate::online_softmax) it runs once the schedule is chosen, so stored winners see the kernel as
//! it was fused.

use std::borrow::Cow;

use hotfuse_ir::ScalarOp::{Decay, Exp, Sub};
use hotfuse_ir::kernel::{Kernel, Value, ValueId};
use hotfuse_ir::reduction::Reduction;

use crate::online_softmax::over_row;

/// The kernel with each of those as a `Decay`.
pub(crate) fn marked(kernel: &Kernel) -> Cow<'_, Kernel> {
    let mut marked = Cow::Borrowed(kernel);
    for (id, distance) in kernel.ids().filter_map(|id| Some((id, distance_below_maximum(kernel, id)?))) {
        marked.to_mut().values[id.index()].value = Value::Apply(Decay, [distance].into_iter().collect());
    }
    marked
}

/// If a value is such an exponential, its operand.
fn distance_below_maximum(kernel: &Kernel, id: ValueId) -> Option<ValueId> {
    let [distance] = kernel.applied(Exp, id)?;
    let [x, shift] = kernel.applied(Sub, distance)?;
    let Value::Part(maximum, _) = kernel[shift].value else { return None };
    let reduce = over_row(kernel, maximum)?;
    (reduce.monoid == Reduction::MAX.monoid && reduce.of[0] == x).then_some(distance)
}
