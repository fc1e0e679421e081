//! The benchmark workloads' CUDA, at small sizes, run on the host against the reference.

#[allow(dead_code, reason = "the compiler's own tests use the rest")]
#[path = "../../jit/tests/compiler/host/mod.rs"]
mod host;
#[allow(dead_code, reason = "the compiler's own tests use the rest")]
#[path = "../../jit/tests/compiler/memory.rs"]
mod memory;

use hotfuse::{DType, DynFunction, Spec};
use hotfuse_compiler::plan::by_rules;
use hotfuse_ir::Scalar;
use hotfuse_ir::graph::Op;
use hotfuse_ir::launch::Launch;
use hotfuse_ir::problem::Problem;
use hotfuse_ir::reference::{Array, evaluate};
use hotfuse_ir::target::{Gpu, Target};

use self::host::Executable;
use self::memory::Memory;

/// With one multiprocessor, small tensors get the schedules of large ones.
const TARGET: Target = Target::Gpu(Gpu { multiprocessors: 1, ..Gpu::typical(90) });
const SMALL_ENOUGH: usize = 20_000;

#[derive(Clone)]
struct Input {
    dtype: DType,
    shape: Vec<usize>,
    positive: bool,
}

#[derive(Clone)]
struct Workload {
    program: String,
    /// In the order in which the program takes them.
    inputs: Vec<Input>,
}

impl Workload {
    fn read(entry: &toml::Value) -> Self {
        let program = entry["program"].as_str().unwrap().to_owned();
        let input = |name: &String| {
            let text = entry["inputs"][name].as_str().unwrap();
            let (dtype, shape) = crate::description::parse(text);
            Input { dtype, shape, positive: text.ends_with('+') }
        };
        Self {
            inputs: DynFunction::parse(&program).unwrap().input_names().iter().map(input).collect(),
            program,
        }
    }

    fn problem(&self) -> hotfuse::Result<Problem> {
        let specs = self.inputs.iter().map(|input| Spec::tensor(input.dtype, &input.shape));
        hotfuse::internal::problem(
            &DynFunction::parse(&self.program)?,
            &specs.collect::<Result<Vec<_>, _>>()?,
        )
    }

    fn largest(&self) -> Vec<usize> {
        let shapes = self.inputs.iter().rev().map(|input| input.shape.clone());
        shapes.max_by_key(|shape| shape.iter().product::<usize>()).unwrap()
    }

    /// The workload with an axis of its largest input halved, and whatever must change with that.
    fn halved(&self, axis: usize) -> Option<Self> {
        let (rank, extent) = (self.largest().len(), self.largest()[axis]);
        let with = |halves: &dyn Fn(&[usize], usize) -> bool, program: String| {
            let halved =
                |shape: &[usize], own| if halves(shape, own) { shape[own].div_ceil(2) } else { shape[own] };
            let input = |input: &Input| Input {
                shape: (0..input.shape.len()).map(|own| halved(&input.shape, own)).collect(),
                ..*input
            };
            Self { program, inputs: self.inputs.iter().map(input).collect() }
        };
        let same_axis = |shape: &[usize], own| (shape.len(), own) == (rank, axis);
        let tries = [
            with(&same_axis, self.program.clone()),
            with(
                &|shape, own| same_axis(shape, own) || shape.len() < rank && shape[own] == extent,
                self.program.clone(),
            ),
            with(
                &|shape, own| shape[own] == extent,
                self.program.replace(&extent.to_string(), &(extent / 2).to_string()),
            ),
        ];
        tries.into_iter().find(|smaller| extent > 3 && smaller.problem().is_ok())
    }

    /// Outer axes shrink first, and rows keep their width.
    fn shrunk(mut self) -> Self {
        while self.largest().iter().product::<usize>() > SMALL_ENOUGH {
            let outer = 0..(self.largest().len() - 1).max(1);
            match outer.into_iter().find_map(|axis| self.halved(axis)) {
                Some(smaller) => self = smaller,
                None => break,
            }
        }
        self
    }

    fn check(&self, problem: &Problem, launches: &[Launch], executable: &Executable) -> Result<(), String> {
        let (graph, mut random) = (&problem.graph, fastrand::Rng::with_seed(1));
        let (mut memory, mut arrays) = (Memory::default(), Vec::new());
        for (number, (input, layout)) in self.inputs.iter().zip(&problem.inputs).enumerate() {
            let node = graph.ids().map(|id| &graph[id]).find(|node| node.op == Op::Input(number));
            let (dtype, shape) =
                node.map_or((hotfuse_ir::DType::F32, &[0][..]), |node| (node.dtype, &node.shape));
            let region = memory.place(dtype, shape, layout);
            let values = region.addresses(dtype, shape, layout).into_iter().map(|address| {
                let value = Scalar::float(
                    dtype,
                    if input.positive { random.f64() + 0.5 } else { 4.0 * random.f64() - 2.0 },
                );
                memory.write(address, value);
                value
            });
            arrays.push(Array::from_scalars(dtype, shape, values).unwrap());
            memory.inputs.push(region);
        }
        for output in &problem.outputs {
            let region = memory.place(graph[output.node].dtype, &graph[output.node].shape, &output.layout);
            memory.outputs.push(region);
        }
        let mut memory = memory.with_scratch(launches);
        executable.run(launches, &mut memory)?;

        let roots: Vec<_> = problem.outputs.iter().map(|output| output.node).collect();
        for (number, expected) in evaluate(graph, &arrays, &[], &roots).unwrap().iter().enumerate() {
            let (dtype, layout) = (expected.dtype(), &problem.outputs[number].layout);
            let wanted: Vec<f64> = expected.scalars().map(Scalar::to_f64).collect();
            let typical = wanted.iter().map(|value| value.abs()).sum::<f64>() / wanted.len() as f64;
            let relative = match dtype {
                hotfuse_ir::DType::BF16 => 1.0 / 128.0,
                hotfuse_ir::DType::F16 => 1.0 / 1024.0,
                hotfuse_ir::DType::F32 => 1e-5,
                _ => 0.0,
            };
            let addresses = memory.outputs[number].addresses(dtype, expected.shape(), layout);
            for (i, (address, wanted)) in addresses.into_iter().zip(wanted).enumerate() {
                let got = memory.read(address, dtype).to_f64();
                if got.is_nan() || (got - wanted).abs() > relative * (wanted.abs() + typical) {
                    return Err(format!("element {i} of output {number} is {got}, not {wanted}"));
                }
            }
        }
        Ok(())
    }
}

#[test]
#[ignore = "needs g++"]
fn needs_cxx_the_workloads_cuda_agrees_with_the_reference() {
    let table: toml::Table = include_str!("../../benches/workloads.toml").parse().unwrap();
    let plan = |(name, entry)| {
        let workload = Workload::read(entry).shrunk();
        let problem = workload.problem().unwrap();
        let plan = by_rules(&problem, &TARGET);
        let launches: Vec<Launch> = plan.launches().cloned().collect();
        (name, workload, problem, launches)
    };
    let plans: Vec<_> = table.iter().map(plan).collect();
    let executable =
        Executable::build(plans.iter().flat_map(|(.., launches)| launches).map(|launch| &launch.program));
    for (name, workload, problem, launches) in &plans {
        let outcome = workload.check(problem, launches, &executable);
        outcome.unwrap_or_else(|fault| panic!("{name} at {:?}: {fault}", workload.largest()));
    }
}
