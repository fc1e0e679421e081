//! How `topk` narrows a long line down. The least `k` elements lie in the `k` chunks whose minima are least. Those chunks are
//! cut into shorter ones in turn, so that each round has few candidates to sort.

use crate::trace::{Extent, Machine};

/// The longest line that is sorted.
pub(super) const LONGEST_SORT: u64 = 4096;
/// Costs count the steps of single elements in a sort. To read an element again takes about this many.
const READ_COST: u64 = 3;
/// What a round takes for each line on a GPU, beside that. Its launches take more while a multiprocessor has only a few lines.
const ROUND_COST: u64 = 4_000;
const LAUNCHES_COST: u64 = 48_000;
const FEW_LINES: u64 = 512;
/// What a CPU takes to look up an element and make its rank.
const RANK_COST: u64 = 10;

/// The lengths of the chunks in each round, which find `count` of `len` soonest in so many `lines`. They are powers of two, the
/// longest first. The count is at most half of both the line and the longest sort.
pub(super) fn lengths(len: u64, count: u64, lines: Extent) -> Vec<u64> {
    let round = match Machine::current() {
        Machine::Gpu if lines <= FEW_LINES => LAUNCHES_COST,
        Machine::Gpu => ROUND_COST,
        Machine::Cpu => 0,
    };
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

/// What it takes to sort so many elements, unless they are too many. A GPU's network is for a power of two.
fn sort_cost(len: u64) -> Option<u64> {
    let levels = u64::from(len.next_power_of_two().ilog2());
    (len <= LONGEST_SORT).then(|| match Machine::current() {
        Machine::Gpu => (levels * (levels + 1) / 2) << levels,
        Machine::Cpu => len * (levels + RANK_COST),
    })
}
