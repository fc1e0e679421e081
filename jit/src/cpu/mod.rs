//! The CPU back end: [`codegen`] makes machine code, and the device runs it on threads.

mod chain;
pub mod codegen;
mod crew;
mod device;
mod float_mode;
mod members;
mod openmp;
mod run;
mod spare;
mod threads;

use std::fs::File;
use std::io::{BufRead, BufReader};

pub use device::CpuBackend;

/// The processor's name, or its architecture where the system does not tell.
pub fn model() -> String {
    let named = |line: String| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim().to_owned());
    let lines = File::open("/proc/cpuinfo").map(|file| BufReader::new(file).lines().map_while(Result::ok));
    lines
        .ok()
        .and_then(|lines| lines.take(32).find_map(named))
        .unwrap_or_else(|| std::env::consts::ARCH.into())
}
