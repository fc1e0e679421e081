//! What `bench` and `tune` share: choosing workloads, going through them, and reporting as text or as JSON.

use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use hotfuse::Device;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Map, Value, json};

use super::DeviceArgs;
use crate::text_file;
use crate::workloads::{self, Workload};

#[derive(clap::Args)]
pub struct BatchArgs {
    /// A file of workloads [default: the built-in ones]
    #[arg(value_name = "WORKLOADS.toml")]
    file: Option<PathBuf>,

    /// Only workloads whose names start with one of these comma-separated prefixes
    #[arg(long, value_name = "PREFIX", value_delimiter = ',')]
    only: Vec<String>,

    #[command(flatten)]
    device: DeviceArgs,

    /// Print JSON in place of text
    #[arg(long)]
    json: bool,
}

impl BatchArgs {
    pub fn open(&self) -> Result<Batch> {
        let all = match &self.file {
            Some(path) => {
                workloads::parse(&text_file::read(path)?).with_context(|| path.display().to_string())?
            }
            None => workloads::parse(workloads::BUILT_IN)?,
        };
        let workloads = workloads::select(all, &self.only)?;
        Ok(Batch { workloads, device: self.device.open()?, json: self.json })
    }
}

pub struct Batch {
    pub workloads: Vec<Workload>,
    pub device: Device,
    json: bool,
}

/// What a command does with each workload.
pub trait Job {
    type Found;

    fn run(&self, workload: &Workload, device: &Device) -> Result<Self::Found>;

    fn json(&self, found: &Self::Found) -> Value;

    /// The text before the first workload's.
    fn heading(&self, out: &mut impl Write) -> io::Result<()>;

    fn text(&mut self, name: &str, found: &Self::Found, out: &mut impl Write) -> io::Result<()>;

    /// The text after the last workload's.
    fn summary(&self, _: &mut impl Write) -> io::Result<()> {
        Ok(())
    }
}

impl Batch {
    /// Runs the job on each workload in turn, with progress on a terminal. A failure goes to standard error,
    /// and stops nothing.
    pub fn run<J: Job>(&self, mut job: J, out: &mut impl Write) -> Result<()> {
        let Self { workloads, device, json } = self;
        if !json {
            writeln!(out, "{}: {}", device.id(), device.name())?;
            job.heading(out)?;
        }
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?;
        let progress = ProgressBar::new(workloads.len() as u64).with_style(style);
        let (mut entries, mut failed) = (Map::new(), Vec::new());
        for workload @ Workload { name, .. } in workloads {
            progress.set_message(name.clone());
            // A bug that one workload reaches should not cost the others their time on a GPU.
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| job.run(workload, device)))
                .unwrap_or_else(|_| Err(anyhow!("hotfuse has a bug, which is reported above")));
            if let Err(error) = &outcome {
                failed.push(name.as_str());
                // A closed standard error must not cost the results.
                let _ = progress.suspend(|| writeln!(io::stderr(), "error: {name}: {error:#}"));
            }
            if *json {
                let failure = |error| json!({ "error": format!("{error:#}") });
                entries.insert(name.clone(), outcome.as_ref().map_or_else(failure, |found| job.json(found)));
            } else {
                progress.suspend(|| match &outcome {
                    Ok(found) => job.text(name, found, out),
                    Err(_) => writeln!(out, "{name} FAILED"),
                })?;
            }
            progress.inc(1);
        }
        progress.finish_and_clear();
        if *json { writeln!(out, "{:#}", Value::Object(entries)) } else { job.summary(out) }?;
        match failed.len() {
            0 => Ok(()),
            count => Err(anyhow!("{count} of {} workloads failed: {}", workloads.len(), failed.join(", "))),
        }
    }
}
