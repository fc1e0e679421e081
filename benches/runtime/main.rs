//! What the runtime itself costs: first calls, small calls, compiles for changing shapes, and memory.
//!
//! `cargo bench --bench runtime -- [DEVICE]` prints a table of docs/performance.md.

mod first_calls;
mod many_plans;
mod new_sizes;
mod small_calls;

use std::fmt::Display;

use anyhow::Result;
use hotfuse::{CacheDir, Config, Device, DeviceId, Tune};

fn config(cache: CacheDir) -> Config {
    let mut config = Config::default();
    (config.cache_dir, config.tune) = (Some(cache), Some(Tune::Cached));
    config
}

fn row(what: &str, figure: impl Display) {
    println!("| {what} | {figure} |");
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> Result<()> {
    if cfg!(debug_assertions) {
        println!("This benchmark needs an optimised build: run `cargo bench --bench runtime`.");
        return Ok(());
    }
    let arguments: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let id = arguments.first().map_or(Ok(DeviceId::Auto), |name| name.parse())?;
    if let [_, folder, workload] = &arguments[..] {
        return first_calls::in_this_process(id, folder.as_ref(), workload);
    }

    let device = Device::open(id, &config(CacheDir::Off))?;
    println!("| What | {} |\n|---|---|", device.name());
    small_calls::report(&device)?;
    new_sizes::report(device.id())?;
    first_calls::report(device.id())?;
    many_plans::report_compiles(device.id())?;
    many_plans::report_memory(device.id())
}
