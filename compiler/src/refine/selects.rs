//! Chooses first and computes once, where both sides of a select do the same arithmetic on different values.
//!
//! A concatenation, a roll or a mirrored border reads its source once for each part, and each part would compute that
//! source anew: nine times for each element of an image with a border.

use hotfuse_ir::ScalarOp::{self, Philox, Select};
use hotfuse_ir::kernel::{Builder, Kernel, Value, ValueId};
use rustc_hash::FxHashMap;

/// The kernel with such selects moved towards the loads, if that saves instructions.
pub(super) fn chosen_first(kernel: &Kernel) -> Option<Kernel> {
    towards_loads(kernel).filter(|merged| instructions(merged) < instructions(kernel))
}

/// The same whatever it saves.
pub(super) fn towards_loads(kernel: &Kernel) -> Option<Kernel> {
    let choice = |id: ValueId| match &kernel[id].value {
        Value::Apply(Select, operands) if matches!(kernel[operands[0]].value, Value::Test(_)) => {
            Some([operands[0], operands[1], operands[2]])
        }
        _ => None,
    };
    let computes = |id: &ValueId| matches!(kernel[*id].value, Value::Apply(..));
    if !kernel.ids().filter_map(choice).any(|operands| operands[1..].iter().all(computes)) {
        return None;
    }
    Some(Builder::rewrite(kernel, |builder, id, ids| {
        let [test, then, otherwise] = choice(id)?.map(|old| ids[old.index()]);
        Some(Merger { builder, test, done: FxHashMap::default() }.merge([then, otherwise]))
    }))
}

/// Those of the live values, each counted once.
fn instructions(kernel: &Kernel) -> u32 {
    let live = kernel.reachable(kernel.roots(), |_| false);
    let cost = |id: ValueId| if let Value::Apply(op, _) = kernel[id].value { op.cost() } else { 0 };
    kernel.ids().filter(|id| live[id.index()]).map(cost).sum()
}

/// Makes one value of the two sides of a test.
struct Merger<'a> {
    builder: &'a mut Builder,
    test: ValueId,
    done: FxHashMap<[ValueId; 2], ValueId>,
}

impl Merger<'_> {
    fn merge(&mut self, sides: [ValueId; 2]) -> ValueId {
        if let Some(&merged) = self.done.get(&sides) {
            return merged;
        }
        let merged = match self.alike(sides) {
            Some((op, pairs)) => {
                let operands: Vec<_> = pairs.into_iter().map(|pair| self.merge(pair)).collect();
                self.builder.apply(op, &operands)
            }
            None => self.builder.apply(Select, &[self.test, sides[0], sides[1]]),
        };
        self.done.insert(sides, merged);
        merged
    }

    /// The operation of both sides with the pairs of their operands, unless it would then be computed at more points than
    /// either is. Neighbours share a block of random words only if their counters are plain.
    fn alike(&self, sides: [ValueId; 2]) -> Option<(ScalarOp, Vec<[ValueId; 2]>)> {
        let kernel = &self.builder.kernel;
        let [then, otherwise] = sides.map(|side| &kernel[side]);
        let (Value::Apply(op, left), Value::Apply(other, right)) = (&then.value, &otherwise.value) else {
            return None;
        };
        let axes = then.axes | otherwise.axes | kernel[self.test].axes;
        let pairs: Vec<_> = left.iter().zip(right).map(|(&a, &b)| [a, b]).collect();
        let is_test = |id: ValueId| matches!(kernel[id].value, Value::Test(_));
        let suits = sides[0] != sides[1]
            && op == other
            && !matches!(op, Philox(_))
            && (axes == then.axes || axes == otherwise.axes)
            && pairs
                .iter()
                .all(|&[a, b]| kernel[a].dtype == kernel[b].dtype && (a == b || !is_test(a) && !is_test(b)));
        suits.then_some((*op, pairs))
    }
}
