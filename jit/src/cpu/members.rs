//! Deals out a launch that has members by their effort, since their blocks may be of very different lengths.

use std::ops::Range;

use hotfuse_ir::launch::Member;

/// Each member that has blocks in a stretch of the launch's effort, with those blocks by its own count. Stretches that
/// cover the effort once cover each block once.
pub(super) fn blocks_in(
    members: &[Member],
    stretch: Range<u64>,
) -> impl Iterator<Item = (usize, Range<u64>)> {
    let first = members.partition_point(|member| member.effort.end <= stretch.start);
    let met = members.iter().enumerate().skip(first).take_while(move |(_, it)| it.effort.start < stretch.end);
    let shares = met.map(move |(number, Member { blocks, effort })| {
        let block_at = |point: u64| {
            let done = point.clamp(effort.start, effort.end) - effort.start;
            let scaled = u128::from(done) * u128::from(blocks.end - blocks.start);
            (scaled / u128::from(effort.end - effort.start)) as u64
        };
        (number, block_at(stretch.start)..block_at(stretch.end))
    });
    shares.filter(|(_, blocks)| !blocks.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stretches_of_any_length_cover_each_block_once() {
        let members = [(0..1, 0..7), (1..41, 7..8), (41..44, 8..108), (44..60, 108..124)];
        let members = members.map(|(blocks, effort)| Member { blocks, effort });
        for length in 1..=124 {
            let stretches = (0..124).step_by(length as usize).map(|start| start..(start + length).min(124));
            let shares = stretches.flat_map(|stretch| blocks_in(&members, stretch));
            let blocks = shares.flat_map(|(number, own)| {
                let first = members[number].blocks.start;
                first + own.start..first + own.end
            });
            assert!(blocks.eq(0..60), "{length}");
        }
    }
}
