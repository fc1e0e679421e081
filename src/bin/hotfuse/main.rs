//! The `hotfuse` command: parses the arguments, runs one subcommand, and turns its outcome into a status.

mod allocator;
mod commands;
mod elements;
mod files;
mod inputs;
mod logging;
mod preview;
mod random;
mod text_file;
mod threads;
mod workloads;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use hotfuse::Config;

use crate::commands::{bench, cache, explain, run, tune};

const EXAMPLES: &str = "\
Examples:
  hotfuse run 'y = softmax(x * 0.5, dim=-1)' 'x=f32[4,8]'
  hotfuse run 'dx, da = grad(prelu(x, a), [x, a], g)' in.safetensors --out out.safetensors
  hotfuse explain 'y = tril(x) / s' 'x=f16[512,512]' s=2.0 --arch sm_90 --source
  hotfuse bench --only softmax,layer_norm";

/// Fuses tensor programs into fast GPU and CPU kernels.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program, and print or save its outputs
    Run(run::Args),
    /// Show the kernels that a program becomes, without compiling or running them
    Explain(explain::Args),
    /// Check and time workloads, beside a plain copy of the same bytes
    Bench(bench::Args),
    /// Time candidate schedules for workloads, and store the winners
    Tune(tune::Args),
    /// Look at or empty the disk cache
    #[command(subcommand)]
    Cache(cache::Action),
    /// Show the drivers, devices and settings that were found
    Doctor,
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    match logging::start().and_then(|()| execute(command, &mut io::stdout())) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has all that it wants, as with `| head`.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            // With standard error closed as well, the status is all that can be said.
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command, out: &mut impl Write) -> Result<()> {
    match command {
        Command::Run(args) => run::execute(&args, out)?,
        Command::Explain(args) => explain::execute(&args, out)?,
        Command::Bench(args) => bench::execute(&args, out)?,
        Command::Tune(args) => tune::execute(&args, out)?,
        Command::Cache(action) => cache::execute(action, out)?,
        Command::Doctor => writeln!(out, "{}", Config::default().doctor()?.trim_end())?,
    }
    Ok(out.flush()?)
}
