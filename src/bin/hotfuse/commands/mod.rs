//! The subcommands, and the arguments that several of them share.

pub mod bench;
pub mod cache;
pub mod explain;
pub mod run;
pub mod tune;

use std::ffi::OsString;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap_lex::OsStrExt;
use hotfuse::{Config, Device, DeviceId, DynFunction};
use indicatif::{ProgressBar, ProgressStyle};

use crate::text_file;
use crate::workloads::{self, Workload};

#[derive(clap::Args)]
struct ProgramArgs {
    /// The program's text, or @FILE
    program: OsString,

    /// x=FILE.npy; a .safetensors or .npz file; x=f32[32,64] for random data; or lr=0.01 for a scalar
    #[arg(value_name = "INPUT")]
    inputs: Vec<OsString>,
}

impl ProgramArgs {
    fn function(&self) -> Result<DynFunction> {
        if let Some(path) = self.program.strip_prefix("@") {
            let path = Path::new(path);
            return DynFunction::parse(&text_file::read(path)?).with_context(|| path.display().to_string());
        }
        let text = self.program.to_string_lossy();
        let is_path = !text.contains('=') && Path::new(&self.program).is_file();
        ensure!(!is_path, "to read the program from a file, write `@{text}`");
        Ok(DynFunction::parse(&text)?)
    }
}

#[derive(clap::Args)]
struct DeviceArgs {
    /// auto, cpu, cuda, cuda:N or reference
    #[arg(long = "device", value_name = "D", default_value = "auto")]
    id: DeviceId,
}

impl DeviceArgs {
    fn open(&self) -> Result<Device> {
        Ok(Device::open(self.id, &Config::default())?)
    }
}

#[derive(clap::Args)]
struct WorkloadArgs {
    /// A file of workloads [default: the built-in ones]
    #[arg(value_name = "WORKLOADS.toml")]
    file: Option<PathBuf>,

    /// Only workloads whose names start with one of these comma-separated prefixes
    #[arg(long, value_name = "PREFIX", value_delimiter = ',')]
    only: Vec<String>,
}

impl WorkloadArgs {
    fn read(&self) -> Result<Vec<Workload>> {
        let all = match &self.file {
            Some(path) => {
                workloads::parse(&text_file::read(path)?).with_context(|| path.display().to_string())?
            }
            None => workloads::parse(workloads::BUILT_IN)?,
        };
        workloads::select(all, &self.only)
    }
}

/// Measures each workload in turn, with progress on a terminal, and reports each as it ends. A failure goes
/// to standard error and stops nothing. Gives the outcome of the whole apart from any error in reporting.
fn each_workload<T>(
    workloads: &[Workload],
    mut measure: impl FnMut(&Workload) -> Result<T>,
    mut report: impl FnMut(&Workload, Result<T>) -> io::Result<()>,
) -> io::Result<Result<()>> {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}").map_err(io::Error::other)?;
    let progress = ProgressBar::new(workloads.len() as u64).with_style(style);
    let mut failed = Vec::new();
    for workload in workloads {
        progress.set_message(workload.name.clone());
        // A bug that one workload reaches should not cost the others their time on a GPU.
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| measure(workload)))
            .unwrap_or_else(|_| Err(anyhow!("hotfuse has a bug, which is reported above")));
        progress.suspend(|| {
            if let Err(error) = &outcome {
                failed.push(workload.name.as_str());
                // A closed standard error must not cost the results.
                let _ = writeln!(io::stderr(), "error: {}: {error:#}", workload.name);
            }
            report(workload, outcome)
        })?;
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(match failed.len() {
        0 => Ok(()),
        count => Err(anyhow!("{count} of {} workloads failed: {}", workloads.len(), failed.join(", "))),
    })
}

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

fn millis(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}
