//! Looks up a costly function of a half-type tensor, such as an activation or its derivative, in a table.
//!
//! There are only 65,536 arguments. A small kernel computes the function of each with the very same operations, so no bit
//! changes, and real data uses few enough of the entries that they stay in the cache. The tensor is then read as integers.
//!
//! This runs once the schedule is chosen, so the order of a sum stays, and stored winners see the kernel as it was fused.

use std::borrow::Cow;

use hotfuse_ir::ScalarOp::{And, Bitcast, Cast, Lt, Mul, Or, Select, Shl};
use hotfuse_ir::index::{Atom, Datum, Index, Mask, Var};
use hotfuse_ir::kernel::{Buffer, Builder, Kernel, Load, Store, Value, ValueId};
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::{DType, Scalar};

use super::draft::{Draft, is_plain};
use crate::cost;

/// The instructions that take about as long as a lookup, whose lanes each have two loads of their own.
const LOOKUP_COST: u32 = 22;
const ENTRIES: u64 = 1 << 16;
/// The lookups, at the least outer size, from which filling a table takes a small part of what they save.
const LEAST_USES: i64 = 1 << 20;

/// The kernels that fill the tables for a kernel, and what is left of that. Its schedule still suits it.
pub(crate) fn of_halves<'a>(kernel: &'a Kernel, schedule: &Schedule) -> (Vec<Kernel>, Cow<'a, Kernel>) {
    let (mut fillings, mut kernel) = (Vec::new(), Cow::Borrowed(kernel));
    while let Some((argument, load, result)) = function_to_tabulate(&kernel, schedule) {
        let mut draft = Draft::of(&kernel);
        let table = draft.buffer(kernel[result].dtype, ENTRIES, 0);
        let mut user = draft.0.kernel;
        fillings.push(filling(&user, table, argument, result));
        user.buffers[load.buffer].dtype = DType::I16;
        kernel = Cow::Owned(looking_up(&user, table, load, result));
    }
    (fillings, kernel)
}

/// The argument of one, the load that gives it, and its result.
fn function_to_tabulate(kernel: &Kernel, schedule: &Schedule) -> Option<(ValueId, Load, ValueId)> {
    let vector = schedule.dims.iter().find(|dim| dim.lanes > 1 && kernel.taps.is_empty())?.axes[0];
    let is_argument = |&(id, load): &(ValueId, &Load)| {
        kernel[id].dtype.is_half()
            && kernel.volume(kernel[id].axes).at(*kernel.outer.range().start()) >= LEAST_USES
            && load.at.stride(vector) == Some(1)
            && load.needed.is_always()
            && is_plain(kernel, load)
            && kernel.loads().filter(|(_, other)| other.buffer == load.buffer).count() == 1
    };
    kernel
        .loads()
        .filter(is_argument)
        .find_map(|(id, load)| Some((id, load.clone(), costly_result(kernel, id)?)))
}

/// The function of one value alone through which all else depends on that value, if it is costlier than a lookup.
fn costly_result(kernel: &Kernel, argument: ValueId) -> Option<ValueId> {
    // For each value that follows from the argument, constants and the call's scalars: whether it needs the argument.
    let mut needs: Vec<Option<bool>> = Vec::new();
    for id in kernel.ids() {
        needs.push(match &kernel[id].value {
            Value::Const(_) | Value::Param(_) => Some(false),
            Value::Apply(_, operands) => {
                operands.iter().try_fold(false, |any, it| Some(any | needs[it.index()]?))
            }
            _ => (id == argument).then_some(true),
        });
    }
    let functions = || kernel.ids().filter(|id| id != &argument && needs[id.index()] == Some(true));
    let cost_of = |result: ValueId| -> u32 {
        let reached = kernel.reachable([result], |_| false);
        functions().filter(|id| reached[id.index()]).map(|id| cost::of_operation(&kernel[id].value)).sum()
    };
    let hides_argument =
        |&result: &ValueId| !kernel.reachable(kernel.roots(), |id| id == result)[argument.index()];
    let result = functions().filter(|&id| kernel[id].dtype.is_float()).rfind(hides_argument)?;
    (cost_of(result) > LOOKUP_COST).then_some(result)
}

/// The kernel with a lookup in place of the function. `load` reads the bits of its argument.
fn looking_up(kernel: &Kernel, table: usize, load: Load, result: ValueId) -> Kernel {
    let (mut builder, mut ids) = (Builder::new(kernel.clone()), Vec::from_iter(kernel.ids()));
    let (bits, mask) =
        (builder.add(Value::Load(load), DType::I16), integer(&mut builder, ENTRIES as i64 - 1));
    let signed = builder.apply(Cast(DType::I32), &[bits]);
    let along = kernel[result].axes.iter().map(|id| Var { id, extent: kernel.axes[id] }).collect();
    let at = Datum { id: builder.apply(And, &[signed, mask]).index(), extent: ENTRIES, along }.into();
    let entry = Load { buffer: table, at, valid: Mask::default(), needed: Mask::default() };
    ids[result.index()] = builder.add(Value::Load(entry), kernel[result].dtype);
    copy(&mut builder, kernel, kernel.roots(), result, &mut ids);
    let stores = kernel.stores.iter().map(|store| store.rewritten(&same, &|old| ids[old.index()]));
    Kernel { stores: stores.collect(), ..builder.kernel }
}

/// The kernel that fills one of another's buffers with the table of a function.
fn filling(user: &Kernel, table: usize, argument: ValueId, result: ValueId) -> Kernel {
    let mut builder = Builder::new(Kernel {
        axes: vec![ENTRIES],
        buffers: vec![Buffer { written: true, ..user.buffers[table].clone() }],
        nodes: user.nodes.clone(),
        free_scratch: user.free_scratch,
        outer: user.outer,
        ..Kernel::default()
    });
    let (at, mut ids) = (Index::var(0, ENTRIES), Vec::from_iter(user.ids()));
    let bits = builder.add(Value::Index(at.clone()), DType::I32);
    ids[argument.index()] = from_bits(&mut builder, bits, user[argument].dtype);
    copy(&mut builder, user, [result], argument, &mut ids);
    builder.kernel.stores.push(Store::new(0, at, ids[result.index()]));
    builder.kernel
}

/// Adds what some values of a kernel need, down to one that `ids` has already.
fn copy(
    builder: &mut Builder,
    kernel: &Kernel,
    roots: impl IntoIterator<Item = ValueId>,
    given: ValueId,
    ids: &mut [ValueId],
) {
    let reached = kernel.reachable(roots, |id| id == given);
    for id in kernel.ids().filter(|&id| reached[id.index()] && id != given) {
        let value = kernel[id].value.rewritten(&same, &|old| ids[old.index()], &kernel.axes);
        ids[id.index()] = builder.add(value, kernel[id].dtype);
    }
}

/// The value of a half type that has the lower 16 bits of an i32.
fn from_bits(builder: &mut Builder, bits: ValueId, half: DType) -> ValueId {
    let mut with = |op, value, number| {
        let number = integer(builder, number);
        builder.apply(op, &[value, number])
    };
    let upper = with(Shl, bits, 16);
    if half == DType::BF16 {
        let value = builder.apply(Bitcast, &[upper]);
        return builder.apply(Cast(half), &[value]);
    }
    // An f16's exponent and fraction go to their places in an f32, whose exponent has a greater bias.
    let (sign, magnitude) = (with(And, upper, i32::MIN.into()), with(And, bits, 0x7fff));
    let (is_finite, moved) = (with(Lt, magnitude, 0x7c00), with(Shl, magnitude, 13));
    let beyond = with(Or, moved, f32::INFINITY.to_bits().into());
    let moved = builder.apply(Select, &[is_finite, moved, beyond]);
    let signed = builder.apply(Or, &[sign, moved]);
    let factors =
        [builder.apply(Bitcast, &[signed]), builder.constant(Scalar::float(DType::F32, 2f64.powi(127 - 15)))];
    let value = builder.apply(Mul, &factors);
    builder.apply(Cast(half), &[value])
}

fn integer(builder: &mut Builder, value: i64) -> ValueId {
    builder.constant(Scalar::int(DType::I32, value))
}

fn same(var: Var) -> Index {
    Atom::Var(var).into()
}
