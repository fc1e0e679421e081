//! `hotfuse bench`: the table or the JSON of a set of workloads.

use std::io::{self, Write};

use anyhow::Result;
use hotfuse::{Device, DeviceId};
use serde_json::{Value, json};

use super::batch::{BatchArgs, Job};
use super::{micros, millis};
use crate::workloads::{Checker, Measurement, Workload, measure};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    batch: BatchArgs,

    /// Show each launch's schedule in the table
    #[arg(long, conflicts_with = "json")]
    schedules: bool,

    /// Skip the check of each result, as under a profiler
    #[arg(long)]
    no_check: bool,

    /// Shrink the outer axes of each workload that moves more than this many megabytes
    #[arg(long, value_name = "MB", value_parser = clap::value_parser!(u32).range(1..))]
    max_mb: Option<u32>,
}

pub fn execute(args: &Args, out: &mut impl Write) -> Result<()> {
    let batch = args.batch.open()?;
    let bench = Bench {
        checker: if args.no_check { None } else { Some(Checker::new(&batch.device)?) },
        cap: args.max_mb.map(|megabytes| u64::from(megabytes) * 1_000_000),
        width: batch.workloads.iter().map(|workload| workload.name.chars().count()).fold(8, usize::max),
        shows_memory: batch.device.id() == DeviceId::Cpu,
        shows_schedules: args.schedules,
        shares: Vec::new(),
    };
    batch.run(bench, out)
}

struct Bench {
    checker: Option<Checker>,
    /// The most bytes of a workload.
    cap: Option<u64>,
    /// That of the column of names.
    width: usize,
    shows_memory: bool,
    shows_schedules: bool,
    /// Each row's share of the copy limit, and its name.
    shares: Vec<(f64, String)>,
}

impl Job for Bench {
    type Found = Measurement;

    fn run(&self, workload: &Workload, device: &Device) -> Result<Measurement> {
        measure(workload, device, self.checker.as_ref(), self.cap)
    }

    fn json(&self, measurement: &Measurement) -> Value {
        let shapes = measurement.shapes.iter().map(|(name, shape)| (name.clone(), json!(shape)));
        json!({
            "us": micros(measurement.time),
            "copy_us": micros(measurement.copy_time),
            "first_call_ms": millis(measurement.first_call),
            "kernels": measurement.schedules.len(),
            "compile_ms": millis(measurement.compile_time),
            "bytes": measurement.bytes,
            "shapes": Value::Object(shapes.collect()),
            "scratch_bytes": measurement.scratch_bytes,
            "peak_memory": measurement.peak_memory,
            "schedules": measurement.schedules,
        })
    }

    fn heading(&self, out: &mut impl Write) -> io::Result<()> {
        let columns = "     MB         µs    copy µs  share  launches  first call ms";
        let peak = if self.shows_memory { "  peak memory" } else { "" };
        writeln!(out, "{:width$}{columns}{peak}", "workload", width = self.width)
    }

    fn text(&mut self, name: &str, measurement: &Measurement, out: &mut impl Write) -> io::Result<()> {
        self.shares.push((measurement.share(), name.to_owned()));
        let width = self.width;
        writeln!(
            out,
            "{name:width$} {:6.0} {:10.1} {:10.1} {:6.2} {:9} {:14.1}{}",
            measurement.bytes as f64 / 1e6,
            micros(measurement.time),
            micros(measurement.copy_time),
            measurement.share(),
            measurement.schedules.len(),
            millis(measurement.first_call),
            measurement.peak_memory.map(|peak| format!(" {peak:11.2}x")).unwrap_or_default(),
        )?;
        if self.shows_schedules {
            measurement.schedules.iter().try_for_each(|schedule| writeln!(out, "    {schedule}"))?;
        }
        Ok(())
    }

    fn summary(&self, out: &mut impl Write) -> io::Result<()> {
        let Some((worst, name)) = self.shares.iter().min_by(|a, b| a.0.total_cmp(&b.0)) else {
            return Ok(());
        };
        let count = self.shares.len();
        let mean = (self.shares.iter().map(|(share, _)| share.ln()).sum::<f64>() / count as f64).exp();
        writeln!(
            out,
            "share of the copy limit: geometric mean {mean:.3} over {count}, worst {worst:.3} ({name})"
        )
    }
}
