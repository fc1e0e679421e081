//! Has a kernel that only moves rows of bytes take four at a time, since a vector's lane is as wide as that.

use hotfuse_ir::ScalarOp::{Add, And, Or, Select, Shr};
use hotfuse_ir::index::{Atom, Index};
use hotfuse_ir::kernel::{AxisSet, Builder, Kernel, Load, Value, ValueId};
use hotfuse_ir::{DType, Scalar};

use crate::canonical::canonicalize;

const BYTES: i64 = 4;

pub(super) fn of_bytes(kernel: &Kernel) -> Option<Vec<Kernel>> {
    let inner = kernel.shared().iter().next_back().filter(|&axis| kernel.outer_axis != Some(axis))?;
    let varies = |id: ValueId| kernel[id].axes.contains(inner);
    let is_moved = |id: ValueId| {
        kernel[id].dtype.bytes() == 1
            && match &kernel[id].value {
                Value::Load(load) => !AxisSet::of_mask(&load.valid.and(&load.needed)).contains(inner),
                Value::Apply(Select, operands) => {
                    let is_whole =
                        |&side: &ValueId| varies(side) || matches!(kernel[side].value, Value::Const(_));
                    !varies(operands[0]) && operands[1..].iter().all(is_whole)
                }
                _ => false,
            }
    };
    let is_wide =
        |buffer: usize| kernel.accesses().any(|it| it.buffer == buffer && AxisSet::of(it.at).contains(inner));
    let is_in_words = |at: &Index| {
        let row = at.clone() - Index::var(inner, kernel.axes[inner]);
        let mut numbers = row.terms().iter().map(|term| term.1).chain([row.offset()]);
        !AxisSet::of(&row).contains(inner) && numbers.all(|number| number % BYTES == 0)
    };
    let mut buffers = kernel.buffers.iter().enumerate().filter(|&(number, _)| is_wide(number));
    let suits = kernel.axes[inner].is_multiple_of(BYTES as u64)
        && kernel.axes[inner] > BYTES as u64
        && kernel.stores.iter().all(|store| varies(store.value))
        && kernel.ids().filter(|&id| varies(id)).all(is_moved)
        && kernel.accesses().filter(|it| is_wide(it.buffer)).all(|it| is_in_words(it.at))
        && buffers.all(|(_, it)| {
            [it.span.start, it.span.end, it.growth, it.misalignment].iter().all(|n| n % BYTES == 0)
        });
    if !suits {
        return None;
    }

    let mut wide = kernel.clone();
    wide.axes[inner] /= BYTES as u64;
    for (_, buffer) in wide.buffers.iter_mut().enumerate().filter(|&(number, _)| is_wide(number)) {
        buffer.dtype = DType::I32;
        [&mut buffer.span.start, &mut buffer.span.end, &mut buffer.growth, &mut buffer.misalignment]
            .into_iter()
            .for_each(|number| *number /= BYTES);
    }
    let column = Index::var(inner, wide.axes[inner]);
    let in_words = |at: &Index| {
        let row = at.with(inner, &0.into());
        let terms = row.terms().iter().map(|(atom, scale)| Index::from(atom.clone()) * (scale / BYTES));
        terms.fold(column.clone() + row.offset() / BYTES, |sum, term| sum + term)
    };
    wide.stores.iter_mut().for_each(|store| store.at = in_words(&store.at));
    for definition in wide.values.iter_mut().filter(|it| it.axes.contains(inner)) {
        definition.dtype = DType::I32;
        if let Value::Load(Load { at, .. }) = &mut definition.value {
            *at = in_words(at);
        }
    }
    let widened = Builder::rewrite(&wide, |builder, id, ids| {
        if varies(id) && kernel[id].dtype == DType::Bool && matches!(wide[id].value, Value::Load(_)) {
            let load =
                wide[id].value.rewritten(&|var| Atom::Var(var).into(), &|old| ids[old.index()], &wide.axes);
            let bytes = builder.add(load, DType::I32);
            return Some(as_bools(builder, bytes));
        }
        let operands: [ValueId; 3] = wide.applied(Select, id).filter(|_| varies(id))?;
        let [then, otherwise] = [operands[1], operands[2]].map(|side| match wide[side].value {
            Value::Const(byte) => repeated(builder, byte.bits() as u8),
            _ => ids[side.index()],
        });
        Some(builder.apply(Select, &[ids[operands[0].index()], then, otherwise]))
    });
    Some(vec![canonicalize(widened)])
}

fn repeated(builder: &mut Builder, byte: u8) -> ValueId {
    builder.constant(Scalar::int(DType::I32, i32::from_ne_bytes([byte; 4]).into()))
}

/// Makes each byte that is not 0 a 1. The sum carries any of its lower bits into the highest.
fn as_bools(builder: &mut Builder, bytes: ValueId) -> ValueId {
    let ([low, one], places) =
        ([0x7f, 1].map(|byte| repeated(builder, byte)), builder.constant(Scalar::int(DType::I32, 7)));
    let steps = [(And, low), (Add, low), (Or, bytes), (Shr, places), (And, one)];
    steps.into_iter().fold(bytes, |word, (op, other)| builder.apply(op, &[word, other]))
}
