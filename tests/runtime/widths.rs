//! Widening may refuse a kernel, which then runs at half its width. None that the benchmarks time may be one.

#![cfg(feature = "cli")]

use std::collections::HashSet;

use hotfuse::{Spec, internal};
use hotfuse_compiler::lower::{Extents, lower};
use hotfuse_compiler::partition::partition;
use hotfuse_compiler::schedule;
use hotfuse_ir::target::{Cpu, Target};
use hotfuse_jit::cpu::codegen;

use crate::support::program;

#[path = "../common/description.rs"]
mod description;

/// The tensor of a description such as `f32[32,64]`.
fn spec(text: &toml::Value) -> Spec {
    let (dtype, shape) = description::parse(text.as_str().unwrap());
    Spec::tensor(dtype, shape).unwrap()
}

#[test]
fn every_workload_gets_the_widest_vectors_of_this_cpu() {
    let (cpu, mut seen) = (Cpu::typical(codegen::widest_vector()), HashSet::new());
    let target = Target::Cpu(cpu);
    let workloads: toml::Table = include_str!("../../benches/workloads.toml").parse().unwrap();
    for (name, workload) in &workloads {
        let function = program(workload["program"].as_str().unwrap());
        let specs: Vec<Spec> =
            function.input_names().iter().map(|name| spec(&workload["inputs"][name])).collect();
        let problem = internal::problem(&function, &specs).unwrap();
        for kernel in partition(&problem, &schedule::limits(&target)).kernels {
            let chosen = schedule::choose(&kernel, &target);
            let forms = [Extents::Inner, Extents::None].map(|form| lower(&kernel, &chosen, &target, form));
            for launch in forms.into_iter().flatten().filter(|launch| seen.insert(launch.program.clone())) {
                let code = codegen::compile(&launch.program, &cpu).unwrap();
                assert_eq!(code.vector_bytes(), cpu.vector_bytes, "{name}, under {}", launch.schedule);
            }
        }
    }
    assert!(seen.len() >= workloads.len());
}
