//! Measures one workload: its first call, its memory, its steady time, and a copy of as many bytes.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hotfuse::{Device, DeviceId, PrepareOptions, Spec, Target, internal};

use super::cap::capped;
use super::{Checker, Workload};
use crate::inputs::Input;

pub struct Measurement {
    /// The fewest bytes that the workload must move.
    pub bytes: u64,
    /// The name and the shape of each tensor that it was given.
    pub shapes: Vec<(String, Vec<usize>)>,
    pub time: Duration,
    pub copy_time: Duration,
    /// Tracing, planning and compiling, or loading from the disk cache.
    pub compile_time: Duration,
    /// That and one call.
    pub first_call: Duration,
    /// One for each launch.
    pub schedules: Vec<String>,
    pub scratch_bytes: u64,
    /// On a CPU under Linux: how far the process grew up to the end of the first call, over the size of
    /// the inputs and outputs.
    pub peak_memory: Option<f64>,
}

impl Measurement {
    /// The share of the limit: 1 is as fast as the copy.
    pub fn share(&self) -> f64 {
        self.copy_time.as_secs_f64() / self.time.as_secs_f64()
    }
}

/// A workload that moves more than `cap` bytes is cut down first.
pub fn measure(
    workload: &Workload,
    device: &Device,
    checker: Option<&Checker>,
    cap: Option<u64>,
) -> Result<Measurement> {
    let (function, described) = workload.program()?;
    let stated = workload.entry.bytes.map(u64::from);
    let (described, stated) = match cap {
        Some(cap) => capped(&function, &described, stated, cap)?,
        None => (described, stated),
    };
    let function = function.on(device);
    let resident_before = if device.id() == DeviceId::Cpu { reset_peak() } else { None };
    let inputs = described.make(device)?;
    let args = Input::args(&inputs);
    device.synchronize()?;

    let specs = described.specs()?;
    let namesakes = function.output_names().iter().enumerate().filter_map(|(output, name)| {
        Some((output, function.input_names().iter().position(|input| input == name)?))
    });
    let in_place: Vec<_> = namesakes.filter(|_| workload.entry.in_place).collect();
    ensure!(
        in_place.is_empty() != workload.entry.in_place,
        "`in_place` is set, but no output has an input's name"
    );
    let start = Instant::now();
    let prepared = function.prepare(device, &specs)?;
    let compile_time = start.elapsed();
    let outputs = function.call(&args)?;
    device.synchronize()?;
    let first_call = start.elapsed();
    let growth = resident_before.and_then(|before| Some(process_bytes("VmHWM:")?.saturating_sub(before)));

    let input_bytes = described.tensors().map(|random| random.dense.bytes());
    let output_bytes = prepared.outputs().iter().map(Spec::bytes);
    let tensor_bytes = input_bytes.chain(output_bytes).sum::<usize>() as u64;
    if let Some(checker) = checker {
        checker.check(&workload.entry.program, &function, &described, &outputs)?;
    }
    drop(outputs);

    let bytes = stated.unwrap_or(tensor_bytes);
    let options = in_place
        .iter()
        .fold(PrepareOptions::new(), |options, &(output, input)| options.in_place(output, input));
    let explanation = function.explain_with(&Target::of(device), &specs, &options)?;
    Ok(Measurement {
        bytes,
        shapes: described.shapes(),
        time: internal::time_call(&function, device, &args, &in_place)?,
        copy_time: internal::copy_time(device, bytes)?,
        compile_time,
        first_call,
        schedules: explanation.launches().iter().map(|launch| launch.schedule().to_owned()).collect(),
        scratch_bytes: explanation.scratch_bytes(),
        peak_memory: growth.map(|growth| growth as f64 / tensor_bytes as f64),
    })
}

/// Restarts Linux's record of this process's peak size, and gives the size now.
fn reset_peak() -> Option<u64> {
    // Pooled buffers are resident already, and would hide what the workload takes.
    hotfuse_jit::host::empty_pool();
    fs::write("/proc/self/clear_refs", "5").ok()?;
    process_bytes("VmRSS:")
}

fn process_bytes(key: &str) -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(key))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}
