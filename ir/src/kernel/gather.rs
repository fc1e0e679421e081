//! Evaluates a value at a position that is itself computed. Only that one point is then worked out, however
//! the value is made: its indices become arithmetic, and its loads become gathers.

use rustc_hash::FxHashMap;

use super::{Builder, Value, ValueId};
use crate::index::{Atom, Index, Mask};
use crate::{DType, Scalar, ScalarOp};

/// An axis, and the i64 that stands for it.
#[derive(Clone, Copy)]
struct Binding {
    axis: usize,
    position: ValueId,
}

impl Builder {
    /// `value` where `axis` is at `position`, an i64 that lies inside it.
    pub fn at_position(&mut self, value: ValueId, axis: usize, position: ValueId) -> ValueId {
        let (binding, kernel) = (Binding { axis, position }, &self.kernel);
        let varies = |id: ValueId| kernel[id].axes.contains(axis);
        let reached = kernel.reachable([value], |id| !varies(id));
        let varying: Vec<_> = kernel.ids().filter(|&id| reached[id.index()] && varies(id)).collect();

        let mut bound = FxHashMap::default();
        for id in varying {
            let dtype = self.kernel[id].dtype;
            let new = match self.kernel[id].value.clone() {
                Value::Index(index) => {
                    let number = self.computed_index(&index, binding);
                    if dtype == DType::I64 { number } else { self.apply(ScalarOp::Cast(dtype), &[number]) }
                }
                Value::Test(mask) => self.computed_mask(&mask, binding),
                Value::Load(load) => {
                    let at = self.computed_index(&load.at, binding);
                    self.add(Value::Gather(load.buffer, at), dtype)
                }
                Value::Check(mut checked) => {
                    checked.operands = checked.operands.map(|old| bound.get(&old).copied().unwrap_or(old));
                    let moving = checked.valid.filter(|condition| condition.index().mentions(axis));
                    checked.valid = checked.valid.filter(|condition| !condition.index().mentions(axis));
                    let exists = self.computed_mask(&moving, binding);
                    let absent = self.apply(ScalarOp::Not, &[exists]);
                    checked.operands[1] = self.apply(ScalarOp::Or, &[absent, checked.operands[1]]);
                    self.add(Value::Check(checked), dtype)
                }
                other => {
                    let operand = |old| bound.get(&old).copied().unwrap_or(old);
                    self.add(
                        other.rewritten(&|var| Atom::Var(var).into(), &operand, &self.kernel.axes),
                        dtype,
                    )
                }
            };
            bound.insert(id, new);
        }
        bound.get(&value).copied().unwrap_or(value)
    }

    fn computed_index(&mut self, index: &Index, binding: Binding) -> ValueId {
        let term = |(atom, scale): &(Atom, i64)| Index::from(atom.clone()) * *scale;
        let (moving, fixed): (Vec<_>, Vec<_>) =
            index.terms().iter().partition(|it| term(it).mentions(binding.axis));
        let fixed = fixed.into_iter().fold(Index::from(index.offset()), |sum, it| sum + term(it));
        let fixed = self.add(Value::Index(fixed), DType::I64);
        moving.into_iter().fold(fixed, |sum, (atom, scale)| {
            let mut value = self.computed_atom(atom, binding);
            if scale.abs() != 1 {
                // A stride follows from the shape, so compiling it in would keep shapes from sharing code.
                let stride = self.add(Value::Size(scale.unsigned_abs()), DType::I64);
                value = self.apply(ScalarOp::Mul, &[value, stride]);
            }
            self.apply(if *scale < 0 { ScalarOp::Sub } else { ScalarOp::Add }, &[sum, value])
        })
    }

    fn computed_atom(&mut self, atom: &Atom, binding: Binding) -> ValueId {
        let (op, dividend, divisor) = match atom {
            Atom::Var(_) => return binding.position,
            Atom::Div(dividend, divisor) => (ScalarOp::Div, dividend, divisor),
            Atom::Mod(dividend, divisor) => (ScalarOp::Rem, dividend, divisor),
        };
        let operands =
            [self.computed_index(dividend, binding), self.constant(Scalar::int(DType::I64, *divisor))];
        self.apply(op, &operands)
    }

    fn computed_mask(&mut self, mask: &Mask, binding: Binding) -> ValueId {
        let fixed = self.test(mask.filter(|condition| !condition.index().mentions(binding.axis)));
        let moving = mask.conditions().iter().filter(|condition| condition.index().mentions(binding.axis));
        moving.fold(fixed, |all, condition| {
            let sides =
                [self.constant(Scalar::int(DType::I64, 0)), self.computed_index(condition.index(), binding)];
            let holds = self.apply(ScalarOp::Le, &sides);
            self.apply(ScalarOp::And, &[all, holds])
        })
    }
}
