//! Recognises how a kernel's values are made.

use super::{Kernel, Store, Value, ValueId};
use crate::DType;
use crate::ScalarOp::{self, Cast, Max, Min};
use crate::index::Atom;

/// The steps by which [`Builder::position`](super::Builder::position) brings a position into its range.
#[derive(Clone, Copy)]
pub struct Clamp {
    /// The position as it was given, which may be an i32.
    pub position: ValueId,
    /// The last that exists, in the same dtype.
    pub last: ValueId,
    /// The one that is at least 0.
    pub raised: ValueId,
    /// The one that is in range.
    pub clamped: ValueId,
    /// The number of positions that exist.
    pub extent: u64,
}

impl Kernel {
    /// The operands of a value, if it is this operation.
    pub fn applied<const N: usize>(&self, op: ScalarOp, id: ValueId) -> Option<[ValueId; N]> {
        match &self[id].value {
            Value::Apply(own, operands) if *own == op => operands[..].try_into().ok(),
            _ => None,
        }
    }

    /// The i32 that an i64 is a cast of.
    pub fn widened_from(&self, id: ValueId) -> Option<ValueId> {
        self.applied(Cast(DType::I64), id).map(|[narrow]| narrow).filter(|&it| self[it].dtype == DType::I32)
    }

    /// How a datum was clamped, if it was.
    pub fn clamp_of(&self, datum: ValueId) -> Option<Clamp> {
        let clamped = self.widened_from(datum).unwrap_or(datum);
        let [raised, last] = self.applied(Min, clamped)?;
        let [position, zero] = self.applied(Max, raised)?;
        let size = self.applied(Cast(DType::I32), last).map_or(last, |[size]| size);
        let (Value::Size(size), Value::Const(zero)) = (&self[size].value, &self[zero].value) else {
            return None;
        };
        let clamp = Clamp { position, last, raised, clamped, extent: size.value + 1 };
        (zero.bits() == 0 && !size.varies).then_some(clamp)
    }

    /// The bool whose value, as a datum, is all that a store's mask tests.
    pub fn flag_of(&self, store: &Store) -> Option<ValueId> {
        let [condition] = store.scatter.as_ref()?.when.conditions() else { return None };
        let ([(Atom::Data(datum), 1)], -1) = (condition.index().terms(), condition.index().offset()) else {
            return None;
        };
        let [flag] = self.applied(Cast(DType::I32), self.clamp_of(ValueId::of(datum))?.position)?;
        (self[flag].dtype == DType::Bool).then_some(flag)
    }
}
