//! The subcommands, and what all of them share.

mod batch;
pub mod bench;
pub mod cache;
pub mod explain;
mod program;
pub mod run;
pub mod tune;

use std::time::Duration;

use anyhow::Result;
use hotfuse::{Config, Device, DeviceId};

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

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

fn millis(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}
