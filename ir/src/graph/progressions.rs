//! Finds the integers that go up or down in even steps, as those made from `arange` do. As indices, they name a slice.

use super::{Graph, NodeId, Op, element_count};
use crate::DType;
use crate::ScalarOp::{Add, Cast, Mul, Neg, Sub};

/// How many operations back the search goes.
const DEPTH: u32 = 10;

/// The elements of each line of a tensor along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progression {
    /// The first of them, if that is known and all lines have the same. Every element then fits an i32.
    pub first: Option<i32>,
    /// What each adds to the one before. If the first is unknown they may wrap, and this holds only of their low 32 bits.
    pub step: i32,
}

impl Graph {
    /// The progression that a node of i32 or i64 is along an axis, if its operations show one. It holds at the present outer size.
    pub fn progression(&self, id: NodeId, axis: usize) -> Option<Progression> {
        self.progression_within(id, axis, DEPTH)
    }

    fn progression_within(&self, id: NodeId, axis: usize, depth: u32) -> Option<Progression> {
        let node = &self[id];
        if depth == 0 || !matches!(node.dtype, DType::I32 | DType::I64) {
            return None;
        }
        let of = |number: usize, axis: usize| {
            let found = self.progression_within(node.operands[number], axis, depth - 1)?;
            Some((found.first.map(i64::from), i64::from(found.step)))
        };
        let both = |a: Option<i64>, b: Option<i64>, op: fn(i64, i64) -> i64| Some(op(a?, b?));
        let (first, step) = match node.op {
            Op::Const(value) => (Some(value.to_i64()), 0),
            _ if node.shape[axis] == 1 => (None, 0),
            Op::Iota => (Some(0), 1),
            Op::Broadcast | Op::Apply(Cast(_)) => of(0, axis)?,
            Op::Permute(ref order) => of(0, order[axis])?,
            Op::Reshape => {
                let (from, inner) = (&self[node.operands[0]].shape, element_count(&node.shape[axis + 1..]));
                let is_same =
                    |&it: &usize| from[it] == node.shape[axis] && element_count(&from[it + 1..]) == inner;
                of(0, (0..from.len()).find(is_same)?)?
            }
            Op::Slice { axis: cut, start, step: stride } if cut == axis => {
                let (first, step) = of(0, axis)?;
                (first.map(|first| first + step * start as i64), step.checked_mul(stride)?)
            }
            Op::Slice { .. } => of(0, axis)?,
            Op::Apply(Neg) => of(0, axis).map(|(first, step)| (first.map(|first| -first), -step))?,
            Op::Apply(op @ (Add | Sub | Mul)) => match (op, of(0, axis)?, of(1, axis)?) {
                (Add, a, b) => (both(a.0, b.0, |a, b| a + b), a.1 + b.1),
                (Sub, a, b) => (both(a.0, b.0, |a, b| a - b), a.1 - b.1),
                (_, (Some(factor), 0), other) | (_, other, (Some(factor), 0)) => {
                    (other.0.map(|first| first * factor), other.1 * factor)
                }
                _ => return None,
            },
            _ => return None,
        };
        let step = i32::try_from(step).ok()?;
        let span = i128::from(step) * (i128::from(node.shape[axis]) - 1);
        let fits = |&first: &i32| i32::try_from(i128::from(first) + span).is_ok();
        Some(Progression { first: first.and_then(|first| i32::try_from(first).ok()).filter(fits), step })
    }
}
