//! Rows of odd width, for which the search chooses slabs.

use std::convert::Infallible;

use hotfuse_compiler::lower::Extents;
use hotfuse_compiler::plan::plan;
use hotfuse_ir::graph::{Graph, NodeId, Reduction};
use hotfuse_ir::kernel::{AxisSet, Kernel};
use hotfuse_ir::problem::{Layout, Output, Overlap, Problem};
use hotfuse_ir::schedule::{Dim, Schedule, Slab};
use hotfuse_ir::target::{Gpu, Target};
use hotfuse_ir::{DType, ScalarOp};
use rustc_hash::FxHashSet;

/// Takes from each row of an input its greatest element.
pub fn less_the_peaks(graph: &mut Graph, input: usize, shape: &[u64]) -> NodeId {
    let x = graph.input(input, DType::I16, shape);
    let peaks = graph.reduce(Reduction::MAX, &[x], &[1]);
    graph.apply(ScalarOp::Sub, &[x, peaks])
}

#[test]
fn nearby_widths_share_their_code_where_extents_are_not_compiled_in() {
    let (mut programs, mut widths) = (FxHashSet::default(), 0);
    for width in (33..300).step_by(2) {
        let (shape, mut graph) = ([1 << 18, width], Graph::default());
        let (node, layout) = (less_the_peaks(&mut graph, 0, &shape), Layout::dense(&shape));
        let outputs = vec![Output { node, layout: layout.clone(), overlap: Overlap::None }];
        let problem = Problem { graph, inputs: vec![layout], outputs };
        let Ok(plan) =
            plan::<Infallible>(&problem, &Target::Gpu(Gpu::typical(90)), |_| Extents::None, |_| Ok(None));
        for launch in plan.launches().filter(|it| it.schedule.contains("slabs")) {
            programs.insert(launch.program.clone());
            widths += 1;
        }
    }
    assert!(widths >= 20 && 3 * programs.len() <= widths, "{} programs for {widths} widths", programs.len());
}

#[test]
fn many_small_slabs_stay_within_their_share_of_shared_memory() {
    let (shape, mut graph) = ([1 << 20, 3], Graph::default());
    let inputs = Vec::from_iter((0..13).map(|number| graph.input(number, DType::I16, &shape)));
    let sum = inputs[1..].iter().fold(inputs[0], |sum, &x| graph.apply(ScalarOp::Add, &[sum, x]));
    let (peaks, layout) = (graph.reduce(Reduction::MAX, &[sum], &[1]), Layout::dense(&shape));
    let output = |&x: &NodeId| Output {
        node: graph.apply(ScalarOp::Sub, &[x, peaks]),
        layout: layout.clone(),
        overlap: Overlap::None,
    };
    let outputs = inputs.iter().map(output).collect();
    let problem = Problem { graph, inputs: vec![layout; inputs.len()], outputs };
    let all_slabs = |kernel: &Kernel| {
        let [rows, row] = [0, 1].map(|axis| Dim::serial(AxisSet::only(axis)));
        let dims = vec![Dim { grid: Dim::WHOLE_GRID, lanes: 256, ..rows }, Dim { unroll: 3, ..row }];
        let slabbed = (0..kernel.buffers.len()).collect();
        Ok(Some(Schedule { dims, tiles: vec![1; 2], slabbed, ..Schedule::default() }))
    };
    let Ok(plan) = plan::<Infallible>(&problem, &Target::Gpu(Gpu::typical(86)), |_| Extents::None, all_slabs);
    let most = plan.launches().map(|launch| u64::from(launch.program.shared_bytes())).max();
    assert_eq!(most, Some(Slab::MOST_BYTES));
}
