//! Integers that are in the order of some values, and the first few of a line in that order.

use hotfuse_ir::graph::Reduction;
use hotfuse_ir::{DType, Scalar};

use super::chunks::{self, LONGEST_SORT};
use super::keys::looked_up;
use crate::trace::{Term, Var, index_dtype};

/// Up to this length a line stays in registers.
const HELD_LINE: u64 = 4096;
/// For up to this many of such a line, two passes each over 32-bit words are quicker than one over 64.
const FEW_LEVELS: u64 = 8;
/// For more than this many of a longer line, it is read once to find the chunks that have them.
const FEW_READS: u64 = 1;
/// A pass for each element is quicker than sorting for this many.
pub(super) const FEW_PASSES: u64 = 16;
/// Where a line is this many times as long as what is wanted of it, its best chunks are much shorter.
const SMALL_PART: u64 = 8;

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
                let (low, high) = x.range();
                let bits = i64::from(65 - (high.max(0) | !low.min(-1)).leading_zeros());
                let spare = (32 - bits).max(0);
                (x.cast(if bits > 32 { DType::I64 } else { DType::I32 }) << spare, spare)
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

    /// Whether the first `count` of a line are best found by sorting its best chunks.
    pub fn sorts_part(self, len: u64, count: u64) -> bool {
        let most = if len > LONGEST_SORT { LONGEST_SORT / 2 } else { len / SMALL_PART };
        self.key.dtype() == DType::I32 && (FEW_PASSES + 1..=most).contains(&count)
    }

    /// Twice each element's position, plus the sign that its key has lost if it is a zero. The lines are filled up to `len`.
    fn tags(self, axis: usize, len: u64) -> Var {
        let (x, dtype) = (self.source, index_dtype(2 * len));
        let signs = if x.dtype().is_float() {
            x.wide().bitcast().lt(0).cast(dtype)
        } else {
            x.full_like(0.0).cast(dtype)
        };
        let signs = signs.pad(axis, 0, len - x.shape()[axis].exact(), 0);
        Var::iota(dtype, &signs.shape(), axis) * 2 + signs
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
/// The values come back out of their keys, so that the line need not be in memory.
pub(super) fn first_few(ordered: Ordered, axis: usize, count: u64) -> [Var; 2] {
    let len = ordered.key.shape()[axis].exact();
    let sorts = ordered.sorts_part(len, count);
    let chunks = if sorts {
        chunks::lengths(len, count, ordered.key.count() / len.into())
    } else {
        Vec::from_iter(
            (len > HELD_LINE && count > FEW_READS).then(|| (len / count).isqrt().next_power_of_two()),
        )
    };
    let padded = len.next_multiple_of(chunks.first().copied().unwrap_or(1));
    let lines = Lines {
        keys: ordered.key.pad(axis, 0, padded - len, last_rank(ordered.key)),
        spare: ordered.spare,
        tags: ordered.tags(axis, padded),
        tag_bits: position_bits(padded) + 1,
        axis,
        sorts,
    };
    let [keys, tags] = lines.best_chunks(&chunks, count).least(count);
    [ordered.value(keys, tags), (tags >> 1).cast(DType::I64)]
}

/// Lines of keys, each with a tag that no other in its line has. The lesser tag wins a tie.
#[derive(Clone, Copy)]
struct Lines {
    keys: Var,
    /// The low bits of a key that say nothing.
    spare: i64,
    tags: Var,
    tag_bits: i64,
    axis: usize,
    /// Whether the least are found by a sort, and not by a pass each.
    sorts: bool,
}

impl Lines {
    /// Only the `count` chunks whose least keys are least, since the least `count` of all lie in those. They have each of
    /// these lengths in turn. The tags must ascend along the lines.
    fn best_chunks(self, lengths: &[u64], count: u64) -> Self {
        let (axis, mut shape) = (self.axis, self.keys.shape());
        let len = shape[axis].exact();
        let chunked = |x: Var, chunk: u64| {
            let mut shape = x.shape();
            shape[axis] = shape[axis] / chunk.into();
            shape.insert(axis + 1, chunk.into());
            x.reshape(&shape)
        };
        // Of lines with an element for each `unit` of the keys, what lies in the best chunks so far.
        let kept = |all: Var, unit: u64, best: Option<(Var, u64)>| {
            let Some((numbers, length)) = best else { return all };
            let mut shape = numbers.shape();
            shape[axis] = (count * length / unit).into();
            looked_up(chunked(all, length / unit), axis, numbers.with_axis(axis + 1)).reshape(&shape)
        };
        let best = lengths.iter().fold(None, |best, &length| {
            shape[axis] = (len / length).into();
            let minima = chunked(kept(self.keys, 1, best), length).reduce(Reduction::MIN, &[axis + 1]);
            let numbers = kept(Var::iota(self.tags.dtype(), &shape, axis), length, best);
            let (keys, tag_bits) = (minima.without_axis(axis + 1), position_bits(len / length));
            Some((Self { keys, tags: numbers, tag_bits, ..self }.least(count)[1], length))
        });
        Self { keys: kept(self.keys, 1, best), tags: kept(self.tags, 1, best), ..self }
    }

    /// The least keys of each line, with any spare bits, and their tags. A key and its tag make a rank, and each pass finds
    /// the least rank beyond the one before.
    fn least(self, count: u64) -> [Var; 2] {
        let Self { keys, tags, axis, .. } = self;
        let (mask, is_held) = ((1_i64 << self.tag_bits) - 1, keys.shape()[axis].exact() <= HELD_LINE);
        let found = |ranks: Var| match self.sorts {
            true => ranks.scan(Reduction::SORT, axis).slice(axis, 0, 1, count),
            false => Var::concat(&least_in_turn(ranks, axis, count), axis),
        };
        let (keys, ranks) = if self.tag_bits <= self.spare {
            let ranks = found(keys & !mask | tags.cast(DType::I32));
            (ranks, ranks)
        } else if keys.dtype() == DType::I32 && !(is_held && count <= FEW_LEVELS) {
            let ranks = found(keys.cast(DType::I64) << 32 | tags.cast(DType::I64));
            ((ranks >> 32).cast(DType::I32), ranks)
        } else {
            self.by_levels(count)
        };
        [keys, ranks & mask]
    }

    /// The least keys and their ranks, where a key and a tag do not fit in one word. Only the least few different keys matter, so
    /// once those are known each shrinks to its level: the number of them that are less.
    fn by_levels(self, count: u64) -> (Var, Var) {
        let Self { keys, tag_bits, axis, .. } = self;
        let tags = self.tags.cast(index_dtype((count + 1) << tag_bits));
        let mut least = least_in_turn(keys, axis, count);
        (1..least.len()).for_each(|next| least[next] = least[next].max(least[next - 1]));
        let levels = (1_i64..).map(|level| level << tag_bits);
        let passed = levels.clone().zip(&least);
        let own = passed.fold(0.beside(tags), |lower, (level, &below)| lower.unless(below.lt(keys), level));
        let ranks = Var::concat(&least_in_turn(own + tags, axis, count), axis);
        (
            levels.zip(&least[1..]).fold(least[0], |lower, (level, &own)| own.when(ranks.ge(level), lower)),
            ranks,
        )
    }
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
fn last_rank(word: Var) -> Var {
    Var::constant(Scalar::highest(word.dtype()), &[])
}

/// Turns the bits of a float into an integer that ascends as it does, and back.
pub(super) fn reflected(bits: Var) -> Var {
    bits ^ bits >> (width(bits) - 1) & last_rank(bits)
}

fn width(word: Var) -> i64 {
    8 * word.dtype().bytes() as i64
}
