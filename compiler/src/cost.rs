//! Estimates of what a kernel costs.

use hotfuse_ir::ScalarOp;
use hotfuse_ir::kernel::{AxisSet, Kernel, Value};

/// A gather or a scatter takes an instruction or two for each lane, where an operation takes one for all.
pub(crate) const GATHER_COST: u32 = 16;

/// Each element is merged twice, and has a share in what its lane exchanges with the others.
pub(crate) const SCAN_COST: u32 = 12;

/// The instructions that round to a half type on a CPU.
const ROUNDING_COST: u32 = 4;

/// Roughly the instructions that a CPU takes for a value, if that is a scalar operation, and otherwise 1.
pub(crate) fn of_operation(value: &Value) -> u32 {
    match value {
        Value::Apply(ScalarOp::Cast(to), _) if to.is_half() => ROUNDING_COST,
        Value::Apply(op, _) => op.cost(),
        _ => 1,
    }
}

/// A rough count of the scalar instructions that the whole kernel takes.
pub(crate) fn work(kernel: &Kernel) -> u64 {
    let costs = kernel.values.iter().map(|definition| {
        let (cost, axes) = match &definition.value {
            Value::Apply(op, _) => (op.cost(), definition.axes),
            Value::Load(load) if load.at.is_scattered() => (GATHER_COST, definition.axes),
            Value::Reduce(reduce) => {
                (reduce.monoid.combiner().cost(reduce.of.len()), definition.axes | reduce.over)
            }
            Value::Scan(_) => (SCAN_COST, definition.axes),
            _ => (1, definition.axes),
        };
        axes.volume(&kernel.axes).saturating_mul(cost.into())
    });
    let stores = kernel.stores.iter().map(|store| {
        let cost = if store.at.is_scattered() { GATHER_COST.into() } else { 1 };
        AxisSet::of(&store.at).volume(&kernel.axes).saturating_mul(cost)
    });
    costs.chain(stores).fold(0, u64::saturating_add)
}
