//! Totals that a GPU's threads merge all at once, by atomic operations on integers. Those give the same result in any order.
//!
//! Floats take part as integers: for an extreme, ones that are in their order, and for a sum, in fixed point.

use hotfuse_ir::graph::{Collisions, Reduction};
use hotfuse_ir::{DType, Scalar, ScalarOp};

use super::{Keys, looked_up, scalar_op};
use crate::ops::order::reflected;
use crate::trace::{Extent, Machine, Var};

/// The terms of one sum in fixed point. They leave 43 bits of an i64 to each.
const MOST_TERMS: u64 = 1 << 20;
/// The words that are merged, or filled and read in a table, in the time of a sort's launches, and of each key that it sorts.
const WORDS_A_SORT: u64 = 1 << 22;
const WORDS_A_KEY: u64 = 64;

impl Keys {
    /// Whether values can be merged atomically into a table, and that is quicker than sorting the keys.
    pub(super) fn suit_atomics(self, op: ScalarOp, values: Var) -> bool {
        let table = self.of_places(values).into_iter().product::<Extent>().exact();
        self.beat_sorting(op, values, self.tables(op, values).saturating_mul(table))
    }

    /// Whether they can be merged so straight into a tensor, which has to be written either way.
    pub fn suit_direct_atomics(self, op: ScalarOp, values: Var) -> bool {
        Collisions::Merge(op).suit_any_thread(values.dtype()) && self.beat_sorting(op, values, 0)
    }

    fn beat_sorting(self, op: ScalarOp, values: Var, in_tables: u64) -> bool {
        let words = values.dtype().bytes() / 4;
        let words = if is_float_sum(op, values) { 1 + 2 * words } else { words };
        let merged = in_tables.saturating_add(values.count().exact());
        // A sort has a table too, with the bounds of each place's run.
        let bounds = 2 * self.lines().exact().saturating_mul(self.len);
        let sorted =
            self.keys.count().exact().saturating_mul(WORDS_A_KEY).saturating_add(WORDS_A_SORT + bounds);
        Machine::current() == Machine::Gpu && op != ScalarOp::Mul && merged.saturating_mul(words) < sorted
    }

    /// The stretches that a line is cut into, each of which has a table of its own.
    fn tables(self, op: ScalarOp, values: Var) -> u64 {
        if is_float_sum(op, values) { self.count().div_ceil(MOST_TERMS) } else { 1 }
    }

    /// For each place, the reduction of the values that go there.
    pub(super) fn atomically(self, reduction: Reduction, values: Var) -> Var {
        let (op, values) = (scalar_op(reduction), values.detach());
        let totals = self.in_stretches(self.tables(op, values), reduction, values, |keys, values| {
            let empty = Var::constant((reduction.empty)(values.dtype()), &[]);
            match (values.dtype().is_float(), op) {
                (false, _) => keys.merged_at_once(empty, op, values),
                (true, ScalarOp::Add) => keys.fixed_point_sums(empty, values),
                (true, _) => keys.float_extremes(empty, op, values),
            }
        });
        totals.cast(values.dtype())
    }

    fn merged_at_once(self, empty: Var, op: ScalarOp, values: Var) -> Var {
        let table = empty.broadcast(&self.of_places(values.when(self.exists, values)));
        self.merged_into(table, op, values)
    }

    fn float_extremes(self, empty: Var, op: ScalarOp, values: Var) -> Var {
        let [empty, ranks] = [empty, values].map(|x| reflected(x.bitcast()));
        // Both ends of the integers' range stand for a NaN.
        let end = if op == ScalarOp::Max { Scalar::highest } else { Scalar::lowest };
        let ranks = ranks.unless(values.is_nan(), Var::constant(end(ranks.dtype()), &[]));
        reflected(self.merged_at_once(empty, op, ranks)).bitcast()
    }

    /// Sums as f64. A first pass finds each place's greatest exponent, which fixes its point. An f64 takes two words.
    fn fixed_point_sums(self, empty: Var, values: Var) -> Var {
        let is_double = values.dtype() == DType::F64;
        let (fraction_bits, bias) = if is_double { (52, 1023) } else { (23, 127) };
        let zero = |dtype| Var::constant(Scalar::int(dtype, 0), &[]);
        // A value is below 2 to the power of its size less the bias. A negative zero, which changes no sum, has the size 0.
        let (bits, not_finite) = (values.bitcast(), 2 * bias + 2);
        let size = (bits >> fraction_bits & (not_finite - 1)).cast(DType::I32) + 1;
        let size = size.unless(bits.eq(Var::constant(Scalar::lowest(bits.dtype()), &[])), 0);
        let sizes = self.merged_at_once(zero(DType::I32), ScalarOp::Max, size);

        let room = 63 - i64::from(self.count().next_power_of_two().ilog2());
        let scaled = |x: Var, power: Var| match is_double {
            true => x * two_to(power >> 1) * two_to(power - (power >> 1)),
            false => x * two_to(power),
        };
        let greatest = looked_up(sizes, self.axis, self.at);
        let term = scaled(values.cast(DType::F64), -greatest + (room + bias));
        let whole = term.cast(DType::I64);
        // Beside what is not finite, a word's halves count the terms that reach up and down. A NaN does both.
        let [up, down] =
            [values.lt(f64::INFINITY), values.gt(f64::NEG_INFINITY)].map(|it| (!it).cast(DType::I64));
        let leading = whole.unless(greatest.eq(not_finite), up | down << 32);
        let leading = self.merged_at_once(zero(DType::I64), ScalarOp::Add, leading);

        let mut sums = leading.cast(DType::F64);
        if is_double {
            let unit = 2_f64.powi(room as i32);
            let rest = ((term - whole.cast(DType::F64)) * unit).cast(DType::I64);
            sums = sums
                + self.merged_at_once(zero(DType::I64), ScalarOp::Add, rest).cast(DType::F64) * unit.recip();
        }
        let sums = scaled(sums, sizes - (room + bias)).unless(sizes.eq(0), empty.cast(DType::F64));
        let [up, down] =
            [leading << 32, leading >> 32].map(|count| sums.full_like(f64::INFINITY).when(count.ne(0), 0));
        sums.unless(sizes.eq(not_finite), up - down)
    }
}

fn is_float_sum(op: ScalarOp, values: Var) -> bool {
    op == ScalarOp::Add && values.dtype().is_float()
}

/// An f64, for a power within the range of the normal ones.
fn two_to(power: Var) -> Var {
    ((power + 1023).cast(DType::I64) << 52).bitcast()
}
