//! A launch that runs beside earlier ones must need nothing of them, nor they of it.

use std::ops::Range;

use hotfuse_compiler::plan::by_rules;
use hotfuse_ir::launch::{Launch, Slot};
use hotfuse_ir::loops::Start;
use hotfuse_ir::problem::Overlap;

use super::case::Case;
use super::plan::GPUS;
use super::recipe::Recipe;

/// The memory that a launch touches at one size, and whether it writes there. Each output has a number, after all scratch memory.
fn touched(launch: &Launch, size: u64) -> Vec<(Range<u64>, bool)> {
    let buffers = launch.buffers.iter().zip(&launch.formulas.buffers).zip(&launch.program.buffers);
    let ranges = buffers.filter_map(|((slot, planned), buffer)| match (*slot, *planned) {
        (Slot::Output(number), _) => {
            Some(((1 << 60) + number as u64..(1 << 60) + number as u64 + 1, buffer.written))
        }
        (Slot::Scratch(start), Slot::Scratch(planned)) => {
            let pieces = launch.formulas.scratch.iter().filter(|piece| piece.0 == planned);
            Some((start..start + pieces.map(|piece| piece.1.at(size) as u64).max()?, buffer.written))
        }
        _ => None,
    });
    ranges.collect()
}

#[test]
fn launches_that_run_beside_each_other_share_nothing_that_is_written() {
    let (mut beside, mut with_scratch) = (0, 0);
    for (seed, make) in
        (0..700).zip([Case::new, Case::with_ending, Case::with_outer_size].into_iter().cycle())
    {
        let problem = make(&Recipe::new(seed)).problem(&GPUS[2]);
        let (plan, size) = (by_rules(&problem, &GPUS[2]), problem.graph.outer.value());
        let (mut running, mut written) = (Vec::<(Range<u64>, bool)>::new(), Vec::new());
        for (number, launch) in plan.launches().enumerate() {
            let own = touched(launch, size);
            assert!(number > 0 || launch.program.start == Start::default(), "seed {seed}");
            if launch.program.start.beside {
                assert!(number > 0 && problem.outputs.iter().all(|output| output.overlap == Overlap::None));
                for ((ours, we_write), (theirs, they_write)) in
                    own.iter().flat_map(|a| running.iter().chain(&written).map(move |b| (a, b)))
                {
                    let meet = ours.start < theirs.end && theirs.start < ours.end;
                    assert!(!(meet && (*we_write || *they_write)), "seed {seed}, launch {number}");
                }
                beside += 1;
                with_scratch +=
                    usize::from(running.iter().chain(&own).any(|(range, _)| range.start < 1 << 60));
            } else if !launch.program.start.yields {
                running.clear();
            }
            written.extend(own.iter().filter(|(_, writes)| *writes).cloned());
            running.extend(own);
        }
    }
    assert!(
        beside >= 40 && with_scratch >= 10,
        "{beside} launches ran beside others, {with_scratch} with scratch memory"
    );
}
