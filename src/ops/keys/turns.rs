//! Totals that merge each value into its place in the order of the keys. A line is the work of a CPU's task, or of a GPU's warp.

use hotfuse_ir::graph::{Collisions, Reduction};
use hotfuse_ir::{DType, Scalar, ScalarOp};

use super::{Keys, WIDE, scalar_op};
use crate::trace::{Extent, Machine, Var};

/// Floats are added in their own dtype, as PyTorch adds them, in lines of up to this many.
const PLAIN_TERMS: u64 = 1024;
/// On a CPU, slices of fewer elements are always totalled in turn.
const NARROW: u64 = 32;
/// The bytes of a table of totals that a CPU can touch in the time that it takes to sort one key.
const BYTES_A_KEY: u64 = 1024;
const PLACES_A_RARE_KEY: u64 = 4;
/// The steps that a warp takes in the time of a sort's launches, and the keys that are sorted in the time of one more.
const FREE_STEPS: u64 = 32;
const SORTED_A_STEP: u64 = 1 << 14;
/// The lines that keep a large CPU busy.
const TASKS: u64 = 32;
/// A CPU's stretch of a line has at least this many keys, and this many for each place.
const STRETCH_KEYS: u64 = 1 << 12;
const KEYS_A_PLACE: u64 = 16;
const LONE_KEYS_A_PLACE: u64 = 4;
/// A lone line is worth a second thread from this many keys, if a core's cache holds a table of this many bytes.
const HALVED_KEYS: u64 = 1 << 15;
const CACHED_TABLE: u64 = 1 << 20;

impl Keys {
    /// Whether values can be merged straight into a tensor of their dtype.
    pub fn merge_plainly(self, op: ScalarOp, dtype: DType) -> bool {
        // With few keys for each place, a CPU would take longer to fill and read a table of wider totals than to add.
        let is_spread =
            Machine::current() == Machine::Cpu && self.count() / self.len < 2 * self.keys_a_place();
        let has_short_totals = self.count() <= PLAIN_TERMS || is_spread;
        dtype.bytes() >= 4 && (op != ScalarOp::Add || !dtype.is_float() || has_short_totals)
    }

    /// The keys for each place that pay for a table. A lone line has no other way to a second thread.
    fn keys_a_place(self) -> u64 {
        if self.lines().exact() == 1 { LONE_KEYS_A_PLACE } else { KEYS_A_PLACE }
    }

    /// Whether a CPU cuts a lone line in two though it has few keys for each place. A table in the cache is filled and read
    /// many times as fast as keys are merged.
    pub fn suit_halves(self, values: Var) -> bool {
        self.lines().exact() == 1
            && self.width(values) == 1
            && self.count() >= HALVED_KEYS.max(self.len)
            && self.len.saturating_mul(values.dtype().bytes()) <= CACHED_TABLE
    }

    /// Whether a CPU would mostly total places that nothing goes to. If the result can be the table, to fill that is quicker.
    pub fn are_rare(self, values: Var) -> bool {
        Machine::current() == Machine::Cpu
            && self.count() <= self.len / PLACES_A_RARE_KEY
            && !self.suit_comparing(values)
    }

    /// Whether these values are totalled in turn, if they are too many to compare.
    pub fn suit_turns(self, reduction: Reduction, values: Var) -> bool {
        let (op, dtype) = (scalar_op(reduction), values.dtype());
        let is_plain = self.merge_plainly(op, dtype);
        if Machine::current() == Machine::Gpu {
            return is_plain && !Collisions::Merge(op).suit_any_thread(dtype) && self.suit_warps(values);
        }
        let (width, count) = (self.width(values), self.count());
        let bytes = dtype.bytes() * if is_plain { 1 } else { 2 };
        // Each key touches a slice of the table, and so does each place.
        width < NARROW || (width * bytes).saturating_mul(count + self.len) < BYTES_A_KEY * count
    }

    /// Whether a GPU's warps soon come to the end of the lines.
    fn suit_warps(self, values: Var) -> bool {
        // Sorting costs little beside the values of a key that has many.
        let (steps, keys) = (self.count().div_ceil(self.in_a_step(values)), self.keys.count().exact());
        values.count().exact() / keys < WIDE && steps <= FREE_STEPS + keys / SORTED_A_STEP
    }

    /// The keys of a line that a warp takes at once. Some of its lanes go along whatever lies between them.
    fn in_a_step(self, values: Var) -> u64 {
        if self.inner(values) == 1 { 32 } else { 4 }
    }

    /// The elements of a tensor after the lines' axis.
    fn inner(self, x: Var) -> u64 {
        x.shape()[self.axis + 1..].iter().copied().product::<Extent>().exact()
    }

    /// The elements of the slice that each key stands for.
    pub fn width(self, values: Var) -> u64 {
        self.inner(values) / self.inner(self.keys)
    }

    /// For each place, the reduction of the values that go there.
    pub fn in_turn(self, reduction: Reduction, values: Var) -> Var {
        let (values, stretches) = (values.detach(), self.stretches(values));
        let totals = |stretches, values| {
            self.in_stretches(stretches, reduction, values, |keys, values| keys.merged(reduction, values))
        };
        if self.merge_plainly(scalar_op(reduction), values.dtype()) {
            totals(stretches, values)
        } else if values.dtype() == DType::F32 {
            totals(stretches, values.cast(DType::F64)).cast(DType::F32)
        } else {
            // No type is wider. So the line is cut into ones that are short enough to add plainly.
            let longest = PLAIN_TERMS.max(self.len.saturating_mul(2 * KEYS_A_PLACE));
            totals(stretches.max(self.count().div_ceil(longest)), values)
        }
    }

    /// A CPU cuts few lines with many keys for each place into this many.
    fn stretches(self, values: Var) -> u64 {
        if Machine::current() == Machine::Gpu {
            return 1;
        }
        let affordable = self.count() / STRETCH_KEYS.max(self.len.saturating_mul(self.keys_a_place()));
        let least = if self.suit_halves(values) { 2 } else { 1 };
        1 << affordable.min(TASKS / self.lines().exact()).max(least).ilog2()
    }

    fn merged(self, reduction: Reduction, values: Var) -> Var {
        let shape = self.of_places(values.when(self.exists, values));
        self.merged_into(
            Var::constant((reduction.empty)(values.dtype()), &shape),
            scalar_op(reduction),
            values,
        )
    }

    pub(super) fn merged_into(self, table: Var, op: ScalarOp, values: Var) -> Var {
        merged(table, op, values, self.exists, &[(self.axis, self.at)])
    }
}

/// A tensor with values merged into it in turn, at some coordinates. Where those do not exist, the value is one that
/// changes nothing, which is quicker than to leave it out. But atomic writes of those would all queue for one place.
pub(in crate::ops) fn merged(
    tensor: Var,
    op: ScalarOp,
    values: Var,
    exists: Var,
    coords: &[(usize, Var)],
) -> Var {
    let (dtype, collisions) = (values.dtype(), Collisions::Merge(op));
    if Machine::current() == Machine::Gpu && collisions.suit_any_thread(dtype) {
        return tensor.put(values, exists, coords, collisions);
    }
    let neutral = match op {
        ScalarOp::Max => Scalar::lowest(dtype),
        ScalarOp::Min => Scalar::highest(dtype),
        // A positive zero would change a negative one.
        _ => Scalar::float(dtype, if op == ScalarOp::Add { -0.0 } else { 1.0 }),
    };
    let values = values.when(exists, Var::constant(neutral, &[]));
    tensor.put(values, exists.full_like(1.0), coords, collisions)
}
