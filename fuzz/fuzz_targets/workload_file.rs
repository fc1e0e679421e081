//! Any bytes are read as workloads, down to the descriptions of their inputs, or refused.

#![no_main]

use hotfuse_fuzz::{text_file, workloads};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for workload in workloads::parse(&text_file::decode(bytes)).unwrap_or_default() {
        if let Ok((function, inputs)) = workload.program()
            && let Ok(specs) = inputs.specs()
        {
            assert_eq!(specs.len(), function.input_names().len());
        }
    }
});
