//! `hotfuse run`: one call of a program, with its outputs previewed and perhaps saved.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::json;

use super::program::ProgramArgs;
use super::{DeviceArgs, millis};
use crate::files::Destination;
use crate::inputs::{Bindings, Input};
use crate::preview::preview;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    program: ProgramArgs,

    /// Write the outputs to a .safetensors or .npz file, or the only one to a .npy file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    #[command(flatten)]
    device: DeviceArgs,

    /// Make the program's random draws repeatable
    #[arg(long, value_name = "NUMBER")]
    seed: Option<u64>,

    /// End standard error with a JSON line of counts and times
    #[arg(long)]
    stats: bool,
}

pub fn execute(args: &Args, out: &mut impl Write) -> Result<()> {
    let function = args.program.function()?;
    let names = function.output_names();
    let cannot_write = || format!("cannot write `{}`", args.out.clone().unwrap_or_default().display());
    let destination = args.out.as_deref().map(|path| Destination::new(path, names));
    let destination = destination.transpose().with_context(cannot_write)?;
    let mut bindings = Bindings::new(function.input_names(), &args.program.inputs)?;
    let specs = bindings.specs()?;

    let device = args.device.open()?;
    if let Some(seed) = args.seed {
        device.manual_seed(seed);
    }
    let function = function.on(&device);
    // Preparing comes first so that a mistake in the program is reported before any data is read.
    let start = Instant::now();
    let kernels = function.prepare(&device, &specs)?.launches();
    let compile_time = start.elapsed();
    let inputs = bindings.load(&device)?;
    let start = Instant::now();
    let outputs = function.call(&Input::args(&inputs))?;
    device.synchronize()?;
    let run_time = start.elapsed();
    drop(inputs);

    let outputs: Vec<_> = names.iter().map(String::as_str).zip(&outputs).collect();
    if let Some(destination) = destination {
        destination.write(&outputs).with_context(cannot_write)?;
    }
    let printed = outputs.iter().try_for_each(|(name, tensor)| {
        Ok(writeln!(out, "{name}: {}{:?}\n{}", tensor.dtype(), tensor.shape(), preview(tensor)?)?)
    });
    if args.stats {
        let counters = device.counters();
        let stats = json!({
            "device": device.id().to_string(),
            "kernels": kernels,
            "compiled": counters.compiled,
            "disk_hits": counters.disk_hits,
            "compile_ms": millis(compile_time),
            "run_ms": millis(run_time),
        });
        writeln!(io::stderr(), "{stats}")?;
    }
    printed
}
