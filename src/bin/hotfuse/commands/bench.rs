//! `hotfuse bench`: the table or the JSON of a set of workloads.

use std::io::{self, Write};

use anyhow::Result;
use hotfuse::DeviceId;
use serde_json::{Map, Value, json};

use super::{DeviceArgs, WorkloadArgs, each_workload, micros, millis};
use crate::workloads::{Checker, Measurement, measure};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    workloads: WorkloadArgs,

    #[command(flatten)]
    device: DeviceArgs,

    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,

    /// Show each launch's schedule in the table
    #[arg(long, conflicts_with = "json")]
    schedules: bool,

    /// Skip the check of each result, as under a profiler
    #[arg(long)]
    no_check: bool,
}

pub fn execute(args: &Args, out: &mut impl Write) -> Result<()> {
    let workloads = args.workloads.read()?;
    let device = args.device.open()?;
    let checker = if args.no_check { None } else { Some(Checker::new(&device)?) };
    let width = workloads.iter().map(|workload| workload.name.chars().count()).fold(8, usize::max);
    if !args.json {
        writeln!(out, "{}: {}", device.id(), device.name())?;
        let columns = "     MB         µs    copy µs  share  launches  first call ms";
        let peak = if device.id() == DeviceId::Cpu { "  peak memory" } else { "" };
        writeln!(out, "{:width$}{columns}{peak}", "workload")?;
    }

    let mut entries = Map::new();
    let mut shares = Vec::new();
    let outcome = each_workload(
        &workloads,
        |workload| measure(workload, &device, checker.as_ref()),
        |workload, outcome| {
            let name = &workload.name;
            shares.extend(outcome.iter().map(|measurement| (measurement.share(), name.clone())));
            match outcome {
                Ok(measurement) if args.json => drop(entries.insert(name.clone(), entry(&measurement))),
                Err(error) if args.json => {
                    drop(entries.insert(name.clone(), json!({ "error": format!("{error:#}") })))
                }
                Ok(measurement) => row(out, &format!("{name:width$}"), &measurement, args.schedules)?,
                Err(_) => writeln!(out, "{name:width$} FAILED")?,
            }
            Ok(())
        },
    )?;

    if args.json {
        writeln!(out, "{:#}", Value::Object(entries))?;
    } else if let Some((worst, name)) = shares.iter().min_by(|a, b| a.0.total_cmp(&b.0)) {
        let count = shares.len();
        let mean = (shares.iter().map(|(share, _)| share.ln()).sum::<f64>() / count as f64).exp();
        writeln!(
            out,
            "share of the copy limit: geometric mean {mean:.3} over {count}, worst {worst:.3} ({name})"
        )?;
    }
    outcome
}

fn row(out: &mut impl Write, name: &str, measurement: &Measurement, with_schedules: bool) -> io::Result<()> {
    writeln!(
        out,
        "{name} {:6.0} {:10.1} {:10.1} {:6.2} {:9} {:14.1}{}",
        measurement.bytes as f64 / 1e6,
        micros(measurement.time),
        micros(measurement.copy_time),
        measurement.share(),
        measurement.schedules.len(),
        millis(measurement.first_call),
        measurement.peak_memory.map(|peak| format!(" {peak:11.2}x")).unwrap_or_default(),
    )?;
    if with_schedules {
        measurement.schedules.iter().try_for_each(|schedule| writeln!(out, "    {schedule}"))?;
    }
    Ok(())
}

fn entry(measurement: &Measurement) -> Value {
    json!({
        "us": micros(measurement.time),
        "copy_us": micros(measurement.copy_time),
        "first_call_ms": millis(measurement.first_call),
        "kernels": measurement.schedules.len(),
        "compile_ms": millis(measurement.compile_time),
        "bytes": measurement.bytes,
        "scratch_bytes": measurement.scratch_bytes,
        "peak_memory": measurement.peak_memory,
        "schedules": measurement.schedules,
    })
}
