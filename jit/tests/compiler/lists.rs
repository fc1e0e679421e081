//! Random programs over lists of tensors, against the reference. Their data is small integers, so sums are exact.

use hotfuse_compiler::plan::by_rules;
use hotfuse_ir::graph::{Graph, NodeId, Reduction};
use hotfuse_ir::launch::Launch;
use hotfuse_ir::problem::{Layout, Output, Overlap, Problem};
use hotfuse_ir::reference::{Array, evaluate};
use hotfuse_ir::target::{Cpu, Gpu, Target};
use hotfuse_ir::{DType, Scalar, ScalarOp};

use crate::host::Executable;
use crate::interpret;
use crate::memory::Memory;

/// On the second, small members are long enough to be split. The third has room for only a few in a table.
const TARGETS: [Target; 4] = [
    Target::Gpu(Gpu::typical(90)),
    Target::Gpu(Gpu { multiprocessors: 1, resident_threads: 1024, ..Gpu::typical(90) }),
    Target::Gpu(Gpu { parameter_bytes: 256, ..Gpu::typical(75) }),
    Target::Cpu(Cpu::typical(32)),
];

struct Case {
    problem: Problem,
    memory: Memory,
    expected: Vec<Array>,
}

/// The shape of a member. Most are flat once they are dense, and a few are long, or one element.
fn shape(random: &mut fastrand::Rng, has_rows: bool) -> Vec<u64> {
    match random.u8(..12) {
        _ if has_rows => vec![random.u64(2..40), [6, 16][random.usize(..2)]],
        0 => vec![1],
        1 => vec![random.u64(9_000..20_000)],
        2..6 => vec![random.u64(2..30), random.u64(2..30)],
        _ => vec![random.u64(2..700)],
    }
}

/// A number that is made of all the members' totals.
fn join(graph: &mut Graph, totals: &[NodeId], random: &mut fastrand::Rng) -> NodeId {
    let all = if random.bool() {
        let stack = graph.concat(totals, 0);
        graph.reduce(Reduction::SUM, &[stack], &[0])
    } else {
        totals[1..].iter().fold(totals[0], |sum, &total| graph.apply(ScalarOp::Add, &[sum, total]))
    };
    wrapped(graph, all)
}

/// An integer of at most 2 in size, which any change of this one is likely to change.
fn wrapped(graph: &mut Graph, x: NodeId) -> NodeId {
    let three = graph.constant(Scalar::int(graph[x].dtype, 3), &[0; 0]);
    graph.apply(ScalarOp::Rem, &[x, three])
}

impl Case {
    fn new(seed: u64, target: &Target) -> Self {
        let (random, mut graph) = (&mut fastrand::Rng::with_seed(seed), Graph::default());
        let dtype = random.choice([DType::F32, DType::I32, DType::F64]).unwrap();
        let (has_rows, is_in_place) = (random.u8(..4) == 0, random.bool());
        let (mut inputs, mut arrays, mut memory) = (Vec::new(), Vec::new(), Memory::default());
        let mut members = Vec::new();
        for _ in 0..random.usize(10..20) {
            let shape = shape(random, has_rows);
            let mut input = |random: &mut fastrand::Rng| {
                let misalignment = if random.u8(..16) == 0 { dtype.bytes() as u32 } else { 0 };
                let layout = match random.u8(..16) {
                    0 => Layout::in_order(&shape, (0..shape.len()).rev()),
                    _ => Layout { misalignment: misalignment % target.alignment(), ..Layout::dense(&shape) },
                };
                let region = memory.place(dtype, &shape, &layout);
                let values = region.addresses(dtype, &shape, &layout).into_iter().map(|address| {
                    let value = Scalar::int(dtype, random.i64(1..4));
                    memory.write(address, value);
                    value
                });
                arrays.push(Array::from_scalars(dtype, &shape, values).unwrap());
                memory.inputs.push(region);
                inputs.push(layout);
                graph.input(inputs.len() - 1, dtype, &shape)
            };
            members.push([input(random), input(random)]);
        }
        memory.params = (0..members.len()).map(|_| Scalar::int(DType::I64, random.i64(1..4))).collect();

        let mut results = Vec::new();
        for _ in 0..random.usize(1..3) {
            let (kind, reduction) = (random.u8(..5), [Reduction::SUM, Reduction::MAX][random.usize(..2)]);
            let total = |&[x, y]: &[NodeId; 2]| {
                let product = graph.apply(ScalarOp::Mul, &[x, y]);
                let total = graph.reduce(reduction, &[product], &[0, 1]);
                graph.reshape(total, &[1])
            };
            let totals: Vec<_> = members.iter().map(total).collect();
            let joint = join(&mut graph, &totals, random);
            results.push(joint);
            for (number, [x, y]) in members.iter_mut().enumerate() {
                let term = match kind {
                    0 => wrapped(&mut graph, totals[number]),
                    1 => graph.param(number, DType::I64),
                    2 => graph.size(graph[*x].len()),
                    3 if has_rows => graph.reduce(Reduction::MAX, &[*y], &[seed as usize % 2]),
                    _ => *y,
                };
                let term = graph.cast(term, dtype);
                let term = graph.apply(ScalarOp::Add, &[term, joint]);
                let sum = graph.apply(ScalarOp::Add, &[*x, term]);
                (*x, *y) = (wrapped(&mut graph, sum), *x);
            }
        }

        let mut outputs = Vec::new();
        for (number, node) in members.concat().into_iter().chain(results).enumerate() {
            let shape = &graph[node].shape;
            let (layout, overlap, region) = if is_in_place && number < inputs.len() {
                (inputs[number].clone(), Overlap::Input(number), memory.inputs[number].clone())
            } else {
                (Layout::dense(shape), Overlap::None, memory.place(dtype, shape, &Layout::dense(shape)))
            };
            outputs.push(Output { node, layout, overlap });
            memory.outputs.push(region);
        }
        let roots: Vec<_> = outputs.iter().map(|output| output.node).collect();
        let expected = evaluate(&graph, &arrays, &memory.params, &roots).unwrap();
        Self { problem: Problem { graph, inputs, outputs }, memory, expected }
    }

    fn launches(&self, target: &Target) -> Vec<Launch> {
        by_rules(&self.problem, target).launches().cloned().collect()
    }

    fn check(
        &self,
        launches: &[Launch],
        run: impl FnOnce(&[Launch], &mut Memory) -> Result<(), String>,
    ) -> Result<(), String> {
        let mut memory = self.memory.with_scratch(launches);
        run(launches, &mut memory)?;
        for (number, expected) in self.expected.iter().enumerate() {
            let (dtype, layout) = (expected.dtype(), &self.problem.outputs[number].layout);
            let addresses = memory.outputs[number].addresses(dtype, expected.shape(), layout);
            for (element, (address, wanted)) in addresses.into_iter().zip(expected.scalars()).enumerate() {
                let got = memory.read(address, dtype);
                if got.to_f64() != wanted.to_f64() {
                    return Err(format!("element {element} of output {number} is {got}, not {wanted}"));
                }
            }
        }
        Ok(())
    }
}

/// The cases of some seeds, each on the next of the targets. Nearly all must have launches with members.
fn cases(count: u64, targets: &[Target]) -> Vec<(u64, Target, Case, Vec<Launch>)> {
    let count = std::env::var("HOTFUSE_TEST_LISTS").map_or(count, |count| count.parse().unwrap());
    let case = |seed: u64| {
        let target = targets[seed as usize % targets.len()];
        let case = Case::new(seed, &target);
        let launches = case.launches(&target);
        (seed, target, case, launches)
    };
    let cases: Vec<_> = (0..count).map(case).collect();
    let lists = cases.iter().filter(|(.., launches)| launches.iter().any(|it| it.formulas.members.len() > 1));
    assert!(lists.count() * 4 >= cases.len() * 3);
    cases
}

#[test]
fn lists_agree_with_the_reference_in_the_interpreter() {
    for (seed, target, case, launches) in cases(24, &TARGETS) {
        let outcome = case.check(&launches, |launches, memory| interpret::run(launches, &target, memory));
        outcome.unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
    }
}

#[test]
fn members_of_any_length_and_alignment_have_their_own_slabs() {
    let (mut graph, mut memory, mut random) =
        (Graph::default(), Memory::default(), fastrand::Rng::with_seed(1));
    let (mut inputs, mut outputs, mut arrays) = (Vec::new(), Vec::new(), Vec::new());
    for (number, rows) in [700, 513, 9, 64, 301, 1000, 77, 130].into_iter().enumerate() {
        let shape = [rows, 33];
        let layout = Layout { misalignment: 6 * u32::from(number % 4 == 3), ..Layout::dense(&shape) };
        let region = memory.place(DType::I16, &shape, &layout);
        let values = region.addresses(DType::I16, &shape, &layout).into_iter().map(|address| {
            let value = Scalar::int(DType::I16, random.i64(0..1000));
            memory.write(address, value);
            value
        });
        arrays.push(Array::from_scalars(DType::I16, &shape, values).unwrap());
        memory.inputs.push(region);
        let region = memory.place(DType::I16, &shape, &layout);
        memory.outputs.push(region);
        let node = crate::slabs::less_the_peaks(&mut graph, number, &shape);
        outputs.push(Output { node, layout: layout.clone(), overlap: Overlap::None });
        inputs.push(layout);
    }
    let expected = evaluate(&graph, &arrays, &[], &Vec::from_iter(outputs.iter().map(|it| it.node))).unwrap();
    let case = Case { problem: Problem { graph, inputs, outputs }, memory, expected };
    let launches = case.launches(&TARGETS[1]);
    assert!(launches.iter().any(|it| it.formulas.members.len() > 1 && it.schedule.contains("slabs")));
    case.check(&launches, |launches, memory| interpret::run(launches, &TARGETS[1], memory)).unwrap();
}

#[test]
fn a_gpu_adds_a_members_elements_in_one_order_at_any_alignment() {
    let totals = |misaligned: &[usize]| {
        let (mut graph, mut memory, mut random) =
            (Graph::default(), Memory::default(), fastrand::Rng::with_seed(1));
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (number, len) in [9, 5000, 3001, 333, 20_000].into_iter().enumerate() {
            let misalignment = 4 * u32::from(misaligned.contains(&number));
            let layout = inputs.push_mut(Layout { misalignment, ..Layout::dense(&[len]) });
            let region = memory.place(DType::F32, &[len], layout);
            for address in region.addresses(DType::F32, &[len], layout) {
                memory.write(address, Scalar::float(DType::F32, random.f64() - 0.5));
            }
            memory.inputs.push(region);
            let x = graph.input(number, DType::F32, &[len]);
            let node = graph.reduce(Reduction::SUM, &[x], &[0]);
            outputs.push(Output { node, layout: Layout::dense(&[1]), overlap: Overlap::None });
            let region = memory.place(DType::F32, &[1], &Layout::dense(&[1]));
            memory.outputs.push(region);
        }
        let plan = by_rules(&Problem { graph, inputs, outputs }, &TARGETS[0]);
        let launches: Vec<_> = plan.launches().cloned().collect();
        let mut memory = memory.with_scratch(&launches);
        interpret::run(&launches, &TARGETS[0], &mut memory).unwrap();
        memory.outputs.iter().map(|total| memory.read(total.origin, DType::F32).bits()).collect::<Vec<_>>()
    };
    assert_eq!(totals(&[]), totals(&[1]));
    assert_eq!(totals(&[]), totals(&[2, 4]));
}

#[test]
#[ignore = "needs g++"]
fn needs_cxx_a_block_finds_its_member_in_the_table() {
    let cases = cases(3, &TARGETS[..3]);
    let executable =
        Executable::build(cases.iter().flat_map(|(.., launches)| launches).map(|it| &it.program));
    for (seed, _, case, launches) in cases {
        let outcome = case.check(&launches, |launches, memory| executable.run(launches, memory));
        outcome.unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
    }
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs NVRTC"]
fn needs_nvrtc_a_kernel_with_a_table_compiles() {
    for arch in [75, 100] {
        let target = Target::Gpu(Gpu::typical(arch));
        let launches = Case::new(0, &target).launches(&target);
        let with_table = launches.iter().find(|launch| launch.program.table.is_some()).unwrap();
        crate::gpu::assert_compiles(&with_table.program, arch);
    }
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn needs_gpu_lists_agree_with_the_reference() {
    let Target::Gpu(gpu) = crate::gpu::target() else { unreachable!("it is a GPU") };
    let targets = [gpu, Gpu { multiprocessors: 1, ..gpu }, Gpu { parameter_bytes: 256, ..gpu }];
    for (seed, _, case, launches) in cases(12, &targets.map(Target::Gpu)) {
        case.check(&launches, crate::gpu::run).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
    }
}
