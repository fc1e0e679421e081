//! `hotfuse tune`: runs the tuner on workloads, and shows every candidate that it tried.

use std::io::{self, Write};

use anyhow::Result;
use hotfuse::{Config, Device, internal};
use hotfuse_jit::{Effort, Trial};
use serde_json::{Value, json};

use super::batch::{BatchArgs, Job};
use super::micros;
use crate::workloads::Workload;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    batch: BatchArgs,

    /// Time this many candidates for each kernel, and check and store none. With --json, the cost model can be fitted
    /// to the result
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u8).range(1..))]
    survey: Option<u8>,
}

pub fn execute(args: &Args, out: &mut impl Write) -> Result<()> {
    let batch = args.batch.open()?;
    if args.survey.is_none() && Config::default().cache_stats().is_ok_and(|cache| cache.folder.is_none()) {
        tracing::warn!("the disk cache is off, so the winners will not be stored");
    }
    batch.run(Tune(args.survey.map_or(Effort::Usual, |count| Effort::Survey(count.into()))), out)
}

struct Tune(Effort);

impl Job for Tune {
    /// Each kernel's trials.
    type Found = Vec<Vec<Trial>>;

    fn run(&self, workload: &Workload, device: &Device) -> Result<Self::Found> {
        let (function, inputs) = workload.program()?;
        Ok(internal::tune(&function, device, &inputs.specs()?, self.0)?)
    }

    fn json(&self, kernels: &Self::Found) -> Value {
        let trial = |Trial { schedule, time, chosen, sample }: &Trial| {
            let mut entry = match time {
                Ok(time) => json!({ "schedule": schedule, "us": micros(*time), "chosen": chosen }),
                Err(reason) => json!({ "schedule": schedule, "rejected": reason, "chosen": chosen }),
            };
            if let Effort::Survey(_) = self.0 {
                entry["sample"] = json!(sample);
            }
            entry
        };
        json!({ "kernels": kernels.iter().map(|trials| trials.iter().map(trial).collect()).collect::<Vec<Value>>() })
    }

    fn heading(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "The first candidate is the untuned choice, and `*` marks the winner.")
    }

    fn text(&mut self, name: &str, kernels: &Self::Found, out: &mut impl Write) -> io::Result<()> {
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
}
