//! Chooses the address and loads once, where a select takes a thin border from elsewhere in the same tensor.
//!
//! A lane would otherwise make every part's load for each element. The choice enters the address as data, so where it differs
//! within a CPU's vector, that would have to gather, and keeps its masked loads.

use hotfuse_ir::DType;
use hotfuse_ir::ScalarOp::Select;
use hotfuse_ir::index::{Index, Mask, gcd};
use hotfuse_ir::kernel::{AxisSet, Builder, Kernel, Load, Value, ValueId};

use super::selects;

/// With more than this share on its rarer side, a select has two parts that each move in runs on a GPU.
const THIN: f64 = 0.1;

/// The kernel with such loads merged, if it has any. `in_vector` are the axes along a vector's lanes.
pub(crate) fn merged(kernel: &Kernel, in_vector: AxisSet) -> Option<Kernel> {
    // A select that has to stay may lie between the loads and one that need not.
    let moved = (!in_vector.is_empty()).then(|| selects::towards_loads(kernel)).flatten();
    let ways = [Some(kernel), moved.as_ref()].into_iter().flatten();
    ways.filter_map(|kernel| with_fewer_loads(kernel, in_vector)).min_by_key(|it| it.live_loads().count())
}

fn with_fewer_loads(kernel: &Kernel, in_vector: AxisSet) -> Option<Kernel> {
    let is_load = |id: &ValueId| matches!(kernel[*id].value, Value::Load(_));
    let choice = |id: ValueId| match &kernel[id].value {
        Value::Apply(Select, operands) => Some([operands[0], operands[1], operands[2]]),
        _ => None,
    };
    if !kernel.ids().filter_map(choice).any(|operands| operands[1..].iter().all(is_load)) {
        return None;
    }
    let mut has_changed = false;
    let merged = Builder::rewrite(kernel, |builder, id, ids| {
        one_load(builder, choice(id)?.map(|old| ids[old.index()]), in_vector).inspect(|_| has_changed = true)
    });
    has_changed.then_some(merged)
}

fn one_load(
    builder: &mut Builder,
    [test, then, otherwise]: [ValueId; 3],
    in_vector: AxisSet,
) -> Option<ValueId> {
    let kernel = &builder.kernel;
    let (Value::Test(mask), Value::Load(a), Value::Load(b)) =
        (&kernel[test].value, &kernel[then].value, &kernel[otherwise].value)
    else {
        return None;
    };
    let [condition] = mask.conditions() else { return None };
    let gap = a.at.clone() - b.at.clone();
    let varying = in_vector | kernel.outer_axis.into_iter().collect();
    let is_fixed = |index: &Index| !AxisSet::of(index).meets(varying);
    let suits = a.buffer == b.buffer
        && !kernel.buffers[a.buffer].written
        && !condition.index().has_data()
        && is_fixed(condition.index())
        && is_fixed(&gap)
        && (!in_vector.is_empty() || !(THIN..1.0 - THIN).contains(&mask.share()));
    // What a side's own test does not show of its element must hold for the other side's too.
    let sides = [(mask.clone(), a), (condition.negated().into(), b)];
    let rest = sides.each_ref().map(|(side, load)| load.valid.filter(|it| !side.implies(&it.clone().into())));
    let valid = rest[0].and(&rest[1]);
    let is_kept = |((side, _), rest): (&(Mask, &Load), &Mask)| side.and(rest).implies(&valid);
    if !suits || !sides.iter().zip(&rest).all(is_kept) {
        return None;
    }

    // The gap is counted in its largest unit, which keeps what is known of alignment.
    let unit = gap.terms().iter().fold(gap.offset(), |unit, term| gcd(unit, term.1)).abs().max(1);
    let steps = gap.div_mod(unit).0;
    let (low, high) = (steps.range().0.min(0), steps.range().1.max(0));
    let (merged, dtype) = (Load { valid, needed: a.needed.or(&b.needed), ..b.clone() }, kernel[then].dtype);
    let [moved, unmoved] =
        [steps - Index::from(low), (-low).into()].map(|it| builder.add(Value::Index(it), DType::I64));
    let chosen = builder.apply(Select, &[test, moved, unmoved]);
    let at = merged.at.clone() + (builder.datum(chosen, (high - low + 1) as u64) + low) * unit;
    Some(builder.add(Value::Load(Load { at, ..merged }), dtype))
}
