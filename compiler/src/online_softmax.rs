//! Online softmax. A row that a schedule loops over is read again by each of its passes. This pass merges the row's
//! maximum and its sum of `exp(x - maximum)` into one reduction, wherever that saves one of those trips over memory.
//!
//! It runs once the schedule is chosen, so the rules and the tuner's stored winners see the kernel as it was fused.

use std::borrow::Cow;
use std::f64::consts::LOG2_E;

use hotfuse_ir::Scalar;
use hotfuse_ir::ScalarOp::{Add, Exp, Exp2Approx, Mul, Sub};
use hotfuse_ir::kernel::{Builder, Kernel, Reduce, Value, ValueId};
use hotfuse_ir::reduction::Reduction;
use hotfuse_ir::schedule::{Keep, Schedule};
use hotfuse_ir::target::Capabilities;
use smallvec::smallvec;

/// A maximum and a sum that one running pair can replace.
struct Pair {
    /// The elements.
    x: ValueId,
    /// The two reductions.
    maximum: ValueId,
    sum: ValueId,
    /// The reduction that takes the place of both.
    merged: Reduction,
}

/// The kernel with running pairs, or as it is if they would save nothing.
pub fn merge_passes<'a>(kernel: &'a Kernel, schedule: &Schedule, target: &Capabilities) -> Cow<'a, Kernel> {
    // A step's exponentials wait for its maximum. With no other warps to run meanwhile, that costs more than the trip:
    // a core of an AMD EPYC took 1.1 to 2 times as long over rows of 1 to 8 MB.
    let rereads = target.hides_latency && rereads_row(kernel, schedule);
    if rereads { merged(kernel) } else { Cow::Borrowed(kernel) }
}

/// The same, for any schedule that rereads the row.
pub(crate) fn merged(kernel: &Kernel) -> Cow<'_, Kernel> {
    let pairs: Vec<_> = kernel.ids().filter_map(|id| pair_of(kernel, id)).collect();
    let merged = (!pairs.is_empty()).then(|| with_pairs(kernel, &pairs));
    merged.filter(|merged| trips(merged) < trips(kernel)).map_or(Cow::Borrowed(kernel), Cow::Owned)
}

/// Whether the row is neither held in registers nor taken to stay in the cache.
pub(crate) fn rereads_row(kernel: &Kernel, schedule: &Schedule) -> bool {
    schedule.keep != Keep::Arrays && schedule.loops_over_row(kernel)
}

/// How many passes over the row the stores need.
fn trips(kernel: &Kernel) -> u32 {
    let live = kernel.reachable(kernel.roots(), |_| false);
    // For each value, the passes that have ended when it is known.
    let mut after: Vec<u32> = Vec::new();
    for id in kernel.ids() {
        let operands = kernel[id].value.operands().into_iter().map(|operand| after[operand.index()]);
        after.push(operands.max().unwrap_or(0) + u32::from(over_row(kernel, id).is_some()));
    }
    let along_row = kernel.ids().filter(|&id| live[id.index()] && kernel[id].axes.meets(kernel.row));
    along_row.map(|id| after[id.index()] + 1).max().unwrap_or(0)
}

/// The pair whose sum this value is, if there is one.
fn pair_of(kernel: &Kernel, sum: ValueId) -> Option<Pair> {
    let term = over_row(kernel, sum).filter(|reduce| reduce.monoid == Reduction::SUM.monoid)?.of[0];
    let (merged, distance) = match kernel.applied(Exp, term) {
        Some([distance]) => (Reduction::EXP_SUM, distance),
        None => {
            let [power] = kernel.applied(Exp2Approx, term)?;
            let [distance, scale] = kernel.applied(Mul, power)?;
            (is_constant(kernel, scale, LOG2_E).then_some(Reduction::EXP_SUM_APPROX)?, distance)
        }
    };
    let [x, shift] = kernel.applied(Sub, distance)?;
    let Value::Part(maximum, _) = kernel[shift].value else { return None };
    let reduce = over_row(kernel, maximum)?;
    let is_pair = reduce.monoid == Reduction::MAX.monoid && reduce.of[0] == x;
    is_pair.then_some(Pair { x, maximum, sum, merged })
}

/// A copy that reads each pair's maximum and sum from its merged reduction, without what only the two needed.
fn with_pairs(kernel: &Kernel, pairs: &[Pair]) -> Kernel {
    let pair_behind = |id: ValueId| match kernel[id].value {
        Value::Part(whole, _) => pairs.iter().find(|pair| whole == pair.maximum || whole == pair.sum),
        _ => None,
    };
    let roots = kernel.roots().chain(pairs.iter().map(|pair| pair.x));
    let live = kernel.reachable(roots, |id| pair_behind(id).is_some());
    Builder::rewrite_part(kernel, &kernel.stores, &live, |builder, id, ids| {
        let pair = pair_behind(id)?;
        let [peak, total] = running(builder, kernel, pair, ids[pair.x.index()]);
        Some(if kernel[id].value.operands()[..] == [pair.maximum] { peak } else { total })
    })
}

/// Adds a pair's reduction of `x`, and returns what stands for its maximum and its sum.
fn running(builder: &mut Builder, kernel: &Kernel, pair: &Pair, x: ValueId) -> [ValueId; 2] {
    let (sum, dtype) = (over_row(kernel, pair.sum).expect("a pair is of reductions"), kernel[pair.sum].dtype);
    let both =
        builder.add(Value::Reduce(Reduce { monoid: pair.merged.monoid, of: smallvec![x], ..*sum }), dtype);
    let [peak, total] =
        [Reduction::EXP_PEAK, pair.merged].map(|it| builder.add(Value::Part(both, it.part), dtype));
    // This is 0, or NaN as the term of a maximum that is not finite would be.
    let own_distance = builder.apply(Sub, &[peak, peak]);
    [peak, builder.apply(Add, &[total, own_distance])]
}

pub(crate) fn over_row(kernel: &Kernel, id: ValueId) -> Option<&Reduce> {
    kernel.reduction(id).filter(|reduce| reduce.over == kernel.row)
}

fn is_constant(kernel: &Kernel, id: ValueId, value: f64) -> bool {
    kernel[id].value == Value::Const(Scalar::float(kernel[id].dtype, value))
}
