//! `hotfuse tune`: runs the tuner on workloads, and shows every candidate that it tried.

use std::io::{self, Write};

use anyhow::Result;
use hotfuse::{Config, Device, internal};
use hotfuse_jit::Trial;
use serde_json::{Value, json};

pub use super::batch::BatchArgs as Args;
use super::batch::Job;
use super::micros;
use crate::workloads::Workload;

pub fn execute(args: &Args, out: &mut impl Write) -> Result<()> {
    let batch = args.open()?;
    if Config::default().cache_stats().is_ok_and(|cache| cache.folder.is_none()) {
        tracing::warn!("the disk cache is off, so the winners will not be stored");
    }
    batch.run(Tune, out)
}

struct Tune;

impl Job for Tune {
    /// Each kernel's trials.
    type Found = Vec<Vec<Trial>>;

    fn run(&self, workload: &Workload, device: &Device) -> Result<Self::Found> {
        let (function, inputs) = workload.program()?;
        Ok(internal::tune(&function, device, &inputs.specs()?)?)
    }

    fn json(kernels: &Self::Found) -> Value {
        let trial = |Trial { schedule, time, chosen, .. }: &Trial| match time {
            Ok(time) => json!({ "schedule": schedule, "us": micros(*time), "chosen": chosen }),
            Err(reason) => json!({ "schedule": schedule, "rejected": reason, "chosen": chosen }),
        };
        json!({ "kernels": kernels.iter().map(|trials| trials.iter().map(trial).collect()).collect::<Vec<Value>>() })
    }

    fn heading(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "The first candidate is the rules' choice, and `*` marks the winner.")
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
