//! The first call of each workload: with an empty cache, and in a new process with a warm one.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use hotfuse::{Arg, CacheDir, DType, Device, DeviceId, DynFunction, Tensor};

use crate::{config, median, row};

/// A process takes about a second to make a GPU's context, so only every eleventh workload gets one.
const NEW_PROCESS_EVERY: usize = 11;

fn workloads() -> Result<toml::Table> {
    Ok(include_str!("../workloads.toml").parse()?)
}

/// Zeros, for a description such as `f32[32,64]`.
fn tensor(device: &Device, description: &str) -> Option<Tensor> {
    let (dtype, rest) = description.split_once('[')?;
    let extents = rest.split_once(']')?.0.split(',').filter(|extent| !extent.is_empty());
    let shape: Vec<usize> = extents.map(|extent| extent.trim().parse().ok()).collect::<Option<_>>()?;
    Tensor::zeros(device, DType::from_name(dtype)?, shape).ok()
}

/// The milliseconds of planning and compiling, those until the results are ready, and the compiles.
fn first_call(id: DeviceId, cache: &Path, workload: &toml::Value) -> Result<[f64; 3]> {
    let device = Device::open(id, &config(CacheDir::Folder(cache.into())))?;
    let function = DynFunction::parse(workload["program"].as_str().context("no program")?)?;
    let make = |name: &String| tensor(&device, workload["inputs"][name].as_str()?);
    let inputs: Vec<Tensor> =
        function.input_names().iter().map(make).collect::<Option<_>>().context("no input")?;
    let inputs: Vec<Arg<'_>> = inputs.iter().map(Arg::from).collect();
    device.synchronize()?;

    let start = Instant::now();
    let _outputs = function.call(&inputs)?;
    device.synchronize()?;
    let (whole, counters) = (start.elapsed(), device.counters());
    Ok([counters.compile_time.as_secs_f64() * 1e3, whole.as_secs_f64() * 1e3, counters.compiled as f64])
}

pub fn in_this_process(id: DeviceId, cache: &Path, workload: &str) -> Result<()> {
    println!("{:?}", first_call(id, cache, &workloads()?[workload])?);
    Ok(())
}

fn summary(calls: &[[f64; 3]]) -> String {
    let column = |index: usize| calls.iter().map(|call| call[index]).collect::<Vec<_>>();
    format!(
        "{:.1} ms to plan and compile (at most {:.1}), {:.1} ms to the results; {} compiles in {} workloads",
        median(column(0)),
        column(0).into_iter().fold(0.0, f64::max),
        median(column(1)),
        column(2).iter().sum::<f64>(),
        calls.len()
    )
}

pub fn report(id: DeviceId) -> Result<()> {
    let (folder, workloads) = (tempfile::tempdir()?, workloads()?);
    let cold = workloads.iter().map(|(name, workload)| first_call(id, &folder.path().join(name), workload));
    row("First call, empty cache, median", summary(&cold.collect::<Result<Vec<_>>>()?));

    let mut warm = Vec::new();
    for name in workloads.keys().step_by(NEW_PROCESS_EVERY) {
        let mut command = Command::new(std::env::current_exe()?);
        let output = command.arg(id.to_string()).arg(folder.path().join(name)).arg(name).output()?;
        ensure!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
        warm.push(serde_json::from_slice(&output.stdout)?);
    }
    row("First call in a new process, warm disk cache, median", summary(&warm));
    Ok(())
}
