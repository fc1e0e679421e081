//! Leaves out the rounding of a value to a half type that holds it already, such as the magnitude of one.

use hotfuse_ir::DType;
use hotfuse_ir::ScalarOp::{Cast, Max, Min};
use hotfuse_ir::kernel::{Builder, Kernel, Value, ValueId};

/// The kernel without such roundings, if it has any.
pub(super) fn needless_dropped(kernel: &Kernel) -> Option<Kernel> {
    let mut unrounded = vec![None; kernel.values.len()];
    for half in [DType::F16, DType::BF16] {
        let fits = fitting(kernel, half);
        for id in kernel.ids() {
            let rounded =
                kernel.applied(Cast(DType::F32), id).and_then(|[narrow]| kernel.applied(Cast(half), narrow));
            if let Some([wide]) =
                rounded.filter(|[wide]| kernel[*wide].dtype == DType::F32 && fits[wide.index()])
            {
                unrounded[id.index()] = Some(wide);
            }
        }
    }
    let rewritten =
        || Builder::rewrite(kernel, |_, id, ids| unrounded[id.index()].map(|wide| ids[wide.index()]));
    unrounded.iter().any(Option::is_some).then(rewritten)
}

/// For each value, whether a half type holds it exactly.
fn fitting(kernel: &Kernel, half: DType) -> Vec<bool> {
    let mut fits: Vec<bool> = Vec::with_capacity(kernel.values.len());
    for id in kernel.ids() {
        let all = |operands: &[ValueId]| operands.iter().all(|operand| fits[operand.index()]);
        let follows = match &kernel[id].value {
            Value::Const(value) => value.cast(half).cast(value.dtype()) == *value,
            Value::Apply(op, operands) => op.digits_from(operands).is_some_and(all),
            Value::Reduce(it) => matches!(it.monoid.combiner().scalar_op(), Some(Max | Min)) && all(&it.of),
            Value::Part(whole, _) => all(&[*whole]),
            _ => false,
        };
        // Eight bits of an integer fit either type.
        fits.push(match kernel[id].dtype {
            DType::Bool | DType::U8 | DType::I8 => true,
            DType::F32 => follows,
            dtype => dtype == half,
        });
    }
    fits
}
