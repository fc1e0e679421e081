//! Any text is parsed and traced, or refused with a message that points into it.

#![no_main]

use hotfuse::{DType, Device, DynFunction, Spec};

/// An input's name chooses its kind, so that the fuzzer can reach every dtype and rank.
fn spec(name: &str) -> Spec {
    let first = name.as_bytes()[0];
    let (dtype, shape): (_, &[usize]) = match first {
        b's' => return Spec::scalar(DType::F64),
        b'n' => return Spec::scalar(DType::I64),
        b'a' | b'w' | b'b' => (DType::F32, &[3]),
        b'e' => (DType::F32, &[2, 0]),
        b'i' => (DType::I64, &[2]),
        b'm' => (DType::Bool, &[4, 5]),
        b'z' => (DType::F64, &[]),
        b'g' | b'x' | b'y' => (DType::F32, &[2, 3, 4, 5]),
        _ => (DType::ALL[usize::from(first) % DType::ALL.len()], &[2, 3, 4, 5, 6][..name.len().min(5)]),
    };
    Spec::tensor(dtype, shape).unwrap()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    match DynFunction::parse(text) {
        Ok(function) => {
            let specs: Vec<_> = function.input_names().iter().map(|name| spec(name)).collect();
            if let Ok(prepared) = function.prepare(&Device::reference().unwrap(), &specs) {
                assert_eq!(prepared.outputs().len(), function.output_names().len());
            }
        }
        Err(error) => assert!(error.to_string().contains('^'), "{error}"),
    }
});
