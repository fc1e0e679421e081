//! Evaluates a value at a position that is itself computed. Only that one point is then worked out, however
//! the value is made: its indices become arithmetic, and its loads become gathers.

use hotfuse_ir::index::{Atom, Index, Mask};
use hotfuse_ir::kernel::{Builder, Value, ValueId};
use hotfuse_ir::{DType, Scalar, ScalarOp};
use rustc_hash::FxHashMap;

/// An axis, and the i64 that stands for it.
#[derive(Clone, Copy)]
struct Binding {
    axis: usize,
    position: ValueId,
}

/// `value` where `axis` is at `position`, an i64 that lies inside it.
pub(super) fn at_position(builder: &mut Builder, value: ValueId, axis: usize, position: ValueId) -> ValueId {
    let (binding, kernel) = (Binding { axis, position }, &builder.kernel);
    let varies = |id: ValueId| kernel[id].axes.contains(axis);
    let reached = kernel.reachable([value], |id| !varies(id));
    let varying: Vec<_> = kernel.ids().filter(|&id| reached[id.index()] && varies(id)).collect();

    let mut bound = FxHashMap::default();
    for id in varying {
        let dtype = builder.kernel[id].dtype;
        let new = match builder.kernel[id].value.clone() {
            Value::Index(index) => {
                let number = computed_index(builder, &index, binding);
                if dtype == DType::I64 { number } else { builder.apply(ScalarOp::Cast(dtype), &[number]) }
            }
            Value::Test(mask) => computed_mask(builder, &mask, binding),
            Value::Load(load) => {
                let at = computed_index(builder, &load.at, binding);
                builder.add(Value::Gather(load.buffer, at), dtype)
            }
            Value::Check(mut checked) => {
                checked.operands = checked.operands.map(|old| bound.get(&old).copied().unwrap_or(old));
                let moving = checked.valid.filter(|condition| condition.index().mentions(axis));
                checked.valid = checked.valid.filter(|condition| !condition.index().mentions(axis));
                let exists = computed_mask(builder, &moving, binding);
                let absent = builder.apply(ScalarOp::Not, &[exists]);
                checked.operands[1] = builder.apply(ScalarOp::Or, &[absent, checked.operands[1]]);
                builder.add(Value::Check(checked), dtype)
            }
            other => {
                let operand = |old| bound.get(&old).copied().unwrap_or(old);
                builder
                    .add(other.rewritten(&|var| Atom::Var(var).into(), &operand, &builder.kernel.axes), dtype)
            }
        };
        bound.insert(id, new);
    }
    bound.get(&value).copied().unwrap_or(value)
}

fn computed_index(builder: &mut Builder, index: &Index, binding: Binding) -> ValueId {
    let term = |(atom, scale): &(Atom, i64)| Index::from(atom.clone()) * *scale;
    let (moving, fixed): (Vec<_>, Vec<_>) =
        index.terms().iter().partition(|it| term(it).mentions(binding.axis));
    let fixed = fixed.into_iter().fold(Index::from(index.offset()), |sum, it| sum + term(it));
    let fixed = builder.add(Value::Index(fixed), DType::I64);
    moving.into_iter().fold(fixed, |sum, (atom, scale)| {
        let mut value = computed_atom(builder, atom, binding);
        if scale.abs() != 1 {
            // A stride follows from the shape, so compiling it in would keep shapes from sharing code.
            let stride = builder.add(Value::Size(scale.unsigned_abs()), DType::I64);
            value = builder.apply(ScalarOp::Mul, &[value, stride]);
        }
        builder.apply(if *scale < 0 { ScalarOp::Sub } else { ScalarOp::Add }, &[sum, value])
    })
}

fn computed_atom(builder: &mut Builder, atom: &Atom, binding: Binding) -> ValueId {
    let (op, dividend, divisor) = match atom {
        Atom::Var(_) => return binding.position,
        Atom::Div(dividend, divisor) => (ScalarOp::Div, dividend, divisor),
        Atom::Mod(dividend, divisor) => (ScalarOp::Rem, dividend, divisor),
    };
    let operands =
        [computed_index(builder, dividend, binding), builder.constant(Scalar::int(DType::I64, *divisor))];
    builder.apply(op, &operands)
}

fn computed_mask(builder: &mut Builder, mask: &Mask, binding: Binding) -> ValueId {
    let fixed = builder.test(mask.filter(|condition| !condition.index().mentions(binding.axis)));
    let moving = mask.conditions().iter().filter(|condition| condition.index().mentions(binding.axis));
    moving.fold(fixed, |all, condition| {
        let sides = [
            builder.constant(Scalar::int(DType::I64, 0)),
            computed_index(builder, condition.index(), binding),
        ];
        let holds = builder.apply(ScalarOp::Le, &sides);
        builder.apply(ScalarOp::And, &[all, holds])
    })
}
