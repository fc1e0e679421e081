//! `hotfuse tune`: runs the tuner on workloads, and shows every candidate that it tried.

use std::io::{self, Write};

use anyhow::Result;
use hotfuse::internal::{self, Trial};
use serde_json::{Map, Value, json};

use super::{DeviceArgs, WorkloadArgs, each_workload, micros};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    workloads: WorkloadArgs,

    #[command(flatten)]
    device: DeviceArgs,

    /// Print JSON in place of the list
    #[arg(long)]
    json: bool,
}

pub fn execute(args: &Args, out: &mut impl Write) -> Result<()> {
    let workloads = args.workloads.read()?;
    let device = args.device.open()?;
    if !args.json {
        writeln!(out, "{}: {}", device.id(), device.name())?;
        writeln!(out, "The first candidate is the rules' choice, and `*` marks the winner.")?;
    }
    let mut entries = Map::new();
    let outcome = each_workload(
        &workloads,
        |workload| {
            let (function, inputs) = workload.program()?;
            Ok(internal::tune(&function, &device, &inputs.specs()?)?)
        },
        |workload, outcome| {
            let name = &workload.name;
            match outcome {
                Ok(kernels) if args.json => drop(entries.insert(name.clone(), entry(&kernels))),
                Err(error) if args.json => {
                    drop(entries.insert(name.clone(), json!({ "error": format!("{error:#}") })))
                }
                Ok(kernels) => list(out, name, &kernels)?,
                Err(_) => writeln!(out, "{name}: FAILED")?,
            }
            Ok(())
        },
    )?;
    if args.json {
        writeln!(out, "{:#}", Value::Object(entries))?;
    }
    outcome
}

fn list(out: &mut impl Write, name: &str, kernels: &[Vec<Trial>]) -> io::Result<()> {
    for (number, trials) in kernels.iter().enumerate() {
        writeln!(out, "{name}, kernel {} of {}", number + 1, kernels.len())?;
        for Trial { schedule, time, chosen, .. } in trials {
            let mark = if *chosen { '*' } else { ' ' };
            match time {
                Ok(time) => writeln!(out, " {mark} {:9.1} µs  {schedule}", micros(*time))?,
                Err(reason) => writeln!(out, " {mark}     rejected  {schedule}: {reason}")?,
            }
        }
    }
    Ok(())
}

fn entry(kernels: &[Vec<Trial>]) -> Value {
    let trial = |Trial { schedule, time, chosen, .. }: &Trial| match time {
        Ok(time) => json!({ "schedule": schedule, "us": micros(*time), "chosen": chosen }),
        Err(reason) => json!({ "schedule": schedule, "rejected": reason, "chosen": chosen }),
    };
    json!({ "kernels": kernels.iter().map(|trials| trials.iter().map(trial).collect()).collect::<Vec<Value>>() })
}
