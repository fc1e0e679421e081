//! When one warp of a block scans the totals of the others. The lowering and the model both ask.

use crate::code::Code;

/// The shared memory of each of its two tables.
pub(crate) const TABLE_BYTES: u32 = Code::LASTING_BYTES / 2;
/// Between two warps a butterfly takes one barrier fewer. It is quicker too where a warp has only one lane along the line.
const FEWEST_WARPS: u32 = 4;
/// The totals that a lane may scan one after another, while the block waits.
const MOST_SLOTS: u32 = 8;

/// If it does, how many totals each of its `lanes` along the line takes. `bytes` are those of one total of each of the block's lines.
pub(crate) fn slots_a_lane(copies: u32, lanes: u32, warps: u32, bytes: u64) -> Option<u32> {
    let slots = copies * warps;
    let fits = lanes > 1 && warps >= FEWEST_WARPS && u64::from(padded(slots)) * bytes <= TABLE_BYTES.into();
    (1..=MOST_SLOTS).find(|&each| fits && slots.is_multiple_of(each) && slots / each <= lanes)
}

/// The slots of a table, with one for the total of all, and one that keeps a wider dtype after it aligned.
pub(crate) fn padded(slots: u32) -> u32 {
    slots + 2
}
