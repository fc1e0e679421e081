//! Hashes all the code that the benchmarks' programs compile to, so that a change to the compiler shows which
//! kernels it changed, and a refactor can show that it changed none.
//!
//! `INSTA_UPDATE=always cargo test --test suite replay` accepts a change.

use std::fmt::Write;

use hotfuse::{DynFunction, Spec};
use hotfuse_compiler::plan::by_rules;
use hotfuse_ir::launch::Launch;
use hotfuse_ir::problem::{Layout, Problem};
use hotfuse_ir::target::{Cpu, Gpu, Target};
use hotfuse_jit::cache::Digest;
use hotfuse_jit::cpu::codegen;
use hotfuse_jit::cuda;
use rayon::prelude::*;

/// Both are descriptions, so the hashes are the same on every machine.
const TARGETS: [Target; 2] = [Target::Gpu(Gpu::typical(90)), Target::Cpu(Cpu::typical(32))];

/// An input such as `f32[8,4]:transposed`, and whether it starts one element past an aligned address.
fn input(description: &str) -> (Spec, bool) {
    let mut words = description.split(':');
    let (dtype, shape) = crate::description::parse(words.next().unwrap());
    let (mut order, mut is_misaligned): (Vec<_>, _) = ((0..shape.len()).collect(), false);
    for word in words {
        match word {
            "channels_last" => order[1..].rotate_left(1),
            "transposed" => order.swap(shape.len() - 2, shape.len() - 1),
            "misaligned" => is_misaligned = true,
            _ => panic!("`{word}` is no layout"),
        }
    }
    let extents: Vec<_> = shape.iter().map(|&extent| extent as u64).collect();
    let strides = Layout::in_order(&extents, order.into_iter()).strides;
    let strides: Vec<_> = strides.into_iter().map(|stride| stride as isize).collect();
    (Spec::tensor(dtype, shape).unwrap().with_strides(strides).unwrap(), is_misaligned)
}

fn problem(workload: &toml::Value) -> Problem {
    let function = DynFunction::parse(workload["program"].as_str().unwrap()).unwrap();
    let inputs = function.input_names().iter().map(|name| input(workload["inputs"][name].as_str().unwrap()));
    let (specs, misaligned): (Vec<_>, Vec<_>) = inputs.unzip();
    let mut problem = hotfuse::internal::problem(&function, &specs).unwrap();
    for number in (0..specs.len()).filter(|&number| misaligned[number]) {
        problem.inputs[number].misalignment = specs[number].dtype().bytes() as u32;
    }
    problem
}

/// Covers each launch's source and all that it is launched with.
fn digest(problem: &Problem, target: &Target) -> Digest {
    let plan = by_rules(problem, target);
    let mut text = String::new();
    for launch in plan.launches() {
        hotfuse_ir::verify::launch(launch, target).unwrap();
        let Launch { program, blocks, buffers, args, scratch_bytes, .. } = launch;
        let source = match target {
            Target::Gpu(_) => cuda::emit::source(program),
            Target::Cpu(cpu) => codegen::clif_for(program, cpu, codegen::Features::AVX2).unwrap(),
        };
        writeln!(text, "{source}{blocks} x {} {buffers:?} {args:?} {scratch_bytes}", program.lanes).unwrap();
    }
    Digest::of_parts(&[text.as_bytes()])
}

/// A line for each workload, so that a failure's diff names those that changed, and on which target.
fn replay(file: &str) -> String {
    let workloads: Vec<_> = file.parse::<toml::Table>().unwrap().into_iter().collect();
    let line = |(name, workload): &(String, toml::Value)| {
        let problem = problem(workload);
        let [gpu, cpu] = TARGETS.map(|target| digest(&problem, &target));
        format!("gpu {gpu:.12}  cpu {cpu:.12}  {name}\n")
    };
    workloads.par_iter().map(line).collect()
}

#[test]
fn the_workloads_compile_to_the_recorded_code() {
    insta::assert_snapshot!("workloads", replay(include_str!("../../benches/workloads.toml")));
}

#[test]
fn the_sweep_compiles_to_the_recorded_code() {
    insta::assert_snapshot!("sweep", replay(include_str!("../../benches/sweep.toml")));
}
