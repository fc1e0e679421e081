//! Integers that are in the order of some values, and the first few of a line in that order.

use hotfuse_ir::graph::Reduction;
use hotfuse_ir::{DType, Scalar};

use crate::trace::{Term, Var};

/// Up to this length a line stays in registers, where two passes over 32-bit words are quicker than one over 64.
const HELD_LINE: u64 = 4096;
/// The bits that number the different keys of a line that are looked for.
const LEVEL_BITS: i64 = 7;

/// A tensor's elements as keys that ascend in the order that is wanted, with both zeros alike and NaN the greatest.
#[derive(Clone, Copy)]
pub(super) struct Ordered {
    /// An i32 or an i64.
    pub key: Var,
    /// How many of its low bits say nothing.
    pub spare: i64,
    source: Var,
    descending: bool,
}

impl Ordered {
    pub fn of(x: Var, descending: bool) -> Self {
        let dtype = x.dtype();
        let (key, spare) = match dtype.float_format() {
            None => {
                let spare = if dtype.bytes() < 4 { 31 - 8 * dtype.bytes() as i64 } else { 0 };
                (x.cast(if dtype.bytes() == 8 { DType::I64 } else { DType::I32 }) << spare, spare)
            }
            Some(format) => {
                let bits = (x.wide() + 0.0).bitcast();
                let spare =
                    if dtype.is_half() { (format.epsilon / f64::from(f32::EPSILON)).log2() } else { 0.0 };
                (reflected(bits).unless(x.wide().is_nan(), last_rank(bits)), spare as i64)
            }
        };
        Self { key: if descending { !key } else { key }, spare, source: x, descending }
    }

    /// Twice each element's position, plus the sign that its key has lost if it is a zero.
    fn tags(self, axis: usize, dtype: DType) -> Var {
        let (x, twice) = (self.source, Var::iota(dtype, &self.key.shape(), axis) * 2);
        if x.dtype().is_float() { twice + x.wide().bitcast().lt(0).cast(dtype) } else { twice }
    }

    /// The value that has a key, whatever the spare bits of that are, and a tag.
    fn value(self, key: Var, tag: Var) -> Var {
        let (key, dtype) = (if self.descending { !key } else { key }, self.source.dtype());
        if !dtype.is_float() {
            return (key >> self.spare).cast(dtype);
        }
        let sign = tag.cast(key.dtype()) << (width(key) - 1);
        (reflected(key) & (-1_i64 << self.spare) | sign).bitcast().cast(dtype)
    }
}

/// The first `count` values of each line in order, and their positions. The first of equal ones comes first.
///
/// Each element gets a rank that no other has, and a pass finds the least rank beyond the one before. The values come back
/// out of the ranks, so that the line need not be in memory.
pub(super) fn first_few(x: Var, axis: usize, count: u64, descending: bool) -> [Var; 2] {
    let (ordered, len) = (Ordered::of(x, descending), x.shape()[axis].exact());
    let (key, tag_bits) = (ordered.key, position_bits(len) + 1);
    let tag_mask = (1_i64 << tag_bits) - 1;
    let found = |ranks: Var| Var::concat(&least_in_turn(ranks, axis, count), axis);
    let (keys, ranks) = if tag_bits <= ordered.spare {
        let ranks = found(key & !tag_mask | ordered.tags(axis, DType::I32));
        (ranks, ranks)
    } else if key.dtype() == DType::I32 && len > HELD_LINE {
        let ranks = found(key.cast(DType::I64) << 32 | ordered.tags(axis, DType::I64));
        ((ranks >> 32).cast(DType::I32), ranks)
    } else {
        let dtype = if tag_bits + LEVEL_BITS < 32 { DType::I32 } else { DType::I64 };
        by_levels(key, ordered.tags(axis, dtype), tag_bits, axis, count)
    };
    [ordered.value(keys, ranks), ((ranks & tag_mask) >> 1).cast(DType::I64)]
}

/// The least keys and their ranks, where a key and a tag do not fit in one word. Only the least few different keys matter, so once
/// those are known each shrinks to its level: the number of them that are less.
fn by_levels(key: Var, tags: Var, tag_bits: i64, axis: usize, count: u64) -> (Var, Var) {
    let mut least = least_in_turn(key, axis, count);
    (1..least.len()).for_each(|next| least[next] = least[next].max(least[next - 1]));
    let levels = (1_i64..).map(|level| level << tag_bits);
    let passed = levels.clone().zip(&least);
    let own = passed.fold(0.beside(tags), |lower, (level, &below)| lower.unless(below.lt(key), level));
    let ranks = Var::concat(&least_in_turn(own + tags, axis, count), axis);
    let keys =
        levels.zip(&least[1..]).fold(least[0], |lower, (level, &own)| own.when(ranks.ge(level), lower));
    (keys, ranks)
}

/// The least integer of each line, the least that is greater, and so on. After the greatest they start again.
fn least_in_turn(words: Var, axis: usize, count: u64) -> Vec<Var> {
    let least = |words: Var| words.reduce(Reduction::MIN, &[axis]);
    let mut found = vec![least(words)];
    for done in 1..count as usize {
        // Sums wrap, so this makes those that have been found the greatest, and keeps the others in order.
        let turn = last_rank(words) - found[done - 1];
        found.push(least(words + turn) - turn);
    }
    found
}

/// The bits of a position in a line.
pub(super) fn position_bits(len: u64) -> i64 {
    len.next_power_of_two().ilog2().into()
}

/// The greatest integer of a word's dtype.
pub(super) fn last_rank(word: Var) -> Var {
    Var::constant(Scalar::highest(word.dtype()), &[])
}

/// Turns the bits of a float into an integer that ascends as it does, and back.
fn reflected(bits: Var) -> Var {
    bits ^ bits >> (width(bits) - 1) & last_rank(bits)
}

fn width(word: Var) -> i64 {
    8 * word.dtype().bytes() as i64
}
