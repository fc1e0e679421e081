//! Decides whether a launch may start while the one before it runs.
//!
//! An idle GPU deals a launch's blocks out evenly. A busy one fills the first multiprocessors to have room, so a launch
//! that fits in one wave leaves the others idle to its end. On an H200 that costs up to 30% of its time, and to wait 0.3 to 2 µs.

use hotfuse_ir::loops::{Program, Stmt, WARP};
use hotfuse_ir::target::Gpu;

/// A launch of fewer bytes ends too soon to lose by crowding.
const FEWEST_BYTES: u64 = 4 << 20;
/// One of so many bytes ends on different multiprocessors at different times.
const LARGE_BYTES: u64 = 12 << 20;
/// One of so many risks more than a wait costs, whatever runs before it.
const LONG_BYTES: u64 = 64 << 20;
/// However few its bytes, a launch waits if crowding could add so many instructions to a multiprocessor's. On an H100, short sorts
/// gain up to 40% by that. At half as many, more launches lose than gain.
const MANY_INSTRUCTIONS: u64 = 14_000;

/// How a kernel's blocks lie on a device.
#[derive(Clone, Copy, Default)]
pub(super) struct Placement {
    multiprocessors: u64,
    /// The blocks that each holds at once.
    resident: u64,
    /// Those of all warps in a block, at least.
    instructions: u64,
    /// Whether the kernel works [beside](hotfuse_ir::loops::Start::beside) the one before it, and so gains more by an early start.
    is_beside: bool,
}

impl Placement {
    /// That of a program whose threads came to have so many registers.
    pub fn of(program: &Program, registers: u32, shared_bytes: u32, gpu: &Gpu) -> Self {
        let by_registers = Gpu::resident_by_registers(program.lanes, registers.max(1));
        Self {
            multiprocessors: gpu.multiprocessors.into(),
            resident: gpu.most_resident(program.lanes, shared_bytes).min(by_registers).into(),
            instructions: statements(&program.body) * u64::from(program.lanes.div_ceil(WARP)),
            is_beside: program.start.beside,
        }
    }

    /// Whether a launch of so many blocks and bytes had better wait for the end of one that moves `bytes_before`.
    pub fn would_crowd(&self, blocks: u64, bytes: u64, bytes_before: u64) -> bool {
        let each = blocks.div_ceil(self.multiprocessors);
        let extra = self.resident.min(blocks).saturating_sub(each);
        if !self.is_beside && extra * self.instructions >= MANY_INSTRUCTIONS {
            return true;
        }
        // With few blocks, most multiprocessors are idle anyway.
        if 2 * blocks <= self.multiprocessors || each > self.resident {
            return false;
        }
        let (leaves_room, is_long) = (each < self.resident, bytes >= LONG_BYTES);
        if !self.is_beside && bytes_before >= LARGE_BYTES {
            // A long one that fills the device gains up to 3% as well.
            is_long || leaves_room && bytes >= FEWEST_BYTES
        } else {
            is_long && leaves_room
        }
    }
}

/// The statements that a thread runs, if each loop takes one step.
fn statements(block: &[Stmt]) -> u64 {
    let count = |stmt: &Stmt| match stmt {
        Stmt::For { body, .. } => statements(body),
        Stmt::If(_, then, otherwise) => statements(then).max(statements(otherwise)),
        _ => 1,
    };
    block.iter().map(count).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1 << 20;
    const THREE_EACH: Placement =
        Placement { multiprocessors: 132, resident: 3, instructions: 500, is_beside: false };

    #[test]
    fn only_a_launch_that_leaves_room_on_every_multiprocessor_can_crowd() {
        let crowds = [8, 132, 264, 265, 396, 5000].map(|blocks| THREE_EACH.would_crowd(blocks, 500 * MB, 0));
        assert_eq!(crowds, [false, true, true, false, false, false]);
        assert!(!Placement { resident: 1, ..THREE_EACH }.would_crowd(100, 500 * MB, 0));
    }

    #[test]
    fn a_long_launch_of_one_wave_waits_for_a_large_one_even_if_it_fills_the_device() {
        assert!(THREE_EACH.would_crowd(396, 500 * MB, 100 * MB));
        assert!(!THREE_EACH.would_crowd(397, 500 * MB, 100 * MB));
        assert!(!THREE_EACH.would_crowd(396, 8 * MB, 100 * MB));
    }

    #[test]
    fn a_launch_of_few_bytes_waits_if_its_blocks_compute_for_long() {
        let sort = Placement { instructions: 10_000, ..THREE_EACH };
        let crowds = [1, 64, 264, 5000].map(|blocks| sort.would_crowd(blocks, MB, MB));
        assert_eq!(crowds, [false, true, false, false]);
        assert!(!THREE_EACH.would_crowd(64, MB, MB));
    }

    #[test]
    fn a_short_launch_waits_only_for_a_large_one_that_it_needs() {
        assert!(THREE_EACH.would_crowd(264, 8 * MB, 100 * MB));
        assert!(!THREE_EACH.would_crowd(264, 8 * MB, MB));
        assert!(!THREE_EACH.would_crowd(264, MB, 100 * MB));
        assert!(!Placement { is_beside: true, ..THREE_EACH }.would_crowd(264, 8 * MB, 100 * MB));
    }
}
