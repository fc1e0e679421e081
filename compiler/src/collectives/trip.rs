//! Plans the trips through shared memory that an all-reduce takes once each warp has shuffled.

use std::ops::Range;

use hotfuse_ir::DType;
use hotfuse_ir::loops::{Combine, LaneDigits};

/// The most that one trip puts in a block's own memory, if there is room.
const STAGE_BYTES: u32 = 16 << 10;
/// What a cluster's exchange may take beside its inbox, and what aligning the areas may.
const SLACK_BYTES: u32 = 64;
/// The most that the blocks of a cluster push to one of them in one trip.
const INBOX_BYTES: u32 = 4 << 10;
/// The most shared memory that a program's all-reduces take.
pub(crate) const MOST_BYTES: u32 = 2 * (STAGE_BYTES + INBOX_BYTES) + SLACK_BYTES;
/// Up to this many remote stores a block, each warp pushes its own partials, which saves a barrier.
const DIRECT_PUSHES: u32 = 128;
/// Reading up to this many partials takes less time than a second round of shuffles.
const DIRECT_READS: u32 = 8;

/// Whose shared memory the partials go through.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    /// The block's own.
    Local,
    /// Each block writes to every inbox of the cluster, and waits until its own is full. Nothing touches
    /// its memory after that, so it may exit.
    Push,
    /// Each block reads from every other. That takes less memory, but two slow barriers.
    Pull,
}

/// What a trip combines. The three masks divide the digits of a lane's number.
#[derive(Clone, Copy)]
pub(super) struct Trip {
    pub route: Route,
    pub digits: LaneDigits,
    /// Lanes that differ only in these hold the same partials already.
    pub agreeing: u32,
    /// Those that this trip combines.
    pub combined: u32,
    /// Those that tell results apart.
    pub distinct: u32,
    /// The blocks that it combines.
    pub blocks: u32,
}

impl Trip {
    /// The partials of one result that lie in one block's memory.
    pub fn parts(&self) -> u32 {
        self.digits.count(self.combined) * if self.route == Route::Push { self.blocks } else { 1 }
    }

    /// The slots that one value takes.
    pub fn slots(&self) -> u32 {
        self.parts() * self.digits.count(self.distinct)
    }

    /// The shared memory that values of these types take.
    pub fn bytes(&self, dtypes: impl IntoIterator<Item = DType>) -> u32 {
        self.slots() * dtypes.into_iter().map(|dtype| dtype.bytes() as u32).sum::<u32>()
    }

    /// The agreeing bits of a warp by which lanes share out the reads, before they shuffle again.
    pub fn splitting(&self) -> u32 {
        let mut bits = self.agreeing & self.digits.shuffled();
        let parts = self.parts();
        while bits != 0 && (parts <= DIRECT_READS || !parts.is_multiple_of(4 * self.digits.count(bits))) {
            bits &= bits - 1;
        }
        bits
    }
}

/// The shared memory that any all-reduce of a block can do with: both halves of the inbox, and of a stage for one value.
pub(super) fn least_bytes(lanes: u32) -> u32 {
    2 * (INBOX_BYTES + lanes * DType::I64.bytes() as u32) + SLACK_BYTES
}

/// The most that one trip may stage, with this much shared memory free.
pub(super) fn stage_bytes(free: u32) -> u32 {
    (free.saturating_sub(2 * INBOX_BYTES + SLACK_BYTES) / 2).min(STAGE_BYTES)
}

/// The trips in order, each with the values that it takes. `dtypes` are those of all values, the widest first.
pub(super) fn plan(
    combine: &Combine,
    dtypes: &[DType],
    digits: LaneDigits,
    cluster: u32,
    stage_bytes: u32,
) -> Vec<(Trip, Range<usize>)> {
    let mut planned = Vec::new();
    for trip in routes(combine, dtypes, digits, cluster) {
        let limit = if trip.route == Route::Push { INBOX_BYTES } else { stage_bytes };
        let mut start = 0;
        while let Some(&widest) = dtypes.get(start) {
            let end = dtypes.len().min(start + (limit / trip.bytes([widest])) as usize);
            planned.push((trip, start..end));
            start = end;
        }
    }
    planned
}

/// The trips that all values would take if there were room for them.
fn routes(combine: &Combine, dtypes: &[DType], digits: LaneDigits, cluster: u32) -> Vec<Trip> {
    let bits = combine.lane_bits & digits.all();
    let warps = Trip {
        route: Route::Local,
        digits,
        agreeing: bits & digits.shuffled() | combine.agreeing,
        combined: bits & !digits.shuffled(),
        distinct: digits.all() & !bits & !combine.agreeing,
        blocks: 1,
    };
    let mut trips = if warps.combined == 0 { Vec::new() } else { vec![warps] };
    if let (true, 2.., Some(&widest)) = (combine.cluster, cluster, dtypes.first()) {
        let direct = Trip { route: Route::Push, blocks: cluster, ..warps };
        if combine.breadth * direct.slots() <= DIRECT_PUSHES {
            return vec![direct];
        }
        let totals = Trip { agreeing: warps.agreeing | warps.combined, combined: 0, ..direct };
        let fits = combine.breadth * totals.bytes([widest]) <= INBOX_BYTES;
        trips.push(if fits { totals } else { Trip { route: Route::Pull, ..totals } });
    }
    trips
}
