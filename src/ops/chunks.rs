//! How `topk` narrows a long line down. The least `k` elements lie in the `k` chunks whose minima are least. Those chunks are
//! cut into shorter ones in turn, so that each round has few candidates to sort.

use crate::trace::{Extent, Machine};

/// The longest line that is sorted.
pub(super) const LONGEST_SORT: u64 = 4096;
/// Costs count the steps of single elements in a sorting network. To read an element again takes about this many.
const READ_COST: u64 = 3;
/// A round's launches take about this many for each line, while a GPU has no more than a few lines for each multiprocessor.
const LAUNCHES_COST: u64 = 48_000;
const FEW_LINES: u64 = 512;
/// What a round takes beside its sort, where its launches do not matter.
const ROUND_COST: u64 = 4_000;

/// The lengths of the chunks in each round, which find `count` of `len` soonest in so many `lines`. They are powers of two, the
/// longest first. The count is at most half of both the line and the longest sort.
pub(super) fn lengths(len: u64, count: u64, lines: Extent) -> Vec<u64> {
    let round =
        if Machine::current() == Machine::Gpu && lines <= FEW_LINES { LAUNCHES_COST } else { ROUND_COST };
    let cost = |chunks: &[u64]| {
        let shorter = chunks[1..].iter().chain(&[1]);
        let later = chunks.iter().zip(shorter).map(|(chunk, shorter)| {
            Some(sort_cost(count * chunk / shorter)? + READ_COST * count * chunk + round)
        });
        Some(sort_cost(len.div_ceil(chunks[0]))? + later.sum::<Option<u64>>()?)
    };
    let evenly =
        |bits: u32, rounds: u32| Vec::from_iter((1..=rounds).rev().map(|left| 1 << (bits * left / rounds)));
    let ways =
        (1..=(len / count).ilog2()).flat_map(|bits| (1..=bits).map(move |rounds| evenly(bits, rounds)));
    let rated = ways.filter_map(|chunks| Some((cost(&chunks)?, chunks)));
    rated.min().expect("to halve the chunks in each round always fits").1
}

/// The steps of a bitonic network for so many elements, unless they are too many.
fn sort_cost(len: u64) -> Option<u64> {
    let levels = u64::from(len.next_power_of_two().ilog2());
    (len <= LONGEST_SORT).then(|| (levels * (levels + 1) / 2) << levels)
}
