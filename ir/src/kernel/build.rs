//! Adds values to a kernel: interns them, and turns arithmetic on positions into indices and masks.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{AxisSet, Definition, Kernel, Store, Value, ValueId};
use crate::index::{Atom, Condition, Datum, Index, Mask, Var};
use crate::{DType, Scalar, ScalarOp};

/// Indices stay below this, so that a product of two fits the algebra's 64 bits.
const INDEX_LIMIT: i64 = 1 << 31;

/// A kernel under construction.
#[derive(Default)]
pub struct Builder {
    /// The kernel so far.
    pub kernel: Kernel,
    interned: FxHashMap<(Value, DType), ValueId>,
}

impl Builder {
    /// Starts from a kernel's axes and buffers, with no values and no stores.
    pub fn new(kernel: Kernel) -> Self {
        Self { kernel: Kernel { values: Vec::new(), stores: Vec::new(), ..kernel }, ..Self::default() }
    }

    /// Goes on adding to a kernel.
    pub fn resume(kernel: Kernel) -> Self {
        let interned = kernel.ids().map(|id| ((kernel[id].value.clone(), kernel[id].dtype), id)).collect();
        Self { kernel, interned }
    }

    /// A copy of a kernel, in which `replace` may give another value for each. It is handed the new ids of the earlier ones.
    pub fn rewrite(
        kernel: &Kernel,
        replace: impl FnMut(&mut Self, ValueId, &[ValueId]) -> Option<ValueId>,
    ) -> Kernel {
        Self::rewrite_part(kernel, &kernel.stores, &vec![true; kernel.values.len()], replace)
    }

    /// The same with only some stores, and the values that are `needed` for them.
    pub fn rewrite_part(
        kernel: &Kernel,
        stores: &[Store],
        needed: &[bool],
        mut replace: impl FnMut(&mut Self, ValueId, &[ValueId]) -> Option<ValueId>,
    ) -> Kernel {
        let (mut builder, mut ids) = (Self::new(kernel.clone()), Vec::from_iter(kernel.ids()));
        let same = |var| Atom::Var(var).into();
        for id in kernel.ids().filter(|id| needed[id.index()]) {
            ids[id.index()] = replace(&mut builder, id, &ids).unwrap_or_else(|| {
                let value = kernel[id].value.rewritten(&same, &|old| ids[old.index()], &kernel.axes);
                builder.add(value, kernel[id].dtype)
            });
        }
        let stores = stores.iter().map(|store| store.rewritten(&same, &|old| ids[old.index()]));
        Kernel { stores: stores.collect(), ..builder.kernel }
    }

    /// Makes room for this many more values.
    pub fn reserve(&mut self, values: usize) {
        self.kernel.values.reserve(values);
        self.interned.reserve(values);
    }

    /// The id of a value, which may be that of an equal or a simpler one.
    pub fn add(&mut self, value: Value, dtype: DType) -> ValueId {
        let value = match value {
            Value::Index(index) if index.as_constant().is_some() => {
                Value::Const(Scalar::int(dtype, index.offset()))
            }
            Value::Test(mask) if mask.is_always() || mask.is_never() => {
                Value::Const(Scalar::bool(mask.is_always()))
            }
            Value::Load(load) if load.valid.is_never() => Value::Const(Scalar::int(dtype, 0)),
            Value::Check(checked)
                if checked.valid.is_never()
                    || self.kernel[checked.operands[1]].value == Value::Const(Scalar::bool(true)) =>
            {
                return checked.operands[0];
            }
            Value::Apply(op, operands) => match self.simplify(op, &operands) {
                Some(simpler) => return simpler,
                None => Value::Apply(op, operands),
            },
            value => value,
        };
        let values = &mut self.kernel.values;
        *self.interned.entry((value, dtype)).or_insert_with_key(|(value, _)| {
            let inherited = value.operands().into_iter().map(|operand| values[operand.index()].axes);
            let axes =
                inherited.chain(value.indices().map(AxisSet::of)).fold(AxisSet::default(), |a, b| a | b);
            let axes = match value {
                Value::Reduce(reduce) => axes - reduce.over,
                Value::Scan(scan) => axes | scan.over,
                _ => axes,
            };
            values.push(Definition { value: value.clone(), dtype, axes });
            ValueId(values.len() as u32 - 1)
        })
    }

    /// A constant.
    pub fn constant(&mut self, value: Scalar) -> ValueId {
        self.add(Value::Const(value), value.dtype())
    }

    /// A scalar operation.
    pub fn apply(&mut self, op: ScalarOp, operands: &[ValueId]) -> ValueId {
        let dtype = op.result(self.kernel[operands[operands.len() - 1]].dtype);
        self.add(Value::Apply(op, operands.into()), dtype)
    }

    /// `inside` where the mask holds, else `outside`.
    pub fn select(&mut self, mask: Mask, inside: ValueId, outside: ValueId) -> ValueId {
        let test = self.test(mask);
        self.apply(ScalarOp::Select, &[test, inside, outside])
    }

    /// Whether a mask holds, as a bool.
    pub fn test(&mut self, mask: Mask) -> ValueId {
        self.add(Value::Test(mask), DType::Bool)
    }

    /// An i64 as an index in `0..extent`. It is clamped here, in the kernel that uses it, so that the range holds
    /// whatever the value is, even where a mask has left it unspecified.
    pub fn position(&mut self, value: ValueId, extent: u64) -> Index {
        let last = self.add(Value::Size((extent - 1).into()), DType::I64);
        // A value that was widened is clamped before that, which takes a GPU a quarter of the instructions.
        let clamped = match (extent <= i32::MAX as u64).then(|| self.before_widening(value)).flatten() {
            Some(value) => {
                let last = self.apply(ScalarOp::Cast(DType::I32), &[last]);
                let clamped = self.clamped(value, last);
                self.apply(ScalarOp::Cast(DType::I64), &[clamped])
            }
            None => self.clamped(value, last),
        };
        self.datum(clamped, extent)
    }

    /// An i64 as an i32, if it was widened from that or from less.
    pub fn before_widening(&mut self, value: ValueId) -> Option<ValueId> {
        let [narrow] = self.kernel.applied(ScalarOp::Cast(DType::I64), value)?;
        match self.kernel[narrow].dtype {
            DType::I32 => Some(narrow),
            DType::I16 | DType::I8 | DType::U8 | DType::Bool => {
                Some(self.apply(ScalarOp::Cast(DType::I32), &[narrow]))
            }
            _ => None,
        }
    }

    fn clamped(&mut self, value: ValueId, last: ValueId) -> ValueId {
        let first = self.constant(Scalar::int(self.kernel[value].dtype, 0));
        let value = self.apply(ScalarOp::Max, &[value, first]);
        self.apply(ScalarOp::Min, &[value, last])
    }

    /// An i64 that is in `0..extent` at every point of the kernel, as an index.
    pub fn datum(&self, value: ValueId, extent: u64) -> Index {
        let along =
            self.kernel[value].axes.iter().map(|id| Var { id, extent: self.kernel.axes[id] }).collect();
        Datum { id: value.index(), extent, along }.into()
    }

    /// `value` where `axis` is at `position`, which lies inside it.
    pub fn at(&mut self, value: ValueId, axis: usize, position: &Index) -> ValueId {
        let varies = |id: ValueId| self.kernel[id].axes.contains(axis);
        let reached = self.kernel.reachable([value], |id| !varies(id));
        let varying: Vec<_> = self.kernel.ids().filter(|&id| reached[id.index()] && varies(id)).collect();
        let place = |var: Var| if var.id == axis { position.clone() } else { Atom::Var(var).into() };
        let mut ids: Vec<_> = self.kernel.ids().collect();
        for id in varying {
            let moved = self.kernel[id].value.rewritten(&place, &|old| ids[old.index()], &self.kernel.axes);
            ids[id.index()] = self.add(moved, self.kernel[id].dtype);
        }
        ids[value.index()]
    }

    fn simplify(&mut self, op: ScalarOp, operands: &[ValueId]) -> Option<ValueId> {
        let known = |&id: &ValueId| match self.kernel[id].value {
            Value::Const(value) => Some(value),
            _ => None,
        };
        let known: SmallVec<[_; 3]> = operands.iter().map(known).collect();
        if let Some(values) = known.iter().copied().collect::<Option<SmallVec<[_; 3]>>>() {
            return Some(self.constant(op.eval(&values)));
        }
        if let Some(operand) = op.passes_through(&known) {
            return Some(operands[operand]);
        }
        let (first, last) = (operands[0], operands[operands.len() - 1]);
        match (op, &self.kernel[first].value, &self.kernel[last].value) {
            (ScalarOp::Select, ..) if operands[1] == last => Some(last),
            (ScalarOp::Select, ..) if known[2] == Some(Scalar::bool(false)) => {
                Some(self.apply(ScalarOp::And, &operands[..2]))
            }
            (ScalarOp::And, Value::Test(a), Value::Test(b)) => Some(self.test(a.and(b))),
            (ScalarOp::Not, Value::Test(mask), _) if mask.conditions().len() == 1 => {
                Some(self.test(mask.conditions()[0].negated().into()))
            }
            (ScalarOp::Select, ..) => None,
            _ => self.on_indices(op, self.as_index(first)?, self.as_index(last)?, self.kernel[last].dtype),
        }
    }

    fn as_index(&self, id: ValueId) -> Option<Index> {
        let index = match &self.kernel[id].value {
            Value::Index(index) => index.clone(),
            Value::Const(value) if value.dtype().is_int() => value.to_i64().into(),
            _ => return None,
        };
        fits(&index).then_some(index)
    }

    fn on_indices(&mut self, op: ScalarOp, a: Index, b: Index, dtype: DType) -> Option<ValueId> {
        use ScalarOp::*;
        let at_most = |a: &Index, b: &Index| Condition::non_negative(b.clone() - a.clone());
        let index = match op {
            Lt => return Some(self.test(Condition::less(a, b).into())),
            Le => return Some(self.test(at_most(&a, &b).into())),
            Eq => return Some(self.test(Mask::from_iter([at_most(&a, &b), at_most(&b, &a)]))),
            Cast(DType::I32 | DType::I64) => a,
            Neg => a * -1,
            Add => a + b,
            Sub => a - b,
            Mul => a.as_constant().map(|factor| b.clone() * factor).or_else(|| Some(a * b.as_constant()?))?,
            Min | Max => match at_most(&a, &b).known()? == (op == Min) {
                true => a,
                false => b,
            },
            Div | Rem if a.range().0 >= 0 => {
                let (quotient, remainder) = a.div_mod(b.as_constant().filter(|&divisor| divisor > 0)?);
                if op == Div { quotient } else { remainder }
            }
            _ => return None,
        };
        fits(&index).then(|| self.add(Value::Index(index), op.result(dtype)))
    }
}

/// Whether an index is safe to compute with, and wraps in neither i32 nor i64.
fn fits(index: &Index) -> bool {
    let (low, high) = index.range();
    let mut parts = 0;
    index.walk(&mut |_| parts += 1);
    -INDEX_LIMIT < low && high < INDEX_LIMIT && parts <= 16
}
