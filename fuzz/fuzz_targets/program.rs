//! Any text is refused with a message that points into it, or is traced, planned and written as CUDA.

#![no_main]

use hotfuse::{DType, Device, DynFunction, Spec, Target, internal};

/// Larger graphs are only traced, so that most of the time goes to new inputs.
const MOST_PLANNED_NODES: usize = 120;

/// An input's name chooses its kind, so that the fuzzer can reach every dtype and rank.
fn spec(name: &str) -> Spec {
    let first = name.as_bytes()[0];
    let (dtype, shape): (_, &[usize]) = match first {
        b's' => return Spec::scalar(DType::F64),
        b'n' => return Spec::scalar(DType::I64),
        b'a' | b'w' | b'b' => (DType::F32, &[3]),
        b'e' => (DType::F32, &[2, 0]),
        b'h' => (DType::BF16, &[4099, 3, 1 << 20]),
        b'i' => (DType::I64, &[2, 4, 5]),
        b'm' => (DType::Bool, &[4, 5]),
        b'z' => (DType::F64, &[]),
        b'g' | b'x' | b'y' => (DType::F32, &[2, 3, 4, 5]),
        _ => (DType::ALL[usize::from(first) % DType::ALL.len()], &[6, 2, 3, 4, 5][5 - name.len().min(5)..]),
    };
    Spec::tensor(dtype, shape).unwrap()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let function = match DynFunction::parse(text) {
        Ok(function) => function,
        Err(error) => return assert!(error.to_string().contains('^'), "{error}"),
    };
    let specs: Vec<_> = function.input_names().iter().map(|name| spec(name)).collect();
    let Ok(problem) = internal::problem(&function, &specs) else { return };
    assert_eq!(problem.outputs.len(), function.output_names().len());
    function.prepare(&Device::reference().unwrap(), &specs).unwrap();
    if problem.graph.ids().len() <= MOST_PLANNED_NODES {
        let plan = function.explain(&Target::cuda(90).unwrap(), &specs).unwrap();
        assert_eq!(plan.source().matches("__global__").count(), plan.launches().len());
    }
});
